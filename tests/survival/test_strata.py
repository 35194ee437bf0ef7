"""Splines and strata in a hazard, and its standardised curves and checks, beside R and by hand."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import integrate, stats

import jaxcausal as jc
from benchmarks import survival_data as data
from benchmarks import survival_studies as studies
from jaxcausal.survival.inference.design import prepare
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.results.schoenfeld import PartialLikelihood, RiskSets, score_tests
from tests.recovery import assert_recovered

SHAPES, SCALES, PEOPLE = np.array([0.7, 2.0]), np.array([12.0, 7.0]), 1000


def simulate():
    rng = np.random.default_rng(0)
    x, treated, town = rng.standard_normal(PEOPLE), *rng.integers(0, 2, (2, PEOPLE))
    needed = rng.exponential(np.exp(-0.4 * x - 0.2 * x**2 + 0.7 * treated))
    death = SCALES[town] * needed ** (1 / SHAPES[town])
    columns = {"x": x, "treated": treated, "town": np.array(["a", "b"])[town], "id": range(PEOPLE)}
    return pd.DataFrame(columns | {"stop": np.minimum(death, 8), "event": death < 8})


ROWS = simulate()
REGIMES = {"none": {"treated": 0}, "all": {"treated": 1}, "moved": {"town": "b"}}


@pytest.fixture(scope="module")
def fit():
    return studies.fit(ROWS, "poly(x, 2) + treated + strata(town)", 0)


def by_hand(fit, rows):
    """Each draw's shape, scale and linear predictor for some rows, from `idata` alone."""
    posterior, town = fit.idata.posterior, 1 * (rows["town"] == "b").to_numpy()
    upper = np.linalg.qr(np.vander(ROWS["x"], 3, increasing=True), "r")
    columns = (
        np.vander(rows["x"], 3, increasing=True) @ np.linalg.inv(upper) * np.sign(np.diag(upper))
    )
    terms = np.c_[columns[:, 1:], rows["treated"]]
    shape, scale = (posterior[name].to_numpy()[..., town] for name in ("shape", "scale"))
    return shape, scale, posterior["beta"].to_numpy() @ terms.T, terms


def test_each_stratum_has_its_baseline_and_the_spline_its_curve(fit):
    summary, events = fit.summary(), ROWS["event"].sum()
    assert summary.index[3:].tolist() == [
        f"{p}[town={t}]" for p in ("shape", "scale") for t in "ab"
    ]
    errors = np.r_[2, SHAPES * 2**0.5] / np.sqrt(events)
    assert_recovered(summary["mean"][2:5], summary["sd"][2:5], [-0.7, *SHAPES], errors)
    values = np.array([-2, 0.5, 2])
    ratios = np.log(fit.hazard_ratio_curve("x", reference=0, values=values).draws)
    truth, errors = 0.4 * values + 0.2 * values**2, np.array([4, 0.6, 4]) / np.sqrt(events)
    assert_recovered(ratios.mean((0, 1)), ratios.std((0, 1)), truth, errors)
    (panel,) = fit.hazard_ratio_curve("x").plot().axes
    assert (panel.get_xscale(), panel.get_yscale()) == ("linear", "log")


def test_the_likelihood_and_several_profiles_are_those_of_the_draws(fit):
    shape, scale, eta, _ = by_hand(fit, ROWS)
    stop, event = ROWS["stop"].to_numpy(), ROWS["event"].to_numpy()
    hazard = shape / scale * (stop / scale) ** (shape - 1) * np.exp(eta)
    expected = event * np.log(hazard) - hazard * stop / shape
    np.testing.assert_allclose(fit.log_likelihood(), expected, atol=1e-8)

    table = ROWS.loc[:2, ["x", "treated", "town"]].set_axis(list("pqr"))
    curves = fit.survival(table, times=[5])
    expected = np.exp(-((5 / scale) ** shape) * np.exp(eta))[..., :3]
    np.testing.assert_allclose(curves.draws, expected)
    assert curves.summary().index.tolist() == [("p", 5), ("q", 5), ("r", 5)]
    np.testing.assert_array_equal(
        fit.survival(table.to_dict("index"), times=[5]).draws, curves.draws
    )
    assert len(curves.plot().axes[0].lines) == 3


def test_standardised_curves_are_means_over_people(fit):
    result = fit.standardise(REGIMES, times=[6, 2], reference="all", seed=0)
    summary = result.summary().set_index(["estimand", "regime", "time"])
    for k, (name, regime) in enumerate(REGIMES.items()):
        shape, scale, eta = (own[0, :100] for own in by_hand(fit, ROWS.assign(**regime))[:3])

        def survival(time, shape=shape, scale=scale, eta=eta):
            return np.exp(-((time / scale) ** shape) * np.exp(eta))

        mean = integrate.quad_vec(survival, 0, 6, epsrel=1e-4)[0]
        for draws, each in (result.survival, survival(6)), (result.restricted_mean, mean):
            # A Bayesian bootstrap adds the noise of a mean of that many people.
            errors = (draws[0, :100, k, 1] - each.mean(axis=1)) / each.std(axis=1) * PEOPLE**0.5
            assert stats.kstest(errors, "norm").pvalue > 1e-5
        if name != "all":
            means = summary["mean"].xs(6, level="time")
            difference = means["restricted_mean", name] - means["restricted_mean", "all"]
            assert means["restricted_mean_difference", name] == pytest.approx(difference)
    assert len(summary) == 2 * (3 + 3 + 2 + 2)
    assert len(result.plot().axes) == 4


def test_a_restricted_mean_from_a_later_start_is_the_integral_of_survival(fit):
    person = {"x": 2.5, "treated": 0, "town": "a"}
    shape, scale, eta, _ = by_hand(fit, pd.DataFrame([person]))
    for start in 0, 1.5:
        result = fit.standardise({"one": person}, times=[6, 2], start=start, seed=0)

        def survival(time, start=start):
            return np.exp(((start / scale) ** shape - (time / scale) ** shape) * np.exp(eta))

        expected = integrate.quad_vec(survival, start, 6)[0]
        np.testing.assert_allclose(result.restricted_mean[..., 1], expected, rtol=1e-5)


def test_selection_uses_each_stratums_information(fit):
    """By the midpoint rule in the cumulative hazard, with (β, level and log t by stratum)."""
    alive = ROWS[~ROWS["event"]][:12]

    def information(rows, start, stop, future):
        *draws, terms = by_hand(fit, rows)
        shape, scale, eta = (
            own.reshape(1000, -1)[np.arange(48) * 1000 // 48, :, None] for own in draws
        )
        low, high = (start / scale) ** shape, (np.reshape(stop, (-1, 1)) / scale) ** shape
        share = (np.arange(60) + 0.5) / 60
        point = low + (high - low) * share**3
        weight = np.exp(eta - future * np.exp(eta) * (point - low)) * (high - low) * share**2 / 20
        log_time, town = (
            np.log(scale) + np.log(point) / shape,
            pd.get_dummies(rows["town"]).to_numpy(),
        )
        fixed = np.broadcast_to(np.c_[terms, town][:, None], (*point.shape, 5))
        s = np.concatenate([fixed, log_time[..., None] * town[:, None]], axis=-1)
        return ((s * weight[..., None]).mT @ s).sum(axis=1)

    before = information(ROWS, 0, ROWS["stop"].to_numpy(), False)
    after = before + information(alive, 8, 12, True)
    expected = [np.linalg.det(np.linalg.inv(own)[:, :2, :2]).mean() for own in (before, after)]
    options = {"candidates": alive["id"], "target": "poly(x,2)", "progress": False}
    selection = fit.select(12, horizon=4, seed=0, **options)
    found = selection.precision.query("design == 'selected'")["criterion"].to_numpy()[[0, -1]]
    np.testing.assert_allclose(found, expected, rtol=2e-3)
    assert -np.diff(found) == pytest.approx(-np.diff(expected), rel=0.01)


def test_the_check_has_a_test_and_a_panel_for_each_part(fit):
    check = fit.check()
    assert check.summary()["df"].tolist()[:3] == [2, 1, 3]
    by_town = check.events.groupby("stratum")[["observed", "expected"]].sum()
    np.testing.assert_array_equal(by_town["observed"], ROWS.groupby("town")["event"].sum())
    np.testing.assert_allclose(by_town["expected"], by_town["observed"], rtol=0.02)
    assert [len(check.plot(which).axes) for which in (None, "baseline")] == [4, 2]


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda fit: fit.standardise({"a": {"treatd": 1}}, seed=0), "Did you mean 'treated'"),
        (lambda fit: fit.standardise({"a": {"town": "c"}}, seed=0), "not among the fit's levels"),
        (lambda fit: fit.standardise(REGIMES, reference="some", seed=0), "but the regimes are"),
        (lambda fit: fit.standardise(REGIMES, times=[1], start=2, seed=0), "start at 2"),
        (lambda fit: fit.hazard_ratio_curve("town"), "makes strata"),
        (lambda fit: fit.hazard_ratio_curve("x", given={"treated": 1}), "and for no other"),
        (lambda fit: fit.hazard_ratio_curve("x", time=2), "does not change with time"),
        (lambda fit: fit.time_varying(), "No effect changes"),
        (lambda fit: studies.fit(ROWS, "town + strata(town)", 0), r"collinear with \['strata"),
    ],
)
def test_a_bad_question_is_named(fit, ask, words):
    with pytest.raises(ValueError, match=words):
        ask(fit)


@pytest.mark.parametrize(
    ("formula", "labels"),
    [
        ("x:strata(town)", ["x:strata(town)[a]", "x:strata(town)[b]"]),
        ("arm:strata(town)", ["arm:strata(town)[T.q][a]", "arm:strata(town)[T.q][b]"]),
        ("arm * strata(town)", ["arm[T.q]", "arm:strata(town)[T.q][T.b]"]),
        ("arm + arm:town + strata(town)", ["arm[T.q]", "arm:town[T.q][T.b]"]),
    ],
)
def test_a_product_with_strata_has_their_baselines_and_contrasts(formula, labels):
    rows = ROWS.assign(arm=np.array(["p", "q"])[ROWS["treated"]])
    covariates = Covariates.of(jc.FollowUp(rows, id="id", stop="stop", event="event"), formula)
    form = prepare(covariates, {}, False)[1].form
    assert form.strata.labels(covariates.variables) == ["town=a", "town=b"]
    assert form.terms.labels == labels


def test_the_prior_of_slopes_by_stratum_is_the_same_from_any_origin():
    def prior_draw(origin):
        rows = ROWS.assign(x=ROWS["x"] + origin)
        followup = jc.FollowUp(rows, id="id", stop="stop", event="event")
        data = prepare(Covariates.of(followup, "x * strata(town)"), {}, False)[1]
        return data.form.hazards(handlers.seed(data.form.sample, 0)(), data.design).eta

    with jax.enable_x64(True):
        np.testing.assert_allclose(prior_draw(2000), prior_draw(0), atol=1e-7)


def test_the_score_test_with_changing_covariates_is_that_of_cox_zph():
    followup = data.followup(data.table("pbcseq"))
    rows, survival = followup.table, jc.survival.kaplan_meier(followup)
    x = stats.zscore([rows["age"], np.log(rows["bili"]), rows["albumin"]], axis=1)
    sets = RiskSets.of(followup.start, followup.stop, followup.event, 0 * followup.person)
    time = 1 - survival.shift()[followup.stop[sets.rows]].to_numpy()
    cox = PartialLikelihood(sets, x, np.zeros(3)).maximised()
    tests = score_tests(cox, time, [[0], [1], [2], [0, 1, 2]])
    np.testing.assert_allclose(tests[:, 0], data.PBCSEQ_ZPH, rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", data.ANALYSES)
def test_estimates_curves_and_checks_agree_with_r(name):
    own = data.ANALYSES[name]
    with pytest.warns(jc.AssumptionWarning) as caught:
        fit = own.model.fit(data.since_entry(own.data), seed=0, chains=2, draws=300, progress=False)
    assert "reject proportional hazards" in str(caught[0].message)
    slopes, errors = fit.summary()[: len(own.estimates)], np.array(own.errors)
    # A mean is not a maximum, and a spline is not Cox's step function: they differ by a little.
    assert (
        np.abs(slopes["mean"].to_numpy() - own.estimates) < 0.2 * errors + 4 * slopes["mcse"]
    ).all()
    np.testing.assert_allclose(slopes["sd"], errors, rtol=0.2)
    curves = fit.standardise(data.SEXES, times=[5, 10], seed=1).summary()[:8]
    apart = np.abs(curves["mean"] - [*own.survival, *own.restricted_mean])
    assert (apart < (1 if own.zph else 0.1) * curves["sd"] + 4 * curves["mcse"]).all()
    if own.zph:
        np.testing.assert_allclose(fit.check().summary()["statistic"][:-1], own.zph, rtol=1e-3)
