"""The corrected and the weighted estimands of every posterior draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from jaxcausal.gformula.correction.lives import Lives
from jaxcausal.gformula.correction.one_step import Passes, Sums, one_step
from jaxcausal.gformula.correction.passes import list_passes, list_stages
from jaxcausal.gformula.correction.ratio import Transport
from jaxcausal.gformula.correction.transports import list_transports
from jaxcausal.gformula.correction.weights import Stages, Weights, weigh
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.simulation.estimands import CONTRASTS
from jaxcausal.gformula.simulation.estimator import SUPPORT, Estimator
from jaxcausal.gformula.simulation.interventions import Regimes
from jaxcausal.gformula.simulation.montecarlo import ADDED_VARIANCE, Estimands, added_share
from jaxcausal.gformula.simulation.population import Groups
from jaxcausal.gformula.simulation.program import make_plan
from jaxcausal.gformula.simulation.steps import Totals
from jaxcausal.runtime.blocks import Routine, map_items
from jaxcausal.runtime.threads import Report, progress_bar

MOST_WAVES = 12
"""The correction costs the square of the waves, so it stops this many after time zero."""

_MOST_STRANDED, _MOST_PAIRS = 0.005, 8
_PILOT, _BATCH, _TABLE_BYTES = 50, 10, 2**27
_LEAST = 1e-9


class Corrected(NamedTuple):
    """Every draw's estimands, with NaN wherever the estimator does not exist or was not wanted.

    Attributes:
        added_variance: What the paths add to the corrected ones' variance, as a share of it.
        carriers: For the outcome and for survival, `Correction.carriers` by regime, wave and group.
    """

    corrected: Estimands
    weighted: Estimands
    added_variance: dict[str, np.ndarray]
    carriers: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Correction:
    """A posterior's weights under some regimes, and the estimands that they give.

    Attributes:
        estimator: That of a plan which runs every node, and reports both causes and the outcome.
        impossible: The nodes at which a regime plainly has no weights.
    """

    posterior: CohortPosterior
    estimator: Estimator
    groups: Groups
    transports: Transport
    impossible: Bool[np.ndarray, "regime node"]
    key: PRNGKeyArray

    @classmethod
    def of(
        cls,
        posterior: CohortPosterior,
        regimes: Regimes,
        plug_in: Estimator,
        groups: Groups,
        keys: tuple[PRNGKeyArray, PRNGKeyArray],
    ) -> Self:
        """Given the plug-in's estimator and groups, the key of its rules, and a key of its own."""
        plan = make_plan(
            posterior,
            regimes,
            keys[0],
            roles=("competing", "survival", "outcome"),
            dropout_shift=0.0,
            competing="removed" if plug_in.plan.simulator.direct else "kept",
        )
        imputed = posterior.imputed.reshape(len(plan.imputed), -1)
        plan = replace(plan, simulator=plan.simulator._replace(ranks=False), imputed=imputed)
        transports = list_transports(posterior.layout, plan)
        return cls(posterior, replace(plug_in, plan=plan), groups, *transports, keys[1])

    @cached_property
    def lives(self) -> Lives:
        """The observed lives."""
        return Lives.of(self.posterior, self.groups, direct=self.estimator.plan.simulator.direct)

    @cached_property
    def stages(self) -> Stages:
        """Where the weights change."""
        return list_stages(self.posterior.layout, self.estimator.plan, self.lives, self.transports)

    @property
    def possible(self) -> Bool[np.ndarray, "regime reported"]:
        """Where weights may exist, to judge by the regimes alone."""
        return ~np.logical_or.accumulate(self.impossible, axis=1)[:, self.estimator.plan.indices]

    @cached_property
    def pilot(self) -> Weights:
        """Over some evenly spaced draws: the mean of the table, and the median of the rest."""
        numbers, tables, others = self.posterior.evenly_spaced(_PILOT), 0.0, []
        for _, (table, *rest) in self._weigh(numbers):
            tables += table.sum(axis=0, dtype=float)
            others.append(rest)
        medians = (np.median(np.concatenate(own), axis=0) for own in zip(*others, strict=True))
        return Weights(tables / len(numbers), *medians)

    @property
    def strands(self) -> Bool[np.ndarray, "regime reported"]:
        """Where a regime has given more than a few people a treatment that no weight can stand for."""
        return self.pilot.stranded > _MOST_STRANDED

    @property
    def exists(self) -> Bool[np.ndarray, "regime reported group"]:
        """Where there are weights, and anybody who has one."""
        return (self.possible & ~self.strands)[..., None] & (self.pilot.size > 0)

    @cached_property
    def members(self) -> Float[np.ndarray, "group person"]:
        """Each person's sampling weight in each group, under the first draw's imputations."""
        return np.asarray(self.lives.members(self.estimator.plan.imputed[0]), float)

    @cached_property
    def carriers(self) -> Float[np.ndarray, "regime reported group"]:
        """The effective number of people whom a contrast rests on; infinite if it rests on none.

        It is the lesser of those who count for more under the regime than under the reference, and those
        who count for less. A regime that changes few people's treatment leaves few.
        """
        indices = self.estimator.plan.indices
        weights = self.pilot.table[:, self.stages.own[indices]] * self.lives.at_risk[indices]
        excess, sizes = weights - weights[self.estimator.reference], []
        for part in np.maximum(excess, 0), np.maximum(-excess, 0):
            total, squares = part @ self.members.T, part**2 @ self.members.T**2
            sizes.append(
                np.divide(total**2, squares, out=np.full_like(total, np.inf), where=squares > 0)
            )
        return np.minimum(*sizes)

    def estimate(
        self, wanted: Bool[np.ndarray, "regime reported group"], progress: bool
    ) -> Corrected:
        """The estimands of the wanted totals, with as many paths as their contrasts need."""
        layout, plan = self.posterior.layout, self.estimator.plan
        cohort, everyone = layout.cohort, np.arange(len(plan.imputed))
        # Every total rests on surviving each earlier interval.
        fatal = np.array([node.fatal for node in plan.reported])[:, None]
        wanted = wanted & np.logical_and.accumulate(wanted | ~fatal, axis=1)
        waves = np.minimum([node.wave for node in plan.reported], cohort.visit_waves - 1)
        reached = wanted & (waves <= cohort.origin + MOST_WAVES)[:, None]
        stops = np.max(reached.any(axis=2) * (1 + np.array(plan.indices)), axis=1)
        passes = list_passes(layout, plan, self.lives, self.stages, stops.tolist())
        observed, simulated = self._sum(everyone, passes, range(1), progress)
        first = self._estimands(observed + simulated, reached)

        some, again = self.posterior.evenly_spaced(2 * _PILOT), simulated.copy()
        again[some] = self._sum(some, passes, range(1, 2), progress=False).simulated
        second = self._estimands(observed + again, reached)
        noise = {
            name: np.mean((own - second[name])[some] ** 2, 0) / 2 for name, own in first.items()
        }
        added = {name: added_share(noise[name], own) for name, own in first.items()}
        worst = max(added[name].max() for name in CONTRASTS if name in added)
        if (pairs := int(min(1 + worst / ADDED_VARIANCE, _MOST_PAIRS))) > 1:
            more = self._sum(everyone, passes, range(1, pairs), progress).simulated
            simulated = (simulated + (pairs - 1) * more) / pairs
        return Corrected(
            self._estimands(observed + simulated, reached),
            self._estimands(self._life_table(observed), wanted),
            {name: share / pairs for name, share in added.items()},
            {
                role: self.estimator.by_wave(self.carriers[None], role, np.inf)[0]
                for role in ("outcome", "survival")
            },
        )

    def _weigh(self, numbers: Int[np.ndarray, " draw"]) -> Iterator[tuple[np.ndarray, Weights]]:
        """The weights of some draws, as many at a time as are cheap to hold."""
        size = len(self.stages.steps) * self.stages.rows * len(self.lives.weight)
        at_once = max(_TABLE_BYTES // (4 * size), 2 * _BATCH)
        for part in np.array_split(numbers.astype(np.int32), -(-len(numbers) // at_once)):
            yield part, self._map(weigh, (self.key,), part)

    def _sum(self, numbers: np.ndarray, passes: Passes, pairs: range, progress: bool) -> Sums:
        """Some draws' sums, averaged over some pairs of paths."""
        parts = []
        with progress_bar("Correcting", len(numbers) * len(pairs), progress) as bar:
            for part, weights in self._weigh(numbers):
                each = [
                    self._map(
                        one_step,
                        (passes, self.key, np.int32(pair)),
                        part,
                        weights.table,
                        report=bar.update,
                    )
                    for pair in pairs
                ]
                parts.append(np.mean(each, axis=0, dtype=float))
        return Sums(*np.concatenate(parts, axis=1))

    def _map(
        self,
        function: Callable,
        shared: tuple,
        numbers: np.ndarray,
        *arrays: np.ndarray,
        report: Report | None = None,
    ) -> Any:
        """A function of each numbered draw, its number, and its row of some arrays."""
        plan = self.estimator.plan
        return map_items(
            Routine(function, (plan.simulator,)),
            (plan.program, self.lives, self.stages, *shared),
            lambda own: (plan.draws(numbers[own]), numbers[own], *(array[own] for array in arrays)),
            len(numbers),
            most=_BATCH,
            report=report,
        )

    def _life_table(
        self, observed: Float[np.ndarray, "draw regime reported 3 group"]
    ) -> np.ndarray:
        """The weighted totals as a product over the intervals, as in Aalen and Johansen's estimator."""
        alive, value, failed = np.moveaxis(observed, 3, 0)
        passing = np.divide(alive, alive + failed, out=np.ones_like(alive), where=failed > 0)
        survival = np.cumprod(passing, axis=2)
        before = np.concatenate([np.ones_like(survival[:, :, :1]), survival[:, :, :-1]], axis=2)
        mean = value / np.maximum(alive, 1e-30)
        return np.stack([survival, survival * mean, before - survival], axis=3)

    def _estimands(self, sums: np.ndarray, wanted: np.ndarray) -> Estimands:
        """The estimands of some totals, once those are brought within the range of probabilities."""
        reported = self.estimator.plan.reported
        alive, value, failed = np.moveaxis(np.where(wanted[:, :, None], sums, np.nan), 3, 0)
        alive = np.clip(alive, _LEAST, 1)
        alive[:, :, 0] = 1
        binary = np.array([node.levels > 0 for node in reported])[:, None]
        value = np.where(binary, np.clip(value, 0, alive), value)
        event = np.array([node.role == "survival" for node in reported])
        risk = np.clip(np.cumsum(failed[:, :, event], axis=2), 0, 1 - alive[:, :, event])
        failed = np.zeros_like(alive)
        failed[:, :, event] = np.diff(risk, axis=2, prepend=0)
        unused = [0 * alive] * (1 + len(SUPPORT))
        estimands = self.estimator(Totals(alive, value, alive, value, failed, *unused))
        return {name: own for name, own in estimands.items() if name not in SUPPORT}
