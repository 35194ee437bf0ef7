"""A forest as a flat list of splits, and its value at new rows.

Let base(n) be the rightmost leaf under node n. A tree is base(root) plus, for each split n,

    reach(n) · gate(n) · (base(left child) - base(n)).

The product of gates is 1 / Π(1 + exp(·)) along the path: one division for each split. Splits are
listed by depth, so that on a CPU each loop has a fixed path length and no work goes on padding. An
accelerator takes the whole list at once, padding included.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcausal.runtime.arrays import at, clamp
from jaxcausal.runtime.hardware import is_vectorised
from jaxcausal.trees.model.forest import (
    DEPTH,
    NODE,
    NODE_DEPTH,
    PARENT,
    Trees,
    contrast_steps,
    cut_points,
    enumerate_true,
)


def _right_spine(top: Int[np.ndarray, " top"]) -> Float[np.ndarray, "top node"]:
    """Marks the nodes reached from each of `top` by going right, itself included."""
    rights = np.arange(DEPTH)[:, None, None]
    return (((top[:, None] + 2) << rights) - 2 == NODE).any(axis=0).astype(np.float32)


_UNDER_LEFT, _FROM_SELF = _right_spine(2 * NODE + 1), _right_spine(NODE)

_CHEBYSHEV = (1 + np.cos(np.pi * (np.arange(5) + 0.5) / 5)) / 2
_EXP2 = np.polyfit(_CHEBYSHEV, 2**_CHEBYSHEV, 4).tolist()


class Splits(NamedTuple):
    """The splits of a forest in order of depth, in a list of fixed capacity.

    The base of a node is the value of the rightmost leaf under it.

    Attributes:
        column, cut, slope: A split's gate is logistic((cut - x[column]) · slope).
        parent: Where its parent is in the list.
        turn: 1 if it is its parent's left child, and -1 if the right.
        height: base(left child) - base(split); 0 in the unused end of the list.
        ends: Where the splits of each depth end.
        constant: The sum of base(root).

    Example:
        print(splits.column[0], splits.cut[0], splits.height[0])
    """

    column: Int[Array, " split"]
    cut: Float[Array, " split"]
    slope: Float[Array, " split"]
    parent: Int[Array, " split"]
    turn: Int[Array, " split"]
    height: Float[Array, " split"]
    ends: Int[Array, " depth"]
    constant: Float[Array, ""]


def flatten(trees: Trees, contrast: Float[Array, "tree node"], capacity: int) -> Splits:
    """List the splits of some trees by depth, which is the form that predicts fastest.

    Args:
        trees: The trees' structure.
        contrast: For each tree and node, the scaled difference between the leaves on its left and
            right.
        capacity: The length of the list, which must be at least the number of splits.

    Returns:
        The forest, for `predict`.

    Example:
        splits = jax.jit(jc.trees.flatten, static_argnums=2)(stump, jnp.ones((1, 15)), 4)
    """
    count = len(trees.bandwidth)
    left, right = (
        jnp.where(trees.split, contrast * step, 0) for step in contrast_steps(trees.split)
    )
    height = left + jnp.sum(right[:, None] * (_FROM_SELF - _UNDER_LEFT), axis=-1)
    listed, place = enumerate_true(trees.split.T.ravel(), capacity)
    node, tree = listed // count, listed % count
    ends = jnp.sum(
        trees.split.sum(axis=0) * (np.arange(DEPTH)[:, None] >= NODE_DEPTH), axis=1, dtype=jnp.int32
    )
    return Splits(
        column=trees.column[tree, node],
        cut=cut_points(trees, tree, node),
        slope=trees.slope[tree],
        parent=place[jnp.asarray(PARENT)[node] * count + tree],
        turn=(2 * (node % 2) - 1).astype(jnp.int8),
        height=jnp.where(jnp.arange(capacity) < ends[-1], height[tree, node], 0),
        ends=ends,
        constant=-jnp.sum(right * _FROM_SELF[0]),
    )


def _path(splits: Splits) -> tuple[Int[Array, "up split"], Array, Array]:
    """The column, cut and signed slope of each split, then of its parent, and so on."""
    index = jnp.arange(len(splits.cut), dtype=jnp.int32)
    indices, signs = [index], [jnp.ones_like(splits.turn)]
    for _ in range(DEPTH - 1):
        signs.append(splits.turn[indices[-1]])
        indices.append(splits.parent[indices[-1]])
    above = jnp.stack(indices)
    return splits.column[above], splits.cut[above], splits.slope * jnp.stack(signs)


def _exp2(power: Array) -> Array:
    """2^power within 2^±30, beyond which a gate is 0 or 1, to a relative error of 4e-6.

    That moves a gate by at most 1e-6, and is cheaper than the general function.
    """
    power = clamp(power, -30.0, 30.0)
    whole = jnp.floor(power)
    value = reduce(
        lambda total, term: total * (power - whole) + term, _EXP2[1:], jnp.asarray(_EXP2[0])
    )
    scale = (
        jax.lax.bitcast_convert_type(whole.astype(jnp.float32) + np.float32(2**23 + 127), jnp.int32)
        << 23
    )
    return value * jax.lax.bitcast_convert_type(scale, jnp.float32)


@jax.custom_jvp
def predict(splits: Splits, ranks: Float[Array, "column row"]) -> Float[Array, " row"]:
    """Evaluate a forest. It can be differentiated, compiled and mapped.

    Args:
        splits: The forest, as `flatten` gives it.
        ranks: The predictors as ranks in [0, 1], of the shape (column, row).

    Returns:
        The sum of the trees in each row.

    Example:
        jax.jit(jc.trees.predict)(splits, jnp.array([[0.1, 0.5, 0.9]]))
    """
    if is_vectorised():
        return _predict_at_once(splits, ranks)
    column, cut, slope = _path(splits)
    slope /= np.float32(np.log(2))

    def add(depth: int, k: Array, total: Array) -> Array:
        inverse: Array | float = 1.0
        for up in range(depth + 1):
            x = at(ranks, at(column[up], k))
            inverse *= 1 + _exp2((x - at(cut[up], k)) * at(slope[up], k))
        return total + at(splits.height, k) / inverse

    total, start = jnp.full(ranks.shape[1], splits.constant), jnp.int32(0)
    for depth in range(DEPTH):
        total = jax.lax.fori_loop(start, splits.ends[depth], partial(add, depth), total)
        start = splits.ends[depth]
    return total


def _predict_at_once(splits: Splits, ranks: Float[Array, "column row"]) -> Float[Array, " row"]:
    """`predict` as one sum over the whole list, which XLA fuses into a kernel or two."""
    column, cut, slope = _path(splits)
    depth = jnp.sum(jnp.arange(len(splits.cut)) >= splits.ends[:, None], axis=0)
    # Beyond the root the gate is held open, by a cut far above every rank.
    on_path = jnp.arange(DEPTH)[:, None] <= depth
    cut, slope = jnp.where(on_path, cut, 1e3), jnp.where(on_path, slope, 1)
    column, cut, slope = jax.lax.optimization_barrier((column, cut, slope))
    x = jnp.asarray(ranks).at[column].get(mode="promise_in_bounds")
    inverse = jnp.prod(1 + jnp.exp((x - cut[..., None]) * slope[..., None]), axis=0)
    return splits.constant + jnp.sum(splits.height[:, None] / inverse, axis=0)


def _predict_padded(splits: Splits, ranks: Float[Array, "column row"]) -> Float[Array, " row"]:
    """`predict` at a fixed cost, which unlike a loop of varying length can be differentiated."""
    column, cut, slope = _path(splits)
    depth = jnp.sum(jnp.arange(len(splits.cut)) >= splits.ends[:, None], axis=0)
    gates = jax.nn.sigmoid((cut[..., None] - ranks[column]) * slope[..., None])
    on_path = (jnp.arange(DEPTH)[:, None] <= depth)[..., None]
    return splits.constant + splits.height @ jnp.prod(jnp.where(on_path, gates, 1), axis=0)


predict.defjvp(partial(jax.jvp, _predict_padded))
