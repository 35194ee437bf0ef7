"""Conditions on a person's values, such as "cd4 < 350 and lag(visit) == 1". They can run no code.

A condition is 1 where it holds, 0 where it does not, and NaN where a missing value leaves that open. It
is computed in single precision, in NumPy or in JAX as its inputs are, so a table and a simulation agree.
"""

import ast
import functools
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from jaxcausal.tables.errors import suggest
from jaxcausal.tables.expressions import (
    FUNCTIONS,
    OPERATORS,
    Call,
    Expression,
    Reference,
    read_factor,
    walk,
)
from jaxcausal.tables.values.variables import Variable

_MIRRORED = {"Lt": "Gt", "LtE": "GtE", "Gt": "Lt", "GtE": "LtE", "Eq": "Eq", "NotEq": "NotEq"}
"""Each comparison, and the one that means the same with its sides exchanged."""


def read_condition(text: str) -> Expression:
    """Read comparisons that are joined by `and`, `or` and `not`. A column alone means that it is 1."""
    if not isinstance(text, str):
        raise TypeError(f'A condition is text, such as "cd4 < 350", not {text!r}.')
    quoted = re.findall(r"`[^`]*`", text)
    source = re.sub(r"`[^`]*`", lambda match: f"_quoted{quoted.index(match[0])}", text)
    refusal = ValueError(
        f"The condition {text!r} cannot be read. It may compare columns, their lag(), numbers, levels "
        f"in quotes, arithmetic and {', '.join(FUNCTIONS)}; and join the comparisons by and, or and "
        "not. Test equality with ==, and put a name with spaces or signs in backticks."
    )

    def side(node: ast.expr) -> Expression:
        own = re.sub(r"_quoted(\d+)", lambda match: quoted[int(match[1])], ast.unparse(node))
        expression = read_factor(own, "lag(x, waves)", hazard=False)
        for part in walk(expression):
            if not isinstance(part, Reference | Call | float | str):
                raise refusal
            if isinstance(part, Reference) and part.running:
                raise refusal
        return expression

    def read(node: ast.expr) -> Expression:
        match node:
            case ast.BoolOp(op, parts):
                return Call(type(op).__name__, tuple(map(read, parts)))
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
                return Call(type(op).__name__.removeprefix("Bit"), (read(left), read(right)))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return Call("Not", (read(operand),))
            case ast.Compare(left, ops, rights) if {type(op).__name__ for op in ops} <= {
                *_MIRRORED
            }:
                sides = [side(own) for own in (left, *rights)]
                pairs = zip(ops, sides, sides[1:], strict=False)
                return Call("And", tuple(Call(type(op).__name__, (a, b)) for op, a, b in pairs))
        if not isinstance(alone := side(node), Reference):
            raise refusal
        return Call("Is", (alone,))

    try:
        expression = read(ast.parse(source.strip(), mode="eval").body)
    except (SyntaxError, ValueError):
        raise refusal from None
    if not any(isinstance(part, Reference) for part in walk(expression)):
        raise ValueError(f"The condition {text!r} names no column.")
    return expression


@jax.tree_util.register_static
@dataclass(frozen=True)
class Condition:
    """A condition that is judged just before one of a cohort's variables takes its value.

    Attributes:
        expression: Of the values as a cohort holds them: a discrete one's is its position among the levels.
        inputs: The values that it reads. A reference's name is its variable's position, or None for the time.
    """

    expression: Expression
    inputs: tuple[Reference, ...]

    @classmethod
    def of(cls, text: str, variables: Sequence[Variable], time: Hashable, subject: int) -> Self:
        """Read and check a condition for the numbered variable. `time` names the column of times."""
        expression = _Binder(text, variables, time, subject).bind(read_condition(text))
        found = (part for part in walk(expression) if isinstance(part, Reference))
        return cls(expression, tuple(dict.fromkeys(own for own in found if own.name is not None)))

    def sources(self, variables: Sequence[Variable], wave: int) -> list[tuple[int, int | None]]:
        """For each input at a wave: its variable's position, and the wave that holds it, if any does yet."""
        return [(own.name, latest_wave(variables[own.name], wave - own.lag)) for own in self.inputs]

    def __call__(self, values: Sequence[Any], time: Any) -> Any:
        """1, 0 or NaN, given each of the `inputs` and the wave's time, which is an array."""
        xp, known = time.__array_namespace__(), dict(zip(self.inputs, values, strict=True))

        def both(one: Any, other: Any) -> Any:
            return xp.where((one == 0) | (other == 0), 0, one * other)

        def value(part: Any) -> Any:
            if not isinstance(part, Call):
                return known.get(part, time) if isinstance(part, Reference) else part
            arguments = [value(argument) for argument in part.arguments]
            match part.function:
                case "And":
                    return functools.reduce(both, arguments)
                case "Or":
                    return 1 - functools.reduce(both, [1 - own for own in arguments])
                case "Not":
                    return 1 - arguments[0]
            function = OPERATORS.get(part.function) or FUNCTIONS[part.function][1]
            result = getattr(xp, function.__name__)(*arguments).astype(time.dtype)
            if part.function not in _MIRRORED:
                return result
            return xp.where(xp.isnan(arguments[0]) | xp.isnan(arguments[1]), xp.nan, result)

        with np.errstate(all="ignore"):
            return value(self.expression)


def latest_wave(variable: Variable, wave: int) -> int | None:
    """The last wave, up to this one, at which a variable is measured. A baseline column always has one."""
    count = int(np.searchsorted(variable.waves, wave, side="right"))
    return variable.waves[max(count - 1, 0)] if count or variable.role == "baseline" else None


@dataclass(frozen=True)
class _Binder:
    """Rewrites a condition of the user's names and levels as one of a cohort's arrays."""

    text: str
    variables: Sequence[Variable]
    time: Hashable
    subject: int

    def bind(self, part: Expression) -> Expression:
        match part:
            case Call("Is", (Reference() as column,)):
                variable = self._variable(column)
                if variable is None or variable.levels != (0, 1):
                    raise self._error(f"must compare {column.name!r} with something")
                return self.bind(Call("Eq", (column, 1.0)))
            case Call(test, (float() | str() as constant, Reference() as column)) if (
                test in _MIRRORED
            ):
                return self.bind(Call(_MIRRORED[test], (column, constant)))
            case Call(test, (Reference() as column, float() | str() as constant)) if (
                test in _MIRRORED and (variable := self._variable(column)) and variable.levels
            ):
                return self._among_levels(test, column, variable, constant)
            case Call("Eq" | "NotEq" as test, (Reference() as one, Reference() as other)) if (
                self._levels(one) == self._levels(other)
            ):
                return Call(test, (self._held(one), self._held(other)))
            case Call(function, arguments):
                return Call(function, tuple(map(self.bind, arguments)))
            case Reference():
                return self._number(part)
            case str():
                raise self._error(f"has {part!r}, which is not a level of a column beside it")
        return part

    def _error(self, fault: str) -> ValueError:
        return ValueError(
            f"The condition {self.text!r} {fault.removesuffix('.')}.".replace("?.", "?")
        )

    def _position(self, column: Reference) -> int | None:
        """That of a reference's variable, or None for the time."""
        names = [str(variable.name) for variable in self.variables]
        if column.name == str(self.time):
            if column.lag:
                raise self._error(f"has a lag of the time. Compare {self.time!r} itself")
            return None
        if column.name not in names:
            hint = suggest(column.name, [str(self.time), *names])
            raise self._error(f"uses {column.name!r}, which the cohort does not have. {hint}")
        return names.index(column.name)

    def _variable(self, column: Reference) -> Variable | None:
        return None if (place := self._position(column)) is None else self.variables[place]

    def _levels(self, column: Reference) -> tuple:
        return variable.levels if (variable := self._variable(column)) else ()

    def _held(self, column: Reference) -> Reference:
        """A reference to the cohort's array, if the value is there in time."""
        if (place := self._position(column)) is None:
            return Reference(None)
        variable, subject, name = self.variables[place], self.variables[self.subject], column.name
        same_wave = not column.lag or variable.role == "baseline"
        if same_wave and place >= self.subject and {*variable.waves} & {*subject.waves}:
            raise self._error(
                f"uses {name!r}, which does not precede {subject.name!r} within a wave. For the "
                f"wave before, write lag({name})"
            )
        if latest_wave(variable, subject.waves[-1] - column.lag) is None:
            raise self._error(f"needs a value of {name!r} that no wave of {subject.name!r} has")
        if variable.offset:
            raise self._error(
                f"needs {name!r} in single precision, but its values differ only in their last digits. "
                f"Subtract about {variable.offset:.6g} from the column"
            )
        return Reference(place, column.lag)

    def _number(self, column: Reference) -> Expression:
        """A column as the numbers that it holds."""
        variable, held = self._variable(column), self._held(column)
        if variable is None or variable.levels in ((), (0, 1)):
            return held
        if not variable.numeric:
            raise self._error(
                f"must compare {column.name!r} with one of its levels, {list(variable.levels)}"
            )
        terms = (
            Call("Mult", (float(level), Call("Eq", (held, float(k)))))
            for k, level in enumerate(variable.levels)
        )
        return functools.reduce(lambda one, other: Call("Add", (one, other)), terms)

    def _among_levels(
        self, test: str, column: Reference, variable: Variable, constant: float | str
    ) -> Expression:
        """A comparison of a discrete column with a level or a number."""
        by_size = test not in ("Eq", "NotEq")
        if by_size and variable.numeric and isinstance(constant, float):
            return Call(test, (self._number(column), constant))
        if constant not in variable.levels:
            raise self._error(
                f"has {constant!r}, which is not among the levels of {column.name!r}, "
                f"{list(variable.levels)}"
            )
        if by_size and not variable.ordered:
            raise self._error(
                f"compares the size of {column.name!r}, but the order of its levels is merely "
                "alphabetical. Give their order with pd.Categorical(column, levels, ordered=True)"
            )
        return Call(test, (self._held(column), float(variable.levels.index(constant))))
