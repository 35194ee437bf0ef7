"""Figures of a g-computation's fit and effects."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcausal.gformula.effects import Effects
from jaxcausal.gformula.layout import Layout
from jaxcausal.results.figures import intervals, panels, plain


def plot_effects(effects: Effects, prob: float) -> Figure:
    """A panel for each estimand and group, with a series for each regime."""
    summary, waves, outcome = effects.summary(prob=prob), effects.waves, effects.outcome
    name = outcome.name
    if outcome.levels and outcome.scores == (0, 1):
        name = f"P({outcome.name} = {outcome.levels[1]})"
    titles = {
        "mean": ("Mean among survivors", name),
        "pcie": ("Effect among survivors (PCIE)", f"Difference in {name}"),
        "saie": ("Effect among always-survivors (SAIE)", f"Difference in {name}"),
        "survival": ("Survival", "Probability of being alive"),
        "survival_difference": ("Effect on survival", "Difference in probability"),
        "intervened": ("Intervened on", "Share of survivors"),
    }
    shown = [estimand for estimand in titles if estimand in set(summary["estimand"])]
    columns = 3 if len(effects.groups) == 1 else len(shown)
    figure, axes = panels(len(shown) * len(effects.groups), columns)
    dodge = np.diff(waves).min(initial=np.ptp(waves) or 1) * 0.2 / len(effects.regimes)
    for place, panel in enumerate(axes):
        group, estimand = effects.groups[place // len(shown)], shown[place % len(shown)]
        rows = summary[(summary["estimand"] == estimand) & (summary["group"] == group)]
        for series, regime in enumerate(effects.regimes):
            own = rows[rows["regime"] == regime]
            intervals(
                panel, own["time"] + dodge * (series - (len(effects.regimes) - 1) / 2), own, series
            )
        if estimand not in ("mean", "survival"):
            panel.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        title, label = titles[estimand]
        panel.set_title(title + (f"\n{plain(group)}" if len(effects.groups) > 1 else ""), size=10)
        panel.set(
            xlabel=plain(waves.name), ylabel=plain(label), xticks=waves[:: len(waves) // 9 + 1]
        )
    figure.legend(
        axes[0].lines,
        [plain(regime) for regime in effects.regimes],
        title=f"Regime for {plain(effects.treatment.name)}: posterior means, {100 * prob:g}% intervals",
        loc="outside upper center",
        ncols=min(len(effects.regimes), 4),
        frameon=False,
    )
    return figure


def plot_fit(layout: Layout, summary: pd.DataFrame, prob: float) -> Figure:
    """A panel for each variable: its models' mean fitted values, and the observed means."""
    waves = layout.cohort.waves
    data = [equation.data for equation in layout.equations]
    observed = [np.dot(d.weight, d.y) / d.weight.sum() if d.weight.any() else np.nan for d in data]
    nodes = [layout.nodes[equation.node] for equation in layout.equations]
    table = summary.assign(
        observed=layout.unstandardise(np.array(observed)),
        time=[waves[node.wave] for node in nodes],
        label=[
            ("Probability of " if node.levels else "Mean of log " if node.logged else "Mean of ")
            + ("new " if node.absorbed_by is not None else "")
            + name.rpartition("[")[0]
            for node, name in zip(nodes, summary.index, strict=True)
        ],
    )
    by_variable = table.groupby("label", sort=False)
    figure, axes = panels(len(by_variable), 3, size=(3.4, 2.6))
    for panel, (label, rows) in zip(axes, by_variable, strict=True):
        intervals(panel, rows["time"], rows, 1)
        panel.plot(rows["time"], rows["observed"], "kx")
        panel.set(
            xlabel=plain(waves.name), ylabel=plain(label), xticks=waves[:: len(waves) // 9 + 1]
        )
    labels = [f"Fitted, with {100 * prob:g}% interval", "Observed"]
    figure.legend(axes[0].lines, labels, loc="outside upper center", ncols=2, frameon=False)
    return figure
