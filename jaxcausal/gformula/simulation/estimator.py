"""From a simulation's totals to what is reported."""

from collections.abc import Hashable
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcausal.gformula.simulation.estimands import Strata, restricted_mean, saie
from jaxcausal.gformula.simulation.montecarlo import Estimands
from jaxcausal.gformula.simulation.program import Plan
from jaxcausal.gformula.simulation.steps import Totals
from jaxcausal.sampling.priors import sample_uncertain
from jaxcausal.tables.cohort.cohort import Cohort

SUPPORT = ("changed", "outside", "unusual", "distance", "invalid")
"""The totals that say how far a regime strays from the data."""

_LEAST_PROBABILITY = 1e-9


@dataclass(frozen=True)
class Estimator:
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
        survival = self.by_wave(alive / everyone, "survival", 1.0)
        estimands = {} if self.cohort.outcome is None else self._means(totals.mean / alive)
        estimands |= {"survival": survival, "survival_difference": self._contrast(survival)}
        if self.strata is not None:
            gap, monotonicity = (values[:, None, None, None] for values in self.strata)
            reference = survival[:, [self.reference]]
            effect = estimands[self.cohort.effect]
            estimands["saie"] = saie(effect, survival, reference, gap, monotonicity)
        if self.cohort.has_risks:
            estimands |= self._risks(totals.failed / everyone, survival)
        if self.cohort.mortal:
            estimands |= self._restricted_means(survival)
        for values in estimands.values():
            values[:, :, : self.cohort.origin] = np.nan
        for measure in SUPPORT:
            shares = totals._asdict()[measure] / alive
            each = [self.by_wave(shares, "treatment", 0.0, t.name) for t in self.cohort.treatments]
            estimands[measure] = np.stack(each, axis=1)
        return estimands

    def by_wave(
        self, values: np.ndarray, role: str, absent: float, name: Hashable = None
    ) -> np.ndarray:
        """The values of each wave's last node of a role, and `absent` at the waves that have none."""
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
        mean = self.by_wave(departures + self.plan.origins[:, None], "outcome", np.nan)
        estimands = {"mean": outcome.shown(mean)}
        estimands[self.cohort.effect] = self._contrast(estimands["mean"])
        if outcome.levels:
            estimands["mean_ratio"] = self._ratio(mean)
            estimands["odds_ratio"] = self._ratio(mean) / self._ratio(1 - mean)
        return estimands

    def _risks(self, failed: np.ndarray, survival: np.ndarray) -> Estimands:
        """The cumulative incidence of the event of interest, and of any competing death."""
        risk, competing = 1 - survival, {}
        if self.cohort.competing is not None:
            of_interest = np.array([node.role == "survival" for node in self.plan.reported])
            risk = self.by_wave(np.cumsum(failed * of_interest[:, None], axis=2), "survival", 0.0)
            competing = (
                {} if self.plan.simulator.direct else {"competing_risk": 1 - survival - risk}
            )
        ratio = self._ratio(risk)
        ratio[:, :, self.cohort.origin] = np.nan
        return {
            "risk": risk,
            "risk_difference": self._contrast(risk),
            "risk_ratio": ratio,
        } | competing

    def _restricted_means(self, survival: np.ndarray) -> Estimands:
        """The time alive and free of the event, from time zero to each later time point."""
        times = np.maximum(self.cohort.waves.to_numpy(float), self.cohort.times[0])
        lateness = self.lateness[:, None, None]
        time = restricted_mean(survival.swapaxes(2, 3), times, lateness).swapaxes(2, 3)
        time[:, :, self.cohort.origin] = np.nan
        return {"restricted_mean": time, "restricted_mean_difference": self._contrast(time)}


def sample_strata(
    strata: Strata | None, cohort: Cohort, key: PRNGKeyArray, count: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each of `count` draws' gap and monotonicity, if there are strata."""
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
