"""Cohorts of similar size share compiled code, and a sweep may be shared among cores."""

import threading
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from benchmarks.worlds import REGIMES, WORLDS
from jaxcausal.gformula.inference import joint
from jaxcausal.runtime import limits
from jaxcausal.sampling import divided
from tests import analyses

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")]

WORLD = replace(WORLDS["linear"], blank=0.1)
SHORT = analyses.QUIET | {"draws": 10, "warmup": 4, "chains": 1}


@pytest.mark.long
@pytest.mark.parametrize("missing", ["impute", "truncate"])
@pytest.mark.parametrize("learner", [jc.GLM(), jc.GLM("age + lag(dose)", pooled=True)], ids=str)
def test_a_refit_on_a_subgroup_compiles_nothing(learner, missing, compilations):
    def analyse(people):
        cohort = WORLD.cohort(0, people, missing)
        fit = jc.GFormula({"score": learner}, default=jc.GLM()).fit(cohort, **SHORT)
        fit.compare(REGIMES, people=512, estimator="plug-in", **analyses.QUIET)

    analyse(120)
    compilations.clear()
    analyse(103)
    assert not compilations


@dataclass(frozen=True)
class WeightForEachRow:
    def model(self, family):
        return self

    def init(self, data, columns):
        return np.float32(0), np.ones(len(data.y), np.float32)

    def step(self, key, state, data, settled):
        mean = jnp.average(data.y, weights=data.weight * state[1])
        return mean, 5 / (4 + (data.y - mean) ** 2)

    def draw(self, state):
        return state[0]

    def conditional(self, draw, x):
        return jc.learners.Gaussian(jnp.full(x.values.shape[1], draw), jnp.float32(1))


@pytest.mark.long
@pytest.mark.parametrize("history", ["whole", "summary"])
def test_a_learner_gets_as_many_rows_in_a_sweep_as_at_its_start(history):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(120) // 3, "wave": np.arange(120) % 3})
    table[["dose", "score"]] = rng.normal(size=(120, 2))
    table.loc[7, "score"] = np.nan
    cohort = jc.Cohort(table, id="id", time="wave", treatment="dose", outcome="score")
    fit = jc.GFormula(WeightForEachRow(), history=history).fit(cohort, **SHORT)
    assert np.isfinite(fit.summary()["mean"]).all()


def test_a_divided_sweep_uses_every_core_and_gives_the_same_draws(monkeypatch):
    def draws(cores):
        monkeypatch.setattr(limits, "cores", lambda: cores)
        posterior = jc.GFormula(jc.GLM()).fit(WORLD.cohort(0, 120), thin=2, **SHORT).posterior
        return jax.tree.leaves((posterior.draws, posterior.imputed, posterior.fitted))

    whole, run_tasks, met = draws(2), divided.run_tasks, []

    def meeting(tasks):
        """The threads must all be running at once to pass the barrier."""
        barrier = threading.Barrier(len(tasks), timeout=60)

        def after_meeting(task):
            barrier.wait()
            yield from task

        run_tasks([after_meeting(task) for task in tasks])
        met.append(len(tasks))

    monkeypatch.setattr(joint, "DIVIDED_ROWS", 0)
    monkeypatch.setattr(divided, "run_tasks", meeting)
    alone = draws(1)
    np.testing.assert_equal(draws(3), alone)
    assert met == [3] * 24
    for ours, theirs in zip(alone, whole, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.01)
