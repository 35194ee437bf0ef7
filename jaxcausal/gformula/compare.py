"""From a posterior and some regimes to their effects."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jaxcausal.common.notices import warn
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.incidence import draw_lateness
from jaxcausal.gformula.results.effects import Effects
from jaxcausal.gformula.simulation import montecarlo
from jaxcausal.gformula.simulation.estimands import Strata, restricted_mean, saie
from jaxcausal.gformula.simulation.montecarlo import Estimands, Simulation
from jaxcausal.gformula.simulation.population import EVERYONE, Start
from jaxcausal.gformula.simulation.program import NATURAL, Plan, Regimes, make_plan
from jaxcausal.gformula.simulation.steps import Totals
from jaxcausal.results.summary import ConvergenceWarning
from jaxcausal.sampling.priors import Uncertain, require_uncertain, sample_uncertain
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.tables.cohort.cohort import Cohort

MAX_SHARE = {"outside": 0.05, "unusual": 0.25}
_LEAST_PROBABILITY = 1e-9
_SUPPORT = ("changed", "outside", "unusual", "distance", "invalid")


class SupportWarning(UserWarning):
    """A regime or a population has values that the data say little about."""


@dataclass(frozen=True)
class _Estimator:
    """Turns the totals of a plan's nodes into estimands, led by (draw, regime, wave, group).

    Attributes:
        reference: The position of the regime that the others are contrasted with.
        strata: Each draw's gap and monotonicity, if the SAIE is wanted.
        lateness: Each draw's timing of the events within each interval.
    """

    cohort: Cohort
    plan: Plan
    reference: int
    strata: tuple[np.ndarray, np.ndarray] | None
    lateness: np.ndarray

    def __call__(self, totals: Totals) -> Estimands:
        alive = np.maximum(totals.alive, 1e-300)
        everyone = alive[:, :, :1]
        survival = self._by_wave(alive / everyone, "survival", 1.0)
        estimands = {} if self.cohort.outcome is None else self._means(totals.mean / alive)
        estimands |= {"survival": survival, "survival_difference": self._contrast(survival)}
        if self.strata is not None:
            gap, monotonicity = (values[:, None, None, None] for values in self.strata)
            reference = survival[:, [self.reference]]
            estimands["saie"] = saie(estimands["pcie"], survival, reference, gap, monotonicity)
        if self.cohort.has_risks:
            estimands |= self._risks(totals.failed / everyone, survival)
        if self.cohort.mortal:
            estimands |= self._restricted_means(survival)
        for measure in _SUPPORT:
            shares = getattr(totals, measure) / alive
            each = [self._by_wave(shares, "treatment", 0.0, t.name) for t in self.cohort.treatments]
            estimands[measure] = np.stack(each, axis=1)
        return estimands

    def _by_wave(
        self, values: np.ndarray, role: str, absent: float, name: Hashable = None
    ) -> np.ndarray:
        out = np.full((*values.shape[:2], len(self.cohort.waves), values.shape[3]), absent)
        for place, node in enumerate(self.plan.reported):
            if node.role == role and name in (None, node.name):
                out[:, :, node.wave] = values[:, :, place]
        return out

    def _contrast(self, values: np.ndarray) -> np.ndarray:
        return values - values[:, [self.reference]]

    def _ratio(self, values: np.ndarray) -> np.ndarray:
        floored = np.maximum(values, _LEAST_PROBABILITY)
        return floored / floored[:, [self.reference]]

    def _means(self, departures: np.ndarray) -> Estimands:
        """The outcome's mean among survivors, and its contrasts."""
        outcome = self.cohort.outcome
        assert outcome is not None
        mean = self._by_wave(departures + self.plan.origins[:, None], "outcome", np.nan)
        estimands = {"mean": outcome.shown(mean), "pcie": self._contrast(outcome.shown(mean))}
        if outcome.levels:
            estimands["mean_ratio"] = self._ratio(mean)
            estimands["odds_ratio"] = self._ratio(mean) / self._ratio(1 - mean)
        return estimands

    def _risks(self, failed: np.ndarray, survival: np.ndarray) -> Estimands:
        """The cumulative incidence of the event of interest, and of any competing death."""
        risk, competing = 1 - survival, {}
        if self.cohort.competing is not None:
            risk = np.cumsum(self._by_wave(failed, "survival", 0.0), axis=2)
            competing = {"competing_risk": 1 - survival - risk}
        ratio = self._ratio(risk)
        ratio[:, :, 0] = np.nan
        return {
            "risk": risk,
            "risk_difference": self._contrast(risk),
            "risk_ratio": ratio,
        } | competing

    def _restricted_means(self, survival: np.ndarray) -> Estimands:
        """The time alive and free of the event, from the first wave to each later time point."""
        times, lateness = self.cohort.waves.to_numpy(float), self.lateness[:, None, None]
        time = restricted_mean(survival.swapaxes(2, 3), times, lateness).swapaxes(2, 3)
        time[:, :, 0] = np.nan
        return {"restricted_mean": time, "restricted_mean_difference": self._contrast(time)}


def compare(
    posterior: CohortPosterior,
    regimes: Regimes,
    key: PRNGKeyArray,
    *,
    reference: str = NATURAL,
    strata: Strata | None = None,
    by: Hashable | pd.Series | None = None,
    population: pd.DataFrame | None = None,
    dropout_shift: Uncertain | None = None,
    people: int | None = None,
    progress: bool = True,
) -> Effects:
    """Simulate the natural course and the regimes. See `GFormulaFit.compare`."""
    cohort, schedule = posterior.layout.cohort, posterior.schedule
    rule_key, strata_key, simulation_key = jax.random.split(key, 3)
    if dropout_shift is not None:
        require_uncertain("dropout_shift", dropout_shift)
        if cohort.outcome is None or cohort.outcome.kind != "continuous":
            raise ValueError("dropout_shift needs a continuous outcome.")
        if not any(node.presence for node in posterior.layout.nodes):
            raise ValueError(
                f"dropout_shift would change nothing: everyone alive has {cohort.outcome.name!r} "
                "wherever it is measured. (Under truncation, those with a gap at the first wave are "
                "left out altogether.)"
            )
    roles = "survival", "treatment", "outcome"
    plan = make_plan(posterior, regimes, rule_key, roles=roles, dropout_shift=dropout_shift)
    names = (NATURAL, *regimes)
    if reference not in names:
        raise ValueError(f"reference must be one of {names}, not {reference!r}.")
    count = schedule.chains * schedule.draws
    sampled = _sample_strata(strata, cohort, strata_key, count)
    lateness = draw_lateness(cohort, as_generator(strata_key), count)
    start = Start.of(posterior.layout, population)
    _check_population(start)
    groups = start.groups(by)
    levels = groups.names
    blocks, size = montecarlo.block_sizes(people, max(len(levels), 1))

    estimator = _Estimator(cohort, plan, names.index(reference), sampled, lateness)
    simulation = Simulation(
        plan, start.population(groups, size), simulation_key, estimator, bool(levels)
    )
    estimands, added, people = simulation.run(blocks, progress=progress)
    _check_support(estimands, cohort, names)
    montecarlo.require_finite(estimands["survival"])
    if cohort.outcome:
        montecarlo.require_finite(estimands["mean"][:, :, list(cohort.outcome.waves)])
    if (worst := montecarlo.worst_added_variance(added)) >= montecarlo.ADDED_VARIANCE:
        warn(
            f"With {people:,} pseudo-persons, simulation adds up to {worst:.0%} to the variance of a "
            "contrast, so its interval is too wide: see simulation_error(). Raise people=.",
            ConvergenceWarning,
        )

    for place, treatment in enumerate(cohort.treatments):
        name = "intervened" if len(cohort.treatments) == 1 else f"intervened_{treatment.name}"
        estimands[name], added[name] = (
            estimands["changed"][:, place].copy(),
            added["changed"][place],
        )
        estimands[name][:, :, cohort.visit_waves :] = np.nan
    draws = {
        name: values.reshape(schedule.chains, schedule.draws, *values.shape[1:])
        for name, values in estimands.items()
    }
    support = {name: draws.pop(name)[..., 0] for name in _SUPPORT}
    return Effects(
        draws, names, reference, (EVERYONE, *levels), cohort.outline, people, added, support
    )


def _sample_strata(
    strata: Strata | None, cohort: Cohort, key: PRNGKeyArray, count: int
) -> tuple[np.ndarray, np.ndarray] | None:
    if strata is None:
        return None
    if not isinstance(strata, Strata):
        raise TypeError(f"strata must be a jc.Strata, not {strata!r}.")
    if cohort.outcome is None:
        raise ValueError("strata are for an outcome among survivors, and this cohort has none.")
    gap_key, monotonicity_key = jax.random.split(key)
    monotonicity = sample_uncertain(strata.monotonicity, monotonicity_key, count)
    if not ((monotonicity >= 0) & (monotonicity <= 1)).all():
        raise ValueError(
            f"monotonicity must lie between 0 and 1, but {strata.monotonicity} does not."
        )
    return sample_uncertain(strata.gap, gap_key, count), monotonicity


def _check_population(start: Start) -> None:
    """Warn if over 1% are beyond the cohort's range in some column, by a tenth of that range."""
    for node, values in zip(start.nodes, start.given, strict=True):
        low, high = np.nanmin(node.values), np.nanmax(node.values)
        share = np.mean(np.abs(values - (low + high) / 2) > 0.6 * (high - low))
        if share > 0.01:
            warn(
                f"In {share:.0%} of the population {node.name!r} is well outside the cohort's range, "
                f"{node.offset + low:.6g} to {node.offset + high:.6g}. Check its units and its "
                "codes for unknown. The effects are extrapolation, which their intervals do not show.",
                SupportWarning,
            )


def _check_support(estimands: Estimands, cohort: Cohort, names: Sequence[str]) -> None:
    """Refuse impossible treatments, and warn of those that the data hardly hold."""
    for _, treatment, regime, wave, _ in np.argwhere(estimands["invalid"] > 0)[:1].tolist():
        variable = cohort.treatments[treatment]
        allowed = {"positive": "above 0", "continuous": "finite"}.get(variable.kind)
        raise ValueError(
            f"Regime {names[regime]!r} gives {variable.name!r} an impossible value at "
            f"{cohort.waves.name} {cohort.waves[wave]}: it must be {allowed or f'in {variable.scores}'}."
        )
    what = {"outside": "that nobody had there", "unusual": "that is very rare with their history"}
    for regime, name in enumerate(names):
        for measure, limit in MAX_SHARE.items():
            share = estimands[measure][:, :, regime, :, 0].mean(axis=0)
            if share.max() > limit:
                treatment, wave = np.unravel_index(share.argmax(), share.shape)
                warn(
                    f"Regime {name!r} leaves the data's support: at {cohort.waves.name} "
                    f"{cohort.waves[wave]} it gives {share.max():.0%} of people a value of "
                    f"{cohort.treatments[treatment].name!r} {what[measure]}. Its effects are "
                    "extrapolation, which their intervals do not show. See positivity().",
                    SupportWarning,
                )
                break
