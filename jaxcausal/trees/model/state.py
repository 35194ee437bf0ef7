"""The state of the soft-tree sampler, and the scale of its coefficients."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxcausal.learners.protocol import AnyArray, Predictors
from jaxcausal.runtime.compilation import product
from jaxcausal.trees.model.forest import Trees
from jaxcausal.trees.model.linear import WIDEST, TermPrior
from jaxcausal.trees.model.sparsity import Grouping, Sparsity


def widest_prior(noise: Array, rows: Array | int) -> Array:
    """The cap on every coefficient's prior standard deviation: 250 standard errors of a mean.

    The cap is part of the model. It binds only where the data overwhelm the prior, and it keeps the
    Gram matrix of collinear columns positive definite in float32.
    """
    return WIDEST * noise / jnp.sqrt(jnp.maximum(rows, 1))


class NoiseTrend(NamedTuple):
    """How the log of the noise rises with the rank of one column, which `column` marks if any.

    Only the draws in files of format 1 have one.
    """

    column: Float[AnyArray, " column"]
    slope: Float[AnyArray, ""]

    def factor(self, x: Predictors) -> Float[Array, " row"]:
        """Each row's noise as a multiple of the model's."""
        return jnp.exp(self.slope * product(self.column, x.ranks - 0.5))


class Prior(NamedTuple):
    """The constants of one model's prior.

    Attributes:
        leaf_scale, noise_scale: The scales of their half-Cauchy priors.
    """

    leaf_scale: Float[AnyArray, ""]
    noise_scale: Float[AnyArray, ""]
    terms: TermPrior
    grouping: Grouping


class Fitted(NamedTuple):
    """Each row's sum of the trees, and its whole score, which includes that sum."""

    forest: Float[Array, " row"]
    score: Float[Array, " row"]

    def residual(self, y: Float[Array, " row"], stretch: Float[Array, ""]) -> Float[Array, " row"]:
        """What is left of the response once every leaf is multiplied by `stretch`."""
        return y - self.score - (stretch - 1) * self.forest


class State(NamedTuple):
    """Everything that a sweep updates, and the prior. Trees are updated a block at a time.

    Only a probit on many fixed rows has an `approximation`: see `jaxcausal.trees.inference.working`.
    """

    trees: Trees
    contrast: Float[AnyArray, "block tree node"]
    coefficient: Float[AnyArray, " term"]
    leaf_scale: Float[AnyArray, ""]
    coefficient_scale: Float[AnyArray, " term"]
    wave_scale: Float[AnyArray, " wave"]
    noise: Float[AnyArray, ""]
    sparsity: Sparsity
    prior: Prior
    approximation: PyTree = None

    def leaf_sd(self, rows: Array) -> Array:
        """The prior standard deviation of a leaf."""
        return jnp.minimum(self.leaf_scale, widest_prior(self.noise, rows))

    def term_sd(self, rows: Array) -> Array:
        """The prior standard deviation of each linear term."""
        return jnp.minimum(self.coefficient_scale, widest_prior(self.noise, rows))
