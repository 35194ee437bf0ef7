"""What text levels mean: which are refused, and in what order the rest stand."""

import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from jaxcausal.tables.values.plausibility import Accepted
from jaxcausal.tables.values.variables import read_variable


def read(values, accept=None, kind=None):
    series = pd.Series(values, name="x")
    return read_variable(series, "covariate", kind, "row {}".format, Accepted.of(accept, ["x"]))


@pytest.mark.parametrize(
    "answer",
    [
        "Refused",
        "Don't know",
        "Don’t know/Not sure",
        "Not applicable",
        "UNKNOWN",
        "Prefer not to say",
        "9. Not stated",
        "n/a",
    ],
)
def test_a_non_answer_is_refused_unless_accepted(answer):
    values = ["Yes", "No", answer]
    with pytest.raises(jc.DataError, match=r"row 2: .* looks like a missing value.*accept="):
        read(values)
    for accept in ("x", {"x": answer}):
        assert set(read(values, accept)[0].levels) == set(values)
    with pytest.raises(jc.DataError, match="'Declined' looks like"):
        read([*values, "Declined"], {"x": answer})


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("form", ["{} kg", "{}kg", "1{}/80", "{}.5 mmol/L"])
def test_measurements_written_as_text_are_refused(form, dtype):
    values = pd.Series([form.format(k) for k in range(30, 92)], dtype=dtype)
    with pytest.raises(jc.DataError, match="measurement written as text"):
        read(values)


@pytest.mark.parametrize(
    "twins",
    [
        ("Y", "Yes"),
        ("F", "female"),
        ("caf\u00e9", "cafe\u0301"),
        ("meat.", "meat"),
        ("non-smoker", "nonsmoker"),
        ("meat\u200b", "meat"),
        ("50–59", "50-59"),
    ],
)
def test_two_spellings_are_refused_unless_accepted(twins):
    with pytest.raises(jc.DataError, match="Spell them one way"):
        read([*twins, "other"])
    assert len(read([*twins, "other"], "x")[0].levels) == 3


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    "levels",
    [
        ("Non-smoker", "Current smoker"),
        ("Not depressed", "Depressed"),
        ("No drug", "Drug"),
        ("Unvaccinated", "Boosted"),
        ("inactive", "active"),
        ("Tumour absent", "Tumour"),
        ("negative", "detected"),
        ("without diabetes", "diabetes"),
        ("Does not drink", "Alcohol"),
        ("A-", "A+"),
        ("<5", ">5"),
        ("low", "high"),
        ("dose 1.5", "dose 15"),
        ("low", "middle", "high"),
        ("Low risk", "Intermediate risk", "High risk"),
        ("Never smoked", "Ex-smoker", "Current smoker"),
        ("none", "mild", "moderate", "severe"),
        ("Poor", "Fair", "Good", "Very good", "Excellent"),
        ("Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"),
        ("never", "rarely", "sometimes", "often", "always"),
        ("<50", "50-59", "60+"),
        ("None", "1-5", "6-10", "11 or more"),
        ("Under $5,000", "$5,000 to $19,999", "$20,000 and over"),
        ("(5, 10]", "(10, 20]", "(20, 100]"),
        ("0", "1-2", "3+"),
        ("stage 1", "stage 2", "stage 10"),
        ("IIIb", "IV", "V", "IX"),
    ],
    ids=str,
)
def test_levels_stand_in_their_own_order(levels, dtype):
    variable, positions = read(pd.Series(levels[::-1], dtype=dtype))
    assert (variable.levels, variable.ordered) == (levels, True)
    np.testing.assert_array_equal(positions, range(len(levels))[::-1])


@pytest.mark.parametrize(
    "levels",
    [
        ("A+", "A-", "AB+", "B+"),
        ("fish", "meat", "vegan"),
        ("site 1", "site 2", "site 10"),
        ("3/3", "3/4", "4/4"),
        ("1-2 years", "3-6 months", "7-11 months"),
    ],
    ids=str,
)
def test_an_order_that_is_only_alphabetical_is_marked(levels):
    for values in (levels[::-1], pd.Categorical(levels, sorted(levels))):
        variable, _ = read(values)
        assert (variable.levels, variable.ordered) == (levels, False)
    for chosen in (pd.Categorical(levels, levels, True), pd.Categorical(levels, levels[::-1])):
        variable, _ = read(chosen)
        assert (variable.levels, variable.ordered) == (tuple(chosen.categories), True)


def test_ranges_are_never_read_as_numbers():
    with pytest.raises(jc.DataError, match="'<5' is text"):
        read(["<5", ">5"], kind="continuous")
