"""What only a hazard's formula has: `strata(...)` and `time_varying(...)`."""

import itertools
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxcausal.tables.errors import DataError
from jaxcausal.tables.expressions import Call, Expression, Factor
from jaxcausal.tables.formula import Formula, formula_levels, level_name
from jaxcausal.tables.values.variables import Variable

MOST_STRATA = 50


@dataclass(frozen=True)
class HazardFormula:
    """A hazard's formula, taken apart.

    Attributes:
        terms: The terms that have a log hazard ratio.
        strata: The columns whose levels each have a baseline hazard.
        varying: The degrees of freedom of each term's change with time, which are 0 for none.
    """

    terms: Formula
    strata: tuple[Factor, ...] = ()
    varying: tuple[int, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the formula. `time_varying(x)` brings `x` with it, and `x:strata(g)` the strata."""
        terms: dict[tuple[Expression, ...], tuple[str, int]] = {}
        strata: list[Any] = []
        for label, parts in Formula.parse(text, past="", hazard=True).terms:
            match parts:
                case (Call("strata", columns),):
                    strata += columns
                case (Call("time_varying", (inner, float(df))),):
                    terms[inner,] = terms.get((inner,), (_first_argument(label),))[0], int(df)
                case _:
                    inner_parts = tuple(own for part in parts for own in _in_product(label, part))
                    terms[inner_parts] = label, terms.get(inner_parts, ("", 0))[1]
                    strata += (own for part in parts for own in _strata_in(part))
        if any(column.column.lag for column in strata):
            raise ValueError("A hazard's strata() may use only the columns of its own row.")
        labelled = tuple((label, parts) for parts, (label, _) in terms.items())
        formula = Formula(labelled, tuple(factor.column for factor in strata))
        return cls(formula, tuple(dict.fromkeys(strata)), tuple(df for _, df in terms.values()))

    @property
    def whole(self) -> Formula:
        """A formula that uses every column."""
        return Formula((*self.terms.terms, *(("strata", (own,)) for own in self.strata)))

    def columns(self, variables: tuple[Variable, ...]) -> list[range]:
        """For each term as it was written, the numbers of the coefficients that it has."""
        each = self.terms.contrasts_by_term(*formula_levels(variables))
        ends = itertools.accumulate((len(own.terms) for own in each), initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))


def _first_argument(label: str) -> str:
    return re.sub(r"\s*(,\s*(df\s*=\s*)?\d+\s*)?\)$", "", label.partition("(")[2]).strip(" `")


def _in_product(label: str, part: Expression) -> tuple[Expression, ...]:
    if isinstance(part, Call) and part.function == "time_varying":
        raise ValueError(
            f"The term {label!r} is not allowed: time_varying() must stand alone. For a product of "
            "numbers, write time_varying(I(a * b))."
        )
    return _strata_in(part) or (part,)


def _strata_in(part: Expression) -> tuple[Expression, ...]:
    return part.arguments if isinstance(part, Call) and part.function == "strata" else ()


@dataclass(frozen=True)
class Strata:
    """The combinations of some variables' levels that have a baseline hazard. It is hashable.

    Attributes:
        columns: The variables' numbers.
        combinations: For each stratum, the position of its level in each of them.
    """

    columns: tuple[int, ...]
    combinations: tuple[tuple[int, ...], ...]

    @classmethod
    def of(
        cls,
        factors: tuple[Factor, ...],
        variables: tuple[Variable, ...],
        values: Float[np.ndarray, "variable row"],
    ) -> Self:
        """The strata in these values, which are NaN where they will be imputed."""
        names = [factor.column.name for factor in factors]
        columns = [[variable.name for variable in variables].index(name) for name in names]
        known = ~np.isnan(values[columns]).any(axis=0)
        found = np.unique(values[columns][:, known].astype(int), axis=1).T
        if not 1 < len(found) <= MOST_STRATA:
            raise DataError(
                f"The columns {names} make {len(found)} strata, and there must be 2 to {MOST_STRATA}. "
                "Merge some levels, or leave a column out of strata()."
            )
        if not known.all() and len(found) < np.prod([len(variables[k].levels) for k in columns]):
            raise DataError(
                f"The strata {names} have missing values, which might be imputed as a combination "
                "that nobody has. Make one column of the combinations, and stratify by that."
            )
        return cls(tuple(columns), tuple(map(tuple, found.tolist())))

    def labels(self, variables: tuple[Variable, ...]) -> list[str]:
        """Each stratum's name, such as "sex=F, centre=2"."""
        own = [variables[k] for k in self.columns]
        return [
            ", ".join(f"{v.name}={level_name(v.levels[k])}" for v, k in zip(own, one, strict=True))
            for one in self.combinations
        ]

    def __call__(self, values: Float[Any, "variable row"]) -> Float[Any, "stratum row"]:
        """1 where a row is in a stratum, and otherwise 0."""
        matches = values[np.array(self.columns)] == np.array(self.combinations)[..., None]
        return matches.all(axis=1).astype(values.dtype)


def means_by_stratum(
    terms: Float[np.ndarray, "term row"], member: Float[np.ndarray, "stratum row"]
) -> Float[np.ndarray, "term stratum"]:
    """Each term's mean in each stratum."""
    return terms @ member.T / np.maximum(member.sum(axis=1), 1)
