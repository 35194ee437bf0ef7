"""From a follow-up's covariates to the hazard's form, and to the arrays that its model takes."""

from collections.abc import Mapping
from functools import partial

import jax
import numpy as np
from jaxtyping import Float

from jaxcausal.runtime.arrays import pad_to, padded_size
from jaxcausal.sampling.priors import Uncertain
from jaxcausal.survival.inference.posterior import padded_rows
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.form import Curves, HazardForm
from jaxcausal.survival.model.hazard import HazardPrior
from jaxcausal.survival.model.joint import CovariateData, HazardData, HazardModel
from jaxcausal.survival.model.process import CovariateModel
from jaxcausal.survival.model.smooth import ChangePrior, SplinePrior
from jaxcausal.survival.model.specials import Strata, means_by_stratum
from jaxcausal.tables.followup.terms import require_identified


def prepare(
    covariates: Covariates, priors: Mapping[str, Uncertain], flexible: bool
) -> tuple[HazardModel, HazardData]:
    """The model, and its data with each gap at its `carried` value. Padding rows add nothing."""
    terms = covariates.hazard.checked(covariates.carried, covariates.followup.locate)
    form = _form(covariates, terms, priors, flexible)
    exposure = form.exposure(padded_rows(covariates.followup, form.prior.time))
    pad = partial(pad_to, size=len(exposure.rows.event), mode="edge")
    design = form.design(pad(covariates.carried), pad(terms))
    curves = None
    if design.curves is not None and form.changes is not None and _curves_known(covariates, form):
        curves = _distinct(design.curves)
    models = tuple(_covariate_data(covariates, model) for model in covariates.imputing)
    return HazardModel(covariates.imputing), HazardData(form, exposure, design, curves, models)


def _form(
    covariates: Covariates,
    terms: Float[np.ndarray, "term row"],
    priors: Mapping[str, Uncertain],
    flexible: bool,
) -> HazardForm:
    followup, formula, labels = covariates.followup, covariates.formula, covariates.hazard.labels
    strata = events = apart = spline = changes = None
    if formula.strata:
        known = np.where(covariates.source >= 0, np.nan, covariates.carried)
        strata = Strata.of(formula.strata, covariates.variables, known)
        member, names = strata(covariates.carried), strata.labels(covariates.variables)
        require_identified(
            np.vstack([member[1:], terms]), [f"strata({n})" for n in names[1:]] + labels
        )
        # The baselines take up differences between strata, so the priors are for those within them.
        apart = means_by_stratum(terms, member) - terms.mean(axis=1, keepdims=True)
        terms, events = terms - apart @ member, member @ followup.event
    else:
        require_identified(terms, labels)
    prior = HazardPrior.of(terms, labels, followup.start, followup.stop, followup.event, priors)
    if events is not None:
        prior = prior._replace(rate=np.full(len(events), prior.rate), apart=apart)
    if flexible:
        times = followup.stop[followup.event] / prior.time
        spline = SplinePrior.of(times, events)
        each = zip(formula.columns(covariates.variables), formula.varying, strict=True)
        if varying := [(term, df) for own, df in each if df for term in own]:
            changes = ChangePrior.of(varying, prior.slopes.spread, spline.log_times, times)
    return HazardForm(covariates.hazard, prior, strata, spline, changes)


def _curves_known(covariates: Covariates, form: HazardForm) -> bool:
    """Whether the strata, and the terms whose effects change with time, have no missing value."""
    assert form.changes is not None
    names = {r.name for term in form.changes.terms for r in form.terms.formula.references(term)}
    names |= {factor.column.name for factor in covariates.formula.strata}
    return not covariates.unknown[[v.name in names for v in covariates.variables]].any()


def _distinct(curves: Curves) -> Curves:
    """The same curves, each given once. A changing effect of a factor then costs little."""
    distinct, of_row = np.unique(np.vstack(curves[:2]), axis=1, return_inverse=True)
    distinct = pad_to(distinct, padded_size(distinct.shape[1], 3), "edge")
    member, varying = np.split(distinct, [len(curves.member)])
    return Curves(member, varying, of_row.ravel().astype(np.int32))


def _covariate_data(covariates: Covariates, model: CovariateModel) -> CovariateData:
    scaling = covariates.scaling(model, covariates.carried)
    design = covariates.design(model, scaling, covariates.carried)
    rows = np.flatnonzero(covariates.rows_of(model)).astype(np.int32)
    size = padded_size(len(rows), 4)
    pad = partial(pad_to, size=size, mode="edge")
    return CovariateData(scaling, pad(rows), np.arange(size) < len(rows), jax.tree.map(pad, design))
