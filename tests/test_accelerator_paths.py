"""What an accelerator computes in its own way, against the CPU's way or a closed form. No GPU is needed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxcausal as jc
from jaxcausal.indication import specification
from jaxcausal.indication.inference.joint import IndicationModel
from jaxcausal.indication.model.lanes import lane_for_each
from jaxcausal.learners.probit import latent_responses
from jaxcausal.runtime.control import if_needed, largest_in_block
from jaxcausal.runtime.hardware import vectorised
from jaxcausal.sampling.target import Target
from jaxcausal.trees import flatten, predict
from jaxcausal.trees.inference import collapsed
from tests.trees.reference import random_forest

KEY = jax.random.key(0)


def as_accelerator(function, *arguments):
    with vectorised(True):
        return jax.device_get(jax.jit(function)(*arguments))


def as_cpu(function, *arguments):
    with vectorised(False):
        return jax.device_get(jax.jit(function)(*arguments))


def test_a_branch_on_the_largest_in_a_block_stays_a_branch():
    def choose(value):
        return jax.lax.cond(largest_in_block(value) > 2, lambda: value, lambda: -value)

    nested, values = jax.vmap(jax.vmap(choose)), np.array([[0, 1], [3, 2]])
    assert "cond[" in str(jax.make_jaxpr(nested)(values))
    np.testing.assert_array_equal(nested(values), values)
    np.testing.assert_array_equal(nested(values - 1), 1 - values)
    assert choose(1) == -1


@pytest.mark.parametrize("needed", [[False, False], [True, False], [True, True]])
def test_each_item_gets_its_own_alternative(needed):
    choose = jax.vmap(lambda needed, value: if_needed(needed, jnp.square, jnp.negative, value))
    found = as_accelerator(choose, np.array(needed), np.array([2, 3]))
    np.testing.assert_array_equal(found, np.where(needed, [4, 9], [-2, -3]))


@pytest.mark.parametrize("soft", [True, False])
def test_a_forest_is_the_weighted_sum_of_its_leaves(soft):
    rng = np.random.default_rng(1)
    ranks = rng.random((3, 40), np.float32)
    forests = [random_forest(rng, 20, np.full(3, 1 / 3), 1.0, ranks, soft) for _ in range(30)]
    trees, contrast, value = jax.tree.map(lambda *leaves: np.stack(leaves), *forests)
    evaluate = jax.vmap(lambda *forest: predict(flatten(*forest, 64), ranks))
    np.testing.assert_allclose(as_accelerator(evaluate, trees, contrast), value, atol=2e-3)


def test_the_same_trees_are_swapped():
    rng, cases, trees, slots, terms, most = np.random.default_rng(2), 200, 6, 36, 3, 11
    sizes = np.stack([rng.integers(0, k, (cases, trees)) for k in (5, 3)], axis=-1).astype(np.int32)
    sizes[sizes[..., 1].sum(axis=1) > most, 0, 1] = 0
    sizes[0] = 5, 1  # every slot is in use
    current = [np.repeat(np.tile([False, True], trees), own.ravel()) for own in sizes]
    wanted = np.array(
        [np.r_[own, np.zeros(slots - len(own), bool), [True] * terms] for own in current]
    )
    columns = rng.normal(0, 0.2, (cases, slots + terms + 1, 50))
    gram = (columns @ columns.mT + np.eye(slots + terms + 1)).astype(np.float32)
    threshold = np.where(
        rng.random((cases, trees)) < 0.1, np.inf, rng.normal(-1, 1, (cases, trees))
    )

    @jax.vmap
    def swap(gram, wanted, sizes, threshold):
        matrix = collapsed.include(gram, wanted)
        return collapsed.accept_in_turn(matrix, sizes, threshold, most, slots)

    (matrix, accepted), (expected_matrix, expected) = (
        run(swap, gram, wanted, sizes, threshold) for run in (as_accelerator, as_cpu)
    )
    assert 0.2 < expected.mean() < 0.8
    assert 0 < expected[sizes.sum(axis=-1) == 0].mean() < 1
    assert np.where(expected, sizes[..., 0], sizes[..., 1]).sum(axis=1).max() == most
    np.testing.assert_array_equal(accepted, expected)
    np.testing.assert_allclose(matrix, expected_matrix, atol=1e-4)


def test_whole_weights_get_the_same_latent_responses():
    rng = np.random.default_rng(3)
    data = np.float32([rng.normal(0, 3, 500), rng.random(500) < 0.5, rng.integers(0, 33, 500)])
    (response, outcomes), (expected, expected_outcomes) = (
        run(latent_responses, KEY, *data) for run in (as_accelerator, as_cpu)
    )
    np.testing.assert_allclose(response, expected, atol=1e-5)
    np.testing.assert_array_equal(outcomes, expected_outcomes)


ROWS = np.ones(20_000, np.float32)


@pytest.mark.parametrize(("score", "weight"), [(1.0, 0.5), (-1.0, 0.05), (-2.3, 0.3), (0.0, 2.9)])
def test_a_fraction_stands_for_a_negative_binomial_number_of_opposing_rows(score, weight):
    response, outcomes = as_accelerator(latent_responses, KEY, score * ROWS, ROWS, weight * ROWS)
    law = stats.nbinom(np.ceil(weight) - weight, stats.norm.cdf(score))
    counts = np.arange(outcomes.zeros.max() + 1)
    below = np.searchsorted(np.sort(outcomes.zeros), counts, side="right") / len(ROWS)
    assert np.abs(below - law.cdf(counts)).max() < stats.kstwo(len(ROWS)).isf(1e-4)
    # Fisher's identity: the augmented score has the mean of the plain one.
    slope = np.asarray((response - score) * (outcomes.ones + outcomes.zeros), float)
    expected = weight * stats.norm.pdf(score) / stats.norm.cdf(score)
    assert abs(slope.mean() - expected) < 4 * stats.sem(slope)


@pytest.mark.parametrize(
    ("score", "weight"), [(0.0, 33), (-2.0, 64), (1.5, 400), (-4.5, 400), (-8.0, 50)]
)
def test_a_large_weight_has_the_mean_of_so_many_truncated_normals(score, weight):
    response, _ = as_accelerator(latent_responses, KEY, score * ROWS, ROWS, weight * ROWS)
    shape = len(ROWS) // 4, weight
    tail = np.random.default_rng(4).random(shape) * stats.norm.cdf(score)
    expected = (score + stats.norm.isf(tail)).mean(axis=1)
    assert stats.ks_2samp(response, expected).pvalue > 1e-4


class Found(Exception):
    """Carries what a fit was about to sample."""


@pytest.mark.slow
@pytest.mark.long
def test_the_indications_likelihood_and_gradient_are_the_same(monkeypatch):
    def stop(design, *_):
        raise Found(design.data)

    monkeypatch.setattr(specification, "sample_posterior", stop)
    sizes = {"window": 20, "horizon": 6}
    records = jc.datasets.indication_study(seed=0, people=1200, fixed=1, varying=1, **sizes)
    with pytest.raises(Found) as found:
        jc.Indication("x1 + z1", baseline="weibull", **sizes).fit(
            records.followup(), treated="on_drug", seed=0
        )
    (data,) = found.value.args
    assert len(data.blocks.cells.row) > 1
    assert jax.eval_shape(jax.vmap(lane_for_each), data.blocks.cells).row.shape[1] == 26

    with jax.enable_x64(True):
        target, guess = Target.of(IndicationModel("exact"), data.starts()[0])
        # The chains' values of rho need different grids.
        position = guess(np.random.default_rng(5).normal(0, 0.1, (2, len(guess.origin))))
        position[1] += np.concatenate(
            [
                np.full(np.prod(shape, dtype=int), 2.0 * (name == "rho"))
                for name, shape in target.sites
            ]
        )
        energy = jax.value_and_grad(
            lambda position: target.potential(position, jax.tree.map(jnp.asarray, data))
        )
        value, gradient = as_accelerator(jax.vmap(energy), position)
        expected = as_cpu(lambda position: jax.lax.map(energy, position), position)
    np.testing.assert_allclose(value, expected[0], rtol=1e-5)
    np.testing.assert_allclose(gradient, expected[1], rtol=1e-3, atol=1e-2)
