"""What every fitted g-computation answers: its summary, and the effects of regimes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.gformula.comparison import Comparison
from jaxcausal.gformula.correction.choice import Choice
from jaxcausal.gformula.inference.misfit import Miss, warn_of
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.results.cross_check import CrossCheck
from jaxcausal.gformula.results.dose_response import DoseResponse, read_grid
from jaxcausal.gformula.results.effects import Effects, check_effects
from jaxcausal.gformula.simulation.estimands import Strata
from jaxcausal.gformula.simulation.interventions import NATURAL, Regimes
from jaxcausal.gformula.simulation.program import Competing
from jaxcausal.gformula.simulation.regimes import Regime
from jaxcausal.results.origin import describe, recorded
from jaxcausal.results.result import Result
from jaxcausal.results.summary import summarise
from jaxcausal.sampling.priors import Uncertain
from jaxcausal.sampling.seeds import Seed, as_key
from jaxcausal.tables.errors import show_times
from jaxcausal.tables.values.plausibility import Accept

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class FittedModels(Result):
    """The conditional models of one cohort, or of several imputations of it, whose chains are pooled."""

    @property
    @abstractmethod
    def _posteriors(self) -> tuple[CohortPosterior, ...]:
        """One for each imputation."""

    @property
    @abstractmethod
    def _miss(self) -> Miss | None:
        """Where the models most plainly miss a treatment's distribution, if they do."""

    @property
    def _means(self) -> Float[np.ndarray, "chain draw equation"]:
        return np.concatenate([posterior.means for posterior in self._posteriors])

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise each model's mean fitted value.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per model, with the columns `mean`, `sd`, `lower`, `upper`, `mcse`, `ess` and
            `r_hat`.

        Example:
            print(fit.summary())
        """
        labels = pd.Index(self._posteriors[0].labels, name="parameter")
        return summarise(self._means, prob).set_axis(labels)

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot each model's mean fitted value beside the mean that was observed.

        With several imputations, the observed mean is that of the first.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            fit.plot()
        """
        from jaxcausal.gformula.results.plots import plot_fit

        return plot_fit(self._posteriors[0], self.summary(prob=prob), prob)

    @recorded
    def compare(
        self,
        regimes: Regimes,
        *,
        seed: Seed,
        reference: str = NATURAL,
        estimator: Choice = "auto",
        competing: Competing = "kept",
        strata: Strata | None = None,
        by: Hashable | pd.Series | None = None,
        population: Any = None,
        accept: Accept = None,
        dropout_shift: Uncertain | None = None,
        people: int | None = None,
        progress: bool = True,
    ) -> Effects:
        """Simulate the natural course and each regime, and contrast them at every wave.

        Args:
            regimes: A regime under each name; with several treatments, a dict of them by treatment.
            seed: An integer or a JAX key.
            reference: The name of the regime that the others are contrasted with.
            estimator: The `"plug-in"` simulates from the fitted models. The `"corrected"` one adds their
                weighted errors, and is doubly robust. `"auto"` corrects a study of up to four waves,
                wherever its weights exist and are stable. The summary says which each row is.
            competing: With the competing event `"kept"`, effects are total effects. With it
                `"removed"`, as if nobody could have it, they are direct effects.
            strata: The assumptions that identify the SAIE. Without them it is not reported.
            by: A baseline column, or a Series of its ranges indexed by id, for effects by group too.
            population: Other people to simulate: a row each, with the baseline columns and the
                first wave's covariates and (first) treatment. They count equally.
            accept: As for `Cohort`, the values in `population` that are real although they look like
                codes for unknown.
            dropout_shift: Added to the outcome wherever a pseudo-person's would be missing: at each
                wave that they do not attend, or attend without it. A distribution is drawn once
                per posterior draw and wave.
            people: Pseudo-persons per draw. By default, enough that simulation adds under 5% to the
                posterior variance of every contrast, up to 32,768.
            progress: Whether to show a progress bar.

        Returns:
            The posterior of every estimand, for each regime, wave and group.

        Example:
            regimes = {"cap": cap, "lower": lower}
            effects = fit.compare(regimes, strata=strata, by="age", seed=1)
        """
        comparison = Comparison(
            self._posteriors,
            regimes,
            as_key(seed),
            reference,
            competing,
            by,
            people,
            progress,
            strata=strata,
            population=population,
            accept=accept,
            dropout_shift=dropout_shift,
        )
        effects = comparison.effects(estimator)
        warn_of(self._miss)
        return check_effects(effects)

    @recorded
    def cross_check(
        self,
        regimes: Regimes,
        *,
        seed: Seed,
        reference: str = NATURAL,
        competing: Competing = "kept",
        by: Hashable | pd.Series | None = None,
        people: int | None = None,
        progress: bool = True,
    ) -> CrossCheck:
        """Set the plug-in, the inverse-probability-weighted and the corrected estimates side by side.

        They rest on different models, so a disagreement says that one of those is wrong. The correction
        reaches 12 waves past time zero, and the other two reach every wave.

        Args:
            regimes: A regime under each name. Each needs weights: it acts on a discrete treatment, or
                shifts or scales a continuous one.
            seed: An integer or a JAX key.
            reference, competing, by, people: As for `compare`.
            progress: Whether to show a progress bar.

        Returns:
            Every estimand by each estimator, with the weights' effective size by wave, the overlap of
            the propensity scores, and the balance of the covariates.

        Example:
            fit.cross_check({"lower": jc.Shift(-5)}, seed=1).plot()
        """
        comparison = Comparison(
            self._posteriors, regimes, as_key(seed), reference, competing, by, people, progress
        )
        return comparison.cross_check()

    @recorded
    def dose_response(
        self,
        regime: Callable[[Any], Regime | Mapping[Hashable, Regime]],
        doses: Iterable[float],
        *,
        seed: Seed,
        reference: float | Regime | Mapping[Hashable, Regime] | None = None,
        estimator: Choice = "plug-in",
        competing: Competing = "kept",
        by: Hashable | pd.Series | None = None,
        population: Any = None,
        accept: Accept = None,
        people: int | None = None,
        progress: bool = True,
    ) -> DoseResponse:
        """Compare one kind of regime over a grid of amounts or thresholds.

        Every dose is given to the same pseudo-persons, so simulation does not roughen the curve.

        Args:
            regime: A function from a dose to its regime, such as `jc.Shift`, `jc.Set` or
                `lambda limit: jc.Threshold(upper=limit)`. Its argument's name labels the plot.
            doses: From 2 to 50 different numbers.
            seed: An integer or a JAX key.
            reference: What the doses are contrasted with: one of them, another regime, or by default
                the natural course.
            estimator: As for `compare`. By default it is the plug-in, so that one estimator draws the
                whole curve.
            competing, by, population, accept, people: As for `compare`.
            progress: Whether to show a progress bar.

        Returns:
            The posterior of every estimand, for each dose, wave and group.

        Example:
            curve = fit.dose_response(lambda limit: jc.Threshold(upper=limit), [140, 150, 160], seed=1)
        """
        label, names = read_grid(regime, doses)
        regimes = {name: regime(dose) for dose, name in names.items()}
        described, base = tuple(map(describe, regimes.values())), NATURAL
        if isinstance(reference, Regime | Mapping):
            base = "reference"
            regimes[base] = reference
        elif reference is not None:
            if reference not in names:
                raise ValueError(
                    f"reference must be a regime or one of the doses {show_times(names)}, not {reference!r}."
                )
            base = names[reference]
        effects = self.compare(
            regimes,
            seed=seed,
            reference=base,
            estimator=estimator,
            competing=competing,
            by=by,
            population=population,
            accept=accept,
            people=people,
            progress=progress,
        )
        return DoseResponse(tuple(names), label, described, effects)
