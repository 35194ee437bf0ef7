"""Resident memory and memory maps against the number of fits, each of another size, in one process.

    python -m benchmarks.memory gformula --fits 60

The data are simulated. Linux allows a process about 65,000 memory maps, and compiled code takes them.
"""

import argparse
import time
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import psutil
from jax.extend.backend import get_backend

import jaxcausal as jc
from benchmarks.worlds import WORLDS

QUIET = {"seed": 0, "progress": False}
SHORT = QUIET | {"draws": 10, "warmup": 10, "chains": 1}
SIZES = [quarters * 2**doubling for doubling in range(6, 11) for quarters in (4, 5, 6, 7)]
"""Numbers of people that share no compiled code. By the time that one recurs, its code has been let go."""


def gformula(people: int) -> jc.gformula.GFormulaFit:
    """A g-computation of linear models."""
    return jc.GFormula(jc.GLM()).fit(WORLDS["linear"].cohort(0, people, "truncate"), **SHORT)


def custom(people: int) -> None:
    """The same, and then a regime that is compiled on every call."""
    fit = gformula(people)
    regime = jc.Custom(lambda dose, history: jnp.minimum(dose, 0))
    fit.compare({"capped": regime}, people=512, **QUIET)
    _ = fit.idata


def trees(people: int) -> None:
    """Soft trees, and their predictions."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((people, 2)), columns=["a", "b"])
    fit = jc.SoftBART(trees=3).fit(table, table["a"] + rng.normal(size=people), **SHORT)
    fit.predict(table)
    _ = fit.idata


def weibull(people: int) -> None:
    """Proportional hazards with imputation, and a selection."""
    followup = jc.datasets.subcohort_study(seed=0, people=people).followup(range(people // 2))
    fit = jc.WeibullPH("bmi + smoker").fit(followup, **SHORT)
    fit.select(10, horizon=10, **QUIET)
    _ = fit.idata


def indication(people: int) -> None:
    """The time of indication, and the drug's effects."""
    sizes = {"window": 6, "horizon": 6, "fixed": 1, "varying": 1}
    study = jc.datasets.indication_study(seed=0, people=people, **sizes)
    model = jc.Indication("x1 + z1", window=6, horizon=6)
    fit = model.fit(study.followup(), treated="on_drug", **SHORT)
    fit.effects([3, 6], seed=1)
    _ = fit.idata


ANALYSES = {run.__name__: run for run in (gformula, custom, trees, weibull, indication)}


def main() -> None:
    """Print a line after each fit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("analysis", choices=ANALYSES)
    parser.add_argument("--fits", type=int, default=60)
    options, process = parser.parse_args(), psutil.Process()
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    print("fits people seconds resident_GiB memory_maps compiled_programs")
    for number in range(options.fits):
        people, started = SIZES[number % len(SIZES)], time.perf_counter()
        ANALYSES[options.analysis](people)
        print(
            f"{number + 1:4} {people:6} {time.perf_counter() - started:7.1f}",
            f"{process.memory_info().rss / 2**30:12.2f} {len(process.memory_maps(grouped=False)):11}",
            f"{len(get_backend().live_executables()):17}",
            flush=True,
        )


if __name__ == "__main__":
    main()
