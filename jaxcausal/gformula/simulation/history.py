"""The named history that a user's own regime sees."""

import difflib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula.simulation.ordering import OrderUsedError, follow_unordered
from jaxcausal.tables.cohort.histories import offset_error
from jaxcausal.tables.errors import DataError
from jaxcausal.tables.values.variables import Variable

type Known = tuple[tuple[Variable, int, range], ...]
"""Each value that precedes a treatment: its variable, its wave and its columns."""


@dataclass(frozen=True)
class History:
    """What a `Custom` regime knows: each pseudo-person's values so far, in the user's units.

    `history[name]` is a column's latest value. Text is its level's position.

    Attributes:
        time: The wave's time, a plain number.
        uniform: Noise on (0, 1) for each pseudo-person, for regimes that are random.

    Example:
        def treat_half(sbp, history):
            return jnp.where((history["age"] > 60) & (history.uniform < 0.5), sbp - 10, sbp)

        ageing.truth({"half": jc.Custom(treat_half)}, seed=1, people=10_000)
    """

    time: float
    uniform: Float[Array, " person"]
    _caller: "CustomRule"
    _values: Sequence[Float[Array, " person"]]

    def __getitem__(self, name: Hashable) -> Float[Array, " person"]:
        """The latest value of a column. For the treatment itself, it is the last one given."""
        return self.lag(name, 0)

    def lag(self, name: Hashable, waves: int = 1, default: float | None = None) -> Array:
        """A column's value as of some waves back.

        Args:
            name: The column.
            waves: How many waves back to look.
            default: What stands in at waves where the column has no such value yet.

        Returns:
            The value for each pseudo-person.

        Example:
            def never_rising(sbp, history):
                return jnp.minimum(sbp, history.lag("sbp", default=jnp.inf))

            ageing.truth({"never rising": jc.Custom(never_rising)}, seed=1, people=10_000)
        """
        require_count("waves", waves, least=0)
        caller = self._caller
        if (place := _latest(caller.known, name, caller.wave - waves)) is not None:
            if (variable := caller.known[place][0]).offset:
                raise offset_error(variable, "A Custom regime")
            return self._values[place]
        eventual = caller.known + caller.later
        names = list(dict.fromkeys(variable.name for variable, _, _ in eventual))
        if name not in names:
            folded = {str(own).casefold(): own for own in names}
            close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
            hint = f"Did you mean {folded[close[0]]!r}?" if close else f"It holds {names}."
            raise KeyError(f"The history has no {name!r} before any treatment. {hint}")
        if _latest(eventual, name, max((caller.wave, *caller.treatment.waves)) - waves) is None:
            raise KeyError(f"The history never has {name!r} from {waves} or more waves back.")
        if default is None:
            raise KeyError(
                f"At time {self.time} the history has no {name!r} from {waves} or more waves back. "
                "Start the regime later, or use history.lag(name, default=...)."
            )
        return jnp.full_like(self.uniform, default)

    def equals(self, name: Hashable, level: Any) -> Array:
        """Test a discrete column's latest value.

        Args:
            name: The column.
            level: One of its levels, as the table spells it.

        Returns:
            Whether each pseudo-person is at that level.

        Example:
            def treat_women(sbp, history):
                return jnp.where(history.equals("sex", "female"), sbp - 10, sbp)

            ageing.truth({"women": jc.Custom(treat_women)}, seed=1, people=10_000)
        """
        values = self[name]
        variable = next(variable for variable, _, _ in self._caller.known if variable.name == name)
        if level not in variable.levels:
            raise ValueError(f"{level!r} is not among the levels of {name!r}: {variable.levels}.")
        return values == variable.scores[variable.levels.index(level)]


def _latest(known: Known, name: Hashable, wave: int) -> int | None:
    """The position of a column's latest value up to a wave, if it has one."""
    places = [
        place
        for place, (variable, own, _) in enumerate(known)
        if variable.name == name and (own <= wave or variable.role == "baseline")
    ]
    return max(places, default=None)


@dataclass(frozen=True, eq=False)
class CustomRule:
    """A `Custom` regime's function at one wave, for a simulation of your own.

    Call it with the natural values, the history's columns and uniform noise to get the treatment
    given.

    No two are equal, so compiled code is never reused: the function may read a global that changed.

    Attributes:
        function: Takes the natural value and the `History`, and returns the treatment given.
        treatment: The variable to intervene on.
        time, wave: The wave's time, and its position among the waves.
        known: Each value that precedes the treatment at this wave: its variable, its wave and its
            columns.
        later: What will precede it too, by its last wave.

    Example:
        rule = jc.gformula.CustomRule(lambda sbp, history: sbp - 10, sbp, time=0, wave=0, known=())
        print(rule(jnp.array([150.0]), jnp.zeros((0, 1)), jnp.array([0.5])))
    """

    function: Callable[[Array, History], Array]
    treatment: Variable
    time: float
    wave: int
    known: Known
    later: Known = ()

    def __call__(self, natural: Array, raw: Array, uniform: Array) -> Float[Array, " person"]:
        """The treatment given; for a discrete one, its position, or NaN if it is no level."""
        if self.treatment.offset:
            raise offset_error(self.treatment, "A Custom regime")
        scores = jnp.array(self.treatment.scores, natural.dtype)
        shown = scores[natural.astype(jnp.int32)] if len(scores) else natural
        values = [
            _as_numbers(variable, raw[own.start : own.stop]) for variable, _, own in self.known
        ]
        self._refuse_an_arbitrary_order(shown, values, uniform)
        value = self._apply(shown, values, uniform)
        if not len(scores):
            return value
        matches = value == scores[:, None]
        return jnp.where(matches.any(axis=0), matches.argmax(axis=0).astype(natural.dtype), jnp.nan)

    def _apply(self, shown: Array, values: Sequence[Array], uniform: Array) -> Array:
        value = self.function(shown, History(self.time, uniform, self, values))
        return jnp.broadcast_to(value, shown.shape).astype(shown.dtype)

    def _refuse_an_arbitrary_order(
        self, shown: Array, values: Sequence[Array], uniform: Array
    ) -> None:
        variables = [self.treatment, *(variable for variable, _, _ in self.known)]
        unordered = [None if variable.ordered else variable for variable in variables]
        if not any(unordered):
            return
        try:
            follow_unordered(
                jax.make_jaxpr(self._apply)(shown, values, uniform).jaxpr, [*unordered, None]
            )
        except OrderUsedError as error:
            variable = next(own for own in variables if own == error.column)
            raise DataError(
                f"A Custom regime adds to {variable.name!r}, or compares its size, but the order of its "
                f"levels, {list(variable.levels)}, is merely alphabetical. Give their order with "
                "pd.Categorical(column, levels, ordered=True), or test them with history.equals."
            ) from None


def _as_numbers(
    variable: Variable, columns: Float[Array, "column person"]
) -> Float[Array, " person"]:
    """A variable's values, from its one column or from the indicators of its levels."""
    scores = jnp.array(variable.scores if len(columns) > 1 else [1], columns.dtype)
    return jnp.sum(scores[:, None] * columns, axis=0)
