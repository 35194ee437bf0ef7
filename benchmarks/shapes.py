"""The shapes that a simulated variable can have. Most are not of the form that the models assume.

Each turns an index, whose spread is about 0.6, into values. `other` is a second, standardised function of
the history, for the parts of a distribution that need not follow its mean.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit


class Inputs(NamedTuple):
    """What a value depends on. `dial`, between 0 and 1, is the variable's own setting in its world."""

    index: np.ndarray
    other: np.ndarray
    previous: np.ndarray | None
    dial: float


type Shape = Callable[[np.random.Generator, Inputs], np.ndarray]


def normal(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    return x.index + 0.75 * rng.standard_normal(len(x.index))


def binary(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    return 1.0 * (1.7 * x.index - x.dial > rng.logistic(size=len(x.index)))


def stages(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    cuts = np.linspace(-1.5, 1.5 + x.dial, 2 + int(4 * x.dial))
    latent = 2 * x.index + rng.logistic(size=len(x.index))
    return np.array([1.0, 2, 3, 5, 8, 10])[np.searchsorted(cuts, latent)]


def counts(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    rate = np.exp(2 * x.dial + 0.6 * x.index) * rng.gamma(3, 1 / 3, len(x.index))
    return 1.0 * rng.poisson(rate)


def skewed(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    if x.dial < 0.5:
        return np.exp(0.6 * x.index) * rng.gamma(1.5 + 4 * x.dial, size=len(x.index))
    return np.exp(x.dial * normal(rng, x))


def skewed_noise(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    size = 1 + 3 * x.dial
    return x.index + 0.75 * (rng.gamma(size, size=len(x.index)) - size) / np.sqrt(size)


def bounded(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    mean = expit(x.index + x.dial)
    return 100 * rng.beta(0.5 + 5 * mean, 0.5 + 5 * (1 - mean))


def heavy_tails(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    return x.index + 0.55 * rng.standard_t(3 + 2 * x.dial, len(x.index))


def changing_spread(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    spread = 0.7 * np.exp((0.4 + 0.4 * x.dial) * np.tanh(x.other))
    return x.index + spread * rng.standard_normal(len(x.index))


def zeros(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    uses = rng.random(len(x.index)) < expit(1.3 - 1.6 * x.dial + x.index + 0.5 * x.other)
    return uses * 10 * skewed(rng, x._replace(index=0.7 * x.index))


def detection_limit(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    return np.maximum(np.exp(0.7 * normal(rng, x)), 0.45 + 0.35 * x.dial)


def carried_forward(rng: np.random.Generator, x: Inputs) -> np.ndarray:
    stays = rng.random(len(x.index)) < expit(2 * x.dial - 1 - 0.6 * x.other)
    return np.where(stays & (x.previous is not None), x.previous, normal(rng, x)).astype(float)


PLAIN: list[Shape] = [
    normal,
    stages,
    counts,
    skewed,
    skewed_noise,
    bounded,
    heavy_tails,
    changing_spread,
]
WITH_ATOMS: list[Shape] = [zeros, detection_limit, carried_forward]
