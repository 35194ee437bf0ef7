"""A fitted model of treatment by indication, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray
from numpyro.distributions import Distribution
from scipy.special import expit

from jaxcausal.common.arguments import require_number
from jaxcausal.common.notices import warn
from jaxcausal.indication.inference.design import Settings
from jaxcausal.indication.inference.joint import LinearPrior
from jaxcausal.indication.inference.posterior import NEVER, Implied, IndicationPosterior
from jaxcausal.indication.model.parameters import Linear
from jaxcausal.indication.model.timeline import periods_before
from jaxcausal.indication.results.arms import Entries, bootstrap_arms
from jaxcausal.indication.results.checks import check_information, check_timing, treatments_by_time
from jaxcausal.indication.results.effects import WindowEffects, read_windows
from jaxcausal.indication.results.sensitivity import fitted_log_prior, read_chances, reweighted
from jaxcausal.indication.results.times import indication_times
from jaxcausal.results.fit import Fit
from jaxcausal.results.idata import data_tree
from jaxcausal.results.origin import recorded
from jaxcausal.results.profile import Profile
from jaxcausal.results.summary import (
    ConvergenceWarning,
    check_convergence,
    check_divergences,
    summarise,
    summarise_exp,
)
from jaxcausal.runtime.hardware import require_memory
from jaxcausal.sampling.screened import is_sound
from jaxcausal.sampling.seeds import Seed, as_generator, as_key
from jaxcausal.tables.followup.followup import FollowUp

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_POINTS, _PEOPLE = 25, 200


@dataclass(frozen=True, eq=False, repr=False)
class IndicationFit[Specification: Settings](Fit):
    """The posterior of who is indicated and when, of who is then treated, and of the hazard of death.

    Its `idata` has the likelihood of each `person`'s `history`, and the observed and predicted
    `treatments` in up to ten stretches of `time`.

    Attributes:
        model: The `Indication` that was fitted.

    Example:
        print(indication_fit)
    """

    model: Specification
    posterior: IndicationPosterior

    @property
    def followup(self) -> FollowUp:
        """The follow-up that was fitted, with only the columns that the model uses. After matching, it
        has those who were left out too."""
        return self.posterior.design.timeline.followup

    @property
    def sampler(self) -> str:
        """Which sampler gave the draws: "surrogate" or "nuts"."""
        return "surrogate" if "accepted" in self.posterior.stats else "nuts"

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the posterior of the parameters.

        They are the indication's terms, its trend's and `rho`; and `assignment[term]`. With the outcome
        in the model there are also `hazard[term]`, `after[term]`, the log hazard ratios `kappa` of
        indication and `tau` of treatment, the `spell` and its `fading_time`, and the baseline's
        `departure_size`, `shape` and `scale`.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per parameter, with the columns `mean`, `sd`, `lower`, `upper`, `mcse`, `ess` and
            `r_hat`.

        Example:
            print(indication_fit.summary())
        """
        draws, labels = self._draws, self.posterior.design.labels._asdict()
        names = [label for name in draws for label in labels.get(name, [name.removeprefix("log_")])]
        table = summarise(
            np.dstack([own for name, own in draws.items() if name != "log_scale"]), prob
        )
        if "log_scale" in draws:
            table = pd.concat([table, summarise_exp(draws["log_scale"][..., None], prob)])
        return table.set_axis(pd.Index(names, name="parameter"))

    @recorded
    def effects(
        self, windows: Iterable[float] | float | None = None, *, seed: Seed, progress: bool = True
    ) -> WindowEffects:
        """The treated's survival a horizon after indication, less that of the true controls.

        Both arms are weighted by the assignment's terms, and by no others, to stand
        for all who were indicated within the window.

        Args:
            windows: Any times up to the model's window, which is the default.
            seed: An integer or a JAX key, for the Bayesian bootstrap.
            progress: Whether to show a progress bar.

        Returns:
            The posterior of the effect, and of each arm's survival, for each window.

        Example:
            window_effects = indication_fit.effects(windows=[3, 6], seed=1)
        """
        windows, key = read_windows(windows, self.model.window), as_key(seed)
        survival, controls = self._arms(windows, key, progress)
        check_timing(self.posterior)
        return WindowEffects.of(survival, windows, self.model.horizon, true_controls=controls)

    @recorded
    def prior_sensitivity(
        self,
        chances: Iterable[float] = (0.2, 0.35, 0.5, 0.65, 0.8),
        *,
        seed: Seed,
        window: float | None = None,
        spread: float = 1.0,
        progress: bool = True,
    ) -> Profile:
        """Show how the effect moves with the prior of the chance that someone indicated is treated.

        That prior matters where the data barely tell those never indicated from those indicated and
        passed over. The fit's draws are reweighted, so nothing is fitted again. A prior that they cannot
        stand for gives few effective draws, and a `ConvergenceWarning`.

        Args:
            chances: The medians of the priors, for someone with the assignment's mean terms.
            seed: An integer or a JAX key, for the Bayesian bootstrap.
            window: A time up to the model's window, which is the default.
            spread: The standard deviation of each prior, which is normal in the log odds. The default
                prior has the median 0.5 and the spread 1.5.
            progress: Whether to show a progress bar.

        Returns:
            The posterior of the effect under each prior, with a `summary()` and a `plot()`.

        Example:
            indication_fit.prior_sensitivity([0.4, 0.6, 0.8], seed=1).plot()
        """
        medians, log_prior = read_chances(chances, spread), fitted_log_prior(self.posterior)
        if window is not None:
            require_number("window", window)
        survival, _ = self._arms(read_windows(window, self.model.window), as_key(seed), progress)
        effect = survival[:, :, 0, 0, 0] - survival[:, :, 1, 0, 0]
        level = self.posterior.parameters.assignment.level
        return reweighted(effect, level, log_prior, medians, spread, self.model.horizon)

    def _arms(
        self, windows: np.ndarray, key: PRNGKeyArray, progress: bool
    ) -> tuple[
        Float[np.ndarray, "chain draw arm 2 window"], Float[np.ndarray, "chain draw window"]
    ]:
        """The arms' survival and the number of true controls, from a part of the draws at a time."""
        timeline, step = self.posterior.design.timeline, float(self.model.step)
        entries = Entries(
            timeline.treated, timeline.exit, timeline.died, np.arange(len(timeline.exit))
        )

        def take(part: Implied, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            odds = part.logit[numbers]
            weight = 1 + np.exp(np.where(timeline.treated, -odds, odds).clip(max=80))
            return part.period[numbers] * step, weight

        survival, counts, limits = [], [], periods_before(windows, step).tolist()
        for first, part in self.posterior.implied(progress=progress):
            sizes = len(part.period), windows, self.model.horizon, first
            survival.append(bootstrap_arms(key, entries, partial(take, part), *sizes))
            controls = (part.period != NEVER) & ~timeline.treated
            counts.append(np.c_[*(np.sum(controls & (part.period < k), axis=1) for k in limits)])
        shape = self.posterior.parameters.rho.shape
        return (
            np.concatenate(survival).reshape(*shape, 2, 2, -1),
            np.concatenate(counts).reshape(*shape, -1).astype(float),
        )

    def indication_times(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Say whether each untreated person was indicated within the window, and when.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per untreated person: the `probability` that they were, and if so the time since
            their first start, as a `mean`, `lower` and `upper`.

        Example:
            print(indication_fit.indication_times().head())
        """
        return indication_times(self.posterior, self.model.window, prob)

    @recorded
    def treatment_probability(self, column: Hashable | None = None) -> Profile:
        """The chance that someone indicated is treated, along a column of the assignment's formula.

        Args:
            column: The column to vary; by default the formula's first, such as calendar time. The
                others are as in the data.

        Returns:
            The posterior of the probability, at each level or along the column's range.

        Example:
            indication_fit.treatment_probability("calendar_year").plot()
        """
        design = self.posterior.design
        (terms, values, _, used), draws = design.assignment, self.posterior.parameters.assignment
        names = [variable.name for variable in terms.variables]
        if not names or (column is not None and column not in names):
            raise ValueError(f"column must be one of the assignment's, {names}, not {column!r}.")
        index = 0 if column is None else names.index(column)
        variable, values = terms.variables[index], values[:, used]
        grid = np.linspace(
            values[index].min(), values[index].max(), len(variable.levels) or _POINTS
        )
        values = values[:, np.linspace(0, values.shape[1] - 1, _PEOPLE).astype(int)]
        means = []
        for value in grid:
            values[index] = value
            with jax.enable_x64(True):
                centred = design.data.assignment.slopes.centred(np.asarray(terms(values)))
            means.append(expit(draws(centred)).mean(axis=-1))
        labels = pd.Index(variable.levels or grid, name=variable.name)
        title = "Probability of treatment"
        return Profile(
            "treatment_probability", title, labels, np.dstack(means), not variable.levels
        )

    def log_likelihood(self) -> Float[np.ndarray, "chain draw person"]:
        """The log-likelihood of each person's treatment and, if it is in the model, their survival.

        Returns:
            An array (chain, draw, person), with people in the order of `followup.ids`.

        Example:
            indication_fit.log_likelihood().sum(axis=2).mean()
        """
        require_memory(8 * self._pointwise_size, "The log-likelihoods", "Fit with fewer draws=.")
        return self.posterior.gather("log_likelihood")

    @property
    def _pointwise_size(self) -> int:
        return self.posterior.parameters.rho.size * len(self.followup.ids)

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        draws, timeline = dict(self._draws), self.posterior.design.timeline
        if "log_scale" in draws:
            with np.errstate(over="ignore"):
                draws["scale"] = np.exp(draws.pop("log_scale"))
        groups = {
            "posterior": {name: own for name, own in draws.items() if own.size},
            "sample_stats": self.posterior.stats,
            "constant_data": {"history": np.minimum(timeline.treated_at, timeline.exit)},
        }
        ends = np.zeros(0)
        if pointwise:
            groups["log_likelihood"] = {"history": self.log_likelihood()}
            ends, seen, expected = treatments_by_time(self.posterior)
            groups["observed_data"] = {"treatments": seen}
            replicates = as_generator(self.posterior.key).poisson(expected)
            groups["posterior_predictive"] = {"treatments": replicates}
        axes = {
            "indication": "term",
            "assignment": "assignment_term",
            "hazard": "hazard_term",
            "after": "after_term",
            "history": "person",
            "treatments": "time",
        }
        indication, *others = self.posterior.design.labels
        labels = indication, *([label.partition("[")[2][:-1] for label in own] for own in others)
        coords = dict(zip(axes.values(), [*labels, self.followup.ids, ends], strict=True))
        return data_tree(groups, {name: [axis] for name, axis in axes.items()}, coords)

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot the observed times to treatment against the fitted ones.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            indication_fit.plot()
        """
        from jaxcausal.indication.results.plots import plot_fit

        return plot_fit(self.posterior, prob)

    @cached_property
    def _draws(self) -> dict[str, np.ndarray]:
        data, (indication, trend, rho, assignment, outcome) = (
            self.posterior.design.data,
            self.posterior.parameters,
        )
        draws = {
            "indication": np.dstack([_coefficients(indication, data.indication), trend]),
            "rho": rho,
            "assignment": _coefficients(assignment, data.assignment),
        }
        if outcome is not None and data.hazard is not None:
            draws |= {"hazard": outcome.hazard.slopes, "after": outcome.after}
            draws |= {"kappa": outcome.kappa, "tau": outcome.tau}
            if outcome.spell is not None:
                draws |= {"spell": outcome.spell.size, "fading_time": outcome.spell.time}
            if outcome.departure is not None:
                draws["departure_size"] = outcome.departure.size
            draws |= {
                "shape": outcome.hazard.shape,
                "log_scale": data.hazard.log_scale(outcome.hazard),
            }
        return draws

    def _warn(self) -> None:
        check_information(self.posterior)
        check_convergence(summary := self.summary(), list(summary.index))
        check_divergences((stats := self.posterior.stats)["diverging"])
        if self.sampler == "surrogate" and not is_sound(
            stats["accepted"], stats["surrogate_error"]
        ):
            warn(
                "As the chains ran on, one stuck where the surrogate is poor, so part of the posterior may "
                'be missed. Fit again with sampler="nuts".',
                ConvergenceWarning,
            )

    def __repr__(self) -> str:
        (chains, draws), treated = (
            self.posterior.parameters.rho.shape,
            self.posterior.design.timeline.treated,
        )
        return (
            f"IndicationFit of {len(treated)} people, {treated.sum()} treated; {self.model.outcome} outcome, "
            f"{self.model.method} filter; {chains} chains of {draws} draws\n"
            f"{self.summary()[['mean', 'sd', 'lower', 'upper']]}"
        )


def _coefficients(linear: Linear, prior: LinearPrior) -> Float[np.ndarray, "chain draw term"]:
    """The intercept where every term is 0, and then the slopes."""
    intercept = linear.level - linear.slopes @ prior.slopes.centre
    fixed = prior.intercept is not None and not isinstance(prior.intercept, Distribution)
    return np.dstack(
        [np.full_like(intercept, prior.intercept) if fixed else intercept, linear.slopes]
    )
