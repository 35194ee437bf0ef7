"""What a conditional model must offer to take part in a g-computation."""

from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array, Bool, Float, Int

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


class Columns(NamedTuple):
    """What one model knows about its predictors.

    Attributes:
        present: Whether the model may use the column. The others are padding.
        variable: The first column of the variable it belongs to; a factor has several.
        lag: How many waves back it was measured: 0 for current and baseline columns.
        treatment: Whether it is a treatment, whose effect must not be shrunk away.
        waves: An upper bound on the number of distinct lags, shared by models that compile as one.
        distant: For each variable that is measured repeatedly, its columns in the distant past: two
            or more waves before the response, and not its latest. They would overfit if each had a
            free slope, so a prior should shrink them towards a slope that they share.
        response: The centre and scale that standardised the response.
        borrowed: For a binary response in a long study, the probit slopes that the other waves
            suggest. A prior may centre on them.
        previous: For a continuous response in a long study, its own latest column, if it has one.
            The noise may vary with it.
    """

    present: Bool[np.ndarray, " column"]
    variable: Int[np.ndarray, " column"]
    lag: Int[np.ndarray, " column"]
    treatment: Bool[np.ndarray, " column"]
    waves: int
    distant: Bool[np.ndarray, "series column"] | None = None
    response: tuple[float, float] = 0.0, 1.0
    borrowed: Float[np.ndarray, " column"] | None = None
    previous: Bool[np.ndarray, " column"] | None = None

    @property
    def distant_means(self) -> Float[np.ndarray, "series column"]:
        """The weights that average each variable's distant columns that are present."""
        none = np.zeros((0, len(self.present)), bool)
        members = (none if self.distant is None else self.distant) & self.present
        return members / np.maximum(members.sum(axis=1, keepdims=True), 1)


class Conditional(Protocol):
    """The distribution of the response in each row, given one posterior draw.

    That of a continuous response also has a `scale`, its standard deviation, and may say that it is
    `whole`: that its values are whole numbers in the user's units.
    """

    @property
    def mean(self) -> Float[Array, " row"]:
        """The conditional mean."""

    def log_density(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """The log-density, or log-probability, of `y`."""

    def sample(self, uniform: Float[Array, " row"]) -> Float[Array, " row"]:
        """A draw from supplied noise. The same noise gives the same draw."""


def unstandardise(conditional: Conditional, y: Array, centre: Array, scale: Array) -> Array:
    """A standardised response on its own scale, where a count is whole to the last digit."""
    value = centre + scale * y
    return value.round() if getattr(conditional, "whole", False) else value


def response_density(conditional: Conditional, y: Array, lived: Any) -> Float[Array, " row"]:
    """The log-density of the response; for a model that uses it, with the exact time of death."""
    timed = getattr(conditional, "timed_log_density", None)
    return conditional.log_density(y) if timed is None else timed(y, lived)


class Model(Kernel, Protocol):
    """A Markov kernel for one conditional model, and the model as a function of one draw.

    `step` gets the data as an argument and keeps nothing computed from them, since they may change
    between sweeps.
    """

    def init(self, data: Regression, columns: Columns) -> Any:
        """The first state, with the prior's constants in it. It gets NumPy arrays."""

    def conditional(self, draw: Any, x: Predictors) -> Conditional:
        """The response's distribution at `x`."""


@runtime_checkable
class Learner(Protocol):
    """A specification that can model any variable of a cohort.

    It may have a `formula` for its predictors, be `pooled` over the waves, and be `timed`: a model of
    survival that uses the times of death.
    """

    def model(self, family: Family) -> Model:
        """The kernel for a continuous (`"gaussian"`) or binary (`"probit"`) response."""
