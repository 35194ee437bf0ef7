"""The prior on one tree, and Metropolis-Hastings proposals for it.

New columns, positions and bandwidths are drawn from their priors or moved symmetrically, so they
cancel from every ratio. Since a cut is stored relative to its ancestors, no move can invalidate it.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcausal.sampling.variates import choose, normal_quantile, open_uniform
from jaxcausal.trees.model.forest import (
    NODE,
    NODE_DEPTH,
    NODES,
    Trees,
    count_marked,
    exists,
    splits_under,
)

MEAN_BANDWIDTH = 0.1
SPLIT_PROBABILITY = (0.95 * (1.0 + NODE_DEPTH) ** -2).astype(np.float32)

TOGGLE, CHANGE, RELABEL, REDRAW, NUDGE, SHAKE, RECUT, RESCALE = range(8)
_WITH_WEAK_DATA = np.array([0.22, 0.28, 0.1, 0.3, 0.06, 0.01, 0.02, 0.01], np.float32)
_WITH_STRONG_DATA = np.array([0.13, 0.12, 0.03, 0.14, 0.22, 0.14, 0.1, 0.12], np.float32)
_WEAK, _STRONG = 100.0, 2500.0
_SCALARS = 5


def move_probabilities(information: Float[Array, ""]) -> Float[Array, " move"]:
    """How often each move is tried, given the data's precision for a mean as a multiple of a leaf's prior's.

    With weak data the hard part is to find the columns, and with strong data to place the cuts. No move
    changes the `information`, so the probabilities cancel from every ratio.
    """
    strength = jnp.clip(jnp.log(information / _WEAK) / np.log(_STRONG / _WEAK), 0, 1)
    return (1 - strength) * _WITH_WEAK_DATA + strength * _WITH_STRONG_DATA


def log_shape_prior(split: Bool[Array, " node"]) -> Float[Array, ""]:
    """A node at depth d splits with probability 0.95 (1 + d)^-2, down to the cap on depth."""
    each = jnp.where(split, np.log(SPLIT_PROBABILITY), np.log1p(-SPLIT_PROBABILITY))
    return jnp.sum(jnp.where(exists(split), each, 0))


def _togglable(split: Bool[Array, " node"]) -> Bool[Array, " node"]:
    """The leaves that can grow, and the splits of two leaves, which can be pruned."""
    return exists(split) & (splits_under(split, 1) + splits_under(split, -1) == 0)


def _reflect(position: Array) -> Array:
    return jnp.abs(position - 2 * jnp.floor(position / 2 + 0.5))


def propose(
    uniform: Float[Array, " noise"],
    tree: Trees,
    column_probability: Float[Array, " column"],
    move_probability: Float[Array, " move"],
    *,
    soft: bool,
) -> tuple[Trees, Float[Array, ""]]:
    """A new tree, and the log of its prior ratio times its proposal ratio.

    - `TOGGLE` grows or prunes a node.
    - `CHANGE` gives a split a new column and cut, `RELABEL` a new column, and `RECUT` a new cut.
    - `REDRAW` draws the tree from the prior, half the time with its bandwidth.
    - `NUDGE` shifts one cut and the bandwidth, `SHAKE` every cut and the bandwidth, and `RESCALE` the
      bandwidth alone.
    """
    for_split, for_column, for_position = uniform[_SCALARS:].reshape(3, NODES)
    for_move, for_node, for_bandwidth, for_size, for_keeping = uniform[:_SCALARS]
    move, size = choose(move_probability, for_move), jnp.exp(-2.5 * for_size)
    eligible = jnp.where(move == TOGGLE, _togglable(tree.split), tree.split)
    place = count_marked(eligible, NODE[:, None] > NODE)
    here = eligible & (place == jnp.floor(for_node * eligible.sum()))

    stops = for_split >= SPLIT_PROBABILITY
    redrawn = ~stops & exists(~stops)
    split = jnp.where(move == REDRAW, redrawn, tree.split ^ (here & (move == TOGGLE)))
    fresh = (move == REDRAW) | (here & (move <= CHANGE))
    column = jnp.where(
        fresh | (here & (move == RELABEL)), choose(column_probability, for_column), tree.column
    )
    reach = jnp.where(move == SHAKE, 0.3, 0.5 * (here & (move == NUDGE)))
    shifted = _reflect(tree.position + reach * size * normal_quantile(for_position))
    position = jnp.where(
        fresh | (here & (move == RECUT)), for_position, jnp.where(reach > 0, shifted, tree.position)
    )

    log_ratio = jnp.where(
        move == TOGGLE,
        log_shape_prior(split)
        - log_shape_prior(tree.split)
        + jnp.log(eligible.sum() / _togglable(split).sum()),
        0,
    )
    bandwidth = tree.bandwidth
    if soft:
        reach = jnp.where(move == RESCALE, 2, 1.2 * ((move == NUDGE) | (move == SHAKE)))
        log_factor = reach * size * normal_quantile(for_bandwidth)
        log_ratio += log_factor - bandwidth * jnp.expm1(log_factor) / MEAN_BANDWIDTH
        from_prior, anew = -MEAN_BANDWIDTH * jnp.log(for_bandwidth), for_keeping < 0.5
        bandwidth = jnp.where((move == REDRAW) & anew, from_prior, bandwidth * jnp.exp(log_factor))
    return Trees(split, column, position, bandwidth), log_ratio


def propose_all(
    key: PRNGKeyArray,
    trees: Trees,
    column_probability: Float[Array, " column"],
    move_probability: Float[Array, " move"],
    *,
    soft: bool,
) -> tuple[Trees, Float[Array, " tree"]]:
    """One independent proposal for each tree."""
    uniform = open_uniform(key, (len(trees.bandwidth), 3 * NODES + _SCALARS))
    each = jax.vmap(partial(propose, soft=soft), (0, 0, None, None))
    return jax.lax.optimization_barrier(each(uniform, trees, column_probability, move_probability))


def from_prior(
    rng: np.random.Generator,
    real: Bool[np.ndarray, "*tree"],
    probability: np.ndarray,
    *,
    soft: bool,
) -> Trees:
    """Trees from the prior, cut to three splits each so that any block can hold them. In NumPy."""
    split = rng.random((*real.shape, NODES)) < SPLIT_PROBABILITY
    split &= real[..., None] & split[..., :1] & (NODE_DEPTH < 2)
    column = np.searchsorted(np.cumsum(probability), rng.random(split.shape) * probability.sum())
    bandwidth = soft * rng.exponential(MEAN_BANDWIDTH, real.shape)
    return Trees._make((split, column * split, rng.random(split.shape), bandwidth))
