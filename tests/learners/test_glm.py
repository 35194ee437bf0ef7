import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxcausal as jc
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners import Columns, Predictors, Regression, rows, surrogate
from jaxcausal.learners.screening import confounders, count_outcomes, probit_pull, ridge
from jaxcausal.results.summary import summarise
from jaxcausal.sampling.chains import Job, Run, Schedule
from jaxcausal.sampling.seeds import as_key
from tests.chains import run_chains

X = np.float32([np.linspace(-1.5, 1.5, 12), np.arange(12) % 3])
WEIGHT = np.float32([1, 0.4, 1, 2, 1, 0, 1, 1, 0.7, 1, 1, 1])
COLUMNS = Columns(np.array([True, False]), np.arange(2), np.zeros(2, int), np.zeros(2, bool), 1)


def sample(kernel, y, thin=1):
    data = Regression(Predictors(X, X), np.float32(y), WEIGHT)
    job = Job(kernel, kernel.init(data, COLUMNS), data)
    return run_chains([job], Run(as_key(0), Schedule(4000, 50, 2, thin)))[0]


def assert_moments(draws, grid, log_density):
    density = np.exp(log_density - log_density.max())
    summary = summarise(np.concatenate([draws, draws**2], axis=-1))
    expected = [np.average(axis**power, weights=density) for power in (1, 2) for axis in grid]
    assert (np.abs(summary["mean"] - expected) < 4.2 * summary["mcse"]).all()
    assert summary["ess"].min() > 1000


RESPONSES = pytest.mark.parametrize(
    "y", [X[0] > 0.9, np.zeros(12), np.arange(12) % 2], ids=["separated", "none", "mixed"]
)
LINKS = {"probit": (stats.norm, 0.75), "logit": (stats.logistic, 1.25)}


@RESPONSES
@pytest.mark.parametrize("link", LINKS)
def test_a_binary_regression_matches_quadrature(link, y):
    assert_binary_posterior(sample(jc.GLM(link=link).model("probit"), y), link, y)


@RESPONSES
@pytest.mark.parametrize("link", ["probit", pytest.param("logit", marks=pytest.mark.slow)])
def test_draws_through_a_poor_surrogate_match_quadrature(link, y, monkeypatch):
    monkeypatch.setattr(surrogate, "SAMPLE", 3)
    monkeypatch.setattr(surrogate, "_BLOCK", 5)
    draws = sample(jc.GLM(link=link).model("probit").on_fixed_data, y, thin=8)
    assert_binary_posterior(draws, link, y)


def assert_binary_posterior(draws, link, y):
    law, scale = LINKS[link]
    assert not draws[..., 2].any()
    a, b = np.meshgrid(np.linspace(-16, 8, 300), np.linspace(-8, 8, 200))
    centre = law.ppf((WEIGHT @ y + 0.5) / (WEIGHT.sum() + 1))
    likelihood = law.logcdf((a[..., None] + b[..., None] * X[0]) * (2.0 * y - 1)) @ WEIGHT
    if link == "probit":
        data = Regression(Predictors(X, X), np.float32(y), WEIGHT)
        rarer = WEIGHT * (y == (2 * WEIGHT @ y < WEIGHT.sum()))
        at_events = X[0] @ rarer / max(rarer.sum(), 1e-9)
        likelihood += probit_pull(data, scale * COLUMNS.present) * (a + b * at_events)
    assert_moments(
        draws[..., :2], (a, b), likelihood - ((a - centre) ** 2 / 4 + b**2) / (2 * scale**2)
    )


def test_a_linear_regression_matches_quadrature():
    y = 0.3 + 0.6 * X[0] + special.ndtri(np.random.default_rng(0).random(12)) * 0.5
    a, b, noise = np.meshgrid(
        np.linspace(-2, 2.5, 90), np.linspace(-1.5, 2.5, 90), np.linspace(0.1, 2.5, 120)
    )
    likelihood = stats.norm.logpdf(y, a[..., None] + b[..., None] * X[0], noise[..., None]) @ WEIGHT
    prior = stats.norm.logpdf([a, b], 0, 5 * noise).sum(axis=0) + stats.invgamma.logpdf(
        noise**2, 1, scale=1e-4
    )
    kernel = jc.GLM().model("gaussian")
    for draws in sample(kernel, y), sample(kernel.on_fixed_data, y):
        assert not draws.coefficient[..., 2].any()
        both = np.concatenate([draws.coefficient[..., :2], draws.noise[..., None]], axis=-1)
        assert_moments(both, (a, b, noise), likelihood + prior + np.log(noise))


@pytest.mark.slow
@pytest.mark.parametrize("rare", [0, 1])
def test_a_probits_fitted_events_add_up_to_the_real_ones_whatever_the_slopes(rare):
    rng = np.random.default_rng(0)
    x, none = rng.standard_normal((30, 3000), np.float32), np.zeros(30, int)
    events = rng.normal(size=3000) + 0.4 * x[0] < -2.2
    data = Regression(Predictors(x, x), np.float32(events == rare), np.ones(3000, np.float32))
    kernel = jc.GLM().model("probit")
    state = kernel.init(data, Columns(none == 0, np.arange(30), none, none > 0, 1))
    (draws,) = run_chains([Job(kernel, state, data)], Run(as_key(0), Schedule(2000, 50, 1, 1)))
    fitted = special.ndtr((2 * rare - 1) * (draws[0, :, :1] + draws[0, :, 1:] @ x)).sum(axis=1)
    # Under a prior that ignores the slopes, there would be four too many.
    assert fitted.mean() == pytest.approx(events.sum(), abs=0.25 * float(fitted.std()))


@pytest.mark.slow
@pytest.mark.parametrize("events", [0, 2, 10])
def test_an_arm_with_few_events_keeps_the_risk_ratio_that_a_logit_gives(events):
    rng = np.random.default_rng(0)
    x, none, y = rng.standard_normal((30, 3000), np.float32), np.zeros(30, int), np.zeros(3000)
    x[0], y[:40], y[3000 - events :] = np.repeat([-1, 1], 1500), 1, 1
    data, limits = Regression(Predictors(x, x), np.float32(y), np.ones(3000, np.float32)), []
    for link, (law, _) in LINKS.items():
        kernel = jc.GLM(link=link).model("probit")
        state = kernel.init(data, Columns(none == 0, np.arange(30), none, none > 0, 1))
        (draws,) = run_chains([Job(kernel, state, data)], Run(as_key(0), Schedule(2000, 50, 1, 1)))
        risks = law.cdf(draws[0, :, :1] + draws[0, :, 1:] @ x).reshape(-1, 2, 1500).sum(axis=2)
        limits.append(np.quantile(risks[:, 1] / risks[:, 0], 0.975))
    # With no events, the two priors' tails decide. Otherwise the limits are within half a standard error.
    assert 0.3 * limits[1] < limits[0] < limits[1] + 0.05
    assert not events or limits[0] == pytest.approx(limits[1], rel=0.5 / np.sqrt(events))


def test_a_few_weighted_deaths_in_a_million_rows_are_counted():
    y, weight = np.ones(10**6, np.float32), np.resize(np.float32([1.3, 0.7]), 10**6)
    y[:50] = 0
    assert count_outcomes(Regression(None, y, weight))[0] == pytest.approx(50)


def test_confounders_are_the_earlier_columns_that_predict_a_treatment():
    x = np.linalg.qr(np.random.default_rng(0).normal(size=(500, 6)))[0].T * np.sqrt(500)
    x[1] = x[0]
    x[4] += 0.5 * x[0] + 0.2 * x[3]
    x[5] += x[4]
    columns = Columns(np.ones(6, bool), np.arange(6), np.zeros(6, int), np.arange(6) == 4, 1)
    chosen = confounders(Regression(Predictors(x, x), x[5], np.ones(500)), columns)
    assert chosen[:2].sum() == 1
    assert chosen[2:].tolist() == [False, True, False, False]


def test_a_ridge_regression_in_blocks_of_rows_is_near_least_squares(monkeypatch):
    monkeypatch.setattr(rows, "_NUMPY_CELLS", 4 * 300)
    rng = np.random.default_rng(0)
    x, weight = rng.normal(1, 1, (3, 1000)), rng.integers(0, 3, 1000)
    y = 2 + x[0] - x[2] + 0.1 * rng.normal(size=1000)
    slopes, spread = ridge(Regression(Predictors(x, x), y, weight), np.array([True, False, True]))
    design = np.column_stack([np.ones(1000), x[0], x[2]]).repeat(weight, axis=0)
    (_, first, last), (squares,), *_ = np.linalg.lstsq(design, y.repeat(weight))
    np.testing.assert_allclose(slopes, [first, 0, last], atol=1e-3)
    assert spread == pytest.approx(np.sqrt(squares / (weight.sum() - 3)), rel=1e-3)


def test_a_hundred_irrelevant_columns_do_not_make_risks_extreme():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(500, 101))).add_prefix("x").assign(id=range(500), wave=0)
    table["y"] = 0.8 * table["x1"] + rng.normal(size=500) > 1.5
    roles = {"baseline": list(table.filter(like="x"))[1:], "treatment": "x0", "outcome": "y"}
    layout = Layout(jc.Cohort(table, id="id", time="wave", **roles))
    data = layout.regression(layout.equations[-1])
    state = jc.GLM().model("probit").init(data, layout.columns(layout.equations[-1], data))
    slopes, variances = state.coefficient[1:], np.sum(state.root[1:] ** 2, axis=1)
    assert slopes[0] == pytest.approx(0.8, abs=3.8 * float(variances[0]) ** 0.5)
    # What the other columns add to the variance of a new person's score. The noise adds 1.
    assert np.sum(slopes[1:] ** 2 + variances[1:]) < 0.5
