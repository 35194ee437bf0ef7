"""Interventions on the natural value of treatment."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from jaxcausal.common.arguments import require_number
from jaxcausal.gformula.simulation.history import History
from jaxcausal.gformula.simulation.rules import QUANTILES, Rule, natural_course, quantiles
from jaxcausal.sampling.priors import Uncertain, require_uncertain
from jaxcausal.tables.values.variables import Variable


@dataclass(frozen=True, kw_only=True)
class Regime:
    """A way of setting the treatment: the base class of `Shift`, `Threshold` and the other regimes.

    The natural value is the treatment that a person would take at a wave, given their history under
    the regime so far.

    Attributes:
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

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
        times = waves.to_numpy(float)

        def place(name: str, time: float | None, default: int) -> int:
            if time is None:
                return default
            require_number(name, time)
            found = np.flatnonzero(np.abs(times - time) <= 1e-9 * np.ptp(times))
            if not len(found):
                raise ValueError(f"{name}={time} is not one of the waves {waves.tolist()}.")
            return int(found[0])

        first, last = place("start", self.start, 0), place("stop", self.stop, len(times))
        chosen = [wave for wave in treatment.waves if first <= wave <= last]
        if not chosen:
            raise ValueError(
                f"{self} acts at no wave: {treatment.name!r} is set only at {waves.name} "
                f"{waves[list(treatment.waves)].tolist()}. (A treatment that never changes within a "
                "person is set once.)"
            )
        return natural_course(len(times))._replace(active=np.isin(np.arange(len(times)), chosen))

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
    """Give everyone the same treatment.

    Attributes:
        value: A number, or one of a discrete treatment's levels.
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

    Example:
        fixed = jc.Set(130, start=5)
    """

    value: Any

    def __post_init__(self) -> None:
        if not isinstance(self.value, str) and np.ndim(self.value):
            raise ValueError(
                f"Set takes one value for all its waves, not {self.value!r}. For a plan by wave, use "
                "jc.Custom(lambda natural, history: plan[history.time]), with a dict of the values "
                "by time."
            )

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
        value = self.value
        if not treatment.levels:
            require_number(f"The value of {treatment.name!r}", value)
        elif value in treatment.levels:
            value = treatment.levels.index(value)
        else:
            raise ValueError(
                f"{value!r} is not among the levels of {treatment.name!r}: {list(treatment.levels)}."
            )
        amounts = np.full(QUANTILES, float(value))
        return self._window(treatment, waves)._replace(factor=0.0, amounts=amounts)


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
