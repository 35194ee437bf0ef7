"""One posterior draw's forward pass: its inputs, and its simulated lives as a table."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray, PyTree

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.simulation.forward import Trajectories, forward_pass
from jaxcausal.gformula.simulation.interventions import NATURAL, Regimes, by_treatment
from jaxcausal.gformula.simulation.population import Start
from jaxcausal.gformula.simulation.program import Competing, make_plan
from jaxcausal.gformula.simulation.steps import Draws, Population, Program, Simulator
from jaxcausal.runtime.compilation import compiled
from jaxcausal.runtime.hardware import require_memory
from jaxcausal.sampling.seeds import as_generator
from jaxcausal.tables.values.columns import unused_name


class PassInputs(NamedTuple):
    """The inputs of one `forward_pass`.

    Attributes:
        arguments: Its simulator, program, population, draws and key.
        steps: For each `regime`, `variable` and `time`, the `step` that has its totals, and the
            `origin` that its mean is measured from.

    Example:
        print(inputs.steps.query("variable == 'memory'"))
    """

    arguments: tuple[Simulator, Program, Population, Draws, PRNGKeyArray]
    steps: pd.DataFrame


def pass_inputs(
    posterior: CohortPosterior,
    regimes: Regimes,
    key: PRNGKeyArray,
    people: int,
    draw: int,
    competing: Competing,
) -> PassInputs:
    """See `GFormulaFit.pass_inputs`."""
    layout = posterior.layout
    require_count("people", people)
    posterior.locate(draw)
    size = 32 * people * (layout.history.width + len(layout.nodes))
    require_memory(size, f"The histories of {people:,} people", "Lower people=.")
    roles = "survival", "covariate", "treatment", "outcome"
    plan = make_plan(posterior, regimes, key, roles=roles, competing=competing)
    start = Start.of(layout)
    one = jax.tree.map(lambda leaf: leaf[0], plan.draws(np.array([draw])))
    population = start.population(start.groups(), people)
    rows = [
        (name, node.name, layout.span(node)[1], step, origin)
        for name, steps in zip((NATURAL, *regimes), plan.found, strict=True)
        for node, step, origin in zip(plan.reported, steps, plan.origins, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["regime", "variable", "time", "step", "origin"])
    return PassInputs((plan.simulator, plan.program, population, one, key), table)


@partial(compiled, static_argnums=0)
def trajectories(
    simulator: Simulator, program: Program, population: Population, draw: PyTree, key: PRNGKeyArray
) -> Trajectories:
    """One block of pseudo-persons' lives under a program's last regime, for one draw."""
    block = jnp.int32(0)
    return forward_pass(simulator, program, population, draw, key, block, keep_natural=True)[1]


def simulate_histories(
    posterior: CohortPosterior,
    regimes: Regimes,
    key: PRNGKeyArray,
    people: int,
    draw: int,
    competing: Competing,
) -> pd.DataFrame:
    """See `GFormulaFit.histories`."""
    layout = posterior.layout
    require_count("people", people)
    by_treatment(layout, regimes)
    size = 32 * people * (layout.history.width + len(layout.nodes)) * (1 + len(regimes))
    require_memory(size, f"The histories of {people:,} people", "Lower people=.")
    fate, waves, frames = as_generator(key).random(people), layout.cohort.waves, []
    taken = {layout.cohort.ids.name, waves.name, *(node.name for node in layout.nodes)}
    at_wave = np.array([node.wave for node in layout.nodes])
    measured, baseline, fatal = np.transpose(
        [(bool(node.columns), node.role == "baseline", node.fatal) for node in layout.nodes]
    )
    shown = [
        np.flatnonzero(baseline | (measured & (at_wave == wave))) for wave in range(len(waves))
    ]
    stages = np.cumsum(np.bincount(at_wave, fatal, len(waves))).astype(int)
    for name in (NATURAL, *regimes):
        own = {label: regime for label, regime in regimes.items() if label == name}
        lives = jax.device_get(
            trajectories(*pass_inputs(posterior, own, key, people, draw, competing).arguments)
        )
        for wave, time in enumerate(waves):
            columns: dict[Any, Any] = {
                unused_name("regime", taken): name,
                layout.cohort.ids.name: np.arange(people),
            }
            columns[waves.name] = time
            for index in shown[wave]:
                node = layout.nodes[index]
                if node.role == "treatment":
                    columns[unused_name(f"natural_{node.name}", taken)] = node.shown(
                        lives.natural[index]
                    )
                columns[node.name] = node.shown(lives.values[index])
            frames.append(pd.DataFrame(columns)[fate < lives.alive[stages[wave]]])
    return pd.concat(frames, ignore_index=True)
