"""Who is dead at each wave, and for whom that is known."""

import warnings
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcausal.tables.columns import read_numbers
from jaxcausal.tables.errors import refuse, show
from jaxcausal.tables.visits import Visits


class Vital(NamedTuple):
    """Vital status at each wave.

    Attributes:
        dead: Whether the person is known to be dead.
        observed: The share of the interval up to the wave through which their status is known.
    """

    dead: Bool[np.ndarray, "wave person"]
    observed: Float[np.ndarray, "wave person"]


def read_vital(
    table: pd.DataFrame,
    visits: Visits,
    waves: Float[np.ndarray, " wave"],
    wave: Int[np.ndarray, " row"],
    *,
    death_time: Hashable | None,
    died: Hashable | None,
    censor_time: Hashable | None,
    dated: bool,
) -> Vital:
    """Read death and censoring from a table sorted as `visits`. `dated` times are not nominal."""
    last_wave = visits.latest(wave)
    dead_from = np.full(len(visits.ids), len(waves))
    dies = np.zeros(len(visits.ids), bool)
    known_until = np.full(len(visits.ids), np.inf)
    if death_time is not None:
        dead_from, dies = _from_death_time(table[death_time], visits, waves, wave, dated)
    if died is not None:
        dead_from, dies, known_until = _from_flag(table[died], visits, waves, wave)
    if censor_time is not None:
        times = visits.per_person(censor_time, read_numbers(table[censor_time], visits.locate))
        known_until = np.fmin(known_until, times)
    seen_until = np.maximum(visits.latest(visits.time), np.append(waves, -np.inf)[last_wave])
    known_until = np.where(dies, np.inf, np.maximum(known_until, seen_until))
    share = np.clip((known_until - waves[:-1, None]) / np.diff(waves)[:, None], 0, 1)
    observed = np.vstack([known_until >= waves[0], share])
    return Vital(np.arange(len(waves))[:, None] >= dead_from, observed)


def _from_death_time(
    series: pd.Series, visits: Visits, waves: np.ndarray, wave: np.ndarray, dated: bool
) -> tuple[Int[np.ndarray, " person"], Bool[np.ndarray, " person"]]:
    """The first wave at which each person is dead, and whether they die at all."""
    death = visits.per_person(series.name, read_numbers(series, visits.locate))
    first = np.searchsorted(waves, np.nan_to_num(death, nan=np.inf))
    refuse(
        (wave > first[visits.person]) | (dated & (visits.time > death[visits.person])),
        series.name,
        visits.locate,
        lambda row: (
            f"the person died at {show(death[visits.person[row]])}, before this visit. Death times "
            f"are on the clock of {visits.time_name!r}, and empty for those not known to have died."
        ),
    )
    recorded = death[~np.isnan(death)]
    if len(recorded) and np.median(recorded) > waves[-1] + 5 * np.ptp(waves) > waves[-1]:
        warnings.warn(
            f"The median of {series.name!r} is {show(np.median(recorded))}, far beyond the last wave "
            f"at {show(waves[-1])}. Check that it is on the clock of {visits.time_name!r}.",
            stacklevel=4,
        )
    return first + (visits.latest(wave) == first), ~np.isnan(death)


def _from_flag(
    series: pd.Series, visits: Visits, waves: np.ndarray, wave: np.ndarray
) -> tuple[Int[np.ndarray, " person"], Bool[np.ndarray, " person"], Float[np.ndarray, " person"]]:
    """As `_from_death_time`, and until when each person's status is known."""
    flag = read_numbers(series, visits.locate)
    refuse(
        ~np.isnan(flag) & (flag != 0) & (flag != 1),
        series.name,
        visits.locate,
        lambda row: f"{show(flag[row])} is not 0 or 1.",
    )
    last = np.append(np.diff(visits.person) != 0, True)
    refuse(
        (flag == 1) & ~last,
        series.name,
        visits.locate,
        lambda _: (
            "the person died before the next wave, yet has a later row. The column must be 1 on a "
            "person's last row only; for a time of death, use death_time=."
        ),
    )
    following = np.searchsorted(waves, visits.time[last], side="right")
    following = np.maximum(following, visits.latest(wave) + 1)
    known_until = np.where(np.isnan(flag[last]), -np.inf, np.append(waves, np.inf)[following])
    return np.where(flag[last] == 1, following, len(waves)), flag[last] == 1, known_until
