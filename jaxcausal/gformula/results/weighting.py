"""What says whether weights can be trusted: their effective size, the overlap, and the balance."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcausal.gformula.correction.correction import Correction
from jaxcausal.gformula.inference.propensity import propensity_scores
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Node

_BINS = 20
_THIRDS = "lowest third", "middle third", "highest third"


def effective_sizes(
    correction: Correction, regimes: Sequence[str], groups: Sequence
) -> pd.DataFrame:
    """By regime, time and group, at each wave's last total: those at risk, and what the weights leave."""
    plan, waves = correction.estimator.plan, correction.posterior.layout.cohort.waves
    pilot, lives = correction.pilot, correction.lives
    last = {
        node.wave: k for k, node in enumerate(plan.reported) if node.role in ("survival", "outcome")
    }
    people = 1.0 * (correction.members > 0) @ lives.followed[plan.indices].T
    rows = [
        (name, waves[wave], group, int(people[g, k]), pilot.size[r, k, g], pilot.mean[r, k, g])
        for r, name in enumerate(regimes)
        for wave, k in last.items()
        for g, group in enumerate(groups)
        if wave >= correction.posterior.layout.cohort.origin
    ]
    columns = ["regime", "time", "group", "at_risk", "effective_size", "mean_weight"]
    return pd.DataFrame(rows, columns=columns)


def _classes(
    node: Node, values: Float[np.ndarray, " person"], count: int
) -> Int[np.ndarray, " person"]:
    """Each value's level or, if they are numeric, which of `count` equal parts of them it is in."""
    if node.levels:
        return values.astype(int)
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


def overlap(correction: Correction) -> pd.DataFrame:
    """A histogram of the propensity scores at each wave, among those who took each treatment."""
    posterior, frames = correction.posterior, []
    layout, cohort = posterior.layout, posterior.layout.cohort
    for treatment in cohort.treatments:
        for index, scores in propensity_scores(posterior, treatment.name).items():
            node = layout.nodes[index]
            counted = ~np.isnan(scores[0]) & ~np.isnan(node.values)
            if node.wave < cohort.origin or not counted.any():
                continue
            score, taken = scores[0][counted], _classes(node, node.values[counted], len(_THIRDS))
            edges = np.histogram_bin_edges(score, _BINS, (0, 1) if node.levels else None)
            for number in np.unique(taken):
                own = {
                    "treatment": treatment.name,
                    "time": cohort.waves[node.wave],
                    "taken": str((treatment.levels or _THIRDS)[number]),
                    "score_from": edges[:-1],
                    "score_to": edges[1:],
                    "people": np.histogram(score[taken == number], edges)[0],
                }
                frames.append(pd.DataFrame(own))
    columns = ["treatment", "time", "taken", "score_from", "score_to", "people"]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=columns)


def _covariates(layout: Layout, index: int, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each variable's latest value before a node, or an indicator for each of its levels."""
    latest = {node.name: k for k, node in enumerate(layout.nodes[:index]) if node.variable}
    for name, k in latest.items():
        levels = variable.levels if (variable := layout.nodes[k].variable) else ()
        if len(levels) <= 2:
            yield str(name), values[k].astype(float)
        else:
            yield from ((f"{name} = {own}", 1.0 * (values[k] == n)) for n, own in enumerate(levels))


def balance(correction: Correction, regimes: Sequence[str]) -> pd.DataFrame:
    """How far each covariate's mean is moved by a wave's weights, in its standard deviations.

    Right weights leave it where it was before that wave's treatment. The crude weights are those that
    ignore the history: for a fixed treatment, they keep just the people who took it.
    """
    layout, plan, lives = correction.posterior.layout, correction.estimator.plan, correction.lives
    followed = lives.followed
    rows, row, table = [], correction.stages.row, correction.pilot.table
    for regime, index in np.argwhere(plan.program.steps.intervention.rule[plan.steps] > 0).tolist():
        node, risk = layout.nodes[index], followed[index]
        own = table[regime][:, risk] * lives.weight[risk]
        before, after = own[row[index - 1] if index else 0], own[row[index]]
        if not after.any():
            continue
        values = lives.values[:, risk]
        classes = _classes(node, values[index], _BINS // 2)
        sums = [np.bincount(classes, weight) for weight in (after, before)]
        crude = before * (sums[0] / np.maximum(sums[1], 1e-30))[classes]
        for name, column in _covariates(layout, index, values):
            if spread := column.std():
                target, *means = (np.average(column, weights=own) for own in (before, crude, after))
                labels = regimes[regime], node.name, layout.cohort.waves[node.wave], name
                rows.append((*labels, *((np.array(means) - target) / spread)))
    columns = ["regime", "treatment", "time", "covariate", "crude", "weighted"]
    return pd.DataFrame(rows, columns=columns)
