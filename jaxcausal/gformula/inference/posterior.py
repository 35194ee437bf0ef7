"""The draws of every conditional model, and of the gaps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula.inference.completed import Response
from jaxcausal.gformula.inference.joint import joint_job
from jaxcausal.gformula.inference.tasks import Task
from jaxcausal.gformula.model.equations import Equation
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.learners.protocol import SiteDraw
from jaxcausal.learners.rows import padded
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.runtime.blocks import Routine, map_draws
from jaxcausal.runtime.programs import STORE
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.continuation import Sampled

_BATCH = 50
MOST_FITTED_ROWS = 2**15


@dataclass(frozen=True, eq=False)
class CohortPosterior:
    """For each equation of a layout: its model, and its draws as arrays led by (chain, draw).

    Attributes:
        fitted: Each equation's mean fitted value, standardised.
        imputed: The values in the layout's gaps.
        counts: How many values of each node were offered in the draw's last sweep, and accepted.
        key: What predictive draws come from.
        densities: By equation, what the user's own learners must reproduce when they are given again.
    """

    layout: Layout
    schedule: Schedule
    models: tuple[Any, ...]
    draws: tuple[PyTree, ...]
    fitted: Float[np.ndarray, "chain draw equation"]
    imputed: Float[np.ndarray, "chain draw gap"]
    counts: Float[np.ndarray, "chain draw 2 node"]
    key: PRNGKeyArray
    densities: dict[int, np.ndarray] | None = None

    @property
    def labels(self) -> list[str]:
        """Each equation's name."""
        return [self.layout.label(equation) for equation in self.layout.equations]

    @property
    def means(self) -> Float[np.ndarray, "chain draw equation"]:
        """`fitted`, in the units of the history's columns."""
        centre, scale = np.transpose([self.layout.units(own) for own in self.layout.equations])
        return centre + scale * self.fitted

    @property
    def site_draws(self) -> dict[str, SiteDraw]:
        """The draws of the equations that NUTS samples, by label."""
        found = (model.site_draw(draw) for model, draw in zip(self.models, self.draws, strict=True))
        return {
            label: own for label, own in zip(self.labels, found, strict=True) if own is not None
        }

    @cached_property
    def _first_gaps(self) -> Int[np.ndarray, " node"]:
        """Where each node's gaps start among the imputed values."""
        return np.cumsum([0, *self.layout.gaps.sum(axis=1)])

    def evenly_spaced(self, most: int) -> Int[np.ndarray, " draw"]:
        """The numbers of some draws from all through the chains."""
        count = self.schedule.chains * self.schedule.draws
        return np.arange(0, count, -(-count // most))

    def imputed_at(self, node: int, most: int = 100) -> Float[np.ndarray, "draw gap"]:
        """The values in a node's gaps, in some evenly spaced draws."""
        own = self.imputed[..., self._first_gaps[node] : self._first_gaps[node + 1]]
        return own[np.divmod(self.evenly_spaced(most), self.schedule.draws)]

    def completed(self, most: int) -> Iterator[Float[np.ndarray, "node person"]]:
        """Every node's values, under each of some evenly spaced draws of the gaps; or once, with none."""
        for draw in self.evenly_spaced(most if self.imputed.size else 1).tolist():
            yield self.layout.completed(self.imputed[self.locate(draw)])

    def locate(self, draw: int) -> tuple[int, int]:
        """The chain and place of a draw that is numbered through the chains, end to end."""
        require_count("draw", draw, least=0)
        if draw >= (count := self.schedule.chains * self.schedule.draws):
            raise ValueError(f"draw must be below {count}, the number of posterior draws.")
        return divmod(draw, self.schedule.draws)


@STORE.together()
def sample_posterior(layout: Layout, tasks: list[Task], run: Run) -> Sampled[CohortPosterior]:
    """Run every model's chains: each on its own, unless gaps tie them together."""
    if layout.gaps.any():
        groups = group_tasks(tasks)
        sampled = Sampled.of([joint_job(layout, groups, run.schedule)], run)
        return sampled.then(partial(_read_joint, layout, groups, run.spare_key))
    sampled = Sampled.of([task.job for task in tasks], run)
    return sampled.then(partial(_read_apart, layout, tasks, run.spare_key))


def _fitted(model: Any, form: Form, shared: tuple, item: tuple) -> Float[Array, ""]:
    encoding, response, data = shared
    return response.fitted_mean(encoding, model, form, item[0], data)


def _fitted_means(layout: Layout, equation: Equation, model: Any, draws: PyTree) -> np.ndarray:
    """An equation's mean fitted value under each draw. Of many stacked rows, a random sample stands in."""
    rows = layout.history.rows(equation)
    if len(equation.nodes) > 1 and len(used := np.flatnonzero(rows.weight)) > MOST_FITTED_ROWS:
        rows = rows.only(np.sort(np.random.default_rng(0).choice(used, MOST_FITTED_ROWS, False)))
    data = padded(layout.regression(equation, rows))
    shared = layout.encoding, Response.of(layout, equation.node), data
    routine = Routine(_fitted, (model, equation.form))
    return map_draws(routine, single_precision(shared), draws, most=_BATCH)


def _read_apart(
    layout: Layout, tasks: list[Task], key: PRNGKeyArray, sampled: list[PyTree], schedule: Schedule
) -> CohortPosterior:
    models, draws = _by_equation(layout, tasks, sampled, schedule)
    fitted = [
        _fitted_means(layout, *own) for own in zip(layout.equations, models, draws, strict=True)
    ]
    shape = schedule.chains, schedule.draws
    imputed, counts = np.zeros((*shape, 0), np.float32), np.zeros((*shape, 2, len(layout.nodes)))
    return CohortPosterior(
        layout, schedule, models, draws, np.stack(fitted, axis=-1), imputed, counts, key
    )


def group_tasks(tasks: Sequence[Task]) -> list[list[Task]]:
    """The tasks that can share compiled code, in an order that more cohorts have in common."""
    groups: dict[tuple, list[Task]] = {}
    for task in tasks:
        first = task.equations[0]
        shape = task.model, first.form, len(task.equations), len(first.nodes) > 1
        groups.setdefault(shape, []).append(task)
    return sorted(groups.values(), key=lambda group: group[0].equations[0].form)


def _read_joint(
    layout: Layout,
    groups: list[list[Task]],
    key: PRNGKeyArray,
    jobs: list[PyTree],
    schedule: Schedule,
) -> CohortPosterior:
    (joint,) = jobs
    tasks = [task for group in groups for task in group]
    sampled = [
        jax.tree.map(lambda leaf, k=k: leaf[:, :, k], own)
        for group, own in zip(groups, joint.models, strict=True)
        for k in range(len(group))
    ]
    order = np.argsort([layout.position(e) for task in tasks for e in task.equations])
    fitted = np.concatenate([own.reshape(*own.shape[:2], -1) for own in joint.fitted], axis=-1)
    models, draws = _by_equation(layout, tasks, sampled, schedule)
    imputed = joint.imputed[..., : layout.gaps.sum()]
    return CohortPosterior(
        layout, schedule, models, draws, fitted[..., order], imputed, joint.counts, key
    )


def _by_equation(
    layout: Layout, tasks: Sequence[Task], sampled: Sequence[PyTree], schedule: Schedule
) -> tuple[tuple[Any, ...], tuple[PyTree, ...]]:
    """Each equation's model and draws. A draw of a formula's model carries its design."""

    def repeat(leaf: np.ndarray) -> np.ndarray:
        return np.broadcast_to(leaf, (schedule.chains, schedule.draws, *leaf.shape))

    parts = {
        layout.position(equation): (
            task.model,
            own if design is None else (own, jax.tree.map(repeat, design)),
        )
        for task, own in zip(tasks, sampled, strict=True)
        for equation, design in zip(task.equations, task.designs, strict=True)
    }
    models, draws = zip(*(parts[position] for position in sorted(parts)), strict=True)
    return models, draws
