"""Recognising each numeric variable's shape: its possible values, its masses, and its skew."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxcausal.tables.cohort.residuals import looks_normal
from jaxcausal.tables.values.shape import MOST_MASSES, MOST_NUMBERS, Shape
from jaxcausal.tables.values.variables import Kind, Variable

type Grid = Float[np.ndarray, "wave person"]

_FEW = 16
_LEAST_COUNT = 5
_SPIKE = 3
_SHARE_AT_AN_END, _SHARE_WITHIN, _SHARE_UNCHANGED = 0.02, 0.1, 0.03
_MOST_STEPS = 200
_CEILINGS = 1, 10, 100
_SKEWED = 1.0


def with_shapes(
    variables: Sequence[Variable],
    values: Float[np.ndarray, "variable wave person"],
    gaps: np.ndarray,
    kinds: Mapping[Hashable, Kind],
    ruled: Mapping[Hashable, Grid],
) -> tuple[Variable, ...]:
    """The variables, with a shape for each numeric one that is not declared normal or positive.

    A variable that is `ruled` is judged on the values that no known rule gave, or may have given.
    """
    shaped = list(variables)
    for index, (variable, every) in enumerate(zip(variables, values, strict=True)):
        own, declared = every, kinds.get(variable.name)
        if (status := ruled.get(variable.name)) is not None:
            later = np.arange(len(status))[:, None] > variable.waves[0]
            own = np.where((status == 1) | (np.isnan(status) & later), np.nan, every)
        grid, whole = (each[list(variable.waves)] - variable.offset for each in (own, every))
        if variable.kind not in ("continuous", "count", "ordinal") or _is_constant(grid):
            continue
        shape = _possible_values(grid, whole, declared, bounded=not variable.offset)
        if not (shape.numbers or shape.masses or shape.unchanged):
            shape = replace(shape, normal=looks_normal(variables, values, gaps, index, own, shape))
        counts = shape.step == 1 and shape.origin in (0, 1) and shape.low == 0
        kind = declared or ("ordinal" if shape.numbers else "count" if counts else "continuous")
        shaped[index] = replace(variable, kind=kind, shape=_with_skew(shape, grid))
    return tuple(shaped)


def _is_constant(grid: Grid) -> bool:
    return len(np.unique(grid[~np.isnan(grid)])) < 2


def _possible_values(grid: Grid, whole: Grid, declared: Kind | None, *, bounded: bool) -> Shape:
    """The values that a variable can take, and those that it takes by more than chance.

    `grid` has those of the `whole` that its model is of.
    """
    distinct, counts = np.unique(grid[~np.isnan(grid)], return_counts=True)
    few = _are_few(distinct, counts)
    if declared == "continuous" and few:
        return Shape(**_bounds(distinct, counts, ()) if bounded else {})
    masses = find_masses(grid)
    shape = Shape(masses=masses, unchanged=_is_often_unchanged(grid, whole, distinct, masses))
    if declared == "ordinal" or (declared is None and few):
        numbers = tuple(distinct.tolist())
        return replace(shape, numbers=numbers, low=numbers[0], high=numbers[-1])
    shape = replace(shape, **_bounds(distinct, counts, masses) if bounded else {})
    rest = distinct[~np.isin(distinct, masses)]
    step = {"count": 1.0, None: _common_step(rest)}.get(declared, 0.0)
    return replace(shape, origin=float(rest[0]), step=step) if step else shape


def _are_few(distinct: Float[np.ndarray, " value"], counts: Int[np.ndarray, " value"]) -> bool:
    """Whether the values that were seen are, by all signs, the only ones."""
    # The share of values seen once estimates the chance that the next one is new (Good 1953).
    if len(distinct) > MOST_NUMBERS or np.sum(counts == 1) > 0.02 * counts.sum():
        return False
    if counts.sum() < _LEAST_COUNT * len(distinct):
        return False
    common = distinct[counts > 1]
    step = _common_step(common)
    return len(distinct) <= _FEW or not step or np.ptp(common) > 2 * step * len(common)


def _common_step(distinct: Float[np.ndarray, " value"]) -> float:
    """The largest step that all the values are apart by, if they are whole or it is coarse; or 0."""
    if len(distinct) < 3:
        return 0.0
    distances = distinct - distinct[0]
    if (distances % 1 == 0).all() and distances[-1] < 2**24:
        return float(np.gcd.reduce(distances.astype(int)))
    steps = np.round(distances[-1] / np.diff(distinct).min())
    places = distances / distances[-1] * steps
    regular = steps <= _MOST_STEPS and np.abs(places - places.round()).max() < 1e-3
    return float(f"{distances[-1] / steps:.7g}") if regular else 0.0


def find_masses(grid: Grid) -> tuple[float, ...]:
    """The commonest values, if they are three times as common as the next above and below."""
    distinct, counts = np.unique(grid[~np.isnan(grid)], return_counts=True)
    if len(distinct) < MOST_MASSES + 3:
        return ()
    beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    least = np.r_[_SHARE_AT_AN_END, np.full(len(counts) - 2, _SHARE_WITHIN), _SHARE_AT_AN_END]
    spikes = np.flatnonzero(
        (counts > _SPIKE * beside + _LEAST_COUNT) & (counts >= least * counts.sum())
    )
    shared = [k for k in spikes if (grid == distinct[k]).any(axis=0).sum() >= _LEAST_COUNT]
    return tuple(sorted(distinct[sorted(shared, key=lambda k: -counts[k])[:MOST_MASSES]].tolist()))


def _is_often_unchanged(
    grid: Grid, whole: Grid, distinct: Float[np.ndarray, " value"], masses: tuple[float, ...]
) -> bool:
    """Whether staying is three times as common as moving to the next value up, or down."""
    place = np.searchsorted(distinct, whole)
    usable = (np.append(distinct, np.nan)[place] == whole) & ~np.isin(whole, masses)
    moves = np.abs(np.diff(place, axis=0))[usable[1:] & usable[:-1] & ~np.isnan(grid[1:])]
    least = max(_SPIKE * np.sum(moves == 1) / 2 + _LEAST_COUNT, _SHARE_UNCHANGED * len(moves))
    return len(distinct) > 2 and bool(np.sum(moves == 0) > least)


def _bounds(
    distinct: Float[np.ndarray, " value"], counts: Int[np.ndarray, " value"], masses: tuple
) -> dict[str, Any]:
    """A mass at either end; or 0, if no value passes it; or the top of a scale that values crowd."""
    least, most, bounds = float(distinct[0]), float(distinct[-1]), {}
    if least >= 0:
        bounds["low"] = 0.0
        for ceiling in _CEILINGS:
            if most <= ceiling and counts[distinct > 0.9 * ceiling].sum() >= 0.01 * counts.sum():
                bounds["high"] = float(ceiling)
    elif most <= 0:
        bounds["high"] = 0.0
    return bounds | {end: v for end, v in (("low", least), ("high", most)) if v in masses}


def _with_skew(shape: Shape, grid: Grid) -> Shape:
    """The shape, with a logarithmic scale from the short tail's end if the values are skewed."""
    seen = grid[~np.isnan(grid)]
    skewness = np.mean(((seen - seen.mean()) / seen.std()) ** 3)
    if abs(skewness) < _SKEWED + 2 * np.sqrt(6 / len(seen)) or len(np.unique(seen)) < _LEAST_COUNT:
        return shape
    edge = float(seen.min() if skewness > 0 else seen.max())
    return replace(shape, edge=edge, reach=float(np.median(np.abs(seen[seen != edge] - edge)) / 4))
