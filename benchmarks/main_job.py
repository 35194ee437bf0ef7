"""The README's study from a cold start, beside another checkout's, and its compilation beside bartz's.

    git worktree add ../released 6a7c09c && uv sync --locked --project ../released
    uv run --group benchmark python -m benchmarks.main_job ../released

Each runs alone, in a new process with no compilation cache, on all the cores.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

_START = """
import json, time
started, stages = time.perf_counter(), []
import jax
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: "/compile/" in event and stages.append(
        (time.perf_counter() - seconds, time.perf_counter(), "backend" in event)))

def so_far():
    compiling, end = 0, 0
    for start, stop, _ in sorted(stages):
        compiling, end = compiling + max(stop - max(start, end), 0), max(stop, end)
    return {"seconds": time.perf_counter() - started, "cpu": time.process_time(),
            "compiling": compiling, "programs": sum(stage[2] for stage in stages)}
"""
_STUDY = """
import jaxcausal as jc
def study(table, **options):
    cohort = jc.Cohort(table, id="id", time="year", baseline=["age", "sex", "education"],
                       covariates=["bmi", "smoker", "diabetes", "cholesterol", "dbp"],
                       treatment="sbp", outcome="memory", death_time="died_at")
    fit = jc.GFormula().fit(cohort, seed=0, progress=False, **options)
    lower = jc.Shift(jc.Triangular(-44, -44, 0), above=140, start=5)
    return fit.compare({"lower": lower}, strata=jc.Strata(gap=0.1), seed=1, progress=False).summary()
table = jc.datasets.ageing_cohort(seed=0).table
summary = study(table)
found = so_far() | {"least ess": summary["ess"].min(), "worst r_hat": summary["r_hat"].max()}
"""
_REFIT = """
study(table[table["id"] > 25], draws=100, warmup=50)
found["programs in a refit on 775 people"] = so_far()["programs"] - found["programs"]
"""
_BARTZ = """
import bartz, numpy as np
from benchmarks.friedman import simulate
problem = simulate("A", 800, 0)
x, y, new = (np.asarray(own.T, np.float32) for own in (problem.x, problem.y, problem.new))
bartz.Bart(x, y, seed=0, printevery=None).predict(new).block_until_ready()
found = so_far()
"""


def run(name: str, code: str, python: Path, folder: Path) -> dict[str, float]:
    """Print and return what a program found."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    command = [str(python), "-c", _START + code + "print(json.dumps(found))"]
    own = environment | {"PYTHONPATH": str(folder)}
    found = json.loads(subprocess.check_output(command, cwd=folder, env=own))
    print(f"{name}: " + ", ".join(f"{k} {v:.4g}" for k, v in found.items()), flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout with its own .venv")
    other, here = parser.parse_args().other.resolve(), Path(__file__).parents[1]
    ours = run("This checkout", _STUDY + _REFIT, Path(sys.executable), here)
    theirs = run("The other", _STUDY, other / ".venv/bin/python", other)
    peer = run("bartz's first fit", _BARTZ, Path(sys.executable), here)
    print(
        f"The study takes {ours['seconds'] / theirs['seconds']:.2f} of the other's time. Compiling it takes "
        f"{ours['compiling'] / peer['seconds']:.1f} times bartz's first fit, and "
        f"{ours['compiling'] / peer['compiling']:.1f} times its compilation."
    )


if __name__ == "__main__":
    main()
