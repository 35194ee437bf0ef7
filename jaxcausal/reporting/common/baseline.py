"""The table of baseline characteristics, by treatment or by any other column."""

from collections.abc import Hashable, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.stats import skew

from jaxcausal.reporting.common import numbers
from jaxcausal.reporting.common.numbers import NONE, count_of, exact, fixed
from jaxcausal.reporting.common.parts import Table, frame
from jaxcausal.reporting.common.wording import sentences
from jaxcausal.tables.errors import suggest
from jaxcausal.tables.values.columns import read_column
from jaxcausal.tables.values.plausibility import Accepted

FEWEST = 5
"""Nothing describes fewer people than this, or it would be close to their own rows."""

_FEW_NUMBERS, _MOST_LEVELS, _MOST_GROUPS, _SKEWED = 5, 12, 4, 1.0

type Members = Bool[np.ndarray, " person"]
type Groups = list[tuple[str, Members]]


class Characteristic(NamedTuple):
    """Each person's value, or position among the `levels`. A missing value is NaN."""

    name: Hashable
    values: Float[np.ndarray, " person"]
    levels: tuple[Any, ...] = ()

    @classmethod
    def of(cls, name: Hashable, values: np.ndarray, levels: Sequence[Any] | None) -> Self:
        """A column in which a few distinct numbers, such as stages, count as levels."""
        distinct = np.unique(values[~np.isnan(values)])
        if levels or len(distinct) > _FEW_NUMBERS:
            return cls(name, values, tuple(levels or ()))
        positions = np.where(np.isnan(values), np.nan, np.searchsorted(distinct, values))
        return cls(name, positions, tuple(distinct.tolist()))

    @classmethod
    def read(cls, series: pd.Series, rows: Bool[np.ndarray, " row"]) -> Self:
        """Some rows of a column that a fit has already checked."""
        column = read_column(series, str, accepted=_everything(series.name))
        return cls.of(series.name, column.values[rows], column.levels)

    @property
    def known(self) -> Members:
        """Whose value is not missing."""
        return ~np.isnan(self.values)


def _everything(name: Hashable) -> Accepted:
    return Accepted.of([name], [name])


def chosen(columns: Sequence[Characteristic], name: Hashable) -> Characteristic:
    """The column that `by=` names."""
    for column in columns:
        if column.name == name:
            return column
    hint = suggest(name, [column.name for column in columns])
    raise ValueError(f"by must be a column of the model at baseline, and not {name!r}. {hint}")


def groups_of(column: Characteristic) -> Groups:
    """The people at each level of a column, or in each third of it, and those without it."""
    name, values = column.name, column.values
    if column.levels:
        groups = [(exact(level), values == k) for k, level in enumerate(column.levels)]
    else:
        known = values[column.known]
        places = numbers.decimals(known.std(), 3)
        # People are divided at the cuts as they are printed.
        cuts = np.unique(np.quantile(known, [1 / 3, 2 / 3]).round(places))
        shown, third = [exact(cut) for cut in cuts], np.searchsorted(cuts, values)
        between = [f">{low} to {high}" for low, high in pairwise(shown)]
        labels = [f"≤{shown[0]}", *between, f">{shown[-1]}"]
        groups = [(label, column.known & (third == k)) for k, label in enumerate(labels)]
    groups = merged([*groups, ("missing", ~column.known)], _MOST_GROUPS + (not column.known.all()))
    return [(f"{name} {label}", members) for label, members in groups]


def merged(groups: Groups, most: int = _MOST_GROUPS) -> Groups:
    """Groups in which the smallest joins its smaller neighbour, until they are large and few enough."""
    groups = [group for group in groups if group[1].any()]
    while len(groups) > 1:
        sizes = [int(members.sum()) for _, members in groups]
        if min(sizes) >= FEWEST and len(groups) <= most:
            break
        smallest = int(np.argmin(sizes))
        neighbours = [k for k in (smallest - 1, smallest + 1) if 0 <= k < len(groups)]
        first = min(smallest, min(neighbours, key=sizes.__getitem__))
        (one, ones), (other, others) = groups[first : first + 2]
        groups[first : first + 2] = [(f"{one} or {other}", ones | others)]
    return groups


def _largest_difference(values: np.ndarray, groups: Groups) -> str:
    """Over pairs of groups: the difference in means, over the root of the mean of their variances."""
    samples = [values[members & ~np.isnan(values)] for _, members in groups]
    found = [
        abs(one.mean() - other.mean()) / spread
        for one, other in combinations([own for own in samples if len(own) >= FEWEST], 2)
        if (spread := np.sqrt((one.var(ddof=1) + other.var(ddof=1)) / 2)) > 0
    ]
    return fixed(max(found), 2) if found else NONE


def _numeric_rows(
    column: Characteristic, groups: Groups
) -> list[tuple[str, list[str], np.ndarray]]:
    known = column.values[column.known]
    skewed = abs(skew(known - known.mean())) > _SKEWED
    quartiles = np.subtract(*np.quantile(known, [0.75, 0.25]))
    places = numbers.decimals((quartiles if skewed and quartiles else known.std()) / 3)

    def cell(values: np.ndarray) -> str:
        if len(values) < FEWEST:
            return NONE
        if not skewed:
            return f"{fixed(values.mean(), places)} ({fixed(values.std(ddof=1), places)})"
        low, median, high = (fixed(own, places) for own in np.quantile(values, [0.25, 0.5, 0.75]))
        return f"{median} ({low} to {high})"

    label = f"{column.name}, {'median (quartiles)' if skewed else 'mean (SD)'}"
    cells = [cell(column.values[members & column.known]) for _, members in groups]
    return [(label, cells, column.values)]


def _level_rows(column: Characteristic, groups: Groups) -> list[tuple[str, list[str], np.ndarray]]:
    levels = [(exact(level), column.values == k) for k, level in enumerate(column.levels)]
    if len(levels) > _MOST_LEVELS:
        commonest = np.argsort([-own.sum() for _, own in levels], kind="stable")[: _MOST_LEVELS - 1]
        levels = [levels[k] for k in sorted(commonest) if levels[k][1].sum() >= FEWEST]
        named = np.any([np.zeros_like(column.known), *(own for _, own in levels)], axis=0)
        levels.append(("any other", column.known & ~named))
    totals = [np.sum(members & column.known) for _, members in groups]
    return [
        (
            f"{column.name}: {label}, n (%)",
            [
                count_of(np.sum(members & own), total) if total >= FEWEST else NONE
                for (_, members), total in zip(groups, totals, strict=True)
            ],
            np.where(column.known, own, np.nan),
        )
        for label, own in levels[len(levels) == 2 :]
    ]


def baseline_table(
    caption: str, columns: Sequence[Characteristic], groups: Groups, note: str = ""
) -> Table:
    """A row for each column or level, and a column for everyone and for each of the groups."""
    everyone = ("All", np.ones(len(columns[0].values), bool))
    groups = groups if len(groups) > 1 else []
    described = [everyone, *groups]
    rows = [["Number", *(f"{members.sum():,}" for _, members in described), "", ""]]
    for column in (own for own in columns if own.known.any()):
        missing = f"{np.sum(~column.known):,}"
        for label, cells, values in (_level_rows if column.levels else _numeric_rows)(
            column, described
        ):
            rows.append([label, *cells, _largest_difference(values, groups), missing])
            missing = ""
    table = frame(["Characteristic", *(name for name, _ in described), "SMD", "Missing"], rows)
    incomplete = not all(column.known.all() for column in columns)
    table = table.loc[:, [*[True] * (1 + len(described)), bool(groups), incomplete]]
    largest = "the largest " * (len(groups) > 2) or "the "
    return Table(
        "baseline",
        caption,
        table,
        sentences(
            note,
            "Values are of those in whom they were observed, before any imputation." * incomplete,
            f"SMD is {largest}standardised mean difference between two groups." * bool(groups),
        ),
    )
