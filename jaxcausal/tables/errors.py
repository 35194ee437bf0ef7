"""The error for a table that cannot be used."""

import difflib
from collections.abc import Callable, Hashable, Iterable

import numpy as np
from jaxtyping import Bool

_MOST_TIMES = 8

type Locate = Callable[[int], str]
"""Says where a row is, given its position: "person 17 at year 5"."""


class DataError(ValueError):
    """A problem in the user's data. The message names the column, the place and the cure.

    Example:
        try:
            jc.FollowUp(study.table, id="id", stop="exit_age", event="bmi")
        except jc.DataError as error:
            print(error)
    """


def show(value: object) -> str:
    """A value as a message quotes it: text in quotes, numbers without NumPy's wrapping."""
    if isinstance(value, float | np.floating):
        return f"{value:.10g}"
    return repr(value.item() if isinstance(value, np.generic) else value)


def show_times(times: Iterable[float]) -> str:
    """A list of times as a message quotes it. Of a long one, only the ends are shown."""
    shown = [show(time) for time in times]
    return (
        f"[{', '.join(shown if len(shown) <= _MOST_TIMES else [*shown[:3], '...', *shown[-2:]])}]"
    )


def suggest(name: Hashable, known: Iterable[Hashable]) -> str:
    """A sentence that offers the nearest known name, in any case, or else lists them."""
    names = list(known)
    folded = {str(other).casefold(): other for other in names}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    return f"Did you mean {folded[close[0]]!r}?" if close else f"It has {names[:20]}."


def refuse(
    bad: Bool[np.ndarray, " row"], column: Hashable, locate: Locate, problem: Callable[[int], str]
) -> None:
    """Raise for the first bad row, if there is one, and count the others."""
    rows = np.flatnonzero(bad)
    if len(rows):
        others = f" (and {len(rows) - 1} more)" if len(rows) > 1 else ""
        first = int(rows[0])
        raise DataError(f"Column {column!r}, {locate(first)}{others}: {problem(first)}")
