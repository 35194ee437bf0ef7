"""A mixture of two normal distributions in each row, observed exactly or within an interval."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, ndtri
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from jaxcausal.learners.conditional import Rows
from jaxcausal.sampling.variates import normal_quantile

FAR = 1e4
"""Stands for the missing end of an interval."""

_NARROW = 0.01
_UNDERFLOW = 10.0
_HALVINGS = 8


def _normal_cdf(z: Array) -> Array:
    return erfc(-z / 2**0.5) / 2


def _fold(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """An interval, or its mirror image if that is lower, where Φ keeps more digits; and the sign."""
    mirrored = lower + upper > 0
    ends = jnp.where(mirrored, -upper, lower), jnp.where(mirrored, -lower, upper)
    return *ends, jnp.where(mirrored, -1, 1)


def truncated_normal(lower: Rows, upper: Rows, uniform: Rows) -> Rows:
    """A standard normal variate within an interval, by inversion. One of no width gives its point."""
    low, high, sign = _fold(lower, upper)
    start, stop = _normal_cdf(low), _normal_cdf(high)
    z = ndtri(jnp.clip(start + uniform * (stop - start), 1e-37, 1 - 2**-24))
    return sign * jnp.where(high < -_UNDERFLOW, high, jnp.clip(z, low, high))


class Mixture(NamedTuple):
    """Σ_c `weight`[c] · Normal(`mean`[c], `sd`[c]), in each row."""

    weight: Float[Array, " component"]
    mean: Float[Array, "component row"]
    sd: Float[Array, "component row"]

    def log_parts(self, lower: Rows, upper: Rows, log_width: Rows) -> Float[Array, "component row"]:
        """The log of each component's weight times its probability of an interval.

        Where the interval is too narrow for a difference, that is the density times exp(`log_width`).
        """
        low, high, _ = _fold((lower - self.mean) / self.sd, (upper - self.mean) / self.sd)
        narrow = high - low < _NARROW
        as_density = (
            norm.logpdf(jnp.where(narrow, (low + high) / 2, 0)) + log_width - jnp.log(self.sd)
        )
        # Far out, the interval is moved in, and its probability is scaled as the density would be.
        near = jnp.maximum(high, -_UNDERFLOW)
        width = jnp.where(narrow, 1, high - low)
        mass = _normal_cdf(near) - _normal_cdf(jnp.maximum(near - width, -2 * _UNDERFLOW))
        as_mass = jnp.log(mass) - jnp.where(high < near, high**2 - near**2, 0) / 2
        return jnp.log(self.weight)[:, None] + jnp.where(narrow, as_density, as_mass)

    def cdf(self, latent: Array, sign: Array | int = 1) -> Array:
        """The probability below; or, where `sign` is -1, above."""
        first, second = (
            weight * _normal_cdf(sign * (latent - mean) / sd)
            for weight, mean, sd in zip(*self, strict=True)
        )
        return first + second

    def quantile(self, probability: Array) -> Array:
        """The quantile function. It lies between the components' own, and is found by bisection."""
        sign = jnp.where(probability > 0.5, -1, 1)
        tail, z = jnp.minimum(probability, 1 - probability), normal_quantile(probability)
        own = jnp.stack([mean + sd * z for mean, sd in zip(self.mean, self.sd, strict=True)])

        def excess(latent: Array) -> Array:
            return sign * (self.cdf(latent, sign) - tail)

        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bracket[0] + bracket[1]) / 2
            reached = excess(middle) >= 0
            return jnp.where(reached, bracket[0], middle), jnp.where(reached, middle, bracket[1])

        low, high = jax.lax.fori_loop(0, _HALVINGS, halve, (own.min(axis=0), own.max(axis=0)))
        short, over = -excess(low), excess(high)
        return low + (high - low) * jnp.clip(short / jnp.maximum(short + over, 1e-37), 0, 1)
