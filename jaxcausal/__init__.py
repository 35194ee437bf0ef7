"""Bayesian models for longitudinal health data, on JAX."""

from jaxcausal import datasets
from jaxcausal.gformula import GFormula, Set, Shift, Strata, SupportWarning, Threshold
from jaxcausal.results.summary import ConvergenceWarning
from jaxcausal.sampling.priors import Triangular
from jaxcausal.tables.cohort import Cohort
from jaxcausal.tables.errors import DataError
from jaxcausal.trees import SoftBART

__all__ = [
    "Cohort",
    "ConvergenceWarning",
    "DataError",
    "GFormula",
    "Set",
    "Shift",
    "SoftBART",
    "Strata",
    "SupportWarning",
    "Threshold",
    "Triangular",
    "datasets",
]
