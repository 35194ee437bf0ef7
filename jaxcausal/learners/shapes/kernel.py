"""A Gibbs kernel that learns a response's shape around a normal regression.

    g(y) = f(x) + s(x) · e

The warp g rises, the residual e is a mixture of two normals, and the spread s is log-linear. Each sweep

1. draws g, e and s given f, with the latent values and components summed out;
2. draws each row's component, and where y stands for an interval, its latent value g(y);
3. leaves f and the noise to the normal regression's own kernel, with each row's precision known.

A row of weight w gets one latent value, which counts w times. That is exact for the weights 0 and 1. For
sampling weights, which are scaled so that Σw = Σw², the score keeps its mean and variance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcausal.learners.conditional import Rows
from jaxcausal.learners.pinned import has_users_code
from jaxcausal.learners.protocol import AnyArray, Columns, Model, Predictors, Regression
from jaxcausal.learners.shapes.distribution import Warped, cell_ends, opened
from jaxcausal.learners.shapes.mixture import Mixture, truncated_normal
from jaxcausal.learners.shapes.prior import PARAMETERS, ShapeDraw, ShapePrior
from jaxcausal.runtime.compilation import product
from jaxcausal.runtime.control import if_needed
from jaxcausal.sampling.hamiltonian import Hamiltonian, Phase, hamiltonian_step
from jaxcausal.sampling.variates import normal_quantile, open_uniform

type Parameters = Float[AnyArray, " parameter"]

_LEAPS, _LONGEST_LEAP = 3, 0.6
_LONGEST_CLIMB = 0.3


class ShapedState(NamedTuple):
    """The regression's state, and the shape's parameters with a root of their conditional covariance."""

    inner: Any
    parameters: Parameters
    root: Float[AnyArray, "parameter parameter"]
    prior: ShapePrior


class ShapedDraw(NamedTuple):
    """A draw of the regression, and of the shape."""

    inner: Any
    shape: ShapeDraw


class _Latent(NamedTuple):
    """Under one shape: the distribution of g(y), the interval that it is in, and each component's term."""

    mixture: Mixture
    lower: Rows
    upper: Rows
    log_parts: Float[Array, "component row"]


@dataclass(frozen=True)
class ShapedKernel(Model):
    """The normal regression `inner`, of a response whose shape is learned with it."""

    inner: Any

    def init(self, data: Regression, columns: Columns) -> ShapedState:
        """The normal model, with steps that are short enough for any data."""
        root = np.eye(PARAMETERS, dtype=np.float32) / np.sqrt(
            1 + np.sum(data.weight), dtype=np.float32
        )
        inner = self.inner.init(data._replace(cell=None), columns)
        return ShapedState(
            inner, np.zeros(PARAMETERS, np.float32), root, ShapePrior.of(data, columns)
        )

    def step(
        self, key: PRNGKeyArray, state: ShapedState, data: Regression, settled: Bool[Array, ""]
    ) -> ShapedState:
        """One sweep: the shape, the latent values, and the regression."""
        own_key, inner_key = jax.random.split(key)
        uniform = open_uniform(own_key, (PARAMETERS + 2 + 2 * len(data.y),))
        for_shape, for_latent = jnp.split(uniform, [PARAMETERS + 2])
        normal = self.inner.conditional(self.inner.draw(state.inner), data.x)
        latent_under = _likelihood(state.prior, data, normal.mean, normal.scale)

        def log_likelihood(parameters: Parameters) -> Rows:
            return jnp.logaddexp(*latent_under(parameters).log_parts)

        def update() -> tuple[Array, Array]:
            start, root = jax.lax.cond(
                settled,
                lambda *kept: kept,
                partial(_tune, log_likelihood, data.weight),
                *state[1:3],
            )
            return _move(log_likelihood, data.weight, start, root, for_shape), root

        parameters, root = if_needed(state.prior.learns, update, lambda: state[1:3])
        residual, sd = _draw_residuals(latent_under(parameters), for_latent.reshape(2, -1))
        counts = data.weight > 0
        complete = data._replace(y=jnp.where(counts, normal.mean + residual, 0), cell=None)
        precision = jnp.where(counts, (normal.scale / sd) ** 2, 1)
        inner = self.inner.step(inner_key, state.inner, complete, settled, precision=precision)
        return ShapedState(inner, parameters, root, state.prior)

    def draw(self, state: ShapedState) -> ShapedDraw:
        """The regression's draw, and the shape."""
        return ShapedDraw(self.inner.draw(state.inner), state.prior.shape(state.parameters))

    def conditional(self, draw: ShapedDraw, x: Predictors) -> Warped:
        """The response's distribution at `x`, before any rounding to its possible values."""
        normal, shape = self.inner.conditional(draw.inner, x), draw.shape
        return Warped(shape.warp, shape.latent(normal.mean, normal.scale, shape.spread.terms(x)))

    @property
    def runs_users_code(self) -> bool:
        """Whether the regression does."""
        return has_users_code(self.inner)


def _likelihood(
    prior: ShapePrior, data: Regression, mean: Rows, noise: Array
) -> Callable[[Parameters], _Latent]:
    """The rows' likelihood as a function of the shape, but for a term that the shape does not change."""
    counts = data.weight > 0
    # Rows that do not count may hold anything, and would spoil the gradient.
    y, cell = (
        jnp.where(counts, data.y, prior.knots[0]),
        jnp.where(counts, jnp.asarray(data.cell), 0),
    )
    lower, upper, log_width = cell_ends(y, cell)
    fixed = prior.shape(jnp.zeros(PARAMETERS, y.dtype)).warp
    pieces = fixed.pieces(jnp.concatenate([lower, upper]))
    within, terms = fixed.within(y), prior.spread.terms(data.x)

    def latent_under(parameters: Parameters) -> _Latent:
        shape = prior.shape(parameters)
        warped = shape.warp.start + product(shape.warp.slopes, pieces)
        ends, mixture = (
            opened(warped[: len(y)], warped[len(y) :], cell),
            shape.latent(mean, noise, terms),
        )
        log_slope = product(jnp.log(shape.warp.slopes), within)
        return _Latent(mixture, *ends, mixture.log_parts(*ends, log_width + log_slope))

    return latent_under


def _tune(
    log_likelihood: Callable[[Parameters], Rows], weight: Rows, parameters: Parameters, _: Array
) -> tuple[Parameters, Array]:
    """Early in warm-up: half a step of Fisher scoring, and a root of the covariance that it implies."""
    scores = jax.vmap(lambda way: jax.jvp(log_likelihood, (parameters,), (way,))[1])(
        identity := jnp.eye(PARAMETERS, dtype=parameters.dtype)
    )
    information = product(scores * weight, scores.T)
    factor = jnp.linalg.cholesky(information + identity * (1 + 1e-5 * jnp.diag(information)))
    root = solve_triangular(factor, identity, lower=True).T
    climb = product(root, product(product(scores, weight) - parameters, root)) / 2
    return parameters + climb / jnp.maximum(jnp.abs(climb).max() / _LONGEST_CLIMB, 1), root


def _move(
    log_likelihood: Callable[[Parameters], Rows],
    weight: Rows,
    parameters: Parameters,
    root: Array,
    uniform: Float[Array, " variate"],
) -> Parameters:
    """One Hamiltonian trajectory, of random length. Some are short, for posteriors far from normal."""

    def force(position: Parameters) -> Array:
        slope = jax.grad(lambda own: jnp.sum(weight * log_likelihood(own)))(position)
        return product(slope - position, root)

    hamiltonian = Hamiltonian(
        log_likelihood=lambda ends: weight * jax.lax.map(log_likelihood, ends),
        quadratic=lambda at: jnp.sum(at.position**2 + at.momentum**2, axis=1) / 2,
        velocity=partial(product, root),
        force=force,
    )
    start = Phase(parameters, normal_quantile(uniform[2:]))
    step_size = _LONGEST_LEAP * jnp.exp(-2.5 * uniform[0] ** 2)
    return hamiltonian_step(hamiltonian, start, step_size, _LEAPS, uniform[1])


def _draw_residuals(latent: _Latent, uniform: Float[Array, "2 row"]) -> tuple[Rows, Rows]:
    """Each row's latent value less the mean of its component, and that component's spread."""
    second = uniform[0] < jax.nn.sigmoid(latent.log_parts[1] - latent.log_parts[0])
    mean, sd = (jnp.where(second, own[1], own[0]) for own in latent.mixture[1:])
    ends = (latent.lower - mean) / sd, (latent.upper - mean) / sd
    return sd * truncated_normal(*ends, uniform[1]), sd
