"""What the speed benchmarks share."""

import argparse
import time
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxcausal.runtime.arrays import at
from jaxcausal.runtime.compilation import compiled
from jaxcausal.trees import Splits


def run_parts(description: str | None, parts: Mapping[str, Callable[[], None]]) -> None:
    """Run the parts of a benchmark that --parts names; by default, all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


def timed[T](work: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """A result, and the CPU seconds that it took."""
    started = time.process_time()
    return work(*arguments), time.process_time() - started


def best_seconds(*calls: tuple, repeats: int = 5) -> np.ndarray:
    """The least CPU time of each (function, *arguments), called in turns after a first call."""
    seconds = np.empty((repeats + 1, len(calls)))
    for repeat in range(repeats + 1):
        for k, (function, *arguments) in enumerate(calls):
            started = time.process_time()
            jax.block_until_ready(function(*arguments))
            seconds[repeat, k] = time.process_time() - started
    return seconds[1:].min(axis=0)


@compiled
def gates_alone(splits: Splits, ranks: jax.Array) -> jax.Array:
    """The sum of one logistic gate for each split of each of a stack of forests, and nothing else."""

    def forest(total: jax.Array, draw: Splits) -> tuple[jax.Array, None]:
        def add(k: jax.Array, total: jax.Array) -> jax.Array:
            x = at(ranks, at(draw.column, k))
            return total + jax.nn.sigmoid((at(draw.cut, k) - x) * at(draw.slope, k))

        return jax.lax.fori_loop(0, draw.ends[-1], add, total), None

    return jax.lax.scan(forest, jnp.zeros(ranks.shape[1]), splits)[0]
