"""A cheap stand-in for a posterior, and its calibration against the exact one.

The surrogate's log-density is the log prior, plus a weighted sum of rough log-likelihoods, one for each of
some people, plus a weighted sum of polynomials in the parameters. It is linear in the weights. So ridge
regression can choose them to reproduce the exact log-density, and its gradient, at some points.

All of it runs in double precision: call it inside `jax.enable_x64`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy.linalg import solve

from jaxcausal.runtime.blocks import each
from jaxcausal.runtime.compilation import compiled_chain
from jaxcausal.sampling.target import Preconditioner, Target

PEOPLE = "log_likelihoods"
"""The site in which a surrogate's model records each person's rough log-likelihood."""

_REACH, _NEAR, _POWERS, _DIGITS = 12.0, 3.0, 3, 4
_STEP, _PASSES = 0.05, 4
# The prior standard deviations of the changes in the weights, as multiples of the regression's noise.
_PERSON, _LINEAR, _ALONE, _PRODUCT = 8.0, 10.0, 60.0, 4.0


class Polynomials(NamedTuple):
    """Bounded functions of the position, which therefore leave the posterior proper.

    They are the whitened coordinates, and their products with powers of one `special` parameter, in which
    the rough likelihood errs most. That one has limits, and is taken on its own scale.

    Attributes:
        special: 1 for that parameter, and 0 for the others.
        spread: Its standard deviation.
    """

    origin: Float[Any, " size"]
    whiten: Float[Any, "size size"]
    special: Float[Any, " size"]
    spread: Float[Any, ""]

    @classmethod
    def of(cls, preconditioner: Preconditioner, special: Float[np.ndarray, " size"]) -> Self:
        """The polynomials around a normal approximation."""
        origin, root = preconditioner
        spread = np.sqrt(np.sum((special @ root) ** 2)) if special.any() else np.float64(1)
        return cls(origin, np.linalg.inv(root), special, spread)

    def __call__(self, position: Float[Array, " size"]) -> Float[Array, " polynomial"]:
        """Their values: for each power from 0, its products with the special parameter and with
        the coordinates."""
        share, centre = jax.nn.sigmoid(position), jax.nn.sigmoid(self.origin * self.special)
        stretched = (share - centre) / (centre * (1 - centre))
        away = jnp.where(self.special > 0, stretched, position - self.origin)
        z, own = _bounded(self.whiten @ away, _REACH), self.special @ away / self.spread
        # High powers level off just beyond the anchors, where they would make modes of their own.
        powers = jnp.stack([_bounded(own, _NEAR) ** k for k in range(_POWERS + 1)])
        return jnp.outer(powers, jnp.append(_bounded(own, _REACH), z)).ravel()

    @property
    def scales(self) -> Float[np.ndarray, " polynomial"]:
        """The prior standard deviations of their weights."""
        scales = np.full((_POWERS + 1, len(self.origin) + 1), _PRODUCT)
        scales[0], scales[:, 0] = _LINEAR, _ALONE
        return (scales / 2.0 ** np.arange(_POWERS + 1)[:, None]).ravel()


def _bounded(z: Array, reach: float) -> Array:
    return z * jax.lax.rsqrt(jnp.sqrt(1 + (z / reach) ** 4))


class SurrogateData(NamedTuple):
    """What the surrogate's model takes, and the weights of its people and of the polynomials."""

    rough: PyTree
    people: Float[Any, " person"]
    polynomials: Polynomials
    tilt: Float[Any, " polynomial"]

    @classmethod
    def of(cls, rough: PyTree, people: Float[np.ndarray, " person"], around: Polynomials) -> Self:
        """The surrogate before any calibration, in which a person's weight is how many they stand for."""
        return cls(rough, people, around, np.zeros_like(around.scales))


@dataclass(frozen=True)
class Surrogate(Target):
    """Its model takes the rough data and the people's weights, and has the exact model's sites."""

    def potential(self, position: Float[Array, " size"], data: SurrogateData) -> Float[Array, ""]:
        """Minus the surrogate's log-density."""
        rough = super().potential(position, (data.rough, data.people))
        return rough - data.tilt @ data.polynomials(position)


@partial(compiled_chain, static_argnums=0)
def _terms(
    surrogate: Surrogate, positions: Float[Array, "place size"], data: SurrogateData
) -> Float[Array, "place term"]:
    """All that has a weight, at each position."""

    def terms(position: Array) -> Array:
        people = surrogate.values(position, (data.rough, data.people))[PEOPLE]
        return jnp.concatenate([people, data.polynomials(position)])

    return each(terms, positions)


class Anchor(NamedTuple):
    """A position, with the exact potential and its gradient there."""

    position: Float[np.ndarray, " size"]
    potential: float
    gradient: Float[np.ndarray, " size"]


def _trust(potentials: Float[np.ndarray, " anchor"], size: int) -> Float[np.ndarray, " anchor"]:
    """1 for anchors within the posterior, and less for any that a poor surrogate proposed beyond it."""
    # A normal posterior's potential is above its least by size / 2, with that variance.
    beyond = np.maximum(potentials - potentials.min() - size / 2 - 3 * np.sqrt(size / 2), 0)
    return 1 / (1 + beyond / 2) ** 2


def calibrate(
    surrogate: Surrogate,
    first: SurrogateData,
    anchors: Sequence[Anchor],
    root: Float[np.ndarray, "size size"],
) -> SurrogateData:
    """The weights near the `first` ones with which the surrogate agrees best with the anchors.

    Gradients are compared along the columns of `root`, in which the posterior is about standard normal.
    It raises `FloatingPointError` if the surrogate is not finite at an anchor.
    """
    energy, people, placed = surrogate.energy(first), first.people, jax.device_put(first)
    scales = np.append(_PERSON * people, first.polynomials.scales)
    design = np.empty((len(anchors), len(root) + 1, len(scales)))
    misfit = np.empty(design.shape[:2])
    for k, (position, potential, gradient) in enumerate(anchors):
        value, slope = energy(position)
        # Central differences are close enough, and compile much faster than derivatives.
        nearby = position + _STEP * np.vstack([0 * position, root.T, -root.T])
        terms = np.asarray(_terms(surrogate, nearby, placed)) * scales
        if not all(np.isfinite(own).all() for own in (value, slope, terms)):
            raise FloatingPointError("The surrogate is not finite where the exact density is.")
        design[k, 0], design[k, 1:] = terms[0], np.subtract(*np.split(terms[1:], 2)) / (2 * _STEP)
        misfit[k] = value - potential, *(slope - gradient) @ root
    # A density's constant does not matter.
    trust = _trust(np.array([own.potential for own in anchors]), len(root))
    design[:, 0] -= np.average(design[:, 0], axis=0, weights=trust**2)
    misfit[:, 0] -= np.average(misfit[:, 0], weights=trust**2)
    design *= trust[:, None, None]
    equations, targets = design.reshape(-1, len(scales)), (misfit * trust[:, None]).ravel()
    # No person's weight may be negative, or the surrogate could be improper.
    least = np.append(np.full(len(people), -1 / _PERSON), np.full(len(first.tilt), -np.inf))
    # Rounding keeps the weights, and so the draws, the same on any number of threads.
    changes = np.round(_ridge(equations, targets, least), _DIGITS) * scales
    return first._replace(
        people=np.maximum(people + changes[: len(people)], 0), tilt=changes[len(people) :]
    )


def _ridge(
    design: Float[np.ndarray, "equation weight"],
    response: Float[np.ndarray, " equation"],
    least: Float[np.ndarray, " weight"],
) -> Float[np.ndarray, " weight"]:
    """About the minimum of |response - design · w|² + |w|² over w ≥ `least`. A weight that passes its
    bound is held there, and the others are found again."""
    gram, held = design @ design.T + np.eye(len(design)), np.zeros(len(least), bool)
    for _ in range(_PASSES):
        weights = np.where(held, least, solve(gram, response, assume_a="pos") @ design)
        if not (new := weights < least).any():
            break
        gram -= design[:, new] @ design[:, new].T
        response, held = response - design[:, new] @ least[new], held | new
    return np.maximum(weights, least)
