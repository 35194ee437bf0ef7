"""Inverse-probability weights for those whose follow-up does not stop within an interval."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize
from scipy.special import expit

type People = Float[np.ndarray, " person"]

_SLOPE_SDS = 0.03, 0.1, 0.3, 1.0, 3.0
_INTERCEPT_SD = 10.0


def staying_weights(
    x: Float[np.ndarray, "column person"],
    leaves: Bool[np.ndarray, " person"],
    until: People,
    weight: People,
) -> People:
    """0 for those who leave, and for the others one over their chance of having stayed.

    The chance p of leaving within the interval is a logistic regression on the standardised columns `x`.
    Its hazard has the same shape for everyone, so someone who is at risk for a share s of the cumulative
    hazard stays with probability (1 - p)^s, and counts as s of a person in the regression.

    Args:
        x: The history as the interval starts.
        leaves: Whether each person is censored within it.
        until: The share of the interval at which each leaves, or is no longer at risk of that.
        weight: The sampling weights.
    """
    if leaves.all() or not leaves.any():
        return 1.0 * ~leaves
    times, step = np.unique(until, return_inverse=True)
    remaining = np.cumsum(np.bincount(step, weight)[::-1])[::-1]
    cumulative = np.cumsum(np.append(0, np.bincount(step, weight * leaves) / remaining))
    share = np.where(until < 1, cumulative[np.searchsorted(times, until)] / cumulative[-1], 1)
    chance = _ridge_logistic(x, leaves, weight * np.where(leaves, 1, share))
    return np.where(leaves, 0, np.maximum(1 - chance, 1e-6) ** -share)


def _ridge_logistic(x: np.ndarray, y: np.ndarray, weight: People) -> People:
    """Fitted probabilities, under the normal prior on the slopes that has the most evidence."""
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
