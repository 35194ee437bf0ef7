"""The sizes of cohort that each kind of history can fit."""

import numpy as np

from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.summaries import SUMMARIES
from jaxcausal.runtime.hardware import require_memory
from jaxcausal.tables.cohort.histories import FEW_WAVES, MIN_PEOPLE, MIN_VALUES
from jaxcausal.tables.errors import DataError, show

DEFAULT_LAGS = 2
MOST_WHOLE_WAVES = 50
_CURE = 'Leave out history="whole", so that the waves share their models.'
_BYTES_PER_PREDICTOR, _BYTES_PER_VALUE = 24, 40


def require_room(layout: Layout) -> None:
    """Refuse a cohort that its kind of history cannot fit, before any work is done on it."""
    cohort = layout.cohort
    if not layout.summarised:
        _require_enough_at_each_wave(layout)
        return
    width = sum(
        max(len(v.levels) * (len(v.levels) > 2), 1)
        * (1 + (layout.depth + len(SUMMARIES)) * (len(v.waves) > 1))
        for v in cohort.variables
    )
    values = sum(len(v.waves) for v in cohort.variables) + len(cohort.waves)
    rows = int(cohort.measured.sum())
    require_memory(
        _BYTES_PER_PREDICTOR * width * rows + _BYTES_PER_VALUE * values * len(cohort.ids),
        f"The histories of {rows:,} rows, with {width} predictors each,",
        "Use fewer people, covariates or lags=, or merge the waves into longer periods.",
    )


def _require_enough_at_each_wave(layout: Layout) -> None:
    cohort = layout.cohort
    if (waves := cohort.visit_waves) > MOST_WHOLE_WAVES:
        raise DataError(
            f"There are {waves} waves, and a whole history holds {MOST_WHOLE_WAVES}. {_CURE}"
        )
    for wave in range(waves if waves > FEW_WAVES else 0):
        seen = [np.sum(~np.isnan(own[wave])) for own in cohort.values]
        if cohort.measured[wave].sum() < MIN_PEOPLE or any(0 < own < MIN_VALUES for own in seen):
            raise DataError(
                f"Too few people to fit at {cohort.waves.name} {show(cohort.waves[wave])}: a wave with "
                f"models of its own needs {MIN_PEOPLE}, and {MIN_VALUES} values of each column. {_CURE}"
            )
