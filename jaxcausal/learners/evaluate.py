"""A function of a fitted model, for every posterior draw."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxcausal.learners.protocol import Model, Predictors, Regression
from jaxcausal.sampling.runtime import compiled, run_tasks

_BATCH = 50

type Statistic = Callable[[Model, Any, Any], Array]


def mean(model: Model, draw: Any, x: Predictors) -> Float[Array, " row"]:
    """The conditional mean of each row."""
    return model.conditional(draw, x).mean


def log_likelihood(model: Model, draw: Any, data: Regression) -> Float[Array, " row"]:
    """The log-density of each row's response."""
    return model.conditional(draw, data.x).log_density(jnp.asarray(data.y))


def fitted_mean(model: Model, draw: Any, data: Regression) -> Float[Array, ""]:
    """The weighted mean of the fitted values; 0 if there are no rows."""
    return jnp.sum(data.weight * mean(model, draw, data.x), where=data.weight > 0) / jnp.maximum(
        data.weight.sum(), 1e-9
    )


@partial(compiled, static_argnums=(0, 1))
def _map(statistic: Statistic, model: Model, draws: PyTree, argument: PyTree) -> Array:
    return jax.lax.map(lambda draw: statistic(model, draw, argument), draws)


def over_draws(statistic: Statistic, model: Any, draws: PyTree, argument: PyTree) -> np.ndarray:
    """`statistic(model, draw, argument)` for draws led by (chain, draw), in batches on all cores."""
    chains, per_chain = jax.tree.leaves(draws)[0].shape[:2]
    count = chains * per_chain
    flat = jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), draws)
    argument = jax.device_put(argument)

    def batch(start: int) -> PyTree:
        numbers = np.minimum(np.arange(start, start + _BATCH), count - 1)
        return jax.tree.map(lambda leaf: leaf[numbers], flat)

    result = _map.eval_shape(statistic, model, batch(0), argument)
    out = np.empty((count, *result.shape[1:]), result.dtype)

    def fill(start: int) -> Iterator[int]:
        values = _map(statistic, model, batch(start), argument)
        out[start : start + _BATCH] = np.asarray(values)[: count - start]
        yield 1

    tasks = [fill(start) for start in range(0, count, _BATCH)]
    run_tasks(tasks, total=len(tasks), label="Predicting", progress=False)
    return out.reshape(chains, per_chain, *out.shape[1:])
