"""Which wave each of a cohort's rows belongs to, and the time points that follow the last."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from jaxcausal.common.notices import warn
from jaxcausal.tables.cohort.endpoints import (
    Endpoints,
    Flags,
    Times,
    after_the_event,
    later_times,
)
from jaxcausal.tables.errors import DataError
from jaxcausal.tables.values.variables import Variable
from jaxcausal.tables.visits import (
    UNASSIGNED,
    Visits,
    Waves,
    distinct_waves,
    nearest_wave,
    planned_waves,
)

_MOST_PASSED_OVER = 0.1

type Read = list[tuple[Variable, Float[np.ndarray, " row"]]]
"""Each variable, with its value on each row."""


def filled_rows(read: Read, visits: Visits) -> Bool[np.ndarray, " row"]:
    """The rows that hold a measurement: the outcome, or a variable that changes within people."""
    *others, (_, outcome) = read
    changing = [x for variable, x in others if variable.role != "baseline" and visits.changes(x)]
    return np.any(~np.isnan(np.stack([*changing, outcome])), axis=0)


def assign_waves(
    visits: Visits,
    read: Read,
    filled: Bool[np.ndarray, " row"],
    times: Times,
    flags: Flags,
    planned: Sequence[float] | None,
    tolerance: float,
) -> tuple[Waves, np.ndarray]:
    """The waves with visits, and for each row that none of them takes, the reason."""
    after = after_the_event(visits, times, flags)
    if after.all():
        raise DataError(
            "Every row is at or after its person's event. Leave event_time= empty for those who had "
            f"none, and put it on the clock of {visits.time_name!r}."
        )
    if planned is None:
        waves, wave = distinct_waves(visits, ~after)
    else:
        waves, wave = planned_waves(visits, ~after, planned, tolerance, filled)
    # A visit that came early does not count for a wave by whose time the event had happened.
    overtaken = (wave != UNASSIGNED) & (waves[wave] >= times.event[visits.person])
    # A row that only pads the panel is no visit, unless its wave measures nothing in anyone.
    padding = ~filled & np.isin(wave, np.append(wave[filled], UNASSIGNED))
    # At the first wave, a value that will never change is a measurement too.
    padding &= (wave != 0) | np.all([np.isnan(x) for v, x in read if v.role != "baseline"], axis=0)
    # So is a baseline value, for someone with no other visit: they are followed from there.
    described = np.any([~np.isnan(x) for _, x in read], axis=0)
    visited = visits.latest(~padding & (wave != UNASSIGNED))[visits.person]
    padding &= (wave != 0) | visited | ~described

    reason = np.full(len(wave), "", object)
    reason[wave == UNASSIGNED] = "not the nearest visit within the tolerance of a wave"
    reason[overtaken] = "its wave is after the event"
    reason[after] = "after the event"
    reason[padding] = "nothing is measured"
    wave = np.where(reason == "", wave, UNASSIGNED)
    seen = ~padding & ~after
    return Waves(visits.time_name, waves, len(waves), wave, seen, planned is not None), reason


def warn_of_values_passed_over(
    visits: Visits, read: Read, timeline: Waves, tolerance: float
) -> None:
    """Warn if the visits that the waves took often lack a column that another in range has."""
    times, taken = timeline.times, timeline.wave != UNASSIGNED
    nearest, within = nearest_wave(visits, times, tolerance)
    spare = ~taken & timeline.seen & within
    cell = visits.person * len(times) + np.where(taken, timeline.wave, nearest)
    counts = []
    for variable, values in read:
        if variable.role != "baseline" and visits.changes(values):
            filled = ~np.isnan(values)
            used = np.sum(taken & filled)
            lost = len(np.intersect1d(cell[taken & ~filled], cell[spare & filled]))
            if lost > _MOST_PASSED_OVER * used:
                counts.append(f"{lost} values of {variable.name!r} (beside {used} that are used)")
    if counts:
        warn(
            f"Each wave takes one whole visit, so {', '.join(counts)} count as missing, although the "
            "person has one at another visit within the tolerance. To use them, give each row its wave "
            'and merge the rows, as in table.groupby(["id", "wave"]).last().'
        )


def extend_waves(
    timeline: Waves, horizon: float | Iterable[float] | None, endpoints: Endpoints, flags: Flags
) -> Waves:
    """The waves with the time points after the last visit."""
    last = timeline.wave == timeline.visits - 1
    flagged = bool(np.any(last & ((flags.event == 1) | (flags.death == 1))))
    later = later_times(timeline.times, horizon, endpoints, flagged_last=flagged)
    return replace(timeline, times=np.append(timeline.times, later))
