"""The tables that describe a `Cohort`: its people and rows, its baseline, and its missing values."""

import numpy as np
import pandas as pd

from jaxcausal.reporting.common.baseline import Characteristic, baseline_table, chosen, groups_of
from jaxcausal.reporting.common.numbers import count_of, exact, percent
from jaxcausal.reporting.common.parts import Request, Table, frame, some_of
from jaxcausal.reporting.common.wording import listed, sentences
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.values.variables import Variable

_AFTER_A_GAP = "at or after the first gap"


def analysed(cohort: Cohort) -> np.ndarray:
    """Whether each person is in the analysis."""
    return cohort.followed[cohort.origin]


def _reasons(cohort: Cohort) -> pd.Series:
    """Why each row that is not used was set aside. First gaps are counted together."""
    reasons = cohort.set_aside.iloc[:, -1]
    return reasons.mask(reasons.astype(str).str.startswith(_AFTER_A_GAP), _AFTER_A_GAP)


def is_truncated(cohort: Cohort) -> bool:
    """Whether some history is used only up to its first gap."""
    alive = ~cohort.dead & (cohort.observed == 1) & analysed(cohort)
    return bool(
        (alive & ~cohort.followed)[cohort.origin :].any()
        or (_reasons(cohort) == _AFTER_A_GAP).any()
    )


def shown_times(request: Request) -> list:
    """The time points of the tables."""
    waves = request.fit.result.cohort.times.tolist()
    if request.times is None:
        return some_of(waves)
    if not request.times or not set(request.times) <= set(waves):
        raise ValueError(f"times must be some of the time points {waves}, not {request.times}.")
    return [time for time in waves if time in request.times]


def times_note(request: Request) -> str:
    """What a table says if it leaves out time points."""
    shown, waves = len(shown_times(request)), len(request.fit.result.cohort.times)
    return f"The table is of {shown} of the study's {waves} time points." * (shown < waves)


def flow_table(cohort: Cohort) -> Table:
    """From the table's people and rows to those that were analysed."""
    reasons, people, rows = _reasons(cohort), analysed(cohort).sum(), cohort.measured.sum()
    lines = [["In the table", f"{len(cohort.ids):,}", f"{rows + len(reasons):,}"]]
    lines += [
        [f"Set aside: {why}", "", f"{count:,}"] for why, count in reasons.value_counts().items()
    ]
    if left_out := len(cohort.ids) - people:
        lines.append(["Left with no follow-up to analyse", f"{left_out:,}", ""])
    lines.append(["Analysed", f"{people:,}", f"{rows:,}"])
    return Table("flow", "People and rows", frame(["", "People", "Rows"], lines))


def status_table(request: Request) -> Table:
    """Where everyone in the table is at each time point."""
    cohort = request.fit.result.cohort
    counts = cohort.accounting()
    titles = {
        "measured": "Measured",
        "missed": "Followed, not measured",
        "event": f"Past the event ({cohort.event})",
        "dead": "Dead",
        "censored": "Censored",
    }
    names = [name for name in titles if name in counts and counts[name].any()]
    rows = [
        [exact(time), *(f"{counts.loc[time, name]:,}" for name in names)]
        for time in shown_times(request)
    ]
    note = sentences(
        f"Each row adds up to the {len(cohort.ids):,} people in the table.",
        "Someone whose row was set aside counts as not measured." * bool(len(cohort.set_aside)),
        times_note(request),
    )
    columns = [cohort.waves.name, *(titles[name] for name in names)]
    return Table("status", "People at each time point", frame(columns, rows), note)


def _baseline_wave(cohort: Cohort, variable: Variable) -> int:
    """The variable's last wave up to time zero, or else its first."""
    return max((k for k in variable.waves if k <= cohort.origin), default=variable.waves[0])


def cohort_baseline(request: Request) -> Table:
    """Each variable as it stands at time zero, by the first treatment."""
    cohort = request.fit.result.cohort
    people, treatment = analysed(cohort), cohort.treatments[0]
    columns = [
        Characteristic.of(v.name, values[_baseline_wave(cohort, v), people], v.levels)
        for v, values in zip(cohort.variables, cohort.values, strict=True)
        if v.waves[0] <= cohort.origin or v is treatment
    ]
    by = chosen(columns, treatment.name if request.by is None else request.by)
    late = bool(treatment.waves[0] > cohort.origin)
    when = [
        f"{cohort.waves.name} {exact(cohort.waves[k])}" for k in (cohort.origin, treatment.waves[0])
    ]
    note = sentences(
        f"{treatment.name} is as it was first measured, at {when[1]}." * late,
        "Sampling weights are not applied." * bool(np.ptp(cohort.weights)),
    )
    shown = [own for own in columns if own is not by or not own.levels] or [by]
    return baseline_table(f"Characteristics at {when[0]}, by {by.name}", shown, groups_of(by), note)


def _at_worst(cohort: Cohort, gaps: np.ndarray, among: np.ndarray) -> str:
    """The largest share of some people that is imputed at one wave, and when; nothing if none is."""
    shares = (gaps & among).sum(axis=1) / np.maximum(among.sum(axis=1), 1)
    when = f"{cohort.waves.name} {exact(cohort.waves[shares.argmax()])}"
    return f"{percent(shares.max())} at {when}" if shares.any() else ""


def imputed_among_attenders(cohort: Cohort) -> str:
    """How much of the observed means in a check of the natural course is imputed, if any is."""
    worst = []
    for variable, gaps in zip(cohort.variables, cohort.gaps, strict=True):
        # What precedes the first outcome is taken as it was observed, and is not in the check.
        simulated = np.arange(len(gaps)) >= cohort.origin + (variable.role != "outcome")
        share = _at_worst(cohort, gaps & simulated[:, None], cohort.measured)
        if share and variable.role != "baseline":
            worst.append(f"{share} for {variable.name}")
    return (
        f"Observed means include the values imputed for those who attended: up to {listed(worst)}. To "
        "that extent the models are compared with themselves."
        if worst
        else ""
    )


def missing_table(cohort: Cohort) -> Table:
    """For each variable, the values that were due in people still followed, and those imputed."""
    rows = []
    for variable, gaps in zip(cohort.variables, cohort.gaps, strict=True):
        due = cohort.followed[list(variable.waves)].sum()
        empty, absent = np.sum(gaps & cohort.measured), np.sum(gaps & ~cohort.measured)
        counts = [count_of(own, due) for own in (empty, absent, empty + absent)]
        worst = _at_worst(cohort, gaps, cohort.followed) if variable.role != "baseline" else ""
        rows.append([str(variable.name), variable.role, f"{due:,}", *counts, worst])
    columns = ["Variable", "Role", "Values due", "Empty at a visit", "Visit missed", "Imputed"]
    columns.append("Most at one wave")
    note = (
        "Values are n (%). A value is due at each wave that measures it, in everyone then followed."
    )
    if cohort.rules:
        note += " One that a known rule determines is not missing."
    if is_truncated(cohort):
        note += " Follow-up was cut at each person's first missing value, so none is left."
    return Table("missing", "Missing values", frame(columns, rows), note, labels=2)
