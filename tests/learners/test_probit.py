import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxcausal.learners import Columns, Predictors, Regression
from jaxcausal.learners.probit import MOST_OPPOSING, Outcomes, latent_responses
from jaxcausal.results.summary import summarise
from jaxcausal.sampling.chains import Job, Run, Schedule
from jaxcausal.sampling.seeds import as_key
from jaxcausal.trees import SoftTreeKernel
from tests.chains import run_chains


def test_the_log_likelihood_and_its_slope():
    score = np.linspace(-11, 11, 45, dtype=np.float32)
    outcomes = Outcomes(jnp.full(45, 0.3), jnp.full(45, 2.0))
    expected = 0.3 * stats.norm.logcdf(score) + 2 * stats.norm.logcdf(-score)
    np.testing.assert_allclose(outcomes.log_likelihood(score), expected, rtol=1e-5)
    slope = jax.grad(lambda s: outcomes.log_likelihood(s).sum())(score + 0.01)
    np.testing.assert_allclose(outcomes.slope(score + 0.01), slope, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "weight"),
    [
        ([1, 1, 1, 1, 0, 0], [0.1, 0.4, 0.5, 0.9, 1, 1]),
        ([1, 0, 1, 0, 1, 0], [2.5, 0.2, 3, 0, 0, 1.7]),
        ([1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1]),
        ([1, 0, 1, 0, 1, 0], [0, 0, 0, 0, 0, 0]),
    ],
    ids=["censored", "weighted", "no events", "no rows"],
)
def test_a_weighted_intercept_matches_quadrature(y, weight):
    x = np.zeros((1, 6), np.float32)
    data = Regression(Predictors(x, x), np.float32(y), np.float32(weight))
    absent, kernel = np.zeros(1, bool), SoftTreeKernel("probit", 1, "uniform", linear=False)
    state = kernel.init(data, Columns(absent, np.arange(1), np.arange(1), absent, 1))
    (draws,) = run_chains([Job(kernel, state, data)], Run(as_key(0), Schedule(5000, 50, 2, 1)))

    grid = np.linspace(-7, 7, 2001)
    offset = stats.norm.ppf((data.weight @ data.y + 0.5) / (data.weight.sum() + 1))
    log_likelihood = stats.norm.logcdf(np.outer(grid, 2 * data.y - 1)) @ data.weight
    density = stats.norm.pdf(grid, offset) * np.exp(log_likelihood)
    assert np.isfinite(draws.leaf_scale).all()
    summary = summarise(draws.coefficient ** np.array([1, 2]))
    expected = np.average(grid[:, None] ** np.array([1, 2]), weights=density, axis=0)
    assert (np.abs(summary["mean"] - expected) < 4 * summary["mcse"]).all()
    assert summary["ess"].min() > 400


@pytest.mark.parametrize("score", [-1.0, -2.3, -9.0])
def test_the_rows_that_a_fraction_stands_for_have_the_right_slope_and_a_bounded_number(score):
    ones = jnp.ones(20_000)
    response, outcomes = jax.jit(latent_responses)(as_key(0), score * ones, ones, 0.3 * ones)
    assert outcomes.zeros.max() <= MOST_OPPOSING
    # Fisher's identity: the augmented score has the mean of the plain one.
    slope = np.asarray((response - score) * (outcomes.ones + outcomes.zeros), float)
    expected = 0.3 * stats.norm.pdf(score) / stats.norm.cdf(score)
    if stats.norm.cdf(score) > 1e-3:
        assert abs(slope.mean() - expected) < 4 * stats.sem(slope)
