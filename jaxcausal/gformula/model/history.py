"""What a kind of history must say: its columns, its equations, and their rows.

`WholeHistory` has a column for every value, and an equation for every node. `SummaryHistory` has a fixed
number of columns, and an equation for each variable. All else is the same for both.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcausal.gformula.model.columns import HistoryColumns
from jaxcausal.gformula.model.equations import Equation, Rows
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.gformula.model.recorder import Recorder
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Columns, Predictors
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.expressions import Reference

type Values = Float[np.ndarray, "node person"]


class Source(NamedTuple):
    """What a formula's input is: the mean of some values, each given by its columns, plus a constant."""

    values: Sequence[Sequence[int]]
    constant: float = 0.0


class Term(NamedTuple):
    """Some columns, as a table of coefficients names them.

    Attributes:
        node: A node of the variable that they describe, or None for a function of time.
        is_a_value: Whether they are on the variable's own scale, as a lag or a mean is.
    """

    name: str
    columns: Sequence[int]
    node: Node | None
    is_a_value: bool = True


@dataclass(frozen=True, eq=False)
class KindOfHistory(ABC):
    """The columns that some nodes fill, and the regressions on them."""

    cohort: Cohort
    listed: tuple[Node, ...]

    @property
    @abstractmethod
    def nodes(self) -> tuple[Node, ...]:
        """The listed nodes, each with the columns that hold its value."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns."""

    @abstractmethod
    def pooled_with(self, index: int) -> Sequence[int]:
        """The nodes that share their equations with the numbered one, itself among them."""

    @abstractmethod
    def place(self, index: int) -> HistoryColumns:
        """How the numbered node is written."""

    @abstractmethod
    def learn_encoding(self) -> Encoding:
        """One map for each column, shared by all the models that use it."""

    @abstractmethod
    def recorder(self, encoding: Encoding, guess: Values) -> Recorder:
        """What encodes values in compiled code."""

    @abstractmethod
    def encode(self, encoding: Encoding, values: Values) -> Predictors:
        """The stored history, for some values of every node."""

    @abstractmethod
    def before(self, encoding: Encoding, values: Values, index: int) -> Predictors:
        """Everyone's history, as the model of the numbered node sees it."""

    @abstractmethod
    def rows(self, equation: Equation) -> Rows:
        """The rows of an equation."""

    @abstractmethod
    def columns(self, equation: Equation, varies: Bool[np.ndarray, " column"]) -> Columns:
        """The facts about an equation's predictors, given those that vary in its rows."""

    @abstractmethod
    def find(self, index: int, reference: Reference) -> Source | None:
        """What a reference means in the formula of the numbered node, if it has a value yet."""

    @abstractmethod
    def terms(self, index: int, times: Sequence[str]) -> Iterator[Term]:
        """The columns, as the numbered node's model names them. `times` has a label for each wave."""

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        """Every conditional model, in the order of its first node."""
        return tuple(
            Equation(tuple(pool), *part)
            for index, node in enumerate(self.nodes)
            if (pool := self.pooled_with(index))[0] == index
            for part in node.parts
        )

    def filled(self, values: Values) -> Values:
        """The values in single precision, with a typical one wherever a person has none."""
        return np.where(np.isnan(values), self.typical[:, None], values).astype(np.float32)

    @cached_property
    def typical(self) -> Float[np.ndarray, " node"]:
        """Each node's median."""
        return np.array([np.nanquantile(n.values, 0.5, method="lower") for n in self.listed])

    def node_rows(self, equation: Equation) -> Rows:
        """A row for each person, at the equation's first node."""
        node, people = self.nodes[equation.node], len(self.nodes[0].values)
        cell = equation.node * people + np.arange(people)
        lived = np.broadcast_to(node.lived, people)
        return Rows(equation.node, equation.level, cell, node.weight, lived)


def too_soon(node: Node, reference: Reference) -> ValueError:
    """The refusal of a formula that uses a value which follows its response."""
    return ValueError(
        f"The formula for {node.name!r} uses {reference.name!r}, which does not precede it within "
        f"a wave. For the wave before, write lag({reference.name})."
    )
