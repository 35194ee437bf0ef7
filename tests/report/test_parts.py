"""A report's rounding, its reading of calls, its table of characteristics, and its words for regimes."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist

import jaxcausal as jc
from jaxcausal.reporting.common import baseline, numbers
from jaxcausal.reporting.common.baseline import Characteristic
from jaxcausal.reporting.common.calls import Named, read_calls
from jaxcausal.reporting.common.figures import over_time
from jaxcausal.reporting.common.parts import some_of
from jaxcausal.reporting.models.gformula_methods import regime_in_words
from jaxcausal.reporting.models.hazard import HAZARD_PRIORS
from jaxcausal.results.origin import describe
from jaxcausal.survival.model import hazard
from tests.saved import cases


def row(mean, lower, upper, mcse=0.0):
    sd = (upper - lower) / 4
    return pd.Series({"mean": mean, "sd": sd, "lower": lower, "upper": upper, "mcse": mcse})


@pytest.mark.parametrize(
    ("summary", "options", "text"),
    [
        (row(0.47291, 0.46562, 0.48093), {}, "0.473 (0.466 to 0.481)"),
        (row(0.47291, 0.46562, 0.48093, mcse=0.011), {}, "0.47 (0.47 to 0.48)"),
        (row(0.9521, 0.9362, 0.9649), {"scale": 100}, "95.2 (93.6 to 96.5)"),
        (row(123456, 100400, 150700), {}, "123,000 (100,000 to 151,000)"),
        (row(-0.0004, -0.52, 0.31), {}, "0.00 (−0.52 to 0.31)"),
        (row(3.21e-9, 1.04e-9, 5.5e-9), {}, "3.2e−09 (1.0e−09 to 5.5e−09)"),
        (row(1.51, 1.004, 2.26), {"null": 1}, "1.510 (1.004 to 2.260)"),
        (row(0.5, -0.02, 1.1), {"null": 0}, "0.50 (−0.02 to 1.10)"),
        (row(8.44, 0.0312, 61.7), {"null": 1}, "8.4 (0.031 to 62)"),
        (row(0.0, 0.0, 0.0), {"null": 0}, "0"),
        (row(np.inf, 2.0, np.inf), {}, "∞ (2 to ∞)"),
        (row(np.nan, np.nan, np.nan), {}, "–"),
    ],
)
def test_an_estimate_is_rounded_to_its_precision(summary, options, text):
    assert numbers.estimate(summary, **options) == text


def test_rounding_moves_no_number_by_much_of_its_interval_in_any_units():
    rng = np.random.default_rng(0)
    for unit, centre in zip(10 ** rng.uniform(-12, 12, 300), rng.normal(0, 30, 300), strict=True):
        values = unit * (centre + np.array([0, -0.4, 0.6]))
        text = numbers.estimate(row(*values), null=0).replace("−", "-").replace(",", "")
        printed = [float(own) for own in re.findall(r"-?\d[\d.e+-]*", text)]
        np.testing.assert_allclose(printed, values, rtol=0, atol=0.0501 * unit)


def test_a_small_share_or_p_value_is_not_shown_as_0():
    assert [numbers.percent(own) for own in (0, 1e-5, 0.99999)] == ["0.0%", "<0.1%", ">99.9%"]
    assert [numbers.p_value(own) for own in (1e-9, 0.0042, 0.463)] == ["<0.001", "0.004", "0.46"]


def test_typed_times_are_kept_and_those_of_a_grid_are_rounded():
    assert list(numbers.points([0.25, 1825.5]).values()) == ["0.25", "1825.5"]
    assert list(numbers.points([54.998712, 74.993714]).values()) == ["55.0", "75.0"]
    assert len(set(numbers.points([1 / 3, 1 / 3 + 1e-4, 100 / 3]).values())) == 3


def test_settings_are_read_back_as_they_were_given():
    text = "I(a < b) + <b>'\"\\ I(c > d)"
    given = {text: [-1.5, -np.inf, None], ("a", 1): print, 7: jax.random.key(3)}
    call = read_calls(f"f(x={describe(given)}, y={describe(lambda: 0)}).g(candidates=[17, 23])")
    read = call.owner["x"]
    assert read[text] == (-1.5, -np.inf, None)
    assert (read["a", 1], call.owner["y"]) == (Named("print"), Named("lambda"))
    assert repr(read[7]) == "key((0, 3))"
    assert call.after(1) == "g(candidates=<ids>)"


@pytest.mark.parametrize(
    ("regime", "words"),
    [
        (jc.Set(0, stop=1), "dose was set to 0, up to and including wave 1"),
        (
            jc.Shift(-10, above=0, below=3, start=1),
            "dose was lowered by 10 wherever its natural value was above 0 and below 3, from wave 1",
        ),
        (
            jc.Shift(dist.Normal(1.0, 2.0), per="draw"),
            "an amount drawn from Normal(loc 1, scale 2) for each posterior draw and wave was added "
            "to dose, at every wave that has it",
        ),
        (
            jc.Threshold(lower=0, upper=2),
            "dose was lowered to 2 wherever its natural value was higher and raised to 0 wherever "
            "its natural value was lower, at every wave that has it",
        ),
        (
            {"dose": jc.Scale(0.9, start=0), "drug": jc.OddsShift(2)},
            "dose was multiplied by 0.9, from wave 0; and each person's odds of drug were multiplied "
            "by 2, at every wave that has it",
        ),
        (
            jc.Set([1, None], stop=1),
            "dose was set to 1 and its natural value in turn, up to and including wave 1",
        ),
        (jc.Set({2: 0}), "dose was set to 0 at time 2 (and was otherwise natural)"),
        (jc.StayOn(start=1), "nobody who was taking dose could stop, from wave 1"),
        (
            jc.GracePeriod(3, when="risk > 1", value=2, stay=True, unless="age > 9"),
            "dose was started (at 2) 3 waves after the first wave at which risk > 1, in anyone who had "
            "had none since; it was withheld until that condition was met; nobody who had started could "
            "stop (but people were left to their natural course for good once age > 9)",
        ),
        (
            jc.Custom(lambda dose, history: dose),
            "dose was set by a rule of our own [describe it], at every wave that has it",
        ),
    ],
)
def test_a_regime_is_put_in_words(regime, words):
    read = read_calls(f"compare(regime={describe(regime)})")["regime"]
    assert regime_in_words(read, COHORT) == words


COHORT = cases.cohort(cases.visits())


def test_the_priors_that_are_stated_are_the_hazards():
    stated = re.findall(r"standard deviation (\d(?:\.\d)?)", HAZARD_PRIORS)
    assert list(map(float, stated)) == [hazard.SLOPE_WIDTH, hazard.SHAPE_WIDTH, hazard.LEVEL_WIDTH]


def describe_people(table, by):
    everyone = np.ones(len(table), bool)
    columns = [Characteristic.read(table[name], everyone) for name in table]
    groups = baseline.groups_of(baseline.chosen(columns, by))
    return baseline.baseline_table("", columns, groups).frame.set_index("Characteristic")


def test_the_table_of_characteristics_agrees_with_pandas():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"drug": rng.choice(["no", "yes"], 400), "cost": rng.lognormal(3, 1, 400)})
    table["age"] = rng.normal(50 + 5 * (table["drug"] == "yes"), 10)
    table["stage"] = pd.array(rng.integers(1, 4, 400), "Int64")
    table.loc[:19, ["age", "stage"]] = None
    found, by_drug = describe_people(table, "drug"), table.groupby("drug")
    for level, own in by_drug:
        low, median, high = own["cost"].quantile([0.25, 0.5, 0.75])
        late = own["stage"].dropna() == 3
        assert (
            found[f"drug {level}"].to_dict().items()
            >= {
                "Number": str(len(own)),
                "age, mean (SD)": f"{own['age'].mean():.1f} ({own['age'].std():.1f})",
                "cost, median (quartiles)": f"{median:.1f} ({low:.1f} to {high:.1f})",
                "stage: 3, n (%)": f"{late.sum()} ({late.mean():.1%})",
            }.items()
        )
    difference = np.ptp(by_drug["age"].mean()) / by_drug["age"].var().mean() ** 0.5
    assert found.loc["age, mean (SD)", ["SMD", "Missing"]].tolist() == [f"{difference:.2f}", "20"]


def test_no_column_describes_a_handful_of_people():
    table = pd.DataFrame({"arm": ["a"] * 30 + ["b"] * 20 + ["c", None], "age": np.arange(52.0)})
    table["rare"] = table["age"].where(table["age"] < 32)
    table["clinic"] = [f"clinic {chr(97 + k // 26)}{chr(97 + k % 26)}" for k in range(52)]
    found = describe_people(table, "arm")
    assert found.loc["Number"].tolist()[:3] == ["52", "30", "22"]
    assert found.loc["rare, mean (SD)", "arm b or c or missing"] == "–"
    assert found.filter(like="clinic", axis=0).index.tolist() == ["clinic: any other, n (%)"]


def test_ten_years_of_months_get_a_few_round_times_and_bands():
    assert some_of(range(121)) == [0, 24, 48, 72, 96, 120]
    assert some_of(range(120))[-1] == 119
    rows = pd.DataFrame(
        {"series": "a", "time": range(121), "mean": 1.0, "lower": 0.0, "upper": 2.0}
    )
    (panel,) = over_time([("Risk", rows, None)], ["a"], "month").axes
    assert panel.lines[0].get_marker() == "None"
    assert len(panel.get_xticks()) < 12
