"""The first-wave rows that a simulation starts from, and their subgroups."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.stats import qmc

from jaxcausal.gformula.layout import Layout, Node
from jaxcausal.gformula.program import noise_order, single_precision
from jaxcausal.gformula.steps import Population
from jaxcausal.tables.columns import distinct_values, refuse_lookalikes, require_columns
from jaxcausal.tables.errors import DataError, refuse, show
from jaxcausal.tables.matrix import read_like

EVERYONE = "all"
MAX_GROUPS = 32


@dataclass(frozen=True, eq=False)
class Start:
    """Some people's values of every node that is taken as observed."""

    layout: Layout
    ids: pd.Index
    given: Float[np.ndarray, "given row"]
    weight: Float[np.ndarray, " row"]

    @classmethod
    def of(cls, layout: Layout, table: pd.DataFrame | None = None) -> Self:
        """The cohort's own people, or the rows of another population's table."""
        nodes = [node for node in layout.nodes if node.given]
        if table is None:
            given = np.reshape([node.values for node in nodes], (-1, len(layout.people)))
            return cls(layout, layout.cohort.ids[layout.people], given, layout.weights)
        require_columns(table, [node.name for node in nodes if node.wave == 0])
        time = layout.cohort.waves.name
        if table.empty or (time in table and table[time].nunique() > 1):
            raise DataError(
                f"population must have one row for each person, at their first {time!r}."
            )
        given = np.reshape([_read(node, table) for node in nodes], (-1, len(table)))
        return cls(layout, table.index, given, np.ones(len(table)))

    @property
    def nodes(self) -> list[Node]:
        """The node of each row of `given`."""
        return [node for node in self.layout.nodes if node.given]

    def groups(self, by: Hashable | pd.Series | None) -> tuple[Int[np.ndarray, " row"], list[Any]]:
        """Each person's group, and the groups' names. Without `by` there is one, with no name."""
        if by is None:
            return np.zeros(len(self.ids), int), []
        name = (by.name or "by") if isinstance(by, pd.Series) else by
        group, levels = (
            self._by_series(by, name) if isinstance(by, pd.Series) else self._by_column(by)
        )
        if len(levels) > MAX_GROUPS:
            raise DataError(
                f"Column {name!r} makes {len(levels)} groups, and the limit is {MAX_GROUPS}. Bin it "
                "with pandas.cut, and pass that Series, indexed by id."
            )
        if EVERYONE in levels:
            raise DataError(f"Column {name!r} has a level {EVERYONE!r}, which names everyone.")
        return group, levels

    def population(self, group: Int[np.ndarray, " row"], people: int) -> Population:
        """A block of `people` pseudo-persons, shared among the groups.

        Half are shared equally and half by size, so that small groups are simulated well too. Rows
        are sorted by their first treatment, which the evenly spread points then cover evenly.
        """
        given = self.given if len(self.given) else np.zeros((1, len(group)))
        sizes, order = np.bincount(group), np.lexsort([*given, group])
        share = (sizes / sizes.sum() + 1 / len(sizes)) / 2
        counts = 1 + np.diff(np.round(np.cumsum([0, *share]) * (people - len(sizes)))).astype(int)
        sobol = qmc.Sobol(len(noise_order(self.layout)), bits=32, rng=0)
        points = sobol.random_base2(int(np.ceil(np.log2(people))))[:people].T
        population = (
            given[:, order],
            self.weight[order],
            np.cumsum([0, *sizes]),
            np.repeat(np.arange(len(sizes)), counts),
            (points * 2**32).astype(np.uint32),
        )
        return Population(*single_precision(population))

    def _by_column(self, by: Hashable) -> tuple[np.ndarray, list[Any]]:
        names = [node.name for node in self.nodes if node.wave == 0]
        if not isinstance(by, Hashable) or by not in names:
            raise ValueError(f"by={by!r} must be one of {names}, or a Series indexed by id.")
        values, group = np.unique(self.given[names.index(by)], return_inverse=True)
        labels = next(v.levels for v in self.layout.cohort.variables if v.name == by)
        return group, [
            labels[int(v)] if labels else int(v) if v % 1 == 0 else float(v) for v in values
        ]

    def _by_series(self, by: pd.Series, name: Hashable) -> tuple[np.ndarray, list[Any]]:
        def locate(row: int) -> str:
            return f"person {show(self.ids[row])}"

        if not by.index.is_unique:
            raise DataError("by must be indexed by id, with each person once.")
        group, levels = distinct_values(by.reindex(self.ids))
        refuse(group < 0, name, locate, lambda _: "there is no group. Index the Series by id.")
        refuse_lookalikes(name, group, levels, locate)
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
        return group, levels

    def _is_box(self, members: np.ndarray) -> bool:
        """Whether nobody else shares the members' levels and lies within their ranges."""
        inside = ~members
        for node, values in zip(self.nodes, self.given, strict=True):
            own = values[members]
            inside &= (
                np.isin(values, own)
                if node.levels
                else (values >= own.min()) & (values <= own.max())
            )
        return not inside.any()


def _read(node: Node, table: pd.DataFrame) -> Float[np.ndarray, " row"]:
    if node.wave or node.variable is None:
        return np.full(len(table), node.values[0])
    values = read_like(table[node.name], node.variable.levels)
    refuse(
        node.logged & (values <= 0),
        node.name,
        lambda row: f"row {show(table.index[row])}",
        lambda row: f"{show(values[row])} is not above 0, yet the column is declared positive.",
    )
    return values
