"""Grambsch and Therneau's test of proportional hazards, which is R's `cox.zph`.

It is the score test, in Cox's partial likelihood with Efron's treatment of ties, of adding g(t) times a
term. The baseline plays no part in it, so one of the wrong shape cannot make it reject.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

_ITERATIONS, _HALVINGS, _SETTLED = 20, 10, 1e-6
_NEGLIGIBLE = 1e-8


class RiskSets(NamedTuple):
    """Who is at risk at each event. A slot is a stratum's time at which there are events.

    Attributes:
        enters, leaves: A row is at risk in the slots from the first up to, but not at, the second.
        rows, slot: Each event's row and slot, in the order of the slots.
        gone: The share of its slot's events that Efron's method takes to have happened before it.
    """

    enters: Int[np.ndarray, " row"]
    leaves: Int[np.ndarray, " row"]
    rows: Int[np.ndarray, " event"]
    slot: Int[np.ndarray, " event"]
    gone: Float[np.ndarray, " event"]

    @classmethod
    def of(
        cls,
        start: np.ndarray,
        stop: np.ndarray,
        event: Bool[np.ndarray, " row"],
        stratum: np.ndarray,
    ) -> Self:
        """The risk sets of rows (start, stop] in numbered strata."""
        times = np.unique(stop[event])
        ends = np.searchsorted(times, [start, stop], "right") + stratum * (len(times) + 1)
        slots, slot, tied = np.unique(ends[1, event], return_inverse=True, return_counts=True)
        order = np.argsort(slot, kind="stable")
        slot = slot[order]
        gone = (np.arange(len(slot)) - np.searchsorted(slot, slot)) / tied[slot]
        enters, leaves = np.searchsorted(slots, ends, "right")
        return cls(enters, leaves, np.flatnonzero(event)[order], slot, gone)

    def over_rows(self, values: Float[np.ndarray, " row"]) -> Float[np.ndarray, " event"]:
        """For each event, the sum over those at risk."""
        size = self.slot[-1] + 2
        change = np.bincount(self.leaves, values, size) - np.bincount(self.enters, values, size)
        # Summing from the end keeps the digits of the last, small risk sets.
        at_risk, dying = np.cumsum(change[:0:-1])[::-1], np.bincount(self.slot, values[self.rows])
        return at_risk[self.slot] - self.gone * dying[self.slot]

    def over_events(self, values: Float[np.ndarray, " event"]) -> Float[np.ndarray, " row"]:
        """For each row, the sum over the events for which it is at risk."""
        running = np.r_[0, np.cumsum(np.bincount(self.slot, values))]
        total = running[self.leaves] - running[self.enters]
        total[self.rows] -= np.bincount(self.slot, self.gone * values)[self.slot]
        return total


class PartialLikelihood:
    """Cox's partial likelihood at some slopes, and the moments of the terms among those at risk.

    Attributes:
        residuals: Schoenfeld's: each event's terms, less their mean among those at risk.
    """

    def __init__(
        self, sets: RiskSets, x: Float[np.ndarray, "term row"], slopes: np.ndarray
    ) -> None:
        self.sets, self.x, self.slopes = sets, x, slopes
        eta = slopes @ x - np.max(slopes @ x)
        self.risk = np.exp(eta)
        self.total = sets.over_rows(self.risk)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.value = np.sum(eta[sets.rows] - np.log(self.total))
            self.means = np.array([sets.over_rows(self.risk * own) for own in x]) / self.total
        self.residuals = x[:, sets.rows] - self.means

    def information(self, weight: Float[np.ndarray, " event"] | float = 1.0) -> np.ndarray:
        """The weighted sum, over events, of the terms' covariance among those at risk."""
        by_row = self.risk * self.sets.over_events(weight / self.total)
        return (self.x * by_row) @ self.x.T - (self.means * weight) @ self.means.T

    def maximised(self) -> "PartialLikelihood":
        """The likelihood at its maximum, by Newton's method from here."""
        best = (
            self
            if np.isfinite(self.value)
            else PartialLikelihood(self.sets, self.x, 0 * self.slopes)
        )
        for _ in range(_ITERATIONS):
            score = best.residuals.sum(axis=1)
            step = inverse(best.information(), len(self.total))[0] @ score
            if step @ score < _SETTLED:
                break
            trials = (
                PartialLikelihood(self.sets, self.x, best.slopes + step / 2**k)
                for k in range(_HALVINGS)
            )
            if (better := next((t for t in trials if best.value < t.value < np.inf), None)) is None:
                break
            best = better
        return best


def inverse(information: np.ndarray, events: int) -> tuple[np.ndarray, int]:
    """The inverse, in the directions that the events inform, for standardised terms; and their number."""
    sizes, axes = np.linalg.eigh(information)
    kept = sizes > _NEGLIGIBLE * events
    return axes[:, kept] / sizes[kept] @ axes[:, kept].T, int(kept.sum())


def score_tests(
    cox: PartialLikelihood, time: Float[np.ndarray, " event"], groups: list[list[int]]
) -> Float[np.ndarray, "group 2"]:
    """For each group of terms, the χ² statistic of their products with `time`, and its degrees of freedom."""
    time = (time - time.mean()) / (time.std() or 1)
    mixed = cox.information(time)
    explained = mixed @ inverse(cox.information(), len(time))[0]
    score = cox.residuals @ time - explained @ cox.residuals.sum(axis=1)
    variance, tests = cox.information(time**2) - explained @ mixed, []
    for group in groups:
        precision, rank = inverse(variance[np.ix_(group, group)], len(time))
        tests.append((score[group] @ precision @ score[group], rank))
    return np.array(tests)
