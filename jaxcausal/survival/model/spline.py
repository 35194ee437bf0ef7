"""The likelihood of a flexible hazard: a Weibull one, times a smooth departure from it.

    h(t) = a t^(a - 1) exp(η + f(log t))

The departure f is given at a fine grid of times. It is linear in log t between them and after the last,
and constant before the first. So the hazard is a Weibull's within each cell of the grid, and its integral
is exact. The integral up to each grid time is found once, and a row costs two look-ups.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxcausal.survival.model.likelihood import Intervals


class SplineHazard(NamedTuple):
    """One or more baseline hazards a t^(a - 1) exp(f(log t)), on one grid of times.

    The methods take `curve`, the number of each time's hazard, if there are several.

    Attributes:
        log_times: The logs of the grid's times, in increasing order.
        shape: The Weibull shape a: one number, or one for each curve.
        departure: f at the grid's times, of the shape (grid,) or (curve, grid).

    Example:
        log_times = np.log(np.array([0.5, 1.0, 2.0, 4.0]))
        bathtub = jc.survival.SplineHazard(log_times, 1.0, np.array([0.8, 0.0, -0.2, 0.9]))
    """

    log_times: Float[Any, " grid"]
    shape: Float[Any, "*curve"]
    departure: Float[Any, "*curve grid"]

    def log_hazard(self, log_time: ArrayLike, curve: ArrayLike = 0, cell: Any = None) -> Array:
        """The log of the hazard.

        Args:
            log_time: The logs of some times.
            curve: Which hazard each is of.
            cell: `grid_cells(log_times, log_time)`, if that is known already.

        Returns:
            One value for each time.

        Example:
            bathtub.log_hazard(np.log(3.0))
        """
        height, slope, _, distance = self._look_up(log_time, curve, cell)
        return height + slope * distance - log_time

    def cumulative_hazard(
        self, log_time: ArrayLike, curve: ArrayLike = 0, cell: Any = None
    ) -> Array:
        """The hazard's integral from 0.

        Args:
            log_time: The logs of some times. For a time of 0, give a very negative number.
            curve: Which hazard each is of.
            cell: `grid_cells(log_times, log_time)`, if that is known already.

        Returns:
            One value for each time.

        Example:
            bathtub.cumulative_hazard(np.log(3.0))
        """
        height, slope, before, distance = self._look_up(log_time, curve, cell)
        return before + jnp.exp(height) * _integral(slope, distance)

    def log_likelihood(
        self, rows: Intervals, eta: ArrayLike, curve: ArrayLike = 0, cells: Any = None
    ) -> Array:
        """The log-likelihood of each row: event · (log h(stop) + η) - e^η (H(stop) - H(start)).

        Args:
            rows: The intervals.
            eta: The linear predictor of each row.
            curve: Which hazard each row has.
            cells: The grid cells of the rows' starts and of their stops, if they are known already.

        Returns:
            One value for each row.

        Example:
            bathtub.log_likelihood(rows, -2.0)
        """
        first, last = (None, None) if cells is None else cells
        at_start = self.cumulative_hazard(rows.log_stop + rows.log_ratio, curve, first)
        at_stop = self.cumulative_hazard(rows.log_stop, curve, last)
        log_hazard = self.log_hazard(rows.log_stop, curve, last) + eta
        return rows.event * log_hazard - jnp.exp(eta) * (at_stop - at_start)

    def _look_up(self, log_time: Any, curve: Any, cell: Any) -> tuple[Array, Array, Array, Array]:
        """log(t h(t)) at the grid time that anchors each cell, its slope, H there, and the way from it."""
        grid, shape = jnp.asarray(self.log_times), jnp.reshape(self.shape, (-1, 1))
        heights = jnp.log(shape) + shape * grid + jnp.atleast_2d(self.departure)
        shape, widths = jnp.broadcast_to(shape, (len(heights), 1)), jnp.diff(grid)
        slopes = jnp.diff(heights) / widths
        first = jnp.exp(heights[:, :1]) / shape
        within = jnp.exp(heights[:, :-2]) * _integral(slopes[:, :-1], widths[:-1])
        totals = jnp.hstack([first, within]) @ jnp.tri(len(widths), dtype=heights.dtype).T
        # Cell 0 lies before the grid, and shares its anchor with cell 1.
        table = jnp.stack(
            [
                jnp.hstack([heights[:, :1], heights[:, :-1]]),
                jnp.hstack([shape, slopes]),
                jnp.hstack([first, totals]),
            ],
            axis=-1,
        )
        cell = grid_cells(grid, log_time) if cell is None else cell
        found = table.reshape(-1, 3)[curve * len(grid) + cell]
        distance = log_time - grid[jnp.maximum(cell - 1, 0)]
        return found[..., 0], found[..., 1], found[..., 2], distance


def grid_cells(log_times: Float[Any, " grid"], log_time: Any, xp: Any = jnp) -> Int[Any, "..."]:
    """Find the cell of a `SplineHazard`'s grid that holds each time. A sampler need do so only once.

    Args:
        log_times: The logs of the grid's times.
        log_time: The logs of the times to place.
        xp: The array library to compute with: `jax.numpy` or NumPy.

    Returns:
        0 up to the first grid time, k from the kth to the next, and the last cell beyond the grid.

    Example:
        jc.survival.grid_cells(log_times, np.log(3.0))
    """
    return xp.searchsorted(log_times[:-1], log_time).astype(xp.int32)


def _integral(slope: Array, distance: Array) -> Array:
    """The integral of exp(slope · u) from 0 to the distance, with a finite gradient at a slope of 0."""
    product = slope * distance
    flat = jnp.abs(product) < 1e-4
    small = jnp.where(flat, product, 0)
    series = distance * (1 + small / 2 + small**2 / 6)
    return jnp.where(flat, series, jnp.expm1(product) / jnp.where(flat, 1, slope))


def spline_log_likelihood(
    shape: ArrayLike,
    scale: ArrayLike,
    eta: ArrayLike,
    start: ArrayLike,
    stop: ArrayLike,
    event: ArrayLike,
    *,
    times: ArrayLike,
    departure: ArrayLike,
) -> Array:
    """The log-likelihood of each row (start, stop] under a flexible proportional hazard.

    With shape a, scale b and linear predictor η, the hazard is (a/b) (t/b)^(a - 1) exp(η + f(t)). The
    departure f is linear in log t between the given times and after them, and constant before them.
    Where it is 0, this is `weibull_log_likelihood`. `SplinePrior` gives a smooth one.

    Args:
        shape: The Weibull shape, one number.
        scale: The Weibull scale, one number in the units of time.
        eta: The linear predictor of each row.
        start, stop: The ends of each row.
        event: 1 if the row ends with the event, and otherwise 0.
        times: Two or more positive times, in increasing order.
        departure: The value of f at each of them.

    Returns:
        One value for each row.

    Example:
        bend = {"times": np.array([1.0, 2.0, 4.0]), "departure": np.array([0.5, 0.0, 0.5])}
        jc.survival.spline_log_likelihood(1.5, 10.0, 0.3, start, stop, event, **bend)
    """
    shape, scale, eta, start, stop, event, times, departure = (
        1.0 * jnp.asarray(a) for a in (shape, scale, eta, start, stop, event, times, departure)
    )
    rows = Intervals.of(start, stop, event)
    rows = rows._replace(log_stop=rows.log_stop - jnp.log(scale))
    hazard = SplineHazard(jnp.log(times / scale), shape, departure)
    return hazard.log_likelihood(rows, eta) - event * jnp.log(scale)
