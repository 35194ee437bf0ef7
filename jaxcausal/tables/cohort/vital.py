"""Who is alive and free of the event at each time point, and for whom that is known."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcausal.tables.cohort.endpoints import Endpoints, Flags, Times, after_the_event
from jaxcausal.tables.errors import refuse, show
from jaxcausal.tables.visits import Visits, Waves

_SOONEST = 1e-3


class Vital(NamedTuple):
    """Each person's status at each time point. Follow-up *ends* at the event, or else at death.

    Attributes:
        dead: Whether it is known to have ended.
        observed: The share of the interval up to the time point through which that is known.
        lived: With times: `observed`, but only up to the end in the interval that has it.
        competing: Whether it ends in a death that competes; None if the table can hold none.
        events, deaths: How many the table holds, whenever they were.
    """

    dead: Bool[np.ndarray, "wave person"]
    observed: Float[np.ndarray, "wave person"]
    lived: Float[np.ndarray, "wave person"] | None
    competing: Bool[np.ndarray, " person"] | None
    events: int
    deaths: int


class _Ending(NamedTuple):
    """The first time point by which follow-up has ended, and until when it is known not to have."""

    wave: Int[np.ndarray, " person"]
    known_until: Float[np.ndarray, " person"]


def read_vital(
    visits: Visits, waves: Waves, endpoints: Endpoints, times: Times, flags: Flags
) -> Vital:
    """Place events, deaths and censoring among the time points."""
    has_event = ~np.isnan(times.event) | visits.latest(flags.event == 1)
    dies = ~np.isnan(times.death) | visits.latest(flags.death == 1)
    if endpoints.flagged:
        ending = _from_flags(visits, waves, endpoints, times, flags)
    else:
        ending = _from_times(visits, waves, endpoints, times)
    _refuse_visits_after_censoring(visits, waves, endpoints.censor_time, times.censoring)

    last_seen = visits.latest(np.where(waves.seen, visits.time, -np.inf))
    last_wave = np.append(waves.times, -np.inf)[visits.latest(waves.wave)]
    known_until = np.fmin(ending.known_until, times.censoring)
    known_until = np.max([known_until, last_seen, last_wave], axis=0)
    known_until[has_event | dies] = np.inf

    observed = np.vstack([known_until >= waves.times[0], _share_passed(waves, known_until, 0)])
    dead, lived = np.arange(len(waves.times))[:, None] >= ending.wave, None
    if endpoints.timed:
        # A death just after a visit that came early for its wave is put at the start of the interval.
        until_the_end = _share_passed(waves, np.fmin(times.event, times.death), _SOONEST)
        lived = np.vstack([observed[0], np.where(dead[1:], until_the_end, observed[1:])])

    competing = None
    if endpoints.competing is not None:
        competing = _read_cause(visits, endpoints.competing, flags.competing, dies)
    elif endpoints.first_event is not None and endpoints.death is not None:
        competing = dies & ~has_event
    return Vital(
        dead, observed, lived, competing, int(has_event.sum()), int(np.sum(dies | times.lost_first))
    )


def _share_passed(
    waves: Waves, time: Float[np.ndarray, " person"], least: float
) -> Float[np.ndarray, "interval person"]:
    """How much of each interval between time points has passed by each person's time."""
    return np.clip((time - waves.times[:-1, None]) / np.diff(waves.times)[:, None], least, 1)


def _from_times(visits: Visits, waves: Waves, endpoints: Endpoints, times: Times) -> _Ending:
    event, death = (
        np.searchsorted(waves.times, np.nan_to_num(time, nan=np.inf))
        for time in (times.event, times.death)
    )
    dated_after = waves.seen & waves.dated & (visits.time > times.death[visits.person])
    refuse(
        (waves.wave > death[visits.person]) | dated_after,
        endpoints.death_time,
        visits.locate,
        lambda row: (
            f"the person died at {show(times.death[visits.person[row]])}, before this visit. Death "
            f"times are on the clock of {visits.time_name!r}, and empty for those not known to have "
            "died. For an event that people survive, use event_time=."
        ),
    )
    # A wave's time is nominal, so someone measured at the first wave after death was alive for it.
    death += visits.latest(waves.wave) == death
    return _Ending(np.minimum(event, death), np.full(len(death), np.inf))


def _from_flags(
    visits: Visits, waves: Waves, endpoints: Endpoints, times: Times, flags: Flags
) -> _Ending:
    after = after_the_event(visits, times, flags)
    ends = (flags.event == 1) | (flags.death == 1)
    unknown = ~ends & np.isnan(flags.event + flags.death)
    rows = np.arange(len(ends))
    informative = waves.seen | (~unknown & ~after)
    last = np.maximum(visits.latest(np.where(informative, rows, -1)), visits.earliest(rows))

    refuse(
        (flags.death == 1) & (rows < last[visits.person]),
        endpoints.died,
        visits.locate,
        lambda _: (
            "the person died before the next wave, yet has a later row. The column must be 1 on a "
            "person's last row only. For a time of death, use death_time=, and for an event that "
            "people survive, event=."
        ),
    )
    columns = (
        (endpoints.event, flags.event, "event_time"),
        (endpoints.died, flags.death, "death_time"),
    )
    for name, flag, timed in columns:
        _refuse_unclear_flags(visits, name, np.where(after, np.nan, flag), waves.seen, timed)

    following = np.searchsorted(waves.times, visits.time[last], side="right")
    following = np.maximum(following, visits.latest(waves.wave) + 1)
    known_until = np.where(unknown[last], -np.inf, np.append(waves.times, np.inf)[following])
    return _Ending(np.where(ends[last], following, len(waves.times)), known_until)


def _refuse_unclear_flags(
    visits: Visits,
    name: Hashable,
    flag: Float[np.ndarray, " row"],
    seen: Bool[np.ndarray, " row"],
    timed: str,
) -> None:
    """Refuse a 0/1 column with no 0, or with a 1 on padding. `timed` is the argument for its times."""
    refuse(
        np.isnan(flag) & seen & ~(flag == 0).any(),
        name,
        visits.locate,
        lambda _: "the value is empty, and no row has a 0. Write 0 where it did not happen.",
    )
    refuse(
        (flag == 1) & ~seen,
        name,
        visits.locate,
        lambda _: (
            "the value is 1 on a row where nothing is measured, so it may have happened before or "
            f"after this wave. Give its time with {timed}=."
        ),
    )


def _refuse_visits_after_censoring(
    visits: Visits, waves: Waves, name: Hashable, until: Float[np.ndarray, " person"]
) -> None:
    refuse(
        waves.wave > np.searchsorted(waves.times, until)[visits.person],
        name,
        visits.locate,
        lambda row: (
            f"the person is censored at {show(until[visits.person[row]])}, before this visit. Give "
            f"the last time they are known to be alive, on the clock of {visits.time_name!r}."
        ),
    )


def _read_cause(
    visits: Visits,
    name: Hashable,
    flag: Float[np.ndarray, " row"],
    dies: Bool[np.ndarray, " person"],
) -> Bool[np.ndarray, " person"]:
    """Whether each person's death is from the competing cause: a 1 on any of their rows."""
    refuse(
        (flag == 1) & ~dies[visits.person],
        name,
        visits.locate,
        lambda _: "the person has no death. death_time= or died= must hold deaths of both causes.",
    )
    cause = visits.latest(flag)
    refuse(
        (dies & np.isnan(cause))[visits.person],
        name,
        visits.locate,
        lambda _: "the person died, but the cause is empty. Write 0 or 1.",
    )
    return cause == 1
