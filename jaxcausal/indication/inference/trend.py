"""The columns by which the rate of indication changes with the time since a person's first start."""

import numpy as np
from jaxtyping import Float, Int

from jaxcausal.tables.splines import natural_spline, place_knots

TREND = "first period", "log(1 + period)", "share of the periods"
TREND_WIDTH, BEND_WIDTH = 1.0, 0.25
_KNOTS = 7


def plain_trend(periods: int) -> Float[np.ndarray, "3 period"]:
    """The columns named in `TREND`, for each period and the end of the last."""
    period = np.arange(periods + 1)
    return np.stack([period == 0, np.log1p(period), period / len(period)])


def flexible_trend(
    periods: int, treated_in: Int[np.ndarray, " person"]
) -> tuple[dict[str, float], Float[np.ndarray, "column period"]]:
    """The columns' names with their prior standard deviations, and their values.

    After the plain columns come the bends of a natural cubic spline in log(1 + period), whose knots are
    at quantiles of the periods of treatment. The bends are orthonormal, and all columns have a mean of 0,
    with half of the weight on the treatments and half spread evenly over time.
    """
    columns = plain_trend(periods)
    weights = (np.bincount(treated_in, minlength=periods + 1) / len(treated_in)) / 2
    weights += 1 / (2 * len(weights))
    later, bends = treated_in[treated_in > 0], np.zeros((0, periods + 1))
    if (knots := min(_KNOTS, len(np.unique(later)) // 2)) > 2:
        spline = natural_spline(place_knots(np.log1p(later), knots - 2))(columns[1], np)[:-1]
        root = np.sqrt(weights)
        q, r = np.linalg.qr((np.vstack([np.ones(periods + 1), columns, spline]) * root).T)
        bends = (q * np.sign(np.diag(r))).T[1 + len(columns) :] / root
    widths = dict.fromkeys(TREND, TREND_WIDTH)
    widths |= {f"bend {k + 1}": BEND_WIDTH for k in range(len(bends))}
    return widths, np.vstack([columns - (columns @ weights)[:, None], bends])
