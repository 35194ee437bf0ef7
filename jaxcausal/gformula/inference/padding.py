"""People and rows that count for nothing, added so that cohorts of similar size share compiled code."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Int

from jaxcausal.gformula.inference.completed import Completed
from jaxcausal.gformula.inference.gaps import Gaps
from jaxcausal.gformula.model.equations import Rows
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.recorder import Recorder
from jaxcausal.runtime.arrays import pad_to, size_class
from jaxcausal.runtime.control import Fixed


def _copies(tree: Any, size: int) -> Any:
    return jax.tree.map(partial(pad_to, size=size, mode="edge"), tree)


def _zeros(tree: Any, size: int) -> Any:
    return jax.tree.map(partial(pad_to, size=size), tree)


class Padding(NamedTuple):
    """Pads the parts of a joint chain. Each added person has the last one's values, no weight and no gap.

    Attributes:
        real, people: The number of people before padding, and after.
        stored: The rows of the stored history after it.
    """

    real: int
    people: int
    stored: int

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """That of a layout."""
        people, stored = len(layout.people), layout.predictors.values.shape[1]
        # A summary's first stored row is in no regression.
        stored = 1 + size_class(stored - 1) if layout.summarised else size_class(stored)
        return cls(people, size_class(people), stored)

    def cells(self, cells: Int[np.ndarray, " cell"]) -> Int[np.ndarray, " cell"]:
        """Some positions among the values of all nodes and people, end to end."""
        node, person = np.divmod(cells, self.real)
        return (node * self.people + person).astype(np.int32)

    def rows(self, rows: Rows) -> Rows:
        """An equation's rows, which are either people or all the stored rows but the first."""
        pooled = rows.precedes is not None and rows.stored is None
        size = self.stored - 1 if pooled else self.people
        cell, lived, stored = _copies((self.cells(rows.cell), rows.lived, rows.stored), size)
        return rows._replace(
            cell=cell, weight=pad_to(rows.weight, size), lived=lived, stored=stored
        )

    def completed(self, completed: Completed) -> Completed:
        """The histories."""
        value, known = _copies((completed.value, completed.known), self.people)
        return Completed(value, _copies(completed.x, self.stored), known)

    def gaps(self, gaps: Gaps) -> Gaps:
        """Where the gaps are."""

        def fields(names: tuple[str, ...], pad: Any) -> dict[str, Any]:
            return {name: pad(getattr(gaps, name), self.people) for name in names}

        if (windows := gaps.windows) is not None:
            guess = _copies(windows.guess, self.people)
            windows = windows._replace(gaps=_zeros(windows.gaps, self.people), guess=guess)
        return gaps._replace(
            recorder=self._recorder(gaps.recorder),
            windows=windows,
            **fields(("unknown", "power", "inners", "rated", "tied"), _zeros),
            **fields(("lived", "inner", "run_end", "trailing"), _copies),
        )

    def _recorder(self, recorder: Recorder) -> Recorder:
        if (storage := recorder.storage) is None:
            start = _copies(recorder.start, self.people)
            return recorder._replace(start=start, gaps=_zeros(recorder.gaps, self.people))
        row = np.full((len(storage.row), self.people), self.stored, np.int32)
        row[:, : self.real] = np.where(storage.row < storage.size, storage.row, self.stored)
        return recorder._replace(storage=storage._replace(row=row, size=Fixed(self.stored)))
