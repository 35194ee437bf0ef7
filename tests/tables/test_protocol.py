"""What a cohort makes of conditions, known rules, an order, and rows before time zero."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import jaxcausal as jc
from jaxcausal.gformula.model.incidence import draw_lateness
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.simulation.interventions import list_interventions
from jaxcausal.tables.conditions import Condition
from jaxcausal.tables.values.variables import Variable

VARIABLES = [
    Variable("sex", "baseline", "binary", ("female", "male"), (0,)),
    Variable("stage", "covariate", "categorical", (1, 2, 5), (0, 1)),
    Variable("region", "covariate", "categorical", ("a", "b", "c"), (0, 1), ordered=False),
    Variable("cd4 count", "covariate", "continuous", waves=(0, 1)),
    Variable("visit", "covariate", "binary", (0, 1), (0, 1)),
    Variable("drug", "treatment", "binary", (0, 1), (0, 1)),
]
HELD = np.float32(
    [
        [0, 1, 1, 0],
        [0, 1, 2, 2],
        [0, 1, 2, 0],
        [200, 350.1, 500, np.nan],
        [1, 0, 1, 0],
        [0, 0, 1, 1],
    ]
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("`cd4 count` < 350.1", [1, 0, 0, np.nan]),
        ("300 < `cd4 count` <= 500", [0, 1, 1, np.nan]),
        ("log(`cd4 count`) > 6 and visit", [0, 0, 1, 0]),
        ("(`cd4 count` > 400) | ~(visit == 1)", [0, 1, 1, 1]),
        ("not 'male' == sex", [1, 0, 0, 1]),
        ("stage >= 2 and region != 'b'", [0, 0, 1, 1]),
        ("stage * 2 == 10 or month > 3", [0, 0, 1, 1]),
        ("lag(drug) != visit and month == 3", [1, 0, 0, 1]),
    ],
)
def test_a_condition_holds_fails_or_is_left_open_by_a_gap(text, expected):
    condition = Condition.of(text, VARIABLES, "month", 5)
    inputs = [HELD[place] for place, _ in condition.sources(VARIABLES, 1)]
    assert_array_equal(condition(inputs, np.float32([3])), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("visit = 1", "cannot be read"),
        ("visit + 1", "cannot be read"),
        ("running_mean(visit) > 0", "cannot be read"),
        ("visit.real > 0", "cannot be read"),
        ("1 > 0", "names no column"),
        ("Visit == 1", r"Did you mean 'visit'\?$"),
        ("drug == 1", r"write lag\(drug\)"),
        ("lag(visit, 2) == 1", "that no wave of 'drug' has"),
        ("sex == 'Male'", "not among the levels"),
        ("visit == 2", "not among the levels"),
        ("sex + 1 > 1", "one of its levels"),
        ("region > 'a'", "merely alphabetical"),
        ("stage", "must compare 'stage'"),
    ],
)
def test_a_wrong_condition_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Condition.of(text, VARIABLES, "month", 5)


@pytest.fixture(scope="module")
def clinic():
    return jc.datasets.clinic_records(seed=0, people=400, months=6)


def read(clinic, table, **options):
    return jc.datasets.ClinicRecords(table, clinic.months).cohort(**options)


def named(cohort, name):
    place = [variable.name for variable in cohort.variables].index(name)
    return cohort.variables[place], cohort.values[place]


def test_empty_cells_that_a_rule_determines_are_no_unknowns(clinic):
    table = clinic.table
    stays_next = table.groupby("id")["visit"].shift(-1) == 0
    forward = table["cd4"].where(table["visit"] == 1)
    backward = table["cd4"].mask(stays_next)
    for column in forward, backward:
        cohort = read(clinic, table.assign(cd4=column))
        assert not cohort.gaps.any()
        assert_array_equal(cohort.values, clinic.cohort().values)
    assert read(clinic, table.assign(cd4=forward), missing="truncate").set_aside.empty


def test_a_wave_at_which_a_rule_holds_for_everyone_is_still_one_of_its_variable(clinic):
    table = clinic.table.assign(visit=lambda own: own["visit"] * (own["month"] != 3))
    cohort = read(clinic, table.assign(cd4=table["cd4"].where(table["visit"] == 1)))
    assert named(cohort, "cd4")[0].waves == tuple(range(8))
    assert not cohort.gaps.any()


def test_a_shape_is_judged_on_the_rows_that_no_rule_gives(clinic):
    assert named(clinic.cohort(rules=None), "cd4")[0].shape.unchanged
    shape = named(clinic.cohort(), "cd4")[0].shape
    assert shape.normal
    assert not shape.unchanged


def test_a_model_leaves_out_the_rows_that_a_rule_gives(clinic):
    layout = Layout(clinic.cohort(), lags=2, depth=2)
    (equation,) = (own for own in layout.equations if layout.label(own) == "cd4[1..5]")
    visits = clinic.table.query("month > 0")["visit"].sum()
    assert np.count_nonzero(layout.regression(equation).weight) == visits


def test_a_table_that_breaks_a_rule_is_refused_with_the_person_and_the_wave(clinic):
    table = clinic.table.copy()
    row = table.query("visit == 0 and month == 5").iloc[3]
    table.loc[row.name, "cd4"] += 1
    with pytest.raises(jc.DataError, match=rf"'cd4', person {row['id']} at month 5: .*visit == 0"):
        read(clinic, table)


def test_a_rule_is_broken_through_a_gap_that_an_absorbing_variable_fills(clinic):
    table = clinic.table.assign(
        toxicity=lambda own: 1.0 * ((own["id"] % 2 == 0) & (own["month"] > 1))
    )
    table["therapy"] *= table["month"].le(2) | (table["id"] % 2 == 1)
    rules = {"therapy": jc.FixedAt(0, when="lag(toxicity) == 1")}
    assert read(clinic, table, rules=rules).rules == {"therapy": (rules["therapy"],)}
    person = table.query("month == 5 and id % 2 == 0")["id"].iloc[0]
    table.loc[(table["id"] == person) & (table["month"] == 4), "toxicity"] = np.nan
    table.loc[(table["id"] == person) & (table["month"] == 5), "therapy"] = 1
    with pytest.raises(jc.DataError, match=f"'therapy', person {person} at month 5"):
        read(clinic, table, rules=rules)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rules": {"CD4": jc.Unchanged(when="visit == 0")}}, jc.DataError, "Did you mean 'cd4'"),
        ({"rules": {"cd4": "visit == 0"}}, TypeError, "jc.Unchanged"),
        ({"rules": {"cd4": jc.Unchanged(when="age > 200")}}, jc.DataError, "applies to no row"),
        ({"rules": {"cd4": jc.Unchanged(when="therapy == 0")}}, ValueError, "does not precede"),
        ({"rules": {"visit": jc.FixedAt(2, when="age > 0")}}, ValueError, "not among the levels"),
        ({"order": ["visit", "cd4", "therapy"]}, ValueError, "each covariate and treatment once"),
        ({"time_zero": 0.5}, ValueError, r"time_zero=0.5 is not one of the waves \[-2, -1"),
    ],
)
def test_wrong_arguments_are_refused(clinic, options, error, message):
    with pytest.raises(error, match=message):
        clinic.cohort(**options)


def test_nothing_is_modelled_before_time_zero(clinic):
    layout = Layout(clinic.cohort())
    labels = [layout.label(equation) for equation in layout.equations]
    assert labels[0] == "therapy[0]"
    assert not any("[-" in label or "survival[0]" in label for label in labels)


def test_time_zero_is_found_only_if_events_begin_after_it():
    clinic = jc.datasets.clinic_records(seed=0, people=1000, months=6)
    assert clinic.cohort(time_zero=None).times[0] == 0
    earlier = clinic.table.assign(month=clinic.table["month"] - 2)
    assert read(clinic, earlier, time_zero=None).times[0] == -4
    with pytest.warns(UserWarning, match="could be chance.*time_zero=0.*time_zero=-1"):
        read(clinic, clinic.table.query("id <= 300 and month >= -1"), time_zero=None)


def test_those_who_do_not_reach_time_zero_are_set_aside(clinic):
    cohort, table = clinic.cohort(time_zero=3), clinic.table
    last = table.groupby("id")["month"].transform("max")
    assert cohort.set_aside.index.tolist() == table.index[last < 3].tolist()
    assert cohort.followed[0].sum() == table["month"].eq(3).sum()


def test_a_cohort_of_600_waves_is_shown_and_refused_in_a_few_lines():
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product([range(12), range(600)], names=["id", "t"]).to_frame(False)
    table[["a", "y"]] = 1 * (rng.random((len(table), 2)) < 0.5)
    cohort = jc.Cohort(table, id="id", time="t", treatment="a", outcome="y")
    assert len(repr(cohort).splitlines()) < 25
    with pytest.raises(ValueError, match=r"waves \[0, 1, 2, \.\.\., 598, 599\]\.$"):
        jc.Set(1, start=0.5).rule(cohort.treatments[0], cohort.waves, None)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.Set([1, 0]), r"has 2 values, but 'therapy' can be set at month \[-2"),
        (lambda: jc.Set({9: 1}), "time=9 is not one of the waves"),
        (lambda: jc.Set({0: 1}, start=1), "has a value at 0"),
        (lambda: jc.Set([None] * 8), "acts at no wave"),
        (lambda: jc.Set([[1, 0]]), "flat list"),
        (lambda: jc.Set({0: 2}), "not among the levels"),
        (lambda: jc.GracePeriod(-1), "waves must be a whole number"),
        (lambda: jc.GracePeriod(1, before="none"), "before must be"),
        (lambda: jc.GracePeriod(1, value=0), "means untreated"),
        (lambda: jc.StayOn(unless="toxicity = 1"), "cannot be read"),
    ],
)
def test_a_wrong_regime_is_refused(clinic, make, message):
    cohort = clinic.cohort()
    with pytest.raises(ValueError, match=message):
        make().rule(cohort.treatments[0], cohort.waves, None)


def coin_tosses(names):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(range(100), 6), "t": [*range(6)] * 100})
    return table.assign(y=rng.normal(size=600), **{n: 1.0 * rng.integers(0, 2, 600) for n in names})


def test_of_two_rules_the_first_that_holds_counts_even_through_a_gap():
    table = coin_tosses("auvz")
    table["z"] = np.select([table["u"] == 1, table["v"] == 1], [0, 1], table["z"])
    doubtful = table.query("t == 2 and u == 0 and v == 1").index[:10]
    table.loc[doubtful, "u"] = table.loc[doubtful[:5], "z"] = np.nan
    rules = {"z": [jc.FixedAt(0, when="u == 1"), jc.FixedAt(1, when="v == 1")]}
    roles = {"covariates": list("uvz"), "treatment": "a", "outcome": "y"}
    layout = Layout(jc.Cohort(table, id="id", time="t", rules=rules, **roles))
    node = next(node for node in layout.nodes if (node.name, node.wave) == ("z", 2))
    people = table["id"][doubtful].to_numpy()
    # An empty z stays unknown, and a measured one is evidence that u was 0.
    assert node.gaps[people[:5]].all()
    assert node.power[people[5:]].all()


@pytest.mark.parametrize("other", [0, 1])
def test_a_regime_for_one_treatment_leaves_the_grace_period_of_another_alone(other):
    cohort = jc.Cohort(coin_tosses("ab"), id="id", time="t", treatment=["a", "b"], outcome="y")
    layout, regime = Layout(cohort), {"a": jc.GracePeriod(4, stay=True), "b": jc.Set(other)}
    listed = list_interventions(layout, {"both": regime}, jax.random.key(0))
    protocols, values = jax.device_put(listed.protocols), np.zeros((len(layout.nodes), 1), "f")
    act = jax.jit(lambda rule, node, values, *own: protocols.prepare(rule, node, values)(*own))
    progress = protocols.at_first(1)
    for node, change in sorted(listed.changes[1].items()):
        natural = np.float32([other * (layout.nodes[node].name == "b")])
        values[node], progress = act(change["rule"], node, values, natural, progress)
    assert values[[node.name == "a" for node in layout.nodes], 0].tolist() == [0, 0, 0, 0, 1, 1]


def test_removed_deaths_do_not_time_the_events():
    rng = np.random.default_rng(0)
    event, dies = rng.exponential(20, 4000), rng.random(4000) < 0.2
    table = pd.DataFrame({"id": range(4000), "t": 0, "a": rng.integers(0, 2, 4000)})
    table["died"] = np.where(dies, rng.uniform(0, 0.5, 4000), np.nan)
    table["event"] = np.where(event < table["died"].fillna(5), event, np.nan)
    times = {"event_time": "event", "death_time": "died", "horizon": 5, "accept": ["event", "died"]}
    cohort = jc.Cohort(table, id="id", time="t", treatment="a", outcome=None, **times)
    total, direct = (draw_lateness(cohort, rng, 1000, direct=own) for own in (False, True))
    assert total.mean() < -0.1
    assert abs(direct.mean()) < 3.8 * direct.std()
