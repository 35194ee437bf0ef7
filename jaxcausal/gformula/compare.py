"""What every fitted g-computation answers: its summary, and the effects of regimes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.common.notices import warn
from jaxcausal.gformula.inference.densities import require_unchanged
from jaxcausal.gformula.inference.misfit import Miss, warn_of
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.incidence import draw_lateness
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.results.dose_response import DoseResponse, read_grid
from jaxcausal.gformula.results.effects import Effects, check_effects
from jaxcausal.gformula.simulation import montecarlo
from jaxcausal.gformula.simulation.estimands import Strata
from jaxcausal.gformula.simulation.estimator import SUPPORT, Estimator, sample_strata
from jaxcausal.gformula.simulation.interventions import NATURAL, Regimes
from jaxcausal.gformula.simulation.montecarlo import Simulated, Simulation
from jaxcausal.gformula.simulation.population import EVERYONE, Start
from jaxcausal.gformula.simulation.program import Competing, make_plan
from jaxcausal.gformula.simulation.regimes import Regime
from jaxcausal.gformula.simulation.support import check_population, check_support
from jaxcausal.results.origin import describe, recorded
from jaxcausal.results.result import Result
from jaxcausal.results.summary import ConvergenceWarning, summarise
from jaxcausal.sampling.priors import Uncertain, require_uncertain
from jaxcausal.sampling.seeds import Seed, as_generator, as_key
from jaxcausal.tables.cohort.cohort import Cohort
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
        key, each = as_key(seed), []
        keys = jax.random.split(key, len(self._posteriors)) if self._posteriors[1:] else [key]
        for posterior, own_key in zip(self._posteriors, keys, strict=True):
            require_unchanged(posterior)
            _require_a_shift(posterior.layout, dropout_shift)
            cohort, count = (
                posterior.layout.cohort,
                posterior.schedule.chains * posterior.schedule.draws,
            )
            rule_key, strata_key, simulation_key = jax.random.split(own_key, 3)

            roles = "survival", "treatment", "outcome"
            plan = make_plan(
                posterior,
                regimes,
                rule_key,
                roles=roles,
                dropout_shift=dropout_shift,
                competing=competing,
            )
            names = (NATURAL, *regimes)
            if reference not in names:
                raise ValueError(f"reference must be one of {names}, not {reference!r}.")
            sampled = sample_strata(strata, cohort, strata_key, count)
            lateness = draw_lateness(
                cohort, as_generator(strata_key), count, direct=competing == "removed"
            )
            estimator = Estimator(cohort, plan, names.index(reference), sampled, lateness)

            start = Start.of(posterior.layout, population, accept)
            check_population(start)
            groups = start.groups(by)
            blocks, size = montecarlo.block_sizes(people, max(len(groups.names), 1))
            block = start.population(groups, size)

            simulation = Simulation(plan, block, simulation_key, estimator, bool(groups.names))
            simulated = simulation.run(blocks, progress=progress)
            _check_simulated(simulated, cohort, names)
            each.append(_as_effects(simulated, posterior, names, reference, groups.names))
        warn_of(self._miss)
        return check_effects(replace(_pool(each), competing=competing))

    @recorded
    def dose_response(
        self,
        regime: Callable[[Any], Regime | Mapping[Hashable, Regime]],
        doses: Iterable[float],
        *,
        seed: Seed,
        reference: float | Regime | Mapping[Hashable, Regime] | None = None,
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
            competing=competing,
            by=by,
            population=population,
            accept=accept,
            people=people,
            progress=progress,
        )
        return DoseResponse(tuple(names), label, described, effects)


def _require_a_shift(layout: Layout, dropout_shift: Uncertain | None) -> None:
    """Refuse a `dropout_shift` that cannot act."""
    if dropout_shift is None:
        return
    require_uncertain("dropout_shift", dropout_shift)
    outcome = layout.cohort.outcome
    if outcome is None or outcome.levels or outcome.kind == "positive":
        raise ValueError("dropout_shift needs a continuous outcome.")
    if not any(node.presence for node in layout.nodes):
        raise ValueError(
            f"dropout_shift would change nothing: everyone alive has {outcome.name!r} wherever it is "
            "measured. (Under truncation, those with a gap at the first wave are left out altogether.)"
        )


def _check_simulated(simulated: Simulated, cohort: Cohort, names: Sequence[str]) -> None:
    """Refuse what could not be computed, and warn of extrapolation and of simulation error."""
    estimands, added, people = simulated
    check_support(estimands, cohort, names)
    montecarlo.require_finite(estimands["survival"][:, :, cohort.origin :])
    if cohort.outcome:
        waves = [wave for wave in cohort.outcome.waves if wave >= cohort.origin]
        montecarlo.require_finite(estimands["mean"][:, :, waves])
    if (worst := montecarlo.worst_added_variance(added)) >= montecarlo.ADDED_VARIANCE:
        warn(
            f"With {people:,} pseudo-persons, simulation adds up to {worst:.0%} to the variance of a "
            "contrast, so its interval is too wide: see simulation_error(). Raise people=.",
            ConvergenceWarning,
        )


def _as_effects(
    simulated: Simulated,
    posterior: CohortPosterior,
    names: tuple[str, ...],
    reference: str,
    levels: Sequence[Any],
) -> Effects:
    """The estimands by chain, with the shares intervened on under their treatments' names."""
    (estimands, added, people), cohort, schedule = (
        simulated,
        posterior.layout.cohort,
        posterior.schedule,
    )
    for place, treatment in enumerate(cohort.treatments):
        name = "intervened" if len(cohort.treatments) == 1 else f"intervened_{treatment.name}"
        estimands[name], added[name] = (
            estimands["changed"][:, place].copy(),
            added["changed"][place],
        )
        estimands[name][:, :, : cohort.origin] = np.nan
        estimands[name][:, :, cohort.visit_waves :] = np.nan
    draws = {
        name: values.reshape(schedule.chains, schedule.draws, *values.shape[1:])
        for name, values in estimands.items()
    }
    support = {name: draws.pop(name)[..., 0] for name in SUPPORT}
    return Effects(
        draws, names, reference, (EVERYONE, *levels), cohort.outline, people, added, support
    )


def _pool(each: Sequence[Effects]) -> Effects:
    """Several imputations' effects as one, with their chains side by side."""

    def join(parts: Sequence[dict[str, np.ndarray]], how: Any) -> dict[str, np.ndarray]:
        return {name: how([part[name] for part in parts], axis=0) for name in parts[0]}

    return replace(
        each[0],
        draws=join([effects.draws for effects in each], np.concatenate),
        support=join([effects.support for effects in each], np.concatenate),
        added_variance=join([effects.added_variance for effects in each], np.mean),
        people=min(effects.people for effects in each),
    )
