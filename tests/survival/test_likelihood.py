import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from benchmarks.survival_data import REFERENCES, followup, table
from jaxcausal.survival import (
    Intervals,
    PiecewiseWeibull,
    d_criterion,
    expected_moments,
    observed_moments,
    weibull_log_likelihood,
)
from jaxcausal.survival.subcohort.information import unpack


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(
    ("name", "counts", "terms"),
    [
        (
            "flchain",
            (7871, 7871, 2166),
            lambda t: [t["male"], np.log(t["kappa"]), np.log(t["lam"])],
        ),
        ("pbcseq", (1945, 312, 140), lambda t: [t["age"], np.log(t["bili"]), t["albumin"]]),
        ("heart", (172, 103, 75), lambda t: [t["age"], t["surgery"], t["transplant"]]),
    ],
)
def test_the_reference_log_likelihoods(name, counts, terms):
    data, (*slopes, shape, scale) = followup(table(name)), REFERENCES[name].estimates
    assert (len(data.table), len(data.ids), data.event.sum()) == counts
    eta = slopes @ np.array(terms(data.table), float)
    total = jax.jit(weibull_log_likelihood)(
        shape, scale, eta, data.start, data.stop, data.event
    ).sum()
    assert total == pytest.approx(REFERENCES[name].log_likelihood, abs=2e-5)


def test_single_precision_holds_for_short_late_and_empty_rows():
    start, stop = np.float32([[0, 1e-9, 30_000, 400, 5, 0], [2, 2, 30_001, 401, 5, 0]])
    scale, event = np.float32([3, 3, 29_000, 3, 3, 3]), np.array([1, 1, 0, 1, 0, 0])
    with jax.enable_x64(False):
        values = jax.jit(weibull_log_likelihood)(0.5, scale, 0.2, start, stop, event)
        total = lambda *a: weibull_log_likelihood(*a, event).sum()  # noqa: E731
        gradients = jax.jit(jax.grad(total, range(5)))(0.5, scale, 0.2, start, stop)
    law = stats.weibull_min(0.5, scale=np.float64(scale))
    expected = np.exp(0.2) * (law.logsf(np.float64(stop)) - law.logsf(np.float64(start)))
    expected[event == 1] += (law.logpdf(np.maximum(stop, 1.0)) - law.logsf(np.maximum(stop, 1.0)))[
        event == 1
    ] + 0.2
    np.testing.assert_allclose(values, expected, rtol=1e-5)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_the_distribution_adds_up_to_one_and_samples_itself():
    law = PiecewiseWeibull(2.5, 4.0, 0.3, 1.5, 4.5)
    times = np.linspace(1.5, 4.5, 2001)
    cdf = integrate.cumulative_simpson(
        np.exp(law.log_prob(np.c_[times, np.ones(2001)])), x=times, initial=0
    )
    assert cdf[-1] + np.exp(law.log_prob(np.array([4.5, 0]))) == pytest.approx(1)
    assert law.log_prob(np.array([1.0, 1])) == -np.inf
    time, event = np.asarray(law.sample(jax.random.key(0), (20_000,))).T
    assert stats.binomtest(int(event.sum()), 20_000, cdf[-1]).pvalue > 1e-4
    assert (
        stats.kstest(time[event == 1], lambda t: np.interp(t, times, cdf / cdf[-1])).pvalue > 1e-4
    )
    assert (time[event == 0] == 4.5).all()


def linear_form(theta, x, start, stop, event):
    """The log-likelihood where log h = θ₀ + θ₁ log t + θ₂ x."""
    shape = theta[1] + 1
    return weibull_log_likelihood(
        shape, 1.0, theta[0] - jnp.log(shape) + theta[2] * x, start, stop, event
    )


THETA = np.array([0.4, 1.5, 0.7])


def test_the_observed_information_is_minus_the_hessian():
    x, start, stop = np.array([[0.3, -1, 2], [0, 0.5, 1], [0.8, 1.5, 1 + 1e-6]])
    hessian = jax.jit(jax.hessian(lambda theta: linear_form(theta, x, start, stop, x > 0).sum()))(
        THETA
    )
    moments = observed_moments(Intervals.of(start, stop, 0, np), 2.5, 0.4 - np.log(2.5) + 0.7 * x)
    np.testing.assert_allclose(moments.total(x[None]), -hessian, rtol=1e-9)
    np.testing.assert_allclose(
        unpack(moments.information(x[None], np.eye(3)).sum(axis=1)), -hessian, rtol=1e-9
    )


@pytest.mark.parametrize(("start", "stop"), [(0.8, 1.0), (0.01, 1.0), (0.5, 4.0)])
def test_the_expected_information_is_the_variance_of_simulated_scores(start, stop):
    eta, n = 0.4 - np.log(2.5) + 0.7 * 0.6, 400_000
    death = (start**2.5 + np.random.default_rng(0).exponential(np.exp(-eta), n)) ** (1 / 2.5)
    score = np.asarray(
        jax.jit(jax.jacfwd(linear_form))(THETA, 0.6, start, np.minimum(death, stop), death < stop)
    )
    products = score[:, :, None] * score[:, None]
    moments = expected_moments(Intervals.of(np.array([start]), np.array([stop]), 0, np), 2.5, eta)
    error = np.abs(moments.total(np.array([[0.6]])) - products.mean(axis=0))
    assert (error < 4 * stats.sem(products)).all()


def test_the_criterion_is_a_determinant_of_the_inverse():
    root = np.random.default_rng(0).normal(size=(5, 9))
    matrix = root @ root.T
    expected = np.linalg.det(np.linalg.inv(matrix)[3:, 3:])
    assert d_criterion(matrix[np.tril_indices(5)], 2) == pytest.approx(expected)
