"""Gibbs updates of the noise and of the scales of the leaves and linear terms."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcausal.sampling.variates import lattice_step, open_uniform, resample
from jaxcausal.trees.model.linear import WAVE_SCALE
from jaxcausal.trees.model.state import State

_CANDIDATES = 15


def _log_normal(squares: Array, count: Array | int, scale: Array) -> Array:
    """The log-density of `count` Normal(0, scale²) values with this sum of squares."""
    return -count * jnp.log(scale) - squares / (2 * scale**2)


def _log_half_cauchy(value: Array, scale: Array) -> Array:
    """The log-density of log(value), when value is half-Cauchy."""
    return jnp.log(value) - jnp.log1p((value / scale) ** 2)


def _log_leaves(state: State, scale: Array) -> Array:
    return _log_normal(jnp.sum(state.contrast**2), state.trees.split.sum(), scale)


def update_noise(key: PRNGKeyArray, state: State, squares: Float[Array, ""], rows: Array) -> State:
    """Draw the noise given the residuals' sum of squares."""
    fit = squares / state.noise**2

    def log_density(step: Array) -> Array:
        noise = state.noise * jnp.exp(step)
        scales = state._replace(noise=noise[:, None]).term_sd(rows)
        return (
            -rows * step
            - fit * jnp.expm1(-2 * step) / 2
            + _log_half_cauchy(noise, state.prior.noise_scale)
            + _log_leaves(state, state._replace(noise=noise).leaf_sd(rows))
            + jnp.sum(state.prior.terms.used * _log_normal(state.coefficient**2, 1, scales), axis=1)
        )

    step = lattice_step(key, log_density, 0.4 / jnp.sqrt(rows + 1))
    return state._replace(noise=state.noise * jnp.exp(step))


def update_leaf_scale(
    keys: PRNGKeyArray, state: State, log_likelihood: Callable[[Array], Array], rows: Array
) -> tuple[State, Float[Array, ""]]:
    """Draw the leaves' scale twice: stretching the leaves with it, then holding them fixed.

    The first mixes well when the trees explain little, and the second when they explain much.
    `log_likelihood` is a function of the factor that stretches the forest, which is also returned.
    """
    stretch_key, hold_key = keys

    def stretch(step: Array) -> Array:
        after = state._replace(leaf_scale=state.leaf_scale * jnp.exp(step))
        return after.leaf_sd(rows) / state.leaf_sd(rows)

    def stretched(step: Array) -> Array:
        prior = _log_half_cauchy(state.leaf_scale * jnp.exp(step), state.prior.leaf_scale)
        return log_likelihood(stretch(step)) + prior

    step = lattice_step(stretch_key, stretched, 0.15, points=6)
    factor, scale = stretch(step), state.leaf_scale * jnp.exp(step)
    state = state._replace(contrast=state.contrast * factor, leaf_scale=scale)

    def held(step: Array) -> Array:
        new = scale * jnp.exp(step)
        leaves = _log_leaves(state, state._replace(leaf_scale=new).leaf_sd(rows))
        return leaves + _log_half_cauchy(new, state.prior.leaf_scale)

    step = lattice_step(hold_key, held, 0.4 / jnp.sqrt(state.trees.split.sum() + 1))
    return state._replace(leaf_scale=scale * jnp.exp(step)), factor


def update_coefficient_scales(key: PRNGKeyArray, state: State, rows: Array) -> State:
    """Draw the scale s of each shrunk term, and the scale τ of each wave.

    τ is half-Cauchy and (τ / s)² is exponential, so a term is τ times Student's t with 2 degrees of
    freedom: the weak are shrunk together, and the strong are left alone.
    """
    shrunk = state.prior.terms.shrunk
    uniform = open_uniform(key, (sum(shrunk.shape), _CANDIDATES + 1)).astype(state.noise.dtype)
    for_wave, for_term = jnp.split(uniform, [len(shrunk)])

    tau = (WAVE_SCALE * jnp.tan(for_wave * jnp.pi / 2)).at[:, 0].set(state.wave_scale)
    count, precision = shrunk.sum(axis=1), jnp.sum(shrunk / state.coefficient_scale**2, axis=1)
    tau = resample(
        tau, 2 * count[:, None] * jnp.log(tau) - precision[:, None] * tau**2, for_wave[:, 0]
    )

    typical = jnp.sum(shrunk * tau[:, None], axis=0) + ~shrunk.any(axis=0)
    scales = typical[:, None] * jax.lax.rsqrt(-jnp.log(for_term))
    scales = scales.at[:, 0].set(state.coefficient_scale)
    log_weight = _log_normal(
        state.coefficient[:, None] ** 2, 1, state._replace(coefficient_scale=scales).term_sd(rows)
    )
    scales = jnp.where(
        shrunk.any(axis=0), resample(scales, log_weight, for_term[:, 0]), state.coefficient_scale
    )
    return state._replace(coefficient_scale=scales, wave_scale=tau)
