"""A cohort in words: its events, its columns, and where its people are at each wave."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcausal.tables.errors import show
from jaxcausal.tables.values.variables import Variable

_MOST_LEVELS, _MOST_WAVES, _SHOWN_WAVES = 6, 20, 11


def some_rows(table: pd.DataFrame) -> str:
    """A table with a row for each time point, as text. Of many, some are shown that are evenly spaced."""
    if len(table) <= _MOST_WAVES:
        return table.to_string()
    shown = table.iloc[np.linspace(0, len(table) - 1, _SHOWN_WAVES).round().astype(int)]
    return f"{shown.to_string()}\n{_SHOWN_WAVES} of {len(table)} time points; accounting() has all."


def count_endings(
    what: str,
    held: int,
    happened: Bool[np.ndarray, "wave person"],
    counts: Bool[np.ndarray, "wave person"],
    beyond: str,
) -> str:
    """How many of the `held` events or deaths a fit uses, and what became of the others.

    Args:
        what: Their name, such as "deaths".
        held: How many the table holds.
        happened: Whose has happened by each time point.
        counts: Who counts in the models of the interval that starts at each time point.
        beyond: Where those are that have not happened by the last time point.
    """
    used = int(np.sum(happened[1:] & counts[:-1]))
    before, within = int(happened[0].sum()), int(happened[-1].sum())
    others = {
        "at or before the first wave": before,
        "after a history that is not used": within - before - used,
        beyond: held - within,
    }
    reasons = "; ".join(f"{count} {reason}" for reason, count in others.items() if count)
    return f"{used} of {held} {what} used" + f" ({reasons})" * bool(reasons)


def describe_columns(
    variables: Sequence[Variable],
    values: Float[np.ndarray, "variable wave person"],
    empty: Sequence[float],
    imputed: Bool[np.ndarray, " variable"],
) -> str:
    """A line for each column: its role, kind, range or levels, and the share of it that is `empty`.

    Then comes the model of each numeric column that is simulated or `imputed`.
    """
    table = pd.DataFrame(
        {
            "column": [str(variable.name) for variable in variables],
            "role": [variable.role for variable in variables],
            "kind": [variable.kind for variable in variables],
            "values": list(map(_range, variables, values)),
            "missing": ["<0.1%" if 0 < share < 0.0005 else f"{share:.1%}" for share in empty],
        }
    )
    coded = [
        f"{v.name} = {v.levels[1]!r}" for v in variables if len(v.levels) == 2 and not v.numeric
    ]
    models = [
        f"{variable.name}: {_model(variable)}"
        for variable, gaps in zip(variables, imputed, strict=True)
        if not variable.levels and (gaps or variable.role != "baseline")
    ]
    lines = [table.to_string(index=False), *models]
    return "\n".join(lines + [f"Counted as 1: {', '.join(coded)}"] * bool(coded))


def _model(variable: Variable) -> str:
    if variable.shape is None:
        return "log-normal" if variable.kind == "positive" else "normal"
    return variable.shape.describe(variable.offset)


def _range(variable: Variable, values: Float[np.ndarray, "wave person"]) -> str:
    levels = variable.levels
    if variable.shape and variable.shape.numbers:
        levels = tuple(variable.offset + number for number in variable.shape.numbers)
    if not levels:
        digits = 12 if variable.offset else 6
        return f"{np.nanmin(values):.{digits}g} to {np.nanmax(values):.{digits}g}"
    shown = [show(level) for level in levels[:_MOST_LEVELS]]
    more = len(levels) - len(shown)
    return ", ".join(shown) + f" and {more} more" * bool(more)
