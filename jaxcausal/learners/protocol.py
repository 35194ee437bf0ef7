"""What a conditional model must offer to take part in a g-computation."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.learners.completion import complete
from jaxcausal.learners.conditional import Conditional
from jaxcausal.sampling.chains import Kernel

AnyArray = Any
"""A JAX array inside compiled code, and a NumPy array outside it."""

type Family = Literal["gaussian", "probit"]


class Predictors(NamedTuple):
    """Predictors standardised, as ranks in [0, 1], and, in a g-computation, in the user's units.

    A timed model also gets the `interval` of each row: the times of the wave before, and of this one.
    """

    values: Float[AnyArray, "column row"]
    ranks: Float[AnyArray, "column row"]
    raw: Float[AnyArray, "column row"] | None = None
    interval: Float[AnyArray, "2 row"] | None = None


class Regression(NamedTuple):
    """One model's data. A Gaussian response is standardised; a probit response is 0 or 1.

    A row's likelihood is raised to the power `weight`, so rows of weight 0 are padding. For survival,
    `lived` is the share of the interval that passed before death or censoring; it is 0 for a death at an
    unknown time within the interval.
    """

    x: Predictors
    y: Float[AnyArray, " row"]
    weight: Float[AnyArray, " row"]
    lived: Float[AnyArray, " row"] | None = None


@dataclass(frozen=True, eq=False)
class AllWaves:
    """One model's data at each wave after the first, and the columns that are present there."""

    data: tuple[Regression, ...]
    present: tuple[Bool[np.ndarray, " column"], ...]


class Repeats(NamedTuple):
    """Which columns of a history are one variable, measured again and again.

    Attributes:
        series: The first column of the same variable, or of the same level of it.
        age: How many waves before the response it was measured. After the last visit, ages stay as
            they were at the first time point without one.
        precedes: Whether it comes before the response, even if it does not vary.
        own: Whether it is a value of the response's own variable.
        scale: What it was divided by, to standardise it.
        all_waves, place: This model at all its waves after the first, and its own place among them.
    """

    series: Int[np.ndarray, " column"]
    age: Int[np.ndarray, " column"]
    precedes: Bool[np.ndarray, " column"]
    own: Bool[np.ndarray, " column"]
    scale: Float[np.ndarray, " column"]
    all_waves: AllWaves | None = None
    place: int = 0


class Columns(NamedTuple):
    """The facts about one model's predictors. What a prior makes of them is up to the learner.

    Attributes:
        present: Whether the model may use the column. The others are padding.
        variable: The first column of the variable it belongs to; a factor has several.
        lag: How many waves back it was measured: 0 for current and baseline columns.
        treatment: Whether it is a treatment.
        waves: An upper bound on the number of distinct lags, shared by models that compile as one.
        repeats: Where the predictors are a whole history, which are the same variable at other waves.
        response: The centre and scale that standardised the response.
    """

    present: Bool[np.ndarray, " column"]
    variable: Int[np.ndarray, " column"]
    lag: Int[np.ndarray, " column"]
    treatment: Bool[np.ndarray, " column"]
    waves: int
    repeats: Repeats | None = None
    response: tuple[float, float] = 0.0, 1.0


class SiteDraw(NamedTuple):
    """A draw of a NumPyro program: its sampled sites, its constants, and whether NUTS diverged."""

    sites: dict[str, AnyArray]
    constants: PyTree
    diverging: Bool[AnyArray, "..."]


class Model(Kernel, Protocol):
    """A Markov kernel for one conditional model, and the model as a function of one draw.

    One of your own needs `init`, `step`, `draw` and `conditional`, and must be hashable.
    """

    @abstractmethod
    def init(self, data: Regression, columns: Columns) -> Any:
        """The first state, with the prior's constants in it. It gets NumPy arrays."""

    @abstractmethod
    def step(
        self, key: PRNGKeyArray, state: Any, data: Regression, settled: Bool[Array, ""]
    ) -> Any:
        """The next state. It keeps nothing computed from the data, which may change between sweeps."""

    @abstractmethod
    def draw(self, state: Any) -> Any:
        """What is kept of a state."""

    @abstractmethod
    def conditional(self, draw: Any, x: Predictors) -> Conditional:
        """The response's distribution at `x`."""

    @property
    def runs_users_code(self) -> bool:
        """Whether one of our classes calls a function of the user's, which may change. By default, no."""
        return False

    def site_draw(self, draw: Any) -> SiteDraw | None:
        """The draw's sites, if NUTS samples the model. By default it has none."""
        return None


class Learner(Protocol):
    """A specification that can model a variable of a cohort. One of your own needs only `model`."""

    @abstractmethod
    def model(self, family: Family) -> Model:
        """The kernel for a continuous (`"gaussian"`) or binary (`"probit"`) response."""

    @property
    def formula(self) -> str | None:
        """The predictors, as for `GLM`. By default it is None, for the whole history."""
        return None

    @property
    def pooled(self) -> bool:
        """Whether one model, of a formula's terms, serves all the waves. By default, no."""
        return False

    @property
    def timed(self) -> bool:
        """Whether it is a hazard, which uses the times of events and deaths. By default, no."""
        return False


def as_learner(learner: Any) -> Learner:
    """A learner with every part of the protocol, given one that may have only `model`.

    Raises:
        TypeError: If it is no learner.
    """
    if isinstance(learner, type) or not hasattr(learner, "model"):
        raise TypeError(f"A learner is such as jc.SoftBART() or jc.GLM(), not {learner!r}.")
    return complete(learner, Learner)
