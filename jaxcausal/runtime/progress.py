"""How far some work has come, whether it is compiling, and how long the rest will take."""

import sys
import threading
from collections import Counter
from time import monotonic
from typing import Protocol, Self

import jax
from tqdm.auto import tqdm

# JAX reports the start and the end of each stage of compilation under this name.
_COMPILATION = "/jax/core/compile/"
_SECONDS_BEFORE_ESTIMATE = 2
_SECONDS_BETWEEN_LINES = 30
_PERCENT_BETWEEN_LINES = 10


class Display(Protocol):
    """Where progress is shown."""

    def show(self, done: int, status: str) -> None:
        """Show the work done so far. The status is "compiling", the time left, or empty."""

    def close(self, done: int, status: str) -> None:
        """Show the last state."""


class Bar:
    """One line that is drawn over and over, for a terminal or a notebook."""

    def __init__(self, label: str, total: int) -> None:
        layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"
        self._bar, self._status = tqdm(total=total, desc=label, bar_format=layout, miniters=1), ""

    def show(self, done: int, status: str) -> None:
        """Draw the bar: at once when compiling starts, and otherwise ten times a second at most."""
        self._bar.set_postfix_str(status, refresh=status == "compiling" != self._status)
        self._status = status
        self._bar.update(done - self._bar.n)

    def close(self, done: int, status: str) -> None:
        """Draw the bar for the last time."""
        self.show(done, status)
        self._bar.close()


class Lines:
    """A dozen whole lines at most, for a log file."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total = label, total
        self._started = self._written = monotonic()
        self._percent, self._said_compiling = 0, False

    def show(self, done: int, status: str) -> None:
        """Write a line when compiling first starts, and after each further tenth that took a while."""
        if status == "compiling" and not self._said_compiling:
            self._said_compiling = True
            self._write(done, status)
        elif (
            done < self._total
            and self._share(done) >= self._percent + _PERCENT_BETWEEN_LINES
            and monotonic() >= self._written + _SECONDS_BETWEEN_LINES
        ):
            self._write(done, status)

    def close(self, done: int, status: str) -> None:
        """Write the last line."""
        self._write(done, status)

    def _share(self, done: int) -> int:
        return 100 * done // self._total if self._total else 100

    def _write(self, done: int, status: str) -> None:
        self._percent, self._written = self._share(done), monotonic()
        elapsed = tqdm.format_interval(self._written - self._started)
        line = f"{self._label}: {self._percent}% after {elapsed}"
        print(f"{line}, {status}" if status else line, file=sys.stderr, flush=True)


def open_display(label: str, total: int) -> Display:
    """A bar if the standard error stream is a terminal's or a notebook's, and otherwise whole lines."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return Bar(label, total) if in_notebook or sys.stderr.isatty() else Lines(label, total)


class Progress:
    """A context that follows `total` units of work, and shows them if it has a display.

    The time left comes from the pace since compiling last ended, in any thread.
    """

    def __init__(self, total: int, display: Display | None) -> None:
        self._total, self._display, self._done = total, display, 0
        self._lock = threading.RLock()
        self._open_stages: Counter[int] = Counter()
        self._restart_pace()

    def __enter__(self) -> Self:
        if self._display is not None:
            jax.monitoring.register_event_duration_secs_listener(self._stage_ended)
            jax.monitoring.register_scalar_listener(self._stage_began)
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if self._display is not None:
            jax.monitoring.unregister_scalar_listener(self._stage_began)
            jax.monitoring.unregister_event_duration_listener(self._stage_ended)
            with self._lock:
                self._display.close(self._done, "stopped" if error else "")

    def update(self, done: int) -> None:
        """Count some more work."""
        with self._lock:
            self._done += int(done)
            self._show()

    def skip(self, done: int) -> None:
        """Count work that an earlier run did, which says nothing of the pace."""
        with self._lock:
            self._done += int(done)
            self._restart_pace()

    def _restart_pace(self) -> None:
        self._paced_since, self._done_before = monotonic(), self._done

    def _status(self) -> str:
        if self._open_stages.total():
            return "compiling"
        seconds, done = monotonic() - self._paced_since, self._done - self._done_before
        if seconds < _SECONDS_BEFORE_ESTIMATE or not done:
            return ""
        return f"{tqdm.format_interval((self._total - self._done) * seconds / done)} left"

    def _show(self) -> None:
        if self._display is not None:
            self._display.show(self._done, self._status())

    def _stage_began(self, event: str, value: float, **details: str | int) -> None:
        if event.startswith(_COMPILATION):
            with self._lock:
                self._open_stages[threading.get_ident()] += 1
                self._show()

    def _stage_ended(self, event: str, duration_secs: float, **details: str | int) -> None:
        with self._lock:
            # Another thread's stage may have begun before this context did.
            if event.startswith(_COMPILATION) and self._open_stages[threading.get_ident()]:
                self._open_stages[threading.get_ident()] -= 1
                self._restart_pace()
