"""Which regressions a cohort's equations make, under the learners that the user chose."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from jaxcausal.gformula.model.formulas import (
    OnFormula,
    TermDesign,
    available_terms,
    pool,
    read_formula,
)
from jaxcausal.gformula.model.layout import Equation, Layout
from jaxcausal.gformula.model.nodes import Form, Node, Presence
from jaxcausal.learners.pinned import Pinned, has_users_code
from jaxcausal.learners.protocol import Learner, Model, as_learner
from jaxcausal.learners.shapes.kernel import ShapedKernel
from jaxcausal.sampling.chains import Job
from jaxcausal.sampling.nuts import NUTSState
from jaxcausal.sampling.priors import sort_priors
from jaxcausal.tables.formula import Formula


class Task(NamedTuple):
    """One regression: of one equation, or of several that are pooled.

    Attributes:
        designs: How each equation gets the formula's terms, or None where there is no formula.
        formula: The predictors, or None for the whole history.
        job: The kernel, its first state and its data.
        pinned: The kernel, if it runs the user's code.
    """

    equations: list[Equation]
    designs: list[TermDesign | None]
    formula: Formula | None
    job: Job
    pinned: Pinned | None = None

    @property
    def model(self) -> Any:
        """The model as a function of the history."""
        kernel: Any = self.job.kernel
        return kernel if self.formula is None else OnFormula(kernel, self.formula)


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
    tasks = []
    for choice, equations in _group(layout, learners).items():
        data, columns = equations[0].data, equations[0].columns
        designs: list[Any] = [None]
        if choice.formula is not None:
            model = OnFormula(choice.kernel, choice.formula)
            data, columns, designs = pool(layout, model, equations, timed=choice.timed)
        try:
            state = choice.kernel.init(data, columns)
        except ValueError as error:
            raise ValueError(f"In the model of {layout.label(equations[0])}: {error}") from error
        tasks.append(Task(equations, designs, choice.formula, Job(choice.kernel, state, data)))
    return _pin(tasks)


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
        if learner.pooled and learner.formula is None:
            raise ValueError(f"The learner of {node.name!r} is pooled, so it needs a formula.")
        if (asked := (node.name, equation.form)) not in kernels:
            kernels[asked] = kernel_of(learner, equation.form)
        formula = None
        shared: int | tuple[bool, ...] = equation.node
        # A formula is for the waves that follow. Gaps at the start take every complete column.
        if learner.formula is not None and not node.background:
            formula = read_formula(layout, learner.formula, node)
            # Slopes mean something else where a term is missing, and a first treatment is a start.
            if learner.pooled and not (node.role == "treatment" and node.wave == 0):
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
        if has_users_code(kernel := task.job.kernel):
            sharing.setdefault((type(kernel), kernel), []).append(number)
    tasks = list(tasks)
    for (_, model), numbers in sharing.items():
        pinned = Pinned.of(model, [(tasks[k].job.state, tasks[k].job.data) for k in numbers])
        for k in numbers:
            tasks[k] = tasks[k]._replace(job=tasks[k].job._replace(kernel=pinned), pinned=pinned)
    return tasks


def identify_tasks(layout: Layout, tasks: Sequence[Task]) -> list[tuple]:
    """All that the tasks' draws depend on besides the cohort, for a checkpoint to compare."""
    return [
        (
            [layout.position(equation) for equation in task.equations],
            task.formula,
            task.job.data.x.interval is not None,
            _identify_kernel(task),
        )
        for task in tasks
    ]


def _identify_kernel(task: Task) -> Any:
    """Our own by its settings. A user's by its code, and by the prior's constants in its state."""
    if task.pinned is None:
        return task.job.kernel
    # Where NUTS starts is no part of the model, and its last digits depend on the processor.
    leaves = jax.tree.leaves(sort_priors(task.job.state), lambda node: isinstance(node, NUTSState))
    constants = [leaf for leaf in leaves if not isinstance(leaf, NUTSState)]
    return task.pinned.steps, task.pinned.conditionals, constants


def _require_a_cause(node: Node) -> None:
    if not node.fatal:
        raise ValueError(
            f'A hazard cannot model {node.name!r}. Give it for "survival" or "competing" alone, as in '
            'jc.GFormula({"survival": jc.WeibullPH("age + sbp")}).'
        )
