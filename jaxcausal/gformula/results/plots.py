"""Figures of a g-computation's fit and effects."""

from collections.abc import Collection, Sequence, Sized

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxcausal.gformula.inference.pointwise import fitted_by_wave
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.equations import Equation
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.results.figures import add_legend, band, intervals, panels, plain
from jaxcausal.results.summary import summarise
from jaxcausal.tables.cohort.outline import Outline
from jaxcausal.tables.errors import show

_COMPLETIONS = 20
_MOST_POINTS = 12


def is_long(waves: Sized) -> bool:
    """Whether there are so many waves that lines and bands take the place of points and bars."""
    return len(waves) > _MOST_POINTS


def over_time(panel: Axes, rows: pd.DataFrame, series: int, waves: pd.Index) -> Axes:
    """One series of a summary, over its rows' times."""
    return (band if is_long(waves) else intervals)(panel, rows["time"], rows, series)


def observed_over_time(panel: Axes, rows: pd.DataFrame, waves: pd.Index) -> None:
    """What was observed at the rows' times."""
    if is_long(waves) and len(rows) > 1:
        panel.plot(rows["time"], rows["observed"], "k--", linewidth=0.9)
    else:
        panel.plot(rows["time"], rows["observed"], "kx")


def time_axis(panel: Axes, waves: pd.Index, label: object) -> None:
    """Label a panel of something over the waves."""
    panel.set(xlabel=plain(waves.name), ylabel=plain(label))
    if not is_long(waves):
        panel.set_xticks(waves[:: len(waves) // 9 + 1])
    panel.xaxis.set_visible(len(waves) > 1)
    # Series stand side by side, up to three tenths of the shortest interval from their time.
    margin = 0.02 * np.ptp(waves) + 0.33 * np.diff(waves).min(initial=np.ptp(waves) or 1)
    panel.set_xlim(waves[0] - margin, waves[-1] + margin)


def by_regime(panel: Axes, rows: pd.DataFrame, regimes: Sequence[str], waves: pd.Index) -> None:
    """A series for each regime over the rows' times, side by side if those are few."""
    dodge = (
        np.diff(waves).min(initial=np.ptp(waves) or 1) * 0.2 / len(regimes) * (not is_long(waves))
    )
    for series, regime in enumerate(regimes):
        own = rows[rows["regime"] == regime]
        own = own.assign(time=own["time"] + dodge * (series - (len(regimes) - 1) / 2))
        over_time(panel, own, series, waves)


def survival_label(outline: Outline) -> str:
    """What survival is the probability of."""
    if outline.event is None:
        return "Probability of being alive"
    return f"Probability of being alive and free of {outline.event}"


def titles_of(
    outline: Outline, estimands: Collection[str], *, direct: bool = False
) -> dict[str, tuple[str, str, float | None]]:
    """The title, axis label and value of no effect of each of these estimands that is worth a panel."""
    outcome, event = outline.outcome, outline.event
    name = "" if outcome is None else str(outcome.name)
    chance = f"P({name} = {outcome.levels[1]})" if outcome and outcome.levels else ""
    if outcome and outcome.scores == (0, 1):
        name = chance
    survivors = "survivors" if event is None else f"those free of {event}"
    among, share = (
        (f" among {survivors}", f"Share of {survivors}") if outline.mortal else ("", "Share")
    )
    cause, other = "death", "the competing cause"
    if event is not None:
        cause, other = str(event), f"death before {event}"
    elif direct or "competing_risk" in estimands:
        cause = "the cause of interest"
    survival, time = (
        ("Survival", "time alive")
        if event is None
        else (f"Survival free of {event}", f"time free of {event}")
    )
    unit = f"In units of {outline.waves.name}"

    titles: dict[str, tuple[str, str, float | None]] = {
        "mean": (f"Mean{among}", name, None),
        "pcie": (f"Effect{among}" + " (PCIE)" * outline.mortal, f"Difference in {name}", 0),
        "average_effect": ("Average effect", f"Difference in {name}", 0),
        "mean_ratio": (f"Ratio of probabilities{among}", f"Ratio of {chance}", 1),
        "odds_ratio": (f"Odds ratio{among}", f"Ratio of the odds of {chance[2:-1]}", 1),
        "saie": ("Effect among always-survivors (SAIE)", f"Difference in {name}", 0),
        "risk": (f"Risk of {cause}", "Cumulative incidence", None),
        "risk_difference": ("Risk difference", f"Difference in the risk of {cause}", 0),
        "risk_ratio": ("Risk ratio", f"Ratio of the risks of {cause}", 1),
    }
    if outline.mortal:
        titles["survival"] = survival, survival_label(outline), None
        titles["survival_difference"] = f"Effect on s{survival[1:]}", "Difference in probability", 0
        titles["competing_risk"] = "Competing risk", f"Risk of {other}", None
    if "risk" in estimands:
        titles["restricted_mean"] = f"Restricted mean {time}", unit, None
        titles["restricted_mean_difference"] = f"Effect on {time}", unit, 0
    titles["intervened"] = f"Intervened on {outline.treatments[0].name}", share, 0
    for treatment in outline.treatments:
        titles[f"intervened_{treatment.name}"] = f"Intervened on {treatment.name}", share, 0
    if direct:
        titles["risk"] = f"Risk of {cause}, with the competing event removed", *titles["risk"][1:]
    return {estimand: labels for estimand, labels in titles.items() if estimand in estimands}


def dress(panel: Axes, title: str, neutral: float | None) -> None:
    """Give a panel its title, and a line at any value of no effect."""
    panel.set_title(plain(title, 38), size=10)
    if neutral is not None:
        panel.axhline(neutral, color="0.7", linewidth=0.8, zorder=0)


def plot_effects(
    outline: Outline,
    regimes: Sequence[str],
    summary: pd.DataFrame,
    prob: float,
    *,
    differences: bool = False,
    direct: bool = False,
) -> Figure:
    """A panel for each estimand and group, or difference between two, with a series for each regime."""
    titles = titles_of(outline, set(summary["estimand"]), direct=direct)
    shown, groups = list(titles), summary["group"].unique()
    figure, axes = panels(len(shown) * len(groups), 3 if len(groups) == 1 else len(shown))
    for place, panel in enumerate(axes):
        group, estimand = groups[place // len(shown)], shown[place % len(shown)]
        rows = summary[(summary["estimand"] == estimand) & (summary["group"] == group)]
        title, label, neutral = titles[estimand]
        if differences:
            label, neutral = "Difference between the groups", 0
        by_regime(panel, rows, regimes, outline.times)
        dress(panel, title if list(groups) == ["all"] else f"{title}\n{group}", neutral)
        time_axis(panel, outline.times, label)
    add_legend(figure, regimes, "Regime", prob)
    return figure


def plot_dose_response(
    outline: Outline,
    summary: pd.DataFrame,
    label: str,
    reference: str,
    prob: float,
    *,
    direct: bool,
) -> Figure:
    """A panel for each estimand, at one time, with a curve over the doses for each group.

    The summary's column `natural` has everyone's mean under the natural course.
    """
    titles, groups = (
        titles_of(outline, set(summary["estimand"]), direct=direct),
        list(summary["group"].unique()),
    )
    figure, axes = panels(len(titles), 3)
    for panel, (estimand, (title, name, neutral)) in zip(axes, titles.items(), strict=True):
        rows = summary[summary["estimand"] == estimand]
        time = rows["time"].iloc[0]
        # A dose that is the reference has no row for a contrast, which is neutral there.
        missing = {} if neutral is None else set(summary["dose"]) - set(rows["dose"])
        for series, group in enumerate(groups):
            own = rows[rows["group"] == group].set_index("dose")[["mean", "lower", "upper"]]
            own = own.reindex(sorted([*own.index, *missing]), fill_value=neutral)
            band(panel, own.index, own, series + (len(groups) == 1))
        if neutral is None:
            panel.axhline(rows["natural"].iloc[0], color="0.4", linewidth=0.9, linestyle="--")
        dress(panel, f"{title}\nat {outline.waves.name} {show(time)}", neutral)
        panel.set(xlabel=plain(label), ylabel=plain(name))
    figure.legend(
        [*axes[0].lines[: len(groups)], Line2D([], [], color="0.4", linewidth=0.9, linestyle="--")],
        [*(map(plain, groups) if groups[1:] else ["At each value"]), "Natural course"],
        title=f"Posterior means, {100 * prob:g}% intervals; contrasts are with {plain(reference)}",
        loc="outside upper center",
        ncols=4,
        frameon=False,
    )
    return figure


def plot_by_age(
    outline: Outline, regimes: Sequence[str], summary: pd.DataFrame, prob: float
) -> Figure:
    """Each age group's trajectories against its attained age, and its effects at the last wave."""
    titles, rows = titles_of(outline, set(summary["estimand"])), summary[summary["group"] != "all"]
    rows = rows.assign(time=rows["group"].astype(float) + rows["time"] - outline.times[0])
    shown = [e for e in ("mean", outline.effect, "saie", "survival") if e in titles]
    figure, axes = panels(len(shown), 2, size=(4.8, 3.4))
    ages = pd.Index(np.unique(rows["time"]))
    # Few visits stay points, however many ages they reach. Only the spacing of the ages is used.
    ages = ages if is_long(outline.times) else ages[np.diff(ages, append=np.inf).argmin() :][:2]
    for panel, estimand in zip(axes, shown, strict=True):
        own, (title, label, neutral) = rows[rows["estimand"] == estimand], titles[estimand]
        if neutral is None:
            for _, trajectory in own.groupby("group"):
                by_regime(panel, trajectory, regimes, ages)
        else:
            by_regime(panel, own.groupby(["regime", "group"]).tail(1), regimes, ages)
        dress(panel, title, neutral)
        age = f"Age at entry + {outline.waves.name}" + ", at the last wave" * (neutral is not None)
        panel.set(xlabel=plain(age, 50), ylabel=plain(label))
    add_legend(figure, regimes, "Regime", prob)
    return figure


def plot_against_observed(table: pd.DataFrame, waves: pd.Index, name: str, prob: float) -> Figure:
    """A panel for each `label` of a summary: its intervals over `time`, and what was `observed`."""
    by_label = table.groupby("label", sort=False)
    figure, axes = panels(len(by_label), 3, size=(3.6, 2.8))
    for panel, (label, rows) in zip(axes, by_label, strict=True):
        over_time(panel, rows, 1, waves)
        observed_over_time(panel, rows, waves)
        time_axis(panel, waves, label)
    labels = [f"{name}, with {100 * prob:g}% interval", "Observed"]
    figure.legend(axes[0].lines, labels, loc="outside upper center", ncols=2, frameon=False)
    return figure


def _completed_means(posterior: CohortPosterior) -> list[np.ndarray]:
    """The mean of each equation's response at each of its waves, over some draws of the gaps."""
    layout = posterior.layout
    sums = [np.zeros((2, len(equation.nodes))) for equation in layout.equations]
    for values in posterior.completed(_COMPLETIONS):
        stored, modelled = layout.encode(values), ~layout.ruled(values)
        for equation, own in zip(layout.equations, sums, strict=True):
            rows = layout.history.rows(equation)
            response, counts = layout.response(equation, rows.of(values), rows.predictors(stored))
            which = np.searchsorted(equation.nodes, rows.cell // len(layout.people))
            for total, each in zip(own, (np.nan_to_num(response), 1), strict=True):
                total += np.bincount(
                    which, rows.weight * counts * rows.of(modelled) * each, len(total)
                )
    return [
        layout.nodes[equation.node].offset * (equation.form != "probit")
        + total / np.where(weight > 0, weight, np.nan)
        for equation, (total, weight) in zip(layout.equations, sums, strict=True)
    ]


def _fitted_label(outline: Outline, node: Node, equation: Equation, name: str) -> str:
    """What the fitted values of a node's model, of this name, are."""
    if node.role == "competing":
        return "Probability of no competing death"
    if node.role == "survival" and outline.event is not None:
        return f"Probability of no {outline.event}"
    if node.presence == "outcome_seen":
        return f"Probability that {outline.variables[-1].name} is measured"
    if equation.form == "probit":
        return f"Probability of {'new ' * (node.absorbed_by is not None)}{name}"
    return f"Mean of {'log ' * node.logged}{name}" + ", otherwise" * (len(node.parts) > 1)


def plot_fit(posterior: CohortPosterior, summary: pd.DataFrame, prob: float) -> Figure:
    """A panel for each variable: its models' mean fitted values, and the means of the data."""
    layout, tables = posterior.layout, []
    for position, observed in enumerate(_completed_means(posterior)):
        equation, name = layout.equations[position], summary.index[position].rpartition("[")[0]
        nodes, table = [layout.nodes[index] for index in equation.nodes], summary.iloc[[position]]
        if len(nodes) > 1:
            table = summarise(fitted_by_wave(posterior, position), prob)
        label = _fitted_label(layout.cohort, nodes[0], equation, name)
        label += ", where no rule holds" * (nodes[0].name in layout.cohort.rules)
        times = [layout.span(node)[1] for node in nodes]
        tables.append(table.assign(observed=observed, time=times, label=label))
    table = pd.concat(tables, ignore_index=True)
    return plot_against_observed(table, layout.cohort.waves, "Fitted", prob)
