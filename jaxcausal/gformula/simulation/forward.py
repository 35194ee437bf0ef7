"""The g-formula, as one pass of pseudo-persons through the waves, for one posterior draw.

Let L_t be a wave's covariates, A_t the natural value of its treatment, d_t the value that a regime g
gives instead, Y_t its outcome, and H_t all that was recorded before the wave, with d in place of A. With
s_t(H_t) the probability of reaching wave t alive and free of the event from the wave before,

    ψ_g(t)             = E_g[ s_1(H_1) ⋯ s_t(H_t) ]
    E_g[Y_t | alive]   = E_g[ s_1(H_1) ⋯ s_t(H_t) · E(Y_t | H_t, L_t, d_t) ] / ψ_g(t)

where E_g draws all up to time zero from the population, and then each L_t, A_t and Y_t from its conditional
model given what precedes it (Robins 1986; Josefsson, Karalija and Daniels, equation 2).

The pass runs a *program*: a list of steps, each of which is one node under one regime. The natural
course comes first. In a whole history, every other regime then starts at its first intervention, the
latest first, and overwrites the history from there on; what came before is shared. A summary cannot be
wound back, so there each starts afresh. A node's noise is the same under every regime. One compiled loop
serves every step, so that its size does not grow with the waves or regimes.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcausal.gformula.simulation.competition import compete
from jaxcausal.gformula.simulation.natural import Natural, natural_value
from jaxcausal.gformula.simulation.protocol import Progress
from jaxcausal.gformula.simulation.rules import pick_quantile
from jaxcausal.gformula.simulation.steps import (
    Attendance,
    Draws,
    Population,
    Program,
    Simulator,
    Step,
    Totals,
)
from jaxcausal.learners.protocol import Predictors
from jaxcausal.runtime.arrays import at, put
from jaxcausal.runtime.compilation import product
from jaxcausal.runtime.control import repeat, repeat_up_to
from jaxcausal.sampling.variates import open_uniform, to_unit_interval

UNUSUAL_PROBABILITY = 0.001
_MEANS, _SUPPORT = 6, 5


class Block(NamedTuple):
    """A block of pseudo-persons as they start, with all the noise of their lives.

    Attributes:
        given: The values that are taken as observed.
        member: Each one's weight in their group's sums, and 0 in the others'.
        noise: Uniform noise for each use that the program has for it.
        shared_noise: The same, for what is drawn once for everyone.
        dropout_shift: What each wave adds to an outcome that would be missing.
    """

    given: Float[Array, "given person"]
    member: Float[Array, "group person"]
    noise: Float[Array, "dimension person"]
    shared_noise: Float[Array, " dimension"]
    dropout_shift: Float[Array, " wave"]


class Trajectories(NamedTuple):
    """The pseudo-persons under the latest regime.

    Attributes:
        history: Everything recorded so far, as the models see it.
        values: Each node's value, if a regime or the caller needs them; otherwise empty.
        alive: The probability of having passed each cause at each time point.
        present: Whether each attends, in a row for each model of that.
        natural: The natural values, if they are asked for; otherwise empty.
        ranks: For each given value that responds, the noise that gives it under the natural course,
            and what that noise gives, to the last digit. It is empty if none responds.
        limited: The first node whose natural value reached its limits, or infinity.
        progress: Where each stands in each treatment's protocol, if any regime has one.
    """

    history: Predictors
    values: Float[Array, "node person"]
    alive: Float[Array, "stage person"]
    present: Float[Array, "presence person"]
    natural: Float[Array, "node person"]
    ranks: Float[Array, "given 2 person"]
    limited: Float[Array, " person"]
    progress: Progress | None


class Status(NamedTuple):
    """At one step: the probabilities of being alive and of having just had the event, and presence."""

    alive: Float[Array, " person"]
    failed: Float[Array, " person"]
    present: Float[Array, " person"]


def forward_pass(
    simulator: Simulator,
    program: Program,
    population: Population,
    draws: Draws,
    key: PRNGKeyArray,
    number: Int[Array, ""],
    *,
    keep_natural: bool = False,
) -> tuple[Totals, Trajectories]:
    """Move one block of pseudo-persons through every step of a program, under one posterior draw.

    Args:
        simulator: The conditional models, and any functions that the regimes call.
        program: The steps, and the regimes as arrays.
        population: The first wave's rows.
        draws: One posterior draw of every model.
        key: That draw's own key, which fixes its Bayesian bootstrap of the population.
        number: The block's number. Blocks are independent given the draw, and each is unbiased.
        keep_natural: Whether to keep every node's value, and its natural value.

    Returns:
        The totals of each step and group, and the trajectories under the last regime.

    Example:
        run = jax.jit(jc.gformula.forward_pass, static_argnums=0)
        totals, trajectories = run(*inputs.arguments, 0)
    """
    block = start_block(program, population, draws, key, number)

    def advance(index: Array, carry: tuple[Trajectories, Array]) -> tuple[Trajectories, Array]:
        (people, totals), step = carry, at(program.steps, index)
        people = people._replace(history=arrive(program, step, people.history))
        natural, people = draw(simulator, program, draws, block, step, people)
        alive, failed = survive(simulator, step, people, natural)
        present, natural = attend(block, step, people, natural)
        value, support, people = intervene(simulator, program, block, step, people, natural, alive)
        people, means = record(
            program, block, step, people, natural, value, Status(alive, failed, present)
        )
        return people, put(totals, jnp.concatenate([means, support]), index)

    people = before_the_first_wave(simulator, program, block, keep_natural)
    totals = jnp.zeros(
        (len(program.steps.wave), len(Totals._fields), len(block.member)), block.noise.dtype
    )
    people, totals = repeat(program.length, advance, (people, totals))
    return Totals(*jnp.moveaxis(totals, 1, 0)), people


def arrive(program: Program, step: Step, history: Predictors) -> Predictors:
    """The history as the step's models see it. A summary is cleared at the first node, and has a clock."""
    if (blank := program.blank) is None:
        return history

    def clear(_: Array, history: Predictors) -> Predictors:
        return jax.tree.map(lambda own, old: jnp.broadcast_to(own, old.shape), blank, history)

    return step.place.begin(repeat_up_to(1, jnp.int32(step.node == 0), clear, history))


def draw(
    simulator: Simulator,
    program: Program,
    draws: Draws,
    block: Block,
    step: Step,
    people: Trajectories,
) -> tuple[Natural, Trajectories]:
    """The node's natural value: drawn from its model given the history, unless it is given.

    A given value that follows a treatment keeps its quantile, and so changes only if its distribution does.
    Where a known rule holds, that gives the value.
    """
    source = step.source
    given, uniform = at(block.given, jnp.maximum(source.given, 0)), at(block.noise, source.noise)
    keeps = (source.given >= 0) & ~jnp.isnan(given)
    if simulator.ranks:
        rank, before = kept = at(people.ranks, jnp.maximum(source.given, 0))
        uniform = jnp.where(source.responds, rank, uniform)
    if program.known is None:
        drawn = natural_value(simulator, program, draws, step, people.history, uniform, given)
    else:
        known = program.known(people.values, step.node)
        ruled = ~jnp.isnan(known)
        measured, keeps = jnp.where(ruled, jnp.nan, given), keeps & ~ruled
        drawn = natural_value(simulator, program, draws, step, people.history, uniform, measured)
        value, mean = (
            jnp.where(ruled, known, drawn.value),
            jnp.where(ruled, known - step.origin, drawn.mean),
        )
        drawn = drawn._replace(value=value, mean=mean, ruled=ruled)
    if simulator.ranks:
        keeps &= ~source.responds | (drawn.value == before)
        kept = jnp.where(source.ranks, jnp.stack([drawn.rank, drawn.value]), kept)
        people = people._replace(ranks=put(people.ranks, kept, jnp.maximum(source.given, 0)))
    return drawn._replace(value=jnp.where(keeps, given, drawn.value)), people


def survive(
    simulator: Simulator, step: Step, people: Trajectories, natural: Natural
) -> tuple[Float[Array, " person"], Float[Array, " person"]]:
    """The probabilities of being alive after the step, and of failing in it. Nobody's fate is drawn."""
    stage, fatal, event = step.survival
    before = at(people.alive, stage - fatal)
    passing = jnp.where(fatal, natural.mean, 1)

    def in_turn() -> tuple[Array, Array]:
        return before * passing, before * (1 - passing)

    def in_competition() -> tuple[Array, Array]:
        entering = at(people.alive, jnp.maximum(stage - 2, 0))
        spared = before / jnp.maximum(entering, 1e-30)
        both = jnp.stack([spared, passing])
        competing, failing = compete(both, simulator.hazards, direct=simulator.direct)
        return entering * jnp.maximum(1 - competing - failing, 0), entering * failing

    competes = any(simulator.hazards) or simulator.direct
    return jax.lax.cond(event, in_competition, in_turn) if competes else in_turn()


def presence(
    rows: Attendance, present: Float[Array, "presence person"], answer: Float[Array, " person"]
) -> Float[Array, " person"]:
    """Who is present after a step, given its model's answers; or their chance of it, given the chances."""
    came, comes = at(present, rows.came), at(present, rows.comes)
    return jnp.where(
        rows.returning, comes + (1 - came) * answer, comes * jnp.where(rows.modelled, answer, 1)
    )


def attend(
    block: Block, step: Step, people: Trajectories, natural: Natural
) -> tuple[Float[Array, " person"], Natural]:
    """Who is present after the step, and the natural value, shifted if it is a missing outcome."""
    rows = step.attendance
    present = presence(rows, people.present, natural.value)
    shift = jnp.where(rows.outcome, block.dropout_shift[step.wave] * (1 - present), 0)
    return present, natural._replace(value=natural.value + shift, mean=natural.mean + shift)


def regime_of(
    simulator: Simulator,
    program: Program,
    step: Step,
    values: Float[Array, "node person"],
    shared_noise: Float[Array, " dimension"],
) -> Callable[[Array, Array, Array, Progress | None], tuple[Array, Progress | None]]:
    """The step's regime, for people with these values of the earlier nodes.

    It takes the natural value, its conditional mean, uniform noise and any progress through a protocol,
    and returns the value given and the progress after it.
    """
    action, protocols = step.intervention, program.protocols
    by_protocol = protocols.prepare(action.rule, step.node, values) if protocols else None

    def give(
        natural: Array, mean: Array, uniform: Array, progress: Progress | None
    ) -> tuple[Array, Progress | None]:
        def by_rule(value: Array, reads: Array, uniform: Array) -> Array:
            rule = at(program.rules, action.rule)
            uniform = jnp.where(rule.per_draw, shared_noise[action.noise], uniform)
            return rule(
                value, step.wave, uniform, jnp.where(step.source.binaries == 0, value, mean)
            )

        reads = values[action.reads] if simulator.functions else natural[:0]
        branches: list[Callable[..., Array]] = [by_rule, *simulator.functions]
        value = jax.lax.switch(action.function, branches, natural, reads, uniform)
        return by_protocol(value, progress) if by_protocol and progress else (value, progress)

    return give


def intervene(
    simulator: Simulator,
    program: Program,
    block: Block,
    step: Step,
    people: Trajectories,
    natural: Natural,
    alive: Float[Array, " person"],
) -> tuple[Float[Array, " person"], Float[Array, "measure group"], Trajectories]:
    """The value that the regime gives, the totals of how far it strays from the data, and any progress."""
    action = step.intervention
    give = regime_of(simulator, program, step, people.values, block.shared_noise)

    def act() -> tuple[Array, Array, Progress | None]:
        noise = at(block.noise, action.noise)
        value, progress = give(natural.value, natural.mean, noise, people.progress)
        support = _support(program, step, people.history, natural, value)
        return value, product(alive * support, block.member.T), progress

    def leave() -> tuple[Array, Array, Progress | None]:
        return natural.value, jnp.zeros((_SUPPORT, len(block.member)), alive.dtype), people.progress

    value, support, progress = jax.lax.cond(action.rule > 0, act, leave)
    return value, support, people._replace(progress=progress)


def record(
    program: Program,
    block: Block,
    step: Step,
    people: Trajectories,
    natural: Natural,
    value: Float[Array, " person"],
    status: Status,
) -> tuple[Trajectories, Float[Array, "measure group"]]:
    """Write the value into the history, and sum the node's conditional mean over the survivors."""
    reached = (natural.value <= step.limits[0]) | (natural.value >= step.limits[1])
    # What another regime left at this node or later is not of this life.
    limited = jnp.where(
        people.limited < step.node, people.limited, jnp.where(reached, step.node, jnp.inf)
    )

    def sums() -> Array:
        mean = jnp.where(step.source.given >= 0, natural.value - step.origin, natural.mean)
        attending = status.alive * status.present
        terms = [status.alive, status.alive * mean, attending, attending * mean, status.failed]
        terms.append(status.alive * (limited <= step.node))
        return product(jnp.stack(terms), block.member.T)

    means = jax.lax.cond(
        step.reported, sums, lambda: jnp.zeros((_MEANS, len(block.member)), value.dtype)
    )
    widest = len(step.intervention.seen)

    def keep(kept: Array, own: Array) -> Array:
        return put(kept, own, step.node) if len(kept) else kept

    people = Trajectories(
        history=step.place.write(program.encoding, people.history, value, widest=widest),
        values=keep(people.values, value),
        alive=put(people.alive, status.alive, step.survival.stage),
        present=put(people.present, status.present, step.attendance.written),
        natural=keep(people.natural, natural.value),
        ranks=people.ranks,
        limited=limited,
        progress=people.progress,
    )
    return people, means


def start_block(
    program: Program,
    population: Population,
    draws: Draws,
    key: PRNGKeyArray,
    number: Int[Array, ""],
) -> Block:
    """Shift the Sobol points at random, and give each pseudo-person a row of the population."""
    bootstrap_key, shared_key, block_key = jax.random.split(key, 3)
    dimensions, waves = len(population.points), program.rules.active.shape[1]
    shift = jax.random.bits(jax.random.fold_in(block_key, number), (dimensions, 1), jnp.uint32)
    noise = to_unit_interval(population.points ^ shift)
    shared, dropout = jnp.split(open_uniform(shared_key, (dimensions + waves,)), [dimensions])

    given, mass = _first_wave(bootstrap_key, population, draws.imputed, noise[0])
    member = (population.group == jnp.arange(len(mass))[:, None]).astype(noise.dtype)
    member *= (mass / member.sum(axis=1))[:, None]
    return Block(given, member, noise, shared, pick_quantile(program.dropout_shift, dropout))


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


def before_the_first_wave(
    simulator: Simulator, program: Program, block: Block, keep_natural: bool
) -> Trajectories:
    """Everyone alive and present, with nothing recorded."""
    columns, waves = len(program.encoding.centre), len(block.dropout_shift)

    def rows(count: int, value: float) -> Array:
        return jnp.full((count, block.noise.shape[1]), value, block.noise.dtype)

    history, protocols = Predictors(*[rows(columns, 0)] * 3), program.protocols
    reads_values = any((keep_natural, simulator.functions, protocols, program.known))
    return Trajectories(
        history,
        rows(simulator.nodes * reads_values, 0),
        rows(1 + simulator.stages, 1),
        rows(3 * waves, 1),
        rows(simulator.nodes * keep_natural, 0),
        jnp.stack([0 * block.given] * 2, axis=1)[: len(block.given) * simulator.ranks],
        rows(1, jnp.inf)[0],
        protocols.at_first(block.noise.shape[1]) if protocols else None,
    )


def _support(program: Program, step: Step, x: Predictors, natural: Natural, value: Array) -> Array:
    """The last five of the `Totals`, for each pseudo-person."""
    data = step.intervention
    discrete, level = data.seen.any(), value.astype(jnp.int32)
    unseen = ~data.seen[level] | (step.place.absorbed(program.encoding, x) & (level == 0))
    outside = jnp.where(discrete, unseen, (value < data.low) | (value > data.high))
    outside = outside if natural.ruled is None else outside | natural.ruled
    standard = step.place.standardise(program.encoding, value)
    distance = jnp.abs(standard - natural.centre) / natural.spread
    chance = jnp.where(level > 0, natural.mean, 1 - natural.mean)
    unlikely = discrete & (step.source.binaries == 1) & (chance < UNUSUAL_PROBABILITY)
    invalid = ~jnp.isfinite(value) | (step.place.logged & (value <= 0))
    unusual = unlikely | (standard < natural.usual[0] - 1e-5) | (standard > natural.usual[1] + 1e-5)
    measures = jnp.stack(
        [jnp.ones_like(value), outside, unusual, jnp.nan_to_num(distance), invalid]
    )
    return jnp.where((value != natural.value) & jnp.isfinite(natural.value), measures, 0)
