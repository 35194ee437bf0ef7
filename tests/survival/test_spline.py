"""The flexible baseline, and effects that change with time."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import integrate, stats

import jaxcausal as jc
from benchmarks import survival_studies as studies
from jaxcausal.survival import Hazard, SplinePrior, spline_log_likelihood, weibull_log_likelihood
from jaxcausal.survival.inference.design import prepare
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.form import HazardDraw
from jaxcausal.survival.model.smooth import Departure
from tests.recovery import assert_recovered

TIMES, DEPARTURE = np.array([0.5, 1, 2, 4.0]), np.array([0.7, -0.3, -0.3 - 0.8 * np.log(2), 0.4])
START, STOP = np.array([0, 0, 0.1, 0.5, 0.7, 3, 5, 2]), np.array([0.2, 9, 0.3, 1, 3, 3.5, 6, 2])
EVENT = np.array([1, 0, 1, 1, 0, 1, 1, 0])


def likelihood(shape, departure):
    return spline_log_likelihood(
        shape, 3.0, 0.3, START, STOP, EVENT, times=TIMES, departure=departure
    )


@pytest.mark.parametrize("shape", [0.8, 2.5])
def test_the_likelihood_matches_quadrature_and_its_gradient_differences(shape):
    """With a shape of 0.8, t h(t) is flat in one cell."""

    def hazard(time):
        beyond = max(np.log2(time / 4), 0) * (DEPARTURE[3] - DEPARTURE[2])
        bend = np.interp(np.log(time), np.log(TIMES), DEPARTURE) + beyond
        return shape / 3 * (time / 3) ** (shape - 1) * np.exp(0.3 + bend)

    expected = [
        event * np.log(hazard(stop)) - integrate.quad(hazard, start, stop, points=TIMES)[0]
        for start, stop, event in zip(START, STOP, EVENT, strict=True)
    ]
    with jax.enable_x64(True):
        total = jax.jit(lambda both: likelihood(both[0], both[1:]).sum())
        np.testing.assert_allclose(jax.jit(likelihood)(shape, DEPARTURE), expected, atol=1e-7)
        point = np.r_[shape, DEPARTURE]
        differences = [(total(point + h) - total(point - h)) / 2e-6 for h in 1e-6 * np.eye(5)]
        np.testing.assert_allclose(jax.jit(jax.grad(total))(point), differences, rtol=1e-5)


def test_with_no_departure_it_is_the_weibull_in_single_precision_too():
    rows = 1.5, 3.0, 0.3, START.tolist(), STOP.tolist(), EVENT.tolist()
    found = jax.jit(spline_log_likelihood)(*rows, times=TIMES.tolist(), departure=np.zeros(4))
    np.testing.assert_allclose(found, jax.jit(weibull_log_likelihood)(*rows), atol=1e-5)


@pytest.mark.parametrize("events", [1, 10_000])
def test_the_prior_is_as_stated_whatever_tunes_its_sampling(events):
    times = np.random.default_rng(0).weibull(1.3, 400)
    prior = SplinePrior.of(times, events)
    draw = jax.vmap(lambda key: handlers.seed(prior.sample, key)())
    weights, size = jax.jit(draw)(jax.random.split(jax.random.PRNGKey(0), 4000))
    assert stats.kstest(np.log(size), stats.norm(np.log(0.01), 2.5).cdf).pvalue > 1e-4
    standard = np.asarray(weights / size[:, None] / prior.spread)
    np.testing.assert_allclose(standard.std(axis=0), 1, atol=4.5 / np.sqrt(8000))
    columns = np.array([np.interp(np.log(times), prior.log_times, own) for own in prior.basis])
    np.testing.assert_allclose(np.sum((prior.spread[:, None] * columns) ** 2) / 400, 1, rtol=0.25)
    np.testing.assert_allclose(columns.mean(axis=1), 0, atol=0.03)


def test_too_few_event_times_are_refused():
    with pytest.raises(jc.DataError, match="only 3 different times"):
        SplinePrior.of(jnp.array([1.0, 1, 2, 3]))


@pytest.mark.slow
def test_a_bathtub_is_recovered_and_a_weibull_fit_of_it_warns():
    table = studies.trial(0, studies.bathtub, people=3000)
    with pytest.warns(jc.AssumptionWarning, match='baseline="spline"'):
        studies.fit(table, "x + treated", 0)
    fit, events = studies.fit(table, "x + treated", 0, baseline="spline"), table["event"].sum()
    slopes = fit.summary()[:2]
    assert_recovered(slopes["mean"], slopes["sd"], [0.5, -0.7], np.array([1, 2]) / events**0.5)
    curve = fit.survival(studies.BASE, times=studies.TIMES).summary()
    truth = np.exp(-studies.bathtub(studies.TIMES))
    assert_recovered(curve["mean"], curve["sd"], truth, np.sqrt(truth * (1 - truth) / 1500))
    times = np.array([0.1, 3, 9])
    hazard, rate = fit.hazard(studies.BASE, times=times).summary(), 0.075 / times**0.5
    rate += 5 / 9 * (times / 9) ** 4
    assert_recovered(hazard["mean"], hazard["sd"], rate, rate / np.sqrt(events / 12))


def test_a_baseline_can_fall_faster_than_any_weibull():
    """The log hazard's slope in log time is the shape less 1, and goes on falling below -1."""
    followup = jc.FollowUp(studies.trial(0, studies.weibull), id="id", stop="stop", event="event")
    with jax.enable_x64(True):
        form = prepare(Covariates.of(followup, "1"), {}, True)[1].form
        flat, design = Departure(0 * form.spline.spread, 0.0), form.design(np.zeros((0, 1)))
        for shape, power in (1.5, 1.5), (0.2, 0.2), (0.02, -1.6):
            hazards = form.hazards(HazardDraw(Hazard(np.zeros(0), shape, 0.3), flat), design)
            found = hazards.log_hazard(np.array([[0.0], [1.0]])).ravel()
            np.testing.assert_allclose(found, [0.3, 0.3 + power - 1])


@pytest.mark.slow
def test_survival_that_levels_off_is_recovered():
    rng, people, relapse = np.random.default_rng(1), 2000, stats.invweibull(2)
    time = np.where(rng.random(people) < 0.25, relapse.rvs(people, random_state=rng), np.inf)
    table = pd.DataFrame({"id": range(people), "stop": np.minimum(time, 10), "event": time < 10})
    times, fit = np.array([0.6, 1, 2, 10]), studies.fit(table, "1", 0, baseline="spline")
    curve, truth = fit.survival({}, times=times).summary(), 1 - 0.25 * relapse.cdf(times)
    assert_recovered(curve["mean"], curve["sd"], truth, np.sqrt(truth * (1 - truth) / people))


@pytest.mark.slow
@pytest.mark.long
def test_an_effect_that_fades_is_found_by_the_check_and_recovered():
    rng, people = np.random.default_rng(0), 3000
    x, treated = rng.standard_normal(people), rng.integers(0, 2, people)
    # Untreated, the hazard is 0.15. Treatment multiplies it by 0.3 + 0.1 t.
    needed = rng.exponential(np.exp(-0.5 * x)) / 0.15
    death = np.where(treated, (np.sqrt(0.09 + 0.2 * needed) - 0.3) / 0.1, needed)
    columns = {"x": x, "treated": treated, "stop": np.minimum(death, 10), "event": death < 10}
    table = pd.DataFrame(columns).assign(id=range(people))
    with pytest.warns(jc.AssumptionWarning) as caught:
        studies.fit(table, "x + treated", 0)
    assert "most of all for treated" in str(caught[0].message)
    fit, times = studies.fit(table, "x + time_varying(treated)", 0), np.array([1, 4, 8])
    ratios = np.log(fit.time_varying(times=times).draws)
    error = 2 / np.sqrt(table["event"].sum() / 4)
    assert_recovered(ratios.mean((0, 1)), ratios.std((0, 1)), np.log(0.3 + 0.1 * times), error)
    hazards = fit.hazard({k: {"x": 0.3, "treated": k} for k in (0, 1)}, times=[*times, 12]).draws
    later = fit.hazard_ratio_curve("treated", values=1, time=12).draws
    np.testing.assert_allclose(
        hazards[..., 4:] / hazards[..., :4], np.dstack([np.exp(ratios), later])
    )
    assert fit.check().summary()["term"].tolist() == ["x", "all terms", "baseline"]
    assert fit.time_varying().plot().axes
    assert fit.idata.posterior["change"].shape == (2, 500, 3)
    with pytest.raises(ValueError, match="changes with time, so give time="):
        fit.hazard_ratio_curve("treated")
    with pytest.raises(ValueError, match="forecasts with a Weibull baseline"):
        fit.select(10, horizon=1, seed=0)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("time_varying(x):z", {}, "must stand alone"),
        ("time_varying(x, 0)", {}, "whole number from 1"),
        ("time_varying(x)", {"baseline": "weibull"}, "need a spline baseline"),
        ("x", {"baseline": "flexible"}, '"weibull" or "spline"'),
    ],
)
def test_a_bad_specification_is_named(formula, options, words):
    with pytest.raises(ValueError, match=words):
        jc.WeibullPH(formula, **options)


@pytest.mark.parametrize("model", [jc.WeibullPH("strata(x)"), jc.WeibullPH("x", baseline="spline")])
def test_a_learner_has_one_weibull_baseline(model):
    with pytest.raises(ValueError, match="As a learner"):
        model.model("probit")
