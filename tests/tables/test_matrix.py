"""The predictors and response of a single regression."""

import numpy as np
import pandas as pd
import pytest

from jaxcausal import DataError
from jaxcausal.tables.matrix import Schema, as_frame, read_response

COLUMNS = [[1, 2, 4], [1, 0, 1], [0, 1, 0], [0, 0, 1], [1, 0, 0]]


@pytest.fixture
def x():
    columns = {"dose mg": [1.0, 2, 4], "sex": ["m", "f", "m"], "site": ["c", "a", "b"]}
    return pd.DataFrame(columns, index=[10, 20, 30])


def test_factors_become_indicators(x):
    schema = Schema.of(x)
    assert schema.variable.tolist() == [0, 1, 2, 2, 2]
    assert schema.read(x).tolist() == COLUMNS


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.iloc[:, ::-1].assign(extra=np.nan),
        lambda x: x.to_numpy(),
        lambda x: x.convert_dtypes(dtype_backend="pyarrow"),
        lambda x: x.assign(site=pd.Categorical(x.site, ["z", "c", "b", "a"])),
    ],
)
def test_new_data_are_coded_as_the_training_data(x, form):
    assert Schema.of(x).read(form(x)).tolist() == COLUMNS
    assert Schema.of(x).read(form(x.iloc[:1])).tolist() == [[1], [1], [0], [0], [1]]


@pytest.mark.parametrize(
    ("form", "words"),
    [
        (lambda x: x.assign(site=["a", "d", "b"]), "'site', row 20: 'd' is not among"),
        (lambda x: x.assign(sex=["m", None, "f"]), "'sex', row 20: the value is missing"),
        (lambda x: x.assign(**{"dose mg": [1, np.inf, 2]}), "'dose mg', row 20: inf"),
        (lambda x: x.assign(**{"dose mg": [1, "low", 2]}), "row 20: 'low' is not a number"),
        (lambda x: x.drop(columns="sex"), "no column 'sex'"),
        (lambda x: np.ones((3, 2)), "2 columns, but the fit has 3"),
        (lambda x: np.ones((3, 3, 3)), "shape"),
    ],
)
def test_bad_predictors(x, form, words):
    with pytest.raises(DataError, match=words):
        Schema.of(x).read(form(x))


def test_masked_cells_are_missing():
    masked = np.ma.masked_equal([1.0, -99, 3], -99)
    with pytest.raises(DataError, match="row 1: the value is missing"):
        Schema.of(as_frame(masked)).read(masked)
    with pytest.raises(DataError, match="row 1: the value is missing"):
        read_response(masked, np.ones(3), "continuous")


@pytest.mark.parametrize(
    ("y", "kind", "levels", "values"),
    [
        ([0.5, 2, 1], "continuous", (), [0.5, 2, 1]),
        (np.array([True, False, True]), "binary", (0, 1), [1, 0, 1]),
        (["yes", "no", "yes"], "binary", ("no", "yes"), [1, 0, 1]),
        (
            pd.Categorical(["ill", "well", "ill"], ["well", "ill"]),
            "binary",
            ("well", "ill"),
            [1, 0, 1],
        ),
        (pd.array([2, 1, 2]), "binary", (1, 2), [1, 0, 1]),
    ],
)
def test_responses(x, y, kind, levels, values):
    variable, found = read_response(y, x, kind)
    assert (variable.levels, found.tolist()) == (levels, values)


@pytest.mark.parametrize(
    ("y", "kind", "words"),
    [
        ([1, 2], "continuous", "X has 3 rows"),
        (pd.Series([1, 2, 3], [30, 20, 10]), "continuous", "different indexes"),
        ([1, None, 3], "continuous", "'y', row 20: the value is missing"),
        ([2, 2, 2], "continuous", "in every row"),
        ([0, 1, 2], "binary", "row 30: 2 is a third value"),
    ],
)
def test_bad_responses(x, y, kind, words):
    with pytest.raises(DataError, match=words):
        read_response(y, x, kind)
