"""Whether a variable looks normal, with a constant spread, given what precedes it.

A column's own shape does not say: a skewed one may be normal given its past, and the reverse. So it is
regressed on its recent history at each wave that models it, and the residuals are judged together. A
departure counts if it is both beyond chance and large enough to move a tail.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr

from jaxcausal.tables.cohort.histories import FEW_WAVES
from jaxcausal.tables.values.shape import Shape
from jaxcausal.tables.values.variables import Variable

_ERRORS = 3.5
_SKEWNESS, _KURTOSIS, _SPREAD_SLOPE = 0.2, 0.6, 0.08
_BEYOND_BOUNDS = 0.001
_STEPS_IN_A_SPREAD = 3
_MOST_IN_ALL = 200_000
_FEWEST_ROWS, _MOST_ROWS, _WAVE_SPREAD = 30, 20_000, 0.15


class _Fit(NamedTuple):
    """One wave's regression. `predictors` are standardised, and end with the fitted values."""

    predictors: Float[np.ndarray, "column row"]
    fitted: Float[np.ndarray, " row"]
    residuals: Float[np.ndarray, " row"]
    spread: float


def looks_normal(
    variables: Sequence[Variable],
    values: Float[np.ndarray, "variable wave person"],
    gaps: Bool[np.ndarray, "variable wave person"],
    index: int,
    response: Float[np.ndarray, "wave person"],
    shape: Shape,
) -> bool:
    """Whether a normal model suits the numbered variable's `response`, of these possible values."""
    variable, fits = variables[index], []
    stride = 1 + np.sum(~np.isnan(values[index])) // _MOST_IN_ALL
    values, gaps, response = (own[..., ::stride] for own in (values, gaps, response))
    for wave in variable.waves:
        if wave or variable.role in ("treatment", "outcome") or gaps[index, wave].any():
            y = response[wave] - variable.offset
            if len(np.unique(y[~np.isnan(y)])) > 1:
                fits.append(_regress(y, _recent_history(variables, values, index, wave)))
    if not fits:
        return True
    if len(variable.waves) > FEW_WAVES:  # its last waves may hold next to nobody
        fits = [fit for fit in fits if len(fit.fitted) >= _FEWEST_ROWS] or fits
    beyond = [
        ndtr((shape.low - fit.fitted) / fit.spread) + ndtr((fit.fitted - shape.high) / fit.spread)
        for fit in fits
    ]
    residuals = np.concatenate([fit.residuals for fit in fits])
    return bool(
        np.concatenate(beyond).mean() < _BEYOND_BOUNDS
        and min(fit.spread for fit in fits) >= _STEPS_IN_A_SPREAD * shape.step
        and (len(variable.waves) <= FEW_WAVES or _spreads_agree(fits[1:] or fits))
        and _has_normal_moments(residuals)
        and _has_constant_spread(residuals, np.hstack([fit.predictors for fit in fits]))
    )


def _recent_history(
    variables: Sequence[Variable], values: np.ndarray, index: int, wave: int
) -> Float[np.ndarray, "column person"]:
    """Each variable's latest value before the numbered one, and the one before that; else 0."""
    columns = []
    for number, (variable, grid) in enumerate(zip(variables, values, strict=True)):
        past = [own for own in variable.waves if (own, number) < (wave, index)][::-1]
        for lag in range(min(len(variable.waves), 2)):
            row = grid[past[lag]] if lag < len(past) else np.zeros(grid.shape[1])
            levels = range(1, len(variable.levels))
            columns += [np.where(np.isnan(row), np.nan, row == k) for k in levels] or [row]
    return np.array(columns, float)


def _standardise(table: Float[np.ndarray, "column row"]) -> Float[np.ndarray, "column row"]:
    """Missing values go to the mean, and a constant column to 0."""
    known = ~np.isnan(table)
    mean = np.nansum(table, axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    centred = np.nan_to_num(table - mean)
    spread = centred.std(axis=1, keepdims=True)
    return np.divide(centred, spread, np.zeros_like(centred), where=spread > 1e-12 * np.abs(mean))


def _regress(y: Float[np.ndarray, " person"], history: Float[np.ndarray, "column person"]) -> _Fit:
    """Least squares on the complete rows, if they are most. A curve is not to pass for a shape."""
    seen = ~np.isnan(y)
    complete = seen & ~np.isnan(history).any(axis=0)
    rows = np.flatnonzero(complete if complete.sum() > seen.sum() / 2 else seen)
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    y, x = y[rows], _standardise(history[:, rows])
    varying = x[x.any(axis=1)]
    strongest = varying[np.argsort(-np.abs(varying @ y), kind="stable")]
    terms = np.vstack(
        [np.ones_like(y), strongest[: len(y) // 4], strongest[: min(len(y) // 30, 12)] ** 2]
    )
    coefficients, _, rank, _ = np.linalg.lstsq(terms.T, y, rcond=1e-8)
    fitted = coefficients @ terms
    spread = max(np.sqrt(np.sum((y - fitted) ** 2) / max(len(y) - rank, 1)), 1e-6 * y.std(), 1e-300)
    return _Fit(np.vstack([x, _standardise(fitted[None])]), fitted, (y - fitted) / spread, spread)


def _spreads_agree(fits: Sequence[_Fit]) -> bool:
    """Whether the waves, which in a long study share their model, have one spread."""
    logs, rows = np.transpose([(np.log(fit.spread), len(fit.fitted)) for fit in fits])
    departures = np.abs(logs - np.average(logs, weights=rows))
    return bool(np.all(departures <= np.maximum(_WAVE_SPREAD, _ERRORS / np.sqrt(1.5 * rows))))


def _has_normal_moments(residuals: Float[np.ndarray, " row"]) -> bool:
    if residuals.std() < 0.1:  # the history determines it
        return True
    standard, count = residuals / residuals.std(), len(residuals)
    skewness, kurtosis = np.mean(standard**3), np.mean(standard**4) - 3
    return bool(
        abs(skewness) < max(_SKEWNESS, _ERRORS * np.sqrt(6 / count))
        and abs(kurtosis) < max(_KURTOSIS, _ERRORS * np.sqrt(24 / count))
    )


def _has_constant_spread(
    residuals: Float[np.ndarray, " row"], predictors: Float[np.ndarray, "column row"]
) -> bool:
    """Whether the log of the spread is flat in each predictor (Breusch and Pagan 1979)."""
    squares = np.maximum(np.sum(predictors**2, axis=1), 1)
    excess = residuals**2 - np.mean(residuals**2)
    slope, error = predictors @ excess / (2 * squares), excess.std() / (2 * np.sqrt(squares))
    return bool(np.all(np.abs(slope) <= np.maximum(_SPREAD_SLOPE, _ERRORS * error)))
