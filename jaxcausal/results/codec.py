"""The user's own values in a document: names, levels, ids, tables and priors.

Text, finite numbers, booleans and None stand for themselves. Anything else says its `type`, from a
fixed list, so that reading can run no code.
"""

import dataclasses
import datetime
import decimal
import math
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import distributions
from numpyro.distributions import Distribution

from jaxcausal.results.document import Document, Fields, arrays
from jaxcausal.results.origin import argument_names, arguments_of, describe
from jaxcausal.sampling.priors import Triangular

_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "Timestamp": (pd.Timestamp, pd.Timestamp.isoformat, pd.Timestamp),
    "Timedelta": (pd.Timedelta, pd.Timedelta.isoformat, pd.Timedelta),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda span: pd.Timedelta(span).isoformat(),
        lambda text: pd.Timedelta(text).to_pytimedelta(),
    ),
    "Period": (
        pd.Period,
        lambda period: f"{period.ordinal} {period.freqstr}",
        lambda text: pd.Period(ordinal=int(text.split()[0]), freq=text.split()[1]),
    ),
    "Decimal": (decimal.Decimal, str, decimal.Decimal),
    "UUID": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "float": (float, repr, float),
}
_OTHER_TYPES = "scalar", "array", "tuple", "list", "interval", "distribution", "unsaved"
_PRIORS = {"Triangular": Triangular} | {
    name: kind
    for name, kind in vars(distributions).items()
    if isinstance(kind, type) and issubclass(kind, Distribution)
}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands for something of the user's own that a file can only describe: a learner, or a prior."""

    description: str

    def __repr__(self) -> str:
        return self.description


def description(value: Any) -> str:
    """What a file says of something that it cannot hold."""
    return value.description if isinstance(value, Unsaved) else describe(value)


def from_text(kind: str, text: str) -> Any:
    """A value of a type that is written as text, such as a date."""
    return _TEXT[kind][2](text)


def can_rebuild(value: Any) -> bool:
    """Whether it is a listed distribution that keeps all its arguments, and they hold no code."""
    if type(value) in (list, tuple):
        return all(map(can_rebuild, value))
    if not isinstance(value, Distribution):
        return value is None or isinstance(value, int | float | np.generic | np.ndarray | jax.Array)
    listed, arguments = _PRIORS.get(type(value).__name__) is type(value), arguments_of(value)
    complete = argument_names(value) == list(arguments)
    return listed and complete and can_rebuild(list(arguments.values()))


def write_value(value: Any) -> Any:
    """A name, a level, an id, a setting or a prior."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return {"type": "scalar", "dtype": value.dtype.name, "value": write_value(value.item())}
    if value is None or isinstance(value, int | str):
        return str(value) if isinstance(value, np.str_) else value
    if isinstance(value, float) and math.isfinite(value):
        return value
    for name, (kind, write, _) in _TEXT.items():
        if type(value) is kind:
            return {"type": name, "text": write(value)}
    if type(value) in (tuple, list):
        return {"type": type(value).__name__, "items": write_values(value)}
    if isinstance(value, np.ndarray | jax.Array):
        return {"type": "array", **arrays(values=value)}
    if isinstance(value, pd.Interval):
        return {"type": "interval", "items": write_values([value.left, value.right, value.closed])}
    if isinstance(value, Distribution) and can_rebuild(value):
        arguments = write_mapping(arguments_of(value))
        return {"type": "distribution", "name": type(value).__name__, "arguments": arguments}
    if isinstance(value, Distribution | Unsaved):
        return {"type": "unsaved", "description": description(value)}
    raise TypeError(
        f"a file cannot hold a {type(value).__name__} such as {value!r}. Use numbers or text "
        "for ids, names and values."
    )


def write_values(values: Iterable[Any]) -> list[Any]:
    """Several values, in order."""
    return [write_value(value) for value in values]


def write_mapping(mapping: Mapping[Any, Any]) -> list[Document]:
    """Values by name, in order."""
    return [{"name": write_value(name), "value": write_value(own)} for name, own in mapping.items()]


def read_value(fields: Fields, name: str) -> Any:
    """What `write_value` wrote."""
    return _value(fields, name, fields.get(name))


def read_values(fields: Fields, name: str) -> tuple[Any, ...]:
    """What `write_values` wrote."""
    return tuple(_value(fields, f"{name}/{k}", own) for k, own in enumerate(fields.get(name, list)))


def read_mapping(fields: Fields, name: str) -> dict[Any, Any]:
    """What `write_mapping` wrote."""
    return {read_value(part, "name"): read_value(part, "value") for part in fields.parts(name)}


def _value(parent: Fields, name: str, written: Any) -> Any:
    if written is None or isinstance(written, int | float | str):
        return written
    fields = parent.open(name, written)
    match fields.choice("type", [*_TEXT, *_OTHER_TYPES]):
        case "scalar":
            return np.dtype(fields.get("dtype", str)).type(read_value(fields, "value"))
        case "array":
            return fields.array("values", "...", "any")
        case "tuple":
            return read_values(fields, "items")
        case "list":
            return list(read_values(fields, "items"))
        case "interval":
            return pd.Interval(*read_values(fields, "items"))
        case "distribution":
            if (family := fields.get("name", str)) not in _PRIORS:
                raise fields.error("name", f"is {family!r}, which is not a distribution")
            return _PRIORS[family](**read_mapping(fields, "arguments"))
        case "unsaved":
            return Unsaved(fields.get("description", str))
        case kind:
            return from_text(kind, fields.get("text", str))


def write_column(column: pd.Series | pd.Index) -> Document:
    """A column of a table, or a level of an index."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = {"levels": write_index(dtype.categories), "ordered": bool(dtype.ordered)}
        return {"type": "factor", **arrays(codes=column.array.codes), **levels}
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"type": "numbers", "values": column.to_numpy()}
    name = "object" if isinstance(dtype, pd.ArrowDtype) else str(dtype)
    try:
        codes, distinct = pd.factorize(column)
        return {"type": "coded", "codes": codes, "items": write_values(distinct), "dtype": name}
    except TypeError as error:
        raise TypeError(f"Column {column.name!r} cannot be saved: {error}") from None


def read_column(fields: Fields) -> Any:
    """What `write_column` wrote, along the axis `entry`."""
    kind = fields.choice("type", ["numbers", "factor", "coded"])
    if kind == "numbers":
        return fields.array("values", "entry", "any")
    codes = fields.array("codes", "entry", "integer")
    if kind == "factor":
        levels = read_index(fields.part("levels"))
        return pd.Categorical.from_codes(codes, levels, fields.get("ordered", bool))
    distinct = pd.Series([*read_values(fields, "items"), None], dtype=fields.get("dtype", str))
    return distinct.iloc[codes].reset_index(drop=True)


def write_index(index: pd.Index) -> Document:
    """Labels, with their name or names."""
    named = {"length": len(index), "names": write_values(index.names)}
    if isinstance(index, pd.RangeIndex):
        return {"type": "range", **named, "start": index.start, "step": index.step}
    levels = [write_column(index.get_level_values(k)) for k in range(index.nlevels)]
    return {"type": "labels", **named, "levels": levels}


def read_index(fields: Fields) -> pd.Index:
    """What `write_index` wrote."""
    names, length = read_values(fields, "names"), fields.get("length", int)
    if fields.choice("type", ["range", "labels"]) == "range":
        start, step = fields.get("start", int), fields.get("step", int)
        return pd.RangeIndex(start, start + length * step, step, name=names[0])
    levels = [read_column(part) for part in fields.sized(entry=length).parts("levels", len(names))]
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels, names=names)
    return pd.Index(levels[0], dtype=levels[0].dtype).rename(names[0])


def write_table(table: pd.DataFrame) -> Document:
    """A table, with the types of its columns."""
    columns = [write_column(column) for _, column in table.items()]
    return {
        "index": write_index(table.index),
        "header": write_index(table.columns),
        "columns": columns,
    }


def read_table(fields: Fields) -> pd.DataFrame:
    """What `write_table` wrote."""
    index, header = read_index(fields.part("index")), read_index(fields.part("header"))
    columns = map(read_column, fields.sized(entry=len(index)).parts("columns", len(header)))
    table = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
    return table.set_axis(index).set_axis(header, axis=1)


def write_key(key: Any) -> Document:
    """A JAX key."""
    return {"generator": str(jax.random.key_impl(key)), **arrays(words=jax.random.key_data(key))}


def read_key(fields: Fields) -> Any:
    """What `write_key` wrote."""
    words = fields.array("words", "word", "integer")
    return jax.random.wrap_key_data(words, impl=fields.get("generator", str))
