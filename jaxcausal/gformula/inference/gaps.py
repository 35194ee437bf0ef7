"""Metropolis-Hastings updates of the gaps in people's histories, given one draw of every model.

One pass through the nodes offers each person new values for a block of their own gaps, drawn from the
conditional models, and accepts on the likelihood of the rest of their history. A gap is one of:

- *inner*, if a measurement follows it. These take turns, alone or with the gaps that come next. A
  continuous one alone sometimes takes a random step instead, for when what follows pins it down.
- *trailing*, if only vital status follows. These are redrawn from some node to the end, so that
  values imputed after dropout never hold each other in place.
- *free*, if nothing follows. These are in no likelihood, and are redrawn with every block.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.gformula.inference.completed import Completed, RegressionLayout
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners.conditional import unstandardise
from jaxcausal.learners.protocol import Family, Model
from jaxcausal.runtime.arrays import at, put, single_precision, stack
from jaxcausal.sampling.variates import open_uniform

_ALONE, _STEP = 0.7, 0.15
_FEWEST_PASSES, _MOST_PASSES = 2, 24


class Visit(NamedTuple):
    """A node that a pass goes through.

    Attributes:
        source: The position of its model.
        equation, equations: Its equations' positions in that model's stack, and how many it has.
    """

    node: Int[Array | int, ""]
    source: Int[Array | int, ""]
    equation: Int[Array | np.ndarray, " level"]
    equations: Int[Array | int, ""]


class Gaps(NamedTuple):
    """Where the gaps are.

    Attributes:
        unknown, power: Each node's `gaps` and `power`.
        inner, inners: Each person's inner gaps, listed first, and their number.
        run_end: The next node at which the person is measured.
        trailing: The first node of the person's trailing gaps, and the one after the last.
        rated: The gaps whose acceptance is counted: each node's inner ones, or else its trailing ones.
        visits, length: The nodes with a likelihood, from the first gap on, and their number.
        passes: How many blocks each person is offered in a sweep.
    """

    sheet: RegressionLayout
    unknown: Bool[Array, "node person"]
    power: Float[Array, "node person"]
    inner: Int[Array, "node person"]
    inners: Int[Array, " person"]
    run_end: Int[Array, "node person"]
    trailing: Int[Array, "2 person"]
    rated: Bool[Array, "node person"]
    visits: Visit
    length: Int[Array, ""]
    passes: Int[Array, ""]


def find_gaps(layout: Layout, located: Sequence[tuple[int, int]]) -> Gaps:
    """Sort a layout's gaps. `located` is each equation's model, and its place in that stack."""
    nodes, unknown = layout.nodes, layout.gaps
    power, index = np.array([node.power for node in nodes]), np.arange(len(nodes))[:, None]
    measured = (power > 0) & ~unknown & np.array([[node.variable is not None] for node in nodes])
    run_end = np.minimum.accumulate(np.where(measured, index, len(nodes))[::-1])[::-1]
    inner = unknown & (run_end < len(nodes))
    trailing = unknown & ~inner & (power > 0)
    stop = np.max(np.where(trailing, index + 1, 0), axis=0)
    start = np.min(np.where(trailing, index, len(nodes)), axis=0)
    hardness = unknown * (1 + (power > 0) + inner)

    visits, most = [], max(2, *(node.levels for node in nodes)) - 1
    for k in range(unknown.any(axis=1).argmax(), len(nodes)):
        own = [place for place, e in zip(located, layout.equations, strict=True) if e.node == k]
        if own and nodes[k].role != "attendance":
            visits.append(Visit(k, own[0][0], np.resize([e for _, e in own], most), len(own)))
    counts = inner.sum(axis=0)
    # Nine in ten of the people with inner gaps get an offer for each one, and half of them two.
    passes = np.max(np.quantile(counts[counts > 0], [0.5, 0.9]) * [2, 1]) if inner.any() else 0
    gaps = (
        RegressionLayout.of(layout),
        unknown,
        power,
        np.argsort(~inner, axis=0, kind="stable"),
        counts,
        run_end,
        np.stack([start, np.maximum(start, stop)]),
        unknown & (hardness == hardness.max(axis=1, keepdims=True)),
        stack(visits + visits[:1] * (len(nodes) - len(visits))),
        len(visits),
        int(np.clip(passes, _FEWEST_PASSES, _MOST_PASSES)),
    )
    return Gaps(*single_precision(gaps))


class _Offer(NamedTuple):
    """One node's part in a pass: who redraws it, and who steps by this share of its spread."""

    redraw: Bool[Array, " person"]
    step: Float[Array, " person"]
    uniform: Float[Array, " person"]


class _Proposal(NamedTuple):
    """A node's new values, their log-density, and who drew theirs from that density."""

    value: Float[Array, " person"]
    log_density: Float[Array, " person"]
    drawn: Bool[Array, " person"]


type _Source = Callable[[Visit, Completed, _Offer], _Proposal]


class _Uniforms(NamedTuple):
    """One pass's variates: for the values, for accepting, for the kind of block, and for its tail."""

    value: Float[Array, "node person"]
    accept: Float[Array, " person"]
    kind: Float[Array, " person"]
    tail: Float[Array, " person"]

    @classmethod
    def draw(cls, key: PRNGKeyArray, nodes: int, people: int) -> Self:
        """All from one call of the generator, which is slow to compile."""
        uniform = open_uniform(key, (nodes + 3, people))
        return cls(uniform[:nodes], *uniform[nodes:])


class _Histories(NamedTuple):
    """Everyone's completed history, and each node's term in its log-likelihood."""

    completed: Completed
    log_density: Float[Array, "node person"]


class _PassState(NamedTuple):
    """The histories, each node's count of values offered and accepted, and whose inner gap is next."""

    histories: _Histories
    counts: Float[Array, "2 node"]
    turn: Int[Array, " person"]


def _offer_continuous(
    model: Model, draws: PyTree, gaps: Gaps, visit: Visit, now: Completed, offer: _Offer
) -> _Proposal:
    """A draw from the node's model, or a symmetric step from the old value."""
    place, conditional = (
        at(gaps.sheet.places, visit.node),
        model.conditional(at(draws, visit.equation[0]), now.x),
    )
    old, drawn = at(now.x.values, place.column), conditional.sample(offer.uniform)
    stepped = old + offer.step * (drawn - conditional.sample(1 - offer.uniform))
    new = jnp.where(offer.step > 0, stepped, jnp.where(offer.redraw, drawn, old))
    value = unstandardise(conditional, new, *at(gaps.sheet.encoding[:2], place.column))
    value = jnp.where(place.logged, jnp.exp(value), value)
    return _Proposal(value, conditional.log_density(new), offer.redraw & (offer.step == 0))


def _offer_discrete(
    model: Model, draws: PyTree, gaps: Gaps, visit: Visit, now: Completed, offer: _Offer
) -> _Proposal:
    """A draw from the node's models, each of which says whether the value passes one more level."""
    old, lived = at((now.value, gaps.sheet.lived), visit.node)

    def pass_level(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        beyond, level, log_density = carry
        conditional = model.conditional(at(draws, at(visit.equation, k)), now.x)
        beyond *= conditional.mean
        passes = jnp.where(offer.redraw, offer.uniform > 1 - beyond, old > k).astype(old.dtype)
        log_density += jnp.where(level == k, conditional.timed_log_density(passes, lived), 0)
        return beyond, level + passes, log_density

    zero = jnp.zeros_like(old)
    start = zero + 1, zero, zero
    _, level, log_density = jax.lax.fori_loop(jnp.int32(0), visit.equations, pass_level, start)
    absorbed = at(gaps.sheet.places, visit.node).absorbed(gaps.sheet.encoding, now.x)
    level = jnp.where(absorbed & offer.redraw, 1, level)
    return _Proposal(level, jnp.where(absorbed, jnp.log(level), log_density), offer.redraw)


def _choose_blocks(
    gaps: Gaps, turn: Int[Array, " person"], uniforms: _Uniforms
) -> tuple[Bool[Array, "node person"], Float[Array, "node person"]]:
    """Each person's block, and the size of any random step. Neither depends on the values."""
    index, kind = jnp.arange(len(gaps.unknown))[:, None], uniforms.kind
    some = gaps.inners > 0
    first = jnp.take_along_axis(gaps.inner, turn[None] % jnp.maximum(gaps.inners, 1), axis=0)
    last = jnp.where(kind < _ALONE, first + 1, jnp.take_along_axis(gaps.run_end, first, axis=0))
    start, stop = gaps.trailing
    # Half the time all the trailing gaps go. Beside an inner one, a quarter of the time none do.
    tail = start + jnp.floor(jnp.maximum(2 * uniforms.tail - 1, 0) * (stop - start) * (1 + some))
    step = jnp.where(some & (kind < _STEP), jnp.exp(-5 * kind / _STEP), 0)
    # The barrier keeps XLA from recomputing these for every node.
    first, last, tail, step = jax.lax.optimization_barrier((first, last * some, tail, step))
    block = gaps.unknown & (((index >= first) & (index < last)) | (index >= tail))
    return block, jnp.where(index == first, step, 0)


def _propose(
    sources: Sequence[_Source], gaps: Gaps, current: _Histories, offers: _Offer
) -> tuple[_Histories, Float[Array, " person"]]:
    """New histories, node by node in order of time, and each person's log acceptance ratio.

    A value drawn from its own model cancels from the ratio. Every other node adds the change in its
    log-density. `offers` has a row for each node.
    """

    def visit_node(k: Array, carry: tuple[_Histories, Array]) -> tuple[_Histories, Array]:
        (new, log_density), log_ratio = carry
        visit = at(gaps.visits, k)
        offer, power, place = at((offers, gaps.power, gaps.sheet.places), visit.node)
        proposal = jax.lax.switch(visit.source, sources, visit, new, offer)

        density = jnp.where(power > 0, power * proposal.log_density, 0)
        log_ratio += jnp.where(proposal.drawn, 0, density - at(current.log_density, visit.node))
        changes = offer.redraw & jnp.isfinite(proposal.value)
        log_ratio = jnp.where(offer.redraw & ~changes & (power > 0), -jnp.inf, log_ratio)

        value = jnp.where(changes, proposal.value, at(new.value, visit.node))
        x = place.write(gaps.sheet.encoding, new.x, value, changes)
        new = Completed(put(new.value, value, visit.node), x)
        return _Histories(new, put(log_density, density, visit.node)), log_ratio

    start = current, jnp.zeros_like(offers.uniform[0])
    return jax.lax.fori_loop(jnp.int32(0), gaps.length, visit_node, start)


def update_gaps(
    key: PRNGKeyArray,
    models: Sequence[tuple[Model, Family]],
    draws: Sequence[PyTree],
    gaps: Gaps,
    completed: Completed,
) -> tuple[Completed, Float[Array, "2 node"]]:
    """Offer everyone several blocks. Also returns how many values were offered, and accepted."""
    sources = [
        partial(_offer_continuous if family == "gaussian" else _offer_discrete, model, own, gaps)
        for (model, family), own in zip(models, draws, strict=True)
    ]
    free, (nodes, people) = gaps.unknown & (gaps.power == 0), gaps.unknown.shape

    def one_pass(number: Array, state: _PassState) -> _PassState:
        uniforms = _Uniforms.draw(jax.random.fold_in(key, number), nodes, people)
        block, step = _choose_blocks(gaps, state.turn, uniforms)
        # The first pass draws only the free gaps, and so finds the likelihood under the new models.
        first = number == 0
        offers = _Offer(free | (block & ~first), step * ~first, uniforms.value)
        proposed, log_ratio = _propose(sources, gaps, state.histories, offers)
        accept = first | (jnp.log(uniforms.accept) < log_ratio)

        offered = offers.redraw & gaps.rated & (free == first)
        counts = jnp.stack([offered, offered & accept]).sum(axis=2, dtype=state.counts.dtype)
        # The first pass chooses no block, so its variate is spare to say where the turns begin.
        first_turn = (uniforms.kind * gaps.inners).astype(state.turn.dtype)
        return _PassState(
            histories=jax.tree.map(partial(jnp.where, accept), proposed, state.histories),
            counts=state.counts + counts,
            turn=jnp.where(first, first_turn, state.turn + 1),
        )

    histories = _Histories(completed, jnp.zeros_like(gaps.power))
    start = _PassState(histories, jnp.zeros((2, nodes), jnp.float32), gaps.inners)
    end = jax.lax.fori_loop(jnp.int32(0), gaps.passes + 1, one_pass, start)
    return end.histories.completed, end.counts
