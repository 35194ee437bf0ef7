"""A move of a probit's coefficients with the latent responses integrated out.

Latent responses tie the coefficients to where they are: with 2% of events, a Gibbs step covers about
a tenth of the posterior's variance. A short Hamiltonian trajectory covers most of it. Its mass matrix
is the latent regression's precision, which bounds the probit's curvature, so it needs no tuning.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcausal.learners.probit import Outcomes
from jaxcausal.runtime.compilation import product
from jaxcausal.sampling.variates import normal_quantile, open_uniform

_LEAPS = 6


def hamiltonian_step(
    key: PRNGKeyArray,
    position: Float[Array, " column"],
    scale: Float[Array, " column"],
    covariance: Float[Array, "column column"],
    design: Float[Array, "column row"],
    offset: Float[Array, " row"],
    outcomes: Outcomes,
) -> Float[Array, " column"]:
    """Update standard normal coefficients, under the score `offset` + (`position` · `scale`) X.

    `design` is X with each row multiplied by the root of its count. `covariance` is the inverse of
    the scaled design's Gram matrix plus the identity, and is 0 outside the columns in the model.
    """
    columns, rows = design.shape
    uniform = open_uniform(key, (columns + rows + 2,))
    prior_noise, row_noise = jnp.split(normal_quantile(uniform[2:]).astype(design.dtype), [columns])
    unweight = jax.lax.rsqrt(jnp.maximum(outcomes.ones + outcomes.zeros, 1))
    length = 0.35 + 0.4 * uniform[0]

    def leap(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        position, momentum = carry
        position += length / 2 * product(covariance, momentum)
        slope = outcomes.slope(score_at(position))
        momentum += length * (scale * product(design, slope * unweight) - position)
        return position + length / 2 * product(covariance, momentum), momentum

    def score_at(position: Array) -> Array:
        return offset + product(position * scale, design) * unweight

    def energy(position: Array, momentum: Array) -> Array:
        return (position @ position + momentum @ product(covariance, momentum)) / 2

    start = position, scale * product(design, row_noise) + prior_noise
    end = jax.lax.fori_loop(0, _LEAPS, leap, start)
    before, after = outcomes.log_likelihood(jnp.stack([score_at(start[0]), score_at(end[0])]))
    gain = jnp.sum(after - before) + energy(*start) - energy(*end)
    return jnp.where(jnp.log(uniform[1]) < gain, end[0], position)
