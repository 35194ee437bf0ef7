"""Tables as spreadsheets and statistics packages save them: read alike, or refused with a cure."""

import io

import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from jaxcausal.indication.model.timeline import Timeline
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.trees.inference.training import Training

AGEING = jc.datasets.ageing_cohort(seed=0, people=120).table
ROUNDS = jc.datasets.subcohort_study(seed=0, people=120).followup(range(60)).table.round(3)
RECORDS = jc.datasets.indication_study(seed=0, people=120, window=6, horizon=6, fixed=1, varying=1)


def cohort(table):
    names = {"id": "id", "time": "year", "treatment": "sbp", "outcome": "memory"}
    found = jc.Cohort(
        table,
        **names,
        baseline=["age", "sex"],
        covariates=["smoker", "cholesterol"],
        death_time="died_at",
    )
    return found.values, found.dead, found.lived, found.waves


def hazard(table):
    followup = jc.FollowUp(table, id="id", start="entry_age", stop="exit_age", event="died")
    return Covariates.of(followup, "bmi + smoker").observed, *followup.content[1:]


def records(table):
    followup = jc.FollowUp(table, id="id", start="start", stop="stop", event="died")
    return Timeline.of(followup, "on_drug").treated_at, *followup.content[1:]


def regression(table):
    training = Training.of(table.drop(columns="memory"), table["memory"], "gaussian", None)
    return training.table, training.y


TABLES = {
    cohort: (AGEING, ["year", "died_at"], "smoker"),
    hazard: (ROUNDS, ["entry_age", "exit_age"], "smoker"),
    records: (RECORDS.table.round(3), ["start", "stop"], "on_drug"),
    regression: (AGEING[["year", "sex", "smoker", "sbp", "memory"]], ["year"], "smoker"),
}


def dates(form):
    def write(table, times, flag):
        days = {name: pd.to_timedelta(table[name] * 365, "D") for name in times}
        shown = {name: (pd.Timestamp("1950") + own).dt.strftime(form) for name, own in days.items()}
        return table.assign(**shown).to_csv(index=False)

    return write


def words(no, yes):
    return lambda table, times, flag: table.assign(
        **{flag: table[flag].map({0: no, 1: yes})}
    ).to_csv(index=False)


def with_blank_rows(table, *_):
    lines, blank = table.to_csv(index=False).splitlines(), "," * (table.shape[1] - 1)
    return "\r\n".join([*lines[:9], blank, "", *lines[9:], blank, blank])


def with_stray_spaces(table, times, flag):
    text = table.select_dtypes(exclude="number").columns
    spaced = {name: table[name].mask(table.index % 7 == 0, table[name] + " ") for name in text}
    return table.assign(**spaced).to_csv(index=False)


def wide(table, times, flag):
    if "id" not in table:
        pytest.skip("a regression's table has no people to spread")
    spread = table.assign(visit=table.groupby("id").cumcount()).pivot(index="id", columns="visit")
    return spread.set_axis([f"{name}_{k}" for name, k in spread.columns], axis=1).to_csv()


STYLES = {
    "decimal commas": lambda table, *_: table.to_csv(index=False, decimal=","),
    "semicolons": lambda table, *_: table.to_csv(index=False, sep=";"),
    "NA": lambda table, *_: table.to_csv(index=False, na_rep="NA"),
    "full stops": lambda table, *_: table.to_csv(index=False, na_rep="."),
    "spaces for empty": lambda table, *_: table.to_csv(index=False, na_rep=" "),
    "spaces after commas": lambda table, *_: table.to_csv(index=False).replace(",", ", "),
    "ISO dates": dates("%Y-%m-%d"),
    "European dates": dates("%d.%m.%Y"),
    "SAS dates": dates("%d%b%Y"),
    "Excel dates": dates("%d-%b-%y"),
    "yes and no": words("no", "yes"),
    "ja and nein": words("nein", "ja"),
    "TRUE and FALSE": words("FALSE", "TRUE"),
    "blank rows": with_blank_rows,
    "stray spaces": with_stray_spaces,
    "wide": wide,
}
CURES = r"decimal=|sep=|na_values=|Recode|into numbers|wide_to_long|strip|Spell|drop the row"


@pytest.mark.parametrize("read", TABLES, ids=lambda read: read.__name__)
@pytest.mark.parametrize("style", STYLES)
def test_a_saved_table_gives_the_same_arrays_or_an_error_with_the_cure(read, style):
    table = TABLES[read][0]
    saved = pd.read_csv(io.StringIO(STYLES[style](*TABLES[read])))
    if read is regression and "memory" not in saved:
        pytest.skip("pandas itself says that the response's column is missing")
    try:
        found = read(saved)
    except jc.DataError as error:
        assert pd.Series([str(error)]).str.contains(CURES).all(), error  # noqa: PT017
    else:
        for own, clean in zip(found, read(table), strict=True):
            np.testing.assert_allclose(own, clean)


@pytest.mark.parametrize("levels", [["Yes", "No"], ["ja", "nein"], ["active", "placebo"]])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_word_for_no_counts_as_0_whatever_the_labels_order(levels, dtype):
    smoker = pd.Categorical.from_codes(1 - AGEING["smoker"], levels).astype(dtype)
    np.testing.assert_array_equal(cohort(AGEING.assign(smoker=smoker))[0], cohort(AGEING)[0])


@pytest.mark.parametrize("mark", ["#NULL!", "#DIV/0!", ".a", "..", "--", "–", "n.a.", "NaT", "-99"])
def test_a_mark_for_missing_is_not_a_third_level(mark):
    smoker = AGEING["smoker"].map({0: "No", 1: "Yes"}).mask(AGEING.index == 3, mark)
    with pytest.raises(jc.DataError, match="looks like a missing value"):
        cohort(AGEING.assign(smoker=smoker))


@pytest.mark.parametrize("form", ["${},000", "{},50 €", "19{}-01", "Jan-{}", "3 March 19{}"])
def test_money_and_dates_are_not_categories(form):
    with pytest.raises(jc.DataError, match=CURES):
        cohort(AGEING.assign(age=AGEING["age"].astype(int).map(form.format)))


def test_a_files_row_numbers_title_or_byte_order_mark_is_named():
    with pytest.raises(jc.DataError, match="index_col=0"):
        regression(pd.read_csv(io.StringIO(TABLES[regression][0].to_csv())))
    text = AGEING.to_csv(index=False)
    with pytest.raises(jc.DataError, match="skiprows="):
        cohort(pd.read_csv(io.StringIO("Our study" + "," * 12 + "\n" + text)))
    with pytest.raises(jc.DataError, match="utf-8-sig"):
        cohort(pd.read_csv(io.BytesIO(text.encode("utf-8-sig")), encoding="latin-1"))
