"""Draws of some quantities that a tidy table describes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.results.idata import row_tree
from jaxcausal.results.result import Result
from jaxcausal.results.summary import summarise
from jaxcausal.tables.cohort.outline import Outline

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Result):
    """A result with a row for each quantity: a check, or a sensitivity analysis.

    Attributes:
        name: What it is, and its variable in `idata`.
        labels: The columns that say what each quantity is.
        outline, regimes: What the figure needs to know of the analysis.
        draws: The draws, as (chain, draw, row).

    Example:
        print(support.labels.head(), support.draws.shape)
    """

    name: str
    labels: pd.DataFrame
    draws: Float[np.ndarray, "chain draw row"]
    outline: Outline
    regimes: tuple[str, ...] = ()

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the posterior of each quantity.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row for each: its labels, then `mean`, `sd`, `lower`, `upper`, `mcse`, `ess` and
            `r_hat`.

        Example:
            print(support.summary())
        """
        return self.labels.join(summarise(self.draws, prob))

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        keys = self.labels.drop(columns="observed", errors="ignore")
        return row_tree(self.name, self.draws, keys, "row")

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot the summary, in the figure that suits this check or analysis.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            support.plot()
        """
        from jaxcausal.gformula.results.check_plots import PAINTERS

        return PAINTERS[self.name](self.outline, self.regimes, self.summary(prob=prob), prob)

    def __repr__(self) -> str:
        table = self.summary()[[*self.labels, "mean", "lower", "upper"]]
        return f"{self.name}\n" + table.to_string(
            index=False, max_rows=30, float_format="{:.3g}".format
        )
