"""This checkout beside another: whether their answers agree, and the ratio of their CPU times.

    git worktree add ../released 6a7c09c && uv sync --locked --project ../released
    uv run python -m benchmarks.release ../released [--models gformula ...]

Each side runs its own `benchmarks.analyses` in its own environment, both at once with a core each, and
with different seeds. The exit status is 1 if any answer is more than five Monte Carlo errors off.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.device import MOST_ERRORS

SETTINGS = {
    "gformula": (1, {"chains": 2, "warmup": 200, "draws": 150, "thin": 2}),
    "imputation": (1, {"chains": 2, "warmup": 200, "draws": 150, "thin": 2}),
    "trees": (1, {"chains": 4, "warmup": 1000, "draws": 1000}),
    "weibull": (1, {"chains": 4, "warmup": 200, "draws": 1000}),
    "indication": (0.1, {"chains": 1, "warmup": 40, "draws": 40}),
}
"""Each analysis's size, as a share of the usual one, and its chains."""

_ONE_SIDE = """
import json, os, sys, time
name, scale, options, seed, core = json.loads(sys.argv[1])
os.sched_setaffinity(0, [core])
from benchmarks.analyses import ANALYSES, quietly
if seed:  # Version 0.1.0 shrank values from two or more waves back, where today's models do not.
    from jaxcausal.gformula.layout import Layout
    Layout._distant = lambda self, node, distant=Layout._distant: distant(self, node) & False
as_before = {"steady": True} if name == "indication" and not seed else {}  # Seed 0 is this checkout's.
analysis, seconds = ANALYSES[name](scale, **as_before), []
for _ in range(2):
    started = time.process_time()
    summary = quietly(analysis, seed=seed, **options)
    seconds.append(time.process_time() - started)
labels = summary.iloc[:, : summary.columns.get_loc("mean")].drop(columns="estimator", errors="ignore")
rows = labels.astype(str).agg(" ".join, axis=1) if labels.size else summary.index.astype(str)
print(json.dumps([seconds, list(rows), summary[["mean", "mcse", "sd"]].to_numpy().tolist()]))
"""


def measure(name: str, other: Path) -> bool:
    """Print one analysis's line, and say whether its answers agree."""
    sides = [(Path(sys.executable), Path(__file__).parents[1]), (other / ".venv/bin/python", other)]
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    running = [
        subprocess.Popen(
            [python, "-c", _ONE_SIDE, json.dumps([name, *SETTINGS[name], seed, core])],
            cwd=folder,
            env=environment | {"PYTHONPATH": str(folder)},
            stdout=subprocess.PIPE,
        )
        for seed, ((python, folder), core) in enumerate(
            zip(sides, sorted(os.sched_getaffinity(0)), strict=False)
        )
    ]
    seconds, tables = [], []
    for process in running:
        own, rows, values = json.loads(process.communicate()[0])
        table = pd.DataFrame(values, rows, ["mean", "mcse", "sd"])
        seconds.append(np.array(own))
        tables.append(table.set_index(table.groupby(level=0).cumcount(), append=True))
    ours, theirs = tables[0].loc[tables[1].index], tables[1]
    error = np.hypot(ours["mcse"], theirs["mcse"]) + 1e-6 * np.abs(theirs["mean"]) + 1e-12
    distances = ((ours["mean"] - theirs["mean"]) / error).abs()
    worst, row = distances.max(skipna=False), distances.idxmax()
    widths = (ours["sd"] / theirs["sd"]).median()
    first, second = (
        f"{a:.1f} s against {b:.1f} s ({a / b:.2f})" for a, b in zip(*seconds, strict=True)
    )
    print(
        f"{name}: {first} with compilation, then {second}. The worst of {len(theirs)} answers is "
        f"{worst:.1f} Monte Carlo errors off ({row[0]}: {ours['mean'][row]:.4g} against "
        f"{theirs['mean'][row]:.4g}, with a standard deviation of {theirs['sd'][row]:.2g}). "
        f"The median ratio of standard deviations is {widths:.2f}.",
        flush=True,
    )
    return bool(worst < MOST_ERRORS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout with its own .venv")
    parser.add_argument("--models", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    arguments = parser.parse_args()
    agree = [measure(name, arguments.other.resolve()) for name in arguments.models]
    sys.exit(not all(agree))


if __name__ == "__main__":
    main()
