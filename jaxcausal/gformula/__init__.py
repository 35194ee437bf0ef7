"""G-computation in a cohort where people die."""

from jaxcausal.gformula.compare import SupportWarning
from jaxcausal.gformula.fit import GFormulaFit
from jaxcausal.gformula.pooled import PooledFit
from jaxcausal.gformula.results.effects import Effects, side_by_side
from jaxcausal.gformula.results.estimates import Estimates
from jaxcausal.gformula.results.imputed import Imputed
from jaxcausal.gformula.simulation.estimands import Strata, saie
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
from jaxcausal.gformula.specification import GFormula

__all__ = [
    "Custom",
    "CustomRule",
    "Effects",
    "Estimates",
    "GFormula",
    "GFormulaFit",
    "History",
    "Imputed",
    "OddsShift",
    "PooledFit",
    "Regime",
    "Scale",
    "Set",
    "Shift",
    "Strata",
    "SupportWarning",
    "Threshold",
    "saie",
    "side_by_side",
]
