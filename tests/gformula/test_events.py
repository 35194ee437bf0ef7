"""Risks of an event beyond the last visit, against brute force and against Aalen and Johansen."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import jaxcausal as jc
from jaxcausal.gformula.model.incidence import LifeTable, Span, censoring_weights, draw_lateness
from jaxcausal.gformula.simulation.competition import compete
from jaxcausal.gformula.simulation.estimands import restricted_mean
from tests.gformula.helpers import compare, fit_glm, indexed
from tests.recovery import assert_recovered

STROKES = jc.datasets.stroke_cohort(seed=0, people=4000)
CAP = {"cap": jc.Threshold(upper=130)}
WIDEST = {"risk": 0.02, "risk_difference": 0.012, "competing_risk": 0.02, "restricted_mean": 0.2}
WIDEST["restricted_mean_difference"] = 0.12


def assert_true(effects, times=(6, 12, 18)):
    truth = STROKES.truth({"cap": lambda sbp: np.minimum(sbp, 130)}, seed=0, people=400_000)
    table = effects.summary().merge(truth).query("estimand in @WIDEST and group == 'all'")
    assert len(table) == 8 * len(times)
    assert (table["sd"] < table["estimand"].map(WIDEST)).all(), table
    assert ((table["mean"] - table["truth"]).abs() < 3.8 * table["sd"]).all(), table


def aalen_johansen(time, cause, weight, until):
    """One person at a time, for times with no ties but at the end of follow-up."""
    survival, risks, area, before = 1.0, [0.0, 0.0, 0.0], 0.0, 0.0
    for k in np.argsort(time):
        if cause[k] and time[k] <= until:
            hazard = weight[k] / weight[time >= time[k]].sum()
            area, before = area + survival * (time[k] - before), time[k]
            risks[cause[k]] += survival * hazard
            survival *= 1 - hazard
    return survival, risks[1], risks[2], area + survival * (until - before)


def endings(table):
    people = table.groupby("id").first()
    time = people[["stroke_at", "died_at", "followed_to"]].min(axis=1).to_numpy()
    cause = np.select([people["stroke_at"].notna(), people["died_at"].notna()], [1, 2])
    return time, cause


@pytest.fixture(scope="module")
def fit():
    return fit_glm(STROKES.cohort(horizon=[12, 18]))


@pytest.fixture(scope="module")
def effects(fit):
    return compare(fit, CAP)


def test_risks_and_restricted_means_agree_with_brute_force(fit, effects):
    assert fit.cohort.gaps.any()
    assert_true(effects)
    summary = indexed(effects)
    assert summary.loc["intervened"].index.unique("time").tolist() == [0, 6]
    total = sum(effects.draws[name] for name in ("risk", "competing_risk", "survival"))
    np.testing.assert_allclose(total, 1, atol=1e-5)


@pytest.mark.slow
@pytest.mark.long
def test_the_default_agrees_with_brute_force_twelve_years_after_the_last_exam():
    fit = jc.GFormula().fit(STROKES.cohort(), seed=0, draws=300, thin=2, chains=2, progress=False)
    assert_true(compare(fit, CAP), times=(6, 18))


@pytest.mark.slow
@pytest.mark.parametrize(
    "hazards", [pytest.param(["stroke_at"], marks=pytest.mark.long), ["stroke_at", "died_at"]]
)
def test_hazards_of_each_cause_agree_with_brute_force(hazards):
    learners = dict.fromkeys(hazards, jc.WeibullPH("sbp + bmi + age + smoker"))
    fit = fit_glm(STROKES.cohort(), learners, warmup=150)
    assert_true(compare(fit, CAP), times=(6, 18))
    shape = fit.sites("survival[18]")["shape"]
    assert abs(shape.mean() - 1.3) < 3.8 * shape.std() < 0.3


@pytest.mark.slow
def test_the_check_has_each_cause_against_aalen_johansen(fit):
    check = fit.check(seed=0, people=1024, progress=False)
    summary = check.summary().set_index(["variable", "time"])
    names = "survival", "risk of stroke_at", "risk of death before stroke_at"
    for year in (6, 12, 18):
        expected = aalen_johansen(*endings(STROKES.table), np.ones(4000), year)
        rows = summary.loc[[(name, year) for name in names]]
        np.testing.assert_allclose(rows["observed"], expected[:3], atol=1e-6)
        assert_recovered(rows["mean"], rows["sd"], rows["observed"], 0.5 / np.sqrt(3000), within=2)
    labels = [" ".join(panel.get_ylabel().split()) for panel in check.plot().axes]
    assert {"Risk of stroke_at", "Probability of being alive and free of stroke_at"} <= set(labels)


def test_labels_speak_of_the_users_event(fit, effects):
    for figure in (effects.plot(), fit.plot()):
        text = [
            " ".join(f"{panel.get_title()} {panel.get_ylabel()}".split()) for panel in figure.axes
        ]
        assert any("stroke_at" in label for label in text)
        assert not any(label.endswith("being alive") or "survivors" in label for label in text)


def test_events_are_saved(fit, effects, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = jc.load(tmp_path / "fit.nc")
    assert repr(loaded.cohort) == repr(fit.cohort)
    pd.testing.assert_frame_equal(compare(loaded, CAP).summary(), effects.summary())
    assert loaded.imputed().table()["year"].unique().tolist() == [0, 6]


def test_the_life_table_and_its_area_take_sampling_weights():
    table = STROKES.table.assign(weight=1 + 3.0 * STROKES.table["smoker"])
    cohort = type(STROKES)(table).cohort(weights="weight")
    expected = aalen_johansen(*endings(table), cohort.weights, 18)
    life = LifeTable.of(cohort)
    np.testing.assert_allclose([curve[-1] for curve in life], expected[:3], atol=1e-6)
    lateness = draw_lateness(cohort, np.random.default_rng(0), 20_000)
    areas = restricted_mean(life.survival * np.ones((20_000, 1)), np.array([0, 6, 18.0]), lateness)
    assert areas[:, -1].mean() == pytest.approx(expected[3], abs=0.005)


def test_heavy_censoring_in_a_long_interval_leaves_the_risks_unbiased():
    rng, people = np.random.default_rng(0), 100_000
    event, death = rng.exponential(1.6, people), 1.3 * rng.weibull(3, people)
    until = np.where(rng.random(people) < 0.7, rng.uniform(0.2, 1, people), 1)
    columns = {"id": range(people), "t": 0, "A": np.arange(people) % 2, "until": until}
    table = pd.DataFrame(columns | {"event": event, "death": death})
    table["event"] = table["event"].where(event < np.minimum(death, until))
    table["death"] = table["death"].where(death < until)
    roles = {"event_time": "event", "death_time": "death", "censor_time": "until", "horizon": 1}
    cohort = jc.Cohort(table, id="id", time="t", treatment="A", outcome=None, **roles)
    competed, failed = cohort.dead[1] & cohort.competing, cohort.dead[1] & ~cohort.competing

    def risks(of_competing, of_event):
        competing = np.average(competed, weights=of_competing)
        return competing, (1 - competing) * np.average(failed, weights=of_event * ~competed)

    truth = np.mean(death < np.minimum(event, 1)), np.mean(event < np.minimum(death, 1))
    weights = [
        censoring_weights(cohort, Span.of(cohort, 1), cause) for cause in ("competing", "survival")
    ]
    np.testing.assert_allclose(risks(*weights), truth, atol=0.006)
    assert np.abs(np.subtract(risks(cohort.observed[1], cohort.observed[1]), truth)).max() > 0.02


@pytest.mark.parametrize("hazards", [(True, True), (True, False), (False, True)])
def test_two_hazards_compete_as_their_integrals_say(hazards):
    rates = np.array([[1e-4, 0.3, 1.2, 0.02], [0.5, 1e-5, 0.9, 0.03]])
    truth = integrate.quad_vec(lambda t: rates * np.exp(-t * rates.sum(axis=0)), 0, 1)[0]
    binary = np.stack([1 - truth[0], 1 - truth[1] / (1 - truth[0])])
    passing = np.where(np.array(hazards)[:, None], np.exp(-rates), binary)
    np.testing.assert_allclose(compete(np.float32(passing), hazards), truth, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("hazard", [jc.GLM("A", pooled=True), jc.WeibullPH("A")])
def test_the_last_flagged_interval_counts(hazard):
    rng, rows, at_risk = np.random.default_rng(0), [], np.ones(3000, bool)
    for t in range(2):
        a, d = rng.integers(0, 2, 3000), rng.random(3000) < 0.1
        y = rng.random(3000) < np.where(a, 0.1, 0.3)
        columns = {"id": range(3000), "t": t, "A": a, "D": d, "Y": np.where(d, np.nan, y)}
        rows.append(pd.DataFrame(columns)[at_risk])
        at_risk &= ~d & ~y
    cohort = jc.Cohort(
        pd.concat(rows), id="id", time="t", treatment="A", outcome=None, event="Y", died="D"
    )
    fit = fit_glm(cohort, {"Y": hazard}, warmup=100)
    assert not any("attendance" in name for name in fit.summary().index)
    summary = indexed(compare(fit, {"never": jc.Set(0), "always": jc.Set(1)}))
    for name, q in (("never", 0.3), ("always", 0.1)):
        row = summary.loc["risk", name, 2, "all"]
        assert abs(row["mean"] - 0.9 * q * (1 + 0.9 * (1 - q))) < 3.8 * row["sd"] < 0.06
