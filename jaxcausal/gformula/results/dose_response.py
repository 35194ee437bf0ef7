"""The effects of one kind of regime, as a curve over a grid of amounts or thresholds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.common.arguments import require_number
from jaxcausal.gformula.results.effects import Effects
from jaxcausal.results.idata import data_tree
from jaxcausal.results.result import Result
from jaxcausal.results.summary import summarise
from jaxcausal.tables.cohort.lead_in import find_wave
from jaxcausal.tables.errors import show

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_MOST_DOSES = 50


@dataclass(frozen=True, eq=False, repr=False)
class DoseResponse(Result):
    """The posterior of every estimand at each dose, which `GFormulaFit.dose_response` returns.

    A dose is whatever number the regimes differ in: an amount, a threshold or a grace period.

    Attributes:
        doses: The grid, in increasing order.
        label: What the doses are: the name of the argument that took them.
        regimes: Each dose's regime, as it would be typed.
        effects: The same draws by regime, for their `positivity` and their curves over time. The
            natural course comes first, then the doses, and then any other reference.

    Example:
        print(curve)
    """

    doses: tuple[float, ...]
    label: str
    regimes: tuple[str, ...]
    effects: Effects

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the posterior of every estimand at each dose.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per `estimand`, `dose`, `time` and `group`, with its `estimator` and the columns `mean`,
            `sd`, `lower`, `upper`, `mcse`, `ess` and `r_hat`.

        Example:
            print(curve.summary().query("estimand == 'pcie' and time == 15"))
        """
        labels, draws = self._rows()
        return labels.join(summarise(draws, prob))

    def plot(self, *, time: float | None = None, prob: float = 0.95) -> Figure:
        """Plot each estimand against the dose, with a curve for each group.

        Args:
            time: The time point; by default, the last at which each estimand is defined.
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            curve.plot(time=10)
        """
        from jaxcausal.gformula.results.plots import plot_dose_response

        effects, summary = self.effects, self._at(time, prob)
        outline, direct = effects.outline, effects.competing == "removed"
        summary["natural"] = [
            effects.draws[name][:, :, 0, outline.waves.get_loc(own), 0].mean()
            for name, own in zip(summary["estimand"], summary["time"], strict=True)
        ]
        return plot_dose_response(
            outline, summary, self.label, effects.reference, prob, direct=direct
        )

    def _rows(self) -> tuple[pd.DataFrame, Float[np.ndarray, "chain draw row"]]:
        labels, draws = self.effects._rows()
        dose = labels["regime"].map(dict(zip(self.effects.regimes[1:], self.doses, strict=False)))
        kept = dose.notna().to_numpy()
        labels = labels.assign(regime=dose).rename(columns={"regime": "dose"})
        return labels[kept].reset_index(drop=True), draws[..., kept]

    def _at(self, time: float | None, prob: float) -> pd.DataFrame:
        """The summary at one time, or at each estimand's last."""
        (labels, draws), times = self._rows(), self.effects.outline.times
        last = labels.groupby("estimand")["time"].transform("max")
        kept = labels["time"] == (last if time is None else times[find_wave("time", time, times)])
        return (
            labels[kept].reset_index(drop=True).join(summarise(draws[..., kept.to_numpy()], prob))
        )

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        effects, outline = self.effects, self.effects.outline
        draws = {
            name: own[:, :, 1 : 1 + len(self.doses), outline.origin :]
            for name, own in effects.draws.items()
        }
        coords = {
            "dose": np.array(self.doses),
            "time": outline.times.to_numpy(),
            "group": [str(group) for group in effects.groups],
        }
        return data_tree({"posterior": draws}, dict.fromkeys(draws, tuple(coords)), coords)

    def __repr__(self) -> str:
        table, effects = self._at(None, 0.95), self.effects
        estimand = next(
            name for name in (effects.outline.effect, "risk_difference") if name in effects.draws
        )
        table = table[(table["estimand"] == estimand) & (table["group"] == effects.groups[0])]
        shown = table[["estimand", "dose", "time", "mean", "lower", "upper"]]
        return (
            f"Dose-response over {len(self.doses)} values of {self.label}, against {effects.reference!r}\n"
            + shown.to_string(index=False, max_rows=20, float_format="{:.3g}".format)
        )


def read_grid(regime: Callable[[Any], Any], doses: Iterable[float]) -> tuple[str, dict[Any, str]]:
    """Check a function of the dose and a grid. Returns what the doses are, and a name for each in order."""
    if not callable(regime):
        raise TypeError(
            "regime must be a function from a dose to a regime, such as jc.Shift or "
            f"lambda limit: jc.Threshold(upper=limit), not {regime!r}."
        )
    first = next(iter(inspect.signature(regime).parameters.values()), None)
    if first is None or first.kind is first.KEYWORD_ONLY:
        raise TypeError(
            "regime must take the dose as its first argument. Say where it goes, as in "
            "lambda limit: jc.Threshold(upper=limit)."
        )
    grid = list(doses) if isinstance(doses, Iterable) else [doses]
    for dose in grid:
        require_number("Each dose", dose)
    names = {dose: f"{first.name} = {show(dose)}" for dose in sorted(np.array(grid).tolist())}
    if not 2 <= len(grid) <= _MOST_DOSES or len(set(names.values())) < len(grid):
        raise ValueError(f"doses must be 2 to {_MOST_DOSES} different numbers.")
    return first.name, names
