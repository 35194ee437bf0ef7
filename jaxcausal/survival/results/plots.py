"""Figures of a fitted hazard and of a selection."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxcausal.results.figures import COLOURS, panels, plain, plot_band
from jaxcausal.results.summary import summarise
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.results import curves
from jaxcausal.survival.subcohort.selection import Selection


def plot_fit(posterior: HazardPosterior, prob: float) -> Figure:
    """The fitted survival with its band, and the Kaplan-Meier curve."""
    followup = posterior.covariates.followup
    observed = curves.kaplan_meier(followup)
    times, draws = curves.of_cohort(posterior, observed.index[0])
    figure = plot_band(times, summarise(draws[None], prob), observed, "Kaplan–Meier", prob)
    label = f"Survival from {times[0]:.4g}"
    figure.axes[0].set(xlabel=plain(followup.stop_name), ylabel=label, ylim=(0, 1.02))
    return figure


def plot_order(selection: Selection) -> Figure:
    """A panel for the time reached and for each covariate, unless all candidates are alike in it."""
    values, table = selection.candidates, selection.table
    if (varies := values.nunique() > 1).any():
        values = values.loc[:, varies]
    chosen, others = values.loc[table["id"]], values[~values.index.isin(table["id"])]
    figure, axes = panels(values.shape[1], 3, size=(4, 3))
    beside = (len(table) + 1) * np.linspace(1.06, 1.25, len(others))
    for panel, name in zip(axes, values, strict=True):
        style: dict = {"marker": ".", "markersize": 3, "linestyle": "", "rasterized": True}
        panel.plot(table["order"], chosen[name], color=COLOURS[1], label="Chosen", **style)
        panel.plot(beside, others[name], color="0.65", label="Not chosen", **style)
        panel.set(xlabel="Order of selection", ylabel=plain(name))
        if levels := selection.levels.get(name):
            panel.set_yticks(range(len(levels)), [plain(level) for level in levels])
        panel.set_xticks([tick for tick in panel.get_xticks() if 0 <= tick <= len(table)])
    figure.legend(
        handles=axes[0].lines, loc="outside upper center", ncols=2, frameon=False, markerscale=3
    )
    return figure


def plot_precision(selection: Selection) -> Figure:
    """A panel for each target term, against the size or, if there are costs, the cost."""
    table, terms = selection.precision, selection.errors.labels
    x, label = ("cost", "Cost") if "cost" in table else ("size", "People measured")
    figure, axes = panels(len(terms), 3, size=(4, 3))
    for panel, term in zip(axes, terms, strict=True):
        for design, colour, line in (("selected", COLOURS[1], "-"), ("random", COLOURS[2], "--")):
            rows = table[table["design"] == design]
            panel.plot(rows[x], rows[f"se_{term}"], line, color=colour, label=design.capitalize())
        panel.set(xlabel=label, ylabel=plain(f"Standard error of\n{term}"))
    figure.legend(handles=axes[0].lines, loc="outside upper center", ncols=2, frameon=False)
    return figure


def plot_imputed(posterior: HazardPosterior) -> Figure:
    """A panel for each covariate with gaps: the distributions of its measured and imputed values."""
    covariates, later = posterior.covariates, ~posterior.covariates.followup.first
    completed = posterior.completed(posterior.spread(20))
    figure, axes = panels(len(covariates.imputing), 3, size=(4, 3))
    for panel, model in zip(axes, covariates.imputing, strict=True):
        unknown, levels = covariates.unknown[model.index], covariates.variables[model.index].levels
        groups = [
            completed[0, model.index, later & ~unknown],
            completed[:, model.index, unknown].ravel(),
        ]
        shares = [np.full(len(group), 1 / len(group)) for group in groups]
        bins: Any = [-0.5, 0.5, 1.5] if levels else 15
        panel.hist(groups, bins, weights=shares, color=COLOURS[1:3], label=["Observed", "Imputed"])
        panel.set(xlabel=plain(model.name), ylabel="Share of later rows")
        if levels:
            panel.set_xticks([0, 1], [plain(level) for level in levels])
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    return figure
