"""One posterior draw's corrected totals: a Bayesian-bootstrap mean of the efficient influence function.

Take any total R, such as being alive at some wave. Let M be its expectation under the regime, given a
person's observed life up to some node, and let W be their cumulative weight. Then

    φ = W·R + Σ (W⁻·M⁻ - W⁺·M⁺),

where the sum is over the nodes at which the weight changes, from W⁻ to W⁺. At a treatment, M⁻ gives the
regime's value in place of the one taken, and M⁺ keeps the one taken. Where people are lost, they are the
same. This is φ = V₁ + Σ (r₁ ⋯ r_t)(V_t+1 - Q_t) of Díaz, Williams, Hoffman and Schenck (2023), with its
terms regrouped, and its mean is the one-step posterior of Yiu, Fong, Holmes and Rousseau (2023).

Each M enters linearly, so a *pass* that simulates the rest of each life once gives it without bias. All
passes share their noise, and so most of it cancels. The first term alone gives the weighted estimate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcausal.gformula.correction.weights import Stages, shared_noise
from jaxcausal.gformula.simulation import forward
from jaxcausal.gformula.simulation.steps import Draws, Program, Simulator
from jaxcausal.learners.protocol import AnyArray
from jaxcausal.runtime.arrays import at, put
from jaxcausal.runtime.compilation import product
from jaxcausal.runtime.control import Fixed, repeat
from jaxcausal.sampling.variates import open_uniform

OBSERVE, INTERVENE, SIMULATE = range(3)
"""A step keeps the observed value; or takes it as the natural one, for the regime to act on; or draws it."""

NO_ROW = -1


class Move(NamedTuple):
    """One step of one pass.

    Attributes:
        regime, step, mode: Which step it is, and where its value comes from.
        slot: Its node's position among the reported ones, or their number if it does not count.
        cut: The node at which the pass's weight changes. Those at risk there count.
        plus, minus: The rows of weights whose difference the pass is multiplied by.
    """

    regime: Int[AnyArray, "*move"]
    step: Int[AnyArray, "*move"]
    mode: Int[AnyArray, "*move"]
    slot: Int[AnyArray, "*move"]
    cut: Int[AnyArray, "*move"]
    plus: Int[AnyArray, "*move"]
    minus: Int[AnyArray, "*move"]


class Passes(NamedTuple):
    """Every pass, end to end. The first `length` moves are made."""

    moves: Move
    length: Int[AnyArray, ""] | Fixed


class Sums(NamedTuple):
    """Each reported node's totals: of being alive, of its value less the origin, and of failing."""

    observed: Float[AnyArray, "*draw regime reported 3 group"]
    simulated: Float[AnyArray, "*draw regime reported 3 group"]


def one_step(simulator: Simulator, shared: tuple, item: tuple[Draws, Array, Array]) -> Sums:
    """The two parts of the mean of φ, with one antithetic pair of paths for each person."""
    (program, lives, stages, passes, key, pair), (draws, number, table) = shared, item
    key, values = jax.random.fold_in(key, number), lives.completed(draws.imputed)
    bootstrap_key, path_key = jax.random.split(jax.random.fold_in(key, 1))
    members = lives.members(draws.imputed) * -jnp.log(
        open_uniform(bootstrap_key, lives.weight.shape)
    )

    # Each row of weights is scaled to add up to 1 in each group.
    totals = product(table.reshape(-1, table.shape[-1]), members.T).reshape(*table.shape[:2], -1)
    scales = 1 / jnp.maximum(totals, 1e-30)

    def weights(regime: Array, row: Array) -> Float[Array, "group person"]:
        own, scale = at(at((table, scales), regime), jnp.maximum(row, 0))
        return members * own * (scale * (row != NO_ROW))[:, None]

    def observed(regime: Array, node: Array) -> Float[Array, "3 group"]:
        step = at(program.steps, stages.steps[0, node])
        value, at_risk = at((values, lives.at_risk), node)
        alive = at_risk * jnp.where(step.survival.fatal, value, 1)
        terms = jnp.stack([alive, alive * (value - step.origin), at_risk - alive])
        return product(terms, weights(regime, stages.own[node]).T)

    def simulated(noise: Float[Array, "dimension person"]) -> Array:
        unshifted = jnp.zeros(stages.waves, noise.dtype)
        block = forward.Block(values, members, noise, shared_noise(stages, key), unshifted)

        def advance(index: Array, carry: tuple[forward.Trajectories, Array]) -> tuple:
            (people, sums), move = carry, at(passes.moves, index)
            member = weights(move.regime, move.plus) - weights(move.regime, move.minus)
            own = block._replace(member=member * at(lives.at_risk, move.cut))
            people, found = _move(simulator, program, draws, own, stages, move, people)
            place = move.regime * (len(stages.reported) + 1) + move.slot
            return people, put(sums, at(sums, place) + found, place)

        people = forward.before_the_first_wave(simulator, program, block, keep_natural=False)
        sums = jnp.zeros((len(table) * (len(stages.reported) + 1), 3, len(members)), noise.dtype)
        sums = repeat(passes.length, advance, (people, sums))[1]
        return sums.reshape(len(table), -1, *sums.shape[1:])[:, :-1]

    noise = open_uniform(jax.random.fold_in(path_key, pair), (stages.noises, len(lives.weight)))
    regimes = jnp.arange(len(table), dtype=jnp.int32)
    return Sums(
        jax.lax.map(
            lambda k: jax.lax.map(lambda node: observed(k, node), stages.reported), regimes
        ),
        jax.lax.map(simulated, jnp.stack([noise, 1 - noise])).mean(axis=0),
    )


def _move(
    simulator: Simulator,
    program: Program,
    draws: Draws,
    block: forward.Block,
    stages: Stages,
    move: Move,
    people: forward.Trajectories,
) -> tuple[forward.Trajectories, Float[Array, "3 group"]]:
    """A step of the forward pass, in which the observed values are the given ones."""
    step, drawn, kept = at(program.steps, move.step), move.mode == SIMULATE, move.mode == OBSERVE
    source = step.source._replace(
        given=jnp.where(drawn, -1, step.node),
        law=step.source.law * drawn,
        binaries=step.source.binaries * ~kept,
    )
    step = step._replace(source=source, reported=move.slot < len(stages.reported))
    people = people._replace(history=forward.arrive(program, step, people.history))
    natural, people = forward.draw(simulator, program, draws, block, step, people)
    alive, failed = forward.survive(simulator, step, people, natural)
    value, _, people = forward.intervene(simulator, program, block, step, people, natural, alive)
    status = forward.Status(jnp.where(kept, 1, alive), failed, jnp.ones_like(alive))
    value = jnp.where(kept, at(block.given, step.node), value)
    people, means = forward.record(program, block, step, people, natural, value, status)
    return people, jnp.stack([means[0], means[1], means[4]])
