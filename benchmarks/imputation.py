"""Effective draws of the PCIE per CPU second, with 30% of values missing and with none.

    uv run python -m benchmarks.imputation

The cohort is the linear world without dropout. Each fit has the default chains; compilation is apart.
"""

import argparse
import warnings
from dataclasses import replace

import pandas as pd

import jaxcausal as jc
from benchmarks.calibration import LEARNERS
from benchmarks.timing import timed
from benchmarks.worlds import REGIMES, WORLDS


def measure(model: jc.GFormula, blank: float, people: int, number: int) -> dict[str, float]:
    """The least and the median effective size, over regimes and waves, and the time that they took."""
    cohort = replace(WORLDS["linear"], dropout=False, blank=blank).cohort(number, people)

    def analyse(**chains: int) -> pd.DataFrame:
        fit = model.fit(cohort, seed=number, progress=False, **chains)
        return fit.compare(
            REGIMES, seed=number, people=1024, estimator="plug-in", progress=False
        ).summary()

    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        analyse(draws=10, warmup=10, chains=1)
        summary, seconds = timed(analyse)
    ess = summary.query("estimand == 'pcie' and regime != 'natural'")["ess"]
    return {"seconds": seconds, "least": ess.min(), "median": ess.median()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    parser.add_argument("--sets", type=int, default=3)
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    arguments = parser.parse_args()
    for learner in arguments.learners:
        table = pd.DataFrame(
            {
                blank: pd.DataFrame(
                    measure(LEARNERS[learner], blank, arguments.people, number)
                    for number in range(arguments.sets)
                ).mean()
                for blank in (0, 0.3)
            }
        ).T
        speed = table[["least", "median"]].div(table["seconds"], axis=0)
        print(f"\n{learner} learner, by share missing\n{table.round(1)}")
        print(
            f"Ratio of effective draws per second\n{(speed.loc[0.3] / speed.loc[0]).round(2)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
