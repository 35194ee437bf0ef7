"""One chain on several cores: a sweep's independent updates run side by side, from threads.

Each update has its own random numbers, and the same code runs it however many threads there are. So the
draws do not depend on their number.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from jaxcausal.runtime import limits
from jaxcausal.runtime.blocks import Blocks, Routine
from jaxcausal.runtime.threads import run_tasks

type Share = Int[Array, " 2"]
"""The number of a thread, and how many there are. Items are dealt out to them in turn."""


class Divisible(ABC):
    """A kernel whose sweep updates some independent items, and then joins them.

    Its `draw` must only pick out part of the state.
    """

    @abstractmethod
    def is_worth_dividing(self, data: Any, chains: int) -> bool:
        """Whether a sweep of these data takes long enough. It must not depend on the number of cores."""

    @abstractmethod
    def update(
        self, key: PRNGKeyArray, state: Any, data: Any, settled: Array, share: Share
    ) -> PyTree:
        """Arrays that are led by the items. Only those in the `share` need be updated."""

    @abstractmethod
    def join(self, key: PRNGKeyArray, state: Any, data: Any, updated: PyTree) -> Any:
        """The next state, given all the updated items."""

    @abstractmethod
    def draw(self, state: Any) -> Any:
        """What is kept of a state."""


def in_share(share: Share, items: int) -> Bool[Array, " item"]:
    """Which of some items are a thread's."""
    return jnp.arange(items, dtype=jnp.int32) % share[1] == share[0]


def unite(common: PyTree, own: PyTree) -> PyTree:
    """One job's data, from the leaves that all jobs share and its others. None stands for the rest."""
    return jax.tree.map(
        lambda a, b: b if a is None else a, common, own, is_leaf=lambda a: a is None
    )


def chain_key(key: PRNGKeyArray, place: Int[Array, " 2"]) -> PRNGKeyArray:
    """That of a chain, given the numbers of its job and of itself."""
    return jax.random.fold_in(jax.random.fold_in(key, place[0]), place[1])


def _update(kernel: Divisible, shared: tuple, chain: tuple) -> PyTree:
    (key, plan, common), (place, state, own) = shared, chain
    key = jax.random.fold_in(chain_key(key, place), plan[0])
    return kernel.update(key, state, unite(common, own), plan[0] >= plan[1], plan[2:])


def _join(kernel: Divisible, shared: tuple, item: tuple) -> PyTree:
    (key, plan, common), ((place, state, own), updated) = shared, item
    key = jax.random.fold_in(chain_key(key, place), plan[0])
    return kernel.join(key, state, unite(common, own), updated)


def _merge(share: Share, both: tuple[PyTree, PyTree]) -> PyTree:
    """Some items, with those of one thread taken from its own result."""
    return jax.tree.map(
        lambda old, new: jax.vmap(jnp.where)(in_share(share, len(new)), new, old), *both
    )


@dataclass(frozen=True)
class DividedSweeps:
    """Advances a block of chains as the loop in `chains.py` does, with `threads` threads for each sweep."""

    kernel: Divisible
    update: Blocks
    merge: Blocks
    join: Blocks
    threads: int

    @classmethod
    def plan(cls, kernel: Divisible, shared: tuple, chain: tuple, count: int) -> Self:
        """For `count` chains like this one, which share the cores."""
        update = Blocks.plan(Routine(_update, (kernel,), chain=True), shared, chain, count, 1)
        items, share = update.shapes, np.zeros(2, np.int32)
        merge = Blocks.plan(Routine(_merge), share, (items, items), count, 1)
        join = Blocks.plan(Routine(_join, (kernel,), chain=True), shared, (chain, items), count, 1)
        return cls(kernel, update, merge, join, -(-limits.cores() // max(count, 1)))

    def __call__(self, shared: tuple, chains: tuple) -> tuple[PyTree, PyTree]:
        """The states after some sweeps, and the draws that were kept."""
        (key, (first, count, thin, settle), common), (places, states, own) = shared, chains
        kept = []
        for number in range(first, first + count * thin):
            plans = [np.int32([number, settle, k, self.threads]) for k in range(self.threads)]
            now = places, states, own
            updated, *others = self._update([(key, plan, common) for plan in plans], now)
            for plan, other in zip(plans[1:], others, strict=True):
                updated = self.merge(plan[2:], (updated, other))
            states = self.join((key, plans[0], common), (now, updated))
            if (number + 1 - first) % thin == 0:
                kept.append(self.kernel.draw(states))
        return states, jax.tree.map(lambda *draws: np.stack(draws, axis=1), *kept)

    def _update(self, shares: list[tuple], chains: tuple) -> list[PyTree]:
        """Each thread's result."""
        if len(shares) == 1:
            return [self.update(shares[0], chains)]
        results = [None] * len(shares)

        def work(thread: int) -> Iterator[int]:
            results[thread] = jax.block_until_ready(self.update(shares[thread], chains))
            yield 0

        run_tasks([work(thread) for thread in range(len(shares))])
        return results
