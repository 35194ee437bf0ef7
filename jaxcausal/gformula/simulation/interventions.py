"""What the user's regimes do at each node of a treatment, as arrays and traced functions."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcausal.gformula.model.known import list_reads
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.simulation.history import CustomRule, TracedRule
from jaxcausal.gformula.simulation.protocol import ALWAYS, Protocol, Protocols
from jaxcausal.gformula.simulation.regimes import Custom, Regime
from jaxcausal.gformula.simulation.rules import Rule, natural_course
from jaxcausal.gformula.simulation.strategies import Strategy
from jaxcausal.runtime.arrays import stack
from jaxcausal.runtime.control import Fixed
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.conditions import Condition
from jaxcausal.tables.errors import show
from jaxcausal.tables.values.variables import Variable

NATURAL = "natural"

type Regimes = Mapping[str, Regime | Mapping[Hashable, Regime]]


class Interventions(NamedTuple):
    """Some regimes, after the natural course.

    Attributes:
        rules: One that changes nothing, and then one for each regime and treatment.
        functions: The users' distinct functions.
        protocols: What goes with each rule, if any regime is a trial's strategy.
        changes: For each regime, how it changes the `Intervention` of each node.
    """

    rules: list[Rule]
    functions: list[TracedRule]
    protocols: Protocols | None
    changes: list[dict[int, dict[str, Any]]]


def by_treatment(layout: Layout, regimes: Regimes) -> list[Mapping[Hashable, Regime]]:
    """Check the regimes, and give each as what it does to each treatment."""
    if not isinstance(regimes, Mapping):
        raise TypeError('regimes must be a dict such as {"cap": jc.Threshold(upper=140)}.')
    names = [treatment.name for treatment in layout.cohort.treatments]
    result = []
    for label, regime in regimes.items():
        if not isinstance(label, str) or label == NATURAL:
            raise ValueError(f"A regime's name must be text other than {NATURAL!r}, not {label!r}.")
        if isinstance(regime, Regime) and len(names) > 1:
            raise ValueError(
                f"Regime {label!r} must say which of {names} it acts on: {{name: regime}}."
            )
        parts = regime if isinstance(regime, Mapping) else {names[0]: regime}
        if not parts or not set(parts) <= set(names):
            raise ValueError(
                f"Regime {label!r} acts on {list(parts)}, but the treatments are {names}."
            )
        if not all(isinstance(part, Regime) for part in parts.values()):
            raise TypeError(
                f"Regime {label!r} must be such as jc.Shift or jc.Custom, not {regime!r}."
            )
        result.append(parts)
    return result


def list_interventions(layout: Layout, regimes: Regimes, key: PRNGKeyArray) -> Interventions:
    """Check the regimes, and find what each does."""
    cohort, rules = layout.cohort, [natural_course(len(layout.cohort.waves))]
    functions: dict[Hashable, tuple[int, TracedRule]] = {}
    strategies: dict[int, tuple[Strategy, Variable, int]] = {}
    changes: list[dict[int, dict[str, Any]]] = [{}]
    for part in by_treatment(layout, regimes):
        changes.append({})
        for treatment in (t for t in cohort.treatments if t.name in part):
            regime = part[treatment.name]
            rule = regime.rule(_from_time_zero(treatment, cohort, regime), cohort.waves, key)
            indices = [
                k
                for k, n in enumerate(layout.nodes)
                if n.variable is treatment and rule.active[n.wave]
            ]
            changes[-1] |= {index: {"rule": len(rules)} for index in indices}
            if isinstance(regime, Strategy):
                strategies[len(rules)] = regime, treatment, indices[0]
            rules.append(rule.measured_from(treatment.offset))
            if isinstance(regime, Custom):
                for index, (own, reads) in zip(
                    indices, _trace(layout, regime, indices), strict=True
                ):
                    number, _ = functions.setdefault(own.identity, (1 + len(functions), own))
                    changes[-1][index] |= {"function": number, "reads": reads}
    protocols = _protocols(layout, strategies, len(rules)) if strategies else None
    return Interventions(rules, [own for _, own in functions.values()], protocols, changes)


def _from_time_zero(treatment: Variable, cohort: Cohort, regime: Regime) -> Variable:
    """The treatment at the waves at which a regime can act."""
    zero, waves = cohort.waves[cohort.origin], [k for k in treatment.waves if k >= cohort.origin]
    early = isinstance(regime.start, Real) and regime.start < zero
    if cohort.origin and (early or not waves):
        fault = f"start={regime.start} is" if early else f"{treatment.name!r} is set only"
        raise ValueError(
            f"{fault} before time zero, which is {cohort.waves.name} {show(zero)}. The earlier rows supply "
            f"history only. To act in them, give the Cohort time_zero={show(cohort.waves[0])}."
        )
    return replace(treatment, waves=tuple(waves))


def _trace(
    layout: Layout, regime: Custom, indices: Sequence[int]
) -> Iterator[tuple[TracedRule, list[int]]]:
    """A user's function at each of some nodes of a treatment, and the nodes whose values it reads."""
    nodes, times = layout.nodes, layout.cohort.waves.tolist()
    treatment = nodes[indices[0]].variable
    assert treatment is not None
    stop = max(k for k, node in enumerate(nodes) if node.variable is treatment)
    numbers = [k for k in range(stop) if nodes[k].variable]
    values = [(variable, node.wave) for node in nodes[:stop] if (variable := node.variable)]
    for index in indices:
        wave, count = nodes[index].wave, bisect_left(numbers, index)
        rule = CustomRule(
            regime.function, treatment, times[wave], wave, values[:count], values[count:]
        )
        traced = TracedRule.of(rule)
        yield traced, [numbers[place] for place in traced.reads]


def _protocols(
    layout: Layout, strategies: Mapping[int, tuple[Strategy, Variable, int]], rules: int
) -> Protocols:
    """The protocols of so many rules. Some have a strategy, with its treatment and its first node."""
    cohort, nodes, each = layout.cohort, layout.nodes, [Protocol()] * rules
    numbers: dict[tuple[Condition, int], int] = {}
    for rule, (strategy, treatment, first) in strategies.items():
        protocol, subject = strategy._protocol(treatment), cohort.variables.index(treatment)
        if not np.any(cohort.values[subject] - treatment.offset == protocol.off):
            raise ValueError(
                f"{type(strategy).__name__} needs a treatment that can be off, but nobody has "
                f"{treatment.name!r} at {show(strategy.off or 0)}. Give the untreated value as off=."
            )
        for field, text in strategy._conditions().items():
            condition = Condition.of(text, cohort.variables, cohort.waves.name, subject)
            number = numbers.setdefault((condition, subject), ALWAYS + 1 + len(numbers))
            protocol = protocol._replace(**{field: number})
        each[rule] = protocol._replace(first=first, treatment=cohort.treatments.index(treatment))
    most = max([1, *(len(condition.inputs) for condition, _ in numbers)])
    reads = np.full((ALWAYS + 1 + len(numbers), len(nodes), most), -1)
    for (condition, subject), number in numbers.items():
        reads[number, :, : len(condition.inputs)] = list_reads(condition, cohort, nodes, subject)
    return Protocols(
        each=stack(each),
        conditions=tuple(condition for condition, _ in numbers),
        reads=reads,
        previous=np.array([-1 if own is None else own for own in layout.previous]),
        time=cohort.waves.to_numpy(float)[[node.wave for node in nodes]],
        treatments=Fixed(len(cohort.treatments)),
    )
