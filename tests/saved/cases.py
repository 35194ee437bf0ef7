"""Small fits of many kinds to simulated data, and questions to put to each.

All but `events`, `shapes`, `splines` and `trial` also run on the version that wrote format 1.
"""

import datetime
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions as dist

import jaxcausal as jc
from jaxcausal.learners import Gaussian

QUIET = {"seed": 1, "progress": False}
TINY = {"draws": 4, "warmup": 30, "chains": 1, **QUIET}
PEOPLE = 120


def visits(waves=3, *, blank=0.0, skipped=0.0):
    """A row per person and wave attended. Some die, some of another cause, and some are censored."""
    rng = np.random.default_rng(0)
    ends, fate = rng.uniform(0.1, 2 * waves, PEOPLE).round(2), rng.random(PEOPLE)
    people = pd.DataFrame(
        {
            "id": np.arange(PEOPLE),
            "age": rng.normal(size=PEOPLE).round(2),
            "region": rng.choice(["north", "south", "west"], PEOPLE),
            "weight": rng.uniform(0.5, 2, PEOPLE).round(1),
            "end": ends,
            "died_at": np.where(fate < 0.7, ends, np.nan),
            "censored_at": np.where(fate < 0.7, np.nan, ends),
            "other_cause": (fate < 0.25).astype(int),
            "onset": rng.integers(0, 2 * waves, PEOPLE),
        }
    )
    table = people.merge(pd.DataFrame({"wave": range(waves)}), how="cross")
    noise, later = rng.normal(size=(3, len(table))), table["wave"] > 0
    table["risk"] = 0.4 * table["age"] + noise[0]
    table["dose"] = 0.5 * table["risk"] + noise[1]
    table["score"] = noise[2] - 0.4 * table["dose"] - 0.3 * table["risk"]
    table["cost"] = np.exp(0.3 * table["risk"])
    table["drug"] = rng.choice(["no", "yes"], len(table))
    table["mood"] = rng.choice(["fair", "good", "poor"], len(table))
    table["ill"] = (table["onset"] <= table["wave"]).astype(int)
    table["died"] = (table["died_at"] <= table["wave"] + 1).astype(int)
    for name in "risk", "score":
        table[name] = table[name].mask(rng.random(len(table)) < blank)
    comes = ~later | (rng.random(len(table)) >= skipped)
    return table[(table["wave"] < table["end"]) & comes]


def cohort(table, **options):
    roles = {"baseline": "age", "covariates": "risk", "treatment": "dose", "outcome": "score"}
    return jc.Cohort(table, **({"id": "id", "time": "wave"} | roles | options))


def gformula(data, learners=(), **options):
    return jc.GFormula(dict(learners), default=jc.GLM()).fit(data, thin=1, **(TINY | options))


def regression(x):
    slopes = numpyro.sample("slopes", dist.Normal(0, 1).expand([x.shape[1]]))
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    return dist.Normal(numpyro.sample("level", dist.Normal(0, 3)) + x @ slopes, noise)


@dataclass(frozen=True)
class OnlyAMean:
    """y ~ Normal(mean, 1), with a flat prior."""

    def model(self, family):
        return self

    def init(self, data, columns):
        return {"mean": np.float32(0)}

    def step(self, key, state, data, settled):
        rows = data.weight.sum()
        return {"mean": data.weight @ data.y / rows + jax.random.normal(key) / jnp.sqrt(rows)}

    def draw(self, state):
        return state

    def conditional(self, draw, x):
        return Gaussian(jnp.full(x.values.shape[1], draw["mean"]), jnp.float32(1))


OWN = {"score": jc.NumPyroLearner(regression, "dose + risk"), "risk": OnlyAMean()}
"""The learners of the case `own`, which must be given again on loading."""


def gaps():
    table = visits(blank=0.1, skipped=0.2)
    data = cohort(table, death_time="died_at", censor_time="censored_at", weights="weight")
    return gformula(data, chains=2)


def flagged():
    """Truncation, a death after the last wave, two treatments, text, and odd ids and names."""
    table = visits(blank=0.05).rename(columns={"age": "age / 10", "wave": ("visit", 1), "cost": 7})
    table["id"] = [datetime.date(1950, 1, 1) + datetime.timedelta(int(k)) for k in table["id"]]
    data = cohort(
        table.set_axis([f"row {k}" for k in table.index]),
        time=("visit", 1),
        baseline=["age / 10", "region"],
        covariates=["risk", "mood", "ill", 7],
        treatment=["drug", "dose"],
        kinds={"ill": "absorbing", 7: "positive"},
        died="died",
        missing="truncate",
    )
    return gformula(data, {"mood": jc.GLM("region + lag(mood) + I(lag(drug) == 'yes')")})


def competing():
    ends = {"death_time": "died_at", "censor_time": "censored_at", "competing": "other_cause"}
    learners = {
        "survival": jc.GLM("age + dose"),
        "competing": jc.GLM("age + wave", pooled=True, link="logit"),
        "risk": jc.GLM("age + running_mean(lag(risk)) + lag(dose):age", pooled=True),
    }
    return gformula(cohort(visits(), outcome=None, **ends), learners)


def hazard():
    data = cohort(visits(), death_time="died_at", censor_time="censored_at")
    return gformula(data, {"survival": jc.WeibullPH("age + dose")})


def events():
    """A first event that death competes with, a horizon, and values far from 0."""
    table = visits(2)
    table["risk"] += 1e9
    table["stroke_at"] = table["died_at"].where(table["other_cause"] == 0)
    table["died_at"] = table["died_at"].where(table["other_cause"] == 1)
    ends = {"event_time": "stroke_at", "death_time": "died_at", "censor_time": "censored_at"}
    data = cohort(table, **ends, horizon=2, baseline=["age", "region"])
    learners = {"survival": jc.WeibullPH("age + dose"), "score": jc.SoftBART(trees=2)}
    return gformula(data, learners)


def shapes():
    """A dose with zeros and a count, with gaps."""
    table = visits(2, blank=0.1)
    table["dose"], table["risk"] = (
        np.exp(table["dose"]) * (table["dose"] > 0),
        table["risk"].abs() // 0.3,
    )
    return gformula(cohort(table, accept="dose"), {"risk": jc.GLM("age + lag(dose)")})


def ask_shapes(fit):
    effects = fit.compare({"cap": jc.Threshold(upper=2)}, people=512, **QUIET)
    return {"effects": effects, "check": fit.check(people=512, **QUIET)}


def trial():
    """A summarised history with gaps, known rules, an order, and rows before time zero."""
    table = jc.datasets.clinic_records(seed=0, people=PEOPLE, months=5).table
    table.loc[table.index % 13 == 4, ["visit", "cd4"]] = np.nan
    rules = {"cd4": jc.Unchanged(when="visit == 0"), "visit": jc.FixedAt(1, when="month == -2")}
    return gformula(jc.datasets.ClinicRecords(table, 5).cohort(rules=rules))


def ask_trial(fit):
    def start_below(count):
        return jc.GracePeriod(1, when=f"cd4 < {count}", stay=True, before="natural")

    options = {"competing": "removed", "people": 512, **QUIET}
    return {"curve": fit.dose_response(start_below, [400, 450], **options)}


def long():
    learners = dict.fromkeys(["score", "survival"], jc.SoftBART(trees=2))
    return gformula(cohort(visits(6), death_time="died_at"), learners)


def own():
    return gformula(cohort(visits(2)), OWN)


def trimmed():
    return gformula(cohort(visits(2))).trim(above=1.0, **QUIET)


def pooled():
    table = visits()
    table["risk"] = table["risk"].where(table["wave"] < 2)
    fit = gformula(cohort(table, death_time="died_at", missing="truncate"))
    return fit.impute_forward("risk", imputations=2, **QUIET)


def ask_effects(fit, **options):
    regimes = {"shift": jc.Shift(-1, above=0)}
    if len(getattr(fit, "fits", [fit])[0].cohort.treatments) > 1:
        regimes = {"shift": {"dose": regimes["shift"]}}
    return {"effects": fit.compare(regimes, people=512, **options, **QUIET)}


def ask_events(fit):
    estimators = fit.cross_check({"shift": jc.Shift(-0.3)}, people=512, **QUIET)
    return ask_effects(fit) | {"coefficients": fit.coefficients("dose"), "estimators": estimators}


def ask_gaps(fit):
    effects = ask_effects(fit, strata=jc.Strata(gap=0.1), dropout_shift=-0.3)["effects"]
    return {
        "effects": effects,
        "grid": effects.saie_grid(gap=[0, 1]),
        "side": jc.side_by_side({"main": effects}),
        "imputed": fit.imputed(),
        "check": fit.check(people=512, **QUIET),
    }


def ask_groups(fit):
    effects = ask_effects(fit, by="region")["effects"]
    return {"effects": effects, "groups": effects.between_groups()}


def trees(**settings):
    table = visits(1).rename(columns={"age": ("age", 0)})
    y = table["drug"] if settings.get("family") == "probit" else table["score"]
    x = table[[("age", 0), "risk", "region"]]
    return jc.SoftBART(trees=2, **settings).fit(x, y, lags=[0, 1, 0], **TINY)


def ask_trees(fit):
    return {"importance": fit.importance(), "dependence": fit.partial_dependence("region")}


def weibull(formula, measured=None, **settings):
    followup = jc.datasets.subcohort_study(seed=0, people=150).followup(measured)
    return jc.WeibullPH(formula, **settings).fit(followup, **(TINY | {"warmup": 60}))


def ask_weibull(fit):
    cost = pd.Series(1.0 + np.arange(len(fit.followup.ids)) % 3, fit.followup.ids)
    return {
        "curve": fit.survival({"bmi": 25, "smoker": 1}, times=[60, 70]),
        "imputed": fit.imputed(),
        "process": fit.process(),
        "selection": fit.select(cost=cost, budget=12, horizon=10, **QUIET),
    }


def splines():
    """A hazard with strata and splines, uneven visits, and missing values of every kind."""
    table = visits(blank=0.1, skipped=0.3)
    following = table.groupby("id")["wave"].shift(-1)
    table["stop"] = following.fillna(table["end"])
    table["event"] = following.isna() & table["died_at"].notna()
    table["age"] = table["age"].mask(table["id"] % 10 == 0)
    table["mood"] = table["mood"].mask(table["risk"].isna())
    followup = jc.FollowUp(table, id="id", start="wave", stop="stop", event="event")
    formula = 'ns(age, 2) + time_varying(risk, 1) + C(mood, ref="good") + strata(region)'
    return jc.WeibullPH(formula, process={"risk": "poly(lag(risk), 2)"}).fit(followup, **TINY)


def ask_splines(fit):
    regimes = {"poor": {"mood": "poor"}, "old": {"age": 1.5}}
    return {
        "standardised": fit.standardise(regimes, times=[1, 3], seed=1),
        "ratios": fit.time_varying(times=[1, 3]),
        "check": fit.check(),
    }


def records():
    sizes = {"window": 6, "horizon": 6, "fixed": 1, "varying": 1}
    return jc.datasets.indication_study(seed=0, people=150, **sizes).followup()


def indication(**settings):
    model = jc.Indication("x1 + z1", window=6, horizon=6, assignment="x1", **settings)
    return model.fit(records(), treated="on_drug", **TINY)


def ask_indication(fit):
    return {"effects": fit.effects([3, 6], **QUIET), "chance": fit.treatment_probability()}


def matching():
    return jc.indication.match(records(), treated="on_drug", on="x1", seed=0)


def risk_sets():
    settings = {"on": "x1", "windows": 6, "horizon": 6, "seed": 0, "draws": 8}
    return jc.indication.risk_set_match(records(), treated="on_drug", **settings)


_POSITIVE = dist.TransformedDistribution(dist.Normal(1.5, 1), dist.transforms.ExpTransform())
_PRIORS = {"smoker": 0.4, "shape": _POSITIVE, "scale": dist.TruncatedNormal(80, 20, low=0)}

CASES = {
    "matching": (matching, lambda result: {}),
    "risksets": (risk_sets, lambda result: {}),
    "gaps": (gaps, ask_gaps),
    "paper": (partial(weibull, "bmi + smoker", priors="paper"), ask_weibull),
    "kalman": (
        partial(indication, trend=True, method="kalman", outcome="separate", priors={"rho": 0.5}),
        ask_indication,
    ),
    "probit": (partial(trees, family="probit", soft=False, split_prior="dart"), ask_trees),
    "own": (own, ask_effects),
    "flagged": (flagged, ask_groups),
    "competing": (competing, ask_effects),
    "hazard": (hazard, ask_effects),
    "events": (events, ask_events),
    "shapes": (shapes, ask_shapes),
    "pooled": (pooled, ask_effects),
    "trimmed": (trimmed, ask_effects),
    "process": (
        partial(
            weibull,
            "log(bmi) * smoker",
            range(80),
            priors=_PRIORS,
            process={"bmi": "log(lag(bmi)) + lag(smoker)"},
        ),
        ask_weibull,
    ),
    "splines": (splines, ask_splines),
    "trial": (trial, ask_trial),
    "long": (long, ask_effects),
    "flexible": (partial(indication, after="z1", step=0.5), ask_indication),
    "joint": (partial(indication, hazard="z1", step=0.5, trend=True), ask_indication),
}
