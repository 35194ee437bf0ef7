"""The conditional distributions of continuous and binary responses."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcausal.sampling.variates import normal_quantile, open_uniform, positive_normal

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


class Gaussian(NamedTuple):
    """y ~ Normal(mean, scale)."""

    mean: Float[Array, " row"]
    scale: Float[Array, ""]

    def expect(self, function: Callable[[Array], Array]) -> Float[Array, " row"]:
        """E[function(y)], by Gauss-Hermite quadrature."""
        nodes, weights = jnp.asarray([_NODES, _WEIGHTS / _WEIGHTS.sum()], self.mean.dtype)
        return weights @ function(self.mean + self.scale * nodes[:, None])

    def log_density(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """The normal log-density."""
        return norm.logpdf(y, self.mean, self.scale)

    def sample(self, uniform: Float[Array, " row"]) -> Float[Array, " row"]:
        """The `uniform` quantile."""
        return self.mean + self.scale * normal_quantile(uniform)


class Probit(NamedTuple):
    """y ~ Bernoulli(Φ(score))."""

    score: Float[Array, " row"]

    @property
    def mean(self) -> Float[Array, " row"]:
        """P(y = 1)."""
        return ndtr(self.score)

    def expect(self, function: Callable[[Array], Array]) -> Float[Array, " row"]:
        """E[function(y)]."""
        zero = jnp.zeros_like(self.score)
        return self.mean * function(zero + 1) + (1 - self.mean) * function(zero)

    def log_density(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """log P(y)."""
        return log_ndtr((2 * y - 1) * self.score)

    def sample(self, uniform: Float[Array, " row"]) -> Float[Array, " row"]:
        """The `uniform` quantile."""
        return (uniform > 1 - self.mean).astype(self.score.dtype)


def latent_responses(
    key: PRNGKeyArray,
    score: Float[Array, " row"],
    y: Float[Array, " row"],
    weight: Float[Array, " row"],
) -> tuple[Float[Array, " row"], Float[Array, " row"]]:
    """Gaussian responses and their weights that stand in for a weighted probit likelihood.

    A row of whole weight n is n rows, each with a truncated normal response. For a fraction, let p
    be the probability of the observed value, n = ceil(weight) and r = n - weight. Then

        p^weight = p^n Σ_k C(k + r - 1, k) (1 - p)^k,

    so the row also stands for k rows with the other value, and k is negative binomial given p.
    Returns the mean of each row's responses, and their number.
    """
    sign = 2 * y - 1
    agreeing = jnp.ceil(weight)
    remainder = agreeing - weight
    miss = ndtr(-sign * score)
    mass = jnp.maximum(ndtr(sign * score), 1e-30) ** remainder
    excess = open_uniform(key, score.shape) - mass

    def pending(count: Array, mass: Array, excess: Array) -> Array:
        # The bound on the mass ends the search where rounding has left the uniform unspent.
        return (count < agreeing) | ((excess > 0) & (mass > 1e-9))

    def add_row(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        turn, total, count, mass, excess = carry
        active, opposing = pending(count, mass, excess), count >= agreeing
        side = jnp.where(opposing, -sign, sign)
        uniform = open_uniform(jax.random.fold_in(key, turn), score.shape)
        total += jnp.where(active, side * positive_normal(side * score, uniform), 0)
        k = count - agreeing
        grown = active & opposing
        mass = jnp.where(grown, mass * miss * (k + remainder) / (k + 1), mass)
        return turn + 1, total, count + active, mass, jnp.where(grown, excess - mass, excess)

    zero = jnp.zeros_like(score)
    _, total, count, _, _ = jax.lax.while_loop(
        lambda carry: pending(*carry[2:]).any(), add_row, (jnp.int32(0), zero, zero, mass, excess)
    )
    return total / jnp.maximum(count, 1), count
