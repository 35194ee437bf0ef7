"""How a file holds a Weibull hazard: its fit, the answers that it gives, and its use as a learner."""

from dataclasses import fields as dataclass_fields
from dataclasses import replace

import numpy as np

from jaxcausal.learners.protocol import SiteDraw
from jaxcausal.learners.saving import LearnerKind, read_sites, write_sites
from jaxcausal.results.codec import (
    read_key,
    read_mapping,
    read_table,
    read_value,
    read_values,
    write_key,
    write_mapping,
    write_table,
    write_value,
    write_values,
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
    read_profile,
    read_slope_prior,
    read_variables,
    require_terms,
    write_bases,
    write_departure,
    write_followup,
    write_profile,
    write_slope_prior,
    write_terms,
    write_variables,
)
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.form import HazardDraw, HazardForm
from jaxcausal.survival.model.hazard import Hazard, HazardPrior
from jaxcausal.survival.model.process import CovariateModel, Scaling, Transition
from jaxcausal.survival.model.smooth import ChangePrior, Departure, SplinePrior
from jaxcausal.survival.model.specials import HazardFormula, Strata
from jaxcausal.survival.results.checks import HazardCheck
from jaxcausal.survival.results.fit import WeibullFit
from jaxcausal.survival.results.imputed import ImputedCovariates
from jaxcausal.survival.results.paths import CurveSet
from jaxcausal.survival.results.standardised import Standardised
from jaxcausal.survival.subcohort.selection import Selection
from jaxcausal.survival.weibull import WeibullPH
from jaxcausal.tables.followup.terms import Terms
from jaxcausal.tables.formula import Formula


def _write_specification(model: WeibullPH) -> Document:
    priors = model.priors if isinstance(model.priors, str) else write_mapping(model.priors)
    return {
        "formula": model.formula,
        "baseline": model.baseline,
        "priors": priors,
        "process": write_mapping(model.process),
    }


def _read_specification(fields: Fields) -> WeibullPH:
    priors = fields.get("priors", str, list)
    return WeibullPH(
        fields.get("formula", str),
        baseline=fields.choice("baseline", ("weibull", "spline", None)),
        priors=priors if priors == "paper" else read_mapping(fields, "priors"),
        process=read_mapping(fields, "process"),
    )


def _write_hazard_prior(prior: HazardPrior) -> Document:
    """What centres a hazard's terms and scales its time, and its priors."""
    return {
        **write_slope_prior(prior.slopes),
        **arrays(typical_time=prior.time, log_crude_rate=prior.rate),
        "baseline_priors": write_mapping(prior.baseline),
    }


def _read_hazard_prior(fields: Fields, lead: str = "", strata: str = "") -> HazardPrior:
    """What `_write_hazard_prior` wrote, with any leading axes."""
    return HazardPrior(
        slopes=read_slope_prior(fields, lead),
        time=fields.array("typical_time", lead),
        rate=fields.array("log_crude_rate", f"{lead} {strata}".strip()),
        baseline=read_mapping(fields, "baseline_priors"),
    )


def _write_hazard(form: HazardForm, draws: HazardDraw) -> Document:
    """A hazard's terms, strata and splines, and the draws of its parameters."""
    strata, spline, changes, (weibull, departure, _) = form.strata, form.spline, form.changes, draws
    return {
        "terms": write_terms(form.terms.formula),
        "bases": write_bases(form.terms.bases),
        "strata": strata and arrays(columns=strata.columns, levels=strata.combinations),
        **_write_hazard_prior(form.prior),
        **arrays(slopes=weibull.slopes, shape=weibull.shape, level=weibull.level),
        "departure": write_departure(spline, departure),
        "changes": changes
        and arrays(
            terms=changes.terms,
            basis=changes.basis,
            prior_sds=changes.spread,
            weights=draws.changes,
        ),
    }


def _read_hazard(fields: Fields, terms: Terms) -> tuple[HazardForm, HazardDraw]:
    """What `_write_hazard` wrote."""
    strata = fields.optional("strata", _read_strata)
    each = "" if strata is None else "stratum"
    fields.sized(stratum=len(strata.combinations) if strata else 1)
    weibull = Hazard(
        slopes=fields.array("slopes", "chain draw term"),
        shape=fields.array("shape", f"chain draw {each}"),
        level=fields.array("level", f"chain draw {each}"),
    )

    def read_departure(own: Fields) -> tuple[SplinePrior, Departure]:
        grid, basis = own.array("log_times", "grid"), own.array("basis", "column grid")
        fields.sized(grid=len(grid))
        prior = SplinePrior(
            grid, basis, own.array("prior_sds", "column"), own.array("events", each)
        )
        weights = own.array("weights", f"chain draw {each} column")
        return prior, Departure(weights, own.array("size", f"chain draw {each}"))

    spline, departure = fields.optional("departure", read_departure) or (None, None)
    changes, weights = fields.optional("changes", _read_changes) or (None, None)
    form = HazardForm(terms, _read_hazard_prior(fields, strata=each), strata, spline, changes)
    return form, HazardDraw(weibull, departure, weights)


def _read_strata(fields: Fields) -> Strata:
    columns = fields.array("columns", "column", "integer").tolist()
    levels = fields.array("levels", "stratum column", "integer").tolist()
    return Strata(tuple(columns), tuple(map(tuple, levels)))


def _read_changes(fields: Fields) -> tuple[ChangePrior, np.ndarray]:
    terms = tuple(fields.array("terms", "change", "integer").tolist())
    prior = ChangePrior(
        terms, fields.array("basis", "change grid"), fields.array("prior_sds", "change")
    )
    return prior, fields.array("weights", "chain draw change")


def _write_markov(scaling: Scaling, draws: Transition) -> Document:
    return {
        **write_slope_prior(scaling.slopes),
        "bases": write_bases(scaling.bases),
        **arrays(response_centre=scaling.centre, response_scale=scaling.scale),
        **arrays(intercept=draws.intercept, slopes=draws.slopes, noise=draws.noise),
        **arrays(powers_of_time=draws.powers),
    }


def _read_markov(fields: Fields, model: CovariateModel) -> tuple[Scaling, Transition]:
    scaling = Scaling(
        slopes=read_slope_prior(fields),
        centre=fields.array("response_centre", ""),
        scale=fields.array("response_scale", ""),
        bases=read_bases(fields),
    )
    each = f"chain draw {len(model.levels) - 1}" if len(model.levels) > 2 else "chain draw"
    return scaling, Transition(
        intercept=fields.array("intercept", each),
        slopes=fields.array("slopes", f"{each} term"),
        noise=fields.array("noise", "chain draw"),
        powers=fields.optional_array("powers_of_time", f"chain draw {len(model.power_names)}"),
    )


def _write_posterior(posterior: HazardPosterior) -> Document:
    covariates = posterior.covariates
    return {
        "followup": write_followup(covariates.followup),
        "variables": write_variables(covariates.variables),
        **arrays(values=covariates.observed, imputed=posterior.imputed),
        "typical_gap": covariates.typical_gap,
        "hazard": _write_hazard(posterior.form, posterior.draws)
        | arrays(standard_slopes=posterior.standard),
        "markov_models": list(map(_write_markov, posterior.scalings, posterior.process)),
        "sampler": named_arrays(posterior.stats),
        "key": write_key(posterior.key),
    }


def _read_posterior(fields: Fields, model: WeibullPH | None) -> HazardPosterior:
    """Imputations are saved without their `model`, and use only the labels of its terms."""
    followup, variables = read_followup(fields), read_variables(fields)
    values, typical_gap = (
        fields.array("values", "variable row"),
        fields.get("typical_gap", float, None),
    )
    imputed, hazard = fields.array("imputed", "chain draw gap"), fields.part("hazard")
    if model is None:
        formula = HazardFormula(Formula(tuple((label, ()) for label in hazard.texts("terms"))))
        terms, process = Terms(formula.terms, variables, read_bases(hazard)), {}
    else:
        formula = HazardFormula.parse(model.formula)
        terms = Terms.of(formula.terms, variables)
        terms = replace(terms, bases=read_bases(hazard, terms.formula))
        process = {name: Formula.parse(text) for name, text in model.process.items()}
    covariates = Covariates(followup, formula, terms, values, process, typical_gap)
    require_terms(hazard, terms.formula)
    fields.sized(gap=int(covariates.unknown.sum())).array("imputed", "chain draw gap")
    models = []
    parts = fields.parts("markov_models", len(covariates.imputing))
    for part, own in zip(parts, covariates.imputing, strict=True):
        models.append(_read_markov(part.sized(term=len(own.terms.labels)) if model else part, own))
    form, draws = _read_hazard(hazard, terms)
    return HazardPosterior(
        covariates=covariates,
        form=form,
        draws=draws,
        scalings=tuple(scaling for scaling, _ in models),
        process=tuple(own for _, own in models),
        standard=hazard.array("standard_slopes", "chain draw free"),
        imputed=imputed,
        stats=read_named_arrays(fields, "sampler", "chain draw"),
        key=read_key(fields.part("key")),
    )


def _write_fit(fit: WeibullFit) -> Document:
    return {"specification": _write_specification(fit.model), **_write_posterior(fit.posterior)}


def _read_fit(fields: Fields) -> WeibullFit:
    model = _read_specification(fields.part("specification"))
    return WeibullFit(model, _read_posterior(fields, model))


def _write_imputed(imputed: ImputedCovariates) -> Document:
    return _write_posterior(imputed.posterior)


def _read_imputed(fields: Fields) -> ImputedCovariates:
    return ImputedCovariates(_read_posterior(fields, None))


def _read_curve_set(fields: Fields) -> CurveSet:
    profile = read_profile(fields)
    return CurveSet(**{own.name: getattr(profile, own.name) for own in dataclass_fields(profile)})


def _write_standardised(result: Standardised) -> Document:
    return {
        "regimes": write_values(result.regimes),
        "reference": write_value(result.reference),
        "start": result.start,
        **arrays(
            times=result.times, survival=result.survival, restricted_mean=result.restricted_mean
        ),
    }


def _read_standardised(fields: Fields) -> Standardised:
    regimes = read_values(fields, "regimes")
    return Standardised(
        regimes=regimes,
        reference=read_value(fields, "reference"),
        start=fields.get("start", float),
        times=fields.sized(regime=len(regimes)).array("times", "time"),
        survival=fields.array("survival", "chain draw regime time"),
        restricted_mean=fields.array("restricted_mean", "chain draw regime time"),
    )


def _write_check(check: HazardCheck) -> Document:
    tables = {"tests": check.tests, "effects": check.effects, "events": check.events}
    return {name: write_table(own) for name, own in tables.items()} | arrays(draws=check.expected)


def _read_check(fields: Fields) -> HazardCheck:
    tests, effects, events = (
        read_table(fields.part(own)) for own in ("tests", "effects", "events")
    )
    draws = fields.sized(stretch=len(events)).array("draws", "chain draw stretch")
    return HazardCheck(tests, effects, events, draws)


def _write_selection(selection: Selection) -> Document:
    return {
        "chosen": write_table(selection.table),
        "candidates": write_table(selection.candidates),
        "precision": write_table(selection.precision),
        "standard_errors": write_profile(selection.errors),
        "equivalent_size": selection.equivalent,
        "assumptions": write_mapping(selection.assumptions),
        "levels": write_mapping(selection.levels),
    }


def _read_selection(fields: Fields) -> Selection:
    return Selection(
        table=read_table(fields.part("chosen")),
        candidates=read_table(fields.part("candidates")),
        precision=read_table(fields.part("precision")),
        errors=read_profile(fields.part("standard_errors")),
        equivalent=fields.get("equivalent_size", int),
        assumptions=read_mapping(fields, "assumptions"),
        levels=read_mapping(fields, "levels"),
    )


def _write_draws(draws: SiteDraw) -> Document:
    return write_sites(draws) | _write_hazard_prior(draws.constants)


def _read_draws(fields: Fields) -> SiteDraw:
    return read_sites(fields, _read_hazard_prior(fields, "chain draw"))


KINDS = (
    Kind("weibull_fit", WeibullFit, _write_fit, _read_fit),
    Kind("imputed_covariates", ImputedCovariates, _write_imputed, _read_imputed),
    Kind("curve_set", CurveSet, write_profile, _read_curve_set),
    Kind("standardised", Standardised, _write_standardised, _read_standardised),
    Kind("hazard_check", HazardCheck, _write_check, _read_check),
    Kind("selection", Selection, _write_selection, _read_selection),
)
LEARNERS = (
    LearnerKind(
        "weibull", WeibullPH, _write_specification, _read_specification, _write_draws, _read_draws
    ),
)
