"""A surrogate only proposes: the draws are the exact posterior's, or there are none."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from scipy import stats

from jaxcausal.results.summary import summarise
from jaxcausal.sampling import screened
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.screened import ScreenedKernel, expected_acceptance, is_sound
from jaxcausal.sampling.seeds import as_key
from jaxcausal.sampling.surrogate import PEOPLE, Polynomials, Surrogate, SurrogateData
from jaxcausal.sampling.target import Target

COUNTS = np.array([0.0, 1, 0, 2, 1, 0])


def exact(counts):
    """The rate's posterior is Gamma(1 + 4, 1 + 6)."""
    rate = numpyro.sample("rate", dist.Exponential(1.0))
    numpyro.factor("people", jnp.sum(counts * jnp.log(rate) - rate))


def rough(weighted):
    counts, weights = weighted
    rate = numpyro.sample("rate", dist.Exponential(1.0))
    terms = numpyro.deterministic(PEOPLE, -((counts - rate) ** 2) / 2)
    numpyro.factor("people", weights @ terms)


def undefined_above_1(weighted):
    counts, weights = weighted
    rate = numpyro.sample("rate", dist.Exponential(1.0))
    terms = jnp.where(rate < 1, counts * jnp.log(rate) - rate, jnp.nan)
    numpyro.factor("people", weights @ numpyro.deterministic(PEOPLE, terms))


def sample(scale, rough=rough, start=0.0):
    """With the rough likelihood of counts that are `scale` times too large."""
    with jax.enable_x64(True):
        target, guess = Target.of(exact, {"rate": (np.full((), start), 0.5)})
        kernel = ScreenedKernel(Surrogate(rough, target.sites), target)
        data = SurrogateData.of(scale * COUNTS, np.ones(6), Polynomials.of(guess, np.zeros(1)))
        run = Run(as_key(0), Schedule(4000, 50, 2, 1))
        sampled = screened.sample_screened(
            kernel, data, COUNTS, [guess], run, transitions=2, target_accept=0.8
        )
    return sampled and sampled.read()


@pytest.mark.slow
def test_the_draws_are_exact_or_refused_however_poor_the_surrogate(monkeypatch):
    calibrated = sample(1.5)
    monkeypatch.setattr(screened, "calibrate", lambda surrogate, first, *_: first)
    assert sample(8.0) is None
    monkeypatch.setattr(screened, "is_sound", lambda *_: True)
    uncalibrated = sample(1.5)

    posterior = stats.gamma(5, scale=1 / 7)
    for draws in calibrated, uncalibrated:
        rates = np.exp(draws.positions)
        rows = summarise(np.dstack([rates, rates < posterior.ppf(0.1)]))
        assert np.all(np.abs(rows["mean"] - [posterior.mean(), 0.1]) < 4 * rows["mcse"])
        assert rows["mcse"][0] < 0.02  # The uncalibrated surrogate's own mean is 0.2 too high.
        log_density = posterior.logpdf(rates[..., 0]) + draws.positions[..., 0]
        assert np.ptp(draws.stats["lp"] - log_density) < 1e-8
    assert calibrated.stats["accepted"].mean() > uncalibrated.stats["accepted"].mean() + 0.05


@pytest.mark.parametrize("start", [-0.5, 0.5])
def test_a_surrogate_that_is_undefined_in_part_of_the_posterior_is_refused(start):
    """The posterior has 17% of its mass above 1, which such a surrogate could never propose."""
    assert sample(1.0, undefined_above_1, start) is None


def test_the_expected_acceptance_is_that_of_normal_errors():
    errors = np.random.default_rng(0).normal(0, 0.8, 2000)
    assert expected_acceptance(errors) == pytest.approx(2 * stats.norm.cdf(-0.8 / 2**0.5), abs=0.03)


def test_chains_that_reject_stick_or_are_trapped_are_unsound():
    turn, errors = np.arange(400).reshape(2, 200), np.zeros((2, 200))
    assert is_sound(turn % 2 == 0, errors)
    assert not is_sound(turn % 3 == 0, errors)
    assert not is_sound(turn < 350, errors)
    assert not is_sound(turn >= 0, errors + np.array([[0], [8]]))
