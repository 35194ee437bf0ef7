"""What a cohort is of, without anyone's data."""

from collections.abc import Hashable

import pandas as pd

from jaxcausal.tables.values.variables import Variable


class Outline:
    """A cohort's time points, its variables in causal order, and what ends a person's follow-up.

    Attributes:
        waves: The times of the visits, and then of any later time points that have no visit.
        variables: The baseline columns, the covariates and treatments, and the outcome.
        mortal: Whether deaths or events are recorded.
        event: The column of a first event that need not be fatal, or None if there is none.
        origin: The position of time zero among the waves. Any before it supply history only.
        timeless: Whether the table has no time column. Its one visit is then at time 0.
    """

    def __init__(
        self,
        waves: pd.Index,
        variables: tuple[Variable, ...],
        mortal: bool,
        event: Hashable | None,
        origin: int = 0,
        timeless: bool = False,
    ) -> None:
        self.waves, self.variables, self.mortal, self.event = waves, variables, mortal, event
        self.origin, self.timeless = origin, timeless

    @property
    def effect(self) -> str:
        """What the estimands call a difference in the outcome's mean."""
        return "average_effect" if self.timeless else "pcie"

    @property
    def times(self) -> pd.Index:
        """The time points of follow-up, from time zero on."""
        return self.waves[self.origin :]

    @property
    def risk_names(self) -> tuple[str, str]:
        """What a check calls the risk of the event of interest, and that of the competing cause."""
        if self.event is None:
            return "risk of the cause of interest", "risk of the competing cause"
        return f"risk of {self.event}", f"risk of death before {self.event}"

    @property
    def treatments(self) -> tuple[Variable, ...]:
        """The variables that regimes act on."""
        return tuple(variable for variable in self.variables if variable.role == "treatment")

    @property
    def outcome(self) -> Variable | None:
        """The variable whose mean is estimated, unless death or an event is the only outcome."""
        return self.variables[-1] if self.variables[-1].role == "outcome" else None
