"""The sampler against mathematics: its prior, an enumerated posterior, and double precision."""

import itertools
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxcausal.learners import Columns, Encoding, Predictors, Regression
from jaxcausal.results.summary import summarise
from jaxcausal.runtime.compilation import compiled
from jaxcausal.sampling.chains import Job, Run, Schedule
from jaxcausal.sampling.seeds import as_key
from jaxcausal.trees import SoftTreeKernel
from tests.chains import run_chains


def plain_columns(lags):
    count = len(lags)
    return Columns(
        np.ones(count, bool), np.arange(count), np.array(lags), np.zeros(count, bool), max(lags) + 1
    )


@dataclass(frozen=True)
class KeepingStates(SoftTreeKernel):
    def draw(self, state):
        return state._replace(prior=None)


def assert_means(draws, expected):
    summary = summarise(np.stack([draws[name] for name in expected], axis=-1))
    z = (summary["mean"] - list(expected.values())) / summary["mcse"]
    assert (z.abs() < 4.2).all(), dict(zip(expected, z.round(1), strict=True))
    return summary.set_axis(list(expected))


@pytest.mark.slow
def test_with_no_likelihood_the_sampler_returns_its_prior():
    rng = np.random.default_rng(0)
    x = rng.random((6, 16), np.float32)
    data = Regression(Predictors(x, x), x[0] * 5, np.zeros(16, np.float32))
    kernel = KeepingStates(linear=False)
    job = Job(kernel, kernel.init(data, plain_columns([0, 0, 1, 1, 2, 2])), data)
    (state,) = run_chains([job], Run(as_key(0), Schedule(2500, 200, 4, 4)))

    split, p = state.trees.split[:, :, 0], 0.95 / np.arange(1, 5) ** 2
    eta = state.sparsity.within_concentration[..., 0]
    alpha = state.sparsity.group_concentration
    draws = {
        "root splits": split[..., 0].mean(axis=-1),
        "splits": split.sum(axis=-1).mean(axis=-1),
        "deepest splits": split[..., 7:].sum(axis=-1).mean(axis=-1),
        "sharp": (state.trees.bandwidth < 0.01).mean(axis=(2, 3)),
        "bandwidth": state.trees.bandwidth.mean(axis=(2, 3)),
        "low cuts": (split & (state.trees.position[:, :, 0] < 0.2))[..., 0].mean(axis=-1),
        "leaf scale under its median": state.leaf_scale < 1.5 / np.sqrt(20),
        "intercept": state.coefficient[..., 0] ** 2,
        "w": state.sparsity.group_probability[..., 0],
        "eta": eta / (eta + 2),
        "recent alpha": alpha[..., 1] / (alpha[..., 1] + 3),
        "oldest alpha": alpha[..., 2] / (alpha[..., 2] + 3),
    }
    at_depth = np.cumprod(p) * 2 ** np.arange(4)
    expected = [
        0.95,
        at_depth.sum(),
        at_depth[3],
        1 - np.exp(-0.1),
        0.1,
        0.19,
        0.5,
        1,
        0.5,
        1 / 3,
        3 / 7,
        1 / 3,
    ]
    summary = assert_means(draws, dict(zip(draws, expected, strict=True)))
    assert summary.loc["sharp", "mcse"] < 0.002
    assert summary.loc["splits", "mcse"] < 0.01


NOISE, LEAF_SCALE = 0.5, 1.0


@dataclass(frozen=True)
class FixedScales(KeepingStates):
    def step(self, key, state, data, settled):
        new = super().step(key, state, data, settled)
        return new._replace(noise=state.noise, leaf_scale=state.leaf_scale)


def evidence(weights, y):
    """N(y; 0, K) for leaf weights (..., leaf, row), with the tree's mean leaf left to the intercept."""
    leaves = weights.shape[-2]
    covariance = LEAF_SCALE**2 * (np.swapaxes(weights, -1, -2) @ weights - 1 / leaves)
    covariance = covariance + 1 + NOISE**2 * np.eye(len(y))
    fit = np.linalg.solve(covariance, y[:, None])[..., 0] @ y
    return np.exp(-(np.linalg.slogdet(covariance)[1] + fit) / 2)


@pytest.mark.slow
def test_the_posterior_over_small_trees_matches_enumeration():
    x = np.array([[0, 0.1, 0.3, 0.45, 0.6, 0.8, 0.9, 1], [0.7, 0.1, 1, 0.3, 0.9, 0, 0.6, 0.2]])
    y = np.array([-0.9, -0.4, -0.7, 0.1, 0.2, 1.5, 0.1, 1.1])
    middle = (np.arange(60) + 0.5) / 60
    root, child, bandwidth = (a[..., None] for a in np.meshgrid(middle, middle[1::3], middle[1::3]))
    bandwidth = -0.1 * np.log(bandwidth)

    p = 0.95 / np.arange(1, 4) ** 2
    mass = {"stump": (1 - p[0]) * evidence(np.ones((1, 8)), y)}
    mean_cut = 0
    for j in range(2):
        gate = expit((root - x[j]) / bandwidth)
        each = evidence(np.stack([gate, 1 - gate], axis=-2), y) * p[0] * (1 - p[1]) ** 2 / 2
        mass[j] = each.mean()
        mean_cut += (each * root[..., 0]).mean()
        for side, k in itertools.product((1, 2), range(2)):
            low, high = ((0, root), (root, 1))[side - 1] if j == k else (0, 1)
            inner = expit((low + child * (high - low) - x[k]) / bandwidth)
            reach = (gate, 1 - gate)[side - 1]
            weights = np.stack([reach * inner, reach * (1 - inner), 1 - reach], axis=-2)
            prior = p[0] * p[1] * (1 - p[1]) * (1 - p[2]) ** 2 / 4
            mass[j, side, k] = evidence(weights, y).mean() * prior

    kernel = FixedScales(trees=1, split_prior="uniform", linear=False)
    data = Regression(
        Predictors(np.float32(x), np.float32(x)), np.float32(y), np.ones(8, np.float32)
    )
    start = kernel.init(data, plain_columns([0, 0]))
    start = start._replace(noise=np.float32(NOISE), leaf_scale=np.float32(LEAF_SCALE))
    (state,) = run_chains([Job(kernel, start, data)], Run(as_key(0), Schedule(10_000, 100, 4, 3)))
    split, column, position, _ = (leaf[:, :, 0, 0] for leaf in state.trees)
    count = split.sum(axis=-1)
    events = {"stump": count == 0}
    for j in range(2):
        events[j] = (count == 1) & (column[..., 0] == j)
        for side, k in itertools.product((1, 2), range(2)):
            events[j, side, k] = (
                (count == 2) & (column[..., 0] == j) & split[..., side] & (column[..., side] == k)
            )
    events["cut"], mass["cut"] = (count == 1) * position[..., 0], mean_cut

    # Given at most two splits, each event's indicator less its probability has mean 0.
    total = sum(mass.values()) - mean_cut
    draws = {name: events[name] - (count <= 2) * mass[name] / total for name in mass}
    assert assert_means(draws, dict.fromkeys(mass, 0))["mcse"].max() < 0.005


@pytest.mark.slow
@pytest.mark.long
def test_single_and_double_precision_make_the_same_moves_at_100_000_rows():
    rng = np.random.default_rng(0)
    x = rng.random((5, 100_000))
    y = (
        10 * np.sin(np.pi * x[0] * x[1])
        + 20 * (x[2] - 0.5) ** 2
        + 10 * x[3]
        + rng.normal(0, 5, 100_000)
    )
    y = np.float32((y - y.mean()) / y.std())
    data, kernel = Regression(Encoding.of(x)(x), y, np.ones_like(y)), SoftTreeKernel()

    @compiled
    def step(key, state, data):
        state = kernel.step(key, state, data, True)
        probes = jax.tree.map(lambda leaf: leaf[:, :200], data.x)
        return state, kernel.conditional(kernel.draw(state), probes).mean

    def widen(tree):
        return jax.tree.map(lambda a: np.asarray(a, float) if a.dtype.kind == "f" else a, tree)

    state, key = kernel.init(data, plain_columns([0] * 5)), as_key(0)
    same, means, errors, noises = [], [], [], []
    for sweep, own_key in enumerate(jax.random.split(key, 150)):
        before, (state, mean) = state, step(own_key, state, data)
        if sweep >= 115:
            with jax.enable_x64(True):
                exact, exact_mean = jax.device_get(step(own_key, widen(before), widen(data)))
            assert exact_mean.dtype == np.float64
            same.append(np.allclose(exact.trees.position, state.trees.position, atol=1e-5))
            same[-1] &= np.array_equal(exact.trees.split, state.trees.split)
            means.append(mean)
            errors.append(exact_mean - np.asarray(mean))
            noises.append(exact.noise / float(state.noise) - 1)

    # From the same state and noise, all 20 decisions of a sweep nearly always agree, and the draws
    # then differ by a small share of the posterior's spread.
    assert np.mean(same) > 0.8
    assert np.median(np.abs(errors)[same] / np.std(means, axis=0)) < 0.02
    assert np.median(np.abs(noises)) < 0.02 / np.sqrt(2 * len(y))
