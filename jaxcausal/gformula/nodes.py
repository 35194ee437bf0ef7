"""Everything that happens in a cohort, in causal order, and who counts in the model of each."""

from collections.abc import Hashable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcausal.tables.cohort import Cohort
from jaxcausal.tables.matrix import indicators
from jaxcausal.tables.variables import Role, Variable


class Node(NamedTuple):
    """One variable, or survival or attendance, at one wave.

    With a competing cause of death, surviving it comes first, and "survival" is of the other cause.

    Attributes:
        variable: None for survival and attendance.
        values: Each person's value, or position among the levels; NaN where there is none.
        weight: How much each person counts in its models.
        power: The power of its likelihood when a person's gaps are imputed: 1, 0, or the share of
            the interval that they were seen to survive.
        columns: The columns of the history that it fills. All earlier ones are its predictors.
        given: Whether a simulation takes it as observed. Then it has a model only if it has gaps, or
            is a treatment, whose propensity regimes and checks need.
        absorbed_by: For an absorbing variable, the node of its previous value.
        gaps: Whose value is imputed.
        returning: Whether it is attendance among those who missed the wave before.
        lived: For survival, the share of the interval that passed before death or censoring.
    """

    role: Role | Literal["competing", "survival", "attendance"]
    variable: Variable | None
    wave: int
    values: Float[np.ndarray, " person"]
    weight: Float[np.ndarray, " person"]
    power: Float[np.ndarray, " person"]
    columns: range
    given: bool = False
    absorbed_by: int | None = None
    gaps: Bool[np.ndarray, " person"] | np.bool_ = np.False_
    returning: bool = False
    lived: Float[np.ndarray, " person"] | float = 1.0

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
        return not self.given or bool(self.gaps.any() or (self.role == "treatment" and varies))

    @property
    def background(self) -> bool:
        """Whether it is given, and precedes every treatment."""
        return self.given and self.wave == 0 and self.role != "treatment"

    @property
    def ends(self) -> tuple[float, float]:
        """What the values 0 and 1 count as in a mean."""
        return self.variable.ends if self.variable else (0, 1)

    def shown(self, values: Float[np.ndarray, " person"]) -> np.ndarray | pd.Index:
        """Its values as the user's table has them."""
        levels = self.variable.levels if self.variable else ()
        return pd.Index(levels)[np.nan_to_num(values).astype(int)] if levels else values

    def raw(self, values: Float[np.ndarray, " person"]) -> Float[np.ndarray, "column person"]:
        """Its columns in the user's units."""
        low, high = self.ends
        return low + (high - low) * indicators(values, self.levels)

    def working(self, values: Float[np.ndarray, " person"]) -> Float[np.ndarray, "column person"]:
        """Its columns on the scale that is modelled, before standardisation."""
        return indicators(np.log(values) if self.logged else values, self.levels)


def list_nodes(
    cohort: Cohort, people: Int[np.ndarray, " person"], weights: Float[np.ndarray, " person"]
) -> tuple[Node, ...]:
    """The nodes of some of a cohort's people, who have these sampling weights."""
    nodes: list[Node] = []
    latest: dict[Variable, int] = {}
    filled, gaps = 0, cohort.gaps[..., people]
    for wave in range(len(cohort.waves)):
        if wave:
            nodes += _arrival(cohort, people, wave, range(filled, filled))
        followed, watched = cohort.followed[wave, people] * 1.0, cohort.watched[wave, people]
        for variable, grid, unknown in zip(cohort.variables, cohort.values, gaps, strict=True):
            if wave not in variable.waves:
                continue
            row = grid[wave, people]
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
            node = Node(
                variable.role, variable, wave, row, followed * watched, followed, columns, given
            )
            nodes.append(node._replace(absorbed_by=before, gaps=unknown[wave] & np.isnan(row)))
    return _weigh(nodes, weights)


def _arrival(cohort: Cohort, people: np.ndarray, wave: int, none: range) -> Iterator[Node]:
    """Surviving to a wave and attending it, among those followed at the one before."""
    alive, observed = ~cohort.dead[wave, people], cohort.observed[wave, people]
    share = cohort.followed[wave - 1, people] * observed
    watched = cohort.watched[wave - 1, people]
    if cohort.competing is not None:
        spared = alive | ~cohort.competing[people]
        yield Node("competing", None, wave, spared * 1.0, share * watched, share, none)
        share = share * spared
    if cohort.mortal:
        lived = 1.0 if cohort.lived is None else cohort.lived[wave, people]
        yield Node("survival", None, wave, alive * 1.0, share * watched, share, none, lived=lived)
    started, came, comes = cohort.measured[[0, wave - 1, wave]][:, people]
    could = 1.0 * (share == 1) * alive * started
    # Gaps are at random, so who attends says nothing about them.
    attendance = Node("attendance", None, wave, comes * 1.0, could * came, 0 * could, none)
    yield attendance
    if np.any(could * ~came * comes):
        yield attendance._replace(weight=could * ~came, returning=True)


def _weigh(nodes: list[Node], weights: Float[np.ndarray, " person"]) -> tuple[Node, ...]:
    """Leave out of the likelihood the gaps that nothing observed follows, which integrate to 1."""
    informed, weighed = np.zeros(len(weights), bool), []
    for node in reversed(nodes):
        informed = informed | (node.modelled & (node.power > 0) & ~node.gaps)
        kept = informed | ~node.gaps
        power = node.power * kept * node.modelled
        weighed.append(node._replace(weight=node.weight * kept * weights, power=power))
    return tuple(reversed(weighed))
