"""What every plot shares: its layout, colours and the handling of the user's names."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import ArrayLike

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^Dv"
_LINES = "-", "--", ":", "-."


def plain(name: object, width: int = 30) -> str:
    """A name that Matplotlib shows as it is, never as mathematics, in lines that fit a panel."""
    lines = (textwrap.fill(line, width, break_on_hyphens=False) for line in str(name).split("\n"))
    return "\n".join(lines).replace("$", r"\$")


def panels(
    count: int, columns: int, size: tuple[float, float] = (3.6, 3)
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels. It is not left open in pyplot, so a notebook shows it once."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    plt.close(figure)
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _colour(series: int) -> str:
    """Black is the first series' alone. Colours and markers repeat at different rates."""
    return COLOURS[series and 1 + (series - 1) % (len(COLOURS) - 1)]


def band(panel: Axes, x: ArrayLike, summary: pd.DataFrame, series: int) -> Axes:
    """Draw a summary's means as a line and its intervals as a band, for a numbered series."""
    x, colour = np.asarray(x, float), _colour(series)
    if len(x) == 1:
        return intervals(panel, x, summary, series)
    ends = (summary[end].to_numpy(float) for end in ("lower", "upper"))
    panel.fill_between(x, *ends, color=colour, alpha=0.17, linewidth=0)
    style = _LINES[max(series - 1, 0) // (len(COLOURS) - 1) % len(_LINES)]
    panel.plot(x, summary["mean"].to_numpy(), color=colour, linewidth=1.3, linestyle=style)
    return panel


def intervals(
    panel: Axes, x: ArrayLike, summary: pd.DataFrame, series: int, line: str = "-"
) -> Axes:
    """Draw a summary's means and intervals, in the colour and marker of a numbered series."""
    colour = _colour(series)
    panel.vlines(x, summary["lower"], summary["upper"], color=colour, linewidth=1.3)
    panel.plot(
        np.asarray(x),
        summary["mean"].to_numpy(),
        color=colour,
        marker=MARKERS[series % len(MARKERS)],
        markersize=4,
        linewidth=1,
        linestyle=line,
    )
    return panel


def add_legend(
    figure: Figure, names: Sequence[str], title: str, prob: float, first: int = 0
) -> None:
    """Name the series of the first panel, from the `first` on, above the figure."""
    figure.legend(
        figure.axes[0].lines[first : len(names)],
        [plain(name) for name in names[first:]],
        title=f"{title}: posterior means, {100 * prob:g}% intervals",
        loc="outside upper center",
        ncols=min(len(names), 4, max(int(figure.get_figwidth() // 2.4), 1)),
        frameon=False,
    )


def plot_band(
    times: ArrayLike, summary: pd.DataFrame, observed: pd.Series, name: str, prob: float
) -> Figure:
    """A fitted curve with its band, and the steps of an observed one."""
    figure, (panel,) = panels(1, 1, size=(5.5, 3.8))
    panel.fill_between(times, summary["lower"], summary["upper"], color=COLOURS[1], alpha=0.2)
    label = f"Fitted, with {100 * prob:g}% interval"
    panel.plot(times, summary["mean"], color=COLOURS[1], label=label)
    panel.step(observed.index, observed, where="post", color=COLOURS[0], linewidth=1, label=name)
    panel.legend(frameon=False)
    return figure


def plot_profile(
    summary: pd.DataFrame, title: str, *, curve: bool, neutral: float | None = None
) -> Figure:
    """A summary against its index: as a curve if that is numeric, or else as a row per label.

    The values may have a line at the `neutral` value, and if that is 1, a log scale.
    """
    names = [plain(label, 60) for label in summary.index]
    longest = max(len(line) for name in names for line in name.split("\n"))
    height = 1.4 + 0.22 * len(names) * (1 + max(name.count("\n") for name in names))
    figure, (panel,) = panels(1, 1, size=(5.5, 3.8) if curve else (4.8 + 0.08 * longest, height))
    if curve:
        summary = summary.sort_index()
        panel.fill_between(
            summary.index, summary["lower"], summary["upper"], color=COLOURS[1], alpha=0.2
        )
        panel.plot(summary.index, summary["mean"], color=COLOURS[1])
        panel.set(xlabel=plain(summary.index.name), ylabel=plain(title, 40))
    else:
        rows = -np.arange(len(summary))
        panel.hlines(rows, summary["lower"], summary["upper"], color=COLOURS[1])
        panel.plot(summary["mean"], rows, "o", color=COLOURS[1], markersize=4)
        panel.set_yticks(rows, names)
        panel.set(xlabel=plain(title), ylabel=plain(summary.index.name), ylim=(rows[-1] - 0.6, 0.6))
    if neutral is not None:
        (panel.axhline if curve else panel.axvline)(neutral, color="0.7", linewidth=0.8, zorder=0)
    if neutral == 1:
        (panel.set_yscale if curve else panel.set_xscale)("log")
        axis = panel.yaxis if curve else panel.xaxis
        axis.set_major_formatter("{x:g}")
        low, high = axis.get_view_interval()
        decades = LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,))
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]) if high < 8 * low else decades)
        panel.minorticks_off()
    return figure
