"""Which regressions a cohort's equations make, under the learners that the user chose."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from jaxcausal.gformula.model.formulas import (
    OnFormula,
    TermDesign,
    available_terms,
    on_formula,
    pool,
)
from jaxcausal.gformula.model.layout import Equation, Layout
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.learners.pinned import Pinned, has_users_code
from jaxcausal.learners.protocol import Learner
from jaxcausal.sampling.chains import Job
from jaxcausal.sampling.nuts import NUTSState
from jaxcausal.sampling.priors import sort_priors


class Task(NamedTuple):
    """One regression: of one equation, or of several that are pooled. Each has a design, or None."""

    model: Any
    equations: list[Equation]
    designs: list[TermDesign | None]
    job: Job


def list_tasks(layout: Layout, learners: Mapping[Hashable, Learner]) -> list[Task]:
    """Every regression, with its first state. `learners` has one for each modelled node's name."""
    groups: dict[tuple, list[Equation]] = {}
    # A learner is asked once, since the waves are pooled only if their models are equal.
    kernels: dict[tuple, Any] = {}
    for equation in layout.equations:
        node = layout.nodes[equation.node]
        learner = learners[node.name]
        if getattr(learner, "timed", False):
            _require_a_cause(node)
        if getattr(learner, "pooled", False) and getattr(learner, "formula", None) is None:
            raise ValueError(f"The learner of {node.name!r} is pooled, so it needs a formula.")
        if (asked := (node.name, equation.family)) not in kernels:
            kernels[asked] = learner.model(equation.family)
        model = kernels[asked]
        shared: Any = node.wave
        # A formula is for the waves that follow. Gaps at the start take every complete column.
        if (formula := getattr(learner, "formula", None)) is not None and not node.background:
            model = on_formula(layout, model, formula, node)
            # Slopes mean something else where a term is missing, and a first treatment is a start.
            first = node.role == "treatment" and node.wave == 0
            if getattr(learner, "pooled", False) and not first:
                shared = available_terms(layout, model.formula, equation.node)
        name = node.name, node.returning
        groups.setdefault((model, name, equation.level, shared), []).append(equation)

    tasks = []
    for (model, (own, _), *_), equations in groups.items():
        kernel, data, columns = model, equations[0].data, equations[0].columns
        designs: list[Any] = [None]
        if isinstance(model, OnFormula):
            timed = getattr(learners[own], "timed", False)
            kernel, (data, columns, designs) = (
                model.inner,
                pool(layout, model, equations, timed=timed),
            )
        try:
            state = kernel.init(data, columns)
        except ValueError as error:
            raise ValueError(f"In the model of {layout.label(equations[0])}: {error}") from error
        tasks.append(Task(model, equations, designs, Job(kernel, state, data)))
    return _pin(tasks)


def _pin(tasks: list[Task]) -> list[Task]:
    """The tasks, with each of the user's own models pinned to what its code computes now."""
    sharing: dict[tuple, list[int]] = {}
    for number, task in enumerate(tasks):
        if has_users_code(kernel := task.job.kernel):
            sharing.setdefault((type(kernel), kernel), []).append(number)
    tasks = list(tasks)
    for (_, model), numbers in sharing.items():
        pinned = Pinned.of(model, [(tasks[k].job.state, tasks[k].job.data) for k in numbers])
        for k in numbers:
            task = tasks[k]
            outer = (
                replace(task.model, inner=pinned) if isinstance(task.model, OnFormula) else pinned
            )
            tasks[k] = task._replace(model=outer, job=task.job._replace(kernel=pinned))
    return tasks


def identify_tasks(layout: Layout, tasks: Sequence[Task]) -> list[tuple]:
    """All that the tasks' draws depend on besides the cohort, for a checkpoint to compare."""
    return [
        (
            [layout.position(equation) for equation in task.equations],
            task.model.formula if isinstance(task.model, OnFormula) else None,
            task.job.data.x.interval is not None,
            _identify_kernel(task.job),
        )
        for task in tasks
    ]


def _identify_kernel(job: Job) -> Any:
    """Our own by its settings. A user's by its code, and by the prior's constants in its state."""
    if not isinstance(job.kernel, Pinned):
        return job.kernel
    # Where NUTS starts is no part of the model, and its last digits depend on the processor.
    leaves = jax.tree.leaves(sort_priors(job.state), lambda node: isinstance(node, NUTSState))
    constants = [leaf for leaf in leaves if not isinstance(leaf, NUTSState)]
    return job.kernel.steps, job.kernel.conditionals, constants


def _require_a_cause(node: Node) -> None:
    if not node.fatal:
        raise ValueError(
            f'A hazard cannot model {node.name!r}. Give it for "survival" or "competing" alone, as in '
            'jc.GFormula({"survival": jc.WeibullPH("age + sbp")}).'
        )
