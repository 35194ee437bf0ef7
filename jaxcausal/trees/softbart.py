"""The specification of a soft-tree ensemble."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Columns, Family, Regression
from jaxcausal.results.summary import ConvergenceWarning, check_convergence
from jaxcausal.sampling.chains import Job, Schedule, run_chains
from jaxcausal.sampling.runtime import Seed, as_key, require_count
from jaxcausal.tables.matrix import Schema, as_frame, read_response
from jaxcausal.trees.fit import SoftBARTFit
from jaxcausal.trees.kernel import Draw, SoftTreeKernel, SplitPrior
from jaxcausal.trees.state import widest_prior

_CROWDED = 0.85

type Lags = Sequence[int] | np.ndarray | Mapping[Hashable, int] | pd.Series


@dataclass(frozen=True, kw_only=True)
class SoftBART:
    """A sum of soft trees: a regression of its own, or the learner of a g-computation.

    Attributes:
        trees: The number of trees.
        split_prior: The prior on which columns splits use: "ldart", "dart" or "uniform".
        family: "gaussian", or "probit" for a binary response. A g-computation chooses it for each
            variable.
        soft: Whether each tree learns a bandwidth. If not, the trees are hard.
        linear: Whether linear main effects stand beside the trees. By default they do if the trees
            are soft: they lower the error, and keep a weak treatment's effect from being shrunk.
    """

    trees: int = 20
    split_prior: SplitPrior = "ldart"
    family: Family = "gaussian"
    soft: bool = True
    linear: bool | None = None

    def __post_init__(self) -> None:
        require_count("trees", self.trees)
        options = {
            "split_prior": ("ldart", "dart", "uniform"),
            "family": ("gaussian", "probit"),
            "soft": (True, False),
            "linear": (True, False, None),
        }
        for name, allowed in options.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")

    def model(self, family: Family) -> SoftTreeKernel:
        """The Gibbs kernel for a response of this family."""
        linear = self.soft if self.linear is None else self.linear
        return SoftTreeKernel(family, self.trees, self.split_prior, self.soft, linear)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        seed: Seed,
        lags: Lags | None = None,
        draws: int = 1000,
        warmup: int = 1000,
        chains: int = 4,
        thin: int = 1,
        progress: bool = True,
    ) -> SoftBARTFit:
        """Sample the posterior of the regression of `y` on `X`.

        Args:
            X: A DataFrame, in which text and categoricals are factors, or an array (row, column).
            y: The response, one value per row.
            seed: An integer or a JAX key.
            lags: How many waves back each column was measured, in order or by name: 0 for current
                and baseline columns. Without them, L-DART is DART.
            draws: Draws kept per chain.
            warmup: Sweeps discarded at the start of each chain.
            chains: The number of chains.
            thin: Sweeps per draw kept.
            progress: Whether to show a progress bar.
        """
        schedule, key = Schedule(draws, warmup, chains, thin), as_key(seed)
        schema = Schema.of(as_frame(X))
        table = schema.read(X)
        response, values = read_response(
            y, X, "continuous" if self.family == "gaussian" else "binary"
        )
        lag = _read_lags(lags, list(schema.levels))
        centre, scale = (values.mean(), values.std()) if self.family == "gaussian" else (0.0, 1.0)
        encoding = Encoding.of(table)
        standard = ((values - centre) / scale).astype(np.float32)
        data = Regression(encoding(table), standard, np.ones_like(standard))
        columns = Columns(
            present=np.ptp(table, axis=1) > 0,
            variable=np.searchsorted(schema.variable, schema.variable),
            lag=lag[schema.variable],
            treatment=np.zeros(len(table), bool),
            waves=len(np.unique(lag)),
        )
        kernel = self.model(self.family)
        job = Job(kernel, kernel.init(data, columns), data)
        (sampled,) = run_chains([job], key, schedule, progress=progress)
        fit = SoftBARTFit(
            kernel, schema, table, encoding, lag, response, centre, scale, data, sampled
        )
        summary = fit.summary()
        check_convergence(summary, list(summary.index))
        _check_capacity(kernel, sampled, len(standard))
        return fit


def _check_capacity(kernel: SoftTreeKernel, draws: Draw, rows: int) -> None:
    """Warn if the forest presses against the cap on its splits, or on its leaves' scale."""
    crowded = draws.splits.ends[..., -1].mean() > _CROWDED * kernel.max_splits
    if crowded or np.median(draws.leaf_scale) > 2 * widest_prior(draws.noise.mean(), rows):
        warnings.warn(
            f"These data are more precise than {kernel.trees} trees can follow, so the noise is "
            "overstated and the intervals of the mean are too narrow. Fit again with more trees=.",
            ConvergenceWarning,
            stacklevel=3,
        )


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
