"""The named history that a user's own regime sees."""

import difflib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula.simulation.ordering import OrderUsedError, follow_unordered
from jaxcausal.runtime.fingerprint import fingerprint
from jaxcausal.tables.cohort.histories import offset_error
from jaxcausal.tables.errors import DataError
from jaxcausal.tables.values.variables import Variable

type Known = Sequence[tuple[Variable, int]]
"""Each value that precedes a treatment: its variable and its wave."""

type People = Float[Array, " person"]

_SOME = jax.ShapeDtypeStruct((2,), np.float32)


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
    _value: Callable[[int], People]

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
            return self._value(place)
        eventual = [*caller.known, *caller.later]
        names = list(dict.fromkeys(variable.name for variable, _ in eventual))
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
        variable = next(variable for variable, _ in self._caller.known if variable.name == name)
        if level not in variable.levels:
            raise ValueError(f"{level!r} is not among the levels of {name!r}: {variable.levels}.")
        return values == variable.scores[variable.levels.index(level)]


def _latest(known: Known, name: Hashable, wave: int) -> int | None:
    """The position of a column's latest value up to a wave, if it has one."""
    for place in reversed(range(len(known))):
        variable, own = known[place]
        if variable.name == name and (own <= wave or variable.role == "baseline"):
            return place
    return None


@dataclass(frozen=True, eq=False)
class CustomRule:
    """A `Custom` regime's function at one wave, for a simulation of your own.

    Call it with the natural values, a row of values for each that is `known`, and uniform noise, to get
    the treatment given. A discrete value is its position among the levels.

    Attributes:
        function: Takes the natural value and the `History`, and returns the treatment given.
        treatment: The variable to intervene on.
        time, wave: The wave's time, and its position among the waves.
        known: Each value that precedes the treatment at this wave: its variable and its wave.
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

    def __call__(self, natural: Array, values: Array, uniform: Array) -> People:
        """The treatment given; for a discrete one, its position, or NaN if it is no level."""
        traced = TracedRule.of(self)
        return traced(natural, values[np.array(traced.reads, int)], uniform)


@dataclass(frozen=True, eq=False)
class TracedRule:
    """A `CustomRule`, as a function of just the known values that it `reads`.

    No two are equal, so compiled code is never reused: the function may read a global that changed.
    """

    rule: CustomRule
    reads: tuple[int, ...]

    @classmethod
    def of(cls, rule: CustomRule) -> Self:
        """Run the function on no data, to find what it reads and to check what it does."""
        if rule.treatment.offset:
            raise offset_error(rule.treatment, "A Custom regime")
        reads: dict[int, Array] = {}

        def run(some: Array) -> Array:
            return _apply(rule, some, lambda place: reads.setdefault(place, some), some)

        jax.eval_shape(run, _SOME)
        traced = cls(rule, tuple(reads))
        traced._refuse_an_arbitrary_order()
        return traced

    def __call__(self, natural: People, values: Array | list, uniform: People) -> People:
        """The treatment given; for a discrete one, its position, or NaN if it is no level."""
        treatment = self.rule.treatment
        scores = jnp.array(treatment.scores, natural.dtype)
        numbers = [_as_numbers(own, values[k]) for k, own in enumerate(self._variables)]
        value = self._apply(_as_numbers(treatment, natural), numbers, uniform)
        if not len(scores):
            return value
        matches = value == scores[:, None]
        return jnp.where(matches.any(axis=0), matches.argmax(axis=0).astype(natural.dtype), jnp.nan)

    @property
    def identity(self) -> Hashable:
        """What is the same at two waves if the function computes the same of the values that it reads."""
        found = fingerprint(self, _SOME, [_SOME] * len(self.reads), _SOME, x64=False)
        return self if found.opaque else found.digest

    @property
    def _variables(self) -> list[Variable]:
        return [self.rule.known[place][0] for place in self.reads]

    def _apply(self, shown: People, numbers: Sequence[People], uniform: People) -> People:
        return _apply(self.rule, shown, lambda place: numbers[self.reads.index(place)], uniform)

    def _refuse_an_arbitrary_order(self) -> None:
        variables = [self.rule.treatment, *self._variables]
        unordered = [None if variable.ordered else variable for variable in variables]
        if not any(unordered):
            return
        program = jax.make_jaxpr(self._apply)(_SOME, [_SOME] * len(self.reads), _SOME).jaxpr
        try:
            follow_unordered(program, [*unordered, None])
        except OrderUsedError as error:
            variable = next(own for own in variables if own == error.column)
            raise DataError(
                f"A Custom regime adds to {variable.name!r}, or compares its size, but the order of its "
                f"levels, {list(variable.levels)}, is merely alphabetical. Give their order with "
                "pd.Categorical(column, levels, ordered=True), or test them with history.equals."
            ) from None


def _apply(
    rule: CustomRule, shown: People, read: Callable[[int], People], uniform: People
) -> People:
    """The user's function, of the values as they count."""
    value = rule.function(shown, History(rule.time, uniform, rule, read))
    return jnp.broadcast_to(value, shown.shape).astype(shown.dtype)


def _as_numbers(variable: Variable, value: People) -> People:
    """What a variable's values count as. A discrete one's are given as positions among its levels."""
    scores = jnp.array(variable.scores, value.dtype)
    return scores[value.astype(jnp.int32)] if len(scores) else value
