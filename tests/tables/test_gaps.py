"""What `missing="impute"` keeps, and what it counts as a gap."""

import numpy as np
import pytest

import jaxcausal as jc
from benchmarks.worlds import WORLDS


@pytest.fixture
def impute(read):
    return lambda table, **options: read(table, missing="impute", **options)


def test_every_row_is_used_and_every_gap_is_counted(eventful, impute):
    cohort = impute(eventful())
    assert cohort.set_aside.empty
    assert cohort.accounting().to_dict("list") == {
        "measured": [20, 19, 18, 17],
        "missed": [0, 1, 1, 1],
        "dead": [0, 0, 1, 2],
        "censored": [0, 0, 0, 0],
        "imputed_smoker": [0, 1, 1, 1],
        "imputed_sbp": [0, 1, 2, 1],
        "imputed_memory": [0, 1, 1, 1],
    }
    assert "74 rows used and 0 set aside; 2 of 2 deaths used" in repr(cohort)


def test_nothing_is_imputed_after_censoring_or_where_nobody_is_measured(table, impute, at):
    table["end"] = table["id"].map({1: 12.0})
    table.loc[table["year"] == 5, "smoker"] = np.nan
    accounting = impute(table[~at(table, 1, 5, 10, 15)], censor_time="end").accounting()
    assert accounting["imputed_sbp"].tolist() == [0, 1, 1, 0]
    assert accounting["imputed_smoker"].tolist() == [0, 0, 1, 0]


def test_a_late_entrant_keeps_their_baseline_and_an_empty_one_is_a_gap(table, impute, at):
    table.loc[at(table, 2), "age"] = np.nan
    cohort = impute(table[~at(table, 1, 0)])
    assert cohort.set_aside.empty
    assert cohort.values[0, 0, 0] == 41
    first = cohort.accounting().iloc[0]
    assert (first["missed"], first["imputed_age"], first["imputed_sbp"]) == (1, 1, 1)


def test_a_treatment_that_never_changes_may_be_on_any_row(table, impute, at, same):
    table["sbp"] = table["id"] % 2
    same(impute(table.assign(sbp=table["sbp"].mask(at(table, 3, 0)))), impute(table))


def test_a_first_row_with_only_such_a_treatment_is_a_visit(table, impute, at):
    table["sbp"] = table["id"] % 2
    table.loc[at(table, 3, 0), ["smoker", "memory"]] = np.nan
    assert impute(table).measured[0].all()


def test_too_few_people_or_values_are_refused(table, refused):
    few = table[(table["year"] < 15) | (table["id"] < 10)]
    refused(few, "year 15: 9 attended", "waves=", missing="impute")
    stray = table.assign(memory=table["memory"].where((table["year"] > 0) | (table["id"] < 3)))
    refused(stray, "year 0: 'memory' has 2 values", missing="impute")


def test_dropouts_who_never_die_are_refused(impute):
    table = WORLDS["linear"].table(0, 3000).rename(columns={"wave": "year"})
    roles = {"baseline": "age", "covariates": "risk", "treatment": "dose", "outcome": "score"}
    impute(table, **roles)
    soon = table["died_at"] < table.groupby("id")["year"].transform("max") + 1
    with pytest.raises(jc.DataError, match=r"'died_at' has 0 deaths.*known\?.*censor_time="):
        impute(table.assign(died_at=table["died_at"].where(soon)), **roles)
