"""Which regressions a cohort's equations make, under the learners that the user chose."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from jaxcausal.gformula.design import Design, OnFormula, available_terms, on_formula, pool
from jaxcausal.gformula.layout import Equation, Layout
from jaxcausal.gformula.nodes import Node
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
        if getattr(learner, "timed", False):
            _require_times(layout, node)
        model: Any = learner.model(equation.family)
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
    return tasks


def _require_times(layout: Layout, node: Node) -> None:
    if node.role != "survival":
        raise ValueError(
            f'A hazard cannot model {node.name!r}. Give it for "survival" alone, as in '
            'jc.GFormula({"survival": jc.WeibullPH("age + sbp")}).'
        )
    if layout.cohort.lived is None or layout.cohort.competing is not None:
        raise ValueError("A hazard needs a cohort with death_time=, and without competing=.")
