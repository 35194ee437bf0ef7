"""Events that need not be fatal, and time beyond the last visit."""

import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc

STROKES = jc.datasets.stroke_cohort(seed=0, people=1500)
PEOPLE = STROKES.table.groupby("id").first()
NO_TIMES = dict.fromkeys(["event_time", "death_time", "censor_time", "horizon"])


def strokes(table, **options):
    return type(STROKES)(table).cohort(**options)


def flags(people=600, waves=3):
    """A table as gfoRmula takes it: Y is empty on the row where D is 1."""
    rng, rows, at_risk = np.random.default_rng(0), [], np.ones(people, bool)
    for t in range(waves):
        d, y = rng.random((2, people)) < 0.1
        columns = {"id": range(people), "t": 2 * t, "A": rng.integers(0, 2, people), "D": d * 1}
        rows.append(pd.DataFrame(columns | {"Y": np.where(d, np.nan, y)})[at_risk])
        at_risk &= ~d & ~y
    return pd.concat(rows, ignore_index=True)


def flagged(table, **options):
    return jc.Cohort(
        table, **{"id": "id", "time": "t", "treatment": "A", "outcome": None} | options
    )


def test_every_event_and_death_is_placed_by_its_time():
    cohort = STROKES.cohort(horizon=[18, 12])
    assert cohort.waves.tolist() == [0, 6, 12, 18]
    assert cohort.visit_waves == 2
    accounting = cohort.accounting()
    first_death = PEOPLE["died_at"].where(PEOPLE["stroke_at"].isna())
    for year in (6, 12, 18):
        assert accounting.loc[year, "event"] == (PEOPLE["stroke_at"] <= year).sum()
        assert accounting.loc[year, "dead"] == (first_death <= year).sum()
        lost = PEOPLE["stroke_at"].isna() & first_death.isna() & (PEOPLE["followed_to"] < year)
        assert accounting.loc[year, "censored"] == lost.sum()
    assert (accounting.iloc[:, :5].sum(axis=1) == len(PEOPLE)).all()


def test_visits_after_the_event_are_set_aside(same):
    table, cohort = STROKES.table, STROKES.cohort()
    after = table["year"] >= table["stroke_at"]
    assert after.sum() > 20
    assert cohort.set_aside.index.tolist() == table.index[after].tolist()
    assert set(cohort.set_aside["reason"]) == {"after the event"}
    same(cohort, strokes(table[~after]))
    same(cohort, strokes(table.sample(frac=1, random_state=0)))


def test_counts_are_out_of_all_that_the_table_holds():
    events, deaths = PEOPLE["stroke_at"].count(), PEOPLE["died_at"].count()
    early = (PEOPLE["stroke_at"] <= 6).sum()
    assert f"{events} of {events} events used;" in repr(STROKES.cohort())
    short = repr(STROKES.cohort(horizon=None))
    assert f"{early} of {events} events used ({events - early} after year 6)" in short
    assert f"of {deaths} deaths used" in short


def test_the_columns_are_described():
    table = STROKES.table.assign(bmi=STROKES.table["bmi"].mask(STROKES.table["id"] % 4 == 0))
    used = table[~(table["year"] >= table["stroke_at"])]
    (line,) = [line for line in repr(strokes(table)).splitlines() if line.split()[0] == "bmi"]
    low, high, missing = used["bmi"].min(), used["bmi"].max(), used["bmi"].isna().mean()
    assert line.split() == f"bmi covariate continuous {low:g} to {high:g} {missing:.1%}".split()


@pytest.mark.parametrize("missing", ["impute", "truncate"])
def test_an_event_before_the_first_wave_excludes_the_person(missing):
    table = STROKES.table.assign(
        stroke_at=STROKES.table["stroke_at"].mask(STROKES.table["id"] < 4, 0)
    )
    cohort = strokes(table, missing=missing)
    assert not cohort.followed[:, :3].any()
    assert "3 at or before the first wave" in repr(cohort)


@pytest.mark.parametrize(
    ("visit", "event", "measured", "dead"),
    [(5.5, 5.8, False, [0, 1, 1]), (6.5, 6.2, False, [0, 0, 1]), (6.5, 6.8, True, [0, 0, 1])],
)
def test_a_dated_visit_counts_only_before_the_event(visit, event, measured, dead):
    table = STROKES.table[STROKES.table["id"] > 1]
    own = table.iloc[[0, 0]].assign(id=1, year=[0, visit], stroke_at=event, died_at=np.nan)
    cohort = strokes(pd.concat([own, table]), waves=[0, 6], tolerance=1)
    assert (cohort.measured[1, 0], cohort.dead[:, 0].tolist()) == (measured, dead)


@pytest.mark.parametrize("roles", [{"event": "Y", "died": "D"}, {"died": "Y", "competing": "D"}])
@pytest.mark.parametrize("other", [np.nan, 0])
def test_flags_at_the_last_wave_add_an_interval(roles, other):
    table = flags()
    cohort = flagged(table.fillna({"Y": other}), **roles)
    assert cohort.waves.tolist() == [0, 2, 4, 6]
    by_wave = table.groupby("t")[["Y", "D"]].sum().cumsum()
    assert (cohort.dead & ~cohort.competing).sum(axis=1).tolist() == [0, *by_wave["Y"]]
    assert (cohort.dead & cohort.competing).sum(axis=1).tolist() == [0, *by_wave["D"]]
    assert (cohort.observed == 1).all()


def test_without_a_flag_at_the_last_wave_there_is_no_further_interval():
    table = flags()
    table.loc[table["t"] == 4, ["Y", "D"]] = 0
    assert flagged(table, event="Y", died="D").waves.tolist() == [0, 2, 4]
    assert flagged(flags(waves=1), event="Y", died="D").waves.tolist() == [0, 1]


@pytest.mark.parametrize("later", [0, np.nan])
def test_rows_after_a_flagged_event_are_set_aside(same, later):
    table = flags()
    extra = table.query("Y == 1 and t < 4").eval("t = t + 2").assign(Y=later, D=1)
    cohort = flagged(pd.concat([table, extra]), event="Y", died="D")
    same(cohort, flagged(table, event="Y", died="D"))
    assert len(cohort.set_aside) == len(extra)


def test_a_status_is_not_a_flag():
    table = STROKES.table.assign(ever=STROKES.table["stroke_at"].notna())
    with pytest.raises(jc.DataError, match=r"'ever'.*ever has it"):
        strokes(table, **NO_TIMES, event="ever")
    onset = np.random.default_rng(0).integers(0, 6, 100)
    table = pd.DataFrame(
        {"id": np.repeat(range(100), 3), "t": [0, 1, 2] * 100, "A": np.arange(300) % 2}
    )
    table["Y"] = table["t"] >= onset[table["id"]]
    with pytest.raises(jc.DataError, match="has had the event by then"):
        flagged(table, event="Y")
    assert flagged(table, event="Y", accept="Y").dead[-1].sum() == np.sum(onset <= 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"horizon": 6}, "not after the last wave"),
        ({"horizon": "18"}, "must be a number"),
        ({"horizon": [12, np.nan]}, "must be a number"),
        ({"horizon": 24}, "Too few people are followed to year 24.*earlier horizon"),
        ({"horizon": 24, "censor_time": None}, "no time after 17.*followed to year 24"),
        ({"horizon": np.arange(7, 18, 0.01)}, "limit is 600"),
        ({"waves": [0, 6, 12, 18], "horizon": None}, "year 12: 0 attended.*horizon="),
        ({"waves": [0], "horizon": None}, "nothing to estimate.*horizon="),
        ({"event": "smoker"}, "event_time or event, not both"),
        ({"death_time": None, "died": "D"}, "recorded alike"),
        ({"competing": "D"}, "Leave out competing="),
        (NO_TIMES | {"died": "D", "horizon": 18}, "horizon needs times"),
    ],
)
def test_requests_that_cannot_be_met(options, words):
    with pytest.raises(ValueError, match=words):
        strokes(STROKES.table.assign(D=0), **options)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ("died_at = died_at * 12", {"horizon": None}, "'died_at'.*of them came.*same units"),
        ("died_at = died_at + age", {"horizon": None}, "'died_at'.*clock of 'year'"),
        ("year = year / 6", {"horizon": None}, "'died_at'.*of them came.*wave's number"),
        ("stroke_at = stroke_at * 12", {}, "'stroke_at'.*after the person's death"),
        (
            "stroke_at = stroke_at * 12",
            {"death_time": None, "censor_time": None},
            "'stroke_at'.*clock",
        ),
        ("followed_to = followed_to * 12", {}, "'followed_to'.*clock of 'year'"),
        (
            "stroke_at = stroke_at.fillna(followed_to)",
            {},
            "'stroke_at' has a time for 1500 of the 1500",
        ),
    ],
)
def test_times_on_another_clock_are_refused(change, options, words):
    deaths_only = {"event_time": None} if change.startswith(("died_at", "year")) else {}
    with pytest.raises(jc.DataError, match=words):
        strokes(STROKES.table.eval(change), **options | deaths_only)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("stroke_at / 12", "no time after 1.*on that clock"),
        ("stroke_at * 0 + 1", "is 1 wherever it is not empty"),
        ("stroke_at.fillna(0).where(id > 100)", "or a code for none"),
        ("stroke_at.fillna(followed_to).where(id > 1)", "has a time for 1499 of the 1500"),
    ],
)
def test_a_column_that_is_not_the_events_time_is_refused(change, words):
    with pytest.raises(jc.DataError, match=words):
        strokes(STROKES.table.eval(f"stroke_at = {change}"), death_time=None, horizon=None)


@pytest.mark.parametrize("into_the_year", [0.5, 1])
def test_times_rounded_to_years_are_judged_alike(into_the_year):
    table = jc.datasets.stroke_cohort(seed=0, people=6000).table
    table[["stroke_at", "died_at"]] = np.floor(table[["stroke_at", "died_at"]]) + into_the_year
    table["followed_to"] = table["died_at"].fillna(table["followed_to"])
    assert strokes(table).waves[-1] == 18
    with pytest.raises(jc.DataError, match="no time after 1"):
        strokes(table, censor_time=None, horizon=24)


def test_a_death_after_follow_up_was_lost_is_not_an_ending(same):
    table = STROKES.table
    lost = (table["id"] % 4 == 0) & (table["died_at"] > 8) & table["stroke_at"].isna()
    table = table.assign(followed_to=table["followed_to"].mask(lost, 7))
    same(strokes(table), strokes(table.assign(died_at=table["died_at"].mask(lost))))
    assert f"of {PEOPLE['died_at'].count()} deaths used" in repr(strokes(table))
    last_seen = table["followed_to"].mask(table["died_at"].notna(), 0)
    with pytest.raises(jc.DataError, match="as it does for most who died"):
        strokes(table.assign(followed_to=last_seen))
    same(strokes(table.assign(followed_to=last_seen), accept="followed_to"), STROKES.cohort())


def test_someone_with_only_baseline_values_is_followed_and_imputed():
    table = STROKES.table.query("year == 0")
    cohort = strokes(table.assign(sbp=table["sbp"].where(table["id"] % 4 > 0)), covariates=[])
    assert cohort.accounting().loc[0, ["measured", "imputed_sbp"]].tolist() == [1500, 375]
    assert "25.0%" in repr(cohort)


def test_an_outcome_carried_onto_padding_is_still_an_event():
    table = flags().fillna({"Y": 0})
    padding = table.query("Y == 1 and t < 4").eval("t = t + 2").assign(A=np.nan, D=np.nan)
    with pytest.raises(jc.DataError, match="event='Y'"):
        flagged(pd.concat([table.query("D == 0"), padding]), outcome="Y")


def test_long_follow_up_in_a_register_is_not_another_clock():
    table = STROKES.table.eval("year = year / 6")
    table["died_at"] = table["died_at"].where(table["died_at"] > 6, table["died_at"] / 6)
    assert strokes(table, event_time=None, horizon=None).dead[-1].sum() > 50


def test_events_known_only_in_attenders_are_refused():
    table = jc.datasets.stroke_cohort(seed=0, people=1500, absent=0.3).table
    left = (table.groupby("id")["year"].transform("max") == 0) & (table["stroke_at"] > 6)
    table = table.assign(stroke_at=table["stroke_at"].mask(left))
    with pytest.raises(
        jc.DataError, match=r"'stroke_at' has 0 events.*after leaving the study known"
    ):
        strokes(table)
    assert strokes(table, accept="stroke_at").visit_waves == 2


@pytest.mark.parametrize("missing", ["impute", "truncate"])
def test_a_survival_tables_event_is_not_an_outcome(missing):
    with pytest.raises(jc.DataError, match=r"'Y' is the outcome.*event='Y'"):
        flagged(flags().fillna({"Y": 0}), outcome="Y", died="D", missing=missing)


def test_a_final_outcome_copied_onto_every_row_is_refused(table, read, refused):
    copied = table.assign(memory=table.groupby("id")["memory"].transform("last"))
    refused(copied, "'memory'", "wide_to_long", "table['memory'].where(table['year'] == 15)")
    final = copied.assign(memory=copied["memory"].where(copied["year"] == 15))
    assert read(final).outcome.waves == (3,)


def test_too_many_waves_are_called_that():
    table = pd.DataFrame(
        {"id": np.repeat(range(2), 601), "t": [*range(601)] * 2, "A": [0, 1] * 601}
    )
    with pytest.raises(jc.DataError, match="has 601 waves, and the limit is 600"):
        flagged(table.assign(Y=0), event="Y")
