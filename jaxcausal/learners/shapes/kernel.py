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
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxcausal.learners.completion import complete
from jaxcausal.learners.conditional import Rows
from jaxcausal.learners.pinned import has_users_code
from jaxcausal.learners.protocol import AnyArray, Columns, Model, Predictors, Regression
from jaxcausal.learners.rows import MANY_ROWS, map_over_rows, sum_over_rows
from jaxcausal.learners.shapes.distribution import Warped, cell_ends, opened
from jaxcausal.learners.shapes.mixture import Mixture, truncated_normal
from jaxcausal.learners.shapes.prior import PARAMETERS, ShapeDraw, ShapePrior
from jaxcausal.runtime.compilation import product
from jaxcausal.runtime.control import if_needed
from jaxcausal.sampling.hamiltonian import Hamiltonian, Phase, hamiltonian_step
from jaxcausal.sampling.variates import normal_quantile, open_uniform

type Parameters = Float[AnyArray, " parameter"]

_LEAPS, _LONGEST_LEAP = 3, 0.6
_LONGEST_CLIMB = _FIRST_SPREAD = 0.3
_BLOCK = 1024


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


type _LatentUnder = Callable[[Parameters], _Latent]


class _Rows(NamedTuple):
    """What the shape's likelihood needs of each row, with the regression's mean and the spread's terms."""

    y: Rows
    cell: Float[Array, "2 row"]
    weight: Rows
    mean: Rows
    terms: Float[Array, "column row"]


class _Likelihood:
    """The rows' likelihood as a function of the shape. A few rows are prepared once, and many in blocks."""

    def __init__(self, prior: ShapePrior, noise: Array, rows: _Rows) -> None:
        self.rows, self._prepare = rows, partial(_prepare, prior, noise)
        self._whole = self._prepare(rows) if len(rows.y) <= MANY_ROWS else None

    def total(self, function: Callable[[_LatentUnder, Rows], PyTree]) -> PyTree:
        """The sum over all rows of something that `function` sums over some, given their weights."""
        if self._whole is not None:
            return function(self._whole, self.rows.weight)
        return sum_over_rows(
            lambda rows, counts: function(self._prepare(rows), rows.weight * counts),
            self.rows,
            _BLOCK,
        )

    def each(self, function: Callable[[_LatentUnder, Array], PyTree], given: Array) -> PyTree:
        """Values for all rows, which `function` works out for some from their part of `given`."""
        if self._whole is not None:
            return function(self._whole, given)
        return map_over_rows(
            lambda block: function(self._prepare(block[0]), block[1]), (self.rows, given), _BLOCK
        )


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

    def disperse(
        self, rng: np.random.Generator, state: ShapedState, data: Regression
    ) -> ShapedState:
        """The regression's own start, and a shape some way from the normal."""
        inner = complete(self.inner, Model).disperse(rng, state.inner, data._replace(cell=None))
        parameters = _FIRST_SPREAD * state.prior.learns * rng.standard_normal(PARAMETERS)
        return state._replace(inner=inner, parameters=parameters.astype(np.float32))

    def step(
        self, key: PRNGKeyArray, state: ShapedState, data: Regression, settled: Bool[Array, ""]
    ) -> ShapedState:
        """One sweep: the shape, the latent values, and the regression."""
        own_key, inner_key = jax.random.split(key)
        uniform = open_uniform(own_key, (PARAMETERS + 2 + 2 * len(data.y),))
        for_shape, for_latent = jnp.split(uniform, [PARAMETERS + 2])
        normal = self.inner.conditional(self.inner.draw(state.inner), data.x)
        terms = state.prior.spread.terms(data.x)
        rows = _Rows(data.y, jnp.asarray(data.cell), data.weight, normal.mean, terms)
        likelihood = _Likelihood(state.prior, normal.scale, rows)

        def update() -> tuple[Array, Array]:
            start, root = jax.lax.cond(
                settled,
                lambda *kept: kept,
                partial(_tune, likelihood),
                *state[1:3],
            )
            return _move(likelihood, start, root, for_shape), root

        parameters, root = if_needed(state.prior.learns, update, lambda: state[1:3])
        residual, sd = likelihood.each(
            lambda under, uniform: _draw_residuals(under(parameters), uniform),
            for_latent.reshape(2, -1),
        )
        counts = data.weight > 0
        latent = data._replace(y=jnp.where(counts, normal.mean + residual, 0), cell=None)
        precision = jnp.where(counts, (normal.scale / sd) ** 2, 1)
        inner = self.inner.step(inner_key, state.inner, latent, settled, precision=precision)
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


def _prepare(prior: ShapePrior, noise: Array, rows: _Rows) -> _LatentUnder:
    """Some rows' likelihood as a function of the shape, but for a term that the shape does not change."""
    counts = rows.weight > 0
    # Rows that do not count may hold anything, and would spoil the gradient.
    y, cell = jnp.where(counts, rows.y, prior.knots[0]), jnp.where(counts, rows.cell, 0)
    lower, upper, log_width = cell_ends(y, cell)
    fixed = prior.shape(jnp.zeros(PARAMETERS, y.dtype)).warp
    pieces = fixed.pieces(jnp.concatenate([lower, upper]))
    within = fixed.within(y)

    def latent_under(parameters: Parameters) -> _Latent:
        shape = prior.shape(parameters)
        warped = shape.warp.start + product(shape.warp.slopes, pieces)
        ends, mixture = (
            opened(warped[: len(y)], warped[len(y) :], cell),
            shape.latent(rows.mean, noise, rows.terms),
        )
        log_slope = product(jnp.log(shape.warp.slopes), within)
        return _Latent(mixture, *ends, mixture.log_parts(*ends, log_width + log_slope))

    return latent_under


def _log_likelihood(under: _LatentUnder, parameters: Parameters) -> Rows:
    return jnp.logaddexp(*under(parameters).log_parts)


def _tune(likelihood: _Likelihood, parameters: Parameters, _: Array) -> tuple[Parameters, Array]:
    """Early in warm-up: half a step of Fisher scoring, and a root of the covariance that it implies."""
    identity = jnp.eye(PARAMETERS, dtype=parameters.dtype)

    def of_rows(under: _LatentUnder, weight: Rows) -> tuple[Array, Array]:
        fit = partial(_log_likelihood, under)
        scores = jax.vmap(lambda way: jax.jvp(fit, (parameters,), (way,))[1])(identity)
        return product(scores, weight), product(scores * weight, scores.T)

    slope, information = likelihood.total(of_rows)
    factor = jnp.linalg.cholesky(information + identity * (1 + 1e-5 * jnp.diag(information)))
    root = solve_triangular(factor, identity, lower=True).T
    climb = product(root, product(slope - parameters, root)) / 2
    return parameters + climb / jnp.maximum(jnp.abs(climb).max() / _LONGEST_CLIMB, 1), root


def _move(
    likelihood: _Likelihood,
    parameters: Parameters,
    root: Array,
    uniform: Float[Array, " variate"],
) -> Parameters:
    """One Hamiltonian trajectory, of random length. Some are short, for posteriors far from normal."""

    def force(position: Parameters) -> Array:
        def slope(under: _LatentUnder, weight: Rows) -> Array:
            return jax.grad(lambda own: jnp.sum(weight * _log_likelihood(under, own)))(position)

        return product(likelihood.total(slope) - position, root)

    def fit(ends: Float[Array, "2 parameter"]) -> Float[Array, "2 row"]:
        return likelihood.each(
            lambda under, weight: weight * jax.lax.map(partial(_log_likelihood, under), ends),
            likelihood.rows.weight,
        )

    hamiltonian = Hamiltonian(
        log_likelihood=fit,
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
