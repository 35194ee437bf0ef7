"""Forest prediction beside its logistic gates alone, in nanoseconds per split and row.

uv run python -m benchmarks.prediction
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcausal as jc
from benchmarks.friedman import simulate
from benchmarks.timing import best_seconds, gates_alone
from jaxcausal.runtime.compilation import compiled
from jaxcausal.trees import Splits, predict


@compiled
def forests(splits: Splits, ranks: jax.Array) -> jax.Array:
    """The sum of every draw's predictions."""
    total = jnp.zeros(ranks.shape[1])
    return jax.lax.scan(lambda total, draw: (total + predict(draw, ranks), None), total, splits)[0]


def main() -> None:
    problem = simulate("A", 1500, 0)
    fit = jc.SoftBART().fit(problem.x, problem.y, lags=problem.lags, seed=0, progress=False)
    splits = jax.device_put(jax.tree.map(lambda leaf: leaf[0], fit.draws.splits))
    count = int(splits.ends[:, -1].sum())
    print(f"{len(splits.ends)} posterior forests, with {count / len(splits.ends):.1f} splits each")
    for rows in (1_000, 10_000):
        ranks = jnp.asarray(np.random.default_rng(0).random((20, rows), np.float32))
        forest, gates = best_seconds((forests, splits, ranks), (gates_alone, splits, ranks))
        print(
            f"{rows:>6} rows: forest {forest / count / rows * 1e9:.2f} ns, "
            f"gates alone {gates / count / rows * 1e9:.2f} ns, ratio {forest / gates:.2f}"
        )


if __name__ == "__main__":
    main()
