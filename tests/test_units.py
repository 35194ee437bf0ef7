"""A huge offset, or a tiny or huge unit, changes no answer."""

import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from tests.analyses import QUIET, regression_table, short_chains

UNITS = [(1e9, 1.0), (0.0, 1e-20), (0.0, 1e20)]
SHORT = QUIET | {"draws": 100, "warmup": 100, "chains": 2}


def assert_agree(found, clean):
    """Two summaries have the same means, within Monte Carlo error, and like spreads."""
    error = np.hypot(found["mcse"], clean["mcse"])
    assert (np.abs(found["mean"] - clean["mean"]) < 5 * error).all(), (found, clean)
    np.testing.assert_allclose(np.log(found["sd"] / clean["sd"]), 0, atol=np.log(2))


@pytest.mark.slow
def test_soft_trees():
    table = regression_table()

    def fitted(offset, unit):
        moved = offset + unit * table[["x", "y"]]
        with short_chains():
            fit = jc.SoftBART(trees=3).fit(moved[["x"]], moved["y"], **SHORT)
        means = (fit.predict(moved[:5]) - offset) / unit
        return means, fit.summary().loc["noise", ["mean", "mcse"]].to_numpy(float) / unit

    means, noise = fitted(0.0, 1.0)
    for offset, unit in UNITS:
        found, spread = fitted(offset, unit)
        np.testing.assert_allclose(found.mean(axis=(0, 1)), means.mean(axis=(0, 1)), atol=0.1)
        np.testing.assert_allclose(np.log(found.std() / means.std()), 0, atol=0.2)
        assert abs(spread[0] - noise[0]) < 5 * np.hypot(spread[1], noise[1])


def test_a_forest_refuses_a_response_that_single_precision_cannot_hold():
    table = regression_table()
    forest = jc.trees.Forest(table[["x"]], table["y"] + 1e9, jc.SoftBART(trees=3))
    with pytest.raises(jc.DataError, match="enable_x64"):
        forest.observe()


def slopes(fit, name, unit):
    summary = fit.summary()
    rows = summary.loc[summary.index.str.contains(name), ["mean", "sd", "mcse"]]
    assert len(rows)
    return rows * unit


@pytest.mark.slow
def test_a_hazard():
    rng = np.random.default_rng(0)
    bmi = rng.normal(27, 4, 300)
    stop = rng.exponential(np.exp(-0.075 * (bmi - 27)))
    table = pd.DataFrame({"id": range(300), "bmi": bmi, "stop": stop, "died": 1})

    def fitted(offset, unit):
        moved = table.assign(bmi=offset + unit * bmi, stop=unit * stop)
        followup = jc.FollowUp(moved, id="id", stop="stop", event="died")
        with short_chains():
            fit = jc.WeibullPH("bmi").fit(followup, **SHORT)
        curve = fit.survival({"bmi": offset + unit * 30}, times=[unit]).summary()
        return pd.concat([slopes(fit, "bmi", unit), curve], ignore_index=True)

    clean = fitted(0.0, 1.0)
    for offset, unit in UNITS:
        assert_agree(fitted(offset, unit), clean)


@pytest.mark.slow
def test_the_time_of_indication():
    sizes = {"window": 6, "horizon": 6, "fixed": 1, "varying": 1}
    table = jc.datasets.indication_study(seed=0, people=150, **sizes).table

    def fitted(offset, unit):
        moved = table.assign(
            x1=offset + unit * table["x1"], start=unit * table["start"], stop=unit * table["stop"]
        )
        followup = jc.FollowUp(moved, id="id", start="start", stop="stop", event="died")
        model = jc.Indication("x1 + z1", window=6 * unit, horizon=6 * unit, step=unit)
        with short_chains():
            return slopes(model.fit(followup, treated="on_drug", **SHORT), "x1", unit)

    clean = fitted(0.0, 1.0)
    for offset, unit in UNITS:
        assert_agree(fitted(offset, unit), clean)
