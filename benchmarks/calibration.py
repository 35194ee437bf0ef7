"""Coverage and bias of the effects at the last wave, over many simulated cohorts of 500.

uv run python -m benchmarks.calibration [--sets 100] [--worlds linear ...] [--missing truncate]
"""

import argparse
import warnings

import pandas as pd

import jaxcausal as jc
from benchmarks.worlds import REGIMES, RULES, WAVES, WORLDS, Missing, World

LEARNERS = {"default": jc.GFormula(), "GLM": jc.GFormula(jc.GLM())}
ESTIMANDS = ["pcie", "survival_difference", "survival"]


def analyse(world: World, model: jc.GFormula, number: int, missing: Missing) -> pd.DataFrame:
    """One cohort's effects, from one short chain."""
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        fit = model.fit(
            world.cohort(number, missing=missing),
            seed=number,
            chains=1,
            warmup=100,
            draws=300,
            thin=1,
            progress=False,
        )
        summary = fit.compare(REGIMES, seed=number, progress=False).summary()
    last = summary[summary["estimand"].isin(ESTIMANDS) & (summary["time"] == WAVES - 1)]
    return last[(last["estimand"] == "survival") == (last["regime"] == "natural")]


def calibrate(world: World, model: jc.GFormula, numbers: range, missing: Missing) -> pd.DataFrame:
    """For each contrast: coverage, and bias as a share of the posterior standard deviation."""
    truths = {name: world.truth(rule) for name, rule in RULES.items()}
    truths["natural"] = world.truth(lambda dose: dose)
    rows = pd.concat([analyse(world, model, number, missing) for number in numbers])
    truth = [
        truths[regime][estimand] for regime, estimand in rows[["regime", "estimand"]].to_numpy()
    ]
    rows = rows.assign(
        truth=truth,
        error=rows["mean"] - truth,
        coverage=(rows["lower"] <= truth) & (rows["upper"] >= truth),
    )
    grouped = rows.groupby(["estimand", "regime"])
    means = grouped[["truth", "sd", "coverage"]].mean()
    return means.assign(
        bias_in_sd=grouped["error"].mean() / means["sd"],
        its_se=grouped["error"].sem() / means["sd"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--missing", choices=["impute", "truncate"], default="impute")
    parser.add_argument(
        "--first", type=int, default=1001, help="the priors were chosen on 1 to 100"
    )
    arguments = parser.parse_args()
    numbers = range(arguments.first, arguments.first + arguments.sets)
    for name in arguments.worlds:
        for learner in arguments.learners:
            table = calibrate(WORLDS[name], LEARNERS[learner], numbers, arguments.missing)
            print(f"\n{name} world, {learner} learner\n{table.round(3)}", flush=True)


if __name__ == "__main__":
    main()
