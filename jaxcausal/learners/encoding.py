"""One map from a column's values to predictors, used alike in fitting and prediction."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float

from jaxcausal.learners.protocol import Predictors
from jaxcausal.runtime.arrays import clamp

SEGMENTS = 32


class RankMap(NamedTuple):
    """A piecewise linear map of standardised values to their training ranks in [0, 1].

    Segment k runs from `start[k]` to `stop[k]`, and rises at `slope[k]`.
    """

    start: Float[Array | np.ndarray, "... segment"]
    stop: Float[Array | np.ndarray, "... segment"]
    slope: Float[Array | np.ndarray, "... segment"]

    @classmethod
    def of(cls, values: Float[np.ndarray, " row"]) -> Self:
        """Tied values share their mean rank; the map is exact at up to 33 evenly ranked values."""
        knots, counts = np.unique(values.astype(np.float32), return_counts=True)
        ranks = np.cumsum(counts) - counts / 2
        ranks = (ranks - ranks[0]) / max(ranks[-1] - ranks[0], 1)
        if len(knots) > SEGMENTS + 1:
            below = np.searchsorted(ranks, np.linspace(0, 1, SEGMENTS + 1), side="right") - 1
            # A long run of ties holds many targets: spend one on the value that follows it.
            below[1:] += below[1:] == below[:-1]
            kept = np.unique(below)
            knots, ranks = knots[kept], ranks[kept]
        parts = knots[:-1], knots[1:], np.diff(ranks) / np.diff(knots)
        return cls(*(np.pad(part, (0, SEGMENTS - len(part))).astype(np.float32) for part in parts))

    def __call__(
        self, values: Float[Any, "row ..."], clip: Callable[..., Any] = clamp
    ) -> Float[Any, "row ..."]:
        """The ranks of one column's values, or of a column for each of a stack of maps.

        The map is constant beyond the training range. It computes in JAX, for compiled code; with
        `numpy.clip` it computes in NumPy, and compiles nothing.
        """
        segments = ((part[..., k] for part in self) for k in range(SEGMENTS))
        return sum(slope * (clip(values, start, stop) - start) for start, stop, slope in segments)


class Encoding(NamedTuple):
    """Each column's centre, scale and rank map.

    Attributes:
        centre, scale: What standardises each column.
        ranks: The piecewise linear map from each column's standardised values to ranks in [0, 1].

    Example:
        entry = ageing.table.query("year == 0")
        raw = entry[["age", "sbp"]].to_numpy(float).T
        encoding = jc.learners.Encoding.of(raw)
        print(encoding.centre, encoding.scale)
    """

    centre: Float[np.ndarray, " column"]
    scale: Float[np.ndarray, " column"]
    ranks: RankMap

    @classmethod
    def of(cls, columns: Float[np.ndarray, "column row"]) -> Self:
        """Learn the maps from the values that are not NaN.

        A column of two values is scaled by half their distance, not by its standard deviation, so
        that a prior on its effect does not depend on how rare it is.

        Args:
            columns: The predictors in the user's units, of the shape (column, row).

        Returns:
            The encoding. Calling it on such an array gives `Predictors`.

        Example:
            x = jc.learners.Encoding.of(raw)(raw)
        """
        centres, scales, maps = [], [], []
        for column in columns:
            seen = np.sort(column[~np.isnan(column)])
            distinct = len(np.unique(seen))
            centre = seen.mean() if distinct > 1 else seen[0]
            scale = seen.std() if distinct > 2 else np.ptp(seen) / 2 or abs(centre) or 1.0
            centres.append(centre)
            scales.append(scale)
            maps.append(RankMap.of((seen - centre) / scale))
        return cls(np.array(centres), np.array(scales), RankMap(*np.stack(maps, axis=1)))

    def __call__(self, columns: Float[np.ndarray, "column row"]) -> Predictors:
        """The predictors of some rows, as NumPy arrays. A NaN becomes the column's centre."""
        values = np.nan_to_num((columns - self.centre[:, None]) / self.scale[:, None])
        values = values.astype(np.float32)
        return Predictors(values, self.ranks(values.T, np.clip).T)
