"""The named history that a user's own regime sees."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcausal.tables.variables import Variable

type Known = tuple[tuple[Variable, int, range], ...]
"""Each value that precedes a treatment: its variable, its wave and its columns."""


@dataclass(frozen=True)
class History:
    """Each pseudo-person's values so far, in the user's units. Text is its level's position.

    Attributes:
        time: The wave's time, a plain number.
        uniform: Noise on (0, 1) for each pseudo-person, for regimes that are random.
    """

    time: float
    uniform: Float[Array, " person"]
    _wave: int
    _known: Known
    _raw: Float[Array, "column person"]

    def __getitem__(self, name: Hashable) -> Float[Array, " person"]:
        """The latest value of a column. For the treatment itself, it is the last one given."""
        return self.lag(name, 0)

    def lag(self, name: Hashable, waves: int = 1, default: float | None = None) -> Array:
        """A column's value as of some waves back, or `default` if there was none yet."""
        for variable, wave, columns in reversed(self._known):
            if variable.name == name and (
                wave <= self._wave - waves or variable.role == "baseline"
            ):
                values = self._raw[columns.start : columns.stop]
                scores = jnp.array(variable.scores if len(columns) > 1 else [1], values.dtype)
                return jnp.sum(scores[:, None] * values, axis=0)
        if default is not None:
            return jnp.full_like(self.uniform, default)
        names = list(dict.fromkeys(variable.name for variable, _, _ in self._known))
        raise KeyError(
            f"At time {self.time} the history has no {name!r} from {waves} or more waves back; it "
            f"holds {names}. Start the regime later, or use history.lag(name, default=...)."
        )

    def equals(self, name: Hashable, level: Any) -> Array:
        """Whether a discrete column's latest value is `level`."""
        values = self[name]
        variable = next(variable for variable, _, _ in self._known if variable.name == name)
        if level not in variable.levels:
            raise ValueError(f"{level!r} is not among the levels of {name!r}: {variable.levels}.")
        return values == variable.scores[variable.levels.index(level)]


@dataclass(frozen=True, eq=False)
class Bespoke:
    """A user's function at one wave, as a function of the simulation's arrays.

    No two are equal, so compiled code is never reused: the function may read a global that changed.
    """

    function: Callable[[Array, History], Array]
    treatment: Variable
    time: float
    wave: int
    known: Known

    def __call__(self, natural: Array, raw: Array, uniform: Array) -> Float[Array, " person"]:
        """The treatment given; for a discrete one, its position, or NaN if it is no level."""
        history = History(self.time, uniform, self.wave, self.known, raw)
        scores = jnp.array(self.treatment.scores, natural.dtype)
        shown = scores[natural.astype(jnp.int32)] if len(scores) else natural
        value = jnp.broadcast_to(self.function(shown, history), natural.shape).astype(natural.dtype)
        if not len(scores):
            return value
        matches = value == scores[:, None]
        return jnp.where(matches.any(axis=0), matches.argmax(axis=0).astype(natural.dtype), jnp.nan)
