"""The tables that describe a `FollowUp`: its people and rows, and its missing values."""

from collections.abc import Hashable

import numpy as np

from jaxcausal.reporting.common.baseline import Characteristic
from jaxcausal.reporting.common.numbers import count_of, significant
from jaxcausal.reporting.common.parts import Table, frame
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.values.columns import distinct_values


def covariates(followup: FollowUp) -> list[Hashable]:
    """The columns that the fit kept, other than the id, the times and the event."""
    roles = followup.ids.name, followup.start_name, followup.stop_name, followup.event_name
    return [name for name in followup.table.columns if name not in roles]


def at_entry(followup: FollowUp) -> list[Characteristic]:
    """Each person's first start, if those differ, and their covariates then."""
    first, start = followup.first, followup.start[followup.first]
    columns = [Characteristic.read(followup.table[name], first) for name in covariates(followup)]
    if np.ptp(start) > 0 or not columns:
        columns.insert(0, Characteristic.of(followup.start_name or "Entry", start, ()))
    return columns


def flow_table(followup: FollowUp, *others: tuple[str, np.ndarray]) -> Table:
    """From the table's people and rows to those that were analysed, and to some other sets of them."""
    aside, people = followup.set_aside, len(followup.ids)
    ids, reasons = aside.iloc[:, 0], aside.iloc[:, -1]
    absent = ids[(reasons != "blank row") & ~ids.isin(followup.ids)].nunique()
    rows = []
    if not followup.thinned:
        rows.append(
            ["In the table", f"{people + absent:,}", f"{len(followup.table) + len(aside):,}"]
        )
        for reason, count in reasons.value_counts().items():
            rows.append(
                [f"Set aside: {reason}", f"{absent * (reason != 'blank row'):,}", f"{count:,}"]
            )
    rows.append(["Analysed", f"{people:,}", f"{len(followup.table):,}"])
    sets = [*others, (f"With the event ({followup.event_name})", followup.event[followup.last])]
    sets += [("Lost to follow-up", followup.lost)] * bool(followup.lost.any())
    rows += [[name, count_of(members.sum(), people), ""] for name, members in sets]
    at_risk = np.bincount(followup.person, followup.stop - followup.start)
    low, median, high = (significant(own, 3) for own in np.quantile(at_risk, [0.25, 0.5, 0.75]))
    note = (
        f"The time at risk, in the units of {followup.stop_name}, was {significant(at_risk.sum(), 4)} "
        f"in all, with a median of {median} per person (quartiles {low} and {high})."
        + " These people were selected from a larger table."
        * followup.thinned
    )
    return Table("flow", "People and rows", frame(["", "People", "Rows"], rows), note)


def empty_cells(followup: FollowUp) -> dict[Hashable, np.ndarray]:
    """For each covariate, whether each row lacks it."""
    return {name: distinct_values(followup.table[name])[0] < 0 for name in covariates(followup)}


def missing_table(followup: FollowUp) -> Table:
    """The empty cells of each covariate, on people's first rows and on any later ones."""
    first = followup.first
    parts = {"Missing at entry, n (%)": first, "Missing on later rows, n (%)": ~first}
    parts = {name: rows for name, rows in parts.items() if rows.any()}
    rows = [
        [str(name), *(count_of(empty[own].sum(), own.sum()) for own in parts.values())]
        for name, empty in empty_cells(followup).items()
    ]
    return Table("missing", "Missing values", frame(["Covariate", *parts], rows))
