"""Moving pseudo-persons through the waves, for one posterior draw.

The simulation runs a *program*: a list of steps, each of which draws one node under one regime and
writes it into the history. The natural course comes first. Every other regime then starts at its
first intervention, the latest first, and overwrites the history from there on; what came before is
shared. A node's noise is the same under every regime.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.gformula.rules import pick_quantile
from jaxcausal.gformula.steps import NO_MODEL, Code, Draws, Population, Program, Step, Totals
from jaxcausal.learners.families import Gaussian
from jaxcausal.learners.protocol import Model, Predictors, unstandardise
from jaxcausal.sampling.runtime import at, product, put
from jaxcausal.sampling.variates import open_uniform, to_unit_interval

UNUSUAL_DISTANCE = 3.29
UNUSUAL_PROBABILITY = 0.001


class Drawn(NamedTuple):
    """A node's natural value, its conditional mean, and where it usually lies when standardised."""

    value: Float[Array, " person"]
    mean: Float[Array, " person"]
    centre: Float[Array, " person"]
    spread: Float[Array, " person"]


class Lives(NamedTuple):
    """The pseudo-persons under the latest regime. `natural` is empty unless it is asked for."""

    x: Predictors
    alive: Float[Array, "stage person"]
    attending: Float[Array, "wave person"]
    natural: Float[Array, "column person"]


def bootstrap(
    key: PRNGKeyArray, population: Population, uniform: Float[Array, " person"]
) -> tuple[Int[Array, " person"], Float[Array, " group"]]:
    """Each pseudo-person's row under one Bayesian bootstrap, and the weight of each group."""
    weight = -population.weight * jnp.log(open_uniform(key, population.weight.shape))
    total = jnp.cumsum(jnp.concatenate([jnp.zeros_like(weight[:1]), weight])) / weight.sum()
    start, stop = population.bounds[population.group], population.bounds[population.group + 1]
    target = total[start] + uniform * (total[stop] - total[start])
    row = jnp.clip(jnp.searchsorted(total, target) - 1, start, stop - 1)
    return row, jnp.diff(total[population.bounds])


def _first_wave(
    key: PRNGKeyArray, population: Population, imputed: Float[Array, " gap"], uniform: Array
) -> tuple[Float[Array, "given person"], Float[Array, " group"]]:
    """Each pseudo-person's given values, with this draw's imputations, and the weight of each group."""
    imputed = jnp.append(imputed, 0)
    belongs = (population.group_gap < 0) | (imputed[population.group_gap] == population.level)
    row, mass = bootstrap(key, population._replace(weight=population.weight * belongs), uniform)
    given, gap = (
        a.at[:, row].get(mode="promise_in_bounds") for a in (population.given, population.gap)
    )
    return given if len(imputed) == 1 else jnp.where(gap < 0, given, imputed[gap]), mass


def _draw_nothing(step: Step, x: Predictors, uniform: Array) -> Drawn:
    zero = jnp.zeros_like(uniform)
    return Drawn(zero, zero, zero, zero + jnp.inf)


def _draw_continuous(
    model: Any, draws: PyTree, program: Program, step: Step, x: Predictors, uniform: Array
) -> Drawn:
    conditional = model.conditional(at(draws, step.first), x)
    centre, scale = at(program.encoding[:2], step.place.column)
    value = unstandardise(conditional, conditional.sample(uniform), centre, scale)

    def logged() -> tuple[Array, Array]:
        # Only a normal's exponential has a known mean. For others, the draw stands in for it.
        log_mean = value
        if isinstance(conditional, Gaussian):
            log_mean = centre + scale * conditional.mean + (scale * conditional.scale) ** 2 / 2
        return jnp.exp(value), jnp.exp(log_mean) - step.origin

    value, mean = jax.lax.cond(
        step.place.logged, logged, lambda: (value, centre - step.origin + scale * conditional.mean)
    )
    return Drawn(value, mean, conditional.mean, jnp.broadcast_to(conditional.scale, value.shape))


def _draw_discrete(
    model: Model, draws: PyTree, program: Program, step: Step, x: Predictors, uniform: Array
) -> Drawn:
    absorbed = step.place.absorbed(program.encoding, x)

    def pass_level(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        beyond, level, mean = carry
        beyond *= jnp.where(absorbed, 1, model.conditional(at(draws, k), x).mean)
        return beyond, level + (uniform > 1 - beyond), mean + beyond

    zero, stop = jnp.zeros_like(uniform), step.first + step.equations
    _, level, mean = jax.lax.fori_loop(step.first, stop, pass_level, (zero + 1, zero, zero))
    return Drawn(level, mean, zero, zero + jnp.inf)


def _support(program: Program, step: Step, x: Predictors, drawn: Drawn, value: Array) -> Array:
    """The last five of the `Totals`, for each pseudo-person."""
    discrete, level = step.seen.any(), value.astype(jnp.int32)
    unseen = ~step.seen[level] | (step.place.absorbed(program.encoding, x) & (level == 0))
    outside = jnp.where(discrete, unseen, (value < step.low) | (value > step.high))
    distance = (
        jnp.abs(step.place.standardise(program.encoding, value) - drawn.centre) / drawn.spread
    )
    chance = jnp.where(level > 0, drawn.mean, 1 - drawn.mean)
    unlikely = discrete & (step.equations == 1) & (chance < UNUSUAL_PROBABILITY)
    invalid = ~jnp.isfinite(value) | (step.place.logged & (value <= 0))
    unusual = unlikely | (distance > UNUSUAL_DISTANCE)
    measures = jnp.stack(
        [jnp.ones_like(value), outside, unusual, jnp.nan_to_num(distance), invalid]
    )
    return jnp.where((value != drawn.value) & jnp.isfinite(drawn.value), measures, 0)


def simulate_block(
    code: Code,
    program: Program,
    population: Population,
    draws: Draws,
    key: PRNGKeyArray,
    block: Int[Array, ""],
    *,
    keep_natural: bool = False,
) -> tuple[Totals, Lives]:
    """Every step's totals for one block of pseudo-persons. `key` is the posterior draw's own.

    Each block shifts the Sobol points at random, so blocks are independent and each is unbiased.
    """
    bootstrap_key, shared_key, block_key = jax.random.split(key, 3)
    dimensions, people = population.points.shape
    waves, groups = program.rules.active.shape[1], len(population.bounds) - 1
    shift = jax.random.bits(jax.random.fold_in(block_key, block), (dimensions, 1), jnp.uint32)
    noise = to_unit_interval(population.points ^ shift)
    shared_noise, dropout_noise = jnp.split(
        open_uniform(shared_key, (dimensions + waves,)), [dimensions]
    )
    dropout_shift = pick_quantile(program.dropout_shift, dropout_noise)

    given, mass = _first_wave(bootstrap_key, population, draws.imputed, noise[0])
    member = (population.group == jnp.arange(groups)[:, None]).astype(noise.dtype)
    member *= (mass / member.sum(axis=1))[:, None]

    sources = [_draw_nothing] + [
        partial(_draw_continuous if family == "gaussian" else _draw_discrete, model, stack, program)
        for (model, family), stack in zip(code.models, draws.models, strict=True)
    ]

    def run(index: Array, carry: tuple[Lives, Array]) -> tuple[Lives, Array]:
        lives, totals = carry
        step = at(program.steps, index)
        drawn = jax.lax.switch(step.source, sources, step, lives.x, at(noise, step.noise))
        natural = jnp.where(step.given >= 0, at(given, step.given), drawn.value)
        weight = at(lives.alive, step.stage - step.fatal) * jnp.where(step.fatal, drawn.mean, 1)
        attending = at(lives.attending, step.wave - (step.attendance | step.fatal))
        attending = jnp.where(
            step.returning,
            at(lives.attending, step.wave) + (1 - attending) * natural,
            attending * jnp.where(step.attendance, natural, 1),
        )
        dropped = jnp.where(step.outcome, dropout_shift[step.wave] * (1 - attending), 0)
        natural += dropped

        def intervene() -> tuple[Array, Array]:
            rule, own = at(program.rules, step.rule), at(noise, step.amount_noise)

            def by_rule(natural: Array, raw: Array, uniform: Array) -> Array:
                uniform = jnp.where(rule.per_draw, shared_noise[step.amount_noise], uniform)
                propensity = jnp.where(step.source == NO_MODEL, natural, drawn.mean)
                return rule(natural, step.wave, uniform, propensity)

            value = jax.lax.switch(
                step.function, [by_rule, *code.functions], natural, lives.x.raw, own
            )
            support = _support(program, step, lives.x, drawn._replace(value=natural), value)
            return value, product(weight * support, member.T)

        def report() -> Array:
            mean = jnp.where(step.given >= 0, natural - step.origin, drawn.mean + dropped)
            terms = jnp.stack([jnp.ones_like(mean), mean, attending, attending * mean])
            return product(weight * terms, member.T)

        nothing = jnp.zeros((len(Totals._fields), groups), noise.dtype)
        value, support = jax.lax.cond(step.rule > 0, intervene, lambda: (natural, nothing[4:]))
        sums = jnp.concatenate([jax.lax.cond(step.reported, report, lambda: nothing[:4]), support])
        lives = Lives(
            step.place.write(program.encoding, lives.x, value),
            put(lives.alive, weight, step.stage),
            put(lives.attending, attending, step.wave),
            put(lives.natural, natural, step.place.column) if keep_natural else lives.natural,
        )
        return lives, put(totals, sums, index)

    history = jnp.zeros((len(program.encoding.centre) + keep_natural, people), noise.dtype)
    ones = jnp.ones((2 * waves, people), noise.dtype)
    x = Predictors(*[history[: len(program.encoding.centre)]] * 3)
    lives = Lives(x, ones, ones[:waves], history if keep_natural else history[:0])
    totals = jnp.zeros((len(program.steps.wave), len(Totals._fields), groups), noise.dtype)
    lives, totals = jax.lax.fori_loop(jnp.int32(0), program.length, run, (lives, totals))
    return Totals(*jnp.moveaxis(totals, 1, 0)), lives
