"""Which regressions a cohort's equations make, under the learners that the user chose."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from jaxcausal.gformula.design import Design, OnFormula, available_terms, on_formula, pool
from jaxcausal.gformula.layout import Equation, Layout
from jaxcausal.learners.glm import GLM
from jaxcausal.learners.protocol import Learner
from jaxcausal.sampling.chains import Job


class Task(NamedTuple):
    """One regression: of one equation, or of several that are pooled. Each has a design, or None."""

    model: Any
    equations: list[Equation]
    designs: list[Design | None]
    job: Job


def list_tasks(layout: Layout, learners: Mapping[Hashable, Learner]) -> list[Task]:
    """Every regression, with its first state. `learners` has one for each modelled node's name."""
    groups: dict[tuple, list[Equation]] = {}
    for equation in layout.equations:
        node = layout.nodes[equation.node]
        learner = learners[node.name]
        if isinstance(learner, GLM) and node.background:
            # A formula is for the waves that follow. Gaps at the start take every complete column.
            learner = replace(learner, formula=None, pooled=False)
        model: Any = learner.model(equation.family)
        shared: Any = node.wave
        if isinstance(learner, GLM) and learner.formula is not None:
            model = on_formula(layout, model, learner.formula, node)
            # Slopes mean something else where a term is missing, and a first treatment is a start.
            if learner.pooled and not (node.role == "treatment" and node.wave == 0):
                shared = available_terms(layout, model.formula, equation.node)
        name = node.name, node.returning
        groups.setdefault((model, name, equation.level, shared), []).append(equation)

    tasks = []
    for (model, *_), equations in groups.items():
        kernel, data, columns = model, equations[0].data, equations[0].columns
        designs: list[Any] = [None]
        if isinstance(model, OnFormula):
            kernel, (data, columns, designs) = model.inner, pool(layout, model, equations)
        tasks.append(Task(model, equations, designs, Job(kernel, kernel.init(data, columns), data)))
    return tasks
