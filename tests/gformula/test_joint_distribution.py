"""Geweke's test of the sweep that imputes: it must keep the joint distribution of trees and gaps.

Each replicate starts from an exact draw of every model and then of every value, made in NumPy. The
values in the gaps are then a draw from their posterior, so no statistic may change on average.
"""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

import jaxcausal as jc
from jaxcausal.gformula.inference import padding
from jaxcausal.gformula.inference.completed import Completed
from jaxcausal.gformula.inference.joint import joint_job
from jaxcausal.gformula.inference.posterior import group_tasks
from jaxcausal.gformula.inference.tasks import list_tasks
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.runtime.arrays import at, single_precision, stack
from jaxcausal.runtime.compilation import compiled
from jaxcausal.sampling.chains import Schedule
from jaxcausal.sampling.seeds import as_key
from jaxcausal.trees.model.forest import Trees
from tests.gformula import helpers
from tests.trees.reference import random_forest

pytestmark = pytest.mark.slow

PEOPLE, REPLICATES, SWEEPS, TREES = 24, 700, 8, 3
LIMIT = 4.5  # With 90 statistics, a right sampler fails once in 1,500 seeds.


def layout_with_every_sort_of_gap():
    """Two waves of values, and survival to a third. Survival is then an ordinary binary response."""
    rng = np.random.default_rng(0)
    waves = [
        {"stage": rng.permutation(np.arange(PEOPLE) % 3), "dose": rng.normal(size=PEOPLE)}
        for _ in range(3)
    ]
    table = helpers.stack(waves).astype({"stage": float})
    table.loc[(table["wave"] == 0) & (table["id"] % 3 == 0), "stage"] = np.nan
    table.loc[(table["wave"] == 0) & (table["id"] % 3 == 1), "dose"] = np.nan
    table.loc[(table["wave"] == 1) & (table["id"] % 4 == 0), "stage"] = np.nan
    table["end"] = np.where(table["id"] % 6 == 5, 1, np.nan)
    table = table[
        ~((table["wave"] > 0) & table["end"].notna() | (table["wave"] == 1) & (table["id"] > 17))
    ]
    table = table.assign(died_at=np.nan, **{n: table[n].mask(table["wave"] == 2) for n in waves[0]})
    cohort = jc.Cohort(
        table,
        id="id",
        time="wave",
        covariates="stage",
        treatment="dose",
        outcome=None,
        death_time="died_at",
        censor_time="end",
        kinds={"stage": "categorical"},
    )
    return Layout(cohort)


def key_of(task):
    return task.equations[0].node, task.equations[0].level


class Padded:
    """The sweep, with four people of no weight beside those whom the test sees."""

    def __init__(self, kernel):
        self.kernel = kernel

    def step(self, key, state, data, settled):
        completed = jax.tree.map(lambda a: jnp.pad(a, ((0, 0), (0, 4)), "edge"), state.completed)
        after = self.kernel.step(key, state._replace(completed=completed), data, settled)
        return after._replace(completed=jax.tree.map(lambda a: a[:, :PEOPLE], after.completed))


def job_for_any_values(layout, groups):
    """The sweep, made to record every value, since the replicates' measured values are not the table's."""
    with mock.patch.object(padding, "size_class", lambda rows: rows + 4):
        kernel, start, data, _ = joint_job(layout, groups, Schedule(1, 0, 1, 1))
    recorder, nodes = data.gaps.recorder, len(layout.nodes)
    recorder = recorder._replace(
        gaps=np.ones_like(recorder.gaps),
        written=np.arange(nodes, dtype=np.int32),
        length=np.int32(nodes),
    )
    return Padded(kernel), start, data._replace(gaps=data.gaps._replace(recorder=recorder))


def random_model(rng, layout, task, ranks):
    """A state from the prior, and its score in each row."""
    start, (equation,) = task.job.state, task.equations
    data = layout.regression(equation)
    columns = layout.columns(equation, data)
    gaussian, present = equation.form != "probit", columns.present
    noise = start.prior.noise_scale * abs(rng.standard_cauchy()) if gaussian else 1.0
    leaf_scale = start.prior.leaf_scale * abs(rng.standard_cauchy())
    cap = 250 * noise / np.sqrt(max(data.weight.sum(), 1))
    intercept = min(1, cap) * rng.standard_normal()
    state = start._replace(noise=noise, leaf_scale=leaf_scale, coefficient=np.array([intercept]))
    score = np.full(PEOPLE, start.prior.terms.centre[0] + intercept)
    if present.any():
        variable = columns.variable
        share = present / np.maximum(np.bincount(variable, present)[variable], 1)
        trees, contrast, value = random_forest(
            rng, TREES, share / share.sum(), min(leaf_scale, cap), ranks
        )
        state = state._replace(
            trees=Trees(*(leaf[None] for leaf in trees)), contrast=contrast[None]
        )
        score += value
    return single_precision(state), score


def random_joint(rng, layout, groups, start):
    values, states = np.zeros((len(layout.nodes), PEOPLE)), {}
    tasks = {key_of(task): task for group in groups for task in group}
    for index, node in enumerate(layout.nodes):
        ranks = layout.encode(values).ranks
        for level in range(max(node.levels - 1, 1)):
            states[index, level], score = random_model(rng, layout, tasks[index, level], ranks)
            if node.levels:
                values[index] += (values[index] == level) & (rng.random(PEOPLE) < ndtr(score))
            else:
                centre, scale = (a[node.columns.start] for a in layout.encoding[:2])
                values[index] = centre + scale * rng.normal(score, states[index, level].noise)
    return start._replace(
        states=tuple(stack([states[key_of(t)] for t in group]) for group in groups),
        completed=single_precision(Completed(values, layout.encode(values))),
    )


def statistics(layout, groups, state):
    """Each model's size and fit, among those with gaps and the rest, and the gaps' own values."""
    value, x, _ = state.completed
    has_gaps, out = layout.gaps.any(axis=0), {}
    for group, states in zip(groups, state.states, strict=True):
        kernel, family = group[0].model, group[0].equations[0].form
        node, level = np.array([key_of(task) for task in group]).T
        columns = np.minimum([layout.nodes[k].columns.start for k in node], len(x.values) - 1)
        y = x.values[columns] if family == "gaussian" else 1.0 * (value[node] > level[:, None])
        weight = np.array([layout.nodes[k].weight for k in node])
        weight *= 1 if family == "gaussian" else value[node] >= level[:, None]

        def fit(own, kernel=kernel):
            state, y = own
            density = kernel.conditional(kernel.draw(state), x).log_density(y)
            return jnp.tanh((density + jnp.log(state.noise)) / 3)

        fits = weight * jax.lax.map(fit, (states, y))
        # Attendance is simulated from the gaps too, but the sweep rightly takes those to be at random.
        # So its models are no part of the distribution that is kept.
        kept = np.array([layout.nodes[k].role != "attendance" for k in node])
        out[family, "fit with gaps"], out[family, "fit"] = (
            fits[kept] @ has_gaps,
            fits[kept] @ ~has_gaps,
        )
        out[family, "splits"] = states.trees.split[kept].sum(axis=(1, 2, 3))
        out[family, "noise"] = jnp.log(states.noise[kept])
        out[family, "leaf scale"] = jnp.log(states.leaf_scale[kept])
    out["gaps", "value"] = jnp.sum(layout.gaps * jnp.tanh(value), axis=1)
    out["gaps", "size"] = jnp.sum(layout.gaps * jnp.tanh(value) ** 2, axis=1)
    return out


@pytest.fixture(scope="module")
def failures():
    layout = layout_with_every_sort_of_gap()
    learner = jc.SoftBART(trees=TREES, split_prior="uniform", linear=False)
    groups = group_tasks(list_tasks(layout, {node.name: learner for node in layout.nodes}))
    kernel, start, data = job_for_any_values(layout, groups)
    assert (data.gaps.inners > 0).any()
    assert (np.diff(data.gaps.trailing, axis=0) > 0).any()
    assert (data.gaps.unknown & (data.gaps.power == 0)).any()
    rng = np.random.default_rng(0)
    states = stack([random_joint(rng, layout, groups, start) for _ in range(REPLICATES)])

    @compiled
    def changes(keys, states, data):
        def change(replicate):
            key, state = replicate

            def sweep(state, key):
                after = kernel.step(key, state, data, jnp.array(True))
                return after, statistics(layout, groups, state)

            _, each = jax.lax.scan(sweep, state, jax.random.split(key, SWEEPS))
            return jax.tree.map(lambda s: s[SWEEPS // 2 :].mean(axis=0) - at(s, 0), each)

        return jax.lax.map(change, (keys, states))

    def failures(edit):
        result = changes(jax.random.split(as_key(0), REPLICATES), states, edit(data))
        scores = {}
        for name, values in jax.tree.map(lambda leaf: np.asarray(leaf, float), result).items():
            assert np.isfinite(values).all(), name
            for k in np.flatnonzero(values.std(axis=0) > 1e-5):
                scores[*name, k] = values[:, k].mean() / values[:, k].std() * np.sqrt(REPLICATES)
        assert sum(name[0] == "gaps" for name in scores) == 8
        return {name: round(z, 1) for name, z in scores.items() if abs(z) > LIMIT}

    return failures


def test_the_combined_sweep_keeps_the_joint_distribution(failures):
    assert not failures(lambda data: data)


def test_ignoring_later_survival_is_caught(failures):
    def without_survival(data):
        fatal = data.gaps.recorder.places.width[:, None] == 0
        return data._replace(gaps=data.gaps._replace(power=data.gaps.power * ~fatal))

    assert failures(without_survival)
