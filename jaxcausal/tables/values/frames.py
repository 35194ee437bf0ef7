"""Other libraries' tables and columns as pandas objects, by way of Arrow."""

from typing import Any

import pandas as pd
import pyarrow as pa


def is_arrow(data: object) -> bool:
    """Whether this is a table or column that is not pandas', and that Arrow can read."""
    speaks_arrow = hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")
    return speaks_arrow and not isinstance(data, pd.DataFrame | pd.Series)


def as_pandas(data: Any) -> Any:
    """A polars or Arrow table as a DataFrame, and a column as a Series. Anything else as it is."""
    if type(data).__name__ == "LazyFrame":
        raise TypeError("The table is a LazyFrame, which holds no rows yet. Call .collect() first.")
    if not is_arrow(data):
        return data
    column = pa.chunked_array(data if hasattr(data, "__arrow_c_stream__") else [pa.array(data)])
    if not pa.types.is_struct(column.type):
        return _as_series(column).rename(getattr(data, "name", None) or None)
    table = pa.table(data)
    frame = pd.DataFrame(dict(enumerate(map(_as_series, table.columns))))
    return frame.set_axis(table.column_names, axis="columns")


def as_table(table: Any) -> pd.DataFrame:
    """A pandas DataFrame as it is, or a polars or Arrow table as one.

    Raises:
        TypeError: If it is none of these.
    """
    frame = as_pandas(table)
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(
            f"The table must be a pandas or polars DataFrame, or an Arrow table, not "
            f"{type(table).__name__}."
        )
    return frame


def _as_series(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_dictionary(column.type):
        # polars numbers its levels without a sign, which Arrow before 23 cannot give to pandas.
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type, column.type.ordered))
    # Integers beside empty cells stay integers, since a float would round a long id.
    series = column.to_pandas(integer_object_nulls=True)
    if isinstance(series.dtype, pd.CategoricalDtype) and not series.cat.ordered:
        # Arrow lists these levels as the rows first show them, which is no order of the user's.
        return series.cat.reorder_categories(series.cat.categories.sort_values())
    return series
