"""The model's draws, and what each of them says about every person."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcausal.indication.design import Design
from jaxcausal.indication.filters import Method
from jaxcausal.indication.likelihood import (
    Block,
    Parameters,
    Passage,
    log_likelihoods,
    passage,
    untreated_weights,
    with_filter,
)
from jaxcausal.indication.model import Model
from jaxcausal.sampling.chains import Schedule
from jaxcausal.sampling.nuts import NUTSKernel, first_states, run_from
from jaxcausal.sampling.runtime import at, compiled_chain, run_tasks
from jaxcausal.sampling.target import Target, find_mode
from jaxcausal.sampling.variates import open_uniform

NEVER = -1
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
class Posterior:
    """Draws led by (chain, draw), and the key from which times of indication are drawn."""

    design: Design
    method: Method
    parameters: Parameters
    stats: dict[str, np.ndarray]
    key: PRNGKeyArray
    progress: bool

    @cached_property
    def implied(self) -> Implied:
        """For every draw, in the follow-up's order of people."""
        shape, people = self.parameters.rho.shape, self.design.packing.people
        count = int(np.prod(shape))
        flat = jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), self.parameters)
        sizes = [len(people[0])] * 3 + [self.design.data.blocks.log_times.shape[1]]
        types = np.float64, np.int16, np.float32, np.float32
        out = Implied(
            *(np.empty((count, size), kind) for size, kind in zip(sizes, types, strict=True))
        )

        def fill(start: int, blocks: Block) -> Iterator[int]:
            numbers = np.minimum(np.arange(start, start + _BATCH), count - 1)
            draws = jax.tree.map(lambda leaf: leaf[numbers], flat)
            *each, expected = jax.device_get(
                _implied(self.method, draws, numbers, blocks, self.key)
            )
            for target, values in zip(
                out, [*(a[:, *people] for a in each), expected.sum(axis=1)], strict=True
            ):
                target[numbers] = values
            yield min(_BATCH, count - start)

        with jax.enable_x64(True):
            blocks = jax.device_put(self.design.data.blocks)
            tasks = [fill(start, blocks) for start in range(0, count, _BATCH)]
            run_tasks(
                tasks, total=count, label="Drawing times of indication", progress=self.progress
            )
        if (hazard := self.design.data.hazard) is not None:
            out.log_likelihood[:] -= self.design.timeline.died * np.log(hazard.time)
        return Implied(*(values.reshape(*shape, -1) for values in out))


def sample_posterior(
    design: Design,
    method: Method,
    key: PRNGKeyArray,
    schedule: Schedule,
    target_accept: float,
    progress: bool,
) -> Posterior:
    """NUTS from each mode in turn. Call it inside `jax.enable_x64`."""
    (start_key, chain_key, later_key), data = jax.random.split(key, 3), design.data
    targets, frames = zip(
        *(Target.of(Model(method), start) for start in data.starts()), strict=True
    )
    target, energy = targets[0], targets[0].energy(data)
    modes = [find_mode(energy, frame) for frame in frames[: schedule.chains]]
    frames = tuple(modes[chain % len(modes)] for chain in range(schedule.chains))
    states = first_states(energy, frames, start_key, schedule.warmup, target_accept)
    positions, stats = run_from(
        NUTSKernel(target), states, data, chain_key, schedule, progress=progress
    )
    parameters = target.all_values(positions, data)["parameters"]
    return Posterior(design, method, parameters, stats._asdict(), later_key, progress)


@partial(compiled_chain, static_argnums=0)
def _implied(
    method: Method, draws: Parameters, numbers: Array, blocks: Block, key: PRNGKeyArray
) -> Implied:
    def one(item: tuple[Parameters, Array]) -> Implied:
        parameters, number = item

        def of_block(k: Array) -> Implied:
            block = at(blocks, k)
            own = with_filter(method, parameters.rho, lambda run: passage(run, parameters, block))
            period, logit = _draw_times(
                jax.random.fold_in(key, number * len(blocks.log_times) + k), parameters, block, own
            )
            return Implied(
                log_likelihoods(parameters, block, own),
                period,
                logit,
                _expected(parameters, block, own),
            )

        return jax.lax.map(of_block, jnp.arange(len(blocks.log_times)))

    return jax.lax.map(one, (draws, numbers))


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
