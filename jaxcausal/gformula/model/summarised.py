"""A history of fixed width, on which each variable has one model for all waves.

Its columns are, in order: the `Clock`; the `Summaries` of the covariates and the outcome; every
variable's latest value, with the treatments last; and the treatments' summaries.

A variable's first value has a model of its own, since it has no past. So has survival over an interval
after the last visit, unless it is like the intervals between visits or its model is a hazard. Where
there are waves before time zero, time zero has its own models, and the earlier waves share others.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxcausal.gformula.model.clock import BEFORE, CLOCK, NAMES, NOW, Clock
from jaxcausal.gformula.model.columns import HistoryColumns
from jaxcausal.gformula.model.equations import Equation, Rows
from jaxcausal.gformula.model.history import KindOfHistory, Source, Term, Values, too_soon
from jaxcausal.gformula.model.incidence import Cause
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.gformula.model.recorder import Recorder, Storage
from jaxcausal.gformula.model.summaries import FAST, SLOW, SUMMARIES, Summaries
from jaxcausal.learners.encoding import SEGMENTS, Encoding, RankMap
from jaxcausal.learners.protocol import Columns, Predictors
from jaxcausal.runtime.arrays import padded_size, single_precision, stack
from jaxcausal.runtime.compilation import compiled
from jaxcausal.runtime.control import Fixed, trips
from jaxcausal.tables.expressions import Reference
from jaxcausal.tables.values.variables import Variable

_OLDER, _SUMMARISED = 2, 3
"""The last two of L-DART's groups. The first are the current wave and the one before."""

_encode, _before = compiled(Recorder.encode), compiled(Recorder.before)


class _Series(NamedTuple):
    """A variable's nodes and columns.

    Attributes:
        latest: The columns of its latest value.
        blocks: For each of those, the columns of its lags and summaries.
        off: The value that means untreated, or NaN.
    """

    indices: list[int]
    latest: range
    blocks: Int[np.ndarray, "column summary"]
    off: float

    @property
    def columns(self) -> list[int]:
        return [*self.latest, *self.blocks.ravel()]


@dataclass(frozen=True, eq=False)
class SummaryHistory(KindOfHistory):
    """Each variable's recent values and running summaries.

    Attributes:
        lags: How many values before a variable's latest the learners are given.
        depth: How many are kept, since a formula may ask for more.
        hazards: The causes whose learners model a hazard.
    """

    lags: int
    depth: int
    hazards: tuple[Cause, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes. All those of a variable write to the columns of its latest value."""
        return tuple(
            node._replace(columns=self._series[node.name].latest if node.variable else range(0))
            for node in self.listed
        )

    @cached_property
    def width(self) -> int:
        """The number of columns, with room for a whole block wherever one starts."""
        ends = [max(own.columns) + 1 for own in self._series.values()]
        starts = [own.blocks[-1, 0] for own in self._series.values() if own.blocks.size]
        return int(max(*ends, max(starts, default=0) + self.depth + len(SUMMARIES)))

    def pooled_with(self, index: int) -> Sequence[int]:
        """The nodes of the same variable, or the same cause or kind of presence."""
        return self._pools[index]

    def place(self, index: int) -> HistoryColumns:
        """The columns of the latest value, the blocks that it moves on, and the wave's clock."""
        node, start, height, count, off = self.nodes[index], 0, 0, 0, np.nan
        if node.variable and (own := self._series[node.name]).blocks.size:
            start, height, off = own.blocks[0, 0], own.blocks.shape[1], own.off
            count = bisect_left(own.indices, index)
        kept = np.arange(self.depth + len(SUMMARIES)) < height
        return HistoryColumns.of(node, self.nodes)._replace(
            summaries=Summaries(start, kept, 1.0 * count, off, self._span),
            clock=jax.tree.map(lambda own: own[:, node.wave], self._clock.columns),
        )

    def learn_encoding(self) -> Encoding:
        """A variable's values at all waves share one map, which serves its lags and averages too."""
        centre, scale = np.zeros(self.width), np.ones(self.width)
        maps = np.zeros((3, self.width, SEGMENTS), np.float32)
        centre[NOW], scale[NOW] = self._clock.centre, self._clock.scale
        waiting = Encoding.of(np.log1p(np.arange(self._span + 1))[None])

        def fill(columns: Int[np.ndarray, "column summary"], encoding: Encoding) -> None:
            centre[columns], scale[columns] = encoding.centre[:, None], encoding.scale[:, None]
            maps[:, columns] = np.array(encoding.ranks)[:, :, None]

        for own in self._series.values():
            node = self.nodes[own.indices[0]]
            values = np.concatenate([self.nodes[index].values for index in own.indices])
            encoding = Encoding.of(node.working(values[~np.isnan(values)]))
            fill(np.column_stack([own.latest, own.blocks]), encoding)
            fill(own.blocks[:, self._row("since") :][:, :1], waiting)
            # The amount is measured from the treatment's being off, or else from its mean.
            amount = own.blocks[:, self._row("amount") :]
            off = np.nan_to_num(encoding(node.working(np.array([own.off]))).values)
            centre[amount] = 0
            maps[:2, amount] -= off[..., None] * ~np.isnan(own.off)
        return Encoding(centre, scale, RankMap(*maps))

    def recorder(self, encoding: Encoding, guess: Values) -> Recorder:
        """It writes every node, from a blank summary, which holds a typical value of each variable."""
        raw, wave = np.zeros((self.width, 1)), np.array([node.wave for node in self.nodes])
        for own in self._series.values():
            typical = self.nodes[own.indices[0]].raw(self.typical[own.indices[:1]])
            raw[np.column_stack([own.latest, own.blocks])] = typical[..., None]
        rows = self._stored_rows
        recorder = Recorder(
            encoding=encoding,
            places=self._places,
            start=encoding(encoding.centre[:, None])._replace(raw=raw),
            written=np.arange(len(wave)),
            length=trips(len(wave)),
            widest=Fixed(max(len(own.latest) for own in self._series.values())),
            storage=Storage(rows, Fixed(self._size), wave, np.diff(wave, append=-1) != 0),
        )
        return single_precision(recorder)

    def encode(self, encoding: Encoding, values: Values) -> Predictors:
        """A row for each person at the end of each of their waves."""
        stored = _encode(self.recorder(encoding, values), self.filled(values))
        return jax.tree.map(np.asarray, stored)

    def before(self, encoding: Encoding, values: Values, index: int) -> Predictors:
        """The summaries as they stand just before the node."""
        recorder = self.recorder(encoding, values)
        return jax.device_get(_before(recorder, self.filled(values), np.int32(index)))

    def rows(self, equation: Equation) -> Rows:
        """A row for each person if it has one node; otherwise every stored row, some of weight 0."""
        node, stored = self.nodes[equation.node], self._stored_rows
        rows = self.node_rows(equation)._replace(precedes=self._precedes(node) | (node.wave == 0))
        if len(equation.nodes) == 1:
            return single_precision(rows._replace(stored=stored[node.wave] % self._size))
        cell, weight, lived = (np.full(self._size + 1, own[0]) for own in rows[2:5])
        weight[:] = 0
        for index in equation.nodes:
            own = self.node_rows(equation._replace(nodes=(index,)))
            place = stored[self.nodes[index].wave]
            cell[place], weight[place], lived[place] = own.cell, own.weight, own.lived
        rows = rows._replace(cell=cell[1:-1], weight=weight[1:-1], lived=lived[1:-1])
        return single_precision(rows)

    def columns(self, equation: Equation, varies: Bool[np.ndarray, " column"]) -> Columns:
        """At the first wave, only the values that precede the node and the complete background."""
        node, count = self.nodes[equation.node], self.width
        variable, lag = np.arange(count), np.zeros(count, int)
        treatment, own, once, usable, detail = np.zeros((5, count), bool)
        detail[NOW + 1 : CLOCK - 1] = True
        variable[: CLOCK - 1], usable[:CLOCK], precedes = NOW, node.wave > 0, self._precedes(node)
        # If nothing of this wave is known yet, the wave before is the current one.
        is_current = precedes | (not any(precedes[s.latest[0]] for s in self._repeated))
        for name, series in self._series.items():
            first, columns = self.nodes[series.indices[0]], series.columns
            treatment[columns], own[columns] = first.role == "treatment", name == node.name
            variable[series.latest], variable[series.blocks] = series.latest[0], series.blocks[0]
            once[columns] = not series.blocks.size
            back = int(bool(series.blocks.size) and not is_current[series.latest[0]])
            lag[series.latest], lag[series.blocks] = back, _SUMMARISED
            lags = series.blocks[:, : self.depth]
            lag[lags] = np.minimum(back + 1 + np.arange(lags.shape[1]), _OLDER)
            detail[series.blocks] = True
            if first.role == "treatment" and series.blocks.size:
                # With the latest value, these stand for an effect at once, soon, and in the long run.
                detail[series.blocks[:, [self._row("fast"), self._row("amount")]]] = False
            complete = first.background and not first.modelled
            usable[series.latest] = node.wave > 0 or complete or series.indices[0] < equation.node
            usable[series.blocks], usable[lags[:, self.lags :]] = node.wave > 0, False
        return Columns(
            usable & varies,
            variable,
            lag,
            treatment,
            1 + _SUMMARISED,
            own=own,
            once=once,
            detail=detail,
        )

    def find(self, index: int, reference: Reference) -> Source | None:
        """A lag counts a variable's measurements. One from before the first wave is as `Summaries` says."""
        node = self.nodes[index]
        if reference.name == self.cohort.waves.name:
            if (back := reference.lag + node.opens_the_wave) > 1:
                raise _beyond_the_summary(node, "so early a lag of the time")
            return Source([[(NOW, BEFORE)[back]]]) if node.wave >= back else None
        own = self._series[reference.name]
        back = reference.lag - (not (node.opens_the_wave or self._precedes(node)[own.latest[0]]))
        waves = {self.nodes[k].wave for k in self.pooled_with(index)}
        if back < 0 and not reference.running and waves & {self.nodes[k].wave for k in own.indices}:
            raise too_soon(node, reference)
        baseline = self.nodes[own.indices[0]].role == "baseline"
        if own.indices[0] >= index or (node.wave == 0 and reference.lag and not baseline):
            return None
        if not own.blocks.size or (back <= 0 and not reference.running):
            return Source([own.latest])
        if reference.running and back > 0:
            raise _beyond_the_summary(node, "a lag of a running mean")
        row = self._row("mean") if reference.running else back - 1
        return Source([own.blocks[:, row].tolist()])

    def terms(self, index: int, times: Sequence[str]) -> Iterator[Term]:
        """The clock, and then each variable's values and summaries."""
        node = self.nodes[index]
        for column, pattern in enumerate(NAMES):
            yield Term(pattern.format(self.cohort.waves.name), [column], None, is_a_value=False)
        for name, own in self._series.items():
            first = self.nodes[own.indices[0]]
            known = node.opens_the_wave or self._precedes(node)[own.latest[0]]
            back = int(bool(own.blocks.size) and not known)
            lags = [f"lag({name}, {k})" if k > 1 else f"lag({name})" for k in range(self.depth + 2)]
            names = [
                *[str(name), *lags[1:]][back : back + 1 + self.depth],
                f"running_mean({name})",
                *(f"decaying_mean({name}, 1/{1 / rate:g})" for rate in (FAST, SLOW)),
                f"first({name})",
                f"log1p(waves_unchanged({name}))",
                f"amount({name}) / {self._span:g}",
            ]
            for row, columns in enumerate([own.latest, *own.blocks.T]):
                yield Term(names[row], list(columns), first, row <= self._row("since"))

    def _row(self, summary: str) -> int:
        """Where a summary is in a block."""
        return self.depth + SUMMARIES.index(summary)

    @cached_property
    def _series(self) -> dict[Hashable, _Series]:
        """Each variable's, in causal order."""
        indices: dict[Variable, list[int]] = {variable: [] for variable in self.cohort.variables}
        for index, node in enumerate(self.listed):
            if node.variable:
                indices[node.variable].append(index)
        width = {v: len(self.listed[own[0]].columns) for v, own in indices.items()}
        height = {v: self._height(v) * (len(own) > 1) for v, own in indices.items()}
        others, treatments = (
            [v for v in indices if (v.role == "treatment") == treated] for treated in (False, True)
        )
        pieces = [("block", v) for v in others] + [("latest", v) for v in others + treatments]
        pieces += [("block", v) for v in treatments]
        sizes = [width[v] * (height[v] if piece == "block" else 1) for piece, v in pieces]
        start = dict(zip(pieces, np.cumsum([CLOCK, *sizes]).tolist(), strict=False))
        return {
            v.name: _Series(
                own,
                range(start["latest", v], start["latest", v] + width[v]),
                start["block", v] + np.arange(width[v] * height[v]).reshape(width[v], height[v]),
                _off(v),
            )
            for v, own in indices.items()
        }

    @property
    def _repeated(self) -> list[_Series]:
        return [own for own in self._series.values() if own.blocks.size]

    def _height(self, variable: Variable) -> int:
        """Only a treatment has an amount, and only what can stay the same has a time since it changed."""
        shape = variable.shape
        stays = variable.levels or (shape and (shape.numbers or shape.masses or shape.unchanged))
        return self._row("since") + (2 if variable.role == "treatment" else bool(stays))

    def _precedes(self, node: Node) -> Bool[np.ndarray, " column"]:
        """The clock's columns, and those of the variables that come before a node within its wave."""
        precedes, names = np.arange(self.width) < CLOCK, list(self._series)
        earlier = names.index(node.name) if node.variable else 0 if node.opens_the_wave else -1
        for name in names[:earlier]:
            precedes[self._series[name].columns] = True
        return precedes

    @cached_property
    def _pools(self) -> dict[int, list[int]]:
        times, visits = self.cohort.waves.to_numpy(float), self.cohort.visit_waves
        intervals, pools, origin = np.diff(times), defaultdict(list), self.cohort.origin
        usual = np.arange(len(times)) < visits
        if origin + 1 < visits < len(times):
            between, last = intervals[origin : visits - 1], intervals[visits - 1]
            usual[visits] = 0.99 * between.min() <= last <= 1.01 * between.max()
        for index, node in enumerate(self.listed):
            is_first = node.variable is not None and index == self._series[node.name].indices[0]
            alone = node.wave in (0, origin) or is_first or not node.modelled
            alone |= not (usual[node.wave] or node.role in self.hazards)
            alike = node.name, node.presence, node.shares, node.wave < origin
            pools[index if alone else alike].append(index)
        return {index: pool for pool in pools.values() for index in pool}

    @cached_property
    def _has_a_row(self) -> Bool[np.ndarray, "wave person"]:
        """Everyone has one at each wave, up to the last in which they count or are measured."""
        counts = np.zeros((len(self.cohort.waves), len(self.listed[0].values)), bool)
        for node in self.listed:
            counts[node.wave] |= (node.weight > 0) | (bool(node.variable) & ~np.isnan(node.values))
        counts[0] = True
        has_nodes = np.isin(np.arange(len(counts)), [node.wave for node in self.listed])
        return np.logical_or.accumulate(counts[::-1])[::-1] & has_nodes[:, None]

    @cached_property
    def _size(self) -> int:
        """The number of stored rows, which is padded so that similar cohorts share their code."""
        return 1 + padded_size(self._has_a_row.sum(), bits=4)

    @cached_property
    def _stored_rows(self) -> Int[np.ndarray, "wave person"]:
        number = np.cumsum(self._has_a_row.T).reshape(self._has_a_row.T.shape).T - 1
        return np.where(self._has_a_row, number, self._size)

    @cached_property
    def _span(self) -> float:
        """The number of waves for which one in ten people is followed."""
        return float(np.ceil(np.quantile(self._has_a_row.sum(axis=0), 0.9)))

    @cached_property
    def _clock(self) -> Clock:
        return Clock.of(
            self.cohort.waves.to_numpy(float), self._has_a_row.sum(axis=1), self.cohort.origin
        )

    @cached_property
    def _places(self) -> HistoryColumns:
        return stack([self.place(index) for index in range(len(self.nodes))])


def _off(variable: Variable) -> float:
    """A binary treatment's first level, or the 0 of a dose that many people do not take; or NaN."""
    shape = variable.shape
    zero = shape is not None and not variable.offset and 0 in shape.masses + shape.numbers
    return 0.0 if variable.role == "treatment" and (zero or len(variable.levels) == 2) else np.nan


def _beyond_the_summary(node: Node, what: str) -> ValueError:
    return ValueError(
        f"The formula for {node.name!r} uses {what}, which a summary of the history does not keep. "
        'Write the term in another way, or fit with history="whole".'
    )
