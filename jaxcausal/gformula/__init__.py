"""G-computation in a cohort where people die."""

from jaxcausal.gformula.fit import GFormulaFit
from jaxcausal.gformula.pooled import PooledFit
from jaxcausal.gformula.results.checks import Check
from jaxcausal.gformula.results.coefficients import ModelCoefficients
from jaxcausal.gformula.results.cross_check import CrossCheck
from jaxcausal.gformula.results.dose_response import DoseResponse
from jaxcausal.gformula.results.effects import Effects, side_by_side
from jaxcausal.gformula.results.estimates import Estimates
from jaxcausal.gformula.results.imputed import Imputed
from jaxcausal.gformula.simulation.estimands import Strata, saie
from jaxcausal.gformula.simulation.forward import forward_pass
from jaxcausal.gformula.simulation.histories import PassInputs
from jaxcausal.gformula.simulation.history import CustomRule, History
from jaxcausal.gformula.simulation.regimes import (
    Custom,
    OddsShift,
    Regime,
    Scale,
    Set,
    Shift,
    Threshold,
)
from jaxcausal.gformula.simulation.steps import Totals
from jaxcausal.gformula.simulation.strategies import GracePeriod, StayOn
from jaxcausal.gformula.simulation.support import SupportWarning
from jaxcausal.gformula.specification import GFormula

__all__ = [
    "Check",
    "CrossCheck",
    "Custom",
    "CustomRule",
    "DoseResponse",
    "Effects",
    "Estimates",
    "GFormula",
    "GFormulaFit",
    "GracePeriod",
    "History",
    "Imputed",
    "ModelCoefficients",
    "OddsShift",
    "PassInputs",
    "PooledFit",
    "Regime",
    "Scale",
    "Set",
    "Shift",
    "StayOn",
    "Strata",
    "SupportWarning",
    "Threshold",
    "Totals",
    "forward_pass",
    "saie",
    "side_by_side",
]
