"""Cutting a long history into windows, whose gaps are all updated in the same pass along time.

A value changes every later summary of its person, so an exact test of it takes the rest of their history,
and a test of each gap in turn would take time as the square of the waves. But what it changes beyond a
few waves is slight. So a sweep first works on a stand-in for the posterior, π*, in which each window of
waves starts from summaries that are fixed. Under π* the windows are independent, and one pass tests a gap
in each. Every pass is reversible under π* and chosen at random, so their sequence is too. The values x′
that it leads to from x are then accepted, for each person, with the probability

    min(1, π(x′) π*(x) / (π(x) π*(x′))),

which leaves the exact posterior π unchanged (Liu 2001, section 9.4.3; Christen and Fox 2005).

π* must not depend on the values that move. So the fixed summaries are those of the first guess in their
place. The last two values of each variable in a window do not move, since the next window's lags hold
them; the windows start at a random wave, so that they move in other sweeps.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.recorder import Recorder
from jaxcausal.learners.protocol import AnyArray, Predictors
from jaxcausal.runtime.arrays import at, put
from jaxcausal.runtime.control import Fixed, trips
from jaxcausal.sampling.variates import open_uniform

SPAN = 10
"""The waves in a window."""

_FEWEST_PASSES, _MOST_PASSES = 2, 12
_ALL_WINDOWS, _SPARSEST = 0.7, 4.0


class Windows(NamedTuple):
    """The gaps that can move within a window.

    Attributes:
        gaps: Those that a measurement follows, and that are neither a variable's first value nor so
            rarely measured that no window holds two more.
        guess: Every node's values, with the first guess in the gaps.
        wave, held_until: Each node's wave, and the last at which it is one of its variable's lags.
        number, passes: The number of windows, and of passes in a sweep.
    """

    gaps: Bool[AnyArray, "node person"]
    guess: Float[AnyArray, "node person"]
    wave: Int[AnyArray, " node"]
    held_until: Int[AnyArray, " node"]
    number: Fixed
    passes: Int[AnyArray, ""] | Fixed

    @classmethod
    def of(cls, layout: Layout, inner: Bool[np.ndarray, "node person"]) -> Self | None:
        """Those of a summarised history, if it has any. `inner` are the gaps that a measurement follows."""
        wave, previous = np.array([node.wave for node in layout.nodes]), layout.previous
        held_until = np.full(len(wave), wave[-1])
        for index, before in enumerate(previous):
            if before is not None and (earlier := previous[before]) is not None:
                held_until[earlier] = wave[index]
        repeats = np.array([before is not None for before in previous])
        gaps = inner & (repeats & (held_until - wave < SPAN // 2))[:, None]
        if not (layout.summarised and gaps.any()):
            return None
        waves = np.max(gaps * wave[:, None], axis=0)[gaps.any(axis=0)]
        in_a_window = gaps.sum(axis=0)[gaps.any(axis=0)] / np.maximum(waves / SPAN, 1)
        passes = int(np.clip(np.quantile(in_a_window, 0.75), _FEWEST_PASSES, _MOST_PASSES))
        count = Fixed(-(-int(wave[-1]) // SPAN) + 1)
        return cls(
            gaps, layout.history.filled(layout.guess), wave, held_until, count, trips(passes)
        )


class Cut(NamedTuple):
    """One sweep's windows.

    Attributes:
        window: Each node's window.
        rank: The number of each gap that moves, from 0 within its person and window; elsewhere -1.
        moving: How many those are.
        starts: The fixed summaries that each window starts from.
    """

    window: Int[Array, " node"]
    rank: Int[Array, "node person"]
    moving: Int[Array, "window person"]
    starts: Predictors

    @classmethod
    def draw(
        cls,
        key: PRNGKeyArray,
        windows: Windows,
        recorder: Recorder,
        value: Float[Array, "node person"],
    ) -> Self:
        """Choose the windows and the gaps that move. Neither depends on the values.

        Mostly all of a person's windows move. Sometimes only a few do, for when π* is far from π.
        """
        people = value.shape[1]
        uniform = open_uniform(key, (2 + windows.number, people))
        offset = (uniform[0, 0] * SPAN).astype(jnp.int32)
        window, last = ((own + offset) // SPAN for own in (windows.wave, windows.held_until))
        share = jnp.exp(-_SPARSEST * jnp.maximum(uniform[1] - _ALL_WINDOWS, 0) / (1 - _ALL_WINDOWS))
        moves = windows.gaps & (window == last)[:, None] & (uniform[2:] < share)[window]

        def count(seen: Array, node: tuple[Array, Array]) -> tuple[Array, Array]:
            moves, window = node
            before = at(seen, window)
            return put(seen, before + moves, window), jnp.where(moves, before, -1)

        none = jnp.zeros((windows.number, people), jnp.int32)
        moving, rank = jax.lax.scan(count, none, (moves, window))

        def keep(starts: Predictors, node: Array, x: Predictors) -> Predictors:
            return put(starts, x, at(window, node + 1))

        blank = jax.tree.map(
            lambda own: jnp.broadcast_to(own, (windows.number, len(own), people)), recorder.start
        )
        fixed = jnp.where(moves, windows.guess, value)
        starts = recorder.replay(fixed, jnp.diff(window, append=window[-1]) > 0, keep, blank)
        return cls(window, rank, moving, starts)

    def blocks(
        self,
        run_end: Int[Array, "node person"],
        which: Float[Array, "window person"],
        alone: Bool[Array, "window person"],
    ) -> tuple[Bool[Array, "node person"], Bool[Array, "node person"]]:
        """One gap in each window; and its block, which unless it is `alone` has the gaps that come next."""
        chosen = jnp.floor(which * self.moving).astype(jnp.int32)[self.window]
        first = self.rank == chosen
        run = jax.ops.segment_max(
            jnp.where(first, run_end, -1), self.window, len(self.moving), indices_are_sorted=True
        )
        run = jnp.where(alone, -1, run)[self.window]
        return first, first | ((self.rank > chosen) & (run_end == run))
