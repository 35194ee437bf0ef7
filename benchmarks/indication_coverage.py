"""Coverage of the effect of treatment by indication, over many simulated data sets.

    uv run python -m benchmarks.indication_coverage [--sets 100] [--outcomes joint separate]

Indication triples the hazard. People die, and a third are censored, inside the window too.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd

import jaxcausal as jc

DAYS = 10
WORLDS = {"no effect": 0.0, "benefit": -0.7}
simulate = partial(
    jc.datasets.indication_study,
    people=600,
    window=DAYS,
    horizon=DAYS,
    fixed=1,
    varying=1,
    kappa=np.log(3),
    dying=0.12,
    censored=0.33,
)


def analyse(tau: float, outcome: str, number: int) -> pd.DataFrame:
    """One data set's effect, from one short chain."""
    study = simulate(seed=number, tau=tau)
    model = jc.Indication(
        study.formula, assignment="calendar_year", window=DAYS, horizon=DAYS, outcome=outcome
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = model.fit(
            study.followup(),
            treated="on_drug",
            seed=number,
            chains=1,
            warmup=50,
            draws=200,
            progress=False,
        )
        return fit.effects(seed=number).summary().query("estimand == 'effect'")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--outcomes", nargs="+", default=["joint"])
    arguments = parser.parse_args()
    for outcome in arguments.outcomes:
        for name, tau in WORLDS.items():
            truth = simulate(seed=0, tau=tau).truth(seed=0, people=400_000)["truth"][0]
            rows = pd.concat(analyse(tau, outcome, k) for k in range(1, arguments.sets + 1))
            coverage = np.mean((rows["lower"] <= truth) & (truth <= rows["upper"]))
            print(
                f"{outcome}, {name}: truth {truth:.3f}, mean {rows['mean'].mean():.3f} (standard error "
                f"{rows['mean'].sem():.3f}), posterior sd {rows['sd'].mean():.3f}, coverage {coverage:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
