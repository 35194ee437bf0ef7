"""The predictors and response of a single regression, checked and turned into arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcausal.tables.errors import DataError, Locate, refuse, show
from jaxcausal.tables.values.columns import (
    check_numbers,
    distinct_values,
    read_column,
    read_numbers,
    require_columns,
)
from jaxcausal.tables.values.frames import as_pandas
from jaxcausal.tables.values.plausibility import NOTHING, Accept, Accepted, refuse_new_codes
from jaxcausal.tables.values.variables import Kind, Variable, read_variable


def as_frame(x: Any) -> pd.DataFrame:
    """A table of any library as a DataFrame, or an array with a row per observation."""
    x = as_pandas(x)
    if isinstance(x, pd.DataFrame | pd.Series):
        return pd.DataFrame(x)
    if np.ndim(x) not in (1, 2):
        raise DataError(f"X must have rows and columns, but its shape is {np.shape(x)}.")
    return pd.DataFrame(np.asanyarray(x))


def _by_label(index: pd.Index) -> Locate:
    return lambda row: f"row {show(index[row])}"


def _refuse_empty(name: Hashable, empty: np.ndarray, index: pd.Index) -> None:
    refuse(
        empty, name, _by_label(index), lambda _: "the value is missing. Impute it, or drop the row."
    )


def indicators(values: Float[np.ndarray, " row"], levels: int) -> Float[np.ndarray, "column row"]:
    """One column per level if there are more than two, and otherwise the values themselves."""
    if levels <= 2:
        return values[None]
    return np.where(np.isnan(values), np.nan, values == np.arange(levels)[:, None])


@dataclass(frozen=True)
class Schema:
    """The training data's variables, each with its levels if it is a factor."""

    levels: dict[Hashable, tuple[Any, ...] | None]

    @classmethod
    def of(cls, frame: pd.DataFrame, accepted: Accepted = NOTHING) -> Self:
        """Learn the variables of a table."""
        require_columns(frame, list(frame.columns))
        if frame.empty:
            raise DataError(f"X has {len(frame)} rows and {frame.shape[1]} columns.")
        for name in frame.filter(regex=r"^Unnamed: \d+$"):
            raise DataError(
                f"Column {name!r} looks like a file's row numbers, which would predict whatever the "
                "rows are sorted by. Drop it, or read the file with index_col=0."
            )
        levels, locate = {}, _by_label(frame.index)
        for name in frame:
            column = read_column(frame[name], locate, accepted=accepted)
            check_numbers(name, column, locate, accepted)
            levels[name] = column.levels
        return cls(levels)

    @property
    def variable(self) -> Int[np.ndarray, " column"]:
        """The position of the variable that each column comes from."""
        widths = [
            len(indicators(np.empty(0), len(levels or ()))) for levels in self.levels.values()
        ]
        return np.repeat(np.arange(len(widths)), widths)

    def read(self, x: Any) -> Float[np.ndarray, "column row"]:
        """The columns of a DataFrame, found by name, or of an array, found by position.

        A dict, or a Series indexed by the columns' names, is one row.
        """
        frame = self._frame(x)
        return np.vstack([_read(frame[name], levels) for name, levels in self.levels.items()])

    def read_new(
        self, x: Any, fitted: Float[np.ndarray, "column fitted"], accept: Accept
    ) -> Float[np.ndarray, "column row"]:
        """Read new rows, refusing codes for unknown that lie beyond the `fitted` columns' ranges."""
        frame, accepted = self._frame(x), Accepted.of(accept, self.levels)
        table, first = self.read(frame), np.searchsorted(self.variable, range(len(self.levels)))
        for k, (name, levels) in zip(first, self.levels.items(), strict=True):
            if not levels:
                refuse_new_codes(name, table[k], fitted[k], _by_label(frame.index), accepted)
        return table

    def _frame(self, x: Any) -> pd.DataFrame:
        x, names = as_pandas(x), all(isinstance(name, str) for name in self.levels)
        if isinstance(x, Mapping) or (
            names and isinstance(x, pd.Series) and {*self.levels} <= {*x.index}
        ):
            x = pd.DataFrame([dict(x)])
        frame = as_frame(x)
        if not isinstance(x, pd.DataFrame | pd.Series):
            if frame.shape[1] != len(self.levels):
                raise DataError(
                    f"X has {frame.shape[1]} columns, but the fit has {len(self.levels)}."
                )
            frame.columns = list(self.levels)
        require_columns(frame, list(self.levels))
        return frame


def _read(series: pd.Series, levels: tuple[Any, ...] | None) -> Float[np.ndarray, "column row"]:
    return indicators(read_like(series, levels), len(levels or ()))


def read_like(series: pd.Series, levels: tuple[Any, ...] | None) -> Float[np.ndarray, " row"]:
    """New values of a known column, with none missing: numbers, or positions among its levels."""
    locate = _by_label(series.index)
    if not levels:
        values = read_numbers(series, locate)
    else:
        codes, found = distinct_values(series)
        known = [levels.index(level) if level in levels else -1 for level in found]
        values = np.array([*known, np.nan])[codes]
        refuse(
            values < 0,
            series.name,
            locate,
            lambda row: f"{show(series.iloc[row])} is not among the fit's levels {list(levels)}.",
        )
    _refuse_empty(series.name, np.isnan(values), series.index)
    return values


def as_response(y: Any, x: Any) -> pd.Series:
    """The response as a named Series, which must pair off with the rows of `x`."""
    index, labelled = as_frame(x).index, isinstance(y, pd.Series)
    y = as_pandas(y)
    if np.shape(y) != (len(index),):
        raise DataError(f"y has the shape {np.shape(y)}, but X has {len(index)} rows.")
    if not isinstance(y, pd.Series):
        y = pd.Series(y if isinstance(y, pd.Categorical | list) else np.asanyarray(y), index)
    elif not labelled:
        y = y.set_axis(index)
    elif isinstance(x, pd.DataFrame | pd.Series) and not y.index.equals(index):
        raise DataError("X and y have different indexes. Align them, or pass y.to_numpy().")
    return y.rename("y" if y.name is None else y.name)


def read_response(
    y: Any, x: Any, kind: Kind, accepted: Accepted = NOTHING
) -> tuple[Variable, Float[np.ndarray, " row"]]:
    """The response, with none of it missing."""
    y = as_response(y, x)
    variable, values = read_variable(y, "outcome", kind, _by_label(y.index), accepted)
    _refuse_empty(y.name, np.isnan(values), y.index)
    if kind == "continuous" and np.ptp(values) == 0:
        raise DataError(f"Column {y.name!r} is {show(values[0])} in every row: nothing to model.")
    return variable, values
