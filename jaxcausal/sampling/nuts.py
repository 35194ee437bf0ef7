"""NumPyro's No-U-Turn sampler as a kernel, preconditioned by a normal approximation at the mode.

The preconditioner acts as a dense mass matrix. During warm-up NumPyro adapts the step size by dual
averaging. Once, each axis's scale is corrected by the fourth root of the draws' variance over the
gradients', which is exact for a normal posterior however few the draws. Stan's
windows, which use the draws' variance alone, took 1.04 to 1.4 times the gradients for each effective
draw in `benchmarks.libraries`, and NumPyro compiles them anew for each length of warm-up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree
from numpyro.infer import NUTS
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import ParamInfo

from jaxcausal.sampling.chains import Job, Kernel, Run
from jaxcausal.sampling.continuation import Sampled
from jaxcausal.sampling.priors import sort_priors
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.sampling.target import Energy, Preconditioner, Target

# The shares of warm-up between which the scales are estimated, and the fewest draws that will do.
_WINDOW, _FEWEST = (0.15, 0.6), 20

# NumPyro compiles the length of warm-up into its code. So that every length shares one program, it is
# told of a warm-up of two transitions, and each of ours is given one of their numbers: the first
# adapts the step size, the last also settles on its average, and any later one leaves it alone.
_ADAPTING, _AVERAGING, _SAMPLING = range(3)


class Stats(NamedTuple):
    """What a transition did, under ArviZ's names."""

    diverging: Bool[ArrayLike, ""]
    energy: Float[ArrayLike, ""]
    lp: Float[ArrayLike, ""]
    acceptance_rate: Float[ArrayLike, ""]
    n_steps: Int[ArrayLike, ""]
    step_size: Float[ArrayLike, ""]


class Point(NamedTuple):
    """A position in the preconditioner's coordinates, minus its log-density, and that one's gradient."""

    z: Float[Array | np.ndarray, " size"]
    potential: Float[ArrayLike, ""]
    gradient: Float[Array | np.ndarray, " size"]


class Tuning(NamedTuple):
    """What warm-up learns, and how far it has come.

    Attributes:
        step_size, variance: The step size, and the diagonal of the inverse mass matrix.
        adaptation: NumPyro's state of dual averaging, which starts afresh when `restart` is true.
        moments: The means and the mean squares of the window's positions and gradients.
        done, warmup: How many transitions have been tuned, and how many are to be.
        target_accept: The mean acceptance rate that the step size aims for.
    """

    step_size: Float[ArrayLike, ""]
    variance: Float[Array | np.ndarray, " size"]
    adaptation: PyTree
    restart: Bool[ArrayLike, ""]
    moments: Float[Array | np.ndarray, "2 2 size"]
    done: Float[ArrayLike, ""]
    warmup: Float[ArrayLike, ""]
    target_accept: Float[ArrayLike, ""]


class NUTSState(NamedTuple):
    """The chain's point, the coordinates that it is in, the tuning, and the last transition's `stats`."""

    point: Point
    preconditioner: Preconditioner
    tuning: Tuning
    stats: Stats

    @property
    def position(self) -> Float[Array, " size"]:
        """The unconstrained parameters."""
        return self.preconditioner(self.point.z)


@dataclass(frozen=True)
class NUTSKernel:
    """One trajectory a step. With `moving`, the data may change between steps."""

    target: Target
    moving: bool = False

    def step(
        self, key: PRNGKeyArray, state: NUTSState, data: PyTree, settled: Bool[Array, ""]
    ) -> NUTSState:
        """One transition, and during warm-up its tuning."""

        def potential(z: Float[Array, " size"]) -> Float[Array, ""]:
            return self.target.potential(state.preconditioner(z), data)

        point, tuning = state.point, state.tuning
        if self.moving:
            point = Point(point.z, *jax.value_and_grad(potential)(point.z))
        sampler, fresh = _numpyro_sampler(key, potential, point, tuning)
        adaptation = jax.lax.cond(
            tuning.restart, lambda: fresh.adapt_state, lambda: tuning.adaptation
        )
        before = fresh._replace(i=_stage(tuning), adapt_state=adaptation, rng_key=key)
        after = sampler.sample(before, (), {})

        point = Point(after.z, after.potential_energy, after.z_grad)
        stats = Stats(
            diverging=after.diverging,
            energy=after.energy,
            lp=-after.potential_energy,
            acceptance_rate=after.accept_prob,
            n_steps=after.num_steps,
            step_size=tuning.step_size,
        )
        tuning = tuning._replace(
            step_size=after.adapt_state.step_size, adaptation=after.adapt_state
        )
        warming = jnp.less(tuning.done, tuning.warmup)
        tuning = jax.lax.cond(warming, lambda: _learn_scales(tuning, point), lambda: tuning)
        return NUTSState(point, state.preconditioner, tuning, stats)

    def draw(self, state: NUTSState) -> tuple[Float[Array, " size"], Stats]:
        """The position, and what the transition did."""
        return state.position, state.stats


def _numpyro_sampler(
    key: PRNGKeyArray, potential: Callable[[Array], Array], point: Point, tuning: Tuning
) -> tuple[NUTS, HMCState]:
    """NumPyro's sampler, and its state at the point with dual averaging yet to begin.

    NumPyro centres the averaging on ten times the step that it is given, where a short warm-up would
    leave it. Ours already suits the preconditioned posterior, so NumPyro is given a tenth of it.
    """
    sampler = NUTS(
        potential_fn=potential,
        step_size=tuning.step_size / 10,
        inverse_mass_matrix=tuning.variance,
        adapt_mass_matrix=False,
        target_accept_prob=tuning.target_accept,
    )
    state = sampler.init(key, num_warmup=_SAMPLING, init_params=ParamInfo(*point))
    adaptation = state.adapt_state._replace(step_size=jnp.asarray(tuning.step_size), rng_key=None)
    return sampler, state._replace(adapt_state=adaptation)


def _window(tuning: Tuning) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """The next draw's weight in the window's moments, and whether the window closes with it."""
    number, (opens, closes) = tuning.done + 1, jnp.floor(np.array(_WINDOW) * tuning.warmup)
    weight = jnp.where((opens < number) & (number <= closes), 1 / (closes - opens), 0)
    return weight, (number == closes) & (closes - opens >= _FEWEST)


def _stage(tuning: Tuning) -> Int[Array, ""]:
    """The number by which NumPyro knows the next transition."""
    left, (_, closing) = jnp.subtract(tuning.warmup, tuning.done), _window(tuning)
    return jnp.where(left < 1, _SAMPLING, jnp.where(closing | (left == 1), _AVERAGING, _ADAPTING))


def _learn_scales(tuning: Tuning, point: Point) -> Tuning:
    """Count a draw. When the window closes, rescale the axes and adapt the step size anew."""
    weight, closing = _window(tuning)
    both = jnp.stack([point.z, point.gradient])
    moments = tuning.moments + weight * jnp.stack([both, both**2])
    of_draws, of_gradients = moments[1] - moments[0] ** 2 + 1e-3
    return tuning._replace(
        variance=jnp.where(closing, jnp.sqrt(of_draws / of_gradients), tuning.variance),
        restart=closing,
        moments=moments,
        done=tuning.done + 1,
    )


def _first_tuning(size: int, warmup: float, target_accept: float) -> Tuning:
    """The tuning that suits a standard normal posterior."""
    tuning = Tuning(
        step_size=np.float64(size**-0.25),
        variance=np.ones(size),
        adaptation=None,
        restart=np.True_,
        moments=np.zeros((2, 2, size)),
        done=np.float64(0),
        warmup=np.float64(warmup),
        target_accept=np.float64(target_accept),
    )

    def adaptation() -> PyTree:
        point = Point(np.zeros(size), 0.0, np.zeros(size))
        return _numpyro_sampler(jax.random.key(0), jnp.sum, point, tuning)[1].adapt_state

    # The first transition restarts the adaptation, so only its shapes matter here.
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(adaptation))
    return tuning._replace(adaptation=blank)


def first_states(
    energy: Energy,
    preconditioners: Sequence[Preconditioner],
    key: PRNGKeyArray,
    warmup: float,
    target_accept: float,
) -> list[NUTSState]:
    """A state for each chain's preconditioner, at a draw from its normal approximation."""
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must be between 0 and 1, not {target_accept!r}.")
    rng, size, states = as_generator(key), len(preconditioners[0].origin), []
    tuning, zero = _first_tuning(size, warmup, target_accept), np.float64(0)
    stats = Stats(np.False_, zero, zero, zero, np.int64(0), zero)
    for preconditioner in preconditioners:
        z, least = rng.standard_normal(size), energy(preconditioner.origin)[0]
        # A skewed posterior has walls within a standard deviation of its mode.
        while not energy(preconditioner(z))[0] < least + 5 * size:
            z /= 2
        value, gradient = energy(preconditioner(z))
        point = Point(z, value, gradient @ preconditioner.root)
        states.append(NUTSState(point, preconditioner, tuning, stats))
    return states


def run_from(kernel: Kernel, states: Sequence[PyTree], data: PyTree, run: Run) -> Sampled[PyTree]:
    """Run one chain from each state. The result is NumPy arrays led by (chain, draw)."""
    data = sort_priors(data)
    jobs = [Job(kernel, state, data) for state in states]
    sampled = Sampled.of(jobs, replace(run, schedule=replace(run.schedule, chains=1)))
    return sampled.then(lambda chains, _: jax.tree.map(lambda *own: np.concatenate(own), *chains))
