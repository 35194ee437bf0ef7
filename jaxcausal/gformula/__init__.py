"""G-computation in a cohort where people die."""

from jaxcausal.gformula.compare import SupportWarning
from jaxcausal.gformula.effects import Effects
from jaxcausal.gformula.estimands import Strata, saie
from jaxcausal.gformula.fit import GFormula, GFormulaFit
from jaxcausal.gformula.regimes import Regime, Set, Shift, Threshold

__all__ = [
    "Effects",
    "GFormula",
    "GFormulaFit",
    "Regime",
    "Set",
    "Shift",
    "Strata",
    "SupportWarning",
    "Threshold",
    "saie",
]
