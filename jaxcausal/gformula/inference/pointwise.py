"""Each observed value's likelihood and replicates, given its person's history under each draw."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcausal.gformula.inference.completed import Completed, Response
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.equations import Equation
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form, Node
from jaxcausal.learners.conditional import unstandardise
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Predictors
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.runtime.blocks import Routine, map_draws
from jaxcausal.sampling.variates import open_uniform

_BATCH, _PLOTTED = 50, 200


class Evaluated(NamedTuple):
    """One equation under a draw: each row's weighted log-density and new response, and the fitted mean."""

    log_density: Float[Any, "... row"]
    replicate: Float[Any, "... row"]
    fitted: Float[Any, "..."]


class Pointwise(NamedTuple):
    """A variable's observed values, in the user's units or as positions among its levels."""

    labels: list[str]
    observed: Float[np.ndarray, " observation"]
    log_likelihood: Float[np.ndarray, "chain draw observation"]
    replicates: Float[np.ndarray, "chain draw observation"]


def _completed(data: tuple, imputed: Float[Array, " gap"]) -> Completed:
    """The histories under one draw of the gaps."""
    now, recorder, cells = data[3:]
    if not len(cells):
        return now
    value = now.value.ravel().at[cells].set(imputed).reshape(now.value.shape)
    return Completed.recorded(recorder, value)


def _data(layout: Layout, equation: Equation) -> tuple:
    """What an equation's regression needs. With no gaps it holds only the other nodes' values."""
    cells = np.flatnonzero(layout.gaps)
    own = Response.of(layout, equation.node), layout.history.rows(equation), Completed.of(layout)
    return single_precision((layout.encoding, *own, layout.recorder if len(cells) else None, cells))


def _evaluate(model: Any, form: Form, shared: tuple, item: tuple) -> Evaluated:
    (key, power, own), ((draw, imputed), number) = shared, item
    (encoding, response, rows), now = own[:3], _completed(own, imputed)
    data = response.regression(encoding, form, now, rows)
    conditional, counts = model.conditional(draw, data.x), data.weight > 0
    uniform = open_uniform(jax.random.fold_in(key, number), data.y.shape) ** (1 / power)
    if form == "shaped":
        in_units = jnp.where(response.possible.discrete, 0, jnp.log(response.units(encoding)[1]))
        density = conditional.log_likelihood(data.y, data.cell) - in_units
    else:
        density = conditional.timed_log_density(data.y, data.lived)
    replicate = _new_response(conditional, form, (encoding, response, data.x, rows.level, uniform))
    if now.known is not None:
        known = rows.of(now.known)
        replicate = jnp.where(
            jnp.isnan(known), replicate, _as_response(form, response, rows.level, known)
        )
    return Evaluated(
        jnp.where(counts, data.weight * density, 0),
        replicate,
        response.fitted_mean(encoding, model, form, draw, data),
    )


def _as_response(form: Form, response: Response, level: Array, value: Array) -> Array:
    """The draw from one equation that `combine` turns into this value."""
    if form == "probit":
        return jnp.where(response.possible.has_atoms, jnp.nan, value > level)
    return jnp.where(response.place.logged, jnp.log(value), value)


def _new_response(
    conditional: Any, form: Form, given: tuple[Encoding, Response, Predictors, Array, Array]
) -> Float[Array, " row"]:
    """A draw from one equation, given its level and noise. An atom's is its value, or else NaN."""
    encoding, response, x, level, uniform = given
    place, possible = response
    atoms = possible.atoms(x)
    if form != "probit":
        value = unstandardise(conditional, conditional.sample(uniform), *response.units(encoding))
        return possible.nearest(value, atoms)
    passes = place.absorbed(encoding, x) | (uniform < conditional.mean)
    atom = jnp.where(jnp.arange(1, len(atoms) + 1)[:, None] == level, atoms, 0).sum(axis=0)
    return jnp.where(possible.has_atoms, jnp.where(passes, atom, jnp.nan), passes)


def _replicate(model: Any, form: Form, shared: tuple, item: tuple) -> Float[Array, " row"]:
    return _new_response(model.conditional(item[0], shared[2]), form, shared)


def redraw(
    posterior: CohortPosterior, index: int, draw: int, x: Predictors, rng: np.random.Generator
) -> Float[np.ndarray, " row"]:
    """New values of the numbered node, given these rows of predictors and one posterior draw."""
    layout, place, replicates = posterior.layout, posterior.locate(draw), []
    for position in layout.equations_of[index]:
        one = jax.tree.map(lambda leaf: leaf[place][None, None], posterior.draws[position])
        _, level, form = layout.equations[position]
        uniform = rng.uniform(1e-6, 1 - 1e-6, x.values.shape[1])
        shared = single_precision((layout.encoding, Response.of(layout, index), x, level, uniform))
        routine = Routine(_replicate, (posterior.models[position], form))
        replicates.append(map_draws(routine, shared, one, most=1)[0, 0])
    return combine(layout.nodes[index], replicates)


def combine(node: Node, replicates: Sequence[np.ndarray]) -> np.ndarray:
    """A node's new values, given a draw from each of its equations."""
    if node.levels:
        return np.cumprod(replicates, axis=0).sum(axis=0)
    value = np.exp(replicates[0]) if node.logged else replicates[0]
    for atom in reversed(replicates[1:]):
        value = np.where(np.isnan(atom), value, atom)
    return value


def _over_draws(
    function: Any, posterior: CohortPosterior, position: int, shared: tuple, draws: slice
) -> Any:
    """A routine's result for one equation, under some draws of each chain and their imputations."""
    equation = posterior.layout.equations[position]
    own = jax.tree.map(lambda leaf: leaf[:, draws], (posterior.draws[position], posterior.imputed))
    routine = Routine(function, (posterior.models[position], equation.form))
    return map_draws(routine, (*shared, _data(posterior.layout, equation)), own, most=_BATCH)


def evaluate(posterior: CohortPosterior, position: int, draws: slice = slice(None)) -> Evaluated:
    """The equation at this position, for some draws of each chain."""
    layout = posterior.layout
    rows = layout.history.rows(layout.equations[position])
    power = np.float32(1)
    if layout.nodes[rows.node].fatal:
        power = rows.of(np.array([node.power for node in layout.nodes], np.float32))
    shared = jax.random.fold_in(posterior.key, position), power
    return _over_draws(_evaluate, posterior, position, shared, draws)


def _by_wave(model: Any, form: Form, shared: tuple, item: tuple) -> Float[Array, " node"]:
    (nodes, own), ((draw, imputed), _) = shared, item
    (encoding, response, rows), now = own[:3], _completed(own, imputed)
    data = response.regression(encoding, form, now, rows)
    which = jnp.searchsorted(nodes, rows.cell // now.value.shape[1])
    total, weight = (
        jax.ops.segment_sum(each, which, len(nodes))
        for each in (response.fitted(encoding, model, form, draw, data), data.weight)
    )
    return total / weight


def fitted_by_wave(
    posterior: CohortPosterior, position: int
) -> Float[np.ndarray, "chain draw node"]:
    """An equation's mean fitted value at each of its waves, in the user's units; NaN where it has no rows."""
    layout, schedule = posterior.layout, posterior.schedule
    equation = layout.equations[position]
    if len(equation.nodes) == 1:
        return posterior.means[..., position, None]
    some = slice(None, None, -(-schedule.chains * schedule.draws // _PLOTTED))
    centre, scale = layout.units(equation)
    shared = (np.array(equation.nodes, np.int32),)
    return centre + scale * _over_draws(_by_wave, posterior, position, shared, some)


def observations(layout: Layout, name: Hashable) -> dict[int, Int[np.ndarray, " observation"]]:
    """For the first node of each of a variable's models that is simulated, the rows that were observed.

    They are in order of wave, and then of person.
    """
    found = {}
    for equation in layout.equations:
        node = layout.nodes[equation.node]
        if node.name == name and not node.background and equation.node not in found:
            rows, seen = layout.history.rows(equation), ~layout.gaps
            for index in equation.nodes:
                if (before := layout.nodes[index].absorbed_by) is not None:
                    seen[index] &= layout.nodes[before].values != 1
            own = np.flatnonzero((rows.weight > 0) & rows.of(seen))
            found[equation.node] = own[np.argsort(rows.cell[own])]
    return found


def pointwise(posterior: CohortPosterior, name: Hashable) -> Pointwise:
    """All of a variable's observations, wave by wave."""
    layout, labels, parts = posterior.layout, [], []
    ids, times = layout.cohort.ids[layout.people], [layout.time_label(n) for n in layout.nodes]
    for index, used in observations(layout, name).items():
        node, positions = layout.nodes[index], layout.equations_of[index]
        own = [
            Evaluated(whole.log_density[..., used], whole.replicate[..., used], whole.fitted)
            for whole in (evaluate(posterior, position) for position in positions)
        ]
        rows = layout.history.rows(layout.equations[positions[0]])
        observed, density = (
            rows.of(layout.guess)[used],
            np.sum([e.log_density for e in own], axis=0),
        )
        replicates = combine(node, [e.replicate for e in own])
        if node.form == "gaussian":
            scale = layout.encoding.scale[node.columns.start]
            jacobian = rows.weight[used] * np.log(scale * (observed if node.logged else 1))
            density -= np.where(density == 0, 0, jacobian) if layout.known else jacobian
        if node.offset:
            observed, replicates = node.shown(observed), node.shown(replicates)
        nodes, people = np.divmod(rows.cell[used], len(ids))
        labels += [f"{person}, {times[k]}" for person, k in zip(ids[people], nodes, strict=True)]
        parts.append((observed, density, replicates))
    if not parts:
        names = dict.fromkeys(n.name for n in layout.nodes if n.modelled and not n.background)
        raise ValueError(f"variable must be one of {list(names)}, not {name!r}.")
    return Pointwise(labels, *(np.concatenate(own, axis=-1) for own in zip(*parts, strict=True)))
