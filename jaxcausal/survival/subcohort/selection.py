"""Who was chosen, and the precision that they are expected to bring."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcausal.results.profile import Profile
from jaxcausal.results.result import Result
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.subcohort.forecast import Forecast
from jaxcausal.survival.subcohort.greedy import model_weights
from jaxcausal.survival.subcohort.information import d_criterion, unpack

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_SIZES = 60


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """A subcohort to measure, which `WeibullFit.select` returns.

    The criterion D is the determinant of the target terms' covariance, so less is better.

    Attributes:
        table: A row per person chosen: `id`, `order` from 1, and the `criterion`, the posterior mean
            of D once they are added. With costs, their `cost` too.
        candidates: By id, the time that each candidate has reached, and their last covariates, which
            are posterior means where they were imputed.
        precision: For each `design` ("selected" or "random") and `size`: the `criterion`, any `cost`,
            and each target term's standard error as `se_<term>`.
        errors: Those standard errors for the whole selection, over posterior draws.
        equivalent: The size of a random sample that is as good.
        assumptions: For each covariate, in words, how it was taken to change.
        levels: The levels of each text covariate, whose positions are in `candidates`.

    Example:
        print(selection.table["id"].head(), selection.equivalent)
    """

    table: pd.DataFrame
    candidates: pd.DataFrame
    precision: pd.DataFrame
    errors: Profile
    equivalent: int
    assumptions: dict[Any, str]
    levels: dict[Any, tuple]

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise each target term's standard error, once the chosen have been followed.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per term, with the columns `mean`, `sd`, `lower`, `upper`, `mcse`, `ess` and
            `r_hat`.

        Example:
            print(selection.summary())
        """
        return self.errors.summary(prob=prob)

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        return self.errors.idata

    def plot(self) -> Figure:
        """Plot each chosen person's time and covariates against their order, beside those not chosen.

        Returns:
            A Matplotlib figure.

        Example:
            selection.plot()
        """
        from jaxcausal.survival.subcohort.plots import plot_order

        return plot_order(self.table, self.candidates, self.levels)

    def plot_precision(self) -> Figure:
        """Plot each target's standard error against the subcohort's size, beside random sampling.

        Returns:
            A Matplotlib figure.

        Example:
            selection.plot_precision()
        """
        from jaxcausal.survival.subcohort.plots import plot_precision

        return plot_precision(self.precision, self.errors.labels)

    def __repr__(self) -> str:
        spent = worth = ""
        if "cost" in self.table:
            each = self.precision["cost"].iloc[-1] / len(self.candidates)
            spent, worth = (
                f" costing {c:.4g}" for c in (self.table["cost"].sum(), each * self.equivalent)
            )
        assumed = "; ".join(f"{name} {how}" for name, how in self.assumptions.items())
        return (
            f"Selection of {len(self.table)} of {len(self.candidates)} candidates{spent}, as good as "
            f"{self.equivalent} at random{worth}\nAssumed: {assumed}\n"
            + self.table.to_string(index=False, max_rows=10)
        )


def _covariance(forecast: Forecast, totals: Float[np.ndarray, "... entry"]) -> np.ndarray:
    """The covariance of the target terms' slopes, in the user's units."""
    count = len(forecast.labels)
    return (
        forecast.to_terms
        @ np.linalg.inv(unpack(totals))[..., -count:, -count:]
        @ forecast.to_terms.T
    )


def _criterion(
    forecasts: Sequence[Forecast], totals: Sequence[np.ndarray]
) -> Float[np.ndarray, " size"]:
    """The mean of D in the user's units; for several models, the weighted geometric mean of those."""
    weights, value = model_weights(tuple(len(f.labels) for f in forecasts)), np.ones(len(totals[0]))
    for weight, forecast, own in zip(weights, forecasts, totals, strict=True):
        mean = d_criterion(own, len(forecast.labels), np).mean(axis=-1)
        value *= (mean * np.linalg.det(forecast.to_terms) ** 2) ** weight
    return value


def describe(
    posterior: HazardPosterior,
    forecasts: Sequence[Forecast],
    people: Int[np.ndarray, " candidate"],
    order: Int[np.ndarray, " chosen"],
    price: Float[np.ndarray, " candidate"] | None,
) -> Selection:
    """The selection of the candidates in `order`. A random sample adds the candidates' mean information."""
    followup, chosen = posterior.covariates.followup, len(order)
    offers = [np.asarray(f.offers)[: len(people)] for f in forecasts]
    added = [np.cumsum(own[order], axis=0, dtype=float) for own in offers]
    selected = [
        f.observed + np.insert(own, 0, 0, axis=0) for f, own in zip(forecasts, added, strict=True)
    ]
    criterion = _criterion(forecasts, selected)
    table = pd.DataFrame(
        {
            "id": followup.ids[people[order]],
            "order": np.arange(1, chosen + 1),
            "criterion": criterion[1:],
        }
    )

    labels = [label for f in forecasts for label in f.labels]
    if len(forecasts) > 1:
        labels = [f"{label} (model {k + 1})" for k, f in enumerate(forecasts) for label in f.labels]

    def errors(totals: Sequence[np.ndarray]) -> Float[np.ndarray, "size draw term"]:
        each = [
            np.diagonal(_covariance(f, own), 0, -2, -1)
            for f, own in zip(forecasts, totals, strict=True)
        ]
        draws = min(own.shape[1] for own in each)
        return np.sqrt(np.concatenate([own[:, :draws] for own in each], axis=-1))

    def curve(design: str, sizes: np.ndarray, totals: Sequence[np.ndarray]) -> pd.DataFrame:
        frame = pd.DataFrame(
            errors(totals).mean(axis=1), columns=[f"se_{label}" for label in labels]
        )
        return pd.DataFrame(
            {"design": design, "size": sizes, "criterion": _criterion(forecasts, totals)}
        ).join(frame)

    selected_sizes, random_sizes = (
        np.unique(np.append(np.linspace(0, end, _SIZES).astype(int), chosen))
        for end in (chosen, len(people))
    )
    means = [own.mean(axis=0, dtype=float) for own in offers]
    random = curve(
        "random",
        random_sizes,
        [
            f.observed + random_sizes[:, None, None] * m
            for f, m in zip(forecasts, means, strict=True)
        ],
    )
    precision = pd.concat(
        [curve("selected", selected_sizes, [own[selected_sizes] for own in selected]), random],
        ignore_index=True,
    )
    if price is not None:
        table["cost"] = price[order]
        spent = np.cumsum([0, *price[order]])[selected_sizes]
        precision.insert(2, "cost", np.append(spent, random_sizes * price.mean()))
    reached, by_size = -np.log(criterion[-1]), -np.log(random["criterion"].to_numpy())
    equivalent = round(float(np.interp(reached, by_size, random_sizes)))
    final = errors([own[-1:] for own in selected])
    profile = Profile(
        "standard_error", "Standard error", pd.Index(labels, name="term"), final, curve=False
    )
    assumptions = {name: how for f in reversed(forecasts) for name, how in f.sources.items()}
    variables, last = posterior.covariates.variables, _last_values(posterior, np.sort(people))
    levels = {v.name: v.levels for v in variables if len(v.levels) > 2 or not v.numeric}
    return Selection(table, last, precision, profile, equivalent, assumptions, levels)


def _last_values(posterior: HazardPosterior, people: Int[np.ndarray, " candidate"]) -> pd.DataFrame:
    covariates, followup = posterior.covariates, posterior.covariates.followup
    rows, values = np.flatnonzero(followup.last)[people], covariates.carried.copy()
    source, means = covariates.source, posterior.imputed.mean(axis=(0, 1), dtype=float)
    imputed = source >= 0
    gaps = source[imputed]
    fills = means[gaps]
    values[imputed] += fills
    columns = {followup.stop_name: followup.stop[rows]}
    for k, variable in enumerate(covariates.variables):
        if k != covariates.clock:
            columns[variable.name] = variable.shown(values[k, rows])
    return pd.DataFrame(columns, followup.ids[people])
