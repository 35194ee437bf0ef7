"""Formulas as data: parsed once into plain tuples, and evaluated in JAX. They can run no code."""

import ast
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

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
_OPERATORS: dict[str, Callable[..., Array]] = {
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


class Reference(NamedTuple):
    """A column's value `lag` waves back, or its `running` mean until then; or one level's indicator."""

    name: Any
    lag: int = 0
    running: bool = False
    level: int | None = None


class Call(NamedTuple):
    """An operator or a listed function, and its arguments."""

    function: str
    arguments: tuple["Expression", ...]


type Expression = Reference | Call | float | str


@dataclass(frozen=True)
class Formula:
    """The right-hand side of a model. Each term is a product of expressions, under its label."""

    terms: tuple[tuple[str, tuple[Expression, ...]], ...]

    @classmethod
    def parse(cls, text: str, *, past: str = "lag(x, waves), running_mean(x)") -> Self:
        """Read a formula in Wilkinson's notation. There is always an intercept.

        Args:
            text: The right-hand side.
            past: The functions of earlier rows that the model allows, for an error to offer.
        """
        import formulaic

        if not isinstance(text, str) or "~" in re.sub(r"`[^`]*`", "", text):
            raise ValueError(
                f'A formula is its right-hand side alone, such as "a + b", not {text!r}.'
            )
        try:
            terms = [list(term.factors) for term in formulaic.Formula(text)]  # type: ignore[abstract, attr-defined, unused-ignore]
        except (formulaic.errors.FormulaicError, SyntaxError, AttributeError) as error:
            reason = str(error).splitlines()[0]
            raise ValueError(
                f"The formula {text!r} cannot be read: {reason} Put a name with spaces or signs in "
                "backticks, as in `body mass`."
            ) from None
        if not terms or terms[0][0].expr != "1":
            raise ValueError(f"The formula {text!r} removes the intercept, which is always there.")
        labels = [":".join(_spelling(factor, text) for factor in term) for term in terms[1:]]
        parts = [tuple(_factor(factor, past) for factor in term) for term in terms[1:]]
        return cls(tuple(zip(labels, parts, strict=True)))

    def expand(self, factors: Mapping[str, tuple[Any, ...]]) -> Self:
        """Replace each of these columns, given with its levels, by an indicator for each level."""
        each = zip(self.terms, self._each_expanded(factors), strict=True)
        return type(self)(tuple((label, choice) for (label, _), coded in each for choice in coded))

    def _each_expanded(self, factors: Mapping[str, tuple[Any, ...]]) -> Iterator[Iterator[tuple]]:
        for _, parts in self.terms:
            choices = [
                [part._replace(level=k) for k in range(len(factors[part.name]))]
                if isinstance(part, Reference) and part.name in factors
                else [_resolve_levels(part, factors)]
                for part in parts
            ]
            yield itertools.product(*choices)

    def with_contrasts(self, factors: Mapping[str, tuple[Any, ...]]) -> Self:
        """The formula with a named term for each level, less each first level that a smaller term
        covers.
        """
        present, terms = {frozenset(), *(frozenset(parts) for _, parts in self.terms)}, []
        for (label, parts), coded in zip(self.terms, self._each_expanded(factors), strict=True):
            for choice in coded:
                pairs = zip(parts, choice, strict=True)
                levels = [
                    (own.level, factors[own.name], frozenset(parts) - {part} in present)
                    for part, own in pairs
                    if isinstance(own, Reference) and own.level is not None
                ]
                if not any(k == 0 and reduced and len(names) > 1 for k, names, reduced in levels):
                    suffix = "".join(
                        f"[{'T.' * reduced}{names[k]}]" for k, names, reduced in levels
                    )
                    terms.append((label + suffix, choice))
        return type(self)(tuple(terms))

    def references(self, term: int | None = None) -> list[Reference]:
        """The distinct columns that one term, or any, refers to."""
        terms = self.terms if term is None else [self.terms[term]]
        found = (inner for _, parts in terms for part in parts for inner in _walk(part))
        return list(dict.fromkeys(inner for inner in found if isinstance(inner, Reference)))

    def using(self, name: Any, test: Callable[[Call], Iterable[Expression]]) -> list[str]:
        """The terms with a call of which `test` picks an argument that has this column in it."""
        return [
            label
            for label, parts in self.terms
            for call in itertools.chain(*map(_walk, parts))
            if isinstance(call, Call)
            for inner in itertools.chain(*map(_walk, test(call)))
            if isinstance(inner, Reference) and inner.name == name
        ]

    def __call__(
        self, inputs: Mapping[Reference, Float[Array, " row"]]
    ) -> list[Float[Array, "..."]]:
        """The value of each term."""
        return [
            functools.reduce(jnp.multiply, (_evaluate(part, inputs) for part in parts))
            for _, parts in self.terms
        ]


def _spelling(factor: Any, text: str) -> str:
    """A factor as the user wrote it, before formulaic changed its spaces and quotes."""
    pieces = ("['\"]" if c in "'\"" else re.escape(c) for c in "".join(factor.expr.split()))
    found = factor.eval_method.value != "lookup" and re.search(r"\s*".join(pieces), text)
    return found[0] if found else factor.expr


def _factor(factor: Any, past: str) -> Expression:
    if factor.eval_method.value == "lookup":
        return Reference(factor.expr)
    quoted = re.findall(r"`([^`]*)`", factor.expr)
    source = re.sub(r"`([^`]*)`", lambda match: f"_quoted{quoted.index(match[1])}", factor.expr)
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
                type(op).__name__ in _OPERATORS
            ):
                return Call(type(op).__name__, (read(left), read(right)))
            case ast.UnaryOp(ast.USub(), operand):
                return Call("USub", (read(operand),))
            case ast.Call(ast.Name("I"), [argument], []):
                return read(argument)
            case ast.Call(ast.Name("lag"), [argument], []):
                return _replace(read(argument), lambda r: r._replace(lag=r.lag + 1))
            case ast.Call(ast.Name("lag"), [argument, ast.Constant(int() as waves)], []):
                return _replace(read(argument), lambda r: r._replace(lag=r.lag + waves))
            case ast.Call(ast.Name("running_mean"), [argument], []) if isinstance(
                column := read(argument), Reference
            ):
                return column._replace(running=True)
            case ast.Call(ast.Name(name), arguments, []) if (
                name in FUNCTIONS and len(arguments) == FUNCTIONS[name][0]
            ):
                return Call(name, tuple(map(read, arguments)))
        raise ValueError(
            f"The term {factor.expr!r} is not allowed. A formula may use columns, arithmetic, "
            f"comparisons, {', '.join(filter(None, ['I()', past, *FUNCTIONS]))}."
        )

    return read(ast.parse(source, mode="eval").body)


def _replace(expression: Expression, change: Callable[[Reference], Reference]) -> Expression:
    if isinstance(expression, Call):
        return expression._replace(
            arguments=tuple(_replace(a, change) for a in expression.arguments)
        )
    return change(expression) if isinstance(expression, Reference) else expression


def _walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from _walk(argument)


def _resolve_levels(expression: Expression, factors: Mapping[str, tuple[Any, ...]]) -> Expression:
    match expression:
        case Call("Eq" | "NotEq" as test, (Reference() as column, level)) if level in factors.get(
            column.name, ()
        ):
            return Call(test, (column._replace(level=factors[column.name].index(level)), 1.0))
        case Call(function, arguments):
            return Call(function, tuple(_resolve_levels(a, factors) for a in arguments))
        case Reference(name) if name in factors:
            raise ValueError(
                f"{name!r} has the levels {list(factors[name])}: a formula can use it whole, or "
                "compare it with one of them."
            )
        case str():
            raise ValueError(f"The formula's {expression!r} is not a level of a column beside it.")
    return expression


def _evaluate(expression: Expression, inputs: Mapping[Reference, Array]) -> Any:
    if isinstance(expression, Call):
        function = _OPERATORS.get(expression.function) or FUNCTIONS[expression.function][1]
        return 1.0 * function(*(_evaluate(argument, inputs) for argument in expression.arguments))
    return inputs[expression] if isinstance(expression, Reference) else expression
