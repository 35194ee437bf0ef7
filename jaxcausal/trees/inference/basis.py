"""The columns that current and proposed trees contribute to one linear regression."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.runtime.compilation import product
from jaxcausal.runtime.hardware import is_vectorised
from jaxcausal.trees.model.forest import (
    DEPTH,
    NODES,
    PATH,
    TURN,
    Trees,
    contrast_steps,
    cut_points,
    enumerate_true,
)

PANEL = 64
"""Columns are kept in panels of the width at which matrix products are fastest."""


class Slots(NamedTuple):
    """The splits of some trees, listed tree by tree in a fixed number of slots.

    Attributes:
        tree, node: The split in each slot.
        used: Whether a slot holds a split at all. Those that do come first.
        of: The slot of each split.
    """

    tree: Int[Array, " slot"]
    node: Int[Array, " slot"]
    used: Bool[Array, " slot"]
    of: Int[Array, "tree node"]


def assign_slots(split: Bool[Array, "tree node"], size: int) -> Slots:
    """List the splits, of which there must be at most `size`."""
    listed, place = enumerate_true(split.ravel(), size)
    used = jnp.arange(size) < split.sum()
    return Slots(listed // NODES, listed % NODES, used, place.reshape(split.shape))


def contrast_basis(
    trees: Trees, slots: Slots, ranks: Float[Array, "column row"]
) -> list[Float[Array, "_slot row"]]:
    """The function that a unit contrast adds to the forest for the split in each slot, in panels.

    With gate = logistic((cut - x) / bandwidth), and reach the product of the ancestors' gates or
    their complements, it is reach · (left step · gate - right step · (1 - gate)).
    """
    tree, node = slots.tree, slots.node
    left, right = (step[tree, node] * slots.used for step in contrast_steps(trees.split))
    turn = jnp.asarray(TURN)[node].astype(ranks.dtype)
    ancestor = slots.of[tree[:, None], jnp.asarray(PATH)[node]]
    column, cut, slope = trees.column[tree, node], cut_points(trees, tree, node), trees.slope[tree]
    # The barriers keep XLA from recomputing these for every row, and the gates for every ancestor.
    left, right, turn, ancestor, column, cut, slope = jax.lax.optimization_barrier(
        (left, right, turn, ancestor, column, cut, slope)
    )
    x = ranks.at[column].get(mode="promise_in_bounds")
    gates = jax.lax.optimization_barrier(jax.nn.sigmoid((cut[:, None] - x) * slope[:, None]))

    def panel(own: slice) -> Float[Array, "_slot row"]:
        basis = (left + right)[own, None] * gates[own] - right[own, None]
        for depth in range(DEPTH - 1):
            above = gates.at[ancestor[own, depth]].get(mode="promise_in_bounds")
            basis *= (turn[own, depth, None] <= 0) + turn[own, depth, None] * above
        return basis

    return [panel(slice(start, start + PANEL)) for start in range(0, len(tree), PANEL)]


def combine(weights: Float[Array, " slot"], panels: list[Float[Array, "_slot row"]]) -> Array:
    """The weighted sum of the panels' rows."""
    parts = jnp.split(weights, [PANEL * k for k in range(1, len(panels))])
    return functools.reduce(jnp.add, map(product, parts, panels))


def gram_matrix(panels: list[Float[Array, "_slot row"]], slots: Slots) -> Float[Array, "n n"]:
    """The Gram matrix of the panels end to end, the last of which has other columns after its slots.

    Most often the last panel's slots are empty, and a CPU then leaves them out of its products.
    """
    if len(panels) == 1 or is_vectorised():
        return _products(panels)
    first, size = PANEL * (len(panels) - 1), len(slots.used)

    def without_them() -> Array:
        gram = _products([*panels[:-1], panels[-1][size - first :]])
        for _ in range(2):
            empty = jnp.zeros((size - first, gram.shape[1]), gram.dtype)
            gram = jnp.concatenate([gram[:first], empty, gram[first:]]).T
        return gram

    return jax.lax.cond(slots.used[first], lambda: _products(panels), without_them)


def _products(panels: list[Float[Array, "_slot row"]]) -> Float[Array, "n n"]:
    """Each pair of panels is multiplied once."""
    lower = [[product(a, b.T) for b in panels[: i + 1]] for i, a in enumerate(panels)]
    upper = [[row[i].T for row in lower[i + 1 :]] for i in range(len(panels))]
    return jnp.block([left + right for left, right in zip(lower, upper, strict=True)])
