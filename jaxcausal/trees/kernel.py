"""The Gibbs kernel of the soft-tree ensemble."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from scipy.special import ndtri

from jaxcausal.learners.families import Gaussian, Probit, latent_responses
from jaxcausal.learners.protocol import Columns, Family, Predictors, Regression
from jaxcausal.learners.ridge import residual_spread
from jaxcausal.trees import block, moves, scales
from jaxcausal.trees.forest import NODES, Trees
from jaxcausal.trees.flat import Splits, flatten, predict
from jaxcausal.trees.sparsity import column_probability, initial_sparsity, update_sparsity
from jaxcausal.trees.state import Prior, State, capped

type SplitPrior = Literal["ldart", "dart", "uniform"]

BLOCK = 20
SPLITS_PER_BLOCK = 80


class Draw(NamedTuple):
    """One posterior draw. `coefficient` is the intercept, then any linear terms."""

    splits: Splits
    coefficient: Float[Array, " term"]
    leaf_scale: Float[Array, ""]
    noise: Float[Array, ""]


class Fitted(NamedTuple):
    """The working response, its weights, and the two parts of its mean, at the end of a block."""

    response: Float[Array, " row"]
    weight: Float[Array, " row"]
    forest: Float[Array, " row"]
    linear: Float[Array, " row"]


@dataclass(frozen=True)
class SoftTreeKernel:
    """A sum of soft trees, with an intercept and optional linear terms, as a Markov kernel.

    It follows `jaxcausal.learners.Model`, and computes in the precision of its predictors.
    """

    family: Family = "gaussian"
    trees: int = 20
    split_prior: SplitPrior = "ldart"
    soft: bool = True
    linear: bool = False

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
        """Trees with no splits, and the default prior for these data."""
        gaussian = self.family == "gaussian"
        events, rows = np.dot(data.weight, data.y), np.sum(data.weight)
        terms = slice(None) if self.linear else slice(0)
        grouping, sparsity = initial_sparsity(columns, by_wave=self.split_prior == "ldart")
        prior = Prior(
            offset=0.0 if gaussian else ndtri((events + 0.5) / (rows + 1)),
            leaf_scale=(1.5 if gaussian else 3) / np.sqrt(self.trees),
            noise_scale=residual_spread(data, columns.present) if gaussian else 1.0,
            linear=np.append(True, columns.present[terms]),
            shrunk=np.append(False, (columns.present & ~columns.treatment)[terms]),
            grouping=grouping,
        )
        nodes = np.zeros((*self.blocks, NODES))
        bandwidth = np.full(self.blocks, moves.MEAN_BANDWIDTH * self.soft)
        state = State(
            trees=Trees(nodes.astype(bool), nodes.astype(np.int32), nodes + 0.5, bandwidth),
            contrast=nodes,
            coefficient=np.zeros(len(prior.linear)),
            leaf_scale=prior.leaf_scale,
            coefficient_scale=np.where(prior.shrunk, scales.COEFFICIENT_SCALE, 1.0),
            noise=prior.noise_scale,
            sparsity=sparsity,
            prior=prior,
        )
        dtype = data.x.ranks.dtype
        return jax.tree.map(
            lambda leaf: leaf.astype(dtype) if leaf.dtype.kind == "f" else leaf,
            jax.tree.map(np.asarray, state),
        )

    def step(
        self, key: PRNGKeyArray, state: State, data: Regression, settled: Bool[Array, ""]
    ) -> State:
        """One sweep. The split probabilities are learned only once `settled`."""
        tree_key, leaf_key, noise_key, term_key, sparsity_key = jax.random.split(key, 5)
        rows = jnp.sum(data.weight)
        state, (response, weight, forest, linear) = self._update_trees(tree_key, state, data)
        residual = response - forest - linear
        overlap, energy = jnp.sum(weight * forest * residual), jnp.sum(weight * forest**2)
        state, factor = scales.update_leaf_scale(leaf_key, state, overlap, energy, rows)
        if self.family == "gaussian":
            squares = jnp.sum(weight * (residual - (factor - 1) * forest) ** 2)
            state = scales.update_noise(noise_key, state, squares, rows)
        if self.linear:
            state = scales.update_coefficient_scales(term_key, state, rows)
        if self.split_prior != "uniform":
            state = self._update_split_probabilities(sparsity_key, state, settled)
        return state

    def draw(self, state: State) -> Draw:
        """The state in the form that predicts fastest."""
        coefficient = state.coefficient.at[0].add(state.prior.offset)
        return Draw(self._splits(state), coefficient, state.leaf_scale, state.noise)

    def conditional(self, draw: Draw, x: Predictors) -> Gaussian | Probit:
        """The response's distribution at `x`, given one draw."""
        score = predict(draw.splits, x.ranks) + draw.coefficient[0]
        if self.linear:
            score += jnp.matmul(draw.coefficient[1:], x.values, precision="highest")
        return Gaussian(score, draw.noise) if self.family == "gaussian" else Probit(score)

    def _splits(self, state: State) -> Splits:
        trees, contrast = jax.tree.map(
            lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), (state.trees, state.contrast)
        )
        return flatten(trees, contrast, self.max_splits)

    def _update_trees(
        self, key: PRNGKeyArray, state: State, data: Regression
    ) -> tuple[State, Fitted]:
        """Update each block of trees, with the linear terms, given the other blocks."""
        count, width = self.blocks
        ones = jnp.ones_like(data.y)[None]
        terms = jnp.concatenate([ones, data.x.values]) if self.linear else ones
        probability = column_probability(state.prior.grouping, state.sparsity)
        leaf_scale, term_scale = (
            capped(scale, state.noise, jnp.sum(data.weight))
            for scale in (state.leaf_scale, state.coefficient_scale * state.prior.linear)
        )

        def update(carry: tuple[Array, Fitted], part: tuple) -> tuple[tuple[Array, Fitted], tuple]:
            _, fitted = carry
            key, real, before = part
            turn_key, move_key, latent_key, settle_key = jax.random.split(key, 4)
            # The proposals that find no slot are the last, so the trees take turns at being last.
            order = (jnp.arange(width) + jax.random.randint(turn_key, (), 0, width)) % width
            real, (trees, contrast) = jax.tree.map(lambda leaf: leaf[order], (real, before))
            proposals, log_ratio = moves.propose_all(move_key, trees, probability, soft=self.soft)
            log_ratio = jnp.where(real & state.prior.grouping.member.any(), log_ratio, -jnp.inf)
            offer = block.make_offer(trees, proposals, log_ratio, data.x.ranks, SPLITS_PER_BLOCK)

            own = block.current_value(offer, contrast)
            others = fitted.forest - own if count > 1 else 0
            response, weight = data.y, data.weight
            if self.family == "probit":
                score = state.prior.offset + fitted.linear + others + own
                response, weight = latent_responses(latent_key, score, data.y, data.weight)
            response -= state.prior.offset
            regressors = block.Regressors(
                terms, response - others, weight / state.noise**2, leaf_scale, term_scale
            )
            trees, contrast, coefficient, own = block.settle_offer(
                settle_key, offer, regressors, SPLITS_PER_BLOCK
            )
            linear = jnp.matmul(coefficient, terms, precision="highest")
            after = jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], (trees, contrast))
            return (coefficient, Fitted(response, weight, others + own, linear)), after

        forest = predict(self._splits(state), data.x.ranks) if count > 1 else jnp.zeros_like(data.y)
        linear = jnp.matmul(state.coefficient, terms, precision="highest")
        real = np.arange(count * width).reshape(width, count).T < self.trees
        (coefficient, fitted), (trees, contrast) = jax.lax.scan(
            update,
            (state.coefficient, Fitted(data.y, data.weight, forest, linear)),
            (jax.random.split(key, count), real, (state.trees, state.contrast)),
        )
        return state._replace(trees=trees, contrast=contrast, coefficient=coefficient), fitted

    def _update_split_probabilities(self, key: PRNGKeyArray, state: State, settled: Array) -> State:
        trees, grouping = state.trees, state.prior.grouping
        splits = jnp.zeros_like(grouping.share).at[trees.column].add(trees.split)
        new = update_sparsity(key, grouping, state.sparsity, splits, self.max_splits)
        return state._replace(
            sparsity=jax.tree.map(lambda a, b: jnp.where(settled, a, b), new, state.sparsity)
        )
