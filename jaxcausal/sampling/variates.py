"""Random variates and one-dimensional Gibbs updates with no data-dependent loop."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcausal.runtime.control import held

_GAMMA_TRIES = 8
_FAR_TAIL = 9.0


def open_uniform(key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
    """Uniform variates that are never 0 or 1, so that their logs and quantiles are finite."""
    # A copy of the generator's rounds in every user of the variates doubles the time to compile a sweep.
    return held(to_unit_interval(jax.random.bits(held(key), shape, jnp.uint32)))


def to_unit_interval(bits: Int[Array, "..."]) -> Float[Array, "..."]:
    """Map 32 random bits to the midpoints of 2^23 equal cells of (0, 1)."""
    return ((bits >> 9).astype(jnp.float32) + 0.5) * 2.0**-23


def normal_quantile(uniform: Float[Array, "..."]) -> Float[Array, "..."]:
    """Standard normal variates from those of `open_uniform`, at a fraction of `ndtri`'s cost."""
    return 2**0.5 * jax.lax.erf_inv(2 * uniform - 1)


def choose(weight: Float[Array, "... option"], uniform: Float[Array, "..."]) -> Int[Array, "..."]:
    """An index along the last axis, with probability proportional to `weight`.

    An option of weight zero is never chosen, however the running total rounds.
    """
    total = jnp.cumsum(weight, axis=-1)
    target = uniform[..., None] * total[..., -1:] * (1 - 2.0**-20)
    option = jnp.arange(weight.shape[-1], dtype=jnp.int32)
    return jnp.min(jnp.where((total > target) & (weight > 0), option, option[-1]), axis=-1)


def resample(
    candidates: Float[Array, "... option"],
    log_weight: Float[Array, "... option"],
    uniform: Float[Array, "..."],
) -> Float[Array, "..."]:
    """One of the candidates along the last axis, with probability proportional to its weight.

    With the current value and draws from the prior as candidates, and the likelihood as weight,
    this leaves the posterior invariant. A weight that overflowed to NaN counts as 0.
    """
    log_weight = jnp.where(jnp.isnan(log_weight), -jnp.inf, log_weight)
    weight = jnp.exp(log_weight - log_weight.max(axis=-1, keepdims=True))
    return jnp.take_along_axis(candidates, choose(weight, uniform)[..., None], axis=-1)[..., 0]


def lattice_step(
    key: PRNGKeyArray,
    log_density: Callable[[Float[Array, " point"]], Float[Array, " point"]],
    spacing: Float[Array, ""] | float,
    points: int = 32,
) -> Float[Array, ""]:
    """A displacement of one coordinate that leaves `log_density` invariant.

    `log_density` is a function of the displacement. The next point is drawn from an evenly spaced
    window that holds the current one at a random place, so every point of the window is as likely
    to have produced it. The spacing varies around `spacing`, which must not depend on the point.
    """
    place, stretch, pick = open_uniform(key, (3,))
    index = jnp.arange(points) - jnp.floor(place * points)
    steps = (index * spacing * jnp.exp(3 * stretch**3 - 0.5)).astype(jnp.float32)
    return resample(steps, log_density(steps), pick)


def log_gamma(key: PRNGKeyArray, shape: Float[Array, " variate"]) -> Float[Array, " variate"]:
    """Logs of Gamma(`shape`) variates, finite for any positive shape.

    Uses G(a) = G(a + 1) U^(1/a) and Marsaglia and Tsang's rejection sampler. All its tries are made
    at once (they all fail less than once in 10^10), which compiles far faster than a loop.
    """
    uniform = open_uniform(key, (2 * _GAMMA_TRIES + 1, *shape.shape))
    normal = normal_quantile(uniform[:_GAMMA_TRIES])
    mode = shape + 2 / 3
    log_cube = 3 * jnp.log1p(normal / jnp.sqrt(9 * mode))
    bound = normal**2 / 2 + mode * (log_cube - jnp.expm1(log_cube))
    accepted = jnp.log(uniform[_GAMMA_TRIES:-1]) < bound
    chosen = jnp.zeros_like(shape)
    for attempt in range(_GAMMA_TRIES):
        chosen = jnp.where(accepted[attempt], log_cube[attempt], chosen)
    return jnp.log(mode) + chosen + jnp.log(uniform[-1]) / shape


def positive_normal(mean: Float[Array, "..."], uniform: Float[Array, "..."]) -> Float[Array, "..."]:
    """Normal(`mean`, 1) variates conditioned to be positive, by inversion."""
    near = mean - ndtri(uniform * ndtr(jnp.maximum(mean, -_FAR_TAIL)))
    # Where the normal's mass underflows, its tail is exponential to within 1%.
    far = jnp.log(uniform) / (mean + 2 / mean)
    return jnp.where(mean > -_FAR_TAIL, jnp.maximum(near, 0), far)
