"""Figures of a fitted hazard, of its curves and checks, and of its imputed covariates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import gamma

from jaxcausal.results.figures import COLOURS, add_legend, panels, plain, plot_band
from jaxcausal.results.summary import summarise
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.results import curves


def plot_fit(posterior: HazardPosterior, prob: float) -> Figure:
    """The fitted survival with its band, and the Kaplan-Meier curve."""
    followup = posterior.covariates.followup
    observed = curves.kaplan_meier(followup)
    times, draws = curves.of_cohort(posterior, observed.index[0])
    figure = plot_band(times, summarise(draws[None], prob), observed, "Kaplan–Meier", prob)
    label = f"Survival from {times[0]:.4g}"
    figure.axes[0].set(xlabel=plain(followup.stop_name), ylabel=label, ylim=(0, 1.02))
    return figure


def plot_imputed(posterior: HazardPosterior) -> Figure:
    """A panel for each covariate with gaps: the distributions of its measured and imputed values."""
    covariates, completed = posterior.covariates, posterior.completed(posterior.spread(20))
    numbers = np.flatnonzero(covariates.unknown.any(axis=1))
    figure, axes = panels(len(numbers), 3, size=(4, 3))
    for panel, k in zip(axes, numbers, strict=True):
        unknown, levels, first = (
            covariates.unknown[k],
            covariates.variables[k].levels,
            covariates.followup.first,
        )
        alike = np.isin(first, first[unknown]) & ~np.isnan(covariates.observed[k])
        groups = [covariates.observed[k, alike], completed[:, k, unknown].ravel()]
        shares = [np.full(len(group), 1 / len(group)) for group in groups]
        bins: Any = np.arange(len(levels) + 1) - 0.5 if levels else 15
        panel.hist(groups, bins, weights=shares, color=COLOURS[1:3], label=["Observed", "Imputed"])
        panel.set(xlabel=plain(covariates.variables[k].name), ylabel="Share of values")
        if levels:
            panel.set_xticks(range(len(levels)), [plain(level) for level in levels])
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    return figure


def _band(panel: Axes, times: Any, summary: pd.DataFrame, series: int) -> None:
    """One numbered curve and its band; or, if there are few times, its intervals."""
    order, colour = np.argsort(np.asarray(times)), COLOURS[1 + series % (len(COLOURS) - 1)]
    times, summary = np.asarray(times)[order], summary.iloc[order]
    if few := len(times) < 5:
        panel.vlines(times, summary["lower"], summary["upper"], color=colour)
    else:
        panel.fill_between(times, summary["lower"], summary["upper"], color=colour, alpha=0.2, lw=0)
    style = ("-", "--", ":")[series // (len(COLOURS) - 1) % 3]
    panel.plot(times, summary["mean"].to_numpy(), color=colour, linestyle=style, marker="o" * few)


def plot_curves(summary: pd.DataFrame, title: str, prob: float, *, ratio: bool) -> Figure:
    """Curves in one panel, from a summary that is indexed by their names and the time."""
    figure, (panel,) = panels(1, 1, size=(6, 4.2))
    series, names = summary.index.get_level_values(0).factorize()
    for k in range(len(names)):
        _band(panel, summary.index.get_level_values(1)[series == k], summary[series == k], k)
    add_legend(figure, list(names), title, prob)
    panel.set(xlabel=plain(summary.index.names[1]), ylabel=plain(title, 40))
    if ratio:
        panel.axhline(1, color="0.7", linewidth=0.8, zorder=0)
        panel.set_yscale("log", base=2)
        panel.yaxis.set_major_formatter("{x:g}")
    return figure


def plot_standardised(summary: pd.DataFrame, regimes: list, prob: float) -> Figure:
    """A panel for each estimand, with a curve for each regime."""
    estimands = summary.groupby("estimand", sort=False)
    figure, axes = panels(estimands.ngroups, 2, size=(4.2, 3.2))
    for panel, (estimand, rows) in zip(axes, estimands, strict=True):
        for k, regime in enumerate(regimes):
            own = rows[[name == regime for name in rows["regime"]]]
            _band(panel, own["time"], own, k)
        if estimand.endswith("difference"):
            panel.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        panel.set(xlabel="Time", ylabel=estimand.replace("_", " ").capitalize())
    add_legend(figure, regimes, "Standardised", prob)
    return figure


def plot_check(effects: pd.DataFrame, events: pd.DataFrame, p_values: pd.Series) -> Figure:
    """A panel for each term's effect by period, and for each stratum's observed over expected events."""
    terms, strata = effects.groupby("term", sort=False), events.groupby("stratum", sort=False)
    figure, axes = panels(terms.ngroups + strata.ngroups, 3)

    def draw(panel: Axes, time: Any, value: Any, ends: tuple, level: float, title: str) -> None:
        panel.axhline(level, color="0.6", linewidth=0.8, zorder=0)
        panel.vlines(time, *ends, color=COLOURS[1])
        panel.plot(time, value, "o", color=COLOURS[1], markersize=4)
        panel.set_xlabel("Time")
        panel.set_title(title, fontsize="medium")

    def titled(name: str, p_value: float) -> str:
        return plain(name) + f", p = {p_value:.2g}" * bool(np.isfinite(p_value))

    for panel, (term, own) in zip(axes, terms, strict=False):
        ends = own["effect"] - 1.96 * own["error"], own["effect"] + 1.96 * own["error"]
        title = titled(term, p_values[[term]].iloc[0])
        draw(panel, own["time"], own["effect"], ends, own["overall"].iloc[0], title)
        panel.set_ylabel(
            "Multiple of the overall effect" if own["relative"].any() else "Log hazard ratio"
        )
    for panel, (stratum, own) in zip(axes[terms.ngroups :], strata, strict=True):
        count, expected = own["observed"], own["expected"]
        ends = gamma.ppf(0.025, count + 0.5) / expected, gamma.ppf(0.975, count + 0.5) / expected
        title = plain(f"Baseline, {stratum}") if stratum else titled("Baseline", p_values.iloc[-1])
        draw(panel, (own["start"] + own["stop"]) / 2, count / expected, ends, 1, title)
        panel.set_ylabel("Observed / expected events")
    figure.suptitle(
        "With 95% intervals. Under the model, the points scatter about the line.", fontsize="medium"
    )
    return figure
