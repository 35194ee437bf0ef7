"""Writing a node's values into the history, in compiled code."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxcausal.gformula.model.summaries import Summaries
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Predictors
from jaxcausal.runtime.arrays import at, put
from jaxcausal.runtime.control import repeat_up_to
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
        summaries, clock: In a history of fixed width, what its value moves on, and its wave's first columns.
    """

    column: Any
    width: Any
    base: Any
    stride: Any
    logged: Any
    absorbed_by: Any
    edge: Any
    reach: Any
    summaries: Summaries | None = None
    clock: Predictors | None = None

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

    def begin(self, x: Predictors) -> Predictors:
        """The history with the clock set to the node's wave, if it has a clock."""
        if self.clock is None:
            return x

        def set_clock(whole: Array, own: Array) -> Array:
            return whole.at[: len(own)].set(own[:, None])

        return jax.tree.map(set_clock, x, self.clock)

    def write(
        self,
        encoding: Encoding,
        x: Predictors,
        value: Float[Array, " person"],
        whom: Bool[Array, " person"] | None = None,
        *,
        widest: int,
    ) -> Predictors:
        """The history with these values, for everyone or for some. No node has over `widest` columns."""

        def encode(k: Array, value: Array = value) -> Predictors:
            standard = self.standardise(encoding, value, k)
            raw = jnp.where(self.indicates, value == k, self.base + self.stride * value)
            return Predictors(standard, at(encoding.ranks, self.column + k)(standard), raw)

        if is_vectorised() and self.summaries is None:
            size = min(widest, len(x.values))
            start = jnp.minimum(self.column, len(x.values) - size)
            k = start - self.column + jnp.arange(size, dtype=jnp.int32)
            own = ((k >= 0) & (k < self.width))[:, None] & (True if whom is None else whom)

            def overwrite(old: Array, new: Array) -> Array:
                new = jnp.where(own, new, jax.lax.dynamic_slice_in_dim(old, start, size))
                return jax.lax.dynamic_update_slice_in_dim(old, new, start, 0)

            return jax.tree.map(overwrite, x, jax.vmap(encode)(k))

        def fill(k: Array, x: Predictors) -> Predictors:
            old, new = at(x, self.column + k), encode(k)
            if whom is not None:
                new = jax.tree.map(partial(jnp.where, whom), new, old)
            if self.summaries is not None:
                x = self.summaries.advance(encoding, x, k, old, new, encode(k, self.summaries.off))
            return put(x, new, self.column + k)

        return repeat_up_to(widest, self.width, fill, x)
