"""The devices that work runs on, and what their memory can hold."""

from collections.abc import Iterator

import jax
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs
from jaxtyping import PyTree

from jaxcausal.runtime import limits

_LIVE_ARRAYS = 8

vectorised = jax.make_user_context(None)
"""`with vectorised(True):` batches work as on an accelerator, and `False` as on a CPU."""


class TooLargeError(MemoryError, ValueError):
    """A request that this process's memory cannot hold. The message names what to lower.

    Example:
        try:
            jc.WeibullPH("bmi").fit(followup, seed=0, draws=10**12)
        except jc.TooLargeError as error:
            print(error)
    """


def devices() -> list[jax.Device]:
    """The one that `jax.default_device` names, or else all of this process's."""
    chosen = jax.default_device.value
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def is_vectorised() -> bool:
    """Whether independent pieces of work run at once under `vmap`, rather than one to a core."""
    return devices()[0].platform != "cpu" if vectorised.value is None else vectorised.value


def host_memory() -> int:
    """The main memory that this process may use, in bytes."""
    return limits.memory()


def device_memory() -> int:
    """What JAX may allocate on one device, in bytes. A CPU has the process's main memory."""
    return (devices()[0].memory_stats() or {}).get("bytes_limit") or host_memory()


def require_memory(size: float, what: str, cure: str, *, on_device: bool = False) -> None:
    """Refuse `size` bytes if they are over half the memory: results are copied as they are used."""
    memory = device_memory() if on_device else host_memory()
    if size > memory / 2:
        raise TooLargeError(
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit is half of the "
            f"{memory / 2**30:,.1f} GiB that this process may use"
            f"{' on its device' if on_device else ''}. {cure}"
        )


def size_of(tree: PyTree) -> int:
    """The bytes in some arrays, or in the arrays that some shapes describe."""
    return sum(
        int(np.prod(leaf.shape, dtype=float)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
        if hasattr(leaf, "dtype")
    )


def footprint(program: Jaxpr) -> int:
    """About how many bytes a traced function needs as it runs: those of its largest few arrays."""

    def sizes(program: Jaxpr) -> Iterator[int]:
        yield from (size_of(out.aval) for step in program.eqns for out in step.outvars)
        for inner in subjaxprs(program):
            yield from sizes(inner)

    return max(sum(sorted(sizes(program))[-_LIVE_ARRAYS:]), 1)
