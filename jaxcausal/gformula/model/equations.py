"""A conditional model's place among the nodes, and the rows that it is fitted to."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcausal.gformula.model.nodes import Form
from jaxcausal.learners.protocol import AnyArray, Predictors


class Equation(NamedTuple):
    """One conditional model: of one node, or of a variable's nodes at many waves.

    A discrete node with K levels has K - 1: whether the level is beyond the kth, given that it is
    not before it. A numeric node has one for each of its atoms, from level 1 up, and that of level 0 is
    of its other values: see `PossibleValues`.
    """

    nodes: tuple[int, ...]
    level: int
    form: Form

    @property
    def node(self) -> int:
        """Its first node. The others have the same columns and possible values."""
        return self.nodes[0]


class Rows(NamedTuple):
    """An equation's rows, each of which is a person at a wave. They do not depend on what is imputed.

    A whole history is stored as a row for each person, and every equation takes it as it is. A summary is
    stored as it stood at the end of each of a person's waves, in turn. An equation then takes the columns
    that precede it from the row of its own wave, and the others from the row before.

    The methods compute in NumPy or in JAX, as their arguments are.

    Attributes:
        node, level: The equation's.
        cell: Where each row's response is among the values of all nodes and people, end to end.
        weight, lived: Each row's, as its node has them.
        precedes: For a summary, the columns that come from the row of the same wave.
        stored: For a summary, which stored row that is; or None, for all but the first in turn.
    """

    node: Int[AnyArray, ""]
    level: Int[AnyArray, ""]
    cell: Int[AnyArray, " row"]
    weight: Float[AnyArray, " row"]
    lived: Float[AnyArray, " row"]
    precedes: Bool[AnyArray, " column"] | None = None
    stored: Int[AnyArray, " row"] | None = None

    def only(self, some: Int[np.ndarray, " some"]) -> Self:
        """Some of the rows of a summary's equation."""
        stored = some + 1 if self.stored is None else self.stored[some]
        cell, weight, lived = (own[some] for own in (self.cell, self.weight, self.lived))
        return self._replace(cell=cell, weight=weight, lived=lived, stored=stored)

    def of(self, values: Float[AnyArray, "node person"]) -> Float[AnyArray, " row"]:
        """Each row's value, given those of every node."""
        return values.ravel()[self.cell]

    def after(self, stored: Float[AnyArray, "... stored"]) -> Float[AnyArray, "... row"]:
        """Some stored columns, as they stand once each row's wave is over."""
        if self.precedes is None:
            return stored
        return stored[..., 1:] if self.stored is None else stored[..., self.stored]

    def predictors(self, stored: Predictors) -> Predictors:
        """What is known of each row when its response comes about."""
        if (precedes := self.precedes) is None:
            return stored

        def known(columns: Any) -> Any:
            before = columns[:, :-1] if self.stored is None else columns[:, self.stored - 1]
            where = columns.__array_namespace__().where
            return where(precedes[:, None], self.after(columns), before)

        return jax.tree.map(known, stored)
