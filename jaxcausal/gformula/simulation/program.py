"""The program that simulates a posterior under some regimes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray, PyTree

from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.formulas import OnFormula
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.gformula.simulation.interventions import Regimes, list_interventions
from jaxcausal.gformula.simulation.rules import quantiles
from jaxcausal.gformula.simulation.steps import (
    Attendance,
    Draws,
    Intervention,
    Program,
    Simulator,
    Source,
    Step,
    Survival,
)
from jaxcausal.runtime.arrays import pad_to, room_for_gaps, single_precision, stack
from jaxcausal.runtime.blocks import take_draws
from jaxcausal.runtime.control import trips
from jaxcausal.sampling.priors import Uncertain
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.histories import FEW_WAVES
from jaxcausal.tables.values.variables import Variable

_STACK = 16

type Competing = Literal["kept", "removed"]


@dataclass(frozen=True, eq=False)
class Plan:
    """A program, and what it needs.

    Attributes:
        stacks: For each distinct model, its equations' draws.
        imputed: The values imputed among those that are given, with the chains end to end.
        reported, indices: The nodes whose totals are wanted, and their numbers.
        steps: The step of each node that is run, under the natural course and then each regime.
    """

    simulator: Simulator
    program: Program
    stacks: list[list[PyTree]]
    imputed: Float[np.ndarray, "draw gap"]
    reported: list[Node]
    indices: list[int]
    steps: Int[np.ndarray, "regime node"]

    @property
    def found(self) -> Int[np.ndarray, "regime reported"]:
        """The steps of the reported nodes."""
        return self.steps[:, self.indices]

    def draws(self, numbers: Int[np.ndarray, " draw"]) -> Draws:
        """Some posterior draws. The models' are led by (draw, equation)."""
        models = tuple(
            jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *own)
            for own in take_draws(self.stacks, numbers)
        )
        return Draws(models, pad_to(self.imputed[numbers], room_for_gaps(self.imputed.shape[1])))

    @property
    def origins(self) -> np.ndarray:
        """What the reported nodes' means are measured from."""
        origins = np.asarray(self.program.steps.origin, float)[self.found[0]]
        return origins + [node.offset for node in self.reported]


def noise_order(layout: Layout) -> list[tuple[str, int]]:
    """What each dimension of the noise is for. Sobol's first are the most even, so the treatments'
    values and amounts, on which effects depend most, come first."""
    nodes = [(k, node) for k, node in enumerate(layout.nodes) if node.wave >= layout.cohort.origin]
    treated = [index for index, node in nodes if node.role == "treatment"]
    drawn = [(index, node) for index, node in nodes if node.responds or not node.given]
    others = [index for index, node in drawn if not (node.fatal or node.role == "treatment")]
    uses = [("value", treated), ("amount", treated), ("value", others)]
    return [("row", 0), *((use, index) for use, indices in uses for index in indices)]


def _attendance_rows(nodes: Sequence[Node]) -> Iterator[Attendance]:
    """Where each of the nodes that are run finds who is present. Row 0 is everyone."""
    wave = came = at_the_visit = comes = rows = 0
    for node in nodes:
        if node.wave > wave:
            wave, came, comes = node.wave, at_the_visit, at_the_visit
        modelled = node.presence is not None
        rows += modelled
        written = rows if modelled else comes
        visit, outcome = node.presence in ("attendance", "return"), node.role == "outcome"
        yield Attendance(came, comes, written, modelled, visit, node.returning, outcome)
        comes = written
        if visit:
            at_the_visit = written


def _observed(pool: Sequence[Node], levels: Int[np.ndarray, " level"]) -> tuple:
    """The range of the values that some nodes' model was fitted to, and which of the levels are in them."""
    values = np.concatenate([node.values for node in pool])
    return np.nanmin(values), np.nanmax(values), np.isin(levels, values) & (pool[0].levels > 0)


def _limits(cohort: Cohort) -> dict[Variable | None, np.ndarray]:
    """Each numeric variable's observed range, widened by its own width at both ends.

    Nobody's death is drawn, so a pseudo-person lives on with a tiny weight after values that nobody
    survived. There the models extrapolate, and wave after wave on their own output they can run away
    to infinity. The range is on the scale that is modelled.
    """
    limits: dict[Variable | None, np.ndarray] = {}
    for variable, grid in zip(cohort.variables, cohort.values, strict=True):
        ends = np.array([np.nanmin(grid), np.nanmax(grid)]) - variable.offset
        if not variable.levels and ends[0] < ends[1]:
            logged = variable.kind == "positive"
            limits[variable] = ends**2 / ends[::-1] if logged else 2 * ends - ends[::-1]
    return limits


def _natural_steps(
    layout: Layout, model_of: Sequence[int], run: Sequence[int], reported: Collection[int]
) -> dict[int, Step]:
    """A step for each node that is run. `model_of` is each equation's place among the distinct models."""
    nodes, steps = layout.nodes, {}

    def first(index: int) -> int:
        return layout.history.pooled_with(index)[0]

    dimension = {use: place for place, use in enumerate(noise_order(layout))}
    levels = np.arange(max(2, *(node.levels for node in nodes)))
    in_stack = [model_of[:k].count(model) for k, model in enumerate(model_of)]
    laws = sorted(
        {m for m, (*_, form) in zip(model_of, layout.equations, strict=True) if form != "probit"}
    )
    givens, stages = (np.cumsum([getattr(n, own) for n in nodes]) for own in ("given", "fatal"))
    ranges = {k: _observed(layout.pool(k), levels) for k in set(map(first, run))}
    limits, unlimited = _limits(layout.cohort), np.array([-np.inf, np.inf])
    for index, attendance in zip(run, _attendance_rows([nodes[k] for k in run]), strict=True):
        node = nodes[index]
        own = [(k, layout.equations[k].form) for k in layout.equations_of[index]]
        binary = [k for k, form in own if form == "probit"]
        numeric = [k for k, form in own if form != "probit"]
        source = Source(
            law=1 + laws.index(model_of[numeric[0]]) if numeric else 0,
            equation=in_stack[numeric[0]] if numeric else 0,
            binary_model=model_of[binary[0]] if binary else 0,
            first_binary=in_stack[binary[0]] if binary else 0,
            binaries=len(binary),
            given=givens[index] - 1 if node.given else -1,
            noise=dimension.get(("value", index), 0),
            ranks=node.responds and bool(own),
            responds=False,
        )
        noise, reads = dimension.get(("amount", index), 0), np.zeros(0, int)
        intervention = Intervention(0, 0, reads, noise, *ranges[first(index)])
        steps[index] = Step(
            node=index,
            wave=node.wave,
            place=layout.history.place(index),
            possible=layout.possible[index],
            limits=limits.get(node.variable, unlimited) if node.wave >= FEW_WAVES else unlimited,
            source=source,
            survival=Survival(stages[index], node.fatal, event=node.role == "survival"),
            attendance=attendance,
            intervention=intervention,
            reported=index in reported,
            origin=0.0 if node.levels else np.nanmean(node.values),
        )
    return steps


def _needed(step: Step, *, natural_course: bool) -> Source:
    """A step's source under one regime. A given value needs its models only to respond or be changed."""
    source = step.source
    if source.ranks:
        return source._replace(ranks=natural_course, responds=not natural_course)
    if source.given >= 0 and not step.intervention.rule:
        return source._replace(law=0, binaries=0)
    return source


def is_removed(competing: Competing, cohort: Cohort) -> bool:
    """Check the argument `competing`, and say whether it asks for the direct effect."""
    if competing not in ("kept", "removed"):
        raise ValueError(f'competing must be "kept" or "removed", not {competing!r}.')
    if competing == "removed" and cohort.competing is None:
        raise ValueError(
            'competing="removed" needs a competing event. Give the Cohort both an event and deaths, or '
            "deaths and competing=."
        )
    return competing == "removed"


def make_plan(
    posterior: CohortPosterior,
    regimes: Regimes,
    key: PRNGKeyArray,
    *,
    roles: Sequence[str],
    dropout_shift: Uncertain | None = None,
    competing: Competing = "kept",
) -> Plan:
    """Plan the natural course and the regimes, reporting the first node and those of some roles.

    Attendance is simulated only if it is reported, or if dropping out shifts the outcome.
    """
    layout, cohort = posterior.layout, posterior.layout.cohort
    nodes, removed = layout.nodes, is_removed(competing, cohort)
    rules, functions, protocols, changes = list_interventions(layout, regimes, key)
    pairs = [(m, e.form) for m, e in zip(posterior.models, layout.equations, strict=True)]
    models = tuple(sorted(dict.fromkeys(pairs), key=lambda pair: pair[1]))
    simulated = {None, *("attendance", "return") * ("attendance" in roles)}
    run = [i for i, n in enumerate(nodes) if dropout_shift is not None or n.presence in simulated]
    reported = [i for i in run if i == 0 or (nodes[i].role in roles and not nodes[i].returning)]
    natural = _natural_steps(layout, [models.index(pair) for pair in pairs], run, set(reported))

    most = max((len(own.reads) for own in functions), default=0)
    starts = [0 if layout.summarised else min(change, default=0) for change in changes]
    steps: list[Step] = []
    found = np.zeros((len(changes), len(nodes)), int)
    for number in [0, *sorted(range(1, len(changes)), key=lambda k: -starts[k])]:
        found[number] = found[0]
        for index in (i for i in run if i >= starts[number]):
            found[number, index] = len(steps)
            action = natural[index].intervention._replace(**changes[number].get(index, {}))
            reads = np.resize(np.array(action.reads, int), most)
            step = natural[index]._replace(intervention=action._replace(reads=reads))
            steps.append(step._replace(source=_needed(step, natural_course=number == 0)))

    # Padding to the longest possible program lets other starting waves reuse the compiled code.
    padded = steps + steps[:1] * (len(changes) * len(nodes) - len(steps))
    shift = quantiles(0.0 if dropout_shift is None else dropout_shift, key)
    blank = layout.recorder.start if layout.summarised else None
    arrays = stack(padded), trips(len(steps)), stack(rules), shift, layout.encoding, blank
    program = single_precision(Program(*arrays, protocols, layout.known))
    count = posterior.schedule.chains * posterior.schedule.draws
    stacks = [
        [d for d, pair in zip(posterior.draws, pairs, strict=True) if pair == m] for m in models
    ]
    for (model, _), own in zip(models, stacks, strict=True):
        # Models of the whole history are alike from cohort to cohort, so padding lets them share code.
        own += own[:1] * (-len(own) % _STACK) * (not isinstance(model, OnFormula))
    timed = () if cohort.competing is None else layout.hazards
    # With no times, the competing event comes first, so the event's own model gives its hazard.
    hazards = ("competing" in timed, "survival" in timed)
    hazards = (True, True) if removed and cohort.lived is None else hazards
    stages, ranks = sum(node.fatal for node in nodes), any(node.responds for node in nodes)
    simulator = Simulator(
        models, tuple(functions), hazards, stages, layout.slots, ranks, len(nodes), removed
    )
    # Given nodes with gaps all precede those that are drawn, so theirs are the first gaps.
    imputed = posterior.imputed.reshape(count, -1)[:, : sum(n.gaps.sum() for n in nodes if n.given)]
    wanted = [nodes[index] for index in reported]
    return Plan(simulator, program, stacks, imputed, wanted, reported, found)
