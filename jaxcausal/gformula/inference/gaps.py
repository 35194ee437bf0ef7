"""Metropolis-Hastings updates of the gaps in people's histories, given one draw of every model.

One pass through the nodes offers each person new values for a block of their own gaps, drawn from the
conditional models, and accepts on the likelihood of the rest of their history. A gap is one of:

- *inner*, if a measurement follows it. These take turns, alone or with the gaps that come next. A
  numeric one alone sometimes takes a random step instead, for when what follows pins it down.
- *trailing*, if only vital status follows. These are redrawn from some node to the end, so that
  values imputed after dropout never hold each other in place.
- *free*, if nothing follows. These are in no likelihood, and are redrawn with every block.

In a summarised history, most inner gaps take their turns in `windows.py`, a block in each window at once.
Those that a known rule may tie to other values do not, and their blocks reach as far as the tie does.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.gformula.inference.completed import Response
from jaxcausal.gformula.inference.proposals import Offer, Proposal, Visit, obey_rules, propose
from jaxcausal.gformula.inference.windows import Cut, Windows
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.gformula.model.recorder import Recorder
from jaxcausal.learners.protocol import AnyArray, Model, Predictors
from jaxcausal.runtime.arrays import at, put, single_precision, stack
from jaxcausal.runtime.control import Fixed, repeat, repeat_up_to, trips
from jaxcausal.sampling.variates import open_uniform

_ALONE, _STEP = 0.7, 0.15
_FEWEST_PASSES, _MOST_PASSES = 2, 24


class Gaps(NamedTuple):
    """Where the gaps are.

    Attributes:
        unknown, power, lived: Each node's `gaps`, `power` and `lived`.
        inner, inners: The inner gaps that take turns in a person's whole history, listed first, and
            their number. They are those that no window moves, if the person has any.
        run_end: The next node at which the person is measured.
        trailing: The first node of the person's trailing gaps, and the one after the last.
        follower: The node that may stay at this one's value, or -1. It has no length if none may.
        tied: The gaps that a known rule may tie to other values, if there are rules.
        rated: The gaps whose acceptance is counted: each node's inner ones, or else its trailing ones.
        visits, length: The nodes with a likelihood or a summary, from the first gap on, and their number.
        passes: One to find the likelihood, and one for each block that a person is offered in a sweep.
            With windows, those are counted too, and one before and one after them.
    """

    recorder: Recorder
    responses: Response
    unknown: Bool[AnyArray, "node person"]
    power: Float[AnyArray, "node person"]
    lived: Float[AnyArray, "node person"]
    inner: Int[AnyArray, "node person"]
    inners: Int[AnyArray, " person"]
    run_end: Int[AnyArray, "node person"]
    trailing: Int[AnyArray, "2 person"]
    follower: Int[AnyArray, " _node"]
    rated: Bool[AnyArray, "node person"]
    visits: Visit
    length: Int[AnyArray, ""] | Fixed
    passes: Int[AnyArray, ""] | Fixed
    windows: Windows | None
    tied: Bool[AnyArray, "node person"] | None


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

    first = unknown.any(axis=1).argmax()
    # A summary is rebuilt as a pass goes, from the end of the first wave at the latest.
    visits = [
        _visit(layout, located, k)
        for k, node in enumerate(nodes)
        if (k >= first and node.modelled and node.role != "attendance")
        or (layout.summarised and node.wave and node.columns)
    ]
    followers = {node.follows: k for k, node in enumerate(nodes)}
    copies, tied = any(node.form == "shaped" for node in nodes), None
    if (known := layout.known) is not None:
        ties, carried = known.ties(nodes), np.max([rule.copies for rule in known.rules], axis=0)
        followers |= {int(own): k for k, own in enumerate(carried) if not nodes[k].levels}
        copies, tied, run_end = True, ties > 0, np.maximum(run_end, ties)
    windows = Windows.of(layout, inner if tied is None else inner & ~tied)
    turns = inner if windows is None else inner & ~windows.gaps
    counts = turns.sum(axis=0)
    # Nine in ten of the people with such gaps get an offer for each one, and half of them two.
    offers = np.max(np.quantile(counts[counts > 0], [0.5, 0.9]) * [2, 1]) if turns.any() else 0
    passes = 1 + int(np.clip(offers, _FEWEST_PASSES, _MOST_PASSES))
    turns = np.where(counts > 0, turns, inner)
    gaps = Gaps(
        recorder=layout.recorder,
        responses=Response.stacked(layout),
        unknown=unknown,
        power=power,
        lived=np.array([np.broadcast_to(node.lived, len(counts)) for node in nodes]),
        inner=np.argsort(~turns, axis=0, kind="stable"),
        inners=turns.sum(axis=0),
        run_end=run_end,
        trailing=np.stack([start, np.maximum(start, stop)]),
        follower=np.array([followers.get(k, -1) for k in range(len(nodes) * copies)], int),
        rated=unknown & (hardness == hardness.max(axis=1, keepdims=True)),
        visits=stack(visits + visits[:1] * (len(nodes) - len(visits))),
        length=trips(len(visits)),
        passes=trips(passes if windows is None else passes + 2 + windows.passes),
        windows=windows,
        tied=tied,
    )
    return single_precision(gaps)


def _visit(layout: Layout, located: Sequence[tuple[int, int]], node: int) -> Visit:
    """A node with no model takes any, whose answer counts for nothing."""
    own = [(*located[k], layout.equations[k].form) for k in layout.equations_of[node]]
    binary = [(source, place) for source, place, form in own if form == "probit"]
    sources, places = zip(*binary or [(0, 0)], strict=True)
    source, place = own[0][:2] if own else (0, 0)
    return Visit(node, source, place, sources[0], np.resize(places, layout.slots), len(binary))


class _Uniforms(NamedTuple):
    """One pass's variates: for the values, for accepting, for the kind of block, and for its place."""

    value: Float[Array, "node person"]
    accept: Float[Array, "window person"]
    kind: Float[Array, "window person"]
    place: Float[Array, "window person"]

    @classmethod
    def draw(cls, key: PRNGKeyArray, nodes: int, windows: int, people: int) -> Self:
        """All from one call of the generator, which is slow to compile."""
        uniform = open_uniform(key, (nodes + 3 * windows, people))
        return cls(uniform[:nodes], *uniform[nodes:].reshape(3, windows, people))


class _Histories(NamedTuple):
    """Everyone's completed values, and each one's term in their log-likelihood."""

    value: Float[Array, "node person"]
    log_density: Float[Array, "node person"]


class _Block(NamedTuple):
    """Who gets a new value of each node, and the size of any random step. Neither depends on the values."""

    redraw: Bool[Array, "node person"]
    step: Float[Array, "node person"]


class _BeforeWindows(NamedTuple):
    """What the exact test of the windows' moves needs.

    Attributes:
        histories: Those to go back to.
        log_ratio: That of their likelihood within windows, π*, to the exact one.
        accepted: How many values of each person and node the windows have accepted.
    """

    histories: _Histories
    log_ratio: Float[Array, " person"]
    accepted: Float[Array, "node person"]


class _PassState(NamedTuple):
    """The histories, each node's count of values offered and accepted, and whose inner gap is next."""

    histories: _Histories
    counts: Float[Array, "2 node"]
    turn: Int[Array, " person"]
    before_windows: _BeforeWindows | None


def _step_size(kind: Array) -> Array:
    """The share of its spread by which a value steps, or 0 if it is drawn afresh."""
    return jnp.where(kind < _STEP, jnp.exp(-5 * kind / _STEP), 0)


def _choose_blocks(gaps: Gaps, turn: Int[Array, " person"], uniforms: _Uniforms) -> _Block:
    """One block for each person, anywhere in their history."""
    index, kind, place = jnp.arange(len(gaps.unknown))[:, None], uniforms.kind[0], uniforms.place[0]
    some = gaps.inners > 0
    first = jnp.take_along_axis(gaps.inner, turn[None] % jnp.maximum(gaps.inners, 1), axis=0)
    last = jnp.where(kind < _ALONE, first + 1, jnp.take_along_axis(gaps.run_end, first, axis=0))
    start, stop = gaps.trailing
    # Half the time all the trailing gaps go. Beside an inner one, a quarter of the time none do.
    tail = start + jnp.floor(jnp.maximum(2 * place - 1, 0) * (stop - start) * (1 + some))
    step = some * _step_size(kind)
    # The barrier keeps XLA from recomputing these for every node.
    first, last, tail, step = jax.lax.optimization_barrier((first, last * some, tail, step))
    block = gaps.unknown & (((index >= first) & (index < last)) | (index >= tail))
    return _Block(block, jnp.where(index == first, step, 0))


def _choose_in_windows(gaps: Gaps, cut: Cut, uniforms: _Uniforms) -> _Block:
    """One block in each of a person's windows."""
    first, block = cut.blocks(gaps.run_end, uniforms.place, uniforms.kind < _ALONE)
    return _Block(block, jnp.where(first, _step_size(uniforms.kind)[cut.window], 0))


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
    source: Callable[[Visit, Response, Predictors, Offer], Proposal],
    gaps: Gaps,
    x: Predictors,
    offers: Offer,
    cut: Cut | None,
) -> tuple[_Histories, Float[Array, "window person"]]:
    """New histories, node by node in order of time, and each block's log acceptance ratio.

    A value drawn from its own model cancels from the ratio. Every other node adds the change in its
    log-density. `offers` has a row for each node, and `x` is the history at the first wave.
    """

    def visit_node(k: Array, carry: tuple[_Histories, Predictors, Array]) -> tuple:
        new, x, log_ratio = carry
        visit = at(gaps.visits, k)
        offer, power, response = at((offers, gaps.power, gaps.responses), visit.node)
        window: Array | int = 0
        if cut is not None:
            window, earlier = (
                at(cut.window, visit.node),
                at(gaps.visits.node, jnp.maximum(k - 1, 0)),
            )
            opens = window > jnp.where(k > 0, at(cut.window, earlier), 0)
            x = repeat_up_to(1, opens.astype(jnp.int32), lambda *_: at(cut.starts, window), x)
        x = response.place.begin(x)
        if (known := gaps.recorder.known) is None:
            proposal = source(visit, response, x, offer)
        else:
            offer, proposal = obey_rules(
                partial(source, visit, response, x),
                response.possible,
                offer,
                at(gaps.unknown, visit.node),
                known(new.value, visit.node),
                known(offers.old, visit.node),
            )

        density = jnp.where(power > 0, power * proposal.log_density, 0)
        change = jnp.where(proposal.drawn, proposal.correction, density - offer.log_density)
        changes = offer.redraw & jnp.isfinite(proposal.value)
        change = jnp.where(offer.redraw & ~changes & (power > 0), -jnp.inf, change)

        value = jnp.where(changes, proposal.value, offer.old)
        return (
            put(new, _Histories(value, density), visit.node),
            gaps.recorder.write(x, visit.node, value),
            put(log_ratio, at(log_ratio, window) + change, window),
        )

    zeros = jnp.zeros((1 if cut is None else len(cut.moving), offers.old.shape[1]), x.values.dtype)
    start = _Histories(offers.old, offers.log_density), x, zeros
    new, _, log_ratio = repeat(gaps.length, visit_node, start)
    return new, log_ratio


def _test_windows(
    before: _BeforeWindows,
    opening: Bool[Array, ""],
    closing: Bool[Array, ""],
    old: _Histories,
    log_ratio: Float[Array, " person"],
    uniform: Float[Array, " person"],
) -> tuple[_BeforeWindows, Bool[Array, " person"]]:
    """What to keep as the windows open, and whose moves fail the exact test as they close."""
    fails = closing & ~(jnp.log(uniform) < log_ratio + before.log_ratio)
    old, log_ratio = jax.tree.map(partial(jnp.where, opening), (old, log_ratio), before[:2])
    return _BeforeWindows(old, log_ratio, before.accepted), fails


def update_gaps(
    key: PRNGKeyArray,
    models: Sequence[tuple[Model, Form]],
    draws: Sequence[PyTree],
    gaps: Gaps,
    value: Float[Array, "node person"],
    stored: Predictors,
) -> tuple[Float[Array, "node person"], Float[Array, "2 node"]]:
    """Offer everyone several blocks. Returns every node's values, and how many were offered and accepted.

    The first pass draws only the free gaps, and so finds the likelihood under the new models. If there
    are windows, the next finds that within them; then they make their offers; and then a pass finds the
    exact likelihood again, to test those. The other passes offer one block each. One loop runs them all,
    so that the models are compiled once.
    """
    source = partial(propose, models, draws, gaps.recorder.encoding, ruled=gaps.tied is not None)
    free, (nodes, people) = gaps.unknown & (gaps.power == 0), gaps.unknown.shape
    x, windows = gaps.recorder.first_wave(stored), gaps.windows
    cut, closing = None, 0
    if windows is not None:
        cut = Cut.draw(jax.random.fold_in(key, 2**30), windows, gaps.recorder, value)
        closing = 2 + windows.passes

    def one_pass(number: Array, state: _PassState) -> _PassState:
        count = 1 if windows is None else windows.number
        uniforms = _Uniforms.draw(jax.random.fold_in(key, number), nodes, count, people)
        old, before, own_cut = state.histories, state.before_windows, None
        within = (number > 0) & (number < closing)
        offering = (number > closing) | (within & (number > 1))
        if cut is None:
            block = _choose_blocks(gaps, state.turn, uniforms)
        else:
            own_cut = cut._replace(window=cut.window * within)
            block = jax.lax.cond(
                within,
                partial(_choose_in_windows, gaps, cut),
                partial(_choose_blocks, gaps, state.turn),
                uniforms,
            )
        redraw = (free & ~within) | (block.redraw & offering)
        later = _later_values(gaps, old.value, redraw if gaps.tied is None else redraw | gaps.tied)
        offers = Offer(
            old.value,
            gaps.lived,
            redraw,
            block.step * offering,
            uniforms.value,
            later,
            old.log_density,
        )
        proposed, log_ratio = _propose(source, gaps, x, offers, own_cut)
        accept = ~offering | (jnp.log(uniforms.accept) < log_ratio)
        accept = accept if own_cut is None else accept[own_cut.window]
        new = jax.tree.map(partial(jnp.where, accept), proposed, old)

        offered = redraw & gaps.rated & jnp.where(free, number == 0, offering)
        accepted = (offered & accept).astype(state.counts.dtype)
        if before is not None:
            total, uniform = log_ratio.sum(axis=0), uniforms.accept[0]
            before, fails = _test_windows(
                before, number == 1, number == closing, old, total, uniform
            )
            new = jax.tree.map(partial(jnp.where, fails), before.histories, new)
            before = before._replace(accepted=before.accepted + within * accepted)
            accepted -= fails * before.accepted
        counts = jnp.stack([offered.sum(axis=1), accepted.sum(axis=1)], dtype=accepted.dtype)
        # The first pass chooses no block, so its variate is spare to say where the turns begin.
        first_turn = (uniforms.kind[0] * gaps.inners).astype(state.turn.dtype)
        turn = jnp.where(number == 0, first_turn, state.turn + 1)
        return _PassState(new, state.counts + counts, turn, before)

    zeros = jnp.zeros_like(gaps.power)
    histories = _Histories(value, zeros)
    before = None if windows is None else _BeforeWindows(histories, zeros[0], zeros)
    start = _PassState(histories, jnp.zeros((2, nodes), jnp.float32), gaps.inners, before)
    end = repeat(gaps.passes, one_pass, start)
    return end.histories.value, end.counts
