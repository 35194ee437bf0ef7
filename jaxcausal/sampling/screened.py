"""NUTS on a surrogate, with each move screened by a Metropolis step on the exact posterior.

NUTS is reversible with respect to the surrogate's density q, and so are several of its transitions in a
row. So their end y is a proposal from x that is accepted with probability

    min(1, p(y) q(x) / (p(x) q(y))),

which leaves the exact posterior p invariant, however poor q is. This is the surrogate transition method.
A draw costs one exact density, in place of many exact gradients. A poor surrogate shows as rejections.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxcausal.runtime.control import if_needed, repeat
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.continuation import Sampled
from jaxcausal.sampling.nuts import NUTSKernel, NUTSState, first_states, run_from
from jaxcausal.sampling.priors import sort_priors
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.sampling.surrogate import Anchor, Polynomials, Surrogate, SurrogateData, calibrate
from jaxcausal.sampling.target import Energy, Preconditioner, Target, find_mode

LEAST_ACCEPTANCE, LONGEST_STAY, MOST_ERROR = 0.4, 40, 3.0
"""Chains are not used if they accept a smaller share of proposals, if one rejects so many in a row, or if
one is mostly where the surrogate's log-density is so far off."""

_PILOT = Schedule(draws=48, warmup=24, chains=2, thin=1)
_PILOTS, _GOOD_ACCEPTANCE = 5, 0.65
_SEARCHES, _SETTLED, _NARROWED = 8, 1.0, 0.8
_ANCHORS, _EQUATIONS = 16, 3200
_SCREENED_WARMUP = 8


class ScreenedData(NamedTuple):
    """Both densities' data, the sweep from which moves are screened, and the transitions in each."""

    surrogate: SurrogateData
    exact: PyTree
    screened_from: Any
    transitions: Any


class ScreenedState(NamedTuple):
    """NUTS's state, log(q / p) at its point, whether it has just moved there, and the sweeps so far."""

    nuts: NUTSState
    error: Float[Any, ""]
    accepted: Bool[Any, ""]
    sweeps: Any


@dataclass(frozen=True)
class ScreenedKernel:
    """A proposal and its test. Early in warm-up there is no test, and the chain follows the surrogate."""

    surrogate: Surrogate
    exact: Target

    def step(
        self, key: PRNGKeyArray, state: ScreenedState, data: ScreenedData, settled: Bool[Array, ""]
    ) -> ScreenedState:
        """One transition."""
        (moving, testing), screened = jax.random.split(key), state.sweeps >= data.screened_from

        def transition(number: Array, nuts: NUTSState) -> NUTSState:
            own = jax.random.fold_in(moving, number)
            after = NUTSKernel(self.surrogate).step(own, nuts, data.surrogate, settled)
            diverging = after.stats.diverging | ((number > 0) & nuts.stats.diverging)
            return after._replace(stats=after.stats._replace(diverging=diverging))

        def error_at(nuts: NUTSState) -> Float[Array, ""]:
            return self.exact.potential(nuts.position, data.exact) - nuts.point.potential

        proposal = repeat(jnp.where(screened, data.transitions, 1), transition, state.nuts)
        error = if_needed(screened, error_at, lambda _: jnp.array(jnp.inf, float), proposal)
        accepted = ~screened | (jnp.log(jax.random.uniform(testing)) < state.error - error)
        point, error = jax.tree.map(
            lambda new, old: jnp.where(accepted, new, old),
            (proposal.point, error),
            (state.nuts.point, state.error),
        )
        return ScreenedState(proposal._replace(point=point), error, accepted, state.sweeps + 1)

    def draw(self, state: ScreenedState) -> tuple[Float[Array, " size"], dict[str, Any]]:
        """The position, and what the transition did. `lp` is the exact log-density."""
        stats = state.nuts.stats._replace(lp=-(state.error + state.nuts.point.potential))
        screening = {"accepted": state.accepted, "surrogate_error": state.error}
        return state.nuts.position, stats._asdict() | screening


class Draws(NamedTuple):
    """Some chains' positions and statistics, led by (chain, draw)."""

    positions: Float[np.ndarray, "chain draw size"]
    stats: dict[str, np.ndarray]


def _run(
    kernel: ScreenedKernel,
    data: ScreenedData,
    modes: Sequence[Preconditioner],
    run: Run,
    target_accept: float,
) -> Sampled[Draws]:
    """Chains from each mode in turn."""
    (start_key, chain_key), schedule = jax.random.split(run.key), run.schedule
    starts = [modes[chain % len(modes)] for chain in range(schedule.chains)]
    tuned, energy = (
        min(schedule.warmup, data.screened_from),
        kernel.surrogate.energy(data.surrogate),
    )
    states = [
        ScreenedState(nuts, np.float64(np.inf), np.True_, np.int64(0))
        for nuts in first_states(energy, starts, start_key, tuned, target_accept)
    ]
    sampled = run_from(kernel, states, data, replace(run, key=chain_key))
    return sampled.then(lambda draws, _: Draws(*draws))


def expected_acceptance(errors: Float[np.ndarray, " draw"]) -> float:
    """The share of independent proposals that is accepted, from log(q / p) at some of them."""
    ratios = np.exp(errors.min() - errors)
    pairs = np.minimum.outer(ratios, ratios).sum() - ratios.sum()
    return pairs / ((len(ratios) - 1) * ratios.sum())


def is_sound(
    accepted: Bool[np.ndarray, "chain draw"], errors: Float[np.ndarray, "chain draw"]
) -> bool:
    """Whether the chains moved often, none stuck where the surrogate has too little mass, and none was
    trapped where it has too much. The `errors` are log(q / p), less its usual value at the anchors."""
    stays = np.diff(np.flatnonzero(np.pad(accepted, ((0, 0), (1, 1)), constant_values=True))) - 1
    close = np.all(np.median(np.abs(errors), axis=1) < MOST_ERROR)
    return bool(accepted.mean() >= LEAST_ACCEPTANCE and stays.max() < LONGEST_STAY and close)


def _shape_of(mode: Preconditioner, positions: np.ndarray, gradients: np.ndarray) -> Preconditioner:
    """The preconditioner that suits some draws: the geometric mean of their covariance and the inverse
    of their gradients', which are equal for a normal posterior. Few draws leave the `mode`'s as it is."""
    size, origin = len(mode.origin), positions.mean(axis=0)
    z, slopes = np.linalg.solve(mode.root, (positions - origin).T).T, gradients @ mode.root
    of_draws, of_slopes = (own.T @ own + size / 4 * np.eye(size) for own in (z, slopes))

    def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
        values, axes = np.linalg.eigh(matrix)
        return axes * values**exponent @ axes.T

    half, inverse = power(of_slopes, 0.5), power(of_slopes, -0.5)
    covariance = inverse @ power(half @ of_draws @ half, 0.5) @ inverse
    return Preconditioner(origin, mode.root @ power(covariance, 0.5).round(6))


def _errors(surrogate: Energy, anchors: Sequence[Anchor]) -> Float[np.ndarray, " anchor"]:
    """log(q / p) at the anchors."""
    return np.array([own.potential - surrogate(own.position)[0] for own in anchors])


@dataclass
class _Calibration:
    """A surrogate as it is improved, with its modes and the anchors so far."""

    kernel: ScreenedKernel
    rough: SurrogateData
    exact: PyTree
    modes: list[Preconditioner]

    def __post_init__(self) -> None:
        self.data, self.anchors = self.rough, list[Anchor]()
        self.exact_energy = self.kernel.exact.energy(self.exact)

    @property
    def energy(self) -> Energy:
        return self.kernel.surrogate.energy(self.data)

    def learn(self, positions: Iterable[np.ndarray]) -> list[Anchor]:
        """Calibrate again, with anchors at these positions too, wherever the exact density is not 0."""
        new = [Anchor(position, *self.exact_energy(position)) for position in positions]
        self.anchors += [own for own in new if np.isfinite(own.potential + own.gradient.sum())]
        most = max(_EQUATIONS // (len(self.modes[0].origin) + 1), 2 * _ANCHORS)
        around = Polynomials.of(self.modes[0], self.rough.polynomials.special)
        first = SurrogateData.of(self.rough.rough, self.rough.people, around)
        if self.anchors:
            self.data = calibrate(
                self.kernel.surrogate, first, self.anchors[-most:], self.modes[0].root
            )
        return new

    def find_modes(self) -> None:
        """Anchor the surrogate at its modes, and find them again, until they are the exact ones."""
        for _ in range(_SEARCHES):
            if not all(np.isfinite(np.r_[self.energy(mode.origin)]).all() for mode in self.modes):
                raise FloatingPointError("The surrogate is not finite where its search starts.")
            self.modes = [find_mode(self.energy, mode) for mode in self.modes]
            new = self.learn(mode.origin for mode in self.modes)
            slopes = [own.gradient @ mode.root for own, mode in zip(new, self.modes, strict=True)]
            if np.sum(np.square(slopes)) < _SETTLED:
                break

    def learn_near_modes(self, rng: np.random.Generator) -> None:
        """Anchor it at draws from the modes' normal approximations, which give it their curvature."""
        normal = rng.standard_normal((_ANCHORS, len(self.modes[0].origin)))
        self.learn(mode(_NARROWED * z) for z, mode in zip(normal, cycle(self.modes)))

    def learn_from_pilot(self, pilot: Run, target_accept: float) -> float:
        """Anchor it at the draws of short chains. The result is the acceptance that they foretell."""
        unscreened = ScreenedData(self.data, self.exact, np.int64(_PILOT.sweeps), np.int32(1))
        positions = _run(self.kernel, unscreened, self.modes, pilot, target_accept).read().positions
        energy, every = self.energy, _PILOT.chains * _PILOT.draws // _ANCHORS
        for k, mode in enumerate(self.modes):
            own = positions[k :: len(self.modes)].reshape(-1, positions.shape[-1])
            self.modes[k] = _shape_of(mode, own, np.array([energy(point)[1] for point in own]))
        new = self.learn(positions.reshape(-1, positions.shape[-1])[every - 1 :: every])
        errors = _errors(energy, new)
        return expected_acceptance(errors) if np.isfinite(errors).all() else 0.0

    def improve(self, run: Run, target_accept: float) -> float:
        """Calibrate at the modes, near them, and then by pilots. The result is the last one's acceptance."""
        self.find_modes()
        self.learn_near_modes(as_generator(jax.random.fold_in(run.spare_key, _PILOTS)))
        self.find_modes()
        for number in range(_PILOTS):
            key = jax.random.fold_in(run.spare_key, number)
            pilot = Run(key, _PILOT, run.progress, label="Pilot")
            if (acceptance := self.learn_from_pilot(pilot, target_accept)) > _GOOD_ACCEPTANCE:
                break
        return acceptance


def sample_screened(
    kernel: ScreenedKernel,
    rough: SurrogateData,
    exact: PyTree,
    guesses: Sequence[Preconditioner],
    run: Run,
    *,
    transitions: int,
    target_accept: float,
) -> Sampled[Draws] | None:
    """Calibrate a surrogate, and then sample the exact posterior with it.

    The result is None if the surrogate cannot be calibrated, or fails its diagnostic before the run or
    after it.
    """
    exact = jax.device_put(sort_priors(exact))
    calibration = _Calibration(kernel, sort_priors(rough), exact, list(guesses))
    try:
        acceptance = calibration.improve(run, target_accept)
    except (FloatingPointError, np.linalg.LinAlgError):
        return None
    # That acceptance is of the surrogate before its last calibration.
    if acceptance < LEAST_ACCEPTANCE / 2:
        return None

    screened_from = np.int64(max(run.schedule.warmup - _SCREENED_WARMUP, 0))
    both = ScreenedData(calibration.data, exact, screened_from, np.int32(transitions))
    usual = np.median(_errors(calibration.energy, calibration.anchors[-_ANCHORS:]))

    def centred(draws: Draws, _: Schedule) -> Draws:
        errors = draws.stats["surrogate_error"] - usual
        return draws._replace(stats=draws.stats | {"surrogate_error": errors})

    sampled = _run(kernel, both, calibration.modes, run, target_accept).then(centred)
    stats = sampled.read().stats
    return sampled if is_sound(stats["accepted"], stats["surrogate_error"]) else None
