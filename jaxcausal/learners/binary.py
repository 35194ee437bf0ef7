"""The likelihood of a probit or logistic regression, and the mode of its posterior."""

from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import special

from jaxcausal.learners.families import Logit
from jaxcausal.learners.probit import Outcomes
from jaxcausal.learners.protocol import Regression
from jaxcausal.learners.rows import term_blocks, thinned

type Link = Literal["probit", "logit"]

_PILOT_ROWS = 50_000
_DISPERSION, _SHARPEST, _MOST_HALVINGS = 1.5, 25.0, 12
_MOST_STEPS, _CLOSE = 100, 1e-4


def log_likelihood(
    link: Link,
    score: Float[Array, "... row"],
    y: Float[Array, " row"],
    weight: Float[Array, " row"],
) -> Float[Array, "... row"]:
    """Each row's weighted log-likelihood, in compiled code."""
    if link == "probit":
        return Outcomes(weight * y, weight * (1 - y)).log_likelihood(score)
    return weight * Logit(score).log_density(y)


def likelihood_slope(
    link: Link, score: Float[Array, " row"], y: Float[Array, " row"], weight: Float[Array, " row"]
) -> Float[Array, " row"]:
    """The derivative of `log_likelihood` with respect to the score."""
    if link == "probit":
        return Outcomes(weight * y, weight * (1 - y)).slope(score)
    return weight * (y - jax.nn.sigmoid(score))


def expand(
    link: Link, score: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's log-likelihood, its slope, and minus its second derivative, in NumPy."""
    sign = 2.0 * y - 1
    z = sign * score
    if link == "logit":
        miss = special.expit(-z)
        return special.log_expit(z), sign * miss, miss * special.expit(z)
    value = special.log_ndtr(z)
    ratio = np.exp(-(z**2) / 2 - value) / np.sqrt(2 * np.pi)
    return value, sign * ratio, np.maximum(ratio * (ratio + z), 0)


class NormalPrior(NamedTuple):
    """Independent normal priors on the intercept and slopes. A term that is not `used` stays at 0."""

    mean: Float[np.ndarray, " term"]
    scale: Float[np.ndarray, " term"]
    used: Bool[np.ndarray, " term"]


class Expansion(NamedTuple):
    """The log-posterior at some coefficients, with its gradient and minus its second derivatives."""

    coefficient: Float[np.ndarray, " term"]
    value: float
    gradient: Float[np.ndarray, " term"]
    curvature: Float[np.ndarray, "term term"]


def _expand_posterior(
    link: Link, data: Regression, prior: NormalPrior, coefficient: Float[np.ndarray, " term"]
) -> Expansion:
    y, weight = np.asarray(data.y), np.asarray(data.weight)
    value, gradient, curvature = 0.0, np.zeros_like(coefficient), np.zeros((len(coefficient),) * 2)
    for rows, terms in term_blocks(data):
        fit, slope, bend = (weight[rows] * a for a in expand(link, coefficient @ terms, y[rows]))
        value, gradient = value + fit.sum(), gradient + terms @ slope
        terms *= np.sqrt(bend)
        curvature += terms @ terms.T
    pull = (coefficient - prior.mean) / prior.scale**2
    return Expansion(
        coefficient,
        value - pull @ (coefficient - prior.mean) / 2,
        np.where(prior.used, gradient - pull, 0),
        curvature * np.outer(prior.used, prior.used) + np.diag(prior.scale**-2),
    )


def random_start(
    rng: np.random.Generator, link: Link, data: Regression, mode: np.ndarray, root: np.ndarray
) -> Float[np.ndarray, " term"]:
    """A u for which `mode` + `root` · u is more dispersed than the posterior, but within reach of it.

    With few events, the likelihood has walls within a standard deviation of the mode, where a chain
    would stick. So u is halved until the likelihood curves no more sharply than a trajectory can follow.
    """
    u, pilot = _DISPERSION * rng.standard_normal(len(mode)), thinned(data, _PILOT_ROWS)
    share = max(float(np.sum(pilot.weight)), 1) / max(float(np.sum(data.weight)), 1)
    flat = NormalPrior(0 * u, np.full(len(u), np.inf), np.ones(len(u), bool))
    for _ in range(_MOST_HALVINGS):
        curvature = _expand_posterior(link, pilot, flat, mode + root @ u).curvature / share
        if np.linalg.eigvalsh(root.T @ curvature @ root)[-1] < _SHARPEST:
            break
        u /= 2
    return u.astype(np.float32)


def find_mode(
    link: Link,
    data: Regression,
    prior: NormalPrior,
    start: Float[np.ndarray, " term"] | None = None,
) -> Expansion:
    """The posterior at its mode, by Newton's method. By default, many rows start from the mode of a few."""
    if start is None:
        pilot = thinned(data, _PILOT_ROWS)
        start = prior.mean if pilot is data else find_mode(link, pilot, prior).coefficient
    best, length = _expand_posterior(link, data, prior, start), 1.0
    for _ in range(_MOST_STEPS):
        step = length * np.linalg.solve(best.curvature, best.gradient)
        # This is the square of the step's length in posterior standard deviations.
        if step @ best.curvature @ step < _CLOSE:
            break
        tried = _expand_posterior(link, data, prior, best.coefficient + step)
        best, length = (tried, 1.0) if tried.value > best.value else (best, length / 2)
    return best
