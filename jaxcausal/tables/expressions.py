"""The factors of a formula's terms: read from text into plain tuples, and evaluated in JAX."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcausal.tables.errors import DataError
from jaxcausal.tables.splines import Basis, b_spline, natural_spline, place_knots, polynomial

FUNCTIONS: dict[str, tuple[int, Callable[..., Array]]] = {
    "log": (1, jnp.log),
    "log1p": (1, jnp.log1p),
    "exp": (1, jnp.exp),
    "sqrt": (1, jnp.sqrt),
    "abs": (1, jnp.abs),
    "tanh": (1, jnp.tanh),
    "sin": (1, jnp.sin),
    "cos": (1, jnp.cos),
    "minimum": (2, jnp.minimum),
    "maximum": (2, jnp.maximum),
}
OPERATORS: dict[str, Callable[..., Array]] = {
    "Add": jnp.add,
    "Sub": jnp.subtract,
    "Mult": jnp.multiply,
    "Div": jnp.divide,
    "Pow": jnp.power,
    "USub": jnp.negative,
    "Lt": jnp.less,
    "LtE": jnp.less_equal,
    "Gt": jnp.greater,
    "GtE": jnp.greater_equal,
    "Eq": jnp.equal,
    "NotEq": jnp.not_equal,
}
_SETTINGS = {
    "ns": ("df", "knots", "boundary"),
    "bs": ("df", "knots", "degree", "boundary"),
    "poly": ("degree",),
    "C": ("ref",),
    "time_varying": ("df",),
}
"""The functions that make whole factors, and what may follow their first argument, in order."""

MOST_COLUMNS, HIGHEST_DEGREE, _CHANGE_DF = 30, 8, 3


class Reference(NamedTuple):
    """A column's value `lag` waves back, or its `running` mean until then; or one level's indicator."""

    name: Any
    lag: int = 0
    running: bool = False
    level: int | None = None


class Call(NamedTuple):
    """An operator or a listed function, and its arguments.

    `strata` and `time_varying` are calls too. A hazard takes them out before anything is evaluated.
    """

    function: str
    arguments: tuple["Expression", ...]


class Factor(NamedTuple):
    """`C(column, ref)`: a column as levels, compared with the `base` level, or else with the first."""

    column: Reference
    base: Any = None


class Spline(NamedTuple):
    """`ns`, `bs` or `poly` of an argument: a basis of `width` columns, or the numbered `column`.

    Attributes:
        knots, boundary: The inner and the outer knots, if the user gave them.
    """

    function: str
    argument: "Expression"
    width: int
    degree: int
    knots: tuple[float, ...] = ()
    boundary: tuple[float, ...] = ()
    column: int | None = None

    def place(self, values: Float[np.ndarray, " row"]) -> Basis:
        """The basis for these values of the argument. Missing ones do not count."""
        values = np.sort(values[np.isfinite(values)])
        if self.function == "poly":
            return polynomial(values, self.degree)
        inner = self.width - (1 if self.function == "ns" else self.degree)
        if self.knots and not self.boundary and not len(values):
            # A term that has no value yet is left out, so any boundary will do.
            values = np.array([self.knots[0] - 1, self.knots[-1] + 1])
        knots = place_knots(values, inner, self.boundary)
        if self.knots:
            knots[1:-1] = self.knots
        if not np.all(np.diff(knots) > 0):
            raise DataError(
                f"The knots {list(self.knots)} of {self.function}() must lie inside its boundary, which "
                f"is from {knots[0]:.6g} to {knots[-1]:.6g}. Move them, or give boundary=[low, high]."
            )
        return natural_spline(knots) if self.function == "ns" else b_spline(knots, self.degree)


type Expression = Reference | Call | Factor | Spline | float | str


def read_factor(text: str, past: str, hazard: bool) -> Expression:
    """Read a factor that is more than a column's name. See `Formula.parse` for the options."""
    quoted = re.findall(r"`([^`]*)`", text)
    source = re.sub(r"`([^`]*)`", lambda match: f"_quoted{quoted.index(match[1])}", text)
    names = {f"_quoted{k}": name for k, name in enumerate(quoted)}

    def read(node: ast.expr) -> Expression:
        match node:
            case ast.Name(name):
                return Reference(names.get(name, name))
            case ast.Constant(str() as level):
                return level
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op).__name__ in OPERATORS
            ):
                return Call(type(op).__name__, (read(left), read(right)))
            case ast.UnaryOp(ast.USub(), operand):
                return Call("USub", (read(operand),))
            case ast.Call(ast.Name("I"), [argument], []):
                return read(argument)
            case ast.Call(ast.Name("lag"), [argument], []):
                return _lagged(read(argument), 1)
            case ast.Call(ast.Name("lag"), [argument, ast.Constant(int() as waves)], []):
                return _lagged(read(argument), waves)
            case ast.Call(ast.Name("running_mean"), [argument], []) if isinstance(
                column := read(argument), Reference
            ):
                return column._replace(running=True)
            case ast.Call(ast.Name(name), arguments, []) if (
                name in FUNCTIONS and len(arguments) == FUNCTIONS[name][0]
            ):
                return Call(name, tuple(map(read, arguments)))
        wholes = ["ns", "bs", "poly", "C", *["strata", "time_varying"] * hazard]
        raise ValueError(
            f"The term {text!r} is not allowed. A formula may use columns, arithmetic, comparisons, "
            f"{', '.join(name for name in ['I()', past, *FUNCTIONS] if name)}; and, around those, "
            f"{', '.join(wholes)}."
        )

    def read_column(node: ast.expr) -> Reference:
        if not isinstance(column := read(node), Reference) or column.running:
            raise ValueError(f"The formula's {text!r} must be of a column. Make one of its levels.")
        return column

    def read_whole(node: ast.expr, hazard: bool) -> Expression:
        match node:
            case ast.Call(ast.Name("ns" | "bs" | "poly" as name), [argument, *_]):
                return _spline(text, name, read(argument), _settings(text, name, node))
            case ast.Call(ast.Name("C"), [argument, *_]):
                return Factor(read_column(argument), _settings(text, "C", node).get("ref"))
            case ast.Call(ast.Name("strata"), [_, *_] as columns, []) if hazard:
                return Call("strata", tuple(Factor(read_column(own)) for own in columns))
            case ast.Call(ast.Name("time_varying" as name), [argument, *_]) if hazard:
                df = _count(text, "df", _settings(text, name, node).get("df", _CHANGE_DF), 1, 10)
                return Call(name, (read_whole(argument, False), float(df)))
        return read(node)

    return read_whole(ast.parse(source, mode="eval").body, hazard)


def _settings(text: str, function: str, call: ast.Call) -> dict[str, Any]:
    """What follows a call's first argument: numbers, text, or lists of numbers."""
    allowed = _SETTINGS[function]
    nodes = dict(zip(allowed, call.args[1:], strict=False))
    nodes |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    if set(nodes) - set(allowed) or len(nodes) < len(call.args[1:]) + len(call.keywords):
        raise ValueError(
            f"In the formula's {text!r}, {function}() takes a column and then {', '.join(allowed)}."
        )

    def constant(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.List(items) | ast.Tuple(items):
                return tuple(map(constant, items))
        raise ValueError(
            f"The settings in the formula's {text!r} must be written out, as in knots=[50, 65] or "
            'ref="never".'
        )

    return {name: constant(node) for name, node in nodes.items()}


def _count(text: str, name: str, value: Any, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(
            f"The formula's {text!r} needs a whole number from {least} to {most} as its {name}."
        )
    return value


def _points(text: str, name: str, value: Any) -> tuple[float, ...]:
    points = value if isinstance(value, tuple) else (value,)
    numbers = all(type(point) in (int, float) and np.isfinite(point) for point in points)
    if not numbers or len(set(points)) < len(points):
        raise ValueError(f"The {name} in the formula's {text!r} must be different numbers.")
    return tuple(sorted(map(float, points)))


def _spline(text: str, function: str, argument: Expression, settings: dict[str, Any]) -> Spline:
    if function == "poly":
        degree = _count(text, "degree", settings.get("degree"), 1, HIGHEST_DEGREE)
        return Spline(function, argument, degree, degree)
    degree = _count(text, "degree", settings.get("degree", 3), 1, HIGHEST_DEGREE)
    knots, boundary = (_points(text, own, settings.get(own, ())) for own in ("knots", "boundary"))
    if len(boundary) not in (0, 2):
        raise ValueError(f"The boundary in the formula's {text!r} must be [low, high].")
    if ("df" in settings) == bool(knots):
        raise ValueError(
            f"The formula's {text!r} needs either its degrees of freedom, as in {function}(age, 4), or "
            f"its inner knots, as in {function}(age, knots=[50, 65])."
        )
    least = 1 if function == "ns" else degree
    width = _count(text, "df", settings.get("df", least + len(knots)), least, MOST_COLUMNS)
    return Spline(function, argument, width, degree, knots, boundary)


def _lagged(expression: Expression, waves: int) -> Expression:
    if isinstance(expression, Call):
        return expression._replace(arguments=tuple(_lagged(a, waves) for a in expression.arguments))
    if isinstance(expression, Reference):
        return expression._replace(lag=expression.lag + waves)
    return expression


def walk(expression: Expression) -> Iterator[Expression]:
    """An expression, and all those inside it."""
    yield expression
    match expression:
        case Call(_, arguments):
            for argument in arguments:
                yield from walk(argument)
        case Spline(argument=inner) | Factor(column=inner):
            yield from walk(inner)


def evaluate(expression: Expression, inputs: Mapping[Any, Array]) -> Any:
    """An expression's value, given that of each column and of each spline's whole basis."""
    if isinstance(expression, Call):
        function = OPERATORS.get(expression.function) or FUNCTIONS[expression.function][1]
        return 1.0 * function(*(evaluate(argument, inputs) for argument in expression.arguments))
    if isinstance(expression, Spline):
        return inputs[expression._replace(column=None)][expression.column]
    return inputs[expression] if isinstance(expression, Reference) else expression
