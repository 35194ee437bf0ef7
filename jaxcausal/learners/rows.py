"""Work on many rows a block at a time, so that it stays in the cache and needs little memory."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from jaxcausal.learners.protocol import Regression
from jaxcausal.runtime.arrays import pad_to, size_class
from jaxcausal.runtime.hardware import is_vectorised

MANY_ROWS = 16_384
"""Above this number, kernels work on blocks of rows."""

_NUMPY_CELLS = 2**22
"""NumPy's blocks are large, since on a busy machine each product waits for its threads."""
_ACCELERATOR_BLOCK = 65_536


def term_blocks(data: Regression) -> Iterator[tuple[slice, Float[np.ndarray, "term _row"]]]:
    """Each block of rows, with their terms in double precision: a 1, and then every column."""
    values = np.asarray(data.x.values)
    size = _NUMPY_CELLS // (1 + len(values))
    for start in range(0, values.shape[1], size):
        rows = slice(start, start + size)
        own = values[:, rows]
        yield rows, np.vstack([np.ones(own.shape[1]), own])


def cross_products(data: Regression) -> Float[np.ndarray, "term+1 term+1"]:
    """The weighted sums of products of the terms and, last, the response, in double precision."""
    total = np.zeros((len(data.x.values) + 2,) * 2)
    y, root = np.asarray(data.y), np.sqrt(np.asarray(data.weight, float))
    for rows, terms in term_blocks(data):
        table = np.vstack([terms, y[rows]])
        table *= root[rows]
        total += table @ table.T
    return total


def thinned(data: Regression, most: int) -> Regression:
    """The data; or, if they have more rows than `most`, that many of those that count.

    The choice is haphazard, since rows at even steps might all be of one wave, and always the same.
    """
    if len(data.y) <= most:
        return data
    rows = np.flatnonzero(np.asarray(data.weight) > 0)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:most])
    return jax.tree.map(lambda leaf: np.asarray(leaf)[..., rows], data)


def padded(data: Regression) -> Regression:
    """The data in their `size_class`, filled up with copies of the last row that have no weight."""
    if (size := size_class(len(data.y))) == len(data.y):
        return data
    copies = jax.tree.map(partial(pad_to, size=size, mode="edge"), data)
    return copies._replace(weight=pad_to(data.weight, size))


def sum_over_rows(
    function: Callable[[PyTree, Bool[Array, " _row"]], PyTree], arrays: PyTree, size: int
) -> PyTree:
    """The sum of a function of each block of rows, in compiled code.

    The sum is compensated (Kahan, 1965), so its rounding error does not grow with the rows.

    Args:
        function: Of a block of `arrays`, and of which of its rows count. The last block overlaps the
            one before, and the rows that it repeats do not count.
        arrays: Any arrays whose last axis is the rows.
        size: The rows in a block on a CPU.
    """
    starts, size = _blocks(arrays, size)

    @jax.jit
    def term(start: Array) -> PyTree:
        first, block = _take(arrays, start, size)
        return function(block, first + jnp.arange(size) >= start)

    def add(carry: tuple[PyTree, PyTree], start: Array) -> tuple[tuple[PyTree, PyTree], None]:
        total, lost = carry
        more = jax.tree.map(jnp.add, term(start), lost)
        after = jax.tree.map(jnp.add, total, more)
        return (after, jax.tree.map(lambda m, a, t: m - (a - t), more, after, total)), None

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, starts[0]))
    return jax.lax.scan(add, (zero, zero), starts)[0][0]


def map_over_rows(function: Callable[[PyTree], PyTree], arrays: PyTree, size: int) -> PyTree:
    """A function that gives values for each row, applied to blocks as in `sum_over_rows`."""
    starts, size = _blocks(arrays, size)

    def fill(out: PyTree, start: Array) -> tuple[PyTree, None]:
        first, block = _take(arrays, start, size)
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=-1)
        return jax.tree.map(write, out, function(block)), None

    def empty(block: jax.ShapeDtypeStruct) -> Array:
        return jnp.zeros((*block.shape[:-1], _count(arrays)), block.dtype)

    function = jax.jit(function)
    shapes = jax.eval_shape(function, _take(arrays, starts[0], size)[1])
    return jax.lax.scan(fill, jax.tree.map(empty, shapes), starts)[0]


def _count(arrays: PyTree) -> int:
    return jax.tree.leaves(arrays)[0].shape[-1]


def _blocks(arrays: PyTree, size: int) -> tuple[Array, int]:
    """Where each block's new rows start, and the size of a block on this hardware."""
    size = min(_ACCELERATOR_BLOCK if is_vectorised() else size, _count(arrays))
    return jnp.arange(0, _count(arrays), size, dtype=jnp.int32), size


def _take(arrays: PyTree, start: Array, size: int) -> tuple[Array, PyTree]:
    """A whole block that holds the rows from `start`, and the first row that it holds."""
    first = jnp.minimum(start, _count(arrays) - size)
    take = partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=size, axis=-1)
    return first, jax.lax.optimization_barrier(jax.tree.map(take, arrays))
