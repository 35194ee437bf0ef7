"""A report's own figures, which fit a page however many time points there are."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxcausal.results.figures import COLOURS, MARKERS, panels, plain

_FEW_TIMES, _PANEL, _DOTS_PER_INCH = 12, (3.7, 2.6), 200
_WIDEST, _PAGE = 9.5, (6.5, 8.3)
_LINES = "-", "--", "-.", ":"


def _style(series: int) -> dict:
    """Black is the first series' alone. Lines and markers differ too, for print without colour."""
    colour = COLOURS[series and 1 + (series - 1) % (len(COLOURS) - 1)]
    return {"color": colour, "linestyle": _LINES[series % len(_LINES)], "linewidth": 1.2}


def _draw(panel: Axes, rows: pd.DataFrame, series: int, shift: float, few: bool) -> Line2D:
    """Intervals at a few times, or a band over many."""
    times, style = rows["time"].to_numpy(float), _style(series)
    if few:
        times = times + shift
        panel.vlines(times, rows["lower"], rows["upper"], color=style["color"], linewidth=1.2)
        style |= {"marker": MARKERS[series % len(MARKERS)], "markersize": 4}
    else:
        panel.fill_between(
            times, rows["lower"], rows["upper"], color=style["color"], alpha=0.18, linewidth=0
        )
    return panel.plot(times, rows["mean"].to_numpy(), **style)[0]


def over_time(
    summaries: Sequence[tuple[str, pd.DataFrame, float | None]], series: Sequence[str], clock: str
) -> Figure:
    """A panel for each label, summary and value of no effect, with a curve for each of its `series`.

    A summary has the columns `series`, `time`, `mean`, `lower` and `upper`, and may have `observed`.
    """
    figure, axes = panels(len(summaries), 2 if len(summaries) <= 6 else 3, _PANEL)
    times = np.unique(np.concatenate([rows["time"] for _, rows, _ in summaries]))
    few, gap = len(times) <= _FEW_TIMES, np.diff(times).min(initial=np.ptp(times) or 1)
    legend = {}
    for panel, (label, rows, null) in zip(axes, summaries, strict=True):
        for k, name in enumerate(series):
            if len(own := rows[rows["series"] == name]):
                shift = 0.2 * gap * (k - (len(series) - 1) / 2) / len(series)
                style = k + ("observed" in rows)
                legend[k] = name, _draw(panel, own, style, shift, few or len(own) == 1)
        if "observed" in rows:
            marks = panel.plot(rows["time"], rows["observed"], "kx", markersize=6 if few else 2.5)
            legend[len(series)] = "Observed", marks[0]
        if null is not None:
            panel.axhline(null, color="0.7", linewidth=0.8, zorder=0)
        margin = 0.03 * np.ptp(times) + 0.2 * gap
        panel.set(xlabel=plain(clock), xlim=(times[0] - margin, times[-1] + margin))
        panel.set_title(plain(label, 36), size=10)
        if few:
            panel.set_xticks(times[:: 1 + len(times) // 8])
    names, lines = zip(*(legend[k] for k in sorted(legend)), strict=True)
    columns = min(len(names), 2 if len(axes) == 1 else 3)
    figure.legend(
        lines,
        [plain(own) for own in names],
        loc="outside upper center",
        ncols=columns,
        frameon=False,
    )
    return figure


def calibration(groups: Mapping[str, np.ndarray], response: str) -> Figure:
    """The `observed` mean of each group of rows, with its `error`, against its `fitted` mean."""
    figure, (panel,) = panels(1, 1, size=(4.8, 3.8))
    panel.errorbar(
        groups["fitted"],
        groups["observed"],
        groups["error"],
        fmt="o",
        color=COLOURS[1],
        markersize=4,
    )
    centre = groups["fitted"].mean()
    panel.axline((centre, centre), slope=1, color="0.7", linewidth=0.8, zorder=0)
    panel.set(xlabel=plain(f"Fitted {response}", 50), ylabel=plain(f"Observed {response}", 40))
    return figure


def for_the_page(figure: Figure) -> tuple[bytes, int, int]:
    """A figure as PNG, and its width and height on a printed page, in CSS pixels.

    A very wide one is narrowed first, or its text would be too small to read there.
    """
    width, height = figure.get_size_inches()
    width = min(width, _WIDEST)
    figure.set_size_inches(width, height)
    scale = min(0.9, _PAGE[0] / width, _PAGE[1] / height)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=max(_DOTS_PER_INCH * scale, 72))
    return image.getvalue(), round(96 * scale * width), round(96 * scale * height)
