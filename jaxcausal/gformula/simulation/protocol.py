"""A trial's protocol as arrays: when treatment must start, whether it may stop, and who is excused."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.gformula.model.known import read_nodes
from jaxcausal.learners.protocol import AnyArray
from jaxcausal.runtime.arrays import at, put
from jaxcausal.runtime.control import Fixed
from jaxcausal.tables.conditions import Condition

NEVER, ALWAYS = range(2)
"""The numbers of the two conditions that read nothing. Those of the users' own follow."""

type People = Float[Array, " person"]


class Protocol(NamedTuple):
    """What a protocol demands of one treatment. By default, nothing.

    Attributes:
        on, off: The value that a forced start gives, and the one that means untreated.
        grace: By how many of the treatment's waves the start may follow the condition `when`.
        withholds: Whether treatment is withheld until that condition is met.
        stays: Whether someone who would stop keeps their last value.
        when, unless: The numbers of that condition, and of the one that excuses a person for good.
        first, treatment: The first node at which it acts, and the treatment's position among them.
    """

    on: Any = 0.0
    off: Any = 0.0
    grace: Any = 0
    withholds: Any = False
    stays: Any = False
    when: Any = NEVER
    unless: Any = NEVER
    first: Any = -1
    treatment: Any = 0


class Progress(NamedTuple):
    """Where each pseudo-person stands in a protocol.

    Attributes:
        eligible: At how many waves, from the one at which the condition was first met, they have been.
        started: Whether they have been treated at any of those.
    """

    eligible: Int[Array, "*treatment person"]
    started: Bool[Array, "*treatment person"]
    excused: Bool[Array, "*treatment person"]


def follow(
    protocol: Protocol,
    progress: Progress,
    natural: People,
    previous: People,
    met: Bool[Array, " person"],
    excuse: Bool[Array, " person"],
) -> tuple[People, Progress]:
    """The treatment given at one wave. `previous` is the last one given, or NaN."""
    eligible = progress.eligible + (met | (progress.eligible > 0))
    stops = (natural == protocol.off) & (previous != protocol.off) & ~jnp.isnan(previous)
    binds = (eligible > 0) | (protocol.when == NEVER)
    value = jnp.where(protocol.stays & binds & stops, previous, natural)
    overdue = (eligible > protocol.grace) & ~progress.started & (value == protocol.off)
    value = jnp.where(overdue, protocol.on, value)
    value = jnp.where(protocol.withholds & (eligible == 0), protocol.off, value)
    excused = progress.excused | excuse
    value = jnp.where(excused, natural, value)
    started = progress.started | ((eligible > 0) & (value != protocol.off))
    return value, Progress(eligible, started, excused)


class Protocols(NamedTuple):
    """The protocol that goes with each of a program's rules, and what they read.

    Attributes:
        reads: By the number of each condition, the nodes that it reads at each node; or -1.
        previous, time: Each node's last value's node, or -1; and its time.
        treatments: Their number.
    """

    each: Protocol
    conditions: tuple[Condition, ...]
    reads: Int[AnyArray, "condition node input"]
    previous: Int[AnyArray, " node"]
    time: Float[AnyArray, " node"]
    treatments: Fixed

    def at_first(self, people: int) -> Progress:
        """The progress of so many pseudo-persons, before any wave."""
        return Progress(
            *(jnp.zeros((self.treatments, people), own) for own in (jnp.int32, bool, bool))
        )

    def prepare(
        self, rule: Array, node: Array, values: Float[Array, "node person"]
    ) -> Callable[[People, Progress], tuple[People, Progress]]:
        """What one rule's protocol does at a node, as a function that holds only the values it needs."""
        protocol, time = at(self.each, rule), at(self.time, node)
        numbers = protocol.when, protocol.unless
        inputs = [read_nodes(values, at(at(self.reads, number), node)) for number in numbers]
        previous = read_nodes(values, at(self.previous, node))

        def test(condition: Condition, own: Array) -> Array:
            holds = condition(list(own[: len(condition.inputs)]), time) == 1
            return jnp.broadcast_to(holds, previous.shape)

        tests: list[Callable[[Array], Array]] = [
            lambda _: jnp.zeros(previous.shape, bool),
            lambda _: jnp.ones(previous.shape, bool),
            *(partial(test, condition) for condition in self.conditions),
        ]

        def apply(natural: People, progress: Progress) -> tuple[People, Progress]:
            before, fresh = at(progress, protocol.treatment), at(self.at_first(len(natural)), 0)
            own = jax.tree.map(partial(jnp.where, node == protocol.first), fresh, before)
            met, excuse = (
                jax.lax.switch(number, tests, read)
                for number, read in zip(numbers, inputs, strict=True)
            )
            value, own = follow(protocol, own, natural, previous, met, excuse)
            # A rule with no protocol has no treatment of its own, and must leave the others' alone.
            own = jax.tree.map(partial(jnp.where, protocol.first >= 0), own, before)
            return value, put(progress, own, protocol.treatment)

        return apply
