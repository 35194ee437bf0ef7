"""Draws as an ArviZ tree."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import xarray as xr

# A NetCDF name has no slash or control character, starts with no punctuation and ends in no space.
_FORBIDDEN = re.compile(r"[/\x00-\x1f\x7f]|^[^\w\x80-\U0010ffff]| \Z|\A\Z")
_MOST_BYTES = 240


def data_tree(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
) -> xr.DataTree:
    """An ArviZ tree of copies of the arrays. `dims` names the axes that follow chain and draw.

    A variable is renamed if NetCDF cannot hold its name, or a dimension has it. Its attribute
    `long_name` then keeps the original.
    """
    import arviz as az

    dimensions = {"chain", "draw", *coords, *(axis for axes in dims.values() for axis in axes)}
    held = _netcdf_names((name for arrays in groups.values() for name in arrays), dimensions)
    tree = az.from_dict(
        {
            group: {held[name]: np.array(a) for name, a in arrays.items()}
            for group, arrays in groups.items()
        },
        dims={held[name]: list(axes) for name, axes in dims.items() if name in held},
        coords={name: _labels(labels) for name, labels in coords.items()},
        attrs={group: {"inference_library": "jaxcausal"} for group in groups},
    )
    for group, arrays in groups.items():
        for name in arrays:
            if held[name] != name:
                tree[group][held[name]].attrs["long_name"] = _text(name)
    return tree


def row_tree(name: str, draws: np.ndarray, labels: pd.DataFrame, dim: str) -> xr.DataTree:
    """The tree of one variable, with a coordinate made from each row of a table."""
    rows = [", ".join(map(str, row)) for row in labels.itertuples(index=False)]
    return data_tree({"posterior": {name: draws}}, {name: [dim]}, {dim: rows})


def _netcdf_names(names: Iterable[str], dimensions: Collection[str]) -> dict[str, str]:
    """A distinct name for each, with "_" for what is forbidden. One that is fine stays as it is."""
    cleaned = {
        name: _FORBIDDEN.sub(
            "_", name.encode(errors="replace")[:_MOST_BYTES].decode(errors="ignore")
        )
        for name in names
    }
    held = {name: name for name, own in cleaned.items() if own == name and name not in dimensions}
    for name, stem in cleaned.items():
        candidate, number = stem, 1
        while name not in held and (candidate in dimensions or candidate in held.values()):
            number += 1
            candidate = f"{stem}_{number}"
        held.setdefault(name, candidate)
    return held


def _text(label: Any) -> str:
    """Text that NetCDF can hold: a null character, or a byte that was not decoded, is spelt out."""
    return str(label).encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _labels(labels: Any) -> np.ndarray:
    """Numbers as they are, and anything else as text, which NetCDF can hold."""
    numeric = pd.Index(labels, tupleize_cols=False).dtype.kind in "iuf"
    return np.asarray(labels) if numeric else np.array([_text(label) for label in labels], str)
