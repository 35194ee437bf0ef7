"""The people seen at time zero, node by node: their values, who is at risk, and who is lost."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.gformula.correction.censoring import Censoring, censoring_factors
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.incidence import Span
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.simulation.population import Groups
from jaxcausal.learners.protocol import AnyArray
from jaxcausal.runtime.arrays import pad_to, single_precision, size_class

_JUST_BEFORE = 1 - 1e-9


class Lives(NamedTuple):
    """The observed lives, padded with people who are never at risk.

    Attributes:
        values: Each node's value, with a typical one where there is none.
        gap: Its position among the imputed values, or -1.
        at_risk: Whether the person is not known to have died, or had the event, as the node begins.
        kept, onward: The factors of the weight that need no posterior draw: before the node, and after
            it. They are 0 for those who are lost there, and make up for the censored.
        seen: Whether the value was measured.
        dropout: Whether a missed visit ends a person's record, as it does under truncation.
        weight: The sampling weights.
        group, group_gap, levels: Each person's group; or else which imputed value decides it, and
            that value in each group.
    """

    values: Float[AnyArray, "node person"]
    gap: Int[AnyArray, "node person"]
    at_risk: Bool[AnyArray, "node person"]
    kept: Float[AnyArray, "node person"]
    onward: Float[AnyArray, "node person"]
    seen: Bool[AnyArray, "node person"]
    dropout: Bool[AnyArray, ""]
    weight: Float[AnyArray, " person"]
    group: Int[AnyArray, " person"]
    group_gap: Int[AnyArray, " person"]
    levels: Float[AnyArray, " level"]

    @classmethod
    def of(cls, posterior: CohortPosterior, groups: Groups, *, direct: bool) -> Self:
        """Those of a fit's cohort. For a `direct` effect, a competing death counts as censoring."""
        layout, cohort = posterior.layout, posterior.layout.cohort
        completed, who = next(posterior.completed(1)), layout.people[layout.starters]
        alive = ~cohort.dead & (cohort.observed == 1)
        dropout = bool((alive & ~(cohort.followed & cohort.watched))[cohort.origin :, who].any())
        if direct:
            completed[[node.role == "competing" for node in layout.nodes]] = 1
        at_risk, kept, onward = _follow(layout, completed, dropout=dropout, direct=direct)
        gap = np.where(layout.gaps, np.cumsum(layout.gaps).reshape(layout.gaps.shape) - 1, -1)
        values = layout.history.filled(completed)
        measured = cohort.measured[[node.wave for node in layout.nodes]][:, layout.people]
        group, group_gap = np.zeros((2, len(who)), int)
        group[groups.person], group_gap[groups.person] = groups.group, groups.gap
        levels = np.zeros(len(groups.names))
        if groups.names:
            levels[groups.group[groups.gap >= 0]] = groups.level[groups.gap >= 0]

        def starters(array: np.ndarray, mode: str = "edge") -> np.ndarray:
            return padded(array[..., layout.starters], mode)

        def padded(array: np.ndarray, mode: str = "edge") -> np.ndarray:
            return pad_to(array, size_class(len(who)), mode)

        lives = cls(
            values=starters(values),
            gap=starters(gap),
            at_risk=starters(at_risk, "constant"),
            kept=starters(kept),
            onward=starters(onward),
            seen=starters(measured & ~layout.gaps),
            dropout=dropout,
            weight=starters(layout.weights, "constant"),
            group=padded(group),
            group_gap=padded(group_gap),
            levels=levels,
        )
        return single_precision(lives)

    @property
    def followed(self) -> Bool[np.ndarray, "node person"]:
        """Who is at risk at each node, and has not been lost."""
        stayed = np.logical_and.accumulate((self.kept > 0) & (self.onward > 0))
        return self.at_risk & (self.kept > 0) & np.vstack([self.at_risk[:1], stayed[:-1]])

    def completed(self, imputed: Float[Array, " gap"]) -> Float[Array, "node person"]:
        """The values, with one draw's imputations."""
        return (
            jnp.where(self.gap < 0, self.values, imputed[self.gap]) if len(imputed) else self.values
        )

    def members(self, imputed: Float[AnyArray, " gap"]) -> Float[AnyArray, "group person"]:
        """Each person's sampling weight among everyone, and then in each group. In NumPy or in JAX."""
        xp = imputed.__array_namespace__()
        level, numbers = xp.pad(imputed, (0, 1))[self.group_gap], np.arange(len(self.levels))
        belongs = xp.where(
            self.group_gap < 0, self.group == numbers[:, None], level == self.levels[:, None]
        )
        return xp.vstack([self.weight, belongs * self.weight])


def _follow(
    layout: Layout, values: Float[np.ndarray, "node person"], *, dropout: bool, direct: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `Lives` calls `at_risk`, `kept` and `onward`."""
    cohort, alive, followed = layout.cohort, layout.starters, layout.starters
    at_risk, (kept, onward) = np.zeros(values.shape, bool), np.ones((2, *values.shape))
    two_causes = cohort.competing is not None
    for index, node in enumerate(layout.nodes):
        at_risk[index], own = alive, alive & followed
        if node.role == ("competing" if two_causes else "survival") and own.any():
            factors = _censoring(layout, values, index, own, direct=direct)
            kept[index, own], onward[index + two_causes, own] = factors
        elif node.presence == "attendance" and dropout:
            kept[index, own] = cohort.measured[node.wave, layout.people[own]]
        followed = followed & (kept[index] > 0) & (onward[index] > 0)
        alive = alive & (values[index] == 1) if node.fatal else alive
    return at_risk, kept, onward


def _censoring(
    layout: Layout, values: np.ndarray, index: int, risk: np.ndarray, *, direct: bool
) -> Censoring:
    """The factors of those at risk in the span of time that the numbered node opens."""
    node, who = layout.nodes[index], layout.people[risk]
    span = Span.of(layout.cohort, node.wave, node.shares)
    # With no times, a competing death comes first.
    until = span.observed * ~span.competing if span.lived is None else span.lived
    until = np.where(span.competing, np.minimum(until, _JUST_BEFORE), until)
    cause = (span.event + 2 * (span.competing & (not direct))) * span.entered
    until, cause = (until * span.entered)[who], cause[who]
    if np.all((until == 1) | (cause > 0)):
        return Censoring(*np.ones((2, len(who))))
    history = layout.history.before(layout.encoding, values, index)
    x, equation = np.asarray(history.values, float)[:, risk], layout.equations_of[index][0]
    x = x[layout.history.columns(layout.equations[equation], np.ptp(x, axis=1) > 0).present]
    return censoring_factors(x, cause, until, layout.weights[risk], timed=span.lived is not None)
