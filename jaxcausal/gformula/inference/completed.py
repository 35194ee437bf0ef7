"""People's histories with the gaps filled, and the regressions that they make, in compiled code."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float

from jaxcausal.gformula.model.columns import HistoryColumns
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import AnyArray, Family, Predictors, Regression
from jaxcausal.runtime.arrays import at, single_precision, stack


class Completed(NamedTuple):
    """Each node's value, and the predictors that they make."""

    value: Float[AnyArray, "node person"]
    x: Predictors

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """With the first guess in the gaps."""
        return single_precision(cls(np.nan_to_num(layout.guess), layout.predictors))


class RegressionLayout(NamedTuple):
    """What stays the same whatever is imputed: each node's place, `weight` and `lived`."""

    encoding: Encoding
    places: HistoryColumns
    weight: Float[AnyArray, "node person"]
    lived: Float[AnyArray, "node person"]

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """That of a layout."""
        nodes = layout.nodes
        places = stack([HistoryColumns.of(node, nodes) for node in nodes])
        weight = np.array([node.weight for node in nodes])
        lived = np.array([np.broadcast_to(node.lived, len(layout.people)) for node in nodes])
        return single_precision(cls(layout.encoding, places, weight, lived))

    def regression(self, family: Family, now: Completed, node: Array, level: Array) -> Regression:
        """The data of one equation."""
        place, weight, lived, value = at((self.places, self.weight, self.lived, now.value), node)
        if family == "gaussian":
            return Regression(now.x, at(now.x.values, place.column), weight, lived)
        at_risk = (value >= level) & ~place.absorbed(self.encoding, now.x)
        return Regression(now.x, (value > level).astype(value.dtype), weight * at_risk, lived)
