"""The update of the trees and the linear terms where the rows are too many to keep a basis for.

The Gram matrix is summed over blocks of rows that fit in the cache, and the fitted values come from the
flat forest. The regression is of the present residuals, since sums of a million responses would lose the
digits that tell two trees apart.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcausal.learners.protocol import Predictors, Regression
from jaxcausal.learners.rows import map_over_rows, sum_over_rows
from jaxcausal.runtime.compilation import product
from jaxcausal.sampling.variates import normal_quantile, open_uniform
from jaxcausal.trees.inference import block, collapsed
from jaxcausal.trees.inference.basis import contrast_basis, gram_matrix
from jaxcausal.trees.inference.working import Working
from jaxcausal.trees.model.flat import flatten, predict
from jaxcausal.trees.model.forest import Trees
from jaxcausal.trees.model.linear import TermPrior, linear_value
from jaxcausal.trees.model.state import Fitted, State

_GRAM_ROWS, _PREDICTED_ROWS = 512, 16_384


class _Mean(NamedTuple):
    """One block's trees with their leaves, and the linear coefficients."""

    trees: Trees
    contrast: Float[Array, "tree node"]
    coefficient: Float[Array, " term"]


class _Design(NamedTuple):
    """The predictors, and what makes a regression of them.

    Attributes:
        x: Its `values` are the columns that have linear terms.
        leaf_scale, term_scale: Prior standard deviations; 0 for a term that is not in the model.
        max_splits: The most splits that a block may have.
    """

    x: Predictors
    terms: TermPrior
    leaf_scale: Float[Array, ""]
    term_scale: Float[Array, " term"]
    max_splits: int

    def forest(
        self, trees: Trees, contrast: Float[Array, "block tree node"]
    ) -> Float[Array, " row"]:
        """The sum of some blocks of trees."""
        flat = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), (trees, contrast))
        splits = flatten(flat[0], flat[1], len(contrast) * self.max_splits)
        return map_over_rows(partial(predict, splits), self.x.ranks, _PREDICTED_ROWS)

    def one_block(self, mean: _Mean) -> Float[Array, " row"]:
        """The sum of one block's trees."""
        return self.forest(*jax.tree.map(lambda leaf: leaf[None], (mean.trees, mean.contrast)))

    def linear(self, coefficient: Float[Array, " term"]) -> Float[Array, " row"]:
        """The sum of the linear terms."""
        return linear_value(self.terms.centre + coefficient, self.x.values, self.terms.bent)

    def gram(self, offer: block.Offer, working: Working, noise: Array) -> Float[Array, "n n"]:
        """That of the offer's splits, the linear terms, the `noise` and the residuals."""

        def of_block(rows: tuple[Predictors, Working, Array], counts: Array) -> Array:
            x, (precision, residual), noise = rows
            # Sums of equal numbers round alike in every block, unless each has a factor of its own.
            dither = jnp.exp(noise[0] / 4)
            root, last = (
                a * (counts * dither) for a in (jnp.sqrt(precision), jnp.stack([noise, residual]))
            )
            panels = [panel * root for panel in contrast_basis(offer.pairs, offer.slots, x.ranks)]
            panels[-1] = jnp.concatenate([panels[-1], self.terms.build(x.values) * root, last])
            return gram_matrix(panels, offer.slots) / dither**2

        return sum_over_rows(of_block, (self.x, working, noise), _GRAM_ROWS)


def update_trees(
    keys: PRNGKeyArray,
    state: State,
    data: Regression,
    *,
    rows: Array,
    known: Array | float,
    settled: Bool[Array, ""],
    real: Bool[Array, "block tree"],
    offer_for: Callable[[PRNGKeyArray, Trees, Array], block.Offer],
    max_splits: int,
) -> tuple[State, Fitted]:
    """Update each block of trees, with the linear terms, given the other blocks.

    Args:
        keys: Five for each block.
        state: The chain's state. It has an approximation if the response is binary.
        data: Its predictors' `values` are the columns that have linear terms.
        rows: The sum of the rows' weights, without their precisions.
        known: An offset that is added to each row's score.
        settled: Whether the early part of warm-up is over.
        real: Which places hold a tree that can grow.
        offer_for: Proposals for some trees, given which of them are real.
        max_splits: The most splits that a block may have.
    """
    terms, approximation = state.prior.terms, state.approximation
    design = _Design(
        data.x, terms, state.leaf_sd(rows), state.term_sd(rows) * terms.used, max_splits
    )

    def fitted_with(forest: Float[Array, " row"], coefficient: Float[Array, " term"]) -> Fitted:
        return Fitted(forest, known + forest + design.linear(coefficient))

    def update(carry: tuple[Array, Fitted], part: tuple) -> tuple[tuple[Array, Fitted], tuple]:
        (coefficient, fitted), (keys, places, trees, contrast) = carry, part
        for_damping, for_accepting = open_uniform(keys[3], (2,))
        if approximation is None:
            precision = data.weight / state.noise**2
            working = Working(precision, jnp.sqrt(precision) * (data.y - fitted.score))
        else:
            normal = normal_quantile(open_uniform(keys[4], data.y.shape))
            working = approximation.working(fitted.score, data.weight, for_damping, normal)

        old = _Mean(trees, contrast, coefficient)
        new = _move_block(keys[:3], old, places, offer_for, design, working)
        forest = design.one_block(new) + (
            fitted.forest - design.one_block(old) if len(real) > 1 else 0
        )
        moved = fitted_with(forest, new.coefficient)

        acceptance = None
        if approximation is not None:
            acceptance = approximation.acceptance(fitted.score, moved.score, data, settled)
            choose = partial(jnp.where, for_accepting < acceptance)
            new, moved = jax.tree.map(choose, (new, moved), (old, fitted))
        return (new.coefficient, moved), (new.trees, new.contrast, acceptance)

    fitted = fitted_with(design.forest(state.trees, state.contrast), state.coefficient)
    (coefficient, fitted), (trees, contrast, acceptance) = jax.lax.scan(
        update, (state.coefficient, fitted), (keys, real, state.trees, state.contrast)
    )
    state = state._replace(trees=trees, contrast=contrast, coefficient=coefficient)
    if approximation is not None:
        approximation = approximation.tune(fitted.score, data.y, acceptance.mean(), settled)
    return state._replace(approximation=approximation), fitted


def _move_block(
    keys: PRNGKeyArray,
    present: _Mean,
    real: Bool[Array, " tree"],
    offer_for: Callable[[PRNGKeyArray, Trees, Array], block.Offer],
    design: _Design,
    working: Working,
) -> _Mean:
    """New trees and coefficients in a Gaussian regression. A random order makes the move reversible."""
    order_key, offer_key, settle_key = keys
    order = jnp.argsort(open_uniform(order_key, real.shape))
    real, trees, contrast = jax.tree.map(lambda leaf: leaf[order], (real, *present[:2]))
    offer = offer_for(offer_key, trees, real)
    after = _settle(settle_key, offer, _Mean(trees, contrast, present.coefficient), design, working)
    trees, contrast = jax.tree.map(lambda leaf: leaf.at[order].set(leaf), after[:2])
    return _Mean(trees, contrast, after.coefficient)


def _settle(
    key: PRNGKeyArray, offer: block.Offer, present: _Mean, design: _Design, working: Working
) -> _Mean:
    """`block.settle_offer`, for a regression of the residuals that the `present` coefficients leave."""
    count, size, rows = len(offer.log_ratio), len(offer.slots.used), len(working.residual)
    columns = size + len(design.term_scale)
    uniform = open_uniform(key, (count + columns + rows,))
    prior_noise, row_noise = jnp.split(normal_quantile(uniform[count:]), [columns])
    gram = design.gram(offer, working, row_noise)
    gram, scale = block.standardised(gram, size, design.leaf_scale, design.term_scale)

    before = jnp.append(block.in_slots(offer, present.contrast), present.coefficient)
    start = jnp.where(scale > 0, before / scale, 0)
    # Coefficients are measured from the start, so their prior's mean is -start.
    gram = _add_to_response(gram, -start)
    matrix = _add_to_response(block.include_present(gram, offer, design.term_scale), start)
    swaps = block.swap_trees(matrix, offer, design.term_scale, uniform[:count], design.max_splits)

    kept, precision = jnp.where(swaps.included, start, 0), gram[:columns, :columns]
    target = (
        gram[-1, :columns] + product(precision, start - kept) + gram[-2, :columns] + prior_noise
    )
    change, sound = collapsed.solve(swaps.covariance, precision, target)
    drawn = jnp.where(sound, (kept + change) * scale, before)
    return _Mean(*block.chosen_trees(offer, swaps.accepted & sound, drawn), drawn[size:])


def _add_to_response(matrix: Float[Array, "n n"], values: Float[Array, " column"]) -> Array:
    """The symmetric matrix, with some values added to the start of its last row and column."""
    return matrix.at[-1, : len(values)].add(values).at[: len(values), -1].add(values)
