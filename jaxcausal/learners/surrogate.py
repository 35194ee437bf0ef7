"""Exact draws of a binary regression on many rows, with one evaluation of the likelihood for three sweeps.

A *surrogate* posterior is the normal approximation at the mode, plus what that approximation misses in a
weighted sample of the rows. The sample favours the rows where it misses most, so the surrogate follows
the posterior where that is far from normal: under separation, or with few events.

Hamiltonian moves on the surrogate are cheap and reversible. Run forwards and backwards from the current
coefficients, they make a *window* of points, which holds the current one at a random place. Any point of
the window is as likely to have produced it, so drawing from it with weights posterior / surrogate keeps
the posterior exactly, however poor the surrogate. One pass through the rows weighs the whole window.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcausal.learners.binary import (
    Expansion,
    Link,
    NormalPrior,
    expand,
    likelihood_slope,
    log_likelihood,
)
from jaxcausal.learners.protocol import AnyArray, Regression
from jaxcausal.learners.rows import sum_over_rows, term_blocks
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.runtime.compilation import product
from jaxcausal.runtime.control import if_needed
from jaxcausal.sampling.hamiltonian import Hamiltonian, Phase, hamiltonian_step
from jaxcausal.sampling.variates import choose, normal_quantile, open_uniform

SAMPLE, WINDOW, QUEUE = 4096, 32, 96
_LEAPS, _BLOCK = 12, 512


class Surrogate(NamedTuple):
    """A posterior and its surrogate, as functions of u. The coefficients are `mode` + `root` · u.

    Under the normal approximation u is standard normal. The surrogate's log-density is the sample's
    log-likelihood, plus `pull` · u − u · `precision` · u / 2.

    Attributes:
        prior_mean, prior_scale: The coefficients' prior.
        offset, design: The sampled rows' scores are `offset` + u · `design`.
        y, weight: Their responses, and the weights that make them stand for all the rows.
        pull, precision: What gives the surrogate the posterior's gradient and curvature at the mode.
    """

    mode: Float[AnyArray, " term"]
    root: Float[AnyArray, "term term"]
    prior_mean: Float[AnyArray, " term"]
    prior_scale: Float[AnyArray, " term"]
    offset: Float[AnyArray, " sample"]
    design: Float[AnyArray, "term sample"]
    y: Float[AnyArray, " sample"]
    weight: Float[AnyArray, " sample"]
    pull: Float[AnyArray, " term"]
    precision: Float[AnyArray, "term term"]

    @classmethod
    def of(cls, link: Link, data: Regression, prior: NormalPrior, mode: Expansion) -> Self:
        """That of some data with more than `SAMPLE` rows."""
        root = np.linalg.cholesky(np.linalg.inv(mode.curvature)) * prior.used[:, None]
        rows, stands_for = _priority_sample(_misfit(link, data, mode.coefficient, root))
        terms = np.vstack([np.ones(len(rows)), np.asarray(data.x.values)[:, rows]])
        y, weight = np.asarray(data.y)[rows], np.asarray(data.weight)[rows] * stands_for
        offset, design = mode.coefficient @ terms, root.T @ terms
        _, slope, bend = expand(link, offset, y)
        pull = mode.gradient @ root - design @ (weight * slope)
        precision = np.eye(len(root)) - (design * weight * bend) @ design.T
        whole = mode.coefficient, root, prior.mean, prior.scale
        return single_precision(cls(*whole, offset, design, 1.0 * y, weight, pull, precision))

    def coefficient(self, u: Float[Array, "... term"]) -> Float[Array, "... term"]:
        """The intercept and slopes."""
        return self.mode + product(u, self.root.T)

    def fit(self, link: Link, u: Float[Array, "point term"]) -> Float[Array, "point sample"]:
        """Each sampled row's log-likelihood."""
        return log_likelihood(link, self.offset + product(u, self.design), self.y, self.weight)

    def quadratic(self, u: Float[Array, "point term"]) -> Float[Array, " point"]:
        """The rest of the surrogate's log-density."""
        return jnp.sum(u * (self.pull - product(u, self.precision) / 2), axis=1)


def _misfit(
    link: Link, data: Regression, mode: np.ndarray, root: np.ndarray
) -> Float[np.ndarray, " row"]:
    """How far each row's log-likelihood is from a parabola, two standard deviations from the mode."""
    y, misfit = np.asarray(data.y), np.zeros(len(data.y))
    for rows, terms in term_blocks(data):
        score, reach = mode @ terms, 2 * np.linalg.norm(root.T @ terms, axis=0)
        value, slope, bend = expand(link, score, y[rows])
        for step in (reach, -reach):
            parabola = value + slope * step - bend * step**2 / 2
            misfit[rows] += np.abs(expand(link, score + step, y[rows])[0] - parabola)
    return misfit * np.asarray(data.weight)


def _priority_sample(
    size: Float[np.ndarray, " row"],
) -> tuple[Int[np.ndarray, " sample"], Float[np.ndarray, " sample"]]:
    """Rows chosen in proportion to `size`, and how many each stands for (Duffield et al., 2007)."""
    priority = size / (1 - np.random.default_rng(0).random(len(size)))
    order = np.argpartition(-priority, SAMPLE)
    rows, threshold = np.sort(order[:SAMPLE]), priority[order[SAMPLE]]
    return rows, np.maximum(threshold / np.maximum(size[rows], 1e-300), 1)


class QueuedState(NamedTuple):
    """A chain's coming values of u, and the `place` of its present one among them."""

    queue: Float[AnyArray, "queue term"]
    place: Int[AnyArray, ""]
    surrogate: Surrogate

    @classmethod
    def at_mode(cls, surrogate: Surrogate) -> Self:
        """A chain that starts at the mode, with its queue used up."""
        queue = np.zeros((QUEUE, len(surrogate.mode)), np.float32)
        return cls(queue, np.int32(QUEUE - 1), surrogate)

    @property
    def coefficient(self) -> Float[Array, " term"]:
        """The present intercept and slopes."""
        return self.surrogate.coefficient(jnp.asarray(self.queue)[self.place])


def advance(link: Link, key: PRNGKeyArray, state: QueuedState, data: Regression) -> QueuedState:
    """Move to the next place in the queue. At its end, draw a new queue from a window around that."""

    def refill() -> Float[Array, "queue term"]:
        uniform = open_uniform(key, (WINDOW, state.queue.shape[1] + 2))
        (for_place, for_queue), for_moves = uniform[0, :2], uniform[1:]
        window = _window(link, state.surrogate, state.queue[-1], for_place, for_moves)
        log_weight = _log_weights(link, state.surrogate, window, data)
        log_weight = jnp.where(jnp.isnan(log_weight), -jnp.inf, log_weight)
        # Systematic resampling keeps a point's copies together, where diagnostics can see them.
        marks = (for_queue + jnp.arange(QUEUE, dtype=for_queue.dtype) / QUEUE) % 1
        return window[choose(jnp.exp(log_weight - log_weight.max()), marks)]

    queue = if_needed(state.place == QUEUE - 1, refill, lambda: state.queue)
    return state._replace(queue=queue, place=(state.place + 1) % QUEUE)


def _window(
    link: Link, surrogate: Surrogate, start: Array, for_place: Array, for_moves: Array
) -> Float[Array, "window term"]:
    """`start`, some moves away from it, and then the rest of the moves away from it again."""

    def force(u: Array) -> Array:
        score = surrogate.offset + product(u, surrogate.design)
        slope = likelihood_slope(link, score, surrogate.y, surrogate.weight)
        return product(surrogate.design, slope) + surrogate.pull - product(surrogate.precision, u)

    hamiltonian = Hamiltonian(
        log_likelihood=lambda ends: surrogate.fit(link, ends),
        quadratic=lambda at: jnp.sum(at.momentum**2, axis=1) / 2 - surrogate.quadratic(at.position),
        velocity=lambda momentum: momentum,
        force=force,
    )

    def move(last: Array, each: tuple[Array, Array]) -> tuple[Array, Array]:
        turns_back, uniform = each
        first = Phase(jnp.where(turns_back, start, last), normal_quantile(uniform[2:]))
        moved = hamiltonian_step(hamiltonian, first, 0.04 + 0.16 * uniform[0], _LEAPS, uniform[1])
        return moved, moved

    turns_back = jnp.arange(WINDOW - 1) == jnp.floor(for_place * WINDOW)
    return jnp.vstack([start, jax.lax.scan(move, start, (turns_back, for_moves))[1]])


def _log_weights(
    link: Link, surrogate: Surrogate, window: Float[Array, "window term"], data: Regression
) -> Float[Array, " window"]:
    """log(posterior / surrogate). Subtracting the first point's share early keeps the digits."""
    coefficients = surrogate.coefficient(window)

    def fit(block: tuple[Array, ...], counts: Array) -> Float[Array, " window"]:
        values, y, weight = block
        score = coefficients[:, :1] + product(coefficients[:, 1:], values)
        total = jnp.sum(log_likelihood(link, score, y, weight * counts), axis=1)
        return total - total[0]

    likelihood = sum_over_rows(fit, (data.x.values, data.y, data.weight), _BLOCK)
    prior = (
        -jnp.sum(((coefficients - surrogate.prior_mean) / surrogate.prior_scale) ** 2, axis=1) / 2
    )
    # The parts of u that belong to absent terms move no coefficient, and are standard normal.
    idle = jnp.sum(jnp.where(jnp.diag(surrogate.root) == 0, window**2, 0), axis=1) / 2
    sampled = surrogate.fit(link, window)
    return (
        likelihood
        + prior
        - idle
        - jnp.sum(sampled - sampled[0], axis=1)
        - surrogate.quadratic(window)
    )
