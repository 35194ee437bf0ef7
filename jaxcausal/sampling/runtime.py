"""Seeds, compilation, and the small parts of inner loops."""

import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from jaxcausal.sampling import hardware
from jaxcausal.sampling.programs import EntryPoint

type Seed = int | PRNGKeyArray

_TRACING = threading.RLock()


def precise[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """The function, with all its matrix products in full precision. See `product`.

    One thread at a time traces such a function, since all share NumPyro's stack of handlers.
    """

    @wraps(function)
    def traced(*arguments: P.args, **keywords: P.kwargs) -> R:
        as_on_cpu = hardware.devices()[0].platform == "cpu" and not hardware.is_vectorised()
        with _TRACING, jax.default_matmul_precision("default" if as_on_cpu else "highest"):
            return function(*arguments, **keywords)

    return traced


def _entry_point(fusion: str) -> Callable[..., Any]:
    # XLA stops at 256-bit vectors unless asked; wider ones double the speed of the gates.
    options = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_experimental_ynn_fusion_type": fusion}
    return lambda function, **more: EntryPoint(precise(function), compiler_options=options, **more)


compiled = _entry_point("")
"""`jax.jit` for entry points, without YNNPACK, which is slow on small arrays. It cannot be nested."""

compiled_chain = _entry_point("LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT")
"""The same for Markov chains. They magnify rounding, so their matrix products go to YNNPACK, whose sums
do not depend on the number of threads as Eigen's do."""


def product(left: ArrayLike, right: ArrayLike) -> Array:
    """A matrix product in full precision, for functions that users may compile themselves.

    Accelerators round their operands unless asked for the highest precision. A CPU never rounds them,
    and is not asked: in JAX 0.12.2 the request makes a product with a vector up to 25 times slower.
    """
    return jax.lax.platform_dependent(
        left,
        right,
        cpu=partial(jnp.matmul, precision="default"),
        default=partial(jnp.matmul, precision="highest"),
    )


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


def pad_to(array: np.ndarray, size: int, mode: Any = "constant") -> np.ndarray:
    """Pad the last axis: with zeros, or as `numpy.pad` does in another mode."""
    widths = [(0, 0)] * (array.ndim - 1) + [(0, size - array.shape[-1])]
    return np.pad(array, widths, mode)


def as_key(seed: Seed) -> PRNGKeyArray:
    """The key for an integer or a JAX key. Philox compiles three times faster than the default."""
    if isinstance(seed, int | np.integer) and not isinstance(seed, bool):
        seed = jax.random.key(int(seed))
    elif not isinstance(seed, jax.Array) or jax.random.key_data(seed).ndim != 1:
        raise TypeError(f"seed must be an integer or one JAX key, not {seed!r}.")
    return jax.random.wrap_key_data(jax.random.bits(seed, (2,), jnp.uint32), impl="philox4x32")


def plain_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """The default kind of key, which is the only one that some of NumPyro's samplers accept."""
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


def as_generator(seed: Seed) -> np.random.Generator:
    """A NumPy generator for an integer or a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(as_key(seed))))


def require_count(name: str, value: int, least: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
