"""Weibull and flexible hazards, missing covariates, and subcohort selection."""

from jaxcausal.survival.model.hazard import BASELINE, Hazard, HazardPrior
from jaxcausal.survival.model.likelihood import Intervals, PiecewiseWeibull, weibull_log_likelihood
from jaxcausal.survival.model.smooth import Departure, SplinePrior
from jaxcausal.survival.model.spline import SplineHazard, grid_cells, spline_log_likelihood
from jaxcausal.survival.results.checks import HazardCheck
from jaxcausal.survival.results.curves import kaplan_meier
from jaxcausal.survival.results.fit import WeibullFit
from jaxcausal.survival.results.imputed import ImputedCovariates
from jaxcausal.survival.results.paths import CurveSet
from jaxcausal.survival.results.standardised import Standardised
from jaxcausal.survival.subcohort.information import d_criterion, expected_moments, observed_moments
from jaxcausal.survival.subcohort.selection import Selection
from jaxcausal.survival.weibull import WeibullPH

__all__ = [
    "BASELINE",
    "CurveSet",
    "Departure",
    "Hazard",
    "HazardCheck",
    "HazardPrior",
    "ImputedCovariates",
    "Intervals",
    "PiecewiseWeibull",
    "Selection",
    "SplineHazard",
    "SplinePrior",
    "Standardised",
    "WeibullFit",
    "WeibullPH",
    "d_criterion",
    "expected_moments",
    "grid_cells",
    "kaplan_meier",
    "observed_moments",
    "spline_log_likelihood",
    "weibull_log_likelihood",
]
