"""Time and memory of each model at its usual size and at ten times the people, on short chains.

    uv run python -m benchmarks.tenfold [--models gformula ...]

Each size runs in a process of its own, with one chain. The time of compiling is left out.
"""

import argparse
import multiprocessing
import resource

import jax

from benchmarks.analyses import ANALYSES, quietly
from benchmarks.timing import timed

SWEEPS = {"trees": 500, "weibull": 500, "indication": 20}


def measure(name: str, scale: int) -> tuple[float, float]:
    """CPU seconds, and the peak memory in GiB."""
    spans = []

    def record(event: str, start: float, end: float, **_: object) -> None:
        if "/compile/" in event:
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(record)
    analysis, sweeps = ANALYSES[name](scale), SWEEPS.get(name, 100)
    _, seconds = timed(lambda: quietly(analysis, seed=0, chains=1, warmup=sweeps, draws=sweeps))
    reached = 0.0
    for start, end in sorted(spans):
        seconds -= max(end - max(start, reached), 0)
        reached = max(reached, end)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=ANALYSES, default=list(ANALYSES))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in parser.parse_args().models:
            usual, large = (pool.apply(measure, (name, scale)) for scale in (1, 10))
            print(
                f"{name}: {usual[0]:.1f} and {large[0]:.1f} CPU s, ratio {large[0] / usual[0]:.1f}; "
                f"peaks {usual[1]:.2f} and {large[1]:.2f} GiB",
                flush=True,
            )


if __name__ == "__main__":
    main()
