"""The model's parameters, and the courses over time that they give to everyone.

The hazard of death is h_0(t) exp(x·γ) until indication. In the jth period from then on it is multiplied by

    exp(κ + a·α) (1 + (e^λ - 1) r^j) / (1 + (e^λ - 1) c),

and by a further e^τ if the person is treated. Here a holds the terms whose ratios change at indication.
The spell λ fades by the factor r a period, and c is the mean of r^j over the horizon. So e^κ is the mean
hazard ratio of indication over the horizon.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcausal.survival import Departure, Hazard, SplineHazard, SplinePrior


class Linear(NamedTuple):
    """A linear predictor's value at the terms' means, and its slopes."""

    level: Any
    slopes: Any

    def __call__(self, centred: Float[Any, "term row"]) -> Float[Any, "... row"]:
        """The linear predictor of each row, given its centred terms."""
        return self.level[..., None] + self.slopes @ centred


class Spell(NamedTuple):
    """The log hazard ratio λ of indication's first period to its late ones, and the time that the
    excess takes to fall to 1/e, in the user's units."""

    size: Float[Any, "*draw"]
    time: Float[Any, "*draw"]


class Outcome(NamedTuple):
    """The hazard of death before indication, and what indication and treatment do to it.

    Attributes:
        after: How each term of `after=` changes the log hazard ratio of indication.
    """

    hazard: Hazard
    kappa: Any
    tau: Any
    after: Float[Any, "*draw term"]
    departure: Departure | None
    spell: Spell | None


class Parameters(NamedTuple):
    """One draw of the model's parameters, or several. `outcome` is None if deaths are not modelled."""

    indication: Linear
    trend: Float[Any, "*draw column"]
    rho: Any
    assignment: Linear
    outcome: Outcome | None


class Clock(NamedTuple):
    """The periods, with one more for the end of the last.

    Attributes:
        log_times: The log of when each period begins, in the hazard's own unit.
        cells: The cell of the spline's grid that holds each of those times.
        trend: The columns of the trend in the probit of a signal.
        step, horizon: In the user's units.
        spline: The prior of the baseline hazard's departure from Weibull, if it has one.
    """

    log_times: Float[Any, " period"]
    cells: Int[Any, " period"]
    trend: Float[Any, "column period"]
    step: Any
    horizon: Any
    spline: SplinePrior | None


class Mortality(NamedTuple):
    """One draw's baseline hazard, and the hazard ratio `lasting` + `passing` · r^j of indication.

    Attributes:
        cumulative: The cumulative baseline hazard at the beginning of each period.
        decay: -log r, or None if there is no spell.
    """

    shape: Array
    spline: SplineHazard | None
    cumulative: Float[Array, " period"]
    lasting: Array
    passing: Array
    decay: Array | None

    @classmethod
    def of(cls, outcome: Outcome, clock: Clock) -> Self:
        """The courses under one draw."""
        shape, spline, decay = outcome.hazard.shape, None, None
        if clock.spline is not None and outcome.departure is not None:
            spline = clock.spline.hazard(shape, outcome.departure.weights)
        lasting, passing = jnp.exp(outcome.kappa), jnp.zeros_like(outcome.kappa)
        if outcome.spell is not None:
            decay, excess = clock.step / outcome.spell.time, jnp.expm1(outcome.spell.size)
            periods = jnp.maximum(clock.horizon / clock.step, 1)
            lasting /= 1 + excess * mean_discount(decay, periods)
            passing = lasting * excess
        self = cls(shape, spline, clock.log_times, lasting, passing, decay)
        cumulative = self.cumulative_at(clock.log_times[1:], clock.cells[1:])
        return self._replace(cumulative=jnp.pad(cumulative, (1, 0)))

    def cumulative_at(self, log_time: Array, cell: Int[Any, " time"]) -> Array:
        """The cumulative baseline hazard at some times."""
        if self.spline is None:
            return jnp.exp(self.shape * log_time)
        return self.spline.cumulative_hazard(log_time, 0, cell)

    def log_hazard(self, log_time: Array, cell: Int[Any, " time"]) -> Array:
        """The log of the baseline hazard at some times, which lie in these cells of the spline's grid."""
        if self.spline is None:
            return jnp.log(self.shape) + (self.shape - 1) * log_time
        return self.spline.log_hazard(log_time, 0, cell)

    def ratio(self, periods: Array) -> Array:
        """The hazard ratio of indication, so many periods after it."""
        if self.decay is None:
            return self.lasting
        return self.lasting + self.passing * jnp.exp(-self.decay * periods)


class Courses(NamedTuple):
    """A draw, with its trend in each period and, if deaths are modelled, its `mortality`."""

    parameters: Parameters
    trend: Float[Array, " period"] | None
    mortality: Mortality | None

    @classmethod
    def of(cls, parameters: Parameters, clock: Clock) -> Self:
        """The courses under one draw."""
        trend = parameters.trend @ clock.trend if len(clock.trend) else None
        outcome = parameters.outcome
        return cls(parameters, trend, None if outcome is None else Mortality.of(outcome, clock))


def mean_discount(decay: Array, periods: Any) -> Array:
    """The mean of r^j for j from 0 up to so many periods, where r = exp(-decay)."""
    return jnp.expm1(-decay * periods) / (periods * jnp.expm1(-decay))
