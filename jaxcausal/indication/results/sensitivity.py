"""The effect under other priors of the chance of treatment once indicated, by reweighting the draws."""

from collections.abc import Iterable

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from numpyro.distributions import Distribution
from scipy.special import logit, softmax

from jaxcausal.common.arguments import require_number
from jaxcausal.common.notices import warn
from jaxcausal.indication.inference.joint import LEVEL_WIDTH
from jaxcausal.indication.inference.posterior import IndicationPosterior
from jaxcausal.indication.results.effects import MAX_EMPTY
from jaxcausal.results.profile import Profile
from jaxcausal.results.summary import PriorWarning, check_convergence


def read_chances(chances: Iterable[float], spread: float) -> Float[np.ndarray, " chance"]:
    """The distinct chances in order."""
    require_number("spread", spread)
    if spread <= 0:
        raise ValueError(f"spread must be above 0, not {spread}.")
    values = np.unique(list(chances) if isinstance(chances, Iterable) else chances)
    if values.dtype.kind != "f" or not len(values) or not np.all((values > 0) & (values < 1)):
        raise ValueError(f"chances must be numbers between 0 and 1, not {chances!r}.")
    return values


def fitted_log_prior(posterior: IndicationPosterior) -> Float[np.ndarray, "chain draw"]:
    """The log-density, up to a constant, that the fit's own prior gave to the assignment's level."""
    prior, (level, slopes) = posterior.design.data.assignment, posterior.parameters.assignment
    if prior.intercept is None:
        return -0.5 * ((level - prior.centre) / LEVEL_WIDTH) ** 2
    whole = (
        isinstance(prior.intercept, Distribution)
        and prior.intercept.support(np.r_[-1e9, 1e9]).all()
    )
    if not whole:
        raise ValueError(
            "This fit's assignment[Intercept] is fixed or limited, or its prior could not be saved, so "
            "its draws cannot show what other priors would give. Fit with the default prior."
        )
    with jax.enable_x64(True):
        return np.asarray(prior.intercept.log_prob(level - slopes @ prior.slopes.centre))


def reweighted(
    effect: Float[np.ndarray, "chain draw"],
    level: Float[np.ndarray, "chain draw"],
    log_prior: Float[np.ndarray, "chain draw"],
    chances: Float[np.ndarray, " chance"],
    spread: float,
    horizon: float,
) -> Profile:
    """The effect's draws under a normal prior of the level around each chance's log odds.

    Resampling is systematic, and keeps the draws in order. Repeats are therefore neighbours, so that the
    usual effective sample size allows for the weights.
    """
    if np.isnan(effect).all():
        raise ValueError(
            "An arm is empty in every draw, so there is no effect. Use a wider window."
        )
    log_ratios = -0.5 * ((level[..., None] - logit(chances)) / spread) ** 2 - log_prior[..., None]
    defined, places = ~np.isnan(effect), (np.arange(effect.size) + 0.5) / effect.size
    empty = softmax(log_ratios, axis=(0, 1))[~defined].sum(axis=0)
    if empty.max() > MAX_EMPTY:
        warn(
            f"Under the prior chance {chances[empty.argmax()]:g}, an arm is empty, or censored before the "
            f"horizon, in {empty.max():.0%} of the posterior. The effect is that of the other draws. Use a "
            "wider window.",
            PriorWarning,
        )
    draws = [
        effect[defined][np.searchsorted(np.cumsum(weights), places)].reshape(effect.shape)
        for weights in softmax(log_ratios[defined], axis=0).T
    ]
    labels = pd.Index(chances, name="Prior chance of treatment once indicated")
    title = f"Effect on survival to {horizon:g}"
    profile = Profile("effect", title, labels, np.dstack(draws), curve=len(chances) > 1)
    summary = profile.summary()
    # One draw that takes all the weight is no constant.
    check_convergence(summary.assign(sd=1), [f"the effect for the chance {c:g}" for c in chances])
    return profile
