"""A fitted soft-tree ensemble."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcausal.learners import evaluate
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Regression
from jaxcausal.results.idata import data_tree
from jaxcausal.results.profile import Profile
from jaxcausal.results.summary import summarise
from jaxcausal.sampling.runtime import Seed, as_generator
from jaxcausal.tables.matrix import Schema
from jaxcausal.tables.variables import Variable
from jaxcausal.trees import explain
from jaxcausal.trees.kernel import Draw, SoftTreeKernel

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_PROBES = 10
_ROW_BLOCK = 1024
_PLOTTED_ROWS = 500


@dataclass(frozen=True, eq=False, repr=False)
class SoftBARTFit:
    """What `SoftBART.fit` returns.

    Attributes:
        table: The training data's columns, with a factor as its indicators.
        centre, scale: What standardised the response.
        data, draws: What the kernel saw, and its draws as arrays led by (chain, draw).
    """

    kernel: SoftTreeKernel
    schema: Schema
    table: Float[np.ndarray, "column row"]
    encoding: Encoding
    lags: Int[np.ndarray, " variable"]
    response: Variable
    centre: float
    scale: float
    data: Regression
    draws: Draw

    def predict(self, X: Any) -> Float[np.ndarray, "chain draw row"]:
        """The mean of y in each row; for a probit, the probability of its second level."""
        return self._mean(self.schema.read(X))

    def posterior_predictive(self, X: Any, *, seed: Seed) -> Float[np.ndarray, "chain draw row"]:
        """A new y for each draw and row; for a probit, 1 stands for the second level."""
        mean = self.predict(X)
        rng = as_generator(seed)
        if self.kernel.family == "probit":
            return (rng.random(mean.shape, np.float32) < mean).astype(np.float32)
        return mean + self.parameters["noise"][..., None] * rng.standard_normal(
            mean.shape, np.float32
        )

    def importance(self, by: Literal["column", "wave"] = "column") -> Profile:
        """The share of the forest's splits that use each column, or each lag."""
        if by not in ("column", "wave"):
            raise ValueError(f'by must be "column" or "wave", not {by!r}.')
        labels, owner = pd.Index(self.schema.levels, name="column"), self.schema.variable
        if by == "wave":
            lags, wave = np.unique(self.lags, return_inverse=True)
            labels, owner = pd.Index(lags, name="lag"), wave[owner]
        shares = explain.split_shares(self.draws.splits, owner)
        return Profile("importance", "Share of splits", labels, shares, curve=False)

    def partial_dependence(self, column: Hashable, values: Sequence[Any] | None = None) -> Profile:
        """The mean prediction over the training rows, with `column` set to each of `values`.

        By default the values are a factor's levels, or up to 20 quantiles. Beyond 500 rows, the mean
        is over 500 evenly spaced ones.
        """
        labels, settings = explain.grid(self.schema, self.table, column, values)
        rows = self.table[:, self._spaced_rows(_PLOTTED_ROWS)]
        own = self.schema.variable == list(self.schema.levels).index(column)
        means = []
        for setting in settings.T:
            rows[own] = setting[:, None]
            means.append(self._mean(rows).mean(axis=-1))
        label, curve = f"Mean {self.response.name}", self.schema.levels[column] is None
        return Profile("partial_dependence", label, labels, np.stack(means, axis=-1), curve)

    @cached_property
    def parameters(self) -> dict[str, Float[np.ndarray, "chain draw"]]:
        """The draws that `summary` reports."""
        parameters = {"splits": np.asarray(self.draws.splits.ends)[..., -1]}
        if self.kernel.family == "gaussian":
            parameters["noise"] = np.float32(self.scale) * np.asarray(self.draws.noise)
        rows = self._spaced_rows(_PROBES)
        means = self._mean(self.table[:, rows])
        return parameters | {f"mean[{row}]": means[..., k] for k, row in enumerate(rows)}

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """The number of splits, the noise's standard deviation, and the mean at ten training rows."""
        summary = summarise(np.stack(list(self.parameters.values()), axis=-1), prob)
        return summary.set_axis(pd.Index(self.parameters, name="parameter"))

    @cached_property
    def idata(self) -> xr.DataTree:
        """For ArviZ: the parameters, and the mean and log-likelihood of every training row."""
        posterior = {k: v for k, v in self.parameters.items() if not k.startswith("mean")}
        pointwise = evaluate.over_draws(evaluate.log_likelihood, self.kernel, self.draws, self.data)
        groups = {
            "posterior": posterior | {"mean": self._mean(self.table)},
            "log_likelihood": {"y": pointwise - np.float32(np.log(self.scale))},
            "observed_data": {"y": self._observed},
        }
        return data_tree(groups, {"mean": ["row"], "y": ["row"]}, {})

    def plot(self, *, prob: float = 0.95) -> Figure:
        """The observed response against the fitted mean, for up to 500 evenly spaced rows."""
        from jaxcausal.trees.plots import plot_fitted

        rows = self._spaced_rows(_PLOTTED_ROWS)
        return plot_fitted(
            self._mean(self.table[:, rows]), self._observed[rows], self.response, prob
        )

    @property
    def _observed(self) -> Float[np.ndarray, " row"]:
        return self.centre + self.scale * np.asarray(self.data.y, float)

    def _spaced_rows(self, count: int) -> Int[np.ndarray, " row"]:
        return np.unique(np.linspace(0, self.table.shape[1] - 1, count).astype(int))

    def _mean(self, table: Float[np.ndarray, "column row"]) -> Float[np.ndarray, "chain draw row"]:
        # Padding lets most tables share one compiled function.
        rows = table.shape[1]
        x = self.encoding(np.pad(table, ((0, 0), (0, -rows % _ROW_BLOCK))))
        means = evaluate.over_draws(evaluate.mean, self.kernel, self.draws, x)[..., :rows].copy()
        means *= self.scale
        means += self.centre
        return means

    def __repr__(self) -> str:
        chains, draws = self.draws.noise.shape
        return (
            f"SoftBARTFit of {self.response.name!r} on {len(self.schema.levels)} columns and "
            f"{self.table.shape[1]} rows: {chains} chains of {draws} draws\n{self.kernel}"
        )
