"""Coverage of the effect of treatment by indication, in simulated worlds where the model is not true.

    uv run python -m benchmarks.indication_coverage [--sets 5] [--first-seed 0] [--paper]

Each world is run with and without an effect, and with and without matching first, on `--sets` data sets
of its own. Every result is printed as it comes. `--paper` fits a steady rate and a Weibull hazard.
"""

import argparse
import itertools
import warnings
from functools import cache

import numpy as np
import pandas as pd

import jaxcausal as jc

DAYS, PERSON_DAYS = 30, 110_000
WORLDS = {
    "falling": {"rate": "falling"},
    "rising": {"rate": "rising"},
    "humped": {"rate": "humped"},
    "front-loaded deaths": {"early_deaths": 4.0},
    "fading spell": {"fading": 10.0, "kappa": 2.0},
}
TAUS = 0.0, -0.7
SIZES = {"window": DAYS, "horizon": DAYS}
CHAINS = {"chains": 1, "warmup": 50, "draws": 200, "progress": False}
PAPER = {"trend": False, "baseline": "weibull", "spell": False}


def simulate(world: str, tau: float, seed: int, people: int = 4000) -> jc.datasets.IndicationStudy:
    return jc.datasets.indication_study(
        seed=seed, people=people, fixed=1, varying=1, tau=tau, **SIZES, **WORLDS[world]
    )


def first_people(study: jc.datasets.IndicationStudy) -> jc.FollowUp:
    """As many people as have `PERSON_DAYS` before treatment, so that fits share their compiled code."""
    table = study.table
    days = ((table["stop"] - table["start"]) * (1 - table["on_drug"])).groupby(table["id"]).sum()
    return study.followup().only(days.cumsum().to_numpy() <= PERSON_DAYS)


@cache
def truth(world: str, tau: float) -> float:
    return simulate(world, tau, 0, 10).truth(seed=0, people=100_000)["truth"][0]


def analyse(world: str, tau: float, matched: bool, seed: int, settings: dict) -> dict:
    """One data set's effect, from one short chain, and from risk-set matching."""
    followup, roles = first_people(simulate(world, tau, seed)), {"treated": "on_drug", "seed": seed}
    model = jc.Indication("x1 + z1", assignment="calendar_year", **SIZES, **settings)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        risk_sets = jc.indication.risk_set_match(
            followup, on="x1 + z1", windows=DAYS, horizon=DAYS, draws=200, **roles
        )
        if matched:
            followup = jc.indication.match(followup, on="x1 + z1", **roles).followup
        fit = model.fit(followup, **roles, **CHAINS)
        effects = fit.effects(seed=seed)
    row = {"world": world, "tau": tau, "matched": matched, "seed": seed, "sampler": fit.sampler}
    row |= {"people": len(fit.followup.ids), "truth": truth(world, tau)}
    for prefix, result in (("", effects), ("risk_", risk_sets)):
        effect = result.summary().iloc[0]
        row |= {prefix + name: round(effect[name], 4) for name in ("mean", "sd", "lower", "upper")}
    return row


def scores(rows: pd.DataFrame) -> pd.Series:
    """The bias with its standard error, the mean posterior sd, the coverage and the intervals' width."""
    found = {"sets": len(rows)}
    for prefix in ("", "risk_"):
        mean, sd, lower, upper = (rows[prefix + own] for own in ("mean", "sd", "lower", "upper"))
        error, covered = mean - rows["truth"], rows["truth"].between(lower, upper)
        own = {"bias": error.mean(), "error": error.sem(), "sd": sd.mean()}
        own |= {"coverage": covered.mean(), "width": np.mean(upper - lower)}
        found |= {prefix + name: value for name, value in own.items()}
    return pd.Series(found)


def report(rows: pd.DataFrame) -> None:
    groups = {"all": rows} | {
        f"{name}={value}": own
        for name in ("world", "tau", "matched")
        for value, own in rows.groupby(name)
    }
    print(pd.DataFrame({name: scores(own) for name, own in groups.items()}).T.round(3).to_string())
    print(rows["sampler"].value_counts().to_dict(), f"{rows['people'].mean():.0f} people")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--paper", action="store_true")
    arguments, rows = parser.parse_args(), []
    cases = itertools.product(range(arguments.sets), (False, True), TAUS, WORLDS)
    for seed, (_, matched, tau, world) in enumerate(cases, arguments.first_seed):
        rows.append(analyse(world, tau, matched, seed, PAPER if arguments.paper else {}))
        print(*rows[-1].values(), sep=",", flush=True)
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
