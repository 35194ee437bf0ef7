"""Doses with zeros, counts, stages and standing values, against the truth of their simulator."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxcausal as jc
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.mixed import Mixed
from jaxcausal.learners.shapes.distribution import Warped
from jaxcausal.learners.shapes.mixture import Mixture
from jaxcausal.learners.shapes.warp import KNOTS, UNBOUNDED, Warp
from tests.gformula import helpers

PEOPLE = 1200
TABLETS = np.array([0.1, 0.3, 0.7, 2.2])


def simulate(people, seed=0, rule=lambda dose: dose):
    rng, waves, tablets, dose = np.random.default_rng(seed), [], 0, 0
    for wave in range(2):
        stays = wave & (rng.random(people) < 0.7)
        tablets = np.where(stays, tablets, rng.choice(TABLETS, people))
        natural = (rng.random(people) < expit(tablets - 0.3)) * rng.lognormal(
            0.2 * tablets, 0.8, people
        )
        dose, before = rule(natural), dose
        visits = rng.poisson(rng.gamma(4, (3 + tablets + dose + 0.5 * before) / 4))
        waves.append(
            {"tablets": tablets, "dose": dose, "visits": 1.0 * visits, "changed": dose != natural}
        )
    return waves


def cohort(table, **options):
    roles = {"covariates": "tablets", "treatment": "dose", "outcome": "visits"}
    return jc.Cohort(table, id="id", time="wave", accept=["dose", "visits"], **(roles | options))


@pytest.fixture(scope="module")
def fit():
    table, rng = helpers.stack(simulate(PEOPLE)), np.random.default_rng(1)
    for name in "tablets", "dose", "visits":
        table[name] = table[name].mask(rng.random(len(table)) < 0.05)
    return helpers.fit_glm(cohort(table), warmup=120, draws=300)


@pytest.fixture(scope="module")
def effects(fit):
    return helpers.compare(fit, {"cap": jc.Threshold(upper=1.5), "floor": jc.Threshold(lower=0)})


@pytest.mark.slow
def test_a_cap_on_a_skewed_dose_has_its_true_effect(effects):
    natural, capped = (
        simulate(10**6, 5, rule)[1] for rule in (np.positive, lambda a: np.minimum(a, 1.5))
    )
    truth = {
        ("mean", "natural", 1): natural["visits"].mean(),
        ("pcie", "cap", 1): capped["visits"].mean() - natural["visits"].mean(),
        ("intervened", "cap", 1): capped["changed"].mean(),
    }
    helpers.assert_near(effects, truth, people=PEOPLE, mean=natural["visits"].std(), pcie=3)


@pytest.mark.slow
def test_a_common_mass_is_not_called_rare(fit):
    rows = (
        helpers.compare(fit, {"none": jc.Set(0), "cap": jc.Threshold(upper=1.5)})
        .positivity()
        .summary()
    )
    assert rows.query("measure == 'unusual'")["mean"].max() < 0.01


@pytest.mark.slow
def test_a_floor_at_the_bound_changes_nobody(effects):
    rows = helpers.indexed(effects).loc[(["pcie", "intervened"], "floor"), ["lower", "upper"]]
    assert len(rows) == 4
    assert not rows.to_numpy().any()


@pytest.mark.slow
def test_no_imputed_simulated_or_replicated_value_is_impossible(fit):
    replicates = fit.pointwise("dose")["posterior_predictive"]["y"].to_numpy()
    assert replicates.min() == 0
    assert np.mean(replicates == 0) == pytest.approx(1 - expit(TABLETS - 0.3).mean(), abs=0.04)
    for table in fit.imputed().table(7), fit.histories(seed=0):
        assert set(np.float32(table["tablets"])) == set(np.float32(TABLETS))
        assert table["dose"].min() == table["visits"].min() == 0
        assert not (table["visits"] % 1).any()


@pytest.mark.slow
@pytest.mark.long
def test_the_check_compares_whole_distributions(fit):
    check = fit.check(seed=0, progress=False)
    rows = (
        check.distributions.summary().query("time == 1").set_index(["variable", "statistic", "at"])
    )
    wave = simulate(PEOPLE)[1]
    for key, value in {
        ("dose", "share", "0"): np.mean(wave["dose"] == 0),
        ("tablets", "share", "unchanged"): 0.7 + 0.3 / 4,
        ("dose", "quantile", "75%"): np.quantile(wave["dose"], 0.75),
    }.items():
        assert rows.loc[key, ["observed", "mean"]].tolist() == pytest.approx([value] * 2, rel=0.08)
    assert ("visits", "change", "90%") in rows.index
    assert len(check.distributions.plot().axes) == 9
    assert "furthest from the data" in repr(check)


@pytest.mark.slow
def test_the_papers_normal_model_is_there_and_its_miss_is_named():
    kinds = dict.fromkeys(["tablets", "dose", "visits"], "normal")
    fit = helpers.fit_glm(cohort(helpers.stack(simulate(PEOPLE)), kinds=kinds))
    assert fit.histories(seed=0)["dose"].min() < 0
    with pytest.warns(jc.AssumptionWarning, match="'dose' misses its distribution: at wave 1"):
        helpers.compare(fit, {"cap": jc.Threshold(upper=3)})


def standard_normal(rows):
    warp = Warp(jnp.linspace(-3, 3, KNOTS), jnp.ones(KNOTS + 1), -3.0, jnp.full(2, UNBOUNDED))
    return Warped(warp, Mixture(jnp.full(2, 0.5), jnp.zeros((2, rows)), jnp.ones((2, rows))))


@pytest.mark.parametrize("numbers", [TABLETS, np.arange(3, 40) / 10], ids=["numbers", "steps"])
def test_rounding_takes_the_nearest_value_that_is_no_atom(numbers):
    rng = np.random.default_rng(0)
    first = rng.choice(numbers, 2000)
    second = np.where(rng.random(2000) < 0.8, first, rng.choice(numbers, 2000))
    waves = [
        {"tablets": own, "dose": rng.normal(size=2000), "visits": rng.normal(size=2000)}
        for own in (first, second)
    ]
    layout = Layout(cohort(helpers.stack(waves)), shaped=("tablets",))
    possible, value = layout.possible[3], rng.uniform(0.3, 3.8, 2000).astype(np.float32)
    atoms = possible.atoms(layout.predictors)
    found, cell = jax.jit(lambda own: (v := own.nearest(value, atoms), own.cell(v, atoms)))(
        possible
    )
    allowed = np.float32(numbers if len(numbers) < 5 else np.arange(60) / 10)[:, None]
    distance = np.where(allowed == np.float32(first), np.inf, np.abs(allowed - value))
    np.testing.assert_array_equal(found, allowed[distance.argmin(axis=0), 0])
    mixed = Mixed.of(
        jax.device_put(possible),
        jax.device_put(layout.predictors),
        np.full((3, 2000), 0.3),
        standard_normal(2000),
    )
    quantiles = jax.jit(lambda u: jax.lax.map(mixed.quantile, u))(
        np.linspace(0.001, 0.999, 300)[:, None] + 0 * value
    )
    assert (np.diff(quantiles, axis=0) >= 0).all()
    assert np.mean(quantiles == np.float32(first)) == pytest.approx(0.3, abs=0.005)
    for way, reach in zip((-1, 1), cell, strict=True):
        beyond = np.where(
            (distance < np.inf) & (way * (allowed - found) > 0), np.abs(allowed - found), np.inf
        )
        np.testing.assert_allclose(reach, beyond.min(axis=0) / 2, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.long
def test_awkward_columns_keep_their_distributions():
    """Collinear ages beside very precise rows; a far outlier; and zeros beside many ones and a long tail."""
    rng, people = np.random.default_rng(0), 1500
    age, group = rng.normal(60, 8, people), rng.random(people) < 0.15
    table = pd.DataFrame(
        {"id": range(people), "wave": 0, "age": age, "later": age + 2, "group": group}
    )
    table["steady"] = rng.normal(0, np.where(group, 0.002, 1))
    table["outlying"] = np.append(10_000, rng.normal(103, 16, people - 1))
    table["count"] = np.where(
        rng.random(people) < 0.05, rng.geometric(0.05, people), rng.random(people) < 0.58
    )
    names = ["steady", "outlying", "count"]
    table = table.assign(dose=rng.normal(size=people))
    waves = pd.concat([table.assign(**dict.fromkeys(names, np.nan)), table.assign(wave=1)])
    data = jc.Cohort(
        waves,
        id="id",
        time="wave",
        baseline=["age", "later", "group"],
        covariates=names[:2],
        treatment="dose",
        outcome="count",
        accept=names,
    )
    fit = helpers.fit_glm(data, warmup=300, draws=1000)
    lives = fit.histories(seed=0, people=2**14).query("wave == 1")
    assert np.isfinite(fit.summary()["mean"]).all()
    assert lives["steady"][lives["group"] == 1].std() < 0.1 < 0.8 < lives["steady"].std()
    tails = [own["outlying"].quantile([0.02, 0.98]) for own in (lives, table)]
    np.testing.assert_allclose(*tails, atol=8)
    assert fit.summary().loc["outlying[1]", "mean"] == pytest.approx(
        table["outlying"].mean(), abs=13
    )
    assert (lives["count"] == 0).mean() == pytest.approx((table["count"] == 0).mean(), abs=0.045)


def test_a_second_treatment_keeps_its_measured_values_and_their_quantiles():
    rng = np.random.default_rng(0)
    first, noise = rng.normal(size=(2, 1000))
    second = first + rng.exponential(size=1000)
    table = pd.DataFrame(
        {"id": range(1000), "wave": 0, "a": first, "b": second, "y": second + noise}
    )
    data = jc.Cohort(
        table, id="id", time="wave", treatment=["a", "b"], outcome="y", kinds={"b": "normal"}
    )
    fit = helpers.fit_glm(data)
    lives = fit.histories({"up": {"a": jc.Shift(1, above=0)}}, seed=0)
    natural, shifted = (own.set_index("id") for _, own in lives.groupby("regime"))
    assert natural["b"].astype(np.float32).isin(np.float32(second)).all()
    change, moved = shifted["b"] - natural["b"], natural["a"] > 0
    assert not change[~moved].any()
    assert change[moved].quantile([0.01, 0.99]).tolist() == pytest.approx(
        [1, 1], abs=4 * 1.5 / 1000**0.5
    )
