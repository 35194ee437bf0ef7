"""The Gibbs kernel of the soft-tree ensemble.

The model is that of Josefsson, Karalija and Daniels, section 5, and the prior on the columns that the
trees split on is that of their section 5.2.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcausal.learners.binary import NormalPrior, find_mode
from jaxcausal.learners.families import Gaussian, Probit
from jaxcausal.learners.probit import Outcomes, latent_responses
from jaxcausal.learners.protocol import AnyArray, Columns, Family, Model, Predictors, Regression
from jaxcausal.learners.rows import MANY_ROWS, thinned
from jaxcausal.learners.screening import count_outcomes, residual_spread
from jaxcausal.runtime.compilation import product
from jaxcausal.sampling.variates import open_uniform
from jaxcausal.trees.inference import block, hamiltonian, many_rows, moves, scales
from jaxcausal.trees.inference.basis import combine, contrast_basis
from jaxcausal.trees.inference.working import Approximation
from jaxcausal.trees.model.flat import Splits, flatten, predict
from jaxcausal.trees.model.forest import NODES, Trees
from jaxcausal.trees.model.linear import WAVE_SCALE, first_coefficients, linear_value, term_prior
from jaxcausal.trees.model.sparsity import column_probability, initial_sparsity, update_sparsity
from jaxcausal.trees.model.state import Fitted, NoiseTrend, Prior, State

type SplitPrior = Literal["ldart", "dart", "uniform"]

BLOCK = 20
SPLITS_PER_BLOCK = 64
_SPARE_SLOTS = 16
_MOST_ROWS_AT_ONCE, _ENOUGH_EVENTS = 200_000, 75
_FIRST_TERM_SCALE, _PILOT_ROWS = 0.5, 50_000
_FIRST_LEVEL_SPREAD = 0.25


class Draw(NamedTuple):
    """One posterior draw. `coefficient` is the intercept, then any linear terms."""

    splits: Splits
    coefficient: Float[Array, " term"]
    bent: Int[Array, " treatment"]
    leaf_scale: Float[Array, ""]
    noise: Float[Array, ""]
    noise_trend: NoiseTrend | None = None


def _update_noise(
    key: PRNGKeyArray, state: State, data: Regression, rows: Array, residual: Float[Array, " row"]
) -> State:
    """Draw the noise's standard deviation."""
    return scales.update_noise(key, state, jnp.sum(data.weight * residual**2), rows)


def _suits_parabolas(data: Regression) -> bool:
    """Whether a probit has the events for `working` to be the better sampler, or too many rows to hold."""
    rarer = min(count_outcomes(data))
    return rarer >= _ENOUGH_EVENTS or len(data.y) > _MOST_ROWS_AT_ONCE


def _rotate(turn: Array, array: Array) -> Array:
    return jax.lax.dynamic_slice_in_dim(jnp.concatenate([array, array]), turn, len(array))


@dataclass(frozen=True)
class SoftTreeKernel(Model):
    """A sum of soft trees, with an intercept and optional linear terms, as a Markov kernel.

    It follows `jaxcausal.learners.Model`, and computes in the precision of its predictors.

    Attributes:
        family: `"gaussian"` for a continuous response, or `"probit"` for a binary one.
        trees: The number of trees.
        split_prior: The prior on which columns splits use: "ldart", "dart" or "uniform".
        soft: Whether each tree learns a bandwidth. If not, the trees are hard.
        linear: Whether linear main effects stand beside the trees.
        fixed_data: Whether the data stay the same from sweep to sweep. `on_fixed_data` sets it.

    Example:
        tree_kernel = jc.trees.SoftTreeKernel("gaussian", trees=5)
    """

    family: Family = "gaussian"
    trees: int = 20
    split_prior: SplitPrior = "ldart"
    soft: bool = True
    linear: bool = True
    fixed_data: bool = False

    @property
    def blocks(self) -> tuple[int, int]:
        """The number of blocks, and of places for trees in each."""
        count = -(-self.trees // BLOCK)
        return count, -(-self.trees // count)

    @property
    def max_splits(self) -> int:
        """The most splits that the forest can have."""
        return self.blocks[0] * SPLITS_PER_BLOCK

    def init(self, data: Regression, columns: Columns) -> State:
        """Start a chain.

        Args:
            data: The response and its predictors.
            columns: The facts about the predictors.

        Returns:
            The first state: trees with no splits, and the default prior for these data.

        Example:
            tree_state = tree_kernel.init(data, columns)
        """
        gaussian = self.family == "gaussian"
        grouping, sparsity = initial_sparsity(columns, by_wave=self.split_prior == "ldart")
        wave = np.asarray(grouping.member)[:, columns.variable]
        terms, term_scale = term_prior(data, columns, wave, family=self.family, linear=self.linear)
        prior = Prior(
            leaf_scale=(1.5 if gaussian else 3) / np.sqrt(self.trees),
            noise_scale=residual_spread(data, columns.present) if gaussian else 1.0,
            terms=terms,
            grouping=grouping,
        )
        nodes = np.zeros((*self.blocks, NODES))
        bandwidth = np.full(self.blocks, moves.MEAN_BANDWIDTH * self.soft)
        state = State(
            trees=Trees._make((nodes > 0, nodes.astype(np.int32), nodes + 0.5, bandwidth)),
            contrast=nodes,
            coefficient=first_coefficients(terms, data, self.family),
            leaf_scale=prior.leaf_scale,
            coefficient_scale=term_scale,
            wave_scale=np.full(len(wave), WAVE_SCALE),
            noise=prior.noise_scale,
            sparsity=sparsity,
            prior=prior,
        )
        if len(data.y) > MANY_ROWS:
            state = self._start_from_linear_model(state, data)
        dtype = data.x.ranks.dtype
        return jax.tree.map(
            lambda leaf: leaf.astype(dtype) if leaf.dtype.kind == "f" else leaf,
            jax.tree.map(np.asarray, state),
        )

    def disperse(self, rng: np.random.Generator, state: State, data: Regression) -> State:
        """Give one chain a start of its own.

        Args:
            rng: The chain's own generator.
            state: What `init` gave.
            data: The response and its predictors.

        Returns:
            The state with trees from the prior, and with its scales and intercept moved at random.

        Example:
            tree_state = tree_kernel.disperse(np.random.default_rng(0), tree_state, data)
        """
        share = np.asarray(state.prior.grouping.share)
        trees = moves.from_prior(rng, np.asarray(self._real_trees(state)), share, soft=self.soft)
        for_leaves, for_noise, for_level = rng.standard_normal(3)
        level = _FIRST_LEVEL_SPREAD * for_level * (state.approximation is None)
        moved = state._replace(
            trees=trees,
            coefficient=state.coefficient + level * (np.arange(len(state.coefficient)) == 0),
            leaf_scale=state.leaf_scale * np.exp(for_leaves / 2),
            noise=state.noise * np.exp((self.family == "gaussian") * for_noise / 4),
        )
        return jax.tree.map(lambda new, old: np.asarray(new, old.dtype), moved, state)

    @property
    def on_fixed_data(self) -> "SoftTreeKernel":
        """The same kernel, except that a probit on many rows keeps an approximation of their likelihood."""
        return replace(self, fixed_data=True) if self.family == "probit" else self

    def _start_from_linear_model(self, state: State, data: Regression) -> State:
        """On many rows, trees that take up a linear effect are slow to give it back to its term."""
        terms = state.prior.terms
        scale = np.where(terms.shrunk.any(axis=0), _FIRST_TERM_SCALE, state.coefficient_scale)
        state = state._replace(coefficient_scale=scale)
        if self.family == "gaussian":
            return state
        values = np.asarray(self._linear_columns(data.x))
        straight = slice(1 + len(values))
        prior = NormalPrior(terms.centre[straight], scale[straight], terms.used[straight])
        pilot = thinned(
            Regression(Predictors(values, values[:0]), data.y, data.weight), _PILOT_ROWS
        )
        mode = find_mode("probit", pilot, prior).coefficient
        state = state._replace(coefficient=np.pad(mode - prior.mean, (0, len(terms.bent))))
        if not (self.fixed_data and _suits_parabolas(data)):
            return state
        score = mode[0] + mode[1:].astype(values.dtype) @ values
        return state._replace(approximation=Approximation.around(score, data))

    def step(
        self,
        key: PRNGKeyArray,
        state: State,
        data: Regression,
        settled: Bool[Array, ""],
        known: Array | float = 0.0,
        precision: Array | float = 1.0,
    ) -> State:
        """Update the trees, their scales, the noise and the split probabilities by one Gibbs sweep.

        Args:
            key: A JAX random key.
            state: The chain's current state.
            data: The response and its predictors.
            settled: Whether the early part of warm-up is over. Split probabilities are learned from
                then on.
            known: An offset that is added to each row's score.
            precision: For a continuous response, what each row's noise variance is divided by.

        Returns:
            The next state.

        Example:
            tree_state = jax.jit(tree_kernel.step)(jax.random.key(0), tree_state, data, True)
        """
        # One split for the whole sweep, since each is slow to compile.
        keys = jax.random.split(key, (1 + self.blocks[0], 6))
        leaf_keys, sparsity_keys, (noise_key, term_key) = keys[0].reshape(3, 2)
        rows = jnp.sum(data.weight)
        weighted = data._replace(weight=data.weight * precision)

        if len(data.y) > MANY_ROWS and (
            self.family == "gaussian" or state.approximation is not None
        ):
            state, fitted = self._update_on_many_rows(
                keys[1:], state, weighted, rows, known, settled
            )
        else:
            state, fitted = self._update_trees(keys[1:], state, weighted, rows, known)
        state, stretch = self._update_leaf_scale(leaf_keys, state, weighted, rows, fitted)
        if self.family == "gaussian":
            residual = fitted.residual(data.y, stretch)
            state = _update_noise(noise_key, state, weighted, rows, residual)
        if self.linear:
            state = scales.update_coefficient_scales(term_key, state, rows)
        if self.split_prior != "uniform":
            state = self._update_split_probabilities(sparsity_keys, state, settled)
        return state

    def draw(self, state: State) -> Draw:
        """Take from a state what is kept as a posterior draw.

        Args:
            state: The chain's current state.

        Returns:
            The forest in the form that predicts fastest, with the coefficients and the noise.

        Example:
            tree_draw = jax.jit(tree_kernel.draw)(tree_state)
        """
        terms = state.prior.terms
        coefficient = terms.centre + state.coefficient
        return Draw(self._splits(state), coefficient, terms.bent, state.leaf_scale, state.noise)

    def score(self, draw: Draw, x: Predictors) -> Float[Array, " row"]:
        """The sum of the trees and the linear terms.

        Args:
            draw: One posterior draw, as `draw` gives it.
            x: The predictors of some rows.

        Returns:
            Each row's standardised mean or, for a binary response, its probit.

        Example:
            jax.jit(tree_kernel.score)(tree_draw, x)
        """
        linear = linear_value(draw.coefficient, self._values(x), draw.bent)
        return predict(draw.splits, x.ranks) + linear

    def conditional(self, draw: Draw, x: Predictors) -> Gaussian | Probit:
        """The response's distribution at `x`, given one draw.

        Args:
            draw: One posterior draw, as `draw` gives it.
            x: The predictors of some rows.

        Returns:
            A `Gaussian` or a `Probit` for each row.

        Example:
            jax.jit(tree_kernel.conditional)(tree_draw, x).mean
        """
        score = self.score(draw, x)
        if self.family == "probit":
            return Probit(score)
        if draw.noise_trend is None:
            return Gaussian(score, draw.noise)
        return Gaussian(score, draw.noise * draw.noise_trend.factor(x))

    def _linear_columns(self, x: Predictors) -> Float[AnyArray, "column row"]:
        """The columns that have linear terms."""
        return x.values if self.linear else x.values[:0]

    def _values(self, x: Predictors) -> Float[Array, "column row"]:
        return jnp.asarray(self._linear_columns(x))

    def _splits(self, state: State) -> Splits:
        trees, contrast = jax.tree.map(
            lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), (state.trees, state.contrast)
        )
        return flatten(trees, contrast, self.max_splits)

    def _real_trees(self, state: State) -> Bool[Array, "block tree"]:
        """Which places hold a tree that can grow. With no column to split on, none can."""
        count, width = self.blocks
        places = self.trees > np.arange(count * width).reshape(width, count).T
        return state.prior.grouping.member.any() & places

    def _offer(
        self,
        state: State,
        data: Regression,
        rows: Array,
        key: PRNGKeyArray,
        trees: Trees,
        real: Bool[Array, " tree"],
    ) -> block.Offer:
        """A proposal for each real tree of a block, given the state's scales and split probabilities."""
        information = rows * (state.leaf_sd(rows) / state.noise) ** 2
        if self.family == "probit":
            outcomes = Outcomes(data.weight * data.y, data.weight * (1 - data.y))
            information *= hamiltonian.row_information(outcomes)
        of_columns = column_probability(state.prior.grouping, state.sparsity)
        of_moves = moves.move_probabilities(information)
        proposals, log_ratio = moves.propose_all(key, trees, of_columns, of_moves, soft=self.soft)
        log_ratio = jnp.where(real, log_ratio, -jnp.inf)
        return block.make_offer(trees, proposals, log_ratio, SPLITS_PER_BLOCK + _SPARE_SLOTS)

    def _update_on_many_rows(
        self,
        keys: PRNGKeyArray,
        state: State,
        data: Regression,
        rows: Array,
        known: Array | float,
        settled: Bool[Array, ""],
    ) -> tuple[State, Fitted]:
        """`_update_trees`, in blocks of rows."""
        return many_rows.update_trees(
            keys,
            state,
            data._replace(x=Predictors(self._values(data.x), jnp.asarray(data.x.ranks))),
            rows=rows,
            known=known,
            settled=jnp.asarray(settled),
            real=self._real_trees(state),
            offer_for=partial(self._offer, state, data, rows),
            max_splits=SPLITS_PER_BLOCK,
        )

    def _update_trees(
        self, keys: PRNGKeyArray, state: State, data: Regression, rows: Array, known: Array | float
    ) -> tuple[State, Fitted]:
        """Update each block of trees, with the linear terms, given the other blocks."""
        count, width = self.blocks
        terms = state.prior.terms.build(self._values(data.x))
        centre = known + product(state.prior.terms.centre, terms)
        leaf_scale, term_scale = state.leaf_sd(rows), state.term_sd(rows) * state.prior.terms.used

        def update(carry: tuple[Array, Array], part: tuple) -> tuple[tuple[Array, Array], tuple]:
            (coefficient, forest), (keys, real, before) = carry, part
            (turn_key, move_key, latent_key), settle_keys = keys[:3], keys[3:5]
            # The proposals that find no slot are the last, so the trees take turns at being last.
            turn = (open_uniform(turn_key) * width).astype(jnp.int32)
            real, (trees, contrast) = jax.tree.map(partial(_rotate, turn), (real, before))
            offer = self._offer(state, data, rows, move_key, trees, real)
            basis = contrast_basis(offer.pairs, offer.slots, data.x.ranks)

            own = combine(block.in_slots(offer, contrast), basis)
            others = forest - own if count > 1 else forest
            offset = centre + others
            response, precision, outcomes = data.y, data.weight / state.noise**2, None
            if self.family == "probit":
                score = offset + own + product(coefficient, terms)
                response, outcomes = latent_responses(latent_key, score, data.y, data.weight)
                precision = outcomes.ones + outcomes.zeros
            regressors = block.Regressors(
                terms, response, offset, precision, leaf_scale, term_scale, outcomes
            )
            trees, contrast, coefficient, own = block.settle_offer(
                settle_keys, offer, basis, regressors, (contrast, coefficient), SPLITS_PER_BLOCK
            )
            after = jax.tree.map(partial(_rotate, width - turn), (trees, contrast))
            return (coefficient, others + own), after

        forest = predict(self._splits(state), data.x.ranks) if count > 1 else jnp.zeros_like(data.y)
        (coefficient, forest), (trees, contrast) = jax.lax.scan(
            update,
            (state.coefficient, forest),
            (keys, self._real_trees(state), (state.trees, state.contrast)),
        )
        score = centre + forest + product(coefficient, terms)
        state = state._replace(trees=trees, contrast=contrast, coefficient=coefficient)
        return state, Fitted(forest, score)

    def _update_leaf_scale(
        self, keys: PRNGKeyArray, state: State, data: Regression, rows: Array, fitted: Fitted
    ) -> tuple[State, Float[Array, ""]]:
        """Draw the leaves' scale. Also returns the factor by which that stretched the forest."""

        def log_likelihood(stretch: Float[Array, " point"]) -> Float[Array, " point"]:
            change = (stretch[:, None] - 1) * fitted.forest
            if self.family == "gaussian":
                each = data.weight * change * (data.y - fitted.score - change / 2) / state.noise**2
            else:
                outcomes = Outcomes(data.weight * data.y, data.weight * (1 - data.y))
                each = outcomes.log_likelihood(fitted.score + change)
                each -= each[0]
            return each.sum(axis=1)

        return scales.update_leaf_scale(keys, state, log_likelihood, rows)

    def _update_split_probabilities(
        self, keys: PRNGKeyArray, state: State, settled: Array
    ) -> State:
        """Draw the columns' chances of being split on, given how often the trees split on each."""
        trees, grouping = state.trees, state.prior.grouping
        splits = jnp.zeros_like(grouping.share).at[trees.column].add(trees.split)
        new = update_sparsity(keys, grouping, state.sparsity, splits, self.max_splits)
        return state._replace(
            sparsity=jax.tree.map(lambda a, b: jnp.where(settled, a, b), new, state.sparsity)
        )
