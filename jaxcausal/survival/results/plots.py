"""Figures of a fitted hazard and of its imputed covariates."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxcausal.results.figures import COLOURS, panels, plain, plot_band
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
