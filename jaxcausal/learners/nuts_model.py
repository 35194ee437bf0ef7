"""A conditional model that is a NumPyro program, sampled with NUTS."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree
from numpyro import handlers

from jaxcausal.learners.conditional import Conditional
from jaxcausal.learners.pinned import has_users_code
from jaxcausal.learners.protocol import Columns, Model, Predictors, Regression, SiteDraw
from jaxcausal.runtime.arrays import single_precision, stack
from jaxcausal.runtime.fingerprint import fingerprint
from jaxcausal.sampling.coefficients import Start
from jaxcausal.sampling.nuts import NUTSKernel, NUTSState, Point, first_states
from jaxcausal.sampling.seeds import as_key
from jaxcausal.sampling.target import Target, find_mode

_UNSETTLED = 1e9
_TARGET_ACCEPT = 0.85
_STARTS = 32


class SiteState(NamedTuple):
    """The sampler, the unconstrained shape of each site, the latest draw, and some points to start near."""

    sampler: NUTSState
    shapes: Mapping[str, Array | np.ndarray]
    draw: SiteDraw
    starts: Point


class NUTSModel(Model):
    """A `Model` made from a program. The step size is tuned until the chain is `settled`."""

    @abstractmethod
    def prepare(self, data: Regression, columns: Columns) -> tuple[PyTree, Start]:
        """The program's constants, and where its sites start."""

    @abstractmethod
    def program(self, constants: PyTree, x: Predictors) -> Conditional:
        """Sample the parameters with `numpyro.sample`, and give the response's distribution."""

    def __call__(self, given: tuple[PyTree, Regression]) -> None:
        """The NumPyro model. Padding rows are copies of a real one, so that no gradient is NaN."""
        constants, data = given
        counts, real = data.weight > 0, jnp.argmax(data.weight)
        x, y, lived = jax.tree.map(
            lambda leaf: jnp.where(counts, leaf, leaf[..., real, None]),
            (data.x, data.y, data.lived),
        )
        density = self.program(constants, x).timed_log_density(y, lived)
        numpyro.factor("_rows", jnp.sum(jnp.where(counts, data.weight * density, 0)))

    def init(self, data: Regression, columns: Columns) -> SiteState:
        """A draw from the normal approximation at the mode, which also preconditions the sampler."""
        constants, start = self.prepare(data, columns)
        start, constants = dict(sorted(start.items())), single_precision(constants)
        with jax.enable_x64(True):
            target, guess = Target.of(self, start)
            given = jax.tree.map(_double, (constants, data))
            if has_users_code(self):
                code = fingerprint(target.potential, guess.origin, given, x64=True)
                target = replace(target, model=_Version(self, object() if code.opaque else code))
            energy = target.energy(given)
            at_mode = [find_mode(energy, guess)] * _STARTS
            samplers = first_states(energy, at_mode, as_key(0), _UNSETTLED, _TARGET_ACCEPT)
            sites = jax.eval_shape(target.values, guess.origin, given)
        blank = {name: np.zeros(sites[name].shape, np.float32) for name in start}
        shapes = {name: np.zeros(shape, np.float32) for name, shape in target.sites}
        starts = stack([own.point for own in samplers])
        return SiteState(samplers[0], shapes, SiteDraw(blank, constants, np.False_), starts)

    def disperse(self, rng: np.random.Generator, state: SiteState, data: Regression) -> SiteState:
        """Near one of the draws from the normal approximation. A sweep works out the density there."""
        first, second = rng.permutation(state.starts.z)[:2]
        point = state.sampler.point._replace(z=first + rng.uniform(0, 0.2) * (second - first))
        return state._replace(sampler=state.sampler._replace(point=point))

    def step(
        self, key: PRNGKeyArray, state: SiteState, data: Regression, settled: Bool[Array, ""]
    ) -> SiteState:
        """One trajectory."""
        target = Target(self, tuple((name, own.shape) for name, own in state.shapes.items()))
        tuning, given = state.sampler.tuning, (state.draw.constants, data)
        last = jnp.where(settled, jnp.minimum(tuning.warmup, tuning.done + 1), tuning.warmup)
        sampler = state.sampler._replace(tuning=tuning._replace(warmup=last))
        sampler = NUTSKernel(target, moving=True).step(key, sampler, given, settled)
        # Deterministic sites are not kept: they may depend on the rows, and must be computed afresh.
        values = target.values(sampler.position, given)
        sites = {name: values[name].astype(jnp.float32) for name in state.shapes}
        draw = SiteDraw(sites, state.draw.constants, sampler.stats.diverging)
        return state._replace(sampler=sampler, draw=draw)

    def draw(self, state: SiteState) -> SiteDraw:
        """The sites' values."""
        return state.draw

    def site_draw(self, draw: SiteDraw) -> SiteDraw:
        """The draw itself."""
        return draw

    def conditional(self, draw: SiteDraw, x: Predictors) -> Conditional:
        """The response's distribution at `x`."""
        return handlers.substitute(self.program, draw.sites)(draw.constants, x)


@dataclass(frozen=True)
class _Version:
    """A user's program, which shares compiled code only with those that have the same `mark`."""

    model: NUTSModel
    mark: object

    def __call__(self, given: tuple[PyTree, Regression]) -> None:
        self.model(given)


def _double(leaf: np.ndarray) -> np.ndarray:
    return leaf.astype(float) if leaf.dtype.kind == "f" else leaf
