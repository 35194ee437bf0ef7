"""Survival, the hazard and hazard ratios, for covariates that the user gives."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxcausal.results.profile import Profile
from jaxcausal.runtime.blocks import Routine, map_draws
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.tables.errors import DataError, refuse, show, suggest
from jaxcausal.tables.matrix import read_like
from jaxcausal.tables.values.columns import require_columns
from jaxcausal.tables.values.frames import as_pandas
from jaxcausal.tables.values.variables import Variable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POINTS, _BATCH = 101, 500


@dataclass(frozen=True, eq=False, repr=False)
class CurveSet(Profile):
    """The posterior of several curves over time, such as the survival of each of some profiles.

    It is a `Profile` whose labels have two levels: the curve's name, and the time.

    Example:
        profiles = {"smoker": {"bmi": 26, "smoker": 1}, "non-smoker": {"bmi": 26, "smoker": 0}}
        both = hazard_fit.survival(profiles)
    """

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot each curve with its band.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            both.plot()
        """
        from jaxcausal.survival.results.plots import plot_curves

        return plot_curves(self.summary(prob=prob), self.title, prob, ratio=self.ratio)


class Path(NamedTuple):
    """Covariates over time: each row's values hold from its start until the next row's."""

    start: Float[np.ndarray, " row"]
    values: Float[np.ndarray, "variable row"]


def used_columns(covariates: Covariates) -> list[Hashable]:
    """The columns that the hazard depends on."""
    return list(dict.fromkeys(own.name for own in covariates.formula.whole.references()))


def read_value(
    covariates: Covariates, variable: Variable, series: pd.Series
) -> Float[np.ndarray, " row"]:
    """A number may lie between a binary column's two, as a mean does, unless it names a stratum."""
    stratifies = any(own.column.name == variable.name for own in covariates.formula.strata)
    if len(variable.levels) > 2 or not variable.numeric or stratifies:
        return read_like(series, variable.levels)
    low, high = variable.ends
    return (read_like(series, None) - low) / (high - low)


def require_hazard(posterior: HazardPosterior, values: np.ndarray, locate: Any) -> None:
    """Refuse values at which a term is not finite, or that are in none of the fit's strata."""
    posterior.form.terms.checked(values, locate)
    refuse(
        posterior.form.member(values).sum(axis=0) == 0,
        "strata",
        locate,
        lambda _: f"the fit has no such stratum. It has {posterior.strata}.",
    )


def read_times(times: Any, start: float, end: float, count: int = POINTS) -> np.ndarray:
    """The user's times, which must be from `start` on, or else `count` of them up to `end`."""
    if times is None:
        return np.linspace(start, max(start, end), count)
    times = np.atleast_1d(np.asarray(times, float))
    if not (times.ndim == 1 and len(times) and np.isfinite(times).all() and times.min() >= start):
        raise ValueError(f"times must be finite, and from the path's start at {show(start)} on.")
    return times


def _read_path(posterior: HazardPosterior, path: Any) -> Path:
    covariates, path = posterior.covariates, as_pandas(path)
    followup, clock = covariates.followup, covariates.followup.start_name or "start"
    table = path if isinstance(path, pd.DataFrame) else pd.DataFrame([dict(path)])
    used = used_columns(covariates)
    # Any other column may be the start, misspelt.
    if len(table) == 1 and clock not in table and ({*table} <= {*used} or not followup.start_name):
        table = table.copy()
        table[clock] = followup.start.min()
    if followup.ids.name in table and table[followup.ids.name].nunique() > 1:
        raise DataError(
            f"Column {followup.ids.name!r} has several people, but a path is one's. For several, give "
            "a dict from each name to its path."
        )
    require_columns(table, [clock, *used])
    start = read_like(table[clock], None)
    if not len(start) or start.min() < 0 or len(np.unique(start)) < len(start):
        raise DataError(
            f"Column {clock!r} must say when each row of the path starts: from 0 up, and each once. "
            "For several profiles, give a dict from each name to its covariates."
        )
    values = np.zeros((len(covariates.variables), len(table)))
    for k, variable in enumerate(covariates.variables):
        if variable.name in used:
            values[k] = read_value(covariates, variable, table[variable.name])
    require_hazard(posterior, values, lambda row: f"row {show(table.index[row])}")
    order = np.argsort(start)
    return Path(start[order], values[:, order])


def _named_paths(posterior: HazardPosterior, given: Any) -> dict[Hashable, Any] | None:
    """The paths by name, if these are several: a dict of them, or a table of rows with no start."""
    if isinstance(given, Mapping):
        each = {name: as_pandas(own) for name, own in given.items()}
        nested = all(isinstance(own, Mapping | pd.Series | pd.DataFrame) for own in each.values())
        return each if each and nested else None
    table, covariates = as_pandas(given), posterior.covariates
    columns = {*used_columns(covariates)} - {covariates.followup.start_name}
    if not (isinstance(table, pd.DataFrame) and len(table) > 1 and {*table} <= columns):
        return None
    if not table.index.is_unique:
        raise DataError("The table's index names the profiles, so no two rows may share a label.")
    return {name: table.iloc[[k]] for k, name in enumerate(table.index)}


def _along(quantity: str, shared: tuple, item: tuple) -> Float[Array, "path time"]:
    (form, values, (starts, ends), belongs, log_times), (draw, _) = shared, item
    hazards, times = form.hazards(draw, form.design(values)), log_times[:, None]
    if quantity == "survival":
        each = hazards.accumulated(starts, jnp.minimum(times, ends))
    else:
        holds = (starts <= times) & (times < ends)
        each = jnp.where(holds, jnp.exp(hazards.log_hazard(times)) / form.prior.time, 0)
    total = jnp.sum(jnp.where(belongs[:, None], each, 0), axis=-1)
    return jnp.exp(-total) if quantity == "survival" else total


def along_paths(posterior: HazardPosterior, quantity: str, given: Any, times: Any) -> Profile:
    """The "survival" or the "hazard" along one path, or several. See `WeibullFit.survival`."""
    named, followup = _named_paths(posterior, given), posterior.covariates.followup
    paths = [_read_path(posterior, own) for own in (named.values() if named else [given])]
    begins = [path.start[0] for path in paths]
    points = read_times(times, max(begins), followup.stop.max())
    if quantity == "hazard" and points.min() == 0:
        if times is not None:
            raise ValueError("times must be above 0, where a hazard is 0 or infinite.")
        points = points[1:]
    starts = np.concatenate([path.start for path in paths])
    ends = np.concatenate([[*path.start[1:], np.inf] for path in paths])
    belongs = np.repeat(np.eye(len(paths), dtype=bool), [len(p.start) for p in paths], axis=1)
    form, values = posterior.plain_form, np.hstack([path.values for path in paths])
    shared = form, values, form.log_time([starts, ends]), belongs, form.log_time(points)
    with jax.enable_x64(True):
        draws = map_draws(Routine(_along, (quantity,)), shared, posterior.draws, most=_BATCH)
    since = f"{begins[0]:.4g}" if len(set(begins)) == 1 else "each path's start"
    title = f"Survival from {since}" if quantity == "survival" else "Hazard"
    draws = draws.reshape(*posterior.shape, -1)
    if not named:
        return Profile(
            quantity, title, pd.Index(points, name=followup.stop_name), draws, curve=True
        )
    labels = _by_time(list(named), "profile", points, followup.stop_name)
    return CurveSet(quantity, title, labels, draws, curve=True)


def _by_time(names: list, kind: str, times: np.ndarray, clock: Hashable) -> pd.MultiIndex:
    listed = pd.Index(names, tupleize_cols=False)
    return pd.MultiIndex.from_product([listed, times], names=[kind, clock])


def slopes_over_time(
    posterior: HazardPosterior, times: Float[np.ndarray, " time"]
) -> Float[np.ndarray, "chain draw term time"]:
    """Each term's log hazard ratio at each time."""
    form, slopes = posterior.form, posterior.draws.weibull.slopes
    constant = np.repeat(slopes[..., None], len(times), axis=-1)
    if form.changes is None or form.spline is None or posterior.draws.changes is None:
        return constant
    grid, logs, basis = form.spline.log_times, form.log_time(times), form.changes.basis
    beyond = np.maximum(logs - grid[-1], 0) / (grid[-1] - grid[-2])
    at_times = np.array(
        [np.interp(logs, grid, own) + beyond * (own[-1] - own[-2]) for own in basis]
    )
    owned = np.eye(slopes.shape[-1])[list(form.changes.terms)]
    return constant + np.tensordot(posterior.draws.changes, owned[..., None] * at_times[:, None], 1)


def ratios_over_time(posterior: HazardPosterior, times: Any) -> CurveSet:
    """The hazard ratios of the terms whose effects change. See `WeibullFit.time_varying`."""
    form, followup = posterior.form, posterior.covariates.followup
    if form.changes is None:
        raise ValueError(
            "No effect changes with time. Put a term in time_varying(), and fit again."
        )
    if times is None:
        events = followup.stop[followup.event]
        times = np.linspace(events.min(), events.max(), POINTS)
    times, terms = read_times(times, 0, 0), list(dict.fromkeys(form.changes.terms))
    draws = np.exp(slopes_over_time(posterior, times)[:, :, terms]).reshape(*posterior.shape, -1)
    labels = _by_time([form.terms.labels[k] for k in terms], "term", times, followup.stop_name)
    return CurveSet("hazard_ratio", "Hazard ratio", labels, draws, curve=True, ratio=True)


def ratio_curve(
    posterior: HazardPosterior,
    column: Hashable,
    reference: Any,
    values: Any,
    given: Mapping[Hashable, Any],
    time: float | None,
) -> Profile:
    """The hazard ratio along a column. See `WeibullFit.hazard_ratio_curve`."""
    covariates, form = posterior.covariates, posterior.form
    names, terms = (
        [variable.name for variable in covariates.variables],
        _terms_of(posterior, column),
    )
    index = names.index(column)
    variable, seen = covariates.variables[index], covariates.observed[index]
    if reference is None:
        reference = variable.levels[0] if variable.levels else np.nanmedian(seen)
    if values is None:
        low, high = np.nanquantile(seen, [0.01, 0.99])
        values = variable.levels or np.linspace(low, high, POINTS)
    labels = pd.Index(list(values) if np.ndim(values) else [values], name=column)

    partners = {r.name for k in terms for r in form.terms.formula.references(k)} - {column}
    if partners != set(given):
        raise ValueError(
            f"The effect of {column!r} depends on the columns {sorted(map(str, partners))}, so given= "
            f"must have a value for each of those and for no other, but it has {list(given)}."
        )
    table = np.repeat(covariates.carried[:, :1], len(labels) + 1, axis=1)
    for name, own in {**given, column: [reference, *labels]}.items():
        k, series = names.index(name), pd.Series(own, range(table.shape[1]), name=name)
        table[k] = read_value(covariates, covariates.variables[k], series)
    matrix = form.terms.checked(table, lambda row: f"at {show([reference, *labels][row])}")

    changing = form.changes is not None and bool({*form.changes.terms} & {*terms})
    if changing != (time is not None):
        how = "changes with time, so give" if changing else "does not change with time: leave out"
        raise ValueError(f"The effect of {column!r} {how} time=.")
    slopes = slopes_over_time(posterior, read_times(time or 0, 0, 0))[..., 0]
    draws = np.exp(slopes @ (matrix[:, 1:] - matrix[:, :1]))
    shown = f"{reference:.4g}" if isinstance(reference, float) else reference
    title = f"Hazard ratio against {shown}"
    return Profile("hazard_ratio", title, labels, draws, curve=not variable.levels, ratio=True)


def _terms_of(posterior: HazardPosterior, column: Hashable) -> list[int]:
    """The numbers of the terms that use a column."""
    formula, covariates = posterior.form.terms.formula, posterior.covariates
    if any(own.column.name == column for own in covariates.formula.strata):
        raise ValueError(f"{column!r} makes strata, whose hazards have no one ratio. Use hazard().")
    if column not in used_columns(covariates):
        raise ValueError(
            f"The formula does not use {column!r}. {suggest(column, used_columns(covariates))}"
        )
    numbers = range(len(formula.terms))
    return [k for k in numbers if any(own.name == column for own in formula.references(k))]
