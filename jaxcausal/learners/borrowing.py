"""The slopes that a binary variable's other waves suggest for its model at one wave."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import log_ndtr

from jaxcausal.learners.protocol import Regression

_ROUNDS = 25
_INTERCEPT_PRECISION = 0.04


def _least_squares(
    data: Regression, x: Float[np.ndarray, "term row"], score: Float[np.ndarray, " row"]
) -> tuple[np.ndarray, ...]:
    """A probit's normal equations about `score`, with the intercept solved out; and the means."""
    sign = 2.0 * data.y - 1
    slope = np.exp(-(score**2) / 2 - log_ndtr(sign * score)) / np.sqrt(2 * np.pi)
    bend = slope + sign * score
    weight, y = data.weight * slope * bend, score + sign / bend
    share = weight / (weight.sum() + _INTERCEPT_PRECISION)
    weighted = weight * (x - (x @ share)[:, None])
    return weighted @ x.T, weighted @ y, x @ share, y @ share


def borrowed_slopes(
    waves: Sequence[Regression], maps: Sequence[Float[np.ndarray, "term column"]]
) -> list[Float[np.ndarray, " column"]]:
    """For each wave, the slopes of one probit regression of the others, each with its own intercept.

    `maps` make terms that mean the same at every wave. Each term's prior variance is estimated from
    all the waves, up to 1, so that the terms which explain nothing lend next to nothing.
    """
    terms = [own @ data.x.values for own, data in zip(maps, waves, strict=True)]
    slopes, variance = np.zeros(len(maps[0])), np.ones(len(maps[0]))
    intercepts = np.zeros(len(waves))
    for _ in range(_ROUNDS):
        parts = [
            _least_squares(data, x, intercept + slopes @ x)
            for data, x, intercept in zip(waves, terms, intercepts, strict=True)
        ]
        grams, moments, x_means, y_means = map(np.array, zip(*parts, strict=True))
        precision, total = grams.sum(axis=0) + np.diag(1 / variance), moments.sum(axis=0)
        covariance = np.linalg.inv(precision)
        slopes = covariance @ total
        intercepts = y_means - x_means @ slopes
        variance = np.minimum(slopes**2 + np.diag(covariance), 1)
    return [
        np.linalg.solve(precision - gram, total - moment) @ own
        for gram, moment, own in zip(grams, moments, maps, strict=True)
    ]
