"""Whether a treatment's models plainly miss its distribution, on which every regime acts."""

from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcausal.common.notices import AssumptionWarning, warn
from jaxcausal.gformula.inference.pointwise import redraw
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.equations import Equation, Rows
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.sampling.seeds import as_generator

_DRAWS = 4
_PLAIN_MISS, _BY_CHANCE = 0.07, 2.0

type Values = Float[np.ndarray, " row"]
type _Sample = Float[np.ndarray, "3 row"]
"""Each row's real value, the model's, and the real one before."""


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
    layout, rng = posterior.layout, as_generator(posterior.key)
    asked = {
        equation: layout.history.rows(equation)
        for equation in layout.equations
        for node in [layout.nodes[equation.node]]
        if node.role == "treatment" and not (node.given or node.levels or equation.level)
        if node.name in with_formulas or not (node.shape and node.shape.normal)
    }
    asked = {equation: rows for equation, rows in asked.items() if rows.weight.any()}
    samples: dict[Equation, list[_Sample]] = {equation: [] for equation in asked}
    for draw in posterior.evenly_spaced(_DRAWS).tolist() if asked else ():
        values = layout.completed(posterior.imputed[posterior.locate(draw)])
        stored, earlier = layout.encode(values), values[[k or 0 for k in layout.previous]]
        ruled = layout.ruled(values)
        for equation, rows in asked.items():
            modelled = redraw(posterior, equation.node, draw, rows.predictors(stored), rng)
            modelled = np.where(rows.of(ruled), rows.of(values), modelled)
            each = np.array([rows.of(values), modelled, rows.of(earlier)], np.float32)
            samples[equation].append(each[:, rows.weight > 0])
    misses = [
        miss
        for equation, rows in asked.items()
        for miss in _misses(layout, equation, rows, np.hstack(samples[equation]))
    ]
    return max(misses, key=lambda miss: miss.distance, default=None)


def _misses(layout: Layout, equation: Equation, rows: Rows, sample: _Sample) -> Iterator[Miss]:
    node, (real, modelled, before) = layout.nodes[equation.node], sample
    weight = np.resize(rows.weight[rows.weight > 0].astype(float), len(real))
    weight /= weight.sum()
    found = [_largest_gap(real, modelled, weight, node.offset)]
    if layout.previous[equation.node] is not None:
        # Rounding alone leaves some values unchanged, so all go to the nearest that was measured.
        measured = np.concatenate([own.values for own in layout.pool(equation.node)])
        seen = np.unique(measured[~np.isnan(measured)].astype(np.float32))
        rounded = seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, sample[:2])]
        ours, its = (rounded == before) @ weight
        found.append((ours, its, "unchanged"))
    time = f"{layout.cohort.waves.name} {layout.times_label(equation)}"
    for ours, its, what in found:
        if (gap := abs(ours - its)) > max(_PLAIN_MISS, _BY_CHANCE / rows.weight.sum() ** 0.5):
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
