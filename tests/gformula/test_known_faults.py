"""Faults that users of other g-formula packages have met."""

import tracemalloc
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from benchmarks.worlds import REGIMES, WORLDS
from jaxcausal.learners import Gaussian
from jaxcausal.learners.glm import BinaryKernel, LinearKernel
from jaxcausal.trees import SoftTreeKernel
from tests.gformula.helpers import assert_near, compare, fit_glm, indexed, stack

TABLE = WORLDS["linear"].table(seed=1, people=4000)
ROLES = {
    "id": "id",
    "time": "wave",
    "baseline": ["age", "male"],
    "covariates": ["risk"],
    "treatment": "dose",
    "outcome": "score",
    "death_time": "died_at",
    "missing": "truncate",
}


def analyse(table, regimes=REGIMES):
    return compare(fit_glm(jc.Cohort(table, **ROLES)), regimes)


def test_shuffled_rows_change_nothing_and_the_table_is_left_alone(linear_fit):
    shuffled = TABLE.sample(frac=1, random_state=0)
    before = shuffled.copy()
    pd.testing.assert_frame_equal(
        analyse(shuffled).summary(), compare(linear_fit, REGIMES).summary()
    )
    pd.testing.assert_frame_equal(shuffled, before)


def test_time_may_start_at_one(linear_fit):
    later = analyse(
        TABLE.assign(wave=TABLE["wave"] + 1, died_at=TABLE["died_at"] + 1),
        {"a": jc.Set(0, start=2)},
    )
    expected = compare(linear_fit, {"a": jc.Set(0, start=1)}).summary()
    pd.testing.assert_frame_equal(later.summary(), expected.assign(time=expected["time"] + 1))


@pytest.mark.slow
def test_what_follows_the_treatment_sees_the_value_given(linear_fit):
    lives = linear_fit.histories({"set": jc.Set(1)}, seed=0, people=5000).query(
        "regime == 'set' and wave == 1"
    )
    slopes = np.linalg.lstsq(lives[["natural_dose", "risk", "age", "dose"]], lives["score"])[0]
    assert abs(slopes[0]) < 0.06  # It would be -0.25.
    assert (lives["dose"] == 1).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: jc.Cohort(TABLE, **ROLES, censor_tim="x"),
        lambda fit: jc.GFormula().fit(fit.cohort, seed=0, draw=10),
        lambda fit: jc.SoftBART(tree=5),
        lambda fit: jc.Shift(1, abve=0),
        lambda fit: fit.compare(REGIMES, seed=0, peple=100),
    ],
)
def test_a_misspelt_argument_is_an_error(linear_fit, call):
    with pytest.raises(TypeError, match="unexpected keyword"):
        call(linear_fit)


def test_a_cap_far_outside_the_data_warns(linear_fit):
    with pytest.warns(
        jc.SupportWarning, match="'absurd'.*100% of people a value of 'dose' that nobody had"
    ):
        compare(linear_fit, {"absurd": jc.Threshold(upper=-9)})


@pytest.mark.slow
def test_death_combines_with_an_outcome_at_the_end_in_an_unbalanced_panel():
    assert TABLE.groupby("id").size().nunique() == 3
    effects = analyse(TABLE.assign(score=TABLE["score"].where(TABLE["wave"] == 2)))
    truth = WORLDS["linear"].truth(lambda dose: np.minimum(dose, 0.5), people=500_000)
    assert_near(
        effects,
        {(name, "cap", 2): truth[name] for name in ("pcie", "survival_difference")},
        people=3000,
    )


@pytest.mark.slow
def test_memory_does_not_grow_with_pseudo_persons_times_draws(linear_fit):
    peaks = []
    for people in (4096, 4096, 32_768):
        tracemalloc.start()
        compare(linear_fit, {}, people=people)
        buffers = sum(array.nbytes for array in jax.live_arrays())
        peaks.append(tracemalloc.get_traced_memory()[1] + buffers)
        tracemalloc.stop()
    # One float for each extra pseudo-person and draw would be 46 MB.
    assert peaks[2] - peaks[1] < 5e6


@pytest.mark.parametrize("units", [(1, 0), (1000, 5e4)])
def test_predictors_are_the_same_in_fitting_and_simulation_in_any_units(linear_fit, units):
    scale, origin = units
    table = TABLE.assign(dose=origin + scale * TABLE["dose"], score=origin + scale * TABLE["score"])
    ours = indexed(analyse(table, {"cap": jc.Threshold(upper=origin + scale * 0.5)}))
    np.testing.assert_allclose(
        ours.loc["pcie", "mean"] / scale,
        indexed(compare(linear_fit, {"cap": REGIMES["cap"]})).loc["pcie", "mean"],
        atol=1e-3,
    )
    first = ours.loc["mean", "natural", 0, "all"]
    assert abs(first["mean"] - table.query("wave == 0")["score"].mean()) < 4 * first["mcse"]


@pytest.mark.slow
def test_options_reach_the_samplers():
    learner = jc.SoftBART(trees=7, split_prior="dart", soft=False, linear=True)
    assert learner.model("probit") == SoftTreeKernel("probit", 7, "dart", False, True)
    fit = fit_glm(
        jc.Cohort(TABLE, **ROLES), {"survival": jc.GLM(link="logit")}, draws=130, chains=3
    )
    models = dict(zip(fit.summary().index, fit.posterior.models, strict=True))
    assert (models["survival[1]"], models["attendance[1]"]) == (
        BinaryKernel("logit"),
        BinaryKernel("probit"),
    )
    assert dict(fit.idata.posterior["fitted_mean"].sizes) == {"chain": 3, "draw": 130, "model": 12}


@pytest.mark.slow
def test_the_residual_spread_varies_from_draw_to_draw():
    rng = np.random.default_rng(0)
    table = stack([{"dose": rng.normal(size=30), "score": rng.normal(size=30)} for _ in range(2)])
    fit = fit_glm(
        jc.Cohort(table, id="id", time="wave", treatment="dose", outcome="score"),
        {"dose": jc.GLM("1")},
    )
    spreads = [
        fit.histories(seed=0, people=2048, draw=k).query("wave == 1")["dose"].std()
        for k in range(60)
    ]
    assert np.std(spreads) / np.mean(spreads) == pytest.approx(1 / np.sqrt(2 * 30), rel=0.4)


def test_other_amounts_thresholds_and_starts_compile_nothing(linear_fit, compilations):
    compare(
        linear_fit, {"a": jc.Shift(jc.Triangular(-1, -1, 0), above=0), "b": jc.Threshold(upper=1)}
    )
    fit_glm(linear_fit.cohort)
    compilations.clear()
    compare(
        linear_fit, {"a": jc.Shift(jc.Triangular(-0.5, 0, 1), start=1), "b": jc.Set(0.2)}, seed=2
    )
    fit_glm(linear_fit.cohort, seed=1)
    assert not compilations


def test_a_bad_table_is_refused_before_anything_compiles(compilations):
    table = TABLE.assign(risk=TABLE["risk"].mask((TABLE["id"] == 7) & (TABLE["wave"] == 1), np.inf))
    with pytest.raises(jc.DataError, match="'risk', person 7 at wave 1"):
        analyse(table)
    assert not compilations


@pytest.mark.slow
def test_a_users_own_learner_takes_part():
    @dataclass(frozen=True)
    class AgeOnly(LinearKernel):
        def model(self, family):
            return self

        def conditional(self, draw, x):
            return Gaussian(draw.coefficient[0] + draw.coefficient[1] * x.values[0], draw.noise)

    effects = compare(fit_glm(jc.Cohort(TABLE, **ROLES), {"score": AgeOnly()}), REGIMES)
    assert not effects.draws["pcie"][:, :, :, 0].any()
    assert effects.draws["survival_difference"][:, :, 1:, 2].min() > 0


@pytest.mark.slow
def test_a_population_in_other_units_is_warned_of(linear_fit):
    people = pd.DataFrame({"age": [0.1, 55], "male": [0, 1], "risk": 0.3, "dose": -0.2})
    with pytest.warns(jc.SupportWarning, match="50% of the population 'age'"):
        compare(linear_fit, {}, population=people)
