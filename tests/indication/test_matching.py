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
    with pytest.warns(UserWarning, match="Matching kept these people"):
        jc.Indication("x1", window=5, horizon=5).numpyro_model(matching.followup, treated="on_drug")
    balance = matching.balance.loc["x1"]
    assert balance["treated"] == pytest.approx(x.loc[ever, "x1"].mean())
    assert balance["before"] > 0.4 > 0.2 > abs(balance["after"])
    assert len(matching.plot().axes[0].get_yticklabels()) == 3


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
