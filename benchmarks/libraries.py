"""The two places where we do not use a library's whole routine, each beside that routine.

    uv run python -m benchmarks.libraries

The diagnostics are of simulated chains. Warm-up is on the Stanford heart data and a simulated study.
"""

import warnings
from collections.abc import Callable
from functools import partial
from types import ModuleType
from unittest import mock

import jax
import numpy as np
from arviz_stats.base import array_stats
from numpyro.infer import NUTS
from scipy.signal import lfilter

import jaxcausal as jc
from benchmarks.survival_data import REFERENCES, followup, table
from benchmarks.timing import best_seconds, run_parts
from jaxcausal.indication.inference import sampler as indication_sampler
from jaxcausal.results.summary import summarise
from jaxcausal.sampling.nuts import NUTSState, run_from
from jaxcausal.survival.inference import sampler

QUANTITIES, WARMUP, DRAWS = 2000, 200, 500


def diagnostics() -> None:
    """Our whole summary beside ArviZ's three diagnostics, for a g-computation's default chains."""
    noise = np.random.default_rng(0).standard_normal((4, DRAWS, QUANTITIES))
    draws = lfilter([1], [1, -0.6], noise, axis=1)

    def arviz() -> list[np.ndarray]:
        return [f(draws, 0, 1) for f in (array_stats.ess, array_stats.rhat, array_stats.mcse)]

    ours, theirs = best_seconds((summarise, draws), (arviz,), repeats=1) * 10_000 / QUANTITIES
    print(f"CPU seconds for 10,000 quantities: {ours:.1f}, and {theirs:.1f} with ArviZ")


def _stans_warmup(potential: Callable, key: jax.Array, state: NUTSState) -> tuple:
    """NumPyro's NUTS with its own windows, from the same start and in the same coordinates."""
    kernel = NUTS(
        potential_fn=lambda z: potential(state.preconditioner(z)),
        step_size=state.tuning.step_size,
        target_accept_prob=state.tuning.target_accept,
    )

    def step(now: tuple, _: None) -> tuple:
        new = kernel.sample(now, (), {})
        return new, (state.preconditioner(new.z), new.num_steps)

    _, kept = jax.lax.scan(step, kernel.init(key, WARMUP, state.point.z), length=WARMUP + DRAWS)
    return jax.tree.map(lambda leaf: leaf[WARMUP:], kept)


def _compare_warmups(name: str, module: ModuleType, fit: Callable, chains: int) -> None:
    with mock.patch.object(module, "run_from", wraps=run_from) as spy:
        fit(seed=0, chains=chains, warmup=WARMUP, draws=DRAWS, progress=False)
    kernel, states, data, run = spy.call_args.args
    with jax.enable_x64(True):
        positions, stats = run_from(kernel, states, data, run).read()
        chain = jax.jit(partial(_stans_warmup, partial(kernel.target.potential, data=data)))
        theirs = map(chain, jax.random.split(run.key, chains), states)
        ours, stans = (
            np.sum(steps) / summarise(np.array(draws))["ess"].min()
            for draws, steps in ((positions, stats.n_steps), zip(*theirs, strict=True))
        )
    print(f"{name}: {ours:.1f} gradients an effective draw, and {stans:.1f} with Stan's windows")


def warmup() -> None:
    """Gradients after warm-up for each effective draw of the worst parameter."""
    heart, hazard = table("heart"), jc.WeibullPH(REFERENCES["heart"].formula)
    _compare_warmups("Weibull", sampler, partial(hazard.fit, followup(heart)), 16)
    survivors = ~heart.groupby("id")["event"].transform("any")
    skewed = followup(heart.assign(surgery=1 * (survivors & (heart["id"] % 2 == 0))))
    _compare_warmups("A level with no events", sampler, partial(hazard.fit, skewed), 16)
    sizes = {"window": 6, "horizon": 6}
    study = jc.datasets.indication_study(seed=0, people=300, fixed=2, varying=2, **sizes)
    steady = {"trend": False, "baseline": "weibull", "spell": False}
    model = jc.Indication(study.formula, assignment="calendar_year", **sizes, **steady)
    fit = partial(model.fit, study.followup(), treated="on_drug")
    _compare_warmups("Indication", indication_sampler, fit, 4)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        run_parts(__doc__, {"diagnostics": diagnostics, "warmup": warmup})
