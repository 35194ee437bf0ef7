"""What goes into a compiled simulation, and what comes out."""

from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int, UInt

from jaxcausal.gformula.model.columns import HistoryColumns
from jaxcausal.gformula.model.known import KnownValues
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.gformula.model.values import PossibleValues
from jaxcausal.gformula.simulation.history import TracedRule
from jaxcausal.gformula.simulation.protocol import Protocols
from jaxcausal.gformula.simulation.rules import Rule
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import AnyArray, Predictors

type Models = tuple[tuple[Any, Form], ...]
"""The distinct models. Each has a stack of draws, one for every equation that it fits."""

type Index = Int[AnyArray, ""]
type Flag = Bool[AnyArray, ""]
type Number = Float[AnyArray, ""]


class Simulator(NamedTuple):
    """What is compiled into a simulation. All else is arrays.

    Attributes:
        models: The distinct conditional models.
        functions: The users' own regimes. Waves at which one computes the same share it.
        hazards: Where two causes compete, whether the competing one and the event are each modelled
            by their own hazard.
        stages: How many causes there are to pass, over all the intervals.
        slots: Room for the binary equations of any one node.
        ranks: Whether any given value responds to an earlier treatment.
        nodes: The number of nodes.
        direct: Whether the competing cause is removed.
    """

    models: Models
    functions: tuple[TracedRule, ...]
    hazards: tuple[bool, bool]
    stages: int
    slots: int
    ranks: bool
    nodes: int
    direct: bool


class Source(NamedTuple):
    """Where a node's natural value comes from.

    Attributes:
        law, equation: For a numeric node, one more than its model's position among the numeric ones,
            and its equation in that model's stack. Otherwise they are 0.
        binary_model, first_binary, binaries: The model of its levels or its atoms, the first of those
            equations in the stack, and their number.
        given: Its row among the given values, or -1 if it is drawn.
        noise: Its dimension of the noise.
        ranks, responds: Whether it finds the quantile of each given value, as the natural course
            does; or keeps that quantile, as a regime does.
    """

    law: Index
    equation: Index
    binary_model: Index
    first_binary: Index
    binaries: Index
    given: Index
    noise: Index
    ranks: Flag
    responds: Flag


class Survival(NamedTuple):
    """A node's part in who is alive.

    Attributes:
        stage: How many causes, over all the intervals, have been passed once it is done.
        fatal: Whether it is the passing of a cause.
        event: Whether that is the cause of interest.
    """

    stage: Index
    fatal: Flag
    event: Flag


class Attendance(NamedTuple):
    """A node's part in who is present. Each row of presence is written by one model of it.

    Attributes:
        came, comes: The rows for the wave before, and for this one so far.
        written: The row that holds the result.
        modelled, visit, returning: Whether it is a model of presence, of coming to a visit, and of
            coming back.
        outcome: Whether it is an outcome, which is shifted for those not present.
    """

    came: Index
    comes: Index
    written: Index
    modelled: Flag
    visit: Flag
    returning: Flag
    outcome: Flag


class Intervention(NamedTuple):
    """What a regime does to a node, and the data that its support is judged by.

    Attributes:
        rule: The rule that acts on it; 0 for none.
        function: One more than the position of the user's function that does so, or 0.
        reads: The nodes whose values that function takes, and padding.
        noise: The dimension of the rule's noise.
        low, high, seen: The range of the values that were observed, and which levels were.
    """

    rule: Index
    function: Index
    reads: Int[AnyArray, " read"]
    noise: Index
    low: Number
    high: Number
    seen: Bool[AnyArray, " level"]


class Step(NamedTuple):
    """One node under one regime.

    Attributes:
        node: The node's number.
        limits: The least and the greatest natural value that it can be given.
        reported: Whether its totals are wanted.
        origin: What its mean is measured from, to keep the sums accurate.
    """

    node: Index
    wave: Index
    place: HistoryColumns
    possible: PossibleValues
    limits: Float[AnyArray, " 2"]
    source: Source
    survival: Survival
    attendance: Attendance
    intervention: Intervention
    reported: Flag
    origin: Number


class Program(NamedTuple):
    """The steps, of which the first `length` are run, and the maps from values to predictors.

    Attributes:
        blank: If the history is a summary, what each regime starts it from.
        protocols: What goes with each rule, if any regime is a trial's strategy.
        known: The cohort's known rules, if it has any.
    """

    steps: Step
    length: Int[AnyArray, ""]
    rules: Rule
    dropout_shift: Float[AnyArray, " quantile"]
    encoding: Encoding
    blank: Predictors | None
    protocols: Protocols | None
    known: KnownValues | None


class Draws(NamedTuple):
    """A posterior draw, or several: each model's stack, and the values imputed among the given."""

    models: tuple[Any, ...]
    imputed: Float[AnyArray, "*draw gap"]


class Population(NamedTuple):
    """The first wave's rows, sorted by group, and a block of pseudo-persons to stand for them.

    Attributes:
        given, weight: The values that are taken as observed, and the sampling weights.
        gap: Where a value is among the imputed ones, or -1 if it was observed.
        group_gap, level: A person whose group is imputed has a row in every group, which counts when
            the imputed value at `group_gap` is the group's `level`. For the others it is -1.
        bounds: Where each group's rows start, and where the last group's end. Padding follows.
        group: The group of each pseudo-person.
        points: Sobol points. The first dimension picks the first-wave row.
    """

    given: Float[Array, "given row"]
    weight: Float[Array, " row"]
    gap: Int[Array, "given row"]
    group_gap: Int[Array, " row"]
    level: Float[Array, " row"]
    bounds: Int[Array, " bound"]
    group: Int[Array, " person"]
    points: UInt[Array, "dimension person"]


class Totals(NamedTuple):
    """Sums over a group's pseudo-persons, weighted by the probability of being alive.

    Attributes:
        alive, mean: Of 1, and of the node's conditional mean less the step's origin.
        attending, attending_mean: The same, among those who attend the wave.
        failed: For the cause of interest, the sum of the probability of failing from it.
        limited: Of whether any natural value so far has reached its step's limits.
        changed: Of whether the regime changed it. The rest are among those changed:
        outside: Of whether nobody had such a value at this wave, or nobody could.
        unusual: Of whether under 1 in 1,000 with such a history would have it.
        distance: Of how many standard deviations it is from what that history predicts.
        invalid: Of whether it is no value of the variable at all.

    Example:
        last = inputs.steps.query("variable == 'memory' and time == 15")
        step = last["step"].to_numpy()
        print(last.assign(mean=last["origin"] + np.asarray(totals.mean[step, 0] / totals.alive[step, 0])))
    """

    alive: Any
    mean: Any
    attending: Any
    attending_mean: Any
    failed: Any
    limited: Any
    changed: Any
    outside: Any
    unusual: Any
    distance: Any
    invalid: Any
