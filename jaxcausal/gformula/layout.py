"""A cohort as a sequence of nodes, the columns they fill, and the regressions that explain them."""

from collections.abc import Hashable, Iterator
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
from jaxcausal.tables.variables import Role, Variable


class Node(NamedTuple):
    """One variable, or survival or attendance, at one wave.

    With a competing cause of death, surviving it comes first, and "survival" is of the other cause.

    Attributes:
        variable: None for survival and attendance.
        values: Each person's value, or position among the levels; NaN where there is none.
        weight: How much each person counts in its models.
        columns: The columns of the history that it fills. All earlier ones are its predictors.
        given: Whether it is taken as observed. Then it has no model, unless it is a treatment,
            whose propensity regimes and checks need.
        absorbed_by: For an absorbing variable, the node of its previous value.
    """

    role: Role | Literal["competing", "survival", "attendance"]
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
    def name(self) -> Hashable:
        """The variable's name, or the role if there is none."""
        return self.role if self.variable is None else self.variable.name

    @property
    def fatal(self) -> bool:
        """Whether it is the survival of some cause of death."""
        return self.role in ("competing", "survival")

    @property
    def modelled(self) -> bool:
        """Whether it has any equation."""
        varies = np.nanmin(self.values) < np.nanmax(self.values)
        return not self.given or (self.role == "treatment" and bool(varies))

    def raw(self, values: Float[np.ndarray, " person"]) -> Float[np.ndarray, "column person"]:
        """Its columns in the user's units."""
        low, high = self.variable.scores if self.variable and self.levels == 2 else (0, 1)
        return low + (high - low) * indicators(values, self.levels)

    def working(self, values: Float[np.ndarray, " person"]) -> Float[np.ndarray, "column person"]:
        """Its columns on the scale that is modelled, before standardisation."""
        return indicators(np.log(values) if self.logged else values, self.levels)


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
    def weights(self) -> Float[np.ndarray, " person"]:
        """Their sampling weights, scaled to add up to Kish's effective sample size."""
        weights = self.cohort.weights[self.people]
        return weights * weights.sum() / np.sum(weights**2)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Everything that happens, in causal order."""
        cohort = self.cohort
        nodes: list[Node] = []
        latest: dict[Variable, int] = {}
        filled = 0
        for wave in range(len(cohort.waves)):
            if wave:
                nodes += self._arrival(wave, range(filled, filled))
            weight = cohort.measured[wave, self.people] * self.weights
            for variable, grid in zip(cohort.variables, cohort.values, strict=True):
                if wave not in variable.waves:
                    continue
                row = grid[wave, self.people]
                columns = range(filled, filled + len(indicators(row, len(variable.levels))))
                # Whatever follows a treatment must be drawn, so that it can respond to it.
                given = (
                    wave == 0
                    and variable.role != "outcome"
                    and not any(n.role == "treatment" for n in nodes)
                )
                if np.nanmin(row) == np.nanmax(row) and len(variable.levels) < 2:
                    row, given = np.full_like(row, np.nanmin(row)), True
                before = latest.get(variable) if variable.kind == "absorbing" else None
                latest[variable], filled = len(nodes), columns.stop
                nodes.append(
                    Node(variable.role, variable, wave, row, weight, columns, given, before)
                )
        return tuple(nodes)

    def _arrival(self, wave: int, none: range) -> Iterator[Node]:
        """Surviving to a wave and attending it, among those measured at the one before."""
        cohort, people = self.cohort, self.people
        alive, observed = ~cohort.dead[wave, people], cohort.observed[wave, people]
        weight = cohort.measured[wave - 1, people] * self.weights * observed
        if cohort.competing is not None:
            spared = alive | ~cohort.competing[people]
            yield Node("competing", None, wave, spared * 1.0, weight, none)
            weight = weight * spared
        if cohort.mortal:
            yield Node("survival", None, wave, alive * 1.0, weight, none)
        attends = cohort.measured[wave, people] * 1.0
        yield Node("attendance", None, wave, attends, weight * (alive & (observed == 1)), none)

    @cached_property
    def owner(self) -> list[Node]:
        """The node that fills each column."""
        return [node for node in self.nodes for _ in node.columns]

    @cached_property
    def encoding(self) -> Encoding:
        """One map for each column, shared by all the models that use it."""
        return Encoding.of(np.vstack([n.working(n.values) for n in self.nodes if n.columns]))

    @cached_property
    def predictors(self) -> Predictors:
        """The whole history. Every model gets all of it, and may use only what precedes it."""
        return self.encode([node.values for node in self.nodes])

    def encode(self, values: list[Float[np.ndarray, " person"]]) -> Predictors:
        """The predictors for some values of every node."""
        pairs = [(node, own) for node, own in zip(self.nodes, values, strict=True) if node.columns]
        raw = np.nan_to_num(np.vstack([node.raw(own) for node, own in pairs])).astype(np.float32)
        return self.encoding(np.vstack([node.working(own) for node, own in pairs]))._replace(
            raw=raw
        )

    def past(self, name: Hashable, before: int) -> list[Node]:
        """A variable's nodes that precede the numbered one."""
        return [node for node in self.nodes[:before] if node.variable and node.name == name]

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        """Every conditional model's data, all in one shape."""
        return tuple(
            equation
            for index, node in enumerate(self.nodes)
            if node.modelled
            for equation in self._equations_of(index, node)
        )

    def position(self, equation: Equation) -> int:
        """Where an equation is among them."""
        return [other[:2] for other in self.equations].index(equation[:2])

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
