"""The draws of a hazard, of its covariates' models and of their gaps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.runtime.arrays import pad_to, padded_size
from jaxcausal.runtime.blocks import Routine, map_items, take_draws
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.form import Exposure, HazardDraw, HazardForm, RowHazards
from jaxcausal.survival.model.likelihood import Intervals
from jaxcausal.survival.model.process import Scaling, Transition
from jaxcausal.tables.followup.followup import FollowUp

_BATCH = 48
_BITS = 4


def padded_rows(followup: FollowUp, time: float) -> Intervals:
    """A follow-up's intervals in units of a typical time, padded so that similar data share code."""
    rows = Intervals.of(followup.start / time, followup.stop / time, followup.event, np)
    return jax.tree.map(partial(pad_to, size=padded_size(len(followup.person), _BITS)), rows)


class Completed(NamedTuple):
    """One draw, its number, and the padded follow-up with that draw's imputations in it."""

    form: HazardForm
    draw: HazardDraw
    number: Int[Array, ""]
    values: Float[Array, "variable row"]
    exposure: Exposure

    @property
    def hazards(self) -> RowHazards:
        """Each row's hazard."""
        return self.form.hazards(self.draw, self.form.design(self.values))


@dataclass(frozen=True, eq=False)
class HazardPosterior:
    """Arrays led by (chain, draw), and the data that they are of.

    Attributes:
        form, draws: The hazard, and the draws of its parameters.
        scalings, process: The same for each covariate's model.
        standard: The slopes with default priors, each of which is standard normal before the data.
        imputed: The covariates' unknowns, less their `carried` values, which keeps their precision.
        stats: What the sampler did, under ArviZ's names.
        key: What predictive draws come from.
    """

    covariates: Covariates
    form: HazardForm
    draws: HazardDraw
    scalings: tuple[Scaling, ...]
    process: tuple[Transition, ...]
    standard: Float[np.ndarray, "chain draw free"]
    imputed: Float[np.ndarray, "chain draw gap"]
    stats: dict[str, np.ndarray]
    key: PRNGKeyArray

    @cached_property
    def exposure(self) -> Exposure:
        """The intervals, as the model sees them."""
        return self.form.exposure(padded_rows(self.covariates.followup, self.form.prior.time))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        return self.imputed.shape[0], self.imputed.shape[1]

    @property
    def size(self) -> int:
        """The number of draws in all chains."""
        return self.shape[0] * self.shape[1]

    @property
    def strata(self) -> list[str]:
        """The strata's names; none if the hazard has no strata."""
        return self.form.strata.labels(self.covariates.variables) if self.form.strata else []

    def spread(self, most: int) -> Int[np.ndarray, " draw"]:
        """The numbers of at most so many draws, evenly spaced through the chains."""
        return np.linspace(0, self.size, min(most, self.size), endpoint=False).astype(int)

    def completed(
        self, numbers: Int[np.ndarray, " draw"]
    ) -> Float[np.ndarray, "draw variable row"]:
        """The covariates, with each of some draws in their gaps."""
        values = np.repeat(self.covariates.carried[None], len(numbers), axis=0)
        source = self.covariates.source
        values[:, source >= 0] += take_draws(self.imputed, numbers)[:, source[source >= 0]]
        return values

    def over_draws(
        self,
        function: Callable[[Completed, Any], Any],
        numbers: Int[np.ndarray, " draw"],
        argument: PyTree,
        report: Callable[[int], Any] | None = None,
    ) -> Any:
        """`function(completed, argument)` for some draws, in double precision. `report` counts them."""
        size, room = len(self.exposure.rows.event), padded_size(self.imputed.shape[2], 3)
        carried = pad_to(self.covariates.carried, size, "edge")
        source = pad_to(self.covariates.source.astype(np.int32), size, "edge") if room else None

        def take(items: np.ndarray) -> tuple:
            draw, imputed = take_draws((self.draws, self.imputed), numbers[items])
            return draw, numbers[items], pad_to(imputed, room)

        with jax.enable_x64(True):
            shared = self.plain_form, self.exposure, carried, source, argument
            return map_items(
                Routine(_of_draw, (function,)),
                shared,
                take,
                len(numbers),
                most=_BATCH,
                report=report,
            )

    @property
    def plain_form(self) -> HazardForm:
        """The hazard without the user's priors, which no answer needs and which may not be arrays."""
        prior = self.form.prior
        plain = prior._replace(slopes=prior.slopes._replace(chosen={}), baseline={})
        return replace(self.form, prior=plain)


def _of_draw(function: Callable[[Completed, Any], Any], shared: tuple, item: tuple) -> Any:
    (form, exposure, values, source, argument), (draw, number, imputed) = shared, item
    if source is not None:
        values = values + (source >= 0) * imputed[source]
    return function(Completed(form, draw, number, values, exposure), argument)
