"""A cohort as a sequence of nodes, the columns they fill, and the regressions that explain them."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcausal.gformula.model.guess import first_guess
from jaxcausal.gformula.model.incidence import Cause, count_parts
from jaxcausal.gformula.model.nodes import Form, Node, Presence, list_absences, list_nodes
from jaxcausal.gformula.model.values import PossibleValues
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Columns, Family, Predictors, Regression
from jaxcausal.runtime.compilation import compiled
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.errors import show

_cell = compiled(PossibleValues.cell)


class Equation(NamedTuple):
    """One conditional model of a node.

    A discrete node with K levels has K - 1: whether the level is beyond the kth, given that it is
    not before it. A numeric node has one for each of its atoms, from level 1 up, and that of level 0 is
    of its other values: see `PossibleValues`.
    """

    node: int
    level: int
    form: Form
    data: Regression
    columns: Columns

    @property
    def family(self) -> Family:
        """What its learner is asked for."""
        return "probit" if self.form == "probit" else "gaussian"


@dataclass(frozen=True, eq=False)
class Layout:
    """The people of a cohort who are measured at some wave, arranged for g-computation.

    Attributes:
        hazards: The causes whose learners model a hazard, from the exact times.
        absences: The kinds of presence that have a model, with their waves. By default, they are
            those that someone lacks.
        actuarial: Whether the censored count by the share of the interval that was seen, rather
            than by `censoring_weights`.
        parts: Into how many equal parts each interval is cut, each with its own models of survival.
            By default `count_parts` decides, unless the weights are actuarial or none is needed.
        shaped: The variables whose learners learn shapes.
        redrawn: Whether the first wave's later treatments are drawn from their models, and not kept.
    """

    cohort: Cohort
    hazards: tuple[Cause, ...] = ()
    absences: tuple[tuple[Presence, int], ...] | None = None
    actuarial: bool = False
    parts: tuple[int, ...] | None = None
    shaped: tuple[Hashable, ...] = ()
    redrawn: bool = False

    @cached_property
    def people(self) -> np.ndarray:
        """Their positions in the cohort."""
        return np.flatnonzero(self.cohort.measured.any(axis=0))

    @cached_property
    def starters(self) -> Bool[np.ndarray, " person"]:
        """Those measured at the first wave. They are the population that is simulated."""
        return self.cohort.measured[0, self.people]

    @cached_property
    def weights(self) -> Float[np.ndarray, " person"]:
        """Their sampling weights, scaled to add up to Kish's effective sample size."""
        weights = self.cohort.weights[self.people]
        return weights * weights.sum() / np.sum(weights**2)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Everything that happens, in causal order."""
        return list_nodes(
            self.cohort,
            self.people,
            self.weights,
            hazards=self.hazards,
            absences=list_absences(self.cohort) if self.absences is None else self.absences,
            parts=self.interval_parts,
            actuarial=self.actuarial,
            shaped=self.shaped,
            redrawn=self.redrawn,
        )

    @cached_property
    def possible(self) -> list[PossibleValues]:
        """Each node's possible values."""
        return [PossibleValues.of(node, self.nodes) for node in self.nodes]

    @cached_property
    def models(self) -> list[tuple[int, int, Form]]:
        """The node, level and form of each equation, without the work of arranging its data."""
        return [(index, *part) for index, node in enumerate(self.nodes) for part in node.parts]

    @property
    def slots(self) -> int:
        """Room for the binary equations of any one node."""
        return max(len(self.possible[0].masses), 1, *(node.levels - 1 for node in self.nodes))

    @cached_property
    def interval_parts(self) -> tuple[int, ...]:
        """`parts`, or what it is by default."""
        if self.parts is not None:
            return self.parts
        causes = 1 + (self.cohort.competing is not None)
        whole = self.actuarial or len(self.hazards) == causes
        waves = range(1, len(self.cohort.waves))
        return tuple(1 if whole else count_parts(self.cohort, wave) for wave in waves)

    def span(self, node: Node) -> tuple[float, float]:
        """The times at which a node of survival starts and stops. Any other node is at its wave's."""
        times = self.cohort.waves
        before, now = times[max(node.wave - 1, 0)], times[node.wave]
        start, stop = (before + share * (now - before) for share in node.shares)
        return start, now if node.shares[1] == 1 else stop

    def time_label(self, node: Node) -> str:
        """A node's time, as names show it. One within an interval has as many digits as it needs."""
        start, stop = self.span(node)
        digits = 2 - int(np.floor(np.log10(stop - start))) if node.shares[1] < 1 else None
        return show(stop if digits is None else round(stop, digits))

    @cached_property
    def gaps(self) -> Bool[np.ndarray, "node person"]:
        """The values that are imputed. Imputations list them in this array's order."""
        return np.array([np.broadcast_to(node.gaps, len(self.people)) for node in self.nodes])

    @cached_property
    def guess(self) -> Float[np.ndarray, "node person"]:
        """Every node's values, with a plausible one in each gap."""
        return first_guess(self.nodes)

    def completed(self, imputed: Float[np.ndarray, " gap"]) -> Float[np.ndarray, "node person"]:
        """Every node's values, with these in the gaps."""
        values = np.array([node.values for node in self.nodes])
        values[self.gaps] = imputed
        return values

    @cached_property
    def owner(self) -> list[Node]:
        """The node that fills each column."""
        return [node for node in self.nodes for _ in node.columns]

    @cached_property
    def encoding(self) -> Encoding:
        """One map for each column, shared by all the models that use it."""
        return Encoding.of(np.vstack([n.working(n.values) for n in self.nodes if n.columns]))

    def keep_encoding(self, encoding: Encoding) -> None:
        """Take a saved fit's encoding, under which its draws were made. Call it before any other use."""
        vars(self)["encoding"] = encoding

    @cached_property
    def predictors(self) -> Predictors:
        """The whole history. Every model gets all of it, and may use only what precedes it."""
        return self.encode(self.guess)

    def encode(self, values: Float[np.ndarray, "node person"]) -> Predictors:
        """The predictors for some values of every node."""
        pairs = [(node, own) for node, own in zip(self.nodes, values, strict=True) if node.columns]
        raw = np.nan_to_num(np.vstack([node.raw(own) for node, own in pairs])).astype(np.float32)
        return self.encoding(np.vstack([node.working(own) for node, own in pairs]))._replace(
            raw=raw
        )

    def past(self, name: Hashable, before: int) -> list[Node]:
        """A variable's nodes that precede the numbered one."""
        return [node for node in self.nodes[:before] if node.variable and node.name == name]

    def previous(self, index: int) -> int | None:
        """The node of a variable's last value before the numbered one, if there is one."""
        variable = self.nodes[index].variable
        return max((k for k in range(index) if self.nodes[k].variable == variable), default=None)

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        """Every conditional model's data, all in one shape, with the first guess in the gaps."""
        return tuple(self._equation(*model) for model in self.models)

    def position(self, equation: Equation) -> int:
        """Where an equation is among them."""
        return [other[:2] for other in self.models].index(equation[:2])

    def label(self, equation: Equation) -> str:
        """A model's name, such as "memory[5]"."""
        node = self.nodes[equation.node]
        beyond = ""
        if node.variable is not None and node.levels > 2:
            beyond = f" > {node.variable.levels[equation.level]}"
        elif node.shape and equation.level:
            masses = [
                f" = {node.offset + mass:.{12 if node.offset else 6}g}"
                for mass in node.shape.masses
            ]
            beyond = [*masses, " unchanged"][equation.level - 1]
        return f"{node.presence or node.name}{beyond}[{self.time_label(node)}]"

    def unstandardise(
        self, means: Float[np.ndarray, "... equation"]
    ) -> Float[np.ndarray, "... equation"]:
        """Means of the equations' responses, in the user's units, or those of their logs."""
        column = [self.nodes[equation.node].columns.start for equation in self.equations]
        gaussian = np.array([equation.family == "gaussian" for equation in self.equations])
        centre, scale = (np.take(a, column, mode="clip") for a in self.encoding[:2])
        offset = np.array([self.nodes[equation.node].offset for equation in self.equations])
        return np.where(gaussian, offset + centre + scale * means, means)

    def response(
        self, index: int, level: int, values: Float[np.ndarray, "node person"], x: Predictors
    ) -> tuple[Float[np.ndarray, " person"], Float[np.ndarray, " person"]]:
        """An equation's response, before any standardisation, and each person's weight in it."""
        node, own = self.nodes[index], values[index]
        if node.levels:
            absorbed = False if node.absorbed_by is None else values[node.absorbed_by] != 0
            return own > level, node.weight * ((own >= level) & np.logical_not(absorbed))
        possible = self.possible[index]
        at_the_atom, counts = possible.part(level, own.astype(np.float32), possible.atoms(x))
        return at_the_atom if level else node.working(own)[0], node.weight * counts

    def _equation(self, index: int, level: int, form: Form) -> Equation:
        node, x, cell = self.nodes[index], self.predictors, None
        y, weight = self.response(index, level, self.guess, x)
        columns = self._columns(node, weight > 0)
        if form != "probit":
            centre, scale = (a[node.columns.start] for a in self.encoding[:2])
            y, columns = (
                x.values[node.columns.start],
                columns._replace(response=(node.offset + centre, scale)),
            )
        if form == "shaped":
            possible, value = (
                self.possible[index],
                np.nan_to_num(self.guess[index]).astype(np.float32),
            )
            cell = np.asarray(_cell(possible, value, possible.atoms(x))) / np.float32(scale)
            columns = columns._replace(shape=node.shape)
        rows = (np.broadcast_to(a, y.shape).astype(np.float32) for a in (y, weight, node.lived))
        return Equation(index, level, form, Regression(x, *rows)._replace(cell=cell), columns)

    def _columns(self, node: Node, rows: np.ndarray) -> Columns:
        """The columns that precede a node and vary in its rows, with how long ago each was measured.

        The complete columns of the background precede those with gaps, whatever their order.
        """
        ranks = self.predictors.ranks[:, rows]
        complete = np.array([owner.background and not owner.modelled for owner in self.owner])
        precedes = complete | (np.arange(len(ranks)) < node.columns.start)
        present = (ranks != ranks[:, :1]).any(axis=1) & precedes
        wave = np.array([owner.wave for owner in self.owner])
        baseline = np.array([owner.role == "baseline" for owner in self.owner])
        return Columns(
            present=present,
            variable=np.array([owner.columns.start for owner in self.owner]),
            lag=np.where(baseline, 0, wave[present].max(initial=0) - wave),
            treatment=np.array([owner.role == "treatment" for owner in self.owner]),
            waves=self.cohort.visit_waves,
            own=np.array([owner.name == node.name for owner in self.owner]),
            once=np.bincount(self._series)[self._series] == 1,
        )

    @cached_property
    def _series(self) -> Int[np.ndarray, " column"]:
        """For each column, the first column of the same variable, or of the same level of it."""
        first: dict[tuple, int] = {}
        keys = [
            (owner.name, column - owner.columns.start) for column, owner in enumerate(self.owner)
        ]
        return np.array([first.setdefault(key, column) for column, key in enumerate(keys)])
