"""Writing a node's values into the history, in compiled code."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Predictors
from jaxcausal.runtime.arrays import at, put
from jaxcausal.runtime.hardware import is_vectorised

if TYPE_CHECKING:
    from jaxcausal.gformula.model.nodes import Node


class HistoryColumns(NamedTuple):
    """Where a node is in the history. Its value is in the user's units, or a position among levels.

    Attributes:
        column, width: The columns that it fills.
        base, stride: The user's units are base + stride · value.
        logged: Whether it is modelled on the log scale.
        absorbed_by: The column that forces it to 1, or -1.
        edge, reach: Its `curve`.
    """

    column: Any
    width: Any
    base: Any
    stride: Any
    logged: Any
    absorbed_by: Any
    edge: Any
    reach: Any

    @classmethod
    def of(cls, node: Node, nodes: tuple[Node, ...]) -> Self:
        """The place of one of the nodes."""
        low, high = node.ends
        before = -1 if node.absorbed_by is None else nodes[node.absorbed_by].columns.start
        return cls(
            node.columns.start, len(node.columns), low, high - low, node.logged, before, *node.curve
        )

    @property
    def indicates(self) -> Array:
        """Whether its columns are the indicators of its levels."""
        return (self.width > 1) & (self.reach == 0)

    def standardise(self, encoding: Encoding, value: Array, k: Array | int = 0) -> Array:
        """A value as the node's kth column holds it."""
        curved = (self.reach > 0) & (k > 0)
        away = (value - self.edge) / jnp.where(curved, self.reach, 1)
        log = jnp.log(jnp.where(curved, 1 + jnp.abs(away), jnp.maximum(value, 1e-30)))
        working = jnp.where(curved, jnp.sign(away) * log, jnp.where(self.logged, log, value))
        working = jnp.where(self.indicates, value == k, working)
        return (working - encoding.centre[self.column + k]) / encoding.scale[self.column + k]

    def absorbed(self, encoding: Encoding, x: Predictors) -> Bool[Array, " person"]:
        """Whether an absorbing variable is 1 already."""
        column = jnp.maximum(self.absorbed_by, 0)
        before = at(x.values, column) * encoding.scale[column] + encoding.centre[column]
        return (self.absorbed_by >= 0) & (before > 0.5)

    def write(
        self,
        encoding: Encoding,
        x: Predictors,
        value: Float[Array, " person"],
        whom: Bool[Array, " person"] | None = None,
        widest: int | None = None,
    ) -> Predictors:
        """The history with these values, for everyone or for some.

        Given a bound on the width, `widest`, an accelerator writes all the columns at once.
        """

        def encode(k: Array) -> Predictors:
            standard = self.standardise(encoding, value, k)
            raw = jnp.where(self.indicates, value == k, self.base + self.stride * value)
            return Predictors(standard, at(encoding.ranks, self.column + k)(standard), raw)

        if widest is not None and is_vectorised():
            size = min(widest, len(x.values))
            start = jnp.minimum(self.column, len(x.values) - size)
            k = start - self.column + jnp.arange(size, dtype=jnp.int32)
            own = ((k >= 0) & (k < self.width))[:, None] & (True if whom is None else whom)

            def overwrite(old: Array, new: Array) -> Array:
                new = jnp.where(own, new, jax.lax.dynamic_slice_in_dim(old, start, size))
                return jax.lax.dynamic_update_slice_in_dim(old, new, start, 0)

            return jax.tree.map(overwrite, x, jax.vmap(encode)(k))

        def fill(k: Array, x: Predictors) -> Predictors:
            new = encode(k)
            if whom is not None:
                new = jax.tree.map(partial(jnp.where, whom), new, at(x, self.column + k))
            return put(x, new, self.column + k)

        return jax.lax.fori_loop(jnp.int32(0), self.width, fill, x)
