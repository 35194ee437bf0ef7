"""The information in a fit's data, and what each candidate's next row is expected to add."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution
from scipy.stats import qmc

from jaxcausal.runtime.blocks import Routine, map_items, take_draws
from jaxcausal.sampling.seeds import as_generator, plain_key
from jaxcausal.survival.inference.posterior import Completed, HazardPosterior
from jaxcausal.survival.model.likelihood import Intervals
from jaxcausal.survival.model.process import CovariateModel
from jaxcausal.survival.subcohort.information import expected_moments, observed_moments
from jaxcausal.tables.values.variables import Variable

POINTS, _BATCH = 16, 8

type Process = Mapping[str, Callable[[Mapping[Any, Array]], Distribution]]


class Forecast(NamedTuple):
    """Information in a basis in which the mean of `observed` is the identity, with the targets last.

    Attributes:
        labels: The target terms.
        to_terms: From the basis's last coordinates to those terms' slopes.
        sources: For each covariate, where its next value came from, in words.
    """

    observed: Float[np.ndarray, "draw entry"]
    offers: Float[Any, "candidate draw entry"]
    labels: list[str]
    to_terms: Float[np.ndarray, "target target"]
    sources: dict[Any, str]


@dataclass(frozen=True, eq=False)
class Given:
    """A user's process for the numbered variable. No two are equal, since it may read a global."""

    index: int
    function: Callable[[Mapping[Any, Array]], Distribution]


@dataclass(frozen=True)
class Step:
    """What moves the covariates on by one row. It is hashable."""

    variables: tuple[Variable, ...]
    given: tuple[Given, ...]
    models: tuple[CovariateModel, ...]

    def __call__(
        self,
        key: PRNGKeyArray,
        parameters: Sequence,
        uniform: Array,
        last: Array,
        values: Array,
        log_gap: Array,
    ) -> Float[Array, "variable candidate"]:
        """The next row's values, from the `last` row's and from `values` that stay as they are."""
        variables = self.variables
        named = {v.name: v.shown(own) for v, own in zip(variables, last, strict=True)}
        for k, given in enumerate(self.given):
            law = given.function(named).expand(last.shape[1:])
            drawn, (low, high) = (
                law.sample(plain_key(jax.random.fold_in(key, k))),
                variables[given.index].ends,
            )
            values = values.at[given.index].set((drawn - low) / (high - low))
        for model, (draw, scaling), own in zip(self.models, parameters, uniform, strict=True):
            design = model.design(scaling, values, last, log_gap)
            drawn = model.advance(draw, scaling, design, jnp.full(last.shape[1], own))
            values = values.at[model.index].set(drawn)
        return values


def _observed(completed: Completed, _: None) -> Array:
    design, hazards = completed.form.design(completed.values), completed.hazards
    moments = observed_moments(completed.exposure.rows, hazards.shape, hazards.eta)
    return moments.total(design.centred, design.member)


def _offers(step: Step, shared: tuple, draw: tuple) -> Float[Array, "candidate entry"]:
    (key, form, basis, rows, log_gap), (number, hazard, parameters, points, last, staying) = (
        shared,
        draw,
    )
    key = jax.random.fold_in(key, number)

    def add(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values = step(jax.random.fold_in(key, k), parameters, points[k], last, staying, log_gap)
        design = form.design(values)
        hazards = form.hazards(hazard, design)
        moments = expected_moments(rows, hazards.shape, hazards.eta)
        information = moments.information(design.centred, basis, design.member)
        # A value at which a term is not finite is no value of the covariate.
        possible = jnp.isfinite(hazards.eta) & (hazards.shape > 0)
        return carry[0] + jnp.where(possible, information, 0), carry[1] + possible

    zero = jnp.zeros((len(basis) * (len(basis) + 1) // 2, last.shape[1]))
    total, count = jax.lax.fori_loop(0, len(points), add, (zero, zero[0]))
    return (total / jnp.maximum(count, 1)).astype(jnp.float32).T


def forecast(
    posterior: HazardPosterior,
    rows: Int[np.ndarray, " candidate"],
    horizon: float,
    labels: Sequence[str],
    process: Process,
    numbers: Int[np.ndarray, " draw"],
    key: PRNGKeyArray,
) -> Forecast:
    """The forecast for the people with these last rows. Call it inside `jax.enable_x64`."""
    covariates, prior = posterior.covariates, posterior.form.prior
    terms, values = covariates.hazard, posterior.completed(numbers)
    observed = posterior.over_draws(_observed, numbers, None)

    place = [2 * np.size(prior.rate) + terms.labels.index(label) for label in labels]
    order = np.eye(observed.shape[1])[
        [k for k in range(observed.shape[1]) if k not in place] + place
    ]
    basis = np.linalg.inv(np.linalg.cholesky(order @ observed.mean(axis=0) @ order.T)) @ order
    observed = (basis @ observed @ basis.T)[:, *np.tril_indices(len(basis))]

    step, parameters, sources = _plan_step(posterior, process, numbers, values[0])
    start, last = covariates.followup.stop[rows], values[..., rows]
    staying = last.copy()
    if covariates.clock is not None:
        staying[:, covariates.clock] = start
    rng, count = as_generator(key), POINTS if step.models or step.given else 1
    points = np.array(
        [qmc.LatinHypercube(max(len(step.models), 1), rng=rng).random(count) for _ in numbers]
    )
    draws = (
        numbers,
        take_draws(posterior.draws, numbers),
        parameters,
        points[..., : len(step.models)],
        last,
        staying,
    )
    future = Intervals.of(start / prior.time, (start + horizon) / prior.time, 0 * start, np)
    log_gap = covariates.relative_gap(start - covariates.followup.start[rows])
    offers = map_items(
        Routine(_offers, (step,)),
        (key, posterior.plain_form, basis, future, log_gap),
        lambda items: jax.tree.map(lambda leaf: leaf[items], draws),
        len(numbers),
        most=_BATCH,
    ).transpose(1, 0, 2)
    return Forecast(observed, offers, list(labels), basis[-len(place) :, place].T, sources)


def _plan_step(
    posterior: HazardPosterior, process: Process, numbers: np.ndarray, values: np.ndarray
) -> tuple[Step, list, dict[Any, str]]:
    """The user's processes, then the complete covariates' estimates, then the posterior's own."""
    covariates = posterior.covariates
    names = [variable.name for variable in covariates.variables]

    def repeat(tree: Any) -> Any:
        return jax.tree.map(
            lambda leaf: np.broadcast_to(leaf, (len(numbers), *np.shape(leaf))), tree
        )

    fitted = {}
    for model in covariates.forecasting:
        scaling = covariates.scaling(model, values)
        design = covariates.design(model, scaling, values)
        fitted[model] = repeat((model.estimate(scaling, design), scaling))
    for model, draws, scaling in zip(
        covariates.imputing, posterior.process, posterior.scalings, strict=True
    ):
        if not model.entry:
            fitted[model] = take_draws(draws, numbers), repeat(scaling)
    fitted = {model: own for model, own in fitted.items() if model.name not in process}
    given = tuple(Given(names.index(name), own) for name, own in process.items() if name in names)
    sources = {name: "stays as it is" for k, name in enumerate(names) if k != covariates.clock}
    sources |= {model.name: "follows its fitted Markov model" for model in fitted}
    sources |= {names[own.index]: "follows the given process" for own in given}
    return Step(covariates.variables, given, tuple(fitted)), list(fitted.values()), sources
