"""Draws of some quantities that a tidy table describes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.results.idata import data_tree
from jaxcausal.results.summary import summarise

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Tidy:
    """A result with a row for each quantity: a check, or a sensitivity analysis.

    Attributes:
        name: What it is, and its variable in `idata`.
        labels: The columns that say what each quantity is.
        painter: Makes the figure from the summary and the intervals' probability.
    """

    name: str
    labels: pd.DataFrame
    draws: Float[np.ndarray, "chain draw row"]
    painter: Callable[[pd.DataFrame, float], Figure]

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """The labels, and each quantity's posterior with an equal-tailed interval."""
        return self.labels.join(summarise(self.draws, prob))

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, with the dimension `row`."""
        keys = self.labels.drop(columns="observed", errors="ignore")
        rows = [", ".join(map(str, row)) for row in keys.itertuples(index=False)]
        return data_tree(
            {"posterior": {self.name: self.draws}}, {self.name: ["row"]}, {"row": rows}
        )

    def plot(self, *, prob: float = 0.95) -> Figure:
        """The summary as a figure."""
        return self.painter(self.summary(prob=prob), prob)

    def __repr__(self) -> str:
        return f"{self.name}\n{self.summary()[[*self.labels, 'mean', 'lower', 'upper']]}"
