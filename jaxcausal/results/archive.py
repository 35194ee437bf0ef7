"""The file: NetCDF of a result's ArviZ groups, and a group that holds the result's document.

The group `jaxcausal` has two variables of bytes. `manifest` is the document as JSON, and a list of its
arrays by name, each with its dtype, shape and offset in `arrays`. The group's attribute `sha256` is the
digest of the two, end to end.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcausal.common.files import PathLike, replacing
from jaxcausal.common.notices import Notice
from jaxcausal.common.version import VERSION
from jaxcausal.results.document import Document, DocumentError, Fields, Kind
from jaxcausal.results.origin import Origin, Step

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 2
_GROUP = "jaxcausal"
_ALIGNMENT = 64
_UNREADABLE = OSError, LookupError, RuntimeError, TypeError, ValueError, AttributeError

KINDS: dict[str, Kind] = {}
"""The kinds of result that a file may hold, by name. `loading` fills it in."""

type Migration = Callable[[Any, np.ndarray], Document]
"""Makes today's document from an older format's manifest and the bytes of its arrays."""


class FileError(ValueError):
    """A file that cannot be opened as a result. The message names it, and says why.

    Example:
        Path("notes.nc").write_text("This is not a saved result.")
        try:
            jc.load("notes.nc")
        except jc.FileError as error:
            print(error)
    """


def to_document(result: Any) -> Document:
    """What a file holds of a result."""
    kind = next((kind for kind in KINDS.values() if type(result) is kind.result), None)
    if kind is None:
        raise TypeError("it is not one of jaxcausal's own results.")
    return {"kind": kind.name, "origin": _write_origin(result.origin), **kind.write(result)}


def from_document(document: Document) -> Any:
    """The result in a document, every field of which must be known."""
    fields = Fields(document)
    result = KINDS[fields.choice("kind", KINDS)].read(fields)
    result = replace(result, origin=_read_origin(fields.part("origin")))
    if unknown := list(fields.unread()):
        raise DocumentError(f"the format has no field {', '.join(map(repr, unknown))}")
    return result


def _write_origin(origin: Origin) -> Document:
    steps = [
        {
            "name": step.name,
            "software": step.software,
            "warnings": [{"kind": own.category, "text": own.message} for own in step.warnings],
        }
        for step in origin.steps
    ]
    return {"calls": origin.specification, "seed": origin.seed, "digest": origin.fit, "log": steps}


def _read_origin(fields: Fields) -> Origin:
    def read_step(step: Fields) -> Step:
        heard = [Notice(w.get("kind", str), w.get("text", str)) for w in step.parts("warnings")]
        return Step(step.get("name", str), step.get("software", str), tuple(heard))

    return Origin(
        specification=fields.get("calls", str),
        seed=fields.get("seed", str),
        fit=fields.get("digest", str),
        steps=tuple(map(read_step, fields.parts("log"))),
    )


def compact(array: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """An array with each repeated axis once, and its axes as they lie in memory; and that order.

    The order is kept because rounding depends on it.
    """
    if array.dtype.hasobject or np.dtype(array.dtype.str) != array.dtype:
        raise TypeError(f"a file cannot hold an array of {array.dtype}. Use a NumPy number type.")
    order = np.argsort(np.negative(array.strides), kind="stable").tolist()
    once = array[(..., *(slice(None if stride else 1) for stride in array.strides))]
    return once.transpose(order), order


class _Packer:
    """Takes the arrays out of a document. Each is listed under its path, and is stored once."""

    def __init__(self) -> None:
        self.listed: dict[str, Document] = {}
        self.stored: list[tuple[int, np.ndarray]] = []
        self.size = 0
        self._entries: dict[int, Document] = {}

    def __call__(self, node: Any, path: str = "") -> Any:
        if isinstance(node, dict):
            return {name: self(own, f"{path}/{name}") for name, own in node.items()}
        if isinstance(node, list):
            return [self(own, f"{path}/{k}") for k, own in enumerate(node)]
        if isinstance(node, np.ndarray):
            if id(node) not in self._entries:
                self._entries[id(node)] = self._store(node)
            self.listed[path[1:]] = self._entries[id(node)]
            return {"array": path[1:]}
        if node is None or isinstance(node, int | float | str):
            return node
        raise TypeError(f"a file cannot hold a {type(node).__name__} as its {path[1:]!r}.")

    def _store(self, array: np.ndarray) -> Document:
        (once, order), offset = compact(array), self.size
        self.stored.append((offset, once))
        self.size += once.nbytes + -once.nbytes % _ALIGNMENT
        layout = {"stored": once.shape, "order": order, "offset": offset}
        return {"dtype": array.dtype.str, "shape": array.shape, **layout}


def pack(document: Document) -> tuple[bytes, np.ndarray]:
    """A document's manifest, and the bytes of its arrays."""
    packer = _Packer()
    manifest = {"document": packer(document), "arrays": packer.listed}
    stored = np.zeros(packer.size, np.uint8)
    for offset, array in packer.stored:
        np.ndarray(array.shape, array.dtype, stored, offset)[...] = array
    return json.dumps(manifest, allow_nan=False).encode(), stored


def expand(once: np.ndarray, order: list[int], shape: list[int]) -> np.ndarray:
    """The array of this shape that `compact` was given."""
    array = once.transpose(np.argsort(order).tolist())
    return array if list(array.shape) == shape else np.broadcast_to(array, shape)


def unpack(manifest: Any, stored: np.ndarray) -> Document:
    """The document that `pack` was given, from its parsed manifest."""
    listed, used = manifest["arrays"], set()

    def fill(node: Any) -> Any:
        if isinstance(node, list):
            return [fill(own) for own in node]
        if not isinstance(node, dict):
            return node
        if list(node) != ["array"]:
            return {name: fill(own) for name, own in node.items()}
        if (name := node["array"]) not in listed:
            raise DocumentError(f"the array {name!r} is missing")
        used.add(name)
        entry = listed[name]
        once = np.frombuffer(stored, entry["dtype"], int(np.prod(entry["stored"])), entry["offset"])
        return expand(once.reshape(entry["stored"]), entry["order"], entry["shape"])

    document = fill(manifest["document"])
    if unknown := sorted(listed.keys() - used):
        raise DocumentError(f"the format has no array {', '.join(map(repr, unknown))}")
    return document


def write(path: PathLike, result: Any, tree: xr.DataTree) -> None:
    """Save a result, with these groups for ArviZ.

    Raises:
        TypeError: If it holds something that `read` could not give back. Nothing is written.
    """
    import h5netcdf

    try:
        manifest, stored = pack(to_document(result))
        from_document(unpack(json.loads(manifest), stored))
    except _UNREADABLE as error:
        raise TypeError(
            f"This {type(result).__name__} cannot be saved, since it could not be loaded again: {error}"
        ) from error

    # HDF5 can crash the process when a disk fills up, so it only ever writes to memory.
    memory = io.BytesIO()
    tree.to_netcdf(memory, engine="h5netcdf")
    with h5netcdf.File(memory, "a") as file:
        file.attrs.update(
            format_version=FORMAT,
            jaxcausal_version=VERSION,
            result=type(result).__name__,
            specification=result.origin.specification,
            seed=result.origin.seed,
        )
        group = file.create_group(_GROUP)
        # NetCDF takes a dimension of length 0 to be unlimited, so there is one spare byte.
        group.dimensions = {"character": len(manifest), "byte": len(stored) + 1}
        group.create_variable("manifest", ("character",), data=np.frombuffer(manifest, np.uint8))
        group.create_variable("arrays", ("byte",), np.uint8)[: len(stored)] = stored
        group.attrs["sha256"] = _checksum(manifest, stored)
    with replacing(path) as target:
        target.write(memory.getbuffer())


def _checksum(manifest: bytes, stored: np.ndarray) -> str:
    digest = hashlib.sha256(manifest)
    digest.update(stored.data)
    return digest.hexdigest()


def read(path: PathLike, migrations: Mapping[int, Migration]) -> Any:
    """The result in a file, of today's format or of one that has a migration."""
    # Not h5netcdf, which prints a second error when it discards a file that it could not open.
    import h5py

    with Path(path).expanduser().open("rb") as source:
        try:
            with h5py.File(source, "r") as file:
                if "format_version" not in file.attrs:
                    raise FileError(f"{path} is a NetCDF file, but not one that jaxcausal saved.")
                if (found := file.attrs["format_version"].item()) > FORMAT:
                    raise FileError(
                        f"{path} is of format {found}, and this jaxcausal reads up to {FORMAT}. "
                        "Upgrade jaxcausal."
                    )
                group = file[_GROUP]
                manifest, stored = group["manifest"][:].tobytes(), group["arrays"][:-1]
                if _checksum(manifest, stored) != group.attrs["sha256"]:
                    raise DocumentError("its checksum does not match")
            opening = unpack if found == FORMAT else migrations[found]
            return from_document(opening(json.loads(manifest), stored))
        except FileError:
            raise
        except _UNREADABLE as error:
            reason = error if isinstance(error, DocumentError) else repr(error)
            raise FileError(f"{path} is damaged, or is no saved result: {reason}.") from error
