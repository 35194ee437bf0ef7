"""Time per sweep and memory of the tree sampler as the rows grow.

taskset -c 0 uv run python -m benchmarks.scaling
"""

import jax
import numpy as np

from benchmarks.friedman import simulate
from benchmarks.timing import best_seconds
from jaxcausal.learners import Columns, Encoding, Regression
from jaxcausal.runtime.compilation import compiled_chain
from jaxcausal.sampling.seeds import as_key
from jaxcausal.trees import SoftTreeKernel
from jaxcausal.trees.model.state import State

KERNEL = SoftTreeKernel()
SWEEPS = 20


@compiled_chain
def sweeps(key: jax.Array, state: State, data: Regression) -> State:
    def sweep(number: jax.Array, state: State) -> State:
        return KERNEL.step(jax.random.fold_in(key, number), state, data, number >= 0)

    return jax.lax.fori_loop(0, SWEEPS, sweep, state)


def main() -> None:
    for rows in (1_000, 10_000, 100_000):
        problem = simulate("A", rows, 0)
        y = np.float32((problem.y - problem.y.mean()) / problem.y.std())
        data = Regression(Encoding.of(problem.x.T)(problem.x.T), y, np.ones_like(y))
        columns = Columns(np.ones(20, bool), np.arange(20), problem.lags, np.zeros(20, bool), 4)
        state, data = jax.device_put((KERNEL.init(data, columns), data))
        run = sweeps.jit().lower(as_key(0), state, data).compile()
        (seconds,) = best_seconds((run, as_key(1), run(as_key(0), state, data), data), repeats=3)
        memory = run.memory_analysis()
        size = memory.temp_size_in_bytes + memory.argument_size_in_bytes
        print(
            f"{rows:>7} rows: {seconds / SWEEPS * 1e3:6.2f} ms a sweep, "
            f"{seconds / SWEEPS / rows * 1e9:4.0f} ns and {size / rows:4.0f} bytes a row"
        )


if __name__ == "__main__":
    main()
