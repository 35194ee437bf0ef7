"""Simulating every posterior draw, with as many pseudo-persons as the contrasts need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcausal.gformula.estimands import CONTRASTS
from jaxcausal.gformula.program import Plan
from jaxcausal.gformula.simulate import simulate_block
from jaxcausal.gformula.steps import Code, Draws, Population, Program, Totals
from jaxcausal.sampling.runtime import compiled, require_count, run_tasks

BLOCK = 512
LARGEST_BLOCK = 2048
MAX_PEOPLE = 32_768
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
    code: Code,
    program: Program,
    population: Population,
    draws: Draws,
    key: PRNGKeyArray,
    numbers: Int[Array, " draw"],
    block: Int[Array, ""],
) -> Totals:
    """One block of pseudo-persons for each of a batch of numbered posterior draws."""

    def one(item: tuple[Draws, Array]) -> Totals:
        draw, number = item
        own_key = jax.random.fold_in(key, number)
        return simulate_block(code, program, population, draw, own_key, block)[0]

    return jax.lax.map(one, (draws, numbers))


@dataclass(frozen=True)
class Simulation:
    """A plan to run for every posterior draw.

    Attributes:
        estimate: Turns the totals of the plan's reported nodes, led by (draw, regime, node), and the
            draws' numbers, into estimands. With several groups, everyone is put before them.
    """

    plan: Plan
    population: Population
    key: PRNGKeyArray
    estimate: Callable[[Totals, np.ndarray], Estimands]
    grouped: bool = False

    def run(self, blocks: int | None, *, progress: bool) -> Simulated:
        """Simulate `blocks` blocks, or add blocks until each contrast is precise or the cap is met."""
        count = len(self.plan.imputed)
        batches = [_Batch(np.arange(i, min(i + _BATCH, count))) for i in range(0, count, _BATCH)]
        size = len(self.population.group)
        shared = jax.device_put((self.plan.program, self.population))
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
        draws = jax.device_put(self.plan.draws(numbers))
        for block in blocks:
            arguments = program, population, draws, self.key, numbers, np.int32(block)
            sums = np.array(jax.device_get(simulate_batch(self.plan.code, *arguments)), float)
            sums = sums[:, : len(batch.numbers), self.plan.found]
            if self.grouped:
                sums = np.concatenate([sums.sum(axis=-1, keepdims=True), sums], axis=-1)
            totals = Totals(*sums)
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
    return max((float(added[name].max()) for name in CONTRASTS if name in added), default=0)


def require_finite(values: np.ndarray) -> None:
    """Refuse a result that the simulation could not compute."""
    if not np.isfinite(values).all():
        raise ValueError(
            "The simulation met a value that is not a finite number. If a formula takes the log or "
            'root of a variable, declare it in kinds= as "positive", so that its draws stay above 0.'
        )


def block_sizes(people: int | None, groups: int) -> tuple[int | None, int]:
    """How many blocks, if that is fixed, and of what size. It takes two to measure the error."""
    if people is None:
        return None, BLOCK
    require_count("people", people, least=2 * groups)
    blocks = max(-(-people // LARGEST_BLOCK), 2)
    return blocks, -(-people // blocks)
