"""Whether a treatment's models plainly miss its distribution, on which every regime acts."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcausal.common.notices import AssumptionWarning, warn
from jaxcausal.gformula.inference.pointwise import combine, evaluate
from jaxcausal.gformula.inference.posterior import CohortPosterior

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
    layout, misses = posterior.layout, []
    for index, node in enumerate(layout.nodes):
        if node.role != "treatment" or node.given or node.levels or not node.weight.any():
            continue
        own = [k for k, model in enumerate(layout.models) if model[0] == index]
        if node.shape and node.shape.normal and node.name not in with_formulas:
            continue
        replicates = combine(node, [evaluate(posterior, k, slice(1)).replicate[:, 0] for k in own])
        completed = np.array([layout.completed(imputed) for imputed in posterior.imputed[:, 0]])
        rows, previous = node.weight > 0, layout.previous(index)
        pair = [np.float32(a[:, rows]).ravel() for a in (completed[:, index], replicates)]
        weight = np.tile(node.weight[rows], len(completed))
        found = [_largest_gap(*pair, weight / weight.sum(), node.offset)]
        if previous is not None:
            before = completed[:, previous][:, rows].ravel()
            found.append(
                (*(np.average(a == np.float32(before), weights=weight) for a in pair), "unchanged")
            )
        for observed, modelled, what in found:
            if (gap := abs(observed - modelled)) > max(
                _PLAIN_MISS, _BY_CHANCE / node.weight.sum() ** 0.5
            ):
                time = f"{layout.cohort.waves.name} {layout.time_label(node)}"
                text = f"at {time}, {observed:.0%} of values are {what}, but {modelled:.0%} of the model's"
                misses.append(Miss(gap, node.name, text))
    return max(misses, key=lambda miss: miss.distance, default=None)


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
