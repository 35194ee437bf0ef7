"""The wave at which follow-up starts, when earlier rows supply history only."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxcausal.common.arguments import require_number
from jaxcausal.common.notices import warn
from jaxcausal.tables.cohort.vital import Vital
from jaxcausal.tables.errors import show, show_times
from jaxcausal.tables.visits import UNASSIGNED, Visits, Waves

_TELLING_EVENTS = 10
_CHANCE = 1e-3


def find_wave(name: str, time: float, waves: pd.Index) -> int:
    """The position of the wave at a time, which the argument of this name gives."""
    require_number(name, time)
    times = waves.to_numpy(float)
    near = abs(times - time) <= 1e-9 * (times.max() - times.min())
    found = np.flatnonzero(near)
    if not len(found):
        raise ValueError(f"{name}={time} is not one of the waves {show_times(waves)}.")
    return int(found[0])


def find_origin(time_zero: float | None, visited: pd.Index, vital: Vital) -> int:
    """The position of time zero among the waves with visits.

    By default it is the first. It is the wave at time 0 if there are earlier ones, and if events and
    deaths begin only after it: those rows were then kept because their people reached time 0.
    """
    if time_zero is not None:
        return find_wave("time_zero", time_zero, visited)
    if visited[0] >= 0 or 0 not in visited:
        return 0
    zero, endings = int(np.flatnonzero(visited == 0)[0]), int(vital.dead[-1].sum())
    if vital.dead[zero].any() or endings < _TELLING_EVENTS:
        return 0
    alive, observed = ~vital.dead[:-1], vital.observed[1:]
    at_risk = (alive * observed).sum(axis=1)
    if (at_risk[zero:].sum() / at_risk.sum()) ** endings > _CHANCE:
        warn(
            f"None of the {endings} events and deaths comes before {visited.name} 0, so the earlier rows "
            "are taken to supply history only, though that could be chance. Confirm it with time_zero=0, "
            f"or follow people from the first wave with time_zero={show(visited[0])}."
        )
    return zero


def keep_entrants(
    timeline: Waves, reason: np.ndarray, visits: Visits, origin: int
) -> tuple[Waves, np.ndarray]:
    """The waves without the rows of those who have none from time zero on, and each row's reason."""
    absent = (visits.latest(timeline.wave) < origin)[visits.person] & (timeline.wave != UNASSIGNED)
    reason = np.where(absent, "the person has no row from time zero on", reason)
    return replace(timeline, wave=np.where(absent, UNASSIGNED, timeline.wave)), reason
