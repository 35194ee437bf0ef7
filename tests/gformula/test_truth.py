"""The default analysis against brute-force truth, and on real data."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from benchmarks.worlds import REGIMES, RULES, WORLDS
from models.mortal_cohort import study
from tests.gformula.helpers import SPREADS, assert_near, compare
from tests.recovery import assert_recovered

WORLD = WORLDS["curved"]


@pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")
def test_the_default_trees_and_imputation_recover_a_world_with_gaps_before_death():
    world = replace(WORLD, hidden=(0.6, 0.05))
    cohort = world.cohort(seed=1, people=1500)
    assert cohort.gaps.sum() > 400
    fit = jc.GFormula().fit(cohort, seed=0, chains=1, warmup=150, draws=150, thin=2, progress=False)
    truth = world.truth(RULES["shift"], people=500_000)
    expected = {(name, "shift", 2): truth[name] for name in ("pcie", "survival_difference")}
    expected["survival", "natural", 2] = truth["survival"] - truth["survival_difference"]
    assert_near(compare(fit, {"shift": REGIMES["shift"]}, people=1024), expected, people=1200)


@pytest.fixture(scope="module")
def fit():
    cohort = WORLD.cohort(seed=1, people=3000, missing="truncate")
    return jc.GFormula().fit(
        cohort, seed=0, chains=2, warmup=200, draws=500, thin=6, progress=False
    )


@pytest.mark.slow
@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.long
def test_effects_agree_with_brute_force_in_a_curved_world_with_feedback(fit, regime):
    truth = WORLD.truth(RULES[regime])
    del truth["survival"]
    strata = jc.Strata(gap=truth.pop("gap"))
    effects = fit.compare({regime: REGIMES[regime]}, strata=strata, seed=1, progress=False)
    last = effects.summary().query("time == 2 and regime != 'natural'").set_index("estimand")
    for estimand, value in truth.items():
        assert abs(last.loc[estimand, "mean"] - value) < 3.3 * last.loc[estimand, "sd"], estimand
        assert last.loc[estimand, "sd"] < value / 5, estimand
    correction = last.loc["saie", "mean"] - last.loc["pcie", "mean"]
    assert correction == pytest.approx(truth["saie"] - truth["pcie"], rel=0.35)


@pytest.mark.slow
@pytest.mark.long
def test_a_regime_that_changes_nothing_has_an_effect_of_exactly_zero(fit):
    regimes = {
        "none": jc.Shift(0),
        "nobody": jc.Shift(-1, above=100),
        "late": jc.Shift(-1, start=2),
        "far": jc.Threshold(upper=100, start=1),
    }
    effects = fit.compare(regimes, strata=jc.Strata(gap=1), seed=0, progress=False)
    for estimand in ("pcie", "saie", "survival_difference", "intervened"):
        draws = effects.idata.posterior[estimand]
        assert not draws.sel(regime=["none", "nobody", "far"]).any()
        assert not draws.sel(regime="late", time=[0, 1]).any()
    assert (effects.idata.posterior["pcie"].sel(regime="late", time=2) > 0).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")
@pytest.mark.long
def test_the_study_runs_on_pbcseq(tmp_path, capsys):
    study.main(
        ["--data=pbcseq", f"--output={tmp_path}", "--chains=1", "--draws=150", "--warmup=100"]
    )
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    (row,) = (line for line in lines if line[:3] == ["survival_difference", "cap", "5"])
    assert 0 < float(row[4]) < 0.3
    assert (tmp_path / "pbcseq.png").read_bytes().startswith(b"\x89PNG")

    cohort = study.pbcseq_cohort()
    accounting = cohort.accounting()
    assert accounting["measured"].sum() + len(cohort.set_aside) == 1945
    pd.testing.assert_index_equal(accounting.index, pd.Index(np.arange(6), name="year"))
    assert (accounting.iloc[:, :4].sum(axis=1) == 312).all()


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")
def test_trees_and_glms_mix_and_work_with_double_precision_switched_on():
    cohort = WORLDS["linear"].cohort(seed=1)
    learners = {
        "risk": jc.GLM("lag(risk) + lag(dose) + age"),
        "dose": jc.GLM(),
        "attendance": jc.GLM(),
        "survival": jc.GLM(),
    }
    with jax.enable_x64(True):
        fit = jc.GFormula(learners).fit(
            cohort, seed=0, chains=1, warmup=50, draws=100, progress=False
        )
        effects = fit.compare(REGIMES, seed=1, progress=False)
    last = effects.summary().query("time == 2 and regime == 'shift'").set_index("estimand")
    truth = WORLDS["linear"].truth(RULES["shift"], people=200_000)
    for estimand in ("pcie", "survival_difference"):
        mean, sd = last.loc[estimand, ["mean", "sd"]]
        assert_recovered(mean, sd, truth[estimand], SPREADS[estimand] / np.sqrt(400), within=3.3)
