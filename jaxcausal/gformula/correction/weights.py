"""Each person's cumulative weight under each regime, for one posterior draw.

The weight is a product over the nodes so far: of the density ratio at each treatment that the regime acts
on, and of one over the chance of not being lost. It stays as it is once the person has died. An outcome
that is missing in someone who is still followed gives that outcome alone one more factor.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcausal.gformula.correction.lives import Lives
from jaxcausal.gformula.correction.ratio import Transport, density_ratio
from jaxcausal.gformula.model.mixed import binary_chances
from jaxcausal.gformula.simulation.forward import arrive, presence, regime_of
from jaxcausal.gformula.simulation.protocol import Progress
from jaxcausal.gformula.simulation.steps import Draws, Program, Simulator, Step
from jaxcausal.learners.protocol import AnyArray, Predictors
from jaxcausal.runtime.arrays import at, put
from jaxcausal.runtime.compilation import product
from jaxcausal.runtime.control import Fixed
from jaxcausal.sampling.variates import open_uniform

_RAREST = 1e-6


class Stages(NamedTuple):
    """Where the weights change. Each change has a row in their table, after a first row of ones.

    Attributes:
        steps, transports: Each node's under each regime.
        entry, row: The rows of the cumulative weight at each node, and once it is over.
        own: The row that weighs the node's own value: another one, for an outcome that is missing.
        reported: The nodes whose totals are wanted.
        rows, noises, waves: The numbers of rows, of dimensions of noise, and of time points.
        most: The greatest weight.
    """

    steps: Int[AnyArray, "regime node"]
    transports: Transport
    entry: Int[AnyArray, " node"]
    row: Int[AnyArray, " node"]
    own: Int[AnyArray, " node"]
    reported: Int[AnyArray, " reported"]
    rows: Fixed
    noises: Fixed
    waves: Fixed
    most: Float[AnyArray, ""]


class Weights(NamedTuple):
    """The table of weights, and what says whether they can be trusted.

    Attributes:
        size: Kish's effective number of the people at risk.
        mean: The mean weight, which should be 1.
        stranded: The probability, so far, of a treatment that no weight can stand for.
    """

    table: Float[AnyArray, "*draw regime row person"]
    size: Float[AnyArray, "*draw regime reported group"]
    mean: Float[AnyArray, "*draw regime reported group"]
    stranded: Float[AnyArray, "*draw regime reported"]


class _Replay(NamedTuple):
    """The observed lives up to some node. `present` is the chance of attending, given the history."""

    history: Predictors
    present: Float[Array, "presence person"]
    progress: Progress | None
    table: Float[Array, "row person"]
    weight: Float[Array, " person"]


def shared_noise(stages: Stages, key: PRNGKeyArray) -> Float[Array, " dimension"]:
    """What a regime draws once for everyone, given a posterior draw's key."""
    return open_uniform(jax.random.fold_in(key, 0), (stages.noises,))


def weigh(simulator: Simulator, shared: tuple, item: tuple[Draws, Array]) -> Weights:
    """Replay the observed lives under each regime."""
    (program, lives, stages, key), (draws, number) = shared, item
    key, people = jax.random.fold_in(key, number), len(lives.weight)
    values, common = lives.completed(draws.imputed), shared_noise(stages, key)

    def advance(now: _Replay, item: tuple[Array, Transport]) -> tuple[_Replay, Array]:
        step, transport = at(program.steps, item[0]), item[1]
        x, acts = arrive(program, step, now.history), step.intervention.rule > 0
        taken, at_risk, seen = at((values, lives.at_risk, lives.seen), step.node)
        chances = _chances(simulator, draws, step, x, acts | step.attendance.modelled)

        def treat() -> tuple[Array, Array, Progress | None]:
            regime = regime_of(simulator, program, step, values, common)
            fixed = _fixed(program, step, x, values)
            propensity = jnp.where(fixed, taken, chances[0])
            noise = open_uniform(jax.random.fold_in(key, 2 + step.node), (people,))

            def give(natural: Array, uniform: Array) -> Array:
                return regime(natural, propensity, uniform, now.progress)[0]

            noises = noise, common[step.intervention.noise]
            found = density_ratio(
                simulator, program, draws, step, transport, x, chances, taken, give, noises, fixed
            )
            return *found, regime(taken, propensity, noise, now.progress)[1]

        ratio, stranded, progress = jax.lax.cond(
            acts, treat, lambda: (jnp.ones_like(taken), jnp.zeros_like(taken), now.progress)
        )
        present, staying = _attend(lives, step, now.present, jnp.maximum(chances[0], _RAREST))
        kept, onward = at((lives.kept, lives.onward), step.node)
        weight = now.weight * jnp.where(at_risk & (now.weight > 0), kept * ratio / staying, 1)
        measured = jnp.where(at_risk, seen / at(present, step.attendance.written), 1)
        table = put(now.table, weight * measured, stages.own[step.node])
        table = put(table, weight, stages.entry[step.node])
        table = put(table, weight * onward, stages.row[step.node])
        history = step.place.write(program.encoding, x, taken, widest=len(step.intervention.seen))
        before = lives.weight * jnp.minimum(now.weight, stages.most)
        share = jnp.sum(before * stranded, where=at_risk & (before > 0)) / lives.weight.sum()
        return _Replay(history, present, progress, table, weight * onward), share

    def replay(entries: tuple[Array, Transport]) -> tuple[Array, Array]:
        def rows(count: int, value: float) -> Array:
            return jnp.full((count, people), value, values.dtype)

        start = _Replay(
            Predictors(*[rows(len(program.encoding.centre), 0)] * 3),
            rows(3 * stages.waves, 1),
            program.protocols.at_first(people) if program.protocols else None,
            rows(stages.rows, 1),
            rows(1, 1)[0],
        )
        end, stranded = jax.lax.scan(advance, start, entries)
        return jnp.minimum(end.table, stages.most), jnp.cumsum(stranded)[stages.reported]

    table, stranded = jax.lax.map(replay, (stages.steps, stages.transports))
    members, own = lives.members(draws.imputed), table[:, stages.own[stages.reported]]

    def sums(each: Array, member: Array) -> Array:
        return product(each.reshape(-1, people), member.T).reshape(*each.shape[:2], -1)

    counted = own * lives.at_risk[stages.reported]
    size = sums(counted, members) ** 2 / jnp.maximum(sums(counted**2, members**2), 1e-30)
    return Weights(table, size, sums(own, members) / members.sum(axis=1), stranded)


def _chances(
    simulator: Simulator, draws: Draws, step: Step, x: Predictors, needed: Array
) -> Float[Array, "slot person"]:
    """The probabilities under the node's binary models, if they are needed."""
    source = step.source
    equations = source.first_binary + jnp.arange(simulator.slots, dtype=jnp.int32)
    count = source.binaries * needed
    return binary_chances(simulator.models, draws.models, source.binary_model, equations, count, x)


def _fixed(program: Program, step: Step, x: Predictors, values: Array) -> Array:
    """Who could have had no other value: it has no model, has been absorbed, or follows a known rule."""
    fixed = (step.source.law + step.source.binaries == 0) | step.place.absorbed(program.encoding, x)
    return fixed | ~jnp.isnan(program.known(values, step.node)) if program.known else fixed


def _attend(
    lives: Lives, step: Step, present: Float[Array, "presence person"], chance: Array
) -> tuple[Array, Array]:
    """The chances of being present after the step, and the chance of not being lost at it.

    Where a missed visit ends the record, attendance is in the second, and nobody returns.
    """
    rows = step.attendance
    ends = lives.dropout & rows.modelled & rows.visit
    after = presence(rows, present, jnp.where(ends, ~rows.returning, chance))
    return put(present, after, rows.written), jnp.where(ends & ~rows.returning, chance, 1)
