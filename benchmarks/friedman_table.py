"""The paper's Table 1: error and coverage of six ensembles on the longitudinal Friedman problem.

    uv run python -m benchmarks.friedman_table [--sets 5]

Every method sees the same simulated data sets. One data set in each cell takes a few minutes.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import jaxcausal as jc
from benchmarks.friedman import SCENARIOS, Problem, simulate

METHODS = {
    "L-DART": jc.SoftBART(),
    "L-DART, trees only": jc.SoftBART(linear=False),
    "S-DART": jc.SoftBART(split_prior="dart", linear=False),
    "S-DART-lag1": jc.SoftBART(split_prior="dart", linear=False),
    "H-DART": jc.SoftBART(split_prior="dart", soft=False),
    "H-BART": jc.SoftBART(split_prior="uniform", soft=False),
}
# The paper's RMSE for L-DART, in scenarios A to E.
PAPER = {
    100: (5.49, 4.22, 3.70, 5.82, 2.94),
    500: (3.63, 2.80, 2.14, 3.81, 2.11),
    1500: (2.67, 2.03, 1.52, 2.78, 1.69),
}
CELL = ["n", "scenario"]


def evaluate(method: str, problem: Problem, seed: int) -> tuple[float, float]:
    """One method's RMSE and coverage, from two chains of 1,500 sweeps."""
    used = problem.lags == 0 if method.endswith("lag1") else problem.lags >= 0
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        fit = METHODS[method].fit(
            problem.x[:, used],
            problem.y,
            lags=problem.lags[used],
            seed=seed,
            chains=2,
            warmup=500,
            draws=500,
            thin=2,
            progress=False,
        )
    return problem.score(fit.predict(problem.new[:, used]))


def with_error(values: pd.Series, digits: int = 2) -> str:
    """A mean, and its standard error in brackets."""
    return f"{values.mean():.{digits}f} ({values.sem():.{digits}f})"


def report(results: pd.DataFrame) -> None:
    """Print the table, and each method's averages over the cells."""
    print(f"\n{results['number'].nunique()} data sets per cell; standard errors in brackets")
    by_cell = results.groupby([*CELL, "method"], sort=False)
    print("\nRMSE", by_cell["rmse"].agg(with_error).unstack(sort=False).to_string(), sep="\n")
    print(
        "\nCoverage", by_cell["coverage"].mean().unstack(sort=False).round(3).to_string(), sep="\n"
    )
    rounds = results.groupby(["method", "number"], sort=False)[["over_paper", "coverage"]].mean()
    print("\nAll cells", rounds.groupby("method", sort=False).agg(with_error, 3), sep="\n")
    rmse = results.pivot(index=[*CELL, "number"], columns="method", values="rmse")
    gains = rmse[["L-DART", "L-DART, trees only"]].sub(rmse["S-DART"], axis=0)
    print("\nRMSE less S-DART's", gains.groupby(CELL).agg(with_error), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=5, help="the number of data sets in each cell")
    rows = []
    for number in range(parser.parse_args().sets):
        for n, published in PAPER.items():
            for scenario, paper in zip(SCENARIOS, published, strict=True):
                problem = simulate(scenario, n, number)
                for method in METHODS:
                    rmse, coverage = evaluate(method, problem, number)
                    rows.append((n, scenario, number, method, rmse, rmse / paper, coverage))
        ratio = np.mean([row[5] for row in rows if row[3] == "L-DART"])
        print(f"After {number + 1} rounds, L-DART's RMSE is {ratio:.3f} of the paper's", flush=True)
    columns = [*CELL, "number", "method", "rmse", "over_paper", "coverage"]
    report(pd.DataFrame(rows, columns=columns))


if __name__ == "__main__":
    main()
