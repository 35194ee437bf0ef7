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
    """y ~ Normal(mean, scale), as a `Conditional`.

    Attributes:
        mean: Each row's mean.
        scale: The standard deviation: one for all rows, or one for each.

    Example:
        normal = jc.learners.Gaussian(mean=jnp.zeros_like(y), scale=jnp.ones(()))
    """

    mean: Rows
    scale: Float[Array, "*row"]

    @property
    def whole(self) -> bool:
        """False: its values are not whole numbers."""
        return False

    def log_density(self, y: Rows) -> Rows:
        """The normal log-density.

        Args:
            y: A value of the response for each row.

        Returns:
            The log-density of each row's value.

        Example:
            normal.log_density(y)
        """
        return norm.logpdf(y, self.mean, self.scale)

    def timed_log_density(self, y: Rows, lived: Any) -> Rows:
        """The normal log-density, in which time plays no part.

        Args:
            y: A value of the response for each row.
            lived: The share of the interval that was lived. It is not used.

        Returns:
            The log-density of each row's value.

        Example:
            normal.timed_log_density(y, None)
        """
        return self.log_density(y)

    def cdf(self, y: Rows) -> Rows:
        """The normal distribution function.

        Args:
            y: A value of the response for each row.

        Returns:
            Each row's probability of a value up to `y`.

        Example:
            normal.cdf(y)
        """
        return norm.cdf(y, self.mean, self.scale)

    def quantile(self, probability: Rows) -> Rows:
        """The normal quantile function.

        Args:
            probability: A probability for each row.

        Returns:
            Each row's value whose `cdf` is the probability.

        Example:
            normal.quantile(np.full_like(y, 0.975))
        """
        return self.mean + self.scale * normal_quantile(probability)

    def sample(self, uniform: Rows) -> Rows:
        """Draw a response from supplied noise.

        Args:
            uniform: Noise on (0, 1), one value for each row.

        Returns:
            Each row's quantile at its noise.

        Example:
            normal.sample(jax.random.uniform(jax.random.key(0), y.shape))
        """
        return self.quantile(uniform)

    def rescaled(self, shift: ArrayLike, stretch: ArrayLike) -> "Gaussian":
        """Shift and stretch the response.

        Args:
            shift: What is added.
            stretch: The positive factor.

        Returns:
            The normal distribution of `shift` + `stretch` · y.

        Example:
            normal.rescaled(130, 15).scale
        """
        return Gaussian(self.mean * stretch + shift, self.scale * stretch)

    def log_mean_exp(self, y: Rows) -> Rows:
        """The log of the mean of exp(y), which is log-normal.

        Args:
            y: A draw of the response. It is not used, since the mean has a closed form.

        Returns:
            mean + scale² / 2, for each row.

        Example:
            normal.log_mean_exp(y)
        """
        return self.mean + self.scale**2 / 2


class Bernoulli(Conditional):
    """A response that is 1 with the probability `mean`, and otherwise 0."""

    def cdf(self, y: Rows) -> Rows:
        """The distribution function of a binary response, whether `Logit` or `Probit`.

        Args:
            y: A value of the response for each row.

        Returns:
            Each row's probability of a value up to `y`.

        Example:
            logit.cdf(jnp.array([0.0, 1.0]))
        """
        return jnp.where(y >= 1, 1, jnp.where(y >= 0, 1 - self.mean, 0))

    def quantile(self, probability: Rows) -> Rows:
        """The quantile function of a binary response, whether `Logit` or `Probit`.

        Args:
            probability: A probability for each row.

        Returns:
            1 where the probability is above that of a 0, and otherwise 0.

        Example:
            logit.quantile(jnp.array([0.5, 0.5]))
        """
        return (probability > 1 - self.mean).astype(self.mean.dtype)


@dataclass(frozen=True)
class Probit(Bernoulli):
    """y ~ Bernoulli(Φ(score)), as a `Conditional`.

    Attributes:
        score: Each row's probit of the probability of a 1.

    Example:
        probit = jc.learners.Probit(jnp.array([-1.0, 1.0]))
        print(probit.mean)
    """

    score: Rows

    @property
    def mean(self) -> Rows:
        """P(y = 1)."""
        return erfc(-self.score / 2**0.5) / 2

    def log_density(self, y: Rows) -> Rows:
        """Evaluate the likelihood of a binary response.

        Args:
            y: 0 or 1 for each row.

        Returns:
            The log-probability of each row's value.

        Example:
            probit.log_density(jnp.array([0.0, 1.0]))
        """
        return log_ndtr((2 * y - 1) * self.score)


@dataclass(frozen=True)
class Logit(Bernoulli):
    """y ~ Bernoulli(logistic(score)), as a `Conditional`.

    Attributes:
        score: Each row's log-odds of a 1.

    Example:
        logit = jc.learners.Logit(jnp.array([-1.0, 1.0]))
        print(logit.mean)
    """

    score: Rows

    @property
    def mean(self) -> Rows:
        """P(y = 1)."""
        return jax.nn.sigmoid(self.score)

    def log_density(self, y: Rows) -> Rows:
        """Evaluate the likelihood of a binary response.

        Args:
            y: 0 or 1 for each row.

        Returns:
            The log-probability of each row's value.

        Example:
            logit.log_density(jnp.array([0.0, 1.0]))
        """
        return jax.nn.log_sigmoid((2 * y - 1) * self.score)
