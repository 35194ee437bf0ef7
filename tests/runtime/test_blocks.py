import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest

import jaxcausal as jc
from benchmarks.worlds import WORLDS
from jaxcausal.runtime import hardware
from jaxcausal.runtime.blocks import Blocks, Routine, each, map_items
from jaxcausal.runtime.compilation import compiled
from jaxcausal.runtime.threads import run_tasks
from jaxcausal.sampling.chains import Job, Run, Schedule
from jaxcausal.sampling.seeds import as_key
from tests import analyses
from tests.chains import run_chains
from tests.sampling.test_chains import Walk

GRID = np.linspace(0, 1, 300, dtype=np.float32)


def spread(grid, item):
    table = jnp.sort(jnp.sin(item * grid[:, None] * grid), axis=0)
    return jnp.trace(table @ table)


@pytest.mark.parametrize("memory", [2**24, 2**26, 2**34])
def test_an_accelerators_blocks_fill_its_memory_and_no_more(monkeypatch, memory):
    monkeypatch.setattr(hardware, "device_memory", lambda: memory)
    items, routine = np.arange(100, dtype=np.float32), Routine(spread)
    with hardware.vectorised(True):
        blocks = Blocks.plan(routine, GRID, items[0], 100, most=7)
        code = blocks.program.lower(GRID, items[: blocks.size]).compile()
        values = map_items(routine, GRID, items.__getitem__, 100, most=7)
    used = blocks.threads * code.memory_analysis().temp_size_in_bytes
    assert used < memory / 2
    assert blocks.size == 100 or used > memory / 50
    tables = np.sort(np.sin(items[:, None, None] * GRID[:, None] * GRID), axis=1).astype(float)
    np.testing.assert_allclose(values, np.einsum("kij,kji->k", tables, tables), atol=0.1)


def test_each_is_a_map_however_it_is_batched(monkeypatch):
    monkeypatch.setattr(hardware, "device_memory", lambda: 400)
    with hardware.vectorised(True):
        np.testing.assert_array_equal(each(jnp.square, jnp.arange(17)), np.arange(17) ** 2)


@pytest.mark.parametrize("memory", [2**16, 2**34])
def test_vectorised_chains_are_the_threaded_ones(monkeypatch, memory):
    jobs = [Job(Walk(), np.full(3, k, np.float32), np.float32(1 + k % 2)) for k in range(5)]
    run = Run(as_key(0), Schedule(70, 9, 3, 2))
    threaded = run_chains(jobs, run)
    monkeypatch.setattr(hardware, "device_memory", lambda: memory)
    with hardware.vectorised(True):
        np.testing.assert_allclose(run_chains(jobs, run), threaded, rtol=1e-5, atol=1e-5)


def test_two_threads_never_run_numpyro_models_at_once():
    def model(x):
        with numpyro.handlers.trace() as sites:
            time.sleep(0.2)
            numpyro.deterministic(str(x.size), x)
            time.sleep(0.2)
        return len(sites)

    def task(size):
        yield int(compiled(model)(np.zeros(size)))

    counts = []
    run_tasks([task(1), task(2)], counts.append, threads=2)
    assert counts == [1, 1]


def test_a_kernel_is_traced_once():
    steps = []

    class Counted(Walk):
        def step(self, *arguments):
            steps.append(1)
            return super().step(*arguments)

    run_chains(
        [Job(Counted(), np.zeros(3, np.float32), np.float32(1))],
        Run(as_key(0), Schedule(5, 5, 2, 1)),
    )
    assert len(steps) == 1


def test_work_stays_on_the_default_device():
    with jax.default_device(jax.devices()[0]):
        assert hardware.devices() == jax.devices()[:1]
    with jax.default_device("cpu"):
        assert not hardware.is_vectorised()


@pytest.mark.parametrize("name", list(analyses.MODELS))
def test_too_many_draws_are_refused_before_anything_is_compiled(name, monkeypatch):
    monkeypatch.setattr(Blocks, "plan", None)
    with pytest.raises(jc.TooLargeError, match=r"would take [\d,.]+ GiB.*Lower draws= or chains="):
        analyses.analyse(name, draws=10**11)


def test_other_requests_are_refused_with_their_own_cure(monkeypatch):
    with analyses.short_chains():
        cohort = WORLDS["linear"].cohort(0, 200, "truncate")
        fit = jc.GFormula(jc.GLM()).fit(cohort, draws=100, **analyses.QUIET)
    with pytest.raises(jc.TooLargeError, match="people="):
        fit.histories(seed=0, people=10**12)
    monkeypatch.setattr(hardware, "host_memory", lambda: 10**6)
    with pytest.raises(jc.TooLargeError, match="fewer regimes"):
        fit.compare({}, **analyses.QUIET)
    with pytest.raises(jc.TooLargeError, match="every draw and observation"):
        _ = fit.idata
