"""Inverse-probability weights for censoring within a span of time.

Dropping the censored, and weighting up the rest, is right only if the model of censoring is. So the span's
own survival is judged as the binary models judge it: someone censored at c passes, with the weight

    w(c) = odds of failing by c / odds of failing by the span's end.

That leaves the odds as they are, however censoring depends on the history. One regression then restores
each history's share of the people. A second, after the span, lets those who stayed stand for the censored.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import minimize
from scipy.special import expit

type People = Float[np.ndarray, " person"]

_SLOPE_SDS = 0.03, 0.1, 0.3, 1.0, 3.0
_INTERCEPT_SD = 10.0


class Censoring(NamedTuple):
    """The factors of each person's weight: for the span's own survival, and then for all that follows."""

    within: People
    onward: People


def censoring_factors(
    x: Float[np.ndarray, "column person"],
    cause: Int[np.ndarray, " person"],
    until: People,
    weight: People,
    *,
    timed: bool,
) -> Censoring:
    """Those of the people at risk as a span starts.

    Args:
        x: Their standardised history.
        cause: What they failed from within the span, from 1 up; or 0.
        until: The share of the span for which they were at risk. It is 1 for those who pass it.
        weight: The sampling weights.
        timed: Whether that share is known for those who fail. If not, w(c) is c.
    """
    fails = cause > 0
    censored, shares = ~fails & (until < 1), np.ones(len(cause))
    counts = np.where(censored, until, 1.0)
    if timed and fails.any():
        counts, shares = _by_odds(cause, censored, until, weight)
    within = shares * counts / _ridge_logistic(x, counts, weight)
    passes, onward = ~fails & (counts > 0), 1.0 * ~censored
    onward[passes] /= _ridge_logistic(x[:, passes], onward[passes], (weight * counts)[passes])
    return Censoring(within, onward)


def _by_odds(
    cause: np.ndarray, censored: Bool[np.ndarray, " person"], until: People, weight: People
) -> tuple[People, People]:
    """w for the censored; and for those who fail, what gives each cause Aalen and Johansen's share."""
    step = np.unique(until, return_inverse=True)[1]
    remaining = np.bincount(step, weight)[::-1].cumsum()[::-1]
    hazard = np.bincount(step, weight * (cause > 0)) / remaining
    survival = np.maximum(np.cumprod(1 - hazard), 1e-9)
    odds = 1 / survival - 1
    incidence = np.bincount(cause, weight * (np.append(1, survival[:-1]) / remaining)[step])
    ratios = incidence / np.maximum(np.bincount(cause, weight), 1e-300)
    ratios *= weight[cause > 0].sum() / incidence[1:].sum()
    return np.where(censored, odds[step] / odds[-1], 1), np.where(cause > 0, ratios[cause], 1)


def _ridge_logistic(x: np.ndarray, y: People, weight: People) -> People:
    """The fitted means of a response in [0, 1], under the normal prior on slopes with the most evidence."""
    if not y.any() or (y == 1).all():
        return np.ones(len(y))
    terms = np.vstack([np.ones(len(y)), x - np.average(x, axis=1, weights=weight)[:, None]])

    def fit(sd: float) -> tuple[float, People]:
        precision = np.array([_INTERCEPT_SD, *[sd] * len(x)]) ** -2

        def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
            score = slopes @ terms
            value = weight @ (np.logaddexp(0, score) - y * score) + precision @ slopes**2 / 2
            return value, terms @ (weight * (expit(score) - y)) + precision * slopes

        def curvature(slopes: np.ndarray) -> np.ndarray:
            chance = expit(slopes @ terms)
            return terms * (weight * chance * (1 - chance)) @ terms.T + np.diag(precision)

        mode = minimize(loss, 0 * precision, jac=True, hess=curvature, method="trust-exact")
        narrowing = np.linalg.slogdet(curvature(mode.x))[1] - np.log(precision).sum()
        return -mode.fun - narrowing / 2, expit(mode.x @ terms)

    return max(map(fit, _SLOPE_SDS), key=lambda found: found[0])[1]
