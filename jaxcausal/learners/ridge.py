"""A rough size for the noise, to scale its prior."""

import numpy as np
from jaxtyping import Bool

from jaxcausal.learners.protocol import Regression

_PENALTIES = np.logspace(-4, 3, 36)[:, None]


def residual_spread(data: Regression, present: Bool[np.ndarray, " column"]) -> float:
    """The residual standard deviation of a ridge regression, tuned by generalised cross-validation."""
    weight = np.asarray(data.weight, float)
    rows = weight.sum()
    if rows < 3:
        return 1.0
    table = np.vstack([np.asarray(data.x.values, float)[present], data.y])
    table = (table - (table @ weight / rows)[:, None]) * np.sqrt(weight)
    _, singular, directions = np.linalg.svd(table[:-1], full_matrices=False)
    kept = singular**2 / (singular**2 + rows * _PENALTIES)
    squares = table[-1] @ table[-1] - (kept * (2 - kept)) @ (directions @ table[-1]) ** 2
    freedom = np.maximum(rows - 1 - kept.sum(axis=1), 0.5)
    best = np.argmin(np.where(freedom >= rows / 4, squares / freedom**2, np.inf))
    return max(float(np.sqrt(max(squares[best], 0) / freedom[best])), 1e-3)
