"""A move of a probit's coefficients with the latent responses integrated out.

Latent responses tie the coefficients to where they are: with 2% of events, a Gibbs step covers about
a tenth of the posterior's variance. A short Hamiltonian trajectory covers most of it. Its mass matrix
is the latent regression's precision, which bounds the probit's curvature, so it needs no tuning.
On thousands of rows it pays to invert a second matrix, which counts only the rows' real information.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcausal.learners.probit import Outcomes
from jaxcausal.runtime.compilation import product
from jaxcausal.sampling.hamiltonian import Hamiltonian, Phase, hamiltonian_step
from jaxcausal.sampling.variates import normal_quantile, open_uniform

_LEAPS = 6
LIGHT_MASS_ROWS = 4096
_MOST_MARGIN = 6


def row_information(outcomes: Outcomes) -> Float[Array, ""]:
    """How much a row says of its score, where a latent response says 1: Fisher's at the overall rate."""
    ones, zeros = outcomes.ones.sum() + 0.5, outcomes.zeros.sum() + 0.5
    rate = jnp.minimum(ones, zeros) / (ones + zeros)
    return jnp.exp(-(normal_quantile(rate) ** 2)) / (2 * jnp.pi * rate * (1 - rate))


def information_share(outcomes: Outcomes, uniform: Float[Array, ""]) -> Float[Array, ""]:
    """That, with a random margin for the rows at higher risk."""
    return jnp.minimum(row_information(outcomes) * _MOST_MARGIN**uniform, 1)


def move_coefficients(
    key: PRNGKeyArray,
    position: Float[Array, " column"],
    scale: Float[Array, " column"],
    covariance: Float[Array, "column column"],
    design: Float[Array, "column row"],
    offset: Float[Array, " row"],
    outcomes: Outcomes,
    share: Float[Array, ""] | float,
) -> Float[Array, " column"]:
    """Update standard normal coefficients, under the score `offset` + (`position` · `scale`) X.

    `design` is X with each row multiplied by the root of its count. `covariance` is the inverse of
    the identity plus `share` times the scaled design's Gram matrix, and is 0 outside the model's columns.
    """
    columns, rows = design.shape
    uniform = open_uniform(key, (columns + rows + 2,))
    for_length, for_accepting = uniform[0], uniform[1]
    prior_noise, row_noise = jnp.split(normal_quantile(uniform[2:]).astype(design.dtype), [columns])
    unweight = jax.lax.rsqrt(jnp.maximum(outcomes.ones + outcomes.zeros, 1))

    def score_at(position: Array) -> Array:
        return offset + product(position * scale, design) * unweight

    def log_likelihood(positions: Array) -> Array:
        return outcomes.log_likelihood(jnp.stack([score_at(each) for each in positions]))

    def velocity(momentum: Array) -> Array:
        return product(covariance, momentum)

    def force(position: Array) -> Array:
        return scale * product(design, outcomes.slope(score_at(position)) * unweight) - position

    def quadratic(ends: Phase) -> Array:
        # On a CPU, two products with vectors take less time than one with their stack.
        return jnp.stack([(q @ q + p @ velocity(p)) / 2 for q, p in zip(*ends, strict=True)])

    hamiltonian = Hamiltonian(log_likelihood, quadratic, velocity, force)
    start = Phase(position, momentum=share**0.5 * scale * product(design, row_noise) + prior_noise)
    return hamiltonian_step(hamiltonian, start, 0.35 + 0.4 * for_length, _LEAPS, for_accepting)
