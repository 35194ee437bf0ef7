"""The treatment strategies of a trial, which depend on what has happened to each person so far."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import pandas as pd
from jaxtyping import PRNGKeyArray

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula.simulation.protocol import ALWAYS, Protocol
from jaxcausal.gformula.simulation.regimes import Regime
from jaxcausal.gformula.simulation.rules import Rule
from jaxcausal.tables.cohort.known import held_value
from jaxcausal.tables.conditions import read_condition
from jaxcausal.tables.values.variables import Variable


@dataclass(frozen=True, kw_only=True)
class Strategy(Regime):
    """A regime for a treatment that can be off, from which a condition may excuse a person."""

    unless: str | None = None
    off: Any = None

    def __post_init__(self) -> None:
        for text in self._conditions().values():
            read_condition(text)

    def rule(self, treatment: Variable, waves: pd.Index, key: PRNGKeyArray) -> Rule:
        """Find the waves at which the regime acts. `compare` calls this.

        Args:
            treatment: The variable to intervene on.
            waves: The times of the cohort's waves.
            key: A JAX random key.

        Returns:
            The rule, which holds only those waves.

        Example:
            smoking = next(variable for variable in cohort.variables if variable.name == "smoker")
            jc.StayOn(start=5).rule(smoking, cohort.waves, jax.random.key(0)).active
        """
        self._protocol(treatment)
        return self._window(treatment, waves)

    def _conditions(self) -> dict[str, str]:
        """The conditions that are given, by their fields in a `Protocol`."""
        given = {name: getattr(self, name, None) for name in ("when", "unless")}
        return {name: text for name, text in given.items() if text is not None}

    def _protocol(self, treatment: Variable) -> Protocol:
        """What it demands, but for the numbers of its conditions and nodes."""
        raise NotImplementedError

    def _off(self, treatment: Variable) -> float:
        """The value that means untreated, as a cohort holds it."""
        name, kind = treatment.name, type(self).__name__
        if not treatment.levels and treatment.shape is None:
            raise ValueError(
                f"{kind} needs a treatment that can be off, but {name!r} is modelled as normal or "
                "log-normal, so it is never exactly at any value. Use Threshold, Shift or Set."
            )
        if self.off is None and not treatment.ordered:
            raise ValueError(
                f"{kind} needs off=, the level of {name!r} that means untreated: one of "
                f"{list(treatment.levels)}."
            )
        return 0.0 if self.off is None else held_value(treatment, self.off)


@dataclass(frozen=True, kw_only=True)
class StayOn(Strategy):
    """Once treated, never stop. Nobody is made to start.

    Someone who was treated at the wave before, and would now stop, keeps the treatment that they had.

    Attributes:
        unless: A condition, such as `"toxicity == 1"`. From the first wave at which it holds, the
            person is left to their natural course for good.
        off: The value that means untreated; by default, the treatment's first level, or a dose of 0.
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

    Example:
        adherent = jc.StayOn(unless="toxicity == 1")
    """

    def _protocol(self, treatment: Variable) -> Protocol:
        return Protocol(off=self._off(treatment) - treatment.offset, stays=True)


@dataclass(frozen=True)
class GracePeriod(Strategy):
    """Start treatment within some waves of a condition being first met.

    From that wave on, a person starts when they naturally would. One who has not been treated since
    is made to start at the end of the grace period.

    Attributes:
        waves: The length of the grace period, in the waves at which the treatment is set. With 0, the
            person starts at the wave at which the condition is met.
        when: The condition, such as `"cd4 < 350"`. By default it is met at the regime's first wave.
        before: Until then, treatment is `"withheld"`, as in most trials, or left `"natural"`.
        stay: Whether those who have started must stay on treatment, as under `StayOn`.
        unless: A condition, such as `"toxicity == 1"`. From the first wave at which it holds, the
            person is left to their natural course for good: nothing is forced or withheld.
        value: The treatment that a forced start gives. A binary treatment does not need it.
        off: The value that means untreated; by default, the treatment's first level, or a dose of 0.
        start, stop: The times of the first and last waves at which it acts; by default, all waves.

    Example:
        early = jc.GracePeriod(3, when="cd4 < 500", stay=True, unless="toxicity == 1")
    """

    waves: int
    _: KW_ONLY
    when: str | None = None
    before: Literal["withheld", "natural"] = "withheld"
    stay: bool = False
    value: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("waves", self.waves, least=0)
        if self.before not in ("withheld", "natural"):
            raise ValueError(f'before must be "withheld" or "natural", not {self.before!r}.')
        if not isinstance(self.stay, bool):
            raise TypeError(f"stay must be True or False, not {self.stay!r}.")

    def _protocol(self, treatment: Variable) -> Protocol:
        off = self._off(treatment)
        if self.value is None and len(treatment.levels) != 2:
            raise ValueError(
                f"GracePeriod needs value=, the {treatment.name!r} that is given to someone who has not "
                "started in time."
            )
        on = 1 - off if self.value is None else held_value(treatment, self.value)
        if on == off:
            raise ValueError(f"value={self.value!r} means untreated, so it cannot be a start.")
        return Protocol(
            on=on - treatment.offset,
            off=off - treatment.offset,
            grace=self.waves,
            withholds=self.before == "withheld",
            stays=self.stay,
            when=ALWAYS,
        )
