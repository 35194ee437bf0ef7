"""A short study of simulated data that uses every dependency. `.ci/lowest` runs it in an empty folder."""

import contextlib
import warnings
from collections.abc import Callable
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any
from unittest import mock

import arviz as az
import numpy as np
import pandas as pd
import pyarrow as pa
from packaging.requirements import Requirement
from packaging.version import Version

import jaxcausal as jc
from jaxcausal.sampling.checkpoint import Checkpoint

SHORT = {"seed": 0, "chains": 2, "warmup": 30, "draws": 20}


def check_versions() -> None:
    """Each dependency is at its lower bound. One that another package lifts would go untested."""
    for requirement in map(Requirement, requires("jaxcausal")):
        if requirement.marker is None:
            (bound,) = (part.version for part in requirement.specifier if part.operator == ">=")
            installed = version(requirement.name)
            assert Version(installed) == Version(bound), f"{requirement} gave {installed}."


def check_same(result: Any, other: Any) -> None:
    """Two results have exactly the same summary."""
    pd.testing.assert_frame_equal(result.summary(), other.summary(), check_exact=True)


def check_result(result: Any, name: str) -> None:
    """A result has finite means, prints, plots, saves and loads, and ArviZ reads its file."""
    assert np.isfinite(result.summary()["mean"]).all()
    print(result)
    result.plot().savefig(f"{name}.png")
    result.save(f"{name}.nc")
    check_same(jc.load(f"{name}.nc"), result)
    assert az.from_netcdf(f"{name}.nc")["posterior"].equals(result.idata["posterior"])


def resume(fit: Callable[..., Any]) -> Any:
    """The fit, stopped as by Ctrl-C after its first sweeps, and then continued from its checkpoint."""
    record = Checkpoint.record

    def record_and_stop(*arguments: Any) -> None:
        record(*arguments)
        raise KeyboardInterrupt

    with (
        mock.patch.object(Checkpoint, "record", record_and_stop),
        contextlib.suppress(KeyboardInterrupt),
    ):
        fit(checkpoint="chains")
        raise AssertionError("The fit was not interrupted.")
    assert Path("chains").exists()
    return fit(checkpoint="chains")


def g_computation() -> None:
    """Trees, a formula and imputation, from an Arrow table."""
    table = jc.datasets.ageing_cohort(seed=0, people=200).table
    cohort = jc.Cohort(
        pa.Table.from_pandas(table[table["year"] <= 10]),
        id="id",
        time="year",
        baseline=["age", "sex"],
        treatment="sbp",
        outcome="memory",
        death_time="died_at",
    )
    learners = {"memory": jc.SoftBART(trees=3), "sbp": jc.GLM("age + lag(sbp)")}
    model = jc.GFormula(learners, default=jc.GLM())
    fit = resume(lambda **options: model.fit(cohort, **SHORT, **options))
    check_same(fit, model.fit(cohort, **SHORT, progress=False))
    check_result(fit, "fit")
    lower = jc.Shift(jc.Triangular(-44, -44, 0), above=140, start=5)
    effects = fit.compare({"lower": lower}, seed=1, people=256)
    check_result(effects, "effects")
    assert (
        "lower" in jc.report(fit, effects, path="report.html").tables["outcome"]["Regime"].tolist()
    )


def weibull_hazards() -> None:
    """NumPyro's NUTS, from a mode that SciPy finds, and ArviZ's summary and plot of it."""
    followup = jc.datasets.subcohort_study(seed=0, people=150).followup()
    fit = jc.WeibullPH("bmi + smoker").fit(followup, **SHORT)
    check_result(fit, "hazard")
    print(jc.report(fit, path="hazard.html").tables["hazard_ratios"])
    print(az.summary(fit.idata))
    az.plot_trace(fit.idata).savefig("trace.png")


if __name__ == "__main__":
    # The chains are far too short to converge.
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    check_versions()
    g_computation()
    weibull_hazards()
