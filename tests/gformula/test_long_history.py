"""The summary of a long history: its columns, its models, and its limits."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.summarised import SummaryHistory
from jaxcausal.gformula.simulation.interventions import list_interventions
from jaxcausal.runtime import hardware
from jaxcausal.sampling.seeds import as_key
from tests.gformula.helpers import stack

WAVES, PEOPLE = 9, 60
ROLES = {"id": "id", "time": "wave", "baseline": "age", "covariates": "marker", "treatment": "pill"}


def records(waves=WAVES, people=PEOPLE):
    rng = np.random.default_rng(0)
    age, last = rng.normal(size=people), rng.integers(waves // 3, waves + 2, people)
    table = stack(
        [
            {"age": age, "marker": rng.normal(5, 2, people), "pill": 1 * (rng.random(people) < 0.6)}
            for _ in range(waves)
        ]
    )
    table["died"] = 1 * (table["wave"] == last[table["id"]])
    return table[table["wave"] <= last[table["id"]]].sort_values(["id", "wave"], ignore_index=True)


def cohort(table):
    return jc.Cohort(table, **ROLES, outcome=None, died="died")


@pytest.fixture(scope="module")
def layout():
    return Layout(cohort(records()), lags=2, depth=2)


def by_pandas(table, name, before):
    """Each summary of a column once a row's own value is in it. `before` stands for the time before."""
    own = table.groupby("id")[name]
    earlier = own.transform("first") if before is None else before

    def decaying(rate):
        def average(values):
            start = values.iloc[0] if before is None else before
            return pd.Series([start, *values]).ewm(alpha=rate, adjust=False).mean()[1:].to_numpy()

        return own.transform(average)

    run = (own.diff() != 0).groupby(table["id"]).cumsum()
    return {
        name: table[name],
        f"lag({name})": own.shift(1).fillna(earlier),
        f"lag({name}, 2)": own.shift(2).fillna(earlier),
        f"running_mean({name})": own.cumsum() / (1 + own.cumcount()),
        f"decaying_mean({name}, 1/4)": decaying(1 / 4),
        f"decaying_mean({name}, 1/16)": decaying(1 / 16),
        f"first({name})": own.transform("first"),
        f"log1p(waves_unchanged({name}))": np.log1p(table.groupby(["id", run]).cumcount()),
        f"amount({name}) / 10": own.cumsum() / 10,
    }


def predictors(layout, name):
    """The columns that a model of all waves may use, in the user's units, and each row's id and wave."""
    equation = next(e for e in layout.equations if layout.label(e).startswith(f"{name}[1.."))
    data, rows = layout.regression(equation), layout.history.rows(equation)
    present, used = layout.columns(equation, data).present, data.weight > 0
    centre, scale = (own[:, None] for own in layout.encoding[:2])
    terms = {t.name: t.columns[0] for t in layout.history.terms(equation.node, [])}
    table = pd.DataFrame(
        {n: (centre + scale * data.x.values)[c, used] for n, c in terms.items() if present[c]}
    )
    node, person = np.divmod(rows.cell[used], PEOPLE)
    return table.assign(id=person, at=[layout.nodes[k].wave for k in node], y=data.y[used])


def test_survival_sees_the_summaries_that_pandas_gives_at_the_wave_before(layout):
    table, found = records(), predictors(layout, "survival")
    expected = by_pandas(table, "marker", None) | by_pandas(table, "pill", 0)
    del expected["log1p(waves_unchanged(marker))"], expected["amount(marker) / 10"]
    assert (
        found[["id", "at"]].to_numpy().tolist()
        == (table[["id", "wave"]] + [0, 1]).to_numpy().tolist()
    )
    for name, values in (expected | {"age": table["age"], "y": 1 - table["died"]}).items():
        np.testing.assert_allclose(found[name], values, atol=1e-4, err_msg=name)
    np.testing.assert_allclose(found["wave"], found["at"], atol=1e-4)


def test_a_treatment_sees_its_own_waves_covariates_and_only_its_own_past(layout):
    table, found = records(), predictors(layout, "pill")
    later, marker, pill = (
        table["wave"] > 0,
        by_pandas(table, "marker", None),
        by_pandas(table, "pill", 0),
    )
    for name in "marker", "running_mean(marker)":
        np.testing.assert_allclose(found[name], marker[name][later], atol=1e-4)
    for name, own in ("lag(pill)", "pill"), ("running_mean(pill)", "running_mean(pill)"):
        np.testing.assert_allclose(found[name], pill[own].shift(1)[later], atol=1e-4)
    np.testing.assert_array_equal(found["y"], table["pill"][later])


def test_the_models_and_their_width_do_not_grow_with_the_waves(layout):
    long = Layout(cohort(records(600, 12)), lags=2, depth=2)
    assert isinstance(long.history, SummaryHistory)
    assert long.history.width == layout.history.width
    labels = [long.label(equation).partition("[")[0] for equation in long.equations]
    assert labels == ["pill", "survival", "marker", "pill"]


def test_a_custom_regime_is_compiled_once_unless_it_differs_by_wave(layout):
    def functions(function):
        found = list_interventions(layout, {"own": jc.Custom(function, start=3)}, as_key(0))
        return found.functions, found.changes

    same, changes = functions(lambda pill, history: 1.0 * (history.lag("marker", 3) > 5))
    assert len(same) == 1
    for index, change in changes[1].items():
        (read,) = (layout.nodes[k] for k in change["reads"])
        assert (read.name, read.wave) == ("marker", layout.nodes[index].wave - 3)
    assert len(functions(lambda pill, history: jnp.full_like(pill, history.time > 5))[0]) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"history": "recent"}, 'history must be "whole" or "summary"'),
        ({"history": "whole", "lags": 3}, 'lags= is for history="summary"'),
        ({"lags": 0}, "lags"),
        ({"lags": 9}, "A lag of 9 has no value at any wave"),
        ({"learner": {"marker": jc.GLM("pill")}}, "does not precede it"),
        ({"learner": {"pill": jc.GLM("lag(running_mean(marker))")}}, "a lag of a running mean"),
    ],
)
def test_what_a_summary_cannot_do_is_refused(layout, options, words):
    with pytest.raises(ValueError, match=words):
        jc.GFormula(**options, default=jc.GLM()).fit(layout.cohort, seed=0)


def test_waves_may_dwindle_unless_each_has_its_own_models():
    table = records().query("wave <= 8 - id // 3 or wave < 3").assign(died=0)
    thin = jc.Cohort(table, **ROLES, outcome=None, died="died")
    assert thin.measured[8].sum() < 4
    with pytest.raises(jc.DataError, match=r'Too few people.*Leave out history="whole"'):
        jc.GFormula(history="whole").fit(thin, seed=0)
    with pytest.raises(jc.DataError, match="so no regime could act there"):
        cohort(table.assign(pill=table["pill"].mask(table["wave"] == 8)))


def test_records_that_just_stop_leave_nothing_to_impute_but_a_later_death_does():
    table = records().query("not (id < 20 and wave > 1)")
    stopped = cohort(table)
    assert not stopped.gaps.any()
    survival = next(node for node in Layout(stopped).nodes if node.fatal and node.wave == 2)
    assert survival.weight[:20].all()
    dated = table.assign(
        died_at=np.where(table["id"] == 0, 4.5, np.nan),
        end=table.groupby("id")["wave"].transform("max") + 1.0,
    )
    dated.loc[dated["id"] == 0, "end"] = np.nan
    registered = jc.Cohort(dated, **ROLES, outcome=None, death_time="died_at", censor_time="end")
    assert np.argwhere(registered.gaps[1]).tolist() == [[2, 0], [3, 0], [4, 0]]


def test_a_stray_time_is_still_no_wave():
    table = records().astype({"wave": float})
    table.loc[1, "wave"] = 1.5
    with pytest.raises(jc.DataError, match=r"Too few people to fit at wave 1\.5"):
        jc.Cohort(table.drop(columns="died").assign(y=table["marker"] ** 2), **ROLES, outcome="y")


def test_the_limits_say_what_to_lower(layout, monkeypatch):
    with pytest.raises(jc.DataError, match="a whole history holds 50"):
        jc.GFormula(history="whole").fit(cohort(records(60, 30)), seed=0)
    monkeypatch.setattr(hardware, "host_memory", lambda: 2**17)
    with pytest.raises(MemoryError, match="fewer people or columns, or merge the waves"):
        cohort(records())
    with pytest.raises(MemoryError, match="fewer people, covariates or lags="):
        jc.GFormula().fit(layout.cohort, seed=0, draws=1, chains=1)
