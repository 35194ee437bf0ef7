"""The draws of every conditional model, and of the gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula.inference.completed import Completed, RegressionLayout
from jaxcausal.gformula.inference.joint import joint_job
from jaxcausal.gformula.inference.tasks import Task
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.learners.protocol import SiteDraw
from jaxcausal.runtime.blocks import Routine, map_draws
from jaxcausal.runtime.programs import STORE
from jaxcausal.sampling.chains import Run, Schedule, run_chains

_BATCH = 50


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
        return self.layout.unstandardise(self.fitted)

    @property
    def site_draws(self) -> dict[str, SiteDraw]:
        """The draws of the equations that NUTS samples, by label."""
        found = (model.site_draw(draw) for model, draw in zip(self.models, self.draws, strict=True))
        return {
            label: own for label, own in zip(self.labels, found, strict=True) if own is not None
        }

    def completions(self, node: int, most: int = 100) -> Float[np.ndarray, "draw person"]:
        """A node's values, with its gaps filled by each of some evenly spaced draws."""
        gaps, count = self.layout.gaps, self.schedule.chains * self.schedule.draws
        first, draws = gaps[:node].sum(), np.arange(0, count, -(-count // most))
        values = np.tile(self.layout.nodes[node].values, (len(draws), 1))
        own = self.imputed[..., first : first + gaps[node].sum()]
        values[:, gaps[node]] = own[np.divmod(draws, self.schedule.draws)]
        return values

    def completed(self, most: int) -> list[Float[np.ndarray, "node person"]]:
        """Every node's values, under each of some evenly spaced draws of the gaps; or once, with none."""
        count = self.schedule.chains * self.schedule.draws
        draws = range(0, count if self.imputed.size else 1, -(-count // most))
        return [self.layout.completed(self.imputed[self.locate(draw)]) for draw in draws]

    def locate(self, draw: int) -> tuple[int, int]:
        """The chain and place of a draw that is numbered through the chains, end to end."""
        require_count("draw", draw, least=0)
        if draw >= (count := self.schedule.chains * self.schedule.draws):
            raise ValueError(f"draw must be below {count}, the number of posterior draws.")
        return divmod(draw, self.schedule.draws)


@STORE.together()
def sample_posterior(layout: Layout, tasks: list[Task], run: Run) -> CohortPosterior:
    """Run every model's chains: each on its own, unless gaps tie them together."""
    sample = _sample_jointly if layout.gaps.any() else _sample_apart
    return sample(layout, tasks, run)


def _fitted(model: Any, form: Form, shared: tuple, item: tuple) -> Float[Array, ""]:
    sheet, now, level = shared
    return sheet.fitted_mean(model, form, item[0], now, 0, level)


def _sample_apart(layout: Layout, tasks: list[Task], run: Run) -> CohortPosterior:
    schedule = run.schedule
    sampled = run_chains([task.job for task in tasks], run)
    models, draws = _by_equation(layout, tasks, sampled, schedule)
    sheet, (value, x), fitted = RegressionLayout.of(layout), Completed.of(layout), []
    for model, own, (node, level, form) in zip(models, draws, layout.models, strict=True):
        shared = sheet.only(node), Completed(value[node, None], x), np.int32(level)
        fitted.append(map_draws(Routine(_fitted, (model, form)), shared, own, most=_BATCH))
    shape = schedule.chains, schedule.draws
    imputed, counts = np.zeros((*shape, 0), np.float32), np.zeros((*shape, 2, len(layout.nodes)))
    return CohortPosterior(
        layout, schedule, models, draws, np.stack(fitted, axis=-1), imputed, counts, run.spare_key
    )


def group_tasks(tasks: Sequence[Task]) -> list[list[Task]]:
    """The tasks that can share compiled code, in an order that more cohorts have in common."""
    groups: dict[tuple, list[Task]] = {}
    for task in tasks:
        shape = task.model, task.equations[0].form, len(task.equations)
        groups.setdefault(shape, []).append(task)
    return sorted(groups.values(), key=lambda group: group[0].equations[0].form)


def _sample_jointly(layout: Layout, tasks: list[Task], run: Run) -> CohortPosterior:
    schedule = run.schedule
    groups = group_tasks(tasks)
    (joint,) = run_chains([joint_job(layout, groups, schedule)], run)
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
        layout, schedule, models, draws, fitted[..., order], imputed, joint.counts, run.spare_key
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
