"""Geweke's test: sweeps, alternating with fresh data, must keep the joint distribution.

Each replicate starts from an exact draw of parameters and data, made in NumPy from the model's
definition. Replicates are independent, so the change in any statistic has mean 0 and a known error.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

from jaxcausal.learners import Columns, Predictors, Regression
from jaxcausal.learners.screening import confounders
from jaxcausal.runtime.compilation import compiled
from jaxcausal.sampling.seeds import as_key
from jaxcausal.sampling.variates import open_uniform
from jaxcausal.trees import SoftTreeKernel
from jaxcausal.trees.inference import hamiltonian, many_rows, moves
from jaxcausal.trees.inference import kernel as kernel_module
from jaxcausal.trees.model.forest import Trees
from jaxcausal.trees.model.sparsity import Sparsity
from tests.trees.reference import random_forest

pytestmark = pytest.mark.slow

ROWS, REPLICATES, SWEEPS = 15, 1200, 18
LIMIT = 4.7  # With 45 statistics in each of 8 tests, a right sampler fails once in 1,000 seeds.

# Columns 1 and 2 are one factor, and column 8 is padding.
COLUMNS = Columns(
    present=np.arange(9) < 8,
    variable=np.array([0, 1, 1, 3, 4, 5, 6, 7, 8]),
    lag=np.array([0, 0, 0, 1, 1, 1, 2, 2, 0]),
    treatment=np.isin(np.arange(9), [3, 7]),
    waves=4,
)


@pytest.fixture(autouse=True)
def every_move(monkeypatch):
    """So few rows would be weak data, with which half of the moves are seldom tried."""
    monkeypatch.setattr(moves, "_WEAK", 1.0)
    monkeypatch.setattr(moves, "_STRONG", 20.0)


def half_cauchy(rng, scale):
    return scale * np.abs(rng.standard_cauchy(np.shape(scale)))


def dirichlet(rng, shape):
    logs = np.log(rng.gamma(shape + 1)) + np.log(rng.random(len(shape))) / shape
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def random_sparsity(rng, split_prior, start):
    groups = [[0, 1], [3, 4, 5], [6, 7]] if split_prior == "ldart" else [[0, 1, 3, 4, 5, 6, 7]]
    probability, within, alpha, eta = (np.array(leaf, float) for leaf in start)
    if split_prior != "uniform":
        for g, variables in enumerate(groups):
            rho = rng.beta(0.5, 1)
            eta[g] = len(variables) * rho / (1 - rho)
            within[variables] = dirichlet(rng, np.full(len(variables), eta[g] / len(variables)))
    if split_prior == "ldart":
        # With t = 3, wave k = 2 is one back and wave k = 1 is two back.
        rho = rng.beta([1 - 0.5 * (3 - k) / 2 for k in (2, 1)], 1)
        alpha[1:3], w = 3 * rho / (1 - rho), rng.beta(0.5, 0.5)
        probability[:3] = w, *((1 - w) * dirichlet(rng, alpha[1:3] / 2))
    columns = np.zeros(9)
    for g, variables in enumerate(groups):
        columns[variables] = probability[g] * within[variables]
    columns[1:3] = columns[1] / 2
    return Sparsity(probability, within, alpha, eta), columns / columns.sum()


def random_joint(rng, kernel, start, data):
    """A state from the prior, and data from that state."""
    x = data.x
    sparsity, column_probability = random_sparsity(rng, kernel.split_prior, start.sparsity)
    gaussian = kernel.family == "gaussian"
    noise = half_cauchy(rng, start.prior.noise_scale) if gaussian else 1.0
    leaf_scale = half_cauchy(rng, (1.5 if gaussian else 3) / np.sqrt(kernel.trees))
    cap = 250 * noise / np.sqrt(ROWS)

    # The columns, then the two treatments' bends.
    column = np.r_[np.arange(9), 3, 7]
    protected = (COLUMNS.treatment | confounders(data, COLUMNS))[column]
    group = COLUMNS.lag[column] * (kernel.split_prior == "ldart")
    wave_scale = half_cauchy(rng, np.full(len(start.wave_scale), 0.03))
    scales = wave_scale[group] / np.sqrt(rng.exponential(size=11))
    fixed = np.where(COLUMNS.treatment[column], 0.5, 1)
    scales = np.r_[1, np.where(protected, fixed, scales)]
    terms = len(start.coefficient)
    coefficient = (
        np.minimum(scales, cap) * rng.standard_normal(12) * np.r_[1, COLUMNS.present[column]]
    )
    values = np.vstack([np.ones(ROWS), x.values, np.hypot(1, x.values[[3, 7]]) - 1.35])
    score = (start.prior.terms.centre + coefficient[:terms]) @ values[:terms]

    count, _ = kernel.blocks
    trees, contrast = jax.tree.map(np.array, (start.trees, start.contrast))
    for block in range(count):
        size = len(range(block, kernel.trees, count))
        drawn, contrast[block, :size], value = random_forest(
            rng,
            size,
            column_probability,
            min(leaf_scale, cap),
            x.ranks,
            kernel.soft,
            kernel.max_splits // count,
        )
        for target, leaf in zip(trees, drawn, strict=True):
            target[block, :size] = leaf
        score = score + value
    y = score + noise * rng.standard_normal(ROWS) if gaussian else rng.random(ROWS) < ndtr(score)
    state = start._replace(
        trees=Trees(*trees),
        contrast=contrast,
        coefficient=coefficient[:terms],
        leaf_scale=leaf_scale,
        coefficient_scale=scales[:terms],
        wave_scale=wave_scale,
        noise=noise,
        sparsity=sparsity,
    )
    return jax.tree.map(lambda new, old: np.asarray(new, old.dtype), state, start), np.float32(y)


def statistics(kernel, state, data):
    """Bounded or light-tailed functions of every part of the state, some jointly with the data."""
    trees, sparsity = state.trees, state.sparsity
    split = trees.split
    conditional = kernel.conditional(kernel.draw(state), data.x)
    used = jnp.sum(split[..., None] & (trees.column[..., None] == jnp.arange(9)), axis=(0, 1, 2))
    values = {
        "splits": split.sum(),
        "stumps": (~split[..., 0]).sum(),
        "deep splits": split[..., 3:].sum(),
        "left against right": split[..., 1].sum() - split[..., 2].sum(),
        "position": jnp.sum(split * trees.position),
        "extreme position": jnp.sum(split * jnp.abs(trees.position - 0.5)),
        "repeated column": jnp.sum(split[..., 1] & (trees.column[..., 1] == trees.column[..., 0])),
        "column": used,
        "distinct columns": (used > 0).sum(),
        "bandwidth": trees.bandwidth.sum(),
        "sharp trees": (trees.bandwidth < 0.01).sum(),
        "leaf scale": jnp.log(state.leaf_scale),
        "leaves": jnp.tanh(jnp.abs(state.contrast) / state.leaf_scale).sum(),
        "noise": jnp.log(state.noise),
        "intercept": state.coefficient[0] ** 2,
        "terms": jnp.tanh(jnp.abs(state.coefficient) / state.coefficient_scale).sum(),
        "term scales": jnp.log(state.coefficient_scale).sum(),
        "wave scale": jnp.log(state.wave_scale),
        "w and u": jnp.abs(sparsity.group_probability[:3] - jnp.array([[0], [0.5]])).ravel(),
        "v": jnp.sum(sparsity.within**2),
        "v where used": jnp.sum(sparsity.within * used),
        "alpha": jnp.log(sparsity.group_concentration[1:3]),
        "eta": jnp.log(sparsity.within_concentration[:3]),
        "fit": jnp.tanh((conditional.log_density(data.y) + jnp.log(state.noise)) / 4).sum(),
        "mean": jnp.tanh(conditional.mean).sum(),
    }
    return {name: jnp.atleast_1d(value).astype(float) for name, value in values.items()}


def z_scores(kernel, seed=0):
    rng = np.random.default_rng(seed)
    ranks = rng.random((9, ROWS), np.float32)
    x = Predictors(np.float32(3.5 * (ranks - 0.5)), ranks)
    data = Regression(x, np.float32(rng.random(ROWS) < 0.3), np.ones(ROWS, np.float32))
    start = kernel.init(data, COLUMNS)
    joint = [random_joint(rng, kernel, start, data) for _ in range(REPLICATES)]
    states, responses = jax.tree.map(lambda *leaves: np.stack(leaves), *joint)
    data = jax.device_put(data)

    def sweep(carry, key):
        step_key, data_key = jax.random.split(key)
        state, y = carry
        state = kernel.step(step_key, state, data._replace(y=y), jnp.array(True))
        conditional = kernel.conditional(kernel.draw(state), data.x)
        fresh = conditional.sample(open_uniform(data_key, y.shape))
        return (state, fresh), statistics(kernel, state, data._replace(y=y))

    def change(replicate):
        key, state, y = replicate
        _, later = jax.lax.scan(sweep, (state, y), jax.random.split(key, SWEEPS))
        first = statistics(kernel, state, data._replace(y=y))
        return {name: later[name][SWEEPS // 3 :].mean(axis=0) - first[name] for name in first}

    keys = jax.random.split(as_key(seed), REPLICATES)
    changes = compiled(lambda *all_: jax.lax.map(change, all_))(keys, states, responses)
    scores = {}
    for name, values in jax.tree.map(lambda leaf: np.asarray(leaf, float), changes).items():
        assert np.isfinite(values).all(), name
        for k in np.flatnonzero(values.std(axis=0) > 1e-5):
            scores[name, int(k)] = values[:, k].mean() / values[:, k].std() * np.sqrt(REPLICATES)
    return scores


def failures(scores):
    return {name: round(z, 1) for name, z in scores.items() if abs(z) > LIMIT}


@pytest.mark.parametrize(
    ("kernel", "moving"),
    [
        (
            SoftTreeKernel("gaussian", 4, "ldart"),
            ["alpha", "eta", "w and u", "noise", "wave scale"],
        ),
        (SoftTreeKernel("probit", 4, "ldart"), ["alpha", "eta", "w and u", "bandwidth"]),
        pytest.param(
            SoftTreeKernel("gaussian", 4, "dart", linear=False),
            ["eta", "v", "bandwidth"],
            marks=pytest.mark.long,
        ),
        pytest.param(
            SoftTreeKernel("probit", 4, "dart", soft=False, linear=False),
            ["eta", "v"],
            marks=pytest.mark.long,
        ),
        pytest.param(
            SoftTreeKernel("gaussian", 4, "uniform", soft=False),
            ["term scales", "noise"],
            marks=pytest.mark.long,
        ),
        pytest.param(
            SoftTreeKernel("probit", 21, "uniform"), ["bandwidth"], marks=pytest.mark.long
        ),
    ],
    ids=str,
)
def test_a_sweep_keeps_the_joint_distribution(kernel, moving, monkeypatch):
    if kernel.split_prior == "ldart":
        # A probit then moves with the lighter mass of thousands of rows, and the others without it.
        monkeypatch.setattr(hamiltonian, "LIGHT_MASS_ROWS", 0)
    scores = z_scores(kernel)
    assert {*moving, "splits", "position", "leaf scale"} <= {name for name, _ in scores}
    assert not failures(scores)


@pytest.mark.long
def test_it_does_so_when_splits_and_slots_run_out(monkeypatch):
    monkeypatch.setattr(kernel_module, "SPLITS_PER_BLOCK", 32)
    monkeypatch.setattr(kernel_module, "_SPARE_SLOTS", 4)
    assert not failures(z_scores(SoftTreeKernel("gaussian", 39, "uniform")))


@pytest.mark.long
@pytest.mark.parametrize(
    "kernel",
    [SoftTreeKernel("gaussian", 21, "uniform"), SoftTreeKernel("probit", 4, "ldart").on_fixed_data],
    ids=str,
)
def test_it_does_so_in_blocks_of_rows(kernel, monkeypatch):
    """The probit's parabolas are those of other responses, so much rests on their correction."""
    monkeypatch.setattr(kernel_module, "MANY_ROWS", ROWS - 1)
    monkeypatch.setattr(kernel_module, "_ENOUGH_EVENTS", 0)
    monkeypatch.setattr(many_rows, "_GRAM_ROWS", 8)
    monkeypatch.setattr(many_rows, "_PREDICTED_ROWS", 8)
    scores = z_scores(kernel)
    assert {"splits", "position", "bandwidth", "intercept"} <= {name for name, _ in scores}
    assert not failures(scores)


def test_a_wrong_acceptance_ratio_is_caught(monkeypatch):
    propose = moves.propose

    def favouring_growth(uniform, tree, *args, **kwargs):
        new, log_ratio = propose(uniform, tree, *args, **kwargs)
        return new, log_ratio + 0.2 * (new.split.sum() - tree.split.sum())

    monkeypatch.setattr(moves, "propose", favouring_growth)
    assert ("splits", 0) in failures(
        z_scores(SoftTreeKernel("gaussian", 4, "uniform", linear=False))
    )
