"""Weibull proportional hazards, covariates missing by design, and subcohort selection."""

from jaxcausal.survival.curves import kaplan_meier
from jaxcausal.survival.fit import WeibullFit
from jaxcausal.survival.hazard import BASELINE, Hazard, HazardPrior
from jaxcausal.survival.imputed import ImputedCovariates
from jaxcausal.survival.information import d_criterion, expected_moments, observed_moments
from jaxcausal.survival.likelihood import Intervals, PiecewiseWeibull, weibull_log_likelihood
from jaxcausal.survival.selection import Selection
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
