"""Mahalanobis matching: at baseline, to thin the untreated; and in risk sets, as a comparator."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from jaxcausal.common.arguments import require_count, require_number
from jaxcausal.indication.inference.design import TermColumns
from jaxcausal.indication.model.matched import MatchedFollowUp
from jaxcausal.indication.model.timeline import Timeline
from jaxcausal.indication.results.arms import Entries, bootstrap_arms
from jaxcausal.indication.results.effects import WindowEffects, read_windows
from jaxcausal.results.idata import data_tree
from jaxcausal.results.origin import recorded
from jaxcausal.results.result import Result
from jaxcausal.sampling.coefficients import orthogonalise
from jaxcausal.sampling.seeds import Seed, as_generator, as_key
from jaxcausal.tables.errors import DataError
from jaxcausal.tables.followup.followup import FollowUp

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Matching(Result):
    """Each treated person's nearest untreated one, which `match` returns.

    Attributes:
        pairs: The `treated` id, the `control` id, and their Mahalanobis `distance`.
        followup: The treated and their controls, each once. Its `everyone` is the follow-up that they
            were chosen from.
        balance: For each term: the means of the `treated`, the `untreated` and the `matched`, and the
            standardised differences `before` and `after`, in the two groups' pooled deviation.

    Example:
        print(matching.pairs.head())
    """

    pairs: pd.DataFrame
    followup: MatchedFollowUp
    balance: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """Report the balance of the terms. Nothing is sampled, so there are no intervals.

        Returns:
            A row per term, with the columns of `balance`.

        Example:
            print(matching.summary())
        """
        return self.balance.copy()

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        columns = {name: own.to_numpy() for name, own in self.balance.items()}
        dims, coords = dict.fromkeys(columns, ("term",)), {"term": self.balance.index}
        return data_tree({"constant_data": columns}, dims, coords)

    def plot(self) -> Figure:
        """Plot the standardised differences before and after matching.

        Returns:
            A Matplotlib figure.

        Example:
            matching.plot()
        """
        from jaxcausal.indication.results.plots import plot_balance

        return plot_balance(self.balance)

    def __repr__(self) -> str:
        controls = self.pairs["control"].nunique()
        return f"{len(self.pairs)} treated matched to {controls} untreated\n{self.balance}"


def _whitened(
    followup: FollowUp, on: str | Sequence[str], treated: Hashable, used: Bool[np.ndarray, " row"]
) -> tuple[TermColumns, Float[np.ndarray, "row term"]]:
    """The terms, and coordinates in which Euclid's distance is Mahalanobis's."""
    text = on if isinstance(on, str) else " + ".join(f"`{name}`" for name in on)
    columns = TermColumns.of(followup, text, treated, used)
    if not columns.terms.labels:
        raise ValueError("on must name at least one column to match on.")
    return columns, (orthogonalise(columns.matrix[:, used]) @ columns.matrix).T


def _nearest(
    x: np.ndarray,
    rows: Int[np.ndarray, " case"],
    among: Int[np.ndarray, " option"],
    rng: np.random.Generator,
) -> tuple[np.ndarray, Int[np.ndarray, " case"]]:
    """The distance to each row's nearest option, and that option. Identical ones are equally likely."""
    points, group, counts = np.unique(x[among], axis=0, return_inverse=True, return_counts=True)
    distance, best = KDTree(points).query(x[rows])
    place = np.cumsum(counts)[best] - 1 - rng.integers(counts[best])
    return distance, among[np.argsort(group, kind="stable")[place]]


@recorded
def match(
    followup: FollowUp, *, treated: Hashable, on: str | Sequence[str], seed: Seed
) -> Matching:
    """Match each person ever treated to the nearest never treated, on first rows, with replacement.

    This chooses people by their treatment. So the matched follow-up carries those who were left out, and
    `Indication` puts them in its likelihood: its fit is the fit to everyone.

    Args:
        followup: The data.
        treated: A 0/1 column that turns to 1 at treatment.
        on: A formula, or a list of columns.
        seed: What breaks ties between identical people.

    Returns:
        The pairs, their follow-up, and the balance of the terms before and after matching.

    Example:
        matching = jc.indication.match(patients, treated="on_drug", on="x1 + z1", seed=0)
    """
    ever, first = Timeline.of(followup, treated).treated, np.flatnonzero(followup.first)
    if ever.all() or not ever.any():
        raise DataError(f"Column {treated!r}: matching needs both treated and untreated people.")
    columns, x = _whitened(followup, on, treated, followup.first)
    distance, rows = _nearest(x, first[ever], first[~ever], as_generator(seed))
    controls = followup.person[rows]
    pairs = pd.DataFrame(
        {"treated": followup.ids[ever], "control": followup.ids[controls], "distance": distance}
    )
    groups = {"treated": first[ever], "untreated": first[~ever], "matched": np.unique(rows)}
    table = pd.DataFrame(
        {name: columns.matrix[:, own].mean(axis=1) for name, own in groups.items()},
        pd.Index(columns.terms.labels, name="term"),
    )
    spread = np.sqrt(
        np.mean([columns.matrix[:, first[own]].var(axis=1) for own in (ever, ~ever)], axis=0)
    )
    table["before"], table["after"] = (
        (table["treated"] - table[name]) / spread for name in ("untreated", "matched")
    )
    kept = followup.only(ever | np.isin(np.arange(len(ever)), controls))
    everyone = followup.everyone if isinstance(followup, MatchedFollowUp) else followup
    return Matching(pairs, MatchedFollowUp.of(kept, everyone), table)


@recorded
def risk_set_match(
    followup: FollowUp,
    *,
    treated: Hashable,
    on: str | Sequence[str],
    windows: Iterable[float] | float,
    horizon: float,
    seed: Seed,
    draws: int = 2000,
) -> WindowEffects:
    """The effect on the treated of treating now rather than waiting, by a Bayesian bootstrap.

    Each treated person is matched to the nearest who is then followed and not yet treated, on the
    covariates then in force. A control stays one if they are treated later.

    Args:
        followup: The data.
        treated: A 0/1 column that turns to 1 at treatment.
        on: A formula, or a list of columns.
        windows: Times since the first start, within which treatments count.
        horizon: How long after the treatment survival is compared.
        seed: An integer or a JAX key.
        draws: The number of bootstrap draws.

    Returns:
        The posterior of the effect, and of each arm's survival, for each window.

    Example:
        jc.indication.risk_set_match(
            patients, treated="on_drug", on="x1 + z1", windows=[3, 6], horizon=6, seed=0
        )
    """
    require_number("horizon", horizon)
    require_count("draws", draws)
    windows, timeline, rng = (
        read_windows(windows, np.inf),
        Timeline.of(followup, treated),
        as_generator(seed),
    )
    when = timeline.treated_at[followup.person]
    _, x = _whitened(
        followup, on, treated, (timeline.start <= when) & (timeline.start < windows[-1])
    )
    cases = np.flatnonzero((timeline.start == when) & (when < windows[-1]))
    if not len(cases):
        raise DataError(f"Column {treated!r}: nobody is treated within the window.")
    controls = np.empty_like(cases)
    for time in np.unique(when[cases]):
        among = np.flatnonzero((timeline.start <= time) & (time < timeline.stop) & (when > time))
        if not len(among):
            raise DataError(
                f"Column {treated!r}: nobody is left untreated at {time:g}. Use shorter windows."
            )
        controls[when[cases] == time] = _nearest(x, cases[when[cases] == time], among, rng)[1]
    people = followup.person[np.append(cases, controls)]
    entries = Entries(
        np.arange(len(people)) < len(cases),
        timeline.exit[people],
        timeline.died[people],
        np.unique(people, return_inverse=True)[1],
    )

    def take(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        begins = np.tile(when[cases], (len(numbers), 2))
        return begins, np.ones_like(begins)

    survival = bootstrap_arms(as_key(seed), entries, take, draws, windows, horizon)
    return WindowEffects.of(survival[None], windows, horizon)
