"""The file format: a NetCDF file of a result's ArviZ groups, and a group that holds the result itself.

The group `jaxcausal` has two variables of bytes. `manifest` is JSON, of the result and of each array's
dtype, shape and offset in `arrays`. Its attribute `sha256` is the digest of the two, end to end.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcausal.results.codec import Decoder, Encoder
from jaxcausal.sampling.files import PathLike, replacing

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1
_GROUP = "jaxcausal"
_ALIGNMENT = 64


class FileError(ValueError):
    """A file that cannot be opened as a result. The message names it, and says why."""


def write(path: PathLike, result: Any, tree: xr.DataTree) -> None:
    """Save a result, with these groups for ArviZ."""
    import h5netcdf

    encode = Encoder()
    root, listed, size = encode(result), [], 0
    for array in encode.arrays:
        listed.append((array.dtype.str, array.shape, size))
        size += array.nbytes + -array.nbytes % _ALIGNMENT
    manifest = json.dumps({"result": root, "arrays": listed}).encode()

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


def read(path: PathLike, classes: Mapping[str, type]) -> Any:
    """The result in a file, which may be made of these classes only."""
    import h5netcdf

    with Path(path).expanduser().open("rb") as source:
        try:
            with h5netcdf.File(source, "r") as file:
                if "format_version" not in file.attrs:
                    raise FileError(f"{path} is a NetCDF file, but not one that jaxcausal saved.")
                if (found := file.attrs["format_version"]) > FORMAT:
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
            return Decoder(arrays, classes)(contents["result"])
        except FileError:
            raise
        except (OSError, LookupError, RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise FileError(f"{path} is damaged, or is no saved result: {error!r}") from error
