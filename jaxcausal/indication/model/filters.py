"""When a latent AR(1) process first gives a signal.

    θ_0 ~ Normal(0, 1),   θ_t = ρ θ_{t-1} + Normal(0, 1),   P(signal in period t) = Φ(θ_t + η_t).

These are equations (5) and (6) of Mozer and Glickman, and the time of the first signal is their (7).
A filter carries the distribution of θ_t given no signal so far, with people along the last axis.
"""

from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, logsumexp
from jax.scipy.stats import norm
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxcausal.runtime.compilation import product

type Method = Literal["exact", "kalman"]

MAX_RHO = 0.98
POINTS = 64
_FAR = 5.0


def require_method(method: str) -> None:
    """Refuse a misspelt method."""
    if method not in ("exact", "kalman"):
        raise ValueError(f'method must be "exact" or "kalman", not {method!r}.')


def _log_cdf(x: Array) -> tuple[Array, Array]:
    """log Φ(x), and its slope φ(x)/Φ(x), by a continued fraction where Φ would underflow."""
    near, far = jnp.maximum(x, -_FAR), -jnp.minimum(x, -_FAR)
    slope = far
    for k in range(24, 0, -1):
        slope = far + k / slope
    tail = erfc(jnp.abs(near) / 2**0.5) / 2
    value = jnp.where(near < 0, jnp.log(jnp.where(near < 0, tail, 1)), jnp.log1p(-tail))
    inside = x > -_FAR
    return (
        jnp.where(inside, value, norm.logpdf(far) - jnp.log(slope)),
        jnp.where(inside, jnp.exp(norm.logpdf(near) - value), slope),
    )


@jax.custom_jvp
def log_cdf(x: Array) -> Array:
    """log Φ(x), with a gradient that is finite however far out x is."""
    return _log_cdf(x)[0]


@log_cdf.defjvp
def _log_cdf_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value, slope = _log_cdf(*primals)
    return value, slope * tangents[0]


class Grid(NamedTuple):
    """The exact filter: a distribution on evenly spaced points, for which the sum is a quadrature."""

    points: Float[Array, "point 1"]
    begin: Float[Array, "point 1"]
    transition: Float[Array, "to point"]

    @classmethod
    def of(cls, rho: Array, points: Float[Any, " point"]) -> Self:
        """Each point's transitions add up to 1, so that a coarse grid cannot make probability."""
        points = jnp.asarray(points, rho.dtype)[:, None]
        begin, moves = -(points**2) / 2, -((points - rho * points.T) ** 2) / 2
        return cls(points, jax.nn.softmax(begin, axis=0), jax.nn.softmax(moves, axis=0))

    def step(self, mass: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The next period's state, and the log-probabilities of a signal and of none in this one."""
        log_mass = jnp.log(mass + np.sqrt(jnp.finfo(mass.dtype).tiny))
        no_signal, signal = (
            log_mass + log_cdf(-self.points - eta),
            log_mass + log_cdf(self.points + eta),
        )
        odds = logsumexp(signal, axis=0) - logsumexp(no_signal, axis=0)
        after = product(self.transition, jax.nn.softmax(no_signal, axis=0))
        return after, jax.nn.log_sigmoid(odds), jax.nn.log_sigmoid(-odds)


class Kalman(NamedTuple):
    """The approximate filter: a normal distribution, whose moments are matched after each period."""

    rho: Array

    @property
    def begin(self) -> Float[Array, "2 1"]:
        """The mean and variance of the latent state before the first period."""
        return jnp.array([[0], [1]], self.rho.dtype)

    def step(self, state: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The next period's state, and the log-probabilities of a signal and of none in this one."""
        mean, variance = state
        shrink = jax.lax.rsqrt(1 + variance)
        z, gain = -(mean + eta) * shrink, variance * shrink
        no_signal, ratio = log_cdf(z), _log_cdf(z)[1]
        variance -= gain**2 * jnp.clip(ratio * (ratio + z), 0, 1)
        after = jnp.stack([self.rho * (mean - gain * ratio), self.rho**2 * variance + 1])
        return after, log_cdf(-z), no_signal

    def lanes(self, fresh: Array, eta: Float[Array, "step lane"]) -> tuple[Array, Array]:
        """The chance that the first signal is in each cell, and after it, starting again where `fresh`."""

        def period(carry: tuple[Array, Array], cell: tuple[Array, Array]) -> tuple[tuple, tuple]:
            state, signal, no_signal = self.step(jnp.where(cell[0], self.begin, carry[0]), cell[1])
            none = jnp.where(cell[0], 0, carry[1])
            return (state, none + no_signal), (jnp.exp(none + signal), jnp.exp(none + no_signal))

        start = jnp.tile(self.begin, eta.shape[1]), jnp.zeros_like(eta[0])
        return jax.lax.scan(jax.checkpoint(period), start, (fresh, eta))[1]


def first_passage(
    eta: ArrayLike, rho: ArrayLike, method: Method = "exact"
) -> Float[Array, "... outcome"]:
    """The distribution of the period in which a latent AR(1) process first gives a signal.

        θ_0 ~ Normal(0, 1),   θ_t = ρ θ_{t-1} + Normal(0, 1),   P(signal in period t) = Φ(θ_t + η_t).

    These are equations (5) to (7) of Mozer and Glickman.

    Args:
        eta: The linear predictor, of shape (..., K).
        rho: The autocorrelation, one number. The exact method gives NaN beyond ±0.98.
        method: "exact" is quadrature on 64 points. "kalman" matches moments, and is an approximation
            that fails as `rho` nears 1.

    Returns:
        Log-probabilities of the shape (..., K + 1): of the first signal in each of the K periods, and
        then of none at all.

    Example:
        print(jnp.exp(jc.indication.first_passage(jnp.array([-1, -0.5, -1.5, 0, -1]), rho=0.8)))
    """
    require_method(method)
    dtype = jnp.result_type(jnp.asarray(eta), rho, float)
    eta, rho = jnp.asarray(eta, dtype), jnp.asarray(rho, dtype)
    if rho.ndim or not eta.ndim:
        raise ValueError(
            "eta needs an axis of periods, and rho must be one number: vmap over more."
        )
    # A bound of 0.98 in single precision is a little above it in double.
    allowed = (jnp.abs(rho) <= MAX_RHO + 1e-7) | (method == "kalman")
    reach = jnp.maximum(6 * jax.lax.rsqrt(1 - jnp.minimum(rho**2, 0.99)), 18)
    model = Kalman(rho) if method == "kalman" else Grid.of(rho, reach * np.linspace(-1, 1, POINTS))
    flat = eta.reshape(int(np.prod(eta.shape[:-1])), eta.shape[-1])

    def period(carry: tuple[Array, Array], eta: Array) -> tuple[tuple[Array, Array], Array]:
        state, none = carry
        state, signal, no_signal = model.step(state, eta)
        return (state, none + no_signal), none + signal

    start = jnp.tile(model.begin, len(flat)), jnp.zeros(len(flat), dtype)
    (_, none), first = jax.lax.scan(jax.checkpoint(period), start, flat.T)
    result = jnp.column_stack([first.T, none]).reshape(*eta.shape[:-1], eta.shape[-1] + 1)
    return jnp.where(allowed, result, jnp.nan)
