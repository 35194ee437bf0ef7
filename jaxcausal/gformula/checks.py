"""The simulated natural course against the data, and simulated histories to look at."""

from functools import partial

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray, PyTree

from jaxcausal.gformula.layout import Layout, Node
from jaxcausal.gformula.montecarlo import Estimands, Simulation, block_sizes, require_finite
from jaxcausal.gformula.population import Start
from jaxcausal.gformula.posterior import Posterior
from jaxcausal.gformula.program import NATURAL, Regimes, make_plan
from jaxcausal.gformula.simulate import Lives, simulate_block
from jaxcausal.gformula.steps import Code, Population, Program, Totals
from jaxcausal.results.tidy import Tidy
from jaxcausal.sampling.runtime import as_generator, compiled, require_count


def life_table(layout: Layout) -> Float[np.ndarray, " wave"]:
    """Survival over all recorded deaths, with the censored at risk for the share they were seen."""
    dead, observed = (a[:, layout.people] for a in (layout.cohort.dead, layout.cohort.observed))
    at_risk = layout.weights * ~dead[:-1] * observed[1:]
    return np.cumprod([1, *(1 - np.sum(at_risk * dead[1:], axis=1) / at_risk.sum(axis=1))])


def _observed(layout: Layout, node: Node) -> float:
    if node.role == "survival":
        return life_table(layout)[node.wave]
    return np.average(np.nan_to_num(node.values), weights=node.weight)


def check_natural_course(
    posterior: Posterior, key: PRNGKeyArray, people: int, progress: bool
) -> Tidy:
    """See `GFormulaFit.check`."""
    from jaxcausal.gformula.check_plots import plot_natural_course

    layout, schedule = posterior.layout, posterior.schedule
    roles = "survival", "attendance", "covariate", "treatment", "outcome"
    plan = make_plan(posterior, {}, key, roles=roles)
    kept = [place for place, node in enumerate(plan.reported) if not node.given]
    nodes = [plan.reported[place] for place in kept]
    ends = np.array(
        [node.raw(np.array([0.0, 1.0]))[0] if node.levels < 3 else (0, 1) for node in nodes]
    )

    def estimate(totals: Totals, numbers: np.ndarray) -> Estimands:
        role = np.array([node.role for node in plan.reported])[:, None]
        means = totals.attending_mean / np.maximum(totals.attending, 1e-300) + plan.origins[:, None]
        returning = totals.attending / np.maximum(np.roll(totals.attending, 1, axis=2), 1e-300)
        means = np.where(role == "attendance", returning, means)
        means = np.where(role == "survival", totals.alive / totals.alive[:, :, :1], means)
        return {"means": means[:, 0, kept, 0]}

    start, (blocks, size) = Start.of(layout), block_sizes(people, 1)
    simulation = Simulation(plan, start.population(start.groups(None)[0], size), key, estimate)
    means = simulation.run(blocks, progress=progress).estimands["means"]
    require_finite(means)
    observed = np.array([_observed(layout, node) for node in nodes])
    means, observed = (ends[:, 0] + (ends[:, 1] - ends[:, 0]) * a for a in (means, observed))
    labels = pd.DataFrame(
        {
            "variable": [node.name for node in nodes],
            "time": [layout.cohort.waves[node.wave] for node in nodes],
            "observed": observed,
        }
    )
    draws = means.reshape(schedule.chains, schedule.draws, -1)
    return Tidy("natural_course", labels, draws, partial(plot_natural_course, layout.cohort))


@partial(compiled, static_argnums=0)
def _lives(
    code: Code, program: Program, population: Population, draw: PyTree, key: PRNGKeyArray
) -> Lives:
    block = jax.numpy.int32(0)
    return simulate_block(code, program, population, draw, key, block, keep_natural=True)[1]


def _in_users_values(node: Node, values: np.ndarray) -> np.ndarray | pd.Index:
    levels = node.variable.levels if node.variable else ()
    return pd.Index(levels)[np.nan_to_num(values).astype(int)] if levels else values


def simulate_histories(
    posterior: Posterior, regimes: Regimes, key: PRNGKeyArray, people: int, draw: int
) -> pd.DataFrame:
    """See `GFormulaFit.histories`."""
    layout, count = posterior.layout, posterior.schedule.chains * posterior.schedule.draws
    require_count("people", people)
    require_count("draw", draw, least=0)
    if draw >= count:
        raise ValueError(f"draw must be below {count}, the number of posterior draws.")
    start = Start.of(layout)
    population = start.population(start.groups(None)[0], people)
    fate, waves, frames = as_generator(key).random(people), layout.cohort.waves, []
    make_plan(posterior, regimes, key, roles=())
    for name in (NATURAL, *regimes):
        plan = make_plan(posterior, {k: v for k, v in regimes.items() if k == name}, key, roles=())
        one = jax.tree.map(lambda leaf: leaf[0], plan.draws(np.array([draw])))
        lives = jax.device_get(_lives(plan.code, plan.program, population, one, key))
        for wave, time in enumerate(waves):
            frame = pd.DataFrame(
                {"regime": name, layout.cohort.ids.name: np.arange(people), waves.name: time}
            )
            for node in layout.nodes:
                if node.columns and (node.wave == wave or node.role == "baseline"):
                    raw = lives.x.raw[node.columns.start : node.columns.stop]
                    value = raw.argmax(axis=0) if len(raw) > 1 else raw[0]
                    if node.levels == 2:
                        value = raw[0] == np.float32(node.raw(np.ones(1))[0, 0])
                    if node.role == "treatment":
                        frame[f"natural_{node.name}"] = _in_users_values(
                            node, lives.natural[node.columns.start]
                        )
                    frame[node.name] = _in_users_values(node, value)
            stage = sum(node.fatal for node in layout.nodes if node.wave <= wave)
            frames.append(frame[fate < lives.alive[stage]])
    return pd.concat(frames, ignore_index=True)
