"""Known rules: what a variable must be when a condition holds, and what that says of a table."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcausal.common.arguments import require_number
from jaxcausal.tables.conditions import Condition, latest_wave, read_condition
from jaxcausal.tables.errors import DataError, refuse, show, suggest
from jaxcausal.tables.values.variables import Variable

type Grids = Float[np.ndarray, "variable wave person"]


@dataclass(frozen=True)
class FixedAt:
    """A known rule for a `Cohort`: a variable has one value wherever a condition holds.

    Attributes:
        value: A number, or one of the variable's levels.
        when: A condition on what precedes the variable, such as `"menopause == 1"`.

    Example:
        no_pregnancy = jc.FixedAt(0, when="menopause == 1 or sex == 'male'")
    """

    value: Any
    _: KW_ONLY
    when: str

    def __post_init__(self) -> None:
        read_condition(self.when)

    def __str__(self) -> str:
        return f"fixed at {show(self.value)} when {self.when}"


@dataclass(frozen=True, kw_only=True)
class Unchanged:
    """A known rule for a `Cohort`: a variable keeps its last value wherever a condition holds.

    Attributes:
        when: A condition on what precedes the variable, such as `"visit == 0"`.

    Example:
        carried_forward = jc.Unchanged(when="visit == 0")
    """

    when: str

    def __post_init__(self) -> None:
        read_condition(self.when)

    def __str__(self) -> str:
        return f"unchanged when {self.when}"


type KnownRule = FixedAt | Unchanged
type Rules = Mapping[Hashable, tuple[KnownRule, ...]]


class BoundRule(NamedTuple):
    """A rule, for a cohort's arrays.

    Attributes:
        subject: Its variable's position.
        value: The fixed value as the cohort holds it, or NaN if the variable stays unchanged.
    """

    given: KnownRule
    subject: int
    condition: Condition
    value: float

    @property
    def carries(self) -> bool:
        """Whether the variable keeps its last value."""
        return isinstance(self.given, Unchanged)

    def status(
        self, variables: Sequence[Variable], times: pd.Index, grids: Grids, wave: int
    ) -> Float[np.ndarray, " person"]:
        """Whether it holds at a wave: 1, 0, or NaN where a missing value leaves that open."""
        people = grids.shape[2]
        if self.carries and wave <= variables[self.subject].waves[0]:
            return np.zeros(people)
        inputs = [
            np.full(people, np.nan, np.float32) if own is None else np.float32(grids[place, own])
            for place, own in self.condition.sources(variables, wave)
        ]
        return self.condition(inputs, np.full(people, times[wave], np.float32))


def read_rules(rules: Mapping[Hashable, Any] | None, names: Sequence[Hashable]) -> Rules:
    """Check the argument `rules`, and give each variable's as a tuple."""
    example = '{"cd4": jc.Unchanged(when="visit == 0")}'
    if not isinstance(rules, Mapping | None):
        raise TypeError(f"rules must be a dict such as {example}, not {rules!r}.")
    read = {}
    for name, given in (rules or {}).items():
        if name not in names:
            raise DataError(
                f"rules names {name!r}, which is not one of the cohort's variables. "
                + suggest(name, names)
            )
        read[name] = tuple(given) if isinstance(given, list | tuple) else (given,)
        if not (read[name] and all(isinstance(own, FixedAt | Unchanged) for own in read[name])):
            raise TypeError(
                f"The rule for {name!r} must be a jc.FixedAt, a jc.Unchanged or a list of them, as in "
                f"{example}, not {given!r}."
            )
    return read


def bind_rules(rules: Rules, variables: Sequence[Variable], time: Hashable) -> list[BoundRule]:
    """The rules in causal order. `time` names the column of times."""
    return [
        BoundRule(
            rule,
            subject,
            Condition.of(rule.when, variables, time, subject),
            held_value(variable, rule.value) if isinstance(rule, FixedAt) else np.nan,
        )
        for subject, variable in enumerate(variables)
        for rule in rules.get(variable.name, ())
    ]


def held_value(variable: Variable, value: Any) -> float:
    """A value that the user gave, as a cohort holds it: a level as its position."""
    if not variable.levels:
        require_number(f"The value of {variable.name!r}", value)
        return float(value)
    if value not in variable.levels:
        raise ValueError(
            f"{value!r} is not among the levels of {variable.name!r}: {list(variable.levels)}."
        )
    return float(variable.levels.index(value))


def _implied(variables: Sequence[Variable], grids: Grids) -> Grids:
    """A copy, in which an absorbing variable is 1 after any 1, and 0 before any 0."""
    implied = grids.copy()
    for variable, grid in zip(variables, implied, strict=True):
        if variable.kind == "absorbing":
            after, before = np.fmax.accumulate(grid) == 1, np.fmin.accumulate(grid[::-1]) == 0
            grid[np.isnan(grid) & after], grid[np.isnan(grid) & before[::-1]] = 1, 0
    return implied


def _decides(
    rule: BoundRule,
    rules: Sequence[BoundRule],
    variables: Sequence[Variable],
    times: pd.Index,
    grids: Grids,
    wave: int,
) -> Float[np.ndarray, " person"]:
    """Whether a rule holds, and no earlier one gives another value: 1, 0, or NaN if a gap leaves it open."""
    status = rule.status(variables, times, grids, wave)
    for earlier in takewhile(lambda other: other is not rule, rules):
        differs = not np.array_equal(earlier.value, rule.value, equal_nan=True)
        if earlier.subject == rule.subject and differs:
            yields = 1 - earlier.status(variables, times, grids, wave)
            status = np.where((status == 0) | (yields == 0), 0, status * yields)
    return status


def statuses(
    rules: Rules, variables: Sequence[Variable], times: pd.Index, grids: Grids
) -> dict[Hashable, Float[np.ndarray, "wave person"]]:
    """For each variable with rules, whether any holds: 1, 0, or NaN where that depends on a gap."""
    implied = _implied(variables, grids) if rules else grids
    found: dict[Hashable, np.ndarray] = {}
    bound = bind_rules(rules, variables, times.name)
    for rule in bound:
        variable = variables[rule.subject]
        status = found.setdefault(variable.name, np.zeros(grids.shape[1:]))
        for wave in variable.waves:
            own, others = _decides(rule, bound, variables, times, implied, wave), status[wave]
            status[wave] = np.where((own == 1) | (others == 1), 1, own + others)
    return found


class _Table:
    """A cohort's values, as the rules fill them in.

    Attributes:
        implied: The values, with what an absorbing variable implies.
        settled: The cells that a rule determines.
    """

    def __init__(
        self,
        rules: Sequence[BoundRule],
        variables: Sequence[Variable],
        times: pd.Index,
        grids: Grids,
        at_risk: Bool[np.ndarray, "wave person"],
    ) -> None:
        self.rules, self.variables, self.times, self.at_risk = (
            rules,
            list(variables),
            times,
            at_risk,
        )
        self.implied, self.settled = _implied(variables, grids), np.zeros(grids.shape, bool)

    def holds(self, rule: BoundRule, wave: int) -> Bool[np.ndarray, " person"]:
        status = _decides(rule, self.rules, self.variables, self.times, self.implied, wave)
        return self.at_risk[wave] & (status == 1)

    def before(self, rule: BoundRule, wave: int) -> int:
        """The last earlier wave of the rule's variable, or else its first."""
        variable = self.variables[rule.subject]
        found = latest_wave(variable, wave - 1)
        return variable.waves[0] if found is None else found

    def demanded(self, rule: BoundRule, wave: int) -> Float[np.ndarray, " person"]:
        """The value that a rule gives, or NaN."""
        value = self.implied[rule.subject, self.before(rule, wave)] if rule.carries else rule.value
        return np.where(self.holds(rule, wave), value, np.nan)

    def fill(self, subject: int, wave: int, values: Float[np.ndarray, " person"]) -> None:
        row = self.implied[subject, wave]
        row[np.isnan(row)] = values[np.isnan(row)]
        self.settled[subject, wave] |= ~np.isnan(values)

    def cells(self, rules: Sequence[BoundRule]) -> Iterator[tuple[BoundRule, int]]:
        """Each rule at each wave of its variable, in causal order."""
        for wave in range(len(self.times)):
            yield from ((own, wave) for own in rules if wave in self.variables[own.subject].waves)

    def add_waves(self, rules: Sequence[BoundRule], attended: np.ndarray) -> None:
        """Give a repeated variable the waves at which it is empty only because a rule holds for all."""
        for subject in dict.fromkeys(rule.subject for rule in rules):
            variable, waves = self.variables[subject], {*self.variables[subject].waves}
            for wave in range(variable.waves[0], len(self.times)) if len(waves) > 1 else ():
                if wave not in waves and attended[wave].any():
                    held = [self.holds(rule, wave) for rule in rules if rule.subject == subject]
                    waves |= {wave} if np.any(held, axis=0)[attended[wave]].all() else set()
            self.variables[subject] = replace(variable, waves=tuple(sorted(waves)))


def apply_rules(
    rules: Rules,
    variables: Sequence[Variable],
    times: pd.Index,
    ids: pd.Index,
    grids: Grids,
    attended: Bool[np.ndarray, "wave person"],
    at_risk: Bool[np.ndarray, "wave person"],
) -> tuple[tuple[Variable, ...], Grids]:
    """Fill the empty cells that the rules determine, and refuse a table that breaks one.

    A value that stays unchanged determines an empty one before it too.
    """
    if not rules:
        return tuple(variables), grids
    bound = bind_rules(rules, variables, times.name)
    table = _Table(bound, variables, times, grids, at_risk)
    table.add_waves(bound, attended)
    cells, count = list(table.cells(bound)), -1
    while count < (count := int(table.settled.sum())):
        for rule, wave in cells:
            table.fill(rule.subject, wave, table.demanded(rule, wave))
        for rule, wave in (cell for cell in reversed(cells) if cell[0].carries):
            later = np.where(table.holds(rule, wave), table.implied[rule.subject, wave], np.nan)
            table.fill(rule.subject, table.before(rule, wave), later)

    def locate(cell: int) -> str:
        person, wave = divmod(cell, len(times))
        return f"person {show(ids[person])} at {times.name} {show(times[wave])}"

    for rule in bound:
        _require_obeyed(rule, table, locate)
    return tuple(table.variables), np.where(table.settled, table.implied, grids)


def _require_obeyed(rule: BoundRule, table: _Table, locate: Callable[[int], str]) -> None:
    """Refuse a rule that the table breaks, or that never applies. `locate` takes a cell, person by person."""
    variable, values = table.variables[rule.subject], table.implied[rule.subject].T
    demanded = np.full(values.shape, np.nan)
    for wave in variable.waves:
        demanded[:, wave] = table.demanded(rule, wave)
    if np.isnan(demanded).all():
        raise DataError(
            f"The rule that {variable.name!r} is {rule.given} applies to no row. Check the condition, or "
            "leave the rule out."
        )

    def shown(value: float) -> str:
        return show(variable.levels[int(value)] if variable.levels else value)

    refuse(
        (np.abs(values - demanded) > 1e-12 * np.abs(demanded)).ravel(),
        variable.name,
        locate,
        lambda cell: (
            f"the value is {shown(values.flat[cell])}, but it is {rule.given}, which makes it "
            f"{shown(demanded.flat[cell])}. Correct the table, or the rule."
        ),
    )
