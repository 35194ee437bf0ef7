"""A trial's protocol, against decisions that are written out by hand and lives that are lived under them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcausal as jc
from jaxcausal.datasets.clinic import LEAD_IN, lives, true_risks
from tests.gformula.helpers import compare, fit_glm, indexed, stack
from tests.recovery import assert_recovered

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxcausal.SupportWarning")]

PEOPLE = 3000
LOW, TOXIC = "cd4 < 450", "lag(toxicity) == 1"
REGIMES = {
    "grace": jc.GracePeriod(2, when=LOW),
    "free before": jc.GracePeriod(1, when=LOW, before="natural", start=1),
    "stay": jc.StayOn(unless="cd4 > 560"),
    "both": jc.GracePeriod(1, when=LOW, stay=True, unless=TOXIC),
    "list": jc.Set([1, None, 0], stop=2),
    "dict": jc.Set({1: 1, 2: 0}),
}


def by_hand(name, month, natural, cd4, therapy, toxicity):
    """A regime's decision, from all months of follow-up so far, and with no state. Rows are months."""
    low, previous = cd4[: month + 1] < 450, therapy[month - 1] if month else 0 * natural

    def in_grace(low, grace):
        since = np.logical_or.accumulate(low)
        treated = (since[:-1] & (therapy[:month] == 1)).any(axis=0)
        return since[-1], np.where((since.sum(axis=0) == grace + 1) & ~treated, 1, natural)

    match name:
        case "grace":
            return np.prod(in_grace(low, 2), axis=0)
        case "free before":
            return in_grace(low & (np.arange(month + 1) >= 1)[:, None], 1)[1]
        case "stay":
            return np.where((cd4[: month + 1] > 560).any(axis=0), natural, natural | previous)
        case "both":
            met, given = in_grace(low, 1)
            return np.where(toxicity[:month].any(axis=0), natural, met * (given | previous))
    plan = {"list": {0: 1, 2: 0}, "dict": {1: 1, 2: 0}, "natural": {}}[name]
    return 0 * natural + plan.get(month, natural)


def brute_force(name, months, *, direct=False):
    def decide(past):
        names = "cd4", "therapy", "toxicity"
        columns = (np.array([own[key] for own in past[LEAD_IN:]]) for key in names)
        return by_hand(name, len(past) - 1 - LEAD_IN, past[-1]["therapy"], *columns)

    return true_risks(lives(np.random.default_rng(1), 100_000, months, decide), direct=direct)


def with_gaps(clinic):
    """A fifth of the rows lose their visit and their count, at random; and some others only the count."""
    table, rng = clinic.table.copy(), np.random.default_rng(0)
    table.loc[(rng.random(len(table)) < 0.2) & (table["month"] > -LEAD_IN), ["visit", "cd4"]] = (
        np.nan
    )
    table.loc[rng.random(len(table)) < 0.05, "cd4"] = np.nan
    return jc.datasets.ClinicRecords(table, clinic.months)


@pytest.fixture(scope="module", params=["summary", pytest.param("whole", marks=pytest.mark.long)])
def trial(request):
    """The complete records, and a fit to them with gaps."""
    months = {"summary": 12, "whole": 3}[request.param]
    clinic = jc.datasets.clinic_records(seed=0, people=PEOPLE, months=months)
    model = jc.GFormula(jc.GLM(), history=request.param)
    options = {"seed": 0, "draws": 60, "warmup": 40, "chains": 1, "thin": 1, "progress": False}
    with pytest.warns(jc.ConvergenceWarning, match="too short"):
        return clinic, model.fit(with_gaps(clinic).cohort(), **options)


short = pytest.mark.filterwarnings("ignore:The chains are too short", "ignore:.*simulation adds")


def test_simulated_lives_follow_the_protocol_and_the_rule_from_their_real_histories(trial):
    clinic, fit = trial
    table = fit.histories(REGIMES, seed=0, people=512)
    for name, rows in table.groupby("regime"):
        wide = rows[rows["month"] < clinic.months].pivot(index="month", columns="id").dropna(axis=1)
        cd4, visit = wide["cd4"].to_numpy(float), wide["visit"].to_numpy(int)
        assert_array_equal(cd4[1:][visit[1:] == 0], cd4[:-1][visit[1:] == 0])
        assert np.mean(cd4[1:][visit[1:] == 1] == cd4[:-1][visit[1:] == 1]) < 0.05
        assert not wide["therapy"].loc[:-1].to_numpy().any()
        keys = "natural_therapy", "cd4", "therapy", "toxicity"
        natural, *columns = (wide[key].loc[0:].to_numpy(int) for key in keys)
        for month in range(clinic.months):
            assert_array_equal(columns[1][month], by_hand(name, month, natural[month], *columns))
        assert (columns[1] != natural).any() == (name != "natural")


@short
def test_risks_are_those_of_lives_lived_under_each_protocol(trial):
    clinic, fit = trial
    summary = indexed(compare(fit, REGIMES, people=2048))
    truth = clinic.truth(REGIMES, seed=2).set_index(["estimand", "regime", "time"])["truth"]
    assert summary.index.unique("time").min() == 0
    natural = brute_force("natural", clinic.months)["risk"][-1]
    # A regime's risk rests on those who follow it: about a quarter; but where each wave has its own
    # models, as few as start therapy in one month.
    starters = clinic.table.query("month == 0")["therapy"].mean()
    error = np.sqrt(natural / PEOPLE / (0.25 if fit.history == "summary" else starters))
    for name in ("natural", *REGIMES):
        risk = brute_force(name, clinic.months)["risk"][-1]
        assert_allclose(truth["risk", name, clinic.months], risk, rtol=0.01)
        for estimand, value in {"risk": risk, "risk_difference": risk - natural}.items():
            if (key := (estimand, name, clinic.months, "all")) in summary.index:
                assert_recovered(*summary.loc[key, ["mean", "sd"]], value, error, name=key)
    lived = summary.loc[("restricted_mean", "natural", 1, "all"), "mean"]
    assert summary.loc[("survival", "natural", 1, "all"), "mean"] < lived < 1


def test_imputations_obey_the_rule_and_are_calibrated(trial):
    clinic, fit = trial
    real = clinic.table.set_index(["id", "month"])
    seen = with_gaps(clinic).table.set_index(["id", "month"])
    draws = [
        fit.imputed().table(k).set_index(["id", "month"]).loc[real.index] for k in range(0, 60, 3)
    ]

    def statistics(table):
        by_person = table.groupby("id")["cd4"]
        before, after = (table["cd4"] == by_person.shift(k) for k in (1, -1))
        assert before[table["visit"] == 0].all()
        change = (table["cd4"] - by_person.shift()).fillna(0)
        return np.array([table["visit"], before, after, change, change**2], float)

    errors = np.mean([statistics(own) for own in draws], axis=0) - statistics(real)
    empty = seen["visit"].isna()
    following = seen.groupby("id")["visit"].shift(-1)
    hard = empty & following.isna() & (seen.groupby("id")["visit"].shift(-2) == 0)
    for rows in empty, hard, empty & (following == 1), seen["cd4"].isna() & ~empty:
        own = errors[:, rows.to_numpy()]
        assert np.all(np.abs(own.mean(axis=1)) <= 4 * own.std(axis=1) / np.sqrt(rows.sum()))


def test_replicates_obey_the_rule(trial):
    _, fit = trial
    tree = fit.pointwise("cd4")
    observed = tree["observed_data"]["y"].to_series()
    completed = fit.imputed().table(0)
    visit = completed.set_axis(completed["id"].astype(str) + ", " + completed["month"].astype(str))
    ruled = (visit.loc[observed.index, "visit"] == 0).to_numpy()
    replicates, density = (
        tree[group]["y"].to_numpy()[0, 0] for group in ("posterior_predictive", "log_likelihood")
    )
    # Only rows whose visit is unknown are both observations and, in some draws, given by the rule.
    assert 0 < ruled.mean() < 0.3
    assert_array_equal(replicates[ruled], observed[ruled])
    assert not density[ruled].any()
    assert (density[~ruled] < -3).all()


@short
def test_a_curve_is_its_regimes_compared_and_all_is_saved(trial, tmp_path):
    clinic, fit = trial

    def start_below(count):
        return jc.GracePeriod(1, when=f"cd4 < {count}", stay=True)

    options = {"people": 2048, "seed": 1, "progress": False}
    curve = fit.dose_response(start_below, [500, 400], reference=400, **options)
    fit.save(tmp_path / "fit.nc")
    curve.save(tmp_path / "curve.nc")
    regimes = {"late": start_below(400), "early": start_below(500)}
    effects = jc.load(tmp_path / "fit.nc").compare(regimes, reference="late", **options)
    again = jc.load(tmp_path / "curve.nc")
    assert again.doses == (400, 500)
    assert_array_equal(
        again.summary().query("estimand == 'risk_difference'")["mean"],
        effects.summary().query("estimand == 'risk_difference' and regime == 'early'")["mean"],
    )
    assert {panel.get_xlabel() for panel in again.plot().axes} == {"count"}
    marked = [line.get_marker() != "None" for line in effects.plot().axes[0].lines[:3]]
    assert marked == [clinic.months < 12] * 3
    with pytest.raises(ValueError, match="start=-1 is before time zero"):
        compare(fit, {"early": jc.Set(1, start=-1)})


@pytest.mark.parametrize("timed", [False, True])
def test_the_direct_effect_removes_the_competing_event(timed):
    """In time the causes act together. With flags, the competing one is first within the interval."""
    rng, people, rates = np.random.default_rng(0), 8000, np.array([0.5, 0.9])
    drug = rng.integers(0, 2, people)
    event, death = rng.exponential(1 / rates[drug]), rng.exponential(1 / (1.2 - 0.9 * drug))
    table = pd.DataFrame({"id": range(people), "t": 0, "drug": drug})
    if timed:
        table["event"] = np.where(event < np.minimum(death, 1), event, np.nan)
        table["death"] = np.where(death < 1, death, np.nan)
        ends = {"event_time": "event", "death_time": "death", "horizon": 1}
    else:
        table["event"], table["death"] = np.where(death < 1, np.nan, event < 1), 1 * (death < 1)
        ends = {"event": "event", "died": "death"}
    fit = fit_glm(jc.Cohort(table, id="id", time="t", treatment="drug", outcome=None, **ends))
    effects = compare(fit, {"off": jc.Set(0), "on": jc.Set(1)}, competing="removed")
    assert "competing_risk" not in effects.draws
    for name, rate in zip(("off", "on"), rates, strict=True):
        row = indexed(effects).loc["risk", name, 1, "all"]
        assert_recovered(row["mean"], row["sd"], -np.expm1(-rate), 0.5 / np.sqrt(people / 7))
    alive = fit.histories(seed=0, people=4000, competing="removed")["t"].sum() / 4000
    assert abs(alive - np.exp(-rates).mean()) < 0.05


def test_a_covariate_after_the_treatment_responds_at_the_first_wave_under_its_rule():
    rng, people = np.random.default_rng(0), 4000
    age = rng.normal(size=people)
    drug = 1 * (rng.normal(size=people) < age)
    level = drug * (6 + age + rng.normal(size=people))
    score = 0.5 * level + age + rng.normal(size=people)
    table = stack([{"age": age, "drug": drug, "level": level, "score": score}])
    roles = {"baseline": "age", "covariates": "level", "treatment": "drug", "outcome": "score"}
    rules = {"level": jc.FixedAt(0, when="drug == 0")}
    fit = fit_glm(
        jc.Cohort(table, id="id", time="wave", order=["drug", "level"], rules=rules, **roles)
    )
    regimes = {"off": jc.Set(0), "on": jc.Set(1)}
    row = indexed(compare(fit, regimes, reference="off")).loc["pcie", "on", 0, "all"]
    assert_recovered(row["mean"], row["sd"], 3, 2.5 / np.sqrt(people))
    natural, off, on = (
        rows.set_index("id") for _, rows in fit.histories(regimes, seed=0).groupby("regime")
    )
    treated, noise = natural["drug"] == 1, on["level"] - 6 - on["age"]
    assert not off["level"].any()
    assert_array_equal(on["level"][treated], natural["level"][treated])
    assert abs(noise[~treated].mean()) < 0.2
    assert abs(noise[~treated].std() - 1) < 0.15
    with pytest.raises(ValueError, match="needs a competing event"):
        compare(fit, regimes, competing="removed")
