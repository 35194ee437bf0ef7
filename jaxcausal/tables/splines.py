"""The bases `ns`, `bs` and `poly` of a formula, which are those of R's functions of these names.

Each is placed once on the data, in NumPy, and is then a piecewise polynomial that JAX evaluates. So it
holds for imputed and simulated values too, and new knots compile nothing.
"""

from collections.abc import Callable
from math import factorial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.interpolate import BSpline

type Derivatives = Callable[[float, int], Float[np.ndarray, " column"]]
"""The derivatives of some order of a basis's columns, just right of a point."""


class Basis(NamedTuple):
    """Columns that are polynomials before the first knot, and from each knot on.

    Attributes:
        knots: The two boundary knots, with any others between them.
        coefficients: Those of the powers of (x - the piece's knot) / (the boundary's width).
    """

    knots: Float[Any, " knot"]
    coefficients: Float[Any, "piece power column"]

    def __call__(self, x: Float[Any, " row"], xp: Any = jnp) -> Float[Any, "column row"]:
        """The columns at these values."""
        origin, own = self.knots[0], self.coefficients[0][..., None]
        for k in range(len(self.knots)):
            beyond = x >= self.knots[k]
            origin = xp.where(beyond, self.knots[k], origin)
            own = xp.where(beyond, self.coefficients[k + 1][..., None], own)
        distance, total = (x - origin) / (self.knots[-1] - self.knots[0]), own[-1]
        for power in reversed(range(len(own) - 1)):
            total = total * distance + own[power]
        return total


def place_knots(
    values: Float[np.ndarray, " row"], inner: int, boundary: tuple[float, ...] = ()
) -> Float[np.ndarray, " knot"]:
    """The boundary, by default the values' range, and `inner` knots at quantiles of those within it.

    Where ties would make knots coincide, they are at quantiles of the distinct values.
    """
    low, high = boundary or ((values.min(), values.max()) if len(values) else (0.0, 0.0))
    high = high if high > low else low + max(abs(low), 1.0)
    inside, shares = values[(low <= values) & (values <= high)], np.linspace(0, 1, inner + 2)[1:-1]
    if len(inside):
        knots = np.r_[low, np.quantile(inside, shares), high]
        if np.all(np.diff(knots) > 0):
            return knots
    return np.r_[low, np.quantile(np.unique(np.r_[low, inside, high]), shares), high]


def b_spline(knots: Float[np.ndarray, " knot"], degree: int) -> Basis:
    """The B-splines but the first. Beyond the boundary their polynomials go on."""
    splines = _b_splines(knots, degree)
    return _piecewise(knots, degree, lambda at, order: splines(at, order)[1:])


def natural_spline(knots: Float[np.ndarray, " knot"]) -> Basis:
    """The combinations of cubic B-splines that are straight at the boundary, and beyond it."""
    splines = _b_splines(knots, 3)
    straight = np.linalg.qr(splines([0, 1], 2)[:, 1:].T, "complete")[0][:, 2:]
    basis = _piecewise(knots, 3, lambda at, order: splines(at, order)[1:] @ straight)
    basis.coefficients[[0, -1], 2:] = 0
    return basis


def polynomial(values: Float[np.ndarray, " row"], degree: int) -> Basis:
    """The polynomials that are orthonormal over the values, and orthogonal to a constant."""
    knots = place_knots(values, 0)
    points = (values - knots[0]) / np.ptp(knots)
    if len(np.unique(points)) <= degree:
        points = np.linspace(0, 1, degree + 1)
    middle = points.mean()
    upper = np.linalg.qr(np.vander(points - middle, degree + 1, increasing=True), "r")
    powers = (np.linalg.inv(upper) * np.sign(np.diag(upper)))[:, 1:]
    series = np.polynomial.polynomial
    return _piecewise(
        knots, degree, lambda at, order: series.polyval(at - middle, series.polyder(powers, order))
    )


def _b_splines(knots: np.ndarray, degree: int) -> BSpline:
    """All the B-splines, on a scale where the boundary is 0 and 1."""
    repeated = np.pad((knots - knots[0]) / np.ptp(knots), degree, "edge")
    return BSpline(repeated, np.eye(len(repeated) - degree - 1), degree)


def _piecewise(knots: np.ndarray, degree: int, derivatives: Derivatives) -> Basis:
    """Each piece as its Taylor series, from derivatives on a scale where the boundary is 0 and 1."""
    origins = np.r_[0, (knots - knots[0]) / np.ptp(knots)]
    series = [[derivatives(at, k) / factorial(k) for k in range(degree + 1)] for at in origins]
    return Basis(knots, np.array(series))
