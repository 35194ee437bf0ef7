"""A fitted Weibull hazard, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.results.fit import Fit
from jaxcausal.results.idata import data_tree
from jaxcausal.results.origin import recorded
from jaxcausal.results.profile import Profile
from jaxcausal.results.summary import check_convergence, check_divergences, summarise, summarise_exp
from jaxcausal.sampling.seeds import Seed, as_key
from jaxcausal.survival.inference.pointwise import events_by_time, log_likelihood
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.results import paths
from jaxcausal.survival.results.checks import HazardCheck, check_hazard, warn_of
from jaxcausal.survival.results.imputed import ImputedCovariates, check_imputed, imputed_means
from jaxcausal.survival.results.prior_check import check_information
from jaxcausal.survival.results.standardised import Standardised, standardise
from jaxcausal.survival.subcohort.forecast import Process
from jaxcausal.survival.subcohort.select import select
from jaxcausal.survival.subcohort.selection import Selection
from jaxcausal.tables.followup.followup import FollowUp

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class WeibullFit[Specification](Fit):
    """The posterior of a Weibull hazard. The scale is that of someone whose terms are all 0.

    Its `idata` has `beta` by `term`, `shape` and `scale`; the likelihood of each `person`'s `exit`; and
    the observed and predicted `events` in ten stretches of `time`. With strata, the baseline's
    parameters are by `stratum`. A spline baseline adds its `departure` weights and `departure_size`,
    and effects that change with time add their weights as `change`.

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

        With strata, each has its own, such as `shape[sex=F]`. An effect that changes with time is given
        as its mean over the events' times, and a spline baseline as the Weibull that it bends around.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per parameter, with the columns `mean`, `sd`, `lower`, `upper`, `mcse`, `ess` and
            `r_hat`.

        Example:
            print(hazard_fit.summary())
        """
        hazard = self.posterior.draws.weibull
        plain = summarise(np.dstack([hazard.slopes, hazard.shape]), prob)
        table = pd.concat([plain, summarise_exp(np.atleast_3d(self._log_scale), prob)])
        names = [*self._labels, *self._by_stratum("shape"), *self._by_stratum("scale")]
        return table.set_axis(pd.Index(names, name="parameter"))

    @recorded
    def hazard_ratios(self) -> Profile:
        """The hazard ratio for one unit of each term.

        Returns:
            The posterior of exp(β), labelled by term.

        Example:
            print(hazard_fit.hazard_ratios().summary())
        """
        labels, slopes = pd.Index(self._labels, name="term"), self.posterior.draws.weibull.slopes
        return Profile(
            "hazard_ratio", "Hazard ratio", labels, np.exp(slopes), curve=False, ratio=True
        )

    @recorded
    def hazard_ratio_curve(
        self,
        column: Hashable,
        *,
        reference: Any = None,
        values: Any = None,
        given: Mapping[Hashable, Any] | None = None,
        time: float | None = None,
    ) -> Profile:
        """The hazard ratio along a column, through every term that uses it, such as a spline.

        Args:
            column: The column to vary.
            reference: The value whose ratio is 1; by default the median, or the first level.
            values: Where to report it; by default, at 101 values from the 1st to the 99th
                percentile, or at each level.
            given: The value of each other column that shares a term with this one.
            time: When, if the column's effect changes with time.

        Returns:
            The posterior of the ratio at each value.

        Example:
            hazard_fit.hazard_ratio_curve("bmi", reference=25).plot()
        """
        return paths.ratio_curve(self.posterior, column, reference, values, given or {}, time)

    @recorded
    def time_varying(self, *, times: Any = None) -> paths.CurveSet:
        """The hazard ratio over time, for one unit of each term that is in `time_varying()`.

        Args:
            times: When to report it; by default, at 101 times from the first event to the last.

        Returns:
            The posterior of the ratio, labelled by term and time.

        Example:
            changing = jc.WeibullPH("bmi + time_varying(smoker)").fit(followup, seed=0)
            print(changing.time_varying(times=[60, 75]).summary())
        """
        return paths.ratios_over_time(self.posterior, times)

    @recorded
    def survival(self, path: pd.DataFrame | pd.Series | Mapping, *, times: Any = None) -> Profile:
        """The probability of surviving to each time, for someone alive at the start of a path.

        Args:
            path: The covariates, and in the follow-up's start column the time from which each row
                holds. One row, or a dict, may leave that out, and then starts with the follow-up. For
                several profiles, give a dict from names to paths, or a table of the formula's columns
                alone, with a row for each.
            times: When to report survival; by default, at 101 times from the path's start to the end
                of follow-up.

        Returns:
            The posterior of survival at each time. Several profiles give a `CurveSet`.

        Example:
            quitter = pd.DataFrame({"entry_age": [50, 60], "bmi": 26, "smoker": [1, 0]})
            print(hazard_fit.survival(quitter, times=[65, 70]).summary())
        """
        return paths.along_paths(self.posterior, "survival", path, times)

    @recorded
    def hazard(self, path: pd.DataFrame | pd.Series | Mapping, *, times: Any = None) -> Profile:
        """The hazard at each time, per unit of time.

        Args:
            path: One path of covariates or several, as for `survival`.
            times: When to report it; by default, from the path's start to the end of follow-up.

        Returns:
            The posterior of the hazard at each time. Several profiles give a `CurveSet`.

        Example:
            hazard_fit.hazard({"bmi": 26, "smoker": 0}).plot()
        """
        return paths.along_paths(self.posterior, "hazard", path, times)

    @recorded
    def standardise(
        self,
        regimes: Mapping[Hashable, Mapping[Hashable, Any]],
        *,
        seed: Seed,
        times: Any = None,
        reference: Hashable | None = None,
        start: float | None = None,
        progress: bool = True,
    ) -> Standardised:
        """Survival and its restricted mean, averaged over everyone's first rows with some columns set.

        The other covariates stay as they were on that row, or as they were imputed. People are
        weighted by a Bayesian bootstrap, so the intervals are for the population that they came from.

        Args:
            regimes: For each name, a dict of the columns to set. An empty one sets none.
            seed: An integer or a JAX key.
            times: When to report; by default, at 21 times from `start` to the end of follow-up.
            reference: The regime that the others are compared with; by default, the first.
            start: The time at which everyone is alive; by default, the follow-up's earliest.
            progress: Whether to show a progress bar.

        Returns:
            The posterior of both estimands under each regime, and of their differences.

        Example:
            smoking = {"none": {"smoker": 0}, "all": {"smoker": 1}}
            standardised = hazard_fit.standardise(smoking, times=[65, 75], start=50, seed=1)
        """
        return standardise(self.posterior, regimes, times, start, reference, as_key(seed), progress)

    @recorded
    def check(self) -> HazardCheck:
        """Test proportional hazards for each term, and the shape of the baseline hazard.

        The first is the test of R's `cox.zph`. The second compares the observed and the expected
        events in up to ten stretches of time in each stratum. `fit` warns if either is plainly rejected.

        Returns:
            The tests, with a plot of each.

        Example:
            assumptions = hazard_fit.check()
        """
        return replace(self._check)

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
        """The model of each covariate that has missing values, on later rows and "at entry".

        Returns:
            The posterior of their parameters in the user's units, labelled by `covariate` and
            `parameter`.

        Example:
            print(hazard_fit.process().summary())
        """
        return Profile(
            "process", "Parameters of the covariates' models", *self._process, curve=False
        )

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
            target: The terms that matter; by default, all. A spline or a factor stands for all its
                columns. The others are nuisances.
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
            The rows of `summary`, then the weights of any splines in time, the parameters of the
            covariates' models, and the mean of each covariate's imputed values.

        Example:
            print(hazard_fit.diagnostics()[["ess", "r_hat"]])
        """
        labels, process = self._process
        named = {name: own for each in self._splines.values() for name, own in each.items()}
        named |= {f"{p} in the model of {c}": process[..., k] for k, (c, p) in enumerate(labels)}
        named |= imputed_means(self.posterior)
        others = summarise(np.dstack([process[..., :0], *named.values()])).set_axis(list(named))
        return pd.concat([self.summary(), others])

    @property
    def _pointwise_size(self) -> int:
        return self.posterior.size * len(self.followup.ids)

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        hazard, followup = self.posterior.draws.weibull, self.followup
        labels, process = self._process
        with np.errstate(over="ignore"):
            posterior = {
                "beta": hazard.slopes,
                "shape": hazard.shape,
                "scale": np.exp(self._log_scale),
                "process": process,
            }
        posterior |= {name: np.dstack(list(own.values())) for name, own in self._splines.items()}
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
        if self.posterior.strata:
            dims |= {"shape": ["stratum"], "scale": ["stratum"]}
            coords["stratum"] = self.posterior.strata
        for name, own in self._splines.items():
            dims[name], coords[f"{name}_part"] = [f"{name}_part"], list(own)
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
    def _log_scale(self) -> Float[np.ndarray, "chain draw *stratum"]:
        return self.posterior.form.prior.log_scale(self.posterior.draws.weibull)

    def _by_stratum(self, name: str) -> list[str]:
        return [f"{name}[{stratum}]" for stratum in self.posterior.strata] or [name]

    @cached_property
    def _check(self) -> HazardCheck:
        return check_hazard(self.posterior)

    @cached_property
    def _splines(self) -> dict[str, dict[str, Float[np.ndarray, "chain draw"]]]:
        """The draws of the splines in time, by their name in `idata` and then by their own."""
        posterior, names = self.posterior, {}
        _, departure, changes = posterior.draws
        if departure is not None:
            columns = range(1, departure.weights.shape[-1] + 1)
            weights = [f"{own}[{k}]" for own in self._by_stratum("departure") for k in columns]
            names["departure"] = weights, departure.weights
            names["departure_size"] = self._by_stratum("departure_size"), departure.size
        if changes is not None and posterior.form.changes is not None:
            terms = posterior.form.changes.terms
            listed = [
                f"change in {self._labels[j]}[{k - terms.index(j) + 1}]"
                for k, j in enumerate(terms)
            ]
            names["change"] = listed, changes
        return {
            name: dict(
                zip(parts, np.moveaxis(draws.reshape(*posterior.shape, -1), -1, 0), strict=True)
            )
            for name, (parts, draws) in names.items()
        }

    @cached_property
    def _process(self) -> tuple[pd.MultiIndex, Float[np.ndarray, "chain draw parameter"]]:
        posterior = self.posterior
        each = zip(
            posterior.covariates.imputing, posterior.process, posterior.scalings, strict=True
        )
        named = {
            (m.title, k): v
            for m, draws, scaling in each
            for k, v in m.report(draws, scaling).items()
        }
        labels = pd.MultiIndex.from_tuples(list(named), names=["covariate", "parameter"])
        return labels, np.dstack([np.zeros((*posterior.shape, 0)), *named.values()])

    def _warn(self) -> None:
        check_information(self.posterior)
        check_convergence(summary := self.diagnostics(), list(summary.index))
        check_divergences(self.posterior.stats["diverging"])
        check_imputed(self.posterior)
        warn_of(self.check(), flexible=self.posterior.form.spline is not None)

    def __repr__(self) -> str:
        (chains, draws), gaps = self.posterior.shape, self.posterior.imputed.shape[2]
        return (
            f"WeibullFit of {len(self.followup.ids)} people with {self.followup.event.sum()} events"
            f"{f' and {gaps} imputed values' * (gaps > 0)}; {chains} chains of {draws} draws\n"
            f"{self.summary()[['mean', 'sd', 'lower', 'upper']]}"
        )
