"""Simulating every posterior draw, with as many pseudo-persons as the contrasts need."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.gformula.estimands import CONTRASTS
from jaxcausal.gformula.simulate import Models, Population, Program, Totals, simulate_block
from jaxcausal.sampling.runtime import compiled, run_tasks

BLOCK = 1024
MAX_PEOPLE = 32 * BLOCK
ADDED_VARIANCE = 0.05
_BATCH = 20

type Estimands = dict[str, Float[np.ndarray, "draw ..."]]


class Simulated(NamedTuple):
    """The estimands for each draw, and the share of their variance that simulation added."""

    estimands: Estimands
    added_variance: dict[str, np.ndarray]
    people: int


@partial(compiled, static_argnums=0)
def simulate_batch(
    models: Models,
    program: Program,
    population: Population,
    draws: tuple[PyTree, ...],
    key: PRNGKeyArray,
    numbers: Int[Array, " draw"],
    block: Int[Array, ""],
) -> Totals:
    """One block of pseudo-persons for each of a batch of numbered posterior draws."""

    def one(item: tuple[tuple[PyTree, ...], Array]) -> Totals:
        draw, number = item
        own_key = jax.random.fold_in(key, number)
        return simulate_block(models, program, population, draw, own_key, block)

    return jax.lax.map(one, (draws, numbers))


@dataclass(frozen=True)
class Simulation:
    """A program to run for every posterior draw.

    Attributes:
        draws: For each kernel, the draws of each of its equations, with the chains end to end.
        reduce: Picks what is wanted from the totals of a batch. Its results must add over blocks.
        estimate: Turns their mean over blocks, and the draws' numbers, into estimands.
    """

    models: Models
    draws: Sequence[Sequence[PyTree]]
    program: Program
    population: Population
    key: PRNGKeyArray
    reduce: Callable[[Totals], Totals]
    estimate: Callable[[Totals, np.ndarray], Estimands]

    def run(self, blocks: int | None, *, progress: bool) -> Simulated:
        """Simulate `blocks` blocks, or add blocks until each contrast is precise or the cap is met."""
        count = len(jax.tree.leaves(self.draws)[0])
        batches = [_Batch(np.arange(i, min(i + _BATCH, count))) for i in range(0, count, _BATCH)]
        size = len(self.population.group)
        shared = jax.device_put((self.program, self.population))
        done, wanted = 0, blocks or 2
        while done < wanted:
            run_tasks(
                [self._extend(batch, range(done, wanted), *shared) for batch in batches],
                total=count * (wanted - done) * size,
                label=f"Simulating {wanted * size:,} people per draw",
                progress=progress,
            )
            done = wanted
            result = Simulated(*self._combine(batches, done), done * size)
            worst = worst_added_variance(result.added_variance)
            if blocks is None and worst >= ADDED_VARIANCE:
                needed = np.ceil(1.1 * done * worst / ADDED_VARIANCE)
                wanted = int(min(needed, MAX_PEOPLE // size))
        return result

    def _extend(
        self, batch: "_Batch", blocks: range, program: Program, population: Population
    ) -> Iterator[int]:
        numbers = np.resize(batch.numbers, _BATCH).astype(np.int32)
        draws = jax.device_put(
            tuple(
                jax.tree.map(lambda *leaves: np.stack([a[numbers] for a in leaves], axis=1), *stack)
                for stack in self.draws
            )
        )
        for block in blocks:
            totals = simulate_batch(
                self.models, program, population, draws, self.key, numbers, np.int32(block)
            )
            totals = self.reduce(
                Totals(*(np.asarray(a, float)[: len(batch.numbers)] for a in totals))
            )
            batch.add(totals, self.estimate(totals, batch.numbers))
            yield len(batch.numbers) * len(population.group)

    def _combine(self, batches: list["_Batch"], blocks: int) -> tuple[Estimands, dict]:
        estimates = [self.estimate(Totals(*(b.totals / blocks)), b.numbers) for b in batches]
        estimands = {name: np.concatenate([e[name] for e in estimates]) for name in estimates[0]}
        added = {}
        for name, values in estimands.items():
            squares = sum(batch.squares[name] for batch in batches)
            noise = squares / (len(values) * (blocks - 1) * blocks)
            variance = values.var(axis=0)
            # The posterior's own variance is what remains, but noise may seem to be all there is.
            own = np.maximum(variance - noise, 0.01 * variance)
            added[name] = np.divide(noise, own, out=np.zeros_like(noise), where=own > 0)
        return estimands, added


class _Batch:
    """Some draws' totals over the blocks so far, and the spread of their estimands between blocks."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.numbers, self.blocks = numbers, 0
        self.totals = np.zeros(())
        self.means: Estimands = {}
        self.squares: dict[str, np.ndarray] = {}

    def add(self, totals: Totals, estimands: Estimands) -> None:
        self.blocks += 1
        self.totals = self.totals + np.stack(totals)
        for name, values in estimands.items():
            step = values - self.means.get(name, 0)
            self.means[name] = self.means.get(name, 0) + step / self.blocks
            squares = np.sum(step**2, axis=0) * (1 - 1 / self.blocks)
            self.squares[name] = self.squares.get(name, 0) + squares


def worst_added_variance(added: dict[str, np.ndarray]) -> float:
    """The largest share among the contrasts."""
    return max(float(added[name].max(initial=0)) for name in CONTRASTS if name in added)
