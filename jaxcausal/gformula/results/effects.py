"""The posterior effects of some regimes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcausal.gformula.results import confounding
from jaxcausal.gformula.results.estimates import Estimates
from jaxcausal.gformula.simulation.estimands import CONTRASTS, saie
from jaxcausal.gformula.simulation.montecarlo import worst_added_variance
from jaxcausal.results.idata import data_tree
from jaxcausal.results.origin import recorded
from jaxcausal.results.result import Result
from jaxcausal.results.summary import check_convergence, summarise
from jaxcausal.tables.cohort.outline import Outline

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

KEYS = ["estimand", "regime", "time", "group"]
_ESTIMATORS = np.array(["plug-in", "both", "corrected"])


@dataclass(frozen=True, eq=False, repr=False)
class Effects(Result):
    """The posterior effects of some regimes, which `GFormulaFit.compare` returns.

    The estimands are `mean` (of the outcome, among survivors), `survival`, `pcie`,
    `survival_difference`, `intervened` (the share of survivors whose treatment was changed) and,
    given strata, `saie`. A binary outcome also has `mean_ratio` and `odds_ratio`. With deaths or
    events there are `restricted_mean` and `restricted_mean_difference`. If there is an event, or death
    is the outcome or has a competing cause, there are `risk`, `risk_difference`, `risk_ratio` and
    `competing_risk`. Where there is an event, survivors are those alive and free of it. In a study
    with no time column, `average_effect` takes the place of `pcie`.

    Attributes:
        draws: Each estimand's draws; NaN at waves where it is not defined.
        regimes, groups: The labels of their axes. The natural course and "all" come first.
        reference: The regime that the others are contrasted with.
        people: The number of pseudo-persons per draw and regime.
        added_variance: The variance that simulation added, as a share of the posterior's own.
        support: What `positivity` reports.
        competing: Whether any competing event was "kept" or "removed". If it was removed, there is no
            `competing_risk`.
        corrected: By estimand, the rows whose draws are corrected. All others are the plug-in's.
        outcome_sd: The standard deviation of the outcome at each wave, for E-values.

    Example:
        print(effects)
    """

    draws: dict[str, Float[np.ndarray, "chain draw regime wave group"]]
    regimes: tuple[str, ...]
    reference: str
    groups: tuple[Any, ...]
    outline: Outline
    people: int
    added_variance: dict[str, Float[np.ndarray, "regime wave group"]]
    support: dict[str, Float[np.ndarray, "chain draw treatment regime wave"]]
    competing: Literal["kept", "removed"] = "kept"
    corrected: dict[str, Bool[np.ndarray, "regime wave group"]] = field(default_factory=dict)
    outcome_sd: Float[np.ndarray, " wave"] | None = None

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the posterior of every estimand.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row per `estimand`, `regime`, `time` and `group`. Its `estimator` is "plug-in" or
            "corrected", and then come the columns `mean`, `sd`, `lower`, `upper`, `mcse`, `ess` and `r_hat`.

        Example:
            print(effects.summary().query("estimand == 'pcie' and group == 'all'"))
        """
        labels, draws = self._rows()
        return labels.join(summarise(draws, prob))

    def simulation_error(self) -> pd.DataFrame:
        """Report how much the finite number of pseudo-persons widened the posterior.

        Returns:
            The summary's labels, and `added_variance`: the variance that simulation added to each
            row, as a share of the posterior's own.

        Example:
            print(effects.simulation_error().query("estimand == 'pcie'")["added_variance"].max())
        """
        shares = [self.added_variance[name][self._reported(name)] for name in self.draws]
        return self._rows()[0].assign(added_variance=np.concatenate(shares))

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        coords = {
            "regime": list(self.regimes),
            "time": self.outline.times.to_numpy(),
            "group": [str(group) for group in self.groups],
        }
        draws = {name: own[:, :, :, self.outline.origin :] for name, own in self.draws.items()}
        return data_tree({"posterior": draws}, dict.fromkeys(self.draws, KEYS[1:]), coords)

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot each estimand over time, for each group.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            effects.plot()
        """
        from jaxcausal.gformula.results.plots import plot_effects

        summary, direct = self.summary(prob=prob), self.competing == "removed"
        return plot_effects(self.outline, self.regimes, summary, prob, direct=direct)

    def plot_by_age(self, *, prob: float = 0.95) -> Figure:
        """Plot trajectories, effects and survival over the lifespan, if the groups are ages at entry.

        The ages must be in the units of the cohort's time.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            effects.plot_by_age()
        """
        from jaxcausal.gformula.results.plots import plot_by_age

        if len(self.groups) < 2 or not all(isinstance(g, int | float) for g in self.groups[1:]):
            raise ValueError("plot_by_age needs compare(by=...) with the age at entry, as numbers.")
        return plot_by_age(self.outline, self.regimes, self.summary(prob=prob), prob)

    @recorded
    def between_groups(self, reference: Any = None) -> Estimates:
        """Contrast the groups of `compare(by=...)`.

        Args:
            reference: The group that the others are contrasted with; by default, the first.

        Returns:
            The posterior of each group's estimands less the reference's. The `estimator` is "both" where
            just one of the two is corrected.

        Example:
            differences = effects.between_groups(50)
        """
        levels = self.groups[1:]
        if len(levels) < 2 or reference not in (None, *levels):
            raise ValueError(
                f"This needs compare(by=...), and a reference among its groups {levels}."
            )
        base = 1 + (0 if reference is None else levels.index(reference))
        others = [k for k in range(1, len(self.groups)) if k != base]
        differences = replace(
            self,
            draws={name: v[..., others] - v[..., [base]] for name, v in self.draws.items()},
            corrected={
                n: (1 * v[..., others] + v[..., [base]]) / 2 for n, v in self.corrected.items()
            },
            groups=tuple(f"{self.groups[k]} - {self.groups[base]}" for k in others),
        )
        return Estimates("between_groups", *differences._rows(), self.outline, self.regimes)

    @recorded
    def saie_grid(
        self, *, gap: Sequence[float], monotonicity: Sequence[float] = (0, 0.5, 1)
    ) -> Estimates:
        """The survivor average intervention effect at the outcome's last wave, over a grid of `Strata`.

        Args:
            gap: The values of `Strata.gap`, in the outcome's units.
            monotonicity: The values of `Strata.monotonicity`, from 0 to 1.

        Returns:
            The posterior for each regime, group and pair of values.

        Example:
            effects.saie_grid(gap=[0, 0.05, 0.1]).summary()
        """
        outcome, base = self.outline.outcome, self.regimes.index(self.reference)
        if outcome is None or len(self.regimes) < 2 or "survival" not in self.draws:
            raise ValueError("The SAIE needs an outcome among survivors, and a regime.")
        if not (np.isfinite(gap).all() and all(0 <= value <= 1 for value in monotonicity)):
            raise ValueError("Each gap must be a number, and each monotonicity between 0 and 1.")
        pcie, survival = (
            self.draws[name][:, :, :, outcome.waves[-1]]
            for name in (self.outline.effect, "survival")
        )
        labels, draws = [], []
        for (r, regime), (g, group), delta, lam in itertools.product(
            enumerate(self.regimes), enumerate(self.groups), gap, monotonicity
        ):
            if r != base:
                labels.append((regime, group, delta, lam))
                draws.append(
                    saie(pcie[..., r, g], survival[..., r, g], survival[..., base, g], delta, lam)
                )
        table = pd.DataFrame(labels, columns=["regime", "group", "gap", "monotonicity"])
        return Estimates("saie", table, np.stack(draws, axis=-1), self.outline)

    def e_values(self, *, prob: float = 0.95) -> pd.DataFrame:
        """How strong a confounder that was never measured would have to be, to explain each effect away.

        An E-value of 2 says that it would have to double the chance of the treatment and the risk of the
        outcome, given all that was measured. A continuous outcome's effect is first turned into a rough
        risk ratio, through the outcome's standard deviation.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            For each effect on the outcome and on the risk: its labels, the median `risk_ratio`, the
            `e_value` of that, and the `e_value_limit` of the interval's end that is nearer to no effect.

        Example:
            print(effects.e_values().query("time == 15"))
        """
        return confounding.e_values(self._for_confounding, prob)

    @recorded
    def tipping_point(
        self,
        *,
        with_treatment: Sequence[float] | None = None,
        with_outcome: Sequence[float] | None = None,
    ) -> Estimates:
        """The effects at their last time, less the most bias that an unmeasured confounder could give.

        The bias is taken off in the direction of no effect. By default the strengths span the E-values.

        Args:
            with_treatment: How many times as common the confounder is under one treatment as under another.
            with_outcome: By how many times it multiplies the risk of the outcome.

        Returns:
            The posterior of each effect for each pair of strengths.

        Example:
            effects.tipping_point().plot()
        """
        return confounding.tipping_point(self._for_confounding, with_treatment, with_outcome)

    @recorded
    def positivity(self) -> Estimates:
        """How far each regime strays from the data, among survivors at each wave.

        The measures are the shares `intervened` on, given a value `outside` all that was observed at
        the wave, and given one that is `unusual` for their history (under 1 in 1,000); and, for a
        continuous treatment, the mean `distance` of changed values from what the history predicts,
        in standard deviations.

        Returns:
            The posterior of each `measure`, by `treatment`, `regime` and `time`.

        Example:
            support = effects.positivity()
        """
        support, changed = self.support, self.support["changed"]
        measures = {
            "intervened": changed,
            "outside": support["outside"],
            "unusual": support["unusual"],
        }
        measures["distance"] = support["distance"] / np.maximum(changed, 1e-30)
        labels, draws = [], []
        for (measure, values), (k, treatment), r in itertools.product(
            measures.items(), enumerate(self.outline.treatments), range(1, len(self.regimes))
        ):
            known = len(treatment.levels) <= {"unusual": 2, "distance": 0}.get(measure, np.inf)
            for wave in (own for own in treatment.waves if known and own >= self.outline.origin):
                labels.append((measure, treatment.name, self.regimes[r], self.outline.waves[wave]))
                draws.append(values[:, :, k, r, wave])
        if not labels:
            raise ValueError("Positivity is a property of a regime, and there is none.")
        table = pd.DataFrame(labels, columns=["measure", "treatment", "regime", "time"])
        return Estimates("positivity", table, np.stack(draws, axis=-1), self.outline, self.regimes)

    def __repr__(self) -> str:
        table, draws = self._rows()
        table = table[(table["group"] == self.groups[0]) & table["estimand"].isin(CONTRASTS)]
        table = table[(table["estimand"] != "survival_difference") | self.outline.mortal]
        last = table.groupby(["estimand", "regime"], sort=False).tail(1)
        last = last.reset_index(drop=True).join(summarise(draws[..., last.index]))
        shown = last[[*KEYS[:3], "estimator", "mean", "lower", "upper"]]
        changed = self.support["changed"].any(axis=(0, 1, 2, 4))
        idle = [name for name, acts in zip(self.regimes[1:], changed[1:], strict=True) if not acts]
        return (
            f"Effects against {self.reference!r}. {self.people:,} pseudo-persons per draw added at "
            f"most {worst_added_variance(self.added_variance):.1%} to the variance of a contrast.\n"
            + "The competing event is removed.\n" * (self.competing == "removed")
            + "".join(f"Regime {name!r} changed nobody's treatment.\n" for name in idle)
            + shown.to_string(index=False, float_format="{:.3g}".format)
        )

    @property
    def _for_confounding(self) -> confounding.Rows:
        return confounding.Rows(*self._rows(), self.outline, self.outcome_sd)

    def _reported(self, name: str) -> np.ndarray:
        """Where an estimand is defined: not at waves without it, nor for a regime against itself."""
        defined = ~np.isnan(self.draws[name][0, 0])
        defined[self.regimes.index(self.reference)] &= name not in CONTRASTS
        defined[0] &= not name.startswith("intervened")
        return defined

    def _rows(self) -> tuple[pd.DataFrame, Float[np.ndarray, "chain draw row"]]:
        labels = [
            (name, self.regimes[regime], self.outline.waves[wave], self.groups[group])
            for name in self.draws
            for regime, wave, group in np.argwhere(self._reported(name))
        ]
        draws = [values[:, :, self._reported(name)] for name, values in self.draws.items()]
        shares = [
            np.broadcast_to(self.corrected.get(name, 0), own.shape[2:])[self._reported(name)]
            for name, own in self.draws.items()
        ]
        estimator = _ESTIMATORS[(2 * np.concatenate(shares)).astype(int)]
        table = pd.DataFrame(labels, columns=KEYS).assign(estimator=estimator.tolist())
        return table, np.concatenate(draws, axis=2)


def check_effects(effects: Effects) -> Effects:
    """The effects, after any warning that the chains are too short for them."""
    summary = effects.summary()
    names = ["{} of {!r} at {} in group {}".format(*row) for row in summary[KEYS].to_numpy()]
    check_convergence(summary, names)
    return effects


@recorded
def side_by_side(analyses: Mapping[str, Effects], *, estimand: str | None = None) -> Estimates:
    """Set one estimand, at its last wave, side by side under several analyses.

    Args:
        analyses: The effects of each analysis, by name.
        estimand: The estimand to show; by default, the effect on the outcome.

    Returns:
        Its posterior for each `analysis`, `regime` and `group`, with the `estimator`.

    Example:
        print(jc.side_by_side({"As measured": effects, "Cholesterol imputed": pooled_effects}))
    """
    tables, draws = [], []
    for name, effects in analyses.items():
        labels, values = effects._rows()
        rows = labels["estimand"] == (wanted := estimand or effects.outline.effect)
        if not rows.any():
            raise ValueError(f"Analysis {name!r} has no {wanted!r}; it has {list(effects.draws)}.")
        rows &= labels["time"] == labels.loc[rows, "time"].max()
        tables.append(labels[rows].assign(analysis=name)[["analysis", *KEYS, "estimator"]])
        draws.append(values[..., rows.to_numpy()])
    # Analyses may differ in their number of chains: lay each end to end, and thin to the shortest.
    chains = min(values.shape[0] for values in draws)
    length = min(values.shape[0] * values.shape[1] for values in draws) // chains
    flat = [values.reshape(-1, values.shape[2]) for values in draws]
    thinned = [
        values[np.linspace(0, len(values) - 1, chains * length).astype(int)] for values in flat
    ]
    stacked = np.hstack(thinned).reshape(chains, length, -1)
    return Estimates("analyses", pd.concat(tables, ignore_index=True), stacked, effects.outline)
