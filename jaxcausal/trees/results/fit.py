"""A fitted soft-tree ensemble."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PRNGKeyArray

from jaxcausal.common.notices import warn
from jaxcausal.learners import evaluate
from jaxcausal.learners.protocol import Family
from jaxcausal.results.fit import Fit
from jaxcausal.results.idata import data_tree
from jaxcausal.results.origin import recorded
from jaxcausal.results.profile import Profile
from jaxcausal.results.summary import (
    ConvergenceWarning,
    check_convergence,
    slowest_first,
    summarise,
)
from jaxcausal.sampling.seeds import Seed, as_generator
from jaxcausal.tables.values.plausibility import Accept
from jaxcausal.trees.inference.kernel import Draw, SoftTreeKernel
from jaxcausal.trees.inference.training import Training
from jaxcausal.trees.model.state import widest_prior
from jaxcausal.trees.results import explain

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_PROBES, _MONITORED_ROWS = 10, 1000
_CROWDED, _LONGEST_TIMES_ROWS = 0.85, 640_000
_PLOTTED_ROWS = 500


class _Ensemble(Protocol):
    """What a fit reads from the `SoftBART` that made it."""

    @property
    def family(self) -> Family: ...
    def model(self, family: Family) -> SoftTreeKernel: ...


@dataclass(frozen=True, eq=False, repr=False)
class SoftBARTFit[Specification: _Ensemble](Fit):
    """The posterior of a regression on soft trees, which `SoftBART.fit` returns.

    Attributes:
        draws: The kernel's draws, as arrays led by (chain, draw).
        key: What the predictive draws in `idata` come from.
        model: The `SoftBART` that was fitted.

    Example:
        print(tree_fit)
    """

    model: Specification
    training: Training
    draws: Draw
    key: PRNGKeyArray

    @property
    def kernel(self) -> SoftTreeKernel:
        """The ensemble's kernel, whose `conditional` is the model as a function of one draw."""
        return self.model.model(self.model.family)

    def predict(self, X: Any, *, accept: Accept = None) -> Float[np.ndarray, "chain draw row"]:
        """The mean of y in each row; for a probit, the probability of its second level.

        Args:
            X: New rows, with the columns of the fit.
            accept: Columns, or values by column, that are real though they look like codes for
                unknown and lie beyond the fitted range.

        Returns:
            The draws of each row's mean, as (chain, draw, row).

        Example:
            tree_fit.predict(X.head(10)).mean(axis=(0, 1))
        """
        return self._mean(self.training.schema.read_new(X, self.training.table, accept))

    def posterior_predictive(
        self, X: Any, *, seed: Seed, accept: Accept = None
    ) -> Float[np.ndarray, "chain draw row"]:
        """Draw a new response for each posterior draw and row.

        Args:
            X: New rows, with the columns of the fit.
            seed: An integer or a JAX key.
            accept: Columns, or values by column, that are real though they look like codes for
                unknown.

        Returns:
            The responses, as (chain, draw, row). For a probit, 1 is the second level.

        Example:
            np.quantile(tree_fit.posterior_predictive(X.head(10), seed=1), [0.025, 0.975], axis=(0, 1))
        """
        return self._replicate(self.predict(X, accept=accept), seed)

    @recorded
    def importance(self, by: Literal["column", "wave"] = "column") -> Profile:
        """The share of the forest's splits that use each column, or each lag.

        Args:
            by: "column", or "wave" to add up the columns of each lag.

        Returns:
            The posterior of each share.

        Example:
            print(tree_fit.importance().summary())
        """
        if by not in ("column", "wave"):
            raise ValueError(f'by must be "column" or "wave", not {by!r}.')
        labels, owner = (
            pd.Index(self.training.schema.levels, name="column"),
            self.training.schema.variable,
        )
        if by == "wave":
            lags, wave = np.unique(self.training.lags, return_inverse=True)
            labels, owner = pd.Index(lags, name="lag"), wave[owner]
        shares = explain.split_shares(self.draws.splits, owner)
        return Profile("importance", "Share of splits", labels, shares, curve=False)

    @recorded
    def partial_dependence(self, column: Hashable, values: Sequence[Any] | None = None) -> Profile:
        """The mean prediction over the training rows, with one column set to each of some values.

        Beyond 500 rows, the mean is over 500 evenly spaced ones.

        Args:
            column: The column to set.
            values: What to set it to; by default, a factor's levels, or up to 20 quantiles.

        Returns:
            The posterior of the mean prediction at each value.

        Example:
            tree_fit.partial_dependence("sbp", [120, 140, 160]).plot()
        """
        labels, settings = explain.grid(self.training.schema, self.training.table, column, values)
        rows = self.training.table[:, self._spaced_rows(_PLOTTED_ROWS)]
        own = self.training.schema.variable == list(self.training.schema.levels).index(column)
        means = []
        for setting in settings.T:
            rows[own] = setting[:, None]
            means.append(self._mean(rows).mean(axis=-1))
        label, curve = (
            self.training.response.mean_label,
            self.training.schema.levels[column] is None,
        )
        return Profile("partial_dependence", label, labels, np.stack(means, axis=-1), curve)

    @cached_property
    def parameters(self) -> dict[str, Float[np.ndarray, "chain draw"]]:
        """The draws that `summary` reports."""
        parameters = {"splits": np.asarray(self.draws.splits.ends)[..., -1]}
        if self.kernel.family == "gaussian":
            scale = self.training.precision(self.training.scale)
            parameters["noise"] = scale * np.asarray(self.draws.noise)
        return parameters | self._watched[0]

    @cached_property
    def _watched(self) -> list[dict[str, Float[np.ndarray, "chain draw"]]]:
        """The means of ten evenly spaced rows, and of the ten in 1,000 others that mix most slowly."""
        probes = self._spaced_rows(_PROBES)
        rows = np.append(probes, np.setdiff1d(self._spaced_rows(_MONITORED_ROWS), probes))
        means = self._mean(self.training.table[:, rows])
        slowest = len(probes) + slowest_first(means[..., len(probes) :])[:_PROBES]
        return [
            {f"mean[{rows[k]}]": means[..., k].copy() for k in own}
            for own in (range(len(probes)), slowest)
        ]

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the number of splits, the noise's standard deviation, and ten rows' means.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per quantity, with the columns `mean`, `sd`, `lower`, `upper`, `mcse`, `ess` and
            `r_hat`.

        Example:
            print(tree_fit.summary())
        """
        return _summarise(self.parameters, prob)

    def diagnostics(self) -> pd.DataFrame:
        """Summarise every quantity whose convergence is checked.

        Returns:
            The rows of `summary`, and then the means of the ten training rows, among 1,000 evenly
            spaced ones, on which the chains agree least.

        Example:
            print(tree_fit.diagnostics()[["ess", "r_hat"]])
        """
        return _summarise(self.parameters | self._watched[1])

    @property
    def _pointwise_size(self) -> int:
        return self.draws.noise.size * len(self.training.y)

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        training = self.training
        posterior = {k: v for k, v in self.parameters.items() if not k.startswith("mean")}
        probes = self._spaced_rows(_PROBES)
        posterior["mean"] = np.stack([self.parameters[f"mean[{row}]"] for row in probes], axis=-1)
        groups = {"posterior": posterior, "observed_data": {"y": training.y}}
        if pointwise:
            groups["predictions"] = {"y": (means := self._mean(training.table))}
            density = evaluate.over_draws(
                evaluate.log_likelihood, self.kernel, self.draws, training.regression
            )
            groups["log_likelihood"] = {"y": density - np.float32(np.log(training.scale))}
            groups["posterior_predictive"] = {"y": self._replicate(means, self.key)}
        return data_tree(groups, {"mean": ["probe"], "y": ["row"]}, {"probe": probes})

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot the observed response against the fitted mean, for up to 500 evenly spaced rows.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            tree_fit.plot()
        """
        from jaxcausal.trees.results.plots import plot_fitted

        rows = self._spaced_rows(_PLOTTED_ROWS)
        return plot_fitted(
            self._mean(self.training.table[:, rows]),
            self.training.y[rows],
            self.training.response,
            prob,
        )

    def _replicate(self, mean: np.ndarray, seed: Seed) -> Float[np.ndarray, "chain draw row"]:
        rng = as_generator(seed)
        if self.kernel.family == "probit":
            return (rng.random(mean.shape, np.float32) < mean).astype(np.float32)
        noise = self.parameters["noise"][..., None]
        return mean + noise * rng.standard_normal(mean.shape, np.float32)

    def _spaced_rows(self, count: int) -> Int[np.ndarray, " row"]:
        return np.unique(np.linspace(0, self.training.table.shape[1] - 1, count).astype(int))

    def _mean(self, table: Float[np.ndarray, "column row"]) -> Float[np.ndarray, "chain draw row"]:
        return self.training.means(self.kernel, self.draws, table)

    @property
    def _most_doublings(self) -> int:
        """Precise data mix slowly, so the fewer the rows, the longer the chains may grow."""
        return int(np.clip(np.log2(_LONGEST_TIMES_ROWS / len(self.training.y)), 3, 7))

    def _warn(self) -> None:
        check_convergence(summary := self.diagnostics(), list(summary.index))
        _check_capacity(self.kernel, self.draws, len(self.training.y))

    def __repr__(self) -> str:
        chains, draws = self.draws.noise.shape
        return (
            f"SoftBARTFit of {self.training.response.name!r} on {len(self.training.schema.levels)} "
            f"columns and {self.training.table.shape[1]} rows: {chains} chains of {draws} draws\n{self.model}"
        )


def _summarise(draws: dict[str, np.ndarray], prob: float = 0.95) -> pd.DataFrame:
    summary = summarise(np.stack(list(draws.values()), axis=-1), prob)
    return summary.set_axis(pd.Index(draws, name="parameter"))


def _check_capacity(kernel: SoftTreeKernel, draws: Draw, rows: int) -> None:
    """Warn if the forest presses against the cap on its splits, or on its leaves' scale."""
    crowded = draws.splits.ends[..., -1].mean() > _CROWDED * kernel.max_splits
    if crowded or np.median(draws.leaf_scale) > 2 * widest_prior(draws.noise.mean(), rows):
        warn(
            f"These data are more precise than {kernel.trees} trees can follow, so the noise is "
            "overstated and the intervals of the mean are too narrow. Fit again with more trees=.",
            ConvergenceWarning,
        )
