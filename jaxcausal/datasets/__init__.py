"""Simulators whose true answer is known."""

from jaxcausal.datasets.ageing import AgeingCohort, ageing_cohort
from jaxcausal.datasets.clinic import ClinicRecords, clinic_records
from jaxcausal.datasets.records import IndicationStudy, indication_study
from jaxcausal.datasets.rounds import SubcohortStudy, subcohort_study
from jaxcausal.datasets.strokes import StrokeCohort, stroke_cohort

__all__ = [
    "AgeingCohort",
    "ClinicRecords",
    "IndicationStudy",
    "StrokeCohort",
    "SubcohortStudy",
    "ageing_cohort",
    "clinic_records",
    "indication_study",
    "stroke_cohort",
    "subcohort_study",
]
