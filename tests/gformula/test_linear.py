"""With linear learners: against a plain NumPy g-formula, closed forms and brute force."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import jaxcausal as jc
from benchmarks.worlds import REGIMES, RULES, WORLDS
from tests.gformula.helpers import assert_near, compare, fit_glm, indexed, stack

WORLD = WORLDS["linear"]
SEEN = 3000  # Of 4,000 people, about so many inform a later wave.


def plain_g_formula(table, rule, copies=100):
    """Maximum likelihood fits, and a simulation that draws everything, deaths too."""
    rng = np.random.default_rng(0)
    wide = table.pivot(index="id", columns="wave", values=["risk", "dose", "score"])
    first = table[table["wave"] == 0].set_index("id")
    seen = [
        np.ones(len(first)),
        first["age"],
        1.0 * first["male"],
        wide["risk", 0],
        wide["dose", 0],
    ]
    made = [np.tile(column, copies) for column in seen]
    made[-1], alive = rule(made[-1]), np.ones(len(made[0]), bool)
    for wave in range(3):
        if wave:
            x, lived = np.column_stack(seen), ~(first["died_at"] <= wave)
            x = (x * (2 * lived.to_numpy()[:, None] - 1))[~np.isnan(x).any(axis=1)]
            beta = optimize.minimize(lambda b, x=x: -special.log_ndtr(x @ b).sum(), 0 * x[0]).x
            alive &= rng.random(len(alive)) < special.ndtr(np.column_stack(made) @ beta)
        for name in ("risk", "dose", "score") if wave else ("score",):
            rows = wide[name, wave].notna()
            beta, squares, *_ = np.linalg.lstsq(np.column_stack(seen)[rows], wide[name, wave][rows])
            value = rng.normal(np.column_stack(made) @ beta, np.sqrt(squares / rows.sum()))
            seen.append(wide[name, wave])
            made.append(rule(value) if name == "dose" else value)
    return {"mean": made[-1][alive].mean(), "survival": alive.mean()}


def test_it_agrees_with_a_plain_numpy_g_formula(linear_fit):
    table, effects = WORLD.table(seed=1, people=4000), compare(linear_fit, REGIMES)
    for regime, rule in (RULES | {"natural": lambda dose: dose}).items():
        plain = plain_g_formula(table, rule)
        assert_near(
            effects,
            {(name, regime, 2): value for name, value in plain.items()},
            within=0.4,
            people=SEEN,
        )


@pytest.mark.slow
def test_it_agrees_with_the_closed_form_when_nobody_dies():
    table = pd.concat(map(pd.DataFrame, WORLD.lives(2, 4000)))
    cohort = jc.Cohort(
        table,
        id="id",
        time="wave",
        baseline="age",
        covariates="risk",
        treatment="dose",
        outcome="score",
    )
    regimes = {
        "down": jc.Shift(-0.5),
        "middle": jc.Shift(-0.5, start=1, stop=1),
        "fixed": jc.Set(0.3),
    }
    effects, expected = compare(fit_glm(cohort), regimes), {}
    for name in regimes:
        risk = dose = score = 0
        for wave in range(3):
            risk = 0.5 * risk + 0.25 * dose
            dose = 0.3 * dose + 0.5 * risk - 0.5 * (name == "down" or wave == 1)
            dose = 0.3 if name == "fixed" else dose
            expected["pcie", name, wave] = score = 0.4 * score - 0.25 * dose - 0.3 * risk
    assert_near(effects, expected, people=4000)
    assert indexed(effects).loc["pcie", "sd"].max() < 0.025
    assert (effects.idata.posterior["survival"] == 1).all()


@pytest.mark.slow
def test_regimes_agree_with_brute_force(linear_fit):
    rng = np.random.default_rng(0)
    regimes = {
        "scale": (jc.Scale(0.5, above=0), lambda a: np.where(a > 0, a / 2, a)),
        "band": (jc.Threshold(lower=-0.5, upper=1), lambda a: np.clip(a, -0.5, 1)),
        "raise": (jc.Shift(0.7, below=-0.2), lambda a: a + 0.7 * (a < -0.2)),
        "vary": (
            jc.Shift(jc.Triangular(-1, -1, 0)),
            lambda a: a + rng.triangular(-1, -1, 0, len(a)),
        ),
    }
    effects = compare(linear_fit, {name: regime for name, (regime, _) in regimes.items()})
    for name, (_, rule) in regimes.items():
        truth = WORLD.truth(rule, people=500_000)
        assert_near(
            effects, {(e, name, 2): truth[e] for e in ("pcie", "survival_difference")}, people=SEEN
        )


def test_an_amount_per_draw_adds_its_own_variance(linear_fit):
    amount = jc.Triangular(-1, -1, 0)
    regimes = {"person": jc.Shift(amount), "draw": jc.Shift(amount, per="draw")}
    first = indexed(compare(linear_fit, regimes)).loc["pcie"].xs(0, level="time").droplevel("group")
    slope = first.loc["person", "mean"] / (2 / 3)
    added = first.loc["draw", "sd"] ** 2 - first.loc["person", "sd"] ** 2
    assert added == pytest.approx(slope**2 / 18, rel=0.25)


@pytest.mark.slow
def test_the_order_and_company_of_regimes_do_not_matter(linear_fit):
    regimes = {"late": jc.Shift(-1, start=2), "early": jc.Shift(-1), "middle": jc.Set(0, start=1)}
    together = compare(linear_fit, regimes, people=8192).idata.posterior
    for name, regime in regimes.items():
        alone = compare(linear_fit, {name: regime}, people=8192).idata.posterior
        np.testing.assert_allclose(
            alone["pcie"].sel(regime=name), together["pcie"].sel(regime=name), atol=1e-6
        )


@pytest.mark.slow
def test_a_function_of_the_history_is_a_regime(linear_fit):
    def only_men(dose, history):
        return jnp.where(history.equals("male", 1), jnp.minimum(dose, 0.5), dose)

    regimes = {
        "cap": REGIMES["cap"],
        "men": jc.Custom(only_men),
        "repeat": jc.Custom(
            lambda dose, history: history.lag("dose") + 0 * history["risk"], start=1
        ),
    }
    pcie = compare(linear_fit, regimes, by="male").idata.posterior["pcie"]
    assert not pcie.sel(regime="men", group="0").any()
    np.testing.assert_allclose(
        *(pcie.sel(regime=name, group="1") for name in ("men", "cap")), atol=1e-6
    )
    lives = linear_fit.histories({"repeat": regimes["repeat"]}, seed=0).query("regime == 'repeat'")
    assert (lives.groupby("id")["dose"].nunique() == 1).all()
    with pytest.raises(KeyError, match="no 'score'"):
        compare(linear_fit, {"peek": jc.Custom(lambda dose, history: history["score"])})
    with pytest.raises(ValueError, match="'root' gives 'dose' an impossible value"):
        compare(linear_fit, {"root": jc.Custom(lambda dose, history: jnp.sqrt(dose))})


def test_any_regime_can_be_the_reference(linear_fit):
    effects = compare(linear_fit, REGIMES, reference="cap")
    draws = effects.idata.posterior
    np.testing.assert_allclose(draws["pcie"], draws["mean"] - draws["mean"].sel(regime="cap"))
    assert set(indexed(effects).loc["pcie"].index.unique("regime")) == {"natural", "shift"}


@pytest.mark.slow
def test_subgroups_and_their_contrasts_agree_with_brute_force(linear_fit):
    old = WORLD.table(seed=1, people=4000).groupby("id")["age"].first() > 0.5
    effects = compare(linear_fit, REGIMES, by=old.map({False: "young", True: "old"}))
    (*_, natural), (*_, capped) = WORLD.lives(0, 10**6), WORLD.lives(0, 10**6, RULES["cap"])
    saved = 1.0 * capped["alive"] - natural["alive"]
    truth = {
        "old": saved[natural["age"] > 0.5].mean(),
        "young": saved[natural["age"] <= 0.5].mean(),
    }
    assert_near(
        effects,
        {("survival_difference", "cap", 2, group): v for group, v in truth.items()},
        people=1000,
    )
    assert_near(effects, {("survival_difference", "cap", 2): saved.mean()}, people=SEEN)
    difference = {("survival_difference", "cap", 2, "old - young"): truth["old"] - truth["young"]}
    assert_near(effects.between_groups("young"), difference, people=1000)
    assert len(effects.between_groups().plot().axes) == 5


def test_groups_that_the_models_cannot_see_are_refused(linear_fit):
    high = WORLD.table(seed=1, people=4000).groupby("id")["score"].first() > 0
    with pytest.raises(jc.DataError, match=r"'score'.*baseline="):
        compare(linear_fit, REGIMES, by=high)


@pytest.mark.slow
def test_another_population(linear_fit):
    lives = list(WORLD.lives(3, 200_000))
    chosen = (lives[0]["age"] > 1) & lives[0]["male"]
    effects = compare(linear_fit, REGIMES, population=pd.DataFrame(lives[0])[chosen])
    alive = lives[2]["alive"] & chosen
    expected = {
        ("survival", "natural", 2): alive.sum() / chosen.sum(),
        ("mean", "natural", 2): lives[2]["score"][alive].mean(),
    }
    assert_near(effects, expected, people=300)
    with pytest.raises(jc.DataError, match="no column 'risk'"):
        compare(linear_fit, REGIMES, population=pd.DataFrame(lives[0]).drop(columns="risk"))


@pytest.mark.slow
def test_sampling_weights_undo_selection_on_the_outcome():
    table = WORLD.table(seed=4, people=9000)
    chance = np.where(table.groupby("id")["score"].transform("first") > 0, 0.25, 1)
    table = table.assign(weight=1 / chance)[
        np.random.default_rng(0).random(9000)[table["id"]] < chance
    ]
    roles = {
        "baseline": ["age", "male"],
        "covariates": "risk",
        "treatment": "dose",
        "outcome": "score",
    }
    cohort = jc.Cohort(table, id="id", time="wave", death_time="died_at", weights="weight", **roles)
    *_, last = WORLD.lives(0, 10**6)
    assert table.query("wave == 0")["score"].mean() < -0.3
    expected = {("mean", "natural", 0): 0, ("survival", "natural", 2): last["alive"].mean()}
    assert_near(compare(fit_glm(cohort), {}), expected, people=SEEN)


def test_the_bootstrap_carries_the_uncertainty_of_the_first_wave(linear_fit):
    row = indexed(compare(linear_fit, REGIMES, people=8192)).loc["intervened", "cap", 0, "all"]
    share = (WORLD.table(seed=1, people=4000).query("wave == 0")["dose"] > 0.5).mean()
    assert abs(row["mean"] - share) < 4 * row["mcse"] < row["sd"]
    assert row["sd"] == pytest.approx(np.sqrt(share * (1 - share) / 4000), rel=0.15)


@pytest.mark.slow
def test_the_reported_simulation_error_is_the_real_one(linear_fit):
    with pytest.warns(jc.ConvergenceWarning, match="Raise people="):
        rough = compare(linear_fit, REGIMES, people=64)
    fine, automatic = compare(linear_fit, REGIMES, people=65_536), compare(linear_fit, REGIMES)
    for effects in (rough, automatic):
        error = (effects.draws["pcie"] - fine.draws["pcie"])[:, :, 1, 2, 0]
        own = fine.draws["pcie"][:, :, 1, 2, 0].var()
        real = error.var() / own
        assert effects.added_variance["pcie"][1, 2, 0] == pytest.approx(real, rel=0.45)
    errors = automatic.simulation_error().query("estimand in ['pcie', 'survival_difference']")
    assert errors["added_variance"].max() < 0.05


@pytest.mark.slow
def test_censoring_between_waves_does_not_inflate_the_risk():
    rng = np.random.default_rng(0)
    death = rng.exponential(-1 / np.log(0.8), 20_000)
    leaves = np.where(rng.random(20_000) < 0.4, rng.random(20_000), 1)
    people = {"died_at": np.where(death < leaves, death, np.inf), "until": leaves}
    table = stack([people | {"dose": rng.normal(size=20_000)} for _ in range(2)])
    table = table[(table["wave"] == 0) | ((table["until"] == 1) & table["died_at"].isna())]
    cohort = jc.Cohort(
        table,
        id="id",
        time="wave",
        treatment="dose",
        outcome=None,
        death_time="died_at",
        censor_time="until",
    )
    effects = compare(fit_glm(cohort), {})
    assert_near(effects, {("risk", "natural", 1): 0.2}, people=20_000)
    assert indexed(effects).loc["risk", "sd"].max() < 0.004


def test_the_saie_is_the_effect_among_always_survivors():
    fate = (np.arange(100_000) + 0.5) / 100_000
    natural = np.where(fate < 0.6, 10.0, 6.0)
    pcie = (natural + 1)[fate < 0.75].mean() - natural[fate < 0.6].mean()
    assert pcie == pytest.approx(0.2)
    assert jc.gformula.saie(pcie, 0.75, 0.6, gap=4, monotonicity=1) == pytest.approx(1)
    assert jc.gformula.saie(-pcie, 0.6, 0.75, gap=4, monotonicity=1) == pytest.approx(-1)
    # With independent survival, 0.45 survive under both: 3/5 of one arm and 3/4 of the other.
    independent = (1 + 10 - 4 * 2 / 5) - (10 - 4 / 4)
    assert jc.gformula.saie(independent, 0.75, 0.6, gap=4, monotonicity=0) == pytest.approx(1)
