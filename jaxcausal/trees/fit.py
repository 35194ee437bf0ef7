"""A fitted soft-tree ensemble."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcausal.learners import evaluate
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Regression
from jaxcausal.results.idata import data_tree
from jaxcausal.results.summary import summarise
from jaxcausal.tables.matrix import Schema
from jaxcausal.tables.variables import Variable
from jaxcausal.trees.kernel import Draw, SoftTreeKernel

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class SoftBARTFit:
    """What `SoftBART.fit` returns."""

    kernel: SoftTreeKernel
    schema: Schema
    encoding: Encoding
    lags: Int[np.ndarray, " variable"]
    response: Variable
    centre: float
    scale: float
    data: Regression
    draws: Draw

    def predict(self, X: Any) -> Float[np.ndarray, "chain draw row"]:
        """The mean of y in each row; for a probit, the probability of its second level."""
        x = self.encoding(self.schema.read(X))
        return self.centre + self.scale * evaluate.over_draws(
            evaluate.mean, self.kernel, self.draws, x
        )

    @cached_property
    def parameters(self) -> dict[str, Float[np.ndarray, "chain draw"]]:
        """The draws that `summary` reports."""
        draws = self.draws
        parameters = {"splits": np.asarray(draws.splits.ends)[..., -1]}
        if self.kernel.family == "gaussian":
            parameters["noise"] = self.scale * np.asarray(draws.noise)
        return parameters

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """The parameters, with equal-tailed intervals."""
        summary = summarise(np.stack(list(self.parameters.values()), axis=-1), prob)
        return summary.set_axis(pd.Index(self.parameters, name="parameter"))
