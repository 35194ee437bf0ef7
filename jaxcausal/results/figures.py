"""What every plot shares: its layout, colours and the handling of the user's names."""

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^Dv"


def plain(name: object) -> str:
    """A name that Matplotlib shows as it is, never as mathematics."""
    return str(name).replace("$", r"\$")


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


def intervals(
    panel: Axes, x: ArrayLike, summary: pd.DataFrame, series: int, line: str = "-"
) -> Axes:
    """Draw a summary's means and intervals, in the colour and marker of a numbered series."""
    colour = COLOURS[series % len(COLOURS)]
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
