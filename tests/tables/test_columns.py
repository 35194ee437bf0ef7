"""Kinds, dtypes, and tables as people keep them."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxcausal as jc

ARROW_FACTOR = pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))
STORAGE = {
    "nullable": lambda t: t.convert_dtypes(),
    "arrow": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "arrow dictionary": lambda t: t.astype({"sex": ARROW_FACTOR}),
    "object": lambda t: t.astype(object).where(t.notna(), None),
    "float32": lambda t: t.astype({"year": "float32", "sbp": "float32"}),
    "decimal": lambda t: t.assign(sbp=t.sbp.map(Decimal)),
    "categorical": lambda t: t.astype(dict.fromkeys(["id", "year", "sex", "smoker"], "category")),
    "unused level": lambda t: t.assign(sex=pd.Categorical(t.sex, ["female", "other", "male"])),
    "1 before 0": lambda t: t.assign(smoker=pd.Categorical(t.smoker, [1.0, 0.0])),
    "bool": lambda t: t.astype({"smoker": bool}),
    "boolean": lambda t: t.astype({"smoker": "boolean"}),
    "arrow bool": lambda t: t.astype({"smoker": bool}).astype({"smoker": "bool[pyarrow]"}),
    "string ids": lambda t: t.assign(id=t.id.map("P{:03}".format)),
    "long ids": lambda t: t.assign(id=t.id + 2**60),
    "blank text": lambda t: t.assign(sex=t.sex.where(t.year == 0, " ")),
    "blank rows": lambda t: pd.read_csv(io.StringIO(t.to_csv(index=False) + ",,,,,,,\n" * 2)),
    "other columns": lambda t: t.assign(note="n/a", ratio=np.inf),
    "multi-index": lambda t: t.set_index(["id", "year"], drop=False),
}


@pytest.mark.parametrize("storage", STORAGE)
def test_storage_does_not_matter(eventful, read, same, storage):
    same(read(STORAGE[storage](eventful())), read(eventful()))


def test_names_with_spaces(eventful, read, same):
    table = eventful().rename(columns={"sbp": "systolic (mm Hg)", "id": "study id"})
    same(read(table, id="study id", treatment="systolic (mm Hg)"), read(eventful()))


@pytest.mark.parametrize(
    ("values", "declared", "kind", "levels", "codes"),
    [
        ([3, 1, 2, 2], None, "ordinal", (), [3, 1, 2, 2]),
        ([3, 1, 2, 2], "positive", "positive", (), [3, 1, 2, 2]),
        ([3, 1, 2, 2], "categorical", "categorical", (1, 2, 3), [2, 0, 1, 1]),
        ([2, 1, 2, 2], None, "binary", (1, 2), [1, 0, 1, 1]),
        ([2, 1, 2, 2], "continuous", "continuous", (), [2, 1, 2, 2]),
        ([1, 0, 1, 1], "categorical", "binary", (0, 1), [1, 0, 1, 1]),
        ([0, 0, 1, 1], "absorbing", "absorbing", (0, 1), [0, 0, 1, 1]),
        (["yes", "no", "no", "no"], None, "binary", ("no", "yes"), [1, 0, 0, 0]),
        (["b", "c", "a", "a"], None, "categorical", ("a", "b", "c"), [1, 2, 0, 0]),
        (["0", "1", "2+", "0"], "categorical", "categorical", ("0", "1", "2+"), [0, 1, 2, 0]),
    ],
)
def test_kinds(table, read, values, declared, kind, levels, codes):
    cohort = read(table.assign(smoker=values * 20), kinds={"smoker": declared} if declared else {})
    assert (cohort.variables[2].kind, cohort.variables[2].levels) == (kind, levels)
    assert cohort.values[2, :, 0].tolist() == codes


def test_a_categorical_keeps_its_order(table, read):
    table["smoker"] = pd.Categorical(["never", "now", "ex", "ex"] * 20, ["never", "ex", "now"])
    assert read(table).variables[2].levels == ("never", "ex", "now")


@pytest.mark.parametrize(
    ("column", "value", "kind", "cause"),
    [
        ("sbp", np.inf, None, "infinite"),
        ("memory", -np.inf, None, "infinite"),
        ("sbp", "1,5", None, "decimal="),
        ("sbp", "n/a", None, "na_values="),
        ("sbp", "<90", None, "mostly numbers"),
        ("sbp", "120", None, "mostly numbers"),
        ("sbp", "refused", "continuous", "not a number"),
        ("sbp", 0, "positive", "not above 0"),
        ("smoker", 9, "binary", "third value"),
        ("sex", "Female", None, "differ only in case"),
        ("sex", "female ", None, "spacing"),
        ("sex", "N/A", None, "missing value"),
        ("sex", "male", None, "same on all"),
        ("sex", b"female", None, "Decode"),
        ("died_at", "alive", None, "not a number"),
        ("died_at", pd.Timestamp("2001-02-03"), None, "dates"),
    ],
)
def test_a_bad_cell_is_located(table, refused, at, column, value, kind, cause):
    table[column] = table[column].astype(object)
    table.loc[at(table, 7, 10), column] = value
    kinds = {column: kind} if kind else {}
    refused(table.infer_objects(), repr(column), "person 7 at year 10", cause, kinds=kinds)


def test_absorbing_cannot_go_back(table, refused):
    refused(table, "'smoker'", "person 1 at year 5", "0 after 1", kinds={"smoker": "absorbing"})


@pytest.mark.parametrize("column", ["year", "smoker"])
@pytest.mark.parametrize(
    "form",
    [
        lambda dates: dates,
        lambda dates: dates.dt.date,
        lambda dates: dates - dates.min(),
        lambda dates: dates.dt.to_period("Y"),
        lambda dates: dates.dt.strftime("%Y-%m-%d"),
        lambda dates: dates.dt.strftime("%d/%m/%Y"),
        lambda dates: dates.dt.strftime("%d%b%Y"),
    ],
)
def test_dates_are_refused(table, refused, column, form):
    table[column] = form(pd.Timestamp("2000-01-01") + pd.to_timedelta(table.year * 365, "D"))
    refused(table, repr(column), "person 1", "dates")


def test_bands_are_levels_and_never_numbers(table, read, refused):
    table["age"] = pd.cut(table.age, [40, 45, 50, 60])
    assert read(table).values[0, 0].tolist() == [0] * 5 + [1] * 5 + [2] * 10
    refused(table, "'age'", "not a number", kinds={"age": "continuous"})
    refused(table.assign(year=pd.cut(table.year, 4)), "'year'", "not a number", baseline=[])


@pytest.mark.parametrize("twin", [7, "007", "7.0", " 7"])
def test_one_id_spelt_two_ways(table, refused, at, twin):
    table["id"] = table.id.astype(str).astype(object).mask(at(table, 7, 10), twin)
    refused(table, "'id'", "row 26", "Spell them one way")


def test_empty_ids_times_columns_and_tables(table, refused, at):
    refused(table.assign(id=table.id.where(table.year == 0)), "'id'", "row 1", "empty")
    refused(table.assign(year=table.year.mask(at(table, 7, 10))), "'year'", "person 7 in row 26")
    refused(table.assign(smoker=None), "'smoker'", "empty in every row")
    refused(table.iloc[:0], "no rows")


def test_columns_that_cannot_be_used(table, read, refused):
    refused(table.set_index("id"), "'id'", "reset_index")
    refused(pd.concat([table, table.sbp], axis=1), "2 columns named 'sbp'")
    refused(table.assign(memory=list("abcd") * 20), "'memory'", "must have a mean")
    many = pd.concat([table, table.assign(id=table.id + 20)])
    refused(many.assign(smoker=[f"note {i}" for i in range(160)]), "'smoker'", "160 levels")
    with pytest.raises(TypeError, match="DataFrame"):
        read(table.to_dict())
    assert issubclass(jc.DataError, ValueError)


def test_a_wide_table_is_refused_with_a_cure_that_works(eventful, read, refused, same):
    table, stubs = eventful().astype({"year": int}), ["smoker", "sbp", "memory"]
    wide = table.pivot(index="id", columns="year", values=stubs)
    wide.columns = [f"{name}_{year}" for name, year in wide.columns]
    wide = wide.join(table.groupby("id")[["age", "sex", "died_at"]].first()).reset_index()
    refused(wide, "'smoker_5'", "wide_to_long")
    same(read(pd.wide_to_long(wide, stubs, "id", "year", sep="_").reset_index()), read(table))
