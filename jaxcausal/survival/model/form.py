"""The whole hazard of a fit, with its strata, its flexible baseline and its changing effects.

For a row in stratum s, with centred terms x and times in units of the typical time,

    log h(t) = level_s + (shape_s - 1) log t + f_s(log t) + Σ_j (slope_j + g_j(log t)) x_j.

The departures f and the changes g are splines. Without them the hazard is a Weibull's.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcausal.sampling.coefficients import Start
from jaxcausal.survival.model.hazard import Hazard, HazardPrior
from jaxcausal.survival.model.likelihood import Intervals
from jaxcausal.survival.model.smooth import ChangePrior, Departure, SplinePrior, tilted
from jaxcausal.survival.model.specials import Strata
from jaxcausal.survival.model.spline import SplineHazard, grid_cells
from jaxcausal.tables.followup.terms import Terms

LOG_OF_ZERO = -1e15


class HazardDraw(NamedTuple):
    """One draw of all of a hazard's parameters, or several. With strata, each has its own baseline."""

    weibull: Hazard
    departure: Departure | None = None
    changes: Float[Any, "*draw change"] | None = None


class Curves(NamedTuple):
    """The different courses over time that some rows' hazards take, apart from a constant factor.

    Attributes:
        member: Each curve's stratum, as indicators.
        varying: For each weight of a changing effect, its centred term's value on the curve.
        of_row: Each row's curve.
    """

    member: Float[Any, "stratum curve"]
    varying: Float[Any, "change curve"]
    of_row: Int[Any, " row"]


class HazardDesign(NamedTuple):
    """Some rows' centred terms, their strata as indicators, and with a spline their curves."""

    centred: Float[Any, "term row"]
    member: Float[Any, "stratum row"] | None
    curves: Curves | None


class Exposure(NamedTuple):
    """Some rows' intervals, and with a spline the grid cells of their starts and stops."""

    rows: Intervals
    cells: Int[Any, "2 row"] | None


class RowHazards(NamedTuple):
    """The hazard of each of some rows, under one draw: a Weibull of scale 1, or a spline, times e^η."""

    eta: Float[Array, " row"]
    shape: Float[Array, "*row"]
    spline: SplineHazard | None
    curve: Int[Array, " row"] | int

    def log_likelihood(self, exposure: Exposure) -> Float[Array, " row"]:
        """Each row's log-likelihood."""
        if self.spline is None:
            return exposure.rows.log_likelihood(self.shape, self.eta)
        return self.spline.log_likelihood(exposure.rows, self.eta, self.curve, exposure.cells)

    def log_hazard(self, log_time: Float[Any, "... #row"]) -> Float[Array, "... row"]:
        """The log of the hazard at some times."""
        if self.spline is None:
            return self.eta + jnp.log(self.shape) + (self.shape - 1) * log_time
        return self.eta + self.spline.log_hazard(log_time, self.curve)

    def accumulated(self, log_start: Any, log_stop: Any) -> Float[Array, "... row"]:
        """The hazard's integral between two times, which is 0 unless the second is later."""
        if self.spline is None:
            share = -jnp.expm1(self.shape * (log_start - log_stop))
            baseline = jnp.exp(self.shape * log_stop) * share
        else:
            before, after = (
                self.spline.cumulative_hazard(own, self.curve) for own in (log_start, log_stop)
            )
            baseline = after - before
        return jnp.where(log_stop > log_start, baseline, 0) * jnp.exp(self.eta)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class HazardForm:
    """A hazard's terms and strata, and the priors of its parts. Changing effects need a `spline`."""

    terms: Terms
    prior: HazardPrior
    strata: Strata | None = field(default=None, metadata={"static": True})
    spline: SplinePrior | None = None
    changes: ChangePrior | None = None

    def sample(self) -> HazardDraw:
        """The parameters, inside a NumPyro model."""
        return HazardDraw(
            self.prior.sample(),
            None if self.spline is None else self.spline.sample(),
            None if self.changes is None else self.changes.sample(),
        )

    def start(self) -> Start:
        """Where the parameters start."""
        parts = self.prior, self.spline, self.changes
        return {k: v for part in parts if part is not None for k, v in part.start().items()}

    def log_time(self, times: Any) -> np.ndarray:
        """The logs of times in units of the typical one. That of 0 is finite."""
        scaled = np.asarray(times, float) / self.prior.time
        return np.log(scaled, out=np.full(scaled.shape, LOG_OF_ZERO), where=scaled > 0)

    def exposure(self, rows: Intervals) -> Exposure:
        """Intervals of NumPy arrays, placed on the spline's grid."""
        if self.spline is None:
            return Exposure(rows, None)
        ends = np.stack([rows.log_stop + rows.log_ratio, rows.log_stop])
        return Exposure(rows, grid_cells(self.spline.log_times, ends, np))

    def member(self, values: Float[Any, "variable row"]) -> Float[Any, "stratum row"]:
        """Each row's stratum, as indicators. Without strata there is one."""
        return np.ones((1, values.shape[1])) if self.strata is None else self.strata(values)

    def design(self, values: Float[Any, "variable row"], terms: Any = None) -> HazardDesign:
        """The design of rows with these values. It is of NumPy arrays if they and their `terms` are."""
        centred = self.prior.slopes.centred(self.terms(values) if terms is None else terms)
        member, curves = self.member(values), None
        if self.changes is not None:
            varying = centred[np.array(self.changes.terms)]
            curves = Curves(member, varying, np.arange(values.shape[1], dtype=np.int32))
        elif self.spline is not None:
            stratum = member.argmax(axis=0).astype(np.int32)
            curves = Curves(np.eye(len(member)), np.zeros((0, len(member))), stratum)
        return HazardDesign(centred, None if self.strata is None else member, curves)

    def hazards(self, draw: HazardDraw, design: HazardDesign) -> RowHazards:
        """The hazard of each row."""
        slopes, shape, level = draw.weibull
        intercept, row_shape = level - jnp.log(shape), shape
        if design.member is not None:
            intercept, row_shape = intercept @ design.member, shape @ design.member
        eta = intercept + slopes @ design.centred
        if self.spline is None or draw.departure is None or design.curves is None:
            return RowHazards(eta, row_shape, None, 0)
        member, varying, of_row = design.curves
        shapes, tilt = tilted(jnp.atleast_1d(shape), self.spline.log_times)
        departure = member.T @ (tilt + draw.departure.weights @ self.spline.basis)
        if self.changes is not None:
            departure += (varying.T * draw.changes) @ self.changes.basis
        spline = SplineHazard(self.spline.log_times, shapes @ member, departure)
        return RowHazards(eta, row_shape, spline, of_row)
