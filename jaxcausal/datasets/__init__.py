"""Simulators whose true answer is known."""

from jaxcausal.datasets.ageing import AgeingCohort, ageing_cohort
from jaxcausal.datasets.rounds import SubcohortStudy, subcohort_study

__all__ = ["AgeingCohort", "SubcohortStudy", "ageing_cohort", "subcohort_study"]
