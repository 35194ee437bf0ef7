"""A node's natural value, given the simulated history. Each is one uniform, through a quantile function."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float, PyTree

from jaxcausal.gformula.model.mixed import Mixed, binary_chances
from jaxcausal.gformula.simulation.steps import Draws, Program, Simulator, Step
from jaxcausal.learners.conditional import unstandardise
from jaxcausal.learners.protocol import Predictors
from jaxcausal.runtime.arrays import at, clamp

UNUSUAL_DISTANCE = 3.29
_BITS = 23

type People = Float[Array, " person"]


class Natural(NamedTuple):
    """A node's natural value and its conditional mean.

    Attributes:
        centre, spread: Its mean and standard deviation, standardised.
        usual: The interval that holds all but one in a thousand, standardised.
        rank: The uniform noise that gave the value.
        ruled: Whether a known rule gave it instead.
    """

    value: People
    mean: People
    centre: People
    spread: People
    usual: Float[Array, "2 person"]
    rank: People
    ruled: Bool[Array, " person"] | None = None


class _Law(NamedTuple):
    """A node's quantile function, and the rest of its `Natural` given the noise and the value."""

    quantile: Callable[[People], People]
    moments: Callable[[People, People], tuple[People, People, People, Array]]


def natural_value(
    simulator: Simulator,
    program: Program,
    draws: Draws,
    step: Step,
    x: Predictors,
    uniform: People,
    measured: People,
) -> Natural:
    """Draw from the node's models. If the step ranks, the noise is one that gives the `measured` value."""
    source = step.source
    equations = source.first_binary + jnp.arange(simulator.slots, dtype=jnp.int32)
    chances = binary_chances(
        simulator.models, draws.models, source.binary_model, equations, source.binaries, x
    )

    def draw_from(make_law: Callable[[], _Law]) -> Natural:
        law, noise = make_law(), uniform
        if simulator.ranks:
            noise = jax.lax.cond(
                source.ranks, partial(_rank, law, measured, uniform), lambda: uniform
            )
        value = law.quantile(noise)
        return Natural(clamp(value, *step.limits), *law.moments(uniform, value), noise)

    numeric: dict[str, Callable[..., _Law]] = {
        "gaussian": _continuous,
        "shaped": partial(_shaped, chances),
    }
    laws = [partial(_discrete, chances, program, step, x)] + [
        partial(numeric[form], model, stack, program, step, x)
        for (model, form), stack in zip(simulator.models, draws.models, strict=True)
        if form != "probit"
    ]
    return jax.lax.switch(source.law, [partial(draw_from, law) for law in laws])


def _rank(law: _Law, measured: People, uniform: People) -> People:
    """Noise that is uniform over all that gives the measured value, by bisection. NaN keeps `uniform`."""

    def last_noise(reaches: Callable[[People], Array]) -> People:
        def halve(bit: Array, noise: People) -> People:
            higher = noise + jnp.exp2(-1 - bit.astype(noise.dtype))
            return jnp.where(reaches(law.quantile(higher)), higher, noise)

        return jax.lax.fori_loop(0, _BITS, halve, jnp.zeros_like(uniform))

    start, stop = last_noise(lambda v: v < measured), last_noise(lambda v: v <= measured)
    noise = jnp.clip(start + uniform * (stop - start), 2.0**-_BITS, 1 - 2.0**-_BITS)
    return jnp.where(jnp.isnan(measured), uniform, noise)


def _discrete(
    chances: Float[Array, "slot person"], program: Program, step: Step, x: Predictors
) -> _Law:
    """Each model says whether the value passes one more level. With no model, the value is 0."""
    absorbed = step.place.absorbed(program.encoding, x)
    beyond = [jnp.where(absorbed, 1, chances[0])]
    for chance in chances[1:]:
        beyond.append(beyond[-1] * chance)

    def quantile(uniform: People) -> People:
        return sum((uniform > 1 - own for own in beyond), jnp.zeros_like(uniform))

    def moments(uniform: People, value: People) -> tuple:
        zero = jnp.zeros_like(value)
        return sum(beyond), zero, zero + jnp.inf, jnp.stack([zero - jnp.inf, zero + jnp.inf])

    return _Law(quantile, moments)


def _continuous(model: Any, draws: PyTree, program: Program, step: Step, x: Predictors) -> _Law:
    """One model gives the value, or its logarithm."""
    conditional = model.conditional(at(draws, step.source.equation), x)
    centre, scale = at(program.encoding[:2], step.place.column)

    def quantile(uniform: People) -> People:
        value = unstandardise(conditional, conditional.sample(uniform), centre, scale)
        return jax.lax.cond(step.place.logged, jnp.exp, step.possible.nearest, value)

    def moments(uniform: People, value: People) -> tuple:
        def logged() -> People:
            log_mean = conditional.rescaled(centre, scale).log_mean_exp(jnp.log(value))
            return jnp.exp(log_mean) - step.origin

        mean = jax.lax.cond(
            step.place.logged, logged, lambda: centre - step.origin + scale * conditional.mean
        )
        spread = jnp.broadcast_to(conditional.scale, value.shape)
        usual = jnp.stack([conditional.mean + way * UNUSUAL_DISTANCE * spread for way in (-1, 1)])
        return mean, conditional.mean, spread, usual

    return _Law(quantile, moments)


def _shaped(
    chances: Array, model: Any, draws: PyTree, program: Program, step: Step, x: Predictors
) -> _Law:
    """Binary models give the atoms, and a learned shape the other values."""
    centre, scale = at(program.encoding[:2], step.place.column)
    rest = model.conditional(at(draws, step.source.equation), x).rescaled(centre, scale)
    mixed = Mixed.of(step.possible, x, chances, rest)

    def moments(uniform: People, value: People) -> tuple:
        def mean_and_spread() -> tuple[People, People]:
            weight, points = mixed.points(uniform)
            mean = jnp.sum(weight * (points - centre), axis=0)
            return mean, jnp.sqrt(jnp.sum(weight * (points - centre - mean) ** 2, axis=0))

        def usual() -> Array:
            tails = ndtr(UNUSUAL_DISTANCE * jnp.array([[-1], [1]], value.dtype))
            return (jax.lax.map(mixed.quantile, tails + 0 * value) - centre) / scale

        mean, spread = jax.lax.cond(step.reported, mean_and_spread, lambda: (value, value))
        ends = jax.lax.cond(step.intervention.rule > 0, usual, lambda: jnp.stack([value, value]))
        return centre - step.origin + mean, mean / scale, spread / scale, ends

    return _Law(mixed.quantile, moments)
