"""Each person's likelihood under a hazard, and the events that it expects in stretches of time."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcausal.runtime.arrays import pad_to
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.survival.inference.posterior import Completed, HazardPosterior
from jaxcausal.survival.model.form import LOG_OF_ZERO

STRETCHES = 10


def _by_person(completed: Completed, argument: tuple) -> Array:
    person, constant = argument
    each = completed.hazards.log_likelihood(completed.exposure)
    return constant + jax.ops.segment_sum(each, person, len(constant))


def log_likelihood(posterior: HazardPosterior) -> Float[np.ndarray, "chain draw person"]:
    """The log-likelihood of each person's survival, given their covariates or their imputations."""
    followup = posterior.covariates.followup
    constant = followup.event[followup.last] * -np.log(posterior.form.prior.time)
    argument = pad_to(followup.person, len(posterior.exposure.rows.event)), constant
    values = posterior.over_draws(_by_person, np.arange(posterior.size), argument)
    return values.reshape(*posterior.shape, -1)


def _events(completed: Completed, argument: tuple) -> tuple[Array, Array]:
    (log_edges, stretch), rows, hazards = argument, completed.exposure.rows, completed.hazards
    at_edges, at_start, at_stop = (
        hazards.accumulated(LOG_OF_ZERO, own)
        for own in (log_edges[:, None], rows.log_stop + rows.log_ratio, rows.log_stop)
    )
    expected = jnp.diff(jnp.clip(at_edges, at_start, at_stop), axis=0)
    observed = rows.event * (stretch == jnp.arange(len(expected))[:, None])
    member = completed.form.member(completed.values)
    return member @ observed.T, member @ expected.T


def count_events(
    posterior: HazardPosterior, edges: Float[np.ndarray, " edge"], numbers: Int[np.ndarray, " draw"]
) -> tuple[Float[np.ndarray, "draw stratum stretch"], Float[np.ndarray, "draw stratum stretch"]]:
    """The events from each edge to the next, and the hazard summed over those who were then at risk.

    Only imputed strata make the first differ between draws.
    """
    stretch = np.searchsorted(edges, posterior.covariates.followup.stop) - 1
    argument = posterior.form.log_time(edges), pad_to(stretch, len(posterior.exposure.rows.event))
    return posterior.over_draws(_events, numbers, argument)


def events_by_time(
    posterior: HazardPosterior,
) -> tuple[Float[np.ndarray, " stretch"], Int[np.ndarray, " stretch"], Int[np.ndarray, "..."]]:
    """The ends of ten equal stretches of time, the events in each, and replicates of those.

    Given who was at risk, a replicate is Poisson around the hazard summed over them.
    """
    followup = posterior.covariates.followup
    edges = np.linspace(followup.start.min(), followup.stop.max(), STRETCHES + 1)
    observed, expected = count_events(posterior, edges, np.arange(posterior.size))
    means = np.nan_to_num(expected.sum(axis=1)).clip(0, 1e15)
    replicates = as_generator(posterior.key).poisson(means).reshape(*posterior.shape, STRETCHES)
    return edges[1:], observed[0].sum(axis=0).round().astype(int), replicates
