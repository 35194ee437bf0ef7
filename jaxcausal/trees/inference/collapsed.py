"""Accepting or rejecting trees with every coefficient of the regression integrated out.

Scale a regression so that its noise and its coefficients' priors have unit variance, and let A be
XᵀX + I bordered by Xᵀy. The sweep operator moves column k into the model, or out of it, by a rank-one
update of A. Either way, with d = A[k, k] and b = A[k, y], the log marginal likelihood changes by

    b² / (2 d) - log|d| / 2.

On the columns in the model, A holds minus the posterior covariance and the posterior mean. Swapping
a tree for its proposal is a run of such pivots, whose cost does not depend on the number of rows.

A CPU makes only the pivots that it needs. An accelerator makes a fixed number, and masks the rest.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.runtime.arrays import at
from jaxcausal.runtime.compilation import product
from jaxcausal.runtime.control import UNROLL, held
from jaxcausal.runtime.hardware import is_vectorised
from jaxcausal.trees.model.forest import NODES, enumerate_true

WINDOW = 2 * (NODES + 1)
RESPONSE = -1


def pivot(matrix: Float[Array, "n n"], k: Int[Array, ""]) -> Float[Array, "n n"]:
    """Sweep column `k` into the model, or out of it if it is in."""
    row = at(matrix, k)
    here = jnp.arange(len(matrix)) == k
    d = at(row, k)
    row = jnp.where(here, -jnp.sign(d), row)
    # Computing these again for each row of the matrix would double a pivot's time.
    others, scaled, row = held((1 - here.astype(matrix.dtype), row / d, row))
    return matrix * others[:, None] * others - scaled[:, None] * row


def include(matrix: Float[Array, "n n"], wanted: Bool[Array, " column"]) -> Float[Array, "n n"]:
    """Sweep the wanted columns into the model."""
    if is_vectorised():
        return _include_at_once(matrix, wanted)
    listed, _ = enumerate_true(wanted, len(wanted))
    return jax.lax.fori_loop(0, wanted.sum(), lambda i, matrix: pivot(matrix, listed[i]), matrix)


def _include_at_once(
    matrix: Float[Array, "n n"], wanted: Bool[Array, " column"]
) -> Float[Array, "n n"]:
    """`pivot` on a set of columns, with the inverse of their block in place of 1 / d."""
    here, identity = (
        jnp.pad(wanted, (0, len(matrix) - len(wanted))),
        jnp.eye(len(matrix), dtype=matrix.dtype),
    )
    block = jnp.where(here[:, None] & here, matrix, identity)
    rows = jnp.where(here[:, None], jnp.where(here, -identity, matrix), 0)
    half = solve_triangular(jnp.linalg.cholesky(block), rows, lower=True)
    return jnp.where(here[:, None] | here, 0, matrix) - product(half.T, half)


def swap_gain(
    matrix: Float[Array, "n n"], start: Int[Array, ""], new: Int[Array, ""], old: Int[Array, ""]
) -> Float[Array, ""]:
    """The change in log marginal likelihood if, from `start`, `new` columns enter and `old` leave.

    Entering first keeps every term small, even when the tree explains much of the response.
    """
    size = min(WINDOW, len(matrix))
    corner = jnp.minimum(start, len(matrix) - size)

    def eliminate(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (block, response, gain), own = carry, start - corner + k
        row = at(block, own)
        d, b = at((row, response), own)
        # A pivot of the wrong sign can only come from rounding: its NaN rejects the proposal.
        gain += (b**2 / d - jnp.log(jnp.where(k < new, d, -d))) / 2
        scaled, row = held((row / d, row))
        return block - scaled[:, None] * row, response - scaled * b, gain

    block = jax.lax.dynamic_slice(matrix, (corner, corner), (size, size))
    response = jax.lax.dynamic_slice_in_dim(matrix[RESPONSE], corner, size)
    first = block, response, jnp.zeros((), matrix.dtype)
    return jax.lax.fori_loop(0, new + old, eliminate, first)[2]


def accept_in_turn(
    matrix: Float[Array, "n n"],
    sizes: Int[Array, "tree 2"],
    threshold: Float[Array, " tree"],
    max_splits: int,
    slots: int,
) -> tuple[Float[Array, "n n"], Bool[Array, " tree"]]:
    """Swap each tree whose gain exceeds its threshold, given the swaps before it.

    The matrix starts with each tree's proposed and then current columns, `sizes` of each, and at
    most `slots` in all.
    """
    if is_vectorised():
        return _accept_slot_by_slot(matrix, sizes, threshold, max_splits, slots)

    def consider(carry: tuple[Array, ...], tree: tuple[Array, ...]) -> tuple[tuple, Array]:
        matrix, start, splits = carry
        new, old, threshold = tree
        accept = (swap_gain(matrix, start, new, old) > threshold) & (
            splits + new - old <= max_splits
        )
        stop = start + new + old
        matrix = jax.lax.fori_loop(
            start, jnp.where(accept, stop, start), lambda k, matrix: pivot(matrix, k), matrix
        )
        return (matrix, stop, splits + accept * (new - old)), accept

    new, old = sizes.T
    first = matrix, jnp.int32(0), old.sum(dtype=jnp.int32)
    (matrix, _, _), accepted = jax.lax.scan(consider, first, (new, old, threshold))
    return matrix, accepted


class _Trial(NamedTuple):
    """A swap that is under way.

    Attributes:
        settled, tried: The matrix before this tree's pivots, and after those made so far.
        gain: What those have added to the log marginal likelihood.
        room: How many more splits the settled forest may have.
        accepted: Whether the last pivot completed a swap that is accepted.
    """

    settled: Float[Array, "n n"]
    tried: Float[Array, "n n"]
    gain: Float[Array, ""]
    room: Int[Array, ""]
    accepted: Bool[Array, ""]


def _accept_slot_by_slot(
    matrix: Float[Array, "n n"],
    sizes: Int[Array, "tree 2"],
    threshold: Float[Array, " tree"],
    max_splits: int,
    slots: int,
) -> tuple[Float[Array, "n n"], Bool[Array, " tree"]]:
    """`accept_in_turn` by one pivot for each slot. A rejected tree's pivots are forgotten."""
    (new, old), slot = sizes.T, jnp.arange(slots, dtype=jnp.int32)
    stop = jnp.cumsum(new + old)
    start = stop - new - old
    tree = jnp.minimum(jnp.sum(slot[:, None] >= stop, axis=1), len(stop) - 1)
    opens, enters = slot == start[tree], slot < (start + new)[tree]
    # Only a tree's last pivot can settle it.
    needed = jnp.where(slot == stop[tree] - 1, threshold[tree], jnp.inf)

    def try_pivot(trial: _Trial, column: tuple[Array, ...]) -> tuple[_Trial, Array]:
        k, opens, enters, needed, growth = column
        settled = jnp.where(trial.accepted, trial.tried, trial.settled)
        before = jnp.where(opens, settled, trial.tried)
        row = at(before, k)
        d = at(row, k)
        gain = (row[RESPONSE] ** 2 / d - jnp.log(jnp.where(enters, d, -d))) / 2
        gain += jnp.where(opens, 0, trial.gain)
        accepted = (gain > needed) & (growth <= trial.room)
        room = trial.room - accepted * growth
        return _Trial(settled, pivot(before, k), gain, room, accepted), accepted

    room = max_splits - old.sum(dtype=jnp.int32)
    first = _Trial(matrix, matrix, jnp.zeros((), matrix.dtype), room, jnp.array(False))
    columns = slot, opens, enters, needed, (new - old)[tree]
    last, accepted = jax.lax.scan(try_pivot, first, columns, unroll=UNROLL)
    # Where neither tree has a split, there is no pivot and no gain.
    accepted = jnp.where(stop > start, accepted[stop - 1], threshold < 0)
    return jnp.where(last.accepted, last.tried, last.settled), accepted


def covariance_of(
    matrix: Float[Array, "n n"], included: Bool[Array, " column"]
) -> Float[Array, "column column"]:
    """The posterior covariance of the columns in the model, and 0 for the others."""
    size = len(included)
    return jnp.where(included[:, None] & included, -matrix[:size, :size], 0)


def solve(
    covariance: Float[Array, "column column"],
    precision: Float[Array, "column column"],
    target: Float[Array, " column"],
) -> tuple[Float[Array, " column"], Bool[Array, ""]]:
    """Solve precision · x = target on the columns in the model, refining away rounding errors.

    Also says whether the refinement converged, to within the prior's standard deviation of 1.
    """
    x = product(covariance, target)
    for _ in range(2):
        correction = product(covariance, target - product(precision, x))
        x += correction
    return x, jnp.all(jnp.abs(correction) < 1 + 0.01 * jnp.abs(x).max())
