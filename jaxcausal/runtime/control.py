"""Loops and branches that suit an accelerator.

A GPU cannot decide anything itself: at each test of a loop of unknown length, the host waits for it.
And under `vmap`, a branch whose choice differs between items computes every alternative.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxcausal.runtime.hardware import is_vectorised

UNROLL = 16
"""The trips of a loop of small steps that an accelerator is given at once."""


@jax.tree_util.register_static
class Fixed(int):
    """A count that is a constant of the compiled code, even when it is among the arguments."""


def held[T](values: T) -> T:
    """The same values, which a CPU computes once. XLA would otherwise repeat that in each of their users."""
    return values if is_vectorised() else jax.lax.optimization_barrier(values)


def trips(count: int) -> int:
    """A loop's length, for `repeat`. On a CPU it stays an argument, so that all lengths share code."""
    return Fixed(count) if is_vectorised() else count


def repeat[S](count: Array | int, step: Callable[[Array, S], S], state: S) -> S:
    """The state after `step(k, state)` for each k from 0 up to `count`, which may be `Fixed`."""
    if isinstance(count, Fixed):
        numbers = jnp.arange(count, dtype=jnp.int32)
        return jax.lax.scan(lambda state, k: (step(k, state), None), state, numbers)[0]
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(count), step, state)


def _masked[S](count: Array | int, step: Callable[[Array, S], S]) -> Callable[[Array, S], S]:
    return lambda k, state: jax.tree.map(partial(jnp.where, k < count), step(k, state), state)


def repeat_masked[S](most: int, count: Array, step: Callable[[Array, S], S], state: S) -> S:
    """`repeat`, for a count from 1 to `most` that differs among items which run side by side."""
    if most == 1:
        return repeat(Fixed(1), step, state)
    if is_vectorised():
        return repeat(Fixed(most), _masked(count, step), state)
    return repeat(count, step, state)


def repeat_up_to[S](most: int, count: Array | int, step: Callable[[Array, S], S], state: S) -> S:
    """`repeat`, for a count of at most `most`.

    An accelerator takes the shortest of some fixed loops that is long enough, and masks its last trips.
    """
    if not is_vectorised():
        return repeat(count, step, state)

    masked = _masked(count, step)
    lengths = [0, *(min(2**power, most) for power in range((most - 1).bit_length() + 1))]
    loops = [partial(repeat, Fixed(length), masked) for length in lengths]
    return jax.lax.switch(jnp.sum(count > np.array(lengths[:-1])), loops, state)


def if_needed[R](
    needed: Array, costly: Callable[..., R], cheap: Callable[..., R], *arguments: Any
) -> R:
    """`jax.lax.cond`, but items that run side by side compute `costly` only if one of them needs it."""
    if not is_vectorised():
        return jax.lax.cond(needed, costly, cheap, *arguments)

    def both(*arguments: Any) -> R:
        return jax.tree.map(partial(jnp.where, needed), costly(*arguments), cheap(*arguments))

    return jax.lax.cond(largest_in_block(needed), both, cheap, *arguments)


@jax.custom_batching.custom_vmap
def largest_in_block(value: Array) -> Array:
    """The value itself or, under `vmap`, its largest among the items. A branch on it is a real one."""
    return value


@largest_in_block.def_vmap
def _largest_in_block(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return largest_in_block(values.max(axis=0) if batched[0] else values), False
