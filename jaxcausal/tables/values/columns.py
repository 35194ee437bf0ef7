"""A pandas column of any dtype, read as numbers or as levels."""

import re
from collections.abc import Callable, Collection, Hashable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.tables.errors import DataError, Locate, refuse, show, suggest
from jaxcausal.tables.values.ordering import arrange, bands, negations
from jaxcausal.tables.values.plausibility import NOTHING, Accepted, refuse_implausible
from jaxcausal.tables.values.wording import is_non_answer, is_placeholder, spelling, unit

MAX_LEVELS = 100
_LARGEST = 1e30

_NUMBER_LIKE = re.compile(r"[<>≤≥]?\s*[-+−]?[$€£]?[\d.,\s']*\d[\d.,\s']*([eE][-+]?\d+)?\s*[%$€£]?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_LIKE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|(19|20)\d\d-(0\d|1[012])"
    rf"|\d\d?[- ]?([a-z]{{3}}|{_MONTH})[- ]?(\d\d){{1,2}}|{_MONTH}[- ](\d\d?, )?(\d\d){{1,2}})([ T].*)?",
    re.IGNORECASE,
)
_PADDED_INTEGER = re.compile(r"^0*(\d+)(\.0+)?$")
_FEW_LEVELS = 10


class Column(NamedTuple):
    """Numbers, or, if there are `levels`, positions among them. An empty cell is NaN.

    Attributes:
        ordered: False for three or more text levels whose order is only alphabetical.
    """

    values: Float[np.ndarray, " row"]
    levels: tuple[Any, ...] | None
    ordered: bool = True


def unused_name(name: str, taken: Collection[Hashable]) -> str:
    """A name for a column of ours, with as many underscores after it as leave the user's alone."""
    return unused_name(f"{name}_", taken) if name in taken else name


def require_columns(table: pd.DataFrame, names: Sequence[Hashable]) -> None:
    """Refuse a table in which any of these names is not exactly one column."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"The table must be a pandas DataFrame, not {type(table).__name__}.")
    labels = list(table.columns)
    for name in names:
        if labels.count(name) > 1:
            raise DataError(f"The table has {labels.count(name)} columns named {name!r}.")
        if name in labels:
            continue
        hint = suggest(name, labels)
        by_wave = re.compile(rf"{re.escape(str(name))}[\W_]*[A-Za-z]?\d+")
        if len(wide := [label for label in labels if by_wave.fullmatch(str(label))]) > 1:
            hint = f"It has {wide}: give it a row per person and wave, with pd.wide_to_long."
        if any(str(label).strip() == name for label in labels):
            hint = "A name has stray spaces: use table.rename(columns=str.strip)."
        if any(str(label) in (f"\ufeff{name}", f"ï»¿{name}") for label in labels):
            hint = 'The file begins with a byte order mark: read it with encoding="utf-8-sig".'
        if sum(str(label).startswith("Unnamed: ") for label in labels) > len(labels) / 2:
            hint = "Most columns have no name: if the file has a title, read it with skiprows=."
        if len(labels) == 1 and name in re.split(r"[;\t|]", str(labels[0])):
            hint = "All the names are in one column: give pd.read_csv the file's sep=."
        if name in table.index.names:
            hint = "It is in the index: call reset_index() first."
        raise DataError(f"The table has no column {name!r}. {hint}")


def distinct_values(series: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each cell's position among the distinct values, or -1 if it is empty or blank.

    The values are in a categorical's own order, and otherwise sorted.
    """
    codes, uniques = pd.factorize(series, sort=isinstance(series.dtype, pd.CategoricalDtype))
    values = [value.item() if isinstance(value, np.generic) else value for value in uniques]
    order = [i for i, value in enumerate(values) if str(value).strip() and value == value]
    if not isinstance(series.dtype, pd.CategoricalDtype):
        order.sort(key=lambda i: _rank(values[i]))
    position = np.full(len(values) + 1, -1)
    position[order] = np.arange(len(order))
    return position[codes], [values[i] for i in order]


def refuse_lookalikes(name: Hashable, codes: np.ndarray, levels: list[Any], locate: Locate) -> None:
    """Refuse values that differ only in case, spacing or type, or as "007" does from 7."""
    _refuse_twins(
        name,
        codes,
        levels,
        locate,
        lambda level: _PADDED_INTEGER.sub(r"\1", "".join(str(level).split()).casefold()),
        "differ only in case, spacing, type or zeros. Spell them one way, or tell them apart.",
    )


def read_column(
    series: pd.Series, locate: Locate, *, labels: bool = False, accepted: Accepted = NOTHING
) -> Column:
    """Read numbers as numbers, and text or categoricals as levels. `labels` forces levels."""
    name, series = series.name, series.infer_objects()
    if series.dtype.kind in "biuf" and not labels:
        values = series.to_numpy(float, na_value=np.nan, copy=True)
        _refuse_unbounded(name, values, locate)
        return Column(values, None)
    codes, levels = distinct_values(series)

    def cells(flags: Sequence[bool]) -> np.ndarray:
        return np.append(flags, False).astype(bool)[codes]

    refuse(
        cells([isinstance(level, bytes) for level in levels]),
        name,
        locate,
        lambda row: f"{show(levels[codes[row]])} is bytes. Decode it (encoding= in pd.read_sas).",
    )
    refuse(
        cells([not (_is_number(level) or _is_label(level, labels)) for level in levels]),
        name,
        locate,
        lambda row: (
            f"{show(levels[codes[row]])} is neither a number nor a category. Turn dates and "
            "durations into numbers first, such as years since entry."
        ),
    )
    factor = isinstance(series.dtype, pd.CategoricalDtype)
    if all(map(_is_number, levels)):
        values = np.array([*levels, np.nan], float)[codes]
        _refuse_unbounded(name, values, locate)
        if not (labels or factor):
            return Column(values, None)
    elif not (labels or _are_bands(levels) or (factor and all(str(v).isdigit() for v in levels))):
        _refuse_numbers_as_text(name, codes, levels, locate)
    if not accepted.whole(name):
        _refuse_non_answers(name, codes, levels, locate, accepted)
        _refuse_two_spellings(name, codes, levels, locate)
        if not (labels or (factor and len(levels) <= _FEW_LEVELS)):
            _refuse_quantities(name, codes, levels, locate)
    if len(levels) > MAX_LEVELS:
        raise DataError(
            f"Column {name!r} has {len(levels)} levels, such as {show(levels[0])}, and the limit "
            f"is {MAX_LEVELS}. Merge some, or convert the column to numbers."
        )
    order, ordered = order_levels(series, levels)
    positions = np.append(np.argsort(order), np.nan)[codes]
    return Column(positions, tuple(levels[k] for k in order), ordered)


def read_numbers(series: pd.Series, locate: Locate) -> Float[np.ndarray, " row"]:
    """Read a column that must hold numbers."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    series = series.infer_objects()
    if series.dtype.kind not in "biuf":
        codes, levels = distinct_values(series)
        text = np.array([not _looks_numeric(level) for level in levels] + [False])
        refuse(
            text[codes],
            series.name,
            locate,
            lambda row: (
                f"{show(levels[codes[row]])} is not a number. Recode text and dates as numbers, "
                "and leave unknown values empty."
            ),
        )
        if not all(map(_is_number, levels)):
            _refuse_numbers_as_text(series.name, codes, levels, locate)
    return read_column(series, locate).values


def check_numbers(name: Hashable, column: Column, locate: Locate, accepted: Accepted) -> None:
    """Refuse codes for unknown and typos among a variable's numbers, or its numbered levels."""
    if not column.levels:
        refuse_implausible(name, column.values, locate, accepted, "measurements")
    elif all(map(_is_number, column.levels)):
        positions = np.nan_to_num(column.values, nan=-1).astype(int)
        numbers = np.array([*column.levels, np.nan], float)[positions]
        refuse_implausible(name, numbers, locate, accepted, "labels")


def order_levels(series: pd.Series, levels: list[Any]) -> tuple[list[int], bool]:
    """The positions of the levels from first to last, and whether that order means anything."""
    given = list(range(len(levels)))
    if all(map(_is_number, levels)):
        return given, True
    if isinstance(series.dtype, pd.CategoricalDtype):
        # `astype("category")` sorts the levels, which is no choice of the user's.
        names = list(map(str, series.cat.categories))
        if series.cat.ordered or names != sorted(names):
            if len(levels) == 2:
                given.sort(key=negations(levels).__getitem__)
            return given, True
    return arrange(levels)


def _rank(value: Any) -> tuple[int, Any]:
    return (0, value) if _is_number(value) else (1, str(value))


def _are_bands(levels: list[Any]) -> bool:
    """Whether levels are ranges such as "<5" and ">5", and not numbers with a limit of detection."""
    bare = sum(_looks_numeric(level) and bands([level]) is None for level in levels)
    return bare <= len(levels) / 2 and bands(levels) is not None


def _is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal)


def _is_label(value: object, declared: bool) -> bool:
    if isinstance(value, str):
        return declared or not _DATE_LIKE.fullmatch(value.strip())
    return isinstance(value, pd.Interval)


def _looks_numeric(value: object) -> bool:
    return _is_number(value) or (
        isinstance(value, str) and bool(_NUMBER_LIKE.fullmatch(value.strip()))
    )


def _refuse_unbounded(name: Hashable, values: np.ndarray, locate: Locate) -> None:
    refuse(
        np.abs(values) > _LARGEST,
        name,
        locate,
        lambda row: f"{show(values[row])} is infinite or too large. Correct it, or leave it empty.",
    )


def _refuse_numbers_as_text(
    name: Hashable, codes: np.ndarray, levels: list[Any], locate: Locate
) -> None:
    numeric = np.array([_looks_numeric(level) for level in levels])
    if numeric[codes[codes >= 0]].mean() <= 0.5 and numeric.mean() <= 0.5:
        return
    unreadable = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").isna().to_numpy()
    culprits = unreadable if unreadable.any() else np.array([isinstance(v, str) for v in levels])
    refuse(
        np.append(culprits, False)[codes],
        name,
        locate,
        lambda row: (
            f"{show(levels[codes[row]])} is text, in a column that is mostly numbers. Convert the "
            "column to numbers (see decimal=, thousands= and na_values= in pandas' readers, and "
            "strip any units), or, if it holds categories, give them names."
        ),
    )


def _refuse_non_answers(
    name: Hashable, codes: np.ndarray, levels: list[Any], locate: Locate, accepted: Accepted
) -> None:
    empty = [
        (is_placeholder(level) or is_non_answer(level)) and not accepted.level(name, level)
        for level in levels
    ]
    found = [level for level, flagged in zip(levels, empty, strict=True) if flagged]
    refuse(
        np.array([*empty, False])[codes],
        name,
        locate,
        lambda row: (
            f"{show(levels[codes[row]])} looks like a missing value. Leave such cells empty "
            f"(na_values={found} in pandas' readers). If it is a level of its own, pass "
            f"accept={{{name!r}: {found}}}."
        ),
    )


def _refuse_two_spellings(
    name: Hashable, codes: np.ndarray, levels: list[Any], locate: Locate
) -> None:
    refuse_lookalikes(name, codes, levels, locate)
    problem = (
        "look like one level, in two spellings or Unicode forms. Spell them one way. If they do "
        f"differ, pass accept=[{name!r}]."
    )
    _refuse_twins(name, codes, levels, locate, spelling, problem)


def _refuse_twins(
    name: Hashable,
    codes: np.ndarray,
    levels: list[Any],
    locate: Locate,
    key: Callable[[Any], str],
    problem: str,
) -> None:
    """Refuse two levels with the same key, at a row of the rarer."""
    first: dict[str, int] = {}
    for code, level in enumerate(levels):
        twin = first.setdefault(key(level), code)
        if twin != code:
            rarer = min(twin, code, key=lambda c: np.sum(codes == c))
            row = int(np.argmax(codes == rarer))
            raise DataError(
                f"Column {name!r}, {locate(row)}: {show(levels[twin])} and {show(level)} {problem}"
            )


def _refuse_quantities(
    name: Hashable, codes: np.ndarray, levels: list[Any], locate: Locate
) -> None:
    """Refuse levels that are mostly numbers with a unit, which "1 never" and "2 former" are not."""
    units = [unit(level) for level in levels]
    found = [own for own in units if own]
    if len(found) <= max(2, len(levels) / 2) or len(set(found)) > len(found) / 2:
        return
    if len(levels) <= _FEW_LEVELS and bands(levels):
        return
    refuse(
        np.array([*map(bool, units), False])[codes],
        name,
        locate,
        lambda row: (
            f"{show(levels[codes[row]])} is a measurement written as text, and each of the "
            f"{len(levels)} values would be a category. Convert the column to numbers: strip the "
            f"unit, or split a pair into two columns. If they are categories, pass accept=[{name!r}]."
        ),
    )
