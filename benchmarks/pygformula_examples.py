"""pygformula's example tables, as they come, under the models of docs/migrating.md.

    uv run python -m benchmarks.pygformula_examples FOLDER

The folder holds basicdata_nocomp.csv, basicdata.csv and binary_eof.csv, which are simulated. They are in
the repository CausalInference/pygformula, and are not part of this project.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxcausal as jc

PAST = "L3 + lag(A) + lag(L1) + lag(L2)"
FORMULAS = {
    "L1": PAST,
    "L2": f"{PAST} + L1",
    "A": f"{PAST} + L1 + L2",
    "Y": f"{PAST} + L1 + L2 + A",
    "D": "L3 + L1 + L2 + A",
}
STATIC = {"never": jc.Set(0), "always": jc.Set(1)}
EXAMPLES = {
    "basicdata_nocomp": ({"outcome": None, "event": "Y"}, STATIC, [0.504, 0.733, 0.233]),
    "basicdata": ({"outcome": None, "event": "Y", "died": "D"}, STATIC, [0.423, 0.589, 0.214]),
    "binary_eof": ({"outcome": "Y"}, {}, [0.097]),
}
"""Each table's outcome, its regimes, and the published results for the natural course and for those."""


def main(folder: Path) -> None:
    for name, (roles, regimes, published) in EXAMPLES.items():
        table = pd.read_csv(folder / f"{name}.csv")
        cohort = jc.Cohort(
            table,
            id="id",
            time="t0",
            baseline="L3",
            covariates=["L1", "L2"],
            treatment="A",
            **roles,
        )
        models = {
            column: jc.GLM(formula, pooled=True, link="logit")
            for column, formula in FORMULAS.items()
            if column in table
        }
        fit = jc.GFormula(models, default=jc.GLM()).fit(cohort, seed=0, draws=300, progress=False)
        summary = fit.compare(regimes, seed=1, progress=False).summary()
        rows = summary[
            summary["estimand"].isin(["risk", "mean"]) & (summary["time"] == cohort.waves[-1])
        ]
        print(name, rows[["regime", "mean", "sd"]].assign(published=published).round(3), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
