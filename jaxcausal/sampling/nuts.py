"""NumPyro's No-U-Turn sampler as a kernel, in the frame of a normal approximation.

The frame is a dense mass matrix. Warm-up tunes the step size, and once corrects each axis's scale by
the fourth root of the draws' variance over the gradients', which is exact for a normal posterior.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from jaxcausal.sampling.chains import Job, Run, run_chains
from jaxcausal.sampling.priors import sort_priors
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.sampling.target import Energy, Preconditioner, Target

_WINDOW = 0.15, 0.6
_FEWEST = 20


class Stats(NamedTuple):
    """What a transition did, under ArviZ's names."""

    diverging: Any
    energy: Any
    lp: Any
    acceptance_rate: Any
    n_steps: Any
    step_size: Any


class Tuning(NamedTuple):
    """The step size and each axis's variance, and what adapts them during `warmup` transitions."""

    step_size: Any
    variance: Any
    averaging: tuple
    moments: Float[Any, "2 2 size"]
    count: Any
    warmup: Any
    target_accept: Any


class NUTSState(NamedTuple):
    """The point in the frame with its energy and gradient, the tuning, and the last `stats`."""

    point: IntegratorState
    frame: Preconditioner
    tuning: Tuning
    stats: Stats

    @property
    def position(self) -> Float[Array, " size"]:
        """The unconstrained parameters."""
        return self.frame(self.point.z)


@dataclass(frozen=True)
class NUTSKernel:
    """One trajectory a step. With `moving`, the data may change between steps."""

    target: Target
    moving: bool = False

    def step(
        self, key: PRNGKeyArray, state: NUTSState, data: PyTree, settled: Bool[Array, ""]
    ) -> NUTSState:
        """One transition."""
        momentum_key, tree_key = jax.random.split(key)
        tuning, z = state.tuning, state.point.z
        begin, leap = velocity_verlet(
            lambda z: self.target.potential(state.frame(z), data), euclidean_kinetic_energy
        )
        momentum = jax.random.normal(momentum_key, z.shape, z.dtype) / jnp.sqrt(tuning.variance)
        point = begin(z, momentum) if self.moving else state.point._replace(r=momentum)
        tree = build_tree(
            leap, euclidean_kinetic_energy, point, tuning.variance, tuning.step_size, tree_key
        )
        point = IntegratorState(tree.z_proposal, momentum, tree.z_proposal_pe, tree.z_proposal_grad)
        stats = Stats(
            tree.diverging,
            tree.z_proposal_energy,
            -tree.z_proposal_pe,
            tree.sum_accept_probs / tree.num_proposals,
            tree.num_proposals,
            tuning.step_size,
        )
        tuning = jax.lax.cond(
            tuning.count < tuning.warmup,
            _adapt,
            lambda t, *_: t,
            tuning,
            point,
            stats.acceptance_rate,
        )
        return NUTSState(point, state.frame, tuning, stats)

    def draw(self, state: NUTSState) -> tuple[Float[Array, " size"], Stats]:
        """The position, and what the transition did."""
        return state.position, state.stats


def _adapt(tuning: Tuning, point: IntegratorState, acceptance: Array) -> Tuning:
    restart, average = dual_averaging()
    count, (opens, closes) = tuning.count + 1, jnp.floor(np.array(_WINDOW) * tuning.warmup)
    averaging = average(tuning.target_accept - acceptance, tuning.averaging)
    step_size = jnp.exp(jnp.where(count == tuning.warmup, averaging[1], averaging[0]))

    both = jnp.stack([point.z, point.z_grad])
    moments = tuning.moments + (count > opens) * jnp.stack([both, both**2]) / jnp.maximum(
        closes - opens, 1
    )
    spread = moments[1] - moments[0] ** 2 + 1e-3
    rescale = (count == closes) & (closes - opens >= _FEWEST)
    variance = jnp.where(rescale, jnp.sqrt(spread[0] / spread[1]), tuning.variance)
    averaging = jax.tree.map(
        lambda new, old: jnp.where(rescale, new, old), restart(averaging[1]), averaging
    )
    return Tuning(
        step_size, variance, averaging, moments, count, tuning.warmup, tuning.target_accept
    )


def first_states(
    energy: Energy,
    frames: Sequence[Preconditioner],
    key: PRNGKeyArray,
    warmup: float,
    target_accept: float,
) -> list[NUTSState]:
    """A state for each chain's frame, at a draw from its normal approximation."""
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must be between 0 and 1, not {target_accept!r}.")
    rng, size, states = as_generator(key), len(frames[0].origin), []
    step_size, zero = size**-0.25, np.float64(0)
    averaging = zero, zero, zero, np.int64(0), np.log(step_size)
    numbers = np.array([step_size, 0, warmup, target_accept])
    tuning = Tuning(numbers[0], np.ones(size), averaging, np.zeros((2, 2, size)), *numbers[1:])
    stats = Stats(np.False_, zero, zero, zero, np.int64(0), zero)
    for frame in frames:
        z, least = rng.standard_normal(size), energy(frame.origin)[0]
        # A skewed posterior has walls within a standard deviation of its mode.
        while not energy(frame(z))[0] < least + 5 * size:
            z /= 2
        value, gradient = energy(frame(z))
        states.append(
            NUTSState(IntegratorState(z, z, value, gradient @ frame.root), frame, tuning, stats)
        )
    return states


def run_from(kernel: Any, states: Sequence[PyTree], data: PyTree, run: Run) -> PyTree:
    """Run one chain from each state. The result is NumPy arrays led by (chain, draw)."""
    data = sort_priors(data)
    jobs = [Job(kernel, state, data) for state in states]
    chains = run_chains(jobs, replace(run, schedule=replace(run.schedule, chains=1)))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *chains)
