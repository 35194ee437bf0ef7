"""The weights of each kind of treatment, regime and loss to follow-up, in worlds with a known truth.

The outcome's model leaves out a curve that drives the treatment and the losses too, so the plug-in is
wrong, and only right weights can mend it.
"""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

import jaxcausal as jc
from tests.gformula.helpers import fit_glm, stack
from tests.recovery import assert_recovered

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::jaxcausal.SupportWarning"),
    pytest.mark.filterwarnings("ignore:The chains are too short"),
]

PEOPLE, MANY = 16_000, 1_500_000
TREATMENT = "u + I(u**2)"
CHAINS = {"chains": 1, "warmup": 100, "draws": 150, "thin": 3}


def by_estimator(fit, regimes, **options):
    check = fit.cross_check(regimes, seed=1, progress=False, **options)
    return (
        check.summary().set_index(["estimator", "estimand", "regime", "time", "group"]).sort_index()
    )


def assert_mended(found, truths, spread):
    """The weighted and the corrected estimates find every truth, and the plug-in misses some."""
    misses = []
    for key, truth in truths.items():
        for estimator in "weighted", "corrected":
            row = found.loc[(estimator, *key)]
            assert_recovered(
                row["mean"], row["sd"], truth, spread / np.sqrt(PEOPLE), name=(estimator, key)
            )
        misses.append(abs(found.loc[("plug-in", *key), "mean"] - truth) / row["sd"])
    assert max(misses) > 5


FOLLOWERS = 0.5**2 * 0.75 * 0.75
"""The share who are untreated twice, alive and not lost. The outcome's standard deviation is 0.8."""


def mortal(people, seed, rule=np.positive, competing=True):
    """Two visits, with an event and a competing death at exact times, and follow-up to time 2."""
    rng, waves = np.random.default_rng(seed), []
    male, u, a = 1.0 * (rng.random(people) < 0.4), 0, 0
    ends, causes = np.full(people, np.inf), np.zeros(people)
    for wave in range(2):
        u = 0.4 * u - 0.3 * a + rng.uniform(-1.4, 1.4, people)
        curve = u**2
        a = rule(1.0 * (0.2 * u + 0.35 * u**2 - 0.2 + rng.normal(size=people) > 0))
        y = 0.3 * a + 0.7 * curve + 0.3 * male + 0.5 * rng.normal(size=people)
        event = rng.exponential(size=people) / (0.1 * np.exp(0.7 * curve - 0.4 * a + 0.3 * male))
        death = rng.exponential(size=people) / (0.1 * np.exp(0.3 * u))
        death = death if competing else death + np.inf
        alive, first = np.isinf(ends), np.minimum(event, death)
        waves.append({"male": male, "u": u, "a": a, "y": y, "alive": alive})
        ending = alive & (first < 1)
        ends[ending], causes[ending] = wave + first[ending], np.where(event < death, 1, 2)[ending]
    return waves, ends, causes


def mortal_table(lose):
    waves, ends, causes = mortal(PEOPLE, 0)
    rng, table = np.random.default_rng(5), stack(waves)
    censored = np.full(PEOPLE, np.inf)
    if lose == "censoring":
        for wave in 1, 0:
            time = rng.exponential(size=PEOPLE) / (0.25 * np.exp(0.5 * waves[wave]["u"]))
            censored = np.where(time < 1, wave + time, censored)
    else:
        drops = rng.random(PEOPLE) < norm.cdf(0.35 * waves[0]["u"] ** 2 - 1)
        table = table[(table["wave"] == 0) | ~drops[table["id"]]]
    seen = ends < censored
    times = {
        "event_at": np.where(seen & (causes == 1), ends, np.nan),
        "died_at": np.where(seen & (causes == 2), ends, np.nan),
        "left_at": np.where(~seen & np.isfinite(censored), censored, np.nan),
    }
    table = table.join(pd.DataFrame(times), on="id")
    return table[table["alive"] & ~(table["wave"] > table["left_at"])]


def mortal_fit(lose, **options):
    cohort = jc.Cohort(
        mortal_table(lose),
        id="id",
        time="wave",
        baseline="male",
        covariates="u",
        treatment="a",
        outcome="y",
        event_time="event_at",
        death_time="died_at",
        censor_time="left_at",
        horizon=2,
        kinds={"u": "normal", "y": "normal"},
        accept=["y", "event_at", "died_at", "left_at"],
        **options,
    )
    right = {"a": jc.GLM(TREATMENT), "attendance": jc.GLM(TREATMENT)}
    return fit_glm(cohort, right, **CHAINS)


def mortal_truths(groups=("all",), **options):
    (_, last), ends, causes = mortal(MANY, 1, np.zeros_like, **options)
    truths = {}
    for group in groups:
        own = np.ones(MANY, bool) if group == "all" else last["male"] == group
        truths |= {
            ("mean", "never", 1, group): last["y"][own & last["alive"]].mean(),
            ("survival", "never", 2, group): np.isinf(ends[own]).mean(),
            ("risk", "never", 2, group): (causes[own] == 1).mean(),
        }
    return truths


@pytest.mark.long
def test_risks_and_survivors_means_under_censoring_in_groups_and_with_the_competing_event_removed():
    fit, never = mortal_fit("censoring"), {"never": jc.Set(0)}
    found = by_estimator(fit, never, by="male").rename(index=str, level="group")
    truths = {(*key[:3], str(key[3])): own for key, own in mortal_truths(("all", 0, 1)).items()}
    assert_mended(found, truths, spread=0.8 / np.sqrt(0.4 * FOLLOWERS))
    total = sum(
        found.loc[("corrected", name, "never", 2, "all"), "mean"]
        for name in ("survival", "risk", "competing_risk")
    )
    assert total == pytest.approx(1)
    assert_mended(
        by_estimator(fit, never, competing="removed"),
        mortal_truths(competing=False),
        spread=0.8 / np.sqrt(FOLLOWERS),
    )


def test_dropout_under_truncation():
    found = by_estimator(mortal_fit("dropout", missing="truncate"), {"never": jc.Set(0)})
    assert_mended(found, mortal_truths(), spread=0.8 / np.sqrt(FOLLOWERS))


def point(kind, people, seed, rule=lambda a, u, rng: a):
    """One time point, with a treatment of some kind that curves in u."""
    rng = np.random.default_rng(seed)
    u, noise = np.clip(rng.normal(size=(2, people)), -2.5, [[2.5], [np.inf]]) * [[0.8], [1]]
    index = 0.2 * u + 0.4 * u**2
    chance = norm.cdf(index - 0.3)
    a = {
        "binary": 1.0 * (index - 0.3 + noise > 0),
        "levels": (rng.random(people) < chance) * (1.0 + (rng.random(people) < chance)),
        "stages": np.digitize(index + noise, [-0.6, 0.1, 0.7, 1.4]) * 1.0,
        "zeros": (rng.random(people) < chance) * np.exp(0.3 * index + 0.4 * noise),
        "rounded": np.round(12 * (index + noise)),
    }[kind]
    a = rule(a, u, rng)
    y = np.tanh(a / (12 if kind == "rounded" else 2)) + u**2 + 0.5 * rng.normal(size=people)
    return pd.DataFrame({"u": u, "a": a, "y": y})


def point_fit(table, kind=None, **learners):
    kinds = {"u": "normal", "y": "normal"} | ({"a": kind} if kind else {})
    cohort = jc.Cohort(
        table, baseline="u", treatment="a", outcome="y", kinds=kinds, accept=["a", "y"]
    )
    return fit_glm(cohort, {"a": jc.GLM(TREATMENT), **learners}, **CHAINS)


def doubled_odds(a, u, rng):
    chance = norm.cdf(0.2 * u + 0.4 * u**2 - 0.3)
    return 1.0 * (rng.random(len(a)) < expit(np.log(3 * chance / (1 - chance))))


def at_random(a, history):
    return jnp.where((history.uniform < 0.7) & (history["u"] > -1), 0, a)


REGIMES = {
    "binary": {
        "odds": (jc.OddsShift(3), doubled_odds),
        "own": (
            jc.Custom(at_random),
            lambda a, u, rng: a * ~((rng.random(len(a)) < 0.7) & (u > -1)),
        ),
        "start": (jc.GracePeriod(0, when="u > 0"), lambda a, u, rng: 1.0 * (u > 0)),
    },
    "levels": {
        "middle": (jc.Set(1), lambda a, u, rng: 1 + 0 * a),
        "none": (jc.Set(0), lambda a, u, rng: 0 * a),
    },
    "stages": {
        "cap": (jc.Threshold(upper=3), lambda a, u, rng: np.minimum(a, 3)),
        "down": (jc.Shift(-1, above=0), lambda a, u, rng: a - (a > 0)),
    },
    "zeros": {
        "none": (jc.Set(0), lambda a, u, rng: 0 * a),
        "more": (jc.Scale(1.2), lambda a, u, rng: 1.2 * a),
    },
    "rounded": {
        "spread": (
            jc.Shift(jc.Triangular(-12, -6, 0), above=0),
            lambda a, u, rng: a + (a > 0) * rng.triangular(-12, -6, 0, len(a)),
        )
    },
}


@pytest.mark.parametrize("kind", REGIMES)
@pytest.mark.long
def test_each_kind_of_treatment_and_regime(kind):
    declared = {"levels": "categorical", "stages": "ordinal"}.get(kind)
    found = by_estimator(
        point_fit(point(kind, PEOPLE, 0), declared),
        {n: own for n, (own, _) in REGIMES[kind].items()},
    )
    natural = point(kind, MANY, 1)["y"].mean()
    truths = {
        ("average_effect", name, 0, "all"): point(kind, MANY, 1, rule)["y"].mean() - natural
        for name, (_, rule) in REGIMES[kind].items()
    }
    # Under a quarter have the middle level, and over half follow the other regimes.
    assert_mended(found, truths, spread=1.1 / np.sqrt(0.2 if kind == "levels" else 0.5))


@pytest.mark.long
def test_an_outcome_that_is_missing_at_random_is_weighted_for():
    table = point("binary", PEOPLE, 0)
    table.loc[
        np.random.default_rng(2).random(PEOPLE) < norm.cdf(0.5 * table["u"] ** 2 - 1), "y"
    ] = np.nan
    found = by_estimator(point_fit(table, outcome_seen=jc.GLM(TREATMENT)), {"all": jc.Set(1)})
    rules = {"natural": lambda a, u, rng: a, "all": lambda a, u, rng: 1 + 0 * a}
    truths = {
        ("mean", name, 0, "all"): point("binary", MANY, 1, rule)["y"].mean()
        for name, rule in rules.items()
    }
    assert_mended(found, truths, spread=2)


@pytest.mark.long
def test_a_regime_that_moves_a_mass_to_where_there_is_none_has_no_weights():
    fit, raised = point_fit(point("zeros", PEOPLE, 0)), {"raised": jc.Shift(0.5)}
    assert set(fit.compare(raised, seed=1, progress=False).summary()["estimator"]) == {"plug-in"}
    with pytest.raises(ValueError, match="'raised' has no weights"):
        fit.cross_check(raised, seed=1, progress=False)


@pytest.mark.long
def test_a_summary_of_the_history_and_a_grace_period():
    def lives(people, seed, protocol=False):
        rng, u, a, y, waves = np.random.default_rng(seed), 0, 0, 0, []
        started = np.zeros(people, bool)
        for wave in range(5):
            u = 0.4 * u - 0.3 * a + 0.8 * rng.normal(size=people)
            a = 1.0 * (0.2 * u + 0.5 * u**2 - 0.6 + rng.normal(size=people) > 0)
            a = np.maximum(a, ~started & (wave == 1)) if protocol else a
            started |= a > 0
            y = y + 0.3 * a + u**2 * (wave < 2)
            waves.append({"u": u, "a": a, "y": np.inf})
        waves[-1]["y"] = y + 0.5 * rng.normal(size=people)
        return waves

    roles = {"covariates": "u", "treatment": "a", "outcome": "y", "accept": "y"}
    cohort = jc.Cohort(
        stack(lives(PEOPLE, 0)), id="id", time="wave", kinds={"u": "normal", "y": "normal"}, **roles
    )
    fit = fit_glm(cohort, {"a": jc.GLM(TREATMENT)}, **CHAINS | {"draws": 80})
    truth = lives(MANY, 1, True)[-1]["y"].mean() - lives(MANY, 1)[-1]["y"].mean()
    found = by_estimator(fit, {"grace": jc.GracePeriod(1)})
    assert fit.history == "summary"
    assert_mended(found, {("pcie", "grace", 4, "all"): truth}, spread=2)
