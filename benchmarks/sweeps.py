"""CPU seconds of the README's sweeps and simulation, without compilation, under this Python's JAX.

    uv run python -m benchmarks.sweeps

Run it in two environments, on an idle machine, to compare two versions of JAX. The cohort is simulated.
"""

import warnings

import jax

import jaxcausal as jc
from benchmarks.timing import timed
from jaxcausal.gformula import GFormulaFit

REGIMES = {"lower": jc.Shift(jc.Triangular(-44, -44, 0), above=140, start=5)}
SWEEPS, DRAWS, PEOPLE = 400, 50, 10_000


def main() -> None:
    cohort = jc.datasets.ageing_cohort(seed=0).cohort()

    def fit(warmup: int) -> GFormulaFit:
        return jc.GFormula().fit(
            cohort, seed=0, chains=1, warmup=warmup, draws=DRAWS, thin=2, progress=False
        )

    def compare(fitted: GFormulaFit) -> None:
        fitted.compare(REGIMES, strata=jc.Strata(gap=0.1), seed=1, people=PEOPLE, progress=False)

    # The first calls compile. The two fits that are timed differ only in their number of sweeps.
    compare(fit(0))
    _, short = timed(fit, 0)
    fitted, long = timed(fit, SWEEPS)
    _, simulating = timed(compare, fitted)
    print(f"JAX {jax.__version__}")
    print(f"{SWEEPS} sweeps of every model, with imputation: {long - short:.1f} CPU s")
    print(f"{DRAWS} draws of two regimes for {PEOPLE:,} pseudo-persons: {simulating:.2f} CPU s")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        main()
