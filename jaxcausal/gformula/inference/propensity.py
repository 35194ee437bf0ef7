"""A treatment's propensity scores."""

from collections import defaultdict
from collections.abc import Hashable

import jax
import numpy as np
from jaxtyping import Float

from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.learners import evaluate

_DRAWS = 50


def propensity_scores(
    posterior: CohortPosterior, name: Hashable
) -> dict[int, list[Float[np.ndarray, " person"]]]:
    """By each modelled node of a treatment, a score for each equation; NaN for those with no choice.

    A score is the posterior mean of the conditional mean. For a binary treatment that is its probability,
    and in a normal model it determines the whole density. The chance of each further level, of each mass,
    and of staying unchanged, is one more score. Gaps in the history are at their posterior medians.
    """
    layout, found = posterior.layout, defaultdict(list)
    stride = -(-posterior.schedule.draws // _DRAWS)
    values = layout.completed(np.quantile(posterior.imputed, 0.5, (0, 1), method="lower"))
    stored, free = layout.encode(values), ~layout.ruled(values)
    for index, node in enumerate(layout.nodes):
        if node.absorbed_by is not None:
            free[index] &= values[node.absorbed_by] != 1
    for equation, model, draws in zip(
        layout.equations, posterior.models, posterior.draws, strict=True
    ):
        if layout.nodes[equation.node].name != name:
            continue
        rows, some = layout.history.rows(equation), jax.tree.map(lambda a: a[:, ::stride], draws)
        scores = evaluate.over_draws(evaluate.mean, model, some, rows.predictors(stored))
        (centre, scale), used = layout.units(equation), (rows.weight > 0) & rows.of(free)
        by_cell = np.full(values.size, np.nan)
        by_cell[rows.cell[used]] = centre + scale * scores.mean(axis=(0, 1), dtype=float)[used]
        for index in equation.nodes:
            found[index].append(by_cell.reshape(values.shape)[index])
    return dict(sorted(found.items()))
