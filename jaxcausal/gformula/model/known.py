"""Conditions and known rules, as functions of the values of all nodes.

They read values, and not a history, so they are the same for both kinds. They compute in NumPy or in JAX,
as the values are.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcausal.gformula.model.nodes import Node
from jaxcausal.learners.protocol import AnyArray
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.known import bind_rules
from jaxcausal.tables.conditions import Condition

type Values = Float[AnyArray, "node person"]


def list_reads(
    condition: Condition, cohort: Cohort, nodes: Sequence[Node], subject: int
) -> Int[np.ndarray, "node input"]:
    """At each node of the numbered variable, the nodes that a condition reads; otherwise -1."""
    variables, reads = cohort.variables, np.full((len(nodes), len(condition.inputs)), -1)
    number = {(node.name, node.wave): k for k, node in enumerate(nodes) if node.variable}
    for wave in variables[subject].waves:
        reads[number[variables[subject].name, wave]] = [
            -1 if own is None else number[variables[place].name, own]
            for place, own in condition.sources(variables, wave)
        ]
    return reads


def read_nodes(values: Values, nodes: Int[AnyArray, "*read"]) -> Float[AnyArray, "*read person"]:
    """The values of some nodes, and NaN for the node -1."""
    xp = values.__array_namespace__()
    return xp.where(nodes[..., None] < 0, xp.nan, values[xp.maximum(nodes, 0)])


class _Rule(NamedTuple):
    """One rule.

    Attributes:
        applies: Whether each node is one that it can settle.
        copies: The node whose value it gives each, or -1 if it gives the fixed `value`.
    """

    condition: Condition
    applies: Bool[AnyArray, " node"]
    reads: Int[AnyArray, "node input"]
    copies: Int[AnyArray, " node"]
    value: Float[AnyArray, ""]


class KnownValues(NamedTuple):
    """What a cohort's rules make each value. Of several that hold, the first counts."""

    rules: tuple[_Rule, ...]
    time: Float[AnyArray, " node"]

    @classmethod
    def of(
        cls, cohort: Cohort, nodes: Sequence[Node], previous: Sequence[int | None]
    ) -> Self | None:
        """Those of a cohort, if it has rules. `previous` is the node of each one's last value."""
        rules, before = [], np.array([-1 if own is None else own for own in previous])
        for rule in bind_rules(cohort.rules, cohort.variables, cohort.waves.name):
            variable = cohort.variables[rule.subject]
            applies = np.array([node.variable is variable for node in nodes])
            applies &= (before >= 0) | (not rule.carries)
            reads = list_reads(rule.condition, cohort, nodes, rule.subject)
            copies = np.where(applies & rule.carries, before, -1)
            rules.append(
                _Rule(rule.condition, applies, reads, copies, rule.value - variable.offset)
            )
        times = cohort.waves.to_numpy(float)[[node.wave for node in nodes]]
        return single_precision(cls(tuple(rules), times)) if rules else None

    def __call__(self, values: Values, node: Any = slice(None)) -> Float[AnyArray, "*node person"]:
        """What the rules make one node, or all, given the values before it; NaN where none holds."""
        xp = values.__array_namespace__()
        time, known = xp.asarray(self.time)[node][..., None], xp.full_like(values[node], xp.nan)
        for rule in reversed(self.rules):
            applies, reads, copies = (xp.asarray(own)[node] for own in rule[1:4])
            inputs = [read_nodes(values, reads[..., k]) for k in range(reads.shape[-1])]
            holds = rule.condition([own.astype(time.dtype) for own in inputs], time) == 1
            value = xp.where(copies[..., None] < 0, rule.value, read_nodes(values, copies))
            known = xp.where(applies[..., None] & holds, value, known)
        return known

    def broken(
        self, values: Float[np.ndarray, "node person"], node: Any = slice(None)
    ) -> np.ndarray:
        """Whether each value of one node, or of all, differs from what a rule makes it."""
        known = np.asarray(self(values, node), np.float32)
        return abs(known - values[node].astype(np.float32)) > 0

    def inputs(self, node: int) -> list[int]:
        """The nodes that the rules of the numbered one depend on."""
        own = [rule for rule in self.rules if rule.applies[node]]
        return sorted({int(k) for r in own for k in (*r.reads[node], r.copies[node]) if k >= 0})

    def obeyed(self, values: Float[np.ndarray, "node person"], nodes: Sequence[Node]) -> np.ndarray:
        """A first guess at the gaps, changed to obey the rules as far as that is easy.

        Where a measured value would break one, each level of a discrete input's gap is tried. The
        sampler mends the rest.
        """
        values = values.copy()
        for index in np.flatnonzero(np.any([rule.applies for rule in self.rules], axis=0)).tolist():
            gaps = nodes[index].gaps
            for number in self.inputs(index):
                source = nodes[number]
                for level in range(source.levels * (source.variable.kind != "absorbing")):  # pyrefly: ignore[missing-attribute]
                    values[number, source.gaps & ~gaps & self.broken(values, index)] = level
            known = self(values, index)
            settled = gaps & ~np.isnan(known)
            obeying = np.where(settled, known, values[index])
            values[index] = obeying
        return values

    def ties(self, nodes: Sequence[Node]) -> Int[np.ndarray, "node person"]:
        """For each gap that a rule may tie to other values, the node at which they end; otherwise 0."""
        ends = np.zeros((len(nodes), len(nodes[0].values)), int)
        for index, node in reversed(list(enumerate(nodes))):
            if np.any(may_hold := node.ruled != 0):
                reach = np.maximum(ends[index], index + 1)
                own = np.where(node.gaps, reach, index)
                for number in (index, *self.inputs(index)):
                    tied = own * (may_hold & nodes[number].gaps)
                    further = np.maximum(ends[number], tied)
                    ends[number] = further
        return ends
