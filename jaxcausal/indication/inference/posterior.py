"""The model's draws, and what each of them says about every person."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcausal.indication.inference.design import IndicationDesign
from jaxcausal.indication.inference.joint import IndicationModel
from jaxcausal.indication.model.filters import Method
from jaxcausal.indication.model.likelihood import (
    Block,
    Parameters,
    Passage,
    log_likelihoods,
    passage,
    untreated_weights,
    with_filter,
)
from jaxcausal.runtime.arrays import at
from jaxcausal.runtime.blocks import Routine, each, map_draws
from jaxcausal.runtime.threads import progress_bar
from jaxcausal.sampling.chains import Run
from jaxcausal.sampling.nuts import NUTSKernel, first_states, run_from
from jaxcausal.sampling.target import Target, find_mode
from jaxcausal.sampling.variates import open_uniform

NEVER = -1
IMPLIED_BYTES = 10
_BATCH = 10


class Implied(NamedTuple):
    """What a draw implies.

    Attributes:
        period: A draw of each person's period of indication, or `NEVER`.
        logit: The log odds of treatment in that period.
        expected: The treatments expected in each period, among those untreated and followed then.
    """

    log_likelihood: Float[Any, "... person"]
    period: Int[Any, "... person"]
    logit: Float[Any, "... person"]
    expected: Float[Any, "... period"]


@dataclass(frozen=True, eq=False)
class IndicationPosterior:
    """Draws led by (chain, draw), and the key from which times of indication are drawn."""

    design: IndicationDesign
    method: Method
    parameters: Parameters
    stats: dict[str, np.ndarray]
    key: PRNGKeyArray
    progress: bool

    @property
    def implied(self) -> Implied:
        """For every draw, in the follow-up's order of people."""
        return self.imply(progress=True)

    def imply(self, *, progress: bool) -> Implied:
        """`implied`, which is computed once. A fit without a progress bar shows none here either."""
        if "_implied" not in vars(self):
            vars(self)["_implied"] = self._compute(progress and self.progress)
        return vars(self)["_implied"]

    def _compute(self, progress: bool) -> Implied:
        design, hazard = self.design, self.design.data.hazard
        constant = design.timeline.died * (0 if hazard is None else -np.log(hazard.time))
        shared = design.data.blocks, design.packing.people, constant, self.key
        label, count = "Drawing times of indication", self.parameters.rho.size
        with jax.enable_x64(True), progress_bar(label, count, progress) as bar:
            routine = Routine(_implied, (self.method,), chain=True)
            return map_draws(routine, shared, self.parameters, most=_BATCH, report=bar.update)


def sample_posterior(
    design: IndicationDesign, method: Method, run: Run, target_accept: float
) -> IndicationPosterior:
    """NUTS from each mode in turn. Call it inside `jax.enable_x64`."""
    start_key, chain_key, later_key = jax.random.split(run.key, 3)
    data, schedule = design.data, run.schedule
    targets, guesses = zip(
        *(Target.of(IndicationModel(method), start) for start in data.starts()), strict=True
    )
    target, energy = targets[0], targets[0].energy(data)
    modes = [find_mode(energy, guess) for guess in guesses[: schedule.chains]]
    preconditioners = tuple(modes[chain % len(modes)] for chain in range(schedule.chains))
    states = first_states(energy, preconditioners, start_key, schedule.warmup, target_accept)
    positions, stats = run_from(NUTSKernel(target), states, data, replace(run, key=chain_key))
    parameters = target.all_values(positions, data)["parameters"]
    return IndicationPosterior(design, method, parameters, stats._asdict(), later_key, run.progress)


def _implied(method: Method, shared: tuple, item: tuple[Parameters, Array]) -> Implied:
    (blocks, people, constant, key), (parameters, number) = shared, item
    count = len(blocks.log_times)

    def of_block(k: Array) -> Implied:
        block = at(blocks, k)
        own = with_filter(method, parameters.rho, lambda run: passage(run, parameters, block))
        times = _draw_times(jax.random.fold_in(key, number * count + k), parameters, block, own)
        return Implied(
            log_likelihoods(parameters, block, own), *times, _expected(parameters, block, own)
        )

    log_likelihood, period, logit, expected = each(of_block, jnp.arange(count))
    return Implied(
        (log_likelihood[people] + constant).astype(jnp.float32),
        period[people].astype(jnp.int16),
        logit[people].astype(jnp.float32),
        expected.sum(axis=0),
    )


def _running(values: Float[Array, "step lane"], block: Block) -> Float[Array, "step lane"]:
    """Each person's sum so far."""

    def add(total: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        total = jnp.where(cell[0], 0, total) + cell[1]
        return total, total

    return jax.lax.scan(add, jnp.zeros_like(values[0]), (block.cells.period == 0, values))[1]


def _draw_times(
    key: PRNGKeyArray, parameters: Parameters, block: Block, own: Passage
) -> tuple[Array, Array]:
    """Each person's period of indication, by inversion, and the log odds of treatment in it."""
    cells, person = block.cells, block.cells.person[block.cells.row]
    so_far = _running(untreated_weights(parameters, own), block)
    indicated, never = so_far.ravel()[cells.end], own.later.ravel()[cells.end]
    if parameters.outcome:
        never *= jnp.exp(-parameters.outcome.kappa * cells.died).astype(never.dtype)
    target = open_uniform(key, never.shape) * (indicated + never)
    passed = jnp.zeros_like(cells.end).at[person].add(so_far < target[person])
    last = cells.period.ravel()[cells.end]
    period = jnp.where(cells.treated, last, jnp.minimum(passed, last))
    cell = cells.end - (last - period) * cells.row.shape[1]
    logit = parameters.assignment(block.assignment)[cells.row.ravel()[cell]]
    return jnp.where(cells.treated | (target <= indicated), period, NEVER), logit


def _expected(parameters: Parameters, block: Block, own: Passage) -> Float[Array, " period"]:
    """Those who are untreated and alive were either not yet indicated, or passed over and survived."""
    weights = untreated_weights(parameters, own)
    before = jnp.where(block.cells.period == 0, 0, jnp.roll(_running(weights, block), 1, axis=0))
    passed_over = before * jnp.exp(parameters.excess * own.remaining)
    chance = jnp.nan_to_num(own.first * own.given / (own.first + own.later + passed_over))
    real = block.cells.row < len(block.cells.person) - 1
    return jnp.zeros(len(block.log_times), chance.dtype).at[block.cells.period].add(chance * real)
