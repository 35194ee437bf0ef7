"""A rising map from a response to the scale on which it is regressed."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxcausal.learners.conditional import Rows
from jaxcausal.learners.protocol import AnyArray
from jaxcausal.runtime.arrays import at, clamp
from jaxcausal.runtime.compilation import product

KNOTS = 16
UNBOUNDED = 1e9


class Warp(NamedTuple):
    """g(y) = `start` + Σ_k `slopes`[k] · piece_k(y), which is straight between the knots.

    Beyond the end knots it is a logarithm that reaches infinity after `room`, so that its inverse stays
    within the response's bounds. With `UNBOUNDED` room it is straight there too.

    Attributes:
        knots: In rising order. The last may be repeated, as padding.
        slopes: Below the first knot, between each pair, and above the last.
        start: g at the first knot.
        room: From the first knot down to the lower bound, and from the last up to the upper.
    """

    knots: Float[AnyArray, " knot"]
    slopes: Float[AnyArray, " piece"]
    start: Float[AnyArray, ""]
    room: Float[AnyArray, " 2"]

    @property
    def heights(self) -> Float[Array, " knot"]:
        """g at each knot."""
        return self.start + product(self.slopes, _along(self.knots, self.knots))

    def pieces(self, y: Rows) -> Float[Array, "piece row"]:
        """How far y has come along each piece. They do not depend on the slopes."""
        low, piece = y < self.knots[0], np.arange(KNOTS + 1)[:, None]
        tail = jnp.where(low, self.room[0], -self.room[1]) * self._log_room_left(y)
        return jnp.where(piece == jnp.where(low, 0, KNOTS), tail, _along(self.knots, y))

    def within(self, y: Rows) -> Float[Array, "piece row"]:
        """1 for the piece that y is in, and 0 for the others."""
        edges = jnp.pad(self.knots, 1, constant_values=(-jnp.inf, jnp.inf))[:, None]
        return ((y > edges[:-1]) & (y <= edges[1:])).astype(y.dtype)

    def __call__(self, y: Rows) -> Rows:
        """g(y)."""
        low, slopes = y < self.knots[0], self.slopes
        tail = jnp.where(
            low, slopes[0] * self.room[0], -slopes[-1] * self.room[1]
        ) * self._log_room_left(y)
        return _add_pieces(self.start + tail, self.knots, slopes, y)

    def log_slope(self, y: Rows) -> Rows:
        """log g′(y)."""
        return product(jnp.log(self.slopes), self.within(y)) - self._log_room_left(y)

    def inverse(self, latent: Rows) -> Rows:
        """The y at which g(y) is `latent`."""
        heights = self.heights
        below = jnp.minimum(latent - heights[0], 0) / (self.slopes[0] * self.room[0])
        above = jnp.minimum(heights[-1] - latent, 0) / (self.slopes[-1] * self.room[1])
        tail = jnp.where(below < 0, self.room[0], -self.room[1]) * _expm1(below + above)
        return _add_pieces(self.knots[0] + tail, heights, 1 / self.slopes, latent)

    def rescaled(self, shift: ArrayLike, stretch: ArrayLike) -> Self:
        """The same map, of `shift` + `stretch` · y."""
        return self._replace(
            knots=shift + stretch * self.knots,
            slopes=self.slopes / stretch,
            room=self.room * stretch,
        )

    def _log_room_left(self, y: Rows) -> Rows:
        """Beyond an end knot, the log of the share of the room that is left; and otherwise 0."""
        below = jnp.minimum(y - self.knots[0], 0) / self.room[0]
        above = jnp.minimum(self.knots[-1] - y, 0) / self.room[1]
        return jnp.log1p(jnp.maximum(below + above, 1e-6 - 1))


def _expm1(x: Rows) -> Rows:
    """`jnp.expm1` for x up to 0, in operations that XLA vectorises."""
    return jnp.where(x > -0.02, x * (1 + x / 2 * (1 + x / 3)), jnp.exp(x) - 1)


def _add_pieces(start: Rows, knots: AnyArray, slopes: AnyArray, y: Rows) -> Rows:
    """`start` + `slopes` · `_along`. In a loop, XLA computes y once, and not for every piece."""

    def add(k: Array, total: Rows) -> Rows:
        low, high = at(knots, k - 1), at(knots, k)
        return total + at(slopes, k) * (clamp(y, low, high) - low)

    return jax.lax.fori_loop(1, KNOTS, add, start)


def _along(knots: Float[AnyArray, " knot"], y: Rows) -> Float[Array, "piece row"]:
    """How far y has come between each pair of knots, with 0 for the two tails."""
    edges = jnp.pad(knots, 1, mode="edge")[:, None]
    return clamp(y, edges[:-1], edges[1:]) - edges[:-1]
