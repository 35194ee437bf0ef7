"""Quantities given as a number or as a distribution."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import promote_shapes, validate_sample

from jaxcausal.common.arguments import require_number
from jaxcausal.sampling.seeds import plain_key

type Uncertain = float | Distribution


class Triangular(Distribution):
    """The triangular distribution from `low` to `high`, with its peak at `mode`.

    Args:
        low, high: The least and the greatest value.
        mode: Where the density peaks. It may be at either end.
        validate_args: Whether NumPyro checks the parameters and the values.

    Example:
        reduction = jc.Triangular(-20, -10, 0)
    """

    arg_constraints = {  # noqa: RUF012
        "low": constraints.real,
        "peak": constraints.real,
        "high": constraints.real,
    }
    reparametrized_params = ["low", "peak", "high"]  # noqa: RUF012

    def __init__(
        self, low: ArrayLike, mode: ArrayLike, high: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        if not any(isinstance(value, jax.core.Tracer) for value in (low, mode, high)):
            a, b, c = map(np.asarray, (low, mode, high))
            if not np.all((a <= b) & (b <= c) & (a < c)):
                raise ValueError(
                    f"Triangular(low, mode, high) needs low <= mode <= high and low < high, "
                    f"not {low}, {mode}, {high}."
                )
        self.low, self.peak, self.high = promote_shapes(1.0 * low, 1.0 * mode, 1.0 * high)
        shape = jnp.broadcast_shapes(jnp.shape(low), jnp.shape(mode), jnp.shape(high))
        super().__init__(shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        """The interval from `low` to `high`."""
        return constraints.interval(self.low, self.high)

    @property
    def mode(self) -> Array:
        """Where the density peaks."""
        return jnp.broadcast_to(self.peak, self.batch_shape)

    @property
    def mean(self) -> Array:
        """The mean of the three corners."""
        return (self.low + self.mode + self.high) / 3

    @property
    def variance(self) -> Array:
        """The variance."""
        left, right = self.mode - self.low, self.high - self.mode
        return (left**2 + left * right + right**2) / 18

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw values, by inverting the distribution function.

        Args:
            key: A JAX random key.
            sample_shape: The shape of the independent draws.

        Returns:
            An array of the shape `sample_shape + batch_shape`.

        Example:
            reduction.sample(jax.random.key(0), (3,))
        """
        assert key is not None
        return self.icdf(jax.random.uniform(key, sample_shape + self.batch_shape))

    def _side(self, value: ArrayLike) -> tuple[Array, Array, Array]:
        """Whether `value` is left of the peak, its distance from that end, and that side's width."""
        left = (value < self.mode) | (self.mode == self.high)
        distance = jnp.where(left, value - self.low, self.high - value)
        return left, distance, jnp.where(left, self.mode - self.low, self.high - self.mode)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        """The log-density.

        Args:
            value: Where to evaluate it.

        Returns:
            The log-density at each value; -inf outside the support.

        Example:
            reduction.log_prob(-5.0)
        """
        _, distance, side = self._side(value)
        density = 2 * distance / (side * (self.high - self.low))
        inside = (value >= self.low) & (value <= self.high)
        return jnp.where(inside, jnp.log(jnp.where(inside, density, 1)), -jnp.inf)

    def cdf(self, value: ArrayLike) -> Array:
        """The distribution function.

        Args:
            value: Where to evaluate it.

        Returns:
            The probability of a draw up to each value.

        Example:
            reduction.cdf(-5.0)
        """
        left, distance, side = self._side(jnp.clip(value, self.low, self.high))
        tail = distance**2 / (side * (self.high - self.low))
        return jnp.where(left, tail, 1 - tail)

    def icdf(self, q: ArrayLike) -> Array:
        """The quantile function.

        Args:
            q: Probabilities.

        Returns:
            The value below which each of those shares of the draws lies.

        Example:
            reduction.icdf(0.975)
        """
        width = self.high - self.low
        left = q * width < self.mode - self.low
        area = jnp.where(left, q * (self.mode - self.low), (1 - q) * (self.high - self.mode))
        return jnp.where(
            left, self.low + jnp.sqrt(area * width), self.high - jnp.sqrt(area * width)
        )

    def __repr__(self) -> str:
        return f"Triangular({self.low}, {self.peak}, {self.high})"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Sorted:
    """A distribution whose arrays are in the order of their names.

    One of a user's own class is `unique`, and so compiled afresh: its code may read a global that changed.
    """

    fields: dict[str, Any]
    kind: Any = field(metadata={"static": True})
    constants: tuple = field(metadata={"static": True})
    unique: object = field(metadata={"static": True})


def sort_priors(tree: PyTree) -> PyTree:
    """The tree, fit to be a compiled function's argument. NumPyro orders a distribution's arrays
    differently in each process, which would make the function miss the persistent cache."""

    def sort(node: Any) -> Any:
        if not isinstance(node, Distribution):
            return node
        arrays, constants = node.tree_flatten()
        fields = dict(zip(node.gather_pytree_data_fields(), arrays, strict=True))
        known = type(node).__module__.startswith(("numpyro.", "jaxcausal."))
        return _Sorted(sort_priors(fields), type(node), constants, None if known else object())

    return jax.tree.map(sort, tree, is_leaf=lambda node: isinstance(node, Distribution))


def restore_priors(tree: PyTree) -> PyTree:
    """The tree as it was before `sort_priors`."""

    def restore(node: Any) -> Any:
        if not isinstance(node, _Sorted):
            return node
        arrays = [
            restore_priors(node.fields[name]) for name in node.kind.gather_pytree_data_fields()
        ]
        return node.kind.tree_unflatten(node.constants, arrays)

    return jax.tree.map(restore, tree, is_leaf=lambda node: isinstance(node, _Sorted))


def require_uncertain(name: str, value: object) -> None:
    """Refuse anything but a finite number or a NumPyro distribution of one number."""
    if not isinstance(value, Distribution):
        require_number(f"{name}, unless it is a NumPyro distribution,", value)
    elif value.shape():
        raise ValueError(f"{name} must be a distribution of one number, not of {value.shape()}.")


def sample_uncertain(
    value: Uncertain, key: PRNGKeyArray, count: int
) -> Float[np.ndarray, " count"]:
    """Draws from a distribution, or copies of a number."""
    if isinstance(value, Distribution):
        return np.asarray(value.sample(plain_key(key), (count,)), float)
    return np.full(count, float(value))
