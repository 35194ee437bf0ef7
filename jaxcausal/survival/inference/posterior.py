"""The draws of a hazard, of its covariates' Markov models and of their gaps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray, PyTree

from jaxcausal.runtime.arrays import pad_to, padded_size
from jaxcausal.runtime.blocks import Routine, map_items, take_draws
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.hazard import Hazard
from jaxcausal.survival.model.joint import HazardData
from jaxcausal.survival.model.process import Transition
from jaxcausal.tables.followup.terms import Terms

_BATCH = 48


@dataclass(frozen=True, eq=False)
class HazardPosterior:
    """Arrays led by (chain, draw), and the data that they are of.

    Attributes:
        standard: The slopes with default priors, each of which is standard normal before the data.
        imputed: The covariates' unknowns, less the last value observed, which keeps their precision.
        stats: What the sampler did, under ArviZ's names.
        key: What predictive draws come from.
    """

    covariates: Covariates
    data: HazardData
    hazard: Hazard
    process: tuple[Transition, ...]
    standard: Float[np.ndarray, "chain draw free"]
    imputed: Float[np.ndarray, "chain draw gap"]
    stats: dict[str, np.ndarray]
    key: PRNGKeyArray

    @property
    def size(self) -> int:
        """The number of draws in all chains."""
        return self.hazard.shape.size

    def spread(self, most: int) -> Int[np.ndarray, " draw"]:
        """The numbers of at most so many draws, evenly spaced through the chains."""
        return np.linspace(0, self.size, min(most, self.size), endpoint=False).astype(int)

    def completed(
        self, numbers: Int[np.ndarray, " draw"]
    ) -> Float[np.ndarray, "draw variable row"]:
        """The covariates, with each of some draws in their gaps."""
        values = np.repeat(self.covariates.carried[None], len(numbers), axis=0)
        values[:, self.covariates.unknown] += take_draws(self.imputed, numbers)
        return values

    def over_draws(
        self, function: Callable[..., Any], numbers: Int[np.ndarray, " draw"], argument: PyTree
    ) -> Any:
        """`function(rows, hazard, centred terms, argument)` for some draws. The rows are padded."""
        covariates, size = self.covariates, len(self.data.rows.event)
        cells = np.flatnonzero(pad_to(covariates.unknown, size))
        draws = self.hazard, self.imputed
        carried = pad_to(covariates.carried, size, "edge")
        shared = self.data.rows, self.data.prior.slopes.centre, carried, argument
        room = padded_size(len(cells), 3)

        def take(items: np.ndarray) -> tuple:
            hazard, imputed = take_draws(draws, numbers[items])
            return hazard, pad_to(imputed, room)

        with jax.enable_x64(True):
            routine = Routine(_of_draw, (function, covariates.hazard))
            return map_items(
                routine, (*shared, pad_to(cells, room)), take, len(numbers), most=_BATCH
            )


def _of_draw(function: Callable[..., Any], terms: Terms, shared: tuple, draw: tuple) -> Any:
    (rows, centre, carried, argument, cells), (hazard, imputed) = shared, draw
    values = (
        carried.ravel().at[cells].add(imputed).reshape(carried.shape) if len(cells) else carried
    )
    return function(rows, hazard, terms(values) - centre[:, None], argument)
