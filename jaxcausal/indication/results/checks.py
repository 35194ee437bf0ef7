"""Warnings that the data do not support a fit."""

import numpy as np
from numpyro.distributions import Distribution

from jaxcausal.common.notices import warn
from jaxcausal.indication.inference.joint import LEVEL_WIDTH
from jaxcausal.indication.inference.posterior import IndicationPosterior
from jaxcausal.results.summary import PriorWarning
from jaxcausal.sampling.priors import sample_uncertain

_UNINFORMED, _STRETCHES, _MISFIT = 0.5, 5, 4.0


def check_information(posterior: IndicationPosterior) -> None:
    """Warn if the chance of treatment once indicated is nearly as uncertain as before the data."""
    prior, draws = posterior.design.data.assignment, posterior.parameters.assignment
    before, level = LEVEL_WIDTH, draws.level
    if isinstance(prior.intercept, Distribution):
        before = sample_uncertain(prior.intercept, posterior.key, 1000).std()
        level = draws.level - draws.slopes @ prior.slopes.centre
    elif prior.intercept is not None:
        return
    if (share := np.std(level) / before) > _UNINFORMED:
        warn(
            "These data barely tell those never indicated from those indicated and not treated: the "
            f"posterior of the assignment's intercept is {share:.0%} as wide as its prior. So the prior "
            "decides who the controls are. fit.prior_sensitivity() shows how the effect moves with it.",
            PriorWarning,
        )


def _treatments(posterior: IndicationPosterior) -> np.ndarray:
    """How many were treated in each period."""
    design, periods = posterior.design, posterior.expected.shape[2]
    return np.bincount(design.timeline.periods(design.step) - 1, design.timeline.treated, periods)


def treatments_by_time(posterior: IndicationPosterior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ends of up to ten stretches of time, the treatments in each, and those that each draw expects."""
    design, expected = posterior.design, posterior.expected
    periods = design.timeline.periods(design.step).max()
    edges = np.unique(np.linspace(0, periods, 2 * _STRETCHES + 1).round().astype(int))
    seen, expected = (
        np.add.reduceat(a, edges[:-1], -1) for a in (_treatments(posterior), expected)
    )
    return edges[1:] * design.step, seen.astype(int), expected


def check_timing(posterior: IndicationPosterior) -> None:
    """Warn if the first period, or a fifth of the later treatments, has far too many or too few."""
    design, expected = posterior.design, posterior.expected.mean(axis=(0, 1), dtype=float)
    seen = _treatments(posterior)
    stretch = np.append(0, np.ceil(_STRETCHES * np.cumsum(expected[1:]) / expected.sum())).astype(
        int
    )
    seen, expected = np.bincount(stretch, seen), np.bincount(stretch, expected)
    misfit = 2 * np.abs(np.sqrt(seen + 3 / 8) - np.sqrt(expected + 3 / 8))
    if misfit[worst := misfit.argmax()] > _MISFIT:
        since = np.argmax(stretch == worst) * design.step
        cure = (
            "add a term for what happens then" if len(design.data.clock.trend) else "use trend=True"
        )
        warn(
            f"The model misses when people are treated: from time {since:g} "
            f"it expects {expected[worst]:.0f} treatments, and there are {seen[worst]:.0f}. Its controls "
            f"and effects cannot be trusted. See fit.plot(), and {cure}.",
        )
