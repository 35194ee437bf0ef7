"""The covariates that a hazard's fit imputed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.results.idata import row_tree
from jaxcausal.results.result import Result
from jaxcausal.results.summary import summarise
from jaxcausal.survival.inference.posterior import HazardPosterior

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class ImputedCovariates(Result):
    """The posterior of the missing covariates, which `WeibullFit.imputed` returns.

    Text counts as its level's position.

    Example:
        print(covariates)
    """

    posterior: HazardPosterior

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the posterior of each missing value.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row for each: its `id`, `start` and `variable`, then `mean`, `sd`, `lower`, `upper`,
            `mcse`, `ess` and `r_hat`.

        Example:
            print(covariates.summary().head())
        """
        return self._labels.join(summarise(self._draws, prob))

    def plot(self) -> Figure:
        """Plot each covariate's imputed values beside those measured on later rows.

        Returns:
            A Matplotlib figure.

        Example:
            covariates.plot()
        """
        from jaxcausal.survival.results.plots import plot_imputed

        if not self.posterior.imputed.size:
            raise ValueError("Nothing was imputed, so there is nothing to plot.")
        return plot_imputed(self.posterior)

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        return row_tree("imputed", self._draws, self._labels, "gap")

    @cached_property
    def _labels(self) -> pd.DataFrame:
        covariates, followup = self.posterior.covariates, self.posterior.covariates.followup
        variable, row = np.nonzero(covariates.unknown)
        names = [covariates.variables[k].name for k in variable]
        ids = followup.ids[followup.person[row]]
        return pd.DataFrame({"id": ids, "start": followup.start[row], "variable": names})

    @property
    def _draws(self) -> Float[np.ndarray, "chain draw gap"]:
        covariates = self.posterior.covariates
        variable, row = np.nonzero(covariates.unknown)
        low, high = np.reshape([v.ends for v in covariates.variables], (-1, 2))[variable].T
        return low + (high - low) * (covariates.carried[variable, row] + self.posterior.imputed)

    def __repr__(self) -> str:
        counts = self._labels["variable"].value_counts(sort=False).to_dict()
        return f"{len(self._labels)} imputed values: {counts}"
