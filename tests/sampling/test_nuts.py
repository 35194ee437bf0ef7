"""The search for the mode, NUTS's warm-up and the Hamiltonian step, on posteriors that are known."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist

from jaxcausal.results.summary import summarise
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.hamiltonian import Hamiltonian, Phase, hamiltonian_step
from jaxcausal.sampling.nuts import NUTSKernel, first_states, run_from
from jaxcausal.sampling.seeds import as_key
from jaxcausal.sampling.target import Preconditioner, Target, find_mode

SCALES = np.array([0.1, 1.0, 10.0])


@pytest.mark.parametrize("beyond", [np.inf, np.nan, 1e300])
@pytest.mark.parametrize("unit", [0.001, 1.0, 1000.0])
def test_the_mode_is_found_beside_a_wall(beyond, unit):
    def gamma(x):
        if (x <= 0).any():
            return beyond, np.full_like(x, beyond)
        return np.sum(500 * x - 50 * np.log(x)), 500 - 50 / x

    found = find_mode(gamma, Preconditioner(np.array([0.9, 0.02]), unit * np.eye(2)))
    sd = 0.1 / np.sqrt(50)
    np.testing.assert_allclose(found.origin, 0.1, atol=0.25 * sd)


def normal(scales):
    numpyro.sample("x", dist.Normal(0.0, scales))


def sample(warmup, scales=SCALES):
    """Chains whose preconditioner is by default ten times too wide on one axis, and too narrow on another."""
    with jax.enable_x64(True):
        target, guess = Target.of(normal, {"x": (np.zeros(3), 1.0)})
        states = first_states(target.energy(scales), [guess] * 4, as_key(0), warmup, 0.8)
        return run_from(
            NUTSKernel(target), states, scales, Run(as_key(1), Schedule(500, warmup, 4, 1))
        ).read()


def test_warmup_of_any_length_learns_the_scales_and_then_stops(compilations):
    positions, stats = sample(200)
    squares = summarise((positions / SCALES) ** 2)
    assert (np.abs(squares["mean"] - 1) < 4 * squares["mcse"]).all()
    assert (squares["mcse"] < 0.1).all()
    # With the scales left as they were, a trajectory would need about a hundred leaps.
    assert stats.n_steps.mean() < 10
    assert 0.7 < stats.acceptance_rate.mean() < 0.97
    assert (np.ptp(stats.step_size, axis=1) == 0).all()

    compilations.clear()
    np.testing.assert_allclose(sample(0)[1].step_size, 3**-0.25)
    assert not compilations


@pytest.mark.parametrize("warmup", [1, 2, 5])
def test_a_very_short_warmup_leaves_a_step_that_works(warmup):
    _, stats = sample(warmup, np.ones(3))
    # On a standard normal, leapfrog steps above 2 are unstable.
    assert stats.step_size.max() < 2
    assert not stats.diverging.any()
    assert stats.acceptance_rate.mean() > 0.6


def test_a_hamiltonian_step_keeps_its_posterior_even_when_its_leaps_are_coarse():
    # One observation of 0 with variance 1/3, and a standard normal prior: the variance is 1/4.
    hamiltonian = Hamiltonian(
        log_likelihood=lambda positions: -1.5 * positions**2,
        quadratic=lambda at: jnp.sum(at.position**2 + at.momentum**2, axis=1) / 2,
        velocity=lambda momentum: momentum,
        force=lambda position: -4 * position,
    )
    rng, count = np.random.default_rng(0), 20_000
    start = Phase(rng.normal(0, 0.5, (count, 1)), rng.normal(size=(count, 1)))
    step = jax.jit(jax.vmap(lambda at, uniform: hamiltonian_step(hamiltonian, at, 0.8, 3, uniform)))
    assert abs(4 * np.var(step(start, rng.random(count))) - 1) < 4 * np.sqrt(2 / count)
    # Accepting every trajectory does not.
    assert abs(4 * np.var(step(start, np.zeros(count))) - 1) > 8 * np.sqrt(2 / count)
