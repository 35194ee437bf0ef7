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
from jaxcausal.gformula.inference.padding import Padding
from jaxcausal.gformula.inference.tasks import Task
from jaxcausal.gformula.model.equations import Rows
from jaxcausal.gformula.model.formulas import TermDesign
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form
from jaxcausal.learners.protocol import AnyArray, Model, Regression
from jaxcausal.runtime.arrays import at, room_for_gaps, stack
from jaxcausal.runtime.blocks import each
from jaxcausal.runtime.control import largest_in_block, repeat_masked
from jaxcausal.runtime.hardware import is_vectorised
from jaxcausal.sampling.chains import Job, Schedule
from jaxcausal.sampling.divided import Divisible, Share, in_share

DIVIDED_ROWS = 2**14
"""For each chain, the rows in all the regressions from which a sweep is divided among the cores."""

HAZARD_UPDATES = 3
"""How often a sweep updates a model of events. Those mix most slowly, and every effect rests on them."""


class Members(NamedTuple):
    """The equations of some tasks that compile as one, led by (task, equation).

    A sweep gives each task so many `updates`.
    """

    rows: Rows
    design: TermDesign | None
    updates: Int[AnyArray, " task"]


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
class JointKernel(Divisible):
    """Sweeps every model given the completed histories, and then the gaps given the models."""

    models: tuple[tuple[Model, Form], ...]

    def step(
        self, key: PRNGKeyArray, state: JointState, data: JointData, settled: Bool[Array, ""]
    ) -> JointState:
        """One sweep. What only the draws need is left to the sweeps that are kept."""
        everything = jnp.arange(2, dtype=jnp.int32)
        return self.join(key, state, data, self.update(key, state, data, settled, everything))

    def is_worth_dividing(self, data: JointData, chains: int) -> bool:
        """Dividing costs a millisecond or two, and the more chains there are, the fewer cores are spare."""
        return sum(own.rows.weight.size for own in data.groups) >= chains * DIVIDED_ROWS

    def update(
        self, key: PRNGKeyArray, state: JointState, data: JointData, settled: Array, share: Share
    ) -> list[tuple[PyTree, PyTree]]:
        """For each group, its tasks' next states and their draws."""
        updated, keys = [], _keys(key, data)
        for k, (model, members) in enumerate(zip(self.models, data.groups, strict=True)):
            due = in_share(share, len(members.updates))
            update = partial(_update_task, *model, data.gaps, state.completed, settled)
            own = state.states[k], state.draw.models[k]
            updated.append(each(update, (keys[k, : len(due)], own, members, due)))
        return updated

    def join(
        self, key: PRNGKeyArray, state: JointState, data: JointData, updated: PyTree
    ) -> JointState:
        """Update the gaps, given the tasks' new draws."""
        gaps, key = data.gaps, _keys(key, data)[-1, 0]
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
        value, counts = update_gaps(key, distinct, stacks, gaps, *state.completed[:2])
        completed = Completed.recorded(gaps.recorder, value)

        def fitted() -> tuple[Array, ...]:
            groups = zip(self.models, by_equation, data.groups, strict=True)
            return tuple(_fitted(*model, gaps, completed, *rest) for model, *rest in groups)

        means = jax.lax.cond(_is_kept(state), fitted, lambda: state.draw.fitted)
        draw = JointDraw(draws, means, completed.value.ravel()[state.cells], counts)
        return JointState(states, completed, state.cells, draw, (state.wait - 1) % data.thin)

    def draw(self, state: JointState) -> JointDraw:
        """What the last sweep left."""
        return state.draw


def _keys(key: PRNGKeyArray, data: JointData) -> PRNGKeyArray:
    """A row of keys for each group's tasks, and one for the gaps. Each split is slow to compile."""
    return jax.random.split(key, (len(data.groups) + 1, max(len(m.updates) for m in data.groups)))


def _is_kept(state: JointState) -> Bool[Array, ""]:
    """The chains of a block are equally far on, so they keep the same sweeps."""
    return largest_in_block(state.wait) == 0


def _regression(gaps: Gaps, form: Form, now: Completed, rows: Rows) -> Regression:
    """The data of one equation."""
    return at(gaps.responses, rows.node).regression(gaps.recorder.encoding, form, now, rows)


def _update_task(
    model: Any,
    form: Form,
    gaps: Gaps,
    now: Completed,
    settled: Array,
    task: tuple,
) -> tuple[PyTree, PyTree]:
    """A task's next state, and its draw."""
    key, (state, draw), members, due = task

    def update() -> tuple[PyTree, PyTree]:
        count = len(members.rows.node)
        parts = [_regression(gaps, form, now, at(members.rows, k)) for k in range(count)]
        kernel, data = model, parts[0]
        if members.design is not None:
            designs = [at(members.design, k) for k in range(len(parts))]
            kernel, data = model.inner, model.regression(designs, parts)

        def again(number: Array, state: PyTree) -> PyTree:
            return kernel.step(jax.random.fold_in(key, number), state, data, settled)

        most = HAZARD_UPDATES if form == "probit" else 1
        new = repeat_masked(most, members.updates, again, state)
        return new, kernel.draw(new)

    if is_vectorised():  # An accelerator never divides a sweep, so every task is due.
        return update()
    return jax.lax.cond(due, update, lambda: (state, draw))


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
    for_each = partial(jnp.repeat, repeats=members.rows.node.shape[1], axis=0)
    return jax.tree.map(for_each, draws), _end_to_end(members.design)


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
    padding, history = Padding.of(layout), layout.history
    members = tuple(
        Members(
            stack([stack([padding.rows(history.rows(e)) for e in t.equations]) for t in tasks]),
            stack([stack(task.designs) for task in tasks]),
            np.int32([HAZARD_UPDATES if _is_of_events(layout, t) else 1 for t in tasks]),
        )
        for tasks in groups
    )
    gaps = padding.gaps(find_gaps(layout, [located[position] for position in sorted(located)]))

    cells = padding.cells(np.flatnonzero(layout.gaps))
    cells = np.resize(cells, room_for_gaps(len(cells)))
    draw = JointDraw(
        tuple(stack([_blank_draw(tasks[0].job)] * len(tasks)) for tasks in groups),
        tuple(np.zeros(group.rows.node.shape, np.float32) for group in members),
        np.zeros(len(cells), np.float32),
        np.zeros((2, len(layout.nodes)), np.float32),
    )
    state = JointState(
        tuple(stack([task.job.state for task in tasks]) for tasks in groups),
        padding.completed(Completed.of(layout)),
        cells,
        draw,
        np.int32((schedule.warmup - 1) % schedule.thin),
    )
    data = JointData(members, gaps, np.int32(schedule.thin))
    return Job(JointKernel(models), state, data, partial(_disperse, groups))


def _is_of_events(layout: Layout, task: Task) -> bool:
    return layout.nodes[task.equations[0].node].fatal


def _disperse(
    groups: Sequence[Sequence[Task]], rng: np.random.Generator, state: JointState, _: JointData
) -> JointState:
    """One chain's start, with each task's own."""
    states = (stack([task.job.start(rng, task.job.load()) for task in tasks]) for tasks in groups)
    return state._replace(states=tuple(states))


def _blank_draw(job: Job) -> PyTree:
    shapes = jax.eval_shape(job.kernel.draw, job.state)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
