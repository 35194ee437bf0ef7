"""Metropolis-Hastings updates of the gaps in people's histories, given one draw of every model.

One pass through the nodes offers each person new values for a block of their own gaps, drawn from the
conditional models, and accepts on the likelihood of the rest of their history. A gap is one of:

- *inner*, if a measurement follows it. These take turns, alone or with the gaps that come next. A
  continuous one alone sometimes takes a random step instead, for when what follows pins it down.
- *trailing*, if only vital status follows. These are redrawn from some node to the end, so that
  values imputed after dropout never hold each other in place.
- *free*, if nothing follows. These are in no likelihood, and are redrawn with every block.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.gformula.inference.completed import Completed, RegressionLayout
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners.conditional import unstandardise
from jaxcausal.learners.protocol import Family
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

    node: Any
    source: Any
    equation: Any
    equations: Any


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


def _offer_continuous(
    model: Any, draws: PyTree, gaps: Gaps, visit: Visit, now: Completed, offer: _Offer
) -> tuple[Array, Array, Array]:
    """The new value, its log-density, and who drew it from that density."""
    place, conditional = (
        at(gaps.sheet.places, visit.node),
        model.conditional(at(draws, visit.equation[0]), now.x),
    )
    old, drawn = at(now.x.values, place.column), conditional.sample(offer.uniform)
    stepped = old + offer.step * (drawn - conditional.sample(1 - offer.uniform))
    new = jnp.where(offer.step > 0, stepped, jnp.where(offer.redraw, drawn, old))
    value = unstandardise(conditional, new, *at(gaps.sheet.encoding[:2], place.column))
    value = jnp.where(place.logged, jnp.exp(value), value)
    return value, conditional.log_density(new), offer.redraw & (offer.step == 0)


def _offer_discrete(
    model: Any, draws: PyTree, gaps: Gaps, visit: Visit, now: Completed, offer: _Offer
) -> tuple[Array, Array, Array]:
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
    return level, jnp.where(absorbed, jnp.log(level), log_density), offer.redraw


def _choose_blocks(
    gaps: Gaps, turn: Int[Array, " person"], uniform: Float[Array, "2 person"]
) -> tuple[Bool[Array, "node person"], Float[Array, "node person"]]:
    """Each person's block, and the size of any random step. Neither depends on the values."""
    index, (how, where) = jnp.arange(len(gaps.unknown))[:, None], uniform
    some = gaps.inners > 0
    first = jnp.take_along_axis(gaps.inner, turn[None] % jnp.maximum(gaps.inners, 1), axis=0)
    last = jnp.where(how < _ALONE, first + 1, jnp.take_along_axis(gaps.run_end, first, axis=0))
    start, stop = gaps.trailing
    # Half the time all the trailing gaps go. Beside an inner one, a quarter of the time none do.
    tail = start + jnp.floor(jnp.maximum(2 * where - 1, 0) * (stop - start) * (1 + some))
    step = jnp.where(some & (how < _STEP), jnp.exp(-5 * how / _STEP), 0)
    # The barrier keeps XLA from recomputing these for every node.
    first, last, tail, step = jax.lax.optimization_barrier((first, last * some, tail, step))
    block = gaps.unknown & (((index >= first) & (index < last)) | (index >= tail))
    return block, jnp.where(index == first, step, 0)


def update_gaps(
    key: PRNGKeyArray,
    models: Sequence[tuple[Any, Family]],
    draws: Sequence[PyTree],
    gaps: Gaps,
    completed: Completed,
) -> tuple[Completed, Float[Array, "2 node"]]:
    """Offer everyone several blocks. Also returns how many values were offered, and accepted."""
    sources = [
        partial(_offer_continuous if family == "gaussian" else _offer_discrete, model, own, gaps)
        for (model, family), own in zip(models, draws, strict=True)
    ]
    free = gaps.unknown & (gaps.power == 0)

    def one_pass(number: Array, carry: tuple) -> tuple:
        current, log_density, counts, turn = carry
        uniform = open_uniform(jax.random.fold_in(key, number), (len(free) + 3, free.shape[1]))
        block, step = _choose_blocks(gaps, turn, uniform[-2:])
        # The first pass draws only the free gaps, and so finds the likelihood under the new models.
        first = number == 0
        block, step = free | (block & ~first), step * ~first
        turn = jnp.where(first, (uniform[-2] * gaps.inners).astype(turn.dtype), turn + 1)

        def visit_node(k: Array, carry: tuple) -> tuple:
            new, new_density, gain = carry
            visit = at(gaps.visits, k)
            offer, power = (
                _Offer(*at((block, step, uniform), visit.node)),
                at(gaps.power, visit.node),
            )
            value, density, drawn = jax.lax.switch(visit.source, sources, visit, new, offer)
            density = jnp.where(power > 0, power * density, 0)
            gain += jnp.where(drawn, 0, density - at(log_density, visit.node))
            changes = offer.redraw & jnp.isfinite(value)
            value = jnp.where(changes, value, at(new.value, visit.node))
            x = at(gaps.sheet.places, visit.node).write(gaps.sheet.encoding, new.x, value, changes)
            gain = jnp.where(offer.redraw & ~changes & (power > 0), -jnp.inf, gain)
            return (
                Completed(put(new.value, value, visit.node), x),
                put(new_density, density, visit.node),
                gain,
            )

        start = current, log_density, jnp.zeros_like(uniform[0])
        *new, gain = jax.lax.fori_loop(jnp.int32(0), gaps.length, visit_node, start)
        accept = first | (jnp.log(uniform[-3]) < gain)
        current, log_density = jax.tree.map(partial(jnp.where, accept), new, [current, log_density])
        offered = block & gaps.rated & (free == first)
        counts += jnp.stack([offered, offered & accept]).sum(axis=2, dtype=counts.dtype)
        return current, log_density, counts, turn

    counts = jnp.zeros((2, len(free)), jnp.float32)
    start = completed, jnp.zeros_like(gaps.power), counts, gaps.inners
    completed, _, counts, _ = jax.lax.fori_loop(jnp.int32(0), gaps.passes + 1, one_pass, start)
    return completed, counts
