"""Posterior summaries, and the check that the chains can be trusted.

The diagnostics are those that ArviZ reports, computed by NumPyro's estimators for all quantities at
once. ArviZ's own functions loop over the quantities, and a fit may have tens of thousands of imputed
values: they take twice as long in `benchmarks.libraries`, and give no R-hat for a single chain.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri
from scipy.stats import rankdata

from jaxcausal.common.notices import warn

MAX_R_HAT = 1.05
MIN_ESS = 100
GOAL_R_HAT, GOAL_ESS = 1.03, 200
"""What sampling goes on for. The margin is for quantities that are computed from the draws later."""

_MIN_DRAWS = 8
_BLOCK = 2**21

type Draws = Float[np.ndarray, "chain draw quantity"]


class ConvergenceWarning(UserWarning):
    """The chains or the simulation are too short for what is reported.

    Example:
        with warnings.catch_warnings(action="error", category=jc.ConvergenceWarning):
            jc.WeibullPH(study.formula).fit(two_rounds, seed=0)  # stops if the chains are too short
    """


class PriorWarning(UserWarning):
    """The data say so little that the prior decides the answer.

    Example:
        with warnings.catch_warnings(action="error", category=jc.PriorWarning):
            indication_fit.effects(seed=1)  # stops if an arm is often empty
    """


def _halves(draws: Draws) -> Draws:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Draws) -> Draws:
    ranks = rankdata(draws.reshape(-1, draws.shape[2]), axis=0)
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def _effective_size(halves: Draws) -> Float[np.ndarray, " quantity"]:
    total = halves.shape[0] * halves.shape[1]
    return total / np.maximum(total / effective_sample_size(halves), 1 / np.log10(total))


def summarise(draws: Draws, prob: float = 0.95) -> pd.DataFrame:
    """A row per quantity: mean, sd, equal-tailed interval, and the diagnostics.

    `ess` is the bulk effective sample size, `r_hat` the rank-normalised split R-hat, and `mcse` the
    Monte Carlo error of the mean. A constant has no error, and no `ess` or `r_hat`.
    """
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, not {prob!r}.")
    if draws.size > _BLOCK and draws.shape[2] > 1:
        parts = np.array_split(draws, 2, axis=2)
        return pd.concat([summarise(part, prob) for part in parts], ignore_index=True)
    draws = np.asarray(draws, float)
    flat = draws.reshape(draws.shape[0] * draws.shape[1], -1)
    lower, upper = np.quantile(flat, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    varies = np.ptp(flat, axis=0) > 0
    sd = np.where(varies, flat.std(axis=0, ddof=min(len(flat) - 1, 1)), 0)
    mcse, ess, r_hat = np.full((3, len(sd)), np.nan)
    mcse[~varies] = 0
    if draws.shape[1] >= _MIN_DRAWS and varies.any():
        halves = _halves(draws[..., varies])
        bulk = _normal_scores(halves)
        folded = _normal_scores(np.abs(halves - np.median(halves, axis=(0, 1))))
        with np.errstate(invalid="ignore", divide="ignore"):
            mcse[varies] = sd[varies] / np.sqrt(_effective_size(halves))
            ess[varies] = _effective_size(bulk)
            r_hat[varies] = np.fmax(gelman_rubin(bulk), gelman_rubin(folded))
    columns = {"mean": flat.mean(axis=0), "sd": sd, "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"mcse": mcse, "ess": ess, "r_hat": r_hat})


def summarise_exp(logs: Draws, prob: float = 0.95) -> pd.DataFrame:
    """`summarise` of exp(`logs`), whose diagnostics hold even where the values overflow."""
    top, table = logs.max(axis=(0, 1)), summarise(logs, prob)
    sizes, ends = ["mean", "sd", "mcse"], ["lower", "upper"]
    with np.errstate(over="ignore", divide="ignore"):
        table[sizes] = np.exp(np.log(summarise(np.exp(logs - top), prob)[sizes]) + top[:, None])
        table[ends] = np.exp(table[ends])
    return table


def slowest_first(draws: Draws) -> Int[np.ndarray, " quantity"]:
    """The quantities in order of the share of their variance that lies between the chains' halves.

    It picks out those with the worst R-hat, at a small part of the cost of `summarise`.
    """
    between = np.concatenate(
        [
            half.mean(axis=1, dtype=float)
            for half in np.array_split(draws, min(draws.shape[1], 2), 1)
        ]
    ).var(axis=0)
    total = draws.var(axis=(0, 1), dtype=float)
    return np.argsort(-between / np.where(total > 0, total, np.inf), kind="stable")


def is_precise(summary: pd.DataFrame) -> bool:
    """Whether every quantity that varies meets the goals."""
    met = (summary["r_hat"] <= GOAL_R_HAT) & (summary["ess"] >= GOAL_ESS)
    return bool((met | (summary["sd"] == 0)).all())


def check_convergence(summary: pd.DataFrame, names: Sequence[str]) -> None:
    """Warn, naming the worst, if any quantity that varies has a high R-hat or few effective draws."""
    sound = (summary["r_hat"] <= MAX_R_HAT) & (summary["ess"] >= MIN_ESS)
    varies = summary["sd"] != 0
    bad = np.flatnonzero(varies & ~sound)
    if not len(bad):
        return
    worst = int(bad[np.argmin(summary["ess"].to_numpy()[bad])])
    warn(
        f"The chains are too short for {len(bad)} of {varies.sum()} quantities (R-hat above "
        f"{MAX_R_HAT}, or under {MIN_ESS} effective draws). The worst is {names[worst]}: R-hat "
        f"{summary['r_hat'].iloc[worst]:.2f}, {summary['ess'].iloc[worst]:.0f} effective draws. "
        "Run them on with fit = fit.extend(); or, if the fit came from a file, fit again and extend that. "
        "If R-hat stays high, fit with a longer warmup=.",
        ConvergenceWarning,
    )


def check_divergences(diverging: Bool[np.ndarray, "chain draw"]) -> None:
    """Warn if any trajectory diverged, which can bias the posterior."""
    if diverging.any():
        warn(
            f"{diverging.sum()} of {diverging.size} trajectories diverged, so part of the posterior "
            "may be missed. Fit again with target_accept=0.95 or above, or with narrower priors.",
            ConvergenceWarning,
        )
