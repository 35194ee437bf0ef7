"""People's histories with the gaps filled, and the regressions that they make, in compiled code."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxcausal.gformula.model.columns import HistoryColumns
from jaxcausal.gformula.model.equations import Rows
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.gformula.model.recorder import Recorder
from jaxcausal.gformula.model.values import PossibleValues
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import AnyArray, Predictors, Regression
from jaxcausal.runtime.arrays import at, single_precision, stack

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Completed(NamedTuple):
    """Each node's value, the stored history that they make, and what any known rules make each value."""

    value: Float[AnyArray, "node person"]
    x: Predictors
    known: Float[AnyArray, "node person"] | None = None

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """With the first guess in the gaps."""
        value = layout.history.filled(layout.guess)
        return cls(value, layout.predictors, layout.known(value) if layout.known else None)

    @classmethod
    def recorded(cls, recorder: Recorder, value: Float[Array, "node person"]) -> Self:
        """With these values, in compiled code."""
        return cls(value, recorder.encode(value), recorder.known(value) if recorder.known else None)


class Response(NamedTuple):
    """What a node's regressions need to know of it, whatever is imputed: one node's, or a stack of all."""

    place: HistoryColumns
    possible: PossibleValues

    @classmethod
    def of(cls, layout: Layout, index: int) -> Self:
        """That of the numbered node."""
        return single_precision(cls(layout.history.place(index), layout.possible[index]))

    @classmethod
    def stacked(cls, layout: Layout) -> Self:
        """Those of every node."""
        return cls(layout.recorder.places, stack(layout.possible))

    def units(self, encoding: Encoding) -> tuple[Array, Array]:
        """The centre and the scale that standardise a numeric node."""
        return at(encoding[:2], self.place.column)

    def regression(self, encoding: Encoding, form: Form, now: Completed, rows: Rows) -> Regression:
        """The data of one of the node's equations."""
        if now.known is not None:
            rows = rows._replace(weight=rows.weight * jnp.isnan(rows.of(now.known)))
        x, value, possible = rows.predictors(now.x), rows.of(now.value), self.possible
        standard = rows.after(at(now.x.values, self.place.column))
        if form == "gaussian":
            return Regression(x, standard, rows.weight, rows.lived)
        atoms = possible.atoms(x)
        at_the_atom, counts = possible.part(rows.level, value, atoms)
        if form == "shaped":
            cell = possible.cell(value, atoms) / self.units(encoding)[1]
            return Regression(x, standard, rows.weight * counts, rows.lived, cell)
        at_risk: Bool[Array, " row"] = (value >= rows.level) & ~self.place.absorbed(encoding, x)
        y, at_risk = jnp.where(
            possible.has_atoms,
            jnp.stack([at_the_atom, counts]),
            jnp.stack([value > rows.level, at_risk]),
        )
        return Regression(x, y.astype(value.dtype), rows.weight * at_risk, rows.lived)

    def fitted(
        self, encoding: Encoding, model: Any, form: Form, draw: Any, data: Regression
    ) -> Float[Array, " row"]:
        """Each row's fitted value, standardised, times its weight.

        Those of a learned shape are rounded, and come from a stratified sample that varies by row.
        """
        conditional = model.conditional(draw, data.x)
        if form != "shaped":
            return jnp.where(data.weight > 0, data.weight * conditional.mean, 0)
        centre, scale = self.units(encoding)
        uniform = (np.arange(len(data.y)) + 0.5) * _GOLDEN_RATIO % 1
        uniform = uniform.clip(2**-24, 1 - 2**-24).astype(np.float32)
        weight, value = conditional.rescaled(centre, scale).points(uniform)
        standard = (self.possible.nearest(value, self.possible.atoms(data.x)) - centre) / scale
        return jnp.where(data.weight > 0, data.weight * jnp.sum(weight * standard, axis=0), 0)

    def fitted_mean(
        self, encoding: Encoding, model: Any, form: Form, draw: Any, data: Regression
    ) -> Float[Array, ""]:
        """The weighted mean of an equation's fitted values, standardised; 0 if it has no rows."""
        total = self.fitted(encoding, model, form, draw, data).sum()
        return total / jnp.maximum(data.weight.sum(), 1e-9)
