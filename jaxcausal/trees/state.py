"""The state of the soft-tree sampler, and the scale of its coefficients."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxcausal.trees.forest import Trees
from jaxcausal.trees.sparsity import Grouping, Sparsity

MAX_CONDITION = 1e6


class Prior(NamedTuple):
    """The constants of one model's prior.

    Attributes:
        offset: The prior mean of the intercept.
        leaf_scale, noise_scale: The scales of their half-Cauchy priors.
        linear: Which linear terms are in the model. The first is the intercept.
        shrunk: Which of them are shrunk with each wave. The others have a fixed scale.
    """

    offset: Float[Array, ""]
    leaf_scale: Float[Array, ""]
    noise_scale: Float[Array, ""]
    linear: Bool[Array, " term"]
    shrunk: Bool[Array, "wave term"]
    grouping: Grouping


class State(NamedTuple):
    """Everything that a sweep updates, and the prior. Trees are updated a block at a time."""

    trees: Trees
    contrast: Float[Array, "block tree node"]
    coefficient: Float[Array, " term"]
    leaf_scale: Float[Array, ""]
    coefficient_scale: Float[Array, " term"]
    wave_scale: Float[Array, " wave"]
    noise: Float[Array, ""]
    sparsity: Sparsity
    prior: Prior


def capped(scale: Array, noise: Array, rows: Array) -> Array:
    """The prior standard deviation of a coefficient whose scale is `scale`.

    No prior is more than 1,000 times as wide as the standard error of a mean, noise / sqrt(rows). This
    is part of the model. It binds only where the data overwhelm the prior, and it keeps collinear
    columns and noiseless responses within reach of float32.
    """
    return jnp.minimum(scale, noise * jnp.sqrt(MAX_CONDITION / jnp.maximum(rows, 1)))
