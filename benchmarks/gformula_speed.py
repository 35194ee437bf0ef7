"""The g-computation at the paper's size: 800 people, 2,400 draws, 10,000 pseudo-persons.

    uv run python -m benchmarks.gformula_speed

The two regimes are the paper's: the natural course, and a shift from the second wave on. So is
the truncation of histories at dropout.
"""

import argparse
import resource
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxcausal as jc
from benchmarks.timing import best_seconds, gates_alone, timed
from jaxcausal.gformula import GFormulaFit
from jaxcausal.gformula.simulation.montecarlo import worst_added_variance
from jaxcausal.gformula.simulation.program import make_plan
from jaxcausal.sampling.seeds import as_key

REGIMES = {"lower": jc.Shift(jc.Triangular(-44, -44, 0), above=140, start=5)}
PEOPLE = 10_000


def gate_seconds(fit: GFormulaFit) -> float:
    """What one draw's gates cost alone: one for each split, at each step that uses its forest."""
    plan = make_plan(fit.posterior, REGIMES, as_key(0), roles=())
    steps = jax.tree.map(lambda leaf: leaf[: plan.program.length], plan.program.steps)
    draws, source = plan.draws(np.arange(20)).models, steps.source
    numeric = [k for k, (_, form) in enumerate(plan.simulator.models) if form != "probit"]
    used = [
        (numeric[law - 1], k) for law, k in zip(source.law, source.equation, strict=True) if law
    ]
    for model, first, count in zip(
        source.binary_model, source.first_binary, source.binaries, strict=True
    ):
        used += [(model, first + k) for k in range(count)]
    stacks = [
        own[0] if form == "shaped" else own
        for own, (_, form) in zip(draws, plan.simulator.models, strict=True)
    ]
    forests = [
        jax.tree.map(lambda leaf, k=k: leaf[:, k], stacks[model].splits) for model, k in used
    ]
    splits = jax.device_put(jax.tree.map(lambda *leaves: np.concatenate(leaves), *forests))
    # The gates get whichever size of block suits them best.
    sizes = np.array([1000, 2000, 5000, 10_000])
    ranks = [
        jnp.full((len(plan.program.encoding.centre), rows), 0.5, jnp.float32) for rows in sizes
    ]
    seconds = best_seconds(*((gates_alone, splits, x) for x in ranks))
    return np.min(seconds * PEOPLE / sizes) / 20


def paper_size(draws: int) -> None:
    cohort = jc.datasets.ageing_cohort(seed=0).cohort(missing="truncate")
    fit, seconds = timed(
        lambda: jc.GFormula().fit(cohort, seed=0, draws=draws // 4, progress=False)
    )
    print(
        f"{len(fit.summary())} models, {draws} draws: {seconds:.0f} CPU s to fit, with compilation"
    )

    def compare(people: int | None) -> jc.gformula.Effects:
        return fit.compare(REGIMES, seed=1, people=people, estimator="plug-in", progress=False)

    correct = partial(fit.compare, REGIMES, seed=1, progress=False)
    compare(PEOPLE)
    seconds, gates = timed(lambda: compare(PEOPLE))[1] / draws, gate_seconds(fit)
    print(
        f"Per draw: {seconds * 1e3:.1f} ms, gates alone {gates * 1e3:.1f} ms, ratio {seconds / gates:.2f}"
    )
    effects = compare(None)
    print(
        f"Automatic: {effects.people} pseudo-persons add {worst_added_variance(effects.added_variance):.1%}"
        f", at {timed(lambda: compare(None))[1] / draws * 1e3:.2f} ms per draw"
    )
    plug_in = timed(lambda: compare(None))[1]
    with warnings.catch_warnings(action="ignore", category=jc.SupportWarning):
        first, again = (
            timed(partial(correct, estimator="corrected"))[1] - plug_in for _ in range(2)
        )
    print(f"The correction: {first:.0f} CPU s with compilation, and {again:.0f} without")
    print(correct(), flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


def growth() -> None:
    for people in (800, 8000):
        cohort = jc.datasets.ageing_cohort(seed=0, people=people).cohort(missing="truncate")

        def analyse(draws: int, cohort: jc.Cohort = cohort) -> int:
            fit = jc.GFormula().fit(
                cohort, seed=0, chains=1, warmup=draws, draws=draws, progress=False
            )
            return fit.compare(REGIMES, seed=1, estimator="plug-in", progress=False).people

        with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
            analyse(20)
            needed, seconds = timed(lambda: analyse(100))
        print(f"{people} people: {seconds:.1f} CPU s for 100 draws, with {needed} pseudo-persons")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2400)
    parser.add_argument("--growth", action="store_true", help="time 800 and 8,000 people instead")
    arguments = parser.parse_args()
    if arguments.growth:
        growth()
    else:
        paper_size(arguments.draws)


if __name__ == "__main__":
    main()
