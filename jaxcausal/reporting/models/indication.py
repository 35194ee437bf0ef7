"""The report of a model of treatment by indication."""

import numpy as np

from jaxcausal.indication import IndicationFit, Matching, WindowEffects
from jaxcausal.reporting.common import followups
from jaxcausal.reporting.common.baseline import Groups, baseline_table, chosen, groups_of, merged
from jaxcausal.reporting.common.numbers import estimate, exact, fixed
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
from jaxcausal.reporting.common.profiles import given_profile
from jaxcausal.reporting.common.wording import (
    chains,
    chosen_priors,
    listed,
    not_run,
    people,
    sentences,
)
from jaxcausal.reporting.models.hazard import HAZARD_PRIORS, NUTS, SPLINE_PRIOR
from jaxcausal.tables.followup.followup import FollowUp, read_event

_ESTIMANDS = {
    "survival_treated": ("Survival of the treated, %", 100, None),
    "survival_control": ("Survival of controls, %", 100, None),
    "effect": ("Difference, % points", 100, 0),
    "interval_effect": ("Difference since the window before", 100, 0),
    "true_controls": ("Number of controls", 1, None),
}
_ROUNDING = 1e-9


def indication_contents(request: Request) -> Contents:
    """Everything that the report says of treatment by indication."""
    fit, treated = request.fit.result, request.fit.call.find("fit")["treated"]
    followup, arms = fit.followup, _arms(request)
    contents = Contents(f"The effect of {treated} on survival", methods=_methods(request, arms))
    columns = [own for own in followups.at_entry(followup) if own.name != treated]
    columns = columns or followups.at_entry(followup)
    by = "treatment" if request.by is None else request.by
    groups = merged(arms) if request.by is None else groups_of(chosen(columns, by))
    contents.people = [
        followups.flow_table(followup, *arms),
        baseline_table(f"Characteristics at entry, by {by}", columns, groups),
        followups.missing_table(followup),
    ]
    fitted = "The observed times to treatment, against the fitted ones"
    contents.checks = [Picture("fit", fitted, fit.plot(prob=request.prob))]
    for analysis in request.analyses:
        if isinstance(analysis.result, WindowEffects):
            contents.methods.append(_comparison(analysis))
            contents.results += _effects(request, analysis)
        elif isinstance(analysis.result, Matching):
            contents.methods.append(_matching(analysis, followup))
            contents.checks += _balance(analysis)
        elif analysis.call.name == "prior_sensitivity":
            paragraph, items = _sensitivity(request, analysis)
            contents.methods.append(paragraph)
            contents.results += items
        else:
            contents.results += given_profile(request, analysis)
    contents.results.append(_parameters(request))
    contents.assumptions = _assumptions(request)
    return contents


def _arms(request: Request) -> Groups:
    """Who was treated in a period that began within the window, who later, and who never."""
    followup, model = request.fit.result.followup, request.fit.result.model
    on = read_event(followup.table[request.fit.call.find("fit")["treated"]], followup.locate)
    since = followup.start - followup.start[followup.first][followup.person]
    when = np.minimum.reduceat(np.where(on, since, np.inf), np.flatnonzero(followup.first))
    early = np.floor(when / model.step + _ROUNDING) < model.window / model.step - _ROUNDING
    never = np.isinf(when)
    return [
        ("Treated within the window", early),
        ("Treated later", ~early & ~never),
        ("Never treated", never),
    ]


def _trend(fit: IndicationFit) -> str:
    """A trend has no bends if the treatments are at few times, or if version 0.1.0 fitted it."""
    if not fit.model.trend:
        return "had no other trend in time"
    if "bend 1" in fit.summary().index:
        return "followed a spline in the time since entry"
    return "had terms for the first period, the time since entry and its logarithm"


def _death(fit: IndicationFit) -> tuple[str, str]:
    """The model of death, and its priors."""
    model = fit.model
    if model.outcome != "joint":
        return "Survival was not in the model, so it did not inform the times of indication.", ""
    flexible = "departure_size" in fit.summary().index
    hazard = sentences(
        f"The hazard of death was Weibull{', times a penalised spline in log time,' * flexible} and "
        f"proportional in {model.hazard or model.formula}, with one hazard ratio from indication on and "
        "another for treatment.",
        "The first of those could fade, or grow, with the time since indication." * model.spell,
        f"The hazard ratios of {model.after} could change at indication." * bool(model.after),
    )
    priors = sentences(
        HAZARD_PRIORS,
        SPLINE_PRIOR * flexible,
        "The log hazard ratios of indication and of treatment had normal priors with mean 0 and standard "
        "deviation 1.5.",
        "The size of the fading had a standard normal prior on the log scale, and its time a log-normal "
        "one around a quarter of the horizon." * model.spell,
        "Each change at indication had a normal prior with mean 0 and standard deviation 0.5 per standard "
        "deviation of its term." * bool(model.after),
    )
    return hazard, priors


def _methods(request: Request, arms: Groups) -> list[str]:
    fit, call = request.fit.result, request.fit.call
    model, (death, death_priors) = fit.model, _death(fit)
    assignment = "a constant" if model.assignment == "1" else f"logistic in {model.assignment}"
    how = (
        "summed out by quadrature" if model.method == "exact" else "approximated by a Kalman filter"
    )
    sampler = NUTS + (
        " on a surrogate likelihood, with each move accepted or rejected by the model's own"
        * (fit.sampler == "surrogate")
    )
    return [
        sentences(
            f"We analysed {people(len(fit.followup.ids))}, of whom {arms[0][1].sum():,} started treatment "
            f"({call.find('fit')['treated']}) within a window of {exact(model.window)} from entry.",
            "The untreated have no start date, so we inferred who among them had an indication for "
            "treatment, and when (Mozer and Glickman).",
            f"In each period of length {exact(model.step)}, the probability of a first indication was a "
            f"probit in {model.formula} and in a latent first-order autoregressive process, and "
            f"{_trend(fit)}.",
            f"The probability of treatment once indicated was {assignment}.",
            death,
        ),
        sentences(
            "The coefficients of indication and of treatment had normal priors on standardised terms, and "
            "the autocorrelation had a uniform prior from 0 to 0.98.",
            death_priors,
            chosen_priors(call.find("Indication")["priors"]),
            f"The latent process was {how}.",
            chains(call, sampler),
        ),
    ]


def _sensitivity(request: Request, analysis: Analysis) -> tuple[str, list[Item]]:
    """The methods, the table and the figure of the effect under other priors."""
    profile, call = analysis.result, analysis.call
    window = exact(call["window"] or request.fit.result.model.window)
    methods = (
        f"We reweighted the draws (seed {exact(call['seed'])}) to other priors for the probability of "
        f"treatment once indicated, with medians of {listed(profile.labels)} and a standard deviation of "
        f"{exact(call['spread'])} in the log odds."
    )
    summary = profile.summary(prob=request.prob)
    rows = [[exact(chance), estimate(row, 100, 0)] for chance, row in summary.iterrows()]
    table = frame([profile.labels.name, _ESTIMANDS["effect"][0]], rows)
    caption = f"{profile.title} under other priors, for the window of {window}"
    figure = Picture(call.name, caption, profile.plot(prob=request.prob))
    return methods, [Table(call.name, caption, table, request.legend), figure]


def _terms(on: object) -> str:
    return listed(on) if isinstance(on, tuple) else str(on)


def _comparison(analysis: Analysis) -> str:
    result, call = analysis.result, analysis.call
    windows = f"window{'s' * (len(result.windows) > 1)} of {listed(result.windows)}"
    bootstrap = f"a Bayesian bootstrap (Rubin 1981; seed {exact(call['seed'])})"
    if call.name == "risk_set_match":
        return sentences(
            analysis.opening,
            "As a comparator, we matched each treated person to the nearest person not yet treated, by "
            f"the Mahalanobis distance in {_terms(call['on'])}. We compared Kaplan–Meier survival at "
            f"{exact(result.horizon)} after treatment, for {windows}, with intervals from {bootstrap}. "
            "That is the effect on the treated of treating at once rather than waiting.",
        )
    return sentences(
        analysis.opening,
        "For each posterior draw we drew the untreated's times of indication, and took as controls those "
        f"indicated within {windows}. We compared the Kaplan–Meier survival of the treated and the "
        f"controls at {exact(result.horizon)} after indication. Both were weighted by the inverse "
        f"probability of their treatment, to stand for all who were indicated, and by {bootstrap}.",
    )


def _effects(request: Request, analysis: Analysis) -> list[Item]:
    result = analysis.result
    summary = result.summary(prob=request.prob).set_index(["estimand", "window"])
    several = len(result.windows) > 1
    names = [k for k in _ESTIMANDS if k in result.draws and (several or k != "interval_effect")]
    rows = [
        [
            exact(window),
            *(estimate(summary.loc[name, window], *_ESTIMANDS[name][1:]) for name in names),
        ]
        for window in result.windows
    ]
    start = (
        "treatment, by risk-set matching"
        if analysis.call.name == "risk_set_match"
        else "indication"
    )
    caption = analysis.titled(f"Survival at {exact(result.horizon)} after {start}")
    empty = int(result.empty.to_numpy().max())
    note = sentences(
        request.legend,
        "Each row is of all who start within its window, except for the difference since the window "
        "before." * several,
        f"Up to {empty:,} draws are left out of an estimate, because an arm was empty."
        * bool(empty),
    )
    table = frame(["Window", *(_ESTIMANDS[name][0] for name in names)], rows)
    figures = [Picture("effects", caption, result.plot(prob=request.prob))] if several else []
    return [Table("effects", caption, table, note), *figures]


def _matching(analysis: Analysis, fitted: FollowUp) -> str:
    pairs, matched, call = analysis.result.pairs, analysis.result.followup, analysis.call
    alone = matched.thinned and fitted.ids.isin(matched.ids).all()
    held = (
        "only the matched, which can bias the effect"
        if alone
        else "everyone, whether matched or not"
    )
    return (
        f"We matched each of {len(pairs):,} treated people to the nearest who was never treated, by the "
        f"Mahalanobis distance in {_terms(call['on'])} at entry, with replacement (seed "
        f"{exact(call['seed'])}). That kept {pairs['control'].nunique():,} of the untreated. "
        f"The model's likelihood held {held}."
    )


def _balance(analysis: Analysis) -> list[Item]:
    """The balance of the terms. The pairs are left out."""
    rows = [
        [str(term), fixed(row["before"], 2), fixed(row["after"], 2)]
        for term, row in analysis.result.summary().iterrows()
    ]
    caption = "Standardised differences between the treated and the untreated"
    return [
        Table("balance", caption, frame(["Term", "Before matching", "After matching"], rows)),
        Picture("balance", caption, analysis.result.plot()),
    ]


def _parameters(request: Request) -> Table:
    summary = request.fit.result.summary(prob=request.prob)
    rows = [[str(name), estimate(row, null=0)] for name, row in summary.iterrows()]
    note = sentences(
        request.legend,
        "Plain terms are of the probit of indication, rho is the autocorrelation, and assignment[...] is "
        "the log-odds of treatment.",
        "hazard[...], kappa (indication) and tau (treatment) are log hazard ratios."
        * ("tau" in summary.index),
        "after[...] is a change in one at indication." * bool(request.fit.result.model.after),
        "The indication's hazard ratio starts at exp(spell) times its final value."
        * ("spell" in summary.index),
    )
    return Table(
        "parameters", "The model's parameters", frame(["Parameter", "Estimate"], rows), note
    )


def _assumptions(request: Request) -> list[Assumption]:
    model, untestable = request.fit.result.model, "The data cannot test this."
    varied = any(own.call.name == "prior_sensitivity" for own in request.analyses)
    terms = "is by chance" if model.assignment == "1" else f"depends only on {model.assignment}"
    found = [
        Assumption(
            f"No unmeasured confounding: among the indicated, treatment {terms}.", untestable
        ),
        Assumption(
            "The rate of indication follows its model.",
            "The observed and fitted times to treatment are set side by side below."
            + " A falling rate would show as false harm: fit with trend=True as well."
            * (not model.trend),
        ),
        Assumption(
            "The data tell those never indicated from those indicated and not treated.",
            "The fit warns if the prior decides that. "
            + ("The results vary that prior." if varied else not_run("fit.prior_sensitivity(...)")),
        ),
        Assumption("Censoring is independent of death, within each arm.", untestable),
    ]
    if model.outcome != "joint":
        statement = "Being indicated says nothing about the risk of death."
        found.append(Assumption(statement, 'Not checked here. Fit with outcome="joint" as well.'))
    return found
