"""A fitted g-computation as an ArviZ tree."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from jaxcausal.gformula.inference.pointwise import pointwise
from jaxcausal.gformula.results.coefficients import ModelCoefficients
from jaxcausal.gformula.results.imputed import Imputed
from jaxcausal.results.idata import data_tree
from jaxcausal.tables.errors import show

if TYPE_CHECKING:
    import xarray as xr


def fit_tree(
    imputed: Imputed, coefficients: ModelCoefficients | None, variable: Hashable | None
) -> xr.DataTree:
    """The fitted means, any coefficients, the gaps' acceptance rates, and any variable's observations."""
    posterior = imputed.posterior
    groups, coords = {"posterior": {"fitted_mean": posterior.means}}, {"model": posterior.labels}
    if coefficients is not None:
        groups["posterior"]["coefficient"] = coefficients.draws
        coords["model_term"] = list(
            coefficients.labels["model"] + ", " + coefficients.labels["term"]
        )
    if len(table := imputed.acceptance()):
        counts = posterior.counts[..., posterior.layout.gaps.any(axis=1)]
        offered = np.where(counts[:, :, 0] > 0, counts[:, :, 0], np.nan)
        groups["sample_stats"] = {"acceptance_rate": counts[:, :, 1] / offered}
        coords["imputed"] = [f"{n}[{show(t)}]" for n, t in table[["variable", "time"]].to_numpy()]
    if variable is not None:
        found = pointwise(posterior, variable)
        coords["observation"] = found.labels
        groups["observed_data"] = {"y": found.observed}
        groups["log_likelihood"] = {"y": found.log_likelihood}
        groups["posterior_predictive"] = {"y": found.replicates}
    dims = {"fitted_mean": ["model"], "acceptance_rate": ["imputed"], "y": ["observation"]}
    return data_tree(groups, dims | {"coefficient": ["model_term"]}, coords)
