"""The report of a g-computation: its parts in order, its checks and its assumptions."""

import pandas as pd

from jaxcausal.gformula import (
    Check,
    CrossCheck,
    DoseResponse,
    Effects,
    Estimates,
    Imputed,
    ModelCoefficients,
)
from jaxcausal.reporting.common.numbers import estimate, exact, fixed, percent, places_of
from jaxcausal.reporting.common.parts import (
    Analysis,
    Assumption,
    Contents,
    Item,
    Picture,
    Request,
    Table,
    frame,
)
from jaxcausal.reporting.common.wording import listed, not_run, sentences
from jaxcausal.reporting.models import cohorts
from jaxcausal.reporting.models.gformula_methods import (
    comparisons,
    effects_of,
    methods,
    regime_name,
)
from jaxcausal.reporting.models.gformula_results import (
    dose_items,
    effect_items,
    estimands,
    subject_of,
)
from jaxcausal.reporting.models.gformula_robustness import (
    confounding_finding,
    cross_check_items,
    e_value_items,
)

_PANELS = 12
_FIGURES = {
    "positivity": "How far each regime strays from the data",
    "tipping_point": "The effects, less the most bias that an unmeasured confounder could give",
}
_SUPPORT = {
    "intervened": "Treatment changed",
    "outside": "Given a value that nobody had",
    "unusual": "Given a value very rare for the history",
}


def gformula_contents(request: Request) -> Contents:
    """Everything that the report says of a g-computation."""
    cohort = request.fit.result.cohort
    treatments = listed(treatment.name for treatment in cohort.treatments)
    contents = Contents(f"G-computation of interventions on {treatments}", methods=methods(request))
    contents.people = [
        cohorts.flow_table(cohort),
        cohorts.status_table(request),
        cohorts.cohort_baseline(request),
        cohorts.missing_table(cohort),
    ]
    effects_first = sorted(request.analyses, key=lambda own: own not in comparisons(request))
    for analysis in effects_first:
        result, name = analysis.result, analysis.call.name
        if isinstance(result, Effects | DoseResponse):
            items = effect_items if isinstance(result, Effects) else dose_items
            contents.results += items(request, analysis)
            contents.checks += _positivity(request, analysis)
            contents.checks += e_value_items(request, analysis) if items is effect_items else []
        elif isinstance(result, CrossCheck):
            caption = _titled(request, analysis, "The effects by three estimators")
            contents.checks += cross_check_items(request, analysis, caption)
        elif isinstance(result, ModelCoefficients):
            contents.checks.append(_coefficients(request, analysis))
        elif name == "check":
            contents.checks += _natural_course(request, analysis)
        elif isinstance(result, Imputed):
            contents.checks += _imputed(request, analysis)
        elif name in _FIGURES:
            caption = _titled(request, analysis, _FIGURES[name])
            contents.checks.append(Picture(name, caption, result.plot(prob=request.prob)))
        else:
            contents.results += _estimates(request, analysis)
    contents.assumptions = _assumptions(request)
    return contents


def _is_of_a_refit(request: Request, analysis: Analysis) -> bool:
    return any(
        call.name in ("trim", "impute_forward") for call in request.calls_after_fit(analysis)
    )


def _titled(request: Request, analysis: Analysis, caption: str) -> str:
    """A caption that says so if the result is of a fit that was made again from the report's."""
    return analysis.titled(caption + ", after refitting" * _is_of_a_refit(request, analysis))


def _largest_shares(effects: Effects) -> pd.DataFrame:
    """For each regime and treatment, the largest share over the waves of each measure of support."""
    summary = effects.positivity().summary()
    shares = summary[summary["measure"].isin(list(_SUPPORT))]
    return shares.groupby(["regime", "treatment", "measure"], sort=False)["mean"].max().unstack()


def _positivity(request: Request, analysis: Analysis) -> list[Item]:
    if len(effects_of(analysis).regimes) < 2:
        return []
    shares = _largest_shares(effects_of(analysis)).reindex(columns=list(_SUPPORT))
    rows = [
        [*map(str, labels), *("" if pd.isna(share) else percent(share) for share in own)]
        for labels, own in shares.iterrows()
    ]
    note = (
        "Values are the largest share of survivors at any wave, as a posterior mean. Very rare is under "
        "1 in 1,000."
    )
    caption = _titled(request, analysis, _FIGURES["positivity"])
    return [
        Table(
            "positivity", caption, frame(["Regime", "Treatment", *_SUPPORT.values()], rows), note, 2
        )
    ]


def _inside(summary: pd.DataFrame) -> pd.Series:
    return summary["observed"].between(summary["lower"], summary["upper"])


def _compared(check: Estimates, prob: float) -> pd.DataFrame:
    """The rows of a check that could disagree with the data."""
    summary = check.summary(prob=prob)
    return summary[summary["sd"] > 0].dropna(subset="observed")


def _natural_course(request: Request, analysis: Analysis) -> list[Item]:
    """For each variable, how often the simulation holds the data and where it is furthest; and figures."""
    from jaxcausal.reporting.common.figures import over_time

    summary, clock = (
        _compared(analysis.result, request.prob),
        str(analysis.result.outline.waves.name),
    )
    rows, drawn = [], []
    for name, own in summary.groupby("variable", sort=False):
        worst = own.loc[((own["mean"] - own["observed"]).abs() / own["sd"]).idxmax()]
        furthest = exact(worst["time"]), fixed(worst["observed"], places_of(worst)), estimate(worst)
        rows.append([str(name), f"{_inside(own).sum()} of {len(own)}", *furthest])
        drawn.append((str(name), own.assign(series="Simulated"), None))
    columns = ["Variable", "Time points within the interval", f"Furthest at {clock}", "Observed"]
    caption = _titled(request, analysis, "The simulated natural course against the data")
    note = sentences(
        f"Simulated values are posterior means ({request.interval}s) among those who would attend. Text "
        "counts as its levels' positions. Observed survival and risks are Kaplan–Meier and Aalen–Johansen "
        "estimates.",
        cohorts.imputed_among_attenders(request.fit.result.cohort)
        * (not _is_of_a_refit(request, analysis)),
    )
    legend = f"{caption}: means and probabilities, with {request.interval}s"
    return [
        Table("natural course", caption, frame([*columns, "Simulated"], rows), note),
        *(
            Picture(
                "natural course", legend, over_time(drawn[k : k + _PANELS], ["Simulated"], clock)
            )
            for k in range(0, len(drawn), _PANELS)
        ),
    ]


def _imputed(request: Request, analysis: Analysis) -> list[Item]:
    """The distributions of the imputed values. Their summary has a row for each, and is left out."""
    if analysis.result.acceptance().empty:
        return []
    caption = _titled(request, analysis, "Imputed values beside the observed ones")
    return [Picture("imputed", caption, analysis.result.plot())]


def _coefficients(request: Request, analysis: Analysis) -> Table:
    rows = [
        [row["model"], row["term"], row["scale"], estimate(row, null=0)]
        for _, row in analysis.result.summary(prob=request.prob).iterrows()
    ]
    caption = _titled(request, analysis, "Coefficients of the regressions")
    note = f"{request.legend} They are associations given the history, and not effects of a regime."
    return Table(
        "coefficients", caption, frame(["Model", "Term", "Scale", "Estimate"], rows), note, 3
    )


def _estimates(request: Request, analysis: Analysis) -> list[Item]:
    """A sensitivity analysis, or contrasts between groups, with a row for each estimate."""
    result, name = analysis.result, analysis.call.name
    summary, shown = result.summary(prob=request.prob), estimands(result.outline)
    if name == "saie_grid":
        summary["estimand"] = "saie"
    if between := name == "between_groups":
        contrasts = [estimand for estimand, own in shown.items() if own.null == 0]
        summary = summary[summary["estimand"].isin(contrasts) & (summary["sd"] > 0)]
        summary = summary[summary["time"] == summary.groupby("estimand")["time"].transform("max")]
    labels = [own for own in result.labels if own != "estimand" or between]
    rows = []
    for _, row in summary.iterrows():
        own = shown.get(row.get("estimand"))
        words = {"regime": regime_name(row.get("regime")), "estimand": _subject(result, row)}
        cell = estimate(row, *own[2:]) if own else estimate(row)
        rows.append([*(exact(words.get(label, row[label])) for label in labels), cell])
    captions = {
        "saie_grid": "The effect in always-survivors at the last wave, under other assumptions",
        "between_groups": "Differences between the groups' effects",
        "side_by_side": "The effect under each analysis",
    }
    caption = _titled(request, analysis, captions.get(name, name.replace("_", " ").capitalize()))
    titles = [result.outline.waves.name if own == "time" else own.capitalize() for own in labels]
    value = "Difference" if between or summary.empty else _subject(result, summary.iloc[0])
    table = Table(name, caption, frame([*titles, value], rows), request.legend, len(labels))
    return [table] if between else [table, Picture(name, caption, result.plot(prob=request.prob))]


def _subject(result: Estimates, row: pd.Series) -> str:
    return subject_of(result.outline, row.get("estimand", "Estimate"))


def _assumptions(request: Request) -> list[Assumption]:
    cohort, effects = request.fit.result.cohort, comparisons(request)
    found = [
        Assumption(
            "No unmeasured confounding: at each wave, treatment is independent of the future given the "
            "recorded history.",
            confounding_finding(request),
        ),
        Assumption(
            "Consistency: a value of the treatment has the same effect however it comes about.",
            "The data cannot test this.",
        ),
        Assumption("Positivity: the regimes stay where there are data.", _support_finding(effects)),
        Assumption("The models are right.", _fit_finding(request)),
    ]
    if request.fit.result.history == "summary":
        statement = "The past acts only through its summaries."
        found.append(Assumption(statement, "Not checked here. Fit with a larger lags= as well."))
    if cohort.gaps.any() or cohorts.is_truncated(cohort):
        shifted = [own for own in effects if own.call["dropout_shift"] is not None]
        probe = not_run("fit.compare(..., dropout_shift=)") * (
            cohort.outcome is not None and not cohort.outcome.levels
        )
        if shifted:
            where = listed(own.label for own in shifted) or "the effects"
            probe = f"The missing outcomes were shifted in {where}."
        statement = "Values are missing at random, given what was observed."
        found.append(Assumption(statement, sentences("The data cannot test this.", probe)))
    if cohort.accounting()["censored"].any():
        statement = "Censoring depends only on the recorded history."
        found.append(Assumption(statement, "The data cannot test this."))
    if any(effects_of(own).competing == "removed" for own in effects):
        statement = "For direct effects: the history holds every common cause of the two events."
        found.append(Assumption(statement, "The data cannot test this."))
    if any("saie" in effects_of(own).draws for own in effects):
        varied = any(own.call.name == "saie_grid" for own in request.analyses)
        probe = "The results vary both." if varied else not_run("effects.saie_grid(...)")
        statement = "The gap and the monotonicity of the always-survivors are as stated."
        found.append(Assumption(statement, f"The data cannot test this. {probe}"))
    return found


def _support_finding(effects: list[Analysis]) -> str:
    shares = [_largest_shares(own) for own in map(effects_of, effects) if len(own.regimes) > 1]
    if not shares:
        return not_run("fit.compare(...)")
    worst = pd.concat(shares).max()
    rare = ""
    if "unusual" in worst:
        rare = f", and {percent(worst['unusual'])} one that is very rare for their history"
    return f"At worst, a regime gave {percent(worst['outside'])} of people a value that nobody had{rare}."


def _fit_finding(request: Request) -> str:
    checks = [own for own in request.of(Check) if not _is_of_a_refit(request, own)]
    if not checks:
        return f"Not checked here. {not_run('fit.check(...)')}"
    check = checks[0].result
    means, shapes = (_compared(own, request.prob) for own in (check, check.distributions))
    return sentences(
        f"Under the natural course, the {request.interval}s hold {_inside(means).sum():,} of "
        f"{len(means):,} observed means and probabilities"
        + f", and {_inside(shapes).sum():,} of {len(shapes):,} quantiles and shares"
        * bool(len(shapes))
        + ". These are the data that were fitted, so agreement is needed but is no proof.",
        cohorts.imputed_among_attenders(request.fit.result.cohort),
    )
