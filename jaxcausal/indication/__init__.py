"""Treatment by indication: first-passage filters, the model, its effects, and matching."""

from jaxcausal.indication.matching import Matching, match, risk_set_match
from jaxcausal.indication.model.filters import first_passage
from jaxcausal.indication.results.effects import WindowEffects
from jaxcausal.indication.results.fit import IndicationFit
from jaxcausal.indication.specification import Indication

__all__ = [
    "Indication",
    "IndicationFit",
    "Matching",
    "WindowEffects",
    "first_passage",
    "match",
    "risk_set_match",
]
