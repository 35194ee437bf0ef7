"""Which of a column's numbers are codes for unknown, and which are typos.

Both stand apart from the other values by more than those values' own tail can explain. A long tail
explains a wide gap, so honest skew passes. The rules look at a column's distinct values and their
counts, so the order of the rows never matters.
"""

import re
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import betaln

_CODE = re.compile(r"([789])\1*(\.\1+)?|([56])\3{2,}|9+[678]|9{2,}5|9{2,}\.[78]")
_NINES = re.compile(r"9{2,}(\.9+)?")
_UNLIKELY = 1e-3
"""The chance, under the other values' tail, below which a gap is not believed."""
_DOUBTFUL, _UNUSUAL = 0.01, 0.05
"""The chances below which a gap is not believed, for values that are suspect for another reason too."""
_TIMES_AS_FAR = 5
"""A typo is at least this many times as far from the median as the next value."""
_TYPO_SHARE, _TYPO_ROWS = 0.05, 3
_ROWS_PER_PERSON = 10
"""So many equal values may be one person's, repeated on each of their rows."""
_TAIL_VALUES = 10, 50

type Values = Float[np.ndarray, " value"]


class Tally(NamedTuple):
    """A column's distinct values in ascending order, and how many rows hold each."""

    values: Values
    counts: Int[np.ndarray, " value"]

    @classmethod
    def of(cls, column: Float[np.ndarray, " row"]) -> Self:
        """Count the values that are not NaN."""
        return cls(*np.unique(column[~np.isnan(column)], return_counts=True))

    def part(self, which: slice | np.ndarray) -> "Tally":
        """The tally of some of the values."""
        return Tally(self.values[which], self.counts[which])

    def mirrored(self) -> "Tally":
        """The values with their signs changed, so that the lower tail is the upper."""
        return Tally(-self.values[::-1], self.counts[::-1])

    @property
    def median(self) -> float:
        """The middle row's value."""
        return self.values[np.searchsorted(np.cumsum(self.counts), self.counts.sum() / 2)]

    @property
    def whole(self) -> bool:
        """Whether all the values are whole numbers."""
        return not np.any(self.values % 1)


def find_codes(tally: Tally, *, small: bool) -> Values:
    """The values that stand for unknown, such as 999 or -99; with `small`, also 7, 8 and 9."""
    if len(tally.values) <= 2:
        # Any two values may label a binary variable, but nobody labels one 0 and 99.
        nines = np.array([_is(_NINES, value) for value in tally.values], bool)
        other_is_binary = np.isin(tally.values[::-1], [0, 1])
        codes = nines & other_is_binary
        return tally.values[codes]
    low = _negative_codes(tally, small)
    rest = tally.part(~np.isin(tally.values, low))
    return np.unique([*low, *_high_codes(rest, small), *_heaped_codes(rest)])


def find_typos(tally: Tally, *, low: bool) -> Values:
    """The few values far from every other; with `low`, also positive ones that are far too small."""
    if len(tally.values) <= 2:
        return np.zeros(0)
    far = [*_far_above(tally), *-_far_above(tally.mirrored())]
    return np.unique([*far, *(_far_too_small(tally) if low else ())])


def _digits(value: float) -> str:
    """A number's size as it was typed, even if it has been stored in single precision."""
    return f"{abs(value):.0f}" if value % 1 == 0 else f"{abs(value):.7g}"


def _is(pattern: re.Pattern[str], value: float) -> bool:
    return bool(pattern.fullmatch(_digits(value)))


def _high_codes(tally: Tally, small: bool) -> Values:
    """The largest values, if they all look like codes and a gap parts them from the rest."""
    first = len(tally.values)
    while first > 1 and tally.values[first - 1] >= (7 if small else 10):
        if not _is(_CODE, tally.values[first - 1]):
            break
        first -= 1
    for cut in range(first, len(tally.values)):
        code, edge = tally.values[cut], tally.values[cut - 1]
        digits = len(_digits(code).replace(".", ""))
        # An honest maximum seldom falls on exactly 999, so a longer code needs less of a gap.
        if digits >= 2 and code >= (2 if digits > 2 else 3) * max(edge, 1):
            return tally.values[cut:]
        if digits == 1 and _beyond_small_codes(tally, cut):
            return tally.values[cut:]
        chance = min(_chance_of_holes(tally, cut), _chance_in_power_tail(tally, cut, heaped=True))
        if chance < (_DOUBTFUL if digits > 2 or code in (9, 99) else _UNLIKELY):
            return tally.values[cut:]
    return np.zeros(0)


def _beyond_small_codes(tally: Tally, cut: int) -> bool:
    """Whether a digit follows a yes-or-no answer, or is many people's after a short scale."""
    scale = tally.values[:cut].tolist()
    many = tally.counts[cut:].sum() > 2 * _ROWS_PER_PERSON
    short = scale in (list(range(cut)), list(range(1, cut + 1)))
    return scale in ([0, 1], [1, 2]) or (many and short and tally.values[cut] - scale[-1] > 3)


def _negative_codes(tally: Tally, small: bool) -> Values:
    """The smallest values, if they are codes such as -99, or -1 where nothing else is negative."""
    negative, rest = tally.values[tally.values < 0], tally.part(tally.values >= 0)
    coded = all(value in range(-9, 0) or _is(_CODE, value) for value in negative)
    if coded and len(negative) and len(rest.values) > 1 and _cannot_be_negative(tally, rest, small):
        return negative
    return -_high_codes(tally.mirrored(), small)


def _cannot_be_negative(tally: Tally, rest: Tally, small: bool) -> bool:
    """Whether a column's negative whole numbers are no continuation of the `rest` of it."""
    mirror, cut = tally.mirrored(), len(rest.values)
    negative = tally.part(tally.values < 0)
    if -negative.values[-1] == rest.values[-1]:  # a scale such as -1, 0, 1
        return False
    gap = _chance_of_gap(mirror, cut, heaped=True)
    if min(gap, _chance_of_holes(mirror, cut) if small else 1) < _DOUBTFUL:
        return True
    if cut < _TAIL_VALUES[0]:
        from_one = rest.values.tolist() == list(range(1, cut + 1))
        return small and from_one and len(negative.values) < cut
    if np.mean(rest.values % 1 > 0) > 0.6:  # measurements with decimals
        return True
    if rest.values[0] == 0:  # a count, which is most often 0
        return rest.counts.argmax() == 0 and len(negative.values) == 1
    skewed = rest.values[-1] > 3 * rest.median
    usual = set(negative.values) <= {-1, -9}
    return usual and (gap < _UNUSUAL or skewed or negative.counts.sum() > _ROWS_PER_PERSON)


def _heaped_codes(tally: Tally) -> list[float]:
    """Codes such as 999 within the range of the measurements, in far more rows than their neighbours."""
    near, heaps = _TAIL_VALUES[0], []
    for k in np.flatnonzero((tally.counts >= _ROWS_PER_PERSON) & (np.abs(tally.values) >= 99)):
        if near <= k < len(tally.values) - 1 and _is(_NINES, tally.values[k]):
            neighbours = np.r_[tally.counts[k - near : k], tally.counts[k + 1 : k + 1 + near]]
            if tally.counts[k] >= 5 * neighbours.max():
                heaps.append(tally.values[k])
    return heaps


def _few(tally: Tally) -> np.ndarray:
    """For each value, whether it and all above it are in few enough rows to be typos."""
    rows = np.cumsum(tally.counts[::-1])[::-1]
    return (rows <= _TYPO_SHARE * rows[0]) | (rows <= min(_TYPO_ROWS, rows[0] / 10))


def _far_above(tally: Tally) -> Values:
    """The largest values, if they are many times as far out as the next, and no power law gets there."""
    distance = tally.values - tally.median
    reach = np.where(distance > 0, distance, tally.values - tally.values[0])
    far = (distance[1:] >= _TIMES_AS_FAR * reach[:-1]) & (distance[:-1] >= 0) & _few(tally)[1:]
    # A slip of the finger changes a number's size or sign: 104 among values near 100 is none.
    sizes, jumps = np.abs(tally.values), np.diff(tally.values)
    smaller = np.minimum(sizes[:-1], sizes[1:])
    far &= jumps >= smaller
    for cut in (np.flatnonzero(far) + 1).tolist():
        if (
            _chance_in_power_tail(tally, cut) < _UNLIKELY
            or _chance_of_holes(tally, cut) < _UNLIKELY**3
        ):
            return tally.values[cut:]
    return np.zeros(0)


def _far_too_small(tally: Tally) -> Values:
    """Positive values under a quarter of the next, such as a height in metres among centimetres.

    Zero is never one of them, since it is an honest dose or count.
    """
    if tally.values[0] <= 0:
        return np.zeros(0)
    mirror = tally.mirrored()
    far = (mirror.values[1:] >= mirror.values[:-1] / 4) & _few(mirror)[1:]
    for cut in (np.flatnonzero(far) + 1).tolist():
        clear_of_zero = -mirror.values[cut - 1] >= tally.median / 3
        if clear_of_zero and _chance_of_gap(mirror, cut) < _UNUSUAL:
            return -mirror.values[cut:]
    return np.zeros(0)


def _chance_in_power_tail(tally: Tally, cut: int, *, heaped: bool = False) -> float:
    """The chance of so wide a gap, in a tail that falls as a power of the distance from an origin.

    The origin is 0 for values that are never negative, and otherwise lies a little below the median.
    """
    body = tally.part(slice(cut))
    above = tally.part(tally.values > body.median)
    origin = (
        -float(body.whole) if body.values[0] >= 0 else body.median - (above.median - body.median)
    )
    logs = Tally(np.log(above.values - origin), above.counts)
    return _chance_of_gap(logs, cut - len(tally.values) + len(logs.values), heaped=heaped)


def _chance_of_gap(tally: Tally, cut: int, *, heaped: bool = False) -> float:
    """The chance of so wide a gap below the value at `cut`, if the tail under it is exponential.

    In such a tail each spacing, times the number of people above it, is exponential with one mean
    (Rényi). With that mean estimated from k people, the chance that another is t times as large
    is (1 + t/k)^-k. Unless `heaped`, everyone above the gap counts as one person.
    """
    k = min(int(np.clip(cut // 4, *_TAIL_VALUES)), cut - 1)
    if k < 3:
        return 1.0
    spacings, counts = np.diff(tally.values[cut - k - 1 : cut + 1]), tally.counts[cut - k : cut]
    rows_each = min(counts[-3:].mean(), _ROWS_PER_PERSON)
    people = max(tally.counts[cut:].sum() / rows_each, 1) if heaped else 1
    rows_above = np.cumsum(counts[::-1])[::-1] + (people - 1) * rows_each
    mean = max(rows_above @ spacings[:-1] / counts.sum(), spacings[:-1].min())
    # Rounded values are a step apart even where there is no gap.
    gap = max(spacings[-1] - spacings[:-1].min(), 0)
    below = np.clip(counts.sum() / rows_each, k, _TAIL_VALUES[1])
    return float((1 + people * gap / (below * mean)) ** -below) if mean > 0 else 1.0


def _chance_of_holes(tally: Tally, cut: int) -> float:
    """The chance that whole numbers skip all those just below the value at `cut`, in a geometric tail.

    If e people stop at the last value before the h holes and m go on, the chance ρ of going on is
    Beta(m + 1, e + 1), and all m pass every hole with the chance E[ρ^(hm)].
    """
    if cut < 2 or not tally.whole or tally.values[cut - 1] - tally.values[cut - 2] != 1:
        return 1.0
    holes = tally.values[cut] - tally.values[cut - 1] - 1
    rows = np.array([tally.counts[cut - 1], tally.counts[cut:].sum()])
    stop, go = rows / min(rows.min(), _ROWS_PER_PERSON / 2)
    return float(np.exp(betaln(go + 1 + holes * go, stop + 1) - betaln(go + 1, stop + 1)))
