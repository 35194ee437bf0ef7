"""Moving pseudo-persons through the waves, for one posterior draw.

The simulation runs a *program*: a list of steps, each of which draws one node under one regime and
writes it into the history. The natural course comes first. Every other regime then starts at its
first intervention, the latest first, and overwrites the history from there on; what came before is
shared. A node's noise is the same under every regime.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt

from jaxcausal.gformula.regimes import Rule
from jaxcausal.learners.encoding import RankMap
from jaxcausal.learners.protocol import Family, Model, Predictors
from jaxcausal.sampling.runtime import product
from jaxcausal.sampling.variates import open_uniform, to_unit_interval

type Models = tuple[tuple[Model, Family], ...]
"""The distinct kernels. Each has a stack of draws, one for every equation that it fits."""

GIVEN = 0


class Step(NamedTuple):
    """One node under one regime.

    Attributes:
        source: `GIVEN`, or one more than the position of its kernel among the `Models`.
        first, count: Its equations in that kernel's stack, or its row among the given values.
        column, width: The columns of the history that it fills.
        noise: Its dimension of the noise.
        absorbed_by: The column that forces it to 1, or -1.
        regime: The rule that acts on it. The first is the natural course's, and changes nothing.
        origin: What its mean is measured from, to keep the sums accurate.
        low, high: The range of the values that were observed.
    """

    source: Int[Array, ""]
    first: Int[Array, ""]
    count: Int[Array, ""]
    column: Int[Array, ""]
    width: Int[Array, ""]
    noise: Int[Array, ""]
    wave: Int[Array, ""]
    survival: Bool[Array, ""]
    logged: Bool[Array, ""]
    absorbed_by: Int[Array, ""]
    regime: Int[Array, ""]
    origin: Float[Array, ""]
    low: Float[Array, ""]
    high: Float[Array, ""]


class Program(NamedTuple):
    """The steps, of which the first `length` are run, and the maps from values to predictors."""

    steps: Step
    length: Int[Array, ""]
    rules: Rule
    centre: Float[Array, " column"]
    scale: Float[Array, " column"]
    ranks: RankMap


class Population(NamedTuple):
    """The first wave's rows, sorted by group, and a block of pseudo-persons to stand for them.

    Attributes:
        given: The values that are taken as observed.
        bounds: Where each group's rows start, and where the last group's end.
        group: The group of each pseudo-person.
        points: Sobol points: a dimension for the first-wave row, one for each wave's amount of
            shift, then one for each node that is drawn.
    """

    given: Float[Array, "given row"]
    bounds: Int[Array, " bound"]
    group: Int[Array, " person"]
    points: UInt[Array, "dimension person"]


class Totals(NamedTuple):
    """Sums over a group's pseudo-persons, weighted by the probability of being alive.

    Attributes:
        alive: Of 1.
        mean: Of the node's conditional mean, less the step's origin.
        changed: Of whether the regime changed it.
        outside: Of whether the regime took it outside the observed range.
        invalid: Of whether the regime took a positive variable to 0 or below.
    """

    alive: Float[Array, "... group"]
    mean: Float[Array, "... group"]
    changed: Float[Array, "... group"]
    outside: Float[Array, "... group"]
    invalid: Float[Array, "... group"]


def _at(tree: PyTree, index: Array) -> PyTree:
    at = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda leaf: at(leaf, index), tree)


def _put(array: Array, row: Array, index: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def bootstrap(
    key: PRNGKeyArray, population: Population, uniform: Float[Array, " person"]
) -> tuple[Int[Array, " person"], Float[Array, " group"]]:
    """Each pseudo-person's row under one Bayesian bootstrap, and the weight of each group."""
    weight = -jnp.log(open_uniform(key, population.given.shape[1:]))
    total = jnp.cumsum(jnp.concatenate([jnp.zeros_like(weight[:1]), weight])) / weight.sum()
    start, stop = population.bounds[population.group], population.bounds[population.group + 1]
    target = total[start] + uniform * (total[stop] - total[start])
    row = jnp.clip(jnp.searchsorted(total, target) - 1, start, stop - 1)
    return row, jnp.diff(total[population.bounds])


def _draw_continuous(
    model: Model, draws: PyTree, program: Program, step: Step, x: Predictors, uniform: Array
) -> tuple[Array, Array]:
    conditional = model.conditional(_at(draws, step.first), x)
    centre, scale = program.centre[step.column], program.scale[step.column]
    value = centre + scale * conditional.sample(uniform)

    def logged() -> tuple[Array, Array]:
        return jnp.exp(value), conditional.expect(
            lambda y: jnp.exp(centre + scale * y)
        ) - step.origin

    return jax.lax.cond(
        step.logged, logged, lambda: (value, centre - step.origin + scale * conditional.mean)
    )


def _draw_discrete(
    model: Model, draws: PyTree, program: Program, step: Step, x: Predictors, uniform: Array
) -> tuple[Array, Array]:
    column = jnp.maximum(step.absorbed_by, 0)
    before = _at(x.values, column) * program.scale[column] + program.centre[column]
    absorbed = (step.absorbed_by >= 0) & (before > 0.5)

    def pass_level(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        beyond, level, mean = carry
        beyond *= jnp.where(absorbed, 1, model.conditional(_at(draws, k), x).mean)
        return beyond, level + (uniform > 1 - beyond), mean + beyond

    zero = jnp.zeros_like(uniform)
    return jax.lax.fori_loop(
        step.first, step.first + step.count, pass_level, (zero + 1, zero, zero)
    )[1:]


def _write(program: Program, step: Step, x: Predictors, value: Array) -> Predictors:
    working = jnp.where(step.logged, jnp.log(jnp.maximum(value, 1e-30)), value)

    def fill(k: Array, x: Predictors) -> Predictors:
        column = step.column + k
        raw = jnp.where(step.width > 1, working == k, working)
        standard = (raw - program.centre[column]) / program.scale[column]
        ranks = _at(program.ranks, column)(standard)
        return Predictors(_put(x.values, standard, column), _put(x.ranks, ranks, column))

    return jax.lax.fori_loop(jnp.int32(0), step.width, fill, x)


def simulate_block(
    models: Models,
    program: Program,
    population: Population,
    draws: tuple[PyTree, ...],
    key: PRNGKeyArray,
    block: Int[Array, ""],
) -> Totals:
    """The totals of every step for one block of pseudo-persons. `key` is the posterior draw's own.

    Each block shifts the Sobol points at random, so blocks are independent and each is unbiased.
    """
    bootstrap_key, amount_key, block_key = jax.random.split(key, 3)
    dimensions, people = population.points.shape
    waves, groups = program.rules.active.shape[1], len(population.bounds) - 1
    shift = jax.random.bits(jax.random.fold_in(block_key, block), (dimensions, 1), jnp.uint32)
    noise = to_unit_interval(population.points ^ shift)
    shared_noise = open_uniform(amount_key, (waves,))

    row, mass = bootstrap(bootstrap_key, population, noise[0])
    given = population.given[:, row]
    member = (population.group == jnp.arange(groups)[:, None]).astype(noise.dtype)
    member *= (mass / member.sum(axis=1))[:, None]

    def observed(step: Step, x: Predictors, uniform: Array) -> tuple[Array, Array]:
        value = _at(given, step.first)
        return value, value - step.origin

    sources = [observed] + [
        partial(_draw_continuous if family == "gaussian" else _draw_discrete, model, stack, program)
        for (model, family), stack in zip(models, draws, strict=True)
    ]

    def run(
        index: Array, carry: tuple[Predictors, Array, Array]
    ) -> tuple[Predictors, Array, Array]:
        x, alive, totals = carry
        step = _at(program.steps, index)
        natural, mean = jax.lax.switch(step.source, sources, step, x, _at(noise, step.noise))

        def intervene() -> Array:
            rule = _at(program.rules, step.regime)
            own = _at(noise, 1 + step.wave)
            return rule(natural, step.wave, jnp.where(rule.per_draw, shared_noise[step.wave], own))

        value = jax.lax.cond(step.regime > 0, intervene, lambda: natural)
        weight = _at(alive, step.wave - step.survival) * jnp.where(step.survival, mean, 1)
        changed = value != natural
        outside = changed & ((value < step.low) | (value > step.high))
        invalid = changed & step.logged & (value <= 0)
        terms = weight * jnp.stack([jnp.ones_like(mean), mean, changed, outside, invalid])
        sums = product(terms, member.T)
        return (
            _write(program, step, x, value),
            _put(alive, weight, step.wave),
            _put(totals, sums, index),
        )

    history = jnp.zeros((len(program.centre), people), noise.dtype)
    totals = jnp.zeros((len(program.steps.wave), len(Totals._fields), groups), noise.dtype)
    start = Predictors(history, history), jnp.ones((waves, people), noise.dtype), totals
    totals = jax.lax.fori_loop(jnp.int32(0), program.length, run, start)[2]
    return Totals(*jnp.moveaxis(totals, 1, 0))
