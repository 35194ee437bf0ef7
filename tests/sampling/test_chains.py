import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcausal.runtime import limits
from jaxcausal.runtime.threads import run_tasks
from jaxcausal.sampling.chains import Job, Run, Schedule
from jaxcausal.sampling.seeds import as_key
from tests.chains import run_chains


@dataclass(frozen=True)
class Walk:
    def step(self, key, state, data, settled):
        return state + jnp.array([1, settled, data * jax.random.normal(key)])

    def draw(self, state):
        return state


def walk(schedule, seed=0):
    jobs = [Job(Walk(), np.zeros(3, np.float32), np.float32(1))] * 2
    return np.stack(run_chains(jobs, Run(as_key(seed), schedule)))


def test_warmup_thinning_and_settling_reach_the_kernel():
    draws = walk(Schedule(draws=150, warmup=10, chains=3, thin=4))
    assert (draws[..., 0] == 10 + 4 * np.arange(1, 151)).all()
    assert (draws[..., 1] == draws[..., 0] - 5).all()
    assert len(np.unique(draws[:, :, -1, 2])) == 6


def test_draws_do_not_depend_on_the_threads(monkeypatch):
    results = []
    for threads in (1, 5):
        monkeypatch.setattr(limits, "cores", lambda threads=threads: threads)
        results.append(walk(Schedule(200, 30, 4, 1), seed=jax.random.key(0)))
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(results[0], walk(Schedule(200, 30, 4, 1), seed=0))


def test_the_tasks_left_over_start_at_once_and_no_others_do(monkeypatch):
    monkeypatch.setattr(limits, "cores", lambda: 2)
    barrier, running, most = threading.Barrier(3, timeout=30), set(), []

    def task(number):
        running.add(number)
        most.append(len(running))
        if number < 3:
            barrier.wait()
        running.remove(number)
        yield 1

    run_tasks([task(number) for number in range(7)], threads=3)
    assert max(most[:3]) == 3
    assert max(most[3:]) <= 3


def test_an_interruption_stops_the_other_tasks(monkeypatch):
    monkeypatch.setattr(limits, "cores", lambda: 2)
    finished = []

    def long():
        for _ in range(2000):
            time.sleep(0.01)
            yield 1
        finished.append(True)

    def interrupted():
        yield 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_tasks([long(), interrupted(), long()])
    assert not finished


@pytest.mark.slow
def test_a_chains_products_do_not_depend_on_the_size_of_xlas_thread_pool():
    code = (
        "import numpy as np; from jaxcausal.runtime.compilation import compiled_chain, product;"
        "x = np.random.default_rng(0).random((112, 15_000), np.float32);"
        "print(np.asarray(compiled_chain(lambda x: product(x, x.T))(x)).tobytes().hex())"
    )
    # Each process must compile for its own pool.
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    one, many = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=uncached | {"PJRT_NPROC": threads}
        )
        for threads in "18"
    )
    assert one == many
