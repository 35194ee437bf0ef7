"""Whether each untreated person was indicated within the window, and when."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcausal.indication.inference.posterior import NEVER, IndicationPosterior
from jaxcausal.indication.model.timeline import periods_before


def _quantile(
    so_far: Int[np.ndarray, "period person"], share: float
) -> Float[np.ndarray, " person"]:
    """NumPy's default quantile of each person's periods, from their cumulative counts."""
    rank = share * (so_far[-1] - 1)
    below, above = (np.sum(so_far <= own, axis=0) for own in (np.floor(rank), np.ceil(rank)))
    return np.where(so_far[-1] > 0, below + rank % 1 * (above - below), np.nan)


def indication_times(posterior: IndicationPosterior, window: float, prob: float) -> pd.DataFrame:
    """Summaries of the drawn times. Only their counts in each period are held, and not the draws."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, not {prob!r}.")
    timeline, step = posterior.design.timeline, posterior.design.step
    untreated = ~timeline.treated
    counts = np.zeros((periods_before(window, step), untreated.sum()), np.int32)
    for _, part in posterior.implied():
        period = part.period[:, untreated]
        draw, person = np.nonzero((period != NEVER) & (period < len(counts)))
        np.add.at(counts, (period[draw, person], person), 1)
    total = sum(period * own.astype(float) for period, own in enumerate(counts))
    so_far = np.cumsum(counts, axis=0, out=counts)
    columns = {
        "probability": so_far[-1] / posterior.parameters.rho.size,
        "mean": step * total / np.where(so_far[-1] > 0, so_far[-1], np.nan),
        "lower": step * _quantile(so_far, (1 - prob) / 2),
        "upper": step * _quantile(so_far, (1 + prob) / 2),
    }
    return pd.DataFrame(columns, timeline.followup.ids[untreated])
