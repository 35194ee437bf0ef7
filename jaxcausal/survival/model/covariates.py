"""A follow-up's covariates: which change, which have gaps, and the Markov model of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcausal.runtime.arrays import padded_size
from jaxcausal.survival.model.process import Markov, Scaling
from jaxcausal.tables.errors import DataError, refuse
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.followup.terms import Terms, read_covariates
from jaxcausal.tables.formula import Call, Expression, Formula, Reference
from jaxcausal.tables.values.variables import Variable

ENOUGH_PAIRS = 20
_FEW_VALUES = 10


@dataclass(frozen=True, eq=False)
class Covariates:
    """The columns of a hazard's formula and of its Markov models, with the start time among them.

    Attributes:
        observed: Their values; NaN where there is a gap.
        process: The formulas that the user gave for Markov models.
    """

    followup: FollowUp
    hazard: Terms
    observed: Float[np.ndarray, "variable row"]
    process: Mapping[str, Formula]

    @classmethod
    def of(cls, followup: FollowUp, formula: Formula, process: Mapping[str, Formula]) -> Self:
        """Read the columns, and refuse gaps that nothing could fill."""
        clock = [] if followup.start_name is None else [Reference(followup.start_name)]
        formulas = [formula, *process.values(), Formula((("", tuple(clock)),))]
        variables, values = read_covariates(followup, formulas)
        followup = followup.keeping(variable.name for variable in variables)
        self = cls(followup, Terms.of(formula, variables), values, process)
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
    def carried(self) -> Float[np.ndarray, "variable row"]:
        """The values, with each gap holding the last one observed."""
        return pd.DataFrame(self.observed.T).ffill().to_numpy().T

    @cached_property
    def pairs(self) -> np.ndarray:
        """How many times each variable was measured again."""
        return np.sum(~np.isnan(self.observed) & ~self.followup.first, axis=1)

    @cached_property
    def changes(self) -> Bool[np.ndarray, " variable"]:
        """Whether each variable changes within someone, or has not been seen to stay as it is."""
        moves = np.any(
            (self.carried != np.roll(self.carried, 1, axis=1)) & ~self.followup.first, axis=1
        )
        binary = np.array([len(variable.levels) == 2 for variable in self.variables], bool)
        return moves | (binary & (self.pairs < ENOUGH_PAIRS) & np.isnan(self.observed).any(axis=1))

    @cached_property
    def unknown(self) -> Bool[np.ndarray, "variable row"]:
        """The gaps that are sampled. A variable that never changes is carried forward instead."""
        return np.isnan(self.observed) & self.changes[:, None]

    @cached_property
    def imputing(self) -> tuple[Markov, ...]:
        """The models of the variables with unknowns, in the order in which they are drawn."""
        return tuple(self._markov(k) for k in np.flatnonzero(self.unknown.any(axis=1)).tolist())

    @cached_property
    def forecasting(self) -> tuple[Markov, ...]:
        """The models of the complete variables that change. Only a selection needs them."""
        known = self.changes & ~self.unknown.any(axis=1) & (self.pairs >= ENOUGH_PAIRS)
        return tuple(
            self._markov(k)
            for k in range(len(self.variables))
            if known[k] and k != self.clock and not self._obstacles(k)
        )

    @property
    def clock(self) -> int | None:
        """Where the start time is among the variables."""
        names = [variable.name for variable in self.variables]
        return None if self.followup.start_name is None else names.index(self.followup.start_name)

    def scaling(self, model: Markov, values: Float[np.ndarray, "variable row"]) -> Scaling:
        """What standardises a Markov model on these completed values."""
        later, own = ~self.followup.first, self.observed[model.index]
        terms = model.terms.checked(values, self.followup.locate, later)
        return model.scaling(terms[:, later], own[~np.isnan(own)])

    def design(self, model: Markov, scaling: Scaling, values: np.ndarray) -> tuple[Any, Any]:
        """A Markov model's centred terms and response, which are 0 on first rows."""
        # JAX compiles and keeps each operation for each size, so the sizes are few.
        count = values.shape[1]
        rows = np.resize(np.arange(count), padded_size(count))
        with jax.enable_x64(True):
            parts = model.design(scaling, values[:, rows], values[:, rows - 1])
        centred, response = (
            np.where(self.followup.first, 0, np.asarray(part)[..., :count]) for part in parts
        )
        return centred, response

    def _check_gaps(self, k: int, variable: Variable) -> None:
        gaps = np.isnan(self.observed[k])
        count = np.sum(gaps & self.followup.first)
        refuse(
            gaps & self.followup.first,
            variable.name,
            self.followup.locate,
            lambda _: (
                f"the value is empty on the first row of {count} people, and only later rows can be "
                "imputed. Fill those in, or drop the people."
            ),
        )
        if gaps.any() and not self.pairs[k]:
            raise DataError(
                f"Column {variable.name!r} is empty on later rows, and nobody had it measured twice, "
                "so nothing shows how it changes. If it stays the same, repeat it on every row."
            )
        if gaps.any() and self.changes[k] and (terms := self._obstacles(k)):
            raise DataError(
                f"The term {terms[0]!r} cannot be computed where {variable.name!r} is empty, since "
                "its gaps are drawn from a normal or logistic model. Make the term a column of its "
                "own, continuous or of two levels."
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
            return [str(variable.name)] * (len(variable.levels) > 2)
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

    def _markov(self, k: int) -> Markov:
        """The user's model, or one of the row before and of what precedes it on its own row."""
        order = sorted(range(len(self.variables)), key=lambda j: (self.unknown[j].any(), j))
        fixed = [j for j in order if not self.changes[j] or j == self.clock]
        earlier = [j for j in order[: order.index(k)] if j not in fixed]
        name = str(self.variables[k].name)
        if name not in self.process:
            lagged = dict.fromkeys([k, *(j for j in order if j not in fixed)])
            now = [j for j in fixed + earlier if j != self.clock or self._clock_varies()]
            terms = [self._term(j, 1) for j in lagged] + [self._term(j, 0) for j in now]
            formula = Formula(tuple(terms))
        else:
            formula = self.process[name]
            allowed = [self.variables[j].name for j in fixed + earlier]
            for reference in formula.references():
                if not reference.lag and reference.name not in allowed:
                    raise ValueError(
                        f"The process of {name!r} uses {reference.name!r} on its own row, where only "
                        f"{allowed} precede it. For the row before, write lag({reference.name})."
                    )
        return Markov(k, Terms.of(formula, self.variables, lags=1), self._floor(k))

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
