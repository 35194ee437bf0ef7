"""Subgroups of the people at the first wave."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxcausal.gformula.layout import Layout
from jaxcausal.tables.columns import distinct_values, refuse_lookalikes
from jaxcausal.tables.errors import DataError, refuse, show

EVERYONE = "all"
MAX_GROUPS = 32


def read_groups(
    layout: Layout, by: Hashable | pd.Series | None
) -> tuple[Int[np.ndarray, " person"], list[Any]]:
    """Each person's group, and the groups' names. Without `by` there is one, with no name."""
    if by is None:
        return np.zeros(len(layout.people), int), []
    ids = layout.cohort.ids[layout.people]

    def locate(row: int) -> str:
        return f"person {show(ids[row])}"

    if isinstance(by, pd.Series):
        name = by.name or "by"
        if not by.index.is_unique:
            raise DataError("by must be indexed by id, with each person once.")
        group, levels = distinct_values(by.reindex(ids))
        refuse(group < 0, name, locate, lambda _: "there is no group. Index the Series by id.")
        refuse_lookalikes(name, group, levels, locate)
    else:
        baseline = {n.variable.name: n for n in layout.nodes if n.variable and n.role == "baseline"}
        if not isinstance(by, Hashable) or by not in baseline:
            raise ValueError(
                f"by={by!r} must be one of the baseline columns {list(baseline)}, or a Series "
                "indexed by id."
            )
        name, node = by, baseline[by]
        values, group = np.unique(node.values, return_inverse=True)
        labels = node.variable.levels if node.variable else ()
        levels = [labels[int(v)] if labels else int(v) if v % 1 == 0 else float(v) for v in values]
    if len(levels) > MAX_GROUPS:
        raise DataError(
            f"Column {name!r} makes {len(levels)} groups, and the limit is {MAX_GROUPS}. Bin it with "
            "pandas.cut, and pass that Series, indexed by id."
        )
    if EVERYONE in levels:
        raise DataError(
            f"Column {name!r} has a level {EVERYONE!r}, which names everyone. Rename it."
        )
    return group, levels
