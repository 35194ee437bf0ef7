"""The programs that an accelerator is given hold no loop of unknown length. No GPU is needed."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import subjaxprs

import jaxcausal as jc
from benchmarks.launches import count_work, planned_sweeps
from benchmarks.worlds import WORLDS
from jaxcausal.gformula import forward_pass
from jaxcausal.gformula.inference import joint
from jaxcausal.runtime.control import repeat_up_to
from jaxcausal.runtime.hardware import vectorised
from jaxcausal.sampling.priors import sort_priors
from jaxcausal.sampling.target import Target
from tests import analyses


def operations(function, *arguments):
    """How often each operation occurs in the traced function.

    A `while` is a loop of unknown length, and a `switch` a branch that is chosen as the program runs.
    """

    def names(program):
        for step in program.eqns:
            at_run_time = step.primitive.name == "cond" and not step.params.get(
                "branches_platforms"
            )
            yield "switch" if at_run_time else step.primitive.name
        for inner in subjaxprs(program):
            yield from names(inner)

    return Counter(names(jax.jit(function).trace(*arguments).jaxpr.jaxpr))


def cohort_with_gaps(**options):
    rng, world = np.random.default_rng(0), replace(WORLDS["linear"], blank=0.1)
    table = world.table(0, 120)
    table["grade"] = np.where(table["risk"].isna(), None, rng.choice(list("abcd"), len(table)))
    table["cost"] = np.round(np.exp(table["score"]) * (rng.random(len(table)) < 0.6), 2)
    roles = {"covariates": ["risk", "grade", "cost"], "treatment": "dose", "outcome": "score"}
    cohort = jc.Cohort(
        table, id="id", time="wave", baseline=["age"], kinds={"risk": "normal"}, **roles
    )
    return jc.GFormula({"risk": jc.GLM()}, default=jc.SoftBART(trees=25)).fit(cohort, **options)


@pytest.mark.slow
def test_a_sweep_of_every_learner_and_the_gaps_has_no_unknown_loop_and_keeps_its_branches(
    monkeypatch,
):
    with vectorised(True):
        (sweep,) = planned_sweeps(partial(cohort_with_gaps, **analyses.QUIET), 2)
        found = operations(sweep.function, *sweep.arguments)
        # One chain, with its models in turn, has every branch. Under `vmap`, some might become selections.
        monkeypatch.setattr(joint, "each", jax.lax.map)
        key, state, _, data, settled = sweep.arguments
        state = jax.tree.map(lambda leaf: leaf[0], state)
        alone = operations(sweep.kernel.step, key[0], state, data, settled)
    assert {form for _, form in sweep.kernel.models} == {"gaussian", "probit", "shaped"}
    assert not found["while"]
    assert found["switch"] == alone["switch"] > 0


def test_the_cpus_own_loops_are_noticed():
    with vectorised(False):
        (sweep,) = planned_sweeps(partial(analyses.trees, **analyses.QUIET), 2)
        assert operations(sweep.function, *sweep.arguments)["while"]


@pytest.mark.parametrize("name", ["weibull", "indication"])
def test_no_loop_in_a_gradient_is_of_unknown_length(name, monkeypatch):
    class Found(Exception):
        pass

    def stop(target, data):
        raise Found(target, sort_priors(data))

    monkeypatch.setattr(Target, "energy", stop)
    with pytest.raises(Found) as error:
        analyses.MODELS[name][0](**analyses.QUIET)
    target, data = error.value.args
    positions = np.zeros((2, sum(int(np.prod(shape)) for _, shape in target.sites)))
    with vectorised(True), jax.enable_x64(True):
        found = operations(jax.vmap(jax.grad(target.potential), (0, None)), positions, data)
    assert not found["while"]
    # The filter runs forwards and backwards on one grid, which a real branch chooses.
    assert found["switch"] == (name == "indication")


def test_no_loop_in_a_simulation_is_of_unknown_length():
    fit = jc.load(Path(__file__).parent / "saved" / "format2" / "events-fit.nc")
    with vectorised(True):
        (simulator, program, population, draw, key), _ = fit.pass_inputs({}, seed=0, people=64)
        draws = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), draw)
        simulate = jax.vmap(partial(forward_pass, simulator), (None, None, 0, None, None))
        found = operations(simulate, program, population, draws, key, 0)
    assert found["switch"]
    assert not found["while"]


@pytest.mark.parametrize("count", [0, 1, 2, 3, 5, 6])
def test_a_masked_loop_makes_the_trips_that_it_is_asked_for(count):
    with vectorised(True):
        assert repeat_up_to(6, jnp.int32(count), lambda k, total: total + k + 1, 0) == sum(
            range(count + 1)
        )


def test_the_benchmark_counts_a_compiled_programs_work():
    def work(values, count):
        values = jax.lax.fori_loop(0, 7, lambda _, values: jnp.sort(jnp.sin(values)), values)
        return jax.lax.fori_loop(0, count, lambda _, values: jnp.cos(values), values)

    found = count_work(jax.jit(work).lower(np.ones(10**4), 3).compile().as_text())
    assert (found["loops"], found["unknown loops"], found["waits"]) == (2, 1, 1)
    assert found["launches"] > 2 * 7
