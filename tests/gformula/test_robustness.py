"""A study of one time point: its table, which estimator it gets, trimming, and unmeasured confounding."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import jaxcausal as jc
from jaxcausal.gformula.correction.censoring import censoring_factors
from jaxcausal.gformula.results.confounding import e_value
from tests.gformula.helpers import fit_glm

PEOPLE = 1500
ROLES = {"baseline": ["u", "rare"], "treatment": "a", "outcome": "y", "kinds": {"y": "normal"}}
REGIMES = {"never": jc.Set(0), "always": jc.Set(1)}
QUIET = {"seed": 1, "reference": "never", "progress": False}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    u, rare = rng.normal(size=PEOPLE), 1 * (rng.random(PEOPLE) < 0.1)
    a = 1 * (rng.random(PEOPLE) < norm.cdf(0.6 * u))
    return pd.DataFrame({"u": u, "rare": rare, "a": a, "y": 0.5 * a + u + rng.normal(size=PEOPLE)})


@pytest.fixture(scope="module")
def fit(table):
    return fit_glm(jc.Cohort(table, **ROLES), draws=300)


@pytest.fixture(scope="module")
def effects(fit):
    return fit.compare(REGIMES, by="rare", **QUIET)


@pytest.fixture(scope="module")
def check(fit):
    return fit.cross_check(REGIMES, by="rare", **QUIET)


def test_one_time_point_needs_no_time_and_no_id(table):
    dummy = jc.Cohort(table.assign(id=range(PEOPLE), t=0), id="id", time="t", **ROLES)
    untidy = pd.concat([table.sample(frac=1, random_state=0), pd.DataFrame(index=[-1])])
    for own in (
        jc.Cohort(untidy, **ROLES),
        jc.Cohort(untidy.assign(time=table.index.to_series()), id="time", **ROLES),
    ):
        assert_array_equal(own.values, dummy.values)
        assert own.set_aside["reason"].tolist() == ["blank row"]
    with pytest.raises(jc.DataError, match="more than one row"):
        jc.Cohort(table.assign(id=table.index // 2), id="id", **ROLES)
    with pytest.raises(ValueError, match="needs id="):
        jc.Cohort(table.assign(t=0), time="t", **ROLES)


def test_the_default_corrects_only_where_the_weights_are_stable(fit, effects):
    rows = effects.summary().query("estimand == 'average_effect' and regime == 'always'")
    assert rows["estimator"].tolist() == ["corrected", "corrected", "plug-in"]
    assert np.all(np.abs(rows["mean"] - 0.5) < 3.8 * rows["sd"])
    assert set(effects.draws) == {"mean", "average_effect", "intervened"}
    plain = fit.compare(REGIMES, by="rare", estimator="plug-in", **QUIET)
    assert set(plain.summary()["estimator"]) == {"plug-in"}
    assert_array_equal(plain.draws["mean"][..., 2], effects.draws["mean"][..., 2])
    assert set(effects.between_groups().summary().query("estimand == 'mean'")["estimator"]) == {
        "both"
    }


def test_what_cannot_be_corrected_is_refused_or_left_to_the_plug_in(fit, table):
    with pytest.raises(ValueError, match="estimator must be one of"):
        fit.compare(REGIMES, estimator="robust", **QUIET)
    with pytest.raises(ValueError, match="cannot go with population="):
        fit.compare(REGIMES, estimator="corrected", population=table, **QUIET)


def test_the_weights_diagnostics_are_those_of_the_true_propensity_score(check, table):
    chance = norm.cdf(0.6 * table["u"])
    weights = table["a"] / chance
    size = check.weights.query("regime == 'always' and group == 'all'").iloc[0]
    assert size["at_risk"] == PEOPLE
    assert size["effective_size"] == pytest.approx(
        weights.sum() ** 2 / (weights**2).sum(), rel=0.25
    )
    balance = check.balance.query("regime == 'always' and covariate == 'u'").iloc[0]
    u = table["u"]
    assert balance["crude"] == pytest.approx(
        (u[table["a"] == 1].mean() - u.mean()) / u.std(ddof=0), abs=1e-4
    )
    assert abs(balance["weighted"]) < 3 / np.sqrt(size["effective_size"]) < balance["crude"]
    treated = check.overlap.query("taken == '1'")
    assert treated["people"].sum() == table["a"].sum()
    middle = np.average(treated["score_from"] + 0.025, weights=treated["people"])
    assert middle == pytest.approx(chance[table["a"] == 1].mean(), abs=0.04)


def test_the_results_are_saved_plotted_and_reported(fit, effects, check, tmp_path):
    tipping = effects.tipping_point()
    for result in effects, check, tipping:
        result.save(tmp_path / "result.nc")
        pd.testing.assert_frame_equal(
            (loaded := jc.load(tmp_path / "result.nc")).summary(), result.summary()
        )
        assert repr(loaded) == repr(result)
    written = jc.report(fit, effects, check, tipping, path=tmp_path / "report.html")
    assert "Yiu A, Fong E" in written.html
    assert all(
        own in written.html for own in ("Average effect", "E-values", "three estimators", "*Doubly")
    )


def test_trimming_a_binary_treatment_keeps_the_range_of_scores(fit, table):
    kept = fit.trim(within=(0.2, 0.8), seed=0, progress=False).cohort.measured[0]
    distance = np.abs(norm.cdf(0.6 * table["u"]) - 0.5)
    assert kept[distance < 0.23].all()
    assert not kept[distance > 0.37].any()
    shared = fit.trim(seed=0, progress=False).cohort.measured[0]
    ends = table[shared].groupby("a")["u"].agg(["min", "max"]).to_numpy()
    assert 0 < (~shared).sum() < 0.1 * PEOPLE
    assert np.ptp(ends, axis=0).max() < 0.5
    with pytest.raises(ValueError, match="'a' is binary"):
        fit.trim(above=0.5, seed=0)


def test_e_values_are_the_published_ones(effects):
    # VanderWeele and Ding (2017): a risk ratio of 3.9, from 1.8, has 7.26 and 3.0; and 0.80 has 1.81.
    assert_allclose(
        [e_value(np.log(own)) for own in (3.9, 1.8, 0.8)], [7.26, 3.0, 1.81], atol=0.005
    )
    row = effects.e_values().query("regime == 'always' and group == 'all'").iloc[0]
    draws = effects.draws["average_effect"][:, :, 2, 0, 0] / effects.outcome_sd[0]
    assert row["risk_ratio"] == pytest.approx(np.exp(0.91 * np.median(draws)))
    assert 1 < row["e_value_limit"] < row["e_value"]
    centred = {
        "average_effect": effects.draws["average_effect"]
        - effects.draws["average_effect"].mean((0, 1))
    }
    assert (replace(effects, draws=centred).e_values()["e_value_limit"] == 1).all()


def test_a_confounder_as_strong_as_the_e_value_tips_the_effect(effects):
    row = effects.e_values().query("regime == 'always' and group == 'all'").iloc[0]
    for strength, quantile in (row["e_value"], 0.5), (row["e_value_limit"], 0.025):
        tipped = effects.tipping_point(with_treatment=[strength], with_outcome=[strength])
        (place,) = tipped.labels.query("regime == 'always' and group == 'all'").index
        assert np.quantile(tipped.draws[..., place], quantile) == pytest.approx(0, abs=1e-9)
    with pytest.raises(ValueError, match="risk ratios of 1 or more"):
        effects.tipping_point(with_outcome=[0.5])


def censored_cohort(shapes_differ):
    """Times of an event and of censoring, and their weights, in 200,000 people with two columns."""
    rng, people = np.random.default_rng(0), 200_000
    x = np.stack([rng.normal(size=people), rng.integers(0, 2, people)])
    event, censored = rng.exponential(size=(2, people)) / (0.3 * np.exp(0.4 * x[0]))
    if shapes_differ:
        event = rng.exponential(2, people)
        censored = np.where(
            rng.random(people) < 0.4, rng.uniform(0, 0.3, people) + 0.7 * x[1], np.inf
        )
    fails, until = event < np.minimum(censored, 1), np.minimum(np.minimum(event, censored), 1)
    return x, event, fails, censoring_factors(x, 1 * fails, until, np.ones(people), timed=True)


def test_weights_for_censoring_restore_the_risk_and_the_survivors():
    x, event, fails, (within, onward) = censored_cohort(shapes_differ=False)
    stayed = ~fails & (onward > 0)
    assert abs(fails[fails | stayed].mean() - np.mean(event < 1)) > 0.015
    assert np.average(fails, weights=within) == pytest.approx(np.mean(event < 1), abs=0.004)
    assert abs(x[0, stayed].mean() - x[0, event > 1].mean()) > 0.08
    assert np.average(x[0], weights=within * onward * ~fails) == pytest.approx(
        x[0, event > 1].mean(), abs=0.012
    )


def test_censoring_that_comes_early_in_one_arm_and_late_in_the_other_leaves_both_risks_alone():
    x, _, fails, (within, _) = censored_cohort(shapes_differ=True)
    risks = [np.average(fails, weights=within * (x[1] == arm)) for arm in (0, 1)]
    assert_allclose(risks, 1 - np.exp(-0.5), atol=0.007)


def test_a_contrast_that_rests_on_a_few_people_is_not_corrected(table):
    nearly_all = table.assign(a=1 * (table.index >= 30))
    effects = fit_glm(jc.Cohort(nearly_all, **ROLES), draws=300).compare(
        REGIMES, by="rare", seed=1, progress=False
    )
    assert set(effects.summary().query("estimand == 'average_effect'")["estimator"]) == {"plug-in"}
