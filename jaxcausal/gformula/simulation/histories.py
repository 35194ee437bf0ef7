"""Simulated lives as a table, to look at."""

from collections.abc import Collection, Hashable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray, PyTree

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.simulation.forward import Trajectories, forward_pass
from jaxcausal.gformula.simulation.population import Start
from jaxcausal.gformula.simulation.program import NATURAL, Regimes, by_treatment, make_plan
from jaxcausal.gformula.simulation.steps import Population, Program, Simulator
from jaxcausal.runtime.compilation import compiled
from jaxcausal.runtime.hardware import require_memory
from jaxcausal.sampling.seeds import as_generator


@partial(compiled, static_argnums=0)
def _lives(
    code: Simulator, program: Program, population: Population, draw: PyTree, key: PRNGKeyArray
) -> Trajectories:
    block = jnp.int32(0)
    return forward_pass(code, program, population, draw, key, block, keep_natural=True)[1]


def _unused(name: str, taken: Collection[Hashable]) -> str:
    """A name for a column of ours, with as many underscores after it as leave the user's alone."""
    return _unused(f"{name}_", taken) if name in taken else name


def simulate_histories(
    posterior: CohortPosterior, regimes: Regimes, key: PRNGKeyArray, people: int, draw: int
) -> pd.DataFrame:
    """See `GFormulaFit.histories`."""
    layout = posterior.layout
    require_count("people", people)
    posterior.locate(draw)
    size = 32 * people * (len(layout.owner) + len(layout.nodes)) * (1 + len(regimes))
    require_memory(size, f"The histories of {people:,} people", "Lower people=.")
    start = Start.of(layout)
    population = start.population(start.groups(), people)
    fate, waves, frames = as_generator(key).random(people), layout.cohort.waves, []
    by_treatment(layout, regimes)
    taken = {layout.cohort.ids.name, waves.name, *(node.name for node in layout.nodes)}
    for name in (NATURAL, *regimes):
        plan = make_plan(posterior, {k: v for k, v in regimes.items() if k == name}, key, roles=())
        one = jax.tree.map(lambda leaf: leaf[0], plan.draws(np.array([draw])))
        lives = jax.device_get(_lives(plan.code, plan.program, population, one, key))
        for wave, time in enumerate(waves):
            frame = pd.DataFrame({layout.cohort.ids.name: np.arange(people), waves.name: time})
            frame.insert(0, _unused("regime", taken), name)
            for node in layout.nodes:
                if node.columns and (node.wave == wave or node.role == "baseline"):
                    raw = lives.history.raw[node.columns.start : node.columns.stop]
                    value = raw.argmax(axis=0) if len(raw) > 1 else raw[0]
                    if node.levels == 2:
                        value = raw[0] == np.float32(node.ends[1])
                    if node.role == "treatment":
                        frame[_unused(f"natural_{node.name}", taken)] = node.shown(
                            lives.natural[node.columns.start]
                        )
                    frame[node.name] = node.shown(value)
            stage = sum(node.fatal for node in layout.nodes if node.wave <= wave)
            frames.append(frame[fate < lives.alive[stage]])
    return pd.concat(frames, ignore_index=True)
