"""Weibull proportional hazards, covariates missing by design, and subcohort selection."""

from jaxcausal.survival.model.hazard import BASELINE, Hazard, HazardPrior
from jaxcausal.survival.model.likelihood import Intervals, PiecewiseWeibull, weibull_log_likelihood
from jaxcausal.survival.results.curves import kaplan_meier
from jaxcausal.survival.results.fit import WeibullFit
from jaxcausal.survival.results.imputed import ImputedCovariates
from jaxcausal.survival.subcohort.information import d_criterion, expected_moments, observed_moments
from jaxcausal.survival.subcohort.selection import Selection
from jaxcausal.survival.weibull import WeibullPH

__all__ = [
    "BASELINE",
    "Hazard",
    "HazardPrior",
    "ImputedCovariates",
    "Intervals",
    "PiecewiseWeibull",
    "Selection",
    "WeibullFit",
    "WeibullPH",
    "d_criterion",
    "expected_moments",
    "kaplan_meier",
    "observed_moments",
    "weibull_log_likelihood",
]
