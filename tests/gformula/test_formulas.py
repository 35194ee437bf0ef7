"""Formulas, pooling and regimes in small worlds whose answers are plain."""

import numpy as np
import pytest

import jaxcausal as jc
from tests.gformula.helpers import assert_near, compare, fit_glm, indexed, stack

pytestmark = pytest.mark.slow

PEOPLE = 3000
ROLES = {"id": "id", "time": "wave", "outcome": "y"}


def test_a_wave_without_the_lag_is_not_pooled_with_the_others():
    rng = np.random.default_rng(0)
    y, waves = rng.normal(0, 2, PEOPLE), []
    for wave in range(3):
        a = rng.normal(size=PEOPLE) - 0.5 * y
        y = 0.9 * y - 0.2 * a + rng.normal(0, 0.5, PEOPLE) if wave else y
        waves.append({"a": a, "y": y})
    cohort = jc.Cohort(stack(waves), treatment="a", **ROLES)
    fit = fit_glm(cohort, {"y": jc.GLM("a + lag(y)", pooled=True)})
    effects = compare(fit, {"up": jc.Shift(1, start=2)})
    assert_near(effects, {("pcie", "up", 2): -0.2}, people=PEOPLE)
    assert indexed(effects).loc["pcie", "sd"].max() < 0.008
    with pytest.raises(ValueError, match=r"'lag\(y, 3\)' has no value at any wave"):
        fit_glm(cohort, {"y": jc.GLM("lag(y, 3)")})


def test_a_square_needs_no_centring():
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, PEOPLE))
    table = stack([{"sodium": 140 + 4 * z, "y": 0.3 * z**2 + noise > 1}])
    fit = fit_glm(
        jc.Cohort(table, treatment="sodium", **ROLES), {"y": jc.GLM("sodium + I(sodium**2)")}
    )
    assert_near(
        compare(fit, {"mid": jc.Set(140)}), {("mean", "mid", 0): 0.1587}, people=PEOPLE, mean=0.5
    )


def test_a_second_treatment_responds_to_the_first_at_the_first_wave():
    a, e, f = np.random.default_rng(0).normal(size=(3, PEOPLE))
    table = stack([{"a": a, "b": 2 * a + e, "y": 2 * a + e + f}])
    fit = fit_glm(jc.Cohort(table, treatment=["a", "b"], **ROLES))
    assert_near(compare(fit, {"up": {"a": jc.Shift(0.5)}}), {("pcie", "up", 0): 1}, people=PEOPLE)


def test_a_custom_regime_reads_its_globals_anew_and_certain_odds_stay_certain():
    rng = np.random.default_rng(0)
    waves = [{"drug": np.ones(PEOPLE)}, {"drug": rng.random(PEOPLE) < 0.5}]
    table = stack([wave | {"y": rng.normal(size=PEOPLE)} for wave in waves]).astype(float)
    fit, setting = fit_glm(jc.Cohort(table, treatment="drug", **ROLES)), {}
    regimes = {
        "f": jc.Custom(lambda drug, _: drug * setting["keep"], start=1),
        "odds": jc.OddsShift(0.5),
    }
    for setting["keep"] in (1, 0):
        effects = compare(fit, regimes)
        expected = {("intervened", "f", 1): 0.5 - setting["keep"] / 2, ("intervened", "odds", 0): 0}
        assert_near(effects, expected | {("intervened", "odds", 1): 1 / 2 - 1 / 3}, people=PEOPLE)


def test_attendance_is_checked_one_wave_at_a_time_when_dropouts_are_censored():
    rng = np.random.default_rng(0)
    table = stack([{"a": rng.normal(size=PEOPLE), "y": rng.normal(size=PEOPLE)} for _ in range(3)])
    table = table[table["wave"] < rng.geometric(0.3, PEOPLE)[table["id"]]]
    last = table["wave"] == table.groupby("id")["wave"].transform("max")
    table = table.assign(died=last & (rng.random(len(table)) < 0.2))
    cohort = jc.Cohort(table, treatment="a", died="died", **ROLES)
    rows = fit_glm(cohort).check(seed=0, progress=False).summary().query("variable == 'attendance'")
    np.testing.assert_allclose(rows[["observed", "mean"]], 0.7 / 0.94, atol=0.04)
    renamed = table.rename(columns={"a": "attendance"})
    with pytest.raises(jc.DataError, match="'attendance' has the name of a built-in model"):
        fit_glm(jc.Cohort(renamed, treatment="attendance", **ROLES))
