"""Fitting every conditional model of a cohort."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float, PyTree

from jaxcausal.gformula.compare import compare
from jaxcausal.gformula.effects import KEYS, Effects
from jaxcausal.gformula.estimands import Strata
from jaxcausal.gformula.layout import Layout
from jaxcausal.gformula.regimes import Regime
from jaxcausal.learners.evaluate import fitted_mean, over_draws
from jaxcausal.learners.protocol import Learner, Model
from jaxcausal.results.idata import data_tree
from jaxcausal.results.summary import check_convergence, summarise
from jaxcausal.sampling.chains import Job, Schedule, run_chains
from jaxcausal.sampling.runtime import Seed, as_key
from jaxcausal.tables.cohort import Cohort
from jaxcausal.trees import SoftBART

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class GFormula:
    """G-computation: a model for each variable at each wave, given all that precedes it.

    Attributes:
        learner: How each of them is modelled.
    """

    learner: Learner = field(default_factory=SoftBART)

    def __post_init__(self) -> None:
        if isinstance(self.learner, type) or not isinstance(self.learner, Learner):
            raise TypeError(
                f"learner must be a learner such as jc.SoftBART(), not {self.learner!r}."
            )

    def fit(
        self,
        cohort: Cohort,
        *,
        seed: Seed,
        draws: int = 500,
        warmup: int = 300,
        chains: int = 4,
        thin: int = 2,
        progress: bool = True,
    ) -> GFormulaFit:
        """Sample every conditional model, on all cores.

        Args:
            cohort: The data.
            seed: An integer or a JAX key.
            draws: Draws kept per chain.
            warmup: Sweeps discarded at the start of each chain.
            chains: The number of chains.
            thin: Sweeps per draw kept.
            progress: Whether to show a progress bar.
        """
        if not isinstance(cohort, Cohort):
            raise TypeError(f"fit needs a jc.Cohort, not a {type(cohort).__name__}.")
        schedule, key = Schedule(draws, warmup, chains, thin), as_key(seed)
        layout = Layout(cohort)
        models = tuple(self.learner.model(equation.family) for equation in layout.equations)
        jobs = [
            Job(model, model.init(equation.data, equation.columns), equation.data)
            for model, equation in zip(models, layout.equations, strict=True)
        ]
        sampled = run_chains(jobs, key, schedule, progress=progress)
        means = [
            over_draws(fitted_mean, job.kernel, draw, job.data)
            for job, draw in zip(jobs, sampled, strict=True)
        ]
        fit = GFormulaFit(self, layout, schedule, models, tuple(sampled), np.stack(means, axis=-1))
        summary = fit.summary()
        check_convergence(summary, [f"the fitted mean of {name}" for name in summary.index])
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class GFormulaFit:
    """The posterior of every conditional model.

    Its summary has a row per model, such as `memory[5]`: the mean of its fitted values over the
    people it was fitted to. That is a probability for a discrete variable, survival or attendance,
    and on the log scale for a positive variable.
    """

    specification: GFormula
    layout: Layout
    schedule: Schedule
    models: tuple[Model, ...]
    draws: tuple[PyTree, ...]
    standard_means: Float[np.ndarray, "chain draw equation"]

    @property
    def cohort(self) -> Cohort:
        """The data."""
        return self.layout.cohort

    def compare(
        self,
        regimes: Mapping[str, Regime],
        *,
        seed: Seed,
        strata: Strata | None = None,
        by: Hashable | pd.Series | None = None,
        people: int | None = None,
        progress: bool = True,
    ) -> Effects:
        """Simulate the natural course and each regime, and contrast them at every wave.

        Args:
            regimes: A `Shift`, `Threshold` or `Set` under each name.
            seed: An integer or a JAX key.
            strata: The assumptions that identify the SAIE. Without them it is not reported.
            by: A baseline column, or a Series indexed by id, for effects within its levels too.
            people: Pseudo-persons per draw. By default, enough that simulation adds under 5% to the
                posterior variance of every contrast, up to 32,768.
            progress: Whether to show a progress bar.
        """
        if strata is not None and not isinstance(strata, Strata):
            raise TypeError(f"strata must be a jc.Strata, not {strata!r}.")
        effects = compare(
            self.layout,
            self.models,
            self.draws,
            regimes,
            strata=strata,
            by=by,
            people=people,
            key=as_key(seed),
            progress=progress,
        )
        summary = effects.summary()
        names = ["{} of {!r} at {} in group {}".format(*row) for row in summary[KEYS].to_numpy()]
        check_convergence(summary, names)
        return effects

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Each model's mean fitted value, with equal-tailed intervals."""
        means = self.layout.unstandardise(self.standard_means)
        return summarise(means, prob).set_axis(pd.Index(self._labels, name="parameter"))

    @cached_property
    def idata(self) -> xr.DataTree:
        """The mean fitted values for ArviZ, with the dimension `model`."""
        posterior = {"fitted_mean": self.layout.unstandardise(self.standard_means)}
        return data_tree(
            {"posterior": posterior}, {"fitted_mean": ["model"]}, {"model": self._labels}
        )

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Each model's mean fitted value beside the mean that was observed."""
        from jaxcausal.gformula.plots import plot_fit

        return plot_fit(self.layout, self.summary(prob=prob), prob)

    @property
    def _labels(self) -> list[str]:
        return [self.layout.label(equation) for equation in self.layout.equations]

    def __repr__(self) -> str:
        return (
            f"GFormulaFit: {len(self.models)} models of {len(self.layout.people)} people over "
            f"{len(self.cohort.waves)} waves; {self.schedule.chains} chains of {self.schedule.draws} "
            f"draws\nlearner: {self.specification.learner}"
        )
