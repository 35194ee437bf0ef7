"""What a report is made of, before it is numbered and laid out."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcausal.reporting.common.calls import Call, read_calls

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_POINTS = 7


class Table(NamedTuple):
    """A table of text.

    Attributes:
        name: Its key in `Report.tables`.
        labels: How many of the first columns say what a row is. The others hold numbers.
    """

    name: str
    caption: str
    frame: pd.DataFrame
    note: str = ""
    labels: int = 1


class Picture(NamedTuple):
    """A figure, and its key in `Report.figures`."""

    name: str
    caption: str
    figure: Figure


type Item = Table | Picture


class Assumption(NamedTuple):
    """Something that the results rest on, and what its check showed or how to run one."""

    statement: str
    finding: str


@dataclass(frozen=True, eq=False)
class Analysis:
    """A result, with the calls that made it.

    Attributes:
        label: What tells it from the report's other results of its class, if there are any.
    """

    result: Any
    label: str = ""

    @cached_property
    def call(self) -> Call:
        """The last call."""
        return read_calls(self.result.origin.specification)

    def titled(self, caption: str) -> str:
        """A caption that says which analysis it is of."""
        return f"{caption} ({self.label})" if self.label else caption

    @property
    def opening(self) -> str:
        """What its paragraph of the methods starts with."""
        return f"{self.label.capitalize()}. " if self.label else ""


@dataclass(frozen=True)
class Request:
    """The arguments of `report`."""

    fit: Analysis
    analyses: tuple[Analysis, ...]
    prob: float
    by: Hashable | None
    times: Sequence[float] | None

    def of(self, kind: type) -> list[Analysis]:
        """The analyses of a class, or of its subclasses."""
        return [own for own in self.analyses if isinstance(own.result, kind)]

    def calls_after_fit(self, analysis: Analysis) -> list[Call]:
        """The calls that led from the report's fit to a result."""
        return list(analysis.call.chain())[len(list(self.fit.call.chain())) :]

    @property
    def interval(self) -> str:
        """What the intervals are called."""
        return f"{100 * self.prob:g}% credible interval"

    @property
    def legend(self) -> str:
        """What a table of estimates holds."""
        return f"Values are posterior means ({self.interval}s)."


@dataclass
class Contents:
    """What a report says of one model.

    Attributes:
        methods: Paragraphs.
    """

    title: str
    people: list[Item] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    results: list[Item] = field(default_factory=list)
    checks: list[Item] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)


def frame(columns: Sequence[object], rows: Iterable[Sequence[str]]) -> pd.DataFrame:
    """A table of text. Two columns may have one name, since users name some."""
    return pd.DataFrame(list(rows), columns=[str(name) for name in columns], dtype=object)


def some_of[T](points: Sequence[T]) -> list[T]:
    """All of a few points, or else evenly spaced ones that include the first and the last."""
    if len(points) <= MOST_POINTS:
        return list(points)
    # A step that divides the points evenly gives round times, such as each second year of 120 months.
    last = len(points) - 1
    steps = next((k for k in (5, 6, 4) if last % k == 0), 5)
    return [points[k] for k in np.linspace(0, last, steps + 1).round().astype(int)]
