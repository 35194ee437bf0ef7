"""Which values a numeric variable can take, and how they are spread."""

from dataclasses import dataclass
from math import inf

MOST_NUMBERS = 32
MOST_MASSES = 2


@dataclass(frozen=True)
class Shape:
    """What a cohort's data say of a numeric variable. All values are less the variable's offset.

    Attributes:
        numbers: The only values that it takes, if they are few.
        origin, step: If the step is above 0, it takes only the origin plus whole steps.
        low, high: Its bounds.
        masses: Values that far more people have than their neighbours.
        unchanged: Whether it often stays exactly as it was at the wave before.
        normal: Whether, given the history, it looks normal with a constant spread.
        edge, reach: If the reach is above 0 it is skewed, and as a predictor it also enters as
            log(1 + |value − edge| / reach).
    """

    numbers: tuple[float, ...] = ()
    origin: float = 0.0
    step: float = 0.0
    low: float = -inf
    high: float = inf
    masses: tuple[float, ...] = ()
    unchanged: bool = False
    normal: bool = False
    edge: float = 0.0
    reach: float = 0.0

    @property
    def discrete(self) -> bool:
        """Whether there are gaps between the values that it can take."""
        return bool(self.numbers) or self.step > 0

    def describe(self, offset: float) -> str:
        """Its model, in a few words."""
        digits = 12 if offset else 6
        words = ["normal" if self.normal else "learned shape"]
        if self.step:
            words.append("whole" if self.step == 1 else f"steps of {self.step:.6g}")
        if not self.numbers:
            words += [f"from {offset + self.low:.{digits}g}"] * (self.low > -inf)
            words += [f"up to {offset + self.high:.{digits}g}"] * (self.high < inf)
        words += [f"mass at {offset + mass:.{digits}g}" for mass in self.masses]
        return ", ".join(words + ["often unchanged"] * self.unchanged)
