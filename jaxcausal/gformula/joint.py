"""One chain for all of a cohort's models and its gaps, which tie the models together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.gformula.design import Design
from jaxcausal.gformula.gaps import Completed, Gaps, find_gaps, update_gaps
from jaxcausal.gformula.layout import Layout
from jaxcausal.gformula.tasks import Task
from jaxcausal.learners.evaluate import fitted_mean
from jaxcausal.learners.protocol import AnyArray, Family, Regression
from jaxcausal.sampling.chains import Job
from jaxcausal.sampling.runtime import at, padded_size, single_precision, stack


class Members(NamedTuple):
    """The equations of some tasks that compile as one."""

    node: Int[AnyArray, "task equation"]
    level: Int[AnyArray, "task equation"]
    design: Design | None


class JointData(NamedTuple):
    """Each group's equations, each node's `weight`, and the gaps."""

    groups: tuple[Members, ...]
    weight: Float[AnyArray, "node person"]
    gaps: Gaps


class JointDraw(NamedTuple):
    """One draw.

    Attributes:
        models, fitted: For each group, its tasks' draws, and its equations' mean fitted values.
        imputed: The values in the gaps, and padding.
        counts: How many values of each node the last sweep offered, and accepted.
    """

    models: tuple[PyTree, ...]
    fitted: tuple[Float[AnyArray, "task equation"], ...]
    imputed: Float[AnyArray, " gap"]
    counts: Float[AnyArray, "2 node"]


class JointState(NamedTuple):
    """Each group's tasks' states, the completed histories, and the gaps' positions in them."""

    states: tuple[PyTree, ...]
    completed: Completed
    cells: Int[AnyArray, " gap"]
    draw: JointDraw


@dataclass(frozen=True)
class JointKernel:
    """Sweeps every model given the completed histories, and then the gaps given the models."""

    models: tuple[tuple[Any, Family], ...]

    def step(
        self, key: PRNGKeyArray, state: JointState, data: JointData, settled: Bool[Array, ""]
    ) -> JointState:
        """One sweep."""
        keys = jax.random.split(key, (len(data.groups) + 1, max(len(m.node) for m in data.groups)))
        updated = [
            jax.lax.map(
                partial(_update_task, *model, state.completed, data, settled),
                (keys[k, : len(members.node)], own, members),
            )
            for k, (model, own, members) in enumerate(
                zip(self.models, state.states, data.groups, strict=True)
            )
        ]
        states, draws, fitted = zip(*updated, strict=True)
        by_equation = list(map(_by_equation, draws, data.groups))
        completed, counts = update_gaps(
            keys[-1, 0], self.models, by_equation, data.gaps, state.completed
        )
        draw = JointDraw(draws, fitted, completed.value.ravel()[state.cells], counts)
        return JointState(states, completed, state.cells, draw)

    def draw(self, state: JointState) -> JointDraw:
        """What the last sweep left."""
        return state.draw


def _regression(
    family: Family, completed: Completed, data: JointData, node: Array, level: Array
) -> Regression:
    place, weight, value = at((data.gaps.places, data.weight, completed.value), node)
    if family == "gaussian":
        return Regression(completed.x, at(completed.x.values, place.column), weight)
    at_risk = (value >= level) & ~place.absorbed(data.gaps.encoding, completed.x)
    return Regression(completed.x, (value > level).astype(value.dtype), weight * at_risk)


def _update_task(
    model: Any, family: Family, completed: Completed, data: JointData, settled: Array, task: tuple
) -> tuple[PyTree, PyTree, Float[Array, " equation"]]:
    key, state, members = task
    parts = [_regression(family, completed, data, *pair) for pair in zip(*members[:2], strict=True)]
    if members.design is None:
        state = model.step(key, state, parts[0], settled)
        draw = model.draw(state)
        return state, draw, fitted_mean(model, draw, parts[0])[None]
    designs = [at(members.design, k) for k in range(len(parts))]
    state = model.inner.step(key, state, model.regression(designs, parts), settled)
    draw = model.inner.draw(state)
    means = [fitted_mean(model, (draw, d), part) for d, part in zip(designs, parts, strict=True)]
    return state, draw, jnp.stack(means)


def _by_equation(draws: PyTree, members: Members) -> PyTree:
    if members.design is None:
        return draws
    return (
        jax.tree.map(partial(jnp.repeat, repeats=members.node.shape[1], axis=0), draws),
        jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), members.design),
    )


def joint_job(layout: Layout, groups: Sequence[Sequence[Task]]) -> Job:
    """The chain for these tasks. Those in a group share a model and a number of equations."""
    located = {
        layout.position(equation): (source, place)
        for source, tasks in enumerate(groups)
        for place, equation in enumerate(e for task in tasks for e in task.equations)
    }
    members = tuple(
        Members(
            np.array([[e.node for e in task.equations] for task in tasks], np.int32),
            np.array([[e.level for e in task.equations] for task in tasks], np.int32),
            stack([stack(task.designs) for task in tasks]),
        )
        for tasks in groups
    )
    gaps = find_gaps(layout, [located[position] for position in sorted(located)])
    weight = np.array([node.weight for node in layout.nodes], np.float32)

    cells = np.flatnonzero(layout.gaps).astype(np.int32)
    cells = np.resize(cells, padded_size(len(cells)))
    draw = JointDraw(
        tuple(stack([_blank_draw(tasks[0].job)] * len(tasks)) for tasks in groups),
        tuple(np.zeros(group.node.shape, np.float32) for group in members),
        np.zeros(len(cells), np.float32),
        np.zeros((2, len(layout.nodes)), np.float32),
    )
    state = JointState(
        tuple(stack([task.job.state for task in tasks]) for tasks in groups),
        single_precision(Completed(np.nan_to_num(layout.guess), layout.predictors)),
        cells,
        draw,
    )
    kernel = JointKernel(tuple((t[0].model, t[0].equations[0].family) for t in groups))
    return Job(kernel, state, JointData(members, weight, gaps))


def _blank_draw(job: Job) -> PyTree:
    shapes = jax.eval_shape(job.kernel.draw, job.state)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
