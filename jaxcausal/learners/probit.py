"""The probit likelihood, and Gaussian responses that stand in for it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, ndtr
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcausal.sampling.variates import open_uniform, positive_normal

_UNDERFLOW = 12.0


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
    """
    sign = 2 * y - 1
    agreeing = jnp.ceil(weight)
    remainder = agreeing - weight
    hit = ndtr(sign * score)
    mass = jnp.exp(remainder * jnp.log(jnp.maximum(hit, 1e-30)))
    count_key, response_key = jax.random.split(key)
    excess = open_uniform(count_key, score.shape) - mass

    def pending(count: Array, mass: Array, excess: Array) -> Array:
        # The bound on the mass ends the search where rounding has left the uniform unspent.
        return (count < agreeing) | ((excess > 0) & (mass > 1e-9))

    def add_row(carry: tuple) -> tuple:
        turn, total, count, mass, excess = carry
        active, opposing = pending(count, mass, excess), count >= agreeing
        side = jnp.where(opposing, -sign, sign)
        uniform = open_uniform(jax.random.fold_in(response_key, turn), score.shape)
        total += jnp.where(active, side * positive_normal(side * score, uniform), 0)
        k = count - agreeing
        grown = active & opposing
        mass = jnp.where(grown, mass * (1 - hit) * (k + remainder) / (k + 1), mass)
        return turn + 1, total, count + active, mass, jnp.where(grown, excess - mass, excess)

    zero = jnp.zeros_like(score)
    _, total, count, _, _ = jax.lax.while_loop(
        lambda carry: pending(*carry[2:]).any(), add_row, (jnp.int32(0), zero, zero, mass, excess)
    )
    ones = jnp.where(y > 0, agreeing, count - agreeing)
    return total / jnp.maximum(count, 1), Outcomes(ones, count - ones)
