"""The tables and figures of a g-computation's effects."""

from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from jaxcausal.gformula import Effects
from jaxcausal.reporting.common.numbers import estimate, exact
from jaxcausal.reporting.common.parts import Analysis, Item, Picture, Request, Table, frame
from jaxcausal.reporting.common.wording import sentences
from jaxcausal.reporting.models.cohorts import shown_times, times_note
from jaxcausal.reporting.models.gformula_methods import effects_of, regime_name
from jaxcausal.tables.cohort.outline import Outline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EVERYONE = "all"
_CORRECTED = "*"


class Estimand(NamedTuple):
    """How an estimand is shown: its table, its column's title, its scale and its value of no effect."""

    table: str
    title: str
    scale: float = 1
    null: float | None = None


def estimands(outline: Outline) -> dict[str, Estimand]:
    """How each estimand is shown, in the order of the columns."""
    outcome = outline.outcome
    scale, mean, points = 1, f"Mean {outcome and outcome.name}", ""
    if outcome is not None and outcome.scores == (0, 1):
        scale, mean, points = 100, f"{outcome.name} = {exact(outcome.levels[1])}, %", ", % points"
    alive = "Alive" if outline.event is None else "Alive and event-free"
    return {
        "mean": Estimand("outcome", mean, scale),
        "pcie": Estimand("outcome", f"Difference{points}", scale, 0),
        "average_effect": Estimand("outcome", f"Average effect{points}", scale, 0),
        "saie": Estimand("outcome", f"Difference in always-survivors{points}", scale, 0),
        "mean_ratio": Estimand("outcome", "Ratio", 1, 1),
        "odds_ratio": Estimand("outcome", "Odds ratio", 1, 1),
        "risk": Estimand("risk", "Risk, %", 100),
        "risk_difference": Estimand("risk", "Risk difference, % points", 100, 0),
        "risk_ratio": Estimand("risk", "Risk ratio", 1, 1),
        "competing_risk": Estimand("risk", "Competing risk, %", 100),
        "survival": Estimand("survival", f"{alive}, %", 100),
        "survival_difference": Estimand("survival", "Difference, % points", 100, 0),
        "restricted_mean": Estimand("survival", "Restricted mean time"),
        "restricted_mean_difference": Estimand("survival", "Difference in time", 1, 0),
    }


def subject_of(outline: Outline, name: str) -> str:
    """An estimand, in words that need no table around them."""
    if (own := estimands(outline).get(name)) is None:
        return name
    outcome = outline.outcome
    subjects = {"outcome": f"{outcome and outcome.name}: ", "survival": "Survival: "}
    return subjects.get(own.table, "") + own.title


def _captions(effects: Effects) -> dict[str, str]:
    """The caption of each table that the cohort has."""
    outline, captions = effects.outline, {}
    if outline.outcome is not None:
        survivors = "survivors" if outline.event is None else "those alive and event-free"
        captions["outcome"] = f"{outline.outcome.name}{f' among {survivors}' * outline.mortal}"
    captions["risk"] = "Risk of " + (
        "death" if outline.event is None else f"the event ({outline.event})"
    )
    if outline.mortal:
        captions["survival"] = "Survival" if outline.event is None else "Event-free survival"
    direct = ", with the competing event removed" * (effects.competing == "removed")
    return {name: caption + direct for name, caption in captions.items()}


def wide(rows: pd.DataFrame, keys: dict[str, str], shown: dict[str, Estimand]) -> pd.DataFrame:
    """A row for each value of some columns, given with their titles, and a column for each estimand."""
    present = [name for name in shown if (rows["estimand"] == name).any()]
    lines = []
    for labels, own in rows[rows["estimand"].isin(present)].groupby(list(keys), sort=False):
        found = {row["estimand"]: row for _, row in own.iterrows()}
        cells = [
            estimate(found[name], *shown[name][2:])
            + _CORRECTED * (found[name]["estimator"] == "corrected")
            if name in found
            else ""
            for name in present
        ]
        lines.append([*map(exact, labels), *cells])
    return frame([*keys.values(), *(shown[name].title for name in present)], lines)


def _informative(rows: pd.DataFrame, outline: Outline, table: str) -> pd.DataFrame:
    """The rows without the survival and risk at time zero, which are 100% and 0 by definition."""
    return rows if table == "outcome" else rows[rows["time"] != outline.times[0]]


def _shown(effects: Effects, table: str) -> dict[str, Estimand]:
    """The estimands of one table."""
    shown = {name: own for name, own in estimands(effects.outline).items() if own.table == table}
    if effects.competing == "removed":
        shown.pop("competing_risk", None)
    return shown


def _summary(request: Request, effects: Effects) -> tuple[pd.DataFrame, str]:
    """The summary under the report's names for regimes, and the note for its tables."""
    summary = effects.summary(prob=request.prob)
    note = f"{request.legend} Contrasts are with “{regime_name(effects.reference)}”."
    if (summary["estimator"] == "corrected").any():
        note += f" {_CORRECTED}Doubly robust. Estimates with no mark are the plug-in's."
    return summary.assign(regime=summary["regime"].map(regime_name)), note


def dose_items(request: Request, analysis: Analysis) -> list[Item]:
    """Tables of every dose at the last time, and the curves."""
    effects, items = effects_of(analysis), list[Item]()
    summary, note = _summary(request, effects)
    keys = {"group": _grouping(analysis)} if len(effects.groups) > 1 else {}
    keys["regime"] = "Regime"
    for name, subject in _captions(effects).items():
        shown = _shown(effects, name)
        rows = summary[summary["estimand"].isin(list(shown))]
        if len(rows):
            last = rows["time"].max()
            rows = pd.concat(
                rows[(rows["time"] == last) & (rows["group"] == own)] for own in effects.groups
            )
            when = f"{effects.outline.waves.name} {exact(last)}"
            caption = f"{subject}, at {when}, by {analysis.result.label}"
            table = wide(rows, keys, shown)
            items.append(Table(f"{name} by dose", analysis.titled(caption), table, note, len(keys)))
    caption = analysis.titled(f"Each estimand against {analysis.result.label}")
    return [*items, Picture("dose_response", caption, analysis.result.plot(prob=request.prob))]


def effect_items(request: Request, analysis: Analysis) -> list[Item]:
    """For the outcome, the risk and survival: a table by time, one by group, and a figure."""
    effects: Effects = analysis.result
    outline, items = effects.outline, list[Item]()
    (summary, note), clock = _summary(request, effects), str(outline.waves.name)
    for name, subject in _captions(effects).items():
        shown = _shown(effects, name)
        rows = summary[summary["estimand"].isin(list(shown))].sort_values("time", kind="stable")
        if _informative(rows, outline, name).empty:
            continue
        overall, caption = rows[rows["group"] == EVERYONE], f"{subject}, under each regime"
        last = rows["time"].max()
        chosen = _informative(overall[overall["time"].isin(shown_times(request))], outline, name)
        if chosen.empty or (request.times is None and chosen["time"].max() < last):
            chosen = pd.concat([chosen, overall[overall["time"] == last]])
        own_note = sentences(note, _explanation(name, effects), times_note(request))
        keys = {"time": clock} if len(outline.times) > 1 else {}
        table = wide(chosen, keys | {"regime": "Regime"}, shown)
        items.append(Table(name, analysis.titled(caption), table, own_note, labels=1 + len(keys)))
        if len(effects.groups) > 1:
            groups = rows[(rows["group"] != EVERYONE) & (rows["time"] == last)]
            groups = pd.concat(groups[groups["group"] == own] for own in effects.groups[1:])
            table = wide(groups, {"group": _grouping(analysis), "regime": "Regime"}, shown)
            title = analysis.titled(f"{subject}, at {clock} {exact(last)}, by group")
            items.append(Table(f"{name} by group", title, table, note, labels=2))
        if overall["time"].nunique() > 1:
            legend = f"{analysis.titled(caption)}: posterior means and {request.interval}s"
            items.append(Picture(name, legend, _figure(effects, overall, shown)))
    return items


def _grouping(analysis: Analysis) -> str:
    by = analysis.call["by"]
    return by if isinstance(by, str) else "Group"


def _explanation(table: str, effects: Effects) -> str:
    if table == "survival":
        unit = effects.outline.waves.name
        return f"The restricted mean is since the start of follow-up, on the scale of the column {unit}."
    if table == "risk" and "competing_risk" in effects.draws and effects.competing == "kept":
        return "The competing risk is that of death from another cause, or before the event."
    if table == "outcome" and effects.outline.mortal and not effects.outline.timeless:
        return sentences(
            "Where a regime changes who survives, the difference (PCIE) compares different people.",
            "Always-survivors would survive under both regimes (SAIE)." * ("saie" in effects.draws),
        )
    return ""


def _figure(effects: Effects, rows: pd.DataFrame, shown: dict[str, Estimand]) -> "Figure":
    """The first estimand under each regime, beside its difference from the reference."""
    from jaxcausal.reporting.common.figures import over_time

    drawn = []
    for name, (_, title, scale, null) in list(shown.items())[:2]:
        own = rows[rows["estimand"] == name].rename(columns={"regime": "series"})
        own[["mean", "lower", "upper"]] *= scale
        drawn += [(title, own, null)] * bool(len(own))
    return over_time(
        drawn, list(map(regime_name, effects.regimes)), str(effects.outline.waves.name)
    )
