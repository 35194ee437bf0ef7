"""Fits to several imputations of one cohort, as one result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxcausal.gformula.compare import FittedModels
from jaxcausal.gformula.inference.misfit import Miss
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.results.idata import data_tree

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class PooledFit(FittedModels):
    """Fits to several imputations of one cohort, which `GFormulaFit.impute_forward` returns.

    Each imputation counts as a chain, so R-hat also shows how much they disagree. It has `summary`,
    `plot`, `compare`, `cross_check` and `dose_response`, just as one fit has.

    Attributes:
        fits: The `GFormulaFit` of each imputation.

    Example:
        pooled_effects = pooled.compare(regimes, seed=1)
    """

    fits: tuple[Any, ...]

    @property
    def _miss(self) -> Miss | None:
        return self.fits[0]._miss

    @property
    def _posteriors(self) -> tuple[CohortPosterior, ...]:
        return tuple(fit.posterior for fit in self.fits)

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        groups = {"posterior": {"fitted_mean": self._means}}
        return data_tree(
            groups, {"fitted_mean": ["model"]}, {"model": self.fits[0].posterior.labels}
        )

    def __repr__(self) -> str:
        return f"PooledFit of {len(self.fits)} imputations, with a chain of {self._means.shape[1]} draws each"
