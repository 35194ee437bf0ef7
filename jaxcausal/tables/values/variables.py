"""What kind of variable a column is."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.tables.errors import DataError, Locate, refuse, show
from jaxcausal.tables.values.columns import Column, check_numbers, read_column, read_numbers
from jaxcausal.tables.values.plausibility import NOTHING, Accepted
from jaxcausal.tables.values.shape import MOST_NUMBERS, Shape

Kind = Literal[
    "continuous", "count", "ordinal", "normal", "positive", "binary", "absorbing", "categorical"
]
Role = Literal["baseline", "covariate", "treatment", "outcome"]


@dataclass(frozen=True)
class Variable:
    """A column of a cohort.

    Attributes:
        levels: A discrete variable's values, which arrays hold by position. Empty otherwise.
        waves: The positions of the waves at which it is measured.
        ordered: False for three or more text levels whose order is only alphabetical.
        offset: What a g-computation measures its values from. It is 0, unless they differ only in
            digits that single precision would lose.
        shape: For a cohort's numeric variable, its possible values and how they are spread. With none,
            its model is normal, or log-normal if it is positive.
    """

    name: Hashable
    role: Role
    kind: Kind
    levels: tuple[Any, ...] = ()
    waves: tuple[int, ...] = ()
    ordered: bool = True
    offset: float = 0.0
    shape: Shape | None = None

    @property
    def numeric(self) -> bool:
        """Whether its values are numbers."""
        return all(isinstance(level, int | float) for level in self.levels)

    @property
    def scores(self) -> tuple[float, ...]:
        """What its levels count as in a mean or a function: themselves, or 0, 1, and so on."""
        return self.levels if self.numeric else tuple(range(len(self.levels)))

    @property
    def ends(self) -> tuple[float, float]:
        """What the positions 0 and 1 count as: a binary variable's scores, or else themselves."""
        low, high = self.scores if len(self.levels) == 2 else (0, 1)
        return low, high

    @property
    def mean_label(self) -> str:
        """What the mean of its values, or of a binary one's positions, is called."""
        return (
            f"P({self.name} = {self.levels[1]})" if len(self.levels) == 2 else f"Mean {self.name}"
        )

    def shown(self, values: Any) -> Any:
        """Values as the numbers that they count as."""
        low, high = self.ends
        return low + (high - low) * values


def read_variable(
    series: pd.Series, role: Role, kind: Kind | None, locate: Locate, accepted: Accepted = NOTHING
) -> tuple[Variable, Float[np.ndarray, " row"]]:
    """Read a column as the given kind, or as the kind that its values suggest."""
    name = series.name
    if kind is not None and kind not in get_args(Kind):
        raise ValueError(f"kinds[{name!r}] is {kind!r}; it must be one of {get_args(Kind)}.")
    if kind in ("continuous", "count", "ordinal", "normal", "positive"):
        values, levels, ordered = read_numbers(series, locate), None, True
    else:
        labels = kind == "categorical"
        values, levels, ordered = read_column(series, locate, labels=labels, accepted=accepted)
    if levels and set(levels) <= {0, 1}:  # 1 is the event, whatever a categorical's order
        values, levels = read_numbers(series, locate), None
    distinct = np.unique(values[~np.isnan(values)])
    if not len(distinct):
        raise DataError(f"Column {name!r} is empty in every row. Leave it out.")
    if kind is None:
        two = len(distinct) == 2 or set(distinct) <= {0, 1}
        kind = "binary" if two else "categorical" if levels else "continuous"
    if kind == "categorical" and len(distinct) <= 2:
        kind = "binary"
    _require_kind(name, kind, values, locate)
    if kind not in ("binary", "absorbing") or len(distinct) <= 2:
        check_numbers(name, Column(values, levels), locate, accepted)
    if kind in ("binary", "absorbing"):
        if len(distinct) > 2:
            counts = pd.Series(values).value_counts().sort_index().nlargest(2)
            refuse(
                ~np.isnan(values) & ~np.isin(values, counts.index),
                name,
                locate,
                lambda row: (
                    f"{show(series.iloc[row])} is a third value in a column declared {kind}. "
                    "Recode it, or leave it empty if it stands for unknown."
                ),
            )
        if levels is None:
            levels = (0, 1) if set(distinct) <= {0, 1} else tuple(distinct.tolist())
            values = np.where(np.isnan(values), np.nan, np.searchsorted(levels, values))
    if role == "outcome" and (kind == "categorical" or len(levels or "..") < 2):
        raise DataError(
            f"Column {name!r} has the levels {list(levels or ())}, but an outcome must have a "
            "mean. Recode it as numbers, or as two levels."
        )
    return Variable(name, role, kind, levels or (), ordered=ordered), values


def _require_kind(name: Hashable, kind: Kind, values: np.ndarray, locate: Locate) -> None:
    """Refuse numbers that a column of the declared kind cannot hold."""
    impossible = {
        "positive": (values <= 0, "above 0"),
        "count": ((values < 0) | (values % 1 > 0), "a whole number from 0 up"),
    }
    if kind in impossible:
        refuse(
            impossible[kind][0],
            name,
            locate,
            lambda row: (
                f"{show(values[row])} is not {impossible[kind][1]}, yet the column is declared "
                f"{kind}. Correct it, or declare the column continuous."
            ),
        )
    if kind == "ordinal" and (count := len(np.unique(values[~np.isnan(values)]))) > MOST_NUMBERS:
        raise DataError(
            f"Column {name!r} is declared ordinal, but has {count} distinct numbers, and the limit is "
            f"{MOST_NUMBERS}. Declare it a count, or continuous."
        )


def factor_levels(variables: Iterable[Variable]) -> dict[str, tuple[Any, ...]]:
    """The levels of each variable that a formula takes as a factor, by name."""
    return {str(v.name): v.levels for v in variables if len(v.levels) > 2 or not v.numeric}
