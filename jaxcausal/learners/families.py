"""The conditional distributions of continuous and binary responses."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import jax
from jax.scipy.special import erfc, log_ndtr
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from jaxcausal.sampling.variates import normal_quantile


class Gaussian(NamedTuple):
    """y ~ Normal(mean, scale)."""

    mean: Float[Array, " row"]
    scale: Float[Array, "*row"]

    def log_density(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """The normal log-density."""
        return norm.logpdf(y, self.mean, self.scale)

    def sample(self, uniform: Float[Array, " row"]) -> Float[Array, " row"]:
        """The `uniform` quantile."""
        return self.mean + self.scale * normal_quantile(uniform)


@dataclass(frozen=True)
class Binary(ABC):
    """A response that is 1 with a probability that rises with `score`."""

    score: Float[Array, " row"]

    @property
    @abstractmethod
    def mean(self) -> Float[Array, " row"]:
        """P(y = 1)."""

    def sample(self, uniform: Float[Array, " row"]) -> Float[Array, " row"]:
        """The `uniform` quantile."""
        return (uniform > 1 - self.mean).astype(self.score.dtype)


class Probit(Binary):
    """y ~ Bernoulli(Φ(score))."""

    @property
    def mean(self) -> Float[Array, " row"]:
        """P(y = 1)."""
        return erfc(-self.score / 2**0.5) / 2

    def log_density(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """log P(y)."""
        return log_ndtr((2 * y - 1) * self.score)


class Logit(Binary):
    """y ~ Bernoulli(logistic(score))."""

    @property
    def mean(self) -> Float[Array, " row"]:
        """P(y = 1)."""
        return jax.nn.sigmoid(self.score)

    def log_density(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """log P(y)."""
        return jax.nn.log_sigmoid((2 * y - 1) * self.score)
