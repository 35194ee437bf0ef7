"""The first-wave rows that a simulation starts from, and their subgroups."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.stats import qmc

from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.gformula.simulation.program import noise_order
from jaxcausal.gformula.simulation.steps import Population
from jaxcausal.runtime.arrays import pad_to, single_precision, size_class
from jaxcausal.tables.errors import DataError, refuse, show
from jaxcausal.tables.matrix import read_like
from jaxcausal.tables.values.columns import (
    distinct_values,
    order_levels,
    refuse_lookalikes,
    require_columns,
)
from jaxcausal.tables.values.frames import as_table
from jaxcausal.tables.values.plausibility import Accept, Accepted, refuse_new_codes

EVERYONE = "all"
MAX_GROUPS = 32
_SOBOL_DIMENSIONS = 128


class Groups(NamedTuple):
    """The rows to simulate from, and the group of each.

    Attributes:
        person: Whose row it is. Someone whose group is imputed has a row in every group.
        gap, level: For such a row, which imputed value must be what for it to count; otherwise -1.
        names: The groups' names. Without `by` there is one group, with no name.
    """

    person: Int[np.ndarray, " row"]
    group: Int[np.ndarray, " row"]
    gap: Int[np.ndarray, " row"]
    level: Float[np.ndarray, " row"]
    names: list[Any]

    @classmethod
    def known(cls, group: Int[np.ndarray, " row"], names: list[Any]) -> Self:
        """Groups in which everyone's place is observed."""
        none = np.full(len(group), -1)
        return cls(np.arange(len(group)), group, none, 1.0 * none, names)


@dataclass(frozen=True, eq=False)
class Start:
    """Some people's values of every node that is taken as observed.

    Attributes:
        given: NaN where the value is imputed, or is a later treatment of another population.
        gap: There, its position among the imputed values; elsewhere -1.
    """

    layout: Layout
    ids: pd.Index
    given: Float[np.ndarray, "given row"]
    gap: Int[np.ndarray, "given row"]
    weight: Float[np.ndarray, " row"]

    @classmethod
    def of(cls, layout: Layout, table: Any = None, accept: Accept = None) -> Self:
        """The cohort's own people, or the rows of another population's table."""
        nodes = [node for node in layout.nodes if node.given]
        accepted = Accepted.of(accept, [node.name for node in nodes if table is not None])
        if table is None:
            given = np.reshape([node.values for node in nodes], (-1, len(layout.people)))
            gap = np.where(np.isnan(given), np.cumsum(np.isnan(given)).reshape(given.shape) - 1, -1)
            rows, ids = layout.starters, layout.cohort.ids[layout.people]
            return cls(layout, ids[rows], given[:, rows], gap[:, rows], layout.weights[rows])
        if layout.cohort.origin:
            raise ValueError(
                "population= has one row for each person, but this cohort's people have a history before "
                "time zero. Turn that history into baseline columns, and fit again; or use by=."
            )
        table = as_table(table)
        require_columns(
            table, [node.name for node in nodes if node.wave == 0 and not node.responds]
        )
        time = layout.cohort.waves.name
        if table.empty or (time in table and table[time].nunique() > 1):
            raise DataError(
                f"population must have one row for each person, at their first {time!r}."
            )
        given = np.reshape([_read(node, table, accepted) for node in nodes], (-1, len(table)))
        _require_known_rules(layout, given, table.index)
        return cls(layout, table.index, given, np.full(given.shape, -1), np.ones(len(table)))

    @property
    def nodes(self) -> list[Node]:
        """The node of each row of `given`."""
        return [node for node in self.layout.nodes if node.given]

    def groups(self, by: Hashable | pd.Series | None = None) -> Groups:
        """The groups of a column as it stands at time zero, or of a Series indexed by id."""
        if by is None:
            return Groups.known(np.zeros(len(self.ids), int), [])
        name = (by.name or "by") if isinstance(by, pd.Series) else by
        groups = self._by_series(by, name) if isinstance(by, pd.Series) else self._by_column(by)
        levels = groups.names
        if len(levels) > MAX_GROUPS:
            raise DataError(
                f"Column {name!r} makes {len(levels)} groups, and the limit is {MAX_GROUPS}. Bin it "
                "with pandas.cut, and pass that Series, indexed by id."
            )
        if EVERYONE in levels:
            raise DataError(f"Column {name!r} has a level {EVERYONE!r}, which names everyone.")
        return groups

    def population(self, groups: Groups, people: int) -> Population:
        """A block of `people` pseudo-persons, shared among the groups.

        Half are shared equally and half by size, so that small groups are simulated well too. Rows
        are sorted by their first treatment, which the evenly spread points then cover evenly.
        """
        pair = self.given[:, groups.person], self.gap[:, groups.person]
        given, gap = pair if len(self.given) else np.full((2, 1, len(groups.person)), -1)
        sizes, order = np.bincount(groups.group), np.lexsort([*given, groups.group])
        share = (sizes / sizes.sum() + 1 / len(sizes)) / 2
        counts = 1 + np.diff(np.round(np.cumsum([0, *share]) * (people - len(sizes)))).astype(int)
        points = _spread_points(len(noise_order(self.layout)), people)
        # The rows beyond the last group's bound are padding.
        pad = partial(pad_to, size=size_class(len(order)), mode="edge")
        population = (
            pad(1.0 * given[:, order]),
            pad(self.weight[groups.person[order]], mode="constant"),
            pad(gap[:, order]),
            pad(groups.gap[order]),
            pad(groups.level[order]),
            np.cumsum([0, *sizes]),
            np.repeat(np.arange(len(sizes)), counts),
            (points * 2**32).astype(np.uint32),
        )
        return Population(*single_precision(population))

    def _by_column(self, by: Hashable) -> Groups:
        origin = self.layout.cohort.origin
        places = {
            n.name: k for k, n in enumerate(self.nodes) if n.wave <= origin and not n.responds
        }
        if not isinstance(by, Hashable) or by not in places:
            raise ValueError(f"by={by!r} must be one of {list(places)}, or a Series indexed by id.")
        given, gap = self.given[places[by]], self.gap[places[by]]
        variable = next(v for v in self.layout.cohort.variables if v.name == by)
        labels = variable.levels
        known, unknown = np.flatnonzero(gap < 0), np.flatnonzero(gap >= 0)
        if len(unknown) and not labels:
            raise DataError(
                f"Column {by!r} is empty for {len(unknown)} people, and a continuous value imputed for "
                'them is in no group. Declare it "categorical" in kinds=, or bin it into a column of '
                "its own, and fit again."
            )
        values, group = np.unique(given[known], return_inverse=True)
        person = np.append(known, np.repeat(unknown, len(values)))
        group = np.append(group, np.tile(np.arange(len(values)), len(unknown)))
        numbers = values + variable.offset
        shown = [labels[int(v)] if labels else int(v) if v % 1 == 0 else float(v) for v in numbers]
        return Groups(person, group, gap[person], values[group], shown)

    def _by_series(self, by: pd.Series, name: Hashable) -> Groups:
        def locate(row: int) -> str:
            return f"person {show(self.ids[row])}"

        if not by.index.is_unique:
            raise DataError("by must be indexed by id, with each person once.")
        group, levels = distinct_values(by.reindex(self.ids))
        refuse(
            group < 0,
            name,
            locate,
            lambda _: (
                "there is no group. Index the Series by id. If the group comes from a column with "
                "gaps, add the groups to the cohort's baseline= and pass that name."
            ),
        )
        refuse_lookalikes(name, group, levels, locate)
        order, _ = order_levels(by, levels)
        group, levels = np.argsort(order)[group], [levels[k] for k in order]
        # A group only chooses first-wave rows, so the models must be able to tell who is in it.
        if (
            len(levels) <= MAX_GROUPS
            and sum(not self._is_box(group == k) for k in range(len(levels))) > 1
        ):
            raise DataError(
                f"The groups of {name!r} are not ranges or levels of the baseline columns and the first "
                "wave's covariates and treatment, so the models know nothing of them. Add the column "
                "to the cohort's baseline=, and fit again."
            )
        return Groups.known(group, levels)

    def _is_box(self, members: np.ndarray) -> bool:
        """Whether nobody else shares the members' levels and lies within their ranges."""
        inside = ~members
        for node, values in zip(self.nodes, self.given, strict=True):
            if node.responds:
                continue
            own = values[members & ~np.isnan(values)]
            within = (values >= own.min(initial=np.inf)) & (values <= own.max(initial=-np.inf))
            inside &= np.isnan(values) | (np.isin(values, own) if node.levels else within)
        return not inside.any()


def _require_known_rules(layout: Layout, given: np.ndarray, rows: pd.Index) -> None:
    """Refuse another population whose first wave breaks one of the cohort's rules."""
    if layout.known is None:
        return
    first = [node for node in layout.nodes if node.wave == 0 and node.given]
    for index, node in enumerate(first):
        refuse(
            layout.known.broken(given, index),
            node.name,
            lambda row: f"row {show(rows[row])}",
            lambda _: "the value breaks the cohort's rule for this column. Correct it.",
        )


def _spread_points(dimensions: int, people: int) -> Float[np.ndarray, "dimension person"]:
    """Sobol points. Further dimensions, whose pairs would be far from even, shuffle the first one."""
    sobol = qmc.Sobol(min(dimensions, _SOBOL_DIMENSIONS), bits=32, rng=0)
    points = sobol.random_base2(int(np.ceil(np.log2(people))))[:people].T
    others = np.tile(points[0], (dimensions - len(points), 1))
    return np.vstack([points, np.random.default_rng(0).permuted(others, axis=1)])


def _read(node: Node, table: pd.DataFrame, accepted: Accepted) -> Float[np.ndarray, " row"]:
    if node.wave or node.variable is None:
        return np.full(len(table), node.values[0])
    if node.responds:
        return np.full(len(table), np.nan)

    def locate(row: int) -> str:
        return f"row {show(table.index[row])}"

    values = read_like(table[node.name], node.variable.levels)
    if not node.levels:
        fitted = node.offset + node.values[~np.isnan(node.values)]
        refuse_new_codes(node.name, values, fitted, locate, accepted)
    refuse(
        node.logged & (values <= 0),
        node.name,
        locate,
        lambda row: f"{show(values[row])} is not above 0, yet the column is declared positive.",
    )
    return values - node.offset
