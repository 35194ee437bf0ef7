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
from jaxcausal.sampling.hamiltonian import Hamiltonian, Phase, hamiltonian_step
from jaxcausal.sampling.variates import normal_quantile, open_uniform

_LEAPS = 6


def move_coefficients(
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
    start = Phase(position, momentum=scale * product(design, row_noise) + prior_noise)
    return hamiltonian_step(hamiltonian, start, 0.35 + 0.4 * for_length, _LEAPS, for_accepting)
