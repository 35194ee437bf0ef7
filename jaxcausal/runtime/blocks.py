"""One function of many items, such as chains or posterior draws, a block of them at a time.

On a CPU a block's items run in turn, and each core has a block of its own. On an accelerator they run
at once, as many as its memory holds. With several devices, a block is sharded across them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Int, PyTree

from jaxcausal.runtime import hardware, limits
from jaxcausal.runtime.compilation import compiled, compiled_chain, precise
from jaxcausal.runtime.processes import exchange, own_share
from jaxcausal.runtime.programs import STORE, signature
from jaxcausal.runtime.threads import Report, run_tasks

_IN_FLIGHT = 2
_WIDEST = 512
_CORE_BYTES = 2**26


class Routine(NamedTuple):
    """`function(*constants, shared, item)`. Equal routines share their compiled code.

    Attributes:
        chain: Whether it is compiled as a Markov chain is.
    """

    function: Callable[..., Any]
    constants: tuple = ()
    chain: bool = False


class _Trace:
    """A routine for one item of some shape. Planning and compiling a block share its one trace."""

    def __init__(self, routine: Routine) -> None:
        def one(shared: PyTree, item: PyTree) -> PyTree:
            return routine.function(*routine.constants, shared, item)

        self.one = jax.jit(one)
        self._measures: tuple[int, PyTree] | None = None

    def measure(self, shared: PyTree, item: PyTree) -> tuple[int, PyTree]:
        """The bytes that the routine needs as it runs, and the shapes of its result."""
        if self._measures is None:
            # Under the same settings as the block's, this trace serves it too.
            traced = precise(self.one.trace)(shared, item)
            self._measures = hardware.footprint(traced.jaxpr.jaxpr), traced.out_info
        return self._measures


def _equal_parts(count: int, most: int) -> int:
    """The size of the fewest equal blocks of at most `most` that hold `count` items."""
    return -(-count // -(-count // max(most, 1)))


def each(function: Callable[[Any], Any], items: PyTree) -> Any:
    """`jax.lax.map`, in compiled code. On an accelerator it takes as many items at once as fit."""
    if not hardware.is_vectorised():
        return jax.lax.map(function, items)
    function = jax.jit(function)
    traced = function.trace(jax.tree.map(lambda leaf: leaf[0], items))
    most = hardware.device_memory() // (8 * _IN_FLIGHT * hardware.footprint(traced.jaxpr.jaxpr))
    count = len(jax.tree.leaves(items)[0])
    if most >= count:
        return jax.vmap(function)(items)
    size = _equal_parts(count, most)
    parts = jax.lax.map(
        lambda some: jax.vmap(function)(jax.tree.map(lambda leaf: leaf[some], items)),
        np.resize(np.arange(count), (-(-count // size), size)),
    )
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:count], parts)


def _mesh(devices: tuple[jax.Device, ...]) -> Mesh | None:
    return Mesh(np.array(devices), ("item",)) if len(devices) > 1 else None


def _block_program(trace: _Trace, mesh: Mesh | None, *, chain: bool) -> jax.stages.Wrapped:
    """The function of what is shared and a block of items. It compiles when it is first called."""

    def block(shared: PyTree, items: PyTree) -> PyTree:
        one = partial(trace.one, shared)
        if hardware.is_vectorised():
            return jax.vmap(one)(items)
        if len(jax.tree.leaves(items)[0]) > 1:
            return jax.lax.map(one, items)
        # A loop of one trip would compile a kernel for each array that it takes or returns.
        return jax.tree.map(lambda leaf: leaf[None], one(jax.tree.map(lambda leaf: leaf[0], items)))

    if mesh is not None:
        whole, split = PartitionSpec(), PartitionSpec("item")
        block = jax.shard_map(
            block, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
        )
    return (compiled_chain if chain else compiled)(block).jit()


@dataclass(frozen=True)
class Blocks:
    """How a routine's items are run.

    Attributes:
        program: The compiled function of what is shared and a full block of items.
        size: The items in a block, over all devices.
        threads: How many blocks may be running at once.
        shapes: Those of one item's result.
    """

    program: jax.stages.Wrapped
    size: int
    threads: int
    shapes: PyTree
    devices: tuple[jax.Device, ...]

    @classmethod
    def plan(cls, routine: Routine, shared: PyTree, item: PyTree, count: int, most: int) -> Self:
        """For `count` items like this one, of which a core takes `most` in a block."""
        key = routine, signature((shared, item)), hardware.is_vectorised()
        trace = STORE.get(key, partial(_Trace, routine))
        need, shapes = trace.measure(shared, item)
        hardware.require_memory(
            need, "One step of the computation", "Use fewer rows or columns.", on_device=True
        )
        room, devices = hardware.device_memory() // 2, tuple(hardware.devices()[: max(count, 1)])
        carried = hardware.size_of((item, shapes))
        if hardware.is_vectorised():
            most = min(room // (_IN_FLIGHT * (need + carried)), _WIDEST)
            width, threads = _equal_parts(max(-(-count // len(devices)), 1), most), _IN_FLIGHT
        else:
            # A width that ignores the count lets fits of any length share their compiled code.
            width = int(np.clip(_CORE_BYTES // carried, 1, most))
            threads = 2 * limits.cores() - 1
        threads = int(np.clip(room // (need + width * carried), 1, threads))
        program = STORE.get(
            (key, width, devices),
            lambda: _block_program(trace, _mesh(devices), chain=routine.chain),
        )
        return cls(program, width * len(devices), threads, shapes, devices)

    def split(self, numbers: Int[np.ndarray, " item"]) -> list[Int[np.ndarray, " _own"]]:
        """Some items in blocks. The last may be short."""
        return [numbers[k : k + self.size] for k in range(0, len(numbers), self.size)]

    def share(self, shared: PyTree) -> PyTree:
        """What all items have in common, on every device."""
        return jax.device_put(shared, self._sharding())

    def spread(self, items: PyTree) -> PyTree:
        """A full block of items, sharded across the devices."""
        return jax.device_put(items, self._sharding("item"))

    def __call__(self, shared: PyTree, items: PyTree) -> PyTree:
        """Each item's result, still on its device."""
        return self.program(shared, items)

    def _sharding(self, *axes: str) -> jax.Device | NamedSharding:
        if (mesh := _mesh(self.devices)) is None:
            return self.devices[0]
        return NamedSharding(mesh, PartitionSpec(*axes))


def map_items(
    routine: Routine,
    shared: PyTree,
    take: Callable[[Int[np.ndarray, " item"]], PyTree],
    count: int,
    *,
    most: int,
    report: Report | None = None,
    cure: str = "Fit with fewer draws= or chains=.",
) -> Any:
    """The routine's result for each of `count` items, as NumPy arrays, in every process.

    `take` gives the items with some numbers, stacked. `cure` says what to do if they are too many.
    """
    own, first = own_share(count), jax.tree.map(lambda leaf: leaf[0], take(np.zeros(1, np.int32)))
    blocks = Blocks.plan(routine, shared, first, len(own), most)
    size = count * hardware.size_of(blocks.shapes)
    hardware.require_memory(size, f"The values for {count:,} draws", cure)
    out = jax.tree.map(lambda leaf: np.empty((count, *leaf.shape), leaf.dtype), blocks.shapes)
    shared = blocks.share(shared)

    def fill(numbers: np.ndarray) -> Iterator[int]:
        items = blocks.spread(take(np.resize(numbers, blocks.size).astype(np.int32)))
        values = jax.tree.leaves(blocks(shared, items))
        for target, new in zip(jax.tree.leaves(out), values, strict=True):
            target[numbers] = np.asarray(new)[: len(numbers)]
        yield len(numbers) * jax.process_count()

    run_tasks([fill(numbers) for numbers in blocks.split(own)], report, blocks.threads)
    exchange(out)
    return out


def take_draws(draws: PyTree, numbers: Int[np.ndarray, " draw"]) -> Any:
    """Some of the draws led by (chain, draw), which are numbered through the chains, end to end."""
    leaves, structure = jax.tree.flatten(draws)
    place = np.divmod(numbers, leaves[0].shape[1] if leaves else 1)
    return jax.tree.unflatten(structure, [leaf[place] for leaf in leaves])


def map_draws(routine: Routine, shared: PyTree, draws: PyTree, **options: Any) -> Any:
    """`map_items` for arrays led by (chain, draw). The routine's item is a draw and its number."""
    shape = jax.tree.leaves(draws)[0].shape[:2]
    values = map_items(
        routine,
        shared,
        lambda numbers: (take_draws(draws, numbers), numbers),
        shape[0] * shape[1],
        **options,
    )
    return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), values)
