"""Cohorts for the sensitivity analyses that need a refit."""

from collections.abc import Hashable

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcausal.common.arguments import require_number
from jaxcausal.gformula.inference.pointwise import redraw
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.inference.propensity import propensity_scores
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners.protocol import Predictors
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.known import bind_rules
from jaxcausal.tables.cohort.lead_in import find_wave
from jaxcausal.tables.errors import show


def trim(
    posterior: CohortPosterior,
    name: Hashable | None,
    above: float | None,
    start: float | None,
    within: tuple[float, float] | None,
) -> Cohort:
    """The cohort that `GFormulaFit.trim` fits, given its arguments."""
    cohort = posterior.layout.cohort
    names = [own.name for own in cohort.treatments]
    if name not in (None, *names):
        raise ValueError(f"treatment must be one of {names}, not {name!r}.")
    named = [own for own in cohort.treatments if name in (None, own.name)]
    suited = [own.name for own in named if len(own.levels) == (2 if above is None else 0)]
    if not suited or (within if above is not None else start) is not None:
        kinds = {0: "continuous", 2: "binary"}
        raise ValueError(
            "trim needs a continuous treatment with above= and any start=, or a binary one with neither "
            f"and any within=, and {named[0].name!r} is {kinds.get(len(named[0].levels), 'discrete')}. To "
            "see whether a regime stays within the data, use the effects' positivity()."
        )
    if len(suited) > 1:
        raise ValueError(f"Say with treatment= which of {suited} to trim on.")
    if above is None:
        if within is not None and not (
            np.shape(within) == (2,) and 0 <= within[0] < within[1] <= 1
        ):
            raise ValueError(f"within must be two chances, such as (0.05, 0.95), not {within!r}.")
        return _overlapping(posterior, suited[0], within)
    require_number("above", above)
    first = cohort.times[0 if start is None else find_wave("start", start, cohort.times)]
    return _with_counterparts(posterior, suited[0], above, first)


def _with_counterparts(
    posterior: CohortPosterior, name: Hashable, above: float, start: float
) -> Cohort:
    """Without the people who, at some wave, are above the threshold and like nobody below it.

    Waves that share a model are judged together, on each of its propensity scores.
    """
    layout, cohort = posterior.layout, posterior.layout.cohort
    scores, lonely = propensity_scores(posterior, name), np.zeros(len(cohort.ids), bool)
    for pool in dict.fromkeys(tuple(layout.history.pooled_with(index)) for index in scores):
        indices = [k for k in pool if cohort.waves[layout.nodes[k].wave] >= start]
        if not indices:
            continue
        seen = np.array([layout.nodes[k].offset + layout.nodes[k].values for k in indices])
        if not (seen <= above).any():
            label = layout.label(layout.equations[layout.equations_of[pool[0]][0]])
            raise ValueError(f"Nobody has {name!r} at or below {above} in {label}.")
        for score in np.swapaxes([scores[k] for k in indices], 0, 1):
            lonely[layout.people] |= ((seen > above) & _outside(score, seen <= above)).any(axis=0)
    return cohort.without(lonely, f"trimmed: {name!r} is above {above}, unlike anyone's below it")


def _overlapping(
    posterior: CohortPosterior, name: Hashable, within: tuple[float, float] | None
) -> Cohort:
    """Without the people whose chance of a binary treatment, when it is first set, is outside a range.

    By default it is the range that the treated and the untreated share. Those who had no choice go too.
    Later waves are not looked at, since a later score depends on the earlier treatment, and on survival.
    """
    layout, cohort = posterior.layout, posterior.layout.cohort
    scores = propensity_scores(posterior, name)
    index = next((k for k in scores if layout.nodes[k].wave >= cohort.origin), None)
    if index is None:
        raise ValueError(f"{name!r} does not vary from time zero on, so there is nothing to trim.")
    node, (score,), lonely = layout.nodes[index], scores[index], np.zeros(len(cohort.ids), bool)
    earlier = [own for own in layout.nodes[:index] if own.wave >= cohort.origin]
    if any(own.fatal for own in earlier):
        raise ValueError(
            f"{name!r} first varies after some people have died, so trimming would remove survivors only. "
            f"Give the Cohort time_zero={show(cohort.waves[node.wave])}, and fit again."
        )
    if within is None:
        lonely[layout.people] = _outside(score, node.values == 0) | _outside(
            score, node.values == 1
        )
        reason = "unlike anyone's with the other treatment"
    else:
        lonely[layout.people] = (score < within[0]) | (score > within[1])
        reason = f"outside {within[0]} to {within[1]}"
    lonely[layout.people] |= np.isnan(score) & ~np.isnan(node.values)
    if len(np.unique(node.values[~lonely[layout.people] & ~np.isnan(node.values)])) < 2:
        raise ValueError(
            f"Trimming would leave nobody at one level of {name!r}: they do not overlap."
        )
    return cohort.without(lonely, f"trimmed: the chance of {name!r} is {reason}")


def _outside(score: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whose score is outside the range of some others'."""
    return (score < np.nanmin(score[others])) | (score > np.nanmax(score[others]))


def _moved_forward(layout: Layout, values: np.ndarray, waves: int, index: int) -> Predictors:
    """The history before a node, with each changing variable's values taken from some waves later."""
    variables, moved = layout.cohort.variables, []
    for node in layout.nodes:
        if node.variable is None:
            moved.append(node.values)
            continue
        grid = values[variables.index(node.variable)][: node.wave + waves + 1, layout.people]
        moved.append(grid[~np.isnan(grid).all(axis=1)][-1] - node.offset)
    return layout.history.before(layout.encoding, np.array(moved), index)


def imputed_cohort(posterior: CohortPosterior, name: Hashable, key: PRNGKeyArray) -> Cohort:
    """With a covariate drawn, at the waves after its last, from its last model and one posterior draw."""
    layout, cohort, rng = posterior.layout, posterior.layout.cohort, as_generator(key)
    past = layout.past(name, len(layout.nodes))
    if (
        not past
        or past[-1].role != "covariate"
        or past[-1].given
        or past[-1].wave + 1 == cohort.visit_waves
    ):
        raise ValueError(
            f"{name!r} must be a covariate that is measured after the first wave, but not at the last."
        )
    node, index = past[-1], [variable.name for variable in cohort.variables].index(name)
    for rule in bind_rules(cohort.rules, cohort.variables, cohort.waves.name):
        if index in (rule.subject, *(own.name for own in rule.condition.inputs)):
            raise ValueError(
                f"{name!r} cannot be imputed forward, since the rule that "
                f"{cohort.variables[rule.subject].name!r} is {rule.given} involves it. Fit without the rule."
            )
    draw = int(rng.integers(posterior.schedule.chains * posterior.schedule.draws))
    values = cohort.values.copy()
    for other, row in zip(
        layout.nodes, layout.completed(posterior.imputed[posterior.locate(draw)]), strict=True
    ):
        if other.variable:
            values[cohort.variables.index(other.variable), other.wave, layout.people] = (
                other.offset + row
            )
    last = next(k for k, other in enumerate(layout.nodes) if other is node)
    for wave in range(node.wave + 1, cohort.visit_waves):
        x = _moved_forward(layout, values, wave - node.wave, last)
        value = node.offset + redraw(posterior, last, draw, x, rng).astype(float)
        if node.absorbed_by is not None:
            value = np.maximum(value, values[index, wave - 1, layout.people])
        values[index, wave, layout.people] = value
    values[index, : node.wave + 1] = cohort.values[index, : node.wave + 1]
    return cohort.completed(name, values[index])
