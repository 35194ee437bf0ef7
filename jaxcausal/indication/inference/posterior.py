"""The model's draws, and what each of them says about every person."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcausal.indication.inference.design import IndicationDesign
from jaxcausal.indication.model.filters import Method
from jaxcausal.indication.model.lanes import Cells
from jaxcausal.indication.model.likelihood import (
    Block,
    Lanes,
    Passage,
    log_likelihoods,
    passage,
    with_filter,
)
from jaxcausal.indication.model.parameters import Courses, Parameters
from jaxcausal.runtime.arrays import at
from jaxcausal.runtime.blocks import Routine, each, map_items, take_draws
from jaxcausal.runtime.threads import progress_bar
from jaxcausal.sampling.variates import open_uniform

NEVER = -1
MOST_HELD = 2**23
"""The most pairs of a person and a draw that are held at a time."""

_BATCH = 10


class Implied(NamedTuple):
    """What some draws imply, with people in the follow-up's order.

    Attributes:
        period: A draw of each person's period of indication, or `NEVER`.
        logit: The log odds of treatment in that period.
        expected: The treatments expected in each period, among those untreated and followed then.
    """

    log_likelihood: Float[Any, "*draw person"]
    period: Int[Any, "*draw person"]
    logit: Float[Any, "*draw person"]
    expected: Float[Any, "*draw period"]


@dataclass(frozen=True, eq=False)
class IndicationPosterior:
    """Draws led by (chain, draw), and the key from which times of indication are drawn."""

    design: IndicationDesign
    method: Method
    parameters: Parameters
    stats: dict[str, np.ndarray]
    key: PRNGKeyArray
    progress: bool

    def implied(self, *, progress: bool = True) -> Iterator[tuple[int, Implied]]:
        """What the draws imply, a part at a time, each with the number of its first draw.

        The draws are numbered through the chains, end to end. If one part holds them all, it is kept.
        A fit without a progress bar shows none here either.
        """
        if "_whole" in vars(self):
            yield 0, vars(self)["_whole"]
            return
        design, hazard, count = self.design, self.design.data.hazard, self.parameters.rho.size
        size = max(MOST_HELD // len(design.timeline.exit) // _BATCH, 1) * _BATCH
        constant = design.timeline.died * (0 if hazard is None else -np.log(hazard.time))
        shared, people = (design.data.blocks, design.data.clock, self.key), design.packing.people
        routine, expected = Routine(_implied, (self.method,), chain=True), []
        with progress_bar("Drawing times of indication", count, progress and self.progress) as bar:
            for first in range(0, count, size):

                def take(numbers: np.ndarray, first: int = first) -> tuple[Parameters, np.ndarray]:
                    return take_draws(self.parameters, first + numbers), first + numbers

                with jax.enable_x64(True):
                    own = min(size, count - first)
                    part = map_items(routine, shared, take, own, most=_BATCH, report=bar.update)
                part = Implied(
                    (part.log_likelihood[:, *people] + constant).astype(np.float32),
                    part.period[:, *people],
                    part.logit[:, *people],
                    part.expected,
                )
                if own == count:
                    vars(self)["_whole"] = part
                expected.append(part.expected)
                yield first, part
        vars(self)["_expected"] = np.concatenate(expected)

    def gather(self, name: str) -> np.ndarray:
        """One field of `Implied`, led by (chain, draw)."""
        values = np.concatenate([getattr(part, name) for _, part in self.implied()])
        return values.reshape(*self.parameters.rho.shape, -1)

    @property
    def expected(self) -> Float[np.ndarray, "chain draw period"]:
        """The treatments that each draw expects. Any pass through the draws leaves them here."""
        if "_expected" not in vars(self):
            return self.gather("expected")
        return vars(self)["_expected"].reshape(*self.parameters.rho.shape, -1)


def _implied(method: Method, shared: tuple, item: tuple[Parameters, Array]) -> Implied:
    """What one draw implies, with people as (block, place)."""
    (blocks, clock, key), (parameters, number) = shared, item
    count, courses = len(blocks.cells.row), Courses.of(parameters, clock)

    def of_block(k: Array) -> Implied:
        block = at(blocks, k)
        own = with_filter(method, parameters.rho, lambda run: passage(run, courses, block))
        so_far = _running(own.passed_over, block.cells)
        own_key = jax.random.fold_in(key, number * count + k)
        period, row = _draw_times(own_key, block.cells, own, so_far)
        logits = parameters.assignment(block.assignment)
        chances = _chances_of_indication(courses, block, own, so_far, period)
        given = block.cells.of_rows(jax.nn.sigmoid(logits).astype(chances.dtype))
        real = block.cells.row < len(block.cells.person) - 1
        expected = jnp.zeros(len(clock.log_times), chances.dtype)
        expected = expected.at[block.cells.period].add(jnp.nan_to_num(chances * given) * real)
        return Implied(log_likelihoods(courses, block, own), period, logits[row], expected)

    log_likelihood, period, logit, expected = each(of_block, jnp.arange(count))
    return Implied(
        log_likelihood.astype(jnp.float32),
        period.astype(jnp.int16),
        logit.astype(jnp.float32),
        expected.sum(axis=0),
    )


def _running(values: Lanes, cells: Cells) -> Lanes:
    """Each person's sum so far."""

    def add(total: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        total = jnp.where(cell[0], 0, total) + cell[1]
        return total, total

    return jax.lax.scan(add, jnp.zeros_like(values[0]), (cells.period == 0, values))[1]


def _draw_times(
    key: PRNGKeyArray, cells: Cells, own: Passage, so_far: Lanes
) -> tuple[Int[Array, " person"], Int[Array, " person"]]:
    """Each person's period of indication, by inversion, and the row that is in force in it."""
    (steps, lanes), last = cells.row.shape, cells.period.ravel()[cells.end].astype(jnp.int32)
    indicated, never = so_far.ravel()[cells.end], own.later.ravel()[cells.end]
    target = open_uniform(key, never.shape) * (indicated + never)

    def cell(period: Array) -> Array:
        return cells.end - (last - period) * lanes

    def bisect(period: Array, stride: Array) -> tuple[Array, None]:
        later = jnp.minimum(period + stride, last)
        return jnp.where(
            so_far.ravel()[cell(jnp.maximum(later - 1, 0))] < target, later, period
        ), None

    strides = jnp.array(2 ** np.arange(steps.bit_length())[::-1], jnp.int32)
    period = jnp.where(cells.treated, last, jax.lax.scan(bisect, 0 * last, strides)[0])
    drawn = jnp.where(cells.treated | (target <= indicated), period, NEVER)
    return drawn, cells.row.ravel()[cell(period)]


def _chances_of_indication(
    courses: Courses, block: Block, own: Passage, so_far: Lanes, drawn: Int[Array, " person"]
) -> Lanes:
    """The chance of indication in each cell, for someone who is untreated and alive at its beginning.

    They were either not yet indicated, or passed over and survived. With a spell, the chance of having
    survived depends on both periods, and the drawn time of indication says which it was instead.
    """
    cells, not_yet = block.cells, own.first + own.later
    if courses.mortality is not None and courses.mortality.decay is not None:
        until = jnp.where(drawn == NEVER, len(cells.row), drawn)[cells.person]
        return jnp.where(cells.period <= until[cells.row], own.first / not_yet, 0)
    before = jnp.where(cells.period == 0, 0, jnp.roll(so_far, 1, axis=0))
    if own.survival is not None:
        before *= jnp.exp(own.survival.excess) / own.survival.at_death
    return own.first / (not_yet + before)
