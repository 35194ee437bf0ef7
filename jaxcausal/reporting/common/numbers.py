"""Numbers as a journal prints them: to the digits that their precision supports."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

NONE = "–"
_MOST_DECIMALS, _TYPED_DIGITS, _EXTRA_DIGITS = 6, 6, 2
_LARGEST, _WIDE_RATIO = 1e9, 10


def decimals(spread: float, digits: int = 2) -> int:
    """The decimal place of the last of a spread's first significant digits."""
    return digits - 1 - math.floor(math.log10(spread))


def fixed(value: float, places: int) -> str:
    """A number rounded at a decimal place, which may be negative, with a true minus sign."""
    if not math.isfinite(value):
        return NONE if math.isnan(value) else "−∞" if value < 0 else "∞"
    rounded = round(float(value), places) + 0.0  # Adding 0 removes the sign of −0.
    if rounded and (abs(rounded) >= _LARGEST or places > _MOST_DECIMALS):
        text = f"{rounded:.{max(places - decimals(abs(rounded), 1), 0)}e}"
    else:
        text = f"{rounded:,.{min(max(places, 0), _MOST_DECIMALS)}f}"
    return text.replace("-", "−")


def significant(value: float, digits: int = 2) -> str:
    """A number to some significant digits."""
    return fixed(value, decimals(abs(value), digits) if value and math.isfinite(value) else 0)


def exact(value: Any) -> str:
    """A setting, a time or a label, with no digit lost that a user could have typed."""
    if isinstance(value, int | float | np.number) and not isinstance(value, bool):
        return f"{value:.10g}".replace("-", "−")
    return str(value)


def points(values: Iterable[Any]) -> dict[Any, str]:
    """The text of each time or label. Those of a grid that nobody typed are rounded, but stay distinct."""
    distinct = list(dict.fromkeys(values))
    if not all(isinstance(own, float) for own in distinct) or all(
        own == float(f"{own:.{_TYPED_DIGITS}g}") for own in distinct
    ):
        return {own: exact(own) for own in distinct}
    ordered = np.sort(distinct)
    places = decimals(np.ptp(ordered) or abs(ordered[0]), 3)
    if len(ordered) > 1:
        places = max(places, decimals(np.diff(ordered).min(), 1))
    return {own: fixed(own, places) for own in distinct}


def point(value: Any) -> str:
    """The text of one such time."""
    return points([value])[value]


def percent(share: float) -> str:
    """A share, which is never shown as none or as all unless it is."""
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def count_of(count: float | np.integer, total: float | np.integer) -> str:
    """A count, with its share of a total."""
    return f"{int(count):,} ({percent(float(count / total))})" if total else NONE


def p_value(p: float) -> str:
    """A p-value to two significant digits, down to 0.001."""
    return "<0.001" if p < 0.001 else NONE if math.isnan(p) else fixed(p, min(decimals(p), 3))


def places_of(row: pd.Series, scale: float = 1, null: float | None = None) -> int:
    """The decimal place at which to round a row of a summary.

    It is that of the second digit of the interval's width; or one coarser, if the Monte Carlo error
    begins before that digit. A limit that would then look like the `null` value gets up to two more
    digits, to show its side.
    """
    lower, upper, error = (scale * row[name] for name in ("lower", "upper", "mcse"))
    if not 0 < upper - lower < math.inf:
        mean = abs(scale * row["mean"])
        return decimals(mean, 3) if 0 < mean < math.inf else 0
    places = decimals(upper - lower)
    if 0 < error < math.inf:
        places = max(min(places, decimals(error, 1)), places - 1)
    for extra in range(_EXTRA_DIGITS + 1):
        if all(end == null or round(end, places + extra) != null for end in (lower, upper)):
            return places + extra
    return places


def estimate(row: pd.Series, scale: float = 1, null: float | None = None) -> str:
    """A posterior mean and its interval, such as "0.52 (0.41 to 0.63)".

    Args:
        row: A row of a summary.
        scale: What to multiply it by, such as 100 for a percentage.
        null: The value of no effect: 0 for a difference, and 1 for a ratio.
    """
    values = [scale * row[name] for name in ("mean", "lower", "upper")]
    if math.isnan(values[0]):
        return NONE
    places = places_of(row, scale, null)
    if row["sd"] == 0:
        return exact(round(values[0], places))
    mean, lower, upper = (fixed(value, places) for value in values)
    if null == 1 and values[2] > _WIDE_RATIO * values[1]:
        # One decimal place for all would turn the lower limit of so wide a ratio into 0.
        mean, lower, upper = (significant(own, 2 + (0.95 <= own < 1.05)) for own in values)
    return f"{mean} ({lower} to {upper})"
