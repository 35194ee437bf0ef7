"""How a file holds a Weibull hazard: its fit, its imputations, a selection, and its use as a learner."""

from jaxcausal.learners.protocol import SiteDraw
from jaxcausal.learners.saving import LearnerKind, read_sites, write_sites
from jaxcausal.results.codec import (
    read_key,
    read_mapping,
    read_table,
    write_key,
    write_mapping,
    write_table,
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
    read_followup,
    read_profile,
    read_slope_prior,
    read_variables,
    require_terms,
    write_followup,
    write_profile,
    write_slope_prior,
    write_terms,
    write_variables,
)
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.hazard import Hazard, HazardPrior
from jaxcausal.survival.model.process import Scaling, Transition
from jaxcausal.survival.results.fit import WeibullFit
from jaxcausal.survival.results.imputed import ImputedCovariates
from jaxcausal.survival.subcohort.selection import Selection
from jaxcausal.survival.weibull import WeibullPH
from jaxcausal.tables.followup.terms import Terms
from jaxcausal.tables.formula import Formula


def _write_specification(model: WeibullPH) -> Document:
    priors = model.priors if isinstance(model.priors, str) else write_mapping(model.priors)
    return {"formula": model.formula, "priors": priors, "process": write_mapping(model.process)}


def _read_specification(fields: Fields) -> WeibullPH:
    priors = fields.get("priors", str, list)
    return WeibullPH(
        fields.get("formula", str),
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


def _read_hazard_prior(fields: Fields, lead: str = "") -> HazardPrior:
    """What `_write_hazard_prior` wrote, with any leading axes."""
    return HazardPrior(
        slopes=read_slope_prior(fields, lead),
        time=fields.array("typical_time", lead),
        rate=fields.array("log_crude_rate", lead),
        baseline=read_mapping(fields, "baseline_priors"),
    )


def _write_hazard(draws: Hazard) -> Document:
    """The draws of a hazard's parameters."""
    return arrays(slopes=draws.slopes, shape=draws.shape, level=draws.level)


def _read_hazard(fields: Fields) -> Hazard:
    """What `_write_hazard` wrote."""
    return Hazard(
        slopes=fields.array("slopes", "chain draw term"),
        shape=fields.array("shape", "chain draw"),
        level=fields.array("level", "chain draw"),
    )


def _write_markov(scaling: Scaling, draws: Transition) -> Document:
    return {
        **write_slope_prior(scaling.slopes),
        **arrays(response_centre=scaling.centre, response_scale=scaling.scale),
        **arrays(intercept=draws.intercept, slopes=draws.slopes, noise=draws.noise),
    }


def _read_markov(fields: Fields) -> tuple[Scaling, Transition]:
    scaling = Scaling(
        slopes=read_slope_prior(fields),
        centre=fields.array("response_centre", ""),
        scale=fields.array("response_scale", ""),
    )
    return scaling, Transition(
        intercept=fields.array("intercept", "chain draw"),
        slopes=fields.array("slopes", "chain draw term"),
        noise=fields.array("noise", "chain draw"),
    )


def _write_posterior(posterior: HazardPosterior) -> Document:
    covariates = posterior.covariates
    return {
        "followup": write_followup(covariates.followup),
        "variables": write_variables(covariates.variables),
        **arrays(values=covariates.observed, imputed=posterior.imputed),
        "hazard": {
            "terms": write_terms(covariates.hazard.formula),
            **_write_hazard_prior(posterior.prior),
            **_write_hazard(posterior.hazard),
            **arrays(standard_slopes=posterior.standard),
        },
        "markov_models": list(map(_write_markov, posterior.scalings, posterior.process)),
        "sampler": named_arrays(posterior.stats),
        "key": write_key(posterior.key),
    }


def _read_posterior(fields: Fields, model: WeibullPH | None) -> HazardPosterior:
    """Imputations are saved without their `model`, and use only the labels of its terms."""
    followup, variables = read_followup(fields), read_variables(fields)
    values = fields.array("values", "variable row")
    imputed, hazard = fields.array("imputed", "chain draw gap"), fields.part("hazard")
    if model is None:
        labelled = Formula(tuple((label, ()) for label in hazard.texts("terms")))
        covariates = Covariates(followup, Terms(labelled, variables), values, {})
        markov = fields.parts("markov_models")
    else:
        terms = Terms.of(Formula.parse(model.formula), variables)
        process = {name: Formula.parse(text) for name, text in model.process.items()}
        covariates = Covariates(followup, terms, values, process)
        markov = fields.parts("markov_models", len(covariates.imputing))
        for part, own in zip(markov, covariates.imputing, strict=True):
            part.sized(term=len(own.terms.labels))
    require_terms(hazard, covariates.hazard.formula)
    fields.sized(gap=int(covariates.unknown.sum())).array("imputed", "chain draw gap")
    models = [_read_markov(part) for part in markov]
    return HazardPosterior(
        covariates=covariates,
        prior=_read_hazard_prior(hazard),
        scalings=tuple(scaling for scaling, _ in models),
        hazard=_read_hazard(hazard),
        process=tuple(draws for _, draws in models),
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
    Kind("selection", Selection, _write_selection, _read_selection),
)
LEARNERS = (
    LearnerKind(
        "weibull", WeibullPH, _write_specification, _read_specification, _write_draws, _read_draws
    ),
)
