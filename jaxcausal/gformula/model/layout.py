"""A cohort as a sequence of nodes, the history that they fill, and the regressions that explain them."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from jaxcausal.gformula.model.equations import Equation, Rows
from jaxcausal.gformula.model.guess import first_guess
from jaxcausal.gformula.model.history import KindOfHistory
from jaxcausal.gformula.model.incidence import Cause, count_parts
from jaxcausal.gformula.model.known import KnownValues
from jaxcausal.gformula.model.nodes import Node, Presence, list_absences, list_nodes
from jaxcausal.gformula.model.recorder import Recorder
from jaxcausal.gformula.model.summarised import SummaryHistory
from jaxcausal.gformula.model.values import PossibleValues
from jaxcausal.gformula.model.whole import WholeHistory
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Columns, Predictors, Regression
from jaxcausal.runtime.arrays import pad_to, size_class
from jaxcausal.runtime.compilation import compiled
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.errors import show

_cell = compiled(PossibleValues.cell)
_SAME = 1e-5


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
        lags, depth: Those of a `SummaryHistory`; or 0, for the whole history.
    """

    cohort: Cohort
    hazards: tuple[Cause, ...] = ()
    absences: tuple[tuple[Presence, int], ...] | None = None
    actuarial: bool = False
    parts: tuple[int, ...] | None = None
    shaped: tuple[Hashable, ...] = ()
    redrawn: bool = False
    lags: int = 0
    depth: int = 0

    @property
    def summarised(self) -> bool:
        """Whether the history is a summary, on which each variable has one model for all waves."""
        return self.lags > 0

    @cached_property
    def people(self) -> np.ndarray:
        """Their positions in the cohort."""
        return np.flatnonzero(self.cohort.measured.any(axis=0))

    @cached_property
    def starters(self) -> Bool[np.ndarray, " person"]:
        """Those measured at time zero. They are the population that is simulated."""
        return self.cohort.measured[self.cohort.origin, self.people]

    @cached_property
    def weights(self) -> Float[np.ndarray, " person"]:
        """Their sampling weights, scaled to add up to Kish's effective sample size."""
        weights = self.cohort.weights[self.people]
        return weights * weights.sum() / np.sum(weights**2)

    @cached_property
    def history(self) -> KindOfHistory:
        """The columns that the nodes fill, and the equations on them."""
        pooled, absences = self.summarised, self.absences
        nodes = list_nodes(
            self.cohort,
            self.people,
            self.weights,
            hazards=self.hazards,
            absences=list_absences(self.cohort, pooled=pooled) if absences is None else absences,
            parts=self.interval_parts,
            actuarial=self.actuarial,
            shaped=self.shaped,
            redrawn=self.redrawn,
            pooled=pooled,
        )
        if not pooled:
            return WholeHistory(self.cohort, nodes)
        return SummaryHistory(self.cohort, nodes, self.lags, self.depth, self.hazards)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Everything that happens, in causal order."""
        return self.history.nodes

    @property
    def equations(self) -> tuple[Equation, ...]:
        """Every conditional model."""
        return self.history.equations

    @cached_property
    def equations_of(self) -> list[list[int]]:
        """For each node, the positions of its equations."""
        found: list[list[int]] = [[] for _ in self.nodes]
        for position, equation in enumerate(self.equations):
            for index in equation.nodes:
                found[index].append(position)
        return found

    def position(self, equation: Equation) -> int:
        """Where an equation is among them."""
        return next(k for k in self.equations_of[equation.node] if self.equations[k] == equation)

    def pool(self, index: int) -> list[Node]:
        """The nodes that share their equations with the numbered one, itself among them."""
        return [self.nodes[k] for k in self.history.pooled_with(index)]

    @cached_property
    def possible(self) -> list[PossibleValues]:
        """Each node's possible values."""
        room = any(node.form == "shaped" for node in self.nodes)
        firsts = [self.history.pooled_with(index)[0] for index in range(len(self.nodes))]
        found = {k: PossibleValues.of(self.pool(k), self.nodes, room=room) for k in set(firsts)}
        return [found[first] for first in firsts]

    @cached_property
    def slots(self) -> int:
        """Room for the binary equations of any one node."""
        return max(len(self.possible[0].masses), 1, *(node.levels - 1 for node in self.nodes))

    @cached_property
    def interval_parts(self) -> tuple[int, ...]:
        """`parts`, or what it is by default. Intervals that share their models are cut alike."""
        if self.parts is not None:
            return self.parts
        causes = 1 + (self.cohort.competing is not None)
        whole = self.actuarial or len(self.hazards) == causes
        waves = range(1, len(self.cohort.waves))
        parts = [1 if whole else count_parts(self.cohort, wave) for wave in waves]
        between = slice(self.cohort.origin, self.cohort.visit_waves - 1)
        if self.summarised and (shared := parts[between]):
            parts[between] = [int(np.ceil(np.median(shared)))] * len(shared)
        return tuple(parts)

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
        guess = first_guess(self.nodes)
        return self.known.obeyed(guess, self.nodes) if self.known and self.gaps.any() else guess

    @cached_property
    def known(self) -> KnownValues | None:
        """What the cohort's rules make each value, if it has any."""
        return KnownValues.of(self.cohort, self.nodes, self.previous)

    def ruled(self, values: Float[np.ndarray, "node person"]) -> Bool[np.ndarray, "node person"]:
        """Which of these values a known rule gives, so that they count in no model."""
        return ~np.isnan(self.known(values)) if self.known else np.zeros(values.shape, bool)

    @cached_property
    def _ruled_at_first(self) -> Bool[np.ndarray, "node person"]:
        return self.ruled(self.guess)

    def completed(self, imputed: Float[np.ndarray, " gap"]) -> Float[np.ndarray, "node person"]:
        """Every node's values, with these in the gaps."""
        values = np.array([node.values for node in self.nodes])
        values[self.gaps] = imputed
        return values

    @cached_property
    def encoding(self) -> Encoding:
        """One map for each column, shared by all the models that use it."""
        return self.history.learn_encoding()

    def keep_encoding(self, encoding: Encoding) -> None:
        """Take a saved fit's encoding, under which its draws were made. Call it before any other use."""
        vars(self)["encoding"] = encoding

    @cached_property
    def recorder(self) -> Recorder:
        """What encodes imputed values in compiled code."""
        return self.history.recorder(self.encoding, self.guess)._replace(known=self.known)

    @cached_property
    def predictors(self) -> Predictors:
        """The stored history, with the first guess in the gaps."""
        return self.encode(self.guess)

    def encode(self, values: Float[np.ndarray, "node person"]) -> Predictors:
        """The stored history for some values of every node. `Rows` takes an equation's predictors from it."""
        return self.history.encode(self.encoding, values)

    def past(self, name: Hashable, before: int) -> list[Node]:
        """A variable's nodes that precede the numbered one."""
        return [node for node in self.nodes[:before] if node.variable and node.name == name]

    @cached_property
    def previous(self) -> list[int | None]:
        """For each node of a variable, the node of its last value before that, if there is one."""
        latest: dict[Hashable, int] = {}
        found = []
        for index, node in enumerate(self.nodes):
            found.append(latest.get(node.name) if node.variable else None)
            latest[node.name] = index
        return found

    def label(self, equation: Equation) -> str:
        """A model's name, such as "memory[5]", or "memory[1..60]" if it serves many waves."""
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
        return f"{node.presence or node.name}{beyond}[{self.times_label(equation)}]"

    def times_label(self, equation: Equation) -> str:
        """An equation's time, or its first and its last."""
        ends = dict.fromkeys([equation.node, equation.nodes[-1]])
        return "..".join(self.time_label(self.nodes[index]) for index in ends)

    def units(self, equation: Equation) -> tuple[float, float]:
        """The centre and the scale that standardise an equation's response, or its log."""
        if equation.form == "probit":
            return 0.0, 1.0
        node = self.nodes[equation.node]
        centre, scale = (own[node.columns.start] for own in self.encoding[:2])
        return node.offset + centre, scale

    def response(
        self, equation: Equation, values: Float[np.ndarray, " row"], x: Predictors
    ) -> tuple[Float[np.ndarray, " row"], Bool[np.ndarray, " row"]]:
        """An equation's response before any standardisation, and whether each row counts in it."""
        node, level = self.nodes[equation.node], equation.level
        if node.levels:
            absorbed = np.False_
            if node.absorbed_by is not None:
                column = self.nodes[node.absorbed_by].columns.start
                centre, scale = (own[column] for own in self.encoding[:2])
                absorbed = centre + scale * x.values[column] > 0.5
            return values > level, (values >= level) & ~absorbed
        possible = self.possible[equation.node]
        at_the_atom, counts = possible.part(level, values.astype(np.float32), possible.atoms(x))
        return at_the_atom if level else node.working(values)[0], counts

    def regression(self, equation: Equation, rows: Rows | None = None) -> Regression:
        """An equation's data in all its rows or in some, with the first guess in the gaps."""
        rows = self.history.rows(equation) if rows is None else rows
        x, values, cell = rows.predictors(self.predictors), rows.of(self.guess), None
        y, counts = self.response(equation, values, x)
        if equation.form != "probit":
            y = rows.after(self.predictors.values[self.nodes[equation.node].columns.start])
        if equation.form == "shaped":
            possible, values = (
                self.possible[equation.node],
                np.nan_to_num(values.astype(np.float32)),
            )
            size = size_class(len(values))
            given = (pad_to(own, size, "edge") for own in (values, possible.atoms(x)))
            cell = np.asarray(_cell(possible, *given))[:, : len(values)]
            cell = cell / np.float32(self.units(equation)[1])
        weight = rows.weight * counts * ~rows.of(self._ruled_at_first)
        return Regression(x, y.astype(np.float32), weight.astype(np.float32), rows.lived, cell)

    def columns(self, equation: Equation, data: Regression) -> Columns:
        """The facts about an equation's predictors, given its data."""
        used = data.weight > 0
        low = np.min(data.x.values, axis=1, where=used, initial=np.inf)
        varies = np.asarray(data.x.values.max(axis=1, where=used, initial=-np.inf) > low + _SAME)
        shape = self.nodes[equation.node].shape if equation.form == "shaped" else None
        columns = self.history.columns(equation, varies)
        return columns._replace(response=self.units(equation), shape=shape)
