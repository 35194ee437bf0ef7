"""Covariates that are missing at entry, that have several levels, or that are measured unevenly."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import jaxcausal as jc
from benchmarks import survival_studies as studies
from jaxcausal.sampling.nuts import NUTSState, Point
from jaxcausal.sampling.target import Preconditioner, Target
from jaxcausal.survival.inference import sampler
from jaxcausal.survival.inference.design import prepare
from jaxcausal.survival.inference.gaps import GapPlan, update_gaps
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.results.imputed import check_imputed
from tests.recovery import assert_recovered

STARTS, PEOPLE, SWEEPS = np.array([0, 0.5, 3, 4]), 60, 4000


@pytest.fixture(scope="module")
def prepared():
    """People with four uneven rows, a `stage` that changes, and a `sex` that does not."""
    rng = np.random.default_rng(0)
    stage = rng.integers(0, 3, (PEOPLE, 4)).astype(float)
    stage[:16][np.array(list(itertools.product([False, True], repeat=4)))] = np.nan
    sex = np.where(np.arange(PEOPLE) % 3, rng.integers(0, 2, PEOPLE), np.nan)
    rows = pd.DataFrame({"id": np.repeat(range(PEOPLE), 4), "stage": stage.ravel()})
    rows = rows.assign(sex=np.repeat(sex, 4), start=np.tile(STARTS, PEOPLE))
    rows["stop"] = np.tile([*STARTS[1:], 6], PEOPLE)
    rows["event"] = (rows["stop"] == 6) & (rows["id"] % 2 == 0)
    followup = jc.FollowUp(rows, id="id", start="start", stop="stop", event="event")
    process = {"stage": "C(lag(stage)) + sex"}
    covariates = Covariates.of(followup, "C(stage) + strata(sex)", process)
    with jax.enable_x64(True):
        model, data = prepare(covariates, {}, False)
    start = data.form.start()
    for own, part in zip(model.process, data.covariates, strict=True):
        start |= own.start(part.scaling)
    target, guess = Target.of(model, start)
    position = guess(0.5 * rng.standard_normal(len(guess.origin)))
    return covariates, target, position, data, GapPlan.of(covariates, data.exposure)


def test_the_updates_draw_each_persons_gaps_from_their_exact_posterior(prepared):
    covariates, target, position, data, plan = prepared
    with jax.enable_x64(True):
        sites = jax.device_get(jax.jit(target.values)(position, data))

        @jax.jit
        def chain(data, plan, values):
            def sweep(values, key):
                return (update_gaps(target.model, key, sites, data, plan, values)[0],) * 2

            return jax.lax.scan(sweep, values, jax.random.split(jax.random.key(0), SWEEPS))[1]

        draws = np.asarray(chain(data, plan, covariates.carried))[100:]
    assert [own.title for own in covariates.imputing] == ["stage at entry", "stage", "sex at entry"]
    each = zip(covariates.imputing, sites["process"], data.covariates, strict=True)
    entry, markov, sex = (own.report(draw, part.scaling) for own, draw, part in each)
    hazard = sites["draw"].weibull
    scale = np.exp(data.form.prior.log_scale(hazard))
    gaps = np.diff(STARTS) / np.exp(np.log(np.diff(STARTS)).mean())

    def density(stages, male, died):
        value = softmax([0, entry["Intercept, for 1"], entry["Intercept, for 2"]])[stages[0]]
        score = sex["Intercept"] + sex.get(f"stage[T.{stages[0]}]", 0)
        value *= expit(score if male else -score)
        for last, now, gap in zip(stages, stages[1:], gaps, strict=False):
            scores = np.zeros(3)
            for k in 1, 2:
                scores[k] = markov[f"Intercept, for {k}"] + male * markov[f"sex, for {k}"]
                scores[k] += markov.get(f"C(lag(stage))[T.{last}], for {k}", 0)
            scores[last] -= markov["power of time in the change"] * np.log(gap)
            value *= softmax(scores)[now]
        risk = np.exp(np.r_[0, hazard.slopes][list(stages)])
        total = (np.r_[STARTS, 6] / scale[male]) ** hazard.shape[male]
        at_exit = risk[-1] * hazard.shape[male] * total[-1] / 6
        return value * np.exp(-risk @ np.diff(total)) * at_exit**died

    errors = []
    for person in range(16):
        rows = slice(4 * person, 4 * person + 4)
        seen = np.r_[covariates.observed[0, rows], covariates.observed[1, rows][0]]
        options = [
            range(n) if np.isnan(v) else [int(v)] for v, n in zip(seen, [3] * 4 + [2], strict=True)
        ]
        states = np.array(list(itertools.product(*options)))
        weights = [density(own[:4], own[4], person % 2 == 0) for own in states]
        assert (np.ptp(draws[:, 1, rows], axis=1) == 0).all()
        found = np.c_[draws[:, 0, rows], draws[:, 1, 4 * person]]
        for k, level in itertools.product(np.flatnonzero(np.isnan(seen)), (0, 1)):
            batches = (found[:, k] == level).reshape(39, -1).mean(axis=1)
            expected = np.average(states[:, k] == level, weights=weights)
            least = np.sqrt(expected * (1 - expected) / len(found))
            errors.append((batches.mean() - expected) / max(batches.std() / 38**0.5, least))
    assert np.abs(errors).max() < 5
    assert np.mean(np.square(errors)) < 2


def test_chains_start_from_different_imputations(prepared):
    covariates, target, position, data, plan = prepared
    point = Point(np.zeros(len(position)), 0.0, np.zeros(len(position)))
    state = NUTSState(point, Preconditioner(position, np.eye(len(position))), None, None)
    with jax.enable_x64(True):
        one, other = (
            sampler.first_gaps(target, jax.random.key(k), state, data, plan, covariates).values
            for k in range(2)
        )
    known = covariates.source < 0
    np.testing.assert_array_equal(one[known], covariates.carried[known])
    assert np.mean(one[~known] != other[~known]) > 0.2


@pytest.mark.slow
@pytest.mark.long
def test_effects_are_recovered_with_values_missing_at_entry():
    table = studies.missing_at_entry(0, people=2000)
    fit = studies.fit(table, "age + x + stage", 0)
    summary, errors = (
        fit.summary()[:4],
        np.array([1.3, 1.4, 2.7, 2.7]) / table["event"].sum() ** 0.5,
    )
    assert_recovered(summary["mean"], summary["sd"], list(studies.ENTRY_SLOPES.values()), errors)
    imputed = fit.imputed().summary()
    levels = imputed[imputed["variable"] != "x"]
    assert levels["variable"][:3].tolist() == ["stage[I]", "stage[II]", "stage[III]"]
    np.testing.assert_allclose(levels.groupby("id")["mean"].sum(), np.ones(400))
    assert "mean of the imputed x" in fit.diagnostics().index
    assert len(fit.imputed().plot().axes) == 2

    stuck = fit.posterior.imputed.copy()
    stuck[0, :, :20] += 3
    with pytest.warns(jc.ConvergenceWarning, match="20 of the 400 imputed values of 'x'"):
        check_imputed(replace(fit.posterior, imputed=stuck))


def random_walk(people=500):
    rng = np.random.default_rng(0)
    gaps = np.exp(rng.uniform(-2, 1.5, (people, 4)))
    stop = np.cumsum(gaps, axis=1)
    steps = 0.2 * gaps + 0.7 * np.sqrt(gaps) * rng.standard_normal(gaps.shape)
    x = rng.standard_normal((people, 1)) + np.cumsum(steps, axis=1) - steps
    columns = {"start": (stop - gaps).clip(0), "stop": stop, "x": x, "event": 0 * x}
    rows = pd.DataFrame({name: own.ravel() for name, own in columns.items()})
    return rows.assign(id=np.repeat(range(people), 4))


def test_a_complete_covariates_noise_grows_with_the_root_of_the_time():
    followup = jc.FollowUp(random_walk(), id="id", start="start", stop="stop", event="event")
    covariates = Covariates.of(followup, "x", {"x": "lag(x)"})
    (model,) = covariates.forecasting
    scaling = covariates.scaling(model, covariates.carried)
    design = covariates.design(model, scaling, covariates.carried)
    found = model.report(model.estimate(scaling, design), scaling)
    # The log of the time has a standard deviation of 1, over 1,500 steps.
    assert found["power of time in the noise"] == pytest.approx(0.5, abs=4 / 3000**0.5)
    assert found["noise"] == pytest.approx(0.7 * covariates.typical_gap**0.5, rel=4 / 3000**0.5)


@pytest.mark.slow
@pytest.mark.long
def test_with_uneven_visits_intervals_cover_values_missing_soon_and_late():
    table, true = studies.uneven_visits(0, people=1000)
    fit, missing = studies.fit(table, "x + treated", 0), table["x"].isna()
    judged = studies.judged(fit.imputed().summary(), true[missing].to_numpy())
    for _, own in judged.groupby((table["start"].diff() < 1)[missing].to_numpy()):
        assert own["coverage"].mean() == pytest.approx(0.95, abs=4 * (0.05 / len(own)) ** 0.5)
    assert fit.process().summary().loc[("x", "power of time in the noise"), "lower"] > 0.25
    assert len(fit.select(5, horizon=2, seed=0, progress=False).table) == 5
