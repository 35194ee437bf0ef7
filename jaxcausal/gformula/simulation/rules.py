"""A regime as arrays, and what it does to the natural value."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcausal.sampling.priors import Uncertain, sample_uncertain

QUANTILES = 4096
_DRAWS_PER_QUANTILE = 255


class Rule(NamedTuple):
    """A regime as arrays, so that all regimes share one compiled simulation.

    At an `active` wave, a natural value strictly between `above` and `below` becomes

        clip(factor · natural value + amount + the wave's `plan`, lower, upper),

    where the amount is one of the equally likely `amounts`. If `odds` is not 1, a binary treatment
    is instead switched for as few people as it takes to multiply its odds by that.
    """

    active: Bool[Array | np.ndarray, " wave"]
    amounts: Float[Array | np.ndarray, " quantile"]
    plan: Float[Array | np.ndarray, " wave"]
    per_draw: Bool[Array, ""] | bool = False
    factor: Float[Array, ""] | float = 1.0
    above: Float[Array, ""] | float = -np.inf
    below: Float[Array, ""] | float = np.inf
    lower: Float[Array, ""] | float = -np.inf
    upper: Float[Array, ""] | float = np.inf
    odds: Float[Array, ""] | float = 1.0

    def __call__(
        self,
        natural: Float[Array, " person"],
        wave: Int[Array, ""] | int,
        uniform: Float[Array, "..."],
        propensity: Float[Array, " person"] | float = 0.5,
    ) -> Float[Array, " person"]:
        """The treatment that each person gets. `uniform` picks the amount, or who switches."""
        eligible = jnp.asarray(self.active)[wave] & (natural > self.above) & (natural < self.below)
        changed = self.factor * natural + pick_quantile(self.amounts, uniform)
        changed = jnp.clip(changed + jnp.asarray(self.plan)[wave], self.lower, self.upper)
        # The new probability of the natural value, over the old.
        kept = jnp.where(natural > 0, self.odds, 1) / (1 + (self.odds - 1) * propensity)
        changed = jnp.where((self.odds != 1) & (uniform > kept), 1 - natural, changed)
        return jnp.where(eligible, changed, natural)

    def measured_from(self, offset: float) -> Self:
        """The same rule, for natural and given values that are held less an offset."""
        # The large terms cancel here, in double precision.
        shift, planned = (self.factor - 1) * offset, self.plan.any()
        return self._replace(
            amounts=self.amounts + (0 if planned else shift),
            plan=self.plan + (shift if planned else 0),
            above=self.above - offset,
            below=self.below - offset,
            lower=self.lower - offset,
            upper=self.upper - offset,
        )


def quantiles(value: Uncertain, key: PRNGKeyArray) -> Float[np.ndarray, " quantile"]:
    """Equally likely values, from a million draws, since not every distribution has quantiles."""
    draws = np.sort(sample_uncertain(value, key, QUANTILES * _DRAWS_PER_QUANTILE))
    return draws[_DRAWS_PER_QUANTILE // 2 :: _DRAWS_PER_QUANTILE]


def pick_quantile(values: Float[Array | np.ndarray, " quantile"], uniform: Array) -> Array:
    """A draw from equally likely values."""
    return jnp.asarray(values)[(uniform * QUANTILES).astype(jnp.int32)]


def natural_course(waves: int) -> Rule:
    """The rule that changes nothing."""
    return Rule(np.zeros(waves, bool), np.zeros(QUANTILES), np.zeros(waves))
