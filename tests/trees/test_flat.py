import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcausal.trees import flatten, predict
from jaxcausal.trees.inference.basis import assign_slots, combine, contrast_basis
from jaxcausal.trees.model.forest import NODES
from tests.trees.reference import contrasts_of, leaf_weights, random_forest, random_tree

RANKS = np.random.default_rng(0).random((3, 40), np.float32)
EVEN = np.full(3, 1 / 3)


@jax.jit
def by_list(trees, contrast, ranks):
    return predict(flatten(trees, contrast, 64), ranks)


@jax.jit
def by_basis(trees, contrast, ranks):
    slots = assign_slots(trees.split, 64)
    return combine(contrast[slots.tree, slots.node], contrast_basis(trees, slots, ranks))


@pytest.mark.parametrize("evaluate", [by_list, by_basis])
@pytest.mark.parametrize("soft", [True, False])
def test_a_forest_is_the_weighted_sum_of_its_leaves(evaluate, soft):
    rng = np.random.default_rng(1)
    for _ in range(30):
        trees, contrast, value = random_forest(rng, 20, EVEN, 1.0, RANKS, soft)
        np.testing.assert_allclose(evaluate(trees, contrast, RANKS), value, atol=2e-3)


@pytest.mark.parametrize("evaluate", [by_list, by_basis])
def test_so_is_a_tree_of_full_depth(evaluate):
    rng = np.random.default_rng(2)
    tree = random_tree(rng, EVEN)._replace(split=np.ones(NODES, bool), bandwidth=0.1)
    leaves = rng.standard_normal(NODES + 1)
    one = jax.tree.map(lambda leaf: np.asarray(leaf)[None], (tree, contrasts_of(tree, leaves)))
    expected = (leaves - leaves.mean()) @ leaf_weights(tree, RANKS)
    np.testing.assert_allclose(evaluate(*one, RANKS), expected, atol=1e-5)


def test_prediction_works_under_vmap_and_grad():
    rng = np.random.default_rng(3)
    forests = [random_forest(rng, 20, EVEN, 1.0, RANKS) for _ in range(3)]
    trees, contrast, value = jax.tree.map(lambda *leaves: np.stack(leaves), *forests)
    np.testing.assert_allclose(
        jax.vmap(by_list, (0, 0, None))(trees, contrast, RANKS), value, atol=2e-3
    )

    trees, contrast, _ = forests[0]
    listed, dense = (
        jax.jit(jax.grad(lambda x, f=f: jnp.sum(f(trees, contrast, x))))(RANKS)
        for f in (by_list, by_basis)
    )
    assert np.abs(dense).max() > 1
    np.testing.assert_allclose(listed, dense, rtol=1e-3, atol=1e-3)
