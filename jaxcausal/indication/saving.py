"""How a file holds a model of treatment by indication, its effects, and a matching."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxcausal.indication.inference.design import (
    IndicationDesign,
    Labels,
    TermColumns,
    arrange,
    make_clock,
)
from jaxcausal.indication.inference.joint import IndicationData, LinearPrior, RhoPrior
from jaxcausal.indication.inference.posterior import IndicationPosterior
from jaxcausal.indication.matching import Matching
from jaxcausal.indication.model.lanes import pack
from jaxcausal.indication.model.matched import MatchedFollowUp
from jaxcausal.indication.model.parameters import Linear, Outcome, Parameters, Spell
from jaxcausal.indication.model.timeline import Timeline, periods_before
from jaxcausal.indication.results.effects import WindowEffects
from jaxcausal.indication.results.fit import IndicationFit
from jaxcausal.indication.specification import Indication
from jaxcausal.results.codec import (
    read_key,
    read_mapping,
    read_table,
    read_value,
    write_key,
    write_mapping,
    write_table,
    write_value,
)
from jaxcausal.results.document import (
    Document,
    Fields,
    Kind,
    arrays,
    named_arrays,
    read_named_arrays,
)
from jaxcausal.results.saving import (
    read_bases,
    read_followup,
    read_slope_prior,
    read_variables,
    require_terms,
    write_bases,
    write_departure,
    write_followup,
    write_slope_prior,
    write_terms,
    write_variables,
)
from jaxcausal.survival import Departure, Hazard, HazardPrior, SplinePrior
from jaxcausal.tables.followup.terms import Terms
from jaxcausal.tables.formula import Formula


def _write_specification(model: Indication) -> Document:
    return {
        "formula": model.formula,
        "assignment": model.assignment,
        "hazard": model.hazard,
        "after": model.after,
        "baseline": model.baseline,
        "spell": model.spell,
        "window": write_value(model.window),
        "horizon": write_value(model.horizon),
        "step": write_value(model.step),
        "trend": write_value(model.trend),
        "outcome": model.outcome,
        "method": model.method,
        "priors": write_mapping(model.priors),
    }


def _read_specification(fields: Fields) -> Indication:
    return Indication(
        fields.get("formula", str),
        assignment=fields.get("assignment", str),
        hazard=fields.get("hazard", str, None),
        after=fields.get("after", str, None),
        baseline=fields.choice("baseline", ("spline", "weibull", None)),
        spell=fields.get("spell", bool),
        window=read_value(fields, "window"),
        horizon=read_value(fields, "horizon"),
        step=read_value(fields, "step"),
        trend=read_value(fields, "trend"),
        outcome=fields.get("outcome", str),
        method=fields.get("method", str),
        priors=read_mapping(fields, "priors"),
    )


def _write_timeline(timeline: Timeline) -> Document:
    times = arrays(start=timeline.start, stop=timeline.stop, treated_at=timeline.treated_at)
    return times | arrays(event=timeline.event)


def _read_timeline(parent: Fields) -> Timeline:
    followup = read_followup(parent)
    fields = parent.part("timeline")
    return Timeline(
        followup=followup,
        start=fields.array("start", "row"),
        stop=fields.array("stop", "row"),
        event=fields.array("event", "row", "boolean"),
        treated_at=fields.array("treated_at", "person"),
    )


def _write_columns(design: IndicationDesign, labels: list[str], blocks: np.ndarray) -> Document:
    """The names of a predictor's parameters, and its centred terms on each of the follow-up's rows."""
    block, place = design.packing.rows
    return {"parameters": labels, "centred_terms": blocks[block, :, place].T}


def _write_linear(prior: LinearPrior, draws: Linear) -> Document:
    return {
        **write_slope_prior(prior.slopes),
        "level_centre": write_value(prior.centre),
        "intercept_prior": write_value(prior.intercept),
        **arrays(level=draws.level, slopes=draws.slopes),
    }


def _read_linear(fields: Fields) -> tuple[LinearPrior, Linear]:
    prior = LinearPrior(
        slopes=read_slope_prior(fields),
        centre=read_value(fields, "level_centre"),
        intercept=read_value(fields, "intercept_prior"),
    )
    level, slopes = fields.array("level", "chain draw"), fields.array("slopes", "chain draw term")
    return prior, Linear(level=level, slopes=slopes)


def _write_outcome(data: IndicationData, draws: Outcome | None) -> Document | None:
    if (prior := data.hazard) is None or draws is None:
        return None
    spline, departure, spell = data.clock.spline, draws.departure, draws.spell
    return {
        **write_slope_prior(prior.slopes),
        **arrays(typical_time=prior.time, log_crude_rate=prior.rate),
        "baseline_priors": write_mapping(prior.baseline),
        **arrays(slopes=draws.hazard.slopes, shape=draws.hazard.shape, level=draws.hazard.level),
        **arrays(kappa=draws.kappa, tau=draws.tau, after=draws.after),
        "spell": spell and arrays(size=spell.size, fading_time=spell.time),
        "departure": write_departure(spline, departure),
    }


def _read_departure(fields: Fields) -> tuple[SplinePrior, Departure]:
    prior = SplinePrior(
        log_times=fields.array("log_times", "grid"),
        basis=fields.array("basis", "column grid"),
        spread=fields.array("prior_sds", "column"),
        events=fields.array("events", ""),
    )
    weights = fields.array("weights", "chain draw column")
    return prior, Departure(weights, fields.array("size", "chain draw"))


def _read_spell(fields: Fields) -> Spell:
    return Spell(fields.array("size", "chain draw"), fields.array("fading_time", "chain draw"))


def _read_outcome(fields: Fields) -> tuple[HazardPrior, SplinePrior | None, Outcome]:
    prior = HazardPrior(
        slopes=read_slope_prior(fields),
        time=fields.array("typical_time", ""),
        rate=fields.array("log_crude_rate", ""),
        baseline=read_mapping(fields, "baseline_priors"),
    )
    hazard = Hazard(
        slopes=fields.array("slopes", "chain draw term"),
        shape=fields.array("shape", "chain draw"),
        level=fields.array("level", "chain draw"),
    )
    spline, departure = fields.optional("departure", _read_departure) or (None, None)
    outcome = Outcome(
        hazard=hazard,
        kappa=fields.array("kappa", "chain draw"),
        tau=fields.array("tau", "chain draw"),
        after=fields.array("after", "chain draw later_term"),
        departure=departure,
        spell=fields.optional("spell", _read_spell),
    )
    return prior, spline, outcome


def _write_fit(fit: IndicationFit) -> Document:
    posterior, design = fit.posterior, fit.posterior.design
    data, draws, blocks = design.data, posterior.parameters, design.data.blocks
    return {
        "specification": _write_specification(fit.model),
        "followup": write_followup(design.timeline.followup),
        "timeline": _write_timeline(design.timeline),
        "indication": {
            **_write_columns(design, design.labels.indication, blocks.indication),
            **_write_linear(data.indication, draws.indication),
        },
        "trend": {
            **write_slope_prior(data.trend),
            **arrays(basis=data.clock.trend, slopes=draws.trend),
        },
        "assignment": {
            **_write_columns(design, design.labels.assignment, blocks.assignment),
            **_write_linear(data.assignment, draws.assignment),
            "terms": write_terms(design.assignment.terms.formula),
            "bases": write_bases(design.assignment.terms.bases),
            "variables": write_variables(design.assignment.terms.variables),
            **arrays(values=design.assignment.values),
        },
        "hazard": {
            **_write_columns(design, design.labels.hazard, blocks.hazard),
            "ratio_priors": write_mapping(data.ratios),
            "outcome": _write_outcome(data, draws.outcome),
        },
        "after": {
            **_write_columns(design, design.labels.after, blocks.after),
            **write_slope_prior(data.after),
        },
        **arrays(rho=draws.rho),
        "rho_prior": {
            "prior": write_value(data.rho.prior),
            "low": write_value(data.rho.low),
            "high": write_value(data.rho.high),
        },
        "sampler": named_arrays(posterior.stats),
        "key": write_key(posterior.key),
        "show_progress": bool(posterior.progress),
    }


def _read_assignment(fields: Fields, text: str, prior: LinearPrior, used: Any) -> TermColumns:
    terms = Terms.of(Formula.parse(text), read_variables(fields))
    require_terms(fields, terms.formula)
    terms = replace(terms, bases=read_bases(fields, terms.formula))
    matrix = used * (fields.array("centred_terms", "term row") + prior.slopes.centre[:, None])
    return TermColumns(terms, fields.array("values", "variable row"), matrix, used)


def _read_rho_prior(fields: Fields) -> RhoPrior:
    low, high = read_value(fields, "low"), read_value(fields, "high")
    return RhoPrior(prior=read_value(fields, "prior"), low=low, high=high)


def _read_fit(fields: Fields) -> IndicationFit:
    model, timeline = _read_specification(fields.part("specification")), _read_timeline(fields)
    rho, packing = fields.array("rho", "chain draw"), pack(timeline, model.step)
    parts = [fields.part(name) for name in Labels._fields]
    terms = [packing.by_row(part.array("centred_terms", "term row")) for part in parts]
    indication, assignment, hazard, after = parts
    indication_prior, indication_draws = _read_linear(indication)
    assignment_prior, assignment_draws = _read_linear(assignment)
    hazard.sized(later_term=terms[-1].shape[1])
    hazard_prior, spline, outcome = hazard.optional("outcome", _read_outcome) or (None, None, None)
    time = 1.0 if hazard_prior is None else hazard_prior.time
    periods = int(periods_before(model.window + model.horizon, model.step))
    trend = fields.part("trend").sized(period=periods + 1)
    clock = make_clock(model, time, trend.array("basis", "term period"), spline)
    data = IndicationData(
        indication=indication_prior,
        trend=read_slope_prior(trend),
        rho=_read_rho_prior(fields.part("rho_prior")),
        assignment=assignment_prior,
        hazard=hazard_prior,
        after=read_slope_prior(after),
        ratios=read_mapping(hazard, "ratio_priors"),
        clock=clock,
        blocks=arrange(timeline, packing, terms, clock, time),
    )
    untreated = timeline.spans(model.step) > 0
    design = IndicationDesign(
        timeline=timeline,
        step=model.step,
        packing=packing,
        assignment=_read_assignment(assignment, model.assignment, assignment_prior, untreated),
        labels=Labels(*(part.texts("parameters") for part in parts)),
        data=data,
    )
    trend_draws = trend.array("slopes", "chain draw term")
    posterior = IndicationPosterior(
        design=design,
        method=model.method,
        parameters=Parameters(indication_draws, trend_draws, rho, assignment_draws, outcome),
        stats=read_named_arrays(fields, "sampler", "chain draw"),
        key=read_key(fields.part("key")),
        progress=fields.get("show_progress", bool),
    )
    return IndicationFit(model, posterior)


def _write_effects(effects: WindowEffects) -> Document:
    return {
        "horizon": write_value(effects.horizon),
        **arrays(windows=effects.windows),
        "estimands": named_arrays(effects.draws),
    }


def _read_effects(fields: Fields) -> WindowEffects:
    return WindowEffects(
        horizon=read_value(fields, "horizon"),
        windows=fields.array("windows", "window", "any"),
        draws=read_named_arrays(fields, "estimands", "chain draw window"),
    )


def _write_matching(matching: Matching) -> Document:
    everyone = matching.followup.everyone
    return {
        "pairs": write_table(matching.pairs),
        "followup": write_followup(matching.followup),
        "everyone": None if everyone is None else {"followup": write_followup(everyone)},
        "balance": write_table(matching.balance),
    }


def _read_matching(fields: Fields) -> Matching:
    everyone = fields.optional("everyone", read_followup)
    return Matching(
        pairs=read_table(fields.part("pairs")),
        followup=MatchedFollowUp.of(read_followup(fields), everyone),
        balance=read_table(fields.part("balance")),
    )


KINDS = (
    Kind("indication_fit", IndicationFit, _write_fit, _read_fit),
    Kind("window_effects", WindowEffects, _write_effects, _read_effects),
    Kind("matching", Matching, _write_matching, _read_matching),
)
