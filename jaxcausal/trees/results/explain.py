"""Which columns a forest uses, and the values at which to probe one."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcausal.tables.errors import suggest
from jaxcausal.tables.matrix import Schema
from jaxcausal.trees.model.flat import Splits

_GRID = 20


def split_shares(
    splits: Splits, owner: Int[np.ndarray, " column"]
) -> Float[np.ndarray, "chain draw owner"]:
    """For each draw, the share of its splits whose column belongs to each owner."""
    column, count = np.asarray(splits.column), np.asarray(splits.ends)[..., -1:]
    chain, draw, place = np.nonzero(np.arange(column.shape[-1]) < count)
    totals = np.zeros((*column.shape[:2], owner.max() + 1))
    used = column[chain, draw, place]
    np.add.at(totals, (chain, draw, owner[used]), 1)
    return totals / np.maximum(count, 1)


def grid(
    schema: Schema,
    table: Float[np.ndarray, "column row"],
    name: Hashable,
    values: Sequence[Any] | None,
) -> tuple[pd.Index, Float[np.ndarray, "column value"]]:
    """Values of one variable, and the columns that each of them sets."""
    if name not in schema.levels:
        raise ValueError(f"{name!r} is not one of the columns of X. {suggest(name, schema.levels)}")
    levels = schema.levels[name]
    if values is None:
        column = table[schema.variable == list(schema.levels).index(name)][0]
        quantiles = np.quantile(column, (np.arange(_GRID) + 0.5) / _GRID, method="nearest")
        distinct = np.unique(column)
        values = levels or (distinct if len(distinct) <= _GRID else np.unique(quantiles)).tolist()
    labels = pd.Index(values, name=name)
    return labels, Schema({name: levels}).read(labels.to_frame(index=False))
