"""A report's contents, numbered and laid out as one HTML file."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from jaxcausal.reporting.common.parts import Contents, Item, Table
from jaxcausal.reporting.common.wording import REFERENCES, counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `jc.report` wrote, for use elsewhere in a manuscript.

    Attributes:
        tables: Each table by name, such as "baseline", with its cells as they are printed.
        figures: Each Matplotlib figure by name.
        methods: The paragraphs of the methods, as plain text.
        warnings: Each warning that the analysis raised: its `call`, `category` and `message`.
        html: The whole file.

    Example:
        written.tables["baseline"].to_csv("table1.csv", index=False)
        print(written.methods)
    """

    tables: dict[str, pd.DataFrame]
    figures: dict[str, Figure]
    methods: str
    warnings: pd.DataFrame
    html: str

    def __repr__(self) -> str:
        return (
            f"Report with {counted(len(self.warnings), 'warning')}\n"
            f"Tables: {', '.join(self.tables)}\nFigures: {', '.join(self.figures)}"
        )


class _Numbering:
    """Gives each table and figure its number and a name of its own, in the order that they are shown."""

    def __init__(self) -> None:
        self.tables: dict[str, pd.DataFrame] = {}
        self.figures: dict[str, Figure] = {}

    def __call__(self, items: Iterable[Item]) -> list[dict[str, Any]]:
        from jaxcausal.reporting.common.figures import for_the_page

        shown: list[dict[str, Any]] = []
        for item in items:
            if isinstance(item, Table):
                number = _add(self.tables, item.name, item.frame)
                shown.append({"number": number, "table": item, "rows": _rows(item)})
            else:
                image, width, height = for_the_page(item.figure)
                shown.append(
                    {
                        "number": _add(self.figures, item.name, item.figure),
                        "picture": item,
                        "image": base64.b64encode(image).decode(),
                        "width": width,
                        "height": height,
                    }
                )
        return shown


def _add(named: dict[str, Any], name: str, value: Any) -> int:
    """Add a value under its name, or if that is taken under "name 2" and so on. Returns its number."""
    names = (name, *(f"{name} {k}" for k in range(2, len(named) + 2)))
    named[next(own for own in names if own not in named)] = value
    return len(named)


def _rows(table: Table) -> list[list[str]]:
    """The cells, with a row's leading labels left out where they repeat those above."""
    rows, above = [], [None] * table.labels
    for cells in table.frame.to_numpy().tolist():
        same = 0
        while same < min(table.labels, len(cells) - 1) - 1 and cells[same] == above[same]:
            same += 1
        rows.append([""] * same + cells[same:])
        above = cells
    return rows


def lay_out(
    contents: Contents,
    diagnostics: Sequence[Item],
    warnings: pd.DataFrame,
    cautions: Sequence[str],
    calls: Mapping[str, str],
) -> Report:
    """The report of these contents.

    Args:
        contents: What is said of the model.
        diagnostics: The tables of convergence and of assumptions.
        warnings: Those that the analysis raised.
        cautions: What a reader must know before all else.
        calls: The call that made each result, by its name.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcausal.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    number, methods = _Numbering(), "\n\n".join(contents.methods)
    html = environment.get_template("report.html").render(
        title=contents.title,
        cautions=cautions,
        methods=contents.methods,
        people=number(contents.people),
        results=number(contents.results),
        checks=number([*diagnostics, *contents.checks]),
        warnings=warnings.to_numpy().tolist(),
        calls=calls,
        references=[text for cited, text in REFERENCES.items() if cited in methods],
    )
    return Report(number.tables, number.figures, methods, warnings, html)
