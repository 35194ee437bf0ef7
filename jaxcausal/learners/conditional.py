"""The distribution of a response given its predictors, under one posterior draw."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

type Rows = Float[Array, " row"]

_HALVINGS = 48


class Conditional(Protocol):
    """The distribution of the response y in each row, given one posterior draw.

    One of your own needs `mean`, `log_density`, `sample` and, if it is continuous, `scale`. Whatever
    else it lacks takes the definition given here.

    Example:
        print(conditional.mean[:5], conditional.scale)
    """

    @property
    @abstractmethod
    def mean(self) -> Rows:
        """The conditional mean."""

    @property
    def scale(self) -> Float[Array, "*row"]:
        """The conditional standard deviation. By default, it is that of a response of 0 or 1."""
        return jnp.sqrt(self.mean * (1 - self.mean))

    @property
    def whole(self) -> bool:
        """Whether the values are whole numbers in the user's units, to be kept so. By default, no."""
        return False

    @abstractmethod
    def log_density(self, y: Rows) -> Rows:
        """Evaluate the likelihood of a response.

        Args:
            y: A value of the response for each row.

        Returns:
            Each row's log-density, or log-probability if the response is discrete.

        Example:
            conditional.log_density(y).sum()
        """

    def timed_log_density(self, y: Rows, lived: Any) -> Rows:
        """Evaluate the likelihood of survival, given the time of death or censoring.

        Args:
            y: A value of the response for each row.
            lived: The share of the interval that passed before death or censoring.

        Returns:
            Each row's log-density. By default it is `log_density(y)`: only a hazard uses the times.

        Example:
            conditional.timed_log_density(y, np.ones_like(y))
        """
        return self.log_density(y)

    def cdf(self, y: Rows) -> Rows:
        """The distribution function. It has no default.

        Args:
            y: A value of the response for each row.

        Returns:
            Each row's probability of a value up to `y`.

        Example:
            probability = conditional.cdf(y)
        """
        raise NotImplementedError("This conditional distribution does not define cdf(y).")

    def quantile(self, probability: Rows) -> Rows:
        """The quantile function. By default, it is found from `cdf` by bisection.

        Args:
            probability: A probability for each row.

        Returns:
            Each row's least value whose `cdf` reaches the probability.

        Example:
            conditional.quantile(np.full_like(y, 0.975))
        """
        # By Chebyshev's inequality, it is within this distance of the mean.
        reach = 1.01 * self.scale / jnp.sqrt(jnp.minimum(probability, 1 - probability))

        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = bracket
            middle = (low + high) / 2
            reached = self.cdf(middle) >= probability
            return jnp.where(reached, low, middle), jnp.where(reached, middle, high)

        return jax.lax.fori_loop(0, _HALVINGS, halve, (self.mean - reach, self.mean + reach))[1]

    def sample(self, uniform: Rows) -> Rows:
        """Draw a response from supplied noise. The same noise gives the same draw.

        Args:
            uniform: Noise on (0, 1), one value for each row.

        Returns:
            A value for each row; by default, the `quantile` at the noise.

        Example:
            conditional.sample(jax.random.uniform(jax.random.key(0), y.shape))
        """
        return self.quantile(uniform)

    def rescaled(self, shift: ArrayLike, stretch: ArrayLike) -> "Conditional":
        """Shift and stretch the response.

        Args:
            shift: What is added.
            stretch: The positive factor.

        Returns:
            The distribution of `shift` + `stretch` · y.

        Example:
            conditional.rescaled(memory.mean(), memory.std()).mean
        """
        return Rescaled(self, shift, stretch)

    def log_mean_exp(self, y: Rows) -> Rows:
        """The log of the mean of exp(y), for a variable that is modelled on the log scale.

        Args:
            y: A draw of the response for each row.

        Returns:
            A value for each row. By default the draw stands in, since its exponential is unbiased.

        Example:
            conditional.log_mean_exp(y)
        """
        return y


@dataclass(frozen=True)
class Rescaled(Conditional):
    """The distribution of `shift` + `stretch` · y, where y has the distribution `inner`."""

    inner: Conditional
    shift: ArrayLike
    stretch: ArrayLike

    @property
    def mean(self) -> Rows:
        """The conditional mean."""
        return self._forth(self.inner.mean)

    @property
    def scale(self) -> Float[Array, "*row"]:
        """The conditional standard deviation."""
        return self.inner.scale * self.stretch

    @property
    def whole(self) -> bool:
        """Whether the values are whole numbers in the user's units."""
        return self.inner.whole

    def log_density(self, y: Rows) -> Rows:
        """The log-density."""
        return self.inner.log_density(self._back(y)) - jnp.log(self.stretch)

    def timed_log_density(self, y: Rows, lived: Any) -> Rows:
        """The log-density, given the share of the interval that was lived."""
        return self.inner.timed_log_density(self._back(y), lived) - jnp.log(self.stretch)

    def cdf(self, y: Rows) -> Rows:
        """The distribution function."""
        return self.inner.cdf(self._back(y))

    def quantile(self, probability: Rows) -> Rows:
        """The quantile function."""
        return self._forth(self.inner.quantile(probability))

    def sample(self, uniform: Rows) -> Rows:
        """A draw from supplied noise."""
        return self._forth(self.inner.sample(uniform))

    def _forth(self, y: Rows) -> Rows:
        return y * self.stretch + self.shift

    def _back(self, y: Rows) -> Rows:
        return (y - self.shift) / self.stretch


def unstandardise(conditional: Conditional, y: Rows, centre: ArrayLike, scale: ArrayLike) -> Rows:
    """A standardised response on its own scale, where a count is whole to the last digit."""
    value = y * scale + centre
    return value.round() if conditional.whole else value
