"""Signs that a table does not record events and deaths as `Cohort` would read them.

Each compares the record with who came to the visits, which is known independently of it.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import binom

from jaxcausal.common.notices import warn
from jaxcausal.tables.cohort.endpoints import Endpoints, Times
from jaxcausal.tables.cohort.histories import FEW_WAVES, MIN_PEOPLE
from jaxcausal.tables.cohort.vital import Vital
from jaxcausal.tables.errors import DataError, show
from jaxcausal.tables.values.plausibility import Accepted
from jaxcausal.tables.values.variables import Variable
from jaxcausal.tables.visits import Waves

_ENOUGH = 10
"""How many recorded times it takes to judge a column."""

_CHANCE = 1e-3
"""A pattern is refused if a sound table would show it less often than this."""

_FAR = 10
"""Times are far off if they run to this many lengths of the study, as months do beside years."""

_STRAY = 0.02
"""The share of a column's cells that may break a pattern, as slips do, and leave it a pattern."""


@dataclass(frozen=True)
class Record:
    """What a table says of visits, events and deaths, and the columns that the user vouches for.

    Attributes:
        attended: Whether the person has a visit at the wave.
        watched: Whether an event or death before the next time point would be in the table.
    """

    waves: Waves
    endpoints: Endpoints
    times: Times
    vital: Vital
    attended: Bool[np.ndarray, "wave person"]
    watched: Bool[np.ndarray, "wave person"]
    accepted: Accepted

    def doubted(self) -> list[tuple[Hashable, Float[np.ndarray, " person"]]]:
        """The columns of times of the event and of death that are given, and not vouched for."""
        pairs = [
            (self.endpoints.event_time, self.times.event),
            (self.endpoints.death_time, self.times.death),
        ]
        return [pair for pair in pairs if pair[0] is not None and not self.accepted.whole(pair[0])]


def _if_it_is_right(name: Hashable) -> str:
    return f"If the column is right as it is, pass accept=[{name!r}]."


def check_times(record: Record) -> None:
    """Refuse times that are not those of events, or are on another clock than the waves."""
    for name, times in record.doubted():
        recorded = times[~np.isnan(times)]
        at_the_start = np.sum(recorded <= record.waves.times[0]) > len(times) / 2
        if len(recorded) > (1 - _STRAY) * len(times) or at_the_start:
            raise DataError(
                f"Column {name!r} has a time for {len(recorded)} of the {len(times)} people. If it is "
                "the end of follow-up, or a code for none, "
                "leave it empty for those to whom nothing happened, and give the end of "
                f"their follow-up as censor_time=. {_if_it_is_right(name)}"
            )
        if (
            name == record.endpoints.event_time
            and len(recorded) >= _ENOUGH
            and (recorded == 1).all()
        ):
            raise DataError(
                f"Column {name!r} is 1 wherever it is not empty, so it seems to say whether there was "
                f"an event, and not when. Give the event's time. {_if_it_is_right(name)}"
            )
        if name == record.endpoints.death_time:
            _refuse_the_absent_who_die_later(record)
    _question_far_times(record)


def _later_deaths(record: Record) -> tuple[np.ndarray, np.ndarray, float]:
    """The deaths after the last wave in order, whether each person came to it, and the survivors' rate."""
    last, death = record.waves.visits - 1, record.times.death
    alive = (
        record.attended.any(axis=0) & ~record.vital.dead[last] & (record.vital.observed[last] == 1)
    )
    came, later = record.attended[last], alive & ~np.isnan(death)
    order, survivors = np.argsort(death[later]), came[alive & ~later]
    return death[later][order], came[later][order], survivors.mean() if len(survivors) else 0.0


def _refuse_the_absent_who_die_later(record: Record) -> None:
    """On too fast a clock the dead seem to live past the last visit, yet none of them came to it."""
    waves, last = record.waves, record.waves.visits - 1
    death, came, rate = _later_deaths(record)
    # Those who die long after the study would have come whatever the clock, so look at the earliest.
    attenders = np.cumsum(came)
    count = np.max(np.flatnonzero(attenders <= np.arange(len(came)) / 10) + 1, initial=0)
    # The dying do miss more visits, so they are held to only half the others' attendance.
    unlikely = binom.cdf(came[:count].sum(), count, rate / 2) < _CHANCE
    if unlikely and count >= np.sum(~np.isnan(record.times.death)) / 5:
        name, time = record.endpoints.death_time, waves.name
        raise DataError(
            f"Column {name!r} has {count} people dying after the last wave, from {show(death[0])} to "
            f"{show(death[count - 1])}, yet only {came[:count].sum()} of them came to it, at {time} "
            f"{show(waves.times[last])}, where {rate:.0%} of the survivors came. They seem to "
            f"have died before it, on another clock. Give {name!r} and {time!r} in the same units, "
            f"from the same origin; {time!r} must be a time, not a wave's number. "
            + _if_it_is_right(name)
        )


def _question_far_times(record: Record) -> None:
    """Refuse times far beyond the study; or warn, if the visits bear out all that is used of them."""
    waves, endpoints, death = record.waves, record.endpoints, record.times.death
    start, end = waves.times[0], waves.times[-1]
    # Deaths between the visits, after which nobody came, show that this column's clock is right.
    borne_out = np.sum(death <= waves.times[waves.visits - 1]) >= _ENOUGH
    trusted = [death] * bool(borne_out or record.accepted.whole(endpoints.death_time))
    trusted += [record.times.event] * record.accepted.whole(endpoints.event_time)
    reach = np.nanmax(np.concatenate([[end], *trusted]))
    columns = record.doubted()
    if endpoints.censor_time is not None and not record.accepted.whole(endpoints.censor_time):
        columns.append((endpoints.censor_time, record.times.censoring))
    for name, times in columns:
        recorded = times[~np.isnan(times)]
        if not len(recorded) or end == start:
            continue
        all_later = recorded.min() > reach and name != endpoints.censor_time
        if not all_later and np.quantile(recorded, 0.95) <= start + _FAR * (reach - start):
            continue
        doubt = (
            f"Column {name!r} runs from {show(recorded.min())} to {show(recorded.max())}, but the last "
            f"time point is {show(end)}. Check that it is on the clock of {waves.name!r}. If follow-up "
            f"really is so much longer, pass accept=[{name!r}]."
        )
        unchecked = borne_out or waves.visits < len(waves.times) or name == endpoints.event_time
        if name == endpoints.death_time:
            _, came, rate = _later_deaths(record)
            unchecked |= binom.cdf(came.sum(), len(came), rate) < _CHANCE
        if unchecked and len(recorded) >= _ENOUGH:
            raise DataError(doubt)
        warn(doubt)


def check_horizons(record: Record) -> None:
    """Refuse a horizon that follow-up does not reach, where the risk would seem to stop rising."""
    waves, vital = record.waves, record.vital
    entered = record.attended.any(axis=0)
    # The interval that a long study's last rows report on shares its model with the others.
    shared = record.endpoints.flagged and waves.visits > FEW_WAVES
    for wave in range(waves.visits + shared, len(waves.times)):
        at_risk = entered & ~vital.dead[wave - 1] & (vital.observed[wave] > 0)
        spared = at_risk & ~vital.dead[wave]
        complete = np.sum(spared & (vital.observed[wave] == 1))
        if at_risk.sum() < MIN_PEOPLE or complete < min(MIN_PEOPLE, spared.sum()):
            ends = np.sort(np.fmin(record.times.censoring, record.times.death)[entered])
            ends = ends[~np.isnan(ends)]
            reached = f" Follow-up ends by about {show(ends[-1])}." if len(ends) else ""
            raise DataError(
                f"Too few people are followed to {waves.name} {show(waves.times[wave])}: {complete} "
                f"are known to be alive and free of the event then, and a time point needs "
                f"{MIN_PEOPLE}.{reached} Choose an earlier horizon=."
            )
    for name, times in record.doubted():
        # Up to the last visit, attendance bears out the deaths.
        if waves.visits < len(waves.times) or name == record.endpoints.event_time:
            _refuse_a_silence(record, name, times)


def _refuse_a_silence(record: Record, name: Hashable, times: Float[np.ndarray, " person"]) -> None:
    """Refuse a column whose times stop well before the last time point, though people are still at risk."""
    end, recorded = record.waves.times[-1], np.sort(times[~np.isnan(times)])
    steps = np.diff(np.unique(recorded))
    if len(recorded) <= _ENOUGH or not len(steps):
        return
    exits = np.fmin.reduce([record.times.event, record.times.death, record.times.censoring])
    exits = np.nan_to_num(exits, nan=np.inf)

    def time_at_risk(start: float, stop: float) -> float:
        return np.clip(exits - start, 0, max(stop - start, 0)).sum()

    # Times may be rounded, so the latest may stand for anything up to one step later.
    since, latest = min(recorded[-1 - _ENOUGH], recorded[-1] - steps[-1]), recorded[-1]
    before, after = time_at_risk(since, latest), time_at_risk(latest + steps.min(), end)
    # Rates fall with time too, so the silence is judged at half the latest rate.
    if after and (before / (before + after / 2)) ** np.sum(recorded > since) < _CHANCE:
        raise DataError(
            f"Column {name!r} has no time after {show(latest)}, yet people count as followed to "
            f"{record.waves.name} {show(end)}. Check that it is on that clock. If the records stop sooner, "
            "choose an earlier horizon=, and give the end of each person's follow-up as censor_time=. "
            + _if_it_is_right(name)
        )


def check_absentees(record: Record) -> None:
    """Refuse a column in which nothing happens to those who have stopped coming."""
    vital, last = record.vital, record.waves.visits - 1
    at_risk = (record.watched & ~vital.dead)[:-1] * vital.observed[1:]
    present = record.attended[np.minimum(np.arange(len(at_risk)), last)]
    for name, times in record.doubted():
        ends_so = times <= np.fmin(record.times.event, record.times.death)
        happens = at_risk * vital.dead[1:] * ends_so
        rate = np.sum(happens * present, axis=1) / np.maximum(np.sum(at_risk * present, axis=1), 1)
        expected, seen = np.sum(at_risk * ~present, axis=1) @ rate, np.sum(happens * ~present)
        if expected >= _ENOUGH and seen < expected / 10:
            what = "deaths" if name == record.endpoints.death_time else "events"
            raise DataError(
                f"Column {name!r} has {seen:.0f} {what} after a missed wave, where the attenders' rate "
                f"would give {expected:.0f}. Are {what} after leaving the study known? If not, give "
                "censor_time=, the last time at which each of the others is known to have had none. "
                + _if_it_is_right(name)
            )


def check_outcome(
    record: Record, outcome: Variable, grids: Float[np.ndarray, "variable wave person"]
) -> None:
    """Refuse an outcome that is one value copied onto every row, or an event that ends follow-up."""
    if record.accepted.whole(outcome.name):
        return
    others, values = grids[:-1], grids[-1]
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    repeated = np.sum(~np.isnan(values), axis=0) > 1
    # A real binary outcome may change in very few.
    changing = np.sum(lowest < highest) > _STRAY * repeated.sum() * (not outcome.levels)
    if len(np.unique(highest[repeated])) > 1 and not changing:
        raise DataError(
            f"Column {outcome.name!r} is the outcome, yet each person has one value on all their rows, "
            "as when pd.wide_to_long copies a final outcome. It would be read as measured at the "
            "first wave, before any later treatment. Keep it on the wave at which it was measured, "
            f"as in table[{outcome.name!r}].where(table[{record.waves.name!r}] == "
            f"{show(record.waves.times[outcome.waves[-1]])}). If it says whether the person ever had "
            "an event, give the event as event= or event_time=, with outcome=None."
        )
    last = record.waves.visits - 1
    # A row that only carries the outcome forward is no visit.
    examined = np.sum(~np.isnan(others), axis=0) > 0
    comes = np.where(examined.any(axis=1, keepdims=True), examined, record.attended)
    returns = np.logical_or.accumulate(comes[last:0:-1])[::-1]
    could = (~record.vital.dead & (record.vital.observed == 1))[1 : last + 1]
    for position, level in enumerate(outcome.levels):
        with_it = values[:last] == position
        without = could & (values[:last] == 1 - position)
        if without.any() and not returns[with_it].any():
            # With 0/1 columns for other endings, those who leave could have come to the next wave.
            leavers = np.sum(with_it & could)
            if (1 - returns[without].mean() / 2) ** leavers < _CHANCE:
                raise DataError(
                    f"Column {outcome.name!r} is the outcome, yet none of the {leavers} people with "
                    f"the value {show(level)} before the last wave has a later visit, so it seems to "
                    f"be an event that ends follow-up. Give it as event={outcome.name!r}, with "
                    f"outcome=None. {_if_it_is_right(outcome.name)}"
                )
