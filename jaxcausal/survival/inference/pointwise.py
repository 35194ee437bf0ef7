"""What ArviZ needs of a hazard: each person's likelihood, and the events that it predicts."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcausal.runtime.arrays import pad_to
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.model.hazard import Hazard
from jaxcausal.survival.model.likelihood import Intervals

_STRETCHES = 10


def _by_person(rows: Intervals, hazard: Hazard, centred: Array, argument: tuple) -> Array:
    person, constant = argument
    each = rows.log_likelihood(hazard.shape, hazard.eta(centred))
    return constant + jax.ops.segment_sum(each, person, len(constant))


def log_likelihood(posterior: HazardPosterior) -> Float[np.ndarray, "chain draw person"]:
    """The log-likelihood of each person's survival, given their covariates or their imputations."""
    followup = posterior.covariates.followup
    constant = followup.event[followup.last] * -np.log(posterior.prior.time)
    argument = pad_to(followup.person, len(posterior.rows.event)), constant
    values = posterior.over_draws(_by_person, np.arange(posterior.size), argument)
    return values.reshape(*posterior.hazard.shape.shape, -1)


def _expected(rows: Intervals, hazard: Hazard, centred: Array, log_edges: Array) -> Array:
    eta, edges = hazard.eta(centred), jnp.exp(hazard.shape * log_edges)[:, None]
    start, stop = (jnp.exp(hazard.shape * (rows.log_stop + back)) for back in (rows.log_ratio, 0))
    return jnp.diff(jnp.clip(edges, start, stop), axis=0) @ jnp.exp(eta)


def events_by_time(
    posterior: HazardPosterior,
) -> tuple[Float[np.ndarray, " stretch"], Int[np.ndarray, " stretch"], Int[np.ndarray, "..."]]:
    """The ends of ten equal stretches of time, the events in each, and replicates of those.

    Given who was at risk, a replicate is Poisson around the hazard summed over them.
    """
    followup = posterior.covariates.followup
    edges = np.linspace(followup.start.min(), followup.stop.max(), _STRETCHES + 1)
    stretch = np.searchsorted(edges[1:-1], followup.stop[followup.event])
    log_edges = np.log(np.maximum(edges / posterior.prior.time, 1e-300))
    expected = posterior.over_draws(_expected, np.arange(posterior.size), log_edges)
    replicates = as_generator(posterior.key).poisson(expected.clip(0, 1e15))
    shape = *posterior.hazard.shape.shape, _STRETCHES
    return edges[1:], np.bincount(stretch, minlength=_STRETCHES), replicates.reshape(shape)
