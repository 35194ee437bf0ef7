"""With no data, each move alone must keep the prior. The Geweke test has them all with data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxcausal.runtime.compilation import compiled
from jaxcausal.sampling.variates import open_uniform
from jaxcausal.trees.inference import moves
from jaxcausal.trees.model.forest import NODE_DEPTH, NODES, PARENT, Trees

COUNT, COLUMNS = 6000, np.array([0.6, 0.3, 0.1], np.float32)
NAMES = ["TOGGLE", "CHANGE", "RELABEL", "REDRAW", "NUDGE", "SHAKE", "RECUT", "RESCALE"]


def from_the_definition(rng):
    split = rng.random((COUNT, NODES)) < 0.95 / (1 + NODE_DEPTH) ** 2
    for node in range(1, NODES):
        split[:, node] &= split[:, PARENT[node]]
    column = rng.choice(3, split.shape, p=[0.6, 0.3, 0.1]).astype(np.int32)
    position, bandwidth = rng.random(split.shape, np.float32), rng.exponential(0.1, COUNT)
    return Trees(split, column, position, bandwidth.astype(np.float32))


@compiled
def after_some_moves(trees, probability, share_of_ratio):
    def move(trees, key):
        new, log_ratio = moves.propose_all(key[0], trees, COLUMNS, probability, soft=True)
        accept = jnp.log(open_uniform(key[1], (COUNT,))) < share_of_ratio * log_ratio
        return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(accept, a, b), new, trees), None

    return jax.lax.scan(move, trees, jax.random.split(jax.random.key(0), (12, 2)))[0]


def moved(name, share_of_ratio=1.0):
    before = from_the_definition(np.random.default_rng(0))
    only = np.eye(len(NAMES), dtype=np.float32)[getattr(moves, name)]
    return before, jax.device_get(after_some_moves(before, only, share_of_ratio))


def least_p_value(trees):
    other, split = from_the_definition(np.random.default_rng(1)), trees.split
    counts = np.bincount(trees.column[split])
    return min(
        stats.ttest_ind(split.sum(axis=1), other.split.sum(axis=1)).pvalue,
        stats.chisquare(counts, counts.sum() * np.array([0.6, 0.3, 0.1])).pvalue,
        stats.kstest(trees.position[split], "uniform").pvalue,
        stats.kstest(trees.bandwidth, "expon", (0, 0.1)).pvalue,
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_move_changes_the_trees_and_keeps_their_prior(name):
    before, after = moved(name)
    assert max(np.mean(old != new) for old, new in zip(before, after, strict=True)) > 0.05
    assert least_p_value(after) > 1e-5


@pytest.mark.parametrize("name", ["TOGGLE", "SHAKE", "RESCALE"])
def test_a_move_without_its_ratio_does_not(name):
    assert least_p_value(moved(name, share_of_ratio=0.0)[1]) < 1e-5


@pytest.mark.parametrize("information", [0, 1, 100, 1e9])
def test_every_move_has_a_chance(information):
    chances = moves.move_probabilities(np.float32(information))
    assert len(chances) == len(NAMES)
    assert chances.min() > 0
    assert chances.sum() == pytest.approx(1)
