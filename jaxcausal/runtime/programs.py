"""The store of traced and compiled programs, which lets go of the least recently used.

JAX keeps a function's code for every shape that it has seen, for as long as the function lives. So
each shape here gets a function of its own, which only the store holds. When the store drops it, JAX
frees its traces and its machine code, and touches nothing that the user compiled.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import update_wrapper, wraps
from typing import Any

import jax
from jaxtyping import PyTree

from jaxcausal.runtime.hardware import devices
from jaxcausal.runtime.heap import release_freed_memory

_ROOM = 64
# For each program that samples a model, there are others that start it and answer questions of it.
_ROOM_PER_PROGRAM = 4


class Store:
    """Programs by key. It has `room` for some, and more once a task has needed many together."""

    def __init__(self, room: int) -> None:
        self.room = room
        self._programs: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.RLock()
        self._task: ContextVar[set[Hashable] | None] = ContextVar("task", default=None)
        self._largest_task = 0

    def get[P](self, key: Hashable, make: Callable[[], P]) -> P:
        """The program with this key. If it is not here, `make` gives it, without compiling yet."""
        with self._lock:
            if (task := self._task.get()) is not None:
                task.add(key)
                self._largest_task = max(self._largest_task, len(task))
            if (program := self._programs.get(key)) is not None:
                self._programs.move_to_end(key)
                return program
            program = self._programs[key] = make()
            while len(self._programs) > self.room + _ROOM_PER_PROGRAM * self._largest_task:
                self._programs.popitem(last=False)
            release_freed_memory()
            return program

    @contextmanager
    def together(self) -> Iterator[None]:
        """A context, or a decorator, around one task. The store grows to hold all that it uses.

        Otherwise a task with more programs than there is room would push out its own first ones, and
        would compile them all again each time that it ran.
        """
        outer = self._task.get()
        token = self._task.set(set() if outer is None else outer)
        try:
            yield
        finally:
            self._task.reset(token)


STORE = Store(_ROOM)


def signature(arguments: PyTree) -> tuple:
    """What compiled code depends on: the arguments' structure, shapes and types, and the precision."""
    leaves, structure = jax.tree.flatten(arguments)
    types = tuple(
        (leaf.shape, leaf.dtype) if hasattr(leaf, "dtype") else type(leaf) for leaf in leaves
    )
    return structure, types, jax.enable_x64.value


class EntryPoint:
    """`jax.jit(function, ...)` for positional arguments, with its code in the store.

    `options` gives the compiler's, which may depend on the devices in use.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        options: Callable[[], dict[str, Any]] = dict,
        static_argnums: int | tuple[int, ...] = (),
    ) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, options
        self._static = (static_argnums,) if isinstance(static_argnums, int) else static_argnums

    def __call__(self, *arguments: Any) -> Any:
        """The function's result, from the program for arguments like these."""
        constants = tuple(arguments[k] for k in self._static)
        arrays = [argument for k, argument in enumerate(arguments) if k not in self._static]
        key = self, constants, signature(arrays), devices()[0].platform
        return STORE.get(key, self.jit)(*arguments)

    def jit(self) -> jax.stages.Wrapped:
        """A new `jax.jit` of the function. It shares no code, and its code is freed with it."""

        @wraps(self._function)
        def own(*arguments: Any) -> Any:
            return self._function(*arguments)

        return jax.jit(own, static_argnums=self._static, compiler_options=self._options())
