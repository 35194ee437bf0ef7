"""The prior on one tree, and Metropolis-Hastings proposals for it.

New columns, positions and bandwidths are drawn from their priors or moved symmetrically, so they
cancel from every ratio. Since a cut is stored relative to its ancestors, no move can invalidate it.
"""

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

TOGGLE, CHANGE, NUDGE, REDRAW = range(4)
MOVE_PROBABILITY = np.array([0.3, 0.3, 0.15, 0.25], np.float32)


def log_shape_prior(split: Bool[Array, " node"]) -> Float[Array, ""]:
    """A node at depth d splits with probability 0.95 (1 + d)^-2, down to the cap on depth."""
    each = jnp.where(split, np.log(SPLIT_PROBABILITY), np.log1p(-SPLIT_PROBABILITY))
    return jnp.sum(jnp.where(exists(split), each, 0))


def _togglable(split: Bool[Array, " node"]) -> Bool[Array, " node"]:
    """The leaves that can grow, and the splits of two leaves, which can be pruned."""
    return exists(split) & (splits_under(split, 1) + splits_under(split, -1) == 0)


def _reflect(position: Array) -> Array:
    return jnp.abs((position + 1) % 2 - 1)


def propose(
    uniform: Float[Array, " noise"],
    tree: Trees,
    column_probability: Float[Array, " column"],
    *,
    soft: bool,
) -> tuple[Trees, Float[Array, ""]]:
    """A new tree, and the log of its prior ratio times its proposal ratio.

    The moves: grow or prune a node; change a split's column and cut; nudge a cut and the bandwidth;
    redraw the whole tree from the prior.
    """
    for_split, for_column, for_position = uniform[6:].reshape(3, NODES)
    for_move, for_node, for_bandwidth, for_size = uniform[:4]
    jitter = normal_quantile(uniform[4:6]) * jnp.exp(-3 * for_size)

    move = jnp.sum(for_move > np.cumsum(MOVE_PROBABILITY)[:-1])
    eligible = jnp.where(move == TOGGLE, _togglable(tree.split), tree.split)
    place = count_marked(eligible, NODE[:, None] > NODE)
    here = eligible & (place == jnp.floor(for_node * eligible.sum()))

    stops = for_split >= SPLIT_PROBABILITY
    redrawn = ~stops & exists(~stops)
    split = jnp.where(move == REDRAW, redrawn, tree.split ^ (here & (move == TOGGLE)))
    fresh = (move == REDRAW) | (here & (move != NUDGE))
    column = jnp.where(fresh, choose(column_probability, for_column), tree.column)
    nudged = jnp.where(
        here & (move == NUDGE), _reflect(tree.position + 0.5 * jitter[0]), tree.position
    )
    position = jnp.where(fresh, for_position, nudged)

    log_ratio = jnp.where(
        move == TOGGLE,
        log_shape_prior(split)
        - log_shape_prior(tree.split)
        + jnp.log(eligible.sum() / _togglable(split).sum()),
        0,
    )
    bandwidth = tree.bandwidth
    if soft:
        log_factor = jnp.where(move == NUDGE, 1.5 * jitter[1], 0)
        log_ratio += log_factor - bandwidth * jnp.expm1(log_factor) / MEAN_BANDWIDTH
        from_prior = -MEAN_BANDWIDTH * jnp.log(for_bandwidth)
        bandwidth = jnp.where(move == REDRAW, from_prior, bandwidth * jnp.exp(log_factor))
    return Trees(split, column, position, bandwidth), log_ratio


def propose_all(
    key: PRNGKeyArray, trees: Trees, column_probability: Float[Array, " column"], *, soft: bool
) -> tuple[Trees, Float[Array, " tree"]]:
    """One independent proposal for each tree."""
    uniform = open_uniform(key, (len(trees.bandwidth), 3 * NODES + 6))
    return jax.lax.optimization_barrier(
        jax.vmap(lambda u, tree: propose(u, tree, column_probability, soft=soft))(uniform, trees)
    )
