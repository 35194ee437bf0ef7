"""Cohorts for the sensitivity analyses that need a refit."""

from collections.abc import Hashable

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcausal.gformula.inference.pointwise import redraw
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners import evaluate
from jaxcausal.learners.protocol import Predictors
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.known import bind_rules

_SCORE_DRAWS = 50


def trimmed_cohort(
    posterior: CohortPosterior, name: Hashable, above: float, start: float
) -> Cohort:
    """Without the people who, at some wave, are above the threshold and like nobody below it.

    The propensity score is the posterior mean of the treatment's conditional mean, which in a normal
    model determines its whole density. The chance of each mass, and of staying unchanged, is one more
    score. Gaps in the history are at their posterior medians.
    """
    layout, cohort = posterior.layout, posterior.layout.cohort
    stride = -(-posterior.schedule.draws // _SCORE_DRAWS)
    values = layout.completed(np.quantile(posterior.imputed, 0.5, (0, 1), method="lower"))
    stored, lonely = layout.encode(values), np.zeros(len(cohort.ids), bool)
    for equation, model, draws in zip(
        layout.equations, posterior.models, posterior.draws, strict=True
    ):
        indices = [k for k in equation.nodes if cohort.waves[layout.nodes[k].wave] >= start]
        if layout.nodes[equation.node].name != name or not indices:
            continue
        rows, some = layout.history.rows(equation), jax.tree.map(lambda a: a[:, ::stride], draws)
        scores = evaluate.over_draws(evaluate.mean, model, some, rows.predictors(stored))
        by_cell = np.full(values.size, np.nan)
        # Padding shares the first cell, so the rows that count are written last.
        order = np.argsort(rows.weight > 0, kind="stable")
        by_cell[rows.cell[order]] = scores.mean(axis=(0, 1))[order]
        score = by_cell.reshape(values.shape)[indices]
        seen = np.array([layout.nodes[k].offset + layout.nodes[k].values for k in indices])
        if not (seen <= above).any():
            raise ValueError(
                f"Nobody has {name!r} at or below {above} in {layout.label(equation)}."
            )
        others = score[seen <= above]
        outside = (score < np.nanmin(others)) | (score > np.nanmax(others))
        lonely[layout.people] |= ((seen > above) & outside).any(axis=0)
    return cohort.without(lonely, f"trimmed: {name!r} is above {above}, unlike anyone's below it")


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
