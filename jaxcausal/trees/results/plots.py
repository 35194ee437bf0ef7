"""The figure of a fitted ensemble."""

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from jaxcausal.results.figures import COLOURS, panels, plain
from jaxcausal.tables.values.variables import Variable


def plot_fitted(
    means: Float[np.ndarray, "chain draw row"],
    observed: Float[np.ndarray, " row"],
    response: Variable,
    prob: float,
) -> Figure:
    """Each row's response and the interval of its mean, in order of the fitted mean."""
    fitted = means.mean(axis=(0, 1))
    lower, upper = np.quantile(means, [(1 - prob) / 2, (1 + prob) / 2], axis=(0, 1))
    name = f"{response.name} = {response.levels[1]}" if response.levels else response.name
    figure, (panel,) = panels(1, 1, size=(5.5, 4.2))
    label = f"{100 * prob:g}% interval of the mean"
    panel.vlines(fitted, lower, upper, color=COLOURS[1], alpha=0.3, linewidth=1, label=label)
    panel.plot(fitted, observed, ".", color=COLOURS[0], markersize=3, label="Observed")
    panel.set(xlabel=plain(f"Fitted mean of {name}"), ylabel=plain(name))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
