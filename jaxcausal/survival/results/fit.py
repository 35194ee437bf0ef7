"""A fitted Weibull hazard, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.results.idata import data_tree
from jaxcausal.results.origin import recorded
from jaxcausal.results.profile import Profile
from jaxcausal.results.result import Result
from jaxcausal.results.summary import summarise, summarise_exp
from jaxcausal.sampling.seeds import Seed, as_key
from jaxcausal.survival.inference.pointwise import events_by_time, log_likelihood
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.results import curves
from jaxcausal.survival.results.imputed import ImputedCovariates
from jaxcausal.survival.subcohort.forecast import Process
from jaxcausal.survival.subcohort.select import select
from jaxcausal.survival.subcohort.selection import Selection
from jaxcausal.tables.followup.followup import FollowUp

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class WeibullFit[Specification](Result):
    """The posterior of a Weibull hazard. The scale is that of someone whose terms are all 0.

    Its `idata` has `beta` by `term`, `shape` and `scale`; the likelihood of each `person`'s `exit`; and
    the observed and predicted `events` in ten stretches of `time`.

    Attributes:
        model: The `WeibullPH` that was fitted.

    Example:
        print(hazard_fit)
    """

    model: Specification
    posterior: HazardPosterior

    @property
    def followup(self) -> FollowUp:
        """The follow-up that was fitted."""
        return self.posterior.covariates.followup

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise each term's log hazard ratio, and then the shape and the scale.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per parameter, with the columns `mean`, `sd`, `lower`, `upper`, `mcse`, `ess` and
            `r_hat`.

        Example:
            print(hazard_fit.summary())
        """
        hazard = self.posterior.hazard
        plain = summarise(np.dstack([hazard.slopes, hazard.shape]), prob)
        table = pd.concat([plain, summarise_exp(self._log_scale[..., None], prob)])
        return table.set_axis(pd.Index([*self._labels, "shape", "scale"], name="parameter"))

    @recorded
    def hazard_ratios(self) -> Profile:
        """The hazard ratio for one unit of each term.

        Returns:
            The posterior of exp(β), labelled by term.

        Example:
            print(hazard_fit.hazard_ratios().summary())
        """
        labels, ratios = pd.Index(self._labels, name="term"), np.exp(self.posterior.hazard.slopes)
        return Profile("hazard_ratio", "Hazard ratio", labels, ratios, curve=False, ratio=True)

    @recorded
    def survival(self, path: pd.DataFrame | pd.Series | Mapping, *, times: Any = None) -> Profile:
        """The probability of surviving to each time, for someone alive at the start of a path.

        Args:
            path: The covariates, and in the follow-up's start column the time from which each row
                holds. One row, or a dict, may leave that out, and then starts with the follow-up.
            times: When to report survival; by default, at 101 times from the path's start to the end
                of follow-up.

        Returns:
            The posterior of survival at each time.

        Example:
            quitter = pd.DataFrame({"entry_age": [50, 60], "bmi": 26, "smoker": [1, 0]})
            print(hazard_fit.survival(quitter, times=[65, 70]).summary())
        """
        start, times, draws = curves.along_path(self.posterior, path, times)
        labels = pd.Index(times, name=self.followup.stop_name)
        return Profile("survival", f"Survival from {start:.4g}", labels, draws, curve=True)

    def log_likelihood(self) -> Float[np.ndarray, "chain draw person"]:
        """The log-likelihood of each person's survival, given their covariates or their imputations.

        Returns:
            An array (chain, draw, person), with people in the order of `followup.ids`.

        Example:
            hazard_fit.log_likelihood().sum(axis=2).mean()
        """
        return log_likelihood(self.posterior)

    @recorded
    def process(self) -> Profile:
        """The Markov model of each covariate that has missing values.

        Returns:
            The posterior of their parameters in the user's units, labelled by `covariate` and
            `parameter`.

        Example:
            print(hazard_fit.process().summary())
        """
        return Profile("process", "Markov models' parameters", *self._process, curve=False)

    @recorded
    def imputed(self) -> ImputedCovariates:
        """The values that the fit imputed for missing covariates.

        Returns:
            Their posterior.

        Example:
            covariates = hazard_fit.imputed()
        """
        return ImputedCovariates(self.posterior)

    @recorded
    def select(
        self,
        n: int | None = None,
        *,
        horizon: float,
        seed: Seed,
        candidates: Iterable[Hashable] | None = None,
        cost: pd.Series | None = None,
        budget: float | None = None,
        target: str | Sequence[str] | None = None,
        also: Sequence[WeibullFit] = (),
        process: Process | None = None,
        progress: bool = True,
    ) -> Selection:
        """Choose whom to measure now, so that the coefficients are most precise after `horizon`.

        People are added one at a time, to maximise the expected utility in equation (7) of
        Reinikainen and Karvanen (2022).

        Args:
            n: How many people. With a budget it may be left out, or be the most to choose.
            horizon: How much longer they will be followed.
            seed: An integer or a JAX key.
            candidates: The ids to choose from. By default, all who have no event and are not lost.
            cost: What measuring each person costs, indexed by id. People are then chosen by their
                gain per cost.
            budget: The most to spend. Without `cost`, each person costs 1.
            target: The terms that matter; by default, all. The others are nuisances.
            also: Other fits to the same people, whose terms matter as much.
            process: For a covariate, a function from a dict of the last row's values to the NumPyro
                distribution of its next value. It replaces the fitted Markov model. With neither, a
                covariate is taken to stay as it is.
            progress: Whether to show a progress bar.

        Returns:
            Who was chosen, in order, and the precision that they are expected to bring.

        Example:
            selection = hazard_fit.select(200, horizon=10, seed=1)
        """
        others = [also] if isinstance(also, WeibullFit) else list(also)
        if not all(isinstance(other, WeibullFit) for other in others):
            raise TypeError("also must be a list of fits of jc.WeibullPH.")
        posteriors = [fit.posterior for fit in (self, *others)]
        return select(
            posteriors,
            n,
            horizon,
            as_key(seed),
            candidates,
            cost,
            budget,
            target,
            process or {},
            progress,
        )

    def diagnostics(self) -> pd.DataFrame:
        """Summarise every parameter whose convergence is checked.

        Returns:
            The rows of `summary`, and then those of the covariates' Markov models.

        Example:
            print(hazard_fit.diagnostics()[["ess", "r_hat"]])
        """
        process = self.process().summary()
        return pd.concat(
            [
                self.summary(),
                process.set_axis([f"{p} in the model of {c}" for c, p in process.index]),
            ]
        )

    @property
    def _pointwise_size(self) -> int:
        return self.posterior.size * len(self.followup.ids)

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        hazard, followup, (labels, process) = self.posterior.hazard, self.followup, self._process
        with np.errstate(over="ignore"):
            posterior = {
                "beta": hazard.slopes,
                "shape": hazard.shape,
                "scale": np.exp(self._log_scale),
                "process": process,
            }
        ends, events, replicates = events_by_time(self.posterior)
        groups = {
            "posterior": {name: draws for name, draws in posterior.items() if draws.size},
            "sample_stats": self.posterior.stats,
            "observed_data": {"events": events},
            "constant_data": {"exit": followup.stop[followup.last]},
            "posterior_predictive": {"events": replicates},
        }
        if pointwise:
            groups["log_likelihood"] = {"exit": self.log_likelihood()}
        dims = {"beta": ["term"], "process": ["parameter"], "exit": ["person"], "events": ["time"]}
        coords = {
            "term": self._labels,
            "parameter": [f"{c}: {p}" for c, p in labels],
            "person": followup.ids,
            "time": ends,
        }
        return data_tree(groups, dims, coords)

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot the fitted survival of those at risk, against the Kaplan-Meier curve with delayed entry.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            hazard_fit.plot()
        """
        from jaxcausal.survival.results.plots import plot_fit

        return plot_fit(self.posterior, prob)

    @property
    def _labels(self) -> list[str]:
        return self.posterior.covariates.hazard.labels

    @property
    def _log_scale(self) -> Float[np.ndarray, "chain draw"]:
        return self.posterior.prior.log_scale(self.posterior.hazard)

    @cached_property
    def _process(self) -> tuple[pd.MultiIndex, Float[np.ndarray, "chain draw parameter"]]:
        posterior = self.posterior
        each = zip(
            posterior.covariates.imputing, posterior.process, posterior.scalings, strict=True
        )
        named = {
            (m.name, k): v
            for m, draws, scaling in each
            for k, v in m.report(draws, scaling).items()
        }
        labels = pd.MultiIndex.from_tuples(list(named), names=["covariate", "parameter"])
        return labels, np.dstack([posterior.hazard.slopes[..., :0], *named.values()])

    def __repr__(self) -> str:
        (chains, draws), gaps = self.posterior.hazard.shape.shape, self.posterior.imputed.shape[2]
        return (
            f"WeibullFit of {len(self.followup.ids)} people with {self.followup.event.sum()} events"
            f"{f' and {gaps} imputed values' * (gaps > 0)}; {chains} chains of {draws} draws\n"
            f"{self.summary()[['mean', 'sd', 'lower', 'upper']]}"
        )
