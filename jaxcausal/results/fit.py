"""What every fit has: chains that run until they agree, and that can be extended."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from jaxcausal.common.arguments import require_count
from jaxcausal.results.origin import recorded
from jaxcausal.results.result import Result
from jaxcausal.results.summary import is_precise
from jaxcausal.sampling.continuation import Sampled


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """A posterior that Markov chains sampled.

    Attributes:
        sampled: The state of those chains. A fit from a file has none.

    Example:
        longer = hazard_fit.extend(100)
    """

    sampled: Sampled[Any] | None = field(default=None, kw_only=True)

    @recorded
    def extend(self, draws: int | None = None, *, progress: bool = True) -> Self:
        """Run the chains on from where they stopped. This fit stays as it is.

        Args:
            draws: How many to add to each chain; by default, as many as it has.
            progress: Whether to show a progress bar.

        Returns:
            The fit that so many more draws would have given from the start.

        Example:
            print(hazard_fit.extend(100).summary())
        """
        if self.sampled is None:
            raise ValueError(
                "This fit came from a file, which holds the draws but not the state of the chains. Fit "
                "again. With checkpoint=, running the same call again gives a fit that can be extended."
            )
        draws = self.sampled.run.schedule.draws if draws is None else draws
        require_count("draws", draws)
        self._require_unchanged()
        return finish(self.sampled.extended(draws, progress=progress), automatic=False)

    def diagnostics(self) -> pd.DataFrame:
        """Summarise the quantities that decide when sampling stops, and whether the fit warns.

        Returns:
            The rows of the fit's `summary`. Some models add more.

        Example:
            print(hazard_fit.diagnostics()[["ess", "r_hat"]].agg(["min", "max"]))
        """
        return self.summary()

    @abstractmethod
    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the posterior.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row for each quantity.

        Example:
            print(hazard_fit.summary(prob=0.9))
        """

    @property
    def _most_doublings(self) -> int:
        """How often the chains may double before sampling gives up."""
        return 3

    def _require_unchanged(self) -> None:
        """Refuse to go on if the model has changed since. Only a user's own code can."""
        return

    @abstractmethod
    def _warn(self) -> None:
        """Warn of chains that are too short, and of anything else that the draws show."""


def finish[F: Fit](sampled: Sampled[F], *, automatic: bool) -> F:
    """The fit, after its warnings. If `automatic`, the chains first double until they are precise."""
    fit = sampled.read()
    most = fit._most_doublings * automatic
    for number in range(1, 1 + most):
        if is_precise(summary := fit.diagnostics()):
            break
        worst = f"R-hat {summary['r_hat'].max():.2f}, ESS {summary['ess'].min():.0f}"
        sampled = sampled.doubled(f"Doubling the chains, {number} of at most {most} ({worst})")
        fit = sampled.read()
    object.__setattr__(fit, "sampled", sampled)
    fit._warn()
    return fit
