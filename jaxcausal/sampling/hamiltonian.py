"""One transition of Hamiltonian Monte Carlo, for regressions whose gradient is written out."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

type Vector = Float[Array, " size"]


class Phase(NamedTuple):
    """A position and its momentum, or a stack of each."""

    position: Float[Array, "... size"]
    momentum: Float[Array, "... size"]


class Hamiltonian(NamedTuple):
    """The total energy H = `quadratic` − Σ `log_likelihood`, and the motion that conserves it.

    Attributes:
        log_likelihood: Each row's, for each of a stack of positions.
        quadratic: The kinetic energy, less the log-density of the normal prior, for such a stack.
        velocity: The position's rate of change, given the momentum.
        force: The momentum's rate of change, given the position.
    """

    log_likelihood: Callable[[Float[Array, "2 size"]], Float[Array, "2 row"]]
    quadratic: Callable[[Phase], Float[Array, " 2"]]
    velocity: Callable[[Vector], Vector]
    force: Callable[[Vector], Vector]


def hamiltonian_step(
    hamiltonian: Hamiltonian,
    start: Phase,
    step_size: Float[Array, ""],
    leaps: int,
    uniform: Float[Array, ""],
) -> Vector:
    """Follow a trajectory, and move to its end with probability min(1, exp(H(start) − H(end))).

    Each leap moves the position by half a step, the momentum by a whole one, and the position by
    another half. So a leap costs one gradient, and none is needed at the start.

    Args:
        hamiltonian: The energy and its dynamics.
        start: The current position, with a fresh draw of the momentum.
        step_size: The length of a leap. It may be random, but must not depend on `start`.
        leaps: How many to take.
        uniform: A uniform variate, which decides whether to accept.

    Returns:
        The new position: the trajectory's end, or its start.
    """

    def leap(_: Array, now: Phase) -> Phase:
        halfway = now.position + step_size / 2 * hamiltonian.velocity(now.momentum)
        momentum = now.momentum + step_size * hamiltonian.force(halfway)
        return Phase(halfway + step_size / 2 * hamiltonian.velocity(momentum), momentum)

    end = jax.lax.fori_loop(0, leaps, leap, start)
    ends = jax.tree.map(lambda *both: jnp.stack(both), start, end)
    fit, quadratic = hamiltonian.log_likelihood(ends.position), hamiltonian.quadratic(ends)
    # Subtracting row by row keeps the digits that two large sums would lose in single precision.
    log_ratio = jnp.sum(fit[1] - fit[0]) + quadratic[0] - quadratic[1]
    return jnp.where(jnp.log(uniform) < log_ratio, end.position, start.position)
