"""Whom to measure next."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist

import jaxcausal as jc
from models.subcohort import study as script
from tests.recovery import assert_recovered

STUDY = jc.datasets.subcohort_study(seed=0)
ROWS = STUDY.followup().table
FEES = 1 + 3 * ROWS.set_index("id")["smoker"]
ROLES = {"id": "id", "start": "entry_age", "stop": "exit_age", "event": "died"}


def fit_rows(rows, formula=STUDY.formula, **roles):
    return jc.WeibullPH(formula).fit(jc.FollowUp(rows, **ROLES, **roles), seed=0, progress=False)


@pytest.fixture(scope="module")
def fit():
    return fit_rows(ROWS.assign(gone=ROWS["id"] <= 20), lost="gone")


def select(fit, *n, **options):
    return fit.select(*n, **{"horizon": 10, "seed": 0, "progress": False} | options)


def information(fit, rows, future, draws=48):
    """Each row's information for some draws, in (β, log t, 1), by the midpoint rule."""
    posterior = fit.idata.posterior.to_dataset().stack(sample=("chain", "draw"))
    posterior = posterior.isel(sample=np.arange(draws) * posterior.sizes["sample"] // draws)
    shape, scale = (posterior[name].to_numpy()[:, None, None] for name in ("shape", "scale"))
    x = np.c_[rows["bmi"] - 25, (rows["bmi"] - 25) ** 2, rows["smoker"]]
    start, stop = (rows[name].to_numpy()[:, None] for name in ("entry_age", "exit_age"))
    start, stop = (stop, stop + 10) if future else (start, stop)
    time, risk = (
        start + (stop - start) * (np.arange(40) + 0.5) / 40,
        np.exp(x @ posterior["beta"].to_numpy()).T[..., None],
    )
    density = risk * shape / scale * (time / scale) ** (shape - 1) * (stop - start) / 40
    density *= np.exp(-future * risk * ((time / scale) ** shape - (start / scale) ** shape))
    s = np.dstack([np.repeat(x[:, None], 40, axis=1), np.log(time / 70), np.ones_like(time)])
    return np.einsum("drt,rtij->rdij", density, s[..., None] * s[..., None, :], optimize=True)


def criterion(total, block=slice(3)):
    return np.linalg.det(np.linalg.inv(total)[..., block, block]).mean(axis=-1)


@pytest.fixture(scope="module")
def small(fit):
    """The information so far, and sixteen candidates with what each would add."""
    rows = ROWS.query("id > 20 and died == 0")[:16]
    return (
        information(fit, ROWS, False).sum(axis=0),
        rows["id"].to_numpy(),
        information(fit, rows, True),
    )


@pytest.mark.parametrize(("target", "block"), [(None, slice(3)), ("I(bmi-25)", slice(1))])
def test_each_step_is_the_best_and_the_whole_is_near_exhaustive_search(fit, small, target, block):
    total, ids, offers = small
    table = select(fit, 5, candidates=ids, target=target).table
    assert list(table) == ["id", "order", "criterion"]
    chosen = []
    for person, value in zip(table["id"], table["criterion"], strict=True):
        options = criterion(total + offers[chosen].sum(axis=0) + offers, block)
        options[chosen] = np.inf
        chosen.append(options.argmin())
        assert (person, value) == (ids[chosen[-1]], pytest.approx(options.min(), rel=1e-3))
    subsets = np.array(list(itertools.combinations(range(16), 5)))
    best, before = (
        criterion(total + offers[subsets].sum(axis=1), block).min(),
        criterion(total, block),
    )
    assert before - criterion(total + offers[chosen].sum(axis=0), block) > 0.99 * (before - best)


@pytest.mark.slow
def test_a_given_process_is_averaged_over(fit, small):
    total, ids, _ = small
    process = {
        "bmi": lambda last: dist.Normal(last["bmi"] + 1, 3.0),
        "smoker": lambda last: dist.Bernoulli(0.2),
    }
    selection = select(fit, 16, candidates=ids, process=process)
    rows, (nodes, weights) = ROWS[ROWS["id"].isin(ids)], np.polynomial.hermite_e.hermegauss(9)
    added = sum(
        weight
        / weights.sum()
        * chance
        * information(fit, rows.assign(bmi=rows["bmi"] + 1 + 3 * node, smoker=smoker), True)
        for (node, weight), (smoker, chance) in itertools.product(
            zip(nodes, weights, strict=True), [(0, 0.8), (1, 0.2)]
        )
    )
    gain = criterion(total) - selection.table["criterion"].iloc[-1]
    assert gain == pytest.approx(criterion(total) - criterion(total + added.sum(axis=0)), rel=0.08)
    assert "bmi follows the given process" in repr(selection)


def test_the_old_and_extreme_go_first_and_beat_a_random_sample(fit):
    selection = select(fit, 500)
    assert "bmi stays as it is" in repr(selection)
    assert set(selection.candidates.index) == set(ROWS.query("id > 20 and died == 0")["id"])
    everyone, first = selection.candidates, selection.candidates.loc[selection.table["id"][:100]]
    assert first["exit_age"].mean() > everyone["exit_age"].mean() + 1
    assert first["bmi"].std() > 1.8 * everyone["bmi"].std()
    errors = selection.precision.query("size == 500").set_index("design").filter(like="se_")
    assert (errors.loc["selected"] < errors.loc["random"]).all()
    np.testing.assert_allclose(errors.loc["selected"], selection.summary()["mean"])
    np.testing.assert_allclose(
        selection.precision.filter(like="se_").iloc[0], fit.summary()["sd"][:3], rtol=0.06
    )
    assert 600 < selection.equivalent < len(everyone)
    assert len(selection.plot().axes) == len(selection.plot_precision().axes) == 3


def test_a_budget_is_spent_where_it_buys_most(fit):
    plain, thrifty = select(fit, 300).table, select(fit, budget=400.5, cost=FEES).table
    assert thrifty["cost"].sum() == 400
    within = plain[FEES[plain["id"]].cumsum().to_numpy() <= 400]
    assert thrifty["criterion"].iloc[-1] < 0.95 * within["criterion"].iloc[-1]
    pd.testing.assert_frame_equal(
        select(fit, 10, budget=400, cost=FEES).table.iloc[:, :3], plain[:10]
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcausal.AssumptionWarning")
def test_several_models_compromise_and_ties_fall_at_random(fit):
    other = fit_rows(ROWS.assign(rare=ROWS["id"] % 10 == 0), "rare")
    share = lambda selection: np.mean(selection.table["id"] % 10 == 0)  # noqa: E731
    assert (
        share(select(fit, 100)) < share(select(fit, 100, also=[other])) < share(select(other, 100))
    )
    alike = fit_rows(
        ROWS.assign(
            rare=ROWS["id"] % 10 == 0,
            entry_age=0,
            exit_age=ROWS["exit_age"].where(ROWS["died"] == 1, 75),
        ),
        "rare",
    )
    assert set(select(alike, 5).table["id"]) != set(select(alike, 5, seed=1).table["id"])


@pytest.mark.slow
def test_a_complete_covariate_that_changes_gets_a_model():
    fit = fit_rows(STUDY.followup(None).table)
    true = {
        "bmi": lambda last: dist.Normal(
            25.3 + 0.85 * (last["bmi"] - 25) - 0.03 * (last["entry_age"] - 55), 2.0
        ),
        "smoker": lambda last: dist.Bernoulli(
            logits=-3 + 3.6 * last["smoker"] - 0.02 * (last["entry_age"] - 55)
        ),
    }
    fitted, given = select(fit, 200), select(fit, 200, process=true)
    assert fitted.assumptions == dict.fromkeys(["bmi", "smoker"], "follows its fitted Markov model")
    np.testing.assert_allclose(fitted.summary()["mean"], given.summary()["mean"], rtol=0.03)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n": 5000}, "only 11.. candidates"),
        ({}, "Give n"),
        ({"n": 1, "horizon": 0}, "horizon must be above 0"),
        ({"n": 1, "candidates": [99_999]}, "candidate 99999: the person is not in"),
        ({"n": 1, "candidates": ROWS.query("died == 1")["id"]}, "has had the event"),
        ({"n": 1, "target": "age"}, "not among the terms"),
        ({"budget": 0.5, "cost": FEES}, "pays for nobody"),
        ({"budget": 9, "cost": pd.Series({21: 1.0})}, "cost must be a number above 0"),
        ({"n": 1, "process": {"age": print}}, "process for 'age'"),
    ],
)
def test_a_bad_request_is_named(fit, options, words):
    with pytest.raises(ValueError, match=words):
        select(fit, **options)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")
def test_the_study_runs_round_after_round(tmp_path, capsys):
    script.main([f"--output={tmp_path}", "--chains=1", "--draws=200"])
    printed = capsys.readouterr().out
    assert "bmi stays as it is" in printed
    assert "bmi follows its fitted Markov model" in printed
    (row,) = (
        line.split()
        for line in printed.split("At the end")[1].splitlines()
        if line.startswith("smoker")
    )
    error = 1.5 / 0.4 / np.sqrt(STUDY.table["died"].sum())  # Smoking's standard deviation is 0.4.
    assert_recovered(float(row[1]), float(row[2]), 0.5, error, within=3.5)
    assert len(list(tmp_path.glob("*.png"))) == 5
