"""Chains start apart."""

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist

import jaxcausal as jc
from jaxcausal.learners import Columns, Predictors, Regression
from jaxcausal.runtime.compilation import compiled
from jaxcausal.sampling.chains import Job, Run, Schedule
from jaxcausal.sampling.seeds import as_key
from tests.chains import run_chains


def binary(rows=300, events=60, columns=2):
    ranks = np.random.default_rng(0).random((columns, rows), np.float32)
    y = (np.arange(rows) < events).astype(np.float32)
    return Regression(Predictors(3.5 * (ranks - 0.5), ranks), y, np.ones_like(y))


def logistic(x):
    slopes = numpyro.sample("slopes", dist.Normal().expand([x.shape[1]]))
    return dist.Bernoulli(logits=numpyro.sample("level", dist.Normal(0, 2)) + x @ slopes)


def starts(kernel, data, count=4):
    none = np.zeros(len(data.x.values), int)
    state = kernel.init(data, Columns(none == 0, np.arange(len(none)), none, none > 0, 1))
    return state, [kernel.disperse(np.random.default_rng(k), state, data) for k in range(count)]


@pytest.mark.parametrize(
    ("learner", "rows", "moving"),
    [
        (jc.SoftBART(), 300, lambda state: state.trees.position),
        (jc.SoftBART(), 300, lambda state: state.coefficient),
        (jc.GLM(), 300, lambda state: state.coefficient),
        (jc.GLM(link="logit"), 9000, lambda state: state.queue[-1]),
        pytest.param(
            jc.NumPyroLearner(logistic),
            300,
            lambda state: state.sampler.point.z,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_each_chain_has_its_own_start_of_the_same_form(learner, rows, moving):
    state, own = starts(learner.model("probit").on_fixed_data, binary(rows))
    assert len({moving(start).tobytes() for start in [state, *own]}) == 5
    assert jax.eval_shape(lambda: own[0]) == jax.eval_shape(lambda: state)


def test_a_regressions_starts_are_wider_than_its_posterior():
    state, own = starts(jc.GLM().model("probit"), binary(), 200)
    spread = np.std([start.coefficient for start in own], axis=0)
    assert np.all(spread > np.linalg.norm(state.root, axis=1))


def test_no_chain_starts_behind_a_wall_where_there_are_no_events():
    kernel, data = jc.GLM().model("probit"), binary(1500, events=0, columns=30)

    @compiled
    def path(state):
        def step(state, key):
            return (state := kernel.step(key, state, data, True)), state.coefficient[0]

        return jax.lax.scan(step, state, jax.random.split(as_key(0), 30))[1]

    assert all(len(np.unique(path(start))) > 5 for start in starts(kernel, data, 60)[1])


class Stuck:
    def step(self, key, state, data, settled):
        return state

    def draw(self, state):
        return state


def test_chains_that_cannot_move_disagree_and_repeat_with_the_seed():
    job = Job(Stuck(), np.float32(0), (), lambda rng, state, _: np.float32(rng.random()))
    first, again, other = (
        np.ravel(run_chains([job, job], Run(as_key(seed), Schedule(1, 2, 3, 1))))
        for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert len({*first, *other}) == 12
