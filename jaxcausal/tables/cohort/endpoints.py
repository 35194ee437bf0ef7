"""The columns that say how each person's follow-up ends: by an event, by death, or by censoring."""

from collections.abc import Hashable, Iterable
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcausal.tables.errors import DataError, refuse, show
from jaxcausal.tables.values.columns import read_numbers
from jaxcausal.tables.values.plausibility import Accepted, refuse_implausible
from jaxcausal.tables.visits import MAX_WAVES, Visits

_ROUNDING = 0.005
"""Two times of one person that differ by less than this share of the study are the same time."""

_TELLING = 5
"""How many people must show a pattern before it says how a column was coded."""


@dataclass(frozen=True, kw_only=True)
class Endpoints:
    """The names of these columns, as `Cohort` takes them. Each is None if it is not given."""

    death_time: Hashable | None
    died: Hashable | None
    event_time: Hashable | None
    event: Hashable | None
    censor_time: Hashable | None
    competing: Hashable | None

    def __post_init__(self) -> None:
        if self.death_time is not None and self.died is not None:
            raise ValueError("Give death_time or died, not both.")
        if self.event_time is not None and self.event is not None:
            raise ValueError(
                "Give event_time or event, not both. Where a time and a 0/1 status go together, "
                "event_time= is the time where the status is 1, and empty elsewhere, and "
                "censor_time= is the time where it is 0."
            )
        if self.timed and self.flagged:
            raise ValueError(
                "To tell which came first, the event and death must be recorded alike: as times, "
                "with event_time= and death_time=, or as 0/1 columns, with event= and died=."
            )
        if self.competing is not None and self.first_event is not None:
            raise ValueError(
                "Every death before the event competes with it. Leave out competing=, and give "
                "the deaths as death_time= or died=."
            )
        if self.competing is not None and self.death is None:
            raise ValueError("Competing causes need deaths: give death_time= or died=.")

    @property
    def columns(self) -> list[Hashable]:
        """The names that are given."""
        return [name for name in astuple(self) if name is not None]

    @property
    def timed(self) -> bool:
        """Whether events and deaths are recorded by their times."""
        return self.death_time is not None or self.event_time is not None

    @property
    def flagged(self) -> bool:
        """Whether they are recorded by a 1 on the row before."""
        return self.died is not None or self.event is not None

    @property
    def first_event(self) -> Hashable | None:
        """The column of the event, in either form."""
        return self.event if self.event_time is None else self.event_time

    @property
    def death(self) -> Hashable | None:
        """The column of deaths, in either form."""
        return self.died if self.death_time is None else self.death_time


@dataclass(frozen=True)
class Times:
    """Each person's time of the event, of death and of censoring; NaN where there is none.

    Attributes:
        lost_first: Whether they died only after they were censored. Such a death has no time here.
    """

    event: Float[np.ndarray, " person"]
    death: Float[np.ndarray, " person"]
    censoring: Float[np.ndarray, " person"]
    lost_first: Bool[np.ndarray, " person"]


@dataclass(frozen=True)
class Flags:
    """Whether the event, and death, came before the next wave: 1, 0, or NaN where unknown.

    A column that is not given is 0 throughout.

    Attributes:
        competing: The column of `competing=`, for deaths recorded in either form.
    """

    event: Float[np.ndarray, " row"]
    death: Float[np.ndarray, " row"]
    competing: Float[np.ndarray, " row"]


def read_flags(
    table: pd.DataFrame,
    visits: Visits,
    endpoints: Endpoints,
    filled: Bool[np.ndarray, " row"],
    accepted: Accepted,
) -> Flags:
    """Read the 0/1 columns of a table sorted as `visits`. The `filled` rows hold a measurement."""

    def read(name: Hashable | None, meaning: str) -> Float[np.ndarray, " row"]:
        if name is None:
            return np.zeros(len(table))
        flag = read_numbers(table[name], visits.locate)
        refuse(
            ~np.isnan(flag) & (flag != 0) & (flag != 1),
            name,
            visits.locate,
            lambda row: f"{show(flag[row])} is not 0 or 1. Recode it, with 1 for {meaning}.",
        )
        return flag

    event, death = read(endpoints.event, "the event"), read(endpoints.died, "a death")
    competing = read(endpoints.competing, "a death from the competing cause")
    if not accepted.whole(endpoints.event):
        _refuse_a_status(endpoints.event, event, visits, filled)
    if endpoints.died is not None:
        # A table with a column for each cause leaves the one at 0, or empty, where the other is 1.
        last = np.append(np.diff(visits.person) > 0, True)
        death = np.where((competing == 1) & (last | np.isnan(death) & filled), 1, death)
    return Flags(event, death, competing)


def read_times(
    table: pd.DataFrame, visits: Visits, endpoints: Endpoints, flags: Flags, accepted: Accepted
) -> Times:
    """Read the columns of times. Only those with no event and no death have a time of censoring."""

    def read(name: Hashable | None, ignored: np.ndarray) -> Float[np.ndarray, " person"]:
        if name is None:
            return np.full(len(visits.ids), np.nan)
        values = read_numbers(table[name], visits.locate)
        times = visits.per_person(name, np.where(ignored[visits.person], np.nan, values))
        refuse_implausible(name, times, visits.name_person, accepted)
        return times

    nobody = np.zeros(len(visits.ids), bool)
    event, death = read(endpoints.event_time, nobody), read(endpoints.death_time, nobody)
    refuse(
        (event > death) & ~np.isclose(event, death, rtol=1e-9, atol=0),
        endpoints.event_time,
        visits.name_person,
        lambda person: (
            f"the event, at {show(event[person])}, is after the person's death, at "
            f"{show(death[person])}. Put both on the clock of {visits.time_name!r}, and leave the "
            "event's time empty for those who had none."
        ),
    )
    ended = visits.latest((flags.event == 1) | (flags.death == 1)) | ~np.isnan(event)
    # Follow-up for an event can stop while a register still gives the death.
    may_be_lost = endpoints.event_time is not None and not accepted.whole(endpoints.censor_time)
    censoring = read(endpoints.censor_time, ended if may_be_lost else ended | ~np.isnan(death))
    lost_first = death - censoring > _ROUNDING * np.nanmax(
        np.abs(death - visits.time.min()), initial=0
    )
    if (
        lost_first.sum() >= _TELLING
        and lost_first.sum() > np.sum(~ended & ~np.isnan(death)) * 2 / 3
    ):
        refuse(
            lost_first,
            endpoints.censor_time,
            visits.name_person,
            lambda person: (
                f"follow-up ends at {show(censoring[person])}, before the death at {show(death[person])}, "
                "as it does for most who died. If they were lost then, leave their time of death empty. "
                "If the column does not apply to those who died, pass "
                f"accept=[{endpoints.censor_time!r}]."
            ),
        )
    death = np.where(lost_first, np.nan, death)
    return Times(event, death, np.where(np.isnan(death), censoring, np.nan), lost_first)


def after_the_event(visits: Visits, times: Times, flags: Flags) -> Bool[np.ndarray, " row"]:
    """The rows at or after a person's time of the event, or after their first row that flags it."""
    flagged_at = visits.earliest(np.where(flags.event == 1, visits.time, np.inf))
    return (visits.time >= times.event[visits.person]) | (visits.time > flagged_at[visits.person])


def later_times(
    waves: Float[np.ndarray, " wave"],
    horizon: float | Iterable[float] | None,
    endpoints: Endpoints,
    *,
    flagged_last: bool,
) -> Float[np.ndarray, " time"]:
    """The time points after the last visit: the horizons, or the end of a last flagged interval."""
    if horizon is None:
        last_interval = waves[-1] - waves[-2] if len(waves) > 1 else 1.0
        return np.array([np.round(waves[-1] + last_interval, 12)] * flagged_last)
    if not endpoints.timed:
        raise ValueError(
            "horizon needs times: give event_time= or death_time=. A 0/1 column speaks of the next "
            "wave only, and a 1 at the last wave adds one more time point by itself."
        )
    given = np.atleast_1d(list(horizon) if isinstance(horizon, Iterable) else horizon)
    if given.dtype.kind not in "iuf" or not (given.size and np.isfinite(given).all()):
        raise ValueError(f"horizon must be a number, or a list of numbers, not {horizon!r}.")
    later = np.unique(given).astype(float)
    if later[0] <= waves[-1]:
        raise DataError(
            f"horizon has {show(later[0])}, which is not after the last wave, at {show(waves[-1])}. "
            "Risks are reported at every wave already, and horizons are on the waves' clock. To "
            "stop sooner, list the earlier waves in waves=."
        )
    if len(waves) + len(later) > MAX_WAVES:
        raise DataError(
            f"There are {len(waves)} waves and {len(later)} horizons, and the limit is {MAX_WAVES} "
            "together. Ask for fewer horizons."
        )
    return later


def _refuse_a_status(
    name: Hashable,
    flag: Float[np.ndarray, " row"],
    visits: Visits,
    filled: Bool[np.ndarray, " row"],
) -> None:
    """Refuse a column that says "ever has the event", or "has had it by now", at every visit."""
    onset = visits.earliest(np.where(flag == 1, visits.time, np.inf))
    later = filled & (visits.time > onset[visits.person])
    carried = later & (flag == 1)
    if len(np.unique(visits.person[carried])) >= _TELLING and carried.sum() >= 0.9 * later.sum():
        refuse(
            carried,
            name,
            visits.locate,
            lambda _: (
                "the value stays 1 at later visits, so it seems to say whether the person has had the "
                "event by then, or ever has it. event= must be 1 on the last row before the event. Move "
                "it to that row, with 0 on the others, or give the event's time as event_time=. If the "
                f"first 1 is on that row already, pass accept=[{name!r}]."
            ),
        )
