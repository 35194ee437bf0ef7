"""The rounds of measurement that a table of visits shows.

Someone who misses a round has no row for it, so their old values would stay in force. Those are noisy
stand-ins for the current ones, and weaken the estimated effects.
"""

import numpy as np
from jaxtyping import Float

from jaxcausal.tables.errors import DataError
from jaxcausal.tables.visits import Visits

_NEAR = 0.2
"""A visit is near a round within this share of the way to the next. Of irregular visits, 40% are."""

_SHOWN = 0.7
"""The share of later visits that must be near a round."""

_APART, _FEWEST, _MOST_PEAKS, _VALLEY = 0.75, 3, 200, 0.5
_SHARE_OF_FOLLOWED, _SHARE_OF_LARGEST = 0.25, 0.1
_OVERDUE, _MOST_OVERDUE = 1.5, 0.05


def infer_rounds(visits: Visits, end: Float[np.ndarray, " person"]) -> Float[np.ndarray, " round"]:
    """The times since the first visit at which later ones gather, if they do.

    If they do not, there are no rounds, unless that would leave many values in force for too long.
    """
    later, first = np.diff(visits.person, prepend=-1) == 0, visits.earliest(visits.time)
    if not later.any():
        return np.zeros(0)
    since, gaps = (
        np.sort((visits.time - first[visits.person])[later]),
        np.diff(visits.time)[later[1:]],
    )
    rounds = _separated(_peaks(since, max(np.quantile(gaps, 0.05), since[-1] / _MOST_PEAKS)), since)
    if len(rounds):
        # A few stray visits are no round, unless few people are still followed.
        near, followed = _near(rounds, since), np.sum((end - first)[:, None] >= rounds, axis=0)
        rounds = rounds[
            near >= np.minimum(_SHARE_OF_LARGEST * near.max(), _SHARE_OF_FOLLOWED * followed)
        ]
        nearest = np.searchsorted((rounds - halfway(rounds)[0])[1:], since)
        rounds = np.array([np.median(since[nearest == k]) for k in range(len(rounds))])
        if _near(rounds, since).sum() >= _SHOWN * len(since):
            return rounds
    held = np.where(np.roll(later, -1), np.roll(visits.time, -1), end[visits.person]) - visits.time
    usual = np.median(gaps)
    if (share := np.maximum(held - _OVERDUE * usual, 0).sum() / held.sum()) > _MOST_OVERDUE:
        raise DataError(
            f"The visits in column {visits.time_name!r} show no rounds. They are usually {usual:.4g} "
            f"apart, yet for {share:.0%} of the follow-up the last one is over {_OVERDUE * usual:.4g} "
            "old, and old values weaken the estimated effects. Say when measurements were due, as in "
            f"rounds=[{usual:.3g}, {2 * usual:.3g}, ...] and tolerance={usual / 2:.3g}, and the missed "
            "ones are imputed. Or pass rounds=[] to keep each value in force until the next visit."
        )
    return np.zeros(0)


def cure_for_empty_rows(rounds: tuple[float, ...]) -> str:
    """What to add when an empty value is refused, in a follow-up that has these rounds."""
    cure = (
        " FollowUp.from_visits gave an empty row to everyone who missed a round. Pass it rounds=[] to "
        "keep their last values in force instead."
    )
    return cure if rounds else ""


def halfway(rounds: Float[np.ndarray, " round"]) -> tuple[np.ndarray, np.ndarray]:
    """Half of the time from the round before, and half of that to the next."""
    before = np.diff(rounds, prepend=0) / 2
    return before, np.r_[before[1:], before[-1:]]


def _between(since: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How many of the sorted times lie in each interval."""
    return np.searchsorted(since, high, "right") - np.searchsorted(since, low)


def _near(rounds: np.ndarray, since: np.ndarray) -> np.ndarray:
    """How many visits are near each round."""
    early, late = 2 * _NEAR * np.array(halfway(rounds))
    return _between(since, rounds - early, rounds + late)


def _peaks(since: np.ndarray, gap: float) -> Float[np.ndarray, " peak"]:
    """The medians of the densest windows of the sorted times, most of a short `gap` apart or more."""
    peaks, left = [], since[since >= _APART * gap]
    while len(left):
        counts = np.searchsorted(left, left + 2 * _NEAR * gap, "right") - np.arange(len(left))
        if counts.max() < _FEWEST:
            break
        peaks.append(np.median(left[counts.argmax() :][: counts.max()]))
        left = left[np.abs(left - peaks[-1]) >= _APART * gap]
    return np.sort(peaks)


def _separated(peaks: np.ndarray, since: np.ndarray) -> Float[np.ndarray, " peak"]:
    """The peaks, less the lower of any two that have no valley between them."""
    while len(peaks) > 1:
        reach, middles = np.diff(peaks) / 6, (peaks[:-1] + peaks[1:]) / 2
        left, valley, right = (
            _between(since, own - reach, own + reach) for own in (peaks[:-1], middles, peaks[1:])
        )
        filled = (valley + 1) / np.minimum(left, right).clip(1)
        if filled.max() <= _VALLEY:
            break
        pair = filled.argmax()
        peaks = np.delete(peaks, pair + (right[pair] < left[pair]))
    return peaks
