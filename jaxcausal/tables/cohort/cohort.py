"""A long table, checked and arranged by person and wave."""

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcausal.runtime.hardware import require_memory
from jaxcausal.tables.cohort import ascertainment
from jaxcausal.tables.cohort.description import count_endings, describe_columns, some_rows
from jaxcausal.tables.cohort.endpoints import (
    Endpoints,
    read_flags,
    read_times,
)
from jaxcausal.tables.cohort.histories import (
    FEW_WAVES,
    after_follow_up,
    require_enough_to_impute,
    spread,
    truncate,
    with_offset,
)
from jaxcausal.tables.cohort.known import KnownRule, apply_rules, read_rules, statuses
from jaxcausal.tables.cohort.lead_in import find_origin, keep_entrants
from jaxcausal.tables.cohort.outline import Outline
from jaxcausal.tables.cohort.roles import (
    Names,
    at_one_time,
    causal_order,
    list_roles,
    read_weights,
    select_rows,
)
from jaxcausal.tables.cohort.shapes import with_shapes
from jaxcausal.tables.cohort.timeline import (
    Read,
    assign_waves,
    extend_waves,
    filled_rows,
    warn_of_values_passed_over,
)
from jaxcausal.tables.cohort.vital import read_vital
from jaxcausal.tables.errors import DataError, show
from jaxcausal.tables.values.frames import as_table
from jaxcausal.tables.values.plausibility import Accepted
from jaxcausal.tables.values.variables import Kind, read_variable
from jaxcausal.tables.visits import (
    UNASSIGNED,
    Visits,
    Waves,
    read_visits,
)

_BYTES_PER_VALUE = 32


class Cohort(Outline):
    """People measured in waves, some of whom have an event, die or drop out.

    Within a wave the order is survival, attendance, covariates, treatment, outcome, unless `order` is given.

    Args:
        table: A row per person and visit, in pandas, polars or Arrow. It is not changed.
        id: The column that names the person. With no `time`, the table's index can stand for it.
        time: The column of times. Its distinct values are the waves, unless `waves` is given. Leave it
            out if there is one row for each person.
        treatment: The column to intervene on, or several in causal order.
        outcome: A numeric or binary column, measured at any of the waves; or None if the event,
            or death, is the only outcome.
        baseline: Columns that are the same on all of a person's rows.
        covariates: Columns that change, in causal order.
        order: All the covariates and treatments in causal order, if a treatment precedes a covariate.
        rules: By column, what is known of it: a `FixedAt`, an `Unchanged`, or a list of them. Its
            model leaves out the rows where one holds, and an empty cell there is filled in.
        time_zero: The time of the wave at which follow-up and regimes start. Earlier rows supply
            history only. By default it is the first wave; or time 0, if there are earlier waves and
            ten or more events and deaths, all of them later.
        event_time: Times of a first event that need not be fatal, on the clock of `time`; empty if
            there was none. Visits after it are set aside, and death before it competes.
        event: In place of `event_time`, a 0/1 column: had the event before the next wave.
        death_time: Times of death on the clock of `time`; empty if not known to have died.
        died: In place of `death_time`, a 0/1 column: died before the next wave. If it or `event` is
            1 at the last wave, there is one more time point, a last interval later.
        censor_time: When follow-up ends for those with no event and no death.
        competing: Where death is the event, a 0/1 column that marks deaths from a competing cause.
        horizon: Times after the last wave, with no visit, at which to report risks too.
        weights: A column of sampling weights, one for each person.
        waves: Planned times. Each takes a person's nearest visit within `tolerance`.
        tolerance: How far from its wave a visit may be; 0 by default.
        kinds: For any column, in place of what its values suggest: "continuous", "count", "ordinal",
            "normal", "positive", "binary", "absorbing" or "categorical".
        accept: Columns whose values are real although they look wrong, such as a code for unknown or
            a time on another clock; or a dict of such values by column.
        missing: "impute" treats each gap in someone known to be alive as an unknown of the fit.
            "truncate" uses each history up to its first gap.

    Attributes:
        ids: Everyone in the table, sorted.
        waves: The waves' times, and then any later time points.
        origin: The position of time zero among them.
        variables: The baseline columns, the covariates and treatments, and the outcome, in causal order.
        rules: The known rules of each variable that has any.
        values: Their values, or positions among their levels; NaN where none is used.
        measured: Whether a row of the person is used at the wave.
        followed: Whether the person is at risk at the wave, with a history observed or to be imputed.
        watched: Whether a death before the next wave would be in the table. It would not before the
            person's first visit, nor with 0/1 columns after a missed one. Such waves are seen only in
            survivors, so they count in no model.
        dead: Whether the person is known to have died, or to have had the event, by the wave.
        observed: The share of the interval up to the wave in which that is known.
        lived: With times, the share of it that passed before the event, death or censoring.
        mortal: Whether deaths or events are recorded.
        event, death: The columns of the event and of deaths, or None.
        competing: Whether each person's follow-up ends in a competing death, if any can.
        weights: Each person's sampling weight.

    Raises:
        DataError: With the column, the person and the wave of what is wrong.

    Example:
        cohort = jc.Cohort(
            ageing.table,
            id="id",
            time="year",
            baseline=["age", "sex"],
            covariates=["smoker", "cholesterol"],
            treatment="sbp",
            outcome="memory",
            death_time="died_at",
            missing="truncate",
        )
    """

    values: Float[np.ndarray, "variable wave person"]
    measured: Bool[np.ndarray, "wave person"]

    def __init__(
        self,
        table: Any,
        *,
        id: Hashable | None = None,
        time: Hashable | None = None,
        treatment: Names,
        outcome: Hashable | None,
        baseline: Names = (),
        covariates: Names = (),
        order: Names | None = None,
        rules: Mapping[Hashable, KnownRule | Sequence[KnownRule]] | None = None,
        time_zero: float | None = None,
        event_time: Hashable | None = None,
        event: Hashable | None = None,
        death_time: Hashable | None = None,
        died: Hashable | None = None,
        censor_time: Hashable | None = None,
        competing: Hashable | None = None,
        horizon: float | Iterable[float] | None = None,
        weights: Hashable | None = None,
        waves: Sequence[float] | None = None,
        tolerance: float | None = None,
        kinds: Mapping[Hashable, Kind] | None = None,
        accept: Names | Mapping[Hashable, Any] | None = None,
        missing: Literal["impute", "truncate"] = "impute",
    ) -> None:
        if missing not in ("impute", "truncate"):
            raise ValueError(f'missing must be "impute" or "truncate", not {missing!r}.')
        if tolerance is not None and waves is None:
            raise ValueError("tolerance needs waves, the planned times that it is measured from.")
        endpoints = Endpoints(
            death_time=death_time,
            died=died,
            event_time=event_time,
            event=event,
            censor_time=censor_time,
            competing=competing,
        )
        self.mortal = endpoints.timed or endpoints.flagged
        self.event, self.death = endpoints.first_event, endpoints.death
        if outcome is None and not self.mortal:
            raise ValueError(
                "Cohorts with outcome=None need deaths or events: give event_time=, event=, "
                "death_time= or died=."
            )
        kinds, roles = kinds or {}, list_roles(baseline, covariates, treatment, outcome)
        names = [name for name, _ in roles]
        table, self.timeless = as_table(table), time is None
        others = [*endpoints.columns, *[weights] * (weights is not None)]
        person = id
        if self.timeless:
            table, person, time = at_one_time(table, id, names + others)
        elif id is None:
            raise ValueError(
                "A table with a time column needs id=, the column that names the person."
            )
        others = [person, time, *others]
        rows, blank = select_rows(table, names, others, kinds)
        accepted = Accepted.of(accept, names + others[2:])
        self.rules, places = read_rules(rules, names), causal_order(roles, order)

        visits = read_visits(rows[person], rows[time])
        rows, self.ids = rows.iloc[visits.order], visits.ids
        read = [
            read_variable(rows[n], role, kinds.get(n), visits.locate, accepted) for n, role in roles
        ]
        filled = filled_rows(read, visits)
        flags = read_flags(rows, visits, endpoints, filled, accepted)
        times = read_times(rows, visits, endpoints, flags, accepted)
        self.weights = np.ones(len(self.ids))
        if weights is not None:
            self.weights = read_weights(rows[weights], visits, accepted)

        timeline, reason = assign_waves(visits, read, filled, times, flags, waves, tolerance or 0)
        if tolerance:
            warn_of_values_passed_over(visits, read, timeline, tolerance)
        timeline = extend_waves(timeline, horizon, endpoints, flags)
        whole = (timeline.times % 1 == 0).all()
        self.waves = pd.Index(timeline.times.astype(int if whole else float), name=time)

        require_memory(
            _BYTES_PER_VALUE * (len(read) + 2) * len(self.waves) * len(self.ids),
            f"{len(self.ids):,} people by {len(self.waves)} waves by {len(read)} columns",
            "Use fewer people or columns, or merge the waves into longer periods.",
        )
        vital = read_vital(visits, timeline, endpoints, times, flags)
        self.dead, self.observed, self.lived = vital.dead, vital.observed, vital.lived
        self.competing, self._events, self._deaths = vital.competing, vital.events, vital.deaths
        self.origin = find_origin(time_zero, self.waves[: timeline.visits], vital)
        timeline, reason = keep_entrants(timeline, reason, visits, self.origin)
        assigned, attended = timeline.wave != UNASSIGNED, np.zeros_like(self.dead)
        attended[timeline.wave[assigned], visits.person[assigned]] = True
        self.watched = self._watch(attended, flagged=endpoints.flagged)

        grids, settled = self._arrange([read[k] for k in places], visits, timeline, attended)
        gap = self._follow(settled, attended, timeline.visits, truncated=missing == "truncate")
        record = ascertainment.Record(
            timeline, endpoints, times, vital, attended, self.watched, accepted
        )
        self._check(record, grids, truncated=missing == "truncate")
        self.variables = with_shapes(self.variables, self.values, self.gaps, kinds, self._ruled)

        after_a_gap = assigned & ~self.measured[timeline.wave, visits.person]
        reason[after_a_gap] = "at or after the first gap: " + gap[visits.person[after_a_gap]]
        self._rows = pd.concat([rows[[person, time]], blank[[person, time]]])
        self._person = np.append(visits.person, np.zeros(len(blank), int))
        self._reason = np.append(reason, np.full(len(blank), "blank row", object))
        for array in self.content.values():
            if isinstance(array, np.ndarray):
                array.setflags(write=False)

    def _watch(self, attended: Bool[np.ndarray, "wave person"], *, flagged: bool) -> np.ndarray:
        """Who is `watched`. The history before time zero counts for those who are then."""
        later = attended[self.origin :]
        later = later if flagged else np.logical_or.accumulate(later)
        return np.vstack([*[later[0]] * self.origin, later])

    def _arrange(
        self, read: Read, visits: Visits, timeline: Waves, attended: Bool[np.ndarray, "wave person"]
    ) -> tuple[Float[np.ndarray, "variable wave person"], ...]:
        """Set the variables. Returns their values as recorded, and with those that the rules determine."""
        arranged = [spread(*one, visits, timeline.wave, len(self.waves)) for one in read]
        self.variables = tuple(with_offset(*one) for one in arranged)
        if not any(0 in variable.waves for variable in self.variables):
            raise DataError(
                f"Nothing is measured at {self.waves.name} {show(self.waves[0])}. Leave out that wave."
            )
        grids = np.stack([grid for _, grid in arranged])
        at_risk = attended | (attended.any(axis=0) & ~self.dead & (self.observed == 1))
        self.variables, settled = apply_rules(
            self.rules, self.variables, self.waves, self.ids, grids, attended, at_risk
        )
        due = [
            attended.any(axis=0)[None] if v.role == "baseline" else attended[list(v.waves)]
            for v in self.variables
        ]
        self._empty = tuple(
            float(np.isnan(grid[list(variable.waves)][cells]).mean())
            for variable, grid, cells in zip(self.variables, settled, due, strict=True)
        )
        return grids, settled

    def _follow(
        self,
        grids: Float[np.ndarray, "variable wave person"],
        attended: Bool[np.ndarray, "wave person"],
        visits: int,
        *,
        truncated: bool,
    ) -> np.ndarray:
        """Set who is measured and followed, and their values. Returns each person's first gap, in words."""
        labels = [f"{self.waves.name} {show(time)}" for time in self.waves[:visits]]
        at_risk = ~self.dead & (self.observed == 1)
        if truncated:
            self.measured, gap = truncate(self.variables, grids, attended, labels)
            self.measured &= self.measured[self.origin]
            self.followed = self.measured.copy()
            self.followed[visits:] = self.measured[visits - 1] & at_risk[visits:]
        else:
            require_enough_to_impute(self.variables, grids, attended, labels)
            self.measured, gap = attended, np.full(len(self.ids), "", object)
            self.followed = attended.any(axis=0) & at_risk
            if self.mortal and visits > FEW_WAVES:
                self.followed &= ~after_follow_up(attended, self.observed)
        self.values = np.where(self.followed, grids, np.nan)
        return gap

    def _check(
        self,
        record: ascertainment.Record,
        grids: Float[np.ndarray, "variable wave person"],
        *,
        truncated: bool,
    ) -> None:
        """Refuse an outcome, events or deaths that do not mean what their arguments say."""
        if self.outcome is not None:
            ascertainment.check_outcome(record, self.outcome, grids)
            if self.outcome.waves[-1] < self.origin:
                raise DataError(
                    f"Column {self.outcome.name!r} is the outcome, but has no value from time zero on, "
                    f"which is {self.waves.name} {show(self.times[0])}. Give an earlier time_zero=."
                )
        elif len(self.times) == 1:
            raise DataError(
                "There is one wave, no outcome and no later time point, so there is nothing to "
                "estimate. With times, give horizon=, the times at which to report risks."
            )
        ascertainment.check_times(record)
        ascertainment.check_horizons(record)
        if not truncated:
            ascertainment.check_absentees(record)

    @property
    def visit_waves(self) -> int:
        """The number of waves with visits. Any further time points have none."""
        return int(np.flatnonzero(self.measured.any(axis=1))[-1]) + 1

    @property
    def _ruled(self) -> dict[Hashable, Float[np.ndarray, "wave person"]]:
        """For each variable with rules, whether one holds: 1, 0, or NaN where that depends on a gap."""
        return statuses(self.rules, self.variables, self.waves, self.values)

    @property
    def has_risks(self) -> bool:
        """Whether risks are asked for: there is an event, or death is the outcome or has two causes."""
        return self.outcome is None or self.event is not None or self.competing is not None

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
        return Outline(
            self.waves, self.variables, self.mortal, self.event, self.origin, self.timeless
        )

    @property
    def content(self) -> dict[str, Any]:
        """All that a fit's draws can depend on."""
        return {
            name: value for name, value in sorted(vars(self).items()) if not name.startswith("_")
        }

    @property
    def gaps(self) -> Bool[np.ndarray, "variable wave person"]:
        """The values that a fit imputes."""
        due = [np.isin(range(len(self.waves)), variable.waves) for variable in self.variables]
        return np.isnan(self.values) & self.followed & np.array(due)[..., None]

    def without(self, people: Bool[np.ndarray, " person"], reason: str) -> Self:
        """Set some people's rows aside.

        Args:
            people: Whether to leave out each person, in the order of `ids`.
            reason: What `set_aside` will say of their rows.

        Returns:
            A new cohort. This one is not changed.

        Example:
            fewer = cohort.without(cohort.ids.isin([1, 2, 3]), "withdrew consent")
        """
        other = copy.copy(self)
        other.measured, other.followed = self.measured & ~people, self.followed & ~people
        other.values = np.where(other.followed, self.values, np.nan)
        other._reason = np.where(people[self._person] & (self._reason == ""), reason, self._reason)
        return other

    def completed(self, name: Hashable, values: Float[np.ndarray, "wave person"]) -> Self:
        """Replace a variable's values, at the waves where people are followed.

        Args:
            name: The variable's column.
            values: Its values by wave and person, in the order of `waves` and `ids`.

        Returns:
            A new cohort. This one is not changed.

        Example:
            place = [variable.name for variable in cohort.variables].index("cholesterol")
            carried_forward = pd.DataFrame(cohort.values[place]).ffill().to_numpy()
            filled = cohort.completed("cholesterol", carried_forward)
        """
        other, index = copy.copy(self), [variable.name for variable in self.variables].index(name)
        other.values = self.values.copy()
        other.values[index] = np.where(self.followed, values, np.nan)
        waves = tuple(np.flatnonzero(~np.isnan(other.values[index]).all(axis=1)).tolist())
        other.variables = tuple(
            replace(v, waves=waves) if v.name == name else v for v in self.variables
        )
        other.variables, other.values = apply_rules(
            self.rules,
            other.variables,
            self.waves,
            self.ids,
            other.values,
            self.measured,
            self.followed,
        )
        return other

    def accounting(self) -> pd.DataFrame:
        """Where everyone is at each time point. The columns of people add up to their number.

        Returns:
            A row per time point. `measured` counts the rows that are used, `missed` the others known
            to be alive and free of any event, and then come the `dead`, the `censored`, and those
            past the `event` if there is one. Then `imputed_<name>` counts the missing values that a
            fit imputes, for each column that has any.

        Example:
            print(cohort.accounting())
        """
        censored = ~self.dead & (self.observed < 1)
        status = {
            "measured": self.measured,
            "missed": ~(self.measured | self.dead | censored),
            "dead": self.dead & ~self._past_the_event,
            "censored": censored,
        }
        if self.event is not None:
            status["event"] = self._past_the_event
        for variable, gaps in zip(self.variables, self.gaps, strict=True):
            if gaps.any():
                status[f"imputed_{variable.name}"] = gaps
        return pd.DataFrame({name: who.sum(axis=1) for name, who in status.items()}, self.waves)

    @property
    def _past_the_event(self) -> Bool[np.ndarray, "wave person"]:
        if self.event is None:
            return np.zeros_like(self.dead)
        return self.dead if self.competing is None else self.dead & ~self.competing

    def _uncensored(self) -> list[str]:
        """A line on those who count as alive at the end only because nobody is censored."""
        survivors = ~self.dead[-1] & self.followed[-2:].any(axis=0)
        unseen = np.sum(survivors & ~self.measured[self.visit_waves - 1])
        if not (self.mortal and unseen and (self.dead | (self.observed == 1)).all()):
            return []
        return [
            f"Nobody is censored: the {unseen} who miss the last wave count as followed to the end. "
            "If they were not, give the end of their follow-up as censor_time=."
        ]

    def __repr__(self) -> str:
        counts = self.followed & self.watched
        late = f"after {self.waves.name} {show(self.waves[-1])}"
        endings = [f"{self.measured.sum()} rows used and {np.sum(self._reason != '')} set aside"]
        if self.event is not None:
            endings.append(
                count_endings("events", self._events, self._past_the_event, counts, late)
            )
            late = f"after the event or censoring, or {late}"
        if self.death is not None:
            dead = self.dead & ~self._past_the_event
            endings.append(count_endings("deaths", self._deaths, dead, counts, late))
        outcomes = [f"outcome {self.outcome.name!r}"] if self.outcome else []
        outcomes += [f"event {self.event!r}"] * (self.event is not None)
        return "\n".join(
            [
                f"Cohort of {len(self.ids)} people: treatment "
                + ", ".join(
                    [*(repr(t.name) for t in self.treatments), *(outcomes or ["outcome death"])]
                ),
                "; ".join(endings),
                describe_columns(
                    self.variables, self.values, self._empty, self.gaps.any(axis=(1, 2))
                ),
                *(f"Rule: {name} is {rule}" for name, own in self.rules.items() for rule in own),
                *[f"Rows before {self.waves.name} {show(self.times[0])} supply history only."]
                * bool(self.origin),
                *self._uncensored(),
                some_rows(self.accounting()),
            ]
        )
