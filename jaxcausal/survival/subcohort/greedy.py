"""Greedy Bayesian D-optimal selection, as in section 4.1 of Reinikainen and Karvanen (2022).

Their equation (7) is minus the mean, over posterior draws, of the determinant D of the slopes' covariance.
The objective here is the log of that mean, summed over models with weights. It is convex in the
information, so its gradient bounds what any candidate can gain. One product gives every candidate's
bound, and only those whose bound could win are scored exactly.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcausal.runtime.compilation import compiled
from jaxcausal.runtime.threads import progress_bar, run_tasks
from jaxcausal.survival.subcohort.information import d_criterion

TOLERANCE = 1e-3
_BATCH, _ENTRIES_PER_CALL, _BUFFER = 8, 5e8, 256


class Search(NamedTuple):
    """Each model's information so far, each candidate's cost (inf once chosen), and the money left.

    Gains are judged `per_cost`, or as they are.
    """

    totals: tuple[Float[Any, "draw entry"], ...]
    cost: Float[Any, " candidate"]
    budget: Any
    per_cost: Any = True


def model_weights(targets: tuple[int, ...]) -> Float[np.ndarray, " model"]:
    """Weights that add up to 1, and give each model's typical variance the same say."""
    return 1 / np.array(targets) / np.sum(1 / np.array(targets))


def objective(
    totals: tuple[Float[Array, "... draw entry"], ...], targets: tuple[int, ...]
) -> Array:
    """The log of the posterior mean of D, summed over models with weights. Selection lowers it."""
    each = zip(model_weights(targets), totals, targets, strict=True)
    return sum(w * jnp.log(d_criterion(total, count).mean(axis=-1)) for w, total, count in each)  # pyrefly: ignore[bad-return]


def _best(search: Search, offers: tuple[Array, ...], targets: tuple[int, ...]) -> Array:
    """The affordable candidate who gains most for their cost, or -1 if there is none."""
    value, slopes = jax.value_and_grad(objective)(search.totals, targets)
    price = jnp.where(search.per_cost, search.cost, 1)
    bound = -sum(
        offer.reshape(len(offer), -1) @ slope.ravel().astype(offer.dtype)
        for offer, slope in zip(offers, slopes, strict=True)
    )
    bound = jnp.where(search.cost <= search.budget, bound / price, -jnp.inf).astype(jnp.float32)

    def score(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bound, most, best = carry
        limit, batch = jax.lax.top_k(bound, min(_BATCH, len(bound)))
        totals = tuple(t + offer[batch] for t, offer in zip(search.totals, offers, strict=True))
        gain = jnp.where(
            limit > -jnp.inf, (value - objective(totals, targets)) / price[batch], -jnp.inf
        )
        best = jnp.where(gain.max() > most, batch[gain.argmax()], best)
        return bound.at[batch].set(-jnp.inf), jnp.maximum(most, gain.max()), best

    def unsettled(carry: tuple[Array, Array, Array]) -> Array:
        return carry[0].max() > carry[1] * (1 + TOLERANCE)

    return jax.lax.while_loop(unsettled, score, (bound, jnp.float64(-jnp.inf), jnp.int32(-1)))[2]


@partial(compiled, static_argnums=2)
def _advance(
    search: Search, offers: tuple[Array, ...], targets: tuple[int, ...], count: Array
) -> tuple[Search, Int[Array, " step"]]:
    def add(step: Array, carry: tuple[Search, Array]) -> tuple[Search, Array]:
        search, chosen = carry
        best = _best(search, offers, targets)
        totals = tuple(t + offer[best] for t, offer in zip(search.totals, offers, strict=True))
        budget = jnp.where(best < 0, -1, search.budget - search.cost[best])
        return Search(
            totals, search.cost.at[best].set(jnp.inf), budget, search.per_cost
        ), chosen.at[step].set(best)

    return jax.lax.fori_loop(0, count, add, (search, jnp.full(_BUFFER, -1, jnp.int32)))


def choose(
    search: Search,
    offers: tuple[Float[Any, "candidate draw entry"], ...],
    targets: tuple[int, ...],
    most: int,
    *,
    progress: bool,
) -> Int[np.ndarray, " chosen"]:
    """Up to `most` candidates in the order chosen, the first on a tie. Call it inside `jax.enable_x64`."""
    chosen: list[int] = []
    offers = jax.device_put(offers)
    per_call = int(np.clip(_ENTRIES_PER_CALL / sum(offer.size for offer in offers), 1, _BUFFER))

    def run(search: Search) -> Iterator[int]:
        while count := min(per_call, most - len(chosen)):
            search, new = _advance(search, offers, targets, np.int64(count))
            chosen.extend(found := [k for k in np.asarray(new).tolist() if k >= 0])
            yield len(found)
            if len(found) < count:
                return

    with progress_bar("Selecting", most, progress) as bar:
        run_tasks([run(search)], bar.update)
    return np.array(chosen, int)
