"""Formulas as data: parsed once into plain tuples, and evaluated in JAX. They can run no code."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcausal.tables.expressions import (
    Call,
    Expression,
    Factor,
    Reference,
    Spline,
    evaluate,
    read_factor,
    walk,
)
from jaxcausal.tables.splines import Basis
from jaxcausal.tables.values.variables import Variable, factor_levels

type Levels = Mapping[str, tuple[Any, ...]]
"""Some columns' levels, by name."""


class _Coded(NamedTuple):
    """One of a factor's columns, what it adds to the term's label, and whether it is the base level."""

    expression: Expression
    suffix: str = ""
    base: bool = False


@dataclass(frozen=True)
class Formula:
    """The right-hand side of a model. Each term is a product of expressions, under its label.

    Attributes:
        stratified: Columns whose levels have their own intercepts elsewhere in the model. Contrasts are
            coded as if they were among the terms.
    """

    terms: tuple[tuple[str, tuple[Expression, ...]], ...]
    stratified: tuple[Reference, ...] = ()

    @classmethod
    def parse(
        cls, text: str, *, past: str = "lag(x, waves), running_mean(x)", hazard: bool = False
    ) -> Self:
        """Read a formula in Wilkinson's notation. There is always an intercept.

        Args:
            text: The right-hand side.
            past: The functions of earlier rows that the model allows, for an error to offer.
            hazard: Whether `strata` and `time_varying` are allowed.
        """
        import formulaic

        if not isinstance(text, str) or "~" in re.sub(r"`[^`]*`", "", text):
            raise ValueError(
                f'A formula is its right-hand side alone, such as "a + b", not {text!r}.'
            )
        try:
            terms = [list(term.factors) for term in formulaic.Formula(text)]
        except (formulaic.errors.FormulaicError, SyntaxError, AttributeError) as error:
            reason = str(error).splitlines()[0]
            raise ValueError(
                f"The formula {text!r} cannot be read: {reason} Put a name with spaces or signs in "
                "backticks, as in `body mass`."
            ) from None
        if not terms or terms[0][0].expr != "1":
            raise ValueError(f"The formula {text!r} removes the intercept, which is always there.")
        labels = [":".join(_spelling(factor, text) for factor in term) for term in terms[1:]]
        parts = [tuple(_factor(factor, past, hazard) for factor in term) for term in terms[1:]]
        return cls(tuple(zip(labels, parts, strict=True)))

    def expand(self, factors: Levels, levels: Mapping[str, tuple] = {}) -> Self:
        """The formula with a term for every level of each factor, and for each column of a spline.

        Args:
            factors: The columns that are factors wherever they stand.
            levels: Others that have levels, which are factors inside `C()`.
        """
        return type(self)(
            tuple(
                (label, tuple(own.expression for own in choice))
                for label, parts in self.terms
                for choice in itertools.product(*(_code(p, factors, levels) for p in parts))
            )
        )

    def with_contrasts(self, factors: Levels, levels: Mapping[str, tuple] = {}) -> Self:
        """As `expand`, with a label for each term, and less each base level that a smaller term covers."""
        each = self.contrasts_by_term(factors, levels)
        return type(self)(tuple(itertools.chain(*(own.terms for own in each))))

    def contrasts_by_term(
        self, factors: Levels, levels: Mapping[str, tuple] = {}
    ) -> Iterator[Self]:
        """What each term becomes in `with_contrasts`."""
        present = {frozenset(map(_uncoded, parts)) for _, parts in self.terms}

        def covered(margin: frozenset[Expression]) -> bool:
            return margin in present or margin.issubset(self.stratified)

        for label, parts in self.terms:
            whole = frozenset(map(_uncoded, parts))
            options = [_code(p, factors, levels, covered(whole - {_uncoded(p)})) for p in parts]
            terms = (
                (label + "".join(o.suffix for o in choice), tuple(o.expression for o in choice))
                for choice in itertools.product(*options)
                if not any(own.base for own in choice)
            )
            yield type(self)(tuple(terms))

    def expressions(self, term: int | None = None) -> Iterator[Expression]:
        """Every expression in one term, or in any, at any depth."""
        terms = self.terms if term is None else [self.terms[term]]
        return (inner for _, parts in terms for part in parts for inner in walk(part))

    @property
    def splines(self) -> list[Spline]:
        """The distinct splines, in the order in which their bases are given."""
        found = (own._replace(column=None) for own in self.expressions() if isinstance(own, Spline))
        return list(dict.fromkeys(found))

    @property
    def spline_arguments(self) -> Self:
        """The formula with a term for the argument of each spline."""
        return type(self)(tuple((own.function, (own.argument,)) for own in self.splines))

    def place(self, arguments: Float[np.ndarray, "spline row"]) -> tuple[Basis, ...]:
        """Each spline's basis, for these values of `spline_arguments`."""
        return tuple(own.place(values) for own, values in zip(self.splines, arguments, strict=True))

    def references(self, term: int | None = None) -> list[Reference]:
        """The distinct columns that one term, or any, refers to."""
        found = self.expressions(term)
        return list(dict.fromkeys(inner for inner in found if isinstance(inner, Reference)))

    def using(self, name: Any, test: Callable[[Call], Iterable[Expression]]) -> list[str]:
        """The terms with a call of which `test` picks an argument that has this column in it."""
        return [
            label
            for label, parts in self.terms
            for call in itertools.chain(*map(walk, parts))
            if isinstance(call, Call)
            for inner in itertools.chain(*map(walk, test(call)))
            if isinstance(inner, Reference) and inner.name == name
        ]

    def __call__(
        self, inputs: Mapping[Reference, Float[Array, " row"]], bases: Sequence[Basis] = ()
    ) -> list[Float[Array, "..."]]:
        """The value of each term, given each column's values and each spline's basis."""
        known: dict[Any, Array] = dict(inputs)
        for spline, basis in zip(self.splines, bases, strict=True):
            known[spline] = basis(evaluate(spline.argument, inputs))
        return [
            functools.reduce(jnp.multiply, (evaluate(part, known) for part in parts))
            for _, parts in self.terms
        ]


def formula_levels(variables: Sequence[Variable]) -> tuple[Levels, Levels]:
    """The levels of the variables that a formula takes as factors, and of all that have any."""
    return factor_levels(variables), {str(v.name): v.levels for v in variables if v.levels}


def _spelling(factor: Any, text: str) -> str:
    """A factor as the user wrote it, before formulaic changed its spaces and quotes."""
    pieces = ("['\"]" if c in "'\"" else re.escape(c) for c in "".join(factor.expr.split()))
    found = factor.eval_method.value != "lookup" and re.search(r"\s*".join(pieces), text)
    return found[0] if found else factor.expr


def _factor(factor: Any, past: str, hazard: bool) -> Expression:
    if factor.eval_method.value == "lookup":
        return Reference(factor.expr)
    return read_factor(factor.expr, past, hazard)


def _uncoded(part: Expression) -> Expression:
    return part.column if isinstance(part, Factor) else part


def _code(part: Expression, factors: Levels, levels: Levels, reduced: bool = False) -> list[_Coded]:
    """The columns of one factor of a term. If it is `reduced`, its levels are contrasts with a base."""
    if isinstance(part, Spline):
        part = part._replace(argument=_resolve_levels(part.argument, factors))
        return [_Coded(part._replace(column=k), f"[{k + 1}]") for k in range(part.width)]
    if isinstance(part, Reference) and part.name in factors:
        part = Factor(part)
    if not isinstance(part, Factor):
        return [_Coded(_resolve_levels(part, factors))]
    column, names = part.column, {**levels, **factors}.get(part.column.name)
    if not names:
        raise ValueError(
            f"C() needs a column with levels, but {column.name!r} is continuous. In a Cohort, declare "
            f'kinds={{{column.name!r}: "categorical"}}.'
        )
    if part.base is not None and part.base not in names:
        raise ValueError(
            f"The reference level {part.base!r} is not among those of {column.name!r}, {list(names)}."
        )
    base = 0 if part.base is None else names.index(part.base)
    return [
        _Coded(
            column._replace(level=k),
            f"[{'T.' * reduced}{level_name(name)}]",
            reduced and k == base and len(names) > 1,
        )
        for k, name in enumerate(names)
    ]


def level_name(level: Any) -> str:
    """A level in a label. A whole number is the same whether or not missing values made it a float."""
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _resolve_levels(expression: Expression, factors: Levels) -> Expression:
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
