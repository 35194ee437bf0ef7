"""For each regime and treatment: whether weights can exist, and how its density ratio is found."""

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxcausal.gformula.correction.ratio import NOISE_POINTS, Transport
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.gformula.simulation.program import Plan
from jaxcausal.runtime.arrays import pad_to, single_precision, stack
from jaxcausal.tables.values.shape import MOST_NUMBERS

_CELLS = 32


def list_transports(
    layout: Layout, plan: Plan
) -> tuple[Transport, Bool[np.ndarray, "regime node"]]:
    """Each regime's at each node, and whether it has no weights there.

    That is so where it does anything but shift or scale a treatment that has no masses and no few values.
    """
    program, idle = plan.program, Transport(np.zeros(0), False, False, 1)
    found, impossible = [], np.zeros(plan.steps.shape, bool)
    for (regime, index), step in np.ndenumerate(plan.steps):
        node, number = layout.nodes[index], program.steps.intervention.rule[step]
        if not (number and node.modelled):
            found.append(idle)
            continue
        rule = jax.tree.map(lambda leaf, k=number: leaf[k], program.rules)
        own_function = program.steps.intervention.function[step] > 0
        strategy = program.protocols is not None and program.protocols.each.first[number] >= 0
        clips = rule.factor == 0 or np.isfinite([rule.lower, rule.upper]).any()
        few = _few_values(layout.pool(index))
        affine = not (own_function or strategy or clips or node.levels or len(few))
        random = own_function or rule.odds != 1 or (np.ptp(rule.amounts) > 0 and not rule.per_draw)
        edges = np.sort(np.append(few, (few[1:] + few[:-1]) / 2))
        if not (affine or node.levels or len(few)):
            impossible[regime, index] = len(node.parts) < 2
            seen = np.concatenate([own.values for own in layout.pool(index)])
            seen = seen[~np.isin(seen, node.shape.masses if node.shape else ())]
            if not impossible[regime, index]:
                edges = np.unique(np.nanquantile(seen, np.linspace(0, 1, _CELLS + 1)))
        found.append(Transport(edges, len(few) > 0, affine, NOISE_POINTS if random else 1))

    most = max(len(own.edges) for own in found)
    padded = [
        own._replace(edges=pad_to(own.edges, most, "edge" if len(own.edges) else "constant"))
        for own in found
    ]
    transports = jax.tree.map(lambda x: x.reshape(*plan.steps.shape, *x.shape[1:]), stack(padded))
    return single_precision(transports), impossible


def _few_values(pool: list[Node]) -> Float[np.ndarray, " value"]:
    """The possible values in the range that some nodes of a learned shape were seen in, if they are few."""
    shape = pool[0].shape
    if pool[0].form != "shaped" or shape is None or not (shape.numbers or shape.step):
        return np.zeros(0)
    if shape.numbers:
        return np.array(shape.numbers, float)
    seen = np.concatenate([node.values for node in pool])
    count = round((np.nanmax(seen) - np.nanmin(seen)) / shape.step) + 1
    return np.nanmin(seen) + shape.step * np.arange(count if count <= MOST_NUMBERS else 0)
