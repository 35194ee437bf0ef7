"""New values for one node's gaps, proposed from its own models."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxcausal.gformula.inference.completed import Response
from jaxcausal.gformula.model.mixed import Mixed, binary_chances
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.gformula.model.values import PossibleValues
from jaxcausal.learners.conditional import unstandardise
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import AnyArray, Predictors
from jaxcausal.runtime.arrays import at
from jaxcausal.runtime.control import repeat_up_to

_LOG_RESOLUTION = -20.0
_COPY = 0.3
_BROKEN = -1e4
"""The log-density of a value that breaks a known rule. It is finite, so that a first guess can be mended."""


class Visit(NamedTuple):
    """A node that a pass goes through.

    Attributes:
        source, equation: The position of its model, and of a numeric node's equation in that stack.
        binary_source, binaries, binary_count: The same for its levels or its atoms, and how many those are.
    """

    node: Int[AnyArray, ""]
    source: Int[AnyArray, ""]
    equation: Int[AnyArray, ""]
    binary_source: Int[AnyArray, ""]
    binaries: Int[AnyArray, " slot"]
    binary_count: Int[AnyArray, ""]


class Offer(NamedTuple):
    """One node's part in a pass.

    Attributes:
        old, lived: Its present values, and its `lived`.
        redraw: Who gets a new value.
        step: Who of those steps from the old value, and by what share of its spread.
        later: Where it may stay unchanged, the variable's next value that is not redrawn; or NaN.
        log_density: That of the old value, given the old history.
    """

    old: Float[Array, " person"]
    lived: Float[Array, " person"]
    redraw: Bool[Array, " person"]
    step: Float[Array, " person"]
    uniform: Float[Array, " person"]
    later: Float[Array, " person"]
    log_density: Float[Array, " person"]


class Proposal(NamedTuple):
    """A node's new values and their log-density. A value that is not a number is refused.

    Attributes:
        drawn: Who drew theirs, so that its density cancels from the acceptance ratio.
        correction: What it adds to the log of that ratio all the same.
    """

    value: Float[Array, " person"]
    log_density: Float[Array, " person"]
    drawn: Bool[Array, " person"]
    correction: Float[Array, " person"]


def propose(
    models: Sequence[tuple[Any, Form]],
    draws: Sequence[PyTree],
    encoding: Encoding,
    visit: Visit,
    response: Response,
    x: Predictors,
    offer: Offer,
    *,
    ruled: bool = False,
) -> Proposal:
    """New values from whichever model the node has. `ruled` says that the cohort has known rules."""
    chances: Any = None
    if any(form == "shaped" for _, form in models):
        count = visit.binary_count * response.possible.has_atoms
        chances = binary_chances(models, draws, visit.binary_source, visit.binaries, count, x)
    offers: dict[str, Callable[..., Proposal]] = {
        "gaussian": _continuous_under_rules if ruled else _continuous,
        "probit": _discrete,
        "shaped": partial(_shaped, chances),
    }
    sources = [
        partial(offers[form], model, own, encoding)
        for (model, form), own in zip(models, draws, strict=True)
    ]
    return jax.lax.switch(visit.source, sources, visit, response, x, offer)


def obey_rules(
    source: Callable[[Offer], Proposal],
    possible: PossibleValues,
    offer: Offer,
    gap: Bool[Array, " person"],
    known: Float[Array, " person"],
    known_before: Float[Array, " person"],
) -> tuple[Offer, Proposal]:
    """A proposal that obeys the known rules, which give `known` in the new history, and else NaN.

    A gap that a rule settles in either history is redrawn with the block, whatever that is: from the
    rule if it holds now, and otherwise from the model. The reverse move redraws the same gaps, so their
    densities cancel. A measured value has the probability 1 if it is what a rule makes it.
    """
    holds, held = ~jnp.isnan(known), ~jnp.isnan(known_before)
    either = holds | held
    offer = offer._replace(
        redraw=offer.redraw | (gap & either), step=jnp.where(either, 0, offer.step)
    )
    free = source(offer)
    obeys = offer.redraw | (offer.old == known)
    back = jnp.where(held, 0, _log_surplus(possible, offer, offer.old, offer.log_density))
    forth = jnp.where(holds, 0, _log_surplus(possible, offer, free.value, free.log_density))
    return offer, Proposal(
        value=jnp.where(holds, known, free.value),
        log_density=jnp.where(holds, jnp.where(obeys, 0, _BROKEN), free.log_density),
        drawn=free.drawn,
        correction=jnp.where(either, back - forth, free.correction),
    )


def _copy_chance(offer: Offer) -> Float[Array, " person"]:
    """The probability κ with which a draw is the variable's next value."""
    return jnp.where(jnp.isnan(offer.later), 0, _COPY)


def _log_surplus(possible: PossibleValues, offer: Offer, value: Array, log_density: Array) -> Array:
    """The log of q(v) / P(v), where q(v) = κ [v is the next value] + (1 − κ) P(v)."""
    copied = jnp.where(possible.same(value, offer.later), jnp.log(_COPY) - log_density, -jnp.inf)
    return jnp.logaddexp(copied, jnp.log1p(-_copy_chance(offer)))


def _continuous(
    model: Any,
    draws: PyTree,
    encoding: Encoding,
    visit: Visit,
    response: Response,
    x: Predictors,
    offer: Offer,
) -> Proposal:
    """A draw from the node's model, or a symmetric step from the old value."""
    (place, possible), (centre, scale) = response, response.units(encoding)
    conditional = model.conditional(at(draws, visit.equation), x)
    old, drawn = place.standardise(encoding, offer.old), conditional.sample(offer.uniform)
    stepped = old + offer.step * (drawn - conditional.sample(1 - offer.uniform))
    new = jnp.where(offer.step > 0, stepped, jnp.where(offer.redraw, drawn, old))
    exact = unstandardise(conditional, new, centre, scale)
    value = possible.nearest(exact)
    new = jnp.where(offer.redraw & (value != exact), (value - centre) / scale, new)
    value = jnp.where((offer.step > 0) & (jnp.abs(value - exact) > possible.step), jnp.nan, value)
    value = jnp.where(place.logged, jnp.exp(value), value)
    drew = offer.redraw & (offer.step == 0)
    return Proposal(value, conditional.log_density(new), drew, jnp.zeros_like(value))


def _continuous_under_rules(
    model: Any,
    draws: PyTree,
    encoding: Encoding,
    visit: Visit,
    response: Response,
    x: Predictors,
    offer: Offer,
) -> Proposal:
    """`_continuous`, with probabilities that can be compared with a rule's, and copies as `_shaped` has."""
    possible, kappa = response.possible, _copy_chance(offer)
    draws_anew = offer.redraw & (offer.step == 0)
    copies = draws_anew & (offer.uniform < kappa)
    rescaled = jnp.maximum((offer.uniform - kappa) / (1 - kappa), 2**-24)
    own = offer._replace(
        old=jnp.where(copies, offer.later, offer.old),
        redraw=offer.redraw & ~copies,
        uniform=jnp.where(draws_anew, rescaled, offer.uniform),
    )
    free = _continuous(model, draws, encoding, visit, response, x, own)
    width = jnp.log(possible.step / response.units(encoding)[1])
    log_density = free.log_density + jnp.where(possible.step > 0, width, _LOG_RESOLUTION)
    value = jnp.where(copies, offer.later, free.value)
    correction = _log_surplus(possible, offer, offer.old, offer.log_density)
    correction -= _log_surplus(possible, offer, value, log_density)
    return Proposal(value, log_density, draws_anew, correction)


def _shaped(
    chances: Array,
    model: Any,
    draws: PyTree,
    encoding: Encoding,
    visit: Visit,
    response: Response,
    x: Predictors,
    offer: Offer,
) -> Proposal:
    """A draw from the node's models, a symmetric step, or a copy of the variable's next value.

    A continuous value counts as an interval far narrower than any digit, so that it can be compared with
    an atom. No draw would hit the next value, which the gap equals if that one is unchanged. So with
    probability κ the proposal is that value: q(v) = κ [v is the next] + (1 − κ) P(v).
    """
    possible, old, (centre, scale) = response.possible, offer.old, response.units(encoding)
    rest = model.conditional(at(draws, visit.equation), x).rescaled(centre, scale)
    mixed = Mixed.of(possible, x, chances, rest)

    steps = (offer.step > 0) & ~possible.listed
    kappa = _copy_chance(offer)
    drawn = mixed.quantile(jnp.maximum((offer.uniform - kappa) / (1 - kappa), 2**-24))
    drawn = jnp.where(offer.uniform < kappa, offer.later, drawn)
    exact = old + offer.step * scale * jnp.log(offer.uniform / (1 - offer.uniform))
    stepped = possible.nearest(exact)
    # An atom off the grid could be left by a step, but never reached by one.
    reversible = possible.same(possible.nearest(old), old) & (
        jnp.abs(stepped - exact) <= possible.step
    )
    new = jnp.where(steps, stepped, jnp.where(offer.redraw, drawn, old))
    log_density = mixed.log_probability(new, _LOG_RESOLUTION + jnp.log(scale))

    correction = _log_surplus(possible, offer, old, offer.log_density)
    correction -= _log_surplus(possible, offer, new, log_density)
    value = jnp.where(steps & ~reversible, jnp.nan, new)
    return Proposal(value, log_density, offer.redraw & ~steps, correction)


def _discrete(
    model: Any,
    draws: PyTree,
    encoding: Encoding,
    visit: Visit,
    response: Response,
    x: Predictors,
    offer: Offer,
) -> Proposal:
    """A draw from the node's models, each of which says whether the value passes one more level."""
    old, lived = offer.old, offer.lived

    def pass_level(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        beyond, level, log_density = carry
        conditional = model.conditional(at(draws, at(visit.binaries, k)), x)
        beyond *= conditional.mean
        passes = jnp.where(offer.redraw, offer.uniform > 1 - beyond, old > k).astype(old.dtype)
        log_density += jnp.where(level == k, conditional.timed_log_density(passes, lived), 0)
        return beyond, level + passes, log_density

    zero = jnp.zeros_like(old)
    start = zero + 1, zero, zero
    _, level, log_density = repeat_up_to(len(visit.binaries), visit.binary_count, pass_level, start)
    absorbed = response.place.absorbed(encoding, x)
    level = jnp.where(absorbed & offer.redraw, 1, level)
    return Proposal(level, jnp.where(absorbed, jnp.log(level), log_density), offer.redraw, zero)
