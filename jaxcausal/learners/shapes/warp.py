"""A rising map from a response to the scale on which it is regressed."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxcausal.learners.protocol import AnyArray
from jaxcausal.runtime.arrays import clamp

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

    def pieces(self, y: Array) -> list[Array]:
        """How far y has come along each piece. They do not depend on the slopes."""
        below, above = self._log_room_left(y)
        inner = [clamp(y, *self.knots[k : k + 2]) - self.knots[k] for k in range(KNOTS - 1)]
        return [self.room[0] * below, *inner, -self.room[1] * above]

    def within(self, y: Array) -> list[Array]:
        """Whether y is in each piece."""
        past = [y > knot for knot in self.knots]
        return [~past[0], *(past[k] & ~past[k + 1] for k in range(KNOTS - 1)), past[-1]]

    def __call__(self, y: Array) -> Array:
        """g(y)."""
        return self.start + sum(
            s * piece for s, piece in zip(self.slopes, self.pieces(y), strict=True)
        )

    def log_slope(self, y: Array) -> Array:
        """log g′(y)."""
        pairs = zip(jnp.log(self.slopes), self.within(y), strict=True)
        return sum(jnp.where(inside, own, 0) for own, inside in pairs) - sum(self._log_room_left(y))

    def inverse(self, latent: Array) -> Array:
        """The y at which g(y) is `latent`."""
        rises = self.slopes[1:-1] * jnp.diff(self.knots)
        heights = self.start + jnp.append(0, jnp.cumsum(rises))
        runs = 1 / self.slopes
        inner = sum(
            runs[k + 1] * (clamp(latent, *heights[k : k + 2]) - heights[k])
            for k in range(KNOTS - 1)
        )
        below = jnp.minimum(latent - heights[0], 0) * runs[0] / self.room[0]
        above = jnp.minimum(heights[-1] - latent, 0) * runs[-1] / self.room[1]
        tail = jnp.where(below < 0, self.room[0], -self.room[1]) * jnp.expm1(below + above)
        return self.knots[0] + inner + tail

    def rescaled(self, shift: ArrayLike, stretch: ArrayLike) -> Self:
        """The same map, of `shift` + `stretch` · y."""
        return self._replace(
            knots=shift + stretch * self.knots,
            slopes=self.slopes / stretch,
            room=self.room * stretch,
        )

    def _log_room_left(self, y: Array) -> tuple[Array, Array]:
        """The log of the share of the room that is left below y, and above it."""
        below = jnp.minimum(y - self.knots[0], 0) / self.room[0]
        above = jnp.minimum(self.knots[-1] - y, 0) / self.room[1]
        log_left = jnp.log1p(jnp.maximum(below + above, 1e-6 - 1))
        return jnp.where(below < 0, log_left, 0), jnp.where(below < 0, 0, log_left)
