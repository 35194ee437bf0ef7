"""From one or more posteriors to the effects of some regimes, by each estimator."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jaxcausal.common.notices import warn
from jaxcausal.gformula.correction import choice
from jaxcausal.gformula.correction.correction import Corrected, Correction
from jaxcausal.gformula.inference.densities import require_unchanged
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.incidence import draw_lateness
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.results import weighting
from jaxcausal.gformula.results.cross_check import ESTIMATORS, CrossCheck, rows_of
from jaxcausal.gformula.results.effects import Effects
from jaxcausal.gformula.simulation import montecarlo
from jaxcausal.gformula.simulation.estimands import Strata
from jaxcausal.gformula.simulation.estimator import SUPPORT, Estimator, sample_strata
from jaxcausal.gformula.simulation.interventions import NATURAL, Regimes
from jaxcausal.gformula.simulation.montecarlo import Simulated, Simulation
from jaxcausal.gformula.simulation.population import EVERYONE, Groups, Start
from jaxcausal.gformula.simulation.program import Competing, make_plan
from jaxcausal.gformula.simulation.support import check_limits, check_population, check_support
from jaxcausal.results.summary import ConvergenceWarning
from jaxcausal.sampling.priors import Uncertain, require_uncertain
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.values.plausibility import Accept


class _PlugIn(NamedTuple):
    """One posterior's plug-in effects, and what its correction is made from."""

    effects: Effects
    posterior: CohortPosterior
    estimator: Estimator
    groups: Groups
    keys: tuple[PRNGKeyArray, PRNGKeyArray]


@dataclass(frozen=True)
class Comparison:
    """Some regimes, and all that `compare` is told of how to contrast them. See that method."""

    posteriors: Sequence[CohortPosterior]
    regimes: Regimes
    key: PRNGKeyArray
    reference: str
    competing: Competing
    by: Hashable | pd.Series | None
    people: int | None
    progress: bool
    strata: Strata | None = None
    population: Any = None
    accept: Accept = None
    dropout_shift: Uncertain | None = None

    def effects(self, estimator: choice.Choice) -> Effects:
        """The plug-in effects, with the corrected draws in the rows that get them."""
        if estimator not in (options := get_args(choice.Choice.__value__)):
            raise ValueError(f"estimator must be one of {list(options)}, not {estimator!r}.")
        observed = self.population is None and self.dropout_shift is None
        if estimator == "corrected" and not observed:
            raise ValueError(
                "The correction weighs the cohort's own people and outcomes, so it cannot go with "
                'population= or dropout_shift=. Use estimator="plug-in".'
            )
        each = self._plug_ins()
        effects = _pool([own.effects for own in each], self.competing)
        suitable = all(choice.suits_the_study(own.layout) for own in self.posteriors)
        if estimator == "plug-in" or (estimator == "auto" and not (observed and suitable)):
            return effects
        found = []
        for correction in map(self._correction, each):
            if estimator == "corrected":
                wanted = choice.required(correction, effects.regimes)
            elif not (
                choice.suits_the_regimes(correction)
                and (wanted := choice.stable(correction))[:, 1:].any()
            ):
                return effects
            found.append(correction.estimate(wanted, self.progress))
        return _with_corrected(effects, _join(found), estimator)

    def cross_check(self) -> CrossCheck:
        """Every estimator's effects, with the diagnostics of the first posterior's weights."""
        each = self._plug_ins()
        effects = _pool([own.effects for own in each], self.competing)
        corrections = list(map(self._correction, each))
        found = _join(
            [
                own.estimate(choice.required(own, effects.regimes), self.progress)
                for own in corrections
            ]
        )
        others = [
            replace(
                effects,
                draws={
                    name: own[name].reshape(like.shape)
                    for name, like in effects.draws.items()
                    if name in own
                },
            )
            for own in (found.weighted, found.corrected)
        ]
        return CrossCheck(
            "cross_check",
            *rows_of(dict(zip(ESTIMATORS, [effects, *others], strict=True))),
            effects.outline,
            effects.regimes,
            weights=weighting.effective_sizes(corrections[0], effects.regimes, effects.groups),
            overlap=weighting.overlap(corrections[0]),
            balance=weighting.balance(corrections[0], effects.regimes),
        )

    def _correction(self, own: _PlugIn) -> Correction:
        return Correction.of(own.posterior, self.regimes, own.estimator, own.groups, own.keys)

    def _plug_ins(self) -> list[_PlugIn]:
        count = len(self.posteriors)
        keys = jax.random.split(self.key, count) if count > 1 else [self.key]
        return [self._plug_in(*pair) for pair in zip(self.posteriors, keys, strict=True)]

    def _plug_in(self, posterior: CohortPosterior, key: PRNGKeyArray) -> _PlugIn:
        """Simulate every regime under every draw of one posterior."""
        require_unchanged(posterior)
        _require_a_shift(posterior.layout, self.dropout_shift)
        cohort, count = (
            posterior.layout.cohort,
            posterior.schedule.chains * posterior.schedule.draws,
        )
        rule_key, strata_key, simulation_key = jax.random.split(key, 3)

        plan = make_plan(
            posterior,
            self.regimes,
            rule_key,
            roles=("survival", "treatment", "outcome"),
            dropout_shift=self.dropout_shift,
            competing=self.competing,
        )
        names = (NATURAL, *self.regimes)
        if self.reference not in names:
            raise ValueError(f"reference must be one of {names}, not {self.reference!r}.")
        strata = sample_strata(self.strata, cohort, strata_key, count)
        lateness = draw_lateness(
            cohort, as_generator(strata_key), count, direct=plan.simulator.direct
        )
        estimator = Estimator(cohort, plan, names.index(self.reference), strata, lateness)

        start = Start.of(posterior.layout, self.population, self.accept)
        check_population(start)
        groups = start.groups(self.by)
        blocks, size = montecarlo.block_sizes(self.people, max(len(groups.names), 1))
        block = start.population(groups, size)

        simulation = Simulation(plan, block, simulation_key, estimator, bool(groups.names))
        simulated = simulation.run(blocks, progress=self.progress)
        _check_simulated(simulated, cohort, names)
        effects = _as_effects(simulated, posterior, names, self.reference, groups.names)
        return _PlugIn(
            effects, posterior, estimator, groups, (rule_key, jax.random.fold_in(rule_key, 1))
        )


def _join(each: Sequence[Corrected]) -> Corrected:
    """Several imputations' estimands as one, with their draws end to end."""
    corrected, weighted, added, carriers = zip(*each, strict=True)
    return Corrected(
        _by_name(corrected, np.concatenate),
        _by_name(weighted, np.concatenate),
        _by_name(added, np.mean),
        _by_name(carriers, np.min),
    )


def _by_name(parts: Sequence[dict[str, np.ndarray]], how: Any) -> dict[str, np.ndarray]:
    return {name: how([part[name] for part in parts], axis=0) for name in parts[0]}


def _with_corrected(effects: Effects, found: Corrected, estimator: choice.Choice) -> Effects:
    reference = effects.regimes.index(effects.reference)
    rows = choice.corrected_rows(found, effects.outline, reference, estimator)
    rows = {name: own for name, own in rows.items() if name in effects.draws}
    draws, added = dict(effects.draws), dict(effects.added_variance)
    for name, own in rows.items():
        draws[name] = np.where(own, found.corrected[name].reshape(draws[name].shape), draws[name])
        added[name] = np.where(own, found.added_variance[name], added[name])
    return replace(effects, draws=draws, added_variance=added, corrected=rows)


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
    estimands, added, people, limited = simulated
    check_support(estimands, cohort, names)
    check_limits(limited, names)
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
    (estimands, added, people, _), cohort, schedule = (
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
    if cohort.timeless and not cohort.mortal:
        del draws["survival"], draws["survival_difference"]
    groups, spread = (EVERYONE, *levels), pd.DataFrame(cohort.values[-1]).std(axis=1).to_numpy()
    return Effects(
        draws,
        names,
        reference,
        groups,
        cohort.outline,
        people,
        added,
        support,
        outcome_sd=spread if cohort.outcome else None,
    )


def _pool(each: Sequence[Effects], competing: Competing) -> Effects:
    """Several imputations' effects as one, with their chains side by side."""
    return replace(
        each[0],
        draws=_by_name([effects.draws for effects in each], np.concatenate),
        support=_by_name([effects.support for effects in each], np.concatenate),
        added_variance=_by_name([effects.added_variance for effects in each], np.mean),
        people=min(effects.people for effects in each),
        competing=competing,
    )
