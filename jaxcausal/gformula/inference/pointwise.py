"""Each observed value's likelihood and replicates, given its person's history under each draw."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxcausal.gformula.inference.completed import Completed, RegressionLayout
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form, Node
from jaxcausal.learners.conditional import unstandardise
from jaxcausal.learners.protocol import Predictors
from jaxcausal.runtime.arrays import at, single_precision
from jaxcausal.runtime.blocks import Routine, map_draws
from jaxcausal.sampling.variates import open_uniform

_BATCH = 50


class Evaluated(NamedTuple):
    """One equation under a draw: each person's weighted log-density and new response, and the fitted mean."""

    log_density: Float[Any, "... person"]
    replicate: Float[Any, "... person"]
    fitted: Float[Any, "..."]


class Pointwise(NamedTuple):
    """A variable's observed values, in the user's units or as positions among its levels."""

    labels: list[str]
    observed: Float[np.ndarray, " observation"]
    log_likelihood: Float[np.ndarray, "chain draw observation"]
    replicates: Float[np.ndarray, "chain draw observation"]


def _evaluate(model: Any, form: Form, shared: tuple, item: tuple) -> Evaluated:
    (key, sheet, now, cells, gappy, node, level, power), ((draw, imputed), number) = shared, item
    if len(cells):
        value = now.value.ravel().at[cells].set(imputed).reshape(now.value.shape)

        def write(x: Predictors, own: tuple[Array, Array]) -> tuple[Predictors, None]:
            k, whom = own
            return at(sheet.places, k).write(sheet.encoding, x, at(value, k), whom), None

        now = Completed(value, jax.lax.scan(write, now.x, gappy)[0])
    data = sheet.regression(form, now, node, level)
    conditional, counts = model.conditional(draw, data.x), data.weight > 0
    uniform = open_uniform(jax.random.fold_in(key, number), data.y.shape)
    if form == "shaped":
        in_units = jnp.where(at(sheet.possible, node).discrete, 0, jnp.log(sheet.units(node)[1]))
        density = conditional.log_likelihood(data.y, data.cell) - in_units
    else:
        density = conditional.timed_log_density(data.y, data.lived)
    return Evaluated(
        jnp.where(counts, data.weight * density, 0),
        replicate(conditional, form, sheet, now.x, (node, level), uniform ** (1 / power)),
        sheet.fitted_mean(model, form, draw, now, node, level),
    )


def replicate(
    conditional: Any,
    form: Form,
    sheet: RegressionLayout,
    x: Predictors,
    equation: tuple[Any, Array],
    uniform: Float[Array, " person"],
) -> Float[Array, " person"]:
    """A new response of the equation with this node and level. An atom's is its value, or else NaN."""
    node, level = equation
    place, possible = at((sheet.places, sheet.possible), node)
    atoms = possible.atoms(x)
    if form != "probit":
        value = unstandardise(conditional, conditional.sample(uniform), *sheet.units(node))
        return possible.nearest(value, atoms)
    passes = place.absorbed(sheet.encoding, x) | (uniform < conditional.mean)
    atom = jnp.where(jnp.arange(1, len(atoms) + 1)[:, None] == level, atoms, 0).sum(axis=0)
    return jnp.where(possible.has_atoms, jnp.where(passes, atom, jnp.nan), passes)


def _replicate(model: Any, form: Form, shared: tuple, item: tuple) -> Float[Array, " person"]:
    sheet, x, level, uniform = shared
    return replicate(model.conditional(item[0], x), form, sheet, x, (0, level), uniform)


def redraw(
    posterior: CohortPosterior, index: int, draw: int, x: Predictors, rng: np.random.Generator
) -> Float[np.ndarray, " person"]:
    """New values of the numbered node, given these histories and one posterior draw."""
    layout, place, replicates = posterior.layout, posterior.locate(draw), []
    sheet = RegressionLayout.of(layout).only(index)
    for model, draws, (node, level, form) in zip(
        posterior.models, posterior.draws, layout.models, strict=True
    ):
        if node == index:
            one = jax.tree.map(lambda leaf: leaf[place][None, None], draws)
            uniform = rng.uniform(1e-6, 1 - 1e-6, len(layout.people)).astype(np.float32)
            shared = sheet, x, np.int32(level), uniform
            replicates.append(
                map_draws(Routine(_replicate, (model, form)), shared, one, most=1)[0, 0]
            )
    return combine(layout.nodes[index], replicates)


def combine(node: Node, replicates: Sequence[np.ndarray]) -> np.ndarray:
    """A node's new values, given a `replicate` of each of its equations."""
    if node.levels:
        return np.cumprod(replicates, axis=0).sum(axis=0)
    value = np.exp(replicates[0]) if node.logged else replicates[0]
    for atom in reversed(replicates[1:]):
        value = np.where(np.isnan(atom), value, atom)
    return value


def evaluate(posterior: CohortPosterior, position: int, draws: slice = slice(None)) -> Evaluated:
    """The equation at this position, for some draws of each chain."""
    layout = posterior.layout
    equation, gappy = layout.equations[position], np.flatnonzero(layout.gaps.any(axis=1))
    constants = np.flatnonzero(layout.gaps), (gappy, layout.gaps[gappy]), *equation[:2]
    node = layout.nodes[equation.node]
    shared = (
        jax.random.fold_in(posterior.key, position),
        RegressionLayout.of(layout),
        Completed.of(layout),
        *single_precision((*constants, np.where(node.fatal, node.power, 1))),
    )
    own = jax.tree.map(lambda leaf: leaf[:, draws], (posterior.draws[position], posterior.imputed))
    routine = Routine(_evaluate, (posterior.models[position], equation.form))
    return map_draws(routine, shared, own, most=_BATCH)


def observations(layout: Layout, name: Hashable) -> dict[int, Bool[np.ndarray, " person"]]:
    """For each of a variable's nodes that is simulated, whose value was observed and counts."""
    found = {}
    for index, node in enumerate(layout.nodes):
        if node.name == name and node.modelled and not node.background:
            found[index] = (node.weight > 0) & ~node.gaps
            if node.absorbed_by is not None:
                found[index] &= layout.nodes[node.absorbed_by].values != 1
    return found


def pointwise(posterior: CohortPosterior, name: Hashable) -> Pointwise:
    """All of a variable's observations, wave by wave."""
    layout, labels, parts = posterior.layout, [], []
    for index, rows in observations(layout, name).items():
        node = layout.nodes[index]
        own = [
            Evaluated(whole.log_density[..., rows], whole.replicate[..., rows], whole.fitted)
            for whole in (
                evaluate(posterior, k) for k, e in enumerate(layout.equations) if e.node == index
            )
        ]
        observed, density = node.values[rows], np.sum([e.log_density for e in own], axis=0)
        replicates = combine(node, [e.replicate for e in own])
        if node.form == "gaussian":
            scale = layout.encoding.scale[node.columns.start]
            density -= node.weight[rows] * np.log(scale * (observed if node.logged else 1))
        if node.offset:
            observed, replicates = node.shown(observed), node.shown(replicates)
        time = layout.time_label(node)
        labels += [f"{person}, {time}" for person in layout.cohort.ids[layout.people[rows]]]
        parts.append((observed, density, replicates))
    if not parts:
        names = dict.fromkeys(n.name for n in layout.nodes if n.modelled and not n.background)
        raise ValueError(f"variable must be one of {list(names)}, not {name!r}.")
    return Pointwise(labels, *(np.concatenate(own, axis=-1) for own in zip(*parts, strict=True)))
