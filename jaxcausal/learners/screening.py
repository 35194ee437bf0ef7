"""Quick least-squares fits that set the constants of a prior."""

import numpy as np
from jaxtyping import Bool

from jaxcausal.learners.protocol import Columns, Regression

_PENALTIES = np.logspace(-4, 3, 36)[:, None]
_MIN_T = 2.0


def _centred(table: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return (table - (table @ weight / max(weight.sum(), 1e-9))[:, None]) * np.sqrt(weight)


def confounders(data: Regression, columns: Columns) -> Bool[np.ndarray, " column"]:
    """The columns that predict a later treatment: those that forward selection adds with |t| > 2.

    The response plays no part, so a prior may depend on this.
    """
    weight, chosen = np.asarray(data.weight, float), np.zeros_like(columns.present)
    for treatment in np.flatnonzero(columns.treatment & columns.present):
        earlier = np.flatnonzero(columns.present[: columns.variable[treatment]])
        table = _centred(np.asarray(data.x.values, float)[[*earlier, treatment]], weight)
        for freedom in weight.sum() - 2 - np.arange(len(earlier)):
            squares = np.sum(table**2, axis=1) + 1e-6 * weight.sum()
            explained = (table[:-1] @ table[-1]) ** 2 / squares[:-1]
            best = explained.argmax()
            if explained[best] * freedom <= _MIN_T**2 * (squares[-1] - explained[best]):
                break
            chosen[earlier[best]] = True
            table -= np.outer(table @ table[best] / squares[best], table[best])
    return chosen


def residual_spread(data: Regression, present: Bool[np.ndarray, " column"]) -> float:
    """The residual standard deviation of a ridge regression, tuned by generalised cross-validation."""
    return _ridge(data, present)[1]


def ridge_residuals(data: Regression, present: Bool[np.ndarray, " column"]) -> np.ndarray:
    """The residuals of that regression, each times the root of its row's weight."""
    return _ridge(data, present)[0]


def _ridge(data: Regression, present: Bool[np.ndarray, " column"]) -> tuple[np.ndarray, float]:
    weight = np.asarray(data.weight, float)
    rows = weight.sum()
    if rows < 3:
        return np.zeros_like(weight), 1.0
    table = _centred(np.vstack([np.asarray(data.x.values, float)[present], data.y]), weight)
    _, singular, directions = np.linalg.svd(table[:-1], full_matrices=False)
    kept, along = singular**2 / (singular**2 + rows * _PENALTIES), directions @ table[-1]
    squares = table[-1] @ table[-1] - (kept * (2 - kept)) @ along**2
    freedom = np.maximum(rows - 1 - kept.sum(axis=1), 0.5)
    best = np.argmin(np.where(freedom >= rows / 4, squares / freedom**2, np.inf))
    spread = max(float(np.sqrt(max(squares[best], 0) / freedom[best])), 1e-3)
    return table[-1] - (kept[best] * along) @ directions, spread
