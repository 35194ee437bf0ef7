"""One update of a block of trees, their leaves and the linear terms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcausal.learners.probit import Outcomes
from jaxcausal.sampling.variates import normal_quantile, open_uniform
from jaxcausal.trees.inference import collapsed, hamiltonian
from jaxcausal.trees.inference.basis import (
    Slots,
    assign_slots,
    combine,
    gram_matrix,
)
from jaxcausal.trees.model.forest import Trees


class Offer(NamedTuple):
    """A block's trees interleaved with their proposals (each proposal first), and their splits' slots."""

    pairs: Trees
    log_ratio: Float[Array, " tree"]
    slots: Slots


class Regressors(NamedTuple):
    """The Gaussian regression that a block takes part in.

    Attributes:
        terms: The linear terms, led by the intercept's ones.
        response, offset: The response, and the part of its mean that is neither the block's nor linear.
        precision: Each row's weight over the noise variance.
        leaf_scale, term_scale: Prior standard deviations; 0 for a term that is not in the model.
        outcomes: For a probit, what the response stands in for.
    """

    terms: Float[Array, "term row"]
    response: Float[Array, " row"]
    offset: Float[Array, " row"]
    precision: Float[Array, " row"]
    leaf_scale: Float[Array, ""]
    term_scale: Float[Array, " term"]
    outcomes: Outcomes | None


def make_offer(
    trees: Trees, proposals: Trees, log_ratio: Float[Array, " tree"], size: int
) -> Offer:
    """Lay out the current trees, and as many of the leading proposals as the slots will hold.

    How many fit does not change when any of them trades places with its tree, so leaving out the
    rest keeps the chain reversible. A proposal with a log ratio of -inf is left out too.
    """
    new = jnp.where(log_ratio > -jnp.inf, proposals.split.sum(axis=1), 0)
    offered = (trees.split.sum() + jnp.cumsum(new) <= size) & (log_ratio > -jnp.inf)
    proposals = proposals._replace(split=proposals.split & offered[:, None])
    pairs = jax.tree.map(
        lambda *both: jnp.stack(both, axis=1).reshape(-1, *both[0].shape[1:]), proposals, trees
    )
    return Offer(pairs, jnp.where(offered, log_ratio, -jnp.inf), assign_slots(pairs.split, size))


def in_slots(offer: Offer, contrast: Float[Array, "tree node"]) -> Float[Array, " slot"]:
    """The current trees' contrasts, and 0 for the proposals' splits and in empty slots."""
    tree, node = offer.slots.tree, offer.slots.node
    return jnp.where(tree % 2, contrast[tree // 2, node], 0)


def standardised(
    gram: Float[Array, "n n"], size: int, leaf_scale: Array, term_scale: Float[Array, " term"]
) -> tuple[Float[Array, "n n"], Float[Array, " column"]]:
    """The matrix that `collapsed` works on, and the prior standard deviations that scale its columns.

    `gram` is that of `size` slots, the linear terms, some noise and the response.
    """
    scale = jnp.concatenate([jnp.full(size, leaf_scale), term_scale, jnp.ones(2)], dtype=gram.dtype)
    return scale[:, None] * gram * scale + jnp.eye(len(scale), dtype=gram.dtype), scale[:-2]


def _columns_of(offer: Offer, accepted: Array | bool, term_scale: Array) -> Bool[Array, " column"]:
    """The columns in the model, given whether each slot's pair of trees has been swapped."""
    slots = offer.slots
    return jnp.concatenate([slots.used & ((slots.tree % 2 == 1) != accepted), term_scale > 0])


def include_present(gram: Float[Array, "n n"], offer: Offer, term_scale: Array) -> Array:
    """Sweep the current trees' splits and the linear terms into the model."""
    return collapsed.include(gram, _columns_of(offer, False, term_scale))


class Swaps(NamedTuple):
    """Which proposals were accepted, the columns then in the model, and their posterior covariance."""

    accepted: Bool[Array, " tree"]
    included: Bool[Array, " column"]
    covariance: Float[Array, "column column"]


def swap_trees(
    matrix: Float[Array, "n n"],
    offer: Offer,
    term_scale: Float[Array, " term"],
    uniform: Float[Array, " tree"],
    max_splits: int,
) -> Swaps:
    """Accept or reject each proposal in turn, with all coefficients integrated out."""
    sizes = offer.pairs.split.sum(axis=1, dtype=jnp.int32).reshape(-1, 2)
    threshold, size = jnp.log(uniform) - offer.log_ratio, len(offer.slots.used)
    matrix, accepted = collapsed.accept_in_turn(matrix, sizes, threshold, max_splits, size)
    included = _columns_of(offer, accepted[offer.slots.tree // 2], term_scale)
    return Swaps(accepted, included, collapsed.covariance_of(matrix, included))


def _pick(pair: Array, accepted: Bool[Array, " tree"]) -> Array:
    return jax.vmap(jnp.where)(accepted, pair[0::2], pair[1::2])


def chosen_trees(
    offer: Offer, accepted: Bool[Array, " tree"], drawn: Float[Array, " column"]
) -> tuple[Trees, Float[Array, "tree node"]]:
    """Each tree or its proposal, and their contrasts among the `drawn` coefficients."""
    trees = jax.tree.map(lambda pair: _pick(pair, accepted), offer.pairs)
    return trees, jnp.where(trees.split, drawn[_pick(offer.slots.of, accepted)], 0)


def settle_offer(
    keys: PRNGKeyArray,
    offer: Offer,
    basis: list[Float[Array, "_slot row"]],
    regressors: Regressors,
    current: tuple[Float[Array, "tree node"], Float[Array, " term"]],
    max_splits: int,
) -> tuple[Trees, Array, Array, Array]:
    """Accept or reject each proposal with all coefficients integrated out, then draw those jointly.

    Returns the trees, their contrasts, the linear coefficients, and the sum of the trees in the rows
    that count. If rounding spoils the draw, the trees and the `current` coefficients stay.
    """
    terms, response, offset, precision, leaf_scale, term_scale, outcomes = regressors
    slots, (key, refresh_key) = offer.slots, keys
    count, size, rows = len(offer.log_ratio), len(slots.used), len(response)
    columns = size + len(terms)
    uniform = open_uniform(key, (count + columns + rows,))
    prior_noise, row_noise = jnp.split(normal_quantile(uniform[count:]), [columns])

    root = jnp.sqrt(precision)
    panels = [panel * root for panel in basis]
    extra = terms * root, row_noise[None], ((response - offset) * root)[None]
    panels[-1] = jnp.concatenate([panels[-1], *extra])
    gram, scale = standardised(gram_matrix(panels, slots), size, leaf_scale, term_scale)
    matrix = include_present(gram, offer, term_scale)
    accepted, included, covariance = swap_trees(
        matrix, offer, term_scale, uniform[:count], max_splits
    )

    # The posterior mean of data and prior perturbed by their own noise is a posterior draw.
    target = gram[-1, :columns] + gram[-2, :columns] + prior_noise
    drawn, sound = collapsed.solve(covariance, gram[:columns, :columns], target)
    if outcomes is not None:
        share: Array | float = 1.0
        if rows > hamiltonian.LIGHT_MASS_ROWS:
            share = hamiltonian.information_share(
                outcomes, open_uniform(jax.random.fold_in(key, 1))
            )
            mass = share * gram + (1 - share) * jnp.eye(len(gram), dtype=gram.dtype)
            covariance = collapsed.covariance_of(collapsed.include(mass, included), included)
        design = jnp.concatenate(panels)[:columns]
        drawn = hamiltonian.move_coefficients(
            refresh_key, drawn, scale, covariance, design, offset, outcomes, share
        )
    drawn = jnp.where(sound, drawn * scale, jnp.append(in_slots(offer, current[0]), current[1]))

    trees, contrast = chosen_trees(offer, accepted & sound, drawn)
    value = combine(jnp.pad(drawn[:size], (0, len(gram) - size)), panels)
    return trees, contrast, drawn[size:], value / jnp.where(root > 0, root, 1)
