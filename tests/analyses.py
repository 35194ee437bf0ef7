"""A small analysis with each model, for the tests of what all of them must do."""

import os
import subprocess
import sys
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpyro import distributions as dist

import jaxcausal as jc
from benchmarks.worlds import REGIMES, WORLDS

QUIET = {"seed": 1, "progress": False}


@contextmanager
def short_chains():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jc.ConvergenceWarning)
        warnings.simplefilter("ignore", jc.PriorWarning)
        warnings.filterwarnings("ignore", "The model misses when")
        yield


def regression_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(80), "$g/<b>": rng.choice(list("abc"), 80)})
    return table.assign(y=np.sin(4 * table["x"]) + rng.normal(0, 0.4, 80))


def trees(**options):
    table = regression_table()
    return jc.SoftBART(trees=3).fit(table.drop(columns="y"), table["y"], **options)


def ask_trees(fit):
    return {"importance": fit.importance(), "dependence": fit.partial_dependence("x", [0.2, 0.7])}


def gformula(**options):
    cohort = replace(WORLDS["linear"], blank=0.1).cohort(0, people=120)
    learners = {
        "score": jc.SoftBART(trees=3),
        "risk": jc.GLM("age + lag(risk) + I(lag(dose) > 0)", pooled=True),
        "survival": jc.WeibullPH("age + dose"),
    }
    return jc.GFormula(learners, default=jc.GLM()).fit(cohort, **options)


def linear(**options):
    return jc.GFormula(jc.GLM()).fit(WORLDS["linear"].cohort(0, 200, "truncate"), **options)


def ask_gformula(fit):
    effects = fit.compare(REGIMES, strata=jc.Strata(gap=0.1), by="male", people=512, **QUIET)
    return {"effects": effects, "positivity": effects.positivity(), "imputed": fit.imputed()}


def weibull(**options):
    followup = jc.datasets.subcohort_study(seed=0, people=150).followup(range(80))
    priors = {"smoker": dist.Normal(0.4, 0.5), "shape": jc.Triangular(2, 6, 12)}
    return jc.WeibullPH("bmi + smoker", priors=priors).fit(followup, **options)


def ask_weibull(fit):
    return {
        "curve": fit.survival({"bmi": 25, "smoker": 1}, times=[60, 70]),
        "process": fit.process(),
        "imputed": fit.imputed(),
        "selection": fit.select(10, horizon=10, **QUIET),
    }


def records():
    sizes = {"window": 6, "horizon": 6, "fixed": 1, "varying": 1}
    return jc.datasets.indication_study(seed=0, people=150, **sizes).followup()


STEADY = {"trend": False, "baseline": "weibull", "spell": False}
"""A model of indication that compiles quickly."""


def indication(**options):
    priors = {"assignment[Intercept]": dist.Normal(0.0, 1.0)}
    model = jc.Indication("x1 + z1", window=6, horizon=6, priors=priors, **STEADY)
    return model.fit(records(), treated="on_drug", **options)


def ask_indication(fit):
    return {"effects": fit.effects([3, 6], seed=1)}


MODELS = {
    "trees": (trees, ask_trees),
    "gformula": (gformula, ask_gformula),
    "linear": (linear, ask_gformula),
    "weibull": (weibull, ask_weibull),
    "indication": (indication, ask_indication),
}


def analyse(name, **options):
    """The fit, and the answers to some questions."""
    with short_chains():
        return answers(name, MODELS[name][0](**(QUIET | options)))


def answers(name, fit):
    with short_chains():
        return {"fit": fit} | MODELS[name][1](fit)


def run_python(code, *arguments, environment=(), **options):
    """Start another Python process, in the project's folder."""
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | dict(environment),
        **options,
    )


def assert_same(result, other):
    pd.testing.assert_frame_equal(result.summary(), other.summary(), check_exact=True)
    assert repr(result) == repr(other)
