"""Rows of arrays in inner loops, and arrays in the types and sizes that compiled code shares."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree


def clamp(values: Array, low: Array | float, high: Array | float) -> Array:
    """`jnp.clip` for inner loops: comparisons compile to fewer instructions than its minimum and maximum."""
    values = jnp.where(values < low, low, values)
    return jnp.where(values > high, high, values)


def at(tree: PyTree, index: Array | int) -> PyTree:
    """One row of every leaf, for inner loops. The index is never negative, which saves a check."""
    row = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda leaf: row(leaf, index), tree)


def put(tree: PyTree, rows: PyTree, index: Array | int) -> PyTree:
    """The tree with one row of every leaf replaced."""
    update = partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda leaf, row: update(leaf, row, index, 0), tree, rows)


def stack(trees: Sequence[PyTree]) -> PyTree:
    """Trees of one structure as one tree of NumPy arrays."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def single_precision(tree: PyTree) -> PyTree:
    """The leaves as NumPy arrays of 32 bits, whatever JAX's settings."""
    types = {"f": np.float32, "i": np.int32}
    arrays = jax.tree.map(np.asarray, tree)
    return jax.tree.map(lambda leaf: leaf.astype(types.get(leaf.dtype.kind, leaf.dtype)), arrays)


def padded_size(count: int, bits: int = 1) -> int:
    """The next number with only `bits` leading binary digits: for 1, a power of two, or 0.

    Arrays padded to it share their compiled code across similar data.
    """
    step = 1 << max(int(count).bit_length() - bits, 0)
    return -(-int(count) // step) * step


def size_class(rows: int) -> int:
    """The size that some rows are padded to: at least 128, and then one of four in each doubling.

    Beyond 16,384 rows compiling is a small part of a fit's time, so nothing is added.
    """
    return max(padded_size(rows, 3), 128) if rows <= 2**14 else rows


def room_for_gaps(count: int) -> int:
    """The length that a draw's imputed values are padded to, if there are any."""
    return count and max(padded_size(count), 4096)


def pad_to(array: np.ndarray, size: int, mode: Any = "constant") -> np.ndarray:
    """Pad the last axis: with zeros, or as `numpy.pad` does in another mode."""
    widths = [(0, 0)] * (array.ndim - 1) + [(0, size - array.shape[-1])]
    return np.pad(array, widths, mode)
