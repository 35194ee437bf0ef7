"""What goes into a compiled simulation, and what comes out."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float, Int, UInt

from jaxcausal.gformula.columns import Place
from jaxcausal.gformula.history import Bespoke
from jaxcausal.gformula.rules import Rule
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import AnyArray, Family

type Models = tuple[tuple[Any, Family], ...]
"""The distinct models. Each has a stack of draws, one for every equation that it fits."""

NO_MODEL = 0


class Code(NamedTuple):
    """What is compiled into a simulation. All else is arrays."""

    models: Models
    functions: tuple[Bespoke, ...]


class Step(NamedTuple):
    """One node under one regime.

    Attributes:
        source: `NO_MODEL`, or one more than the position of its model.
        first, equations: Its equations in that model's stack.
        given: Its row among the given values, or -1 if it is drawn.
        noise: Its dimension of the noise.
        stage: How many causes of death, over all waves, have been passed once it is done.
        fatal, attendance, returning, outcome: Whether it is one of these.
        rule: The rule that acts on it; 0 for none.
        function: One more than the position of the user's function that does so, or 0.
        amount_noise: The dimension of the rule's noise.
        reported: Whether its totals are wanted.
        origin: What its mean is measured from, to keep the sums accurate.
        low, high, seen: The range of the values that were observed, and which levels were.
    """

    source: Any
    first: Any
    equations: Any
    given: Any
    place: Place
    noise: Any
    wave: Any
    stage: Any
    fatal: Any
    attendance: Any
    returning: Any
    outcome: Any
    rule: Any
    function: Any
    amount_noise: Any
    reported: Any
    origin: Any
    low: Any
    high: Any
    seen: Any


class Program(NamedTuple):
    """The steps, of which the first `length` are run, and the maps from values to predictors."""

    steps: Step
    length: Int[AnyArray, ""]
    rules: Rule
    dropout_shift: Float[AnyArray, " quantile"]
    encoding: Encoding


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
        bounds: Where each group's rows start, and where the last group's end.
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
        changed: Of whether the regime changed it. The rest are among those changed:
        outside: Of whether nobody had such a value at this wave, or nobody could.
        unusual: Of whether under 1 in 1,000 with such a history would have it.
        distance: Of how many standard deviations it is from what that history predicts.
        invalid: Of whether it is no value of the variable at all.
    """

    alive: Any
    mean: Any
    attending: Any
    attending_mean: Any
    changed: Any
    outside: Any
    unusual: Any
    distance: Any
    invalid: Any
