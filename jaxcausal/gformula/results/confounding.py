"""How strong a confounder that was never measured would have to be, to explain an effect away.

Let it be up to a times as common under one course of treatment as under another, and let it multiply the
risk of the outcome by up to b, both given what was measured. Then it moves a risk ratio by at most the
factor ab / (a + b - 1) (Ding and VanderWeele 2016). A difference of d standard deviations in a continuous
outcome counts as a risk ratio of exp(0.91 d) (VanderWeele and Ding 2017).
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.gformula.results.estimates import Estimates
from jaxcausal.gformula.simulation.estimands import RATIOS
from jaxcausal.tables.cohort.outline import Outline

_PER_SD = 0.91
_POINTS = 13


class Rows(NamedTuple):
    """Some effects: their summary's labels and draws, and the outcome's standard deviation at each wave."""

    labels: pd.DataFrame
    draws: Float[np.ndarray, "chain draw row"]
    outline: Outline
    outcome_sd: Float[np.ndarray, " wave"] | None


class _Effect(NamedTuple):
    """One row's labels, and its draws as log risk ratios, which `unit` turns back into a difference."""

    labels: tuple
    logs: Float[np.ndarray, "chain draw"]
    unit: float


def _effects(effects: Rows) -> Iterator[_Effect]:
    """Each effect on the outcome and on the risk."""
    labels, draws, outline, _ = effects
    names = ["risk_ratio"]
    if outline.outcome is not None:
        names.append("mean_ratio" if outline.outcome.levels else outline.effect)
    for row, own in labels[labels["estimand"].isin(names)].iterrows():
        values = draws[..., row]
        if own["estimand"] in RATIOS:
            yield _Effect(tuple(own), np.log(values), np.nan)
            continue
        if effects.outcome_sd is None:
            raise ValueError(
                "These effects were saved without the outcome's standard deviation. Compare again."
            )
        if (unit := effects.outcome_sd[outline.waves.get_loc(own["time"])] / _PER_SD) > 0:
            yield _Effect(tuple(own), values / unit, unit)


def e_value(log_ratio: float) -> float:
    """The least strength, with both the treatment and the outcome, that could give this ratio from none."""
    ratio = np.exp(abs(log_ratio))
    return float(ratio + np.sqrt(ratio * (ratio - 1)))


def e_values(effects: Rows, prob: float) -> pd.DataFrame:
    """See `Effects.e_values`."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, not {prob!r}.")
    rows = []
    for labels, logs, _ in _effects(effects):
        lower, median, upper = np.quantile(logs, [(1 - prob) / 2, 0.5, (1 + prob) / 2])
        rows.append((*labels, np.exp(median), e_value(median), e_value(np.clip(0, lower, upper))))
    columns = ["estimand", "regime", "time", "group", "estimator"]
    return pd.DataFrame(rows, columns=[*columns, "risk_ratio", "e_value", "e_value_limit"])


def tipping_point(
    effects: Rows, with_treatment: Sequence[float] | None, with_outcome: Sequence[float] | None
) -> Estimates:
    """See `Effects.tipping_point`."""
    found = list(_effects(effects))
    if not found:
        raise ValueError("A tipping point is that of an effect, and there is no regime.")
    last = {
        own.labels[0]: max(o.labels[2] for o in found if o.labels[0] == own.labels[0])
        for own in found
    }
    found = [own for own in found if own.labels[2] == last[own.labels[0]]]
    strongest = max(1.2, *(e_value(np.median(own.logs)) for own in found))
    defaults = (
        1 + (strongest - 1) * np.array([0.5, 1, 3]),
        np.linspace(1, 2 * strongest - 1, _POINTS),
    )
    grids = [
        default.round(2) if given is None else np.unique(np.array(given, float))
        for given, default in zip((with_treatment, with_outcome), defaults, strict=True)
    ]
    if not all(len(grid) and np.isfinite(grid).all() and grid.min() >= 1 for grid in grids):
        raise ValueError(
            "with_treatment and with_outcome are risk ratios of 1 or more. Invert one that is below 1."
        )
    labels, draws = [], []
    for (own, logs, unit), a, b in itertools.product(found, grids[0], grids[1]):
        moved = logs - np.sign(np.median(logs)) * np.log(a * b / (a + b - 1))
        labels.append((*own[:4], a, b))
        draws.append(np.exp(moved) if own[0] in RATIOS else unit * moved)
    columns = ["estimand", "regime", "time", "group", "with_treatment", "with_outcome"]
    table = pd.DataFrame(labels, columns=columns)
    return Estimates("tipping_point", table, np.stack(draws, axis=-1), effects.outline)
