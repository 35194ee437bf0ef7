"""Simulated data whose true answers are known."""

from jaxcausal.datasets.ageing import AgeingCohort, ageing_cohort

__all__ = ["AgeingCohort", "ageing_cohort"]
