"""Warnings that point at the user's own line, and that results remember."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Concatenate, NamedTuple

_PACKAGE = f"{Path(__file__).parents[1]}{Path('/')}"


class Notice(NamedTuple):
    """A warning that was raised: the name of its class, and its text."""

    category: str
    message: str


_LISTENERS: ContextVar[tuple[list[Notice], ...]] = ContextVar("listeners", default=())


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first frame outside this package."""
    for heard in _LISTENERS.get():
        heard.append(Notice(category.__name__, message))
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE,))


@contextmanager
def listening() -> Iterator[list[Notice]]:
    """A list that gains each warning of this thread, even one that the user's filters hide."""
    heard: list[Notice] = []
    token = _LISTENERS.set((*_LISTENERS.get(), heard))
    try:
        yield heard
    finally:
        _LISTENERS.reset(token)


def keeps_warnings[**P](
    initialiser: Callable[Concatenate[Any, P], None],
) -> Callable[Concatenate[Any, P], None]:
    """Make a table's `__init__` keep its warnings, so that a fit to the table can repeat them."""

    @functools.wraps(initialiser)
    def initialise(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        with listening() as heard:
            initialiser(self, *arguments, **keywords)
        if heard:
            self._warnings = tuple(heard)

    return initialise


def kept_warnings(table: Any) -> tuple[Notice, ...]:
    """What `keeps_warnings` kept."""
    return getattr(table, "_warnings", ())


class AssumptionWarning(UserWarning):
    """The data plainly reject something that a model assumes.

    Example:
        with warnings.catch_warnings(action="error", category=jc.AssumptionWarning):
            fit.compare(regimes, seed=1)  # stops if a model misses the treatment's distribution
    """
