"""The report of a Weibull or flexible hazard, and of a subcohort that it selected."""

import re
from itertools import product

import numpy as np

from jaxcausal.reporting.common import followups
from jaxcausal.reporting.common.baseline import baseline_table, chosen, groups_of, merged
from jaxcausal.reporting.common.numbers import estimate, exact, fixed, p_value, point, points
from jaxcausal.reporting.common.parts import (
    Analysis,
    Assumption,
    Contents,
    Item,
    Picture,
    Request,
    Table,
    frame,
    some_of,
)
from jaxcausal.reporting.common.profiles import given_profile, profile_items
from jaxcausal.reporting.common.wording import (
    chains,
    chosen_priors,
    counted,
    listed,
    people,
    sentences,
)
from jaxcausal.results.profile import Profile
from jaxcausal.survival import HazardCheck, ImputedCovariates, Selection, Standardised, WeibullFit

NUTS = "the No-U-Turn sampler (Hoffman and Gelman 2014)"
HAZARD_PRIORS = (
    "Each log hazard ratio had a normal prior with mean 0 and standard deviation 2.5 per standard "
    "deviation of its term, once that was made orthogonal to the earlier terms. The log of the Weibull "
    "shape had a normal prior with mean 0 and standard deviation 1.5, and the log hazard at the mean of "
    "the terms had one around the crude rate, with standard deviation 3."
)
SPLINE_PRIOR = (
    "The slope of the baseline's spline changed by a normal amount from knot to knot, and the size of "
    "its departure from the Weibull had a log-normal prior."
)
_PAPER_PRIORS = (
    "The priors were those of Reinikainen and Karvanen 2022: normal with mean 0 and standard deviation "
    "100 for the intercept and each log hazard ratio, and gamma with shape 1 and rate 0.0001 for the "
    "Weibull shape."
)
_STANDARDISED = {
    "survival": ("Survival, %", 100, None),
    "survival_difference": ("Difference, % points", 100, 0),
    "restricted_mean": ("Restricted mean time", 1, None),
    "restricted_mean_difference": ("Difference in time", 1, 0),
}


def _uses(fit: WeibullFit, *functions: str) -> bool:
    """Whether the formula calls any of these functions."""
    return bool(re.search(rf"\b({'|'.join(functions)})\s*\(", fit.model.formula))


def _is_flexible(fit: WeibullFit) -> bool:
    return fit.model.baseline == "spline" or _uses(fit, "time_varying")


def _is_incomplete(fit: WeibullFit) -> bool:
    return any(empty.any() for empty in followups.empty_cells(fit.followup).values())


def hazard_contents(request: Request) -> Contents:
    """Everything that the report says of a hazard. Its ratios and its checks are always there."""
    fit = request.fit.result
    followup, check = fit.followup, fit.check()
    contents = Contents(f"A hazard model of {followup.event_name}", methods=_methods(request))
    contents.people = [followups.flow_table(followup), _baseline(request)]
    if followups.covariates(followup):
        contents.people.append(followups.missing_table(followup))
    contents.results = _ratios(request)
    fitted = "The fitted survival of those at risk, against the Kaplan–Meier estimate"
    contents.checks = [Picture("fit", fitted, fit.plot(prob=request.prob)), *_tests(check)]
    for analysis in request.analyses:
        result, name = analysis.result, analysis.call.name
        if isinstance(result, Standardised):
            contents.methods.append(_standardising(analysis))
            contents.results += _standardised(request, analysis)
        elif isinstance(result, Selection):
            contents.methods.append(_selecting(analysis))
            contents.results += _selection(request, analysis)
        elif isinstance(result, ImputedCovariates) and _is_incomplete(fit):
            caption = "Imputed values beside the measured ones"
            contents.checks.append(Picture("imputed", caption, result.plot()))
        elif isinstance(result, Profile) and name != "hazard_ratios":
            section = contents.checks if name == "process" else contents.results
            section += given_profile(request, analysis)
    contents.assumptions = _assumptions(request, check)
    return contents


def _baseline(request: Request) -> Table:
    """By the column that was asked for, or the one that the regimes set, or else by the event."""
    followup = request.fit.result.followup
    columns, by = followups.at_entry(followup), request.by
    regimes = [own for each in request.of(Standardised) for own in each.call["regimes"].values()]
    set_columns = {name for regime in regimes for name in regime}
    if by is None and len(set_columns) == 1 and set_columns <= {own.name for own in columns}:
        (by,) = set_columns
    if by is None:
        event, name = followup.event[followup.last], followup.event_name
        groups = merged([("No event", ~event), ("Event", event)])
        return baseline_table(f"Characteristics at entry, by the event ({name})", columns, groups)
    column = chosen(columns, by)
    shown = [own for own in columns if own is not column or not own.levels] or [column]
    return baseline_table(f"Characteristics at entry, by {by}", shown, groups_of(column))


def _methods(request: Request) -> list[str]:
    fit, call = request.fit.result, request.fit.call
    followup, model = fit.followup, fit.model
    start = followup.start[followup.first]
    baseline = "a Weibull baseline hazard"
    if _is_flexible(fit):
        baseline += " multiplied by a penalised natural cubic spline in log time"
    priors = call.find("WeibullPH")["priors"]
    incomplete = [name for name, own in followups.empty_cells(followup).items() if own.any()]
    processes = (f"The model of {name} had the terms {own}." for name, own in model.process.items())
    missing = "No covariate values were missing."
    if incomplete:
        missing = sentences(
            f"Missing values of {listed(incomplete)} were sampled with the parameters, from regressions "
            "on the other covariates and on any previous row (normal if continuous, and otherwise "
            "logistic), assuming that they were missing at random given all that was observed.",
            *processes,
        )
    return [
        sentences(
            f"We analysed {people(len(followup.ids))} with {counted(int(followup.event.sum()), 'event')} "
            f"({followup.event_name}) by a Bayesian proportional hazards model with {baseline}.",
            f"The time scale was that of {followup.stop_name}{', with delayed entry' * bool(start.any())}.",
            f"The terms were {model.formula}.",
            "Covariates were updated at the start of each interval." * (not followup.first.all()),
            "Each stratum had a baseline hazard of its own." * _uses(fit, "strata"),
            "The log hazard ratio of each term in time_varying() was a natural spline in log time."
            * _uses(fit, "time_varying"),
            _PAPER_PRIORS if priors == "paper" else sentences(HAZARD_PRIORS, chosen_priors(priors)),
            SPLINE_PRIOR * _is_flexible(fit),
        ),
        sentences(
            missing,
            chains(
                call,
                NUTS + ", with Metropolis–Hastings steps for missing values" * bool(incomplete),
            ),
            "We tested proportional hazards by score tests of a trend in Kaplan–Meier time (Grambsch and "
            "Therneau 1994), and the baseline's shape by observed against expected events.",
        ),
    ]


def _ratios(request: Request) -> list[Item]:
    fit = request.fit.result
    note = sentences(
        "Each is for one unit of its term, or against a factor's reference level, given the other terms.",
        "The columns of a spline or polynomial mean nothing singly: see hazard_ratio_curve()."
        * _uses(fit, "ns", "bs", "poly"),
        "An effect that changes with time is averaged over the events' times."
        * _uses(fit, "time_varying"),
    )
    ratios = fit.hazard_ratios()
    items = profile_items(request, ratios, "hazard_ratios", "Hazard ratios", note)
    if not _is_flexible(fit):
        summary = fit.summary(prob=request.prob).iloc[len(ratios.labels) :]
        rows = [[str(name), estimate(row)] for name, row in summary.iterrows()]
        note = f"{request.legend} The scale is that of someone whose terms are all 0."
        items.append(
            Table("weibull", "The Weibull baseline", frame(["Parameter", "Estimate"], rows), note)
        )
    return items


def _tests(check: HazardCheck) -> list[Item]:
    rows = [
        [
            own.check.capitalize(),
            own.term,
            fixed(own.statistic, 1),
            str(own.df),
            p_value(own.p_value),
        ]
        for own in check.summary().itertuples()
    ]
    table = frame(["Check", "Term", "χ²", "Degrees of freedom", "P"], rows)
    caption = "Each term's effect by period, and observed over expected events by time"
    return [
        Table("tests", "Tests of the hazard's assumptions", table, labels=2),
        Picture("tests", caption, check.plot()),
    ]


def _standardising(analysis: Analysis) -> str:
    result, call = analysis.result, analysis.call
    regimes = [
        f"Under “{name}”, "
        + (
            listed(f"{k} was set to {exact(value)}" for k, value in own.items())
            or "nothing was changed"
        )
        + "."
        for name, own in call["regimes"].items()
    ]
    return sentences(
        analysis.opening,
        f"We standardised survival from time {point(result.start)}, and its restricted mean, over "
        "everyone's covariates at entry, with weights from a Bayesian bootstrap (Rubin 1981; seed "
        f"{exact(call['seed'])}).",
        *regimes,
        f"Differences are from “{result.reference}”." * (len(regimes) > 1),
    )


def _standardised(request: Request, analysis: Analysis) -> list[Item]:
    result, clock = analysis.result, request.fit.result.followup.stop_name
    summary, rows = result.summary(prob=request.prob), []
    names = [name for name in _STANDARDISED if (summary["estimand"] == name).any()]
    times = points(time for time in some_of(result.times) if time > result.start)
    for time, regime in product(times, result.regimes):
        at = summary[summary["time"] == time].iterrows()
        found = {row["estimand"]: row for _, row in at if row["regime"] == regime}
        cells = [estimate(found[k], *_STANDARDISED[k][1:]) if k in found else "" for k in names]
        rows.append([times[time], str(regime), *cells])
    table = frame([clock, "Regime", *(_STANDARDISED[name][0] for name in names)], rows)
    caption = analysis.titled(f"Standardised survival from {clock} {point(result.start)}")
    note = f"{request.legend} Differences are from “{result.reference}”."
    return [
        Table("standardised", caption, table, note, labels=2),
        Picture("standardised", caption, result.plot(prob=request.prob)),
    ]


def _selecting(analysis: Analysis) -> str:
    result, call = analysis.result, analysis.call
    costs = ""
    if "cost" in result.table:
        spent = point(result.table["cost"].sum())
        costs = f" They were chosen with regard to their costs, which came to {spent}."
    budget = f" The budget was {exact(call['budget'])}." * (call["budget"] is not None)
    assumed = listed(f"{name} {how}" for name, how in result.assumptions.items())
    return sentences(
        analysis.opening,
        f"We selected {len(result.table):,} of {counted(len(result.candidates), 'candidate')} to be "
        "measured again, by Bayesian optimal design (Reinikainen and Karvanen 2022; seed "
        f"{exact(call['seed'])}). People were added one at a time, to minimise the posterior mean of the "
        f"determinant of the covariance of the log hazard ratios of {listed(result.errors.labels)} after "
        f"a further follow-up of {exact(call['horizon'])}.{costs}{budget}",
        "The criterion was a weighted geometric mean over several models." * bool(call["also"]),
        f"We assumed that {assumed}." * bool(assumed),
    )


def _selection(request: Request, analysis: Analysis) -> list[Item]:
    """The precision that the subcohort brings. Who is in it is left out."""
    result = analysis.result
    size, precision = len(result.table), result.precision
    random = precision[(precision["design"] == "random") & (precision["size"] == size)].iloc[0]
    rows = [
        [str(term), *(f"{own:#.3g}" for own in (row["mean"], random[f"se_{term}"]))]
        for term, row in result.summary().iterrows()
    ]
    table = frame(["Term", f"{size:,} selected", f"{size:,} at random"], rows)
    note = (
        f"The selection is as informative as a random sample of {result.equivalent:,}. These standard "
        "errors compare designs, and do not forecast the final fit."
    )
    caption = analysis.titled("Expected standard errors of the log hazard ratios")
    return [
        Table("selection", caption, table, note),
        Picture("selection", f"{caption}, by the size of the subcohort", result.plot_precision()),
    ]


def _finding(tests: HazardCheck, check: str) -> str:
    """What the last test of a kind showed. For proportional hazards that is of all terms together."""
    rows = tests.summary().query("check == @check")
    if rows.empty or np.isnan(p := float(rows["p_value"].iloc[-1])):
        return "No test was possible."
    said = f"The test gave P {'= ' * (p >= 0.001)}{p_value(p)}."
    if rejected := rows.loc[rows["rejected"], "term"].tolist():
        return f"{said} The data plainly reject this for: {listed(rejected)}."
    return said


def _assumptions(request: Request, check: HazardCheck) -> list[Assumption]:
    fit, untestable = request.fit.result, "The data cannot test this."
    constant = ", for the terms outside time_varying()" * _uses(fit, "time_varying")
    shape = "is smooth in log time" if _is_flexible(fit) else "is Weibull"
    found = [
        Assumption(f"Hazards are proportional{constant}.", _finding(check, "proportional hazards")),
        Assumption(f"The baseline hazard {shape}.", _finding(check, "baseline shape")),
        Assumption(
            "Each covariate acts as its terms say.",
            "Not tested. A spline, such as ns(x, 3), shows any curve in fit.hazard_ratio_curve(...).",
        ),
        Assumption(
            "Entry and censoring are independent of the event, given the covariates.", untestable
        ),
    ]
    if _is_incomplete(fit):
        found.append(
            Assumption("Covariates are missing at random, given what was observed.", untestable)
        )
    if request.of(Standardised):
        statement = "For a causal reading: the terms hold every confounder, and no mediator."
        found.append(Assumption(statement, untestable))
    return found
