"""The people seen at time zero, node by node: their values, who is at risk, and who is lost."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.gformula.correction.censoring import staying_weights
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.incidence import Span
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.simulation.population import Groups
from jaxcausal.learners.protocol import AnyArray
from jaxcausal.runtime.arrays import pad_to, padded_size, single_precision

_FIRST, _MIDDLE = 1e-6, 0.5


class Lives(NamedTuple):
    """The observed lives, padded with people who are never at risk.

    Attributes:
        values: Each node's value, with a typical one where there is none.
        gap: Its position among the imputed values, or -1.
        at_risk: Whether the person is alive, free of the event and followed as the node begins.
        kept: 0 for those who are lost at the node. If that is by censoring, the others have one over
            their chance of staying. Everywhere else it is 1.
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
        dropout = (alive & ~(cohort.followed & cohort.watched))[cohort.origin :, who].any()
        at_risk, kept = _follow(layout, completed, dropout=dropout, direct=direct)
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
            return pad_to(array, padded_size(len(who), 4), mode)

        lives = cls(
            values=starters(values),
            gap=starters(gap),
            at_risk=starters(at_risk, "constant"),
            kept=starters(kept),
            seen=starters(measured & ~layout.gaps),
            dropout=dropout,
            weight=starters(layout.weights, "constant"),
            group=padded(group),
            group_gap=padded(group_gap),
            levels=levels,
        )
        return single_precision(lives)

    def completed(self, imputed: Float[Array, " gap"]) -> Float[Array, "node person"]:
        """The values, with one draw's imputations."""
        return (
            jnp.where(self.gap < 0, self.values, imputed[self.gap]) if len(imputed) else self.values
        )

    def members(self, imputed: Float[Array, " gap"]) -> Float[Array, "group person"]:
        """Each person's sampling weight among everyone, and then in each group."""
        level, numbers = jnp.append(imputed, 0)[self.group_gap], jnp.arange(len(self.levels))
        belongs = jnp.where(
            self.group_gap < 0, self.group == numbers[:, None], level == self.levels[:, None]
        )
        return jnp.vstack([self.weight, belongs * self.weight])


def _follow(
    layout: Layout, values: Float[np.ndarray, "node person"], *, dropout: bool, direct: bool
) -> tuple[Bool[np.ndarray, "node person"], Float[np.ndarray, "node person"]]:
    """Who is at risk at each node, and what `Lives` calls `kept`."""
    cohort, risk = layout.cohort, layout.starters.copy()
    at_risk, kept = np.zeros(values.shape, bool), np.ones(values.shape)
    for index, node in enumerate(layout.nodes):
        at_risk[index] = risk
        if node.role == ("survival" if cohort.competing is None else "competing"):
            kept[index, risk] = _uncensored(layout, values, index, risk, direct=direct)
        elif node.presence == "attendance" and dropout:
            kept[index, risk] = cohort.measured[node.wave, layout.people[risk]]
        risk = risk & (kept[index] > 0) & (node.values == 1 if node.fatal else True)
    return at_risk, kept


def _uncensored(
    layout: Layout, values: np.ndarray, index: int, risk: np.ndarray, *, direct: bool
) -> Float[np.ndarray, " at_risk"]:
    """The weights for censoring in the span of time that the numbered node opens."""
    node, who = layout.nodes[index], layout.people[risk]
    span = Span.of(layout.cohort, node.wave, node.shares)
    until = span.lived
    if until is None:
        # With no times, a competing death comes first.
        until = np.select([span.competing, span.event], [_FIRST, _MIDDLE], span.observed)
    until = (until * span.entered)[who]
    censored = (~span.entered | (span.observed < 1) & ~(span.event | span.competing))[who]
    causes = [leaves for leaves in (censored, span.competing[who] & direct) if leaves.any()]
    if not causes:
        return np.ones(len(who))
    history = layout.history.before(layout.encoding, values, index)
    x, equation = np.asarray(history.values, float)[:, risk], layout.equations_of[index][0]
    x = x[layout.history.columns(layout.equations[equation], np.ptp(x, axis=1) > 0).present]
    return np.prod([staying_weights(x, own, until, layout.weights[risk]) for own in causes], axis=0)
