"""Accepting or rejecting trees with every coefficient of the regression integrated out.

Scale a regression so that its noise and its coefficients' priors have unit variance, and let A be
XᵀX + I bordered by Xᵀy. The sweep operator moves column k into the model, or out of it, by a rank-one
update of A. Either way, with d = A[k, k] and b = A[k, y], the log marginal likelihood changes by

    b² / (2 d) - log|d| / 2.

On the columns in the model, A holds minus the posterior covariance and the posterior mean. Swapping
a tree for its proposal is a run of such pivots, whose cost does not depend on the number of rows.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.runtime.arrays import at
from jaxcausal.runtime.compilation import product
from jaxcausal.trees.model.forest import NODES, enumerate_true

WINDOW = 2 * NODES
RESPONSE = -1


def pivot(matrix: Float[Array, "n n"], k: Int[Array, ""]) -> Float[Array, "n n"]:
    """Sweep column `k` into the model, or out of it if it is in."""
    row = at(matrix, k)
    here = jnp.arange(len(matrix)) == k
    d = at(row, k)
    row = jnp.where(here, -jnp.sign(d), row)
    others = jnp.where(here[:, None] | here, 0, matrix)
    return others - (row / d)[:, None] * row


def include(matrix: Float[Array, "n n"], wanted: Bool[Array, " column"]) -> Float[Array, "n n"]:
    """Sweep the wanted columns into the model."""
    listed, _ = enumerate_true(wanted, len(wanted))
    return jax.lax.fori_loop(0, wanted.sum(), lambda i, matrix: pivot(matrix, listed[i]), matrix)


def swap_gain(
    matrix: Float[Array, "n n"], start: Int[Array, ""], new: Int[Array, ""], old: Int[Array, ""]
) -> Float[Array, ""]:
    """The change in log marginal likelihood if, from `start`, `new` columns enter and `old` leave.

    Entering first keeps every term small, even when the tree explains much of the response.
    """
    index = jnp.append(jnp.minimum(start + jnp.arange(WINDOW), len(matrix) - 1), RESPONSE)

    def eliminate(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        block, gain = carry
        row = block[k]
        size = jnp.where(k < new, row[k], -row[k])
        # A pivot of the wrong sign can only come from rounding: its NaN rejects the proposal.
        gain += (row[RESPONSE] ** 2 / row[k] - jnp.log(size)) / 2
        return block - (row / row[k])[:, None] * row, gain

    block = matrix[index[:, None], index]
    return jax.lax.fori_loop(0, new + old, eliminate, (block, jnp.zeros((), matrix.dtype)))[1]


def accept_in_turn(
    matrix: Float[Array, "n n"],
    sizes: Int[Array, "tree 2"],
    threshold: Float[Array, " tree"],
    max_splits: int,
) -> tuple[Float[Array, "n n"], Bool[Array, " tree"]]:
    """Swap each tree whose gain exceeds its threshold, given the swaps before it.

    The matrix starts with each tree's proposed and then current columns, `sizes` of each.
    """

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
