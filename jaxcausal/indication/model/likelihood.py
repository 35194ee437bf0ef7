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
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.indication.model.filters import Kalman, Method
from jaxcausal.indication.model.lanes import Cells, lane_for_each
from jaxcausal.indication.model.parameters import Courses, Mortality, Outcome
from jaxcausal.indication.model.quadrature import ABOVE, BELOW, SPACING, exact_lanes
from jaxcausal.runtime.blocks import each
from jaxcausal.runtime.control import UNROLL, largest_in_block
from jaxcausal.runtime.hardware import is_vectorised

GRIDS = 16, 28, 56
_LEAST = 1e-36


type Lanes = Float[Array, "step lane"]


class Stops(NamedTuple):
    """When each row stops. It starts where the one before stops, unless it `opens` its person's time.

    Attributes:
        log_time: The log of the time, in the hazard's own unit.
        cell, period: The cell of the spline's grid, and the period, that the time ends or lies within.
    """

    log_time: Float[Any, "*block row"]
    cell: Int[Any, "*block row"]
    period: Int[Any, "*block row"]
    opens: Bool[Any, "*block row"]


class Block(NamedTuple):
    """The cells, and each row's centred terms and its stop."""

    cells: Cells
    indication: Float[Any, "*block term row"]
    assignment: Float[Any, "*block term row"]
    hazard: Float[Any, "*block term row"]
    after: Float[Any, "*block term row"]
    stops: Stops


class Survival(NamedTuple):
    """The likelihood of people's survival, given their period of indication.

    Attributes:
        never: Its log for each person, if they are never indicated.
        treated: Its log less `never`, if they are indicated and treated in their last cell.
        excess: For each cell, the cumulative hazard that indication then adds, without treatment.
        at_death: For each cell, the hazard ratio that indication then gives to any death.
    """

    never: Float[Array, " person"]
    treated: Float[Array, " person"]
    excess: Lanes
    at_death: Lanes


class Passage(NamedTuple):
    """For each cell, before anything is known of treatment or death; and the likelihood of the latter.

    Attributes:
        first, later: The chance that indication comes in this period, and that it comes after it.
        withheld: The chance of no treatment, if it does come.
    """

    first: Lanes
    later: Lanes
    withheld: Lanes
    survival: Survival | None

    @property
    def passed_over(self) -> Lanes:
        """The chance of indication in each cell with no treatment, and of the survival that follows,
        relative to that of someone never indicated."""
        chance = self.first * self.withheld
        if self.survival is None:
            return chance
        return chance * jnp.exp(-self.survival.excess) * self.survival.at_death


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


_kept = jax.lax.optimization_barrier


def _single(values: Array) -> Array:
    """In single precision, and held. XLA would otherwise compute a row's value again for each cell."""
    return _kept(values.astype(jnp.float32))


def _discounted(remaining: Lanes, fresh: Bool[Array, "step lane"], decay: Array) -> Lanes:
    """Σ_j r^j h_(t+j), from the sums R_t = Σ_j h_(t+j). It is R_t - (1 - r) Σ_j r^j R_(t+1+j)."""
    kept = _single(jnp.exp(-decay))

    def period(later: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(cell[0], 0, cell[1] + kept * later), later

    start, unroll = jnp.zeros_like(remaining[0]), UNROLL if is_vectorised() else 1
    later = jax.lax.scan(period, start, (fresh, remaining), reverse=True, unroll=unroll)[1]
    return remaining - (1 - kept) * later


def _since_indication(
    mortality: Mortality, block: Block, at_stop: Float[Array, " row"], period: Int[Array, " row"]
) -> tuple[Float[Array, " row"], Float[Array, " row"]]:
    """Each row's baseline hazard from the beginning of a period on, and the same times the hazard
    ratio of an indication in that period."""
    table, stops = mortality.cumulative, block.stops

    def over_rows(from_stop: Array, from_indication: Array) -> Array:
        """The rows' parts of an integral, given its parts from their stops on and its whole."""
        from_stop = jnp.where(stops.period < period, from_indication, from_stop)
        return jnp.where(stops.opens, from_indication, jnp.roll(from_stop, 1)) - from_stop

    plain = over_rows(-at_stop, -table[period])
    if (decay := mortality.decay) is None:
        return plain, mortality.lasting * plain

    def add(later: Array, own: Array) -> tuple[Array, Array]:
        return (own + jnp.exp(-decay) * later,) * 2

    # From the beginning of each period on, with each later period's hazard discounted by r.
    onwards = jax.lax.scan(add, jnp.zeros(()), jnp.diff(table, append=table[-1]), reverse=True)[1]
    discount = jnp.exp(-decay * jnp.maximum(stops.period - period, 0))
    from_stop = _kept(discount * ((onwards + table)[stops.period] - at_stop))
    spell = over_rows(from_stop, onwards[period])
    return plain, mortality.lasting * plain + mortality.passing * spell


def survival_given_indication(outcome: Outcome, mortality: Mortality, block: Block) -> Survival:
    """The likelihood of survival, for each period in which indication could have come."""
    cells, stops, people = block.cells, block.stops, len(block.cells.end)
    eta, change = outcome.hazard.eta(block.hazard), outcome.after @ block.after
    at_stop = _kept(mortality.cumulative_at(stops.log_time, stops.cell))
    baseline = at_stop - jnp.where(stops.opens, 0, jnp.roll(at_stop, 1))
    at_beginning = cells.of_periods(_single(mortality.cumulative))

    def remaining(risk: Float[Array, " row"]) -> Lanes:
        """The cumulative hazard from each cell's beginning to its person's exit."""
        total = jnp.cumsum(risk * baseline)
        later = _single(total[cells.last_row] - total + risk * at_stop)
        return cells.of_rows(later) - cells.of_rows(_single(risk)) * at_beginning

    risk = _kept(jnp.exp(eta))
    risk_after = _kept(jnp.exp(eta + change)) if len(block.after) else risk
    before = remaining(risk)
    after = remaining(risk_after) if len(block.after) else before
    excess = _single(mortality.lasting) * after - before
    died, exit_period = cells.died[cells.person], stops.period[cells.last_row]
    ratio = _single(mortality.lasting)
    to_death = cells.of_rows(_single(jnp.where(died, exit_period, -1))) - cells.period
    if mortality.decay is not None:
        passing = _single(mortality.passing)
        excess += passing * _discounted(after, cells.period == 0, mortality.decay)
        ratio += passing * jnp.exp(-_single(mortality.decay) * jnp.maximum(to_death, 0))
    if len(block.after):
        ratio *= cells.of_rows(_single(jnp.exp(change[cells.last_row])))

    last, period = cells.last_row[cells.row.ravel()[cells.end]], cells.period.ravel()[cells.end]
    at_exit = eta[last] + mortality.log_hazard(stops.log_time[last], stops.cell[last])
    never = cells.died * at_exit - jax.ops.segment_sum(risk * baseline, cells.person, people)
    plain, raised = _since_indication(mortality, block, at_stop, period[cells.person])
    added = jnp.exp(outcome.tau) * risk_after * raised - risk * plain
    lag = jnp.maximum(stops.period[last] - period, 0)
    log_ratio = jnp.log(mortality.ratio(lag)) + change[last] + outcome.tau
    treated = cells.died * log_ratio - jax.ops.segment_sum(added, cells.person, people)
    return Survival(never, treated, excess, jnp.where(to_death < 0, 1, ratio))


def passage(run_filter: Any, courses: Courses, block: Block) -> Passage:
    """Run the filter along the lanes, starting afresh at each person's first period."""
    (parameters, trend, mortality), cells = courses, block.cells
    eta = cells.of_rows(_single(parameters.indication(block.indication)))
    if trend is not None:
        eta += cells.of_periods(_single(trend))
    first, later = run_filter(parameters.rho, cells.period == 0, eta)
    withheld = cells.of_rows(_single(jax.nn.sigmoid(-parameters.assignment(block.assignment))))
    if parameters.outcome is None or mortality is None:
        return Passage(first, later, withheld, None)
    survival = survival_given_indication(parameters.outcome, mortality, block)
    return Passage(first, later, withheld, survival)


def log_likelihoods(courses: Courses, block: Block, chances: Passage) -> Float[Array, " person"]:
    """The log-likelihood of each person in a block, and 0 for padding."""
    cells, people = block.cells, len(block.cells.end)
    first, never = (a.ravel()[cells.end].astype(float) for a in (chances.first, chances.later))
    logit = courses.parameters.assignment(block.assignment)[cells.row.ravel()[cells.end]]
    untreated = cells.sum_by_person(_kept(chances.passed_over)) + never
    chance = jnp.where(cells.treated, first * jax.nn.sigmoid(logit), untreated)
    total = jnp.log(jnp.maximum(chance, _LEAST))
    if chances.survival is not None:
        total += chances.survival.never + jnp.where(cells.treated, chances.survival.treated, 0)
    real = jnp.arange(people) <= jnp.max(jnp.where(cells.person < people - 1, cells.person, -1))
    return jnp.where(real, total, 0)


def _sum_over_blocks(wrap: Any, method: Method, courses: Courses, blocks: Block) -> Any:
    """The sum of `wrap`(a block's log-likelihood). Differentiating each block as it comes keeps the
    memory of one."""
    if is_vectorised():
        blocks = blocks._replace(cells=jax.vmap(lane_for_each)(blocks.cells))

    def summed(run_filter: Any) -> Any:
        def total(courses: Courses, block: Block) -> Array:
            return log_likelihoods(courses, block, passage(run_filter, courses, block)).sum()

        return jax.tree.map(partial(jnp.sum, axis=0), each(partial(wrap(total), courses), blocks))

    return with_filter(method, courses.parameters.rho, summed)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def log_likelihood(method: Method, courses: Courses, blocks: Block) -> Float[Array, ""]:
    """The log-likelihood of everyone in the blocks. It can be differentiated in the `courses`."""
    return _sum_over_blocks(lambda total: total, method, courses, blocks)


log_likelihood.defvjp(
    partial(_sum_over_blocks, jax.value_and_grad),
    lambda _, slopes, change: (jax.tree.map(lambda s: s * change, slopes), None),
)
