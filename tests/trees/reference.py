"""The soft-tree model written out plainly in NumPy, with leaves and recursion, to test against."""

import numpy as np
from scipy.special import expit

from jaxcausal.trees.model.forest import NODES, Trees


def random_tree(rng, column_probability, soft=True):
    """Arrays for one tree from the prior."""
    split = np.zeros(NODES, bool)
    for node in range(NODES):
        depth = int(np.log2(node + 1))
        split[node] = (node == 0 or split[(node - 1) // 2]) and rng.random() < 0.95 / (
            1 + depth
        ) ** 2
    column = rng.choice(len(column_probability), NODES, p=column_probability).astype(np.int32)
    return Trees(split, column, rng.random(NODES), rng.exponential(0.1) * soft)


def leaf_weights(tree, ranks, node=0, limits=None):
    """Each leaf's weight in each row, from left to right."""
    if node >= NODES or not tree.split[node]:
        return np.ones((1, ranks.shape[1]))
    limits, column = limits or {}, tree.column[node]
    low, high = limits.get(column, (0, 1))
    cut = low + tree.position[node] * (high - low)
    gate = expit((cut - ranks[column]) / tree.bandwidth) if tree.bandwidth else ranks[column] < cut
    left = leaf_weights(tree, ranks, 2 * node + 1, limits | {column: (low, cut)})
    right = leaf_weights(tree, ranks, 2 * node + 2, limits | {column: (cut, high)})
    return np.vstack([gate * left, (1 - gate) * right])


def leaf_count(tree, node=0):
    if node >= NODES or not tree.split[node]:
        return 1
    return leaf_count(tree, 2 * node + 1) + leaf_count(tree, 2 * node + 2)


def contrasts_of(tree, leaves):
    """For each split, the standardised difference between the mean leaves of its two sides."""
    contrast = np.zeros(NODES)

    def visit(node, values):
        if len(values) > 1:
            left, right = np.split(values, [leaf_count(tree, 2 * node + 1)])
            contrast[node] = (left.mean() - right.mean()) / np.sqrt(1 / len(left) + 1 / len(right))
            visit(2 * node + 1, left)
            visit(2 * node + 2, right)

    visit(0, leaves)
    return contrast


def random_forest(rng, count, column_probability, leaf_scale, ranks, soft=True, max_splits=np.inf):
    """Stacked trees, their contrasts, and their sum in each row less their mean leaves."""
    trees = [random_tree(rng, column_probability, soft) for _ in range(count)]
    if sum(tree.split.sum() for tree in trees) > max_splits:
        return random_forest(rng, count, column_probability, leaf_scale, ranks, soft, max_splits)
    leaves = [leaf_scale * rng.standard_normal(leaf_count(tree)) for tree in trees]
    pairs = list(zip(trees, leaves, strict=True))
    value = sum((mu - mu.mean()) @ leaf_weights(tree, ranks) for tree, mu in pairs)
    contrast = np.stack([contrasts_of(tree, mu) for tree, mu in pairs])
    return Trees(*map(np.stack, zip(*trees, strict=True))), contrast, value
