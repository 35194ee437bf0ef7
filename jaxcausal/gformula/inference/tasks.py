"""Which regressions a cohort's equations make, under the learners that the user chose."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax

from jaxcausal.gformula.model.equations import Equation
from jaxcausal.gformula.model.formulas import (
    OnFormula,
    TermDesign,
    available_terms,
    pool,
    read_formula,
)
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form, Node, Presence
from jaxcausal.learners.completion import complete
from jaxcausal.learners.pinned import Pinned, has_users_code
from jaxcausal.learners.protocol import Learner, Model, Regression, as_learner
from jaxcausal.learners.rows import padded
from jaxcausal.learners.shapes.kernel import ShapedKernel
from jaxcausal.sampling.chains import Deferred, Job
from jaxcausal.sampling.nuts import NUTSState, Point
from jaxcausal.sampling.priors import sort_priors
from jaxcausal.tables.formula import Formula


class Task(NamedTuple):
    """One regression: of one equation, or of several that are pooled.

    Attributes:
        designs: How each equation gets the formula's terms, or None where there is no formula.
        formula: The predictors, or None for the whole history.
        kernel: The regression's kernel. The job's is the same, or its form for data that stay fixed.
        job: A kernel, its first state and its data.
        pinned: The kernel, if it runs the user's code.
    """

    equations: list[Equation]
    designs: Sequence[TermDesign | None]
    formula: Formula | None
    kernel: Model
    job: Job
    pinned: Pinned | None = None

    @property
    def model(self) -> Any:
        """The model as a function of the history."""
        return self.kernel if self.formula is None else OnFormula(self.kernel, self.formula)


class _Choice(NamedTuple):
    """What equations have in common if they are one regression.

    Attributes:
        shared: The node; or, for a pooled learner, which of the formula's terms exist yet.
    """

    kernel: Model
    formula: Formula | None
    timed: bool
    name: Hashable
    presence: Presence | None
    level: int
    shared: int | tuple[bool, ...]


def list_tasks(layout: Layout, learners: Mapping[Hashable, Learner]) -> list[Task]:
    """Every regression, with its first state. `learners` has one for each modelled node's name."""
    groups, fixed = _group(layout, learners), not layout.gaps.any()
    return _pin([_task(layout, *group, fixed=fixed) for group in groups.items()])


def _task(layout: Layout, choice: _Choice, equations: list[Equation], *, fixed: bool) -> Task:
    """One regression, whose data are `fixed` unless gaps are imputed."""
    kernel, first, own_code = choice.kernel, equations[0], has_users_code(choice.kernel)
    designs: list[Any] = [None]
    if choice.formula is None:
        data = _data(layout, first, raw=own_code or not layout.summarised)
        columns = layout.columns(first, data)
    else:
        model = OnFormula(kernel, choice.formula)
        data, columns, designs = pool(layout, model, equations, timed=choice.timed)
    sampler = kernel.on_fixed_data if fixed and not own_code else kernel
    try:
        job = Job(sampler, sampler.init(data, columns), data, complete(sampler, Model).disperse)
    except ValueError as error:
        raise ValueError(f"In the model of {layout.label(first)}: {error}") from error
    if choice.formula is None and len(first.nodes) > 1:
        # Each such regression has its own copy of the history, so only those that are running hold one.
        job = job._replace(data=Deferred.of(partial(_data, layout, first, raw=own_code), data))
    return Task(equations, designs, choice.formula, kernel, job)


def _data(layout: Layout, equation: Equation, *, raw: bool) -> Regression:
    """An equation's data, with or without the predictors in the user's units."""
    data = padded(layout.regression(equation))
    return data if raw else data._replace(x=data.x._replace(raw=None))


def kernel_of(learner: Learner, form: Form) -> Model:
    """A learner's kernel for a response of this form."""
    return ShapedKernel(learner.model("gaussian")) if form == "shaped" else learner.model(form)


def _group(layout: Layout, learners: Mapping[Hashable, Learner]) -> dict[_Choice, list[Equation]]:
    """The equations of each regression."""
    groups: dict[_Choice, list[Equation]] = {}
    # A learner is asked once, since the waves are pooled only if their models are equal.
    kernels: dict[tuple, Model] = {}
    for equation in layout.equations:
        node = layout.nodes[equation.node]
        learner = as_learner(learners[node.name])
        if learner.timed:
            _require_a_cause(node)
        if learner.pooled and learner.formula is None and not layout.summarised:
            raise ValueError(f"The learner of {node.name!r} is pooled, so it needs a formula.")
        if (asked := (node.name, equation.form)) not in kernels:
            kernels[asked] = kernel_of(learner, equation.form)
        formula = None
        shared: int | tuple[bool, ...] = equation.node
        # A formula is for the waves that follow. Gaps at the start take every complete column.
        if learner.formula is not None and not node.background:
            formula = read_formula(layout, learner.formula, node)
            # Slopes mean something else where a term is missing, and a first treatment is a start.
            starts = node.wave <= layout.cohort.origin and (node.given or node.role == "treatment")
            if learner.pooled and not (starts or layout.summarised):
                shared = available_terms(layout, formula, equation.node)
        choice = _Choice(
            kernels[asked], formula, learner.timed, node.name, node.presence, equation.level, shared
        )
        groups.setdefault(choice, []).append(equation)
    return groups


def _pin(tasks: list[Task]) -> list[Task]:
    """The tasks, with each of the user's own models pinned to what its code computes now."""
    sharing: dict[tuple, list[int]] = {}
    for number, task in enumerate(tasks):
        if has_users_code(kernel := task.kernel):
            sharing.setdefault((type(kernel), kernel), []).append(number)
    tasks = list(tasks)
    for (_, model), numbers in sharing.items():
        pinned = Pinned.of(model, [(tasks[k].job.state, tasks[k].job.shapes) for k in numbers])
        for k in numbers:
            job = tasks[k].job._replace(kernel=pinned)
            tasks[k] = tasks[k]._replace(kernel=pinned, job=job, pinned=pinned)
    return tasks


def identify_tasks(layout: Layout, tasks: Sequence[Task]) -> list[tuple]:
    """All that the tasks' draws depend on besides the cohort, for a checkpoint to compare."""
    return [
        (
            [layout.position(equation) for equation in task.equations],
            task.formula,
            (layout.lags, layout.depth),
            task.job.shapes.x.interval is not None,
            _identify_kernel(task),
        )
        for task in tasks
    ]


def _identify_kernel(task: Task) -> Any:
    """Our own by its settings. A user's by its code, and by the prior's constants in its state."""
    if task.pinned is None:
        return task.kernel
    # Where NUTS starts is no part of the model, and its last digits depend on the processor.
    start = NUTSState, Point
    leaves = jax.tree.leaves(sort_priors(task.job.state), lambda node: isinstance(node, start))
    constants = [leaf for leaf in leaves if not isinstance(leaf, start)]
    return task.pinned.steps, task.pinned.conditionals, constants


def _require_a_cause(node: Node) -> None:
    if not node.fatal:
        raise ValueError(
            f'A hazard cannot model {node.name!r}. Give it for "survival" or "competing" alone, as in '
            'jc.GFormula({"survival": jc.WeibullPH("age + sbp")}).'
        )
