"""The columns that a cohort's arguments name, and the role of each."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.tables.errors import DataError, refuse, show
from jaxcausal.tables.values.columns import (
    distinct_values,
    read_numbers,
    require_columns,
    unused_name,
)
from jaxcausal.tables.values.plausibility import Accepted, refuse_implausible
from jaxcausal.tables.values.variables import Role
from jaxcausal.tables.visits import (
    Visits,
)

type Names = Hashable | Iterable[Hashable]


def list_roles(
    baseline: Names, covariates: Names, treatment: Names, outcome: Hashable | None
) -> list[tuple[Hashable, Role]]:
    """Each variable's name and role, in the default causal order."""
    treatments = _as_list("treatment", treatment)
    if not treatments:
        raise ValueError("treatment must name at least one column.")
    return [
        *((name, "baseline") for name in _as_list("baseline", baseline)),
        *((name, "covariate") for name in _as_list("covariates", covariates)),
        *((name, "treatment") for name in treatments),
        *((name, "outcome") for name in [outcome] if name is not None),
    ]


def causal_order(roles: list[tuple[Hashable, Role]], order: Names | None) -> list[int]:
    """The variables' positions, with the covariates and treatments in the order given, if one is."""
    movable = {
        name: k for k, (name, role) in enumerate(roles) if role in ("covariate", "treatment")
    }
    names = list(movable) if order is None else _as_list("order", order)
    if len(names) != len(movable) or set(names) != set(movable):
        raise ValueError(
            f"order must list each covariate and treatment once, {list(movable)} in any order, and not "
            f"{names}. Baseline columns come first, and the outcome last."
        )
    places = iter(names)
    return [movable[next(places)] if name in movable else k for k, (name, _) in enumerate(roles)]


def _as_list(argument: str, names: Names) -> list[Hashable]:
    if isinstance(names, set | frozenset):
        raise TypeError(f"{argument} must be a list, since the order matters.")
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def at_one_time(
    table: pd.DataFrame, id: Hashable | None, names: list[Hashable]
) -> tuple[pd.DataFrame, Hashable, Hashable]:
    """The named columns of a table with a row for each person, with a time of 0; and its id and time."""
    names = list(dict.fromkeys([*names, *[id] * (id is not None)]))
    require_columns(table, names)
    table = table[names].copy()
    used = np.any([distinct_values(table[name])[0] >= 0 for name in names], axis=0)
    time, row = (unused_name(own, names) for own in ("time", "row"))
    table[time] = np.where(used, 0, np.nan)
    if id is None:
        labels = table.index.to_flat_index() if table.index.is_unique else range(len(table))
        table[row] = np.where(used, pd.Series(list(labels), dtype=object), None)
        return table, row, time
    repeated = table[id].duplicated().to_numpy() & (distinct_values(table[id])[0] >= 0)
    refuse(
        repeated,
        id,
        lambda row: f"person {show(table[id].iloc[row])}",
        lambda _: "they have more than one row. Give the column of times as time=.",
    )
    return table, id, time


def select_rows(
    table: pd.DataFrame, variables: list[Hashable], others: list[Hashable], kinds: Mapping
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The named columns: the rows that hold anything, and those that are blank."""
    names = variables + others
    require_columns(table, names)
    for name in names:
        if names.count(name) > 1:
            raise DataError(f"Column {name!r} is given twice. A column can have only one role.")
    for name in kinds:
        if name not in variables:
            raise DataError(f"kinds names {name!r}, which is not one of the variables {variables}.")
    rows = table[names]
    blank = np.all([distinct_values(rows[name])[0] < 0 for name in others[:2]], axis=0)
    blank[blank] = np.all([distinct_values(rows[name][blank])[0] < 0 for name in names], axis=0)
    if blank.all():
        raise DataError("The table has no rows.")
    return rows[~blank], rows[blank]


def read_weights(
    series: pd.Series, visits: Visits, accepted: Accepted
) -> Float[np.ndarray, " person"]:
    """Each person's sampling weight."""
    weights = visits.per_person(series.name, read_numbers(series, visits.locate))
    refuse(
        ~(weights > 0)[visits.person],
        series.name,
        visits.locate,
        lambda _: "a sampling weight must be a number above 0. Drop the people who have none.",
    )
    refuse_implausible(series.name, weights, visits.name_person, accepted)
    return weights
