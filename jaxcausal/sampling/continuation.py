"""Chains that have stopped, and can go on from where they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxcausal.runtime.hardware import size_of
from jaxcausal.runtime.programs import STORE
from jaxcausal.sampling.chains import Job, Run, Schedule, Stretch, run_stretch

_CHECKPOINT_ROWS = 2**24
_FURTHER = "Sampling further"


@dataclass(frozen=True, eq=False)
class Sampled[T]:
    """Some jobs' chains so far, and how to read a result from their draws.

    A sweep's random numbers depend on its number alone. So chains that go on are the ones that a longer
    run would have given.

    Attributes:
        run: Its schedule is that of the whole chains.
        reader: Makes the result of each job's draws and that schedule.
        x64: Whether the chains run in double precision.
    """

    jobs: Sequence[Job]
    run: Run
    stretch: Stretch
    reader: Callable[[list[PyTree], Schedule], T]
    x64: bool

    @staticmethod
    def of(jobs: Sequence[Job], run: Run) -> "Sampled[list[PyTree]]":
        """Run the chains. Each job's draws are arrays led by (chain, draw)."""
        return Sampled(jobs, run, run_stretch(jobs, run), lambda own, _: own, jax.enable_x64.value)

    def then[U](self, function: Callable[[T, Schedule], U]) -> "Sampled[U]":
        """The same chains, whose result is a function of this one's and of their schedule."""
        first = self.reader

        def reader(draws: list[PyTree], schedule: Schedule) -> U:
            return function(first(draws, schedule), schedule)

        return Sampled(self.jobs, self.run, self.stretch, reader, self.x64)

    def read(self) -> T:
        """The result."""
        with jax.enable_x64(self.x64), STORE.together():
            return self.reader(self.stretch.draws, self.run.schedule)

    def extended(self, draws: int, *, progress: bool) -> "Sampled[T]":
        """With more draws in each chain, which no checkpoint keeps."""
        schedule = replace(self.run.schedule, draws=self.run.schedule.draws + draws)
        run = replace(
            self.run, schedule=schedule, progress=progress, checkpoint=None, label=_FURTHER
        )
        return self._go_on(run, self.stretch.draws, draws)

    def doubled(self, label: str = _FURTHER) -> "Sampled[T]":
        """With as many draws, twice as far apart. The progress bar shows the `label`."""
        schedule = self.run.schedule
        run = replace(
            self.run,
            schedule=replace(schedule, thin=2 * schedule.thin),
            first_row=self.run.first_row + _CHECKPOINT_ROWS,
            label=label,
        )
        kept = jax.tree.map(lambda leaf: leaf[:, 1::2], self.stretch.draws)
        return self._go_on(run, kept, schedule.draws - schedule.draws // 2)

    def _go_on(self, run: Run, kept: list[PyTree], more: int) -> "Sampled[T]":
        # The old draws, the new ones and their union are held together.
        run.schedule.require_room(
            2 * size_of(self.stretch.draws) / run.schedule.chains / self.run.schedule.draws
        )
        rest = replace(run.schedule, warmup=self.run.schedule.sweeps, draws=more)
        with jax.enable_x64(self.x64):
            new = run_stretch(self.jobs, replace(run, schedule=rest), self.stretch.ends)
        draws = jax.tree.map(lambda *both: np.concatenate(both, axis=1), kept, new.draws)
        return replace(self, run=run, stretch=Stretch(draws, new.ends))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled fit leaves its sampler behind, as a saved one does."""
        return type(None), ()
