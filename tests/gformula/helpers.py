import numpy as np
import pandas as pd

import jaxcausal as jc


def fit_glm(cohort, learner=None, **options):
    model = jc.GFormula(learner or jc.GLM(), default=jc.GLM())
    settings = {"seed": 0, "draws": 200, "warmup": 50, "chains": 2, "progress": False}
    return model.fit(cohort, **(settings | options))


def compare(fit, regimes, **options):
    return fit.compare(regimes, **({"seed": 1, "progress": False} | options))


def indexed(effects):
    return effects.summary().set_index(["estimand", "regime", "time", "group"]).sort_index()


def assert_near(effects, expected, within=3.8):
    """Each (estimand, regime, time[, group]) is within some posterior standard deviations."""
    summary = indexed(effects)
    for key, value in expected.items():
        row = summary.loc[(*key, "all")[:4]]
        assert abs(row["mean"] - value) <= within * row["sd"], (key, value, row["mean"], row["sd"])


def stack(waves):
    """A long table from a dict of columns for each wave."""
    frames = [
        pd.DataFrame(columns).rename_axis("id").assign(wave=k) for k, columns in enumerate(waves)
    ]
    return pd.concat(frames).reset_index().replace({np.inf: np.nan})
