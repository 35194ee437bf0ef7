"""Death and censoring."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

WAVES = [0, 5, 10, 15]
FLAG = {"death_time": None, "died": "died"}


def leaving(table, last, **columns):
    """Person 1 has no row after `last`, and is the only one with these values."""
    table = table[(table.id > 1) | (table.year <= last)]
    return table.assign(**{name: table.id.map({1: value}) for name, value in columns.items()})


def flagged(table):
    return table.assign(died=(table.died_at <= table.year + 5) * 1.0)


def padded(table):
    """A row for everyone at every wave, as reshaping a wide table gives."""
    people = table.groupby("id")[table.columns.intersection(["age", "sex", "died_at", "end"])]
    grid = people.first().reset_index().merge(pd.DataFrame({"year": WAVES}), how="cross")
    return grid.merge(table.drop(columns=grid.columns.drop(["id", "year"])), how="left")


@pytest.mark.parametrize(
    ("last", "death", "dead"),
    [
        (5, 7, [0, 0, 1, 1]),
        (5, 10, [0, 0, 1, 1]),
        (5, 10.1, [0, 0, 0, 1]),
        (10, 9.5, [0, 0, 0, 1]),  # measured at the first wave after death
        (10, 10, [0, 0, 0, 1]),
        (15, 14, [0, 0, 0, 0]),
        (0, 0, [0, 1, 1, 1]),
    ],
)
def test_dead_from_the_first_wave_at_or_after_death(table, read, last, death, dead):
    cohort = read(leaving(table, last, died_at=death))
    assert cohort.dead[:, 0].tolist() == dead
    assert not cohort.dead[:, 1:].any()
    assert (cohort.observed == 1).all()


def test_visits_after_death(table, read, refused, at):
    refused(leaving(table, 15, died_at=7), "'died_at'", "person 1 at year 15", "died at 7")
    table = leaving(table, 10, died_at=9.5)
    refused(table, "'died_at'", "person 1 at year 10", waves=WAVES)
    table.loc[at(table, 1, 10), "year"] = 9.4
    assert read(table, waves=WAVES, tolerance=1).dead[:, 0].tolist() == [0, 0, 0, 1]


def test_without_a_death_column_nobody_dies(eventful, read):
    cohort = read(eventful(), death_time=None)
    assert not cohort.mortal
    assert cohort.accounting().missed.tolist() == [0, 1, 4, 5]


def test_death_time_on_the_last_row_only(eventful, read, same):
    table = eventful()
    last = table.died_at.mask(table.id.duplicated(keep="last"))
    same(read(table.assign(died_at=last)), read(table))


@pytest.mark.parametrize("survivors", [0, -99, np.inf])
def test_a_code_for_survival_is_refused(eventful, refused, survivors):
    refused(eventful().fillna({"died_at": survivors}), "'died_at'", "person 3", "empty")


def test_the_end_of_follow_up_is_not_a_time_of_death(eventful, read, refused):
    table = eventful().fillna({"died_at": 16})
    refused(table, "'died_at' has a time for 20 of the 20", "censor_time=")
    assert read(table, accept="died_at").dead[-1].sum() == 2


def test_a_few_suspicious_times_warn(eventful, read):
    table = eventful()
    for death in (table.died_at * 365.25, table.died_at + table.age):
        with pytest.warns(UserWarning, match="'died_at'.*clock of 'year'") as caught:
            read(table.assign(died_at=death))
        assert caught[0].filename.endswith("conftest.py")
    with pytest.warns(UserWarning, match="'end'.*clock of 'year'"):
        read(table.assign(end=5500), censor_time="end")


@pytest.mark.parametrize(
    ("end", "shares", "censored"),
    [
        (7, [1, 1, 0.4, 0], [0, 0, 1, 1]),
        (10, [1, 1, 1, 0], [0, 0, 0, 1]),
        (14, [1, 1, 1, 0.8], [0, 0, 0, 1]),
        (4.8, [1, 1, 0, 0], [0, 0, 1, 1]),  # seen at the nominal year 5
        (np.nan, [1, 1, 1, 1], [0, 0, 0, 0]),
    ],
)
def test_censoring_shares(table, read, end, shares, censored):
    cohort = read(leaving(table, 5, end=end), censor_time="end")
    assert_allclose(cohort.observed[:, 0], shares)
    assert not cohort.dead.any()
    assert cohort.accounting().censored.tolist() == censored
    assert (cohort.accounting().sum(axis=1) == 20).all()


def test_the_dead_are_not_censored(table, read):
    cohort = read(leaving(table, 5, died_at=12, end=0), censor_time="end")
    assert (cohort.observed == 1).all()
    assert cohort.dead[:, 0].tolist() == [0, 0, 0, 1]


def test_a_flag_is_not_a_censoring_time(table, refused):
    refused(table.assign(end=table.id % 2), "'end'", "person 1 at year 10", censor_time="end")


def test_died_is_known_to_the_wave_after_the_last_row(eventful, read, at):
    table = flagged(eventful())
    cohort = read(table, **FLAG)
    assert cohort.dead[:, :3].T.tolist() == [[0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]]
    assert cohort.observed[:, :3].T.tolist() == [[1, 1, 1, 1], [1, 1, 1, 1], [1, 1, 1, 0]]
    table.loc[at(table, 3, 5), "died"] = np.nan
    assert read(table, **FLAG).observed[:, 2].tolist() == [1, 1, 0, 0]


def test_other_codings_of_died_are_refused(eventful, refused, at):
    table = flagged(eventful())
    refused(table.assign(died=table.died + 1), "'died'", "person 1 at year 5", "0 or 1", **FLAG)
    refused(table.assign(died=table.died_at.notna()), "person 1 at year 0", "later row", **FLAG)
    refused(table.assign(died=table.died.replace(0, np.nan)), "'died'", "Write 0", **FLAG)
    table = padded(table)
    table["died"] = at(table, 2, 15)
    refused(table, "'died'", "person 2 at year 15", "death_time=", **FLAG)


@pytest.mark.parametrize("options", [{}, {"waves": WAVES}, {"censor_time": "end"}, FLAG])
@pytest.mark.parametrize("fixed_treatment", [False, True])
def test_rows_that_pad_the_panel_are_no_sign_of_life(
    eventful, read, same, options, fixed_treatment
):
    table = flagged(eventful())
    table["end"] = table.id.map({3: 7})
    full = padded(table)
    if fixed_treatment:
        table["sbp"], full["sbp"] = table.id % 2, full.id % 2
    cohort = read(full, **options)
    same(cohort, read(table, **options))
    assert (cohort.set_aside.reason == "nothing is measured").sum() == 6
    assert cohort.measured.sum() + len(cohort.set_aside) == 80
