"""Every kind of variable, several treatments and competing deaths, against brute force."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxcausal as jc
from tests.gformula.helpers import assert_near, compare, fit_glm, indexed, stack

pytestmark = pytest.mark.slow

DIETS = np.array(["fish", "meat", "plants"])
# About a sixth of the 6,000 have a given drug and diet at a wave, and the outcome is binary.
FOLLOWERS = {"people": 1000, "mean": 0.5}


def lives(people, seed, drug=None, diet=None):
    """A positive marker, an absorbing illness, a binary drug, a diet of three levels, two deaths."""
    rng = np.random.default_rng(seed)
    log_marker, ill, taken, eats, cause = np.zeros((5, people))
    died_at = np.full(people, np.inf)
    for wave in range(3):
        u = rng.random((7, people))
        if wave:
            other = u[0] < expit(-2.2 + 0.4 * log_marker)
            dies = (died_at > wave) & (other | (u[1] < expit(-1.8 + 0.7 * ill - 0.8 * taken)))
            died_at, cause = np.where(dies, wave - 0.5, died_at), np.where(dies, other, cause)
        log_marker = 0.5 * log_marker - 0.4 * taken + 0.3 * (eats == 1) + rng.normal(0, 0.6, people)
        ill = np.maximum(ill, u[2] < expit(-1.7 + 0.8 * log_marker))
        odds = np.exp(-0.5 + 0.8 * log_marker + 0.8 * taken)
        taken = 1.0 * (u[3] < odds / (1 + odds)) if drug is None else drug(u[3], odds)
        eats = (u[4] < expit(0.6 + 0.5 * ill)) * (1 + (u[5] < expit(-0.3 * log_marker)))
        eats = eats if diet is None else np.full(people, diet)
        pain = u[6] < expit(-0.5 + 0.6 * log_marker + 0.8 * ill - 0.7 * taken + 0.9 * (eats == 1))
        yield {
            "marker": np.exp(log_marker),
            "ill": ill,
            "drug": taken,
            "diet": DIETS[eats],
            "pain": pain,
            "died_at": died_at,
            "other": cause,
        }


def cohort_of(**roles):
    waves = list(lives(6000, seed=1))
    table = stack(
        [wave | {name: waves[2][name] for name in ("died_at", "other")} for wave in waves]
    )
    table = table[~(table["died_at"] < table["wave"])]
    table["final"] = table["marker"].where(table["wave"] == 2)
    return jc.Cohort(table, id="id", time="wave", death_time="died_at", **roles)


def truth(name, **interventions):
    *_, last = lives(500_000, 0, **interventions)
    alive = last["died_at"] > 2
    return {
        ("mean", name, 2): last["pain"][alive].mean(),
        ("survival", name, 2): alive.mean(),
        ("risk", name, 2): np.mean(~alive & (last["other"] == 0)),
        ("competing_risk", name, 2): np.mean(~alive & (last["other"] == 1)),
    }


@pytest.fixture(scope="module")
def fit():
    kinds = {"marker": "positive", "ill": "absorbing"}
    cohort = cohort_of(
        covariates=["marker", "ill"],
        treatment=["drug", "diet"],
        outcome="pain",
        competing="other",
        kinds=kinds,
    )
    return fit_glm(cohort, jc.GLM(link="logit"))


def test_static_and_odds_regimes_on_several_treatments(fit):
    regimes = {
        "both": {"drug": jc.Set(1), "diet": jc.Set("plants")},
        "meat": {"diet": jc.Set("meat")},
        "more": {"drug": jc.OddsShift(3)},
        "less": {"drug": jc.OddsShift(0.25)},
    }
    effects = compare(fit, regimes)
    natural, both = truth("natural"), truth("both", drug=lambda u, odds: u * 0 + 1, diet=2)
    assert_near(effects, natural | both | truth("meat", diet=1), **FOLLOWERS)
    for name, ratio in (("more", 3), ("less", 0.25)):
        assert_near(
            effects,
            truth(name, drug=lambda u, odds, r=ratio: 1.0 * (u < r * odds / (1 + r * odds))),
            people=3000,
            mean=0.5,
        )
    risks = both["risk", "both", 2], natural["risk", "natural", 2]
    assert_near(
        effects,
        {
            ("risk_difference", "both", 2): risks[0] - risks[1],
            ("risk_ratio", "both", 2): risks[0] / risks[1],
        },
        **FOLLOWERS,
        risk_difference=0.5,
        risk_ratio=1.5,
    )
    summary = indexed(effects)
    assert summary.loc["risk", "sd"].max() < 0.02
    assert summary.loc["intervened_drug", "meat", 2, "all"]["upper"] == 0
    assert len(effects.plot().axes) == 14


def test_histories_hold_the_users_values_and_keep_their_kinds(fit):
    def fish_if_ill(diet, history):
        return jnp.where(history["ill"] == 1, 0, diet)

    table = fit.histories({"fish": {"diet": jc.Custom(fish_if_ill)}}, seed=0, people=4000)
    assert (table["marker"] > 0).all()
    assert (table.groupby(["regime", "id"])["ill"].diff().dropna() >= 0).all()
    changed = table.query("regime == 'fish'")
    assert (changed["diet"] == changed["natural_diet"].where(changed["ill"] == 0, "fish")).all()
    natural, (*_, last) = table.query("regime == 'natural' and wave == 2"), lives(100_000, 0)
    alive = last["died_at"] > 2
    assert len(natural) / 4000 == pytest.approx(alive.mean(), abs=0.04)
    for diet in DIETS:
        assert (natural["diet"] == diet).mean() == pytest.approx(
            np.mean(last["diet"][alive] == diet), abs=0.05
        )


def test_a_positive_outcome_at_the_last_wave_only_beside_death():
    cohort = cohort_of(
        covariates="diet", treatment="drug", outcome="final", kinds={"final": "positive"}
    )
    effects = compare(fit_glm(cohort), {})
    assert list(indexed(effects).loc["mean"].index.unique("time")) == [2]
    assert_near(
        effects,
        {("mean", "natural", 2): np.nanmean(cohort.values[-1, 2])},
        within=1,
        people=3500,
        mean=0.75,
    )


def test_a_positive_treatment_cannot_be_shifted_below_zero():
    fit = fit_glm(cohort_of(treatment="marker", outcome=None, kinds={"marker": "positive"}))
    with pytest.raises(ValueError, match=r"'down' gives 'marker' an impossible value.*above 0"):
        compare(fit, {"down": jc.Shift(-1)})
    assert (
        indexed(compare(fit, {"less": jc.Scale(0.7)})).loc["risk_ratio", "less", 2, "all"]["upper"]
        < 1.1
    )


def test_undoing_an_absorbing_treatment_leaves_the_support():
    fit = fit_glm(cohort_of(treatment="ill", outcome=None, kinds={"ill": "absorbing"}))
    assert (
        indexed(compare(fit, {"never": jc.Set(0)})).loc["risk_difference", "never", 2, "all"][
            "upper"
        ]
        < 0
    )
    with pytest.warns(jc.SupportWarning, match="'cured'"):
        compare(fit, {"cured": jc.Set(0, start=1)})


@pytest.mark.parametrize(
    ("regimes", "message"),
    [
        ({"a": jc.Set(1)}, "must say which of"),
        ({"a": {"drugs": jc.Set(1)}}, "the treatments are"),
        ({"a": {"diet": jc.Set("nuts")}}, "not among the levels"),
        ({"a": {"drug": jc.Shift(1)}}, "needs a continuous treatment"),
        ({"a": {"diet": jc.OddsShift(2)}}, "needs a binary treatment"),
        ({"a": {"drug": jc.Set(1, start=0.5)}}, "not one of the waves"),
        ({"a": {"drug": jc.Set(1, start=2, stop=1)}}, "acts at no wave"),
        ({"natural": {"drug": jc.Set(1)}}, "other than 'natural'"),
    ],
)
def test_a_regime_that_makes_no_sense_is_refused_before_compiling(fit, regimes, message):
    with pytest.raises(ValueError, match=message):
        compare(fit, regimes)


@pytest.mark.long
def test_pooled_formulas_recover_the_same_world_more_precisely(fit):
    formulas = {
        "marker": "log(lag(marker)) + lag(drug) + I(lag(diet) == 'meat')",
        "pain": "log(marker) + ill + drug + diet",
        "survival": "ill + drug + running_mean(marker):lag(drug) + wave",
    }
    learners = {
        name: jc.GLM(formula, pooled=True, link="logit") for name, formula in formulas.items()
    }
    regimes = {"both": {"drug": jc.Set(1), "diet": jc.Set("plants")}}
    pooled, separate = compare(fit_glm(fit.cohort, learners), regimes), compare(fit, regimes)
    assert_near(
        pooled,
        truth("natural") | truth("both", drug=lambda u, odds: u * 0 + 1, diet=2),
        **FOLLOWERS,
    )
    key = "pcie", "both", 2, "all"
    assert indexed(pooled).loc[key, "sd"] < 0.7 * indexed(separate).loc[key, "sd"]


@pytest.mark.parametrize(
    ("learners", "message"),
    [
        ({"marker": jc.GLM("drug")}, r"does not precede.*lag\(drug\)"),
        ({"marker": jc.GLM("lag(drgu)")}, "uses 'drgu'"),
        ({"pain": jc.GLM("log(diet)")}, "has the levels"),
        ({"pain": jc.GLM("log(ill)")}, r"'log\(ill\)', person \d+ in the model of pain\[0\]"),
        ({"pian": jc.GLM()}, "learner for .'pian'"),
    ],
)
def test_a_formula_that_does_not_suit_the_cohort_is_refused(fit, learners, message):
    with pytest.raises(ValueError, match=message):
        fit_glm(fit.cohort, learners)
