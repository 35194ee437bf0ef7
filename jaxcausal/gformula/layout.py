"""A cohort as a sequence of nodes, the columns they fill, and the regressions that explain them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Columns, Family, Predictors, Regression
from jaxcausal.tables.cohort import Cohort
from jaxcausal.tables.errors import show
from jaxcausal.tables.matrix import indicators
from jaxcausal.tables.variables import Variable


class Node(NamedTuple):
    """One variable, or survival or attendance, at one wave.

    Attributes:
        variable: None for survival and attendance.
        values: Each person's value, or position among the levels; NaN where there is none.
        weight: How much each person counts in its models.
        columns: The columns of the history that it fills. All earlier ones are its predictors.
        given: Whether it is taken as observed, and so has no model.
        absorbed_by: For an absorbing variable, the node of its previous value.
    """

    role: Literal["baseline", "covariate", "treatment", "outcome", "survival", "attendance"]
    variable: Variable | None
    wave: int
    values: Float[np.ndarray, " person"]
    weight: Float[np.ndarray, " person"]
    columns: range
    given: bool = False
    absorbed_by: int | None = None

    @property
    def levels(self) -> int:
        """The number of its levels, or 0 if it is continuous."""
        return 2 if self.variable is None else len(self.variable.levels)

    @property
    def logged(self) -> bool:
        """Whether it is modelled on the log scale."""
        return self.variable is not None and self.variable.kind == "positive"

    @property
    def name(self) -> str:
        """The variable's name, or the role if there is none."""
        return self.role if self.variable is None else str(self.variable.name)


class Equation(NamedTuple):
    """One conditional model of a node.

    A discrete node with K levels has K - 1: whether the level is beyond the kth, given that it is
    not before it.
    """

    node: int
    level: int
    family: Family
    data: Regression
    columns: Columns


@dataclass(frozen=True, eq=False)
class Layout:
    """The people of a cohort who are measured at the first wave, arranged for g-computation."""

    cohort: Cohort

    @cached_property
    def people(self) -> np.ndarray:
        """Their positions in the cohort."""
        return np.flatnonzero(self.cohort.measured[0])

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Everything that happens, in causal order."""
        cohort = self.cohort
        measured, dead, observed, values = (
            array[..., self.people]
            for array in (cohort.measured, cohort.dead, cohort.observed, cohort.values)
        )
        nodes: list[Node] = []
        latest: dict[Variable, int] = {}
        filled = 0
        for wave in range(len(cohort.waves)):
            if wave:
                at_risk, alive, none = measured[wave - 1], ~dead[wave], range(filled, filled)
                if cohort.mortal:
                    weight = at_risk * observed[wave]
                    nodes.append(Node("survival", None, wave, alive * 1.0, weight, none))
                weight = (at_risk & alive & (observed[wave] == 1)) * 1.0
                nodes.append(Node("attendance", None, wave, measured[wave] * 1.0, weight, none))
            for variable, grid in zip(cohort.variables, values, strict=True):
                if wave not in variable.waves:
                    continue
                row = grid[wave]
                columns = range(filled, filled + len(indicators(row, len(variable.levels))))
                given = wave == 0 and variable.role != "outcome"
                if np.nanmin(row) == np.nanmax(row) and len(variable.levels) < 2:
                    row, given = np.full_like(row, np.nanmin(row)), True
                before = latest.get(variable) if variable.kind == "absorbing" else None
                latest[variable], filled = len(nodes), columns.stop
                weight = measured[wave] * 1.0
                nodes.append(
                    Node(variable.role, variable, wave, row, weight, columns, given, before)
                )
        return tuple(nodes)

    @cached_property
    def owner(self) -> list[Node]:
        """The node that fills each column."""
        return [node for node in self.nodes for _ in node.columns]

    @cached_property
    def history(self) -> Float[np.ndarray, "column person"]:
        """The columns before standardisation."""
        return np.vstack(
            [
                indicators(np.log(node.values) if node.logged else node.values, node.levels)
                for node in self.nodes
                if node.columns
            ]
        )

    @cached_property
    def encoding(self) -> Encoding:
        """One map for each column, shared by all the models that use it."""
        return Encoding.of(self.history)

    @cached_property
    def predictors(self) -> Predictors:
        """The whole history. Every model gets all of it, and may use only what precedes it."""
        return self.encoding(self.history)

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        """Every conditional model's data, all in one shape."""
        return tuple(
            equation
            for index, node in enumerate(self.nodes)
            if not node.given
            for equation in self._equations_of(index, node)
        )

    def label(self, equation: Equation) -> str:
        """A model's name, such as "memory[5]"."""
        node = self.nodes[equation.node]
        beyond = ""
        if node.variable is not None and node.levels > 2:
            beyond = f" > {node.variable.levels[equation.level]}"
        return f"{node.name}{beyond}[{show(self.cohort.waves[node.wave])}]"

    def unstandardise(
        self, means: Float[np.ndarray, "... equation"]
    ) -> Float[np.ndarray, "... equation"]:
        """Means of the equations' responses, in the units of the history's columns."""
        column = [self.nodes[equation.node].columns.start for equation in self.equations]
        gaussian = np.array([equation.family == "gaussian" for equation in self.equations])
        centre, scale = (np.take(a, column, mode="clip") for a in self.encoding[:2])
        return np.where(gaussian, centre + scale * means, means)

    def _equations_of(self, index: int, node: Node) -> Iterator[Equation]:
        def equation(level: int, family: Family, y: np.ndarray, weight: np.ndarray) -> Equation:
            data = Regression(self.predictors, y.astype(np.float32), weight.astype(np.float32))
            return Equation(index, level, family, data, self._columns(node, weight > 0))

        if not node.levels:
            yield equation(0, "gaussian", self.predictors.values[node.columns.start], node.weight)
        weight = node.weight
        if node.absorbed_by is not None:
            weight = weight * (self.nodes[node.absorbed_by].values == 0)
        for level in range(node.levels - 1):
            yield equation(level, "probit", node.values > level, weight * (node.values >= level))

    def _columns(self, node: Node, rows: np.ndarray) -> Columns:
        """The columns that precede a node and vary in its rows, with how long ago each was measured."""
        ranks = self.predictors.ranks[:, rows]
        present = (ranks != ranks[:, :1]).any(axis=1) & (np.arange(len(ranks)) < node.columns.start)
        wave = np.array([owner.wave for owner in self.owner])
        baseline = np.array([owner.role == "baseline" for owner in self.owner])
        return Columns(
            present=present,
            variable=np.array([owner.columns.start for owner in self.owner]),
            lag=np.where(baseline, 0, wave[present].max(initial=0) - wave),
            treatment=np.array([owner.role == "treatment" for owner in self.owner]),
            waves=len(self.cohort.waves),
        )
