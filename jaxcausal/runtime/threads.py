"""The threads that keep every core or device busy, and their progress bar."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax

from jaxcausal.runtime import limits
from jaxcausal.runtime.hardware import vectorised
from jaxcausal.runtime.progress import Progress, open_display

type Report = Callable[[int], object]
"""Is told how much more work has been done."""


def progress_bar(label: str, total: int, progress: bool) -> Progress:
    """A context whose `update` is a `Report`. Of several processes, only the first shows it."""
    shown = progress and jax.process_index() == 0
    return Progress(total, open_display(label, total) if shown else None)


def run_tasks(
    tasks: Sequence[Iterator[int]], report: Report | None = None, threads: int | None = None
) -> None:
    """Exhaust generators, by default on all cores. Each yields, every moment or so, the work it did.

    With more `threads` than cores, the tasks that would be left over at the end start at once and share
    the cores with the first ones. So three chains keep two cores busy.
    An error in one of them, or Ctrl-C, stops the others at their next yield.
    """
    stop, lock = threading.Event(), threading.Lock()
    # JAX's settings belong to a thread.
    x64, device, batching = jax.enable_x64.value, jax.default_device.value, vectorised.value

    def drain(task: Iterator[int]) -> None:
        try:
            with jax.enable_x64(x64), jax.default_device(device), vectorised(batching):
                while not stop.is_set() and (done := next(task, None)) is not None:
                    with lock:
                        if report:
                            report(done)
        except BaseException:
            stop.set()
            raise

    workers = min(threads or limits.cores(), limits.cores())
    extra = min(len(tasks) % workers, (threads or workers) - workers) * (len(tasks) > workers)
    with ThreadPoolExecutor(workers) as pool, ThreadPoolExecutor(max(extra, 1)) as beside:
        try:
            futures = [
                (beside if k < extra else pool).submit(drain, t) for k, t in enumerate(tasks)
            ]
            for future in futures:
                future.result()
        finally:
            stop.set()
