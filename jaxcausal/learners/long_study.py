"""What our own learners' priors make of a history of many waves, where each model rests on few people."""

from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcausal.learners.borrowing import borrowed_slopes
from jaxcausal.learners.protocol import AllWaves, Columns, Family, Repeats

_MANY_REPEATS = 4
_BORROWED: WeakKeyDictionary[AllWaves, list[np.ndarray]] = WeakKeyDictionary()
"""One regression serves all of a model's waves."""


class Shrinkage(NamedTuple):
    """What a prior shrinks towards, other than 0.

    Attributes:
        old_means: As `old_means` gives them.
        borrowed: For a binary response at many waves, the probit slopes that the other waves suggest.
        previous: For a continuous response in a long study, its own latest column, if it has one.
            The noise may vary with it.
    """

    old_means: Float[np.ndarray, "series column"]
    borrowed: Float[np.ndarray, " column"] | None = None
    previous: Bool[np.ndarray, " column"] | None = None

    @classmethod
    def of(cls, columns: Columns, family: Family) -> Self:
        """That of one model."""
        shrinkage, repeats = cls(old_means(columns)), columns.repeats
        if repeats is None:
            return shrinkage
        if family == "gaussian" and columns.waves > _MANY_REPEATS:
            latest = np.flatnonzero(repeats.own & columns.present)[-1:]
            return shrinkage._replace(previous=np.isin(np.arange(len(repeats.own)), latest))
        if (
            family == "probit"
            and repeats.all_waves
            and len(repeats.all_waves.data) >= _MANY_REPEATS
        ):
            return shrinkage._replace(borrowed=_borrow(repeats, repeats.all_waves)[repeats.place])
        return shrinkage


def old_means(columns: Columns) -> Float[np.ndarray, "series column"]:
    """For each variable that is measured repeatedly, the weights that average its old columns.

    A column is *old* if it was measured two or more waves before the response, and again since. With a
    free slope each, these would overfit, so our priors shrink them towards a slope that they share.
    """
    repeats = columns.repeats
    series = [] if repeats is None or columns.waves <= 2 else _series(repeats)
    members = np.zeros((sum(len(own) > 1 for own in series), len(columns.present)), bool)
    for row, own in zip(members, (own for own in series if len(own) > 1), strict=True):
        assert repeats is not None
        earlier = own[repeats.precedes[own]][:-1]
        row[earlier] = (repeats.age[earlier] >= 2) & columns.present[earlier]
    return members / np.maximum(members.sum(axis=1, keepdims=True), 1)


def _series(repeats: Repeats) -> list[Int[np.ndarray, " _own"]]:
    """The columns of each variable, or level of one, through the waves."""
    return [np.flatnonzero(repeats.series == first) for first in np.unique(repeats.series)]


def _borrow(repeats: Repeats, waves: AllWaves) -> list[Float[np.ndarray, " column"]]:
    if waves not in _BORROWED:
        maps = [_aligned(repeats, present) for present in waves.present]
        _BORROWED[waves] = borrowed_slopes(waves.data, maps)
    return _BORROWED[waves]


def _aligned(
    repeats: Repeats, present: Bool[np.ndarray, " column"]
) -> Float[np.ndarray, "term column"]:
    """Each series' latest column, the one before, and the mean of the rest, in shared units.

    The first column stands in for those that a short history lacks.
    """
    terms, unit = [], np.ones(len(present))
    for own in _series(repeats):
        unit[own] = repeats.scale[own] / np.median(repeats.scale[own])
        past = own[present[own]].tolist()
        for part in (past[-1:], past[-2:-1], past[:-2])[: len(own)]:
            member = np.isin(np.arange(len(unit)), part or past[:1])
            terms.append(member * unit / np.maximum(member.sum(), 1))
    return np.array(terms)
