"""The one loop that runs every Markov chain."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter, mul
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from jaxcausal.common.arguments import require_count
from jaxcausal.runtime.arrays import stack
from jaxcausal.runtime.blocks import Blocks, Routine
from jaxcausal.runtime.hardware import is_vectorised, require_memory, size_of
from jaxcausal.runtime.processes import exchange, own_share
from jaxcausal.runtime.programs import STORE
from jaxcausal.runtime.threads import progress_bar, run_tasks
from jaxcausal.sampling.checkpoint import Checkpoint, Reached
from jaxcausal.sampling.divided import DividedSweeps, Divisible, chain_key, unite

_BUFFER = 64
_SECONDS_PER_CALL = 0.25


class Kernel(Protocol):
    """A Markov kernel. It is hashable, and equal kernels share their compiled code."""

    def step(self, key: PRNGKeyArray, state: Any, data: Any, settled: Bool[Array, ""]) -> Any:
        """The next state. `settled` turns true halfway through warm-up."""

    def draw(self, state: Any) -> Any:
        """What is kept of a state."""


@dataclass(frozen=True, eq=False)
class Deferred:
    """Data that are made when a chain starts and dropped when it ends, since all jobs' would not fit."""

    make: Callable[[], PyTree]
    shapes: PyTree

    @classmethod
    def of(cls, make: Callable[[], PyTree], example: PyTree) -> Self:
        """Given what `make` returns."""
        return cls(make, jax.eval_shape(lambda data: data, example))


class Job(NamedTuple):
    """A posterior to sample: its kernel, a first state, and its data.

    Attributes:
        disperse: Makes one chain's own start from that state and the data. It runs in NumPy.
    """

    kernel: Kernel
    state: PyTree
    data: PyTree | Deferred
    disperse: Callable[[np.random.Generator, PyTree, PyTree], PyTree] | None = None

    @property
    def shapes(self) -> PyTree:
        """The data, or just their shapes."""
        return self.data.shapes if isinstance(self.data, Deferred) else self.data

    def start(self, rng: np.random.Generator, data: PyTree) -> PyTree:
        """Where one chain starts, given the loaded data."""
        return self.state if self.disperse is None else self.disperse(rng, self.state, data)

    def load(self) -> PyTree:
        """The data."""
        return self.data.make() if isinstance(self.data, Deferred) else self.data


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

    @classmethod
    def of(
        cls, draws: int | None, warmup: int, chains: int, thin: int | None, usual: tuple[int, int]
    ) -> Self:
        """With the `usual` draws and thinning where they are None."""
        return cls(
            usual[0] if draws is None else draws, warmup, chains, usual[1] if thin is None else thin
        )

    @property
    def sweeps(self) -> int:
        """The length of one chain."""
        return self.warmup + self.draws * self.thin

    def kept(self, sweeps: int) -> int:
        """The number of draws after so many sweeps."""
        return max(sweeps - self.warmup, 0) // self.thin

    def require_room(self, size: float) -> None:
        """Refuse draws of `size` bytes each, if they are too many for the memory."""
        require_memory(
            size * self.chains * self.draws,
            f"{self.chains:,} chains of {self.draws:,} draws",
            "Lower draws= or chains=. With a larger thin=, fewer draws say as much.",
        )


@dataclass(frozen=True)
class Run:
    """How a fit's chains are run.

    Attributes:
        first_row: The checkpoint's row for the first chain. Runs that share one must not overlap.
    """

    key: PRNGKeyArray
    schedule: Schedule
    progress: bool = False
    checkpoint: Checkpoint | None = None
    first_row: int = 0
    label: str = "Sampling"

    @property
    def spare_key(self) -> PRNGKeyArray:
        """A key that no chain uses."""
        return jax.random.fold_in(self.key, 2**31 - 1)


class Stretch(NamedTuple):
    """Each job's draws, led by (chain, draw), and where each of this process's chains ended."""

    draws: list[PyTree]
    ends: dict[int, Reached]


def _advance(kernel: Kernel, shared: tuple, chain: tuple) -> tuple[PyTree, PyTree]:
    """Keep `count` draws, `thin` sweeps apart. A sweep's key depends on its number alone."""
    (key, (first, count, thin, settle), common), (place, state, own) = shared, chain
    data, key = unite(common, own), chain_key(key, place)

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


def _divide(data: Sequence[PyTree]) -> tuple[PyTree, list[PyTree]]:
    """The leaves that are one object in all, and each one's others. None stands for the rest."""
    same = jax.tree.map(lambda *leaves: all(leaf is leaves[0] for leaf in leaves), *data)
    common = jax.tree.map(lambda leaf, shared: leaf if shared else None, data[0], same)
    own = [jax.tree.map(lambda leaf, shared: None if shared else leaf, one, same) for one in data]
    return common, own


def families_of(jobs: Sequence[Job]) -> list[dict[int, Job]]:
    """The jobs that can share their compiled code, by their numbers."""
    alike: dict[tuple, dict[int, Job]] = {}
    for number, job in enumerate(jobs):
        leaves, structure = jax.tree.flatten((job.state, job.shapes))
        alike.setdefault((job.kernel, structure, *map(np.shape, leaves)), {})[number] = job
    return list(alike.values())


class _Family:
    """The chains of jobs that share their compiled code, and their draws so far.

    Chain c of the family's jth job is row j · chains + c here, and `first` more among all the families.
    `draw` has the shapes of one draw.
    """

    def __init__(self, jobs: dict[int, Job], draw: PyTree, first: int, run: Run) -> None:
        self.jobs, self.first, self.run = jobs, first, run
        self.ends: dict[int, Reached] = {}
        self.places = [(job, chain) for job in jobs for chain in range(run.schedule.chains)]
        self.rows, job = own_share(len(self.places)), next(iter(jobs.values()))
        plan, place = np.zeros(4, np.int32), np.zeros(2, np.int32)
        common, (own,) = _divide([job.shapes])
        kernel, shared, chain = job.kernel, (run.key, plan, common), (place, job.state, own)
        self.advance: Callable[[tuple, tuple], tuple[PyTree, PyTree]]
        if (
            isinstance(kernel, Divisible)
            and not is_vectorised()
            and kernel.is_worth_dividing(job.shapes, run.schedule.chains)
        ):
            self.advance = DividedSweeps.plan(kernel, shared, chain, len(self.rows))
            self.blocks = min(self.advance.update, self.advance.join, key=attrgetter("threads"))
        else:
            routine = Routine(_advance, (kernel,), chain=True)
            self.advance = self.blocks = Blocks.plan(routine, shared, chain, len(self.rows), 1)
        shape = len(self.places), run.schedule.draws
        self.draws = jax.tree.map(lambda leaf: np.empty(shape + leaf.shape, leaf.dtype), draw)

    def resumed(self, earlier: Mapping[int, Reached]) -> dict[int, Reached]:
        """How far this process's rows have got: in the checkpoint, or else in an `earlier` stretch."""
        saved = self.run.checkpoint.chains if self.run.checkpoint else {}
        found = {
            row: saved.get(self.run.first_row + self.first + row, earlier.get(self.first + row))
            for row in self.rows
        }
        return {row: own for row, own in found.items() if own is not None}

    def tasks(self, reached: dict[int, Reached]) -> list[Iterator[int]]:
        """A task for each block. The chains of a block are equally far on."""
        sweeps = np.array([reached[row].sweeps if row in reached else 0 for row in self.rows])
        return [
            self._run(rows, int(sweep), reached)
            for sweep in np.unique(sweeps)
            for rows in self.blocks.split(self.rows[sweeps == sweep])
        ]

    def _place(self, rows: Int[np.ndarray, " row"], reached: dict[int, Reached]) -> tuple:
        """A full block on its devices: its common data, and its chains' places, states and data."""
        rows = np.resize(rows, self.blocks.size)
        places = np.array(self.places, np.int32)[rows]
        # Dividing all the jobs' data alike lets their blocks share their code.
        among = list(self.jobs) if self.blocks.size > 1 else places[:, 0].tolist()
        data = {job: self.jobs[job].load() for job in among}
        common, own = _divide(list(data.values()))
        if rows[0] in reached:
            structure = jax.tree.structure(self.jobs[among[0]].state)
            states = [jax.tree.unflatten(structure, reached[row].state) for row in rows]
        else:
            seed = np.asarray(jax.random.key_data(self.run.key)).tolist()
            states = [
                self.jobs[job].start(np.random.default_rng([*seed, job, chain]), data[job])
                for job, chain in places.tolist()
            ]
        items = (
            places,
            stack(states),
            stack([own[among.index(job)] for job in places[:, 0].tolist()]),
        )
        return self.blocks.share(common), *self.blocks.spread(items)

    def _run(
        self, rows: Int[np.ndarray, " row"], sweep: int, reached: dict[int, Reached]
    ) -> Iterator[int]:
        """Run one block in short calls, so that it can be stopped."""
        schedule, out, affordable = self.run.schedule, jax.tree.leaves(self.draws), 1
        for row in reached.keys() & set(rows.tolist()):
            for target, draws in zip(out, reached[row].draws, strict=False):
                target[row, : len(draws)] = draws
        key, (common, places, states, own) = (
            self.blocks.share(self.run.key),
            self._place(rows, reached),
        )
        while sweep < schedule.sweeps:
            warming, done = sweep < schedule.warmup, schedule.kept(sweep)
            if warming:
                count, thin = 1, min(affordable, schedule.warmup - sweep)
            else:
                thin = schedule.thin
                count = min(max(affordable // thin, 1), _BUFFER, schedule.draws - done)
            plan = np.array([sweep, count, thin, schedule.warmup // 2], np.int32)
            started = time.perf_counter()
            states, kept = self.advance((key, plan, common), (places, states, own))
            jax.block_until_ready(states)
            affordable = int(count * thin * _SECONDS_PER_CALL / (time.perf_counter() - started)) + 1
            if not warming:
                for target, new in zip(out, jax.tree.leaves(kept), strict=True):
                    target[rows, done : done + count] = np.asarray(new)[: len(rows), :count]
            sweep += count * thin
            if self.run.checkpoint:
                now = self._reached(rows, sweep, states).items()
                self.run.checkpoint.record({self.run.first_row + row: own for row, own in now})
            yield count * thin * len(rows)
        ends = self._reached(rows, sweep, states).items()
        self.ends.update({row: own._replace(draws=()) for row, own in ends})

    def _reached(self, rows: np.ndarray, sweep: int, states: PyTree) -> dict[int, Reached]:
        leaves, done = jax.device_get(jax.tree.leaves(states)), self.run.schedule.kept(sweep)
        return {
            self.first + row: Reached(
                sweep,
                [leaf[k] for leaf in leaves],
                [leaf[row, :done] for leaf in jax.tree.leaves(self.draws)],
            )
            for k, row in enumerate(rows)
        }


@STORE.together()
def run_stretch(jobs: Sequence[Job], run: Run, earlier: Mapping[int, Reached] = {}) -> Stretch:
    """Sample every job, on all cores, devices and processes.

    The chains go on from the ends of any `earlier` stretch, which counts as warm-up.
    """
    alike, chains = families_of(jobs), run.schedule.chains
    firsts = [next(iter(members.values())) for members in alike]
    shapes = [jax.eval_shape(job.kernel.draw, job.state) for job in firsts]
    run.schedule.require_room(sum(map(mul, map(len, alike), map(size_of, shapes))))
    own_chains = sum(len(own_share(len(members) * chains)) for members in alike)
    before = sum(chain.sweeps for chain in earlier.values())
    with progress_bar(run.label, own_chains * run.schedule.sweeps - before, run.progress) as bar:
        families: list[_Family] = []
        for members, draw in zip(alike, shapes, strict=True):
            families.append(_Family(members, draw, sum(len(f.places) for f in families), run))
        resumed = [family.resumed(earlier) for family in families]
        bar.skip(sum(chain.sweeps for own in resumed for chain in own.values()) - before)
        # Taking the families in turn compiles their code side by side.
        tasks = sorted(
            (k, j, task)
            for j, family in enumerate(families)
            for k, task in enumerate(family.tasks(resumed[j]))
        )
        try:
            run_tasks(
                [task[2] for task in tasks], bar.update, min(f.blocks.threads for f in families)
            )
        finally:
            if run.checkpoint:
                run.checkpoint.flush()
    exchange([family.draws for family in families])
    results = {
        number: jax.tree.map(lambda leaf, k=k: leaf[k * chains : (k + 1) * chains], family.draws)
        for family in families
        for k, number in enumerate(family.jobs)
    }
    ends = {row: end for family in families for row, end in family.ends.items()}
    return Stretch([results[number] for number in range(len(jobs))], ends)
