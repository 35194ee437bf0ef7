"""A variable's past in a fixed number of columns, and how each new value changes them.

Beside its latest value x, each column of a variable that is measured repeatedly has a block of:

    lags      the values before x, the most recent first
    mean      the mean so far
    fast      an average that gives x the weight 1/4, and the rest to itself
    slow      the same, with 1/16
    first     the first value
    since     how many measurements ago it last changed; for a dose, started or stopped
    amount    for a treatment, the sum so far

Before the first wave, a treatment that can be off is taken to have been off, and anything else to have
had its first value. Saved draws are functions of these columns, so a change to them is one of format.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxcausal.learners.encoding import Encoding, RankMap
from jaxcausal.learners.protocol import AnyArray, Predictors

SUMMARIES = "mean", "fast", "slow", "first", "since", "amount"
FAST, SLOW = 1 / 4, 1 / 16

type Block = Float[Array, "summary person"]
type People = Float[Array, " person"]


class Summaries(NamedTuple):
    """Where a node's blocks are, and what it needs to bring them up to date.

    Attributes:
        start: The first column of its first block. Those of a factor's other levels follow.
        kept: Which of the lags and `SUMMARIES` it has. They are the leading ones.
        count: How many values the variable has had before this one.
        off: The value that means untreated, or NaN.
        span: The typical number of waves, by which the amount is divided.
    """

    start: Any
    kept: Bool[AnyArray, " summary"]
    count: Any
    off: Any
    span: Any

    def advance(
        self,
        encoding: Encoding,
        x: Predictors,
        k: Array,
        old: Predictors,
        new: Predictors,
        off: Predictors,
    ) -> Predictors:
        """The history once the node's kth column goes from `old` to `new`. `off` is encoded as they are."""
        start, size = self.start + k * self.kept.sum(dtype=jnp.int32), len(self.kept)

        def cut(array: AnyArray) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)

        # The barriers let XLA update the history in place.
        before, old = jax.lax.optimization_barrier((jax.tree.map(cut, x), old))
        assert before.raw is not None
        since = self._since(before.raw[-2], old.raw, new.raw, off.raw)
        centre, scale = (cut(own)[-2] for own in encoding[:2])
        standard = (jnp.log1p(since) - centre) / scale
        values, raw = jax.lax.optimization_barrier(
            (
                self._next(before.values, old.values, new.values, off.values, standard),
                self._next(before.raw, old.raw, new.raw, off.raw, since),
            )
        )
        ranks = RankMap(*(cut(part)[:, None] for part in encoding.ranks))(values)

        def paste(whole: Array, after: Block, before: Block) -> Array:
            after = jnp.where(self.kept[:, None], after, before)
            return jax.lax.dynamic_update_slice_in_dim(
                whole, after, start, 0, allow_negative_indices=False
            )

        return jax.tree.map(paste, x, Predictors(values, ranks, raw), before)

    def _since(self, since: People, old: Any, new: Any, off: Any) -> People:
        changes = jnp.where(jnp.isnan(self.off), old != new, (old == off) != (new == off))
        return jnp.where((self.count == 0) | changes, 0, since + 1)

    def _next(self, block: Block, old: Any, new: Any, off: Any, since: People) -> Block:
        """A block's next values, in the units that its arguments share."""
        *lags, mean, fast, slow, first, _, amount = block
        starts, can_be_off = self.count == 0, ~jnp.isnan(self.off)
        earlier = jnp.where(can_be_off, off, new)
        *lags, fast, slow = (
            jnp.where(starts, earlier, own) for own in (old, *lags[:-1], fast, slow)
        )
        mean, first = (jnp.where(starts, new, own) for own in (mean, first))
        dose = (new - jnp.where(can_be_off, off, 0)) / self.span
        return jnp.stack(
            [
                *lags,
                mean + (new - mean) / (self.count + 1),
                fast + FAST * (new - fast),
                slow + SLOW * (new - slow),
                first,
                since,
                jnp.where(starts, 0, amount) + dose,
            ]
        )
