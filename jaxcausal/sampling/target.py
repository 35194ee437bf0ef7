"""A NumPyro model as a function of one vector, its mode, and the curvature there.

All of it runs in double precision: call it inside `jax.enable_x64`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpyro.infer.util import constrain_fn, potential_energy
from scipy.optimize import minimize

from jaxcausal.runtime.compilation import compiled, compiled_chain
from jaxcausal.sampling.coefficients import Start
from jaxcausal.sampling.priors import restore_priors, sort_priors

_ROUNDS, _ITERATIONS = 5, 300
_LEAST_GAIN, _PLATEAU = 1e-5, 100.0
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
        """The target, and a first preconditioner from where its sites start."""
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


def _descend(energy: Energy, preconditioner: Preconditioner) -> Float[np.ndarray, " size"]:
    """SciPy's L-BFGS from the preconditioner's origin. It runs in NumPy, so the model compiles once."""
    first, gradient = energy(preconditioner.origin)
    if not np.isfinite(first + gradient.sum()):
        raise ValueError("The posterior density is 0 where sampling starts. Check the priors.")

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = energy(preconditioner(z))
        # SciPy's line search gives up where the energy is infinite or vast, but steps back from a plateau.
        if not (value < first + _PLATEAU and np.isfinite(value + gradient.sum())):
            return first + _PLATEAU, np.zeros_like(z)
        return value, gradient @ preconditioner.root

    options = {"maxcor": 20, "maxiter": _ITERATIONS, "ftol": _LEAST_GAIN / max(abs(first), 1)}
    start = np.zeros_like(gradient)
    return preconditioner(
        minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    )


def curvature(energy: Energy, preconditioner: Preconditioner) -> tuple[np.ndarray, np.ndarray]:
    """The energy's gradient and Hessian at the origin of these coordinates, by forward differences."""
    _, gradient = energy(preconditioner.origin)
    nearby = preconditioner(_STEP * np.eye(len(gradient)))
    moved = np.array([energy(position)[1] for position in nearby])
    hessian = (moved - gradient) @ preconditioner.root / _STEP
    return gradient @ preconditioner.root, (hessian + hessian.T) / 2


def find_mode(energy: Energy, preconditioner: Preconditioner) -> Preconditioner:
    """The preconditioner of the normal approximation at the mode, searching from a rough one."""
    for _ in range(_ROUNDS):
        preconditioner = preconditioner._replace(origin=_descend(energy, preconditioner))
        slope, hessian = curvature(energy, preconditioner)
        sizes, axes = np.linalg.eigh(np.nan_to_num(hessian))
        whiten = axes / np.sqrt(np.maximum(np.abs(sizes), _FLATTEST)) @ axes.T
        preconditioner = preconditioner._replace(root=preconditioner.root @ whiten)
        if np.sum((slope @ whiten) ** 2) < 0.05:
            break
    return preconditioner
