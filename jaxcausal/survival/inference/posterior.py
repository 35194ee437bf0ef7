"""The draws of a hazard, of its covariates' Markov models and of their gaps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray, PyTree

from jaxcausal.runtime.arrays import pad_to, padded_size
from jaxcausal.runtime.blocks import Routine, map_items, take_draws
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.hazard import Hazard, HazardPrior
from jaxcausal.survival.model.likelihood import Intervals
from jaxcausal.survival.model.process import Scaling, Transition
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.followup.terms import Terms

_BATCH = 48
_BITS = 4


def padded_rows(followup: FollowUp, time: float) -> Intervals:
    """A follow-up's intervals in units of a typical time, padded so that similar data share code."""
    rows = Intervals.of(followup.start / time, followup.stop / time, followup.event, np)
    return jax.tree.map(partial(pad_to, size=padded_size(len(followup.person), _BITS)), rows)


@dataclass(frozen=True, eq=False)
class HazardPosterior:
    """Arrays led by (chain, draw), and the data that they are of.

    Attributes:
        prior, scalings: The priors of the hazard and of each Markov model, and what centres them.
        standard: The slopes with default priors, each of which is standard normal before the data.
        imputed: The covariates' unknowns, less the last value observed, which keeps their precision.
        stats: What the sampler did, under ArviZ's names.
        key: What predictive draws come from.
    """

    covariates: Covariates
    prior: HazardPrior
    scalings: tuple[Scaling, ...]
    hazard: Hazard
    process: tuple[Transition, ...]
    standard: Float[np.ndarray, "chain draw free"]
    imputed: Float[np.ndarray, "chain draw gap"]
    stats: dict[str, np.ndarray]
    key: PRNGKeyArray

    @cached_property
    def rows(self) -> Intervals:
        """The intervals, as the model sees them."""
        return padded_rows(self.covariates.followup, self.prior.time)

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
        covariates, size = self.covariates, len(self.rows.event)
        cells = np.flatnonzero(pad_to(covariates.unknown, size))
        draws = self.hazard, self.imputed
        carried = pad_to(covariates.carried, size, "edge")
        shared = self.rows, self.prior.slopes.centre, carried, argument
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
