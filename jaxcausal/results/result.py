"""What every result has: where it came from, a tree for ArviZ, and a way to save it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from jaxcausal.common.files import PathLike
from jaxcausal.results import archive
from jaxcausal.results.origin import Origin
from jaxcausal.runtime.hardware import require_memory
from jaxcausal.runtime.programs import STORE

if TYPE_CHECKING:
    import xarray as xr

MOST_POINTWISE = 20_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    """Something that was fitted or estimated. Every fit, and every answer from one, is a result.

    A summary gives each quantity's posterior `mean` and `sd`, its interval from `lower` to `upper`,
    the Monte Carlo error of the mean (`mcse`), the effective sample size (`ess`) and `r_hat`.

    Attributes:
        origin: The `specification` of the calls that made it, their last `seed`, and their `steps`,
            each with the `software` that ran it and the `warnings` that it raised.

    Example:
        print(hazard_fit.origin.specification, hazard_fit.idata["posterior"])
    """

    origin: Origin = field(default=Origin(), kw_only=True)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, with named dimensions. A fit adds what LOO and predictive checks need."""
        require_memory(
            32 * self._pointwise_size,
            "The values for every draw and observation",
            "Fit with fewer draws= and a larger thin=, or save the fit and open the file with ArviZ.",
        )
        with STORE.together():
            return self._tree(pointwise=True)

    def save(self, path: PathLike) -> None:
        """Write one NetCDF file, which `jc.load` and ArviZ open. A failure leaves any old file whole.

        Args:
            path: The file to write.

        Example:
            hazard_fit.save("hazard.nc")
        """
        small = self._pointwise_size <= MOST_POINTWISE
        archive.write(path, self, self.idata if small else self._tree(pointwise=False))

    @property
    def _pointwise_size(self) -> int:
        """The number of draws times that of observations, if `idata` has values for each pair."""
        return 0

    @abstractmethod
    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        """`idata`, with or without those values."""
