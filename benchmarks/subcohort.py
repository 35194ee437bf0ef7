"""Bias, coverage and precision over simulated studies in which 40% are measured again.

    uv run python -m benchmarks.subcohort [--sets 100]

At each later round, 40% of those alive are measured: chosen by `select`, or at random. Random samples
of other shares show how many more people it takes to match the selection.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import jaxcausal as jc
from jaxcausal.survival import WeibullFit

SHARE, RANDOM = 0.4, (0.4, 0.7)


def analyse(number: int) -> pd.DataFrame:
    """One study's summaries under each design, from one short chain each."""
    study, rng = jc.datasets.subcohort_study(seed=number), np.random.default_rng(number)
    alive = [study.table.loc[study.table["round"] == k, "id"] for k in (1, 2)]

    def fit(*measured: object, draws: int = 500) -> WeibullFit:
        with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
            return jc.WeibullPH(study.formula).fit(
                study.followup(*measured),
                seed=number,
                chains=1,
                warmup=100,
                draws=draws,
                progress=False,
            )

    chosen: list[pd.Series] = []
    for ids in alive:
        selection = fit(*chosen, draws=100).select(
            round(SHARE * len(ids)), horizon=10, seed=number, progress=False
        )
        chosen.append(selection.table["id"])
    designs = {"selected 40%": chosen, "everyone": [None, None]}
    for share in RANDOM:
        designs[f"random {share:.0%}"] = [ids.sample(frac=share, random_state=rng) for ids in alive]
    tables = {name: fit(*ids).summary().assign(truth=study.truth) for name, ids in designs.items()}
    return pd.concat(tables, names=["design"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    rows = pd.concat(map(analyse, range(1, parser.parse_args().sets + 1)))
    rows = rows.assign(
        error=rows["mean"] - rows["truth"],
        coverage=rows["truth"].between(rows["lower"], rows["upper"]),
    )
    grouped = rows.groupby(["parameter", "design"], sort=False)
    table = grouped[["sd", "coverage"]].mean()
    table = table.assign(
        bias_in_sd=grouped["error"].mean() / table["sd"], spread=grouped["error"].std()
    )
    print(table.sort_index().to_string(float_format="{:.4g}".format))

    errors = table["sd"].unstack().drop(["shape", "scale"])
    errors.loc["all three"] = np.exp(np.log(errors).mean())
    known = errors[[*(f"random {share:.0%}" for share in RANDOM), "everyone"]] ** -2
    needed = {
        term: np.interp(errors.loc[term, "selected 40%"] ** -2, row, [*RANDOM, 1])
        for term, row in known.iterrows()
    }
    print(f"\nThe random share that matches the selection\n{pd.Series(needed).round(2)}")


if __name__ == "__main__":
    main()
