"""Survival curves: along a covariate path, and of the cohort beside Kaplan-Meier's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.model.hazard import Hazard
from jaxcausal.survival.model.likelihood import Intervals
from jaxcausal.tables.errors import DataError, show
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.matrix import read_like
from jaxcausal.tables.values.columns import require_columns
from jaxcausal.tables.values.frames import as_pandas
from jaxcausal.tables.values.variables import Variable

FEWEST_AT_RISK = 10
_DRAWS, _POINTS = 200, 101


def along_path(
    posterior: HazardPosterior, path: pd.DataFrame | pd.Series | Mapping, times: Any
) -> tuple[float, Float[np.ndarray, " time"], Float[np.ndarray, "chain draw time"]]:
    """The path's start, the times, and survival to each. See `WeibullFit.survival`."""
    covariates, prior, hazard = posterior.covariates, posterior.prior, posterior.hazard
    followup, clock = covariates.followup, covariates.followup.start_name or "start"
    path = as_pandas(path)
    table = path if isinstance(path, pd.DataFrame) else pd.DataFrame([dict(path)])
    used = {reference.name for reference in covariates.hazard.formula.references()}
    # Any other column may be the start, misspelt.
    if len(table) == 1 and clock not in table and (set(table) <= used or not followup.start_name):
        table = table.copy()
        table[clock] = followup.start.min()
    if followup.ids.name in table and table[followup.ids.name].nunique() > 1:
        raise DataError(f"Column {followup.ids.name!r} has several people, but a path is one's.")
    require_columns(table, [clock, *used])
    start = read_like(table[clock], None)
    if not len(start) or start.min() < 0 or len(np.unique(start)) < len(start):
        raise DataError(
            f"Column {clock!r} must say when each row of the path starts: from 0 up, and each once."
        )
    values = np.zeros((len(covariates.variables), len(table)))
    for k, variable in enumerate(covariates.variables):
        if variable.name in used:
            values[k] = _read_value(variable, table[variable.name])
    terms = covariates.hazard.checked(values, lambda row: f"row {show(table.index[row])}")
    order = np.argsort(start)
    start, centred = start[order], prior.slopes.centred(terms[:, order])

    times = (
        np.linspace(start[0], max(followup.stop.max(), start[0]), _POINTS)
        if times is None
        else times
    )
    times = np.atleast_1d(np.asarray(times, float))
    if not (np.isfinite(times).all() and times.ndim == 1 and (times >= start[0]).all()):
        raise ValueError(f"times must be finite, and from the path's start at {show(start[0])} on.")
    shape, total = hazard.shape[..., None], np.zeros((*hazard.shape.shape, len(times)))
    for begin, end, own in zip(start, [*start[1:], np.inf], centred.T, strict=True):
        rows = Intervals.of(begin / prior.time, np.clip(times, begin, end) / prior.time, 0, np)
        eta = (hazard.level + hazard.slopes @ own)[..., None] - np.log(shape)
        with np.errstate(over="ignore"):
            total -= np.exp(eta + shape * rows.log_stop).clip(max=1e300) * np.expm1(
                shape * rows.log_ratio
            )
    return start[0], times, np.exp(-total)


def _read_value(variable: Variable, series: pd.Series) -> Float[np.ndarray, " row"]:
    """A number may lie between a binary column's two, as a mean does."""
    if len(variable.levels) > 2 or not variable.numeric:
        return read_like(series, variable.levels)
    low, high = variable.ends
    return (read_like(series, None) - low) / (high - low)


class RiskSets(NamedTuple):
    """The times at which a row starts or stops, and each row's place among them."""

    times: Float[np.ndarray, " time"]
    enters: np.ndarray
    leaves: np.ndarray

    @classmethod
    def of(cls, followup: FollowUp) -> "RiskSets":
        """The risk sets of a follow-up."""
        times, place = np.unique([followup.start, followup.stop], return_inverse=True)
        return cls(times, *place.reshape(2, -1))

    @property
    def sizes(self) -> Int[np.ndarray, " stretch"]:
        """How many are at risk between each time and the next."""
        enter, leave = (
            np.bincount(k, minlength=len(self.times)) for k in (self.enters, self.leaves)
        )
        return np.cumsum(enter - leave)[:-1]


def kaplan_meier(followup: FollowUp) -> pd.Series:
    """Kaplan and Meier's estimate of survival, with delayed entry.

    It starts when ten people are first at risk, since one death before that could take it to 0.

    Args:
        followup: The people and their intervals.

    Returns:
        The probability of survival, indexed by time.

    Example:
        print(jc.survival.kaplan_meier(followup).tail())
    """
    sets = RiskSets.of(followup)
    at_risk = sets.sizes
    first = np.argmax(at_risk >= min(FEWEST_AT_RISK, at_risk.max()))
    deaths = np.bincount(sets.leaves, followup.event, len(sets.times))[1:]
    survival = np.cumprod(1 - (deaths / np.maximum(at_risk, 1))[first:])
    return pd.Series([1, *survival], sets.times[first:])


def _mean_hazard(rows: Intervals, hazard: Hazard, centred: Array, argument: tuple) -> Array:
    (enters, leaves, at_risk, scaled), times = argument
    relative = jnp.exp(hazard.eta(centred))[: len(enters)]
    change = jnp.zeros_like(scaled).at[enters].add(relative).at[leaves].add(-relative)
    mean = jnp.maximum(jnp.cumsum(change)[:-1], 0) * (at_risk > 0) / jnp.maximum(at_risk, 1)
    total = jnp.cumsum(jnp.pad(mean * jnp.diff(scaled**hazard.shape), (1, 0)))
    return jnp.interp(times, scaled, total)


def of_cohort(
    posterior: HazardPosterior, since: float
) -> tuple[np.ndarray, Float[np.ndarray, "draw time"]]:
    """Survival under the mean hazard of those at risk at each time, which Kaplan-Meier estimates."""
    followup, unit = posterior.covariates.followup, posterior.prior.time
    sets, times = RiskSets.of(followup), np.linspace(since, followup.stop.max(), _POINTS)
    argument = (sets.enters, sets.leaves, sets.sizes, sets.times / unit), times / unit
    total = posterior.over_draws(_mean_hazard, posterior.spread(_DRAWS), argument)
    return times, np.exp(total[:, :1] - total)
