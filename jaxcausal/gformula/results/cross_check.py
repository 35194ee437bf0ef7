"""The plug-in, the weighted and the corrected estimates, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxcausal.gformula.results.estimates import Estimates
from jaxcausal.gformula.simulation.estimands import CONTRASTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxcausal.gformula.results.effects import Effects

ESTIMATORS = "plug-in", "weighted", "corrected"


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck(Estimates):
    """Each estimand by three estimators, which `GFormulaFit.cross_check` returns.

    The `"plug-in"` needs right models of the outcome and the covariates. The `"weighted"` one needs right
    models of the treatment and of who is lost. The `"corrected"` one needs either. All three rely on
    any imputed values.

    Attributes:
        weights: By `regime`, `time` and `group`: the people `at_risk`, the `effective_size` that the
            weights leave of them, and the `mean_weight`, which should be near 1.
        overlap: By `treatment`, `time` and what was `taken`, the `people` in each range of the
            propensity score. For a numeric treatment, the score is its predicted mean.
        balance: By `regime`, `treatment`, `time` and `covariate`, how many standard deviations the mean of
            those who follow the regime is from everyone's: `crude`, and `weighted`.

    Example:
        compared = fit.cross_check({"lower": jc.Shift(-5)}, seed=1)
        print(compared, compared.weights, compared.balance)
    """

    weights: pd.DataFrame = field(kw_only=True)
    overlap: pd.DataFrame = field(kw_only=True)
    balance: pd.DataFrame = field(kw_only=True)

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot the effects by each estimator, the weights' size, the overlap and the balance.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            compared.plot()
        """
        from jaxcausal.gformula.results.robustness_plots import plot_cross_check

        diagnostics = self.weights, self.overlap, self.balance
        return plot_cross_check(self.outline, self.summary(prob=prob), *diagnostics, prob)

    def __repr__(self) -> str:
        table = self.summary()
        table = table[
            table["estimand"].isin(CONTRASTS) & (table["group"] == "all") & (table["sd"] > 0)
        ]
        table = table[table["time"] == table.groupby("estimand")["time"].transform("max")]
        shown = table[["estimand", "regime", "time", "estimator", "mean", "lower", "upper"]]
        sizes = self.weights.query("group == 'all'").groupby("regime", sort=False).tail(1)
        return "\n".join(
            own.to_string(index=False, float_format=digits.format)
            for own, digits in ((shown, "{:.3g}"), (sizes.drop(columns="group"), "{:.2f}"))
        )


def rows_of(each: Mapping[str, Effects]) -> tuple[pd.DataFrame, np.ndarray]:
    """The labels and draws of some estimators' effects, with those of one quantity together."""
    labels, draws = zip(*(effects._rows() for effects in each.values()), strict=True)
    named = [own.assign(estimator=name) for own, name in zip(labels, each, strict=True)]
    table = pd.concat(named, ignore_index=True)
    table = table[~table["estimand"].str.startswith("intervened")]
    quantity = table.groupby(["estimand", "regime", "time", "group"], sort=False).ngroup()
    order = quantity.sort_values(kind="stable").index
    return table.loc[order].reset_index(drop=True), np.concatenate(draws, axis=2)[..., order]
