"""Standardised survival: the mean over people of their survival, had some columns been set."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcausal.common.arguments import require_number
from jaxcausal.results.idata import data_tree
from jaxcausal.results.result import Result
from jaxcausal.results.summary import summarise
from jaxcausal.runtime.arrays import pad_to, padded_size
from jaxcausal.runtime.threads import progress_bar
from jaxcausal.sampling.variates import open_uniform
from jaxcausal.survival.inference.posterior import Completed, HazardPosterior
from jaxcausal.survival.results.paths import read_times, read_value, require_hazard, used_columns
from jaxcausal.tables.errors import show, suggest

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_TIMES = 21
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(3)
# Survival may fall steeply at the start, so the quadrature's panels shrink towards it.
_PANELS = np.r_[0, 2.0 ** np.arange(-10, -3), np.arange(1, 9) / 8]


@dataclass(frozen=True, eq=False, repr=False)
class Standardised(Result):
    """Survival and its restricted mean under each regime, which `WeibullFit.standardise` returns.

    Attributes:
        regimes: The regimes' names.
        reference: The name of the one that the others are compared with.
        start: The time at which everyone is alive, and from which the restricted mean counts.
        times: When the estimands are reported.
        survival, restricted_mean: Their draws, as (chain, draw, regime, time).

    Example:
        print(standardised.regimes, standardised.survival.shape)
    """

    regimes: tuple[Hashable, ...]
    reference: Hashable
    start: float
    times: Float[np.ndarray, " time"]
    survival: Float[np.ndarray, "chain draw regime time"]
    restricted_mean: Float[np.ndarray, "chain draw regime time"]

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise `survival` and `restricted_mean`, and the `_difference` of each from the reference.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row for each `estimand`, `regime` and `time`, then the columns `mean`, `sd`, `lower`,
            `upper`, `mcse`, `ess` and `r_hat`.

        Example:
            print(standardised.summary().query("estimand == 'survival_difference'"))
        """
        rows = [
            (estimand, name, time, draws[:, :, k, j])
            for estimand, draws in self._estimands.items()
            for k, name in enumerate(self.regimes)
            if name != self.reference or not estimand.endswith("difference")
            for j, time in enumerate(self.times)
        ]
        labels = pd.DataFrame([row[:3] for row in rows], columns=["estimand", "regime", "time"])
        return labels.join(summarise(np.dstack([row[3] for row in rows]), prob))

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot each estimand against time, with a band for each regime.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            standardised.plot()
        """
        from jaxcausal.survival.results.plots import plot_standardised

        return plot_standardised(self.summary(prob=prob), list(self.regimes), prob)

    @cached_property
    def _estimands(self) -> dict[str, np.ndarray]:
        levels = {"survival": self.survival, "restricted_mean": self.restricted_mean}
        base = [self.regimes.index(self.reference)]
        return levels | {
            f"{name}_difference": own - own[:, :, base] for name, own in levels.items()
        }

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        dims = {name: ["regime", "time"] for name in self._estimands}
        coords = {"regime": list(self.regimes), "time": self.times}
        return data_tree({"posterior": self._estimands}, dims, coords)

    def __repr__(self) -> str:
        table = self.summary()[["estimand", "regime", "time", "mean", "lower", "upper"]]
        last = table[table["time"] == self.times.max()].to_string(index=False)
        return (
            f"Standardised survival from {self.start:.4g}, against {show(self.reference)}\n{last}"
        )


def _mean_survival(completed: Completed, argument: tuple) -> Float[Array, "regime output"]:
    """Survival at the nodes, averaged over people with Dirichlet weights, and combined linearly."""
    (key, first, real, settings, log_start, log_nodes, combine), form = argument, completed.form
    weights = real * -jnp.log(open_uniform(jax.random.fold_in(key, completed.number), real.shape))
    weights, people = weights / weights.sum(), completed.values[:, first]

    def under(setting: Float[Array, " variable"]) -> Array:
        values = jnp.where(jnp.isnan(setting)[:, None], people, setting[:, None])
        hazards = form.hazards(completed.draw, form.design(values))
        return combine @ (jnp.exp(-hazards.accumulated(log_start, log_nodes[:, None])) @ weights)

    return jax.lax.map(under, settings)


def _quadrature(start: float, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and the matrix from a curve there to its value at each time, and its integral to each."""
    edges = np.unique(np.r_[start + _PANELS[:-1] * (times.max() - start), times])
    half = np.diff(edges)[:, None] / 2
    nodes, weights = (edges[:-1, None] + half * (1 + _ROOTS)).ravel(), (half * _WEIGHTS).ravel()
    integrals = weights * (nodes < times[:, None])
    blank = np.zeros((len(times), len(times)))
    return np.r_[times, nodes], np.block([[np.eye(len(times)), 0 * integrals], [blank, integrals]])


def _read_regime(posterior: HazardPosterior, name: Hashable, regime: Any) -> np.ndarray:
    """Each variable's value under a regime; NaN where people keep their own."""
    if not isinstance(regime, Mapping):
        raise TypeError(
            f'The regime {show(name)} must be a dict from columns to values, such as {{"sex": "F"}}; '
            "an empty one leaves everyone as they are."
        )
    covariates, used = posterior.covariates, used_columns(posterior.covariates)
    for column in (column for column in regime if column not in used):
        raise ValueError(
            f"The regime {show(name)} sets {column!r}, which the formula does not use. "
            + suggest(column, used)
        )
    setting = np.full(len(covariates.variables), np.nan)
    for k, variable in enumerate(covariates.variables):
        if variable.name in regime:
            series = pd.Series([regime[variable.name]], [str(name)], name=variable.name)
            setting[k] = read_value(covariates, variable, series)[0]
    followup = covariates.followup
    people = np.where(np.isnan(setting)[:, None], covariates.carried, setting[:, None])
    require_hazard(
        posterior,
        people[:, followup.first],
        lambda k: f"person {show(followup.ids[k])} under the regime {show(name)}",
    )
    return setting


def standardise(
    posterior: HazardPosterior,
    regimes: Mapping[Hashable, Mapping[Hashable, Any]],
    times: Any,
    start: float | None,
    reference: Hashable | None,
    key: PRNGKeyArray,
    progress: bool,
) -> Standardised:
    """Check a request, and average over people for every draw. See `WeibullFit.standardise`."""
    if not isinstance(regimes, Mapping) or not regimes:
        raise TypeError(
            'regimes must be a dict such as {"women": {"sex": "F"}, "men": {"sex": "M"}}.'
        )
    reference = next(iter(regimes)) if reference is None else reference
    if reference not in regimes:
        raise ValueError(f"reference is {reference!r}, but the regimes are {list(regimes)}.")
    settings = np.array([_read_regime(posterior, name, own) for name, own in regimes.items()])
    form, followup = posterior.form, posterior.covariates.followup
    start = followup.start.min() if start is None else start
    require_number("start", start)
    if start < 0:
        raise ValueError(f"start must be 0 or later, not {start!r}.")
    times = np.unique(read_times(times, start, followup.stop.max(), _TIMES))
    nodes, combine = _quadrature(start, times)
    first, size = np.flatnonzero(followup.first), padded_size(len(followup.ids), 4)
    people = pad_to(first, size, "edge"), 1.0 * (np.arange(size) < len(first))
    argument = key, *people, settings, form.log_time(start), form.log_time(nodes), combine
    with progress_bar("Standardising", posterior.size, progress) as bar:
        draws = posterior.over_draws(
            _mean_survival, np.arange(posterior.size), argument, bar.update
        )
    survival, mean = np.split(draws.reshape(*posterior.shape, len(regimes), -1), 2, axis=-1)
    survival = np.where(times > start, survival, 1)
    return Standardised(tuple(regimes), reference, float(start), times, survival, mean)
