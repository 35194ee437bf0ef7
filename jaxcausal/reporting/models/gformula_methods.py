"""The methods of a g-computation, in words."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxcausal.gformula import DoseResponse, Effects, GFormulaFit
from jaxcausal.learners import GLM, NumPyroLearner
from jaxcausal.reporting.common.calls import Call, Named, read_calls
from jaxcausal.reporting.common.numbers import exact
from jaxcausal.reporting.common.parts import Analysis, Request
from jaxcausal.reporting.common.wording import chains, counted, listed, people, sentences, uncertain
from jaxcausal.reporting.models.cohorts import analysed, is_truncated
from jaxcausal.reporting.models.hazard import HAZARD_PRIORS
from jaxcausal.reporting.models.trees import ensemble, has_slopes, tree_priors
from jaxcausal.survival import WeibullPH
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.histories import FEW_WAVES
from jaxcausal.trees import SoftBART

NATURAL = "natural"
_LISTED_TIMES = 6
_GLM_PRIORS = (
    "Regression coefficients had weakly informative normal priors on standardised predictors, and "
    "residual variances had inverse gamma priors."
)
_LIMITS = (
    "From the fifth wave on, simulated numeric values were kept within the observed range, widened by "
    "its own width at each end."
)
_PLUG_IN = "These estimates are those of the plug-in g-formula, with no doubly robust correction."
_CORRECTION = (
    "The estimates that the tables mark are doubly robust. For those, each draw was a Bayesian-bootstrap "
    "mean of the efficient influence function (Yiu et al. 2023; Díaz et al. 2023), with weights from the "
    "models of treatment and attendance, and from a ridge logistic regression for any censoring. Weights "
    "were capped at √n · ln(n) / 5 for n people, and scaled to a mean of 1."
)


def regime_name(name: str) -> str:
    """What the report calls a regime."""
    return "Natural course" if name == NATURAL else name


def comparisons(request: Request) -> list[Analysis]:
    """The analyses that compare regimes."""
    return [own for own in request.analyses if isinstance(own.result, Effects | DoseResponse)]


def effects_of(analysis: Analysis) -> Effects:
    """The draws of a comparison, by regime."""
    result = analysis.result
    return result.effects if isinstance(result, DoseResponse) else result


def methods(request: Request) -> list[str]:
    """The paragraphs on the data, the models, the sampler and each comparison of regimes."""
    fit, call = request.fit.result, request.fit.call
    refits = [_refit(own) for own in call.chain()]
    return [
        sentences(_design(fit.cohort), *refits),
        sentences(*_models(fit)),
        sentences(_missing(fit.cohort), chains(call, "Markov chain Monte Carlo")),
        *(_comparison(request, analysis) for analysis in comparisons(request)),
    ]


def _times(cohort: Cohort, times: Any) -> str:
    if len(times) <= _LISTED_TIMES:
        return f"{cohort.waves.name} {listed(times)}"
    return f"{cohort.waves.name} {exact(times[0])} to {exact(times[-1])}"


def _design(cohort: Cohort) -> str:
    def named(role: str) -> list[Hashable]:
        return [variable.name for variable in cohort.variables if variable.role == role]

    visits, later = cohort.waves[: cohort.visit_waves], cohort.waves[cohort.visit_waves :]
    outcomes = [str(cohort.outcome.name)] if cohort.outcome else []
    if cohort.event is not None:
        rival = ", with death as a competing event" * (cohort.competing is not None)
        outcomes.append(f"the first event ({cohort.event}){rival}")
    elif cohort.mortal:
        outcomes.append("death" + ", by cause" * (cohort.competing is not None))
    adjusted = [
        f"the {kind} covariate{'s' * (len(names) > 1)} {listed(names)}"
        for kind, names in (("baseline", named("baseline")), ("time-varying", named("covariate")))
        if names
    ]
    entrants = cohort.measured[cohort.origin].sum()
    return sentences(
        "We used Bayesian g-computation (Robins 1986; Josefsson, Karalija and Daniels) to estimate the "
        f"effects of interventions on {listed(named('treatment'))}.",
        f"The outcome{'s were' if outcomes[1:] else ' was'} {listed(outcomes)}.",
        f"We analysed {people(analysed(cohort).sum())}"
        + f" over {counted(len(visits), 'wave')} ({_times(cohort, visits)})" * (not cohort.timeless)
        + (
            f", and followed them without visits to {_times(cohort, later[-1:])}."
            if len(later)
            else "."
        ),
        f"The effects are those in the {people(entrants)} seen at the start of follow-up."
        * bool(entrants < analysed(cohort).sum()),
        f"Follow-up and the regimes started at {_times(cohort, cohort.times[:1])}, and earlier rows "
        "supplied history only." * bool(cohort.origin),
        f"We adjusted for {', and '.join(adjusted)}." if adjusted else "There were no covariates.",
        "People were weighted by their sampling weights." * bool(np.ptp(cohort.weights)),
    )


def _modelled(fit: GFormulaFit) -> list[Hashable]:
    """The names of the learners that fitted something. A model's label starts with its variable's."""
    longest_first = sorted(fit.learners, key=lambda name: -len(str(name)))
    stems = {label.rpartition("[")[0] or label for label in fit.summary().index}
    used = {
        next((name for name in longest_first if f"{stem} ".startswith(f"{name} ")), None)
        for stem in stems
    }
    return [name for name in fit.learners if name in used]


def _learner(learner: Any, *, discrete: bool) -> tuple[str, str]:
    """What a learner is, and a sentence on its priors."""
    formula = getattr(learner, "formula", None)
    terms = f" on {formula}" if formula else ""
    if isinstance(learner, SoftBART):
        return ensemble(learner), tree_priors(learner, lagged=True) + (
            " The slopes of treatments and of their predictors were not shrunk with the others."
            * has_slopes(learner)
        )
    if isinstance(learner, GLM):
        link = "logistic" if learner.link == "logit" else "probit"
        pooled = ", pooled over the waves" * bool(learner.pooled)
        return f"{link if discrete else 'linear'} regression{terms}{pooled}", _GLM_PRIORS
    if isinstance(learner, WeibullPH):
        return f"Weibull proportional hazards{terms}", HAZARD_PRIORS
    if isinstance(learner, NumPyroLearner):
        return f"our own NumPyro model{terms} [describe it and its priors]", ""
    return f"our own sampler{terms} [describe it and its priors]", ""


def _history(fit: GFormulaFit) -> str:
    """What the models were conditioned on."""
    if fit.history == "whole":
        return "Each time-varying variable had a model at each wave, given all that preceded it."
    return (
        "Each variable had one model for all waves after its first. It was given the time, the baseline "
        "covariates, and a summary of each variable's past: its latest value and the "
        f"{counted(fit.lags or 0, 'value')} before, its first value, its running mean, two exponentially "
        "weighted means and the time since it last changed, and for a treatment the amount so far."
    )


def _models(fit: GFormulaFit) -> list[str]:
    cohort, responses, priors = fit.cohort, defaultdict(list), []
    built_in = {
        "survival": "death" if cohort.event is None else f"the event ({cohort.event})",
        "competing": "the competing death",
        "outcome_seen": "whether the outcome was measured",
    }
    shaped, numeric = [], [v.name for v in cohort.variables if not v.levels]
    for name in (modelled := _modelled(fit)):
        model, prior = _learner(fit.learners[name], discrete=name not in numeric)
        responses[model].append(built_in.get(str(name), name))
        priors.append(prior)
        if getattr(fit.learners[name], "learns_shapes", False):
            shaped += [v.name for v in cohort.variables if v.name == name and v.shape]
    has_formulas = any(getattr(fit.learners[name], "formula", None) for name in modelled)
    imputed = [v.name for v in cohort.variables if v.role == "baseline" and v.name in modelled]
    order = ["survival"] * cohort.mortal
    order += [str(v.name) for v in cohort.variables if v.role != "baseline"]
    return [
        f"Within a wave, the order was {listed(order)}.",
        _history(fit),
        *(
            f"It was known that {name} was {rule}, and its model was of the other rows."
            for name, rules in cohort.rules.items()
            for rule in rules
        ),
        f"The baseline values of {listed(imputed)} had a model only to impute them."
        * bool(imputed),
        "A model whose terms are listed used only those." * has_formulas,
        *(f"We modelled {listed(names)} by {model}." for model, names in responses.items()),
        f"For {listed(shaped)}, the shape of the distribution (any bounds, steps, point masses, skew "
        "and changing spread) was modelled too." * bool(shaped),
        *dict.fromkeys(priors),
    ]


def _missing(cohort: Cohort) -> str:
    censored = " Censoring was assumed to depend only on the history." * bool(
        cohort.accounting()["censored"].any()
    )
    if gaps := int(cohort.gaps.sum()):
        return (
            f"We imputed {counted(gaps, 'missing value')} within the same Markov chains as the models, "
            f"assuming that they were missing at random given all that was observed.{censored}"
        )
    if is_truncated(cohort):
        return (
            "Each person's history was used up to its first missing value or missed visit, assuming "
            f"that dropout was at random given the history.{censored}"
        )
    return f"No values were missing.{censored}"


def _refit(call: Call) -> str:
    """What a call that fits again did to the data."""
    if call.name == "trim" and call["above"] is None:
        within = call["within"]
        kept = listed(within, "to") if within else "the range that both treatments shared"
        return (
            f"We refitted the models (seed {exact(call['seed'])}) without the people whose propensity score "
            f"at the first wave of treatment was outside {kept}."
        )
    if call.name == "trim":
        start = "" if call["start"] is None else f" from time {exact(call['start'])} on"
        return (
            f"We refitted the models (seed {exact(call['seed'])}) without the people whose "
            f"{call['treatment'] or 'treatment'} was above {exact(call['above'])}{start} and whose "
            "propensity score was outside the range of the others'."
        )
    if call.name == "impute_forward":
        return (
            f"We drew {call['covariate']} from its last model at the waves where it was no longer "
            f"measured, refitted the models to each of {counted(call['imputations'], 'imputation')} "
            f"with one chain (seed {exact(call['seed'])}), and pooled the draws."
        )
    return ""


def _plan(value: Any) -> str:
    """One value, or a value for each wave."""

    def shown(own: Any) -> str:
        return "its natural value" if own is None else exact(own)

    if isinstance(value, Named):
        return "a value for each wave [give the plan]"
    if isinstance(value, dict):
        steps = listed(f"{shown(own)} at time {exact(time)}" for time, own in value.items())
        return f"{steps} (and was otherwise natural)"
    return f"{listed(map(shown, value))} in turn" if isinstance(value, tuple) else exact(value)


def _strategy(regime: Call, name: Hashable) -> str:
    """A grace period, or staying on treatment."""
    steps = [f"nobody who was taking {name} could stop"]
    if regime.name == "GracePeriod":
        when, value = regime["when"], regime["value"]
        trigger = "the regime's first wave" if when is None else f"the first wave at which {when}"
        start = (
            f"{name} was started{f' (at {exact(value)})' * (value is not None)} "
            f"{counted(regime['waves'], 'wave')} after {trigger}, in anyone who had had none since"
        )
        withheld = when is not None and regime["before"] == "withheld"
        steps = [start, *["it was withheld until that condition was met"] * withheld]
        steps += ["nobody who had started could stop"] * regime["stay"]
    excused = f" (but people were left to their natural course for good once {regime['unless']})"
    return "; ".join(steps) + excused * (regime["unless"] is not None)


def _action(regime: Call, name: Hashable) -> str:
    """What a regime does to a treatment."""
    bounds = [
        f"{side} {exact(regime[side])}" for side in ("above", "below") if side in regime.arguments
    ]
    where = f" wherever its natural value was {listed(bounds)}" * bool(bounds)
    match regime.name, regime["amount"]:
        case "Set", _:
            return f"{name} was set to {_plan(regime['value'])}"
        case (("StayOn" | "GracePeriod"), _):
            return _strategy(regime, name)
        case "Threshold", _:
            moves = [
                f"{verb} to {exact(regime[limit])} wherever its natural value was {side}"
                for limit, verb, side in (
                    ("upper", "lowered", "higher"),
                    ("lower", "raised", "lower"),
                )
                if limit in regime.arguments
            ]
            return f"{name} was {listed(moves)}"
        case "Shift", Call() | Named() as amount:
            each = "person" if regime["per"] == "person" else "posterior draw"
            return (
                f"an amount drawn from {uncertain(amount)} for each {each} and wave was added to "
                f"{name}{where}"
            )
        case "Shift", amount:
            verb = "lowered" if amount < 0 else "raised"
            return f"{name} was {verb} by {exact(abs(amount))}{where}"
        case "Scale", _:
            return f"{name} was multiplied by {exact(regime['factor'])}{where}"
        case "OddsShift", _:
            return f"each person's odds of {name} were multiplied by {exact(regime['ratio'])}"
    return f"{name} was set by a rule of our own [describe it]"


def regime_in_words(regime: Call | Named | dict, cohort: Cohort) -> str:
    """A regime, or a dict of them by treatment: what is done, and when."""
    clock, parts = cohort.waves.name, []
    by_treatment = regime if isinstance(regime, dict) else {cohort.treatments[0].name: regime}
    for name, given in by_treatment.items():
        own = given if isinstance(given, Call) else Call(given.name, {})
        ends = [
            f"{word} {clock} {exact(own[end])}"
            for word, end in (("from", "start"), ("up to and including", "stop"))
            if end in own.arguments
        ]
        timed = own.name in ("StayOn", "GracePeriod") or isinstance(own["value"], dict)
        when = " ".join(ends) or "at every wave that has it" * (not timed)
        parts.append(_action(own, name) + f", {when}" * bool(when))
    return "; and ".join(parts) or "nothing was changed"


def _estimands(effects: Effects, call: Call) -> list[str]:
    outline, found = effects.outline, []
    alive = "alive" if outline.event is None else "alive and free of the event"
    if outline.outcome is not None:
        among = f" among those {alive} under each regime" * outline.mortal
        found.append(f"the difference in mean {outline.outcome.name}{among}")
    if "risk" in effects.draws:
        total = " (a total effect, with the competing death not eliminated)"
        competes = "competing_risk" in effects.draws and effects.competing == "kept"
        found.append("the difference and ratio of risks" + total * competes)
    if outline.mortal:
        found.append(
            f"the differences in the probability of being {alive}, and in the restricted mean time {alive}"
        )
    said = [f"At each time point we estimated {'; and '.join(found)}."]
    if effects.competing == "removed":
        said.append(
            "These are direct effects: we simulated as if nobody could have the competing event."
        )
    if strata := call["strata"]:
        said.append(
            "We also estimated the effect among those who would survive under both regimes (the survivor "
            "average intervention effect). For that we assumed that their mean exceeds that of those who "
            f"survive under one regime only by {uncertain(strata['gap'])}, and a monotonicity of "
            f"{uncertain(strata['monotonicity'])} (0 for independent survival, and 1 if the safer regime "
            "kills nobody whom the other spares)."
        )
    return said


def _regimes(analysis: Analysis) -> dict[str, Any]:
    """The regimes to describe. Of a grid, those are its two ends and any reference of another kind."""
    result, call = analysis.result, analysis.call
    if not isinstance(result, DoseResponse):
        return call["regimes"]
    names = result.effects.regimes[1:]
    ends = {names[k]: read_calls(result.regimes[k]) for k in (0, len(result.doses) - 1)}
    return ends | dict.fromkeys(names[len(result.doses) :], call["reference"])


def _comparison(request: Request, analysis: Analysis) -> str:
    effects, call, cohort = effects_of(analysis), analysis.call, request.fit.result.cohort
    refits = request.calls_after_fit(analysis)
    reference = "the natural course" if effects.reference == NATURAL else f"“{effects.reference}”"
    regimes = [
        f"Under “{name}”, {regime_in_words(regime, cohort)}."
        for name, regime in _regimes(analysis).items()
    ]
    if isinstance(curve := analysis.result, DoseResponse):
        grid = f"The regimes differed in {curve.label}, which was {listed(curve.doses, 'or')}."
        regimes.insert(0, f"{grid} Intervals are pointwise.")
    source = (
        "the cohort at the start of follow-up"
        if call["population"] is None
        else "another population"
    )
    by = "a grouping of baseline values" if isinstance(call["by"], Named) else call["by"]
    shift = call["dropout_shift"]
    return sentences(
        analysis.opening,
        *map(_refit, refits),
        f"We compared each regime with {reference}.",
        *regimes,
        f"For each posterior draw we simulated {effects.people:,} people under every regime (seed "
        f"{exact(call['seed'])}), starting from {source}, weighted by a Bayesian bootstrap (Rubin 1981).",
        _LIMITS * any(not own.levels and max(own.waves) >= FEW_WAVES for own in cohort.variables),
        *_estimands(effects, call),
        _CORRECTION if any(rows.any() for rows in effects.corrected.values()) else _PLUG_IN,
        f"Effects were also estimated by {by}." * (by is not None),
        "To allow for dropout that is not at random, we added "
        f"{uncertain(shift)} to each outcome that would have been missing." * (shift is not None),
    )
