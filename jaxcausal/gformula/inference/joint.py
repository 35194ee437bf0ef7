"""One chain for all of a cohort's models and its gaps, which tie the models together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.gformula.inference.completed import Completed
from jaxcausal.gformula.inference.gaps import Gaps, find_gaps, update_gaps
from jaxcausal.gformula.inference.tasks import Task
from jaxcausal.gformula.model.equations import Rows
from jaxcausal.gformula.model.formulas import TermDesign
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.learners.protocol import AnyArray, Model, Regression
from jaxcausal.runtime.arrays import at, padded_size, stack
from jaxcausal.runtime.blocks import each
from jaxcausal.runtime.control import largest_in_block
from jaxcausal.runtime.hardware import is_vectorised
from jaxcausal.sampling.chains import Job, Schedule


class Members(NamedTuple):
    """The equations of some tasks that compile as one, led by (task, equation).

    No gap depends on a task that is `aside`.
    """

    rows: Rows
    design: TermDesign | None
    aside: Bool[AnyArray, " task"]


class JointData(NamedTuple):
    """Each group's equations, the gaps, and the number of sweeps from one kept draw to the next."""

    groups: tuple[Members, ...]
    gaps: Gaps
    thin: Int[AnyArray, ""]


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
    """Each group's tasks' states, the completed histories, the gaps' positions in them, and the
    number of sweeps until one is kept."""

    states: tuple[PyTree, ...]
    completed: Completed
    cells: Int[AnyArray, " gap"]
    draw: JointDraw
    wait: Int[AnyArray, ""]


@dataclass(frozen=True)
class JointKernel:
    """Sweeps every model given the completed histories, and then the gaps given the models."""

    models: tuple[tuple[Model, Form], ...]

    def step(
        self, key: PRNGKeyArray, state: JointState, data: JointData, settled: Bool[Array, ""]
    ) -> JointState:
        """One sweep. What only the draws need is left to the sweeps that are kept."""
        keys = jax.random.split(key, (len(data.groups) + 1, max(len(m.aside) for m in data.groups)))
        # The chains of a block are equally far on, so they keep the same sweeps.
        gaps, kept, updated = data.gaps, largest_in_block(state.wait) == 0, []
        for k, (model, members) in enumerate(zip(self.models, data.groups, strict=True)):
            update = partial(_update_task, *model, gaps, state.completed, settled, kept)
            own = state.states[k], state.draw.models[k]
            updated.append(each(update, (keys[k, : len(members.aside)], own, members)))
        states, draws = zip(*updated, strict=True)
        by_equation = list(map(_by_equation, draws, data.groups))
        distinct = list(dict.fromkeys(self.models))
        stacks = [
            jax.tree.map(
                lambda *parts: jnp.concatenate(parts),
                *(
                    own
                    for other, own in zip(self.models, by_equation, strict=True)
                    if other == model
                ),
            )
            for model in distinct
        ]
        value, counts = update_gaps(keys[-1, 0], distinct, stacks, gaps, *state.completed[:2])
        completed = Completed.recorded(gaps.recorder, value)

        def fitted() -> tuple[Array, ...]:
            groups = zip(self.models, by_equation, data.groups, strict=True)
            return tuple(_fitted(*model, gaps, completed, *rest) for model, *rest in groups)

        means = jax.lax.cond(kept, fitted, lambda: state.draw.fitted)
        draw = JointDraw(draws, means, completed.value.ravel()[state.cells], counts)
        return JointState(states, completed, state.cells, draw, (state.wait - 1) % data.thin)

    def draw(self, state: JointState) -> JointDraw:
        """What the last sweep left."""
        return state.draw


def _regression(gaps: Gaps, form: Form, now: Completed, rows: Rows) -> Regression:
    """The data of one equation."""
    return at(gaps.responses, rows.node).regression(gaps.recorder.encoding, form, now, rows)


def _update_task(
    model: Any,
    form: Form,
    gaps: Gaps,
    now: Completed,
    settled: Array,
    kept: Array,
    task: tuple,
) -> tuple[PyTree, PyTree]:
    """A task's next state, and its draw."""
    key, (state, draw), members = task

    def update() -> tuple[PyTree, PyTree]:
        count = len(members.rows.node)
        parts = [_regression(gaps, form, now, at(members.rows, k)) for k in range(count)]
        kernel, data = model, parts[0]
        if members.design is not None:
            designs = [at(members.design, k) for k in range(len(parts))]
            kernel, data = model.inner, model.regression(designs, parts)
        new = kernel.step(key, state, data, settled)
        return new, kernel.draw(new)

    if is_vectorised():  # The tasks run side by side, so resting some would save nothing.
        return update()
    return jax.lax.cond(kept | ~members.aside, update, lambda: (state, draw))


def _fitted(
    model: Model,
    form: Form,
    gaps: Gaps,
    now: Completed,
    draws: PyTree,
    members: Members,
) -> Float[Array, "task equation"]:
    def mean(equation: tuple) -> Array:
        draw, rows = equation
        response, data = at(gaps.responses, rows.node), _regression(gaps, form, now, rows)
        return response.fitted_mean(gaps.recorder.encoding, model, form, draw, data)

    means = each(mean, (draws, _end_to_end(members.rows)))
    return means.reshape(members.rows.node.shape).astype(jnp.float32)


def _end_to_end(tree: PyTree) -> PyTree:
    """Arrays led by (task, equation), as led by equation."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), tree)


def _by_equation(draws: PyTree, members: Members) -> PyTree:
    if members.design is None:
        return draws
    repeat = partial(jnp.repeat, repeats=members.rows.node.shape[1], axis=0)
    return jax.tree.map(repeat, draws), _end_to_end(members.design)


def joint_job(layout: Layout, groups: Sequence[Sequence[Task]], schedule: Schedule) -> Job:
    """The chain for these tasks. Those in a group share a model and the shapes of their equations."""
    models = tuple((tasks[0].model, tasks[0].equations[0].form) for tasks in groups)
    stacks: dict[tuple, list[int]] = {model: [] for model in models}
    for model, tasks in zip(models, groups, strict=True):
        stacks[model] += [layout.position(e) for task in tasks for e in task.equations]
    located = {
        position: (source, place)
        for source, positions in enumerate(stacks.values())
        for place, position in enumerate(positions)
    }
    members = tuple(
        Members(
            stack([stack([layout.history.rows(e) for e in task.equations]) for task in tasks]),
            stack([stack(task.designs) for task in tasks]),
            np.array([layout.nodes[t.equations[0].node].role == "attendance" for t in tasks]),
        )
        for tasks in groups
    )
    gaps = find_gaps(layout, [located[position] for position in sorted(located)])

    cells = np.flatnonzero(layout.gaps).astype(np.int32)
    cells = np.resize(cells, padded_size(len(cells)))
    draw = JointDraw(
        tuple(stack([_blank_draw(tasks[0].job)] * len(tasks)) for tasks in groups),
        tuple(np.zeros(group.rows.node.shape, np.float32) for group in members),
        np.zeros(len(cells), np.float32),
        np.zeros((2, len(layout.nodes)), np.float32),
    )
    state = JointState(
        tuple(stack([task.job.state for task in tasks]) for tasks in groups),
        Completed.of(layout),
        cells,
        draw,
        np.int32((schedule.warmup - 1) % schedule.thin),
    )
    return Job(JointKernel(models), state, JointData(members, gaps, np.int32(schedule.thin)))


def _blank_draw(job: Job) -> PyTree:
    shapes = jax.eval_shape(job.kernel.draw, job.state)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
