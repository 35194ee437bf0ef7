"""Metropolis-Hastings updates of the gaps in people's histories, given one draw of every model.

One pass through the nodes offers each person new values for a block of their own gaps, drawn from the
conditional models, and accepts on the likelihood of the rest of their history. A gap is one of:

- *inner*, if a measurement follows it. These take turns, alone or with the gaps that come next. A
  numeric one alone sometimes takes a random step instead, for when what follows pins it down.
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
from jaxcausal.gformula.inference.proposals import Offer, Proposal, Visit, propose
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.learners.protocol import Model
from jaxcausal.runtime.arrays import at, put, single_precision, stack
from jaxcausal.runtime.control import Fixed, repeat, trips
from jaxcausal.sampling.variates import open_uniform

_ALONE, _STEP = 0.7, 0.15
_FEWEST_PASSES, _MOST_PASSES = 2, 24


class Gaps(NamedTuple):
    """Where the gaps are.

    Attributes:
        unknown, power: Each node's `gaps` and `power`.
        inner, inners: Each person's inner gaps, listed first, and their number.
        run_end: The next node at which the person is measured.
        trailing: The first node of the person's trailing gaps, and the one after the last.
        follower: The node that may stay at this one's value, or -1. It has no length if none may.
        rated: The gaps whose acceptance is counted: each node's inner ones, or else its trailing ones.
        visits, length: The nodes with a likelihood, from the first gap on, and their number.
        passes: One to find the likelihood, and one for each block that a person is offered in a sweep.
    """

    sheet: RegressionLayout
    unknown: Bool[Array, "node person"]
    power: Float[Array, "node person"]
    inner: Int[Array, "node person"]
    inners: Int[Array, " person"]
    run_end: Int[Array, "node person"]
    trailing: Int[Array, "2 person"]
    follower: Int[Array, " _node"]
    rated: Bool[Array, "node person"]
    visits: Visit
    length: Int[Array, ""] | Fixed
    passes: Int[Array, ""] | Fixed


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

    visits = [
        _visit(layout, located, k)
        for k in range(unknown.any(axis=1).argmax(), len(nodes))
        if nodes[k].parts and nodes[k].role != "attendance"
    ]
    followers = {node.follows: k for k, node in enumerate(nodes)}
    shaped = any(node.form == "shaped" for node in nodes)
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
        np.array([followers.get(k, -1) for k in range(len(nodes) * shaped)], int),
        unknown & (hardness == hardness.max(axis=1, keepdims=True)),
        stack(visits + visits[:1] * (len(nodes) - len(visits))),
        trips(len(visits)),
        trips(1 + int(np.clip(passes, _FEWEST_PASSES, _MOST_PASSES))),
    )
    return Gaps(*single_precision(gaps))


def _visit(layout: Layout, located: Sequence[tuple[int, int]], node: int) -> Visit:
    own = [(*place, m[2]) for place, m in zip(located, layout.models, strict=True) if m[0] == node]
    binary = [(source, place) for source, place, form in own if form == "probit"]
    sources, places = zip(*binary or [(0, 0)], strict=True)
    return Visit(node, *own[0][:2], sources[0], np.resize(places, layout.slots), len(binary))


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


def _later_values(
    gaps: Gaps, value: Float[Array, "node person"], redraw: Bool[Array, "node person"]
) -> Float[Array, "node person"]:
    """For a variable that may stay unchanged, its next value that is not redrawn; or else NaN."""

    def look_ahead(count: Array, later: Array) -> Array:
        node = len(value) - 1 - count
        follower = at(gaps.follower, node)
        own, goes, power, beyond = at((value, redraw, gaps.power, later), jnp.maximum(follower, 0))
        found = jnp.where((follower < 0) | (power == 0), jnp.nan, jnp.where(goes, beyond, own))
        return put(later, found, node)

    later = jnp.full_like(value, jnp.nan)
    return jax.lax.fori_loop(0, len(value), look_ahead, later) if len(gaps.follower) else later


def _propose(
    source: Callable[[Visit, Completed, Offer], Proposal],
    gaps: Gaps,
    current: _Histories,
    offers: Offer,
) -> tuple[_Histories, Float[Array, " person"]]:
    """New histories, node by node in order of time, and each person's log acceptance ratio.

    A value drawn from its own model cancels from the ratio. Every other node adds the change in its
    log-density. `offers` has a row for each node.
    """

    def visit_node(k: Array, carry: tuple[_Histories, Array]) -> tuple[_Histories, Array]:
        (new, log_density), log_ratio = carry
        visit = at(gaps.visits, k)
        offer, power, place = at((offers, gaps.power, gaps.sheet.places), visit.node)
        proposal = source(visit, new, offer)

        density = jnp.where(power > 0, power * proposal.log_density, 0)
        log_ratio += jnp.where(proposal.drawn, proposal.correction, density - offer.log_density)
        changes = offer.redraw & jnp.isfinite(proposal.value)
        log_ratio = jnp.where(offer.redraw & ~changes & (power > 0), -jnp.inf, log_ratio)

        value = jnp.where(changes, proposal.value, at(new.value, visit.node))
        x = place.write(gaps.sheet.encoding, new.x, value, changes, widest=len(visit.binaries) + 1)
        new = Completed(put(new.value, value, visit.node), x)
        return _Histories(new, put(log_density, density, visit.node)), log_ratio

    start = current, jnp.zeros_like(offers.uniform[0])
    return repeat(gaps.length, visit_node, start)


def update_gaps(
    key: PRNGKeyArray,
    models: Sequence[tuple[Model, Form]],
    draws: Sequence[PyTree],
    gaps: Gaps,
    completed: Completed,
) -> tuple[Completed, Float[Array, "2 node"]]:
    """Offer everyone several blocks. Also returns how many values were offered, and accepted."""
    source = partial(propose, models, draws, gaps.sheet)
    free, (nodes, people) = gaps.unknown & (gaps.power == 0), gaps.unknown.shape

    def one_pass(number: Array, state: _PassState) -> _PassState:
        uniforms = _Uniforms.draw(jax.random.fold_in(key, number), nodes, people)
        block, step = _choose_blocks(gaps, state.turn, uniforms)
        # The first pass draws only the free gaps, and so finds the likelihood under the new models.
        first = number == 0
        redraw, (completed, log_density) = free | (block & ~first), state.histories
        later = _later_values(gaps, completed.value, redraw)
        offers = Offer(redraw, step * ~first, uniforms.value, later, log_density)
        proposed, log_ratio = _propose(source, gaps, state.histories, offers)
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
    end = repeat(gaps.passes, one_pass, start)
    return end.histories.completed, end.counts
