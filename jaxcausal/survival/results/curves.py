"""The cohort's survival: Kaplan and Meier's estimate, and what a fit says that it should be."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcausal.survival.inference.pointwise import count_events
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.tables.followup.followup import FollowUp

FEWEST_AT_RISK = 10
_DRAWS, _POINTS = 200, 101


class RiskSets(NamedTuple):
    """The times at which a row starts or stops, and each row's place among them."""

    times: Float[np.ndarray, " time"]
    enters: np.ndarray
    leaves: np.ndarray

    @classmethod
    def of(cls, followup: FollowUp) -> "RiskSets":
        """The risk sets of a follow-up."""
        times, place = np.unique([followup.start, followup.stop], return_inverse=True)
        return cls(times, *place.reshape(2, -1))

    @property
    def sizes(self) -> Int[np.ndarray, " stretch"]:
        """How many are at risk between each time and the next."""
        enter, leave = (
            np.bincount(k, minlength=len(self.times)) for k in (self.enters, self.leaves)
        )
        return np.cumsum(enter - leave)[:-1]


def kaplan_meier(followup: FollowUp) -> pd.Series:
    """Kaplan and Meier's estimate of survival, with delayed entry.

    It starts when ten people are first at risk, since one death before that could take it to 0.

    Args:
        followup: The people and their intervals.

    Returns:
        The probability of survival, indexed by time.

    Example:
        print(jc.survival.kaplan_meier(followup).tail())
    """
    sets = RiskSets.of(followup)
    at_risk = sets.sizes
    first = np.argmax(at_risk >= min(FEWEST_AT_RISK, at_risk.max()))
    deaths = np.bincount(sets.leaves, followup.event, len(sets.times))[1:]
    survival = np.cumprod(1 - (deaths / np.maximum(at_risk, 1))[first:])
    return pd.Series([1, *survival], sets.times[first:])


def of_cohort(
    posterior: HazardPosterior, since: float
) -> tuple[np.ndarray, Float[np.ndarray, "draw time"]]:
    """Survival under the mean hazard of those at risk at each time, which Kaplan-Meier estimates."""
    followup = posterior.covariates.followup
    sets, times = RiskSets.of(followup), np.linspace(since, followup.stop.max(), _POINTS)

    def integrals(steps: np.ndarray) -> np.ndarray:
        """Those of a step function of time, over each stretch between the curve's times."""
        return np.diff(
            np.interp(times, sets.times, np.r_[0, np.cumsum(steps * np.diff(sets.times))])
        )

    at_risk, watched = integrals(sets.sizes), integrals(sets.sizes > 0)
    expected = count_events(posterior, times, posterior.spread(_DRAWS))[1].sum(axis=1)
    total = np.cumsum(expected * watched / np.where(at_risk > 0, at_risk, 1), axis=1)
    return times, np.exp(-np.pad(total, ((0, 0), (1, 0))))
