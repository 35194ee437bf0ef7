"""A matched follow-up, which remembers the people that matching left out."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool

from jaxcausal.tables.errors import DataError
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.values.columns import require_columns


class MatchedFollowUp(FollowUp):
    """The treated and their matched controls.

    Attributes:
        everyone: The follow-up that they were chosen from, or None if that is not known.
    """

    everyone: FollowUp | None

    @classmethod
    def of(cls, kept: FollowUp, everyone: FollowUp | None) -> Self:
        """The follow-up `kept`, as a matched part of `everyone`."""
        self = cls.__new__(cls)
        vars(self).update(vars(kept), everyone=everyone)
        return self

    def only(self, people: Bool[np.ndarray, " person"]) -> Self:
        """Some of the matched people. Nothing says which of those left out would belong with them."""
        return self.of(super().only(people), self.everyone if people.all() else None)

    def keeping(self, columns: Iterable[Hashable]) -> Self:
        """Drop other columns, for those who were left out too."""
        kept, everyone = super().keeping(columns), self.everyone
        if everyone is not None:
            everyone = everyone.keeping(name for name in kept.table if name in everyone.table)
        return self.of(kept, everyone)


def with_those_left_out(followup: FollowUp, columns: Sequence[Hashable]) -> FollowUp:
    """The follow-up itself or, if it is matched, the one that it was chosen from.

    Matching chooses people by whether they were ever treated. The rates of indication and of death among
    those it keeps are therefore nobody's, and a likelihood is right only with the others in it.
    """
    if not isinstance(followup, MatchedFollowUp):
        return followup
    if (everyone := followup.everyone) is None:
        raise DataError(
            "Matching chose these people by their treatment, so the model needs those it left out. A part "
            "of a matched follow-up does not have them, nor does one saved by version 0.1.0. Fit the "
            "follow-up from before matching, or take the part first and then match."
        )
    require_columns(followup.table, columns)
    rows = everyone.ids.isin(followup.ids)[everyone.person]
    for name in columns:
        if name not in everyone.table or not followup.table[name].equals(
            everyone.table[name][rows]
        ):
            raise DataError(
                f"Column {name!r} was added or changed after matching, but the model needs it for the "
                "people who were left out too. Make the change in the table, and then match again."
            )
    return everyone
