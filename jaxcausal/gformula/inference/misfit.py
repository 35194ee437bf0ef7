"""Whether a treatment's models plainly miss its distribution, on which every regime acts."""

from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcausal.common.notices import AssumptionWarning, warn
from jaxcausal.gformula.inference.pointwise import redraw
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.sampling.seeds import as_generator

_DRAWS = 4
_PLAIN_MISS, _BY_CHANCE = 0.07, 2.0

type Values = Float[np.ndarray, " person"]


class Miss(NamedTuple):
    """By how much of its people a model misplaces a treatment, and where."""

    distance: float
    name: Hashable
    text: str


def worst_miss(posterior: CohortPosterior, with_formulas: Collection[Hashable]) -> Miss | None:
    """The numeric treatment whose models, given the real histories, plainly give other values.

    Plainly is by over 7% of the people, and more than chance, in the share up to some value or in the
    share unchanged. A treatment that looked normal given its whole history is not asked about again,
    unless its learner has a formula.
    """
    layout, schedule, rng = posterior.layout, posterior.schedule, as_generator(posterior.key)
    asked = [
        index
        for index, node in enumerate(layout.nodes)
        if node.role == "treatment" and not (node.given or node.levels) and node.weight.any()
        if node.name in with_formulas or not (node.shape and node.shape.normal)
    ]
    if not asked:
        return None
    draws = np.linspace(0, schedule.chains * schedule.draws - 1, _DRAWS, dtype=int).tolist()
    completed = np.array([layout.completed(posterior.imputed[posterior.locate(k)]) for k in draws])
    histories = list(zip(draws, map(layout.encode, completed), strict=True))
    misses: list[Miss] = []
    for index in asked:
        replicates = np.array([redraw(posterior, index, draw, x, rng) for draw, x in histories])
        misses += _misses(layout, index, completed, replicates)
    return max(misses, key=lambda miss: miss.distance, default=None)


def _misses(
    layout: Layout,
    index: int,
    completed: Float[np.ndarray, "draw node person"],
    replicates: Float[np.ndarray, "draw person"],
) -> Iterator[Miss]:
    node, previous = layout.nodes[index], layout.previous(index)
    rows = node.weight > 0
    real, modelled = (
        a[:, rows].astype(np.float32).ravel() for a in (completed[:, index], replicates)
    )
    weight = np.tile(node.weight[rows] / node.weight.sum() / _DRAWS, _DRAWS)
    found = [_largest_gap(real, modelled, weight, node.offset)]
    if previous is not None:
        before = completed[:, previous][:, rows].astype(np.float32).ravel()
        found.append((weight @ (real == before), weight @ (modelled == before), "unchanged"))
    time = f"{layout.cohort.waves.name} {layout.time_label(node)}"
    for ours, its, what in found:
        if (gap := abs(ours - its)) > max(_PLAIN_MISS, _BY_CHANCE / node.weight.sum() ** 0.5):
            yield Miss(
                gap,
                node.name,
                f"at {time}, {ours:.0%} of values are {what}, but {its:.0%} of the model's",
            )


def _largest_gap(
    observed: Values, modelled: Values, weight: Values, offset: float
) -> tuple[float, float, str]:
    """The two distribution functions where they are furthest apart, and that place in words."""
    places, which = np.unique(np.append(observed, modelled), return_inverse=True)
    first, second = (np.cumsum(np.bincount(own, weight, len(places))) for own in np.split(which, 2))
    place = np.abs(first - second).argmax()
    return first[place], second[place], f"at most {offset + places[place]:.4g}"


def warn_of(miss: Miss | None) -> None:
    """Say that regimes act on a distribution that is not the treatment's."""
    if miss is not None:
        warn(
            f"The model of {miss.name!r} misses its distribution: {miss.text}. Regimes act on that "
            "distribution, so their effects may be wrong. See fit.check().distributions, and if the "
            "column has a kind in kinds= or a learner of its own, try the default.",
            AssumptionWarning,
        )
