"""From a fit and some regimes to their effects."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PRNGKeyArray, PyTree

from jaxcausal.gformula import montecarlo
from jaxcausal.gformula.effects import Effects
from jaxcausal.gformula.estimands import Strata, saie
from jaxcausal.gformula.groups import EVERYONE, read_groups
from jaxcausal.gformula.layout import Layout
from jaxcausal.gformula.montecarlo import Estimands, Simulated, Simulation
from jaxcausal.gformula.program import gather_population, write_program
from jaxcausal.gformula.regimes import Regime, natural_course
from jaxcausal.gformula.simulate import Totals
from jaxcausal.learners.protocol import Model
from jaxcausal.results.summary import ConvergenceWarning
from jaxcausal.sampling.priors import sample_uncertain
from jaxcausal.sampling.runtime import require_count

NATURAL = "natural"
MAX_OUTSIDE = 0.05


class SupportWarning(UserWarning):
    """A regime gives treatments that the data say little about."""


@dataclass(frozen=True)
class _Estimator:
    """Turns the totals of a program's steps into estimands by regime, wave and group."""

    layout: Layout
    found: Int[np.ndarray, "regime node"]
    origin: Float[np.ndarray, " step"]
    strata: tuple[np.ndarray, np.ndarray] | None
    grouped: bool

    def _by_wave(self, totals: np.ndarray, roles: Sequence[str], absent: float) -> np.ndarray:
        out = np.full(
            (len(totals), len(self.found), len(self.layout.cohort.waves), totals.shape[2]), absent
        )
        for index, node in enumerate(self.layout.nodes):
            if node.role in roles:
                out[:, :, node.wave] = totals[:, self.found[:, index]]
        return out

    def reduce(self, totals: Totals) -> Totals:
        """Pick out each wave's survival, outcome and treatment, and add the group of everyone."""
        alive, mean, *treated = (np.asarray(total) for total in totals)
        mass = alive[:, :1, None]
        survival = self._by_wave(alive, ["survival"], np.nan)
        picked = [
            np.where(np.isnan(survival), mass, survival),
            self._by_wave(mean + alive * self.origin[:, None], ["outcome"], np.nan),
            *(self._by_wave(total, ["treatment"], 0.0) for total in treated),
        ]
        if self.grouped:
            picked = [np.concatenate([p.sum(axis=-1, keepdims=True), p], axis=-1) for p in picked]
        return Totals._make(picked)

    def estimate(self, totals: Totals, numbers: np.ndarray) -> Estimands:
        """The estimands of the numbered draws."""
        alive, total, changed, outside, invalid = (np.asarray(total) for total in totals)
        alive = np.maximum(alive, 1e-300)
        mean, survival = total / alive, alive / alive[:, :, :1]
        outcome = self.layout.cohort.outcome
        if outcome.levels:
            low, high = outcome.scores
            mean = low + (high - low) * mean
        estimands = {
            "mean": mean,
            "survival": survival,
            "pcie": mean - mean[:, :1],
            "survival_difference": survival - survival[:, :1],
        }
        if self.strata is not None:
            gap, monotonicity = (values[numbers, None, None, None] for values in self.strata)
            estimands["saie"] = saie(
                estimands["pcie"], survival, survival[:, :1], gap, monotonicity
            )
        shares = {"intervened": changed, "outside": outside, "invalid": invalid}
        return estimands | {name: share / alive for name, share in shares.items()}


def compare(
    layout: Layout,
    models: Sequence[Model],
    draws: Sequence[PyTree],
    regimes: Mapping[str, Regime],
    *,
    strata: Strata | None,
    by: Hashable | pd.Series | None,
    people: int | None,
    key: PRNGKeyArray,
    progress: bool,
) -> Effects:
    """Simulate the natural course and the regimes. See `GFormulaFit.compare`."""
    _check_regimes(regimes)
    cohort = layout.cohort
    rule_key, strata_key, simulation_key = jax.random.split(key, 3)
    rules = [natural_course(len(cohort.waves))]
    rules += [regime.rule(cohort.treatment, cohort.waves, rule_key) for regime in regimes.values()]
    group, levels = read_groups(layout, by)
    blocks, size = None, montecarlo.BLOCK
    if people is not None:
        require_count("people", people, least=2 * max(len(levels), 1))
        blocks = max(-(-people // montecarlo.BLOCK), 2)
        size = -(-people // blocks)
    chains, per_chain = jax.tree.leaves(draws)[0].shape[:2]

    pairs = [(model, eq.family) for model, eq in zip(models, layout.equations, strict=True)]
    kernels = tuple(dict.fromkeys(pairs))
    end_to_end = jax.tree.map(lambda leaf: leaf.reshape(chains * per_chain, *leaf.shape[2:]), draws)
    stacks = [[d for d, p in zip(end_to_end, pairs, strict=True) if p == k] for k in kernels]
    program, found = write_program(layout, [kernels.index(pair) for pair in pairs], rules)
    sampled = None if strata is None else _sample_strata(strata, strata_key, chains * per_chain)
    estimator = _Estimator(layout, found, np.asarray(program.steps.origin), sampled, bool(levels))
    population = gather_population(layout, group, size)
    simulated = Simulation(
        kernels, stacks, program, population, simulation_key, estimator.reduce, estimator.estimate
    ).run(blocks, progress=progress)

    names = (NATURAL, *regimes)
    _check_simulation(simulated, layout, names)
    reported = [name for name in simulated.estimands if name not in ("outside", "invalid")]
    return Effects(
        draws={
            name: values.reshape(chains, per_chain, *values.shape[1:])
            for name, values in simulated.estimands.items()
            if name in reported
        },
        regimes=names,
        waves=cohort.waves,
        groups=(EVERYONE, *levels),
        treatment=cohort.treatment,
        outcome=cohort.outcome,
        people=simulated.people,
        added_variance={name: simulated.added_variance[name] for name in reported},
    )


def _check_regimes(regimes: Mapping[str, Regime]) -> None:
    if not isinstance(regimes, Mapping):
        raise TypeError('regimes must be a dict such as {"cap": jc.Threshold(upper=140)}.')
    for name, regime in regimes.items():
        if not isinstance(name, str) or name == NATURAL:
            raise ValueError(f"A regime's name must be text other than {NATURAL!r}, not {name!r}.")
        if not isinstance(regime, Regime):
            raise TypeError(f"Regime {name!r} must be a Shift, Threshold or Set, not {regime!r}.")


def _sample_strata(strata: Strata, key: PRNGKeyArray, count: int) -> tuple[np.ndarray, np.ndarray]:
    gap_key, monotonicity_key = jax.random.split(key)
    monotonicity = sample_uncertain(strata.monotonicity, monotonicity_key, count)
    if not ((monotonicity >= 0) & (monotonicity <= 1)).all():
        raise ValueError(
            f"monotonicity must lie between 0 and 1, but {strata.monotonicity} does not."
        )
    return sample_uncertain(strata.gap, gap_key, count), monotonicity


def _check_simulation(simulated: Simulated, layout: Layout, names: Sequence[str]) -> None:
    """Refuse impossible treatments, and warn of unobserved ones and of too few pseudo-persons."""
    treatment, waves = layout.cohort.treatment, layout.cohort.waves
    for regime, name in enumerate(names):
        invalid, outside = (
            simulated.estimands[share][:, regime, :, 0].mean(axis=0)
            for share in ("invalid", "outside")
        )
        if invalid.any():
            raise ValueError(
                f"Regime {name!r} takes {treatment.name!r} to 0 or below at {waves.name} "
                f"{waves[invalid.argmax()]}, but it is declared positive. Limit the shift with above=."
            )
        if outside.max() > MAX_OUTSIDE:
            warnings.warn(
                f"Regime {name!r} gives {outside.max():.0%} of people at {waves.name} "
                f"{waves[outside.argmax()]} a value of {treatment.name!r} outside the range observed "
                "there. Its effects are extrapolation, and their intervals do not show that.",
                SupportWarning,
                stacklevel=4,
            )
    worst = montecarlo.worst_added_variance(simulated.added_variance)
    if worst >= montecarlo.ADDED_VARIANCE:
        warnings.warn(
            f"With {simulated.people:,} pseudo-persons, simulation adds up to {worst:.0%} to the "
            "variance of a contrast, so its interval is too wide: see simulation_error(). Raise people=.",
            ConvergenceWarning,
            stacklevel=4,
        )
