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
from jaxcausal.sampling.chains import Run
from jaxcausal.sampling.nuts import NUTSKernel, NUTSState, Stats, first_states, run_from
from jaxcausal.sampling.priors import Uncertain, sort_priors
from jaxcausal.sampling.target import Preconditioner, Target, find_mode
from jaxcausal.survival.inference.posterior import HazardPosterior, padded_rows
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.hazard import HazardPrior
from jaxcausal.survival.model.joint import HazardData, HazardDesign, HazardModel, Moves
from jaxcausal.tables.followup.terms import require_identified

LONGEST_WINDOW = 8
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
        data: tuple[HazardData, Moves],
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
    moves: Moves,
    values: Array | np.ndarray,
) -> tuple[Array, Array, HazardData]:
    model: Any = target.model
    values, accepted = model.update_gaps(key, target.values(position, data), data, moves, values)
    return values, accepted, model.complete(data, values)


_impute_once = partial(compiled, static_argnums=0)(_impute)


def prepare(
    covariates: Covariates, priors: Mapping[str, Uncertain]
) -> tuple[HazardModel, HazardData]:
    """The model, and its data with each gap at the last value observed. Padding rows add nothing."""
    followup, values, later = covariates.followup, covariates.carried, ~covariates.followup.first
    model = HazardModel(covariates.hazard, covariates.imputing)
    terms = model.terms.checked(values, followup.locate)
    require_identified(terms, model.terms.labels)
    times = followup.start, followup.stop
    prior = HazardPrior.of(terms, model.terms.labels, *times, followup.event, priors)
    rows = padded_rows(followup, prior.time)
    scalings = tuple(covariates.scaling(markov, values) for markov in model.process)
    counted = np.tile(later, (len(scalings), 1))
    process = tuple(
        covariates.design(*pair, values) for pair in zip(model.process, scalings, strict=True)
    )
    design = HazardDesign(prior.slopes.centred(terms), process)
    counted, design = jax.tree.map(partial(pad_to, size=len(rows.event)), (counted, design))
    return model, HazardData(prior, rows, scalings, counted, design)


def plan_moves(covariates: Covariates, size: int) -> Moves:
    """Each variable on every other row, in turn, and then all of them over long windows."""
    person = covariates.followup.person
    place = np.arange(len(person)) - np.searchsorted(person, person)
    unknown = covariates.unknown[covariates.unknown.any(axis=1)]
    last, each = place[unknown.any(axis=0)].max(), np.eye(len(unknown), dtype=bool)
    moves = [(1, offset, False, one) for one in each for offset in (1, 0)[:last]]
    if last > 1:
        length = min(padded_size(last), LONGEST_WINDOW)
        moves += [(length, 2 * length - 1, last > length, each.any(axis=0))] * (1 + (last > length))
    return Moves(
        pad_to(place, size), pad_to(unknown, size), *map(np.array, zip(*moves, strict=True))
    )


def sample_hazard(
    covariates: Covariates,
    priors: Mapping[str, Uncertain],
    run: Run,
    target_accept: float,
) -> HazardPosterior:
    """The posterior. Call it inside `jax.enable_x64`."""
    model, data = prepare(covariates, priors)
    start = data.prior.start()
    for markov, scaling in zip(model.process, data.scalings, strict=True):
        start |= markov.start(scaling)
    if not start:
        raise ValueError("The priors fix every parameter, so there is nothing to fit.")
    target, preconditioner = Target.of(model, start)
    settle_key, start_key, key = jax.random.split(run.key, 3)
    schedule, run = run.schedule, replace(run, key=key)
    schedule.require_room(4 * covariates.unknown.sum() + 24 * len(preconditioner.origin))
    if model.process:
        moves = plan_moves(covariates, data.counted.shape[1])
        preconditioner, data, values = _settle(
            target, preconditioner, settle_key, data, moves, covariates
        )
    energy = target.energy(data)
    preconditioners = [find_mode(energy, preconditioner)] * schedule.chains
    states = first_states(energy, preconditioners, start_key, schedule.warmup, target_accept)

    extra, imputed = {}, np.zeros((schedule.chains, schedule.draws, 0), np.float32)
    if model.process:
        cells = np.flatnonzero(pad_to(covariates.unknown, values.shape[1]))
        kept = [
            pad_to(a, padded_size(len(cells), 3))
            for a in (cells, covariates.carried[covariates.unknown])
        ]
        chains = [GapState(state, values, np.float64(0), *kept) for state in states]
        positions, stats, imputed, extra["gap_acceptance_rate"] = run_from(
            GapKernel(target), chains, (data, moves), run
        )
        imputed = imputed[..., : len(cells)]
    else:
        positions, stats = run_from(NUTSKernel(target), states, data, run)
    sites = target.all_values(positions, data)
    standard = sites.get("slopes", positions[..., :0])
    return HazardPosterior(
        covariates,
        data.prior,
        data.scalings,
        sites["hazard"],
        sites["process"],
        standard,
        imputed,
        stats._asdict() | extra,
        run.spare_key,
    )


def _settle(
    target: Target,
    preconditioner: Preconditioner,
    key: PRNGKeyArray,
    data: HazardData,
    moves: Moves,
    covariates: Covariates,
) -> tuple[Preconditioner, HazardData, np.ndarray]:
    """Fill the gaps plausibly, by a few rounds of stochastic EM from the rows that were measured."""
    values = pad_to(covariates.carried, len(moves.place), "edge")
    fitted = data._replace(counted=data.counted & ~moves.unknown)
    for round_key in jax.random.split(key, _SETTLING):
        preconditioner = find_mode(target.energy(fitted), preconditioner)
        values, _, fitted = _impute_once(
            target, round_key, preconditioner.origin, sort_priors(data), moves, values
        )
    return preconditioner, data._replace(design=jax.device_get(fitted.design)), np.asarray(values)
