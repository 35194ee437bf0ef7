"""The file format: a NetCDF file of a result's ArviZ groups, and a group that holds the result itself.

The group `jaxcausal` has two variables of bytes. `manifest` is JSON, of the result and of each array's
dtype, shape and offset in `arrays`. Its attribute `sha256` is the digest of the two, end to end.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcausal.common.files import PathLike, replacing
from jaxcausal.results.codec import Decoder, Encoder, is_code

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 2
_GROUP = "jaxcausal"
_ALIGNMENT = 64
_UNREADABLE = OSError, LookupError, RuntimeError, TypeError, ValueError, AttributeError

LISTED: dict[str, type] = {}
"""The classes that a file may hold, by name, for writing and reading alike. `loading` fills it in."""


class FileError(ValueError):
    """A file that cannot be opened as a result. The message names it, and says why.

    Example:
        Path("notes.nc").write_text("This is not a saved result.")
        try:
            jc.load("notes.nc")
        except jc.FileError as error:
            print(error)
    """


def write(path: PathLike, result: Any, tree: xr.DataTree) -> None:
    """Save a result, with these groups for ArviZ.

    Raises:
        TypeError: If it holds something that `read` could not give back. Nothing is written.
    """
    import h5netcdf

    encode = Encoder(LISTED)
    root, listed, size = encode(result), [], 0
    for array in encode.arrays:
        listed.append((array.dtype.str, array.shape, size))
        size += array.nbytes + -array.nbytes % _ALIGNMENT
    manifest = json.dumps({"result": root, "arrays": listed}).encode()
    _require_readable(result, manifest, encode)

    # HDF5 can crash the process when a disk fills up, so it only ever writes to memory.
    memory, digest = io.BytesIO(), hashlib.sha256(manifest)
    tree.to_netcdf(memory, engine="h5netcdf")
    with h5netcdf.File(memory, "a") as file:
        file.attrs.update(
            format_version=FORMAT,
            jaxcausal_version=version("jaxcausal"),
            result=type(result).__name__,
            **result.origin._asdict(),
        )
        group = file.create_group(_GROUP)
        group.dimensions = {"character": len(manifest), "byte": size + 1}
        group.create_variable("manifest", ("character",), data=np.frombuffer(manifest, np.uint8))
        stored = group.create_variable("arrays", ("byte",), np.uint8)
        for array, (_, _, offset) in zip(encode.arrays, listed, strict=True):
            data = array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)
            stored[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
            digest.update(data)
        group.attrs["sha256"] = digest.hexdigest()
    with replacing(path) as target:
        target.write(memory.getbuffer())


def _require_readable(result: Any, manifest: bytes, encode: Encoder) -> None:
    """Decode the result as `read` will."""
    refusal = f"This {type(result).__name__} cannot be saved, since it could not be loaded again"
    # Only a user's own learner, which is given again on loading, can rebuild a class that is not listed.
    unlisted = [own for own in encode.unsaved if type(own).__module__.startswith("jaxcausal.")]
    if unlisted and not any(map(is_code, encode.unsaved)):
        raise TypeError(f"{refusal}: a file cannot hold its {type(unlisted[0]).__name__}.")
    try:
        decoded = Decoder(encode.arrays, LISTED)(json.loads(manifest)["result"])
    except _UNREADABLE as error:
        raise TypeError(
            f"{refusal}: {error!r}. Use numbers or text for ids, names and values."
        ) from error
    if type(decoded) is not type(result):
        raise TypeError(f"{refusal}: it is not one of jaxcausal's own results.")


def read(path: PathLike, upgrades: Mapping[int, Callable[..., Any]]) -> Any:
    """The result in a file, which may be made of the listed classes only."""
    # Not h5netcdf, which prints a second error when it discards a file that it could not open.
    import h5py  # type: ignore[import-untyped]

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
                digest = hashlib.sha256(manifest)
                digest.update(stored)
                if digest.hexdigest() != group.attrs["sha256"]:
                    raise ValueError("its checksum does not match")
            contents = json.loads(manifest)
            arrays = [
                np.frombuffer(stored, dtype, int(np.prod(shape)), offset).reshape(shape)
                for dtype, shape, offset in contents["arrays"]
            ]
            older = [upgrades[found]] if found < FORMAT else []
            return Decoder(arrays, LISTED, *older)(contents["result"])
        except FileError:
            raise
        except _UNREADABLE as error:
            raise FileError(f"{path} is damaged, or is no saved result: {error!r}") from error
