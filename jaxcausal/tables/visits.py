"""Whose each row is, and which wave it belongs to."""

import reprlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcausal.tables.errors import DataError, Locate, refuse, show
from jaxcausal.tables.values.columns import distinct_values, read_numbers, refuse_lookalikes

MAX_WAVES = 600
UNASSIGNED = -1


@dataclass(frozen=True)
class Visits:
    """The rows of a table, sorted by person and time.

    Attributes:
        order: Each row's position in the table.
        person: Its person, as a position in `ids`.
    """

    order: Int[np.ndarray, " row"]
    person: Int[np.ndarray, " row"]
    time: Float[np.ndarray, " row"]
    ids: pd.Index
    time_name: Hashable

    def locate(self, row: int) -> str:
        """Where a row is, in the user's terms."""
        return (
            f"person {show(self.ids[self.person[row]])} at {self.time_name} {show(self.time[row])}"
        )

    def name_person(self, person: int) -> str:
        """A person, given as a position in `ids`, in the user's terms."""
        return f"person {show(self.ids[person])}"

    def per_person(self, name: Hashable, values: Float[np.ndarray, " row"]) -> np.ndarray:
        """The one value that each person has in a column, on any of their rows."""
        first = pd.Series(values).groupby(self.person).first().to_numpy()
        refuse(
            ~np.isnan(values) & ~np.isclose(values, first[self.person], rtol=1e-9, atol=0),
            name,
            self.locate,
            lambda _: (
                "the value differs from the person's earlier rows, but must be the same on all. "
                "Keep one value per person; a column that changes belongs in covariates=."
            ),
        )
        return first

    def latest(self, values: np.ndarray) -> np.ndarray:
        """The largest of each person's values."""
        return pd.Series(values).groupby(self.person).max().to_numpy()

    def earliest(self, values: np.ndarray) -> np.ndarray:
        """The smallest of each person's values."""
        return pd.Series(values).groupby(self.person).min().to_numpy()

    def changes(self, values: Float[np.ndarray, " row"]) -> bool:
        """Whether anyone has two different values."""
        return bool((values < self.latest(values)[self.person]).any())


@dataclass(frozen=True)
class Waves:
    """A cohort's time points, and the wave that takes each row of its visits.

    Attributes:
        name: The column of times.
        times: The times of the `visits` waves, and then of the time points that have no visit.
        wave: Each row's position among them, or `UNASSIGNED`.
        seen: Whether the row shows that the person was alive, and free of the event.
        dated: Whether the rows' times are real, rather than the nominal times of their waves.
    """

    name: Hashable
    times: Float[np.ndarray, " wave"]
    visits: int
    wave: Int[np.ndarray, " row"]
    seen: Bool[np.ndarray, " row"]
    dated: bool


def read_people(ids: pd.Series) -> tuple[Int[np.ndarray, " row"], pd.Index, Locate]:
    """Each row's person among the sorted ids, those ids, and a way to name a row by both."""

    def by_label(row: int) -> str:
        return f"row {show(ids.index[row])}"

    person, people = distinct_values(ids.astype(object))
    refuse(person < 0, ids.name, by_label, lambda _: "the id is empty. Fill it in on every row.")
    refuse_lookalikes(ids.name, person, people, by_label)
    index = pd.Index(people, name=ids.name)
    return person, index, lambda row: f"person {show(ids.iloc[row])} in {by_label(row)}"


def read_visits(ids: pd.Series, times: pd.Series) -> Visits:
    """Check that every row has a person and a time, and that no two have the same."""
    person, people, by_person = read_people(ids)
    time = read_numbers(times, by_person)
    refuse(np.isnan(time), times.name, by_person, lambda _: "the time is empty. Fill it in.")
    order = np.lexsort((time, person))
    visits = Visits(order, person[order], time[order], people, times.name)
    repeated = np.append(False, (np.diff(visits.person) == 0) & (np.diff(visits.time) == 0))
    refuse(
        repeated,
        times.name,
        visits.locate,
        lambda _: "the person has two rows at this time. Merge them, or drop one.",
    )
    return visits


def distinct_waves(
    visits: Visits, eligible: Bool[np.ndarray, " row"]
) -> tuple[Float[np.ndarray, " wave"], Int[np.ndarray, " row"]]:
    """The distinct times of the `eligible` rows as waves, and each row's wave."""
    waves, most = np.unique(visits.time[eligible]), int(np.bincount(visits.person).max())
    if len(waves) > 2 * most + 1:
        raise DataError(
            f"Column {visits.time_name!r} does not look like waves: it has {len(waves)} distinct "
            f"values, and nobody has more than {most} rows. Give the planned times as waves=[...], "
            "and with tolerance= how far from one a visit may be."
        )
    if len(waves) > MAX_WAVES:
        raise DataError(
            f"Column {visits.time_name!r} has {len(waves)} waves, and the limit is {MAX_WAVES}. Merge "
            "them into longer periods, such as quarters for months, or list fewer in waves=[...]."
        )
    return waves, np.where(eligible, np.searchsorted(waves, visits.time), UNASSIGNED)


def _distance(times: Any, others: Any, waves: Float[np.ndarray, " wave"]) -> np.ndarray:
    """As a share of the waves' span, and rounded so that 0.9 and 1.1 are equally near to 1."""
    return np.round(np.abs(times - others) / (np.ptp(waves) or 1.0), 10)


def nearest_wave(
    visits: Visits, waves: Float[np.ndarray, " wave"], tolerance: float
) -> tuple[Int[np.ndarray, " row"], Bool[np.ndarray, " row"]]:
    """Each row's nearest wave, the earlier on a tie, and whether it is within the tolerance."""
    after = np.minimum(np.searchsorted(waves, visits.time), len(waves) - 1)
    before = np.maximum(after - 1, 0)
    behind, ahead = (_distance(visits.time, waves[own], waves) for own in (before, after))
    within = np.minimum(behind, ahead) <= _distance(tolerance, 0, waves)
    return np.where(behind <= ahead, before, after), within


def planned_waves(
    visits: Visits,
    eligible: Bool[np.ndarray, " row"],
    waves: Sequence[float],
    tolerance: float,
    filled: Bool[np.ndarray, " row"],
) -> tuple[Float[np.ndarray, " wave"], Int[np.ndarray, " row"]]:
    """Give each planned wave each person's nearest `eligible` visit, the earlier on a tie.

    Waves choose in order, among the visits after the last one chosen, and leave a visit that is
    nearer to a later wave. `filled` rows come before empty ones. The rest are `UNASSIGNED`.
    """
    planned = np.sort(np.asarray(list(waves), float))
    if not (
        0 < len(planned) <= MAX_WAVES and np.isfinite(planned).all() and np.diff(planned).all()
    ):
        raise ValueError(
            f"waves must be 1 to {MAX_WAVES} different numbers, not {reprlib.repr(waves)}."
        )
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance!r}.")

    def distance(rows: np.ndarray, wave: int) -> np.ndarray:
        return _distance(visits.time[rows], planned[wave], planned)

    nearest, _ = nearest_wave(visits, planned, tolerance)
    by_time = np.argsort(visits.time, kind="stable")
    reach = tolerance + 1e-9 * (np.ptp(planned) or 1.0)
    starts, stops = np.searchsorted(visits.time[by_time], [planned - reach, planned + reach])
    wave = np.full(len(nearest), UNASSIGNED)
    taken = np.full(len(visits.ids), -np.inf)
    for k in range(len(planned)):
        rows = np.sort(by_time[starts[k] : stops[k]])
        within = eligible[rows] & (distance(rows, k) <= _distance(tolerance, 0, planned))
        person = visits.person[rows]
        later = visits.time[rows] > taken[person]
        within &= later & (nearest[rows] <= k)
        rows = rows[within]
        rows = rows[np.lexsort((distance(rows, k), ~filled[rows]))]
        people, best = np.unique(visits.person[rows], return_index=True)
        wave[rows[best]], taken[people] = k, visits.time[rows[best]]
    return planned, wave
