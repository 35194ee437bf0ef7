"""The one loop that runs every Markov chain."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from jaxcausal.sampling.runtime import compiled_chain, require_count, run_tasks

_BUFFER = 64
_SECONDS_PER_CALL = 0.25


class Kernel(Protocol):
    """A Markov kernel. It is hashable, and equal kernels share their compiled code."""

    def step(self, key: PRNGKeyArray, state: Any, data: Any, settled: Bool[Array, ""]) -> Any:
        """The next state. `settled` turns true halfway through warm-up."""

    def draw(self, state: Any) -> Any:
        """What is kept of a state."""


class Job(NamedTuple):
    """A posterior to sample: its kernel, the state that its chains start from, and its data."""

    kernel: Kernel
    state: PyTree
    data: PyTree


@dataclass(frozen=True)
class Schedule:
    """`chains` chains, each of `warmup` sweeps and then `draws` draws `thin` sweeps apart."""

    draws: int
    warmup: int
    chains: int
    thin: int

    def __post_init__(self) -> None:
        require_count("draws", self.draws)
        require_count("warmup", self.warmup, least=0)
        require_count("chains", self.chains)
        require_count("thin", self.thin)

    @property
    def sweeps(self) -> int:
        """The length of one chain."""
        return self.warmup + self.draws * self.thin


@partial(compiled_chain, static_argnums=0)
def _advance(
    kernel: Kernel, key: PRNGKeyArray, state: PyTree, data: PyTree, plan: Int[Array, "6"]
) -> tuple[PyTree, PyTree]:
    """Keep `count` draws, `thin` sweeps apart. A sweep's key depends on its number alone."""
    job, chain, first, count, thin, settle = plan
    key = jax.random.fold_in(jax.random.fold_in(key, job), chain)

    def sweep(number: Array, state: PyTree) -> PyTree:
        return kernel.step(jax.random.fold_in(key, number), state, data, number >= settle)

    def keep(slot: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        state, kept = carry
        start = first + slot * thin
        state = jax.lax.fori_loop(start, start + thin, sweep, state)
        return state, jax.tree.map(lambda k, new: k.at[slot].set(new), kept, kernel.draw(state))

    shapes = jax.eval_shape(kernel.draw, state)
    kept = jax.tree.map(lambda leaf: jnp.zeros((_BUFFER, *leaf.shape), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, count, keep, (state, kept))


def _chain(
    job: Job, key: PRNGKeyArray, place: tuple[int, int], schedule: Schedule, out: PyTree
) -> Iterator[int]:
    """Run one chain in short calls, writing its draws into `out`."""
    state, data = jax.device_put((job.state, job.data))
    sweep, affordable = 0, 1
    while sweep < schedule.sweeps:
        warming = sweep < schedule.warmup
        done = (sweep - schedule.warmup) // schedule.thin
        if warming:
            count, thin = 1, min(affordable, schedule.warmup - sweep)
        else:
            thin = schedule.thin
            count = min(max(affordable // thin, 1), _BUFFER, schedule.draws - done)
        plan = np.array([*place, sweep, count, thin, schedule.warmup // 2], np.int32)
        started = time.perf_counter()
        state, kept = jax.block_until_ready(_advance(job.kernel, key, state, data, plan))
        affordable = int(count * thin * _SECONDS_PER_CALL / (time.perf_counter() - started)) + 1
        if not warming:
            for target, new in zip(jax.tree.leaves(out), jax.tree.leaves(kept), strict=True):
                target[place[1], done : done + count] = np.asarray(new)[:count]
        sweep += count * thin
        yield count * thin


def run_chains(
    jobs: Sequence[Job], key: PRNGKeyArray, schedule: Schedule, *, progress: bool
) -> list[PyTree]:
    """Sample every job on all cores. Each result is NumPy arrays led by (chain, draw)."""
    results = [
        jax.tree.map(
            lambda leaf: np.empty((schedule.chains, schedule.draws, *leaf.shape), leaf.dtype),
            jax.eval_shape(job.kernel.draw, job.state),
        )
        for job in jobs
    ]
    tasks = [
        _chain(job, key, (number, chain), schedule, results[number])
        for chain in range(schedule.chains)
        for number, job in enumerate(jobs)
    ]
    run_tasks(tasks, total=len(tasks) * schedule.sweeps, label="Sampling", progress=progress)
    return results
