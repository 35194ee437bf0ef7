"""Long studies, against the truths of simulated worlds."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.special import ndtr

import jaxcausal as jc
from tests.gformula.helpers import assert_near, compare, fit_glm, stack

pytestmark = pytest.mark.slow

WAVES, PEOPLE = 12, 1200
REGIMES = {
    "never": (jc.Set(0), lambda natural, markers, wave: 0 * natural),
    "late": (jc.Set(1, start=4), lambda natural, markers, wave: np.maximum(natural, wave >= 4)),
    "slow": (
        jc.Custom(lambda pill, history: jnp.float32(history.lag("marker", 5, default=0) > 0.3)),
        lambda natural, markers, wave: 1.0 * (markers[-6] > 0.3) if wave >= 5 else 0 * natural,
    ),
}


def lives(seed, people, rule=None):
    """The pill lowers the marker four waves later, and the risk of the event by its total so far."""
    rng = np.random.default_rng(seed)
    frail, marker, pill = (
        1.0 * (rng.random(people) < 0.4),
        rng.normal(size=people),
        np.zeros(people),
    )
    markers, pills = [], [pill] * 4
    for wave in range(WAVES):
        if wave:
            marker = 0.6 * marker + 0.2 * frail - 0.3 * pills[-4] + 0.7 * rng.normal(size=people)
        markers.append(marker)
        pill = 1.0 * (rng.random(people) < ndtr(-1 + 1.6 * pill + 0.5 * marker))
        pills.append(pill := rule(pill, markers, wave) if rule else pill)
        event = ndtr(-2 + 0.3 * marker + 0.3 * frail - 0.06 * np.sum(pills, axis=0))
        death = ndtr(-2.4 + 0.4 * frail)
        yield {"frail": frail, "marker": marker, "pill": pill}, death, event


def risk(rule=None, frail=(0, 1)):
    free, total = 1, 0
    for values, death, event in lives(1, 300_000, rule):
        counts = np.isin(values["frail"], frail)
        total, free = total + free * (1 - death) * event, free * (1 - death) * (1 - event)
    return total[counts].mean()


def records(people=PEOPLE):
    rng, waves, here = np.random.default_rng(2), [], np.ones(people, bool)
    for values, death, event in lives(0, people):
        dies, fails = rng.random((2, people)) < [death, event]
        waves.append(values | {"died": 1 * dies, "event": 1 * (fails & ~dies), "here": here})
        here = here & ~(dies | fails)
    return stack(waves).query("here")


def cohort(table, **options):
    roles = {"baseline": "frail", "covariates": "marker", "treatment": "pill", "outcome": None}
    return jc.Cohort(table, id="id", time="wave", event="event", died="died", **roles, **options)


def assert_true(fit, names, **options):
    regimes = {name: REGIMES[name][0] for name in names}
    effects, natural = compare(fit, regimes, **options), risk()
    expected = {
        ("risk_difference", name, WAVES): risk(REGIMES[name][1]) - natural for name in names
    }
    expected["risk", "natural", WAVES] = natural
    assert_near(effects, expected, people=PEOPLE, risk_difference=0.6)
    return effects


@pytest.fixture(scope="module")
def fit():
    """With gaps, and with sampling weights that make up for the frail who are left out."""
    table, rng = records(1600), np.random.default_rng(3)
    table = table[(table["frail"] == 0) | (table["id"] % 2 == 0)]
    table["marker"] = table["marker"].mask(rng.random(len(table)) < 0.1 + 0.15 * table["frail"])
    data = cohort(table.assign(weight=1 + table["frail"]), weights="weight")
    model = jc.GFormula(jc.GLM(), lags=4)
    return model.fit(data, seed=0, chains=2, warmup=50, draws=300, thin=1, progress=False)


def test_a_delayed_and_a_cumulative_effect_are_recovered_in_everyone_and_by_group(fit):
    effects = assert_true(fit, REGIMES, by="frail")
    assert_near(effects, {("risk", "natural", WAVES, 1): risk(frail=1)}, people=PEOPLE / 4)
    assert not effects.draws["risk_difference"][:, :, 2, :5].any()


def test_the_summary_has_one_model_for_each_variable_and_its_true_slopes(fit):
    labels = [
        "marker[0]",
        "pill[0]",
        "competing[1..12]",
        "survival[1..12]",
        "marker[1..11]",
        "pill[1..11]",
    ]
    assert (fit.history, fit.summary().index.tolist()) == ("summary", labels)
    slopes = fit.coefficients("marker").summary().set_index("term")
    for term, true in ("lag(pill, 4)", -0.3), ("noise", 0.7):
        row = slopes.loc[[term]].iloc[-1]
        assert abs(row["mean"] - true) < 3.8 * row["sd"] < 3.8 * 3 / np.sqrt(PEOPLE)


@pytest.mark.long
def test_the_checks_find_nothing_amiss(fit):
    table = fit.check(seed=0, people=1024, progress=False).summary()
    assert (np.abs(table["mean"] - table["observed"]) < 4.2 * table["sd"]).all()
    lines = [panel.lines[-1].get_ydata() for panel in fit.plot().axes]
    assert [len(own) for own in lines] == [WAVES] * 4
    means = np.nansum(fit.cohort.values[2] * fit.cohort.weights, axis=1)[:WAVES]
    np.testing.assert_allclose(
        lines[1], means / (fit.cohort.measured @ fit.cohort.weights)[:WAVES], 1e-5
    )


def test_pointwise_likelihoods_are_of_the_observed_values(fit):
    tree, values = fit.pointwise("marker"), fit.cohort.values[1, 1:]
    np.testing.assert_allclose(tree["observed_data"]["y"], values[~np.isnan(values)])
    weight = np.broadcast_to(fit.posterior.layout.weights, values.shape)[~np.isnan(values)]
    mean = tree["log_likelihood"]["y"].mean(["chain", "draw"]).sum() / weight.sum()
    assert mean == pytest.approx(-np.log(0.7 * np.sqrt(2 * np.pi * np.e)), abs=0.03)


def test_a_saved_fit_gives_the_same_lives(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    each = [
        own.histories({"late": REGIMES["late"][0]}, seed=0)
        for own in (fit, jc.load(tmp_path / "fit.nc"))
    ]
    pd.testing.assert_frame_equal(*each)
    assert each[0].query("regime == 'late' and wave >= 4")["pill"].dropna().eq(1).all()


@pytest.mark.long
def test_formulas_and_a_learner_of_your_own_serve_all_waves():
    def linear(x):
        slopes = numpyro.sample("slopes", dist.Normal().expand([x.shape[1]]))
        mean = numpyro.sample("intercept", dist.Normal()) + x @ slopes
        return dist.Normal(mean, numpyro.sample("noise", dist.HalfNormal()))

    learners = {
        "marker": jc.NumPyroLearner(linear, formula="frail + lag(marker) + lag(pill, 4)"),
        "pill": jc.GLM("marker + lag(pill)"),
        "survival": jc.GLM("marker + frail + I(running_mean(pill) * (wave + 1))"),
    }
    fit = fit_glm(cohort(records()), learners, warmup=100, draws=300, thin=2)
    assert_true(fit, ["never"])
    slopes = fit.coefficients("survival").summary()
    assert (np.abs(slopes["mean"] - [2, -0.3, -0.3, 0.06]) < 3.8 * slopes["sd"]).all()


def runaway(seed, people, pill=None):
    """Above 2.5 the marker grows faster and faster, and soon kills."""
    rng, marker, alive = np.random.default_rng(seed), np.zeros(people), np.ones(people, bool)
    taken = np.zeros(people)
    for _ in range(20):
        marker = 0.5 * marker + 0.2 * marker**2 - 0.2 * taken + 0.7 * rng.normal(size=people)
        taken = 1.0 * (rng.random(people) < (ndtr(0.5 * marker) if pill is None else pill))
        died = rng.random(people) < ndtr(-2.8 + 0.7 * marker)
        yield {"marker": marker, "pill": taken, "died": 1 * died, "alive": alive}
        alive = alive & ~died
        marker = marker * alive


def fit_runaway(**roles):
    table = stack(runaway(0, PEOPLE)).query("alive")
    data = jc.Cohort(table, id="id", time="wave", treatment="pill", **roles)
    learners = {"marker": jc.GLM("lag(marker) + I(lag(marker) ** 2) + lag(pill)")}
    return fit_glm(data, learners | ({"survival": jc.GLM("marker")} if data.mortal else {}))


def test_values_that_run_away_after_a_certain_death_leave_the_survivors_alone():
    fit = fit_runaway(covariates="marker", outcome=None, died="died")
    expected = {
        ("survival", name, 19): list(runaway(1, 300_000, pill))[-1]["alive"].mean()
        for name, pill in {"natural": None, "always": 1}.items()
    }
    assert_near(compare(fit, {"always": jc.Set(1)}), expected, people=PEOPLE)


def test_values_that_run_away_among_the_living_are_warned_of():
    """Read as dropouts, those who died live on in the simulation."""
    with pytest.warns(jc.SupportWarning, match="Under 'natural', .* far beyond any value"):
        compare(fit_runaway(outcome="marker"), {}, people=1024)
