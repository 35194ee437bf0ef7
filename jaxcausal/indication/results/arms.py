"""Survival of two arms from their own starting times, by weighted Kaplan-Meier and a Bayesian bootstrap.

The arms' difference is equation (1) of Mozer and Glickman, but allows for censoring, and weights people
by their chance of treatment.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcausal.runtime.arrays import pad_to, padded_size
from jaxcausal.runtime.blocks import Routine, map_items
from jaxcausal.sampling.variates import open_uniform

_BATCH = 50


class Entries(NamedTuple):
    """People as they enter an arm. Entries of one `person` share a bootstrap weight."""

    treated: Bool[Any, " entry"]
    exit: Float[Any, " entry"]
    died: Bool[Any, " entry"]
    person: Int[Any, " entry"]


def survival_at(
    horizon: Array, time: Float[Array, " entry"], died: Array, weight: Float[Array, "... entry"]
) -> Float[Array, "..."]:
    """Kaplan-Meier survival for each set of weights. It is NaN if nobody has any, or if the last of
    them is censored before the horizon. Deaths come before censorings at the same time."""
    order = jnp.lexsort((died, -time))
    time, died, weight = time[order], died[order], weight[..., order]
    at_risk = jnp.cumsum(weight, axis=-1)
    counts = died & (time <= horizon) & (weight > 0)
    survival = jnp.prod(jnp.where(counts, 1 - weight / at_risk, 1), axis=-1)
    last = jnp.argmax(weight > 0, axis=-1)
    known = (at_risk[..., -1] > 0) & (died[last] | (time[last] >= horizon))
    return jnp.where(known, jnp.maximum(survival, 0), jnp.nan)


def _survivals(shared: tuple, draw: tuple) -> Float[Array, "arm 2 window"]:
    (key, entries, edges, horizon), (number, begins, weight) = shared, draw
    uniform = open_uniform(jax.random.fold_in(key, number), entries.person.shape)
    weight *= -jnp.log(uniform)[entries.person] * (begins >= 0)
    before = begins < edges[:, None]
    sets = jnp.stack([before, before & ~jnp.pad(before, ((1, 0), (0, 0)))[:-1]])
    arms = jnp.stack([entries.treated, ~entries.treated])[:, None, None]
    # Rounding must not move a death or a censoring across the horizon.
    time = jnp.round((entries.exit - begins) / horizon, 9)
    return survival_at(jnp.ones(()), time, entries.died, weight * arms * sets)


def bootstrap_arms(
    key: PRNGKeyArray,
    entries: Entries,
    take: Callable[[Int[np.ndarray, " draw"]], tuple[np.ndarray, np.ndarray]],
    draws: int,
    windows: Float[np.ndarray, " window"],
    horizon: float,
    first: int = 0,
) -> Float[np.ndarray, "draw arm 2 window"]:
    """Survival a `horizon` after each entry begins: for the treated and the controls who begin within
    each window, and between it and the one before.

    For some draws, `take` gives when each entry begins (never, if that is negative) and its weight.
    These draws are numbered from `first` among all that share the key.
    """
    # Entries with no weight pad the arms, so that similar data share their compiled code.
    pad = partial(pad_to, size=padded_size(len(entries.exit), 3))
    with jax.enable_x64(True):
        return map_items(
            Routine(_survivals),
            (key, Entries(*map(pad, entries)), windows * (1 - 1e-9), np.float64(horizon)),
            lambda numbers: (first + numbers, *map(pad, take(numbers))),
            draws,
            most=_BATCH,
            cure="Lower draws=, or use fewer windows.",
        )
