"""The joint NumPyro model of a hazard and its covariates, and the updates of their gaps."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcausal.runtime.arrays import at
from jaxcausal.sampling.variates import open_uniform
from jaxcausal.survival.model.hazard import Hazard, HazardPrior
from jaxcausal.survival.model.likelihood import Intervals
from jaxcausal.survival.model.process import Markov, Scaling, Transition
from jaxcausal.tables.followup.terms import Terms


class HazardDesign(NamedTuple):
    """The hazard's centred terms, and each Markov model's terms and response."""

    hazard: Float[Any, "term row"]
    process: tuple[tuple[Any, Any], ...]


class HazardData(NamedTuple):
    """A follow-up as the model sees it.

    Attributes:
        rows: The intervals, in units of the prior's typical time.
        counted: The rows that count in each Markov model.
    """

    prior: HazardPrior
    rows: Intervals
    scalings: tuple[Scaling, ...]
    counted: Bool[Any, "model row"]
    design: HazardDesign


class Moves(NamedTuple):
    """A sweep's Metropolis-Hastings moves. Each redraws every other window of a person's rows.

    Attributes:
        place: Each row's position among its person's.
        unknown: The gaps of each Markov model's variable.
        length, offset: The windows' length, and what is added to `place` before they are cut.
        shifts: Whether the offset is random.
        redrawn: Which variables a move redraws.
    """

    place: Int[Any, " row"]
    unknown: Bool[Any, "model row"]
    length: Int[Any, " move"]
    offset: Int[Any, " move"]
    shifts: Bool[Any, " move"]
    redrawn: Bool[Any, "move model"]


@dataclass(frozen=True)
class HazardModel:
    """A hazard's terms and the Markov models of its unknowns. Calling it runs the NumPyro model."""

    terms: Terms
    process: tuple[Markov, ...]

    def __call__(self, data: HazardData) -> None:
        """The priors, and the likelihood of the completed rows."""
        hazard = data.prior.sample()
        draws = tuple(m.sample(own) for m, own in zip(self.process, data.scalings, strict=True))
        numpyro.deterministic("process", draws)
        numpyro.factor("rows", jnp.sum(sum(self.log_densities(hazard, draws, data))))

    def log_densities(
        self, hazard: Hazard, draws: tuple[Transition, ...], data: HazardData
    ) -> list[Any]:
        """Each row's log-likelihood under the hazard, and then under each Markov model."""
        each = [data.rows.log_likelihood(hazard.shape, hazard.eta(data.design.hazard))]
        for k, (model, (centred, response)) in enumerate(
            zip(self.process, data.design.process, strict=True)
        ):
            each.append(
                data.counted[k] * model.conditional(draws[k], centred).log_density(response)
            )
        return each

    def complete(self, data: HazardData, values: Float[Array, "variable row"]) -> HazardData:
        """The data, with these values of the covariates."""
        previous = jnp.roll(values, 1, axis=1)
        process: tuple = tuple(
            tuple(jnp.where(counted, part, 0) for part in model.design(scaling, values, previous))
            for model, scaling, counted in zip(
                self.process, data.scalings, data.counted, strict=True
            )
        )
        return data._replace(
            design=HazardDesign(data.prior.slopes.centred(self.terms(values)), process)
        )

    def update_gaps(
        self, key: PRNGKeyArray, sites: dict, data: HazardData, moves: Moves, values: Array
    ) -> tuple[Float[Array, "variable row"], Float[Array, ""]]:
        """Propose gaps from their Markov models, and accept on the rest of the likelihood.

        Also returns the share of proposed values that were accepted.
        """
        hazard, draws = sites["hazard"], sites["process"]
        count, rows = moves.unknown.shape

        def densities(values: Array) -> Float[Array, "part row"]:
            return jnp.stack(self.log_densities(hazard, draws, self.complete(data, values)))

        def move(number: Array, carry: tuple) -> tuple:
            values, before, tally = carry
            length, offset, shifts, redrawn = at(moves[2:], number)
            uniform = open_uniform(jax.random.fold_in(key, number), (count + 1, rows)).astype(
                values.dtype
            )
            # The first row is a first row, so its noise is free for the shift.
            offset += shifts * (uniform[0, 0] * 2 * length).astype(offset.dtype)
            phase = (moves.place + offset) & (2 * length - 1)
            block = moves.unknown & redrawn[:, None] & (phase < length)
            # Each pass settles one more row of a window, since its noise stays the same.
            redraw = partial(self._redraw, draws, data.scalings, block, uniform)
            new = jax.lax.fori_loop(0, length, lambda _, values: redraw(values), values)
            after = densities(new)
            gain = (
                after[0] - before[0] + jnp.sum(jnp.where(block, 0, after[1:] - before[1:]), axis=0)
            )
            window = jnp.arange(rows) - jnp.minimum(phase, moves.place)
            gain = jax.ops.segment_sum(gain, window, rows, indices_are_sorted=True)
            accept = (jnp.log(uniform[-1]) < gain)[window]
            tally += jnp.array([jnp.sum(block & accept), jnp.sum(block)])
            return jnp.where(accept, new, values), jnp.where(accept, after, before), tally

        start = values, densities(values), jnp.zeros(2)
        values, _, tally = jax.lax.fori_loop(0, len(moves.length), move, start)
        return values, tally[0] / tally[1]

    def _redraw(
        self, draws: tuple, scalings: tuple, block: Array, uniform: Array, values: Array
    ) -> Float[Array, "variable row"]:
        previous = jnp.roll(values, 1, axis=1)
        for k, model in enumerate(self.process):
            drawn = model.advance(draws[k], scalings[k], values, previous, uniform[k])
            values = values.at[model.index].set(jnp.where(block[k], drawn, values[model.index]))
        return values
