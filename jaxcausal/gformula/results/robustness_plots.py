"""Figures of the cross-check of estimators, and of tipping points."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcausal.gformula.results.plots import by_regime, dress, time_axis, titles_of
from jaxcausal.gformula.simulation.estimands import RATIOS
from jaxcausal.results.figures import COLOURS, add_legend, band, panels, plain
from jaxcausal.tables.cohort.outline import Outline
from jaxcausal.tables.errors import show

_MOST_WAVES, _MOST_COVARIATES = 3, 12


def plot_cross_check(
    outline: Outline,
    summary: pd.DataFrame,
    weights: pd.DataFrame,
    overlap: pd.DataFrame,
    balance: pd.DataFrame,
    prob: float,
) -> Figure:
    """A panel for each regime's main effects, one for the weights, and some for overlap and balance."""
    estimators = list(summary["estimator"].unique())
    main = [
        outline.effect,
        "risk_difference" if "risk" in set(summary["estimand"]) else "survival_difference",
    ]
    titles = titles_of(outline, set(summary["estimand"]) & set(main))
    summary = summary[summary["estimand"].isin(list(titles)) & (summary["group"] == "all")]
    effects = list(summary.groupby(["estimand", "regime"], sort=False))
    overlaps = list(overlap.groupby(["treatment", "time"], sort=False))
    shown = np.unique(np.linspace(0, len(overlaps) - 1, min(len(overlaps), _MOST_WAVES), dtype=int))
    count = len(effects) + 1 + len(shown) + (not balance.empty)
    figure, axes = panels(count, 2 if count == 4 else 3, size=(4.2, 3.2))
    each = iter(axes)
    for (estimand, regime), rows in effects:
        (title, label, neutral), panel = titles[estimand], next(each)
        by_regime(panel, rows.assign(regime=rows["estimator"]), estimators, outline.times)
        dress(panel, f"{title}\n{regime}", neutral)
        time_axis(panel, outline.times, label)
    _draw_sizes(next(each), weights, outline)
    for number in shown:
        _draw_overlap(next(each), overlaps[number][1], outline)
    for panel in each:
        _draw_balance(panel, balance)
    if effects:
        add_legend(figure, estimators, "Estimator", prob)
    return figure


def _draw_sizes(panel: Axes, weights: pd.DataFrame, outline: Outline) -> None:
    everyone = weights[weights["group"] == "all"].groupby("regime", sort=False)
    for series, (regime, rows) in enumerate(everyone):
        colour = COLOURS[series and len(COLOURS) - 1 - (series - 1) % 4]
        panel.plot(rows["time"], rows["effective_size"], "o-", color=colour, markersize=3)
        panel.lines[-1].set_label(plain(regime))
    names = [str(line.get_label()) for line in panel.lines]
    panel.legend(panel.lines, names, fontsize=8, frameon=False)
    dress(panel, "Effective size of the weights", 0)
    time_axis(panel, outline.times, "People")


def _draw_overlap(panel: Axes, rows: pd.DataFrame, outline: Outline) -> None:
    name, time = rows["treatment"].iloc[0], rows["time"].iloc[0]
    for series, (_, own) in enumerate(rows.groupby("taken", sort=False)):
        edges, colour = np.append(own["score_from"], own["score_to"].max()), COLOURS[3 + series % 4]
        panel.stairs(
            own["people"] / own["people"].sum(), edges, color=colour, fill=True, alpha=0.45
        )
    taken = [plain(own) for own in rows["taken"].unique()]
    panel.legend(panel.patches, taken, title=plain(name), fontsize=8, frameon=False)
    when = f" at {outline.waves.name} {show(time)}" * (not outline.timeless)
    dress(panel, f"Overlap{when}", None)
    panel.set(xlabel="Propensity score", ylabel="Share of each group")


def _draw_balance(panel: Axes, balance: pd.DataFrame) -> None:
    """The covariates that are furthest out, each at its worst over the regimes and waves."""
    worst = balance[["crude", "weighted"]].abs().groupby(balance["covariate"]).max()
    worst = worst.loc[worst.max(axis=1).nlargest(_MOST_COVARIATES).index[::-1]]
    places = np.arange(len(worst))
    panel.plot(worst["crude"], places, "o", color="0.5", fillstyle="none", label="Crude")
    panel.plot(worst["weighted"], places, "o", color=COLOURS[1], label="Weighted")
    panel.axvline(0.1, color="0.7", linewidth=0.8, linestyle="--", zorder=0)
    panel.set_yticks(places, [plain(name, 22) for name in worst.index], size=8)
    panel.set(xlabel="Largest standardised difference", xlim=(0, None))
    panel.legend(fontsize=8, frameon=False)
    dress(panel, "Balance of covariates", None)


def plot_tipping_point(
    outline: Outline, regimes: Sequence[str], summary: pd.DataFrame, prob: float
) -> Figure:
    """Each effect against the confounder's strength with the outcome, for each strength with treatment."""
    cells = summary.groupby(["estimand", "regime", "group"], sort=False)
    strengths, titles = (
        summary["with_treatment"].unique(),
        titles_of(outline, set(summary["estimand"])),
    )
    figure, axes = panels(len(cells), 3, size=(5.2, 3.6))
    for panel, ((estimand, regime, group), rows) in zip(axes, cells, strict=True):
        for series, strength in enumerate(strengths):
            own = rows[rows["with_treatment"] == strength]
            band(panel, own["with_outcome"], own, series + 1)
        title, label, _ = titles[estimand]
        dress(
            panel, f"{title}\n{regime}" + f", {group}" * (group != "all"), int(estimand in RATIOS)
        )
        panel.set(xlabel="Confounder's risk ratio with the outcome", ylabel=plain(label))
    add_legend(figure, [f"{own:g}" for own in strengths], "With the treatment", prob)
    return figure
