from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jaxcausal as jc


def test_each_treated_person_gets_the_nearest_untreated_one():
    study = jc.datasets.indication_study(
        seed=0, people=900, window=5, horizon=5, fixed=3, varying=0, indicated=0.1
    )
    table = study.table.assign(x2=lambda t: 500 + 40 * t["x2"] + 30 * t["x1"])
    followup = jc.FollowUp(table, id="id", start="start", stop="stop", event="died")
    matching = jc.indication.match(followup, treated="on_drug", on=["x1", "x2", "x3"], seed=0)
    x, ever = (
        table.groupby("id")[["x1", "x2", "x3"]].first(),
        table.groupby("id")["on_drug"].max() == 1,
    )
    distance = cdist(x[ever], x[~ever], "mahalanobis", VI=np.linalg.inv(x.cov(ddof=0)))
    assert matching.pairs["control"].tolist() == x[~ever].index[distance.argmin(axis=1)].tolist()
    np.testing.assert_allclose(matching.pairs["distance"], distance.min(axis=1))
    assert (
        set(matching.followup.table["id"])
        == set(matching.followup.ids)
        == {*matching.pairs["treated"], *matching.pairs["control"]}
    )
    balance = matching.balance.loc["x1"]
    assert balance["treated"] == pytest.approx(x.loc[ever, "x1"].mean())
    assert balance["before"] > 0.4 > 0.2 > abs(balance["after"])
    assert len(matching.plot().axes[0].get_yticklabels()) == 3


def test_a_matched_follow_up_brings_those_left_out_or_is_refused(tmp_path):
    study = jc.datasets.indication_study(
        seed=0, people=200, window=5, horizon=5, fixed=2, varying=0
    )
    model, roles = jc.Indication("x1", window=5, horizon=5), {"treated": "on_drug", "seed": 0}
    jc.indication.match(study.followup(), on="x1", **roles).save(tmp_path / "matching.nc")
    matched = jc.load(tmp_path / "matching.nc").followup
    assert len(matched.ids) < 150
    for followup in matched, matched.keeping(["x1", "on_drug"]):
        assert len(model._timeline(followup, "on_drug").exit) == 200
    assert "x2" not in followup.everyone.table

    old = jc.load(Path(__file__).parents[1] / "saved" / "format1" / "matching-fit.nc").followup
    for followup in old, matched.only(matched.ids.to_numpy() > 9):
        with pytest.raises(jc.DataError, match="Fit the follow-up from before matching"):
            model.fit(followup, **roles)
    matched.table["x1"] *= 2
    with pytest.raises(jc.DataError, match="'x1' was added or changed after matching"):
        model.fit(matched, **roles)


def test_risk_set_matching_recovers_the_effect_of_not_waiting():
    """The frail are treated more, and die more. Nobody is treated after day 1."""
    rng, n = np.random.default_rng(0), 6000
    frail = rng.random(n) < 0.5
    treated, rate = rng.random(n) < 0.1 + 0.3 * frail, np.where(frail, 0.1, 0.02)
    death = 1 + rng.exponential(1 / (rate * np.where(treated, 0.5, 1)))
    first = pd.DataFrame(
        {"id": range(n), "start": 0.0, "stop": 1.0, "died": False, "on": False, "frail": frail}
    )
    table = pd.concat(
        [first, first.assign(start=1.0, stop=np.minimum(death, 20), died=death < 20, on=treated)]
    )
    followup = jc.FollowUp(table, id="id", start="start", stop="stop", event="died")
    effects = jc.indication.risk_set_match(
        followup, treated="on", on="frail", windows=5, horizon=10, seed=0, draws=500
    )
    row, truth = (
        effects.summary().iloc[0],
        np.mean(np.exp(-5 * rate[treated]) - np.exp(-10 * rate[treated])),
    )
    assert abs(row["mean"] - truth) < 3.5 * row["sd"] < truth / 2
