"""What is reported, as functions of survivors' means and survival."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxcausal.gformula.model.incidence import mean_position
from jaxcausal.sampling.priors import Uncertain, require_uncertain

type Values = Float[np.ndarray, "..."]

RATIOS = ("mean_ratio", "odds_ratio", "risk_ratio")
CONTRASTS = (
    "pcie",
    "average_effect",
    "survival_difference",
    "saie",
    "risk_difference",
    "restricted_mean_difference",
    *RATIOS,
)


@dataclass(frozen=True, kw_only=True)
class Strata:
    """What the data cannot tell about those who would survive under both regimes.

    Each is a number or a NumPyro distribution, drawn once per posterior draw.

    Attributes:
        gap: By how much, in the outcome's units, those who survive under both regimes exceed those
            who survive under one only.
        monotonicity: From 0, if survival under one regime says nothing about survival under the
            other, to 1, if the regime with the higher survival kills nobody whom the other spares.

    Example:
        strata = jc.Strata(gap=jc.Triangular(0, 0.05, 0.05), monotonicity=1)
    """

    gap: Uncertain
    monotonicity: Uncertain = 1.0

    def __post_init__(self) -> None:
        require_uncertain("gap", self.gap)
        require_uncertain("monotonicity", self.monotonicity)


def restricted_mean(
    survival: Float[np.ndarray, "... wave"],
    times: Float[np.ndarray, " wave"],
    lateness: Float[np.ndarray, "... interval"],
) -> Float[np.ndarray, "... wave"]:
    """The area under survival from the first time to each.

    Those who fail in an interval live the share of it that they would under an even hazard, plus the
    `lateness` that the data's own times show.
    """
    before, after = survival[..., :-1], survival[..., 1:]
    hazard = np.log(np.maximum(before, 1e-300) / np.maximum(after, 1e-300))
    position = np.clip(mean_position(hazard) + lateness, 0, 1)
    areas = np.diff(times) * (after + position * (before - after))
    return np.concatenate([np.zeros_like(survival[..., :1]), np.cumsum(areas, axis=-1)], axis=-1)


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

    Equation (4) of Josefsson, Karalija and Daniels caps ψ_g / ψ_0 at 1 in the last factor, which
    makes that factor 0 whenever a regime saves lives. The two agree where ψ_g ≤ ψ_0.

    Args:
        pcie: The regime's mean outcome among its survivors, less the reference's among its own.
        survival, reference: The probabilities of survival under the regime, and under the reference.
        gap, monotonicity: The assumptions, as in `Strata`.

    Returns:
        The survivor average intervention effect. The arguments broadcast.

    Example:
        jc.gformula.saie(pcie=0.02, survival=0.85, reference=0.8, gap=0.05, monotonicity=1)
    """
    both = survival + monotonicity * (np.minimum(1, survival / reference) - survival)
    return pcie + gap * both * (1 - reference / survival)
