"""A follow-up on each person's own clock, with their time of treatment."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcausal.tables.errors import DataError, refuse, show
from jaxcausal.tables.followup.followup import FollowUp, read_event
from jaxcausal.tables.followup.rounds import cure_for_empty_rows
from jaxcausal.tables.values.columns import require_columns

MAX_IMMORTAL = 0.01
_ROUNDING = 1e-7


def periods_before(time: Float[np.ndarray, "..."] | float, step: float) -> Int[np.ndarray, "..."]:
    """How many periods begin strictly before a time."""
    return np.ceil(np.divide(time, step) - _ROUNDING).astype(int)


@dataclass(frozen=True, eq=False)
class Timeline:
    """Times since each person's first start, up to the end of the analysis.

    Attributes:
        start, stop, event: Each row's. A row after the end has no length.
        treated_at: When each person was treated; inf if not before the end.
    """

    followup: FollowUp
    start: Float[np.ndarray, " row"]
    stop: Float[np.ndarray, " row"]
    event: Bool[np.ndarray, " row"]
    treated_at: Float[np.ndarray, " person"]

    @classmethod
    def of(cls, followup: FollowUp, treated: Hashable, end: float = np.inf) -> Self:
        """Read the 0/1 column that turns to 1 at treatment."""
        if not isinstance(followup, FollowUp):
            raise TypeError(f"The data must be a jc.FollowUp, not a {type(followup).__name__}.")
        require_columns(followup.table, [treated])
        refuse(
            followup.table[treated].isna().to_numpy(),
            treated,
            followup.locate,
            lambda _: "the value is empty. Write 0 or 1." + cure_for_empty_rows(followup.rounds),
        )
        on, later = read_event(followup.table[treated], followup.locate), ~followup.first
        refuse(
            later & np.roll(on, 1) & ~on,
            treated,
            followup.locate,
            lambda _: "treatment returns to 0. The column must mean ever treated so far.",
        )
        refuse(
            later & (followup.start > np.roll(followup.stop, 1)),
            followup.start_name,
            followup.locate,
            lambda _: (
                "the row starts after the one before stops, and the person could be indicated "
                "between them. Make the rows adjacent, or end follow-up at the break."
            ),
        )
        origin = followup.start[followup.first][followup.person]
        # Nine digits of the longest follow-up, or nine decimals, in whatever unit.
        decimals = 9 - min(int(np.log10((followup.stop - origin).max())), 0)
        start, stop, cut = (
            (followup.start - origin).round(decimals),
            (followup.stop - origin).round(decimals),
            end * (1 - 1e-10),
        )
        when = np.minimum.reduceat(
            np.where(on & (start < cut), start, np.inf), np.flatnonzero(~later)
        )
        start, event = (
            np.where(start < cut, start, end),
            followup.event & (stop <= end * (1 + 1e-10)),
        )
        return cls(followup, start, np.minimum(stop, end), event & (start < cut), when)

    @cached_property
    def exit(self) -> Float[np.ndarray, " person"]:
        """When each person's follow-up ends."""
        return self.stop[self.followup.last]

    @cached_property
    def died(self) -> Bool[np.ndarray, " person"]:
        """Whether each person's follow-up ends with the event."""
        return np.bincount(self.followup.person, self.event) > 0

    @property
    def treated(self) -> Bool[np.ndarray, " person"]:
        """Whether each person was treated before the end."""
        return np.isfinite(self.treated_at)

    def periods(self, step: float) -> Int[np.ndarray, " person"]:
        """The periods in which each person could first be indicated. A treated one's last is theirs."""
        through = np.floor(np.where(self.treated, self.treated_at, 0) / step + _ROUNDING) + 1
        return np.where(
            self.treated, through, np.maximum(periods_before(self.exit, step), 1)
        ).astype(int)

    def spans(self, step: float) -> Int[np.ndarray, " row"]:
        """At the beginning of how many of those periods each row is in force."""
        limit = self.periods(step)[self.followup.person]
        stop = np.where(
            self.followup.last, limit, np.minimum(periods_before(self.stop, step), limit)
        )
        return stop - np.where(self.followup.first, 0, np.roll(stop, 1))

    def check_step(self, step: float) -> None:
        """Refuse periods so long that dating treatment from their beginning gives immortal time."""
        treated = self.treated
        early = self.treated_at[treated] - (self.periods(step)[treated] - 1) * step
        after, died = self.exit[treated] - self.treated_at[treated], self.died[treated]
        # Deaths may crowd into the first period, where a lower bound keeps chance from refusing a step.
        soon = (
            max(np.sqrt(np.sum(died & (after <= step))) - 1, 0) ** 2 / np.minimum(after, step).sum()
        )
        rate = max(died.sum() / after.sum(), soon)
        if 2 * rate * early.mean() > MAX_IMMORTAL:
            raise DataError(
                f"step={show(step)} is too long: {-np.expm1(-rate * step):.1%} of the treated die in a "
                "period, and dating their treatment from its beginning would credit the drug with "
                f"time in which they could not die. Use a step of at most {MAX_IMMORTAL / rate:.2g}."
            )
