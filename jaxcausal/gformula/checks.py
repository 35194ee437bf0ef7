"""The simulated natural course against the data."""

import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

from jaxcausal.gformula.layout import Layout
from jaxcausal.gformula.montecarlo import Estimands, Simulation, block_sizes, require_finite
from jaxcausal.gformula.population import Start
from jaxcausal.gformula.posterior import Posterior
from jaxcausal.gformula.program import make_plan
from jaxcausal.gformula.steps import Totals
from jaxcausal.gformula.tidy import Tidy


def life_table(layout: Layout) -> Float[np.ndarray, " wave"]:
    """Survival over all recorded deaths, with the censored at risk for the share they were seen."""
    cohort = layout.cohort
    dead, observed, watched = (
        a[:, layout.people] for a in (cohort.dead, cohort.observed, cohort.watched)
    )
    at_risk = layout.weights * layout.starters * (watched & ~dead)[:-1] * observed[1:]
    return np.cumprod([1, *(1 - np.sum(at_risk * dead[1:], axis=1) / at_risk.sum(axis=1))])


def _observed(layout: Layout, index: int, values: Float[np.ndarray, " person"]) -> float:
    node = layout.nodes[index]
    if node.role == "survival":
        return life_table(layout)[node.wave]
    attending = layout.weights * layout.starters * layout.cohort.measured[node.wave, layout.people]
    return np.average(np.nan_to_num(values), weights=attending if node.variable else node.weight)


def check_natural_course(
    posterior: Posterior, key: PRNGKeyArray, people: int, progress: bool
) -> Tidy:
    """See `GFormulaFit.check`."""
    layout, schedule = posterior.layout, posterior.schedule
    roles = "survival", "attendance", "covariate", "treatment", "outcome"
    plan = make_plan(posterior, {}, key, roles=roles)
    kept = [place for place, node in enumerate(plan.reported) if not node.given]
    nodes = [plan.reported[place] for place in kept]
    ends = np.array([node.ends for node in nodes])

    def estimate(totals: Totals) -> Estimands:
        role = np.array([node.role for node in plan.reported])[:, None]
        means = totals.attending_mean / np.maximum(totals.attending, 1e-300) + plan.origins[:, None]
        returning = totals.attending / np.maximum(np.roll(totals.attending, 1, axis=2), 1e-300)
        means = np.where(role == "attendance", returning, means)
        means = np.where(role == "survival", totals.alive / totals.alive[:, :, :1], means)
        return {"means": means[:, 0, kept, 0]}

    start, (blocks, size) = Start.of(layout), block_sizes(people, 1)
    simulation = Simulation(plan, start.population(start.groups(), size), key, estimate)
    means = simulation.run(blocks, progress=progress).estimands["means"]
    require_finite(means)
    values = layout.completed(posterior.imputed.mean(axis=(0, 1), dtype=float))
    indices = plan.found[0, kept]  # every node is run, so steps and nodes are numbered alike
    observed = np.array([_observed(layout, index, values[index]) for index in indices])
    means, observed = (ends[:, 0] + (ends[:, 1] - ends[:, 0]) * a for a in (means, observed))
    labels = pd.DataFrame(
        {
            "variable": [node.name for node in nodes],
            "time": [layout.cohort.waves[node.wave] for node in nodes],
            "observed": observed,
        }
    )
    draws = means.reshape(schedule.chains, schedule.draws, -1)
    return Tidy("natural_course", labels, draws, layout.cohort.outline)
