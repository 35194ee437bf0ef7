"""Fisher information of a Weibull hazard, in the coordinates in which its logarithm is linear.

With s = (1, log t, terms), a row's information is ∫ s sᵀ h(t) dt if it has been observed, and
∫ s sᵀ h(t) S(t)/S(start) dt if it is yet to come. Either is the row's expected events times s̄ s̄ᵀ,
where s̄ has the mean of log t, plus the variance of log t in that one place. Times are divided by τ.
With strata, the first two entries of s are given for each stratum, and are 0 but for the row's own.

Their sum is equation (6) of Reinikainen and Karvanen (2022). In their coordinates, with the shape and
the scale, the observed information can be indefinite; in these it cannot.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcausal.survival.model.likelihood import Intervals

_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_Y = (_ROOTS + 1) / 2
# log t is singular at both ends of a long row, so the nodes are drawn towards them.
_NODES, _WEIGHTS = _Y**2 * (3 - 2 * _Y), _WEIGHTS * 3 * _Y * (1 - _Y)


class Moments(NamedTuple):
    """Each row's expected events, and the mean and variance of log t among them."""

    events: Float[Array, " row"]
    mean: Float[Array, " row"]
    variance: Float[Array, " row"]

    def information(
        self,
        terms: Float[Array, "term row"],
        basis: Float[Array, "size size"],
        member: Float[Array, "stratum row"] | None = None,
    ) -> Float[Array, "entry row"]:
        """The lower triangle of each row's information, for the features `basis` · s."""
        s, timing = (basis @ own for own in self._features(terms, member))
        pairs = zip(*np.tril_indices(len(basis)), strict=True)
        return jnp.stack(
            [self.events * (s[i] * s[j] + timing[i] * timing[j] * self.variance) for i, j in pairs]
        )

    def total(
        self, terms: Float[Array, "term row"], member: Float[Array, "stratum row"] | None = None
    ) -> Float[Array, "size size"]:
        """The information of all the rows, whose strata `member` gives as indicators."""
        s, timing = self._features(terms, member)
        return (s * self.events) @ s.T + jnp.diag(
            jnp.sum(timing * self.events * self.variance, axis=1)
        )

    def _features(self, terms: Array, member: Array | None) -> tuple[Array, Array]:
        """Each row's s̄, and the indicator of where log t is in it."""
        own = jnp.ones((1, 1)) if member is None else member
        level = jnp.broadcast_to(own, (len(own), len(self.mean)))
        timing = jnp.pad(own, ((len(own), len(terms)), (0, 0)))
        return jnp.vstack([level, level * self.mean, terms]), timing


def observed_moments(rows: Intervals, shape: Array, eta: Array) -> Moments:
    """What the observed Fisher information needs of rows that have been followed.

    The information is ∫ s sᵀ h(t) dt over each row, with s = (1, log t, terms). Under the weight h,
    shape · log t is a truncated exponential, so its moments have closed forms.

    Args:
        rows: The intervals of follow-up.
        shape: The Weibull shape.
        eta: The linear predictor of each row.

    Returns:
        Each row's expected `events`, and the `mean` and `variance` of log t among them. Their
        `total(terms)` is the information matrix of all the rows.

    Example:
        past = jc.survival.observed_moments(rows, 1.5, jnp.full(2, -2.0))
        information = past.total(jnp.array([[-1.0, 1.0]]))
    """
    width = jnp.maximum(-shape * rows.log_ratio, 1e-7)
    ratio = width / jnp.expm1(width)
    variance = jnp.maximum(1 - ratio * (ratio + width), 0)
    return Moments(
        rows.cumulative_hazard(shape, eta), rows.log_stop + (ratio - 1) / shape, variance / shape**2
    )


def expected_moments(rows: Intervals, shape: Array, eta: Array) -> Moments:
    """What the expected Fisher information needs of rows that are yet to be followed.

    The information is ∫ s sᵀ h(t) S(t)/S(start) dt over each row, with s = (1, log t, terms). It is
    found by quadrature over the chance of the event.

    Args:
        rows: The intervals of follow-up.
        shape: The Weibull shape.
        eta: The linear predictor of each row.

    Returns:
        Each row's chance of the event as `events`, and the `mean` and `variance` of log t if it
        happens. Their `total(terms)` is the information matrix of all the rows.

    Example:
        print(jc.survival.expected_moments(rows, 1.5, jnp.full(2, -2.0)).events)
    """
    cumulative = rows.cumulative_hazard(shape, eta)
    chance = -jnp.expm1(-cumulative)
    share = -jnp.log1p(-chance * _NODES[:, None]) / jnp.maximum(cumulative, 1e-300)
    hazard_before = jnp.exp(shape * rows.log_ratio)
    log_relative_time = (
        jnp.log(jnp.maximum(hazard_before + (1 - hazard_before) * share, 1e-300)) / shape
    )
    mean = jnp.sum(_WEIGHTS[:, None] * log_relative_time, axis=0)
    return Moments(
        chance,
        rows.log_stop + mean,
        jnp.sum(_WEIGHTS[:, None] * (log_relative_time - mean) ** 2, axis=0),
    )


def unpack(entries: Float[Any, "... entry"]) -> Float[Any, "... size size"]:
    """Symmetric matrices from their lower triangles."""
    index = np.arange(int(np.sqrt(2 * entries.shape[-1])))
    low, high = np.minimum.outer(index, index), np.maximum.outer(index, index)
    return entries[..., high * (high + 1) // 2 + low]


def d_criterion(entries: Float[Any, "... entry"], targets: int, xp: Any = jnp) -> Float[Any, "..."]:
    """The determinant of the last parameters' covariance, given the information about all of them.

    This is D_β in equation (7) of Reinikainen and Karvanen (2022). It is the product of the last
    pivots' reciprocals, since the first pivots make the other parameters' determinant.

    Args:
        entries: The lower triangle of the information matrix, row by row, along the last axis.
        targets: How many of the last parameters matter.
        xp: The array library to compute with: `jax.numpy` or NumPy.

    Returns:
        One determinant for each matrix.

    Example:
        jc.survival.d_criterion(information[np.tril_indices(3)], targets=1)
    """
    matrix = xp.moveaxis(unpack(entries), (-2, -1), (0, 1))
    value = xp.ones(entries.shape[:-1], entries.dtype)
    while len(matrix):
        value /= matrix[0, 0] if len(matrix) <= targets else 1
        matrix = matrix[1:, 1:] - matrix[1:, :1] * matrix[:1, 1:] / matrix[0, 0]
    return value
