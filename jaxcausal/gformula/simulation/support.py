"""Warnings that a regime or a population leaves the data."""

from collections.abc import Sequence

import numpy as np

from jaxcausal.common.notices import warn
from jaxcausal.gformula.simulation.montecarlo import Estimands
from jaxcausal.gformula.simulation.population import Start
from jaxcausal.tables.cohort.cohort import Cohort

MAX_SHARE = {"outside": 0.05, "unusual": 0.25}
MAX_LIMITED = 0.01


class SupportWarning(UserWarning):
    """A regime or a population has values that the data say little about.

    Example:
        with warnings.catch_warnings(action="error", category=jc.SupportWarning):
            fit.compare(regimes, seed=1)  # stops if a regime strays from the data
    """


def check_population(start: Start) -> None:
    """Warn if over 1% are beyond the cohort's range in some column, by a tenth of that range."""
    for node, values in zip(start.nodes, start.given, strict=True):
        low, high = np.nanmin(node.values), np.nanmax(node.values)
        share = np.mean(np.abs(values - (low + high) / 2) > 0.6 * (high - low))
        if share > 0.01:
            warn(
                f"In {share:.0%} of the population {node.name!r} is well outside the cohort's range, "
                f"{node.offset + low:.6g} to {node.offset + high:.6g}. Check its units and its "
                "codes for unknown. The effects are extrapolation, which their intervals do not show.",
                SupportWarning,
            )


def check_limits(limited: np.ndarray, names: Sequence[str]) -> None:
    """Warn if the simulation's limits hold back more than a few of the living, under any regime."""
    if limited.max() > MAX_LIMITED:
        warn(
            f"Under {names[int(limited.argmax())]!r}, the models carry {limited.max():.0%} of the living far "
            "beyond any value that was observed, and the simulation stops them there. The results depend "
            "on that limit, so do not report them. fit.histories() shows which variable runs away: give it "
            "a model that levels off, or study fewer waves.",
            SupportWarning,
        )


def check_support(estimands: Estimands, cohort: Cohort, names: Sequence[str]) -> None:
    """Refuse impossible treatments, and warn of those that the data hardly hold."""
    for _, treatment, regime, wave, _ in np.argwhere(estimands["invalid"] > 0)[:1].tolist():
        variable = cohort.treatments[treatment]
        allowed = "above 0" if variable.kind == "positive" else "finite" * (not variable.levels)
        raise ValueError(
            f"Regime {names[regime]!r} gives {variable.name!r} an impossible value at "
            f"{cohort.waves.name} {cohort.waves[wave]}: it must be {allowed or f'in {variable.scores}'}."
        )
    what = {"outside": "that nobody had there", "unusual": "that is very rare with their history"}
    for regime, name in enumerate(names):
        for measure, limit in MAX_SHARE.items():
            share = estimands[measure][:, :, regime, :, 0].mean(axis=0)
            if share.max() > limit:
                treatment, wave = np.unravel_index(share.argmax(), share.shape)
                warn(
                    f"Regime {name!r} leaves the data's support: at {cohort.waves.name} "
                    f"{cohort.waves[wave]} it gives {share.max():.0%} of people a value of "
                    f"{cohort.treatments[treatment].name!r} {what[measure]}. Its effects are "
                    "extrapolation, which their intervals do not show. See positivity().",
                    SupportWarning,
                )
                break
