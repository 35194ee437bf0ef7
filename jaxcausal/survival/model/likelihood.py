"""The likelihood of a Weibull proportional hazard, row by row.

This is equation (2) of Reinikainen and Karvanen (2022), held as differences of cumulative hazards.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import promote_shapes

_FROM_ZERO = -1e15


class Intervals(NamedTuple):
    """Rows (start, stop], with the logarithms taken once.

    Attributes:
        log_stop: The log of the time at which each row ends.
        log_ratio: log(start / stop), which is finite even if the row starts at 0.
        event: 1 if the row ends with the event, and otherwise 0.

    Example:
        rows = jc.survival.Intervals.of(start, stop, event)
        print(rows.log_stop)
    """

    log_stop: Float[Any, "..."]
    log_ratio: Float[Any, "..."]
    event: Float[Any, "..."]

    @classmethod
    def of(cls, start: Any, stop: Any, event: Any, xp: Any = jnp) -> Self:
        """Make intervals from their ends.

        Args:
            start, stop: The ends of each row.
            event: 1 if the row ends with the event, and otherwise 0.
            xp: The array library to compute with: `jax.numpy` or NumPy.

        Returns:
            The intervals.

        Example:
            jc.survival.Intervals.of(start, stop, event, xp=np)
        """
        from_zero, safe = (start == 0) & (stop != 0), xp.where(stop == 0, 1, stop)
        # A short row's length is in the difference, and a long one's start in the ratio.
        long = (start > 0) & (start < safe / 2)
        log_ratio = xp.log1p(xp.where(from_zero | long, 0, (start - stop) / safe))
        log_ratio += xp.log(xp.where(long, start / safe, 1))
        return cls(xp.log(safe), xp.where(from_zero, _FROM_ZERO, log_ratio), 1.0 * event)

    def cumulative_hazard(self, shape: ArrayLike, eta: ArrayLike) -> Array:
        """The hazard accumulated over each row, for a Weibull scale of 1.

        Args:
            shape: The Weibull shape.
            eta: The linear predictor of each row.

        Returns:
            e^η (stop^a - start^a), where a is the shape and η the linear predictor.

        Example:
            rows.cumulative_hazard(1.5, -2.0)
        """
        return -jnp.exp(eta + shape * self.log_stop) * jnp.expm1(shape * self.log_ratio)

    def log_likelihood(self, shape: ArrayLike, eta: ArrayLike) -> Array:
        """The log-likelihood of each row, for a Weibull scale of 1.

        Args:
            shape: The Weibull shape.
            eta: The linear predictor of each row.

        Returns:
            The log hazard at any event, less the cumulative hazard.

        Example:
            rows.log_likelihood(1.5, -2.0)
        """
        log_hazard = jnp.log(shape) + (shape - 1) * self.log_stop + eta
        return self.event * log_hazard - self.cumulative_hazard(shape, eta)


def weibull_log_likelihood(
    shape: ArrayLike,
    scale: ArrayLike,
    eta: ArrayLike,
    start: ArrayLike,
    stop: ArrayLike,
    event: ArrayLike,
) -> Array:
    """The log-likelihood of each row (start, stop] under a Weibull proportional hazard.

    With shape a, scale b and linear predictor η, it is

        event · (log(a/b) + (a - 1) log(stop/b) + η) - e^η ((stop/b)^a - (start/b)^a),

    the log of one factor in equation (2) of Reinikainen and Karvanen (2022). The gradient is finite
    at start = 0, and a row of no length adds 0.

    Args:
        shape: The Weibull shape.
        scale: The Weibull scale, in the units of time.
        eta: The linear predictor of each row.
        start, stop: The ends of each row.
        event: 1 if the row ends with the event, and otherwise 0.

    Returns:
        One value for each row. The arguments broadcast.

    Example:
        start, stop, event = np.array([0.0, 2.0]), np.array([2.0, 5.0]), np.array([0, 1])
        jc.survival.weibull_log_likelihood(1.5, 10.0, 0.3, start, stop, event)
    """
    shape, scale, eta, start, stop, event = (
        1.0 * jnp.asarray(a) for a in (shape, scale, eta, start, stop, event)
    )
    rows = Intervals.of(start, stop, event)
    rows = rows._replace(log_stop=rows.log_stop - jnp.log(scale))
    return rows.log_likelihood(shape, eta) - event * jnp.log(scale)


class PiecewiseWeibull(Distribution):
    """How a row ends, for someone at risk from `start` and followed until `stop` at the latest.

    A value is the pair (time, event): an event at a time in (start, stop], or (stop, 0). A person's
    rows are independent, so their likelihood is the product, and their simulated life ends at the
    first row with an event. For observed rows, pass `jnp.stack([stop, event], axis=-1)`.

    Args:
        shape: The Weibull shape.
        scale: The Weibull scale, in the units of time.
        eta: The linear predictor of each row.
        start, stop: When each row begins, and when it ends at the latest.
        validate_args: Whether NumPyro checks the parameters and the values.

    Example:
        lifetime = jc.survival.PiecewiseWeibull(1.5, 10.0, eta=0.3, start=start, stop=stop)
    """

    arg_constraints = {  # noqa: RUF012
        "concentration": constraints.positive,
        "scale": constraints.positive,
        "eta": constraints.real,
        "start": constraints.nonnegative,
        "stop": constraints.nonnegative,
    }
    support = constraints.independent(constraints.nonnegative, 1)

    def __init__(
        self,
        shape: ArrayLike,
        scale: ArrayLike,
        eta: ArrayLike = 0.0,
        start: ArrayLike = 0.0,
        stop: ArrayLike = jnp.inf,
        *,
        validate_args: bool | None = None,
    ) -> None:
        arguments = [1.0 * jnp.asarray(a) for a in (shape, scale, eta, start, stop)]
        self.concentration, self.scale, self.eta, self.start, self.stop = promote_shapes(*arguments)
        batch = jnp.broadcast_shapes(*(a.shape for a in arguments))
        super().__init__(batch, (2,), validate_args=validate_args)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw how each row ends, by inverting the cumulative hazard.

        Args:
            key: A JAX random key.
            sample_shape: The shape of the independent draws.

        Returns:
            Pairs (time, event), of the shape `sample_shape + batch_shape + (2,)`.

        Example:
            ends = lifetime.sample(jax.random.key(0))
        """
        assert key is not None
        log_hazard = (
            jnp.log(jax.random.exponential(key, sample_shape + self.batch_shape)) - self.eta
        )
        before = self.concentration * jnp.log(self.start / self.scale)
        time = self.scale * jnp.exp(jnp.logaddexp(before, log_hazard) / self.concentration)
        return jnp.stack([jnp.clip(time, self.start, self.stop), time <= self.stop], axis=-1)

    def log_prob(self, value: ArrayLike) -> Array:
        """The log-density of an event's time, or the log-probability of none until then.

        Args:
            value: Pairs (time, event), along the last axis.

        Returns:
            One value for each pair; -inf if its time is outside the row.

        Example:
            lifetime.log_prob(ends)
        """
        time, event = jnp.moveaxis(jnp.asarray(value), -1, 0)
        parameters = self.concentration, self.scale, self.eta
        inside = (time >= self.start) & (time <= self.stop)
        return jnp.where(
            inside, weibull_log_likelihood(*parameters, self.start, time, event), -jnp.inf
        )
