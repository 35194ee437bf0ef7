"""The draws of every conditional model."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jaxcausal.gformula.design import Design, OnFormula, available_terms, on_formula, pool
from jaxcausal.gformula.layout import Equation, Layout
from jaxcausal.learners.glm import GLM
from jaxcausal.learners.protocol import Learner
from jaxcausal.sampling.chains import Job, Schedule, run_chains


@dataclass(frozen=True, eq=False)
class Posterior:
    """For each equation of a layout: its model, and its draws as arrays led by (chain, draw)."""

    layout: Layout
    schedule: Schedule
    models: tuple[Any, ...]
    draws: tuple[PyTree, ...]


def sample_posterior(
    layout: Layout,
    learners: Mapping[Hashable, Learner],
    key: PRNGKeyArray,
    schedule: Schedule,
    *,
    progress: bool,
) -> Posterior:
    """Run every model's chains. `learners` has one for each node's name."""
    groups: dict[tuple, list[Equation]] = {}
    for equation in layout.equations:
        node = layout.nodes[equation.node]
        learner = learners[node.name]
        model: Any = learner.model(equation.family)
        shared: Any = node.wave
        if isinstance(learner, GLM) and learner.formula is not None:
            model = on_formula(layout, model, learner.formula, node)
            # Slopes mean something else where a term is missing, and a first treatment is a start.
            if learner.pooled and not (node.role == "treatment" and node.wave == 0):
                shared = available_terms(layout, model.formula, equation.node)
        groups.setdefault((model, node.name, equation.level, shared), []).append(equation)

    jobs: list[Job] = []
    parts: dict[int, tuple[int, Any, Design | None]] = {}
    for (model, *_), equations in groups.items():
        kernel, data, columns = model, equations[0].data, equations[0].columns
        designs: list[Any] = [None]
        if isinstance(model, OnFormula):
            kernel, (data, columns, designs) = model.inner, pool(layout, model, equations)
        for equation, design in zip(equations, designs, strict=True):
            parts[layout.position(equation)] = len(jobs), model, design
        jobs.append(Job(kernel, kernel.init(data, columns), data))
    sampled = run_chains(jobs, key, schedule, progress=progress)

    def repeat(leaf: np.ndarray) -> np.ndarray:
        return np.broadcast_to(leaf, (schedule.chains, schedule.draws, *leaf.shape))

    ordered = [parts[position] for position in sorted(parts)]
    draws = tuple(
        sampled[job] if design is None else (sampled[job], jax.tree.map(repeat, design))
        for job, _, design in ordered
    )
    return Posterior(layout, schedule, tuple(model for _, model, _ in ordered), draws)
