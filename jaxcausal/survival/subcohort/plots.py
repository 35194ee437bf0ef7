"""Figures of a selected subcohort."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcausal.results.figures import COLOURS, panels, plain


def plot_order(
    table: pd.DataFrame, candidates: pd.DataFrame, levels: Mapping[Hashable, tuple]
) -> Figure:
    """A panel for the time reached and for each covariate, unless all candidates are alike in it."""
    varies = candidates.nunique() > 1
    values = candidates.loc[:, varies] if varies.any() else candidates
    chosen, others = values.loc[table["id"]], values[~values.index.isin(table["id"])]
    figure, axes = panels(values.shape[1], 3, size=(4, 3))
    beside = (len(table) + 1) * np.linspace(1.06, 1.25, len(others))
    for panel, name in zip(axes, values, strict=True):
        style: dict = {"marker": ".", "markersize": 3, "linestyle": "", "rasterized": True}
        panel.plot(table["order"], chosen[name], color=COLOURS[1], label="Chosen", **style)
        panel.plot(beside, others[name], color="0.65", label="Not chosen", **style)
        panel.set(xlabel="Order of selection", ylabel=plain(name))
        if own := levels.get(name):
            panel.set_yticks(range(len(own)), [plain(level) for level in own])
        panel.set_xticks([tick for tick in panel.get_xticks() if 0 <= tick <= len(table)])
    figure.legend(
        handles=axes[0].lines, loc="outside upper center", ncols=2, frameon=False, markerscale=3
    )
    return figure


def plot_precision(table: pd.DataFrame, terms: pd.Index) -> Figure:
    """A panel for each target term, against the size or, if there are costs, the cost."""
    x, label = ("cost", "Cost") if "cost" in table else ("size", "People measured")
    figure, axes = panels(len(terms), 3, size=(4, 3))
    for panel, term in zip(axes, terms, strict=True):
        for design, colour, line in (("selected", COLOURS[1], "-"), ("random", COLOURS[2], "--")):
            rows = table[table["design"] == design]
            panel.plot(rows[x], rows[f"se_{term}"], line, color=colour, label=design.capitalize())
        panel.set(xlabel=label, ylabel=plain(f"Standard error of\n{term}"))
    figure.legend(handles=axes[0].lines, loc="outside upper center", ncols=2, frameon=False)
    return figure
