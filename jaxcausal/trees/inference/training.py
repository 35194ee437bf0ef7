"""The data of a regression on soft trees, as the user gave them and as the kernel sees them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcausal.learners import evaluate
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Columns, Family, Regression
from jaxcausal.tables.matrix import Schema, as_frame, as_response, read_response
from jaxcausal.tables.values.plausibility import Accept, Accepted
from jaxcausal.tables.values.variables import Variable
from jaxcausal.trees.inference.kernel import Draw, SoftTreeKernel

_ROW_BLOCK = 1024

type Lags = Sequence[int] | np.ndarray | Mapping[Hashable, int] | pd.Series


@dataclass(frozen=True, eq=False)
class Training:
    """Checked predictors and a response.

    Attributes:
        table: The columns, with a factor as its indicators.
        centre, scale: What standardises the response.
    """

    schema: Schema
    table: Float[np.ndarray, "column row"]
    encoding: Encoding
    lags: Int[np.ndarray, " variable"]
    response: Variable
    y: Float[np.ndarray, " row"]
    centre: float
    scale: float

    @classmethod
    def of(cls, X: Any, y: Any, family: Family, lags: Lags | None, accept: Accept = None) -> Self:
        """Read the arguments of `SoftBART.fit`."""
        frame, y, gaussian = as_frame(X), as_response(y, X), family == "gaussian"
        accepted = Accepted.of(accept, [*frame.columns, y.name])
        schema = Schema.of(frame, accepted)
        table = schema.read(frame)
        response, values = read_response(y, X, "continuous" if gaussian else "binary", accepted)
        centre, scale = (values.mean(), values.std()) if gaussian else (0.0, 1.0)
        lag = _read_lags(lags, list(schema.levels))
        return cls(schema, table, Encoding.of(table), lag, response, values, centre, scale)

    @cached_property
    def regression(self) -> Regression:
        """The standardised data."""
        standard = ((self.y - self.centre) / self.scale).astype(np.float32)
        return Regression(self.encoding(self.table), standard, np.ones_like(standard))

    @property
    def precision(self) -> type[np.floating]:
        """Single precision, which halves the memory of draws, if it holds the response's digits."""
        roomy = abs(self.centre) < 1e3 * self.scale and 1e-12 < self.scale < 1e12
        return np.float32 if roomy else np.float64

    @property
    def columns(self) -> Columns:
        """What the prior needs to know of the predictors."""
        variable = self.schema.variable
        return Columns(
            present=np.ptp(self.table, axis=1) > 0,
            variable=np.searchsorted(variable, variable),
            lag=self.lags[variable],
            treatment=np.zeros(len(self.table), bool),
            waves=len(np.unique(self.lags)),
        )

    def means(
        self, kernel: SoftTreeKernel, draws: Draw, table: Float[np.ndarray, "column row"]
    ) -> Float[np.ndarray, "chain draw row"]:
        """Each draw's mean in the rows of a table like this one, in the response's units."""
        # Padding lets most tables share one compiled function.
        rows = table.shape[1]
        x = self.encoding(np.pad(table, ((0, 0), (0, -rows % _ROW_BLOCK))))
        means = evaluate.over_draws(evaluate.mean, kernel, draws, x)[..., :rows]
        means = means.astype(self.precision)
        means *= self.scale
        means += self.centre
        return means


def _read_lags(lags: Lags | None, names: list[Hashable]) -> Int[np.ndarray, " variable"]:
    if lags is None:
        return np.zeros(len(names), int)
    if isinstance(lags, Mapping | pd.Series):
        if set(lags.keys()) != set(names):
            raise ValueError(
                f"lags must name exactly the columns {names}, not {list(lags.keys())}."
            )
        lags = [lags[name] for name in names]
    values = np.asarray(lags)
    if (
        values.shape != (len(names),)
        or values.dtype.kind not in "iuf"
        or np.any((values < 0) | (values % 1 != 0))
    ):
        raise ValueError(f"lags must be {len(names)} whole numbers from 0 up, one for each column.")
    return values.astype(int)
