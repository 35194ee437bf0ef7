"""People's periods laid end to end in lanes of equal length, so that no work goes on padding.

A block of lanes holds its own people and rows, and all blocks have one shape.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.indication.model.timeline import Timeline
from jaxcausal.runtime.arrays import padded_size

LANES = 128
_MOST_PADDING = 8


class Cells(NamedTuple):
    """Where each period of each person is. Padding has the block's last row, of its last person.

    Attributes:
        row, period: Each cell's row in force, and its number among its person's.
        person, last_row: Each row's person, and that person's last row.
        end: Each person's last cell, in the flattened block.
        treated, died: Whether the person was, or did.
        bounds: The first period in which each row is in force, and the one after its last.
        numbers: The periods' numbers, as far as the longest follow-up and a little further.
    """

    row: Int[Any, "*block step lane"]
    period: Int[Any, "*block step lane"]
    person: Int[Any, "*block row"]
    last_row: Int[Any, "*block row"]
    end: Int[Any, "*block person"]
    treated: Bool[Any, "*block person"]
    died: Bool[Any, "*block person"]
    bounds: Int[Any, "*block 2 row"]
    numbers: Int[Any, "*block number"]

    def of_rows(self, values: Float[Array, " row"]) -> Float[Array, "step lane"]:
        """Each cell's value, given the rows'."""
        return values.at[self.row].get(mode="promise_in_bounds")

    def of_periods(self, values: Float[Array, " period"]) -> Float[Array, "step lane"]:
        """Each cell's value, given the periods'."""
        return values.at[self.period].get(mode="promise_in_bounds")

    def sum_by_person(self, values: Float[Array, "step lane"]) -> Float[Array, " person"]:
        """The sum over each person's cells, in double precision."""
        by_row = jnp.zeros(len(self.person), values.dtype).at[self.row].add(values)
        return jax.ops.segment_sum(by_row.astype(float), self.person, len(self.end))


class _OwnLanes(Cells):
    """Cells in which lane k is person k's alone, and step t is period t.

    Sums and gradients then run along the lanes or across them. Adding each cell to its row instead
    would make a GPU sort the cells, or add them in an order that changes from run to run.
    """

    def of_rows(self, values: Float[Array, " row"]) -> Float[Array, "step lane"]:
        return _of_rows(values, self)

    def of_periods(self, values: Float[Array, " period"]) -> Float[Array, "step lane"]:
        by_step = values[np.minimum(np.arange(len(self.numbers)), len(values) - 1), None]
        return jnp.where(self.period > 0, by_step, values[0])

    def sum_by_person(self, values: Float[Array, "step lane"]) -> Float[Array, " person"]:
        return jnp.where(self.row < len(self.person) - 1, values, 0).sum(axis=0, dtype=float)


@jax.custom_vjp
def _of_rows(values: Float[Array, " row"], cells: _OwnLanes) -> Float[Array, "step lane"]:
    return Cells.of_rows(cells, values)


def _sum_by_row(cells: _OwnLanes, values: Float[Array, "step lane"]) -> tuple[Array, None]:
    """The transpose of `_of_rows`, by differences of running sums. Padding gets 0."""
    running = jnp.pad(jnp.cumsum(values, axis=0, dtype=float), ((1, 0), (0, 0)))
    before, through = running[cells.bounds, cells.person]
    return (through - before).astype(values.dtype), None


_of_rows.defvjp(lambda values, cells: (Cells.of_rows(cells, values), cells), _sum_by_row)


class Packing(NamedTuple):
    """The cells, and the block and place of each of a follow-up's people and rows."""

    cells: Cells
    people: tuple[np.ndarray, np.ndarray]
    rows: tuple[np.ndarray, np.ndarray]

    def by_row(self, values: Float[np.ndarray, "... row"]) -> Float[np.ndarray, "block ... row"]:
        """Values of the follow-up's rows, in blocks padded with zeros."""
        blocks, size = self.cells.person.shape
        out = np.zeros((blocks, *values.shape[:-1], size), values.dtype)
        out[self.rows[0], ..., self.rows[1]] = np.moveaxis(values, -1, 0)
        return out


def lane_for_each(cells: Cells) -> Cells:
    """One block's cells with a lane for each person, unless that would be mostly padding.

    An accelerator takes all lanes at once, so its time goes by their length.
    """
    (steps, lanes), people, periods = cells.row.shape, len(cells.end), len(cells.numbers)
    if periods * people > _MOST_PADDING * steps * lanes:
        return cells
    period, last = cells.numbers[:, None], cells.period.ravel()[cells.end].astype(jnp.int32)
    padding = len(cells.person) - 1
    real = jnp.arange(people) <= jnp.max(jnp.where(cells.person < people - 1, cells.person, -1))
    followed = real & (period <= last)
    row = cells.row.ravel()[cells.end - jnp.maximum(last - period, 0) * lanes]
    return _OwnLanes(*cells)._replace(
        row=jnp.where(followed, row, padding),
        period=jnp.where(followed, period, 0).astype(cells.period.dtype),
        end=last * people + jnp.arange(people, dtype=jnp.int32),
    )


def _offsets(group: Int[np.ndarray, " item"], size: Int[np.ndarray, " item"]) -> np.ndarray:
    """Where each item starts when those of each group are laid end to end, in order."""
    order, out = np.argsort(group, kind="stable"), np.zeros(len(group), int)
    before = np.cumsum(size[order]) - size[order]
    out[order] = before - before[np.searchsorted(group[order], group[order])]
    return out


def pack(timeline: Timeline, step: float) -> Packing:
    """Deal the people, longest first, back and forth across the lanes."""
    periods, spans, owner = timeline.periods(step), timeline.spans(step), timeline.followup.person
    blocks = max(round(periods.sum() / (2 * periods.max() * LANES)), 1)
    turn, lane = np.divmod(np.argsort(np.argsort(-periods, kind="stable")), blocks * LANES)
    lane = np.where(turn % 2, blocks * LANES - 1 - lane, lane)
    # Neighbouring lanes go to different blocks, which evens out their rows.
    begins, (lane, block) = _offsets(lane, periods), np.divmod(lane, blocks)
    place, row_place = (
        _offsets(block, np.ones_like(block)),
        _offsets(block[owner], np.ones_like(owner)),
    )
    steps = padded_size((begins + periods).max(), 4)
    people, rows = padded_size(place.max() + 2, 2), padded_size(row_place.max() + 2, 3)

    cells = Cells(
        np.full((blocks, steps, LANES), rows - 1, np.int32),
        np.zeros((blocks, steps, LANES), np.int16),
        np.full((blocks, rows), people - 1, np.int32),
        np.full((blocks, rows), rows - 1, np.int32),
        np.zeros((blocks, people), np.int32),
        np.zeros((blocks, people), bool),
        np.zeros((blocks, people), bool),
        np.zeros((blocks, 2, rows), np.int32),
        np.tile(np.arange(padded_size(periods.max(), 4), dtype=np.int32), (blocks, 1)),
    )
    first_period = _offsets(owner, spans)
    for own in np.split(np.argsort(block[owner]), np.cumsum(np.bincount(block[owner]))[:-1]):
        row = np.repeat(own, spans[own])
        period = (
            first_period[row]
            + np.arange(len(row))
            - np.repeat(np.cumsum(spans[own]) - spans[own], spans[own])
        )
        where = block[owner[row]], begins[owner[row]] + period, lane[owner[row]]
        cells.row[where], cells.period[where] = row_place[row], period
    cells.person[block[owner], row_place] = place[owner]
    cells.last_row[block[owner], row_place] = row_place[timeline.followup.last][owner]
    cells.bounds[block[owner], :, row_place] = np.c_[first_period, first_period + spans]
    cells.end[block, place] = (begins + periods - 1) * LANES + lane
    cells.treated[block, place], cells.died[block, place] = timeline.treated, timeline.died
    return Packing(cells, (block, place), (block[owner], row_place))
