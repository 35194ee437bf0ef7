"""The posterior effects of some regimes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.gformula.montecarlo import worst_added_variance
from jaxcausal.results.idata import data_tree
from jaxcausal.results.summary import summarise
from jaxcausal.tables.variables import Variable

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

KEYS = ["estimand", "regime", "time", "group"]


@dataclass(frozen=True, eq=False, repr=False)
class Effects:
    """What `GFormulaFit.compare` returns.

    The estimands are `mean` (of the outcome, among survivors), `survival`, `pcie`,
    `survival_difference`, `intervened` (the share of survivors whose treatment was changed) and,
    given strata, `saie`.

    Attributes:
        draws: Each estimand's draws; NaN at waves without the outcome.
        regimes, waves, groups: The labels of their axes. The natural course and "all" come first.
        people: The number of pseudo-persons per draw and regime.
        added_variance: The variance that simulation added, as a share of the posterior's own.
    """

    draws: dict[str, Float[np.ndarray, "chain draw regime wave group"]]
    regimes: tuple[str, ...]
    waves: pd.Index
    groups: tuple[Any, ...]
    treatment: Variable
    outcome: Variable
    people: int
    added_variance: dict[str, Float[np.ndarray, "regime wave group"]]

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """A row per estimand, regime, wave and group, with equal-tailed intervals."""
        draws = [values[:, :, self._reported(name)] for name, values in self.draws.items()]
        return self._labels().join(summarise(np.concatenate(draws, axis=2), prob))

    def simulation_error(self) -> pd.DataFrame:
        """For each row of the summary, the share that simulation added to its posterior variance."""
        shares = [self.added_variance[name][self._reported(name)] for name in self.draws]
        return self._labels().assign(added_variance=np.concatenate(shares))

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, with the dimensions `regime`, `time` and `group`."""
        coords = {
            "regime": list(self.regimes),
            "time": self.waves.to_numpy(),
            "group": [str(group) for group in self.groups],
        }
        return data_tree({"posterior": self.draws}, dict.fromkeys(self.draws, KEYS[1:]), coords)

    def plot(self, *, prob: float = 0.95) -> Figure:
        """The survivors' means, survival and the effects over time, for each group."""
        from jaxcausal.gformula.plots import plot_effects

        return plot_effects(self, prob)

    def __repr__(self) -> str:
        table = self.summary().query("group == 'all' and estimand not in ['mean', 'survival']")
        last = table.groupby(["estimand", "regime"], sort=False).tail(1)
        return (
            f"Effects on {self.outcome.name!r} and survival of intervening on {self.treatment.name!r}\n"
            f"{self.people:,} pseudo-persons per draw added at most "
            f"{worst_added_variance(self.added_variance):.1%} to the variance of a contrast\n"
            + last[[*KEYS[:3], "mean", "lower", "upper"]].to_string(
                index=False, float_format="{:.3g}".format
            )
        )

    def _reported(self, name: str) -> np.ndarray:
        """Where an estimand is defined: not at waves without it, nor for nature against itself."""
        defined = ~np.isnan(self.draws[name][0, 0])
        defined[0] &= name in ("mean", "survival")
        return defined

    def _labels(self) -> pd.DataFrame:
        rows = [
            (name, self.regimes[regime], self.waves[wave], self.groups[group])
            for name in self.draws
            for regime, wave, group in np.argwhere(self._reported(name))
        ]
        return pd.DataFrame(rows, columns=KEYS)
