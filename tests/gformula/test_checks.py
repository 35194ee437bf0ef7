"""The checks and the sensitivity analyses."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcausal as jc
from benchmarks.worlds import REGIMES, WORLDS
from tests.gformula.helpers import assert_near, compare, fit_glm, indexed, stack
from tests.recovery import assert_recovered

WORLD = WORLDS["linear"]


def test_the_natural_course_is_compared_like_with_like(linear_fit):
    check, table = linear_fit.check(seed=0, progress=False), WORLD.table(seed=1, people=4000)
    summary = check.summary().set_index(["variable", "time"])
    np.testing.assert_allclose(
        summary.loc["score", "observed"], table.groupby("wave")["score"].mean()
    )
    died_at = table.groupby("id")["died_at"].first()
    np.testing.assert_allclose(
        summary.loc["survival", "observed"], [1 - (died_at < t).mean() for t in (1, 2)]
    )
    assert_recovered(
        summary["mean"], summary["sd"], summary["observed"], 1 / np.sqrt(2500), within=1
    )
    everyone = indexed(compare(linear_fit, {})).loc["mean", "natural", 2, "all"]
    assert summary.loc["score", 2]["mean"] - everyone["mean"] > 2 * everyone["sd"]
    assert len(check.plot().axes) == 5
    assert check.idata.posterior["natural_course"].shape == (2, 200, len(summary))


@pytest.mark.slow
def test_the_check_shows_a_wrong_model():
    rng = np.random.default_rng(0)
    dose = rng.exponential(size=(2, 3000)) ** 2
    table = stack(
        [{"dose": own, "score": (own > 0) * np.abs(own) + rng.normal(size=3000)} for own in dose]
    )
    cohort = jc.Cohort(
        table,
        id="id",
        time="wave",
        treatment="dose",
        outcome="score",
        kinds={"dose": "normal", "score": "normal"},
    )
    summary = (
        fit_glm(cohort, {"score": jc.GLM("abs(dose)")}).check(seed=0, progress=False).summary()
    )
    last = summary.set_index(["variable", "time"]).loc["score", 1]
    assert last["observed"] < last["lower"]


@pytest.mark.slow
def test_positivity_matches_the_normal_model(linear_fit):
    with pytest.warns(jc.SupportWarning, match="'down' leaves the data's support"):
        positivity = compare(linear_fit, {"down": jc.Shift(-2.1, start=1, stop=1)}).positivity()
    means = positivity.summary().query("time == 1").set_index("measure")["mean"]
    # The dose's noise is 0.7, so the shift is of three standard deviations.
    assert means["intervened"] == pytest.approx(1)
    assert means["distance"] == pytest.approx(3, abs=0.15)
    assert means["unusual"] == pytest.approx(stats.norm.sf(0.29), abs=0.06)
    assert len(positivity.plot().axes) == 4


@pytest.mark.slow
def test_a_value_inside_the_range_but_rare_for_the_history_warns():
    rng = np.random.default_rng(0)
    risk = rng.normal(size=1000)
    table = stack(
        [{"risk": risk, "dose": risk + rng.normal(0, 0.1, 1000), "score": rng.normal(size=1000)}]
    )
    cohort = jc.Cohort(
        table, id="id", time="wave", covariates="risk", treatment="dose", outcome="score"
    )
    with pytest.warns(jc.SupportWarning, match="very rare with their history"):
        compare(fit_glm(cohort), {"middle": jc.Set(0)})


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["impute", "truncate"])
def test_the_dropout_shift_matches_its_closed_form(missing):
    rng = np.random.default_rng(0)
    score, waves = np.zeros(5000), []
    for _ in range(3):
        score = 0.5 * score + rng.normal(size=5000)
        waves.append({"dose": rng.normal(size=5000), "score": score})
    table = stack(waves)
    table = table[table["wave"] < rng.geometric(0.3, 5000)[table["id"]]]
    fit = fit_glm(
        jc.Cohort(table, id="id", time="wave", treatment="dose", outcome="score", missing=missing)
    )
    shifted = compare(fit, {}, dropout_shift=-2)
    # 30% are gone at wave 1 and 51% at wave 2, when half of the first shift lingers.
    assert_near(
        shifted,
        {("mean", "natural", 0): 0, ("mean", "natural", 1): -0.6, ("mean", "natural", 2): -1.32},
        people=2500,
        mean=1.15,
    )
    np.testing.assert_allclose(
        compare(fit, {}, dropout_shift=0).draws["mean"], compare(fit, {}).draws["mean"], atol=1e-6
    )


@pytest.mark.slow
def test_the_saie_grid_holds_what_strata_give(linear_fit):
    effects = compare(linear_fit, REGIMES, strata=jc.Strata(gap=2, monotonicity=0.5))
    grid = effects.saie_grid(gap=[0, 2], monotonicity=[0.5, 1])
    means, summary = (
        grid.summary().set_index(["regime", "gap", "monotonicity"])["mean"],
        indexed(effects),
    )
    assert means["cap", 2, 0.5] == pytest.approx(summary.loc["saie", "cap", 2, "all"]["mean"])
    assert means["cap", 0, 1] == pytest.approx(summary.loc["pcie", "cap", 2, "all"]["mean"])
    assert len(grid.plot().axes) == 2


@pytest.mark.slow
def test_trimming_drops_those_like_nobody_below_the_threshold():
    rng = np.random.default_rng(0)
    risk = np.r_[rng.uniform(-1, 1, 950), rng.uniform(6, 7, 50)]
    dose = risk + rng.normal(size=1000)
    table = stack([{"risk": risk, "dose": dose, "score": rng.normal(size=1000)}])
    roles = {"covariates": "risk", "treatment": "dose", "outcome": "score"}
    fit = fit_glm(jc.Cohort(table, id="id", time="wave", **roles, accept="risk"))
    trimmed = fit.trim(above=1, seed=0, progress=False)
    below = risk[dose <= 1]
    expected = np.flatnonzero((dose > 1) & ((risk > below.max()) | (risk < below.min())))
    assert len(expected) >= 50
    assert trimmed.cohort.set_aside["id"].tolist() == expected.tolist()
    assert fit.cohort.set_aside.empty
    both = jc.side_by_side(
        {"all": compare(fit, {"up": jc.Shift(1)}), "trimmed": compare(trimmed, {"up": jc.Shift(1)})}
    )
    assert both.summary()["analysis"].tolist() == ["all", "trimmed"]
    assert len(both.plot().axes[0].get_yticklabels()) == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")
def test_a_covariate_is_imputed_from_its_last_model_with_the_history_moved_forward():
    table = pd.concat(map(pd.DataFrame, WORLD.lives(0, 3000)), ignore_index=True)
    table["risk"] = table["risk"].where(table["wave"] < 2)
    cohort = jc.Cohort(
        table,
        id="id",
        time="wave",
        baseline="age",
        covariates="risk",
        treatment="dose",
        outcome="score",
    )
    pooled = fit_glm(cohort).impute_forward("risk", seed=0, imputations=2, progress=False)
    age, risk, dose, _ = pooled.fits[0].cohort.values
    beta, squares, *_ = np.linalg.lstsq(np.c_[risk[1], dose[1], age[0]], risk[2])
    np.testing.assert_allclose(
        [*beta, np.sqrt(squares[0] / 3000)], [0.5, 0.25, 0.3, 0.75], atol=0.11
    )
    assert not np.allclose(risk[2], pooled.fits[1].cohort.values[1, 2])
    assert compare(pooled, REGIMES).idata.posterior.sizes["chain"] == 2
    with pytest.raises(ValueError, match="'dose' must be a covariate"):
        pooled.fits[0].impute_forward("dose", seed=0)
