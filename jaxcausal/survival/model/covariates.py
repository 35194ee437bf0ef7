"""A follow-up's covariates: which change, which have missing values, and the models of those."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcausal.runtime.arrays import padded_size
from jaxcausal.survival.model.process import CovariateDesign, CovariateModel, Scaling
from jaxcausal.survival.model.specials import HazardFormula
from jaxcausal.tables.errors import DataError
from jaxcausal.tables.expressions import Call, Expression, Reference
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.followup.rounds import cure_for_empty_rows
from jaxcausal.tables.followup.terms import Terms, read_covariates
from jaxcausal.tables.formula import Formula
from jaxcausal.tables.values.variables import Variable

ENOUGH_PAIRS = 20
_FEW_VALUES = 10
_EVEN = 0.05
"""Rows are evenly spaced if the log of the time between them has a standard deviation below this."""


@dataclass(frozen=True, eq=False)
class Covariates:
    """The columns of a hazard's formula and of its covariates' models, with the start time among them.

    Attributes:
        hazard: The terms of the `formula`, with their knots.
        observed: The columns' values; NaN where one is missing.
        process: The formulas that the user gave for covariates' models.
        typical_gap: The geometric mean of the time from one row's start to the next, if it is uneven.
    """

    followup: FollowUp
    formula: HazardFormula
    hazard: Terms
    observed: Float[np.ndarray, "variable row"]
    process: Mapping[str, Formula]
    typical_gap: float | None

    @classmethod
    def of(cls, followup: FollowUp, text: str, process: Mapping[str, str] = {}) -> Self:
        """Read the columns of these formulas, and refuse missing values that nothing could fill."""
        formula = HazardFormula.parse(text)
        given = {name: Formula.parse(own) for name, own in process.items()}
        clock = [] if followup.start_name is None else [Reference(followup.start_name)]
        formulas = [formula.whole, *given.values(), Formula((("", tuple(clock)),))]
        variables, values = read_covariates(followup, formulas)
        followup = followup.keeping(variable.name for variable in variables)
        follows = ~followup.first[1:]
        spacings = np.diff(followup.start)[follows]
        logs = np.log(spacings)
        typical = float(np.exp(logs.mean())) if len(logs) and logs.std() > _EVEN else None
        terms = Terms.of(formula.terms, variables).placed(values)
        self = cls(followup, formula, terms, values, given, typical)
        for name in set(process) - {v.name for v in variables}:
            raise ValueError(f"There is a process for {name!r}, which is in no formula.")
        for k, variable in enumerate(variables):
            self._check_gaps(k, variable)
        return self

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The columns that the formulas use."""
        return self.hazard.variables

    @cached_property
    def _own_values(self) -> Float[np.ndarray, "variable row"]:
        """The values, with each gap holding the person's last one before it, or else their first."""
        person = self.followup.person
        if not np.isnan(self.observed).any():
            return self.observed
        return (
            pd.DataFrame(self.observed.T)
            .groupby(person)
            .ffill()
            .groupby(person)
            .bfill()
            .to_numpy()
            .T
        )

    @cached_property
    def carried(self) -> Float[np.ndarray, "variable row"]:
        """The values, with each gap holding one of the person's own, or else a middling one."""
        never = np.isnan(self._own_values)
        if not never.any():
            return self._own_values
        middling = np.nanquantile(self.observed, 0.5, axis=1, method="lower", keepdims=True)
        return np.where(never, middling, self._own_values)

    @cached_property
    def pairs(self) -> np.ndarray:
        """How many times each variable was measured again in someone."""
        people = np.sum(~np.isnan(self._own_values) & self.followup.first, axis=1)
        return np.sum(~np.isnan(self.observed), axis=1) - people

    @cached_property
    def _lapses(self) -> Bool[np.ndarray, " variable"]:
        """Whether anyone has a value of each variable on some rows, and none on others."""
        return np.any(np.isnan(self.observed) & ~np.isnan(self._own_values), axis=1)

    @cached_property
    def changes(self) -> Bool[np.ndarray, " variable"]:
        """Whether each variable changes within someone, or has not been seen to stay as it is."""
        moves = np.any(
            (self.carried != np.roll(self.carried, 1, axis=1)) & ~self.followup.first, axis=1
        )
        binary = np.array([len(variable.levels) == 2 for variable in self.variables], bool)
        return moves | (binary & (self.pairs < ENOUGH_PAIRS) & self._lapses)

    @cached_property
    def unknown(self) -> Bool[np.ndarray, "variable row"]:
        """The gaps that are sampled. A variable that never changes has one at most for each person."""
        never = np.isnan(self._own_values) & self.followup.first
        return np.where(self.changes[:, None], np.isnan(self.observed), never)

    @cached_property
    def source(self) -> Int[np.ndarray, "variable row"]:
        """The number of the unknown that each value is, or is a copy of; -1 if it is known."""
        latest = np.cumsum(self.unknown).reshape(self.unknown.shape) - 1
        return np.where(self.unknown | np.isnan(self._own_values), latest, -1)

    @cached_property
    def log_gap(self) -> Float[np.ndarray, " row"]:
        """The log of the time since the row before began, over the typical time; 0 on first rows."""
        start = self.followup.start
        return self.relative_gap(np.where(self.followup.first, 0, start - np.roll(start, 1)))

    def relative_gap(self, time: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
        """The log of times between rows over the typical one, as the Markov models take it."""
        if self.typical_gap is None:
            return np.zeros(len(time))
        return np.log(np.where(time > 0, time / self.typical_gap, 1))

    @cached_property
    def imputing(self) -> tuple[CovariateModel, ...]:
        """The models of the variables with unknowns, in the order in which they are drawn."""
        models = []
        for k in np.flatnonzero(self.unknown.any(axis=1)).tolist():
            if self.unknown[k, self.followup.first].any():
                models.append(self._entry_model(k))
            if self.changes[k]:
                models.append(self._markov(k))
        return tuple(models)

    @cached_property
    def forecasting(self) -> tuple[CovariateModel, ...]:
        """The models of the complete continuous and binary variables that change, for a selection."""
        known = self.changes & ~self.unknown.any(axis=1) & (self.pairs >= ENOUGH_PAIRS)
        return tuple(
            self._markov(k)
            for k, variable in enumerate(self.variables)
            if known[k] and k != self.clock and len(variable.levels) <= 2 and not self._obstacles(k)
        )

    @property
    def clock(self) -> int | None:
        """Where the start time is among the variables."""
        names = [variable.name for variable in self.variables]
        return None if self.followup.start_name is None else names.index(self.followup.start_name)

    def rows_of(self, model: CovariateModel) -> Bool[np.ndarray, " row"]:
        """The rows that a covariate's model explains."""
        return self.followup.first == model.entry

    def scaling(self, model: CovariateModel, values: Float[np.ndarray, "variable row"]) -> Scaling:
        """What standardises a covariate's model on these completed values."""
        rows, own = self.rows_of(model), self.observed[model.index]
        terms = model.terms.placed(values, rows)
        matrix = terms.checked(values, self.followup.locate, rows)
        return model.scaling(matrix[:, rows], own[~np.isnan(own)], terms.bases)

    def design(
        self, model: CovariateModel, scaling: Scaling, values: np.ndarray
    ) -> CovariateDesign:
        """The design of the rows that a covariate's model explains."""
        rows = np.flatnonzero(self.rows_of(model))
        # JAX compiles and keeps each operation for each size, so the sizes are few.
        padded = np.resize(rows, padded_size(values.shape[1]))
        with jax.enable_x64(True):
            now, before = values[:, padded], values[:, padded - 1]
            design = model.design(scaling, now, before, self.log_gap[padded])
        return jax.tree.map(lambda leaf: np.asarray(leaf)[..., : len(rows)], design)

    def _check_gaps(self, k: int, variable: Variable) -> None:
        if self._lapses[k] and not self.pairs[k]:
            raise DataError(
                f"Column {variable.name!r} is empty on some of a person's rows, and nobody had it "
                "measured twice, so nothing shows how it changes. If it stays the same, repeat it on "
                "every row."
            )
        if self.unknown[k, self.followup.first].all():
            raise DataError(
                f"Column {variable.name!r} is empty on everyone's first row, so nothing shows what it "
                "was then. Start the follow-up at its first measurement, or leave it out."
            )
        if self.unknown[k].any() and (terms := self._obstacles(k)):
            raise DataError(
                f"The term {terms[0]!r} cannot be computed where {variable.name!r} is empty, since "
                "its missing values are drawn from a normal model. Make the term a column of its own; "
                f"or, if the numbers stand for levels, write C({variable.name})."
                + cure_for_empty_rows(self.followup.rounds)
            )

    def _floor(self, k: int) -> float | None:
        """What a variable's draws must stay above, if the hazard takes its log, root or reciprocal."""
        if self.variables[k].levels or not self.hazard.formula.using(
            self.variables[k].name, _bounded
        ):
            return None
        return 0.0 if np.nanmin(self.observed[k]) > 0 else -1.0

    def _obstacles(self, k: int) -> list[str]:
        """The terms that could not be computed from a normal model's draws of a variable."""
        variable, formula, own = self.variables[k], self.hazard.formula, self.carried[k]
        if variable.levels:
            return []
        tests = ("Eq", "NotEq", *("Lt", "LtE", "Gt", "GtE") * (len(np.unique(own)) <= _FEW_VALUES))
        found = formula.using(variable.name, lambda call: call.arguments * (call.function in tests))
        if (floor := self._floor(k)) is not None:
            probe = self.carried[:, [0, own.argmin()]]
            probe[k, 0] = floor + 1e-9
            with jax.enable_x64(True):
                finite = np.isfinite(np.asarray(self.hazard(probe))).all(axis=1) & (
                    own.min() > floor
                )
            bounded = formula.using(variable.name, _bounded)
            found += [
                t
                for t, ok in zip(self.hazard.labels, finite, strict=True)
                if t in bounded and not ok
            ]
        return found

    def _markov(self, k: int) -> CovariateModel:
        """The user's model, or one of the row before and of what precedes it on its own row."""
        order = sorted(range(len(self.variables)), key=lambda j: (self.unknown[j].any(), j))
        fixed = [j for j in order if not self.changes[j] or j == self.clock]
        earlier = [j for j in order[: order.index(k)] if j not in fixed]
        name = str(self.variables[k].name)
        if name not in self.process:
            lagged = dict.fromkeys([k, *(j for j in order if j not in fixed)])
            now = [j for j in fixed + earlier if j != self.clock or self._clock_varies()]
            past, present = (self._term(j, 1) for j in lagged), (self._term(j, 0) for j in now)
            formula = Formula((*past, *present))
        else:
            formula = self.process[name]
            allowed = [self.variables[j].name for j in fixed + earlier]
            for reference in formula.references():
                if not reference.lag and reference.name not in allowed:
                    raise ValueError(
                        f"The process of {name!r} uses {reference.name!r} on its own row, where only "
                        f"{allowed} precede it. For the row before, write lag({reference.name})."
                    )
        terms = Terms.of(formula, self.variables, lags=1)
        return CovariateModel(k, terms, self._floor(k), timed=self.typical_gap is not None)

    def _entry_model(self, k: int) -> CovariateModel:
        """A model given the variables that are complete at entry, and the earlier ones that are not.

        For a variable that never changes, the user's formula replaces it.
        """
        complete = ~self.unknown[:, self.followup.first].any(axis=1)
        given = [j for j in range(len(self.variables)) if complete[j] or j < k]
        name, allowed = str(self.variables[k].name), [self.variables[j].name for j in given]
        formula = Formula(tuple(self._term(j, 0) for j in given))
        if name in self.process and not self.changes[k]:
            formula = self.process[name]
            if any(own.lag or own.name not in allowed for own in formula.references()):
                raise ValueError(
                    f"{name!r} never changes, so its process is a model of people's first rows. It "
                    f"may use {allowed}, and no lag."
                )
        return CovariateModel(k, Terms.of(formula, self.variables), self._floor(k), entry=True)

    def _term(self, k: int, lag: int) -> tuple[str, tuple[Expression, ...]]:
        name = self.variables[k].name
        label, reference = f"lag({name})" if lag else str(name), Reference(name, lag)
        if (floor := self._floor(k)) is not None:
            function = "log1p" if floor else "log"
            return f"{function}({label})", (Call(function, (reference,)),)
        return label, (reference,)

    def _clock_varies(self) -> bool:
        """Whether later rows start at really different times. A slope on their jitter would run wild."""
        start, later = self.followup.start, ~self.followup.first
        return bool(start[later].std() > 0.2 * np.median((start - np.roll(start, 1))[later]))


def _bounded(call: Call) -> tuple[Expression, ...]:
    """The arguments that must be positive, or away from 0."""
    power = call.arguments[-1]
    if call.function == "Pow" and not (isinstance(power, float) and power.is_integer()):
        return call.arguments[:1]
    return call.arguments[-1:] * (call.function in ("log", "log1p", "sqrt", "Div"))
