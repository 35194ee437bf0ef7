"""Interventions on the natural value of treatment."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from jaxcausal.common.arguments import require_number
from jaxcausal.gformula.simulation.history import History
from jaxcausal.gformula.simulation.rules import QUANTILES, Rule, natural_course, quantiles
from jaxcausal.sampling.priors import Uncertain, require_uncertain
from jaxcausal.tables.cohort.known import held_value
from jaxcausal.tables.cohort.lead_in import find_wave
from jaxcausal.tables.errors import show, show_times
from jaxcausal.tables.values.variables import Variable


@dataclass(frozen=True, kw_only=True)
class Regime:
    """A way of setting the treatment: the base class of `Shift`, `Threshold` and the other regimes.

    The natural value is the treatment that a person would take at a wave, given their history under
    the regime so far.

    Attributes:
        start, stop: The times of the first and last waves at which it acts; by default, all waves
            from the cohort's time zero on.

    Example:
        regime = jc.Threshold(upper=140, start=5, stop=10)
        print(isinstance(regime, jc.gformula.Regime))
    """

    start: float | None = None
    stop: float | None = None

    def rule(self, treatment: Variable, waves: pd.Index, key: PRNGKeyArray) -> Rule:
        """Turn the regime into the arrays that the simulation takes. `compare` calls this.

        Args:
            treatment: The variable to intervene on.
            waves: The times of the cohort's waves.
            key: A JAX random key, for a regime whose amount is a distribution.

        Returns:
            The rule: at which waves it is `active`, and what it does to a natural value.

        Example:
            sbp = cohort.outline.treatments[0]
            print(regime.rule(sbp, cohort.waves, jax.random.key(0)).active)
        """
        raise NotImplementedError

    def _window(self, treatment: Variable, waves: pd.Index) -> Rule:
        """A rule that is active at the regime's waves, and as yet changes nothing."""
        first = 0 if self.start is None else find_wave("start", self.start, waves)
        last = len(waves) if self.stop is None else find_wave("stop", self.stop, waves)
        chosen = [wave for wave in treatment.waves if first <= wave <= last]
        if not chosen:
            raise ValueError(
                f"{self} acts at no wave: {treatment.name!r} is set only at {waves.name} "
                f"{show_times(waves[list(treatment.waves)])}. (A treatment that never changes within a "
                "person is set once.)"
            )
        return natural_course(len(waves))._replace(active=np.isin(np.arange(len(waves)), chosen))

    def _require_continuous(self, treatment: Variable) -> None:
        if treatment.levels:
            others = "Set or OddsShift" if len(treatment.levels) == 2 else "Set or Custom"
            kinds = ", or declare it continuous in kinds=" * treatment.numeric
            raise ValueError(
                f"{type(self).__name__} needs a continuous treatment, but {treatment.name!r} has the "
                f"levels {list(treatment.levels)}. Use {others}{kinds}."
            )


def _bounds(names: tuple[str, str], low: float | None, high: float | None) -> tuple[float, float]:
    for name, value in zip(names, (low, high), strict=True):
        if value is not None:
            require_number(name, value)
    bounds = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    if bounds[0] >= bounds[1]:
        raise ValueError(f"{names[0]}={low} must be less than {names[1]}={high}.")
    return bounds


@dataclass(frozen=True)
class Shift(Regime):
    """Add `amount` to the natural value; a negative amount lowers it.

    Attributes:
        amount: A number or a NumPyro distribution.
        above, below: Shift only natural values strictly above, or strictly below, these. The result
            is not floored at them.
        per: Draw the amount for each `"person"` and wave, or once per posterior `"draw"` and wave.
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

    Example:
        lower = jc.Shift(jc.Triangular(-20, -10, 0), above=140, start=5)
    """

    amount: Uncertain
    _: KW_ONLY
    above: float | None = None
    below: float | None = None
    per: Literal["person", "draw"] = "person"

    def __post_init__(self) -> None:
        require_uncertain("amount", self.amount)
        _bounds(("above", "below"), self.above, self.below)
        if self.per not in ("person", "draw"):
            raise ValueError(f'per must be "person" or "draw", not {self.per!r}.')

    def rule(self, treatment: Variable, waves: pd.Index, key: PRNGKeyArray) -> Rule:
        """Turn the regime into the arrays that the simulation takes. `compare` calls this.

        Args:
            treatment: The variable to intervene on.
            waves: The times of the cohort's waves.
            key: A JAX random key.

        Returns:
            The rule, which holds the eligible natural values and the quantiles of the amount.

        Example:
            lower.rule(sbp, cohort.waves, jax.random.key(0)).amounts
        """
        self._require_continuous(treatment)
        above, below = _bounds(("above", "below"), self.above, self.below)
        return self._window(treatment, waves)._replace(
            amounts=quantiles(self.amount, key),
            per_draw=self.per == "draw",
            above=above,
            below=below,
        )


@dataclass(frozen=True, kw_only=True)
class Threshold(Regime):
    """Bring a natural value above `upper` down to it, and one below `lower` up to it.

    Attributes:
        lower, upper: The limits. Either may be left out.
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

    Example:
        cap = jc.Threshold(upper=140)
    """

    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        if self.lower is None and self.upper is None:
            raise ValueError("Threshold needs lower=, upper= or both.")
        _bounds(("lower", "upper"), self.lower, self.upper)

    def rule(self, treatment: Variable, waves: pd.Index, key: PRNGKeyArray) -> Rule:
        """Turn the regime into the arrays that the simulation takes. `compare` calls this.

        Args:
            treatment: The variable to intervene on.
            waves: The times of the cohort's waves.
            key: A JAX random key.

        Returns:
            The rule, which holds the limits.

        Example:
            cap.rule(sbp, cohort.waves, jax.random.key(0)).upper
        """
        self._require_continuous(treatment)
        lower, upper = _bounds(("lower", "upper"), self.lower, self.upper)
        return self._window(treatment, waves)._replace(lower=lower, upper=upper)


@dataclass(frozen=True)
class Set(Regime):
    """Give everyone the same treatment, or the same plan of treatments.

    Attributes:
        value: A number, or one of a discrete treatment's levels. Or a plan: a list with a value for
            each wave at which the regime acts, or a dict of them by time. At a wave that has None, or
            that the dict leaves out, the treatment is the natural one.
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

    Example:
        fixed = jc.Set(130, start=5)
        stepped = jc.Set([150, 140, 130, 130])
    """

    value: Any

    def __post_init__(self) -> None:
        if isinstance(self.value, Mapping | pd.Series):
            object.__setattr__(self, "value", MappingProxyType(dict(self.value.items())))
        elif (dimensions := np.ndim(self.value)) == 1:
            object.__setattr__(self, "value", tuple(np.array(self.value, object).tolist()))
        elif dimensions:
            raise ValueError(f"A plan must be a flat list of values, not {self.value!r}.")

    def rule(self, treatment: Variable, waves: pd.Index, key: PRNGKeyArray) -> Rule:
        """Turn the regime into the arrays that the simulation takes. `compare` calls this.

        Args:
            treatment: The variable to intervene on.
            waves: The times of the cohort's waves.
            key: A JAX random key.

        Returns:
            The rule, which holds the value, as a position among the levels if there are any.

        Example:
            fixed.rule(sbp, cohort.waves, jax.random.key(0)).amounts[0]
        """
        rule = self._window(treatment, waves)._replace(factor=0.0)
        if not isinstance(self.value, Mapping | tuple):
            return rule._replace(amounts=np.full(QUANTILES, held_value(treatment, self.value)))
        plan = np.full(len(waves), np.nan)
        for wave, value in self._by_wave(treatment, waves, np.flatnonzero(rule.active)).items():
            plan[wave] = np.nan if value is None else held_value(treatment, value)
        if np.isnan(plan).all():
            raise ValueError("The plan has no value, so it acts at no wave.")
        return rule._replace(active=~np.isnan(plan), plan=np.nan_to_num(plan))

    def _by_wave(self, treatment: Variable, waves: pd.Index, window: np.ndarray) -> dict[int, Any]:
        """A plan's values, by the positions of their waves, which must be in the regime's window."""
        where = f"{treatment.name!r} can be set at {waves.name} {show_times(waves[window])}"
        if isinstance(self.value, tuple):
            if len(self.value) != len(window):
                raise ValueError(
                    f"The plan has {len(self.value)} values, but {where}. Give all {len(window)}, with "
                    "None for the natural value; or give a dict by time; or choose start= and stop=."
                )
            return dict(zip(window.tolist(), self.value, strict=True))
        plan = {find_wave("The plan's time", time, waves): own for time, own in self.value.items()}
        if strays := sorted(set(plan) - set(window.tolist())):
            raise ValueError(f"The plan has a value at {show(waves[strays[0]])}, but {where}.")
        return plan


@dataclass(frozen=True)
class Scale(Regime):
    """Multiply the natural value by a factor.

    Attributes:
        factor: The multiplier.
        above, below: Scale only natural values strictly above, or strictly below, these.
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

    Example:
        tenth_lower = jc.Scale(0.9, above=140)
    """

    factor: float
    _: KW_ONLY
    above: float | None = None
    below: float | None = None

    def __post_init__(self) -> None:
        require_number("factor", self.factor)
        _bounds(("above", "below"), self.above, self.below)

    def rule(self, treatment: Variable, waves: pd.Index, key: PRNGKeyArray) -> Rule:
        """Turn the regime into the arrays that the simulation takes. `compare` calls this.

        Args:
            treatment: The variable to intervene on.
            waves: The times of the cohort's waves.
            key: A JAX random key.

        Returns:
            The rule, which holds the factor and the eligible natural values.

        Example:
            tenth_lower.rule(sbp, cohort.waves, jax.random.key(0)).factor
        """
        self._require_continuous(treatment)
        above, below = _bounds(("above", "below"), self.above, self.below)
        return self._window(treatment, waves)._replace(
            factor=float(self.factor), above=above, below=below
        )


@dataclass(frozen=True)
class OddsShift(Regime):
    """Multiply each person's odds of a binary treatment's second level by `ratio`.

    Attributes:
        ratio: The odds ratio, above 0.
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

    Example:
        halved_odds = jc.OddsShift(0.5)
    """

    ratio: float

    def __post_init__(self) -> None:
        require_number("ratio", self.ratio)
        if self.ratio <= 0:
            raise ValueError(f"ratio must be above 0, not {self.ratio}.")

    def rule(self, treatment: Variable, waves: pd.Index, key: PRNGKeyArray) -> Rule:
        """Turn the regime into the arrays that the simulation takes. `compare` calls this.

        Args:
            treatment: The variable to intervene on.
            waves: The times of the cohort's waves.
            key: A JAX random key.

        Returns:
            The rule, which holds the odds ratio.

        Example:
            smoking = next(variable for variable in cohort.variables if variable.name == "smoker")
            halved_odds.rule(smoking, cohort.waves, jax.random.key(0)).odds
        """
        if len(treatment.levels) != 2:
            raise ValueError(f"OddsShift needs a binary treatment, and {treatment.name!r} is not.")
        return self._window(treatment, waves)._replace(odds=float(self.ratio))


@dataclass(frozen=True)
class Custom(Regime):
    """Set the treatment by a function of your own.

    Attributes:
        function: Takes the natural value and the `History`, and returns the treatment given. It may
            be any JAX function of arrays over pseudo-persons.
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

    Example:
        by_age = jc.Custom(lambda sbp, history: jnp.where(history["age"] > 60, sbp - 10, sbp))
    """

    function: Callable[[Array, History], Array]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Custom needs a function, not {self.function!r}.")

    def rule(self, treatment: Variable, waves: pd.Index, key: PRNGKeyArray) -> Rule:
        """Turn the regime into the arrays that the simulation takes. `compare` calls this.

        Args:
            treatment: The variable to intervene on.
            waves: The times of the cohort's waves.
            key: A JAX random key.

        Returns:
            The rule, which holds only the waves at which the function acts.

        Example:
            by_age.rule(sbp, cohort.waves, jax.random.key(0)).active
        """
        return self._window(treatment, waves)
