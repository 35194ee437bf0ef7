"""The simulated natural course against the data."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.incidence import LifeTable
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.results.distributions import attenders, check_distributions
from jaxcausal.gformula.results.estimates import Estimates
from jaxcausal.gformula.simulation.montecarlo import (
    Estimands,
    Simulation,
    block_sizes,
    require_finite,
)
from jaxcausal.gformula.simulation.population import Start
from jaxcausal.gformula.simulation.program import make_plan
from jaxcausal.gformula.simulation.steps import Totals

_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Check(Estimates):
    """The simulated natural course beside the data, which `GFormulaFit.check` returns.

    Its own rows are means and risks. An observed mean is that of the people who attended, and includes
    any values that were imputed for them.

    Attributes:
        distributions: By `variable` and `time`, each `statistic`: a "quantile", the "share" at a value
            or unchanged, or a quantile of the "change" since the last wave. `at` says which.

    Example:
        check = fit.check(seed=2)
        print(check.distributions.summary().query("variable == 'sbp'"))
        check.distributions.plot()
    """

    distributions: Estimates = field(kw_only=True)

    def __repr__(self) -> str:
        table = self.distributions.summary()
        distance = (table["mean"] - table["observed"]).abs() / table["sd"]
        worst = table.loc[
            distance.nlargest(_SHOWN).index, [*self.distributions.labels, "mean", "lower", "upper"]
        ]
        text = worst.to_string(index=False, float_format="{:.3g}".format)
        return super().__repr__() + f"\nOf its distributions, furthest from the data:\n{text}" * (
            len(worst) > 0
        )


def _observed(layout: Layout, index: int, values: Float[np.ndarray, " person"]) -> float:
    """The attenders' mean of a node, or the share of the last wave's attenders who come again."""
    node = layout.nodes[index]
    weight = attenders(layout, index) if node.variable else node.weight
    return node.offset + weight @ np.nan_to_num(values) / weight.sum() if weight.any() else np.nan


def check_natural_course(
    posterior: CohortPosterior, key: PRNGKeyArray, people: int, progress: bool
) -> Check:
    """See `GFormulaFit.check`."""
    layout, schedule = posterior.layout, posterior.schedule
    roles = "survival", "attendance", "covariate", "treatment", "outcome"
    plan = make_plan(posterior, {}, key, roles=roles)
    kept = [
        place for place, node in enumerate(plan.reported) if not node.given and node.shares[1] == 1
    ]
    nodes = [plan.reported[place] for place in kept]

    def estimate(totals: Totals) -> Estimands:
        role = np.array([node.role for node in plan.reported])[:, None]
        means = totals.attending_mean / np.maximum(totals.attending, 1e-300) + plan.origins[:, None]
        returning = totals.attending / np.maximum(np.roll(totals.attending, 1, axis=2), 1e-300)
        means = np.where(role == "attendance", returning, means)
        means = np.where(role == "survival", totals.alive / totals.alive[:, :, :1], means)
        fatal = role[:, 0] == "survival"
        risk = np.cumsum((totals.failed / totals.alive[:, :, :1])[:, 0, fatal, 0], axis=1)
        at_a_wave = np.array([node.shares[1] == 1 for node in plan.reported])[fatal]
        risks = np.stack([risk, 1 - means[:, 0, fatal, 0] - risk], axis=1)[..., at_a_wave]
        return {"means": means[:, 0, kept, 0], "risks": risks}

    start, (blocks, size) = Start.of(layout), block_sizes(people, 1)
    simulation = Simulation(plan, start.population(start.groups(), size), key, estimate)
    estimands = simulation.run(blocks, progress=progress).estimands
    require_finite(estimands["means"])

    cohort, life = layout.cohort, LifeTable.of(layout.cohort)
    values = layout.completed(posterior.imputed.mean(axis=(0, 1), dtype=float))
    indices = [plan.indices[place] for place in kept]
    observed = [
        life.survival[node.wave] if node.fatal else _observed(layout, index, values[index])
        for node, index in zip(nodes, indices, strict=True)
    ]
    low, high = np.reshape([node.ends for node in nodes], (-1, 2)).T
    names, times = [node.name for node in nodes], [cohort.waves[node.wave] for node in nodes]
    rows = [
        pd.DataFrame({"variable": names, "time": times, "observed": low + (high - low) * observed})
    ]
    draws = [low + (high - low) * estimands["means"]]
    causes = 2 if cohort.competing is not None else int(cohort.event is not None)
    for cause, (name, risk) in enumerate(zip(cohort.risk_names[:causes], life[1:], strict=False)):
        later = {"time": cohort.times[1:], "observed": risk[cohort.origin + 1 :]}
        rows.append(pd.DataFrame({"variable": name, **later}))
        draws.append(estimands["risks"][:, cause])
    by_chain = np.hstack(draws).reshape(schedule.chains, schedule.draws, -1)
    labels, distributions = (
        pd.concat(rows, ignore_index=True),
        check_distributions(posterior, plan, key, people),
    )
    return Check("natural_course", labels, by_chain, cohort.outline, distributions=distributions)
