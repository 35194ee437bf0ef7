"""The arrays that tell the simulation what to do for a cohort and some regimes."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Int, PyTree
from scipy.stats import qmc

from jaxcausal.gformula.layout import Layout
from jaxcausal.gformula.regimes import Rule
from jaxcausal.gformula.simulate import GIVEN, Population, Program, Step


def _single_precision(tree: PyTree) -> PyTree:
    types = {"f": np.float32, "i": np.int32}
    arrays = jax.tree.map(np.asarray, tree)
    return jax.tree.map(lambda leaf: leaf.astype(types.get(leaf.dtype.kind, leaf.dtype)), arrays)


def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _natural_steps(layout: Layout, kernel_of: Sequence[int]) -> dict[int, Step]:
    """The natural course's step for each node. Attendance does not affect it, and has none."""
    nodes, steps = layout.nodes, {}
    drawn = [i for i, node in enumerate(nodes) if node.columns and not node.given]
    # Sobol's first dimensions are the most even, and effects depend most on the treatment's noise.
    drawn.sort(key=lambda i: nodes[i].role != "treatment")
    for index, node in enumerate(nodes):
        if node.role == "attendance":
            continue
        own = [k for k, equation in enumerate(layout.equations) if equation.node == index]
        source, first = GIVEN, sum(earlier.given for earlier in nodes[:index])
        if own:
            source, first = 1 + kernel_of[own[0]], kernel_of[: own[0]].count(kernel_of[own[0]])
        steps[index] = Step._make(
            (
                source,
                first,
                len(own),
                node.columns.start,
                len(node.columns),
                1 + len(layout.cohort.waves) + drawn.index(index) if index in drawn else 0,
                node.wave,
                node.role == "survival",
                node.logged,
                -1 if node.absorbed_by is None else nodes[node.absorbed_by].columns.start,
                0,
                0.0 if node.levels else np.nanmean(node.values),
                np.nanmin(node.values),
                np.nanmax(node.values),
            )
        )
    return steps


def write_program(
    layout: Layout, kernel_of: Sequence[int], rules: Sequence[Rule]
) -> tuple[Program, Int[np.ndarray, "regime node"]]:
    """The program, and the step at which each node is found under each regime.

    `kernel_of` is each equation's position among the kernels. The first rule is the natural course.
    """
    nodes, natural = layout.nodes, _natural_steps(layout, kernel_of)
    acts = np.array([[n.role == "treatment" and r.active[n.wave] for n in nodes] for r in rules])
    first = acts.argmax(axis=1)
    steps: list[Step] = []
    found = np.zeros(acts.shape, int)
    for regime in [0, *(1 + np.argsort(-first[1:], kind="stable"))]:
        found[regime] = found[0]
        for index, step in natural.items():
            if index >= first[regime]:
                found[regime, index] = len(steps)
                steps.append(step._replace(regime=regime * acts[regime, index]))
    # Padding to the longest possible program lets other starting waves reuse the compiled code.
    padded = steps + steps[:1] * (len(rules) * len(natural) - len(steps))
    program = (_stack(padded), len(steps), _stack(rules), *layout.encoding)
    return Program(*_single_precision(program)), found


def gather_population(layout: Layout, group: Int[np.ndarray, " row"], people: int) -> Population:
    """A block of `people` pseudo-persons, shared among the groups.

    Half are shared equally and half by size, so that small groups are simulated well too. Rows are
    sorted by their first treatment, which the evenly spread points then cover evenly.
    """
    nodes = layout.nodes
    given = np.stack([node.values for node in nodes if node.given] or [np.zeros(len(group))])
    sizes = np.bincount(group)
    share = (sizes / sizes.sum() + 1 / len(sizes)) / 2
    counts = 1 + np.diff(np.round(np.cumsum([0, *share]) * (people - len(sizes)))).astype(int)
    dimensions = 1 + len(layout.cohort.waves) + sum(bool(n.columns) and not n.given for n in nodes)
    sobol = qmc.Sobol(dimensions, bits=32, rng=0).random_base2(int(np.ceil(np.log2(people))))
    population = (
        given[:, np.lexsort([*given, group])],
        np.cumsum([0, *sizes]),
        np.repeat(np.arange(len(sizes)), counts),
        (sobol[:people].T * 2**32).astype(np.uint32),
    )
    return Population(*_single_precision(population))
