"""Time each model on the default device, and check its answers against the CPU's.

    uv run python -m benchmarks.device [--models gformula ...] [--scale 1] [--draws N] [--warmup N]

The CPU has another seed, so answers are compared by their Monte Carlo errors. The exit status is 1 if
any is more than five of them off. On a CPU, --vectorised runs an accelerator's batching.
"""

import argparse
import sys
import time

import jax
import numpy as np
import pandas as pd

from benchmarks.analyses import ANALYSES, Analysis, quietly
from jaxcausal.runtime.hardware import vectorised

MOST_ERRORS = 5


def on_cpu(analysis: Analysis, options: dict[str, int]) -> pd.DataFrame:
    """The CPU's summary, from another seed."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return quietly(analysis, seed=1, **options)


def worst_error(found: pd.DataFrame, reference: pd.DataFrame) -> float:
    """The largest difference between two summaries' means, in Monte Carlo errors."""
    error = np.hypot(found["mcse"], reference["mcse"]) + 1e-6 * np.abs(reference["mean"]) + 1e-12
    return np.max(np.abs((found["mean"] - reference["mean"]) / error).to_numpy())


def measure(name: str, analysis: Analysis, batching: bool | None, options: dict[str, int]) -> bool:
    """Print the times, and say whether the answers agree."""
    moments = [time.perf_counter()]
    runs = []
    for _ in range(2):
        with vectorised(batching):
            runs.append(quietly(analysis, seed=0, **options))
        moments.append(time.perf_counter())
    found, reference = runs[1], on_cpu(analysis, options)
    first, second, cpu = np.diff([*moments, time.perf_counter()])
    worst = worst_error(found, reference)
    print(
        f"{name}: {first:.1f} s with compilation, then {second:.1f} s; the CPU's check took {cpu:.1f} s. "
        f"The worst of {len(found)} answers is {worst:.1f} Monte Carlo errors off. "
        f"The two runs gave {'the same' if found.equals(runs[0]) else 'different'} answers.",
        flush=True,
    )
    return bool(worst < MOST_ERRORS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--models", nargs="+", choices=ANALYSES, default=list(ANALYSES))
    parser.add_argument("--scale", type=float, default=1, help="times the usual number of people")
    parser.add_argument("--vectorised", action="store_true", default=None)
    for name in ("draws", "warmup", "chains"):
        parser.add_argument(f"--{name}", type=int, help="as in fit")
    options = vars(parser.parse_args())
    models, scale, batching = (options.pop(name) for name in ("models", "scale", "vectorised"))
    print(f"{jax.device_count()} x {jax.devices()[0].device_kind}, JAX {jax.__version__}")
    agree = [measure(name, ANALYSES[name](scale), batching, options) for name in models]
    sys.exit(not all(agree))


if __name__ == "__main__":
    main()
