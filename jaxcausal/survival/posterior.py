"""The draws of a hazard, of its covariates' Markov models and of their gaps."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxcausal.sampling.runtime import compiled, pad_to
from jaxcausal.survival.covariates import Covariates
from jaxcausal.survival.hazard import Hazard
from jaxcausal.survival.likelihood import Intervals
from jaxcausal.survival.model import Data
from jaxcausal.survival.process import Transition
from jaxcausal.tables.terms import Terms

_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Posterior:
    """Arrays led by (chain, draw), and the data that they are of.

    Attributes:
        standard: The slopes with default priors, each of which is standard normal before the data.
        imputed: The covariates' unknowns, less the last value observed, which keeps their precision.
        stats: What the sampler did, under ArviZ's names.
    """

    covariates: Covariates
    data: Data
    hazard: Hazard
    process: tuple[Transition, ...]
    standard: Float[np.ndarray, "chain draw free"]
    imputed: Float[np.ndarray, "chain draw gap"]
    stats: dict[str, np.ndarray]

    @property
    def size(self) -> int:
        """The number of draws in all chains."""
        return self.hazard.shape.size

    def spread(self, most: int) -> Int[np.ndarray, " draw"]:
        """The numbers of at most so many draws, evenly spaced through the chains."""
        return np.linspace(0, self.size, min(most, self.size), endpoint=False).astype(int)

    def take(self, draws: PyTree, numbers: Int[np.ndarray, " draw"]) -> Any:
        """Some draws, which are numbered through the chains, end to end."""
        place = np.divmod(numbers, self.hazard.shape.shape[1])
        return jax.tree.map(lambda leaf: leaf[place], draws)

    def completed(
        self, numbers: Int[np.ndarray, " draw"]
    ) -> Float[np.ndarray, "draw variable row"]:
        """The covariates, with each of some draws in their gaps."""
        values = np.repeat(self.covariates.carried[None], len(numbers), axis=0)
        values[:, self.covariates.unknown] += self.take(self.imputed, numbers)
        return values

    def by_row(self, function: Any, numbers: Int[np.ndarray, " draw"], reduce: Any) -> np.ndarray:
        """`reduce` of `function(rows, shape, eta)`, a value for each row, in batches of draws."""
        rows, real = self.data.rows, self.covariates.carried.shape[1]
        count = int(np.clip(_CELLS // max(self.covariates.carried.size, real), 1, 100))
        parts = []
        with jax.enable_x64(True):
            for batch in np.split(numbers, range(count, len(numbers), count)):
                full = np.resize(batch, count)
                draws = (
                    self.take(self.hazard, full),
                    pad_to(self.completed(full), len(rows.event), "edge"),
                )
                values = _by_row(
                    function, self.covariates.hazard, self.data.prior.slopes.centre, rows, draws
                )
                parts.append(reduce(np.asarray(values)[: len(batch), :real], batch))
        return np.concatenate(parts)


@partial(compiled, static_argnums=(0, 1))
def _by_row(function: Any, terms: Terms, centre: Array, rows: Intervals, draws: tuple) -> Array:
    def one(draw: tuple[Hazard, Array]) -> Array:
        hazard, values = draw
        eta = jnp.broadcast_to(hazard.eta(terms(values) - centre[:, None]), rows.event.shape)
        return function(rows, hazard.shape, eta)

    return jax.lax.map(one, draws)
