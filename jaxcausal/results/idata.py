"""Draws as an ArviZ tree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import xarray as xr


def data_tree(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
) -> xr.DataTree:
    """An ArviZ tree of copies of the arrays. `dims` names the axes that follow chain and draw."""
    import arviz as az

    return az.from_dict(
        {
            group: {name: np.array(a) for name, a in arrays.items()}
            for group, arrays in groups.items()
        },
        dims={name: list(axes) for name, axes in dims.items()},
        coords={name: _labels(labels) for name, labels in coords.items()},
        attrs={group: {"inference_library": "jaxcausal"} for group in groups},
    )


def row_tree(name: str, draws: np.ndarray, labels: pd.DataFrame, dim: str) -> xr.DataTree:
    """The tree of one variable, with a coordinate made from each row of a table."""
    rows = [", ".join(map(str, row)) for row in labels.itertuples(index=False)]
    return data_tree({"posterior": {name: draws}}, {name: [dim]}, {dim: rows})


def _labels(labels: Any) -> np.ndarray:
    """Numbers as they are, and anything else as text, which NetCDF can hold."""
    numeric = pd.Index(labels, tupleize_cols=False).dtype.kind in "iuf"
    return np.asarray(labels) if numeric else np.array([str(label) for label in labels], str)
