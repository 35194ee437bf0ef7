"""Metropolis-Hastings updates of the covariates' missing values, given the parameters.

A move proposes a block of a person's missing values from the covariates' own models, row after row, and
accepts on the rest of that person's likelihood: the hazard's, and that of the values which follow. Blocks
are kept apart by as many rows again, so that all are proposed at once and each is accepted alone. Only
the rows whose likelihood depends on a missing value take part.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcausal.runtime.arrays import at, pad_to, padded_size
from jaxcausal.runtime.control import repeat_up_to
from jaxcausal.sampling.variates import open_uniform
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.form import Exposure
from jaxcausal.survival.model.joint import HazardData, HazardModel

LONGEST_BLOCK = 8
_WHOLE_PERSON = 2**24


class Move(NamedTuple):
    """A move, or a stack of them.

    Attributes:
        length, offset: The blocks' length, a power of two, and what is added to a row's place in its
            run before they are cut.
        shifts: Whether the offset is random.
        passes: How many rows of a block are drawn one after another.
        redrawn: Which models propose values.
    """

    length: Any
    offset: Any
    shifts: Any
    passes: Any
    redrawn: Bool[Any, "*move model"]


class GapPlan(NamedTuple):
    """The rows whose likelihood depends on a missing value, then at least one of padding, and the moves.

    Attributes:
        rows, position: Their numbers in the whole table, and each of its rows' place among them, or -1.
        place: Each one's place in its run, which is of one person's consecutive rows.
        counted, unknown: The rows that each covariate's model explains, and those that it imputes.
        copied: Whether a model's draw for a person's first row holds on all their rows.
    """

    rows: Int[Any, " row"]
    position: Int[Any, " whole"]
    place: Int[Any, " row"]
    exposure: Exposure
    log_gap: Float[Any, " row"]
    counted: Bool[Any, "model row"]
    unknown: Bool[Any, "model row"]
    copied: Bool[Any, " model"]
    moves: Move

    @classmethod
    def of(cls, covariates: Covariates, exposure: Exposure) -> Self:
        """The plan for these covariates, given the exposure of all the rows with their padding."""
        first, models = covariates.followup.first, covariates.imputing
        missing = covariates.source.max(axis=0) >= 0
        affected = missing | (np.roll(missing, 1) & ~first)
        rows = np.flatnonzero(affected)
        number, begins = np.arange(len(rows)), (first | ~np.roll(affected, 1))[rows]
        place = number - np.maximum.accumulate(number * begins)
        position = np.full(len(exposure.rows.event), -1, np.int32)
        position[rows] = number

        index = np.array([model.index for model in models])
        counted, copied = (
            np.array([covariates.rows_of(m)[rows] for m in models]),
            ~covariates.changes,
        )
        unknown = (covariates.source[index][:, rows] >= 0) & (counted | copied[index, None])
        pad = partial(pad_to, size=padded_size(len(rows) + 1, 3))
        return cls(
            pad(rows.astype(np.int32), mode="edge"),
            position,
            pad(place.astype(np.int32)),
            jax.tree.map(lambda leaf: pad(leaf[..., rows]), exposure),
            pad(covariates.log_gap[rows]),
            pad(counted),
            pad(unknown),
            copied[index],
            _plan_moves(index, copied[index], unknown, place),
        )


def _plan_moves(
    index: np.ndarray, copied: np.ndarray, unknown: np.ndarray, place: np.ndarray
) -> Move:
    """Each variable in turn, on every other row or for the whole person; then long blocks of them all."""
    moves = []
    for variable in np.unique(index):
        own = index == variable
        if copied[own].any():
            moves.append(Move(_WHOLE_PERSON, 0, False, 1, own))
        else:
            parities = np.unique(place[unknown[own].any(axis=0)] % 2)
            moves += [Move(1, parity, False, 1, own) for parity in parities]
    changing = unknown[~copied].any(axis=0)
    if np.any(changing & np.roll(changing, 1) & (place > 0)):
        reach = place[changing].max() + 1
        length = min(padded_size(reach), LONGEST_BLOCK)
        shifts = reach > length
        moves += [Move(length, 0, shifts, min(reach, length), ~copied)] * (1 + shifts)
    return Move(*map(np.array, zip(*moves, strict=True)))


def update_gaps(
    model: HazardModel,
    key: PRNGKeyArray,
    sites: dict,
    data: HazardData,
    plan: GapPlan,
    table: Float[Array, "variable whole"],
) -> tuple[Float[Array, "variable whole"], Float[Array, ""]]:
    """The table's values after every move, and the share of the proposed ones that were accepted."""
    models = list(zip(model.process, sites["process"], data.covariates, strict=True))
    number, before_run = jnp.arange(len(plan.rows)), table[:, jnp.maximum(plan.rows - 1, 0)]

    def previous(values: Array) -> Array:
        return jnp.where(plan.place > 0, jnp.roll(values, 1, axis=1), before_run)

    def densities(values: Array) -> Float[Array, "part row"]:
        """Each row's log-likelihood under the hazard, and then under each covariate's model."""
        hazards = data.form.hazards(sites["draw"], data.form.design(values))
        each = [hazards.log_likelihood(plan.exposure)]
        for counted, (own, draw, rows) in zip(plan.counted, models, strict=True):
            design = own.design(rows.scaling, values, previous(values), plan.log_gap)
            density = own.conditional(draw, design).log_density(design.response)
            each.append(jnp.where(counted, density, 0))
        return jnp.stack(each)

    def redraw(block: Array, uniform: Array, _: Array, values: Array) -> Array:
        """Each pass settles one more row of a block, since its noise stays the same."""
        before = previous(values)
        for k, (own, draw, rows) in enumerate(models):
            design = own.design(rows.scaling, values, before, plan.log_gap)
            drawn = own.advance(draw, rows.scaling, design, uniform[k])
            if own.entry:
                drawn = jnp.where(plan.copied[k], drawn[number - plan.place], drawn)
            values = values.at[own.index].set(jnp.where(block[k], drawn, values[own.index]))
        return values

    def move(step: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (values, old, tally), this = carry, at(plan.moves, step)
        shape = len(models) + 1, len(number)
        uniform = open_uniform(jax.random.fold_in(key, step), shape).astype(values.dtype)
        # The last row is padding, so its noise is free for the shift.
        shift = this.shifts * (uniform[0, -1] * 2 * this.length).astype(this.offset.dtype)
        phase = (plan.place + this.offset + shift) & (2 * this.length - 1)
        block = plan.unknown & this.redrawn[:, None] & (phase < this.length)
        proposed = repeat_up_to(LONGEST_BLOCK, this.passes, partial(redraw, block, uniform), values)
        new = densities(proposed)
        # The density of a proposed value under its own model cancels against the proposal's.
        gain = new[0] - old[0] + jnp.sum(jnp.where(block, 0, new[1:] - old[1:]), axis=0)
        window = number - jnp.minimum(phase, plan.place)
        gain = jax.ops.segment_sum(gain, window, len(number), indices_are_sorted=True)
        accept = (jnp.log(uniform[-1]) < gain)[window]
        tally += jnp.array([jnp.sum(block & accept), jnp.sum(block)])
        return jnp.where(accept, proposed, values), jnp.where(accept, new, old), tally

    start = table[:, plan.rows]
    values, _, tally = jax.lax.fori_loop(
        0, len(plan.moves.length), move, (start, densities(start), jnp.zeros(2))
    )
    table = jnp.where(plan.position >= 0, values[:, jnp.maximum(plan.position, 0)], table)
    return table, tally[0] / tally[1]
