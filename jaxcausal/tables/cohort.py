"""A long table, checked and arranged by person and wave."""

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcausal.tables.columns import distinct_values, read_numbers, require_columns
from jaxcausal.tables.errors import DataError, refuse, show
from jaxcausal.tables.histories import require_enough_to_impute, spread, truncate
from jaxcausal.tables.variables import Kind, Outline, Role, Variable, read_variable
from jaxcausal.tables.visits import UNASSIGNED, Visits, distinct_waves, planned_waves, read_visits
from jaxcausal.tables.vital import check_deaths_of_absentees, read_competing, read_vital

type Names = Hashable | Iterable[Hashable]


class Cohort(Outline):
    """People measured in waves, some of whom die or drop out.

    Within a wave the order is survival, attendance, covariates, treatment, outcome.

    Args:
        table: A row per person and visit. It is not changed.
        id: The column that names the person.
        time: The column of times. Its distinct values are the waves, unless `waves` is given.
        treatment: The column to intervene on, or several in causal order.
        outcome: A continuous or binary column, measured at any of the waves; or None if death
            itself is the outcome.
        baseline: Columns that are the same on all of a person's rows.
        covariates: Columns that change, in causal order.
        death_time: Times of death on the clock of `time`; empty if not known to have died.
        died: In place of `death_time`, a 0/1 column: died before the next wave.
        censor_time: When vital status stops being known for the living.
        competing: A 0/1 column that marks the deaths from a competing cause.
        weights: A column of sampling weights, one for each person.
        waves: Planned times. Each takes a person's nearest visit within `tolerance`.
        tolerance: How far from its wave a visit may be; 0 by default.
        kinds: For any column, "continuous", "positive", "binary", "absorbing" or "categorical".
        missing: "impute" treats each gap in someone known to be alive as an unknown of the fit.
            "truncate" uses each history up to its first gap.

    Attributes:
        ids: Everyone in the table, sorted.
        waves: The waves' times.
        variables: The baseline columns, covariates, treatments and outcome, in that order.
        values: Their values, or positions among their levels; NaN where none is used.
        measured: Whether a row of the person is used at the wave.
        followed: Whether the person has values at the wave, observed or to be imputed.
        watched: Whether a death before the next wave would be in the table. It would not before the
            person's first visit, nor with `died` after a missed one. Such waves are seen only in
            survivors, so they count in no model.
        dead: Whether the person is known to be dead at the wave.
        observed: The share of the interval up to the wave in which vital status is known.
        lived: With `death_time`, the share of it that passed before death or censoring.
        mortal: Whether deaths are recorded.
        competing: Whether each person's death is from the competing cause, if there is one.
        weights: Each person's sampling weight.

    Raises:
        DataError: With the column, the person and the wave of what is wrong.
    """

    values: Float[np.ndarray, "variable wave person"]
    measured: Bool[np.ndarray, "wave person"]

    def __init__(
        self,
        table: pd.DataFrame,
        *,
        id: Hashable,
        time: Hashable,
        treatment: Names,
        outcome: Hashable | None,
        baseline: Names = (),
        covariates: Names = (),
        death_time: Hashable | None = None,
        died: Hashable | None = None,
        censor_time: Hashable | None = None,
        competing: Hashable | None = None,
        weights: Hashable | None = None,
        waves: Sequence[float] | None = None,
        tolerance: float | None = None,
        kinds: Mapping[Hashable, Kind] | None = None,
        missing: Literal["impute", "truncate"] = "impute",
    ) -> None:
        if missing not in ("impute", "truncate"):
            raise ValueError(f'missing must be "impute" or "truncate", not {missing!r}.')
        if death_time is not None and died is not None:
            raise ValueError("Give death_time or died, not both.")
        if tolerance is not None and waves is None:
            raise ValueError("tolerance needs waves, the planned times that it is measured from.")
        self.mortal = death_time is not None or died is not None
        if not self.mortal and (outcome is None or competing is not None):
            raise ValueError("outcome=None and competing= need deaths: give death_time= or died=.")
        kinds, treatments = kinds or {}, _as_list("treatment", treatment)
        if not treatments:
            raise ValueError("treatment must name at least one column.")
        roles: list[tuple[Hashable, Role]] = [
            *((name, "baseline") for name in _as_list("baseline", baseline)),
            *((name, "covariate") for name in _as_list("covariates", covariates)),
            *((name, "treatment") for name in treatments),
            *((name, "outcome") for name in [outcome] if name is not None),
        ]
        optional = death_time, died, censor_time, competing, weights
        others = [id, time, *(name for name in optional if name is not None)]
        rows, blank = _select(table, [name for name, _ in roles], others, kinds)

        visits = read_visits(rows[id], rows[time])
        rows = rows.iloc[visits.order]
        read = [read_variable(rows[n], role, kinds.get(n), visits.locate) for n, role in roles]
        filled = _filled(read, visits)
        times, wave = (
            distinct_waves(visits)
            if waves is None
            else planned_waves(visits, waves, tolerance or 0, filled)
        )
        # A row that only pads the panel is no visit, unless its wave measures nothing in anyone.
        empty = ~filled & np.isin(wave, np.append(wave[filled], UNASSIGNED))
        # At the first wave, a value that will never change is a measurement too.
        empty &= (wave != 0) | np.all(
            [np.isnan(x) for v, x in read if v.role != "baseline"], axis=0
        )
        wave = np.where(empty, UNASSIGNED, wave)
        self.dead, self.observed, dies, self.lived = read_vital(
            rows,
            visits,
            times,
            wave,
            ~empty,
            death_time=death_time,
            died=died,
            censor_time=censor_time,
            dated=waves is not None,
        )
        variables, grids = zip(
            *(spread(*one, visits, wave, len(times)) for one in read), strict=True
        )
        assigned = wave != UNASSIGNED
        attended = np.zeros_like(self.dead)
        attended[wave[assigned], visits.person[assigned]] = True
        if not any(0 in variable.waves for variable in variables):
            raise DataError(f"Nothing is measured at {time} {show(times[0])}. Leave out that wave.")
        self.watched = attended if died is not None else np.logical_or.accumulate(attended)
        labels = [f"{time} {show(value)}" for value in times]
        if missing == "truncate":
            self.measured, gap = truncate(variables, np.stack(grids), attended, labels)
            self.followed = self.measured
        else:
            self.measured, gap = attended, np.full(len(visits.ids), "", object)
            self.followed = attended.any(axis=0) & ~self.dead & (self.observed == 1)
            require_enough_to_impute(variables, np.stack(grids), attended, labels)
            if death_time is not None:
                check_deaths_of_absentees(
                    death_time, self.dead, self.observed, self.watched, attended
                )

        self.ids, self.variables = visits.ids, variables
        self.waves = pd.Index(times.astype(int) if (times % 1 == 0).all() else times, name=time)
        self.values = np.where(self.followed, grids, np.nan)
        self.competing = (
            None if competing is None else read_competing(rows[competing], visits, dies)
        )
        self.weights = (
            np.ones(len(self.ids)) if weights is None else _read_weights(rows[weights], visits)
        )
        for array in (
            self.values,
            self.measured,
            self.followed,
            self.watched,
            self.dead,
            self.observed,
            self.weights,
        ):
            array.setflags(write=False)

        reason = np.where(
            assigned,
            "at or after the first gap: " + gap[visits.person],
            "not the nearest visit within the tolerance of a wave",
        )
        reason[empty] = "nothing is measured"
        reason[assigned & self.measured[wave, visits.person]] = ""
        self._rows = pd.concat([rows[[id, time]], blank[[id, time]]])
        self._person = np.append(visits.person, np.zeros(len(blank), int))
        self._reason = np.append(reason, np.full(len(blank), "blank row", object))

    @property
    def set_aside(self) -> pd.DataFrame:
        """Every row that is not used, under its own index label: its id, time and `reason`."""
        unused = self._reason != ""
        table = self._rows[unused].copy()
        table.insert(2, "reason", self._reason[unused], allow_duplicates=True)
        return table

    @property
    def outline(self) -> Outline:
        """The waves and the variables, without anyone's data."""
        return Outline(self.waves, self.variables)

    @property
    def content(self) -> dict[str, Any]:
        """All that a fit's draws can depend on."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def gaps(self) -> Bool[np.ndarray, "variable wave person"]:
        """The values that a fit imputes."""
        due = [np.isin(range(len(self.waves)), variable.waves) for variable in self.variables]
        return np.isnan(self.values) & self.followed & np.array(due)[..., None]

    def without(self, people: Bool[np.ndarray, " person"], reason: str) -> Self:
        """A cohort in which these people's rows are set aside."""
        other = copy.copy(self)
        other.measured, other.followed = self.measured & ~people, self.followed & ~people
        other.values = np.where(other.followed, self.values, np.nan)
        other._reason = np.where(people[self._person] & (self._reason == ""), reason, self._reason)
        return other

    def completed(self, name: Hashable, values: Float[np.ndarray, "wave person"]) -> Self:
        """A cohort in which a variable has these values, wherever people are followed."""
        other, index = copy.copy(self), [variable.name for variable in self.variables].index(name)
        other.values = self.values.copy()
        other.values[index] = np.where(self.followed, values, np.nan)
        waves = tuple(np.flatnonzero(~np.isnan(other.values[index]).all(axis=1)).tolist())
        other.variables = tuple(
            replace(v, waves=waves) if v.name == name else v for v in self.variables
        )
        return other

    def accounting(self) -> pd.DataFrame:
        """Where everyone is at each wave. The first four columns add up to the number of people.

        `measured` counts the rows that are used, and `missed` the others known to be alive. Then
        `imputed_<name>` counts the gaps that a fit imputes, for each column that has any.
        """
        censored = ~self.dead & (self.observed < 1)
        status = {
            "measured": self.measured,
            "missed": ~(self.measured | self.dead | censored),
            "dead": self.dead,
            "censored": censored,
        }
        for variable, gaps in zip(self.variables, self.gaps, strict=True):
            if gaps.any():
                status[f"imputed_{variable.name}"] = gaps
        return pd.DataFrame({name: who.sum(axis=1) for name, who in status.items()}, self.waves)

    def __repr__(self) -> str:
        used = np.sum(self.dead[1:] & self.followed[:-1])
        coded = [
            f"{v.name} = {v.levels[1]!r}"
            for v in self.variables
            if len(v.levels) == 2 and not v.numeric
        ]
        ones = f"Counted as 1: {', '.join(coded)}\n" * bool(coded)
        return (
            f"Cohort of {len(self.ids)} people: treatment "
            f"{', '.join(repr(variable.name) for variable in self.treatments)}, "
            f"outcome {repr(self.outcome.name) if self.outcome else 'death'}\n"
            f"{self.measured.sum()} rows used and {np.sum(self._reason != '')} set aside; "
            f"{used} of {self.dead[-1].sum()} deaths used\n{ones}{self.accounting().to_string()}"
        )


def _read_weights(series: pd.Series, visits: Visits) -> Float[np.ndarray, " person"]:
    weights = visits.per_person(series.name, read_numbers(series, visits.locate))
    refuse(
        ~(weights > 0)[visits.person],
        series.name,
        visits.locate,
        lambda _: "a sampling weight must be a number above 0. Drop the people who have none.",
    )
    return weights


def _as_list(argument: str, names: Names) -> list[Hashable]:
    if isinstance(names, set | frozenset):
        raise TypeError(f"{argument} must be a list, since the order matters.")
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _filled(read: list[tuple[Variable, np.ndarray]], visits: Visits) -> Bool[np.ndarray, " row"]:
    """The rows that hold a measurement: the outcome, or a variable that changes within people."""
    *others, (_, outcome) = read
    changing = [x for variable, x in others if variable.role != "baseline" and visits.changes(x)]
    return np.any(~np.isnan(np.stack([*changing, outcome])), axis=0)


def _select(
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
