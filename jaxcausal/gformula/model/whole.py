"""The paper's history: a column for every value, and a model for each variable at each wave."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool

from jaxcausal.gformula.model.columns import HistoryColumns
from jaxcausal.gformula.model.equations import Equation, Rows
from jaxcausal.gformula.model.history import KindOfHistory, Source, Term, Values, too_soon
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.gformula.model.recorder import Recorder
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Columns, Predictors
from jaxcausal.runtime.arrays import single_precision, stack
from jaxcausal.runtime.control import Fixed, trips
from jaxcausal.tables.expressions import Reference


@dataclass(frozen=True, eq=False)
class WholeHistory(KindOfHistory):
    """Every model gets all the columns, and may use only those that precede it."""

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes, whose columns follow each other in causal order."""
        return self.listed

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self._owner)

    def pooled_with(self, index: int) -> Sequence[int]:
        """The node alone."""
        return (index,)

    def place(self, index: int) -> HistoryColumns:
        """The node's own columns."""
        return HistoryColumns.of(self.nodes[index], self.nodes)

    def learn_encoding(self) -> Encoding:
        """Each column by its own values."""
        return Encoding.of(np.vstack([n.working(n.values) for n in self.nodes if n.columns]))

    def recorder(self, encoding: Encoding, guess: Values) -> Recorder:
        """It writes only the gaps, over a history with a guess in them."""
        gaps = np.array([np.broadcast_to(node.gaps, guess.shape[1]) for node in self.nodes])
        written = np.argsort(~gaps.any(axis=1), kind="stable")
        recorder = Recorder(
            encoding=encoding,
            places=stack([self.place(index) for index in range(len(self.nodes))]),
            start=self.encode(encoding, guess),
            written=written,
            length=trips(int(gaps.any(axis=1).sum())),
            widest=Fixed(max(len(node.columns) for node in self.nodes)),
            gaps=gaps,
        )
        return single_precision(recorder)

    def encode(self, encoding: Encoding, values: Values) -> Predictors:
        """A row for each person."""
        pairs = [(node, own) for node, own in zip(self.nodes, values, strict=True) if node.columns]
        raw = np.nan_to_num(np.vstack([node.raw(own) for node, own in pairs])).astype(np.float32)
        return encoding(np.vstack([node.working(own) for node, own in pairs]))._replace(raw=raw)

    def before(self, encoding: Encoding, values: Values, index: int) -> Predictors:
        """All of it, since the model ignores what follows."""
        return self.encode(encoding, values)

    def rows(self, equation: Equation) -> Rows:
        """A row for each person."""
        return single_precision(self.node_rows(equation))

    def columns(self, equation: Equation, varies: Bool[np.ndarray, " column"]) -> Columns:
        """The complete columns of the background precede those with gaps, whatever their order."""
        node, owners = self.nodes[equation.node], self._owner
        complete = np.array([owner.background and not owner.modelled for owner in owners])
        present = varies & (complete | (np.arange(self.width) < node.columns.start))
        wave = np.array([owner.wave for owner in owners])
        baseline = np.array([owner.role == "baseline" for owner in owners])
        measured = Counter(other.variable for other in self.nodes)
        return Columns(
            present=present,
            variable=np.array([owner.columns.start for owner in owners]),
            lag=np.where(baseline, 0, wave[present].max(initial=0) - wave),
            treatment=np.array([owner.role == "treatment" for owner in owners]),
            waves=self.cohort.visit_waves,
            own=np.array([owner.name == node.name for owner in owners]),
            once=np.array([measured[owner.variable] == 1 for owner in owners]),
        )

    def find(self, index: int, reference: Reference) -> Source | None:
        """The latest value as of so many waves back, or all the values until then."""
        node, waves = self.nodes[index], self.cohort.waves
        present = node.wave - node.opens_the_wave
        if reference.name == waves.name:
            wave = present - reference.lag
            return Source((), waves[wave]) if wave >= 0 else None
        wave = min(present, self.cohort.visit_waves - 1) - reference.lag
        own = [(k, n) for k, n in enumerate(self.nodes) if n.variable and n.name == reference.name]
        if not reference.running and any(k >= index and n.wave == wave for k, n in own):
            raise too_soon(node, reference)
        past = [n.columns for k, n in own if k < index and (n.wave <= wave or n.role == "baseline")]
        return Source(past if reference.running else past[-1:]) if past else None

    def terms(self, index: int, times: Sequence[str]) -> Iterator[Term]:
        """Each value, by its variable and time."""
        for node in self.nodes:
            if node.columns:
                when = f"[{times[node.wave]}]" * (node.role != "baseline")
                yield Term(f"{node.name}{when}", node.columns, node)

    @cached_property
    def _owner(self) -> list[Node]:
        """The node that fills each column."""
        return [node for node in self.nodes for _ in node.columns]
