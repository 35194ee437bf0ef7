"""The posterior of one quantity along a labelled axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.results.idata import data_tree
from jaxcausal.results.result import Result
from jaxcausal.results.summary import summarise

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Result):
    """Draws of a quantity at each of some labels, such as the importance of each column.

    In `idata` the labels are those of the dimension `point`.

    Attributes:
        name, title: The quantity's name in `idata`, and on a plot's axis.
        curve: Whether the labels are numbers along which it changes continuously.
        ratio: Whether it is a ratio, to be drawn on a log scale with a line at 1.
        labels: What each value is of, such as a column or a time.
        draws: The draws, as (chain, draw, label).

    Example:
        ratios = hazard_fit.hazard_ratios()
        print(ratios.labels, ratios.draws.shape)
    """

    name: str
    title: str
    labels: pd.Index
    draws: Float[np.ndarray, "chain draw label"]
    curve: bool
    ratio: bool = False

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the quantity's posterior at each label.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per label, with the columns `mean`, `sd`, `lower`, `upper`, `mcse`, `ess` and
            `r_hat`.

        Example:
            print(ratios.summary(prob=0.9))
        """
        return summarise(self.draws, prob).set_axis(self.labels)

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        groups = {"posterior": {self.name: self.draws}}
        return data_tree(groups, {self.name: ["point"]}, {"point": self._flat})

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot a curve with its band, or a point and an interval for each label.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            ratios.plot()
        """
        from jaxcausal.results.figures import plot_profile

        if self.labels.empty:
            raise ValueError("There is nothing to plot.")
        title = f"{self.title},\nwith {100 * prob:g}% interval"
        summary = self.summary(prob=prob).set_axis(self._flat)
        return plot_profile(summary, title, curve=self.curve, neutral=1 if self.ratio else None)

    @property
    def _flat(self) -> pd.Index:
        if self.labels.nlevels == 1:
            return self.labels
        return pd.Index([": ".join(map(str, label)) for label in self.labels], name="")

    def __repr__(self) -> str:
        return f"{self.title}\n{self.summary()[['mean', 'lower', 'upper']]}"
