"""People's histories with the gaps filled, and the regressions that they make, in compiled code."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcausal.gformula.model.columns import HistoryColumns
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.gformula.model.values import PossibleValues
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.evaluate import fitted_mean
from jaxcausal.learners.protocol import AnyArray, Predictors, Regression
from jaxcausal.runtime.arrays import at, single_precision, stack

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Completed(NamedTuple):
    """Each node's value, and the predictors that they make."""

    value: Float[AnyArray, "node person"]
    x: Predictors

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """With the first guess in the gaps."""
        return single_precision(cls(np.nan_to_num(layout.guess), layout.predictors))


class RegressionLayout(NamedTuple):
    """What stays the same whatever is imputed: each node's place, possible values, `weight` and `lived`."""

    encoding: Encoding
    places: HistoryColumns
    possible: PossibleValues
    weight: Float[AnyArray, "node person"]
    lived: Float[AnyArray, "node person"]

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """That of a layout."""
        nodes = layout.nodes
        places = stack([HistoryColumns.of(node, nodes) for node in nodes])
        weight = np.array([node.weight for node in nodes])
        lived = np.array([np.broadcast_to(node.lived, len(layout.people)) for node in nodes])
        return single_precision(cls(layout.encoding, places, stack(layout.possible), weight, lived))

    def only(self, node: int) -> Self:
        """With one node, numbered 0. Code that takes it is shared by cohorts with other nodes."""
        return type(self)(self.encoding, *jax.tree.map(lambda leaf: leaf[node, None], self[1:]))

    def units(self, node: Array) -> tuple[Array, Array]:
        """The centre and the scale that standardise a numeric node."""
        return at(self.encoding[:2], at(self.places.column, node))

    def regression(self, form: Form, now: Completed, node: Array, level: Array) -> Regression:
        """The data of one equation."""
        place, weight, lived, value = at((self.places, self.weight, self.lived, now.value), node)
        if form == "gaussian":
            return Regression(now.x, at(now.x.values, place.column), weight, lived)
        possible = at(self.possible, node)
        atoms = possible.atoms(now.x)
        at_the_atom, counts = possible.part(level, value, atoms)
        if form == "shaped":
            cell = possible.cell(value, atoms) / self.units(node)[1]
            return Regression(now.x, at(now.x.values, place.column), weight * counts, lived, cell)
        at_risk = (value >= level) & ~place.absorbed(self.encoding, now.x)
        y, at_risk = jnp.where(
            possible.has_atoms,
            jnp.stack([at_the_atom, counts]),
            jnp.stack([value > level, at_risk]),
        )
        return Regression(now.x, y.astype(value.dtype), weight * at_risk, lived)

    def fitted_mean(
        self, model: Any, form: Form, draw: Any, now: Completed, node: Array, level: Array
    ) -> Float[Array, ""]:
        """The weighted mean of an equation's fitted values, standardised.

        Those of a learned shape are rounded, and come from a stratified sample that varies by row.
        """
        data = self.regression(form, now, node, level)
        if form != "shaped":
            return fitted_mean(model, draw, data)
        possible, (centre, scale) = at(self.possible, node), self.units(node)
        uniform = ((np.arange(len(data.y)) + 0.5) * _GOLDEN_RATIO % 1).astype(np.float32)
        weight, value = model.conditional(draw, now.x).rescaled(centre, scale).points(uniform)
        standard = (possible.nearest(value, possible.atoms(now.x)) - centre) / scale
        total = jnp.sum(data.weight * weight * standard, where=data.weight > 0)
        return total / jnp.maximum(data.weight.sum(), 1e-9)
