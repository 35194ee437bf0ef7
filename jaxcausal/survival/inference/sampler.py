"""Sampling a hazard's posterior: NUTS, in turn with the covariates' gaps if there are any."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcausal.runtime.arrays import pad_to, padded_size
from jaxcausal.runtime.compilation import compiled
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.continuation import Sampled
from jaxcausal.sampling.nuts import NUTSKernel, NUTSState, Stats, first_states, run_from
from jaxcausal.sampling.priors import Uncertain, sort_priors
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.sampling.target import Preconditioner, Target, find_mode
from jaxcausal.survival.inference.design import prepare
from jaxcausal.survival.inference.gaps import GapPlan, update_gaps
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.joint import HazardData

_SETTLING = 3


class GapState(NamedTuple):
    """The parameters' state, the completed covariates, and which cells of those are kept."""

    parameters: NUTSState
    values: Float[Array | np.ndarray, "variable row"]
    accepted: Float[Array | np.float64, ""]
    cells: Int[Array | np.ndarray, " gap"]
    carried: Float[Array | np.ndarray, " gap"]


@dataclass(frozen=True)
class GapKernel:
    """The gaps given the parameters, then the parameters given the gaps."""

    target: Target

    def step(
        self,
        key: PRNGKeyArray,
        state: GapState,
        data: tuple[HazardData, GapPlan],
        settled: Bool[Array, ""],
    ) -> GapState:
        """One sweep."""
        gap_key, key = jax.random.split(key)
        values, accepted, completed = _impute(
            self.target, gap_key, state.parameters.position, *data, state.values
        )
        parameters = NUTSKernel(self.target, moving=True).step(
            key, state.parameters, completed, settled
        )
        return state._replace(parameters=parameters, values=values, accepted=accepted)

    def draw(self, state: GapState) -> tuple[Array, Stats, Array, Array | np.float64]:
        """The position, what NUTS did, the imputed values, and the share of them accepted."""
        imputed = (state.values.ravel()[state.cells] - state.carried).astype(np.float32)
        return state.parameters.position, state.parameters.stats, imputed, state.accepted


def _impute(
    target: Target,
    key: PRNGKeyArray,
    position: Array,
    data: HazardData,
    plan: GapPlan,
    values: Any,
) -> tuple[Array, Array, HazardData]:
    model: Any = target.model
    values, accepted = update_gaps(model, key, target.values(position, data), data, plan, values)
    return values, accepted, model.complete(data, values)


_impute_once = partial(compiled, static_argnums=0)(_impute)


def sample_hazard(
    covariates: Covariates,
    priors: Mapping[str, Uncertain],
    flexible: bool,
    run: Run,
    target_accept: float,
) -> Sampled[HazardPosterior]:
    """The posterior, with a spline in the baseline if it is `flexible`. Call it in `jax.enable_x64`."""
    model, data = prepare(covariates, priors, flexible)
    start, form = data.form.start(), data.form
    scalings = tuple(own.scaling for own in data.covariates)
    for own, scaling in zip(model.process, scalings, strict=True):
        start |= own.start(scaling)
    if not start:
        raise ValueError("The priors fix every parameter, so there is nothing to fit.")
    target, preconditioner = Target.of(model, start)
    settle_key, start_key, key = jax.random.split(run.key, 3)
    schedule, run, gaps = run.schedule, replace(run, key=key), covariates.unknown.sum()
    schedule.require_room(4 * gaps + 24 * len(preconditioner.origin))
    if gaps:
        plan = GapPlan.of(covariates, data.exposure)
        preconditioner, data = _settle(target, preconditioner, settle_key, data, plan, covariates)
    energy = target.energy(data)
    preconditioners = [find_mode(energy, preconditioner)] * schedule.chains
    states = first_states(energy, preconditioners, start_key, schedule.warmup, target_accept)

    if gaps:
        chains = [
            first_gaps(target, jax.random.fold_in(start_key, k), state, data, plan, covariates)
            for k, state in enumerate(states)
        ]
        sampled = run_from(GapKernel(target), chains, (data, plan), run)
    else:
        sampled = run_from(NUTSKernel(target), states, data, run)

    def posterior(draws: tuple, _: Schedule) -> HazardPosterior:
        positions, stats = draws[0], draws[1]._asdict()
        imputed = np.zeros((*positions.shape[:2], 0), np.float32)
        if gaps:
            imputed, stats["gap_acceptance_rate"] = draws[2:]
        sites = target.all_values(positions, data)
        return HazardPosterior(
            covariates,
            form,
            sites["draw"],
            scalings,
            sites["process"],
            sites.get("slopes", positions[..., :0]),
            imputed[..., :gaps],
            stats,
            run.spare_key,
        )

    return sampled.then(posterior)


def _settle(
    target: Target,
    preconditioner: Preconditioner,
    key: PRNGKeyArray,
    data: HazardData,
    plan: GapPlan,
    covariates: Covariates,
) -> tuple[Preconditioner, HazardData]:
    """Fill the gaps plausibly, by a few rounds of stochastic EM from the rows that were measured."""
    values = pad_to(covariates.carried, len(plan.position), "edge")
    measured = tuple(
        own._replace(counted=own.counted & ~covariates.unknown[model.index, own.rows])
        for model, own in zip(covariates.imputing, data.covariates, strict=True)
    )
    fitted = data._replace(covariates=measured)
    for round_key in jax.random.split(key, _SETTLING):
        preconditioner = find_mode(target.energy(fitted), preconditioner)
        values, _, completed = jax.device_get(
            _impute_once(target, round_key, preconditioner.origin, sort_priors(data), plan, values)
        )
        # Only the designs are taken. The rest would come back in other types, and compile again.
        pairs = zip(data.covariates, completed.covariates, strict=True)
        models = tuple(own._replace(design=new.design) for own, new in pairs)
        data = fitted = data._replace(design=completed.design, covariates=models)
    return preconditioner, data


def first_gaps(
    target: Target,
    key: PRNGKeyArray,
    parameters: NUTSState,
    data: HazardData,
    plan: GapPlan,
    covariates: Covariates,
) -> GapState:
    """A chain's first state. Its gaps start from values measured in people drawn at random.

    Those are more dispersed than the posterior, so chains that cannot move will disagree. A few updates
    make them plausible enough for the first trajectory.
    """
    rng, source, size = as_generator(key), covariates.source, len(plan.position)
    donated = np.concatenate(
        [
            rng.choice(own[~np.isnan(own)], count)
            for own, count in zip(covariates.observed, covariates.unknown.sum(axis=1), strict=True)
        ]
    )
    values = pad_to(np.where(source >= 0, donated[source], covariates.carried), size, "edge")
    position, given = np.asarray(parameters.position), sort_priors(data)
    for round_key in jax.random.split(key, _SETTLING):
        values = np.asarray(_impute_once(target, round_key, position, given, plan, values)[0])
    cells = np.flatnonzero(pad_to(covariates.unknown, size))
    room = padded_size(len(cells), 3)
    carried = pad_to(covariates.carried[covariates.unknown], room)
    return GapState(parameters, values, np.float64(0), pad_to(cells, room), carried)
