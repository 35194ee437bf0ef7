"""Soft trees as arrays.

Nodes are numbered as in a heap: the children of node n are 2n + 1 and 2n + 2. Only nodes above the
cap on depth can split, so only they are stored.

A tree with L independent Normal(0, s²) leaves is held as L - 1 *contrasts*, one for each split. With
l and r leaves under a split, its contrast adds sqrt(r / (l (l + r))) to each leaf on the left and
takes sqrt(l / (r (l + r))) from each on the right. These vectors are orthonormal, so the contrasts
are independent Normal(0, s²) too. What they leave out, the tree's mean leaf, is a constant; the
forest has one intercept for all of those.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

DEPTH = 4
NODES = 2**DEPTH - 1

NODE = np.arange(NODES, dtype=np.int32)
NODE_DEPTH = np.log2(NODE + 1).astype(np.int32)
PARENT = np.maximum(NODE - 1, 0) // 2

_STEPS_UP = np.maximum(NODE_DEPTH[:, None] - np.arange(DEPTH + 1), 0)
_LINEAGE = (((NODE[:, None] + 1) >> _STEPS_UP) - 1).astype(np.int32)
PATH = _LINEAGE[:, :-1]
"""The nodes from the root to each node, which is repeated to fill its row."""
TURN = np.where(_STEPS_UP[:, :-1] > 0, np.where(_LINEAGE[:, 1:] % 2, 1, -1), 0).astype(np.int32)
"""Along each path: 1 where it goes left, -1 where it goes right, 0 once it has arrived."""
SIDE = np.stack([(TURN * (node == PATH)).sum(axis=1) for node in NODE]).astype(np.int32)
"""SIDE[a, n] is 1 if node n is under the left of a, -1 if under its right, and otherwise 0."""

_HARD_SLOPE = 1e12


class Trees(NamedTuple):
    """The structure of some trees.

    Attributes:
        split: Whether each of a tree's 15 nodes splits; the children of node n are 2n + 1 and 2n + 2.
            The other fields mean nothing where it does not.
        column: The column that it splits on.
        position: Where its cut lies in the interval that its ancestors leave, from 0 to 1.
        bandwidth: Each tree's bandwidth; 0 makes it hard.

    Example:
        stump = jc.trees.Trees(
            split=jnp.arange(15)[None] == 0,
            column=jnp.zeros((1, 15), int),
            position=jnp.full((1, 15), 0.5),
            bandwidth=jnp.array([0.1]),
        )
    """

    split: Bool[Array, "*tree node"]
    column: Int[Array, "*tree node"]
    position: Float[Array, "*tree node"]
    bandwidth: Float[Array, "*tree"]

    @property
    def slope(self) -> Float[Array, "*tree"]:
        """The reciprocal of the bandwidth, finite for hard trees."""
        return 1 / jnp.maximum(self.bandwidth, 1 / _HARD_SLOPE)


def count_marked(
    flags: Bool[Array, "*tree node"], marks: Bool[np.ndarray, "set node"]
) -> Int[Array, "*tree set"]:
    """How many of each tree's flags are true in each set of nodes, by counting bits."""
    bits = jnp.sum(jnp.where(flags, 1 << NODE, 0), axis=-1, keepdims=True, dtype=jnp.int32)
    return jax.lax.population_count(bits & (marks @ (1 << NODE)).astype(np.int32))


def exists(split: Bool[Array, "*tree node"]) -> Bool[Array, "*tree node"]:
    """Whether each node is in its tree, as a split or as a leaf."""
    return count_marked(~split, SIDE.T != 0) == 0


def splits_under(split: Bool[Array, "*tree node"], side: int) -> Int[Array, "*tree node"]:
    """The number of splits under the left (1) or right (-1) of each node."""
    return count_marked(split, np.equal(SIDE, side))


def contrast_steps(
    split: Bool[Array, "*tree node"],
) -> tuple[Float[Array, "*tree node"], Float[Array, "*tree node"]]:
    """What a unit contrast adds to the leaves on its left, and takes from those on its right."""
    left, right = (1 + splits_under(split, side).astype(jnp.float32) for side in (1, -1))
    return jnp.sqrt(right / (left * (left + right))), jnp.sqrt(left / (right * (left + right)))


def cut_points(trees: Trees, tree: Int[Array, " split"], node: Int[Array, " split"]) -> Array:
    """The cuts of the given splits, on the scale of the ranks."""
    path, turn = jnp.asarray(PATH)[node], jnp.asarray(TURN)[node]
    column, position = trees.column[tree[:, None], path], trees.position[tree[:, None], path]
    low, high = jnp.zeros_like(position[:, 0]), jnp.ones_like(position[:, 0])
    for depth in range(DEPTH - 1):
        narrows = column[:, depth] == column[:, -1]
        cut = low + position[:, depth] * (high - low)
        high = jnp.where(narrows & (turn[:, depth] > 0), cut, high)
        low = jnp.where(narrows & (turn[:, depth] < 0), cut, low)
    return low + position[:, -1] * (high - low)


def enumerate_true(flags: Bool[Array, " item"], size: int) -> tuple[Int[Array, " size"], Array]:
    """The indices of the first `size` true flags, padded with 0, and each flag's place among them."""
    place = jnp.cumsum(flags, dtype=jnp.int32) - 1
    index = jnp.arange(len(flags), dtype=jnp.int32)
    listed = jnp.zeros(size, jnp.int32).at[jnp.where(flags, place, size)].set(index, mode="drop")
    return listed, jnp.clip(place, 0, size - 1)
