"""A rough likelihood that costs a small part of the exact one. It only proposes draws.

It takes time in a few stretches, with each person's terms at one moment in each. No filter runs: the
hazard of indication is that of someone whose probit had always been what it is then, which a polynomial
gives. It is found for a few values of the terms, and interpolated. All of it is in single precision.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import ndtr, softmax

from jaxcausal.indication.model.filters import MAX_RHO
from jaxcausal.indication.model.parameters import Courses, Mortality, Outcome, mean_discount

_NODES = np.cos(np.pi * (np.arange(5) + 0.5) / 5)
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_NODES)).astype(np.float32)
_LOWEST, _HIGHEST, _DEGREES = -6.5, 1.5, (7, 13)
_MEMORY, _FURTHEST = 150, float(np.arctanh(MAX_RHO))
_LEAST, _LEAST_LOG = 1e-30, -60.0

type Stretches = Float[Array, "stretch person"]


class Sketch(NamedTuple):
    """Some people, in stretches of time.

    Attributes:
        edges: The period with which each stretch begins, and the number of periods.
        visited: The periods in which the hazard of indication is found.
        steady: What `steady_hazards` gives for them.
        between: The weights that interpolate each period between those.
        before: The sums of those weights over the periods before each.
        indication, assignment: The centred terms in each stretch, and then at any treatment.
        hazard, after: The same, and then at exit.
        reach: The period of treatment, or else the number of periods begun.
        log_exit, exit_cell, exit_period: When follow-up ends, as `Stops` has it.
        length: The periods begun in each stretch, from any treatment on; at least 1.
        lag: The periods from treatment to the first of those, or else from the last of them to exit.
    """

    edges: Int[Any, " edge"]
    visited: Int[Any, " visit"]
    steady: Float[Any, "probit_power visit rho_power"]
    between: Float[Any, "period visit"]
    before: Float[Any, "period visit"]
    indication: Float[Any, "term edge person"]
    assignment: Float[Any, "term edge person"]
    hazard: Float[Any, "term edge person"]
    after: Float[Any, "term edge person"]
    treated: Bool[Any, " person"]
    died: Bool[Any, " person"]
    reach: Int[Any, " person"]
    log_exit: Float[Any, " person"]
    exit_cell: Int[Any, " person"]
    exit_period: Int[Any, " person"]
    length: Float[Any, "stretch person"]
    lag: Float[Any, "stretch person"]


def _scaled(probit: Array, rho: Array) -> tuple[Array, Array]:
    """The probit over its standard deviation, and ρ, each mapped to where polynomials fit: -1 to 1."""
    probit = probit / jnp.sqrt(1 + 1 / (1 - rho**2))
    return 2 * (probit - _LOWEST) / (_HIGHEST - _LOWEST) - 1, jnp.arctanh(rho) / _FURTHEST


def steady_hazards(
    visited: Int[np.ndarray, " visit"],
) -> Float[np.ndarray, "probit_power visit rho_power"]:
    """Polynomials for the log hazard of a first signal in some periods, if the probit never changes."""
    scaled, places = (np.cos(np.pi * (np.arange(2 * d) + 0.5) / (2 * d)) for d in _DEGREES)
    probits, logs = _LOWEST + (scaled + 1) / 2 * (_HIGHEST - _LOWEST), []
    for rho in np.tanh(places * _FURTHEST):
        points = np.linspace(-6, 6, 81)[:, None] / np.sqrt(1 - rho**2)
        moves = softmax(-((points - rho * points.T) ** 2) / 2, axis=0)
        eta = points + probits * np.sqrt(1 + 1 / (1 - rho**2))
        mass, signal, quiet, hazards = softmax(-(points**2) / 2), ndtr(eta), ndtr(-eta), []
        for _ in range(min(visited[-1] + 1, _MEMORY)):
            hazards.append(np.log1p(np.sum(mass * signal, 0) / np.sum(mass * quiet, 0)))
            mass = moves @ (mass * quiet / np.sum(mass * quiet, 0))
        logs.append(np.log(hazards)[np.minimum(visited, _MEMORY - 1)])
    by_probit, by_rho = (
        np.linalg.pinv(np.vander(own, degree + 1))
        for own, degree in zip((scaled, places), _DEGREES, strict=True)
    )
    return np.einsum("ap,rvp,br->avb", by_probit, np.array(logs), by_rho, optimize=True).round(6)


def _log_hazards(steady: Array, rho: Array, eta: Float[Array, "visit node"]) -> Array:
    scaled, place = _scaled(eta, rho)
    powers = jnp.stack([place**k for k in range(steady.shape[-1])][::-1])
    within = _polynomial((steady @ powers)[..., None], jnp.clip(scaled, -1, 1))
    # Below the polynomials' range, the hazard falls as the normal's tail does.
    below = jnp.minimum(scaled + 1, 0) * (_HIGHEST - _LOWEST) / 2
    return jnp.maximum(within - below * (_LOWEST + 1 / _LOWEST + below / 2), _LEAST_LOG)


def _polynomial(coefficients: Float[Array, "power ..."], x: Array) -> Array:
    total = coefficients[0]
    for own in coefficients[1:]:
        total = total * x + own
    return total


def _predictor(slopes: Array, terms: Float[Array, "term edge person"]) -> Array:
    """The slopes times the terms, as one product of a vector and a matrix."""
    return (slopes @ jax.lax.collapse(terms, 1)).reshape(terms.shape[1:])


def _within(cumulative: Float[Array, " period"], edges: Array, until: Array) -> Stretches:
    """The part of each stretch's cumulative hazard that comes before it reaches each person's value."""
    at_edges = cumulative[edges][:, None]
    part, whole = until - at_edges[:-1], jnp.diff(at_edges, axis=0)
    return jnp.where(part < whole, jnp.where(part > 0, part, 0), whole)


def _indication(courses: Courses, sketch: Sketch) -> tuple[Stretches, Array]:
    """The cumulative hazard of indication in each stretch, and that in the period of treatment."""
    (level, slopes), rho = courses.parameters.indication, courses.parameters.rho
    offset = _predictor(slopes, sketch.indication)
    # The nodes' own gradient must count. Without it no step of NUTS would conserve the energy.
    low, high = offset.min() - 0.1, offset.max() + 0.1
    middle, half = (high + low) / 2, (high - low) / 2
    trend = jnp.zeros(len(sketch.between), level.dtype) if courses.trend is None else courses.trend
    eta = (level + middle + trend[sketch.visited])[:, None] + half * _NODES.astype(np.float32)
    log_hazards, place = _log_hazards(sketch.steady, rho, eta), (offset - middle) / half
    hazards = jnp.exp(log_hazards)

    by_stretch = jnp.diff(sketch.before[sketch.edges], axis=0) @ hazards
    whole = jnp.exp(
        _polynomial(jnp.matmul(_TO_POLYNOMIAL, jnp.log(by_stretch).T)[..., None], place[:-1])
    )
    typical = sketch.before @ hazards[:, len(_NODES) // 2]
    lengths = jnp.diff(typical[sketch.edges])[:, None] + 1e-6 * typical[-1]
    share = _within(typical, sketch.edges, typical[sketch.reach]) / lengths
    by_period = sketch.between @ (log_hazards @ _TO_POLYNOMIAL.T)
    return whole * share, jnp.exp(_polynomial(by_period[sketch.reach].T, place[-1]))


def _survival(
    outcome: Outcome, mortality: Mortality, sketch: Sketch
) -> tuple[Array, Array, Stretches]:
    """The log-likelihood of survival if never indicated; what treatment adds to that; and the ratio
    that indication in each stretch gives to the likelihood, without treatment."""
    hazard, table, edges = outcome.hazard, mortality.cumulative, sketch.edges
    eta = hazard.level - jnp.log(hazard.shape) + _predictor(hazard.slopes, sketch.hazard)
    change = _predictor(outcome.after, sketch.after) if len(sketch.after) else jnp.zeros_like(eta)
    risk = jnp.exp(eta[:-1])
    exposure = _within(table, edges, mortality.cumulative_at(sketch.log_exit, sketch.exit_cell))
    at_exit = eta[-1] + mortality.log_hazard(sketch.log_exit, sketch.exit_cell)
    never = sketch.died * at_exit - (risk * exposure).sum(axis=0)

    before = risk * (exposure - _within(table, edges, sketch.treated * table[sketch.reach]))
    after = before * jnp.exp(change[:-1]) if len(sketch.after) else before
    added, later = mortality.lasting * after - before, np.tri(len(risk), k=-1, dtype=np.float32).T
    excess = later @ added + added * (1 + 1 / sketch.length) / 2
    raised, at_death = mortality.lasting * after, mortality.lasting
    if (decay := mortality.decay) is not None:
        kept, mean = jnp.exp(-decay), mean_discount(decay, sketch.length)
        discount = mean * jnp.exp(-decay * sketch.lag)
        gaps = jnp.maximum(edges[:-1] - edges[1:, None], 0).astype(decay.dtype)
        onwards = kept * mean * ((later * jnp.exp(-decay * gaps)) @ (mean * after))
        own = after * (1 - kept * mean) / (sketch.length * -jnp.expm1(-decay))
        excess += mortality.passing * (own + onwards)
        raised += mortality.passing * discount * after
        at_death += mortality.passing * discount
    lag = jnp.maximum(sketch.exit_period - sketch.reach, 0).astype(risk.dtype)
    log_ratio = jnp.log(mortality.ratio(lag)) + change[-1] + outcome.tau
    treated = sketch.died * log_ratio - (jnp.exp(outcome.tau) * raised - before).sum(axis=0)
    at_death = jnp.where(sketch.died, at_death * jnp.exp(change[-1]), 1)
    return never, treated, jnp.exp(-excess) * at_death


def rough_log_likelihoods(courses: Courses, sketch: Sketch) -> Float[Array, " person"]:
    """About the log-likelihood of each person in the sketch."""
    courses = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), courses)
    parameters, mortality = courses.parameters, courses.mortality
    hazards, at_treatment = _indication(courses, sketch)
    logit = parameters.assignment.level + _predictor(
        parameters.assignment.slopes, sketch.assignment
    )
    so_far = np.tri(len(hazards) + 1, len(hazards), -1, dtype=np.float32) @ hazards
    not_yet = jnp.exp(-so_far)
    passed_over = (not_yet[:-1] - not_yet[1:]) * jax.nn.sigmoid(-logit[:-1])
    chance = -jnp.expm1(-at_treatment) * jax.nn.sigmoid(logit[-1])
    everyone: Array | float = 0.0
    treated = -so_far[-1]
    if parameters.outcome is not None and mortality is not None:
        everyone, survival, ratio = _survival(parameters.outcome, mortality, sketch)
        treated, passed_over = treated + survival, passed_over * ratio
    chance = jnp.where(sketch.treated, chance, not_yet[-1] + passed_over.sum(axis=0))
    return everyone + jnp.log(chance + _LEAST) + jnp.where(sketch.treated, treated, 0)
