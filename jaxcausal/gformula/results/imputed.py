"""The values that a fit imputed, and how well they mixed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.common.notices import warn
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.results.idata import row_tree
from jaxcausal.results.result import Result
from jaxcausal.results.summary import ConvergenceWarning, summarise
from jaxcausal.tables.errors import show

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

MIN_ACCEPTANCE = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Imputed(Result):
    """The posterior of every gap. Text and categories count as their levels' positions."""

    posterior: CohortPosterior

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """A row per gap: its `id`, `time` and `variable`, and its posterior."""
        return self._labels.join(summarise(self._draws, prob))

    def table(self, draw: int = 0) -> pd.DataFrame:
        """The cohort completed by one posterior draw: a row per person and wave known to be alive.

        Draws are numbered through the chains, end to end.
        """
        layout, cohort = self.posterior.layout, self.posterior.layout.cohort
        values, frames = layout.completed(self.posterior.imputed[self.posterior.locate(draw)]), []
        for wave, time in enumerate(cohort.waves[: cohort.visit_waves]):
            rows = cohort.followed[wave, layout.people]
            columns = {cohort.ids.name: cohort.ids[layout.people[rows]], cohort.waves.name: time}
            for node, own in zip(layout.nodes, values, strict=True):
                if node.variable and (node.wave == wave or node.role == "baseline"):
                    columns[node.name] = node.shown(own[rows])
            frames.append(pd.DataFrame(columns, layout.people[rows]))
        return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)

    def acceptance(self) -> pd.DataFrame:
        """For each `variable` and `time` with `gaps`, the share of proposed values `accepted`.

        Where some of the gaps are followed by a measurement, it is that of those, which are hardest.
        """
        layout, (offered, accepted) = self.posterior.layout, self.posterior.counts.sum(axis=(0, 1))
        rows = [
            (node.name, layout.cohort.waves[node.wave], node.gaps.sum(), taken / max(made, 1))
            for node, made, taken in zip(layout.nodes, offered, accepted, strict=True)
            if node.gaps.any()
        ]
        return pd.DataFrame(rows, columns=["variable", "time", "gaps", "accepted"])

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        return row_tree("imputed", self._draws, self._labels, "gap")

    def plot(self) -> Figure:
        """For each variable with gaps, the imputed values beside the observed ones, wave by wave."""
        from jaxcausal.gformula.results.check_plots import plot_imputed

        if not self.posterior.imputed.size:
            raise ValueError("Nothing was imputed, so there is nothing to plot.")
        return plot_imputed(self.posterior)

    @cached_property
    def _labels(self) -> pd.DataFrame:
        layout, cohort = self.posterior.layout, self.posterior.layout.cohort
        node, person = np.nonzero(layout.gaps)
        waves, names = zip(*((n.wave, n.name) for n in layout.nodes), strict=True)
        return pd.DataFrame(
            {
                "id": cohort.ids[layout.people[person]],
                "time": cohort.waves[np.take(waves, node)],
                "variable": pd.Index(names, tupleize_cols=False)[node],
            }
        )

    @property
    def _draws(self) -> Float[np.ndarray, "chain draw gap"]:
        layout = self.posterior.layout
        owner = np.nonzero(layout.gaps)[0]
        offset = np.array([node.offset for node in layout.nodes])[owner]
        low, high = np.array([node.ends for node in layout.nodes], np.float32)[owner].T
        values = low + (high - low) * self.posterior.imputed
        # Double precision takes twice the memory, so it is kept for the values that need it.
        return values + offset if offset.any() else values

    def __repr__(self) -> str:
        return f"{self.posterior.imputed.shape[2]} imputed values\n{self.acceptance()}"


def check_acceptance(imputed: Imputed) -> None:
    """Warn if some variable's gaps hardly move."""
    table = imputed.acceptance()
    if len(table) and table["accepted"].min() < MIN_ACCEPTANCE:
        worst = table.loc[table["accepted"].idxmin()]
        warn(
            f"Only {worst['accepted']:.1%} of the values proposed for the gaps in "
            f"{worst['variable']!r} at {show(worst['time'])} were accepted. Fit again with a larger "
            "thin= and warmup=, or leave out a column that other columns determine.",
            ConvergenceWarning,
        )
