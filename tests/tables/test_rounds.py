"""The rounds that `FollowUp.from_visits` finds."""

import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from benchmarks.survival_data import table

PEOPLE = 300


def from_times(times, end, **options):
    """People who enter at different ages, with visits at these times since; NaN where there is none."""
    entry = np.linspace(40, 60, PEOPLE)
    ages = np.c_[entry, entry[:, None] + times]
    visits = pd.DataFrame({"id": np.repeat(range(PEOPLE), ages.shape[1]), "age": ages.ravel()})
    visits = visits.dropna().assign(bmi=lambda rows: 25 + np.sin(rows["age"]))
    people = pd.DataFrame({"id": range(PEOPLE), "left": entry + end, "died": 0})
    roles = {"id": "id", "time": "age", "exit": "left", "event": "died"}
    return jc.FollowUp.from_visits(visits, people, **roles, **options)


@pytest.mark.parametrize("rounds", [[10], [10, 20], [0.5, 1, 2, 5, 10]])
@pytest.mark.parametrize(("jitter", "attending"), [(0, 0.1), (0.05, 0.4), (0.1, 0.9), (0.1, 1)])
def test_each_missed_round_gets_an_empty_row(rounds, jitter, attending):
    rng, spacing = np.random.default_rng(0), np.diff(rounds, prepend=0)
    comes = rng.random((PEOPLE, len(rounds))) < attending
    times = rounds + jitter * spacing * rng.standard_normal(comes.shape).clip(-2, 2)
    followup = from_times(np.where(comes, times, np.nan), 1.5 * rounds[-1])
    assert (np.abs(np.subtract(followup.rounds, rounds)) < 0.05 * spacing).all()
    empty = followup.table["bmi"].isna().to_numpy().reshape(PEOPLE, -1)
    np.testing.assert_array_equal(empty[:, 1:], ~comes)
    assert "rounds at" in repr(followup)


@pytest.mark.parametrize("visits", [1, 3])
def test_irregular_visits_that_leave_values_to_grow_old_need_a_choice(visits):
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.uniform(1, 8, (PEOPLE, visits)), axis=1)
    with pytest.raises(jc.DataError, match=r"show no rounds.*rounds=\[\]"):
        from_times(times, 30)
    assert len(from_times(times, 30, rounds=[]).table) == PEOPLE * (1 + visits)


def test_irregular_visits_that_go_on_to_the_end_are_left_as_they_are():
    times = np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, (PEOPLE, 12)), axis=1)
    followup = from_times(times, times[:, -1] + 0.5)
    assert followup.rounds == ()
    assert followup.table["bmi"].notna().all()


def test_the_protocol_of_pbcseq_is_found():
    rows = table("pbcseq")
    people = rows.groupby("id", as_index=False).last()[["id", "stop", "event"]]
    followup = jc.FollowUp.from_visits(
        rows[["id", "start", "bili"]], people, id="id", time="start", exit="stop", event="event"
    )
    # Visits were due at six months, at a year, and then yearly.
    assert [round(2 * own) / 2 for own in followup.rounds[:11]] == [0.5, *range(1, 11)]


@pytest.mark.parametrize("treated", ["on_drug", "filled"])
def test_a_model_that_refuses_a_missed_round_names_the_cure(treated):
    times = np.where(np.arange(PEOPLE)[:, None] % 3, [1.0, 2.0], [np.nan, 2.0])
    followup = from_times(times, 3)
    on_drug = followup.last & (followup.person % 2 == 0)
    followup.table["filled"] = on_drug
    followup.table["on_drug"] = np.where(followup.table["bmi"].isna(), np.nan, on_drug)
    with pytest.raises(jc.DataError, match=r"missed a round\. Pass it rounds=\[\]"):
        jc.Indication("bmi", window=3, horizon=1).fit(followup, treated=treated, seed=0)
    with pytest.raises(jc.DataError, match=r"missed a round\. Pass it rounds=\[\]"):
        jc.WeibullPH("I(bmi == 25)").fit(followup, seed=0)
