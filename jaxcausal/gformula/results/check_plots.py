"""Figures of the checks and sensitivity analyses."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.results.plots import (
    by_regime,
    is_long,
    observed_over_time,
    over_time,
    plot_against_observed,
    plot_effects,
    survival_label,
    time_axis,
)
from jaxcausal.gformula.results.robustness_plots import plot_tipping_point
from jaxcausal.gformula.simulation.estimands import CONTRASTS, RATIOS
from jaxcausal.results.figures import COLOURS, add_legend, intervals, panels, plain, plot_profile
from jaxcausal.tables.cohort.outline import Outline
from jaxcausal.tables.values.variables import Variable

_BOX = (0.025, 0.25, 0.5, 0.75, 0.975)
_STATISTICS = {"quantile": "Quantiles of {}", "share": "Shares of {}", "change": "Change in {}"}
_MEASURES = {
    "intervened": "Share intervened on",
    "outside": "Share outside the data",
    "unusual": "Share unusual for the history",
    "distance": "Distance from the predicted (SD)",
}


def plot_natural_course(
    outline: Outline, regimes: Sequence[str], summary: pd.DataFrame, prob: float
) -> Figure:
    """Simulated means and survival, and the observed ones."""
    labels: dict[Hashable, str] = {
        "survival": survival_label(outline),
        "attendance": f"Share {'of survivors ' * outline.mortal}returning",
    }
    labels |= {name: f"R{name[1:]}" for name in outline.risk_names}
    named = {
        v.name: f"Mean {'level of ' * (len(v.levels) > 2 or not v.numeric)}{v.name}"
        for v in outline.variables
    }
    table = summary.assign(label=summary["variable"].map(labels | named))
    return plot_against_observed(table, outline.times, "Simulated", prob)


def plot_distributions(
    outline: Outline, regimes: Sequence[str], summary: pd.DataFrame, prob: float
) -> Figure:
    """A panel for each variable's quantiles, its shares and its changes, with the observed ones."""
    if summary.empty:
        raise ValueError("No simulated variable has more to its distribution than its mean.")
    cells = summary.groupby(["variable", "statistic"], sort=False)
    figure, axes = panels(len(cells), 3, size=(4.4, 2.8))
    for panel, ((variable, statistic), rows) in zip(axes, cells, strict=True):
        lines = {}
        for series, (name, own) in enumerate(rows.groupby("at", sort=False), 1):
            lines[plain(name)] = over_time(panel, own, series, outline.times).lines[-1]
            observed_over_time(panel, own, outline.times)
        time_axis(panel, outline.times, _STATISTICS[statistic].format(variable))
        place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        panel.legend(lines.values(), lines, fontsize=8, frameon=False, reverse=True, **place)
    marks = "dashes" if is_long(outline.times) else "crosses"
    figure.suptitle(f"Simulated, with {100 * prob:g}% intervals; {marks} are observed", size=10)
    return figure


def _imputed_statistics(
    posterior: CohortPosterior, variable: Variable, level: int | None
) -> Iterator[pd.DataFrame]:
    """The observed values and then the imputed ones, by time: their quantiles, or the share at a level."""
    layout = posterior.layout
    nodes = {k: node for k, node in enumerate(layout.nodes) if node.variable == variable}
    observed = {k: node.values[~np.isnan(node.values)] for k, node in nodes.items()}
    for each in (observed, {k: posterior.imputed_at(k) for k in nodes}):
        statistics = {
            layout.cohort.waves[nodes[k].wave]: variable.offset + np.quantile(values, _BOX)
            if level is None
            else [np.mean(values == level)]
            for k, values in each.items()
            if values.size
        }
        yield pd.DataFrame.from_dict(statistics, orient="index")


def _draw_boxes(panel: Axes, table: pd.DataFrame, colour: str, dodge: float) -> None:
    x = table.index + dodge
    if table.shape[1] == 1:
        panel.bar(x, table[0], 2 * abs(dodge), color=colour)
        return
    panel.vlines(x, table[0], table[4], color=colour, linewidth=1)
    panel.vlines(x, table[1], table[3], color=colour, linewidth=5)
    panel.plot(x, table[2], "_", color="white", markersize=5)


def _draw_bands(panel: Axes, table: pd.DataFrame, colour: str) -> None:
    for low, high in ((0, 4), (1, 3)) if table.shape[1] > 1 else ():
        panel.fill_between(
            table.index, table[low], table[high], color=colour, alpha=0.15, linewidth=0
        )
    panel.plot(table.index, table[table.shape[1] // 2], color=colour, linewidth=1.2)


def plot_imputed(posterior: CohortPosterior) -> Figure:
    """The spread of a continuous variable's observed and imputed values, or shares of a discrete one's."""
    layout, waves = posterior.layout, posterior.layout.cohort.waves
    variables = list(dict.fromkeys(n.variable for n in layout.nodes if n.variable and n.gaps.any()))
    shown = [
        (v, k) for v in variables for k in range(len(v.levels))[len(v.levels) == 2 :] or [None]
    ]
    figure, axes = panels(len(shown), 3, size=(3.8, 2.8))
    for panel, (variable, level) in zip(axes, shown, strict=True):
        # A variable with few waves, such as a baseline column, keeps its boxes in a long study.
        own = waves[list(variable.waves)] if is_long(waves) else waves
        dodge = 0.14 * np.min(np.diff(own), initial=np.ptp(own) or 1)
        tables = _imputed_statistics(posterior, variable, level)
        for table, side, colour in zip(tables, (-1, 1), COLOURS[1:3], strict=True):
            if is_long(own) and len(table) > 1:
                _draw_bands(panel, table, colour)
            else:
                _draw_boxes(panel, table, colour, side * dodge)
        label = (
            variable.name
            if level is None
            else f"Share with {variable.name} = {variable.levels[level]}"
        )
        time_axis(panel, own, label)
        if variable.kind == "positive":
            panel.set_yscale("log")
    boxes = "Boxes hold 50% of the values, and lines 95%"
    figure.legend(
        [Patch(color=colour) for colour in COLOURS[1:3]],
        ["Observed", "Imputed"],
        title="Medians, with 50% and 95% of the values" if is_long(waves) else boxes,
        loc="outside upper center",
        ncols=2,
        frameon=False,
    )
    return figure


def plot_positivity(
    outline: Outline, regimes: Sequence[str], summary: pd.DataFrame, prob: float
) -> Figure:
    """A panel for each treatment and measure."""
    cells = summary.groupby(["treatment", "measure"], sort=False)
    figure, axes = panels(len(cells), 2)
    for panel, ((treatment, measure), rows) in zip(axes, cells, strict=True):
        by_regime(panel, rows, regimes, outline.times)
        time_axis(panel, outline.times, _MEASURES[measure])
        panel.set_title(plain(treatment), size=10)
        panel.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    add_legend(figure, regimes, "Regime", prob, first=1)
    return figure


def plot_saie_grid(
    outline: Outline, regimes: Sequence[str], summary: pd.DataFrame, prob: float
) -> Figure:
    """The SAIE against the gap, with a series for each monotonicity."""
    cells, values = (
        summary.groupby(["regime", "group"], sort=False),
        summary["monotonicity"].unique(),
    )
    figure, axes = panels(len(cells), 3, size=(4.6, 3.4))
    dodge = (np.ptp(summary["gap"]) or 1) * 0.012
    for panel, ((regime, group), rows) in zip(axes, cells, strict=True):
        for series, value in enumerate(values):
            own = rows[rows["monotonicity"] == value].sort_values("gap")
            intervals(panel, own["gap"] + dodge * (series - (len(values) - 1) / 2), own, series)
        panel.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        panel.set_title(plain(f"{regime}, {group}"), size=10)
        panel.set(
            xlabel=plain(f"Gap in {outline.variables[-1].name} between the strata"), ylabel="SAIE"
        )
    add_legend(figure, [f"{value:g}" for value in values], "Monotonicity", prob)
    return figure


def plot_side_by_side(
    outline: Outline, regimes: Sequence[str], summary: pd.DataFrame, prob: float
) -> Figure:
    """A forest plot, with the analyses of each regime and group together."""
    rows = pd.concat(rows for _, rows in summary.groupby(["regime", "group"], sort=False))
    names = [f"{r}, {g}: {a}" for r, g, a in rows[["regime", "group", "analysis"]].to_numpy()]
    estimand = rows["estimand"].iloc[0]
    title = f"{estimand}, with {100 * prob:g}% interval"
    neutral = int(estimand in RATIOS) if estimand in CONTRASTS else None
    return plot_profile(
        rows.set_axis(pd.Index(names, name="")), title, curve=False, neutral=neutral
    )


PAINTERS: dict[str, Callable[..., Figure]] = {
    "natural_course": plot_natural_course,
    "distributions": plot_distributions,
    "between_groups": partial(plot_effects, differences=True),
    "positivity": plot_positivity,
    "saie": plot_saie_grid,
    "analyses": plot_side_by_side,
    "tipping_point": plot_tipping_point,
}
"""The figure of each kind of `Estimates`, by its name."""
