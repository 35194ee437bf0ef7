"""The posterior of a hazard whose covariates are all known."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import stats

import jaxcausal as jc
from benchmarks.survival_data import REFERENCES, followup, table
from jaxcausal.survival import kaplan_meier
from tests.recovery import assert_recovered

HEART = table("heart")


def fit(rows, formula=REFERENCES["heart"].formula, **options):
    return jc.WeibullPH(formula, **options).fit(followup(rows), seed=0, progress=False)


@pytest.fixture(scope="module")
def heart():
    return fit(HEART)


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore::jaxcausal.AssumptionWarning"
)  # flchain's hazards are not proportional
@pytest.mark.parametrize(
    ("name", "priors"), [("flchain", {}), ("pbcseq", {}), ("heart", {}), ("pbcseq", "paper")]
)
def test_the_posterior_matches_maximum_likelihood(name, priors):
    formula, estimates, errors, _ = REFERENCES[name]
    summary = fit(table(name), formula, priors=priors).summary()
    assert list(summary.index) == [*formula.split(" + "), "shape", "scale"]
    # A posterior mean is off the maximum by about one over the root of the events, in standard errors.
    assert (np.abs(summary["mean"][:4] - np.array(estimates[:4])) < 0.25 * np.array(errors)).all()
    np.testing.assert_allclose(summary["sd"][:4], errors, rtol=0.08)
    assert summary.loc["scale", "lower"] < estimates[4] < summary.loc["scale", "upper"]


def test_a_known_hazard_is_recovered_with_delayed_entry_and_censoring():
    rng, people = np.random.default_rng(0), 2000
    x, start = rng.standard_normal((3, people)), rng.uniform(0, 3, people)
    hazard = rng.exponential(size=people) * np.exp(-np.array([0.5, -0.3, 0]) @ x)
    death = 8 * ((start / 8) ** 2 + hazard) ** 0.5
    columns = {"start": start, "stop": np.minimum(death, 10), "event": death < 10}
    rows = pd.DataFrame(columns | dict(zip("abc", x, strict=True))).assign(id=range(people))
    summary = fit(rows, "a + b + c").summary()
    errors = np.array([1, 1, 1, 2, 8 / 2]) / np.sqrt(rows["event"].sum())
    assert_recovered(summary["mean"], summary["sd"], [0.5, -0.3, 0, 2, 8], errors)


def test_units_row_order_and_empty_rows_change_nothing(heart, compilations):
    rows = pd.concat([HEART, HEART[:3].assign(start=2000, stop=2000, event=0)])
    rows = rows.assign(
        age=20_000 + 10 * rows["age"], start=rows["start"] / 7, stop=rows["stop"] / 7
    )
    summary, expected = fit(rows.sample(frac=1, random_state=0)).summary()[:4], heart.summary()[:4]
    error = summary["mean"] * [10, 1, 1, 1] - expected["mean"]
    assert (error.abs() < 5 * expected["mcse"]).all()
    np.testing.assert_allclose(summary["sd"] * [10, 1, 1, 1], expected["sd"], rtol=0.08)
    pd.testing.assert_frame_equal(fit(HEART[::-1]).summary(), heart.summary())
    assert not compilations


@pytest.mark.slow
def test_replaced_priors_match_quadrature():
    priors = {
        "surgery ": 0.3,
        "age": dist.HalfNormal(0.03),
        "shape": dist.Gamma(4.0, 5.0),
        "scale": dist.LogNormal(4.0, 0.5),
    }
    summary = fit(HEART.iloc[np.r_[:40, 100:110]], "age + surgery", priors=priors).summary()
    rows = HEART.iloc[np.r_[:40, 100:110]]
    grid = np.meshgrid(
        np.arange(0.001, 0.16, 0.002), np.linspace(0.1, 1.3, 50), np.geomspace(8, 900, 60)
    )
    slope, shape, scale = (axis[..., None] for axis in grid)
    start, stop, event, age, surgery = (
        rows[["start", "stop", "event", "age", "surgery"]].to_numpy().T
    )
    eta = slope * age + 0.3 * surgery
    each = event * (np.log(shape / scale * (stop / scale) ** (shape - 1)) + eta)
    log = np.sum(each - np.exp(eta) * ((stop / scale) ** shape - (start / scale) ** shape), axis=-1)
    log += stats.norm.logpdf(grid[0], 0, 0.03) + stats.gamma.logpdf(grid[1], 4, scale=0.2)
    weights = np.exp(log - log.max() + stats.norm.logpdf(np.log(grid[2]), 4, 0.5))
    expected, free = [np.average(axis, weights=weights) for axis in grid], summary.drop("surgery")
    assert (np.abs(free["mean"] - expected) < 4 * free["mcse"]).all()
    assert summary.loc["surgery", ["mean", "sd"]].tolist() == [pytest.approx(0.3), 0]


@pytest.mark.parametrize(
    ("priors", "words"),
    [
        ({"agee": 0}, "prior for 'agee'"),
        ({"shape": dist.Normal()}, "shape is positive"),
        ({"scale": 1, "intercept": 1}, "not both"),
        ({"age": dist.Poisson(1.0)}, "continuous"),
    ],
)
def test_bad_priors_are_named(priors, words):
    with pytest.raises(ValueError, match=words):
        fit(HEART, priors=priors)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")
@pytest.mark.parametrize(("start", "event"), [(0, [0, 0, 0, 0, 1]), (1, [0, 0, 0, 0, 1]), (0, 0)])
def test_with_hardly_any_events_the_prior_is_said_to_decide(start, event):
    rows = pd.DataFrame(
        {
            "id": range(5),
            "start": start,
            "stop": [2.0, 3, 4, 5, 6],
            "event": event,
            "x": [0.1, 2, -1, 1, 0.5],
        }
    )
    with pytest.warns(jc.PriorWarning, match="the prior decides"):
        result = fit(rows, "x")
    assert np.isfinite(result.summary()[:2]).all(axis=None)
    assert np.isfinite(result.summary()[["lower", "ess"]]).all(axis=None)


@pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")
def test_so_it_is_for_a_level_with_no_events():
    survivors = ~HEART.groupby("id")["event"].transform("any")
    with pytest.warns(jc.PriorWarning, match=r"effect of \['surgery'\]"):
        fit(HEART.assign(surgery=1 * (survivors & (HEART["id"] % 2 == 0))))


@pytest.mark.slow
def test_a_bounded_scale_need_not_hold_the_crude_rate():
    summary = fit(table("flchain")[::8], "1", priors={"scale": dist.Uniform(60.0, 120.0)}).summary()
    assert 80 < summary.loc["scale", "lower"] < summary.loc["scale", "upper"] < 95


def draws_of(result):
    posterior = result.idata.posterior
    return posterior["beta"].to_numpy(), *(
        posterior[name].to_numpy()[..., None] for name in ("shape", "scale")
    )


def test_the_pointwise_likelihood_is_by_person_and_drops_into_arviz(heart):
    beta, shape, scale = draws_of(heart)
    law, eta = (
        stats.weibull_min(shape, scale=scale),
        beta @ HEART[["age", "surgery", "transplant"]].to_numpy().T,
    )
    start, stop, event = HEART[["start", "stop", "event"]].to_numpy().T
    rows = event * (law.logpdf(stop) - law.logsf(stop) + eta) + np.exp(eta) * (
        law.logsf(stop) - law.logsf(start)
    )
    np.testing.assert_allclose(
        heart.log_likelihood(), rows @ pd.get_dummies(HEART["id"]).to_numpy(), atol=1e-9
    )
    assert az.loo(heart.idata).elpd == pytest.approx(
        REFERENCES["heart"].log_likelihood - 5, abs=1.5
    )
    assert len(az.summary(heart.idata)) == 5


def test_survival_along_a_path_and_hazard_ratios(heart):
    beta, shape, scale = draws_of(heart)
    path = pd.DataFrame({"start": [50, 10], "age": 5, "surgery": 0, "transplant": [1, 0]})
    curve, base = (
        heart.survival(path, times=[10, 30, 200]),
        (np.array([10, 30, 50, 200]) / scale) ** shape,
    )
    steps = np.diff(base) * np.exp(beta @ [[5, 5, 5], [0, 0, 0], [0, 0, 1]])
    np.testing.assert_allclose(
        curve.draws[..., 1:], np.exp(-np.cumsum(steps, axis=-1))[..., [0, 2]]
    )
    assert (curve.draws[..., 0] == 1).all()
    assert heart.survival({"age": 0, "surgery": 0.5, "transplant": 1}).summary().index[
        [0, -1]
    ].tolist() == [0, 1800]
    np.testing.assert_allclose(
        heart.hazard_ratios().summary()["lower"], np.exp(heart.summary()["lower"][:3]), rtol=1e-4
    )
    with pytest.raises(ValueError, match="from the path's start"):
        heart.survival(path, times=[5])


@pytest.mark.slow
def test_the_plot_follows_kaplan_meier_with_delayed_entry():
    rng = np.random.default_rng(0)
    death, start = 70 * rng.weibull(5, 5000), rng.uniform(40, 70, 5000)
    rows = pd.DataFrame(
        {
            "id": range(5000),
            "start": start,
            "stop": np.minimum(death, start + 15),
            "event": death < start + 15,
        }
    )
    result = fit(rows[death > start], "1")
    curve, (fitted, _) = kaplan_meier(result.followup), result.plot().axes[0].lines
    truth = stats.weibull_min(5, scale=70).sf
    np.testing.assert_allclose(curve, truth(curve.index) / truth(curve.index[0]), atol=0.05)
    np.testing.assert_allclose(
        fitted.get_ydata(), truth(fitted.get_xdata()) / truth(curve.index[0]), atol=0.03
    )
