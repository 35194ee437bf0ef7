"""Which estimator each row gets."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Bool

from jaxcausal.common.notices import warn
from jaxcausal.gformula.correction.correction import Corrected, Correction
from jaxcausal.gformula.model.incidence import count_parts
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.simulation.support import SupportWarning
from jaxcausal.tables.cohort.histories import FEW_WAVES
from jaxcausal.tables.cohort.outline import Outline
from jaxcausal.tables.errors import show

type Choice = Literal["auto", "plug-in", "corrected"]
type Wanted = Bool[np.ndarray, "regime reported group"]

LEAST_SIZE, _FARTHEST_MEAN = 200, 1.25
"""Weights are stable if they leave so many effective people, and their mean is within this factor of 1."""

_FEWEST_EVENTS, _FEW_PEOPLE = 9, 50
_EDGE = 1e-6
_BASES = {
    "survival": ("survival_difference", "restricted_mean", "restricted_mean_difference"),
    "risk": ("risk_difference", "risk_ratio"),
    "competing_risk": (),
    "mean": ("pcie", "average_effect", "saie", "mean_ratio", "odds_ratio"),
}


def suits_the_study(layout: Layout) -> bool:
    """Whether a study is short enough, and has enough people, for the default to look for weights."""
    short = layout.cohort.visit_waves - layout.cohort.origin <= FEW_WAVES
    return bool(short and layout.starters.sum() >= LEAST_SIZE)


def suits_the_regimes(correction: Correction) -> bool:
    """Whether the reference and another regime may have weights, to judge by the regimes alone."""
    possible = correction.possible[:, -1]
    return bool(possible[correction.estimator.reference] and possible.sum() > 1)


def _with_the_reference(fit: np.ndarray, reference: int) -> np.ndarray:
    """A regime needs its reference to be fit as well, and the reference goes with any regime."""
    both = fit & fit[reference]
    both[reference] = np.delete(both, reference, axis=0).any(axis=0)
    return both


def _add_up(correction: Correction) -> Wanted:
    """Whether the weights' mean is near 1. If it is not, their models are wrong, or overlap is lacking."""
    mean = correction.pilot.mean
    return (mean < _FARTHEST_MEAN) & (mean > 1 / _FARTHEST_MEAN)


def _is_carried(carriers: np.ndarray, reference: int) -> np.ndarray:
    """Whether a contrast rests on enough people. If it rests on none, the plug-in's is exactly 0."""
    enough = np.isfinite(carriers) & (carriers >= _FEW_PEOPLE)
    enough[reference] = True
    return enough


def _lightly_censored(correction: Correction) -> Bool[np.ndarray, " reported"]:
    """Whether every interval so far is cut as finely as weights for censoring need. A hazard's may not be."""
    layout = correction.posterior.layout
    fine = [count_parts(layout.cohort, k) <= own for k, own in enumerate(layout.interval_parts, 1)]
    waves = [node.wave for node in correction.estimator.plan.reported]
    return np.logical_and.accumulate([True, *fine])[waves]


def stable(correction: Correction) -> Wanted:
    """The totals whose weights are stable, as far as the last one that can be corrected."""
    pilot = correction.pilot
    fit = correction.exists & correction.possible[:, -1:, None] & _add_up(correction)
    fit &= (pilot.size >= LEAST_SIZE) & _lightly_censored(correction)[:, None]
    reference = correction.estimator.reference
    fit = _with_the_reference(fit, reference)
    # A total whose contrast rests on too few people is needed only for the sake of a later one.
    shown = fit & _is_carried(correction.carriers, reference)
    needed = np.logical_or.accumulate(shown[:, ::-1], axis=1)[:, ::-1]
    return _with_the_reference(fit & needed, reference)


def required(correction: Correction, regimes: Sequence[str]) -> Wanted:
    """Every total that has weights. It refuses a regime with none, and warns if they rest on few people."""
    lacking = ~correction.possible[:, -1]
    if lacking.any() or (lacking := correction.strands[:, -1]).any():
        raise ValueError(
            f"Regime {regimes[int(lacking.argmax())]!r} has no weights, since it gives a treatment that "
            "has no chance of being taken: an exact value of a continuous one, a value beyond its bounds, "
            "a mass that is shifted, or one that a rule forbids. Leave this regime out, or use compare "
            'with estimator="plug-in".'
        )
    size, mean = correction.pilot.size[..., 0], correction.pilot.mean[..., 0]
    cohort = correction.posterior.layout.cohort
    if (
        poor := np.argwhere(
            (size < min(_FEW_PEOPLE, size[0, 0] / 2)) | ~_add_up(correction)[..., 0]
        )
    ).size:
        regime, place = poor[poor[:, 1].argmin()].tolist()
        time = cohort.waves[correction.estimator.plan.reported[place].wave]
        warn(
            f"At {cohort.waves.name} {show(time)}, the weights of {regimes[regime]!r} leave "
            f"{size[regime, place]:.0f} effective people, and their mean is {mean[regime, place]:.2f} where "
            "it should be 1. From there on its weighted and corrected estimates are unreliable.",
            SupportWarning,
        )
    return correction.exists


def corrected_rows(
    found: Corrected, outline: Outline, reference: int, choice: Choice
) -> Mapping[str, Bool[np.ndarray, "regime wave group"]]:
    """The rows that take the corrected draws.

    By default a probability needs about nine effective events of each kind, also among those whom its
    contrast rests on, and no draw at 0 or 1. With fewer, the Bayesian bootstrap's intervals are too narrow.
    """
    rows, corrected = {}, found.corrected
    for base, others in _BASES.items():
        if (values := corrected.get(base)) is None:
            continue
        fit = np.isfinite(values).all(axis=0)
        outcome = outline.outcome if base == "mean" else None
        carriers = found.carriers["outcome" if outcome else "survival"]
        if choice == "auto" and (outcome is None or outcome.levels):
            low, high = outcome.ends if outcome else (0, 1)
            share = (values - low) / (high - low)
            nearer = np.minimum(share, 1 - share)
            fit &= nearer.mean(axis=0) ** 2 >= _FEWEST_EVENTS * share.var(axis=0)
            fit &= nearer.min(axis=0) > _EDGE
            fit &= nearer.mean(axis=0) >= _FEWEST_EVENTS / carriers
        if choice == "auto":
            fit = _with_the_reference(fit & _is_carried(carriers, reference), reference)
        for name in (own for own in (base, *others) if own in corrected):
            rows[name] = fit & np.isfinite(corrected[name]).all(axis=0)
    return rows
