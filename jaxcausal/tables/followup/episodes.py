"""Intervals at risk, from a table of visits and a table of people."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcausal.tables.errors import DataError, refuse, show
from jaxcausal.tables.followup.rounds import halfway, infer_rounds
from jaxcausal.tables.values.columns import read_numbers, require_columns
from jaxcausal.tables.values.plausibility import Accepted, refuse_implausible
from jaxcausal.tables.visits import Visits, read_people, read_visits

ROUNDING = 1e-10
"""Times that differ by less than this share of their size are the same time."""


def episodes(
    visits: pd.DataFrame,
    people: pd.DataFrame,
    id: Hashable,
    time: Hashable,
    exit: Hashable,
    event: Hashable,
    rounds: Sequence[float] | None,
    tolerance: float | None,
    accepted: Accepted,
) -> tuple[pd.DataFrame, tuple[float, ...]]:
    """A row per visit or missed round, and the rounds. See `FollowUp.from_visits`."""
    require_columns(visits, [id, time])
    if shared := [name for name in visits if name in people and name != id]:
        raise DataError(f"Both tables have the columns {shared}. Keep each in one of them.")
    given = [tolerance or 0, *(() if rounds is None else rounds)]
    if not all(own >= 0 for own in given) or np.inf in given[1:]:
        raise ValueError("rounds and tolerance must be numbers from 0 up.")
    visits, people = visits.dropna(how="all"), people.dropna(how="all")
    seen = read_visits(visits[id], visits[time])
    people = _align(people, id, seen.ids)

    def by_person(row: int) -> str:
        return f"person {show(seen.ids[row])}"

    end = read_numbers(people[exit], by_person)
    refuse_implausible(time, seen.time, seen.locate, accepted)
    refuse_implausible(exit, end, by_person, accepted)
    rounding = ROUNDING * np.abs(end)
    refuse(
        ~(seen.time <= (end + rounding)[seen.person]),
        exit,
        seen.locate,
        lambda row: (
            f"the exit time, {show(end[seen.person[row]])}, is empty or before this visit. Give the "
            f"end of follow-up, on the clock of {time!r}."
        ),
    )
    if rounds is None:
        planned = infer_rounds(seen, end)
        reach = halfway(planned) if tolerance is None else (tolerance, tolerance)
    else:
        planned, reach = np.unique(np.asarray(rounds, float)), (tolerance or 0, tolerance or 0)
    absent, due = _missed(seen, end - rounding, planned, *reach)
    person, start = np.append(seen.person, absent), np.append(seen.time, due)
    order = np.lexsort((start, person))
    source = np.append(seen.order, np.full(len(absent), -1))[order]
    person, start = person[order], start[order]

    first = np.diff(person, prepend=-1) > 0
    stop = np.where(np.roll(first, -1), end[person], np.roll(start, -1))
    # A visit on the day of exit starts no interval, so the event belongs to the row before.
    ends = (stop >= (end - rounding)[person]) & (first | (start < (end - rounding)[person]))
    table = visits.drop(columns=id).reset_index(drop=True).reindex(source).reset_index(drop=True)
    table = people.iloc[person].reset_index(drop=True).join(table)
    table[time], table[exit] = start, stop
    table[event] = np.where(ends, read_numbers(table[event], str), 0)
    return table, tuple(planned.tolist())


def _align(people: pd.DataFrame, id: Hashable, ids: pd.Index) -> pd.DataFrame:
    """The people's rows in the order of `ids`, which must be exactly theirs."""
    person, known, locate = read_people(people[id])
    twice, unseen = pd.Series(person).duplicated().to_numpy(), ~known.isin(ids)[person]
    refuse(twice, id, locate, lambda _: "the table of people has this person twice. Drop one row.")
    refuse(unseen, id, locate, lambda _: "the person has no visit. Add one, or drop the person.")
    refuse(
        ~ids.isin(known),
        id,
        lambda row: f"person {show(ids[row])}",
        lambda _: "the person has visits, but no row in the table of people.",
    )
    return people.iloc[np.argsort(person)]


def _missed(
    seen: Visits, end: np.ndarray, rounds: np.ndarray, early: Any, late: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Who was followed at a round but had no visit so `early` or `late`, and when it was due."""
    due = seen.earliest(seen.time)[:, None] + rounds
    delay, rounding = seen.time[:, None] - due[seen.person], ROUNDING * np.abs(due[seen.person])
    near = (-early - rounding <= delay) & (delay <= late + rounding)
    attended = np.zeros(due.shape, bool)
    np.logical_or.at(attended, seen.person, near)
    missed = ~attended & (due < end[:, None])
    return np.nonzero(missed)[0], due[missed]
