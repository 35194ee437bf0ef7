"""From the values of every node to the stored history, in compiled code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.gformula.model.columns import HistoryColumns
from jaxcausal.gformula.model.known import KnownValues
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import AnyArray, Predictors
from jaxcausal.runtime.arrays import at
from jaxcausal.runtime.control import Fixed, repeat, repeat_up_to

type Values = Float[Array, "node person"]


class Storage(NamedTuple):
    """Where a summary is stored at the end of each wave.

    Attributes:
        row: Each person's stored row at each wave; `size` if there is none.
        wave, closes: Each node's wave, and whether it is that wave's last.
    """

    row: Int[AnyArray, "wave person"]
    size: Fixed
    wave: Int[AnyArray, " node"]
    closes: Bool[AnyArray, " node"]


class Recorder(NamedTuple):
    """Writes values into a history, node by node.

    Attributes:
        places: Each node's.
        start: A whole history with a guess in each gap, or one person's summary of nothing.
        written, length: The nodes that `encode` writes, and their number.
        gaps: In a whole history, the only values that need writing.
        widest: The most columns that a node has.
        known: The cohort's known rules, if it has any.
    """

    encoding: Encoding
    places: HistoryColumns
    start: Predictors
    written: Int[AnyArray, " node"]
    length: Any
    widest: Fixed
    gaps: Bool[AnyArray, "node person"] | None = None
    storage: Storage | None = None
    known: KnownValues | None = None

    def write(self, x: Predictors, node: Array, value: Float[Array, " person"]) -> Predictors:
        """The history with everyone's value of a node."""
        place, whom = at((self.places, self.gaps), node)
        return place.write(self.encoding, x, value, whom, widest=self.widest)

    def replay[K](
        self,
        values: Values,
        stops: Bool[Array, " node"],
        keep: Callable[[K, Array, Predictors], K],
        kept: K,
    ) -> K:
        """Go through a summary's nodes. After each that it `stops` at, `keep(kept, node, history)`."""

        def advance(node: Array, carry: tuple[Predictors, K]) -> tuple[Predictors, K]:
            x, kept = carry
            x = self.write(at(self.places, node).begin(x), node, at(values, node))
            wanted = at(stops, node).astype(jnp.int32)
            return x, repeat_up_to(1, wanted, lambda _, kept: keep(kept, node, x), kept)

        return repeat(self.length, advance, (self.blank(values.shape[1]), kept))[1]

    def blank(self, people: int) -> Predictors:
        """The summaries of so many people, before anything is measured."""
        return jax.tree.map(lambda own: jnp.repeat(own, people, axis=1), self.start)

    def encode(self, values: Values) -> Predictors:
        """The stored history."""
        if (storage := self.storage) is None:

            def rewrite(k: Array, x: Predictors) -> Predictors:
                node = at(self.written, k)
                return self.write(x, node, at(values, node))

            return repeat(self.length, rewrite, self.start)

        def store(stored: Predictors, node: Array, x: Predictors) -> Predictors:
            rows = at(storage.row, at(storage.wave, node))
            return jax.tree.map(lambda own, new: own.at[rows].set(new.T, mode="drop"), stored, x)

        empty = jax.tree.map(jnp.transpose, self.blank(storage.size))
        return jax.tree.map(jnp.transpose, self.replay(values, storage.closes, store, empty))

    def first_wave(self, stored: Predictors) -> Predictors:
        """Each person's history as the first wave's models see it."""
        if (storage := self.storage) is None:
            return stored
        return jax.tree.map(lambda own: own[:, storage.row[0]], stored)

    def before(self, values: Values, node: Array) -> Predictors:
        """Everyone's summary as the model of a node after the first wave sees it."""
        stops = jnp.arange(len(values)) == node - 1
        x = self.replay(values, stops, lambda _, __, x: x, self.blank(values.shape[1]))
        return at(self.places, node).begin(x)
