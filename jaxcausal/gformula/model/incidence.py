"""What the data say of events and deaths with no model: Aalen and Johansen's cumulative incidences.

They are of the people seen at time zero, with their sampling weights. Where events have no times,
but only intervals, someone censored within an interval is at risk for the share of it that was seen.
"""

from typing import Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxcausal.tables.cohort.cohort import Cohort

type Cause = Literal["survival", "competing"]
"""A way for follow-up to end, by the name of its model: the event of interest, or a competing death."""

_LEAST_KEPT = 0.1
_MOST_PARTS, _ENDINGS_PER_PART = 8, 20


class Span(NamedTuple):
    """What happens to each person in the interval before a time point, or in one part of it.

    Attributes:
        entered: Whether they are alive and free of the event as it starts, and followed into it.
        event, competing: Whether each cause ends their follow-up within it.
        observed: The share of it through which their status is known.
        lived: The share of it that passes before follow-up ends; None if endings have no times.
    """

    wave: int
    entered: Bool[np.ndarray, " person"]
    event: Bool[np.ndarray, " person"]
    competing: Bool[np.ndarray, " person"]
    observed: Float[np.ndarray, " person"]
    lived: Float[np.ndarray, " person"] | None

    @classmethod
    def of(cls, cohort: Cohort, wave: int, shares: tuple[float, float] = (0, 1)) -> Self:
        """The part between two shares of the interval. Only a cohort with times has parts."""
        entered = ~cohort.dead[wave - 1] & (cohort.observed[wave] > 0)
        ends, observed, lived = cohort.dead[wave], cohort.observed[wave], None
        if cohort.lived is not None:
            (start, stop), leaves = shares, cohort.lived[wave]
            entered, ends = entered & (leaves > start), ends & (leaves <= stop)
            lived = np.clip((leaves - start) / (stop - start), 0, 1)
            observed = np.where(ends, 1, lived)
        competing = ends & (False if cohort.competing is None else cohort.competing)
        return cls(wave, entered, ends & ~competing, competing, observed, lived)


class Incidence(NamedTuple):
    """The cumulative incidences inside one span, among those at risk as it starts.

    Attributes:
        share: The times of the steps, as shares of the span. The first is 0.
        event, competing: Each cause's incidence from that step on.
        censored: The share of those at risk who are censored within the span.
        people, endings: The effective numbers at risk, and of events and deaths.
    """

    share: Float[np.ndarray, " step"]
    event: Float[np.ndarray, " step"]
    competing: Float[np.ndarray, " step"]
    censored: float
    people: float
    endings: float

    @classmethod
    def of(cls, cohort: Cohort, span: Span) -> Self:
        """Aalen and Johansen's estimates."""
        at_risk = cohort.measured[cohort.origin] & cohort.watched[span.wave - 1] & span.entered
        weight, observed = cohort.weights[at_risk], span.observed[at_risk]
        causes = span.event[at_risk], span.competing[at_risk]
        censored = np.average(observed < 1, weights=weight) if at_risk.any() else 0.0
        if span.lived is None:
            weight, exits = weight * observed, np.ones(len(weight))
        else:
            exits = span.lived[at_risk]

        share, step = np.unique(exits, return_inverse=True)
        remaining = np.cumsum(np.bincount(step, weight)[::-1])[::-1]
        hazards = [np.bincount(step, weight * own) / remaining for own in causes]
        survival_before = np.cumprod(np.append(1, 1 - hazards[0] - hazards[1]))[:-1]
        event, competing = (np.append(0, np.cumsum(survival_before * own)) for own in hazards)
        people, endings = _effective(weight), _effective(weight[causes[0] | causes[1]])
        return cls(np.append(0, share), event, competing, float(censored), people, endings)


def equal_parts(count: int) -> list[tuple[float, float]]:
    """The shares of an interval at which each of so many equal parts starts and stops."""
    return [(part / count, (part + 1) / count) for part in range(count)]


def count_parts(cohort: Cohort, wave: int) -> int:
    """Into how many parts, each with its own models, to cut the interval before a time point.

    `censoring_weights` are right for a person of average risk. Their error for anyone else goes with the
    share censored times the risk, so the parts are made short enough for that product to be small
    beside the standard errors, as far as there are events to fit them to.
    """
    if cohort.lived is None:
        return 1
    whole = Incidence.of(cohort, Span.of(cohort, wave))
    tolerated = max(1.5 / np.sqrt(max(whole.people, 1)), 0.015)
    most = int(np.clip(whole.endings // _ENDINGS_PER_PART, 1, _MOST_PARTS))
    for count in range(1, most):
        parts = [Incidence.of(cohort, Span.of(cohort, wave, own)) for own in equal_parts(count)]
        errors = [part.censored * (part.event[-1] + part.competing[-1]) for part in parts]
        if np.mean(errors) <= tolerated:
            return count
    return most


def _effective(weight: Float[np.ndarray, " person"]) -> float:
    """Kish's effective sample size."""
    return float(weight.sum() ** 2 / np.sum(weight**2)) if len(weight) else 0.0


class LifeTable(NamedTuple):
    """The probabilities of being free of both causes, and of each having come first, by time point."""

    survival: Float[np.ndarray, " wave"]
    risk: Float[np.ndarray, " wave"]
    competing_risk: Float[np.ndarray, " wave"]

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        """That of all recorded events and deaths. With one cause, it is Kaplan and Meier's."""
        spans = [Span.of(cohort, wave) for wave in range(1, len(cohort.waves))]
        intervals = [Incidence.of(cohort, span) for span in spans]
        event = np.array([0, *(interval.event[-1] for interval in intervals)])
        competing = np.array([0, *(interval.competing[-1] for interval in intervals)])
        survival = np.cumprod(1 - event - competing)
        before = np.append(1, survival[:-1])
        return cls(survival, np.cumsum(before * event), np.cumsum(before * competing))


def censoring_weights(cohort: Cohort, span: Span, cause: Cause) -> Float[np.ndarray, " person"]:
    """How much each person counts in the binary model of a cause, in one span.

    Someone censored at c counts as passing the interval, with the weight

        w(c) = odds of the cause by c / odds of it by the interval's end.

    Those followed only to c then have the same odds as those followed to the end, whatever the share
    censored. For a small and steady risk, w(c) is the share of the interval that was seen. In the model
    of the competing cause, those who had the event by c pass too, and w makes up the rest. If they
    are too many already, w is 0, and all who pass count for less by what it would have taken away.
    """
    observed = span.observed
    if span.lived is None:
        return observed
    curves = Incidence.of(cohort, span)
    share = np.append(observed, 1)
    step = np.searchsorted(curves.share, share, side="right") - 1
    # One more of each cause, spread evenly, keeps the odds defined where there are few.
    unit = 1 / (curves.people + 3)
    event, competing = (
        (1 - 3 * unit) * own[step] + unit * share for own in (curves.event, curves.competing)
    )
    free = 1 - event - competing
    failed, passed = (event, 0 * event) if cause == "survival" else (competing, event)
    odds = failed[-1] / (passed[-1] + free[-1])
    exact = np.where(observed == 1, 1.0, np.minimum((failed / odds - passed) / free, 1)[:-1])
    weight = np.maximum(exact, 0)
    passes = ~(span.event if cause == "survival" else span.competing)
    in_the_model = cohort.followed[span.wave - 1] & cohort.watched[span.wave - 1] & span.entered
    counted = cohort.weights * in_the_model * passes
    kept = counted @ exact / (counted @ weight) if (exact < 0).any() else 1.0
    return np.where(passes, max(kept, _LEAST_KEPT) * weight, weight)


def mean_position(hazard: Float[np.ndarray, "..."] | float) -> Float[np.ndarray, "..."]:
    """The mean share of an interval lived by those who fail in it, if this cumulative hazard is even."""
    hazard = np.clip(hazard, 1e-4, 50)
    return 1 / hazard - 1 / np.expm1(hazard)


def draw_lateness(
    cohort: Cohort, rng: np.random.Generator, count: int, *, direct: bool = False
) -> Float[np.ndarray, "draw interval"]:
    """By what share of each interval its events and deaths come later than under an even hazard.

    It is drawn from the normal approximation to its posterior, and is 0 where they have no times. For a
    `direct` effect, the competing deaths count as censoring.
    """
    lateness = np.zeros((count, len(cohort.waves) - 1))
    for interval in range(lateness.shape[1] if cohort.lived is not None else 0):
        span = Span.of(cohort, interval + 1)
        curves = Incidence.of(cohort, span._replace(competing=span.competing & (not direct)))
        mass = np.diff(curves.event + curves.competing)
        even = mean_position(-np.log1p(-min(mass.sum(), 1 - 1e-12)))
        # The prior is one more ending, at an even hazard.
        weight = curves.endings * mass / max(mass.sum(), 1e-300) / (curves.endings + 1)
        mean = weight @ (curves.share[1:] - even)
        variance = weight @ (curves.share[1:] - even - mean) ** 2 + 1 / 12 / (curves.endings + 1)
        lateness[:, interval] = rng.normal(mean, np.sqrt(variance / (curves.endings + 1)), count)
    return lateness
