"""A follow-up's covariates: which change, which have gaps, and the Markov model of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcausal.survival.process import Markov, Scaling
from jaxcausal.tables.errors import DataError, refuse
from jaxcausal.tables.followup import FollowUp
from jaxcausal.tables.formula import Call, Expression, Formula, Reference
from jaxcausal.tables.terms import Terms, read_covariates
from jaxcausal.tables.variables import Variable

ENOUGH_PAIRS = 20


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
        self = cls(followup, Terms.of(formula, variables), values, process)
        for name in set(process) - {v.name for v in variables}:
            raise ValueError(f"There is a process for {name!r}, which is in no formula.")
        for k, variable in enumerate(variables):
            self._check_gaps(k, variable)
        return self

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The columns."""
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
            for k, variable in enumerate(self.variables)
            if known[k] and len(variable.levels) <= 2 and k != self.clock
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
        with jax.enable_x64(True):
            parts = model.design(scaling, values, np.roll(values, 1, axis=1))
        centred, response = (np.where(self.followup.first, 0, part) for part in parts)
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
        if gaps.any() and len(variable.levels) > 2 and self.changes[k]:
            raise DataError(
                f"The term {variable.name!r} has gaps and {len(variable.levels)} levels, but only "
                "continuous and binary covariates can be imputed. Recode it as one of those."
            )

    def _logged(self, k: int) -> bool:
        """Whether the hazard takes a positive variable's log or root, so its draws must stay positive."""
        variable = self.variables[k]
        calls = [Call(function, (Reference(str(variable.name)),)) for function in ("log", "sqrt")]
        used = any(self.hazard.formula.contains(call) for call in calls)
        return used and not variable.levels and bool(np.nanmin(self.observed[k]) > 0)

    def _markov(self, k: int) -> Markov:
        """The user's model, or one of the row before and of what precedes it on its own row."""
        order = sorted(range(len(self.variables)), key=lambda j: (self.unknown[j].any(), j))
        fixed = [j for j in order if not self.changes[j] or j == self.clock]
        earlier = [j for j in order[: order.index(k)] if j not in fixed]
        name = str(self.variables[k].name)
        if name not in self.process:
            lagged = dict.fromkeys([k, *(j for j in order if j not in fixed)])
            terms = [self._term(j, 1) for j in lagged] + [self._term(j, 0) for j in fixed + earlier]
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
        return Markov(k, Terms.of(formula, self.variables, lags=1), self._logged(k))

    def _term(self, k: int, lag: int) -> tuple[str, tuple[Expression, ...]]:
        name = self.variables[k].name
        label, reference = f"lag({name})" if lag else str(name), Reference(name, lag)
        if self._logged(k):
            return f"log({label})", (Call("log", (reference,)),)
        return label, (reference,)
