"""Simulating every posterior draw, with as many pseudo-persons as the contrasts need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula.simulation.estimands import CONTRASTS
from jaxcausal.gformula.simulation.forward import forward_pass
from jaxcausal.gformula.simulation.program import Plan
from jaxcausal.gformula.simulation.steps import Draws, Population, Simulator, Totals
from jaxcausal.runtime.arrays import put
from jaxcausal.runtime.blocks import Routine, map_items
from jaxcausal.runtime.hardware import require_memory
from jaxcausal.runtime.threads import Report, progress_bar

BLOCK = 512
LARGEST_BLOCK = 2048
MAX_PEOPLE = 32_768
ADDED_VARIANCE = 0.05
_BATCH, _AT_ONCE, _FEW_TOTALS = 20, 4, 1000

type Estimands = dict[str, Float[np.ndarray, "draw ..."]]


class Simulated(NamedTuple):
    """The estimands for each draw, and the share of their variance that simulation added.

    Attributes:
        limited: The greatest share of the living, at any time, who have had a value held at its limits.
    """

    estimands: Estimands
    added_variance: dict[str, np.ndarray]
    people: int
    limited: Float[np.ndarray, " regime"]


def _blocks_at_once(found: Any, population: Population) -> int:
    """How many blocks one call simulates. Where each has many totals, one is work enough."""
    return _AT_ONCE if found.size * (len(population.bounds) - 1) <= _FEW_TOTALS else 1


def _simulate(
    simulator: Simulator, shared: tuple, item: tuple[Draws, Array]
) -> Float[Array, "block ..."]:
    """One draw's totals of the reported nodes, for `count` blocks of pseudo-persons from `first` on."""
    (program, population, found, key, (first, count)), (draws, number) = shared, item
    key = jax.random.fold_in(key, number)

    def add(k: Array, sums: Array) -> Array:
        totals = forward_pass(simulator, program, population, draws, key, first + k)[0]
        return put(sums, jnp.stack(totals)[:, found], k)

    shape = (
        _blocks_at_once(found, population),
        len(Totals._fields),
        *found.shape,
        len(population.bounds) - 1,
    )
    return jax.lax.fori_loop(jnp.int32(0), count, add, jnp.zeros(shape, jnp.float32))


@dataclass(frozen=True)
class Simulation:
    """A plan to run for every posterior draw.

    Attributes:
        estimate: Turns the totals of the plan's reported nodes, led by (draw, regime, node), into
            estimands. With several groups, everyone is put before them.
    """

    plan: Plan
    population: Population
    key: PRNGKeyArray
    estimate: Callable[[Totals], Estimands]
    grouped: bool = False

    def run(self, blocks: int | None, *, progress: bool) -> Simulated:
        """Simulate `blocks` blocks, or add blocks until each contrast is precise or the cap is met."""
        tally, size, wanted = _Tally(), len(self.population.group), blocks or 2
        count, groups = len(self.plan.imputed), len(self.population.bounds) - 1 + self.grouped
        at_once = _blocks_at_once(self.plan.found, self.population)
        require_memory(
            (44 + 4 * at_once) * count * len(Totals._fields) * self.plan.found.size * groups,
            f"The totals of {count:,} draws",
            "Compare fewer regimes at a time, use fewer groups in by=, or fit with fewer draws=.",
        )
        while tally.blocks < wanted:
            label = f"Simulating {wanted * size:,} people per draw"
            with progress_bar(label, count * (wanted - tally.blocks), progress) as bar:
                while tally.blocks < wanted:
                    self._extend(tally, min(wanted - tally.blocks, at_once), bar.update)
            totals = Totals(*(tally.totals / wanted))
            estimands, shares = (
                self.estimate(totals),
                totals.limited / np.maximum(totals.alive, 1e-300),
            )
            limited = shares[..., 0].mean(axis=0).max(axis=1)
            result = Simulated(estimands, tally.added_variance(estimands), wanted * size, limited)
            worst = worst_added_variance(result.added_variance)
            if blocks is None and worst >= ADDED_VARIANCE:
                needed = np.ceil(1.1 * wanted * worst / ADDED_VARIANCE)
                wanted = int(min(needed, MAX_PEOPLE // size))
        return result

    def _extend(self, tally: "_Tally", blocks: int, report: Report) -> None:
        plan, span = self.plan, np.array([tally.blocks, blocks], np.int32)
        each = map_items(
            Routine(_simulate, (plan.simulator,)),
            (plan.program, self.population, plan.found.astype(np.int32), self.key, span),
            lambda numbers: (plan.draws(numbers), numbers),
            len(plan.imputed),
            most=_BATCH,
            report=lambda draws: report(draws * blocks),
        )
        for block in range(blocks):
            sums = np.moveaxis(each[:, block], 1, 0).astype(float)
            if self.grouped:
                sums = np.concatenate([sums.sum(axis=-1, keepdims=True), sums], axis=-1)
            tally.add(sums, self.estimate(Totals(*sums)))


class _Tally:
    """The totals over the blocks so far, and the spread of their estimands between blocks."""

    def __init__(self) -> None:
        self.blocks, self.totals = 0, np.zeros(())
        self.means: Estimands = {}
        self.squares: dict[str, np.ndarray] = {}

    def add(self, totals: np.ndarray, estimands: Estimands) -> None:
        self.blocks += 1
        self.totals = self.totals + totals
        for name, values in estimands.items():
            step = values - self.means.get(name, 0)
            self.means[name] = self.means.get(name, 0) + step / self.blocks
            squares = np.sum(step**2, axis=0) * (1 - 1 / self.blocks)
            self.squares[name] = self.squares.get(name, 0) + squares

    def added_variance(self, estimands: Estimands) -> dict[str, np.ndarray]:
        pairs = (self.blocks - 1) * self.blocks
        return {
            name: added_share(self.squares[name] / (len(values) * pairs), values)
            for name, values in estimands.items()
        }


def added_share(noise: np.ndarray, values: Float[np.ndarray, "draw ..."]) -> np.ndarray:
    """A variance that simulation added to some draws, as a share of the posterior's own; 0 if undefined."""
    variance = values.var(axis=0)
    # The posterior's own variance is what remains, but noise may seem to be all there is.
    own = np.maximum(variance - noise, 0.01 * variance)
    return np.divide(noise, own, out=np.zeros_like(noise), where=own > 0)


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
