"""Figures of treatment by indication."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.interpolate import PchipInterpolator

from jaxcausal.indication.inference.posterior import IndicationPosterior
from jaxcausal.results.figures import COLOURS, intervals, panels, plain, plot_band
from jaxcausal.results.summary import summarise


def plot_effects(summary: pd.DataFrame, horizon: float, prob: float) -> Figure:
    """A panel for the cumulative effect and one for the intervals', with a smooth curve through each."""
    figure, axes = panels(2, 2, size=(4.4, 3.4))
    titles = {
        "effect": "Starting within the window",
        "interval_effect": "Starting since the window before",
    }
    for panel, (estimand, title) in zip(axes, titles.items(), strict=True):
        rows = summary[summary["estimand"] == estimand].dropna(subset="mean")
        intervals(panel, rows["window"], rows, 1, line="")
        if len(rows) > 1:
            grid = np.linspace(rows["window"].min(), rows["window"].max(), 100)
            panel.plot(
                grid, PchipInterpolator(rows["window"], rows["mean"])(grid), color=COLOURS[1]
            )
        panel.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        panel.set(
            xlabel="Window",
            ylabel=f"Effect on survival to {horizon:g}\nwith {100 * prob:g}% interval",
        )
        panel.set_title(title, size=10)
    return figure


def plot_fit(posterior: IndicationPosterior, prob: float) -> Figure:
    """The share treated by each time if nobody died, from the observed and fitted hazards."""
    timeline, step = posterior.design.timeline, posterior.design.step
    periods = timeline.periods(step)
    at_risk = np.cumsum(np.bincount(periods)[:0:-1])[::-1]
    times, seen = step * np.arange(len(at_risk)), np.bincount(periods - 1, timeline.treated)
    observed, fitted = (
        1 - np.cumprod(1 - counts[..., : len(times)] / at_risk, axis=-1)
        for counts in (seen, posterior.expected)
    )
    figure = plot_band(times, summarise(fitted, prob), pd.Series(observed, times), "Observed", prob)
    figure.axes[0].set(xlabel="Time since the first start", ylabel="Share treated")
    return figure


def plot_balance(balance: pd.DataFrame) -> Figure:
    """The standardised differences before and after matching, with a row for each term."""
    figure, (panel,) = panels(1, 1, size=(5.5, 1.4 + 0.22 * len(balance)))
    rows = -np.arange(len(balance))
    panel.axvspan(-0.1, 0.1, color="0.92")
    for name, colour, marker in (("before", COLOURS[2], "x"), ("after", COLOURS[1], "o")):
        panel.plot(
            balance[name],
            rows,
            marker,
            color=colour,
            markersize=5,
            label=f"{name.capitalize()} matching",
        )
    panel.set_yticks(rows, [plain(label) for label in balance.index])
    panel.set(xlabel="Standardised difference, treated less untreated")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
