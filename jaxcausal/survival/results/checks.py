"""Checks of a fitted hazard: whether hazards are proportional, and whether the baseline's shape is right."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.stats import chi2

from jaxcausal.common.notices import AssumptionWarning, warn
from jaxcausal.results.idata import data_tree
from jaxcausal.results.result import Result
from jaxcausal.survival.inference.pointwise import STRETCHES, count_events
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.model.specials import means_by_stratum
from jaxcausal.survival.results.curves import kaplan_meier
from jaxcausal.survival.results.schoenfeld import PartialLikelihood, RiskSets, inverse, score_tests

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

PLAIN = 0.005
"""The p-value below which the data plainly reject an assumption. The terms share it."""

PROPORTIONAL, BASELINE_SHAPE, ALL_TERMS = "proportional hazards", "baseline shape", "all terms"
_FEWEST_EVENTS, _FEWEST_EXPECTED = 20, 8
_DRAWS, _IMPUTATIONS, _PERIODS, _STEPS = 192, 3, 6, 16
_EFFECT_COLUMNS = ["term", "time", "effect", "error", "overall", "relative"]


@dataclass(frozen=True, eq=False, repr=False)
class HazardCheck(Result):
    """The tests of a hazard's assumptions, which `WeibullFit.check` returns.

    Attributes:
        tests: What `summary` gives.
        effects: For each `term` and each of some periods, at its median `time`: the `effect` that its
            events suggest, that one's standard `error`, and the `overall` effect. It is a log hazard
            ratio or, if the term has several columns, `relative` to their overall effect.
        events: For each `stratum` and stretch of time from `start` to `stop`: the `observed` events
            and the `expected` ones.
        expected: The draws of the latter, as (1, draw, row of `events`).

    Example:
        print(assumptions.events)
    """

    tests: pd.DataFrame
    effects: pd.DataFrame
    events: pd.DataFrame
    expected: Float[np.ndarray, "1 draw stretch"]

    def summary(self) -> pd.DataFrame:
        """Give the test of each term's proportional hazards, of all together, and of the baseline.

        Returns:
            A row for each `check` and `term`, with its χ² `statistic`, `df` and `p_value`, and
            whether it is plainly `rejected`. A test that the data cannot make has no p-value.

        Example:
            print(assumptions.summary())
        """
        return self.tests.copy()

    def plot(self, which: Literal["proportional", "baseline"] | None = None) -> Figure:
        """Plot each term's effect by period, and the observed over the expected events by time.

        Args:
            which: One of the two checks; by default, both.

        Returns:
            A Matplotlib figure, with a panel for each term and for each stratum.

        Example:
            assumptions.plot()
        """
        from jaxcausal.survival.results.plots import plot_check

        if which not in ("proportional", "baseline", None):
            raise ValueError(f'which must be "proportional" or "baseline", not {which!r}.')
        effects = self.effects[:0] if which == "baseline" else self.effects
        events = self.events[:0] if which == "proportional" else self.events
        if effects.empty and events.empty:
            raise ValueError("There is nothing to plot: no term with a constant effect has events.")
        return plot_check(effects, events, self.tests.set_index("term")["p_value"])

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        groups = {
            "posterior": {"expected_events": self.expected},
            "observed_data": {"events": self.events["observed"].to_numpy()},
        }
        names = [f"{own.stratum} to {own.stop:.6g}".strip() for own in self.events.itertuples()]
        dims = {"expected_events": ["stretch"], "events": ["stretch"]}
        return data_tree(groups, dims, {"stretch": names})

    def __repr__(self) -> str:
        return self.tests.to_string(index=False, float_format="{:.3g}".format)


def check_hazard(posterior: HazardPosterior) -> HazardCheck:
    """Both checks."""
    names, statistics, effects = _check_terms(posterior)
    baseline, events, expected = _check_baseline(posterior)
    statistic, df = np.vstack([statistics, baseline]).T
    p_value = np.where(df > 0, chi2.sf(statistic, np.maximum(df, 1)), np.nan)
    terms = [*names, *[ALL_TERMS] * bool(names), "baseline"]
    level = [PLAIN / (len(names) if k < len(names) else 1) for k in range(len(terms))]
    enough = posterior.covariates.followup.event.sum() >= _FEWEST_EVENTS
    tests = pd.DataFrame(
        {
            "check": [*[PROPORTIONAL] * (len(terms) - 1), BASELINE_SHAPE],
            "term": terms,
            "statistic": statistic,
            "df": df.round().astype(int),
            "p_value": p_value,
            "rejected": (p_value < level) & enough,
        }
    )
    return HazardCheck(tests, effects, events, expected[None])


def warn_of(check: HazardCheck, *, flexible: bool) -> None:
    """Warn of each assumption that is plainly rejected, and say what to fit instead."""
    terms, baseline = check.tests[:-1], check.tests.iloc[-1]
    if terms["rejected"].any():
        each = terms[:-1]
        worst = each[each["rejected"]] if each["rejected"].any() else each.nsmallest(1, "p_value")
        listed = ", ".join(f"{own.term} (p = {own.p_value:.1g})" for own in worst.itertuples())
        warn(
            f"The data reject proportional hazards, most of all for {listed}. A hazard ratio is then "
            "an average over time, and curves may be wrong. See fit.check().plot(); put the term in "
            "time_varying(), or a factor in strata().",
            AssumptionWarning,
        )
    if baseline["rejected"]:
        cure = "look for heaped or misrecorded times" if flexible else 'fit with baseline="spline"'
        warn(
            f"The data reject the shape of the baseline hazard (p = {baseline['p_value']:.1g}), so "
            f"curves and hazard ratios may be wrong. See fit.check().plot(), and {cure}.",
            AssumptionWarning,
        )


def _check_terms(posterior: HazardPosterior) -> tuple[list[str], np.ndarray, pd.DataFrame]:
    """The terms with constant effects; their tests, then that of all; and their effects by period.

    With imputed values, each is the mean over a few completed tables.
    """
    covariates, followup = posterior.covariates, posterior.covariates.followup
    formula = covariates.formula
    each = zip(
        formula.terms.terms, formula.columns(covariates.variables), formula.varying, strict=True
    )
    groups = {label: list(columns) for (label, _), columns, df in each if not df}
    if not groups or not followup.event.any():
        blank = np.zeros((len(groups) + bool(groups), 2))
        return list(groups), blank, pd.DataFrame([], columns=_EFFECT_COLUMNS)
    survival, tests, effects = kaplan_meier(followup), [], []
    together = [k for columns in groups.values() for k in columns]
    for values in posterior.completed(
        posterior.spread(_IMPUTATIONS if posterior.imputed.size else 1)
    ):
        cox, times = _cox_model(posterior, values)
        before = survival.to_numpy()[np.maximum(np.searchsorted(survival.index, times) - 1, 0)]
        tests.append(score_tests(cox, 1 - before, [*groups.values(), together]))
        effects.append(_by_period(cox, times, groups, posterior.form.prior.slopes.spread))
    numbers = ["effect", "error", "overall"]
    effects[0][numbers] = sum(own[numbers] for own in effects) / len(effects)
    return list(groups), np.mean(tests, axis=0), effects[0]


def _cox_model(
    posterior: HazardPosterior, values: np.ndarray
) -> tuple[PartialLikelihood, np.ndarray]:
    """Cox's fit of the standardised terms, and its events' times. Changing effects change in steps."""
    form, followup = posterior.form, posterior.covariates.followup
    start, stop, event = followup.start, followup.stop, followup.event
    spread, member, terms = (
        form.prior.slopes.spread,
        form.member(values),
        form.terms.of_rows(values),
    )
    x = (terms - means_by_stratum(terms, member) @ member) / spread[:, None]
    stratum = member.argmax(axis=0)
    slopes = posterior.draws.weibull.slopes.mean(axis=(0, 1)) * spread
    if form.changes is not None and form.spline is not None:
        points = np.quantile(stop[event], np.linspace(0, 1, 2 * _STEPS + 1))
        edges, middles = np.r_[0, points[2:-1:2], np.inf], form.log_time(points[1::2])
        step, row = np.nonzero(
            np.maximum(start, edges[:-1, None]) < np.minimum(stop, edges[1:, None])
        )
        basis = np.array([np.interp(middles, form.spline.log_times, b) for b in form.changes.basis])
        x = np.vstack([x[:, row], x[list(form.changes.terms)][:, row] * basis[:, step]])
        event, stratum = event[row] & (stop[row] <= edges[step + 1]), stratum[row]
        start, stop = np.maximum(start[row], edges[step]), np.minimum(stop[row], edges[step + 1])
        slopes = np.r_[slopes, np.zeros(len(basis))]
    sets = RiskSets.of(start, stop, event, stratum)
    return PartialLikelihood(sets, x, slopes).maximised(), stop[sets.rows]


def _by_period(
    cox: PartialLikelihood, times: np.ndarray, groups: dict[str, list[int]], spread: np.ndarray
) -> pd.DataFrame:
    """Each term's mean scaled Schoenfeld residual in periods with equally many events, plus its effect."""
    directions, overall = np.zeros((len(groups), len(cox.slopes))), []
    for direction, columns in zip(directions, groups.values(), strict=True):
        direction[columns] = cox.slopes[columns] if len(columns) > 1 else spread[columns]
        overall.append(1 if len(columns) > 1 else cox.slopes[columns[0]] / spread[columns[0]])
    sizes = np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-12)
    units = directions / sizes
    covariance = len(times) * inverse(units @ cox.information() @ units.T, len(times))[0]
    scaled, variance = covariance @ units @ cox.residuals / sizes, np.diag(covariance)
    period = np.searchsorted(np.quantile(times, np.arange(1, _PERIODS) / _PERIODS), times)
    rows = [
        (
            name,
            np.median(times[own]),
            overall[k] + scaled[k, own].mean(),
            np.sqrt(variance[k] / own.sum()) / sizes[k, 0],
            overall[k],
            len(columns) > 1,
        )
        for k, (name, columns) in enumerate(groups.items())
        for own in period == np.unique(period)[:, None]
    ]
    return pd.DataFrame(rows, columns=_EFFECT_COLUMNS).astype({"overall": float})


def _check_baseline(posterior: HazardPosterior) -> tuple[list[float], pd.DataFrame, np.ndarray]:
    """The χ² test of observed against expected events, their table, and the draws of the expected.

    At the truth, the differences are independent with the variance of a Poisson count. Their posterior
    means have that variance less their posterior covariance, which is what the fit has taken up.
    Directions in which it has taken up more than half say little, and are left out.
    """
    followup = posterior.covariates.followup
    times = followup.stop[followup.event] if followup.event.any() else followup.stop
    inner = np.quantile(times, np.arange(1, STRETCHES) / STRETCHES, method="lower")
    edges = np.r_[followup.start.min(), inner, followup.stop.max()]
    counts = count_events(posterior, edges, posterior.spread(_DRAWS))
    cells = [
        (stratum, first, last)
        for stratum, own in enumerate(counts[1].mean(axis=0))
        for first, last in _merged(own)
    ]
    observed, expected = (
        np.transpose([own[:, stratum, first:last].sum(axis=1) for stratum, first, last in cells])
        for own in counts
    )
    names, mean = posterior.strata or [""], expected.mean(axis=0)
    table = pd.DataFrame(
        [(names[stratum], edges[first], edges[last]) for stratum, first, last in cells],
        columns=["stratum", "start", "stop"],
    ).assign(observed=observed.mean(axis=0), expected=mean)
    usable = (mean >= _FEWEST_EXPECTED) & np.isfinite(mean)
    # With this variance a residual is close to the deviance's, whose tails are more nearly normal.
    variance = (2 * mean + observed.mean(axis=0)) / 3
    residuals = (observed - expected)[:, usable] / np.sqrt(variance[usable])
    stratum, statistic, df = np.array(cells)[usable, 0], 0.0, 0
    for own in (residuals[:, stratum == k] for k in np.unique(stratum)):
        centred = own - own.mean(axis=0)
        left, axes = np.linalg.eigh(np.eye(own.shape[1]) - centred.T @ centred / len(own))
        statistic += np.sum((own.mean(axis=0) @ axes[:, left > 0.5]) ** 2 / left[left > 0.5])
        df += int(np.sum(left > 0.5))
    return [statistic, df], table, expected


def _merged(expected: Float[np.ndarray, " stretch"]) -> list[tuple[int, int]]:
    """Runs of consecutive stretches, each of which expects enough events for a χ² test."""
    ends = [0]
    for end in range(1, len(expected)):
        if min(expected[ends[-1] : end].sum(), expected[end:].sum()) >= _FEWEST_EXPECTED:
            ends.append(end)
    return list(zip(ends, [*ends[1:], len(expected)], strict=True))
