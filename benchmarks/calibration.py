"""Coverage and bias of the effects at the last wave, over many simulated cohorts of 500.

uv run python -m benchmarks.calibration [--sets 100] [--worlds linear curved null weak]
"""

import argparse
import warnings

import pandas as pd

import jaxcausal as jc
from benchmarks.worlds import REGIMES, RULES, WAVES, WORLDS, World

LEARNERS = {"default": jc.GFormula(), "GLM": jc.GFormula(jc.GLM())}
ESTIMANDS = ["pcie", "survival_difference"]


def analyse(world: World, model: jc.GFormula, number: int) -> pd.DataFrame:
    """One cohort's effects, from one short chain."""
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        fit = model.fit(
            world.cohort(number),
            seed=number,
            chains=1,
            warmup=100,
            draws=300,
            thin=1,
            progress=False,
        )
        summary = fit.compare(REGIMES, seed=number, progress=False).summary()
    return summary[summary["estimand"].isin(ESTIMANDS) & (summary["time"] == WAVES - 1)]


def calibrate(world: World, model: jc.GFormula, sets: int) -> pd.DataFrame:
    """For each contrast: coverage, and bias as a share of the posterior standard deviation."""
    truths = {name: world.truth(rule) for name, rule in RULES.items()}
    rows = pd.concat([analyse(world, model, number) for number in range(1, sets + 1)])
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
    arguments = parser.parse_args()
    for name in arguments.worlds:
        for learner in arguments.learners:
            table = calibrate(WORLDS[name], LEARNERS[learner], arguments.sets)
            print(f"\n{name} world, {learner} learner\n{table.round(3)}", flush=True)


if __name__ == "__main__":
    main()
