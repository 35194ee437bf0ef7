"""The conditional distributions of continuous and binary responses."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, log_ndtr
from jax.scipy.stats import norm
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxcausal.learners.conditional import Conditional, Rows
from jaxcausal.sampling.variates import normal_quantile


class Gaussian(NamedTuple):
    """y ~ Normal(mean, scale), as a `Conditional`."""

    mean: Rows
    scale: Float[Array, "*row"]

    @property
    def whole(self) -> bool:
        """False: its values are not whole numbers."""
        return False

    def log_density(self, y: Rows) -> Rows:
        """The normal log-density."""
        return norm.logpdf(y, self.mean, self.scale)

    def timed_log_density(self, y: Rows, lived: Any) -> Rows:
        """The log-density, since no time plays a part."""
        return self.log_density(y)

    def cdf(self, y: Rows) -> Rows:
        """The normal distribution function."""
        return norm.cdf(y, self.mean, self.scale)

    def quantile(self, probability: Rows) -> Rows:
        """The normal quantile function."""
        return self.mean + self.scale * normal_quantile(probability)

    def sample(self, uniform: Rows) -> Rows:
        """The `uniform` quantile."""
        return self.quantile(uniform)

    def rescaled(self, shift: ArrayLike, stretch: ArrayLike) -> "Gaussian":
        """The normal distribution of `shift` + `stretch` · y."""
        return Gaussian(self.mean * stretch + shift, self.scale * stretch)

    def log_mean_exp(self, y: Rows) -> Rows:
        """The log of the log-normal's mean, whatever the draw `y`."""
        return self.mean + self.scale**2 / 2


class Bernoulli(Conditional):
    """A response that is 1 with the probability `mean`, and otherwise 0."""

    def cdf(self, y: Rows) -> Rows:
        """The probability of a value up to `y`."""
        return jnp.where(y >= 1, 1, jnp.where(y >= 0, 1 - self.mean, 0))

    def quantile(self, probability: Rows) -> Rows:
        """1 for a probability above that of 0, and otherwise 0."""
        return (probability > 1 - self.mean).astype(self.mean.dtype)


@dataclass(frozen=True)
class Probit(Bernoulli):
    """y ~ Bernoulli(Φ(score)), as a `Conditional`."""

    score: Rows

    @property
    def mean(self) -> Rows:
        """P(y = 1)."""
        return erfc(-self.score / 2**0.5) / 2

    def log_density(self, y: Rows) -> Rows:
        """log P(y)."""
        return log_ndtr((2 * y - 1) * self.score)


@dataclass(frozen=True)
class Logit(Bernoulli):
    """y ~ Bernoulli(logistic(score)), as a `Conditional`."""

    score: Rows

    @property
    def mean(self) -> Rows:
        """P(y = 1)."""
        return jax.nn.sigmoid(self.score)

    def log_density(self, y: Rows) -> Rows:
        """log P(y)."""
        return jax.nn.log_sigmoid((2 * y - 1) * self.score)
