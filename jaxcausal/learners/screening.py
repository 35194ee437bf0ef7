"""Quick least-squares fits that set the constants of a prior. They need only sums of products."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri

from jaxcausal.learners.protocol import Columns, Regression
from jaxcausal.learners.rows import cross_products

_PENALTIES = np.logspace(-4, 3, 36)[:, None]
_MIN_T = 2.0


def _centred_products(data: Regression) -> tuple[Float[np.ndarray, "column+1 column+1"], float]:
    """The sums of products of the centred columns and response, and the sum of the weights."""
    products = cross_products(data)
    rows, sums = products[0, 0], products[0, 1:]
    return products[1:, 1:] - np.outer(sums, sums) / max(rows, 1e-9), rows


def confounders(data: Regression, columns: Columns) -> Bool[np.ndarray, " column"]:
    """The columns that predict a later treatment: those that forward selection adds with |t| > 2.

    The response plays no part, so a prior may depend on this.
    """
    usable = columns.present & columns.main
    chosen, treatments = np.zeros_like(usable), columns.treatment & usable
    if not treatments.any():
        return chosen
    products, rows = _centred_products(data)
    for treatment in np.flatnonzero(treatments):
        earlier = np.flatnonzero(usable[: columns.variable[treatment]])
        left = products[np.ix_(*[np.append(earlier, treatment)] * 2)]
        for freedom in rows - 2 - np.arange(len(earlier)):
            squares = np.diag(left) + 1e-6 * rows
            explained = left[-1, :-1] ** 2 / squares[:-1]
            best = explained.argmax()
            if explained[best] * freedom <= _MIN_T**2 * (squares[-1] - explained[best]):
                break
            chosen[earlier[best]] = True
            # What is left of every column, once it is regressed on the best.
            slopes = left[best] / squares[best]
            left -= np.outer(slopes, slopes) * (2 * squares[best] - left[best, best])
    return chosen


def count_outcomes(data: Regression) -> tuple[float, float]:
    """The weighted numbers of zeros and of ones. In single precision the rarer would be lost."""
    weight, y = np.asarray(data.weight, float), np.asarray(data.y, float)
    return float(weight @ (1 - y)), float(weight @ y)


def rarer_rows(
    data: Regression,
) -> tuple[Float[np.ndarray, "column _row"], Float[np.ndarray, " _row"]]:
    """The predictors of the rows with a binary response's rarer value, and their shares of its weight."""
    zeros, ones = count_outcomes(data)
    weight = np.asarray(data.weight, float) * (np.asarray(data.y) == (ones < zeros))
    rows = np.flatnonzero(weight)
    return np.asarray(data.x.values)[:, rows], weight[rows] / max(weight.sum(), 1e-300)


def probit_pull(data: Regression, scale: Float[np.ndarray, " column"]) -> float:
    """What makes a probit's fitted events add up to the real ones: the slope of its log prior in the mean
    score of the `rarer_rows`.

    A logistic regression's do so by themselves. A probit's score weights each residual by
    w(η) = φ(η) / (Φ(η) Φ(−η)), and then each slope that the data decide adds about |w′| / w² to the
    posterior mean count of the rarer value: with rare deaths, one death for every eight slopes. A prior
    in proportion to w(η) for each such slope cancels that. It is the prior that makes the slopes flat on
    the scale of the log-odds. Taking η where the events are discounts them all alike, so that a group
    with few keeps its ratio to the others. `scale` is each slope's prior standard deviation, or 0.
    """
    products, (zeros, ones) = _centred_products(data)[0], count_outcomes(data)
    rate = (ones + 0.5) / (zeros + ones + 1)
    score = ndtri(rate)
    density = np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
    weight = density / (rate * (1 - rate))
    information = np.linalg.eigvalsh(weight * density * scale[:, None] * products[:-1, :-1] * scale)
    # A few events decide no more than a few slopes, whatever the information at their rate.
    decided = min(np.sum((information / (1 + information)) ** 2), 3 * min(ones, zeros))
    return float(decided * (-score - weight * (1 - 2 * rate)))


def residual_spread(data: Regression, present: Bool[np.ndarray, " column"]) -> float:
    """The residual standard deviation of a ridge regression, tuned by generalised cross-validation."""
    return ridge(data, present)[1]


def ridge_residuals(data: Regression, present: Bool[np.ndarray, " column"]) -> np.ndarray:
    """The residuals of that regression, each times the root of its row's weight."""
    weight = np.asarray(data.weight, float)
    if weight.sum() < 3:
        return np.zeros_like(weight)
    residuals = data.y - ridge(data, present)[0] @ np.asarray(data.x.values)
    return (residuals - np.average(residuals, weights=weight)) * np.sqrt(weight)


def ridge(
    data: Regression, present: Bool[np.ndarray, " column"]
) -> tuple[Float[np.ndarray, " column"], float]:
    """That regression's slopes, and its residual standard deviation."""
    (products, rows), slopes = _centred_products(data), np.zeros(len(present))
    if rows < 3:
        return slopes, 1.0
    used = np.flatnonzero(present)
    variances, directions = np.linalg.eigh(products[np.ix_(used, used)])
    along, shrunk = products[-1, used] @ directions, variances + rows * _PENALTIES
    kept = variances / shrunk
    squares = products[-1, -1] - ((2 - kept) / shrunk) @ along**2
    freedom = np.maximum(rows - 1 - kept.sum(axis=1), 0.5)
    best = np.argmin(np.where(freedom >= rows / 4, squares / freedom**2, np.inf))
    slopes[used] = directions @ (along / shrunk[best])
    return slopes, max(float(np.sqrt(max(squares[best], 0) / freedom[best])), 1e-3)
