"""Priors of smooth functions of log time: a baseline's departure from Weibull, and changing effects.

Both are natural cubic splines with knots at quantiles of the events' times, held as their values on the
grid of a `SplineHazard`. Their columns are orthonormal over the events, and orthogonal to what the rest
of the model describes. Since the information about a log hazard is a sum over events, the data then
inform each column's weight separately, with a precision of about the number of events.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float
from numpyro import distributions as dist

from jaxcausal.sampling.coefficients import Start
from jaxcausal.survival.model.spline import SplineHazard
from jaxcausal.tables.errors import DataError
from jaxcausal.tables.splines import natural_spline, place_knots

KNOTS, CELLS = 12, 4
"""The departure's knots at most, and the grid's cells from each to the next."""

TYPICAL_SIZE, SIZE_WIDTH = 0.01, 2.5
CHANGE_WIDTH = 1.0
LEAST_SHAPE = 0.2
_FEWEST_TIMES, _FIRST_SIZE = 5, 0.3


class Departure(NamedTuple):
    """One draw of a baseline's departure from Weibull, or several, as `SplinePrior.sample` gives it.

    Attributes:
        weights: The weight of each of the prior's columns.
        size: The scale of the weights' prior.

    Example:
        departure = jc.survival.Departure(weights=np.array([0.2, -0.1]), size=0.3)
    """

    weights: Float[Any, "... column"]
    size: Float[Any, "..."]


class SplinePrior(NamedTuple):
    """The prior of a hazard's smooth departure from Weibull, for use in a NumPyro model.

    The departure's slope in log time changes by a normal amount from each knot to the next. Its root
    mean square over the events has the scale `size`, which is LogNormal(log 0.01, 2.5²). So the hazard
    stays close to a Weibull unless the data say otherwise, and is then free. `of` makes the prior.

    Attributes:
        log_times: The grid, as `SplineHazard` takes it. Its first cell lies before the first event.
        basis: The columns' values on the grid. They hold no constant, and no slope in log time.
        spread: Each column's prior standard deviation, for a size of 1.
        events: The number of events, or that in each stratum. It tunes sampling, and not the prior.

    Example:
        smooth = jc.survival.SplinePrior.of(followup.stop[followup.event] / prior.time)
    """

    log_times: Float[Any, " grid"]
    basis: Float[Any, "column grid"]
    spread: Float[Any, " column"]
    events: Float[Any, "*stratum"]

    @classmethod
    def of(cls, times: Float[np.ndarray, " event"], events: Any = None) -> Self:
        """Place the knots and the grid at quantiles of the events' times.

        Args:
            times: When the events happened, in the units that the hazard will use.
            events: For a departure in each of several strata, the number of events in each.

        Returns:
            The prior.

        Example:
            jc.survival.SplinePrior.of(np.array([0.2, 0.5, 0.9, 1.4, 2.0, 3.1]))
        """
        if (distinct := len(np.unique(times))) < _FEWEST_TIMES:
            raise DataError(
                f"The events are at only {distinct} different times, and a hazard that is a spline in "
                f"time needs {_FEWEST_TIMES}. Use the Weibull baseline, with no time_varying() term."
            )
        logs = np.log(times)
        # With a knot to each of some rounded times, the hazard could spike at every one.
        count = min(KNOTS, (distinct + 1) // 2)
        knots = place_knots(logs, count - 2)
        grid = np.interp(np.arange((count - 1) * CELLS + 1) / CELLS, range(count), knots)
        columns = np.vstack([grid, natural_spline(knots)(grid, np)[:-1]])
        columns = _orthonormal(columns, grid, logs)[1:]
        # Cells are as short as events are dense, so the slope may change fastest where they are.
        bends = np.diff(np.diff(columns) / np.diff(grid))
        roughness, axes = np.linalg.eigh(bends @ bends.T)
        spread = np.sqrt(1 / roughness / np.sum(1 / roughness))
        counts = np.asarray(len(times) if events is None else events, float)
        # The departure goes on straight before the first event, where a hazard may still be rising.
        basis = axes.T @ columns
        earlier = basis[:, 0] - CELLS * (basis[:, 1] - basis[:, 0])
        return cls(np.r_[2 * knots[0] - knots[1], grid], np.c_[earlier, basis], spread, counts)

    def sample(self) -> Departure:
        """Sample the departure, inside a NumPyro model.

        Each weight is sampled in units of its posterior standard deviation given the size, as the
        number of events implies it. So there is no funnel, whether the data or the prior decide.

        Returns:
            Its `weights` and their `size`. On the grid it is `weights @ basis`.

        Example:
            departure = numpyro.handlers.seed(smooth.sample, 0)().weights @ smooth.basis
        """
        size_prior = dist.LogNormal(np.log(TYPICAL_SIZE), SIZE_WIDTH).expand(jnp.shape(self.events))
        size = numpyro.sample("departure_size", size_prior.to_event())
        prior_sd = size[..., None] * self.spread
        narrowing = jnp.sqrt(1 + prior_sd**2 * jnp.expand_dims(self.events, -1))
        scaled = numpyro.sample("departure", dist.Normal(0, narrowing).to_event())
        return Departure(scaled * prior_sd / narrowing, size)

    def hazard(self, shape: Any, weights: Float[Any, " column"]) -> SplineHazard:
        """One draw's baseline hazard, to be multiplied by the exponential of `Hazard.eta`.

        Args:
            shape: The shape of the Weibull that it bends around.
            weights: The departure's weights.

        Returns:
            The hazard, on this prior's grid.

        Example:
            smooth.hazard(1.5, np.zeros(len(smooth.spread))).cumulative_hazard(np.log(2.0))
        """
        shapes, tilt = tilted(jnp.atleast_1d(shape), self.log_times)
        return SplineHazard(self.log_times, shapes[0], tilt[0] + weights @ self.basis)

    def start(self) -> Start:
        """Where a sampler starts: at the Weibull, with room to leave it.

        Returns:
            For each site, its unconstrained value and a guess of its spread.

        Example:
            print(smooth.start())
        """
        strata = np.shape(self.events)
        return {
            "departure_size": (np.full(strata, np.log(_FIRST_SIZE)), 1.0),
            "departure": (np.zeros((*strata, len(self.spread))), 1.0),
        }


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ChangePrior:
    """The prior of how some terms' log hazard ratios differ, over time, from their means over events.

    Attributes:
        terms: The term that each weight belongs to.
        basis: What each weight adds to that term's log hazard ratio, on the grid.
        spread: Each weight's prior standard deviation.
    """

    terms: tuple[int, ...] = field(metadata={"static": True})
    basis: Float[Any, "change grid"]
    spread: Float[Any, " change"]

    @classmethod
    def of(
        cls,
        varying: Sequence[tuple[int, int]],
        term_sds: Float[np.ndarray, " term"],
        grid: Float[np.ndarray, " grid"],
        times: Float[np.ndarray, " event"],
    ) -> Self:
        """Splines for the numbered terms, on a `SplinePrior`'s grid. They begin at the first event."""
        logs, terms = np.log(times), [term for term, df in varying for _ in range(df)]
        splines, grid = (natural_spline(place_knots(logs, df - 1)) for _, df in varying), grid[1:]
        basis = np.vstack([_orthonormal(spline(grid, np), grid, logs) for spline in splines])
        return cls(tuple(terms), np.c_[basis[:, 0], basis], CHANGE_WIDTH / term_sds[terms])

    def sample(self) -> Float[Array, " change"]:
        """The weights, inside a NumPyro model."""
        standard = dist.Normal().expand([len(self.terms)]).to_event()
        return self.spread * numpyro.sample("changes", standard)

    def start(self) -> Start:
        """Effects that do not change."""
        return {"changes": (np.zeros(len(self.terms)), 0.4)}


def tilted(
    shape: Float[Array, " stratum"], grid: Float[Any, " grid"]
) -> tuple[Float[Array, " stratum"], Float[Array, "stratum grid"]]:
    """The shapes of the Weibulls that some baselines bend around, and what to add to their departures.

    A departure has no slope in log time, and a Weibull falls more slowly than 1/t. But a hazard may fall
    faster, as when survival levels off. So a shape a below c = `LEAST_SHAPE` stands for the power
    2c - c²/a of time in t h(t), which joins a smoothly and takes every lower value.
    """
    kept, low = jnp.maximum(shape, LEAST_SHAPE), jnp.minimum(shape, LEAST_SHAPE) / LEAST_SHAPE
    return kept, jnp.log(low)[:, None] + jnp.outer(LEAST_SHAPE * (1 - 1 / low), grid)


def _orthonormal(
    columns: Float[np.ndarray, "column grid"], grid: np.ndarray, logs: Float[np.ndarray, " event"]
) -> Float[np.ndarray, "column grid"]:
    """The columns, each freed of a constant and of those before it, with a mean square of 1 over events.

    One more event is spread over the grid, so that few or tied events leave no column undetermined.
    """
    place = np.interp(logs, grid, np.arange(len(grid)))
    below = np.minimum(place.astype(int), len(grid) - 2)
    weights = np.bincount(
        np.r_[below, below + 1], np.r_[below + 1 - place, place - below], len(grid)
    )
    root = np.sqrt((weights + 1 / len(grid)) / (len(logs) + 1))
    q, r = np.linalg.qr((np.vstack([np.ones(len(grid)), columns]) * root).T)
    return (q * np.sign(np.diag(r))).T[1:] / root
