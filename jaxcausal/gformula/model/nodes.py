"""Everything that happens in a cohort, in causal order, and who counts in the model of each."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcausal.gformula.model.incidence import Cause, Span, censoring_weights, equal_parts
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.histories import MIN_PEOPLE
from jaxcausal.tables.matrix import indicators
from jaxcausal.tables.values.shape import Shape
from jaxcausal.tables.values.variables import Role, Variable

type Presence = Literal["attendance", "return", "outcome_seen"]
"""Coming to a wave after the one before, coming after missing it, and having an outcome once there."""

type Form = Literal["probit", "gaussian", "shaped"]
"""What an equation's response is: 0 or 1, continuous as its learner has it, or of a learned shape."""


class Node(NamedTuple):
    """One variable, or survival or attendance, at one wave.

    With a competing cause of death, surviving it comes first, and "survival" is of the event.

    Attributes:
        variable: None for survival and presence.
        values: Each person's value less the variable's offset, or position among the levels; NaN
            where there is none.
        weight: How much each person counts in its models.
        power: The power of its likelihood when a person's gaps are imputed: 1, 0, or what someone
            censored within the interval counts for.
        columns: The columns of the history that it fills.
        given: Whether a simulation takes it as observed. Then it has a model only if it has gaps, or
            is a treatment, whose propensity regimes and checks need.
        responds: Whether it is given, yet follows a treatment. Where a regime changes that, each
            person keeps their quantile.
        form: That of its equation, or of a discrete node's.
        shape: The variable's, unless its learner models all its values itself.
        follows: If it often stays unchanged, the node of its previous value.
        absorbed_by: For an absorbing variable, the node of its previous value.
        gaps: Whose value is imputed.
        presence: For the role of attendance, which kind it is.
        lived: For survival, the share of the interval that passed before follow-up ended; 0 if it
            ended at an unknown time within it.
        informs: Whether it is given, yet has a model, since it says something of an earlier gap: one
            before time zero, or one on which its known rule depends.
        ruled: Whether a known rule gives each person's value: 1, 0, or NaN where that depends on a gap.
        shares: For survival, where in the interval before the wave its own part starts and stops.
    """

    role: Role | Literal["competing", "survival", "attendance"]
    variable: Variable | None
    wave: int
    values: Float[np.ndarray, " person"]
    weight: Float[np.ndarray, " person"]
    power: Float[np.ndarray, " person"]
    columns: range
    given: bool = False
    responds: bool = False
    form: Form = "probit"
    shape: Shape | None = None
    follows: int | None = None
    absorbed_by: int | None = None
    gaps: Bool[np.ndarray, " person"] | np.bool_ = np.False_
    presence: Presence | None = None
    lived: Float[np.ndarray, " person"] | float = 1.0
    shares: tuple[float, float] = (0, 1)
    informs: bool = False
    ruled: Float[np.ndarray, " person"] | float = 0.0

    @property
    def levels(self) -> int:
        """The number of its levels, or 0 if it is continuous."""
        return 2 if self.variable is None else len(self.variable.levels)

    @property
    def parts(self) -> list[tuple[int, Form]]:
        """The level and the form of each of its equations, as `Equation` describes them."""
        if not self.modelled:
            return []
        if self.levels:
            return [(level, "probit") for level in range(self.levels - 1)]
        atoms = len(self.shape.masses) + (self.follows is not None) if self.shape else 0
        return [(0, self.form), *((1 + atom, "probit") for atom in range(atoms))]

    @property
    def curve(self) -> tuple[float, float]:
        """The `edge` and `reach` of its variable's shape. A reach above 0 gives it a second column."""
        shape = self.variable.shape if self.variable else None
        return (shape.edge, shape.reach) if shape else (0.0, 0.0)

    @property
    def logged(self) -> bool:
        """Whether it is modelled on the log scale."""
        return self.variable is not None and self.variable.kind == "positive"

    @property
    def name(self) -> Hashable:
        """The name under which its learner is chosen: the variable's, if it has one."""
        if self.variable is None:
            return "outcome_seen" if self.presence == "outcome_seen" else self.role
        return self.variable.name

    @property
    def returning(self) -> bool:
        """Whether it is attendance among those who missed the wave before."""
        return self.presence == "return"

    @property
    def offset(self) -> float:
        """What its values are measured from."""
        return self.variable.offset if self.variable else 0.0

    @property
    def fatal(self) -> bool:
        """Whether it is the survival of some cause of death."""
        return self.role in ("competing", "survival")

    @property
    def modelled(self) -> bool:
        """Whether it has any equation."""
        if not self.given or self.gaps.any():
            return True
        needed = self.role == "treatment" or self.responds or self.informs
        return needed and bool(np.nanmin(self.values) < np.nanmax(self.values))

    @property
    def opens_the_wave(self) -> bool:
        """Whether it comes before all of its wave's measurements, as survival and attendance do."""
        return self.variable is None and self.presence != "outcome_seen"

    @property
    def background(self) -> bool:
        """Whether it is given at the first wave, and precedes every treatment that a regime can change."""
        return self.given and self.wave == 0 and self.role != "treatment" and not self.responds

    @property
    def ends(self) -> tuple[float, float]:
        """What the values 0 and 1 count as in a mean."""
        return self.variable.ends if self.variable else (0, 1)

    def shown(self, values: Float[np.ndarray, " person"]) -> np.ndarray | pd.Index:
        """Its values as the user's table has them."""
        levels = self.variable.levels if self.variable else ()
        if levels:
            return pd.Index(levels)[np.nan_to_num(values).astype(int)]
        return self.offset + np.asarray(values, float)

    def raw(self, values: Float[np.ndarray, " person"]) -> Float[np.ndarray, "column person"]:
        """Its columns in the user's units."""
        low, high = self.ends
        columns = low + (high - low) * indicators(values, self.levels)
        return np.repeat(columns, 2 if self.curve[1] else 1, axis=0)

    def working(self, values: Float[np.ndarray, " person"]) -> Float[np.ndarray, "column person"]:
        """Its columns on the scale that is modelled, before standardisation."""
        edge, reach = self.curve
        if reach:
            away = (values - edge) / reach
            return np.stack([values, np.sign(away) * np.log1p(np.abs(away))])
        return indicators(np.log(values) if self.logged else values, self.levels)


def list_absences(cohort: Cohort, *, pooled: bool) -> tuple[tuple[Presence, int], ...]:
    """The kinds of presence that need a model, with their waves: those that not everyone has.

    If the waves are `pooled`, those at which everyone has it are evidence too.
    """
    everyone, origin, varies = np.arange(len(cohort.ids)), cohort.origin, {}
    for wave in range(cohort.origin, cohort.visit_waves):
        for node in _presences(cohort, everyone, wave):
            if len(values := node.values[node.weight > 0]):
                varies[node.presence, wave] = np.any(values == int(node.returning))
    ever = {
        presence for (presence, wave), own in varies.items() if own and wave > origin and pooled
    }
    return tuple(
        (presence, wave)
        for (presence, wave), own in varies.items()
        if presence and (own or (wave > origin and presence in ever))
    )


def list_nodes(
    cohort: Cohort,
    people: Int[np.ndarray, " person"],
    weights: Float[np.ndarray, " person"],
    *,
    hazards: Collection[Cause],
    absences: Collection[tuple[Presence, int]],
    parts: Sequence[int],
    actuarial: bool,
    shaped: Collection[Hashable],
    redrawn: bool,
    pooled: bool,
) -> tuple[Node, ...]:
    """The nodes of some of a cohort's people, who have these sampling weights. See `Layout`."""
    nodes: list[Node] = []
    latest: dict[Variable, int] = {}
    filled, gaps, absences = 0, cohort.gaps[..., people], set(absences)
    origin, ruled, after_a_gap = cohort.origin, cohort._ruled, False
    for wave in range(len(cohort.waves)):
        treated = False
        presences = [n for n in _presences(cohort, people, wave) if (n.presence, wave) in absences]
        arrival = [
            node
            for shares in (equal_parts(parts[wave - 1]) if wave > origin and cohort.mortal else ())
            for node in _survivals(cohort, people, wave, shares, hazards, actuarial)
        ]
        arrival += [node for node in presences if node.presence != "outcome_seen"]
        nodes += [node._replace(columns=range(filled, filled)) for node in arrival]
        followed, watched = cohort.followed[wave, people] * 1.0, cohort.watched[wave, people]
        for variable, grid, unknown in zip(cohort.variables, cohort.values, gaps, strict=True):
            if wave not in variable.waves:
                continue
            if variable.role == "outcome" and ("outcome_seen", wave) in absences:
                nodes.append(presences[-1]._replace(columns=range(filled, filled)))
            row = grid[wave, people] - variable.offset
            first = wave < origin or (wave == origin and variable.role != "outcome")
            responds, treated = first and treated, treated or variable.role == "treatment"
            responds &= wave == origin
            if responds and redrawn:
                first = responds = False
            constant = np.nanmin(row) == np.nanmax(row) and len(variable.levels) < 2
            if constant and pooled and wave:
                constant = not _alike_by_chance(grid[wave], grid)
            if constant:
                row, responds = np.full_like(row, np.nanmin(row)), False
            if responds and variable.role == "covariate" and np.ptp(row) == 0:
                responds = False
            shape = variable.shape if variable.name in shaped else None
            status = ruled[variable.name][wave, people] if variable.name in ruled else 0.0
            node = Node(
                role=variable.role,
                variable=variable,
                wave=wave,
                values=row,
                weight=followed * watched * (status != 1),
                power=followed * ((status != 1) | np.isnan(row)),
                columns=range(0),
                given=first or constant,
                responds=responds,
                form="probit" if variable.levels else "gaussian",
                shape=shape,
                follows=latest.get(variable) if shape and shape.unchanged else None,
                absorbed_by=latest.get(variable) if variable.kind == "absorbing" else None,
                gaps=unknown[wave] & np.isnan(row),
                informs=first and after_a_gap and (wave > 0 or bool(np.isnan(status).any())),
                ruled=status,
            )
            after_a_gap |= bool(node.gaps.any())
            columns = range(filled, filled + len(node.raw(row)))
            latest[variable], filled = len(nodes), columns.stop
            nodes.append(node._replace(columns=columns))
    return _weigh(_choose_forms(nodes), weights)


def _alike_by_chance(
    row: Float[np.ndarray, " person"], grid: Float[np.ndarray, "wave person"]
) -> bool:
    """Whether a wave's values, which are all the same, are so few that they might well be so."""
    share, count = np.mean(grid[~np.isnan(grid)] == np.nanmin(row)), np.sum(~np.isnan(row))
    return bool(share < 1 and (count < MIN_PEOPLE or share ** (count - 1) > 1e-6))


def _choose_forms(nodes: list[Node]) -> list[Node]:
    """If any shape is to be learned, the normal ones share its kernel, which then compiles once."""
    if all(node.shape.normal for node in nodes if node.shape and node.modelled):
        return nodes
    return [node._replace(form="shaped") if node.shape else node for node in nodes]


def _survivals(
    cohort: Cohort,
    people: np.ndarray,
    wave: int,
    shares: tuple[float, float],
    hazards: Collection[Cause],
    actuarial: bool,
) -> Iterator[Node]:
    """Passing each cause in one part of the interval before a wave, among those followed into it."""
    span = Span.of(cohort, wave, shares)
    lived = span.observed * ~(span.event | span.competing) if span.lived is None else span.lived
    failures: dict[Cause, np.ndarray] = {"competing": span.competing, "survival": span.event}
    for cause, failed in list(failures.items())[cohort.competing is None :]:
        if cause in hazards:
            # A cause's own hazard takes the other cause as censoring, at its time.
            counts = np.where(failed, 1, lived)
        else:
            counts = span.observed if actuarial else censoring_weights(cohort, span, cause)
            counts = counts * ~(span.competing & (cause == "survival"))
        power = (cohort.followed[wave - 1] * span.entered * counts)[people]
        weight, values = power * cohort.watched[wave - 1, people], 1.0 - failed[people]
        yield Node(
            cause, None, wave, values, weight, power, range(0), lived=lived[people], shares=shares
        )


def _presences(cohort: Cohort, people: np.ndarray, wave: int) -> Iterator[Node]:
    """Each kind of presence at a wave, among the people of time zero who could have it."""

    def node(presence: Presence, present: np.ndarray, could: np.ndarray) -> Node:
        # Gaps are at random, so who attends says nothing about them.
        values, weight = (
            1.0 * present[people],
            1.0 * (could & cohort.measured[cohort.origin])[people],
        )
        return Node(
            "attendance", None, wave, values, weight, 0 * weight, range(0), presence=presence
        )

    comes = cohort.measured[wave]
    if wave > cohort.origin:
        could = cohort.followed[wave - 1] & ~cohort.dead[wave] & (cohort.observed[wave] == 1)
        yield node("attendance", comes, could & cohort.measured[wave - 1])
        yield node("return", comes, could & ~cohort.measured[wave - 1])
    if cohort.outcome is not None and wave in cohort.outcome.waves:
        yield node("outcome_seen", ~np.isnan(cohort.values[-1, wave]), comes)


def _weigh(nodes: list[Node], weights: Float[np.ndarray, " person"]) -> tuple[Node, ...]:
    """Leave out of the likelihood the gaps that nothing observed follows, which integrate to 1."""
    informed, weighed = np.zeros(len(weights), bool), []
    for node in reversed(nodes):
        informed = informed | (node.modelled & (node.power > 0) & ~node.gaps)
        kept = informed | ~node.gaps
        power = node.power * kept * node.modelled
        weighed.append(node._replace(weight=node.weight * kept * weights, power=power))
    return tuple(reversed(weighed))
