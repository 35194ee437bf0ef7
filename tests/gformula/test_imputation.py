"""Gaps, sampled with the models: against closed forms, known truths and real data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcausal as jc
from benchmarks.pbcseq import kaplan_meier
from benchmarks.worlds import REGIMES, RULES, WORLDS
from jaxcausal.gformula.inference import posterior
from jaxcausal.gformula.inference.gaps import _choose_blocks, _Uniforms, find_gaps
from models.mortal_cohort.study import pbcseq_cohort
from tests.gformula.helpers import assert_near, compare, fit_glm, indexed, stack
from tests.recovery import assert_recovered

pytestmark = pytest.mark.slow

NAMES = ["risk", "dose", "score"]
SLOPES = np.tril(np.fromfunction(lambda i, j: 0.8 * (-0.5) ** (i - j - 1), (9, 9)), -1)
ROOT = np.linalg.inv(np.eye(9) - SLOPES)


@pytest.fixture(scope="module")
def normal():
    """Nine jointly normal values a person, with empty cells, skipped waves and dropout; and a fit."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((6000, 9)) @ ROOT.T
    values[rng.random(values.shape) < 0.12] = np.nan
    values[rng.random(6000) < 0.15, 3:6] = np.nan
    values[values[:, 2] > 2, 3:] = np.nan
    values[:, 0] = np.where(np.isnan(values[:, :3]).all(axis=1), 0, values[:, 0])
    table = stack([dict(zip(NAMES, wave.T, strict=True)) for wave in np.split(values, 3, axis=1)])
    table["risk"] = 50 + 10 * table["risk"]
    cohort = jc.Cohort(
        table, id="id", time="wave", covariates="risk", treatment="dose", outcome="score"
    )
    return values, fit_glm(cohort, {"attendance": jc.GLM("I(score > 2) + I(lag(score) > 2)")})


def test_imputed_values_match_the_conditional_normal(normal):
    values, fit = normal
    covariance, mean, sd = ROOT @ ROOT.T, *np.zeros((2, *values.shape))
    for person, row in enumerate(values):
        gap = np.isnan(row)
        slopes = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap]).T
        mean[person, gap] = slopes @ row[~gap]
        sd[person, gap] = (
            np.diag(covariance[gap][:, gap] - slopes @ covariance[~gap][:, gap]) ** 0.5
        )
    summary = fit.imputed().summary()
    assert len(summary) == np.isnan(values).sum()
    cell = summary["id"], 3 * summary["time"] + summary["variable"].map(NAMES.index)
    origin, unit = np.where(summary["variable"] == "risk", [[50], [10]], [[0], [1]])
    error = ((summary["mean"] - origin) / unit - mean[cell]) / sd[cell]
    # The Monte Carlo error, and that of 9 coefficients estimated from about 3,000 people.
    expected = (summary["mcse"] / summary["sd"]) ** 2 + 9 / 3000
    assert 0.5 < np.mean(error**2) / expected.mean() < 1.3
    ratio = (summary["sd"] / unit / sd[cell]).groupby(cell[1]).mean()
    np.testing.assert_allclose(ratio, 1, atol=4 / np.sqrt(2 * 3000))


def test_a_completed_table_keeps_what_was_observed(normal):
    values, fit = normal
    table = fit.imputed().table(draw=399)
    assert list(table) == ["id", "wave", *NAMES]
    filled = (table[NAMES] - [50, 0, 0]).div([10, 1, 1]).to_numpy().reshape(-1, 9)
    np.testing.assert_allclose(filled, np.where(np.isnan(values), filled, values), atol=1e-12)
    np.testing.assert_allclose(np.cov(filled.T), ROOT @ ROOT.T, atol=0.2)
    with pytest.raises(ValueError, match="below 400"):
        fit.imputed().table(draw=400)


def test_acceptance_rates_are_among_the_diagnostics(normal):
    values, fit = normal
    rates = fit.imputed().acceptance()
    assert rates["gaps"].tolist() == np.isnan(values).sum(axis=0).tolist()
    assert rates["accepted"].iloc[:-1].between(0.3, 0.99).all()
    assert rates["accepted"].iloc[-1] == 1
    recorded = fit.idata.sample_stats["acceptance_rate"].mean(["chain", "draw"])
    np.testing.assert_allclose(recorded, rates["accepted"], atol=0.01)
    assert "values imputed, with acceptance rates" in repr(fit)
    assert [axes.get_ylabel() for axes in fit.imputed().plot().axes] == NAMES


def test_the_check_and_the_dropout_shift_follow_those_who_return(normal):
    values, fit = normal
    summary = fit.check(seed=0, progress=False).summary()
    # At least 3,500 have each value, whose standard deviation is under 1.4 of its units.
    error = np.where(summary["variable"] == "risk", 14, 1.4) / np.sqrt(3500)
    assert_recovered(summary["mean"], summary["sd"], summary["observed"], error, within=2)
    shift = compare(fit, {}, dropout_shift=1).draws["mean"] - compare(fit, {}).draws["mean"]
    # Every unseen score is shifted, and later scores inherit a part of the shift.
    expected = ROOT[2::3, 2::3] @ np.isnan(values[:, 2::3]).mean(axis=0)
    np.testing.assert_allclose(shift.mean(axis=(0, 1))[0, :, 0], expected, atol=0.015)


def test_a_table_with_no_gaps_runs_no_imputation(monkeypatch):
    monkeypatch.delattr(posterior, "joint_job")
    fit = fit_glm(replace(WORLDS["linear"], dropout=False).cohort(1, 4000))
    assert fit.imputed().summary().empty
    assert "sample_stats" not in fit.idata


@pytest.mark.long
def test_truncation_overstates_survival_and_the_default_recovers_it():
    world = WORLDS["hidden"]
    truth = world.truth(lambda dose: dose, 500_000)["survival"]
    truncated = indexed(compare(fit_glm(world.cohort(1, 4000, "truncate")), {}))
    row = truncated.loc["survival", "natural", 2, "all"]
    assert row["mean"] - truth > 8 * row["sd"]
    effects = compare(fit_glm(world.cohort(1, 4000), thin=4), REGIMES)
    contrasts = world.truth(RULES["shift"], 500_000)
    expected = {(name, "shift", 2): contrasts[name] for name in ("pcie", "survival_difference")}
    assert_near(effects, expected | {("survival", "natural", 2): truth}, people=3000)


@pytest.mark.long
def test_late_entrants_and_those_who_return_add_no_immortal_time():
    world = replace(WORLDS["linear"], dropout=False, skipped=(0.5, 0.5))
    table = world.table(1, 8000).query("id < 5000 or wave > 0")
    table["died"] = table["died_at"] < table["wave"] + 1
    roles = {"covariates": "risk", "treatment": "dose", "outcome": "score", "died": "died"}
    cohort = jc.Cohort(table, id="id", time="wave", baseline=["age", "male"], **roles)
    fit = fit_glm(cohort)
    assert cohort.set_aside.empty
    *_, second, third = (wave["alive"].mean() for wave in world.lives(0, 500_000))
    expected = {("survival", "natural", 1): second, ("survival", "natural", 2): third}
    assert_near(compare(fit, {}), expected, people=5000)


def test_a_person_with_many_gaps_is_offered_few_at_a_time(normal):
    layout = normal[1].posterior.layout
    gaps = find_gaps(layout, [(0, 0)] * len(layout.equations))
    alone = _Uniforms(*np.full((4, 1, len(layout.people)), 0.5))
    block, _ = _choose_blocks(gaps, np.zeros(len(layout.people), int), alone)
    assert gaps.inners.max() > 4
    assert (np.sum(block & (gaps.power > 0), axis=0) == (gaps.inners > 0)).all()


@pytest.mark.long
def test_a_treatment_given_once_or_adding_up_is_not_shrunk_in_a_long_study():
    rng, n = np.random.default_rng(0), 3000
    once, doses = rng.random(n) < 0.5, rng.standard_normal((8, n))
    score = -1.5 + 0.2 * once + 0.04 * np.cumsum(doses, axis=0)
    lived = 1 + np.cumprod(rng.standard_normal((8, n)) > score, axis=0)[:7].sum(axis=0)
    table = stack(
        [
            {"once": once, "dose": dose, "died_at": np.where(lived < 8, lived - 0.5, np.nan)}
            for dose in doses
        ]
    )
    table = table[table["wave"] < lived[table["id"]]]
    cohort = jc.Cohort(
        table, id="id", time="wave", treatment=["once", "dose"], outcome=None, death_time="died_at"
    )
    regimes = {
        "off": {"once": jc.Set(0), "dose": jc.Set(0)},
        "on": {"once": jc.Set(1), "dose": jc.Set(0)},
        "up": {"once": jc.Set(0), "dose": jc.Set(1)},
    }
    survival = {
        name: stats.norm.sf(-1.5 + 0.2 * a + 0.04 * b * np.arange(1, 8)).prod()
        for name, a, b in [("off", 0, 0), ("on", 1, 0), ("up", 0, 1)]
    }
    effects = compare(fit_glm(cohort, thin=8), regimes, reference="off")
    assert_near(
        effects,
        {
            ("survival_difference", name, 7): survival[name] - survival["off"]
            for name in ("on", "up")
        },
        within=3.3,
        people=n,
        survival_difference=0.8,
    )


@pytest.mark.long
def test_every_kind_is_imputed_under_formulas_and_groups_follow_the_imputed_level():
    rng, n = np.random.default_rng(0), 4000
    site = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    ill, waves = np.zeros(n, bool), []
    for _ in range(3):
        ill = ill | (rng.random(n) < 0.2)
        level = np.exp(0.5 * rng.standard_normal(n))
        dose = rng.random(n) < stats.norm.cdf(np.log(level))
        score = 2 * site + ill + np.log(level) + dose + rng.normal(size=n)
        names = np.array(["a", "b", "c"])[site]
        waves.append(
            {"site": names, "ill": 1.0 * ill, "level": level, "dose": 1.0 * dose, "score": score}
        )
    whole = stack(waves)
    # High scores hide the rest, so that the observed values are not typical.
    table, high = whole.copy(), whole["score"] > 3
    for name in ("ill", "level", "dose"):
        table[name] = table[name].mask(high & (rng.random(3 * n) < 0.5))
    table["site"] = table["site"].mask(
        (high & (rng.random(3 * n) < 0.6))[:n].to_numpy()[table["id"]]
    )
    cohort = jc.Cohort(
        table,
        id="id",
        time="wave",
        baseline="site",
        covariates=["ill", "level"],
        treatment="dose",
        outcome="score",
        kinds={"ill": "absorbing", "level": "positive"},
    )
    learners = {"score": jc.GLM("site + ill + log(level) + dose", pooled=True)}
    fit = fit_glm(cohort, learners, draws=400)
    completed = fit.imputed().table()
    assert completed.groupby("id")["ill"].is_monotonic_increasing.all()
    assert (completed["level"] > 0).all()
    np.testing.assert_allclose(
        completed["site"].value_counts(normalize=True), [0.5, 0.3, 0.2], atol=0.03
    )
    base = 1 - 0.8**3 + 0.5
    expected = {("mean", "natural", 2, name): 2 * k + base for k, name in enumerate("abc")}
    expected |= {("mean", "natural", 2): 1.4 + base, ("pcie", "all", 2): 0.5}
    assert_near(compare(fit, {"all": jc.Set(1)}, by="site"), expected, people=n / 5, mean=1.3)
    assert len(fit.imputed().plot().axes) == 6
    assert fit.plot().axes
    with pytest.raises(jc.DataError, match=r"'level' is empty for .* in no group"):
        compare(fit, {}, by="level")


def test_trimming_and_imputing_forward_work_around_gaps():
    table = replace(WORLDS["linear"], blank=0.1).table(1, 1000)
    table["risk"] = table["risk"].where(table["wave"] < 2)
    roles = {"covariates": "risk", "treatment": "dose", "outcome": "score", "death_time": "died_at"}
    cohort = jc.Cohort(table, id="id", time="wave", baseline=["age", "male"], **roles)
    fit = fit_glm(cohort, thin=4)
    (refit,) = fit.impute_forward("risk", seed=0, imputations=1, progress=False).fits
    np.testing.assert_array_equal(refit.cohort.values[:, :2], cohort.values[:, :2])
    np.testing.assert_array_equal(~np.isnan(refit.cohort.values[2, 2]), cohort.followed[2])
    trimmed = jc.gformula.sensitivity.trim(fit.posterior, "dose", 0.0, 0, None)
    gone = cohort.followed[0] & ~trimmed.followed[0]
    assert 0 < gone.sum() < 100
    assert (np.nanmax(cohort.values[3][:, gone], axis=0) > 0).all()
    assert not trimmed.gaps[..., gone].any()


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")
@pytest.mark.parametrize("covariates", [[], ["ascites", "chol"]])
def test_on_pbcseq_every_death_is_used_and_survival_follows_kaplan_meier(covariates):
    assert "139 of 140 deaths used (1 after year 12)" in repr(pbcseq_cohort(range(13), covariates))
    fit = fit_glm(pbcseq_cohort(range(6), covariates), chains=1)
    survival = indexed(compare(fit, {}, people=1024)).loc["survival"]
    assert (
        pd.Series(kaplan_meier(range(6)).to_numpy(), survival.index)
        .between(survival["lower"], survival["upper"])
        .all()
    )
    assert survival["sd"].max() < 2 * 0.5 / np.sqrt(312)
