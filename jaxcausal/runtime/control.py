"""Loops and branches that suit an accelerator.

A GPU cannot decide anything itself: at each test of a loop of unknown length, the host waits for it.
And under `vmap`, a branch whose choice differs between items computes every alternative.
"""

import jax
from jaxtyping import Array

UNROLL = 16
"""The trips of a loop of small steps that an accelerator is given at once."""


@jax.custom_batching.custom_vmap
def largest_in_block(value: Array) -> Array:
    """The value itself or, under `vmap`, its largest among the items. A branch on it is a real one."""
    return value


@largest_in_block.def_vmap
def _largest_in_block(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return largest_in_block(values.max(axis=0) if batched[0] else values), False
