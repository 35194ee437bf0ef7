"""What is reported, as functions of survivors' means and survival."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxcausal.sampling.priors import Uncertain, require_uncertain

type Values = Float[np.ndarray, "..."]

CONTRASTS = ("pcie", "survival_difference", "saie", "risk_difference", "risk_ratio")


@dataclass(frozen=True, kw_only=True)
class Strata:
    """What the data cannot tell about those who would survive under both regimes.

    Each is a number or a NumPyro distribution, drawn once per posterior draw.

    Attributes:
        gap: By how much, in the outcome's units, those who survive under both regimes exceed those
            who survive under one only.
        monotonicity: From 0, if survival under one regime says nothing about survival under the
            other, to 1, if the regime with the higher survival kills nobody whom the other spares.
    """

    gap: Uncertain
    monotonicity: Uncertain = 1.0

    def __post_init__(self) -> None:
        require_uncertain("gap", self.gap)
        require_uncertain("monotonicity", self.monotonicity)


def saie(
    pcie: Values,
    survival: Values,
    reference: Values,
    gap: Values | float,
    monotonicity: Values | float,
) -> Values:
    """The effect among those who would survive under both a regime and the reference.

    With ψ_g = `survival`, ψ_0 = `reference`, Δ = `gap` and λ = `monotonicity`:

        p    = ψ_g + λ (min(1, ψ_g / ψ_0) - ψ_g)        P(alive under g | alive under 0)
        SAIE = PCIE + Δ p (1 - ψ_0 / ψ_g)
    """
    both = survival + monotonicity * (np.minimum(1, survival / reference) - survival)
    return pcie + gap * both * (1 - reference / survival)
