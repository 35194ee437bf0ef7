"""The exact filter along lanes, in single precision, with its adjoint written out.

With m the mass on the grid that has had no signal, Φ each point's chance of one, and T the transitions:

    first = Σ m Φ,    later = Σ m (1 - Φ),    next m = T m (1 - Φ).

This is nearly all of a fit's time. Small matrix products and sums are written as loops that XLA fuses,
which is several times faster than its own. On an accelerator each trip of a loop costs a launch, so the
loops hold only the recursions, and all else is done for every period at once.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.special import erfcx

from jaxcausal.indication.model.filters import Grid
from jaxcausal.runtime.arrays import clamp
from jaxcausal.runtime.compilation import product
from jaxcausal.runtime.control import UNROLL
from jaxcausal.runtime.hardware import is_vectorised

SPACING, BELOW, ABOVE = 0.95, 4.5, 5.5
"""The grid's step, and how many of the state's standard deviations it must reach each way."""

_FUSED = 32
_REACH, _KNEE = 12.0, 4.0
_X = np.linspace(0, _REACH, 400)
_T = _KNEE / (_KNEE + _X)
_MILLS = np.polyfit(_T, erfcx(_X / 2**0.5) / 2 / _T, 7, w=_T / erfcx(_X / 2**0.5)).tolist()

type Lanes = Float[Array, "step lane"]

_kept = jax.lax.optimization_barrier


def normal(x: Array) -> tuple[Array, Array]:
    """Φ(x) and φ(x), to a relative error of 1e-5 even in the lower tail, from one exponential."""
    size = clamp(jnp.abs(x), 0.0, _REACH)
    t, bell = _KNEE / (_KNEE + size), jnp.exp(-0.5 * size * size)
    tail = bell * t * reduce(lambda total, term: total * t + term, _MILLS[1:], _MILLS[0])
    return jnp.where(x < 0, tail, 1 - tail), bell * (2 * np.pi) ** -0.5


def _grid(size: int, rho: Array) -> Grid:
    points = SPACING * (np.arange(size) - BELOW / (BELOW + ABOVE) * (size - 1))
    grid = jax.tree.map(lambda leaf: leaf.astype(jnp.float32), Grid.of(rho, points))
    # Rounding leaks the same mass from everyone in every period. A small entry, finely spaced, takes it.
    moves = jax.lax.stop_gradient(_kept(grid.transition)).astype(rho.dtype)
    small = jnp.arange(size)[:, None] == jnp.argmin(jnp.abs(jnp.log(moves / 2e-3)), axis=0)
    leak = (small * (1 - moves.sum(axis=0))).astype(jnp.float32)
    return grid._replace(transition=grid.transition + leak)


def _total(rows: Array) -> Array:
    return reduce(jnp.add, list(rows))


def _apply(matrix: Float[Array, "to point"], mass: Float[Array, "point lane"]) -> Array:
    if len(matrix) > _FUSED:
        return product(matrix, mass)
    return reduce(jnp.add, (matrix[:, k, None] * row for k, row in enumerate(mass)))


def _forward(size: int, rho: Array, fresh: Bool[Array, "step lane"], eta: Lanes) -> tuple[Any, Any]:
    if is_vectorised():
        return _forward_at_once(size, rho, fresh, eta)
    (points, begin, transition), fresh = _grid(size, rho), fresh.astype(eta.dtype)

    def period(mass: Array, cell: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
        mass = _kept(mass * (1 - cell[0]) + begin * cell[0])
        signal = _kept(mass * normal(points + cell[1])[0])
        no_signal = _kept(mass - signal)
        return _apply(transition, no_signal), (_total(signal), _total(no_signal), mass)

    first, later, masses = jax.lax.scan(period, jnp.tile(begin, eta.shape[1]), (fresh, eta))[1]
    return (first, later), (rho, fresh, eta, masses)


def _backward(size: int, kept: tuple, slopes: tuple[Lanes, Lanes]) -> tuple[Array, None, Lanes]:
    if is_vectorised():
        return _backward_at_once(size, kept, slopes)
    rho, fresh, eta, masses = kept
    (points, _, transition), (_, _, turning) = jax.jvp(
        partial(_grid, size), (rho,), (jnp.ones_like(rho),)
    )
    matrices = _kept((transition.T, turning.T))

    def period(carry: tuple[Array, Array], cell: tuple[Array, ...]) -> tuple[tuple, Array]:
        (worth, by_rho), (fresh, eta, mass, of_first, of_later) = carry, cell
        moved, turned = (_kept(_apply(matrix, worth)) for matrix in matrices)
        chance, density = normal(points + eta)
        chance, gain = _kept(chance), of_first - of_later - moved
        worth = (1 - fresh) * (moved + of_later + chance * gain)
        return (worth, by_rho + mass * (1 - chance) * turned), _total(_kept(mass * density * gain))

    zero = jnp.zeros_like(masses[0])
    (_, by_rho), by_eta = jax.lax.scan(
        period, (zero, zero), (fresh, eta, masses, *slopes), reverse=True
    )
    return by_rho.sum(dtype=rho.dtype), None, by_eta


def _chances(points: Float[Array, "point 1"], eta: Lanes) -> tuple[Array, Array]:
    """Each point's chance of a signal in each cell, and its slope, as (step, point, lane)."""
    return normal(points + eta[:, None])


def _forward_at_once(
    size: int, rho: Array, fresh: Bool[Array, "step lane"], eta: Lanes
) -> tuple[Any, Any]:
    points, begin, transition = _grid(size, rho)
    chance = _chances(points, eta)[0]

    def period(mass: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        mass = jnp.where(cell[0], begin, mass)
        return _step(transition, mass - mass * cell[1]), mass

    masses = jax.lax.scan(period, jnp.tile(begin, eta.shape[1]), (fresh, chance), unroll=UNROLL)[1]
    signal = masses * chance
    return (signal.sum(axis=1), (masses - signal).sum(axis=1)), (rho, fresh, eta, masses)


def _step(matrix: Array, mass: Array) -> Array:
    return jnp.sum(matrix[:, :, None] * mass, axis=1)


def _backward_at_once(
    size: int, kept: tuple, slopes: tuple[Lanes, Lanes]
) -> tuple[Array, None, Lanes]:
    (rho, fresh, eta, masses), (of_first, of_later) = kept, slopes
    (points, _, transition), (_, _, turning) = jax.jvp(
        partial(_grid, size), (rho,), (jnp.ones_like(rho),)
    )
    chance, density = _chances(points, eta)

    def period(worth: Array, cell: tuple[Array, ...]) -> tuple[Array, Array]:
        fresh, chance, of_first, of_later = cell
        moved = _step(transition.T, worth)
        return jnp.where(fresh, 0, moved + of_later + chance * (of_first - of_later - moved)), worth

    cells = fresh, chance, of_first, of_later
    worths = jax.lax.scan(period, jnp.zeros_like(masses[0]), cells, reverse=True, unroll=UNROLL)[1]
    gain = (of_first - of_later)[:, None] - product(transition.T, worths)
    by_rho = jnp.sum(masses * (1 - chance) * product(turning.T, worths), axis=0)
    return by_rho.sum(dtype=rho.dtype), None, jnp.sum(masses * density * gain, axis=1)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def exact_lanes(
    size: int, rho: Array, fresh: Bool[Array, "step lane"], eta: Lanes
) -> tuple[Lanes, Lanes]:
    """The chance that the first signal is in each cell, and after it, on a grid of `size` points.

    The process starts again at each cell that is `fresh`.
    """
    return _forward(size, rho, fresh, eta)[0]


exact_lanes.defvjp(_forward, _backward)
