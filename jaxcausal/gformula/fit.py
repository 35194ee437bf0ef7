"""A fitted g-computation, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

from jaxcausal.gformula import checks, lives, sensitivity
from jaxcausal.gformula.compare import compare
from jaxcausal.gformula.effects import KEYS, Effects
from jaxcausal.gformula.estimands import Strata
from jaxcausal.gformula.imputed import Imputed, check_acceptance
from jaxcausal.gformula.layout import Layout
from jaxcausal.gformula.posterior import Posterior, sample_posterior
from jaxcausal.gformula.program import NATURAL, Regimes
from jaxcausal.learners.protocol import Learner
from jaxcausal.results.idata import data_tree
from jaxcausal.results.summary import check_convergence, summarise
from jaxcausal.results.tidy import Tidy
from jaxcausal.sampling.chains import Schedule
from jaxcausal.sampling.priors import Uncertain, require_number
from jaxcausal.sampling.runtime import Seed, as_key, require_count
from jaxcausal.tables.cohort import Cohort
from jaxcausal.tables.errors import show

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


def fit_cohort(
    cohort: Cohort,
    learners: Mapping[Hashable, Learner],
    key: PRNGKeyArray,
    schedule: Schedule,
    progress: bool,
) -> GFormulaFit:
    """Sample every model of a cohort, and warn if the chains are too short for its summary."""
    fit = GFormulaFit(
        learners, sample_posterior(Layout(cohort), learners, key, schedule, progress=progress)
    )
    summary = fit.summary()
    check_convergence(
        summary, [f"the fitted mean of {name}" for name in summary.index], stacklevel=4
    )
    check_acceptance(fit.imputed())
    return fit


def _check_effects(effects: Effects) -> Effects:
    summary = effects.summary()
    names = ["{} of {!r} at {} in group {}".format(*row) for row in summary[KEYS].to_numpy()]
    check_convergence(summary, names, stacklevel=4)
    return effects


@dataclass(frozen=True, eq=False, repr=False)
class GFormulaFit:
    """The posterior of every conditional model.

    Its summary has a row per model, such as `memory[5]`: the mean of its fitted values over the
    people it was fitted to. That is a probability for a discrete variable, survival or attendance,
    and on the log scale for a positive variable.
    """

    learners: Mapping[Hashable, Learner]
    posterior: Posterior

    @property
    def cohort(self) -> Cohort:
        """The data."""
        return self.posterior.layout.cohort

    def compare(
        self,
        regimes: Regimes,
        *,
        seed: Seed,
        reference: str = NATURAL,
        strata: Strata | None = None,
        by: Hashable | pd.Series | None = None,
        population: pd.DataFrame | None = None,
        dropout_shift: Uncertain | None = None,
        people: int | None = None,
        progress: bool = True,
    ) -> Effects:
        """Simulate the natural course and each regime, and contrast them at every wave.

        Args:
            regimes: A regime under each name; with several treatments, a dict of them by treatment.
            seed: An integer or a JAX key.
            reference: The name of the regime that the others are contrasted with.
            strata: The assumptions that identify the SAIE. Without them it is not reported.
            by: A baseline column, or a Series of its ranges indexed by id, for effects by group too.
            population: Other people to simulate: a row each, with the baseline columns and the
                first wave's covariates and (first) treatment. They count equally.
            dropout_shift: Added to the outcome at each wave that a pseudo-person does not attend.
                A distribution is drawn once per posterior draw and wave.
            people: Pseudo-persons per draw. By default, enough that simulation adds under 5% to the
                posterior variance of every contrast, up to 32,768.
            progress: Whether to show a progress bar.
        """
        effects = compare(
            self.posterior,
            regimes,
            as_key(seed),
            reference=reference,
            strata=strata,
            by=by,
            population=population,
            dropout_shift=dropout_shift,
            people=people,
            progress=progress,
        )
        return _check_effects(effects)

    def check(self, *, seed: Seed, people: int = 4096, progress: bool = True) -> Tidy:
        """The simulated natural course beside the data, wave by wave.

        Means are among those who would attend, with an attender's empty cells at their imputed means.
        Survival is against the life table of all recorded deaths.
        Text and categories count as their levels' positions.
        """
        return checks.check_natural_course(self.posterior, as_key(seed), people, progress)

    def imputed(self) -> Imputed:
        """The values imputed for the cohort's gaps, and their acceptance rates."""
        return Imputed(self.posterior)

    def histories(
        self, regimes: Regimes | None = None, *, seed: Seed, people: int = 1000, draw: int = 0
    ) -> pd.DataFrame:
        """The same pseudo-persons under the natural course and each regime, for one posterior draw.

        There is a row per regime, person and wave alive, and `natural_<treatment>` beside the
        treatment given. Draws are numbered through the chains, end to end.
        """
        return lives.simulate_histories(self.posterior, regimes or {}, as_key(seed), people, draw)

    def trim(
        self,
        *,
        above: float,
        seed: Seed,
        start: float | None = None,
        treatment: Hashable | None = None,
        progress: bool = True,
    ) -> GFormulaFit:
        """Refit without the people whose treatment is `above` a threshold, at a wave from `start`
        on, while their propensity score is outside the range of those at or below it."""
        require_number("above", above)
        names = [
            t.name for t in self.cohort.treatments if not t.levels and treatment in (None, t.name)
        ]
        if len(names) != 1:
            raise ValueError(
                "trim needs one continuous treatment; if there are more, give treatment=."
            )
        first = self.cohort.waves[0] if start is None else start
        if first not in self.cohort.waves:
            raise ValueError(f"start={start} is not one of the waves {self.cohort.waves.tolist()}.")
        cohort = sensitivity.trimmed_cohort(self.posterior, names[0], above, first)
        return fit_cohort(cohort, self.learners, as_key(seed), self.posterior.schedule, progress)

    def impute_forward(
        self, covariate: Hashable, *, seed: Seed, imputations: int = 5, progress: bool = True
    ) -> PooledFit:
        """Refit, with one chain each, on several imputations of a covariate no longer measured.

        It is drawn at each later wave from its last model, with the history moved forward.
        """
        require_count("imputations", imputations)
        schedule, fits = replace(self.posterior.schedule, chains=1), []
        for imputation_key, key in jax.random.split(as_key(seed), (imputations, 2)):
            cohort = sensitivity.imputed_cohort(self.posterior, covariate, imputation_key)
            # One chain cannot be judged alone: convergence is checked on the pooled effects.
            posterior = sample_posterior(
                Layout(cohort), self.learners, key, schedule, progress=progress
            )
            fits.append(GFormulaFit(self.learners, posterior))
        return PooledFit(tuple(fits))

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Each model's mean fitted value, with equal-tailed intervals."""
        return summarise(self._means, prob).set_axis(pd.Index(self._labels, name="parameter"))

    @cached_property
    def idata(self) -> xr.DataTree:
        """The mean fitted values for ArviZ, by `model`, and any gaps' acceptance rates, by `imputed`."""
        groups = {"posterior": {"fitted_mean": self._means}}
        dims, coords = {"fitted_mean": ["model"]}, {"model": self._labels}
        if len(table := self.imputed().acceptance()):
            counts = self.posterior.counts[..., self.posterior.layout.gaps.any(axis=1)]
            offered = np.where(counts[:, :, 0] > 0, counts[:, :, 0], np.nan)
            groups["sample_stats"] = {"acceptance_rate": counts[:, :, 1] / offered}
            dims["acceptance_rate"] = ["imputed"]
            coords["imputed"] = [
                f"{n}[{show(t)}]" for n, t in table[["variable", "time"]].to_numpy()
            ]
        return data_tree(groups, dims, coords)

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Each model's mean fitted value beside the mean that was observed."""
        from jaxcausal.gformula.plots import plot_fit

        return plot_fit(self.posterior, self.summary(prob=prob), prob)

    @cached_property
    def _means(self) -> Float[np.ndarray, "chain draw equation"]:
        return self.posterior.layout.unstandardise(self.posterior.fitted)

    @property
    def _labels(self) -> list[str]:
        return [
            self.posterior.layout.label(equation) for equation in self.posterior.layout.equations
        ]

    def __repr__(self) -> str:
        layout, schedule = self.posterior.layout, self.posterior.schedule
        rates = self.imputed().acceptance()
        imputed = (
            f"{rates['gaps'].sum()} values imputed, with acceptance rates of "
            f"{rates['accepted'].min():.0%} to {rates['accepted'].max():.0%}\n"
        )
        return (
            f"GFormulaFit: {len(layout.equations)} models of {len(layout.people)} people over "
            f"{len(self.cohort.waves)} waves; {schedule.chains} chains of {schedule.draws} draws\n"
            + imputed * (not rates.empty)
            + "\n".join(dict.fromkeys(map(str, self.learners.values())))
        )


@dataclass(frozen=True, eq=False)
class PooledFit:
    """Fits to several imputations of one cohort."""

    fits: tuple[GFormulaFit, ...]

    def compare(self, regimes: Regimes, *, seed: Seed, **options: Any) -> Effects:
        """As `GFormulaFit.compare`, with each imputation as a chain.

        R-hat therefore also shows how much the imputations disagree.
        """
        keys = jax.random.split(as_key(seed), len(self.fits))
        each = [
            compare(f.posterior, regimes, k, **options)
            for f, k in zip(self.fits, keys, strict=True)
        ]

        def join(field: str, how: Any) -> dict[str, np.ndarray]:
            parts = [getattr(effects, field) for effects in each]
            return {name: how([part[name] for part in parts], axis=0) for name in parts[0]}

        pooled = replace(
            each[0],
            draws=join("draws", np.concatenate),
            support=join("support", np.concatenate),
            added_variance=join("added_variance", np.mean),
            people=min(effects.people for effects in each),
        )
        return _check_effects(pooled)
