"""Who is dead at each wave, and for whom that is known."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcausal.sampling.notices import warn
from jaxcausal.tables.columns import read_numbers
from jaxcausal.tables.errors import refuse, show
from jaxcausal.tables.visits import Visits

_SOONEST = 1e-3


class Vital(NamedTuple):
    """Vital status at each wave.

    Attributes:
        dead: Whether the person is known to be dead.
        observed: The share of the interval up to the wave through which their status is known.
        dies: Whether the person is known to die, even if after the last wave.
        lived: With times of death: `observed`, but up to the death in the interval that has it.
    """

    dead: Bool[np.ndarray, "wave person"]
    observed: Float[np.ndarray, "wave person"]
    dies: Bool[np.ndarray, " person"]
    lived: Float[np.ndarray, "wave person"] | None


def read_vital(
    table: pd.DataFrame,
    visits: Visits,
    waves: Float[np.ndarray, " wave"],
    wave: Int[np.ndarray, " row"],
    seen: Bool[np.ndarray, " row"],
    *,
    death_time: Hashable | None,
    died: Hashable | None,
    censor_time: Hashable | None,
    dated: bool,
) -> Vital:
    """Read death and censoring from a table sorted as `visits`.

    Only the `seen` rows show that a person is alive. `dated` times are not nominal.
    """
    last_wave = visits.latest(wave)
    dead_from = np.full(len(visits.ids), len(waves))
    dies = np.zeros(len(visits.ids), bool)
    known_until = np.full(len(visits.ids), np.inf)
    if death_time is not None:
        dead_from, death = _from_death_time(table[death_time], visits, waves, wave, seen & dated)
        dies = ~np.isnan(death)
    if died is not None:
        dead_from, dies, known_until = _from_flag(table[died], visits, waves, wave, seen)
    if censor_time is not None:
        times = _from_censor_time(table[censor_time], visits, waves, wave, dies)
        known_until = np.fmin(known_until, times)
    last_seen = visits.latest(np.where(seen, visits.time, -np.inf))
    seen_until = np.maximum(last_seen, np.append(waves, -np.inf)[last_wave])
    known_until = np.where(dies, np.inf, np.maximum(known_until, seen_until))
    share = np.clip((known_until - waves[:-1, None]) / np.diff(waves)[:, None], 0, 1)
    observed = np.vstack([known_until >= waves[0], share])
    dead, lived = np.arange(len(waves))[:, None] >= dead_from, None
    if death_time is not None:
        # A death just after a visit that came early for its wave is put at the start of the interval.
        until = np.clip((death - waves[:-1, None]) / np.diff(waves)[:, None], _SOONEST, 1)
        lived = np.vstack([observed[0], np.where(dead[1:], until, share)])
    return Vital(dead, observed, dies, lived)


def read_competing(
    series: pd.Series, visits: Visits, dies: Bool[np.ndarray, " person"]
) -> Bool[np.ndarray, " person"]:
    """Whether each person's death is from the competing cause: a 1 on any of their rows."""
    flag = _read_flag(series, visits, "a death from the competing cause")
    refuse(
        (flag == 1) & ~dies[visits.person],
        series.name,
        visits.locate,
        lambda _: "the person has no death. death_time= or died= must hold deaths of both causes.",
    )
    cause = visits.latest(flag)
    refuse(
        (dies & np.isnan(cause))[visits.person],
        series.name,
        visits.locate,
        lambda _: "the person died, but the cause is empty. Write 0 or 1.",
    )
    return cause == 1


def check_deaths_of_absentees(
    name: Hashable,
    dead: Bool[np.ndarray, "wave person"],
    observed: Float[np.ndarray, "wave person"],
    watched: Bool[np.ndarray, "wave person"],
    attended: Bool[np.ndarray, "wave person"],
) -> None:
    """Warn if those who miss a wave hardly ever die, as when only attenders' deaths are recorded."""
    at_risk, absent = (watched & ~dead)[:-1] * observed[1:], ~attended[:-1]
    deaths, time = (np.sum(a * ~absent, axis=1) for a in (at_risk * dead[1:], at_risk))
    expected, seen = (
        np.sum(at_risk * absent, axis=1) @ (deaths / np.maximum(time, 1)),
        np.sum(at_risk * absent * dead[1:]),
    )
    if expected >= 10 and seen < expected / 10:
        warn(
            f"After a missed wave {name!r} has {seen:.0f} deaths, where the attenders' rate would give "
            f"{expected:.0f}. If deaths after dropout are not known, survival will be far too high: "
            "give censor_time=, the last time that each survivor is known to be alive.",
        )


def _read_flag(series: pd.Series, visits: Visits, meaning: str) -> Float[np.ndarray, " row"]:
    flag = read_numbers(series, visits.locate)
    refuse(
        ~np.isnan(flag) & (flag != 0) & (flag != 1),
        series.name,
        visits.locate,
        lambda row: f"{show(flag[row])} is not 0 or 1. Recode it, with 1 for {meaning}.",
    )
    return flag


def _from_death_time(
    series: pd.Series, visits: Visits, waves: np.ndarray, wave: np.ndarray, dated: np.ndarray
) -> tuple[Int[np.ndarray, " person"], Float[np.ndarray, " person"]]:
    """The first wave at which each person is dead, and their time of death, or NaN."""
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
    if len(recorded) == len(death):
        warn(
            f"Everyone has a time of death in {series.name!r}. If it is the end of follow-up, "
            "leave it empty for survivors, and give their times as censor_time=.",
        )
    elif len(recorded) and (recorded.min() > waves[-1] > waves[0] or _far(recorded, waves)):
        _warn_of_clock(series.name, recorded, visits, waves)
    return first + (visits.latest(wave) == first), death


def _from_censor_time(
    series: pd.Series, visits: Visits, waves: np.ndarray, wave: np.ndarray, dies: np.ndarray
) -> Float[np.ndarray, " person"]:
    """When the status of each of the living stops being known; NaN if it never does."""
    values = np.where(dies[visits.person], np.nan, read_numbers(series, visits.locate))
    until = visits.per_person(series.name, values)
    refuse(
        wave > np.searchsorted(waves, until)[visits.person],
        series.name,
        visits.locate,
        lambda row: (
            f"the person is censored at {show(until[visits.person[row]])}, before this visit. Give "
            f"the last time they are known to be alive, on the clock of {visits.time_name!r}."
        ),
    )
    recorded = until[~np.isnan(until)]
    if len(recorded) and _far(recorded, waves):
        _warn_of_clock(series.name, recorded, visits, waves)
    return until


def _far(times: np.ndarray, waves: np.ndarray) -> bool:
    return bool(np.median(times) > waves[-1] + 5 * np.ptp(waves) > waves[-1])


def _warn_of_clock(name: Hashable, times: np.ndarray, visits: Visits, waves: np.ndarray) -> None:
    warn(
        f"The median of {name!r} is {show(np.median(times))}, but the last wave is at "
        f"{show(waves[-1])}. Check that it is on the clock of {visits.time_name!r}.",
    )


def _from_flag(
    series: pd.Series, visits: Visits, waves: np.ndarray, wave: np.ndarray, seen: np.ndarray
) -> tuple[Int[np.ndarray, " person"], Bool[np.ndarray, " person"], Float[np.ndarray, " person"]]:
    """The first wave at which each person is dead, whether they die, and until when that is known."""
    flag = _read_flag(series, visits, "a death")
    refuse(
        np.isnan(flag) & seen & ~(flag == 0).any(),
        series.name,
        visits.locate,
        lambda _: "the value is empty, and no row has a 0. Write 0 for those who did not die.",
    )
    informative = np.where(seen | ~np.isnan(flag), np.arange(len(flag)), -1)
    last = np.maximum(visits.latest(informative), np.unique(visits.person, return_index=True)[1])
    refuse(
        (flag == 1) & (informative < last[visits.person]),
        series.name,
        visits.locate,
        lambda _: (
            "the person died before the next wave, yet has a later row. The column must be 1 on a "
            "person's last row only; for a time of death, use death_time=."
        ),
    )
    refuse(
        (flag == 1) & ~seen,
        series.name,
        visits.locate,
        lambda _: (
            "the value is 1 on a row where nothing is measured, so the death may be before or "
            "after this wave. Give its time with death_time=."
        ),
    )
    following = np.searchsorted(waves, visits.time[last], side="right")
    following = np.maximum(following, visits.latest(wave) + 1)
    known_until = np.where(np.isnan(flag[last]), -np.inf, np.append(waves, np.inf)[following])
    return np.where(flag[last] == 1, following, len(waves)), flag[last] == 1, known_until
