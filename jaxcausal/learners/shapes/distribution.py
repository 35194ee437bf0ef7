"""The distribution of a response whose shape is learned."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxcausal.learners.conditional import Conditional, Rows
from jaxcausal.learners.shapes.mixture import FAR, Mixture
from jaxcausal.learners.shapes.warp import Warp
from jaxcausal.sampling.variates import normal_quantile

type Cell = Float[Array, "2 row"]
"""How far below and above y the interval reaches that it stands for: 0 if exact, and maybe infinity."""

type Points = tuple[Float[Array, "point 1"], Float[Array, "point row"]]
"""Weights that add up to 1, and values."""

_STRATA = 4
_HERMITE = np.polynomial.hermite_e.hermegauss(24)


def cell_ends(y: Rows, cell: Cell) -> tuple[Rows, Rows, Rows]:
    """A cell's ends, with y in place of a missing one; and the log of its width, or 0 for none."""
    below, above = jnp.where(jnp.isinf(cell), 0, cell)
    return y - below, y + above, jnp.log(jnp.where(below + above > 0, below + above, 1))


def opened(lower: Rows, upper: Rows, cell: Cell) -> tuple[Rows, Rows]:
    """A cell's ends on the latent scale, with the missing ones far away."""
    return jnp.where(jnp.isinf(cell[0]), -FAR, lower), jnp.where(jnp.isinf(cell[1]), FAR, upper)


@dataclass(frozen=True)
class Warped(Conditional):
    """The distribution of y, where `warp`(y) has the distribution `latent`."""

    warp: Warp
    latent: Mixture

    @property
    def mean(self) -> Rows:
        """The conditional mean, by Gauss-Hermite quadrature."""
        weight, value = self._hermite_points()
        return jnp.sum(weight * value, axis=0)

    @property
    def scale(self) -> Rows:
        """The conditional standard deviation, likewise."""
        weight, value = self._hermite_points()
        return jnp.sqrt(jnp.sum(weight * (value - self.mean) ** 2, axis=0))

    def log_density(self, y: Rows) -> Rows:
        """The log-density."""
        return self.log_likelihood(y, jnp.zeros((2, *y.shape), y.dtype))

    def log_likelihood(self, y: Rows, cell: Cell) -> Rows:
        """The log-probability of each row's cell, or the log-density where that has no width."""
        lower, upper, log_width = cell_ends(y, cell)
        ends = opened(self.warp(lower), self.warp(upper), cell)
        parts = self.latent.log_parts(*ends, log_width + self.warp.log_slope(y))
        return jax.nn.logsumexp(parts, axis=0)

    def cdf(self, y: Rows) -> Rows:
        """The distribution function."""
        return self.latent.cdf(self.warp(y))

    def quantile(self, probability: Rows) -> Rows:
        """The quantile function."""
        return self.warp.inverse(self.latent.quantile(probability))

    def rescaled(self, shift: ArrayLike, stretch: ArrayLike) -> Self:
        """The distribution of `shift` + `stretch` · y."""
        return type(self)(self.warp.rescaled(shift, stretch), self.latent)

    def points(self, uniform: Rows) -> Points:
        """A stratified sample in each row. Its weighted mean of any function of y is unbiased."""
        probability = (jnp.arange(_STRATA, dtype=uniform.dtype)[:, None] + uniform) / _STRATA
        z = normal_quantile(jnp.clip(probability, 2**-24, 1 - 2**-24))
        return self._points(np.full(_STRATA, 1 / _STRATA), z)

    def _hermite_points(self) -> Points:
        z, weight = _HERMITE
        return self._points(weight / weight.sum(), z[:, None].astype(np.float32))

    def _points(self, weight: np.ndarray, z: Float[Array | np.ndarray, "point *row"]) -> Points:
        latent = self.latent.mean[:, None] + self.latent.sd[:, None] * z
        weights = self.latent.weight[:, None] * weight.astype(np.float32)
        return weights.reshape(-1, 1), self.warp.inverse(latent.reshape(weights.size, -1))
