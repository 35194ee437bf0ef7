"""Where the weights change, and the passes that each change needs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxcausal.gformula.correction.lives import Lives
from jaxcausal.gformula.correction.one_step import (
    INTERVENE,
    NO_ROW,
    OBSERVE,
    SIMULATE,
    Move,
    Passes,
)
from jaxcausal.gformula.correction.ratio import Transport
from jaxcausal.gformula.correction.weights import Stages
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.simulation.program import Plan, noise_order
from jaxcausal.runtime.arrays import pad_to, padded_size, single_precision
from jaxcausal.runtime.control import Fixed, trips


class _Pass(NamedTuple):
    """The nodes that it simulates, how the first gets its value, and its weights as in `Move`."""

    nodes: range
    first: int
    cut: int
    plus: int
    minus: int


def _loses(layout: Layout, lives: Lives) -> np.ndarray:
    """The nodes at which the weights allow for people being lost."""
    attendance = np.array([node.presence == "attendance" for node in layout.nodes])
    return (lives.kept != 1).any(axis=1) | attendance & lives.dropout


def list_stages(layout: Layout, plan: Plan, lives: Lives, transports: Transport) -> Stages:
    """The rows of the table of weights, for a plan that runs every node.

    Weights are capped at √n · ln(n) / 5, as Gruber, Phillips, Lee and van der Laan (2022) advise.
    """
    acted = (plan.program.steps.intervention.rule[plan.steps] > 0).any(axis=0)
    changes = np.column_stack([acted | _loses(layout, lives), (lives.onward != 1).any(axis=1)])
    outcome = np.array([node.role == "outcome" for node in layout.nodes])
    missing = outcome & (lives.followed & ~lives.seen).any(axis=1)
    entry, row = changes.cumsum().reshape(-1, 2).T
    own = np.where(missing, row[-1] + np.cumsum(missing), entry)
    people = layout.starters.sum()
    stages = Stages(
        steps=plan.steps,
        transports=transports,
        entry=entry,
        row=row,
        own=own,
        reported=np.array(plan.indices),
        rows=Fixed(1 + row[-1] + missing.sum()),
        noises=Fixed(len(noise_order(layout))),
        waves=Fixed(len(layout.cohort.waves)),
        most=max(np.sqrt(people) * np.log(people) / 5, 10),
    )
    return single_precision(stages)


def _passes_of(acts: np.ndarray, lost: np.ndarray, stages: Stages, stop: int) -> Iterator[_Pass]:
    """Those of one regime, as far as a node. The latest comes first, and leaves the earlier nodes alone."""
    for node in reversed(range(stop)):
        before, entry, after = (
            stages.row[node - 1] if node else 0,
            stages.entry[node],
            stages.row[node],
        )
        if after != entry:
            yield _Pass(range(node + 1, stop), SIMULATE, node + 1, entry, after)
        if stages.own[node] != entry:
            yield _Pass(range(node, node + 1), SIMULATE, node, entry, stages.own[node])
        if acts[node]:
            yield _Pass(range(node + 1, stop), SIMULATE, node, NO_ROW, entry)
            yield _Pass(range(node, stop), INTERVENE, node, before, NO_ROW)
        elif lost[node]:
            yield _Pass(range(node, stop), SIMULATE, node, before, entry)


def list_passes(
    layout: Layout, plan: Plan, lives: Lives, stages: Stages, stops: Sequence[int]
) -> Passes:
    """Every move, where each regime's passes stop before one of these nodes.

    A whole history keeps the observed values that precede a pass. A summary, or the progress through a
    protocol, cannot be wound back, so there each pass replays the life from its start.
    """
    nodes, lost, count = layout.nodes, _loses(layout, lives), len(plan.indices)
    replays = layout.summarised or plan.program.protocols is not None
    run = np.array([node.presence is None for node in nodes])
    drawn = [not node.given or (node.responds and node.modelled) for node in nodes]
    slots = np.full(len(nodes), count)
    slots[plan.indices[1:]] = range(1, count)
    parts, intact = [np.zeros((len(Move._fields), 0), int)], 0
    for regime, (steps, stop) in enumerate(zip(plan.steps, stops, strict=True)):
        acts = plan.program.steps.intervention.rule[steps] > 0
        for own in (own for own in _passes_of(acts, lost, stages, stop) if own.nodes):
            start = own.nodes.start
            node = np.arange(0 if replays else min(intact, start), own.nodes.stop)
            mode = np.where(np.take(drawn, node), SIMULATE, INTERVENE)
            mode = np.select(
                [node < start, node == start], [OBSERVE, np.minimum(mode, own.first)], mode
            )
            slot = np.where(node < start, count, slots[node])
            fields = regime, steps[node], mode, slot, own.cut, own.plus, own.minus
            parts.append(np.stack(np.broadcast_arrays(*fields))[:, run[node]])
            intact = start
    moves = np.hstack(parts)
    padded = pad_to(moves, max(padded_size(moves.shape[1]), 1024))
    return single_precision(Passes(Move(*padded), trips(moves.shape[1])))
