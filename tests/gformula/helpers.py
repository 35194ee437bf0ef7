import numpy as np
import pandas as pd

import jaxcausal as jc
from tests.recovery import assert_recovered

# For an outcome of unit variance, and a regime that moves a dose by half its standard deviation.
SPREADS = {"mean": 1, "pcie": 1, "survival_difference": 0.3}
# No proportion has a larger spread.
SPREADS |= dict.fromkeys(["survival", "risk", "competing_risk", "intervened"], 0.5)


def fit_glm(cohort, learner=None, **options):
    model = jc.GFormula(learner or jc.GLM(), default=jc.GLM())
    settings = {"seed": 0, "draws": 200, "warmup": 50, "chains": 2, "progress": False}
    return model.fit(cohort, **(settings | options))


def compare(fit, regimes, **options):
    """The plug-in, since these tests are of the models and their simulation."""
    return fit.compare(
        regimes, **({"seed": 1, "estimator": "plug-in", "progress": False} | options)
    )


def indexed(effects):
    return effects.summary().set_index(["estimand", "regime", "time", "group"]).sort_index()


def assert_near(effects, expected, *, people, within=3.8, **spreads):
    """Each (estimand, regime, time[, group]) is recovered, about as precisely as `people` allow.

    The standard error that they imply is the estimand's spread over the root of their number. Name
    the spread of an estimand where `SPREADS` does not suit it.
    """
    summary = indexed(effects)
    for key, value in expected.items():
        row, error = summary.loc[(*key, "all")[:4]], (SPREADS | spreads)[key[0]] / np.sqrt(people)
        assert_recovered(row["mean"], row["sd"], value, error, within, name=key)


def stack(waves):
    """A long table from a dict of columns for each wave."""
    frames = [
        pd.DataFrame(columns).rename_axis("id").assign(wave=k) for k, columns in enumerate(waves)
    ]
    return pd.concat(frames).reset_index().replace({np.inf: np.nan})
