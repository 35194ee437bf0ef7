import jax.numpy as jnp
import numpy as np
import pytest

import jaxcausal as jc

LARGE = jc.datasets.ageing_cohort(seed=0, people=40_000)


def test_the_first_wave_follows_the_published_table():
    first = LARGE.table.query("year == 0")
    means = first.groupby(first["age"] > 52)[
        ["education", "sbp", "dbp", "bmi", "cholesterol", "memory"]
    ].mean()
    published = [[12.6, 124.8, 79.6, 24.3, 52.0, 0.53], [8.5, 147.7, 85.6, 25.7, 60.8, 0.42]]
    np.testing.assert_allclose(means, published, rtol=0.03)


def test_its_shape():
    data = jc.datasets.ageing_cohort(seed=0)
    accounting = data.cohort().accounting()
    assert accounting.index.tolist() == [0, 5, 10, 15]
    assert accounting.loc[0, "measured"] == 800
    assert (accounting.loc[15, ["missed", "dead"]] > 80).all()
    assert (data.table["cholesterol"].notna() == (data.table["year"] <= 5)).all()
    assert data.table.equals(jc.datasets.ageing_cohort(seed=0).table)


def test_the_truth_is_of_the_same_world_and_of_any_regime():
    regimes = {
        "nothing": jc.Shift(0),
        "cap": jc.Threshold(upper=140, start=5),
        "by hand": jc.Custom(
            lambda sbp, history: jnp.minimum(sbp, 140) + 0 * history.lag("memory"), start=5
        ),
    }
    truth = LARGE.truth(regimes, seed=1, people=100_000).query("time == 15")
    truth = truth.pivot(index="regime", columns="estimand", values="truth")
    survived = LARGE.table.query("year == 0")["died_at"].isna().mean()
    assert truth.loc["natural", "survival"] == pytest.approx(survived, abs=0.009)
    assert not truth.loc["nothing", ["pcie", "saie", "survival_difference"]].any()
    assert truth.loc["by hand"].tolist() == truth.loc["cap"].tolist()
    cap = truth.loc["cap"]
    formula = jc.gformula.saie(
        cap["pcie"], cap["survival"], truth.loc["natural", "survival"], cap["gap"], 1
    )
    assert formula == pytest.approx(cap["saie"], rel=0.05)
