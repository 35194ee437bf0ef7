"""A NumPyro model as a function of one vector, its mode, and the curvature there.

All of it runs in double precision: call it inside `jax.enable_x64`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree
from numpyro.infer.util import constrain_fn, potential_energy

from jaxcausal.runtime.compilation import compiled, compiled_chain
from jaxcausal.sampling.coefficients import Start
from jaxcausal.sampling.priors import restore_priors, sort_priors

_ROUNDS, _ITERATIONS, _HALVINGS = 5, 300, 25
_STEP, _FLATTEST = 2e-3, 0.02

type Energy = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Minus a log-density, and its gradient."""


class Preconditioner(NamedTuple):
    """Coordinates z in which a posterior is about standard normal: position = origin + root · z."""

    origin: Float[Any, " size"]
    root: Float[Any, "size size"]

    def __call__(self, z: Float[Any, "... size"]) -> Float[Any, "... size"]:
        """The position."""
        return self.origin + z @ self.root.T


@dataclass(frozen=True)
class Target:
    """A hashable model that takes its data as its one argument, and the shapes of its sites."""

    model: Callable[[Any], object]
    sites: tuple[tuple[str, tuple[int, ...]], ...]

    @classmethod
    def of(cls, model: Callable[[Any], object], start: Start) -> tuple[Self, Preconditioner]:
        """The target, and a first frame from where its sites start."""
        origin = np.concatenate([np.ravel(value) for value, _ in start.values()])
        units = np.concatenate([np.full(np.size(value), unit) for value, unit in start.values()])
        sites = tuple((name, np.shape(value)) for name, (value, _) in start.items())
        return cls(model, sites), Preconditioner(origin.astype(float), np.diag(units))

    def unravel(self, position: Float[Any, "... size"]) -> dict[str, Any]:
        """Each site's unconstrained value."""
        stops = np.cumsum([np.prod(shape, dtype=int) for _, shape in self.sites])
        return {
            name: position[..., start:stop].reshape(position.shape[:-1] + shape)
            for (name, shape), start, stop in zip(self.sites, [0, *stops], stops, strict=False)
        }

    def potential(self, position: Float[Array, " size"], data: PyTree) -> Float[Array, ""]:
        """Minus the log posterior density."""
        return potential_energy(self.model, (restore_priors(data),), {}, self.unravel(position))

    def values(self, position: Float[Array, " size"], data: PyTree) -> dict[str, Array]:
        """Every sampled and deterministic site."""
        return constrain_fn(
            self.model,
            (restore_priors(data),),
            {},
            self.unravel(position),
            return_deterministic=True,
        )

    def energy(self, data: PyTree) -> Energy:
        """The potential and its gradient, compiled, for use from NumPy."""
        data = jax.device_put(sort_priors(data))
        return lambda position: jax.device_get(_energy(self, position, data))

    def all_values(self, positions: Float[np.ndarray, "chain draw size"], data: PyTree) -> dict:
        """`values` for each draw, as NumPy arrays."""
        return jax.device_get(_all_values(self, positions, sort_priors(data)))


@partial(compiled_chain, static_argnums=0)
def _energy(target: Target, position: Array, data: PyTree) -> tuple[Array, Array]:
    return jax.value_and_grad(target.potential)(position, data)


@partial(compiled, static_argnums=0)
def _all_values(target: Target, positions: Array, data: PyTree) -> dict[str, Array]:
    return jax.vmap(jax.vmap(partial(target.values, data=data)))(positions)


_LBFGS = optax.scale_by_lbfgs(memory_size=20)
_begin, _direct = compiled(_LBFGS.init), compiled(_LBFGS.update)


def _descend(energy: Energy, frame: Preconditioner) -> Float[np.ndarray, " size"]:
    """L-BFGS from the frame's origin. The line search is in NumPy, so the model compiles only once."""
    z = np.zeros(len(frame.origin))
    (value, gradient), state = energy(frame.origin), _begin(z)
    if not np.isfinite(value + gradient.sum()):
        raise ValueError("The posterior density is 0 where sampling starts. Check the priors.")
    for _ in range(_ITERATIONS):
        slope = gradient @ frame.root
        direction, state = _direct(slope, state, z)
        direction = np.asarray(direction)
        step = (
            direction * -np.sign(direction @ slope) * min(1, 3 / (np.abs(direction).max() + 1e-300))
        )
        for _ in range(_HALVINGS):
            new_value, new_gradient = energy(frame(z + step))
            if new_value <= value + 1e-4 * step @ slope and np.isfinite(new_gradient).all():
                break
            step = step / 2
        else:
            break
        z, gain, value, gradient = z + step, value - new_value, new_value, new_gradient
        if gain < 1e-5:
            break
    return frame(z)


def curvature(energy: Energy, frame: Preconditioner) -> tuple[float, np.ndarray, np.ndarray]:
    """The energy at a frame's origin, and its gradient and Hessian in that frame, by differences."""
    value, gradient = energy(frame.origin)
    moved = np.array([energy(position)[1] for position in frame(_STEP * np.eye(len(gradient)))])
    hessian = (moved - gradient) @ frame.root / _STEP
    return value, gradient @ frame.root, (hessian + hessian.T) / 2


def find_mode(energy: Energy, frame: Preconditioner) -> Preconditioner:
    """The frame of the normal approximation at the mode, searching from a rough one."""
    for _ in range(_ROUNDS):
        frame = frame._replace(origin=_descend(energy, frame))
        _, slope, hessian = curvature(energy, frame)
        sizes, axes = np.linalg.eigh(np.nan_to_num(hessian))
        whiten = axes / np.sqrt(np.maximum(np.abs(sizes), _FLATTEST)) @ axes.T
        frame = frame._replace(root=frame.root @ whiten)
        if np.sum((slope @ whiten) ** 2) < 0.05:
            break
    return frame
