"""A table of intervals at risk, checked and sorted."""

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcausal.tables.errors import DataError, Locate, refuse, show
from jaxcausal.tables.followup.episodes import ROUNDING, episodes
from jaxcausal.tables.values.columns import distinct_values, read_numbers, require_columns
from jaxcausal.tables.values.frames import as_table
from jaxcausal.tables.values.plausibility import Accept, Accepted, refuse_implausible
from jaxcausal.tables.visits import read_people


class FollowUp:
    """People followed over intervals `(start, stop]`, each with its own covariates.

    Args:
        table: A pandas, polars or Arrow table with a row per person and interval. It is not changed.
        id: The column that names the person.
        event: A 0/1 column: the event happens at `stop`.
        start, stop: The interval's ends. Without `start`, every row starts at 0.
        lost: A 0/1 column that marks, on any of their rows, people who cannot be measured again.
        accept: What is real, though it looks like a code for unknown, a typo or a non-answer: a
            column, a list of columns, or a dict from a column to its values. Times are checked
            here, and covariates when a model uses them.

    Attributes:
        ids: Everyone with time at risk, sorted.
        table: The rows that are used, sorted by person and time.
        person: Each row's person, as a position in `ids`.
        start, stop, event: Each row's values.
        lost: Whether each person is lost to follow-up.
        thinned: Whether these are only some of the table's people, as after matching.
        rounds: Those that `from_visits` was given or found, as times since the first visit.
        accept: For each column named in `accept=`, its real values, or None if all are.
        set_aside: Every row that is not used, under its own index label, with the `reason`.

    Raises:
        DataError: With the column, the person and the row of what is wrong.

    Example:
        followup = jc.FollowUp(study.table, id="id", start="entry_age", stop="exit_age", event="died")
    """

    person: Int[np.ndarray, " row"]
    start: Float[np.ndarray, " row"]
    stop: Float[np.ndarray, " row"]
    event: Bool[np.ndarray, " row"]
    thinned: bool = False
    rounds: tuple[float, ...] = ()
    accept: Mapping[Hashable, tuple[Any, ...] | None] = MappingProxyType({})

    def __init__(
        self,
        table: Any,
        *,
        id: Hashable,
        stop: Hashable,
        event: Hashable,
        start: Hashable | None = None,
        lost: Hashable | None = None,
        accept: Accept = None,
    ) -> None:
        table = as_table(table)
        names = [name for name in (id, start, stop, event, lost) if name is not None]
        require_columns(table, names)
        if len(set(names)) < len(names):
            raise DataError(f"A column is given twice among {names}, but can have only one role.")
        accepted = Accepted.of(accept, table.columns)
        self.accept = accepted.real
        blank = np.all([distinct_values(table[name])[0] < 0 for name in names], axis=0)
        rows = table[~blank]
        person, ids, locate = read_people(rows[id])
        begin = np.zeros(len(rows)) if start is None else _read_times(rows[start], locate)
        end, happens = _read_times(rows[stop], locate), read_event(rows[event], locate)
        refuse_implausible(start, begin, locate, accepted)
        refuse_implausible(stop, end, locate, accepted)
        rounding = ROUNDING * np.maximum(np.abs(begin), np.abs(end))
        _check_lengths(end - begin, rounding, happens, stop, event, locate)
        gone = (
            np.zeros(len(rows), bool) if lost is None else read_event(rows[lost], locate, empty=0)
        )

        empty = end - begin <= rounding
        if empty.all():
            raise DataError("The table has no rows with any time at risk.")
        order = np.flatnonzero(~empty)[np.lexsort((begin[~empty], person[~empty]))]
        kept, self.person = np.unique(person[order], return_inverse=True)
        self.ids, self.table = ids[kept], rows.iloc[order].copy()
        self.start, self.stop, self.event = begin[order], end[order], happens[order]
        self.lost = np.bincount(person, gone)[kept] > 0
        self.start_name, self.stop_name, self.event_name = start, stop, event
        self._join_rows(rounding[order])
        for array in (self.person, self.start, self.stop, self.event, self.lost):
            array.setflags(write=False)
        reason = np.repeat(["no time at risk", "blank row"], [empty.sum(), blank.sum()])
        self.set_aside = pd.concat([rows[empty], table[blank]])[names[:3]]
        self.set_aside.insert(3, "reason", reason, allow_duplicates=True)

    @classmethod
    def from_visits(
        cls,
        visits: Any,
        people: Any,
        *,
        id: Hashable,
        time: Hashable,
        exit: Hashable,
        event: Hashable,
        lost: Hashable | None = None,
        rounds: Sequence[float] | None = None,
        tolerance: float | None = None,
        accept: Accept = None,
    ) -> Self:
        """Intervals from each visit to the next, and from the last to the person's exit.

        Args:
            visits: A row per person and visit: `id`, `time` and what was measured.
            people: A row per person: `id`, `exit`, `event`, any `lost`, and fixed covariates.
            id: The column that names the person, in both tables.
            time, exit: When the visit was, and when follow-up ended, on one clock. They become the
                intervals' start and stop.
            event: A 0/1 column: follow-up ended with the event.
            lost, accept: As for `FollowUp`.
            rounds: When measurements were due, as times since each person's first visit. Someone
                still followed who has no visit at one gets a row with empty covariates, to be imputed.
                By default the rounds are the times at which the visits gather. With `[]` there are
                none, and every value stays in force until the next visit.
            tolerance: How far from a round its visit may be. By default, 0 if the rounds are given,
                and otherwise half of the way to the next one.

        Returns:
            The follow-up, with a row for each interval.

        Raises:
            DataError: If `rounds` is not given and the visits show none, yet many values would stay in
                force for much longer than the usual time between visits.

        Example:
            visits = pd.DataFrame({"id": [1, 1, 2], "day": [0, 180, 0], "bmi": [24.1, 25.3, 30.2]})
            people = pd.DataFrame({"id": [1, 2], "last_day": [400, 90], "died": [0, 1]})
            jc.FollowUp.from_visits(visits, people, id="id", time="day", exit="last_day", event="died")
        """
        visits, people = as_table(visits), as_table(people)
        require_columns(people, [id, exit, event])
        accepted = Accepted.of(accept, [*visits.columns, *people.columns])
        read_event(people[event].dropna(), read_people(people[id][people[event].notna()])[2])
        table, planned = episodes(
            visits, people, id, time, exit, event, rounds, tolerance, accepted
        )
        # The times have been checked as the user gave them, before visits became stops.
        followup = cls(
            table, id=id, start=time, stop=exit, event=event, lost=lost, accept=[time, exit]
        )
        followup.accept, followup.rounds = accepted.real, planned
        return followup

    @property
    def first(self) -> Bool[np.ndarray, " row"]:
        """Whether each row is its person's first."""
        return np.diff(self.person, prepend=-1) > 0

    @property
    def last(self) -> Bool[np.ndarray, " row"]:
        """Whether each row is its person's last."""
        return np.roll(self.first, -1)

    def only(self, people: Bool[np.ndarray, " person"]) -> Self:
        """The follow-up of some of the people.

        Args:
            people: Whether to keep each person, in the order of `ids`.

        Returns:
            A new follow-up. This one is not changed.

        Example:
            older = followup.only(followup.start[followup.first] >= 55)
        """
        other, rows = copy.copy(self), people[self.person]
        other.ids, other.lost, other.table = self.ids[people], self.lost[people], self.table[rows]
        other.start, other.stop, other.event = self.start[rows], self.stop[rows], self.event[rows]
        other.thinned = not people.all()
        other.person = np.cumsum(self.first[rows]) - 1
        return other

    def keeping(self, columns: Iterable[Hashable]) -> Self:
        """Drop the columns that a model does not use, which may identify people.

        Args:
            columns: The columns to keep, beside the id, the times and the event.

        Returns:
            A new follow-up. This one is not changed.

        Example:
            print(followup.keeping(["bmi"]).table.columns)
        """
        roles = self.ids.name, self.start_name, self.stop_name, self.event_name
        other, names = (
            copy.copy(self),
            [n for n in dict.fromkeys([*roles, *columns]) if n is not None],
        )
        require_columns(self.table, names)
        other.table = self.table[names]
        return other

    @property
    def content(self) -> tuple:
        """All that a fit's draws can depend on."""
        return self.table.reset_index(drop=True), self.person, self.start, self.stop, self.event

    def locate(self, row: int) -> str:
        """Say where a row is, in the user's terms.

        Args:
            row: The row's position in `table`.

        Returns:
            Its person and interval, as they appear in error messages.

        Example:
            print(followup.locate(0))
        """
        interval = f"({show(self.start[row])}, {show(self.stop[row])}]"
        return f"person {show(self.ids[self.person[row]])} in {interval}"

    def _join_rows(self, rounding: Float[np.ndarray, " row"]) -> None:
        """Make rows adjacent that differ by rounding, and refuse those that cannot follow each other."""
        before = np.where(self.first, -np.inf, np.roll(self.stop, 1))
        refuse(
            self.start < before - rounding,
            self.start_name or self.stop_name,
            self.locate,
            lambda row: (
                f"the row overlaps the one before, which stops at {show(before[row])}. Drop a "
                "duplicate, or give a start= at which each row begins where the last stops."
            ),
        )
        refuse(
            self.event & ~self.last,
            self.event_name,
            self.locate,
            lambda _: (
                "the event is before the person's last row. It must be 1 only on the row that it "
                "ends, and follow-up must end there."
            ),
        )
        self.start = np.where(self.start <= before + rounding, before, self.start)

    def __repr__(self) -> str:
        rounds = ", ".join(f"{due:.4g}" for due in self.rounds)
        return (
            f"FollowUp of {len(self.ids)} people in {len(self.person)} rows, from "
            f"{self.start.min():.6g} to {self.stop.max():.6g}: {self.event.sum()} events, "
            f"{self.lost.sum()} people lost, {len(self.set_aside)} rows set aside"
            + f"; rounds at {rounds} after the first visit"
            * bool(rounds)
        )


def read_event(
    series: pd.Series, locate: Locate, empty: float = np.nan
) -> Bool[np.ndarray, " row"]:
    """Read a column that must be 0 or 1 in every row, once `empty` is in the empty cells."""
    values = np.nan_to_num(read_numbers(series, locate), nan=empty)
    codes = np.unique(values[~np.isnan(values)])
    refuse(np.isnan(values), series.name, locate, lambda _: "the value is empty. Write 0 or 1.")
    refuse(
        ~np.isin(values, [0, 1]),
        series.name,
        locate,
        lambda _: (
            f"the column is coded {' and '.join(map(show, codes[:6]))}, but must be 0 for no and 1 "
            "for yes. Recode it: where 1 is censored and 2 is dead, subtract 1."
        ),
    )
    return values == 1


def _read_times(series: pd.Series, locate: Locate) -> Float[np.ndarray, " row"]:
    times = read_numbers(series, locate)
    refuse(np.isnan(times), series.name, locate, lambda _: "the time is empty. Fill it in.")
    return times


def _check_lengths(
    length: np.ndarray,
    rounding: np.ndarray,
    happens: np.ndarray,
    stop: Hashable,
    event: Hashable,
    locate: Locate,
) -> None:
    refuse(
        length < -rounding,
        stop,
        locate,
        lambda row: (
            f"the interval is reversed: it stops {show(-length[row])} before it starts. The stop "
            "is a time on the start's clock, not a duration."
        ),
    )
    refuse(
        happens & (length <= rounding),
        event,
        locate,
        lambda _: (
            "the event is on a row of zero length, whose start equals its stop, and nobody can have "
            "an event with no time at risk. Move the event to the row before, or the stop a little "
            "later."
        ),
    )
