"""The probit likelihood, and Gaussian responses that stand in for it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, ndtr
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcausal.runtime.hardware import is_vectorised
from jaxcausal.sampling.variates import log_gamma, normal_quantile, open_uniform, positive_normal

_UNDERFLOW, _EXPONENTIAL = 12.0, 5.0
MOST_OPPOSING, _DRAWN_SINGLY, _UNROLL = 8192, 32, 8


class Outcomes(NamedTuple):
    """How many ones and zeros each row stands for. Neither need be a whole number."""

    ones: Float[Array, " row"]
    zeros: Float[Array, " row"]

    def log_likelihood(self, score: Float[Array, "... row"]) -> Float[Array, "... row"]:
        """ones · log Φ(score) + zeros · log Φ(-score)."""
        likely, unlikely, size, tail = self._sides(score)
        beyond = (score**2 - size**2) / 2
        return likely * jnp.log1p(-tail) + unlikely * (jnp.log(tail) - beyond)

    def slope(self, score: Float[Array, " row"]) -> Float[Array, " row"]:
        """The derivative of the log-likelihood."""
        likely, unlikely, size, tail = self._sides(score)
        density = jnp.exp(-(size**2) / 2) / jnp.sqrt(2 * jnp.pi)
        return jnp.where(score < 0, -density, density) * (likely / (1 - tail) - unlikely / tail)

    def _sides(self, score: Array) -> tuple[Array, Array, Array, Array]:
        size = jnp.minimum(jnp.abs(score), _UNDERFLOW)
        likely = jnp.where(score < 0, self.zeros, self.ones)
        unlikely = jnp.where(score < 0, self.ones, self.zeros)
        return likely, unlikely, size, erfc(size / 2**0.5) / 2


def latent_responses(
    key: PRNGKeyArray,
    score: Float[Array, " row"],
    y: Float[Array, " row"],
    weight: Float[Array, " row"],
) -> tuple[Float[Array, " row"], Outcomes]:
    """Augment a weighted probit likelihood to a Gaussian one.

    A row of whole weight n is n rows, each with a truncated normal response. For a fraction, let p
    be the probability of the observed value, n = ceil(weight) and r = n - weight. Then

        p^weight = p^n Σ_k C(k + r - 1, k) (1 - p)^k,

    so the row also stands for k rows with the other value, and k is negative binomial given p.
    Returns the mean of each row's responses, and the rows that it stands for.

    Two bounds keep the time finite. k stops at 8,192, which matters only where p < 0.001. Beyond the
    32nd, the opposing responses are summed as one normal: by then they are hardly truncated.
    An accelerator, whose work must be fixed, also sums the agreeing responses beyond the 32nd as one
    variate, with their mean, variance and skewness.
    """
    if is_vectorised():
        return _latent_responses_at_once(key, score, y, weight)
    sign, agreeing = 2 * y - 1, jnp.ceil(weight)
    hit = ndtr(sign * score)
    count_key, response_key = jax.random.split(key)
    for_count, for_rest = open_uniform(count_key, (2, *score.shape))
    opposing = _negative_binomial(agreeing - weight, hit, for_count)
    singly = agreeing + jnp.minimum(opposing, _DRAWN_SINGLY)

    def add_row(turn: Array, total: Array) -> Array:
        side = jnp.where(turn < agreeing, sign, -sign)
        uniform = open_uniform(jax.random.fold_in(response_key, turn), score.shape)
        return total + jnp.where(turn < singly, side * positive_normal(side * score, uniform), 0)

    count, away = agreeing + opposing, -sign * score
    rest, ratio = count - singly, norm.pdf(score) / jnp.maximum(1 - hit, 0.01)
    spread = jnp.sqrt(rest * jnp.maximum(1 - ratio * (ratio + away), 0))
    total = -sign * (rest * (away + ratio) + spread * normal_quantile(for_rest))
    total = jax.lax.fori_loop(jnp.int32(0), singly.max().astype(jnp.int32), add_row, total)
    ones = jnp.where(y > 0, agreeing, opposing)
    return total / jnp.maximum(count, 1), Outcomes(ones, count - ones)


def _latent_responses_at_once(
    key: PRNGKeyArray,
    score: Float[Array, " row"],
    y: Float[Array, " row"],
    weight: Float[Array, " row"],
) -> tuple[Float[Array, " row"], Outcomes]:
    """`latent_responses` with no loop. Whole weights up to 32 get the same responses from a key."""
    sign, agreeing = 2 * y - 1, jnp.ceil(weight)
    count_key, response_key = jax.random.split(key)
    count_key, rest_key = jax.random.split(count_key)
    opposing = _mixed_geometric(count_key, agreeing - weight, ndtr(sign * score))
    counts, sides = jnp.stack([agreeing, opposing]), jnp.stack([sign, -sign])
    singly = jnp.minimum(counts, _DRAWN_SINGLY)

    def response(turn: Array) -> Array:
        side = jnp.where(turn < singly[0], sign, -sign)
        uniform = open_uniform(jax.random.fold_in(response_key, turn), score.shape)
        return jnp.where(
            turn < singly.sum(axis=0), side * positive_normal(side * score, uniform), 0
        )

    total = jax.vmap(response)(jnp.arange(2 * _DRAWN_SINGLY, dtype=jnp.int32)).sum(axis=0)
    rest = _sum_of_positive_normals(
        sides * score, counts - singly, open_uniform(rest_key, counts.shape)
    )
    total += jnp.sum(sides * rest, axis=0)
    count, ones = agreeing + opposing, jnp.where(y > 0, agreeing, opposing)
    return total / jnp.maximum(count, 1), Outcomes(ones, count - ones)


def _sum_of_positive_normals(mean: Array, count: Array, uniform: Array) -> Array:
    """A variate with the first three cumulants of the sum of `count` draws of `positive_normal`.

    It is a quadratic in a normal variate, as in the Cornish-Fisher expansion.
    """
    near = jnp.maximum(mean, -_EXPONENTIAL)
    ratio = norm.pdf(near) / ndtr(near)
    first = near + ratio
    second = 1 - ratio * first
    skewness = ratio * (first**2 - second) / second**1.5
    # Further out these differences lose their digits, and the shape is all but fixed: it only shrinks.
    far = jnp.minimum(mean, -_EXPONENTIAL)
    shrink = (_EXPONENTIAL + 2 / _EXPONENTIAL) / -(far + 2 / far)
    z, bend = normal_quantile(uniform), skewness / (6 * jnp.sqrt(jnp.maximum(count, 1)))
    standard = z * jnp.sqrt(1 - 2 * bend**2) + bend * (z**2 - 1)
    return shrink * (count * first + jnp.sqrt(count * second) * standard)


def _mixed_geometric(key: PRNGKeyArray, size: Array, chance: Array) -> Float[Array, " row"]:
    """Failures before `size` successes, for 0 ≤ `size` < 1, with no search.

    That negative binomial is Poisson with a Gamma(size) rate, which is an exponential times
    B ~ Beta(size, 1 - size). So it is geometric given B, with the mean B (1 - chance) / chance.
    """
    beta_key, geometric_key = jax.random.split(key)
    shape = jnp.where(size > 0, size, 0.5)
    log_part, log_rest = log_gamma(beta_key, jnp.stack([shape, 1 - shape]))
    mean = jax.nn.sigmoid(log_part - log_rest) * (1 - chance) / jnp.maximum(chance, 1e-30)
    count = jnp.floor(-jnp.log(open_uniform(geometric_key, size.shape)) / jnp.log1p(1 / mean))
    return jnp.where(size > 0, jnp.minimum(count, MOST_OPPOSING), 0)


def _negative_binomial(size: Array, chance: Array, uniform: Array) -> Float[Array, " row"]:
    """Failures before `size` successes, by inversion."""

    def pending(mass: Array, excess: Array) -> Array:
        # The bound on the mass ends the search where rounding has left the uniform unspent.
        return (excess > 0) & ((mass > 1e-9) | (chance < 1e-3))

    def search(carry: tuple) -> tuple:
        k, count, mass, excess = carry
        for _ in range(_UNROLL):
            count += pending(mass, excess)
            k, mass = k + 1, mass * (1 - chance) * (k + size) / (k + 1)
            excess -= mass
        return k, count, mass, excess

    mass = jnp.exp(size * jnp.log(jnp.maximum(chance, 1e-30)))
    return jax.lax.while_loop(
        lambda carry: pending(*carry[2:]).any() & (carry[0] < MOST_OPPOSING),
        search,
        (jnp.zeros((), mass.dtype), jnp.zeros_like(mass), mass, uniform - mass),
    )[1]
