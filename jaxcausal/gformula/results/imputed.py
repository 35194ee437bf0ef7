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
_MOST_ROWS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Imputed(Result):
    """The posterior of a cohort's missing values, which `GFormulaFit.imputed` returns.

    Text and categories count as their levels' positions.

    Example:
        print(imputed)
    """

    posterior: CohortPosterior

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the posterior of each missing value.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row for each: its `id`, `time` and `variable`, then `mean`, `sd`, `lower`, `upper`,
            `mcse`, `ess` and `r_hat`.

        Example:
            print(imputed.summary().head())
        """
        return self._labels.join(summarise(self._draws, prob))

    def table(self, draw: int = 0) -> pd.DataFrame:
        """Complete the cohort with one posterior draw of its missing values.

        Args:
            draw: The posterior draw. Draws are numbered through the chains, end to end.

        Returns:
            A row per person and wave known to be alive.

        Example:
            print(imputed.table(draw=0).head())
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
        """Report how often the proposals for missing values were accepted.

        Where some missing values are followed by a measurement, the rate is of those, which are
        hardest.

        Returns:
            A row per `variable` and `time`: the number of missing values (`gaps`), and the share
            `accepted`.

        Example:
            print(imputed.acceptance())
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
        """Plot each variable's imputed values beside the observed ones, wave by wave.

        Returns:
            A Matplotlib figure.

        Example:
            imputed.plot()
        """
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
        table = self.acceptance()
        shown = table if len(table) <= _MOST_ROWS else _by_variable(table)
        return f"{self.posterior.imputed.shape[2]} imputed values\n{shown}"


def _by_variable(acceptance: pd.DataFrame) -> pd.DataFrame:
    """The number of gaps, and their rate of acceptance, over all of each variable's waves."""
    table = acceptance.assign(accepted=acceptance["accepted"] * acceptance["gaps"])
    table = table.drop(columns="time").groupby("variable", as_index=False, sort=False).sum()
    return table.assign(accepted=table["accepted"] / table["gaps"])


def check_known_rules(posterior: CohortPosterior) -> None:
    """Warn if any chain's first draw breaks a known rule. A chain that obeys them all never stops."""
    layout, cohort = posterior.layout, posterior.layout.cohort
    if layout.known is None or not posterior.imputed.size:
        return
    broken = [layout.known.broken(layout.completed(own)) for own in posterior.imputed[:, 0]]
    for index, person in np.argwhere(np.any(broken, axis=0))[:1].tolist():
        node, who = layout.nodes[index], cohort.ids[layout.people[person]]
        warn(
            f"The values imputed for person {show(who)} break the rule for {node.name!r} at "
            f"{cohort.waves.name} {show(cohort.waves[node.wave])}. Check that some values in that "
            "person's gaps would obey it. If they would, fit again with a longer warmup=.",
            ConvergenceWarning,
        )


def check_acceptance(imputed: Imputed) -> None:
    """Warn if some variable's gaps hardly move."""
    table = imputed.acceptance()
    if imputed.posterior.layout.summarised:
        # A wave may have a single gap, and one model serves them all.
        table = _by_variable(table).assign(time=None)
    if len(table) and table["accepted"].min() < MIN_ACCEPTANCE:
        worst = table.loc[table["accepted"].idxmin()]
        when = "" if worst["time"] is None else f" at {show(worst['time'])}"
        warn(
            f"Only {worst['accepted']:.1%} of the values proposed for the gaps in "
            f"{worst['variable']!r}{when} were accepted. Fit again with a larger "
            "thin= and warmup=, or leave out a column that other columns determine.",
            ConvergenceWarning,
        )
