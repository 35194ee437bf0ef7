"""A function of a fitted model, for every posterior draw."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxcausal.learners.protocol import Model, Predictors, Regression
from jaxcausal.runtime.blocks import Routine, map_draws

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


def _of_draw(statistic: Statistic, model: Model, argument: PyTree, item: tuple) -> Array:
    return statistic(model, item[0], argument)


def over_draws(statistic: Statistic, model: Any, draws: PyTree, argument: PyTree) -> np.ndarray:
    """`statistic(model, draw, argument)` for draws led by (chain, draw)."""
    cure = "Ask for fewer rows at a time, or fit with fewer draws=."
    return map_draws(Routine(_of_draw, (statistic, model)), argument, draws, most=_BATCH, cure=cure)
