"""G-computation in a cohort where people die."""

from jaxcausal.gformula.compare import SupportWarning
from jaxcausal.gformula.effects import Effects, side_by_side
from jaxcausal.gformula.estimands import Strata, saie
from jaxcausal.gformula.fit import GFormulaFit
from jaxcausal.gformula.history import Bespoke, History
from jaxcausal.gformula.imputed import Imputed
from jaxcausal.gformula.pooled import PooledFit
from jaxcausal.gformula.regimes import Custom, OddsShift, Regime, Scale, Set, Shift, Threshold
from jaxcausal.gformula.specification import GFormula
from jaxcausal.gformula.tidy import Tidy

__all__ = [
    "Bespoke",
    "Custom",
    "Effects",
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
    "Tidy",
    "saie",
    "side_by_side",
]
