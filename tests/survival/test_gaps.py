"""Covariates missing by design."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxcausal as jc
from jaxcausal.survival.model.covariates import Covariates
from tests.recovery import assert_recovered

STUDY = jc.datasets.subcohort_study(seed=1, people=3000)
ROLES = {"id": "id", "start": "entry_age", "stop": "exit_age", "event": "died"}


@pytest.fixture(scope="module")
def fit():
    """Those who were heavy, or smoked, are measured more often."""
    first, rng = STUDY.table.query("round == 0"), np.random.default_rng(0)
    chance = special.expit(0.3 * (first["bmi"] - 27) + first["smoker"])
    measured = [first["id"][rng.random(3000) < chance] for _ in range(2)]
    process = {"bmi": "lag(bmi) + entry_age", "smoker": "lag(smoker) + entry_age"}
    return jc.WeibullPH(STUDY.formula, process=process).fit(
        STUDY.followup(*measured), seed=0, chains=2, progress=False
    )


@pytest.mark.slow
def test_the_hazard_and_the_markov_models_are_recovered(fit):
    summary, process = fit.summary(), fit.process().summary()
    # The terms have standard deviations of about 4, 25 and 0.4, and half of them are measured.
    deaths = STUDY.table["died"].sum()
    errors = np.array([2 / 4, 2 / 25, 1.5 / 0.4, 2 * STUDY.truth.iloc[3], 25]) / np.sqrt(deaths)
    assert_recovered(summary["mean"], summary["sd"], STUDY.truth, errors, within=3.6)
    truth = [25.3 - 0.85 * 25 + 0.03 * 65, 0.85, -0.03, 2, -3 + 0.02 * 65, 3.6, -0.02]
    # About 2,000 pairs of rounds are measured. The intercepts are at an age and a BMI of 0.
    errors = np.array([20, 2 / 4, 2 / 7, 2 / 2**0.5, 35, 7, 4 / 7]) / np.sqrt(2000)
    assert_recovered(process["mean"], process["sd"], truth, errors, within=3.6)
    assert process.loc["smoker"].index.tolist() == ["Intercept", "lag(smoker)", "entry_age"]
    assert fit.idata.log_likelihood["exit"].shape == (2, 1000, 3000)
    assert 0.5 < fit.idata.sample_stats["gap_acceptance_rate"].mean() < 1


@pytest.mark.slow
def test_the_gaps_match_quadrature_given_the_parameters(fit):
    """The forward-backward algorithm on a grid of BMI by smoking, at the posterior means."""
    (linear, square, smoking, shape, scale), (b0, b1, b2, noise, s0, s1, s2) = (
        fit.summary()["mean"],
        fit.process().summary()["mean"],
    )
    grid = np.c_[np.tile(np.linspace(5, 48, 87), 2), np.repeat([0, 1], 87)]
    expected = {}
    for person, rows in fit.followup.table.query("id <= 800").groupby("id"):
        values = rows[["entry_age", "exit_age", "died", "bmi", "smoker"]].to_numpy()
        states, links = [values[:1, 3:]], []
        for start, stop, died, *seen in values[1:]:
            last, now = states[-1], grid if np.isnan(seen[0]) else np.array([seen])
            eta = linear * (now[:, 0] - 25) + square * (now[:, 0] - 25) ** 2 + smoking * now[:, 1]
            link = np.exp(
                died * eta - np.exp(eta) * ((stop / scale) ** shape - (start / scale) ** shape)
            )
            link = link * np.exp(
                -0.5 * ((now[:, 0] - b0 - b1 * last[:, :1] - b2 * start) / noise) ** 2
            )
            links.append(
                link * special.expit((2 * now[:, 1] - 1) * (s0 + s1 * last[:, 1:] + s2 * start))
            )
            states.append(now)
        for k in np.flatnonzero(np.isnan(values[:, 3])):
            weights = (links[0] if k == 1 else links[0] @ links[1])[0] * (
                links[k].sum(axis=1) if k < len(links) else 1
            )
            mean = np.average(grid, weights=weights, axis=0)
            spread = np.average((grid[:, 0] - mean[0]) ** 2, weights=weights) ** 0.5
            expected[person, values[k, 0]] = *mean, spread
    imputed = fit.imputed().summary().set_index(["variable", "id", "start"]).sort_index()
    bmi, smoker = (imputed.loc[name].loc[list(expected)] for name in ("bmi", "smoker"))
    means, chances, spreads = np.array(list(expected.values())).T
    for rows, truth in ((bmi, means), (smoker, chances)):
        assert 0.5 < np.mean((rows["mean"] - truth) ** 2) / np.mean(rows["mcse"] ** 2) < 1.5
    assert np.mean(bmi["sd"] / spreads) == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_long_runs_of_a_logged_covariate_match_the_gaussian_bridge():
    rng, n = np.random.default_rng(0), 300
    walk = np.cumsum(0.3 * rng.standard_normal((n, 12)), axis=1)
    rows = pd.DataFrame(
        {
            "id": np.repeat(range(n), 12),
            "entry_age": np.tile(np.arange(12.0), n),
            "x": np.exp(walk.ravel()),
        }
    )
    rows = rows.assign(
        exit_age=rows["entry_age"] + 1,
        died=(rows["entry_age"] == 11) & (rows["id"] % 2 == 0),
        sex=rows["id"] % 3 == 0,
    )
    rows.loc[(rows["id"] < 40) & rows["entry_age"].between(1, 9), ["x"]] = np.nan
    rows["sex"] = rows["sex"].astype(float).where(rows["x"].notna())
    model = jc.WeibullPH("log(x) + sex", priors={"log(x)": 0}, process={"x": "log(lag(x))"})
    fit = model.fit(jc.FollowUp(rows, **ROLES), seed=0, chains=2, progress=False)
    middle = fit.imputed().summary().query("start == 5")
    assert middle["variable"].tolist() == ["x"] * 40
    law = stats.lognorm(0.3 * np.sqrt(2.5), scale=np.exp(walk[:40, [0, 10]].mean(axis=1)))
    assert np.mean(middle["mean"] / law.mean()) == pytest.approx(1, abs=0.03)
    assert np.mean(middle["upper"] / law.ppf(0.975)) == pytest.approx(1, abs=0.05)
    assert middle["ess"].median() > 200


def covariates(rows, formula="bmi + smoker", **process):
    return Covariates.of(jc.FollowUp(rows, **ROLES), formula, process)


ROWS = STUDY.table.query("id <= 200")
SOME = ROWS.assign(bmi=ROWS["bmi"].mask((ROWS["round"] > 0) & (ROWS["id"] % 2 == 0)))


def test_the_default_model_has_the_row_before_and_what_is_known_on_its_own():
    (model,) = covariates(SOME).imputing
    assert model.terms.labels == ["lag(bmi)", "lag(smoker)", "entry_age", "smoker"]


def test_gaps_that_nothing_could_fill_are_refused():
    with pytest.raises(jc.DataError, match="'bmi' is empty on everyone's first row"):
        covariates(ROWS.assign(bmi=ROWS["bmi"].mask(ROWS["round"] == 0)))
    with pytest.raises(jc.DataError, match=r"'smoker' .* nobody had it measured twice"):
        covariates(ROWS.assign(smoker=ROWS["smoker"].where(ROWS["round"] == 0)))
    height = (170 + np.sin(ROWS["id"])).mask(ROWS["id"] < 9)
    with pytest.raises(ValueError, match="'height' never changes"):
        _ = covariates(ROWS.assign(height=height), "height", height="lag(height)").imputing
    with pytest.raises(ValueError, match=r"uses 'bmi' on its own row.*lag\(bmi\)"):
        _ = covariates(SOME, bmi="bmi").imputing
    with pytest.raises(ValueError, match="process for 'bmj'"):
        covariates(SOME, bmj="lag(bmi)")


@pytest.mark.parametrize("term", ["I(stage == 2)", "I(stage >= 2)", "sqrt(stage)", "log(bmi - 5)"])
def test_a_term_that_normal_draws_would_break_is_refused_by_name(term):
    with pytest.raises(jc.DataError, match=re.escape(f"The term {term!r} cannot be computed")):
        covariates(SOME.assign(stage=(SOME["bmi"] // 10).clip(1, 3) - 1), term)


@pytest.mark.parametrize(
    ("term", "floor"),
    [("log(bmi/10)", 0), ("I(1/bmi)", 0), ("log1p(excess)", -1), ("I(bmi**2)", None)],
)
def test_draws_stay_where_the_terms_exist(term, floor):
    (model,) = covariates(SOME.assign(excess=(SOME["bmi"] - 20).clip(lower=0)), term).imputing
    assert model.floor == floor


def test_the_jitter_of_visits_is_no_predictor():
    rows = SOME.query("round < 2")
    start = 10 * rows["round"] + 0.02 * np.sin(rows["id"]) ** 2
    (model,) = covariates(rows.assign(entry_age=start, exit_age=start + 10), "bmi").imputing
    assert model.terms.labels == ["lag(bmi)"]
