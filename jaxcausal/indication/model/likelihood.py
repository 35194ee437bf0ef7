"""The likelihood of a block of people, with their latent states and times of indication summed out.

With T the period of indication and π_t the chance of treatment then (Mozer and Glickman, equation 8),

    treated in period t:    P(T = t) π_t
    never treated:          P(no indication) + Σ_t P(T = t) (1 - π_t).

This is their equation (9), except that the sum stops when a person's follow-up does. Where deaths are
modelled, each term is also multiplied by the likelihood of the person's survival given T.

The filter runs in single precision, and all that is summed over people in double.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcausal.indication.model.filters import Kalman, Method
from jaxcausal.indication.model.lanes import Cells, lane_for_each
from jaxcausal.indication.model.quadrature import ABOVE, BELOW, SPACING, exact_lanes
from jaxcausal.runtime.blocks import each
from jaxcausal.runtime.control import largest_in_block
from jaxcausal.runtime.hardware import is_vectorised
from jaxcausal.survival import Hazard, Intervals

GRIDS = 16, 28, 56
_LEAST = 1e-36


class Linear(NamedTuple):
    """A linear predictor's value at the terms' means, and its slopes."""

    level: Any
    slopes: Any

    def __call__(self, centred: Float[Any, "term row"]) -> Float[Any, "... row"]:
        """The linear predictor of each row, given its centred terms."""
        return self.level[..., None] + self.slopes @ centred


class Outcome(NamedTuple):
    """The hazard of death before indication, and its log ratios for indication and for treatment."""

    hazard: Hazard
    kappa: Any
    tau: Any


class Parameters(NamedTuple):
    """One draw of the model's parameters, or several. `outcome` is None if deaths are not modelled."""

    indication: Linear
    trend: Float[Any, "*draw 3"] | Float[Any, "*draw 0"]
    rho: Any
    assignment: Linear
    outcome: Outcome | None

    @property
    def excess(self) -> Array:
        """e^κ - 1, the share that indication adds to the hazard; 0 without the outcome."""
        return jnp.expm1(self.outcome.kappa if self.outcome else 0.0).astype(jnp.float32)


class Block(NamedTuple):
    """The cells, and each row's centred terms and interval. Times are in the hazard's own unit.

    Attributes:
        log_times: The log of when each period begins.
    """

    cells: Cells
    indication: Float[Any, "*block term row"]
    assignment: Float[Any, "*block term row"]
    hazard: Float[Any, "*block term row"]
    rows: Intervals
    log_times: Float[Any, "*block period"]


class Passage(NamedTuple):
    """For each cell, before anything is known of treatment or death.

    Attributes:
        first, later: The chance that indication comes in this period, and that it comes after it.
        withheld, given: The chance of no treatment, and of treatment, if it does come.
        remaining: The hazard of death without indication, from the period's beginning to exit.
    """

    first: Float[Array, "step lane"]
    later: Float[Array, "step lane"]
    withheld: Float[Array, "step lane"]
    given: Float[Array, "step lane"]
    remaining: Float[Array, "step lane"]


def _kalman_lanes(rho: Array, fresh: Array, eta: Array) -> tuple[Array, Array]:
    return Kalman(rho.astype(eta.dtype)).lanes(fresh, eta)


def with_filter(method: Method, rho: Array, function: Any) -> Any:
    """`function(run_filter)`; if it is exact, on the smallest grid that spans the state's range.

    Chains or draws that run side by side share the grid of the one that needs most.
    """
    if method == "kalman":
        return function(_kalman_lanes)
    needed = (BELOW + ABOVE) * jax.lax.rsqrt(1 - rho**2) / SPACING + 1
    branches = [partial(function, partial(exact_lanes, size)) for size in GRIDS]
    return jax.lax.switch(largest_in_block(jnp.sum(needed > np.array(GRIDS[:-1]))), branches)


def passage(run_filter: Any, parameters: Parameters, block: Block) -> Passage:
    """Run the filter along the lanes, starting afresh at each person's first period."""
    cells = block.cells
    logit = parameters.assignment(block.assignment)
    columns = [
        parameters.indication(block.indication),
        jax.nn.sigmoid(-logit),
        jax.nn.sigmoid(logit),
    ]
    if outcome := parameters.outcome:
        shape, eta = outcome.hazard.shape, outcome.hazard.eta(block.hazard)
        total = jnp.cumsum(block.rows.cumulative_hazard(shape, eta))
        columns += [
            total[cells.last_row] - total + jnp.exp(eta + shape * block.rows.log_stop),
            jnp.exp(eta),
        ]
    eta, withheld, given, *hazard = (
        cells.of_rows(column.astype(jnp.float32)) for column in columns
    )
    if len(parameters.trend):
        period = np.arange(len(block.log_times))
        basis = np.stack([period == 0, np.log1p(period), period / len(period)])
        eta += cells.of_periods((parameters.trend @ basis).astype(eta.dtype))
    remaining = jnp.zeros_like(eta)
    if outcome:
        powers = jnp.exp(shape * block.log_times).astype(jnp.float32)
        remaining = hazard[0] - hazard[1] * cells.of_periods(powers)

    first, later = run_filter(parameters.rho, cells.period == 0, eta)
    return Passage(first, later, withheld, given, remaining)


def untreated_weights(parameters: Parameters, chances: Passage) -> Float[Array, "step lane"]:
    """The chance of indication in each cell with no treatment, and of the survival that follows,
    relative to that of someone never indicated. A death multiplies it by e^κ as well."""
    return chances.first * chances.withheld * jnp.exp(-parameters.excess * chances.remaining)


def log_likelihoods(
    parameters: Parameters, block: Block, chances: Passage
) -> Float[Array, " person"]:
    """The log-likelihood of each person in a block, and 0 for padding."""
    cells, people = block.cells, len(block.cells.end)
    indicated = cells.sum_by_person(untreated_weights(parameters, chances))
    first, never, given, remaining = (
        a.ravel()[cells.end].astype(float)
        for a in (chances.first, chances.later, chances.given, chances.remaining)
    )
    treated_survival = baseline_survival = jnp.zeros(people)
    if outcome := parameters.outcome:
        rows = block.rows.log_likelihood(outcome.hazard.shape, outcome.hazard.eta(block.hazard))
        baseline_survival = jax.ops.segment_sum(rows, cells.person, people)
        log_hazard_ratio = outcome.kappa + outcome.tau
        indicated *= jnp.exp(cells.died * outcome.kappa)
        treated_survival = cells.died * log_hazard_ratio - jnp.expm1(log_hazard_ratio) * remaining
    chance = jnp.where(cells.treated, first * given, indicated + never)
    real = jnp.arange(people) <= jnp.max(jnp.where(cells.person < people - 1, cells.person, -1))
    log_chance = jnp.log(jnp.maximum(chance, _LEAST))
    return jnp.where(real, log_chance + cells.treated * treated_survival + baseline_survival, 0)


def _value_and_gradient(
    method: Method, parameters: Parameters, blocks: Block
) -> tuple[Array, Parameters]:
    """Differentiating each block as it comes keeps the memory of one."""
    if is_vectorised():
        blocks = blocks._replace(cells=jax.vmap(lane_for_each)(blocks.cells))

    def summed(run_filter: Any) -> tuple[Array, Parameters]:
        def total(parameters: Parameters, block: Block) -> Array:
            return log_likelihoods(parameters, block, passage(run_filter, parameters, block)).sum()

        by_block = each(partial(jax.value_and_grad(total), parameters), blocks)
        return jax.tree.map(partial(jnp.sum, axis=0), by_block)

    return with_filter(method, parameters.rho, summed)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def log_likelihood(method: Method, parameters: Parameters, blocks: Block) -> Float[Array, ""]:
    """The log-likelihood of everyone in the blocks. It can be differentiated in the parameters."""
    return _value_and_gradient(method, parameters, blocks)[0]


log_likelihood.defvjp(
    _value_and_gradient,
    lambda _, slopes, change: (jax.tree.map(lambda s: s * change, slopes), None),
)
