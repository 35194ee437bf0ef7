"""Coverage and bias over the generator's worlds, each with one cohort and one short chain.

    uv run python -m benchmarks.calibration [--long] [--seeds 1000 1120] [--learner GLM] [--log results.csv]

Defaults are developed on the seeds below 1,000, and reported on those from 1,000. With a log, a run goes
on from where it stopped, and several runs can share the seeds.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcausal as jc
from benchmarks.generator import World
from benchmarks.long_worlds import LongWorld

LEARNERS = {"default": jc.GFormula(), "GLM": jc.GFormula(jc.GLM())}


def analyse(world: World | LongWorld, model: jc.GFormula) -> pd.DataFrame:
    """The estimates at the last wave, beside their truths, and the share who were seen to survive."""
    started, regimes = time.process_time(), {name: own for name, (own, _) in world.regimes.items()}
    cohort, long = world.cohort(), isinstance(world, LongWorld)
    draws, thin, people = (100, 2, 1024) if long else (400, 1, None)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = model.fit(
            cohort, seed=world.seed, chains=1, warmup=150, draws=draws, thin=thin, progress=False
        )
        compare = partial(fit.compare, regimes, seed=world.seed, people=people, progress=False)
        summary = plug_in = compare().summary()
        if (summary["estimator"] != "plug-in").any():
            plug_in = compare(estimator="plug-in").summary()
        summary = summary.assign(plug_in=plug_in["mean"], plug_in_sd=plug_in["sd"])
    truth = pd.Series(world.truth(), name="truth").rename_axis(["estimand", "regime"])
    rows = summary[summary["time"] == cohort.waves[-1]]
    rows = rows.join(truth, on=["estimand", "regime"], how="inner")
    return rows.drop(columns=["time", "group", "mcse", "r_hat"]).assign(
        survived=1 - cohort.dead[-1].mean(),
        seed=world.seed,
        features=";".join(world.features),
        seconds=time.process_time() - started,
    )


def survival_bias(rows: pd.DataFrame) -> str:
    """The natural course's error in survival, and its distance from the share who survived.

    That share is unbiased, so both estimate the bias, and the second has little of the cohort's own luck.
    """
    rows = rows[rows["estimand"] == "survival"]
    errors = {name: (rows["mean"] - rows[name]) / rows["sd"] for name in ("truth", "survived")}
    return "Survival less the " + "; less the share who ".join(
        f"{name}: {own.mean():.2f} sd (standard error {own.sem():.2f})"
        for name, own in errors.items()
    )


def cost_of_correcting(rows: pd.DataFrame) -> str:
    """The effects' root mean squared error over the plug-in's, with each in the plug-in's sd."""
    rows = rows[(rows["regime"] != "natural") & (rows["plug_in_sd"] > 0)]
    squares = (
        rows[["mean", "plug_in"]].sub(rows["truth"], axis=0).div(rows["plug_in_sd"], axis=0) ** 2
    )
    corrected = rows["estimator"] == "corrected"
    ratios = [
        np.sqrt(own["mean"].mean() / own["plug_in"].mean()) for own in (squares, squares[corrected])
    ]
    return (
        f"Error over the plug-in's: {ratios[0]:.3f} in all {len(rows)} effects, and {ratios[1]:.3f} in the "
        f"{corrected.sum()} that are corrected"
    )


def report(rows: pd.DataFrame) -> pd.DataFrame:
    """By estimand and feature, for effects and for the natural course: coverage, and the mean of error / sd.

    An effect's error is signed so that shrinking it towards 0 is negative, lest regimes that raise and
    lower the dose cancel.
    """
    natural = rows["regime"] == "natural"
    direction = np.where(natural | (rows["truth"] >= 0), 1, -1)
    rows = rows.assign(
        of=np.where(natural, "natural course", "effects"),
        coverage=rows["truth"].between(rows["lower"], rows["upper"]),
        bias=direction * (rows["mean"] - rows["truth"]) / rows["sd"],
        feature=("all;" + rows["estimand"] + ";" + rows["features"]).str.split(";"),
    ).explode("feature")
    table = (
        rows.pivot_table(["coverage", "bias"], "feature", "of").swaplevel(axis=1).sort_index(axis=1)
    )
    table.insert(0, ("worlds", ""), rows.groupby("feature")["seed"].nunique())
    return table.sort_values(("worlds", ""), ascending=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1120], help="as for range")
    parser.add_argument("--long", action="store_true", help="the worlds of 10 to 60 waves")
    parser.add_argument("--learner", choices=LEARNERS, default="default")
    parser.add_argument("--log", type=Path)
    arguments = parser.parse_args()
    log, results = arguments.log, []
    for seed in range(*arguments.seeds):
        if log and log.exists() and seed in pd.read_csv(log)["seed"].to_numpy():
            continue
        world = (LongWorld if arguments.long else World).draw(seed)
        results.append(analyse(world, LEARNERS[arguments.learner]))
        if log:
            results[-1].to_csv(log, mode="a", header=not log.exists(), index=False)
    rows = pd.read_csv(log) if log else pd.concat(results)
    print(
        report(rows).round(2).to_string(), survival_bias(rows), cost_of_correcting(rows), sep="\n"
    )


if __name__ == "__main__":
    main()
