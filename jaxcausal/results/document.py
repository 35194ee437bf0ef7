"""A result as a file holds it: plain JSON with arrays in it, under names that belong to the format.

Each package's `saving.py` writes its results as documents, and reads them back through `Fields`.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

type Document = dict[str, Any]
"""Its keys are the format's own. A user's names, such as those of columns, are always values."""

_NUMBERS = {"real": "f", "integer": "iu", "boolean": "b", "any": "biufcmM"}


class DocumentError(ValueError):
    """A document with a field that is missing, unknown, or not what the format says."""


class Fields:
    """Reads a document, checking each field, and notes which ones have been read.

    An axis has the same length wherever it is named. A part of the document knows the lengths that
    were known when it was opened, and keeps those that it learns to itself.
    """

    def __init__(self, document: Any, path: str = "", sizes: Mapping[str, int] = {}) -> None:
        if not isinstance(document, dict):
            raise DocumentError(f"{path.rstrip('/')!r} is not a group of fields")
        self._document, self._path, self._sizes = document, path, dict(sizes)
        self._read: set[str] = set()
        self._parts: list[Fields] = []

    def sized(self, **sizes: int) -> Self:
        """Say how long these axes are."""
        self._sizes |= sizes
        return self

    def error(self, name: str, fault: str) -> DocumentError:
        """The error for a field with this fault."""
        return DocumentError(f"{self._path + name!r} {fault}")

    def get(self, name: str, *types: type | None) -> Any:
        """A field as it is, which must be of one of these types if any are given."""
        if name not in self._document:
            unread = sorted(self._document.keys() - self._read)
            raise self.error(name, "is missing" + f", beside {unread}" * bool(unread))
        self._read.add(name)
        value = self._document[name]
        if types and (None if value is None else type(value)) not in types:
            raise self.error(name, f"cannot be a {type(value).__name__}")
        return value

    def choice(self, name: str, options: Any) -> Any:
        """A field that must be one of these options."""
        if (value := self.get(name, str, None)) not in options:
            raise self.error(name, f"is {value!r}, which is not one of {list(options)}")
        return value

    def texts(self, name: str) -> list[str]:
        """A list of text."""
        if not all(isinstance(part, str) for part in self.get(name, list)):
            raise self.error(name, "is not a list of text")
        return list(self.get(name))

    def array(self, name: str, axes: str, numbers: str = "real") -> Any:
        """An array with these axes, each a name or a length. A last "..." allows any more."""
        array = self.get(name, np.ndarray)
        if array.dtype.kind not in _NUMBERS[numbers]:
            raise self.error(name, f"holds {array.dtype}, and should hold {numbers} values")
        names = axes.removesuffix("...").split()
        shape = array.shape[: len(names)] if axes.endswith("...") else array.shape
        for axis, size in zip(names, array.shape, strict=False):
            self._sizes.setdefault(axis, int(axis) if axis.isdigit() else size)
        if shape != tuple(self._sizes.get(axis) for axis in names):
            wanted = ", ".join(f"{axis}={self._sizes.get(axis, 'any')}" for axis in names)
            raise self.error(name, f"has the shape {array.shape}, and should have ({wanted})")
        return array if axes else array[()]

    def optional_array(self, name: str, axes: str, numbers: str = "real") -> Any:
        """An array, or None if the field is null."""
        return None if self.get(name) is None else self.array(name, axes, numbers)

    def part(self, name: str) -> "Fields":
        """A group of fields."""
        return self.open(name, self.get(name))

    def optional[T](self, name: str, read: Callable[["Fields"], T]) -> T | None:
        """What `read` makes of a group of fields, or None if the field is null."""
        return None if self.get(name) is None else read(self.part(name))

    def parts(self, name: str, count: int | None = None) -> list["Fields"]:
        """A list of groups of fields, of this length if one is given."""
        listed = self.get(name, list)
        if count not in (None, len(listed)):
            raise self.error(name, f"has {len(listed)} entries, and should have {count}")
        return [self.open(f"{name}/{k}", part) for k, part in enumerate(listed)]

    def open(self, name: str, document: Any) -> "Fields":
        """The reader of a group of fields that lies at this path within the document."""
        self._parts.append(Fields(document, f"{self._path}{name}/", self._sizes))
        return self._parts[-1]

    def unread(self) -> Iterator[str]:
        """The path of each field that nothing has asked for."""
        yield from (self._path + name for name in self._document if name not in self._read)
        for part in self._parts:
            yield from part.unread()


class Kind(NamedTuple):
    """A kind of result: its name in a file, its class, and its way to a document and back."""

    name: str
    result: type[Any]
    write: Callable[[Any], Document]
    read: Callable[[Fields], Any]


def arrays(**values: Any) -> Document:
    """These fields as NumPy arrays, or null where they are None."""
    return {name: None if own is None else np.asarray(own) for name, own in values.items()}


def named_arrays(values: Mapping[str, Any]) -> list[Document]:
    """Arrays whose names are not the format's own, such as a user's sites."""
    return [{"name": name, **arrays(values=own)} for name, own in values.items()]


def read_named_arrays(fields: Fields, name: str, axes: str) -> dict[str, np.ndarray]:
    """What `named_arrays` wrote."""
    return {part.get("name", str): part.array("values", axes, "any") for part in fields.parts(name)}
