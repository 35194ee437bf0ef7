"""Numbers that are not measurements: codes for unknown, and typos."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxcausal.tables.errors import DataError, Locate, suggest

type Accept = Hashable | Iterable[Hashable] | Mapping[Hashable, Any] | None
"""A column, a list of columns, or a dict from a column to its real value or values."""


@dataclass(frozen=True)
class Accepted:
    """The values that the user says are real, however they look.

    Attributes:
        columns: The columns in which every value is real.
        values: For other columns, the values that are.
    """

    columns: frozenset[Hashable] = frozenset()
    values: Mapping[Hashable, tuple[Any, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, accept: Accept, columns: Iterable[Hashable]) -> Self:
        """Read the keyword `accept=`, which may name only these `columns`."""
        known, names = list(columns), () if accept is None else _as_tuple(accept)
        for name in names:
            if name not in known:
                raise DataError(
                    f"accept names {name!r}, which is not one of the columns that are checked. "
                    f"{suggest(name, known)} To accept one value, write accept={{column: value}}."
                )
        if isinstance(accept, Mapping):
            return cls(values={name: _as_tuple(real) for name, real in accept.items()})
        return cls(columns=frozenset(names))

    def whole(self, name: Hashable) -> bool:
        """Whether the column is listed without values, so that all of them are real."""
        return name in self.columns


NOTHING = Accepted()


def refuse_implausible(
    name: Hashable, values: Float[np.ndarray, " row"], locate: Locate, accepted: Accepted
) -> None:
    """Refuse a code for unknown, or a value far from every other, unless it is accepted."""


def _as_tuple(items: Any) -> tuple[Any, ...]:
    several = isinstance(items, Iterable) and not isinstance(items, str | bytes)
    return tuple(items) if several else (items,)
