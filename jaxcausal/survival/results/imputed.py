"""The covariates that a hazard's fit imputed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.common.notices import warn
from jaxcausal.results.idata import row_tree
from jaxcausal.results.result import Result
from jaxcausal.results.summary import ConvergenceWarning, summarise
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.tables.formula import level_name
from jaxcausal.tables.values.variables import Variable

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_STUCK_R_HAT, _STUCK_SHARE, _FEWEST_DRAWS = 1.2, 0.01, 100


@dataclass(frozen=True, eq=False, repr=False)
class ImputedCovariates(Result):
    """The posterior of the missing covariates, which `WeibullFit.imputed` returns.

    Of two levels of text, the second counts as 1. A covariate with more levels has a row for each, such
    as `diet[fish]`, whose mean is that level's probability.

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
        """Plot each covariate's imputed values beside the measured ones.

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
    def _cells(self) -> pd.DataFrame:
        """For each row of the summary: its `gap`, its `row`, its variable, and any `level`."""
        covariates = self.posterior.covariates
        index, row = np.nonzero(covariates.unknown)
        kinds = [
            (k, f"{v.name}[{level_name(v.levels[j])}]" if j >= 0 else v.name, j, *v.ends)
            for k, v in enumerate(covariates.variables)
            for j in (range(len(v.levels)) if len(v.levels) > 2 else [-1])
        ]
        columns = pd.DataFrame(kinds, columns=["index", "variable", "level", "low", "high"])
        gaps = pd.DataFrame({"index": index, "row": row, "gap": np.arange(len(row))})
        return gaps.merge(columns.astype({"index": int, "low": float, "high": float}), on="index")

    @property
    def _labels(self) -> pd.DataFrame:
        followup, row = self.posterior.covariates.followup, self._cells["row"].to_numpy()
        ids, names = followup.ids[followup.person[row]], self._cells["variable"].tolist()
        return pd.DataFrame({"id": ids, "start": followup.start[row], "variable": names})

    @property
    def _draws(self) -> Float[np.ndarray, "chain draw gap"]:
        covariates, cells = self.posterior.covariates, self._cells
        gap, (level, low, high) = (
            cells["gap"].to_numpy(),
            cells[["level", "low", "high"]].to_numpy(float).T,
        )
        values = covariates.carried[covariates.unknown][gap] + self.posterior.imputed[..., gap]
        return np.where(level >= 0, values == level, low + (high - low) * values)

    def __repr__(self) -> str:
        covariates = self.posterior.covariates
        each = zip(covariates.variables, covariates.unknown.sum(axis=1).tolist(), strict=True)
        counts = {variable.name: count for variable, count in each if count}
        return f"{sum(counts.values())} imputed values: {counts}"


def _by_variable(posterior: HazardPosterior) -> Iterator[tuple[Variable, np.ndarray, np.ndarray]]:
    """Each variable with gaps, their `carried` values, and the draws of the differences from those."""
    covariates, first = posterior.covariates, 0
    for variable, carried, unknown in zip(
        covariates.variables, covariates.carried, covariates.unknown, strict=True
    ):
        if count := unknown.sum():
            yield variable, carried[unknown], posterior.imputed[..., first : first + count]
            first += count


def imputed_means(posterior: HazardPosterior) -> dict[str, Float[np.ndarray, "chain draw"]]:
    """The mean of each covariate's imputed values, or the share of each of its levels, by draw."""
    means = {}
    for variable, carried, draws in _by_variable(posterior):
        if len(variable.levels) <= 2:
            mean = carried.mean() + draws.mean(axis=-1, dtype=float)
            means[f"mean of the imputed {variable.name}"] = variable.shown(mean)
        for k, level in enumerate(variable.levels if len(variable.levels) > 2 else ()):
            name = f"share of the imputed {variable.name} that is {level_name(level)}"
            means[name] = np.mean(draws == k - carried, axis=-1)
    return means


def check_imputed(posterior: HazardPosterior) -> None:
    """Warn if the chains disagree about more than a few of a covariate's imputed values.

    Each value has a split R-hat, from means and variances alone since there may be very many.
    """
    (chains, draws), half = posterior.shape, posterior.shape[1] // 2
    for variable, _, own in _by_variable(posterior) if draws >= _FEWEST_DRAWS else ():
        halves = own[:, : 2 * half].reshape(2 * chains, half, -1)
        between, within = halves.mean(axis=1).var(axis=0, ddof=1), halves.var(axis=1).mean(axis=0)
        stuck = np.greater(between, (_STUCK_R_HAT**2 - 1) * within)
        if stuck.mean() > _STUCK_SHARE:
            warn(
                f"The chains disagree about {stuck.sum()} of the {len(stuck)} imputed values of "
                f"{variable.name!r} (R-hat above {_STUCK_R_HAT}). See fit.imputed().summary(), and fit "
                "again with a larger thin= and warmup=.",
                ConvergenceWarning,
            )
