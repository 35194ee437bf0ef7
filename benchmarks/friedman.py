"""The longitudinal Friedman problem of Josefsson, Karalija and Daniels, section 6."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

NOISE = 10.0
SCENARIOS = {
    "A": (1, 0.75, 0.5, 0.25),
    "B": (1, 0.75**3, 0.5**3, 0.25**3),
    "C": (1, 0, 0, 0),
    "D": (1, 0.75, 0.5, 0.25, 0, 0, 0, 0),
    "E": (0.25, 0.25, 0.25, 0.25),
}
_CORRELATION = {0: 1.0, 1: 0.4, 2: 0.2, 3: 0.1}


class Problem(NamedTuple):
    """Training data, the lag of each column, and 1,000 new rows with their true means."""

    x: np.ndarray
    y: np.ndarray
    lags: np.ndarray
    new: np.ndarray
    truth: np.ndarray

    def score(self, draws: np.ndarray) -> tuple[float, float]:
        """The RMSE of the posterior mean of (chain, draw, row), and its 95% intervals' coverage."""
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
        error = draws.mean(axis=(0, 1), dtype=float) - self.truth
        return np.sqrt(np.mean(error**2)), np.mean((lower <= self.truth) & (self.truth <= upper))


def simulate(scenario: str, rows: int, number: int) -> Problem:
    """The numbered data set of a scenario. Five uniform predictors a wave, the latest wave first."""
    strength = np.array(SCENARIOS[scenario])
    waves = range(len(strength))
    rng = np.random.default_rng([ord(scenario), rows, number])
    correlation = [[_CORRELATION.get(abs(a - b), 0.0) for a in waves] for b in waves]
    x = ndtr(rng.multivariate_normal(np.zeros(len(waves)), correlation, (5, rows + 1000)))
    mean, x = _friedman(x) @ strength, x.transpose(1, 2, 0).reshape(rows + 1000, -1)
    y = mean[:rows] + NOISE * rng.standard_normal(rows)
    return Problem(x[:rows], y, np.repeat(waves, 5), x[rows:], mean[rows:])


def standard(number: int) -> Problem:
    """A numbered data set of Friedman's own problem: 1,000 rows of ten columns, with a noise of 1."""
    rng = np.random.default_rng([0, number])
    x = rng.random((2000, 10))
    mean = _friedman(x.T)
    y = mean[:1000] + rng.standard_normal(1000)
    return Problem(x[:1000], y, np.zeros(10, int), x[1000:], mean[1000:])


def _friedman(x: np.ndarray) -> np.ndarray:
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
