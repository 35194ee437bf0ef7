"""The density of a treatment under a regime, over its natural density, at the value that was taken.

With g the natural distribution given the history, and d the regime, that ratio at a value a is

    r(a) = P(d(a) = a) + (what d moves to a from other values) / g(a).

What moves is found in two ways. Levels, atoms and cells of the other values are each put through the
regime itself, whatever it is. A shift or a scaling of a continuous value moves a density, from
(a - amount) / factor. Whatever is moved to where g has no mass is *stranded*: no weight can stand for it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jaxcausal.gformula.model.mixed import Mixed
from jaxcausal.gformula.simulation.rules import Rule, pick_quantile
from jaxcausal.gformula.simulation.steps import Draws, Flag, Index, Program, Simulator, Step
from jaxcausal.learners.protocol import AnyArray, Predictors
from jaxcausal.runtime.arrays import at
from jaxcausal.runtime.control import repeat_up_to

NOISE_POINTS = 32

type People = Float[Array, " person"]
type Points = Float[Array, "point person"]


class Transport(NamedTuple):
    """How to find what one regime moves, at one node.

    Attributes:
        edges: Those of the cells, in order, with the last one repeated as padding.
        listed: Whether the cells tell all of a treatment's few values apart.
        affine: Whether the regime moves a density, in place of the cells.
        noises: Over how many points the regime's own noise is averaged.
    """

    edges: Float[AnyArray, " edge"]
    listed: Flag
    affine: Flag
    noises: Index


class _Natural(NamedTuple):
    """A treatment's natural distribution, as far as the ratio needs it.

    Attributes:
        values, masses: The levels, the atoms, and a value for each cell; and their probabilities.
        own: The probability of the value taken, or its density if `pointlike` is false.
        lands: Whether each of some values is one that has mass.
        moved_in: For some amounts, the probability or density that an affine regime moves to the value
            taken, and whether that regime strands everything.
    """

    values: Points
    masses: Points
    own: People
    pointlike: Bool[Array, " person"]
    lands: Callable[[Points], Array]
    moved_in: Callable[[People], tuple[People, Array]]


def density_ratio(
    simulator: Simulator,
    program: Program,
    draws: Draws,
    step: Step,
    transport: Transport,
    x: Predictors,
    chances: Float[Array, "slot person"],
    taken: People,
    give: Callable[[People, People], People],
    noise: tuple[People, Float[Array, ""]],
    fixed: Bool[Array, " person"],
) -> tuple[People, People]:
    """Each person's ratio, and the probability that the regime strands them.

    Args:
        simulator, program, draws, step: A treatment's node under a regime, and one posterior draw.
        transport: How to find what the regime moves.
        x, chances: The observed histories, and the probabilities under the node's binary models.
        taken: The treatment that each person took.
        give: The regime, as a function of the natural value and its own uniform noise.
        noise: Such noise for each person, and for everyone at once.
        fixed: Whether no other value was possible.
    """
    rule, (offset, shared) = at(program.rules, step.intervention.rule), noise

    def ratio(describe: Callable[[], _Natural]) -> Float[Array, "2 person"]:
        natural = describe()
        values = jnp.vstack([taken, natural.values])

        def add(number: Array, sums: Array) -> Array:
            uniform = jnp.clip((number + offset) / transport.noises, 0, 1 - 2.0**-23)
            given = jax.lax.map(lambda own: give(own, uniform), values)
            moves, lands = ~step.possible.same(given, values), natural.lands(given)
            beyond = (given[0] < step.possible.low) | (given[0] > step.possible.high)
            stays, moving, given = ~moves[0], natural.masses * moves[1:], given[1:]
            amount = pick_quantile(rule.amounts, jnp.where(rule.per_draw, shared, uniform))
            density, strands = natural.moved_in(amount + rule.plan[step.wave])
            arriving = (
                jnp.sum(moving * step.possible.same(given, taken), axis=0) * natural.pointlike
            )
            arriving += jnp.where(transport.affine, density, 0)
            # The values taken are a sample of those that a shift can push beyond a bound.
            strands = jnp.maximum(strands, beyond & ~stays & ~lands[0])
            stranded = jnp.sum(moving * ~lands[1:], axis=0) + transport.affine * strands
            found = stays + arriving / jnp.maximum(natural.own, 1e-30), stranded
            return sums + jnp.where(fixed, jnp.stack([stays, ~stays]), jnp.stack(found))

        start = jnp.zeros((2, len(taken)), taken.dtype)
        return repeat_up_to(NOISE_POINTS, transport.noises, add, start) / transport.noises

    numeric: dict[str, Callable[..., _Natural]] = {
        "gaussian": _continuous,
        "shaped": partial(_shaped, chances, transport),
    }
    laws = [partial(_discrete, chances, taken)] + [
        partial(numeric[form], model, stack, program, step, x, taken, rule)
        for (model, form), stack in zip(simulator.models, draws.models, strict=True)
        if form != "probit"
    ]
    found = jax.lax.switch(step.source.law, [partial(ratio, law) for law in laws])
    return found[0], found[1]


def _source(rule: Rule, taken: People, amount: People) -> tuple[People, Array, Array]:
    """The value that an affine rule would turn into the one taken, whether it does, and its stretch."""
    factor = jnp.where(rule.factor == 0, 1, rule.factor)
    source = (taken - amount) / factor
    return source, (source > rule.above) & (source < rule.below) & (source != taken), abs(factor)


def _discrete(chances: Float[Array, "slot person"], taken: People) -> _Natural:
    """Each model says whether the value passes one more level."""
    reaches = jnp.cumprod(jnp.vstack([jnp.ones_like(taken), chances]), axis=0)
    masses = reaches * (1 - jnp.vstack([chances, 0 * taken]))
    levels = jnp.broadcast_to(jnp.arange(len(masses), dtype=taken.dtype)[:, None], masses.shape)
    # A user's function need not be defined beyond the last level.
    values, own = jnp.where(masses > 0, levels, taken), jnp.sum(masses * (levels == taken), axis=0)
    return _Natural(
        values, masses, own, jnp.isfinite(taken), jnp.isfinite, lambda _: (0 * taken, 0 * taken)
    )


def _continuous(
    model: Any,
    draws: PyTree,
    program: Program,
    step: Step,
    x: Predictors,
    taken: People,
    rule: Rule,
) -> _Natural:
    """One model gives the density of the value, or of its logarithm."""
    conditional = model.conditional(at(draws, step.source.equation), x)

    def density(value: People) -> People:
        own = jnp.exp(conditional.log_density(step.place.standardise(program.encoding, value)))
        return jnp.where(step.place.logged, jnp.where(value > 0, own / value, 0), own)

    def moved_in(amount: People) -> tuple[People, Array]:
        source, moves, stretch = _source(rule, taken, amount)
        between_counts = conditional.whole & ((stretch != 1) | (amount % 1 != 0))
        return jnp.where(moves, density(source) / stretch, 0), between_counts

    none = taken[None][:0]
    return _Natural(none, none, density(taken), jnp.isnan(taken), jnp.isnan, moved_in)


def _shaped(
    chances: Array,
    transport: Transport,
    model: Any,
    draws: PyTree,
    program: Program,
    step: Step,
    x: Predictors,
    taken: People,
    rule: Rule,
) -> _Natural:
    """Binary models give the atoms, and a learned shape the other values."""
    centre, scale = at(program.encoding[:2], step.place.column)
    rest = model.conditional(at(draws, step.source.equation), x).rescaled(centre, scale)
    mixed, possible = Mixed.of(step.possible, x, chances, rest), step.possible
    values, masses = jnp.where(jnp.isnan(mixed.atoms), taken, mixed.atoms), mixed.shares
    if len(edges := transport.edges):
        below = jax.lax.map(lambda edge: rest.cdf(edge + 0 * taken), edges[1:-1])
        below = jnp.where(edges[1:-1, None] < edges[-1], below, 1)
        cells = mixed.remainder * jnp.diff(below, axis=0, prepend=0, append=1) * ~transport.affine
        middles = (edges[:-1] + edges[1:]) / 2
        inside = jax.lax.map(lambda own: possible.nearest(own + 0 * taken, mixed.atoms), middles)
        values, masses = jnp.vstack([values, inside]), jnp.vstack([masses, cells])

    def is_an_atom(value: Array) -> Array:
        return possible.same(value[..., None, :], mixed.atoms).any(axis=-2)

    def lands(given: Points) -> Array:
        on_the_grid = possible.same(jax.lax.map(possible.nearest, given), given)
        return is_an_atom(given) | (transport.listed | transport.affine & grid) & on_the_grid

    def moved_in(amount: People) -> tuple[People, Array]:
        source, moves, stretch = _source(rule, taken, amount)
        moves &= (source >= possible.low) & (source <= possible.high) & (grid | ~is_an_atom(taken))
        # A fine grid is a continuous value that was rounded, so a shift may fall between its steps.
        whole_steps = grid & (stretch == 1) & possible.same(possible.nearest(source), source)
        cell = jnp.where(
            whole_steps, possible.cell(source, mixed.atoms), possible.step / 2 / stretch
        )
        moves &= ~(whole_steps & is_an_atom(source))
        own = jnp.exp(rest.log_likelihood(jnp.where(moves, source, taken), cell))
        return jnp.where(moves, mixed.remainder * own / jnp.where(grid, 1, stretch), 0), 0 * taken

    grid, own = possible.discrete, jnp.exp(mixed.log_probability(taken, 0.0))
    return _Natural(values, masses, own, grid | is_an_atom(taken), lands, moved_in)
