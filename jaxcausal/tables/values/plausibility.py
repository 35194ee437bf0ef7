"""Numbers that are not measurements: codes for unknown, and typos."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Float

from jaxcausal.tables.errors import DataError, Locate, refuse, show, suggest
from jaxcausal.tables.values.outliers import Tally, find_codes, find_typos

type Accept = Hashable | Iterable[Hashable] | Mapping[Hashable, Any] | None
"""A column, a list of columns, or a dict from a column to its real value or values."""


@dataclass(frozen=True)
class Accepted:
    """The values that the user says are real, however they look.

    Attributes:
        real: For each column named, its real values, or None if all of them are real.
    """

    real: Mapping[Hashable, tuple[Any, ...] | None] = field(default_factory=dict)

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
            return cls({name: _as_tuple(real) for name, real in accept.items()})
        return cls(dict.fromkeys(names))

    def whole(self, name: Hashable) -> bool:
        """Whether the column is listed without values, so that all of them are real."""
        return self.real.get(name, ()) is None

    def level(self, name: Hashable, level: object) -> bool:
        """Whether this level of the column is real."""
        return self.whole(name) or level in (self.real.get(name) or ())

    def doubted(
        self, name: Hashable, values: Float[np.ndarray, " row"]
    ) -> Float[np.ndarray, " row"]:
        """The column's numbers, with NaN in place of those that are real."""
        real = np.full(len(values), self.whole(name))
        for value in self.real.get(name) or ():
            if isinstance(value, Real):
                # Messages show ten digits, and the column may have been in single precision.
                real |= np.isclose(values, float(value), rtol=1e-9, atol=0)
                real |= values == float(np.float32(float(value)))
        return np.where(real, np.nan, values)


NOTHING = Accepted()


def refuse_implausible(
    name: Hashable,
    values: Float[np.ndarray, " row"],
    locate: Locate,
    accepted: Accepted,
    holds: Literal["times", "measurements", "labels"] = "times",
) -> None:
    """Refuse a code for unknown, or a value far from every other, unless it is accepted.

    Args:
        name: The column's name.
        values: Its numbers, with NaN in the empty cells.
        locate: What names a row.
        accepted: The values that are real.
        holds: What the numbers are. Among times, and weights, a 9 or a value near 0 is ordinary.
            Labels are never too far apart.
    """
    values = accepted.doubted(name, values)
    tally = Tally.of(values)
    _refuse_codes(name, values, find_codes(tally, small=holds != "times"), locate)
    if holds == "labels":
        return
    typos = find_typos(tally, low=holds == "measurements")
    refuse(
        np.isin(values, typos),
        name,
        locate,
        lambda row: (
            f"{show(values[row])} is far from {_others(values, typos)}, and looks like a typo or "
            f"another unit. Correct it, or leave it empty. {_if_real(name, typos)}"
        ),
    )


def refuse_new_codes(
    name: Hashable,
    values: Float[np.ndarray, " row"],
    fitted: Float[np.ndarray, " fitted"],
    locate: Locate,
    accepted: Accepted,
) -> None:
    """Refuse a code for unknown among new values of a column, beyond the `fitted` ones' range."""
    pooled = np.append(accepted.doubted(name, values), fitted)
    codes = find_codes(Tally.of(pooled), small=True)
    beyond = (codes < np.nanmin(fitted)) | (codes > np.nanmax(fitted))
    _refuse_codes(name, pooled, codes[beyond], locate)


def _refuse_codes(name: Hashable, values: np.ndarray, codes: np.ndarray, locate: Locate) -> None:
    refuse(
        np.isin(values, codes),
        name,
        locate,
        lambda row: (
            f"{show(values[row])} looks like a code for unknown, beside {_others(values, codes)}. "
            f"Leave such cells empty, with table[{name!r}].replace({_listed(codes)}, np.nan). "
            f"{_if_real(name, codes)}"
        ),
    )


def _others(values: np.ndarray, suspects: np.ndarray) -> str:
    others = values[~np.isin(values, suspects)]
    return f"the other values, from {np.nanmin(others):.6g} to {np.nanmax(others):.6g}"


def _listed(values: np.ndarray) -> str:
    return f"[{', '.join(map(show, values))}]"


def _if_real(name: Hashable, suspects: np.ndarray) -> str:
    accept = f"{{{name!r}: {_listed(suspects)}}}" if len(suspects) <= 6 else f"[{name!r}]"
    return f"If it is real, pass accept={accept}."


def _as_tuple(items: Any) -> tuple[Any, ...]:
    several = isinstance(items, Iterable) and not isinstance(items, str | bytes)
    return tuple(items) if several else (items,)
