"""Whole distributions, simulated and observed: quantiles, masses, and the change from the last wave."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.gformula.results.estimates import Estimates
from jaxcausal.gformula.simulation.histories import trajectories
from jaxcausal.gformula.simulation.population import Start
from jaxcausal.gformula.simulation.program import Plan
from jaxcausal.tables.cohort.shapes import find_masses
from jaxcausal.tables.errors import show

_QUANTILES, _CHANGES = (0.05, 0.25, 0.5, 0.75, 0.95), (0.1, 0.5, 0.9)
_MOST_SHARES = 8
_DRAWS, _MOST_PEOPLE, _COMPLETIONS, _MOST_WAVES = 200, 16_384, 10, 12

type Values = Float[np.ndarray, " person"]


class _Subject(NamedTuple):
    """A simulated node, and what is asked of it.

    Attributes:
        place: Its position among the nodes.
        previous: The node of its previous value, if it has one.
        shares: The values whose shares are wanted.
        repeats: Whether anyone's value was ever seen to stay unchanged.
    """

    place: int
    previous: int | None
    shares: tuple[float, ...]
    repeats: bool

    @classmethod
    def of(cls, layout: Layout, index: int) -> "_Subject":
        node = layout.nodes[index]
        grid = np.array([other.values for other in layout.past(node.name, len(layout.nodes))])
        distinct = np.unique(grid[~np.isnan(grid)]).tolist()
        shares = distinct if node.levels or len(distinct) <= _MOST_SHARES else find_masses(grid)
        return cls(
            index,
            layout.previous[index],
            () if node.levels == 2 else tuple(shares),
            bool((grid[1:] == grid[:-1]).any()),
        )

    def statistics(
        self, node: Node, values: Callable[[int], Values], weight: Values
    ) -> Iterator[tuple[str, str, float]]:
        """What each is of, its name and its value, among the people with these weights."""
        counts = weight > 0
        value, weight = values(self.place)[counts], weight[counts] / weight.sum()
        quantiles: Callable[..., Any] = partial(np.quantile, weights=weight, method="inverted_cdf")
        if not node.levels:
            for share, own in zip(_QUANTILES, quantiles(value, _QUANTILES), strict=True):
                yield "quantile", f"{share:.0%}", node.offset + float(own)
        for own in self.shares:
            name = show(node.shown(np.array([own]))[0]) if node.levels else f"{node.offset + own:g}"
            yield "share", name, weight @ _same(value, own)
        if self.previous is not None:
            before = values(self.previous)[counts]
            if self.repeats:
                yield "share", "unchanged", weight @ _same(value, before)
            if not node.levels:
                for share, own in zip(_CHANGES, quantiles(value - before, _CHANGES), strict=True):
                    yield "change", f"{share:.0%}", float(own)


def _same(one: Values, other: Values | float) -> np.ndarray:
    return np.float32(one) == np.float32(other)


def attenders(layout: Layout, index: int) -> Values:
    """The weights of the first wave's people who attend the wave of the numbered node; 0 for the others."""
    measured = layout.cohort.measured[layout.nodes[index].wave, layout.people]
    return layout.weights * layout.starters * measured


def _subjects(layout: Layout) -> list[_Subject]:
    """Each variable's simulated nodes that have attenders: all, or twelve that are evenly spaced."""
    each: dict[Hashable, list[int]] = {}
    for index, node in enumerate(layout.nodes):
        if node.variable and not node.given and attenders(layout, index).any():
            each.setdefault(node.name, []).append(index)
    places = {
        own[k]
        for own in each.values()
        for k in np.linspace(0, len(own) - 1, _MOST_WAVES).round().astype(int)
    }
    return [_Subject.of(layout, index) for index in sorted(places)]


def check_distributions(
    posterior: CohortPosterior, plan: Plan, key: PRNGKeyArray, people: int
) -> Estimates:
    """Each simulated variable's distribution among those who would attend, for 200 posterior draws."""
    layout, schedule, nodes = posterior.layout, posterior.schedule, posterior.layout.nodes
    subjects = _subjects(layout)

    def table(values: Callable[[int], Values], weight: Callable[[int], Values]) -> list[tuple]:
        return [
            (nodes[own.place].name, layout.cohort.waves[nodes[own.place].wave], *row)
            for own in subjects
            for row in own.statistics(nodes[own.place], values, weight(own.place))
        ]

    start = Start.of(layout)
    population = start.population(start.groups(), min(people, _MOST_PEOPLE))
    step_of = dict(zip(plan.indices, plan.found[0], strict=True))

    def simulated(number: int) -> list[float]:
        draw = jax.tree.map(lambda leaf: leaf[0], plan.draws(np.array([number])))
        own_key, steps = jax.random.fold_in(key, number), plan.program.steps
        lives = jax.device_get(
            trajectories(plan.simulator, plan.program, population, draw, own_key)
        )

        def attending(index: int) -> Values:
            step = step_of[index]
            present = lives.present[steps.attendance.written[step]]
            return 1e-30 + lives.alive[steps.survival.stage[step]].astype(float) * present

        return [row[-1] for row in table(lives.values.__getitem__, attending)]

    observed = [
        table(own.__getitem__, partial(attenders, layout))
        for own in posterior.completed(_COMPLETIONS)
    ]
    labels = pd.DataFrame(observed[0], columns=["variable", "time", "statistic", "at", "observed"])
    labels["observed"] = np.mean([[row[-1] for row in own] for own in observed], axis=0)
    numbers = np.arange(schedule.chains * schedule.draws).reshape(schedule.chains, -1)
    numbers = numbers[:, :: -(-numbers.size // _DRAWS)]
    draws = np.array([[simulated(number) for number in chain] for chain in numbers.tolist()])
    return Estimates("distributions", labels, draws, layout.cohort.outline)
