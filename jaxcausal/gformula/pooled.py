"""Fits to several imputations of one cohort, as one result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.gformula.compare import compare
from jaxcausal.gformula.inference.densities import require_unchanged
from jaxcausal.gformula.results.effects import Effects, check_effects
from jaxcausal.gformula.simulation.program import Regimes
from jaxcausal.results.idata import data_tree
from jaxcausal.results.origin import recorded
from jaxcausal.results.result import Result
from jaxcausal.results.summary import summarise
from jaxcausal.sampling.seeds import Seed, as_key

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from jaxcausal.gformula.fit import GFormulaFit


@dataclass(frozen=True, eq=False, repr=False)
class PooledFit(Result):
    """Fits to several imputations of one cohort, each of which counts as a chain."""

    fits: tuple[GFormulaFit, ...]

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Each model's mean fitted value, with equal-tailed intervals."""
        labels = pd.Index(self.fits[0].posterior.labels, name="parameter")
        return summarise(self._means, prob).set_axis(labels)

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Each model's mean fitted value, beside the mean of the first imputation."""
        from jaxcausal.gformula.results.plots import plot_fit

        return plot_fit(self.fits[0].posterior, self.summary(prob=prob), prob)

    @property
    def _means(self) -> Float[np.ndarray, "chain draw equation"]:
        return np.concatenate([fit.posterior.means for fit in self.fits])

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        groups = {"posterior": {"fitted_mean": self._means}}
        return data_tree(
            groups, {"fitted_mean": ["model"]}, {"model": self.fits[0].posterior.labels}
        )

    def __repr__(self) -> str:
        return f"PooledFit of {len(self.fits)} imputations, with a chain of {self._means.shape[1]} draws each"

    @recorded
    def compare(self, regimes: Regimes, *, seed: Seed, **options: Any) -> Effects:
        """As `GFormulaFit.compare`, with each imputation as a chain.

        R-hat therefore also shows how much the imputations disagree.
        """
        for fit in self.fits:
            require_unchanged(fit.posterior)
        keys = jax.random.split(as_key(seed), len(self.fits))
        each = [
            compare(f.posterior, regimes, k, **options)
            for f, k in zip(self.fits, keys, strict=True)
        ]

        def join(field: str, how: Any) -> dict[str, np.ndarray]:
            parts = [getattr(effects, field) for effects in each]
            return {name: how([part[name] for part in parts], axis=0) for name in parts[0]}

        pooled = replace(
            each[0],
            draws=join("draws", np.concatenate),
            support=join("support", np.concatenate),
            added_variance=join("added_variance", np.mean),
            people=min(effects.people for effects in each),
        )
        return check_effects(pooled)
