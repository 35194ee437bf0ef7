"""Results as JSON and a list of arrays. Decoding fills in listed classes, and calls none of their code."""

import dataclasses
import datetime
import decimal
import uuid
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import distributions
from numpyro.distributions import Distribution

from jaxcausal.results.origin import argument_names, arguments_of, describe
from jaxcausal.sampling.priors import Triangular

_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    pd.Timestamp: (pd.Timestamp.isoformat, pd.Timestamp),
    pd.Timedelta: (pd.Timedelta.isoformat, pd.Timedelta),
    datetime.datetime: (datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: (datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: (
        lambda span: pd.Timedelta(span).isoformat(),
        lambda text: pd.Timedelta(text).to_pytimedelta(),
    ),
    pd.Period: (
        lambda period: f"{period.ordinal} {period.freqstr}",
        lambda text: pd.Period(ordinal=int(text.split()[0]), freq=text.split()[1]),
    ),
    decimal.Decimal: (str, decimal.Decimal),
    uuid.UUID: (str, uuid.UUID),
    bytes: (bytes.hex, bytes.fromhex),
}
_PRIORS = {"Triangular": Triangular} | {
    name: kind
    for name, kind in vars(distributions).items()
    if isinstance(kind, type) and issubclass(kind, Distribution)
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands for something of the user's own, such as a learner: its description, and its arrays."""

    description: str = dataclasses.field(metadata={"static": True})
    leaves: list[np.ndarray]

    def __repr__(self) -> str:
        return self.description


_FORMER_NAMES = {
    "NoiseTrend": "Tilt",
    "Estimates": "Tidy",
    "TermColumns": "Columns",
    **dict.fromkeys(["TermDesign", "HazardDesign", "IndicationDesign"], "Design"),
    **dict.fromkeys(["HazardData", "IndicationData"], "Data"),
    **dict.fromkeys(["CohortPosterior", "HazardPosterior", "IndicationPosterior"], "Posterior"),
}


def class_name(kind: type) -> str:
    """A class's name in a file, such as "gformula.Posterior"."""
    return f"{kind.__module__.split('.')[1]}.{_FORMER_NAMES.get(kind.__name__, kind.__name__)}"


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value._asdict() if hasattr(value, "_asdict") else vars(value)


def is_code(value: Any) -> bool:
    """Whether it is a function, a learner or a kernel."""
    return callable(value) or hasattr(value, "model") or hasattr(value, "step")


def _is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | np.generic | np.ndarray | jax.Array)


def _can_rebuild(value: Any) -> bool:
    """Whether it is a listed distribution that keeps all its arguments, and they hold no code."""
    if type(value) in (list, tuple):
        return all(map(_can_rebuild, value))
    if not isinstance(value, Distribution):
        return value is None or _is_numeric(value)
    listed, arguments = _PRIORS.get(type(value).__name__) is type(value), arguments_of(value)
    complete = argument_names(value) == list(arguments)
    return listed and complete and _can_rebuild(list(arguments.values()))


class Encoder:
    """Turns a value into JSON: itself, a list, or {tag: contents}. Arrays go to `arrays`, each once.

    Attributes:
        classes: Those of ours that are encoded field by field; by default, all.
        unsaved: The values that an `Unsaved` stands for.
    """

    def __init__(self, classes: Mapping[str, type] | None = None) -> None:
        self.classes = classes
        self.arrays: list[np.ndarray] = []
        self.unsaved: list[Any] = []
        self._seen: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Any) -> Any:
        """The value's JSON."""
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return {"scalar": [value.item(), value.dtype.name]}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, np.ndarray | jax.Array | pd.DataFrame | pd.Index):
            if id(value) not in self._seen:
                self._seen[id(value)] = value, self._data(value)
            return self._seen[id(value)][1]
        if type(value) in _TEXT:
            return {"text": [type(value).__name__, _TEXT[type(value)][0](value)]}
        if isinstance(value, pd.Interval):
            return {"interval": self([value.left, value.right, value.closed])}
        if type(value) is list:
            return [self(part) for part in value]
        if type(value) is tuple:
            return {"tuple": self(list(value))}
        if type(value) in (dict, MappingProxyType):
            return {type(value).__name__: [self(list(pair)) for pair in value.items()]}
        if isinstance(value, Distribution):
            if _can_rebuild(value):
                return {"prior": [type(value).__name__, self(arguments_of(value))]}
        elif self._is_listed(type(value)):
            fields = {name: self(own) for name, own in _fields(value).items()}
            return {"record": [class_name(type(value)), fields]}
        return self.foreign(value)

    def foreign(self, value: Any) -> Any:
        """What stands for a user's learner, kernel, draws or prior."""
        leaves = jax.tree.leaves(value)
        if any(leaf is value for leaf in leaves) and not is_code(value):
            raise TypeError(
                f"a file cannot hold a {type(value).__name__} such as {value!r}. Use numbers or text "
                "for ids, names and values."
            )
        self.unsaved.append(value)
        arrays = [np.asarray(leaf) for leaf in leaves if _is_numeric(leaf)]
        return self(Unsaved(describe(value), arrays))

    def _is_listed(self, kind: type) -> bool:
        ours = kind.__module__.startswith("jaxcausal.")
        return ours and (self.classes is None or self.classes.get(class_name(kind)) is kind)

    def _data(self, value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            columns = [self._column(column) for _, column in value.items()]
            return {"frame": [self(value.index), self(value.columns), columns]}
        if isinstance(value, pd.RangeIndex):
            return {"range": [value.start, value.stop, value.step, self(value.name)]}
        if isinstance(value, pd.Index):
            levels = [self._column(value.get_level_values(k)) for k in range(value.nlevels)]
            return {"index": [self(list(value.names)), levels]}
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return {"key": [self(jax.random.key_data(value)), str(jax.random.key_impl(value))]}
        value = np.asarray(value)
        if value.dtype.kind in "OU":
            return {"objects": [self._column(pd.Series(value.ravel(), dtype=object)), value.shape]}
        if np.dtype(value.dtype.str) != value.dtype:
            raise TypeError(
                f"a file cannot hold an array of {value.dtype}. Use a NumPy number type."
            )
        # A repeated axis is stored once. The order in memory is kept, since rounding depends on it.
        order = np.argsort(np.negative(value.strides), kind="stable").tolist()
        once = value[(..., *(slice(None if stride else 1) for stride in value.strides))]
        self.arrays.append(once.transpose(order))
        return {"array": [len(self.arrays) - 1, order, value.shape]}

    def _column(self, column: pd.Series | pd.Index) -> Any:
        dtype = column.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return {"factor": [self(column.array.codes), self(dtype.categories), dtype.ordered]}
        if isinstance(dtype, np.dtype) and dtype.kind != "O":
            return self(column.to_numpy())
        name = "object" if isinstance(dtype, pd.ArrowDtype) else str(dtype)
        try:
            codes, distinct = pd.factorize(column)
            return {"coded": [self(codes), self(list(distinct)), name]}
        except TypeError as error:
            raise TypeError(f"Column {column.name!r} cannot be saved: {error}") from None


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Turns an `Encoder`'s JSON back into the value. It makes no classes but the listed ones."""

    arrays: Sequence[np.ndarray]
    classes: Mapping[str, type]
    upgrade: Callable[[str, dict[str, Any]], dict[str, Any]] = lambda name, fields: fields

    def __call__(self, node: Any) -> Any:
        """The value."""
        if isinstance(node, list):
            return [self(part) for part in node]
        if not isinstance(node, dict):
            return node
        ((tag, parts),) = node.items()
        if tag == "record":
            name, fields = parts[0], {k: self(v) for k, v in parts[1].items()}
            return self._record(self.classes[name], self.upgrade(name, fields))
        match tag, self(parts):
            case "tuple", values:
                return tuple(values)
            case "dict", pairs:
                return dict(pairs)
            case "mappingproxy", pairs:
                return MappingProxyType(dict(pairs))
            case "scalar", (value, dtype):
                return np.dtype(dtype).type(value)
            case "text", (name, text):
                return {kind.__name__: read for kind, (_, read) in _TEXT.items()}[name](text)
            case "interval", ends:
                return pd.Interval(*ends)
            case "prior", (name, arguments):
                return _PRIORS[name](**arguments)
            case "array", (number, order, shape):
                array = self.arrays[number].transpose(np.argsort(order).astype(int))
                return array if list(array.shape) == shape else np.broadcast_to(array, shape)
            case "key", (data, kind):
                return jax.random.wrap_key_data(data, impl=kind)
            case "objects", (column, shape):
                return np.asarray(column, object).reshape(shape)
            case "factor", (codes, categories, ordered):
                return pd.Categorical.from_codes(codes, categories, ordered)
            case "coded", (codes, distinct, dtype):
                return pd.Series([*distinct, None], dtype=dtype).iloc[codes].reset_index(drop=True)
            case "range", (start, stop, step, name):
                return pd.RangeIndex(start, stop, step, name=name)
            case "index", ((name,), (level,)):
                return pd.Index(level, dtype=level.dtype).rename(name)
            case "index", (names, levels):
                return pd.MultiIndex.from_arrays(levels, names=names)
            case "frame", (index, names, columns):
                frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
                return frame.set_axis(index).set_axis(names, axis=1)
        raise ValueError(f"unknown tag {tag!r}")

    @staticmethod
    def _record(kind: Any, fields: dict[str, Any]) -> Any:
        if issubclass(kind, tuple):
            return kind(**fields)
        record = object.__new__(kind)
        record.__dict__.update(fields)
        return record
