"""From a request for a subcohort to the selection."""

from collections.abc import Hashable, Iterable, Sequence

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PRNGKeyArray

from jaxcausal.common.arguments import require_count, require_number
from jaxcausal.runtime.arrays import pad_to, padded_size
from jaxcausal.runtime.hardware import require_memory
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.survival.inference.posterior import HazardPosterior
from jaxcausal.survival.subcohort.forecast import Process, forecast
from jaxcausal.survival.subcohort.greedy import Search, choose
from jaxcausal.survival.subcohort.selection import Selection, describe
from jaxcausal.tables.errors import DataError, refuse, show
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.values.columns import read_numbers

FEWEST_DRAWS, MOST_DRAWS, _ENTRIES = 8, 48, 2e7


def select(
    posteriors: Sequence[HazardPosterior],
    n: int | None,
    horizon: float,
    key: PRNGKeyArray,
    candidates: Iterable[Hashable] | None,
    cost: pd.Series | None,
    budget: float | None,
    target: str | Sequence[str] | None,
    process: Process,
    progress: bool,
) -> Selection:
    """Check a request, forecast each candidate's information, and choose greedily.

    The arguments are those of `WeibullFit.select`, with the posterior of each fit.
    """
    followup = posteriors[0].covariates.followup
    people = as_generator(key).permutation(_candidates(followup, candidates))
    price = np.ones(len(people)) if cost is None else _costs(followup, cost, people)
    _check_request(n, horizon, budget, price)
    _check_fits(posteriors, process)
    labels, size = _targets(posteriors, target), padded_size(len(people), 3)
    parameters = (len(p.form.terms.labels) + 2 * np.size(p.form.prior.rate) for p in posteriors)
    entries = sum((count + 0.5) ** 2 / 2 for count in parameters)
    draws = int(np.clip(_ENTRIES / (size * entries), FEWEST_DRAWS, MOST_DRAWS))
    require_memory(
        3 * 4 * size * entries * draws,
        f"The information of {len(people):,} candidates",
        "Give fewer candidates=, or use fewer terms.",
        on_device=True,
    )
    # Sums of costs round, and must not put the last person a hair over the budget.
    money = np.finfo(float).max if budget is None else budget * (1 + 1e-12)

    with jax.enable_x64(True):
        forecasts = []
        for posterior, own in zip(posteriors, labels, strict=True):
            rows = np.flatnonzero(posterior.covariates.followup.last)[pad_to(people, size, "edge")]
            forecasts.append(
                forecast(posterior, rows, horizon, own, process, posterior.spread(draws), key)
            )
        costs = np.append(price, np.full(size - len(people), np.inf))
        totals, offers = tuple(f.observed for f in forecasts), tuple(f.offers for f in forecasts)
        targets, most = tuple(map(len, labels)), min(n or len(people), len(people))
        # Where n runs out before the money does, ranking by gain per cost can lose: try both rankings.
        per_cost = [True, False] if cost is not None and n is not None else [True]
        searches = (Search(totals, costs, np.float64(money), np.bool_(rule)) for rule in per_cost)
        orders = [choose(search, offers, targets, most, progress=progress) for search in searches]
    prices = None if cost is None else price
    selections = [describe(posteriors[0], forecasts, people, order, prices) for order in orders]
    return min(selections, key=lambda selection: selection.table["criterion"].iloc[-1])


def _candidates(
    followup: FollowUp, ids: Iterable[Hashable] | None
) -> Int[np.ndarray, " candidate"]:
    dead = followup.event[followup.last]
    if ids is None:
        return np.flatnonzero(~dead & ~followup.lost)
    wanted = pd.Index(list(ids)).unique()
    if wanted.dtype == bool:
        raise TypeError("candidates must be ids, not a mask.")
    people = followup.ids.get_indexer(wanted)
    refuse(
        (people < 0) | dead[people],
        followup.ids.name,
        lambda k: f"candidate {show(wanted[k])}",
        lambda k: (
            "the person is not in the follow-up."
            if people[k] < 0
            else "the person has had the event."
        ),
    )
    return np.sort(people)


def _costs(
    followup: FollowUp, cost: pd.Series, people: np.ndarray
) -> Float[np.ndarray, " candidate"]:
    def locate(k: int) -> str:
        return f"person {show(followup.ids[people[k]])}"

    if not isinstance(cost, pd.Series):
        raise TypeError(
            'cost must be a Series indexed by id, such as table.groupby("id")["fee"].last().'
        )
    if not cost.index.is_unique:
        raise DataError("cost must be indexed by id, with each person once.")
    series = cost.reindex(followup.ids[people]).rename(cost.name or "cost")
    price = read_numbers(series, locate)
    refuse(
        ~(price > 0), series.name, locate, lambda _: "a candidate's cost must be a number above 0."
    )
    return price


def _check_request(n: int | None, horizon: float, budget: float | None, price: np.ndarray) -> None:
    require_number("horizon", horizon)
    if horizon <= 0:
        raise ValueError(f"horizon must be above 0, not {horizon}.")
    if not len(price):
        raise ValueError("There are no candidates: everyone has had the event, or is lost.")
    if n is None and budget is None:
        raise ValueError("Give n, the number of people to choose, or a budget.")
    if n is not None:
        require_count("n", n)
        if n > len(price) and budget is None:
            raise ValueError(f"n is {n}, but there are only {len(price)} candidates.")
    if budget is not None:
        require_number("budget", budget)
        if budget < price.min():
            raise ValueError(
                f"A budget of {budget} pays for nobody: the least cost is {price.min()}."
            )


def _check_fits(posteriors: Sequence[HazardPosterior], process: Process) -> None:
    if any(posterior.form.spline is not None for posterior in posteriors):
        raise ValueError(
            "A selection forecasts with a Weibull baseline and constant effects. Choose with such a fit, "
            "which may have splines of covariates and strata(), and analyse with any."
        )
    first, *others = (posterior.covariates.followup for posterior in posteriors)
    for other in others:
        if not (
            first.ids.equals(other.ids)
            and np.array_equal(first.stop[first.last], other.stop[other.last])
        ):
            raise ValueError(
                "The fits in also= must be of the same people, followed to the same times."
            )
    names = [v.name for p in posteriors for v in p.covariates.variables if len(v.levels) <= 2]
    for name, function in process.items():
        if name not in names:
            raise ValueError(
                f"There is a process for {name!r}, but the continuous and binary covariates are {names}."
            )
        if not callable(function):
            raise TypeError(
                f"The process of {name!r} must be a function such as "
                f"lambda last: numpyro.distributions.Normal(last[{name!r}], 1.5)."
            )


def _targets(
    posteriors: Sequence[HazardPosterior], target: str | Sequence[str] | None
) -> list[list[str]]:
    """Each model's terms that matter, whatever their spacing. A spline or factor brings all its columns."""
    labels = [posterior.covariates.hazard.labels for posterior in posteriors]
    if target is not None:
        wanted = {_squeezed(name) for name in ([target] if isinstance(target, str) else target)}
        names = [_names(posterior) for posterior in posteriors]
        if unknown := wanted.difference(*(own for each in names for own in each)):
            raise ValueError(f"The target {sorted(unknown)} is not among the terms {labels}.")
        labels = [
            [label for label, own in zip(*pair, strict=True) if own & wanted]
            for pair in zip(labels, names, strict=True)
        ]
    if not all(labels):
        raise ValueError("Each model needs at least one term among the targets.")
    return labels


def _squeezed(name: object) -> str:
    return "".join(str(name).split())


def _names(posterior: HazardPosterior) -> list[set[str]]:
    """For each coefficient, its own label and that of the term as it was written."""
    covariates = posterior.covariates
    written, columns = (
        covariates.formula.terms.terms,
        covariates.formula.columns(covariates.variables),
    )
    return [
        {_squeezed(term), _squeezed(covariates.hazard.labels[k])}
        for (term, _), own in zip(written, columns, strict=True)
        for k in own
    ]
