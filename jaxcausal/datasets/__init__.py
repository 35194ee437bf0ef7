"""Simulators whose true answer is known."""

from jaxcausal.datasets.ageing import AgeingCohort, ageing_cohort
from jaxcausal.datasets.records import IndicationStudy, indication_study
from jaxcausal.datasets.rounds import SubcohortStudy, subcohort_study

__all__ = [
    "AgeingCohort",
    "IndicationStudy",
    "SubcohortStudy",
    "ageing_cohort",
    "indication_study",
    "subcohort_study",
]
