"""Bayesian models for longitudinal health data, on JAX."""

from jaxcausal import datasets, gformula, indication, learners, reporting, survival, trees
from jaxcausal.common.notices import AssumptionWarning
from jaxcausal.gformula import (
    Custom,
    GFormula,
    GracePeriod,
    OddsShift,
    Scale,
    Set,
    Shift,
    StayOn,
    Strata,
    SupportWarning,
    Threshold,
    side_by_side,
)
from jaxcausal.indication import Indication
from jaxcausal.learners import GLM, NumPyroLearner
from jaxcausal.loading import load
from jaxcausal.reporting import report
from jaxcausal.results.archive import FileError
from jaxcausal.results.summary import ConvergenceWarning, PriorWarning
from jaxcausal.runtime.hardware import TooLargeError
from jaxcausal.sampling.priors import Triangular
from jaxcausal.survival import WeibullPH
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.known import FixedAt, Unchanged
from jaxcausal.tables.errors import DataError
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.trees import SoftBART

__all__ = [
    "GLM",
    "AssumptionWarning",
    "Cohort",
    "ConvergenceWarning",
    "Custom",
    "DataError",
    "FileError",
    "FixedAt",
    "FollowUp",
    "GFormula",
    "GracePeriod",
    "Indication",
    "NumPyroLearner",
    "OddsShift",
    "PriorWarning",
    "Scale",
    "Set",
    "Shift",
    "SoftBART",
    "StayOn",
    "Strata",
    "SupportWarning",
    "Threshold",
    "TooLargeError",
    "Triangular",
    "Unchanged",
    "WeibullPH",
    "datasets",
    "gformula",
    "indication",
    "learners",
    "load",
    "report",
    "reporting",
    "side_by_side",
    "survival",
    "trees",
]
