"""The cost of long records: by the row, beside version 0.1.0, and for 20,000 people over 60 months.

    uv run python -m benchmarks.long_records [--parts rows release glm trees]

The part `release` needs a checkout of 6a7c09c with its own environment, named by JAXCAUSAL_RELEASE. Each
measurement has a process of its own. Times are CPU seconds. The records are those of a simulated world.
"""

import ctypes
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxcausal as jc

ROLES = {"baseline": ["age", "male"], "treatment": "treated", "outcome": None, "died": "died"}
COVARIATES = ["marker", "flare", "score"]
REGIMES = {"never": jc.Set(0), "always": jc.Set(1)}
QUIET = {"seed": 0, "progress": False}
SCHEDULES = {
    "glm": {},
    "trees": {"chains": 2, "warmup": 150, "draws": 350, "thin": 1},
}


def records(
    waves: int, people: int, *, gaps: bool = False, covariates: int = 2
) -> tuple[pd.DataFrame, dict]:
    """A table with a cumulative effect and two or three covariates, and its true risks."""
    from benchmarks.long_worlds import LongWorld

    world = LongWorld.draw(5)
    unused = COVARIATES[covariates:]
    terms = {name: [t for t in own if t.name not in unused] for name, own in world.terms.items()}
    world = replace(world, waves=waves + 1, terms=terms, gaps=False).with_mortality()
    table = world.table(people).query("wave < @waves").drop(columns=unused)
    table["died"] = 1 * (table.pop("died_at") == table["wave"] + 0.5)
    if gaps:
        for name, rng in zip(COVARIATES[:2], np.random.default_rng(0).spawn(2), strict=True):
            table[name] = table[name].mask(rng.random(len(table)) < 0.2)
    truth = world.truth()
    risks = {name: -truth["survival_difference", name] for name in REGIMES}
    return table.sort_values(["id", "wave"]), risks | {"natural": 1 - truth["survival", "natural"]}


def read(path: str) -> jc.Cohort:
    table = pd.read_csv(path)
    covariates = [name for name in COVARIATES if name in table]
    return jc.Cohort(table, id="id", time="wave", covariates=covariates, **ROLES)


def resident(field: str = "VmHWM") -> float:
    """The most bytes that the process has held, as Linux reports them; or with "VmRSS", those it holds."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(float(line.split()[1]) for line in lines if line.startswith(field))


def forget_the_peak() -> float:
    """Give freed memory back, start the peak afresh, and return what is held."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return resident("VmRSS")


def measure_sweeps(path: str, sweeps: int, simulate: bool) -> dict:
    """For the default model: the time of compiling and, once compiled, the time and memory of the rest."""
    cohort = read(path)

    def analyse(warmup: int) -> np.ndarray:
        started = time.process_time()
        fit = jc.GFormula().fit(cohort, chains=1, warmup=warmup, draws=1, thin=1, **QUIET)
        fitted = time.process_time()
        if simulate:
            fit.compare(REGIMES, people=1024, **QUIET)
        return np.diff([started, fitted, time.process_time()])

    first, held, second, longer = analyse(1), forget_the_peak(), analyse(1), analyse(1 + sweeps)
    return {
        "compile": sum(first - second),
        "setup": second[0],
        "sweep": (longer[0] - second[0]) / sweeps,
        "simulation": second[1],
        "memory": resident() - held,
    }


def measure_answer(path: str, learner: str) -> dict:
    """From the table to the effects, with any warnings and the worst diagnostics."""
    started, wall = time.process_time(), time.perf_counter()
    model = jc.GFormula(jc.GLM()) if learner == "glm" else jc.GFormula()
    with warnings.catch_warnings(record=True, action="always") as raised:
        fit = model.fit(read(path), **SCHEDULES[learner], **QUIET)
        fitting = time.process_time() - started
        effects = fit.compare(REGIMES, **QUIET)
    summary = effects.summary()
    print(fit.summary().round(4), *(w.message for w in raised), sep="\n", file=sys.stderr)
    print(summary.query("time == time.max() and estimand.str.startswith('risk')"), file=sys.stderr)
    return {
        "CPU seconds": time.process_time() - started,
        "of which fitting": fitting,
        "wall seconds": time.perf_counter() - wall,
        "GiB": resident() / 2**30,
        "pseudo-persons": effects.people,
        "least ess": summary["ess"].min(),
        "worst r_hat": summary["r_hat"].max(),
    }


def in_a_process(
    function: str, table: pd.DataFrame, *arguments: object, python: str = sys.executable
) -> dict:
    """One of the functions above, by this file in a fresh interpreter with no cache of compiled code."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        call = json.dumps([function, str(path), *arguments])
        command = [python, "-I", __file__, "--measure", call]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def by_the_row() -> None:
    """At 12 and 120 waves with equally many rows."""
    for gaps in False, True:
        found = {}
        for waves in 12, 120:
            table = records(waves, 120_000 // waves, gaps=gaps)[0]
            own = pd.Series(in_a_process("measure_sweeps", table, 12, True))
            found[waves] = own / [1, len(table) / 1e6, len(table) / 1e6, waves / 1e3, len(table)]
        report = pd.DataFrame(found).set_axis(
            [
                "compiling, s",
                "setting up, µs a row",
                "a sweep, µs a row",
                "simulating, ms a wave",
                "bytes a row",
            ]
        )
        print(f"gaps: {gaps}\n{report.assign(ratio=report[120] / report[12]).round(2)}", flush=True)


def beside_the_release(counts: tuple[int, ...] = (2, 3)) -> None:
    python = str(Path(os.environ["JAXCAUSAL_RELEASE"], ".venv/bin/python"))
    for covariates in counts:
        table = records(48, 2000, covariates=covariates)[0]
        old = in_a_process("measure_sweeps", table, 2, False, python=python)["sweep"]
        new = in_a_process("measure_sweeps", table, 20, False)["sweep"]
        print(
            f"A sweep at 48 waves with {covariates} covariates: {old:.2f} s at 6a7c09c, {new:.3f} s now; "
            f"ratio {old / new:.0f}",
            flush=True,
        )


def answer(learner: str) -> tuple[pd.DataFrame, float]:
    table, truth = records(60, 20_000)
    found = in_a_process("measure_answer", table, learner)
    print(f"{len(table):,} rows; truth {pd.Series(truth).round(4).to_dict()}")
    print(pd.Series(found).round(2).to_string(), flush=True)
    return table, found["CPU seconds"]


def beside_pygformula() -> None:
    table, ours = answer("glm")
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "table.csv"), index=False)
        script = Path(__file__).with_name("pygformula_records.py").resolve()
        command = ["uv", "run", "--quiet", "--python", sys.executable, "--script", str(script)]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        peer, *risks = map(float, Path(folder, "result.txt").read_text().split())
    print(
        f"pygformula: {peer:.0f} s a replicate, risks {np.round(risks, 4)}; ratio {200 * peer / ours:.0f}"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        jax.config.update("jax_enable_compilation_cache", False)
        warnings.simplefilter("ignore")
        name, *given = json.loads(sys.argv[2])
        print(json.dumps(globals()[name](*given)))
    else:
        from benchmarks.timing import run_parts

        parts = {"rows": by_the_row, "release": beside_the_release, "glm": beside_pygformula}
        run_parts(__doc__, parts | {"trees": lambda: answer("trees")})
