"""The columns that tell a model for all waves which wave it is.

They are the time itself; a quadratic and a cubic in the share of all rows that come earlier, which bend
where the data are and stay bounded where they are few; one over the wave's number, for what is peculiar
to the start; and the log of the interval since the wave before. All but the last are one variable to
the trees. Saved draws are functions of these columns, so a change to them is one of format.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import eval_legendre

from jaxcausal.learners.protocol import Predictors

CLOCK = 5
NOW, BEFORE, ELAPSED, INTERVAL = range(4)
"""In the user's units the columns hold instead: the wave's time, that of the wave before, the same from
time zero, and their difference."""

NAMES = "{}", "{}, quadratic", "{}, cubic", "{}, start", "log interval in {}"


class Clock(NamedTuple):
    """The columns at each wave, and what standardises the time."""

    columns: Predictors
    centre: float
    scale: float

    @classmethod
    def of(
        cls, times: Float[np.ndarray, " wave"], rows: Int[np.ndarray, " wave"], origin: int
    ) -> Self:
        """For waves with so many rows each. Those up to the `origin` have other models, and do not count."""
        number = np.arange(len(times))
        weight = np.where(number > origin, rows + 1e-9, 0)
        weight = weight / max(weight.sum(), 1e-300)
        share, before = np.cumsum(weight) - weight / 2, np.append(times[0], times[:-1])
        interval = np.where(number > 0, times - before, np.ptp(times[:2]) or 1)
        centre = weight @ times
        scale = np.sqrt(weight @ (times - centre) ** 2) or 1.0
        start, length = (
            1 / np.maximum(number - origin, 1),
            np.log(interval / np.median(interval)).round(3),
        )
        values = [
            (times - centre) / scale,
            *(np.sqrt(2 * k + 1) * eval_legendre(k, 2 * share - 1) for k in (2, 3)),
            2 * (start - weight @ start),
            2 * (length - weight @ length),
        ]
        ranks = [*[share] * (CLOCK - 1), (length - length.min()) / (np.ptp(length) or 1)]
        raw = [times, before, np.maximum(before - times[origin], 0), interval, 0 * times]
        columns = Predictors(*(np.array(own, np.float32) for own in (values, ranks, raw)))
        return cls(columns, float(centre), float(scale))
