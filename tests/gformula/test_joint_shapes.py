"""Geweke's test of the sweep that imputes, for variables with masses, steps and unchanged values.

Each replicate starts from an exact draw of every forest and shape, and then of every value, made in NumPy.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

import jaxcausal as jc
from jaxcausal.gformula.inference import proposals
from jaxcausal.gformula.inference.completed import Completed
from jaxcausal.gformula.inference.posterior import group_tasks
from jaxcausal.gformula.inference.tasks import list_tasks
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners.shapes.prior import PARAMETERS, ShapePrior
from jaxcausal.runtime.arrays import at, single_precision, stack
from jaxcausal.runtime.compilation import compiled
from jaxcausal.sampling.seeds import as_key
from jaxcausal.tables.values.shape import Shape
from tests.gformula import helpers
from tests.gformula.test_joint_distribution import (
    PEOPLE,
    TREES,
    job_for_any_values,
    key_of,
    random_model,
)
from tests.learners.shape_reference import unwarp

pytestmark = pytest.mark.slow

REPLICATES, SWEEPS = 500, 8
LIMIT = 4.6  # With 150 statistics, a right sampler fails once in 1,500 seeds.
SHAPES = {
    "tablets": Shape(step=1.0, low=0.0, high=9.0, masses=(0.0,), unchanged=True),
    "dose": Shape(masses=(0.5,), unchanged=True),
}
shape_of = jax.jit(ShapePrior.shape)


def layout_with_runs_of_gaps():
    rng = np.random.default_rng(0)
    waves = [
        {"tablets": 1.0 * rng.poisson(3, PEOPLE), "dose": rng.normal(size=PEOPLE)} for _ in range(3)
    ]
    table = helpers.stack(waves).assign(died_at=np.nan)
    for name, pattern in ("tablets", table["id"] % 6), ("dose", table["id"] // 4):
        gaps = [[0], [1], [0, 1], [2], [1], []]
        table[name] = table[name].mask(
            [w in gaps[k] for w, k in zip(table["wave"], pattern, strict=True)]
        )
    roles = {"covariates": "tablets", "treatment": "dose", "outcome": None, "death_time": "died_at"}
    cohort = jc.Cohort(table, id="id", time="wave", **roles)
    cohort.variables = tuple(replace(v, shape=SHAPES[v.name]) for v in cohort.variables)
    return Layout(cohort, shaped=tuple(SHAPES))


def random_rest(rng, layout, task, x):
    """A state from the prior, and a continuous value for everyone."""
    start = task.job.state
    inner, score = random_model(
        rng, layout, task._replace(job=task.job._replace(state=start.inner)), x.ranks
    )
    parameters = rng.normal(size=PARAMETERS).astype(np.float32)
    shape = jax.device_get(shape_of(start.prior, parameters))
    which = 1 * (rng.random(PEOPLE) < shape.weights[1])
    terms = np.clip(x.values[shape.spread.columns], -3, 3) - shape.spread.centres[:, None]
    residual = shape.offsets[which] + inner.noise * shape.ratios[which] * rng.normal(size=PEOPLE)
    standard = unwarp(shape.warp, score + np.exp(shape.spread.slopes @ terms) * residual)
    centre, scale = layout.units(task.equations[0])
    return start._replace(inner=inner, parameters=parameters), centre + scale * standard


def random_joint(rng, layout, groups, start):
    values, states = np.zeros((len(layout.nodes), PEOPLE), np.float32), {}
    tasks = {key_of(task): task for group in groups for task in group}
    for index, node in enumerate(layout.nodes):
        x, says = layout.encode(values), []
        for level in (level for level, form in node.parts if form == "probit"):
            states[index, level], score = random_model(rng, layout, tasks[index, level], x.ranks)
            says.append(rng.random(PEOPLE) < ndtr(score))
        if node.levels:
            values[index] = says[0]
            continue
        states[index, 0], value = random_rest(rng, layout, tasks[index, 0], x)
        (mass,) = node.shape.masses
        before = np.full(PEOPLE, mass) if node.follows is None else values[node.follows]
        if node.shape.step:
            others = np.arange(1, 10)[:, None]
            value = 1 + np.where(others == before, np.inf, np.abs(others - value)).argmin(axis=0)
        values[index] = np.select([says[0], says[-1] & (before != mass)], [mass, before], value)
    return start._replace(
        states=tuple(stack([states[key_of(t)] for t in group]) for group in groups),
        completed=single_precision(Completed(values, layout.encode(values))),
    )


def statistics(layout, state):
    """The models' sizes, and how the gaps stand to their masses and their neighbours in time."""
    value, (binary, shaped) = state.completed.value, state.states
    own = np.array([k for k, node in enumerate(layout.nodes) if node.variable])
    value, gaps = value[own], layout.gaps[own]
    masses = np.array([layout.nodes[k].shape.masses for k in own])
    return {
        "binary leaves": jnp.log(binary.leaf_scale),
        "intercept": binary.coefficient[:, 0] ** 2,
        "splits": shaped.inner.trees.split.sum(axis=(1, 2, 3)),
        "noise": jnp.log(shaped.inner.noise),
        "tilt": shaped.parameters[:, 0],
        "shape": jnp.sum(shaped.parameters**2, axis=1),
        "value": jnp.sum(gaps * jnp.tanh(value / 4), axis=1),
        "size": jnp.sum(gaps * jnp.tanh(value / 4) ** 2, axis=1),
        "mass": jnp.sum(gaps * (value == masses), axis=1),
        "as before": jnp.sum(gaps[2:] * (value[2:] == value[:-2]), axis=1),
        "as after": jnp.sum(gaps[:-2] * (value[2:] == value[:-2]), axis=1),
    }


@pytest.fixture(scope="module")
def failures():
    layout = layout_with_runs_of_gaps()
    learner = jc.SoftBART(trees=TREES, split_prior="uniform", linear=False)
    groups = group_tasks(list_tasks(layout, {node.name: learner for node in layout.nodes}))
    kernel, start, data = job_for_any_values(layout, groups)
    rng = np.random.default_rng(0)
    states = stack([random_joint(rng, layout, groups, start) for _ in range(REPLICATES)])

    def changes(keys, states, data):
        def change(replicate):
            key, state = replicate

            def sweep(state, key):
                return kernel.step(key, state, data, jnp.array(True)), statistics(layout, state)

            _, each = jax.lax.scan(sweep, state, jax.random.split(key, SWEEPS))
            return jax.tree.map(lambda s: s[SWEEPS // 2 :].mean(axis=0) - at(s, 0), each)

        return jax.lax.map(change, (keys, states))

    def failures():
        result, scores = (
            compiled(changes)(jax.random.split(as_key(0), REPLICATES), states, data),
            {},
        )
        for name, values in jax.tree.map(lambda leaf: np.asarray(leaf, float), result).items():
            assert np.isfinite(values).all(), name
            for k in np.flatnonzero(values.std(axis=0) > 1e-5):
                scores[name, k] = values[:, k].mean() / values[:, k].std() * np.sqrt(REPLICATES)
        assert sum(name in ("mass", "as before", "as after") for name, _ in scores) == 14
        return {name: round(z, 1) for name, z in scores.items() if abs(z) > LIMIT}

    return failures


@pytest.mark.long
def test_the_combined_sweep_keeps_the_joint_distribution(failures):
    assert not failures()


@pytest.mark.long
def test_copying_the_next_value_without_its_correction_is_caught(failures, monkeypatch):
    right = proposals._shaped

    def wrong(*arguments):
        proposal = right(*arguments)
        return proposal._replace(correction=jnp.zeros_like(proposal.correction))

    monkeypatch.setattr(proposals, "_shaped", wrong)
    assert any(name == "as after" for name, _ in failures())
