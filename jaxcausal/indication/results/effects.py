"""Effects on survival after indication, for each window."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.common.notices import warn
from jaxcausal.results.idata import data_tree
from jaxcausal.results.result import Result
from jaxcausal.results.summary import PriorWarning, check_convergence, summarise

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

MAX_EMPTY = 0.025


def read_windows(windows: Iterable[float] | float | None, longest: float) -> np.ndarray:
    """The distinct windows in order; by default, the longest alone."""
    given = (
        longest if windows is None else list(windows) if isinstance(windows, Iterable) else windows
    )
    values = np.unique(given)
    if (
        values.dtype.kind not in "iuf"
        or not len(values)
        or not np.all((values > 0) & (values <= longest))
    ):
        raise ValueError(
            f"windows must be numbers above 0 and at most the model's {longest}, not {windows!r}."
        )
    return values


@dataclass(frozen=True, eq=False, repr=False)
class WindowEffects(Result):
    """Effects on survival, which `IndicationFit.effects` and `risk_set_match` return.

    The estimands are `effect`, for all who start within the window; `interval_effect`, for those who
    start after the window before; `survival_treated` and `survival_control`. A fit adds the number of
    `true_controls`: the people who were indicated and not treated.

    Attributes:
        draws: Each estimand's draws, as (chain, draw, window). A draw is NaN where an arm is empty.
        windows: The times within which an indication, or a treatment, counts.
        horizon: How long after it survival is compared.

    Example:
        print(window_effects.draws["effect"].mean(axis=(0, 1)))
    """

    draws: dict[str, Float[np.ndarray, "chain draw window"]]
    windows: np.ndarray
    horizon: float

    @classmethod
    def of(
        cls,
        survival: Float[np.ndarray, "chain draw arm 2 window"],
        windows: np.ndarray,
        horizon: float,
        **others: np.ndarray,
    ) -> Self:
        """Make the effects from the two arms' survival. It warns of empty arms and of short chains.

        Args:
            survival: Draws of the shape (chain, draw, 2, 2, window): for the treated and then the
                controls, the survival of those who start within the window, and then since the window
                before.
            windows: The windows, in increasing order.
            horizon: How long after the start survival was taken.
            **others: Further estimands' draws, as (chain, draw, window).

        Returns:
            The effects.

        Example:
            arms = np.random.default_rng(0).beta(80, 20, size=(4, 500, 2, 2, 1))
            jc.indication.WindowEffects.of(arms, np.array([6]), horizon=6)
        """
        treated, control = np.moveaxis(survival, 2, 0)
        draws = {
            "effect": (treated - control)[:, :, 0],
            "interval_effect": (treated - control)[:, :, 1],
            "survival_treated": treated[:, :, 0],
            "survival_control": control[:, :, 0],
        }
        self = cls(draws | others, windows, horizon)
        summary = self.summary().dropna(subset="mean")
        names = [
            f"{name} for the window {window}" for name, window in summary.iloc[:, :2].to_numpy()
        ]
        check_convergence(summary, names)
        empty = self.empty.stack()
        if empty.max() > MAX_EMPTY * len(survival) * survival.shape[1]:
            warn(
                f"In {empty.max()} of {survival[..., 0, 0, 0].size} draws an arm is empty, or censored "
                "before the horizon, for {1} in the window {0}: the data hardly inform it, and its "
                "summary is of the other draws. See the result's `empty`, and use wider windows.".format(
                    *empty.idxmax()
                ),
                PriorWarning,
            )
        return self

    @property
    def empty(self) -> pd.DataFrame:
        """For each window and estimand, the number of draws in which an arm has nobody, or nobody
        whose survival to the horizon is known."""
        counts = {name: np.isnan(draws).sum(axis=(0, 1)) for name, draws in self.draws.items()}
        return pd.DataFrame(counts, pd.Index(self.windows, name="window"))

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise each estimand, over the draws in which it is defined.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per `estimand` and `window`, with the columns `mean`, `sd`, `lower`, `upper`,
            `mcse`, `ess` and `r_hat`.

        Example:
            print(window_effects.summary())
        """
        labels = [(name, window) for name in self.draws for window in self.windows]
        rows = [
            _summarise_defined(own, prob)
            for draws in self.draws.values()
            for own in np.moveaxis(draws, 2, 0)
        ]
        return pd.DataFrame(labels, columns=["estimand", "window"]).join(
            pd.concat(rows, ignore_index=True)
        )

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        return data_tree(
            {"posterior": self.draws},
            dict.fromkeys(self.draws, ("window",)),
            {"window": self.windows},
        )

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot the effect against the window, cumulatively and for each stretch between two.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            window_effects.plot()
        """
        from jaxcausal.indication.results.plots import plot_effects

        return plot_effects(self.summary(prob=prob), self.horizon, prob)

    def __repr__(self) -> str:
        table = self.summary()[["estimand", "window", "mean", "lower", "upper"]]
        return f"Survival to {self.horizon:g}\n{table.assign(empty_draws=self.empty.to_numpy().T.ravel())}"


def _summarise_defined(draws: Float[np.ndarray, "chain draw"], prob: float) -> pd.DataFrame:
    """With some draws left out, the chains are judged end to end."""
    defined = ~np.isnan(draws)
    if not defined.any():
        return np.nan * summarise(np.zeros((1, 1, 1)), prob)
    return summarise(draws[..., None] if defined.all() else draws[defined][None, :, None], prob)
