"""A fitted g-computation, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import jax
import numpy as np
import pandas as pd

from jaxcausal.common.arguments import require_count
from jaxcausal.common.files import PathLike
from jaxcausal.common.notices import warn
from jaxcausal.gformula import sensitivity
from jaxcausal.gformula.compare import FittedModels
from jaxcausal.gformula.inference.densities import require_unchanged, with_densities
from jaxcausal.gformula.inference.misfit import Miss, worst_miss
from jaxcausal.gformula.inference.pointwise import observations
from jaxcausal.gformula.inference.posterior import CohortPosterior, sample_posterior
from jaxcausal.gformula.inference.tasks import identify_tasks, list_tasks
from jaxcausal.gformula.model.incidence import Cause
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.limits import DEFAULT_LAGS, require_room
from jaxcausal.gformula.pooled import PooledFit
from jaxcausal.gformula.results import checks
from jaxcausal.gformula.results.coefficients import ModelCoefficients, glm_coefficients
from jaxcausal.gformula.results.idata import fit_tree
from jaxcausal.gformula.results.imputed import Imputed, check_acceptance, check_known_rules
from jaxcausal.gformula.simulation.histories import PassInputs, pass_inputs, simulate_histories
from jaxcausal.gformula.simulation.interventions import Regimes
from jaxcausal.gformula.simulation.program import Competing
from jaxcausal.learners.protocol import Learner, as_learner
from jaxcausal.results.fit import Fit, finish
from jaxcausal.results.origin import recorded
from jaxcausal.results.request import start_run
from jaxcausal.results.summary import ConvergenceWarning, check_convergence
from jaxcausal.sampling.chains import Schedule
from jaxcausal.sampling.continuation import Sampled
from jaxcausal.sampling.seeds import Seed, as_key
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.formula import Formula

if TYPE_CHECKING:
    import xarray as xr


def sample_cohort(
    cohort: Cohort,
    learners: Mapping[Hashable, Learner],
    lags: int,
    seed: Seed,
    schedule: Schedule,
    progress: bool,
    checkpoint: PathLike | None,
) -> Sampled[GFormulaFit]:
    """Sample every model of a cohort, on a summary with so many `lags`; with 0, on the whole history."""
    schedule.require_room(4 * cohort.gaps.sum())
    shaped = [
        v.name for v in cohort.variables if v.shape and as_learner(learners[v.name]).learns_shapes
    ]
    depth = _deepest_lag(cohort, learners, lags) if lags else 0
    layout = Layout(
        cohort, _hazards(cohort, learners), shaped=tuple(shaped), lags=lags, depth=depth
    )
    require_room(layout)
    tasks = list_tasks(layout, learners)
    request = identify_tasks(layout, tasks), cohort.content
    run = start_run(request, seed, schedule, progress, checkpoint)
    sampled = sample_posterior(layout, tasks, run)
    return sampled.then(lambda posterior, _: GFormulaFit(learners, with_densities(posterior)))


def _check_divergences(posterior: CohortPosterior) -> None:
    for draw in posterior.site_draws.values():
        if draw.diverging.any():
            warn(
                f"In a model that NUTS samples, {draw.diverging.sum()} of {draw.diverging.size} "
                "trajectories diverged, so part of its posterior may be missed. Fit again with a "
                "longer warmup=, or give it narrower or non-centred priors.",
                ConvergenceWarning,
            )
            break


def _deepest_lag(cohort: Cohort, learners: Mapping[Hashable, Learner], lags: int) -> int:
    """How many lags a summary must keep: those asked for, and any that a formula uses."""
    formulas = {as_learner(learner).formula for learner in learners.values()}
    used = [r.lag for text in formulas if text for r in Formula.parse(text).references()]
    if (deepest := max([lags, *used])) > max(cohort.visit_waves - 1, DEFAULT_LAGS):
        raise ValueError(
            f"A lag of {deepest} has no value at any wave, since there are {cohort.visit_waves}."
        )
    return deepest


def _hazards(cohort: Cohort, learners: Mapping[Hashable, Learner]) -> tuple[Cause, ...]:
    """The causes whose learners can use the exact times, if the cohort has them."""
    causes: tuple[Cause, ...] = () if cohort.lived is None else ("competing", "survival")
    return tuple(
        cause for cause in causes if cause in learners and as_learner(learners[cause]).timed
    )


@dataclass(frozen=True, eq=False, repr=False)
class GFormulaFit(FittedModels, Fit):
    """The posterior of every conditional model, which `GFormula.fit` returns.

    Its summary has a row per model, such as `memory[5]`, or `memory[1..60]` for one that serves many
    waves: the mean of its fitted values over the rows it was fitted to. That is a probability for a
    discrete variable, survival or attendance, and on the log scale for a positive variable. A mass, and
    staying unchanged, have rows of their own, such as `dose = 0[5]`; `dose[5]` is then of the other values.

    Its `idata` has those as `fitted_mean` by `model`, the `GLM` learners' `coefficient` by
    `model_term`, and any gaps' acceptance rates. The likelihood and the replicates, `y`, are of each
    `observation` of the outcome, given the person's history.

    Example:
        print(fit)
    """

    learners: Mapping[Hashable, Learner]
    posterior: CohortPosterior

    @property
    def cohort(self) -> Cohort:
        """The data."""
        return self.posterior.layout.cohort

    @property
    def history(self) -> Literal["whole", "summary"]:
        """The kind of history that the models are of, as `GFormula` describes them."""
        return "summary" if self.posterior.layout.summarised else "whole"

    @property
    def lags(self) -> int | None:
        """How many values before each variable's latest a summary gives the learners."""
        return self.posterior.layout.lags or None

    @cached_property
    def _miss(self) -> Miss | None:
        learners = self.learners.items()
        return worst_miss(
            self.posterior, [name for name, own in learners if as_learner(own).formula]
        )

    @property
    def _posteriors(self) -> tuple[CohortPosterior, ...]:
        return (self.posterior,)

    @recorded
    def check(self, *, seed: Seed, people: int = 4096, progress: bool = True) -> checks.Check:
        """The simulated natural course beside the data, wave by wave.

        Means are among those who would attend, with an attender's empty cells at their imputed means.
        Survival is against Kaplan and Meier's estimate from all recorded events and deaths, and the
        risk of each cause against Aalen and Johansen's.
        Text and categories count as their levels' positions.

        Args:
            seed: An integer or a JAX key.
            people: Pseudo-persons per posterior draw.
            progress: Whether to show a progress bar.

        Returns:
            The posterior of each simulated mean and risk, beside the `observed` one. Its
            `distributions` has the same for quantiles, masses and changes from the last wave.

        Example:
            fit.check(seed=2).plot()
        """
        require_unchanged(self.posterior)
        return checks.check_natural_course(self.posterior, as_key(seed), people, progress)

    @recorded
    def imputed(self) -> Imputed:
        """The values that the fit imputed for missing ones.

        Returns:
            Their posterior, and the acceptance rates of their proposals.

        Example:
            incomplete = jc.Cohort(
                ageing.table, id="id", time="year", treatment="sbp", outcome="memory", death_time="died_at"
            )
            imputed = gformula.fit(incomplete, seed=0, draws=200).imputed()
        """
        return Imputed(self.posterior)

    def histories(
        self,
        regimes: Regimes | None = None,
        *,
        seed: Seed,
        people: int = 1000,
        draw: int = 0,
        competing: Competing = "kept",
    ) -> pd.DataFrame:
        """Simulate the same pseudo-persons under the natural course and each regime, for one draw.

        Args:
            regimes: A regime under each name; with several treatments, a dict of them by treatment.
            seed: An integer or a JAX key.
            people: The number of pseudo-persons.
            draw: The posterior draw. Draws are numbered through the chains, end to end.
            competing: Whether a competing event is "kept" or "removed", as in `compare`.

        Returns:
            A row per regime, person and wave alive, with `natural_<treatment>` beside the treatment
            given. If the cohort has a column named `regime`, ours is `regime_`.

        Example:
            print(fit.histories(regimes, seed=1).head())
        """
        require_unchanged(self.posterior)
        return simulate_histories(
            self.posterior, regimes or {}, as_key(seed), people, draw, competing
        )

    def pass_inputs(
        self,
        regimes: Regimes | None = None,
        *,
        seed: Seed,
        people: int = 1024,
        draw: int = 0,
        competing: Competing = "kept",
    ) -> PassInputs:
        """What `forward_pass` needs to simulate the natural course and some regimes, for one draw.

        Args:
            regimes: A regime under each name; with several treatments, a dict of them by treatment.
            seed: An integer or a JAX key.
            people: The pseudo-persons in a block.
            draw: The posterior draw, numbered through the chains, end to end.
            competing: Whether a competing event is "kept" or "removed", as in `compare`.

        Returns:
            Its first five `arguments`, and a table of the `steps` at which it reports.

        Example:
            inputs = fit.pass_inputs(regimes, seed=1)
        """
        require_unchanged(self.posterior)
        return pass_inputs(self.posterior, regimes or {}, as_key(seed), people, draw, competing)

    @recorded
    def trim(
        self,
        *,
        seed: Seed,
        above: float | None = None,
        start: float | None = None,
        within: tuple[float, float] | None = None,
        treatment: Hashable | None = None,
        checkpoint: PathLike | None = None,
        progress: bool = True,
    ) -> GFormulaFit:
        """Refit without the people who have no counterpart with another treatment.

        For a continuous treatment, they are those above a threshold whose propensity score is outside the
        range of the others'. For a binary one, they are those whose chance of it at its first wave is
        outside the range that the treated and the untreated share. The effects are of the people left.

        Args:
            seed: An integer or a JAX key.
            above: For a continuous treatment, the threshold.
            start: For a continuous treatment, the time of the first wave at which to look; by default,
                time zero.
            within: For a binary treatment, the range of chances to keep instead, such as (0.05, 0.95).
            treatment: The treatment to trim on, if there are several.
            checkpoint: A file that keeps the chains as they run. The same call goes on from it.
            progress: Whether to show a progress bar.

        Returns:
            The fit to the people who are left.

        Example:
            print(fit.trim(above=140, start=5, seed=3).cohort.set_aside["reason"].value_counts())
        """
        require_unchanged(self.posterior)
        cohort = sensitivity.trim(self.posterior, treatment, above, start, within)
        lags, schedule = self.posterior.layout.lags, self.posterior.schedule
        sampled = sample_cohort(cohort, self.learners, lags, seed, schedule, progress, checkpoint)
        return finish(sampled, automatic=False)

    @recorded
    def impute_forward(
        self,
        covariate: Hashable,
        *,
        seed: Seed,
        imputations: int = 5,
        checkpoint: PathLike | None = None,
        progress: bool = True,
    ) -> PooledFit:
        """Refit, with one chain each, on several imputations of a covariate no longer measured.

        It is drawn at each later wave from its last model, with the history moved forward.

        Args:
            covariate: A column that is measured after the first wave, but not at the last.
            seed: An integer or a JAX key.
            imputations: The number of imputations.
            checkpoint: A file name, after which each imputation's own checkpoint is named.
            progress: Whether to show a progress bar.

        Returns:
            The fits, as one result.

        Example:
            pooled = fit.impute_forward("cholesterol", seed=4)
        """
        require_unchanged(self.posterior)
        require_count("imputations", imputations)
        schedule, fits = replace(self.posterior.schedule, chains=1), []
        keys = jax.random.split(as_key(seed), (imputations, 2))
        for number, (imputation_key, key) in enumerate(keys):
            cohort = sensitivity.imputed_cohort(self.posterior, covariate, imputation_key)
            path = None if checkpoint is None else f"{checkpoint}.imputation{number}"
            # One chain cannot be judged alone: convergence is checked on the pooled effects.
            lags = self.posterior.layout.lags
            fit = sample_cohort(cohort, self.learners, lags, key, schedule, progress, path).read()
            _check_divergences(fit.posterior)
            fits.append(fit)
        return PooledFit(tuple(fits))

    def pointwise(self, variable: Hashable) -> xr.DataTree:
        """The draws for ArviZ, with the likelihood and the replicates of a variable of your choice.

        Args:
            variable: A modelled column, or "survival".

        Returns:
            A tree like `idata`, in which `y` is that variable.

        Example:
            print(fit.pointwise("sbp")["log_likelihood"])
        """
        require_unchanged(self.posterior)
        return fit_tree(self.imputed(), glm_coefficients(self.posterior, self.learners), variable)

    @recorded
    def coefficients(self, model: Hashable | None = None) -> ModelCoefficients:
        """The coefficients of the `GLM` learners, for one unit of each term.

        Each has a `scale`. That is the response's own "units", or its "log"; or for a binary model
        the "probit" or "log-odds" of what its name says, such as surviving. A variable whose shape is
        learned has the "average slope" of its mean in its own units, with its spread held fixed; or,
        if it takes few values, slopes on a "latent" scale with a standard deviation of about 1.

        Args:
            model: A model's name in the summary, such as "memory[5]", or a variable's. By default,
                every model that a `GLM` fitted.

        Returns:
            The posterior of each model's intercept and slopes, and of a normal model's `noise`.

        Example:
            coefficients = fit.coefficients("memory[5]")
        """
        if (found := glm_coefficients(self.posterior, self.learners, model)) is not None:
            return found
        if (every := glm_coefficients(self.posterior, self.learners)) is None:
            raise ValueError("No model here has coefficients. Fit with jc.GLM() as a learner.")
        known = every.labels["model"].unique().tolist()
        raise ValueError(f"The models that a GLM fitted are {known}, and not {model!r}.")

    def sites(self, model: str) -> dict[str, np.ndarray]:
        """The draws of a model that NUTS samples, such as a `NumPyroLearner`'s.

        Args:
            model: Its name in the summary, such as "memory[5]".

        Returns:
            Each sampled site's draws by name, led by (chain, draw).

        Example:
            robust_fit = jc.GFormula({"memory": robust}, default=glm).fit(cohort, seed=0, draws=200)
            print(robust_fit.sites("memory[5]")["noise"].mean())
        """
        found = self.posterior.site_draws
        if model not in found:
            raise ValueError(f"The models that NUTS samples are {list(found)}, and not {model!r}.")
        return {name: own.copy() for name, own in found[model].sites.items()}

    @property
    def _response(self) -> Hashable:
        return self.cohort.outcome.name if self.cohort.outcome else "survival"

    @property
    def _pointwise_size(self) -> int:
        found = observations(self.posterior.layout, self._response)
        return self.posterior.fitted[..., 0].size * sum(map(len, found.values()))

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        require_unchanged(self.posterior)
        wanted = pointwise and self._pointwise_size
        coefficients = glm_coefficients(self.posterior, self.learners)
        return fit_tree(self.imputed(), coefficients, self._response if wanted else None)

    def _require_unchanged(self) -> None:
        require_unchanged(self.posterior)

    def _warn(self) -> None:
        _check_divergences(self.posterior)
        summary = self.summary()
        check_convergence(summary, [f"the fitted mean of {name}" for name in summary.index])
        check_acceptance(self.imputed())
        check_known_rules(self.posterior)

    def __repr__(self) -> str:
        layout, schedule = self.posterior.layout, self.posterior.schedule
        rates = self.imputed().acceptance()
        imputed = (
            f"{rates['gaps'].sum()} values imputed, with acceptance rates of "
            f"{rates['accepted'].min():.0%} to {rates['accepted'].max():.0%}\n"
        )
        return (
            f"GFormulaFit: {len(layout.equations)} models of {len(layout.people)} people over "
            f"{self.cohort.visit_waves} waves; {schedule.chains} chains of {schedule.draws} draws\n"
            + imputed * (not rates.empty)
            + "\n".join(dict.fromkeys(map(str, self.learners.values())))
        )
