"""Treatment by indication: beside JAGS, version 0.1.0 and NUTS, and on the paper's whole cohort.

    git worktree add ../released 6a7c09c && uv sync --locked --project ../released
    uv run python -m benchmarks.indication_speed [--parts jags release nuts cohort]

The environment variable JAXCAUSAL_RELEASE may name another folder for that version.
"""

import json
import os
import resource
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcausal as jc
from benchmarks import indication_coverage
from benchmarks.jags import run_jags
from benchmarks.timing import run_parts, timed

# As in the paper, the latent states are sampled; the time of indication is summed out given them.
_MODEL = """model {
for (i in 1:length(days)) {
  theta[i, 1] ~ dnorm(0, 1)
  for (t in 2:days[i]) { theta[i, t] ~ dnorm(rho * theta[i, t - 1], 1) }
  quiet[i, 1] <- 1
  for (t in 1:days[i]) {
    signal[i, t] <- phi(theta[i, t] + beta[1] + beta[2] * x[i] + beta[3] * z[i, t])
    quiet[i, t + 1] <- quiet[i, t] * (1 - signal[i, t])
  }
  never[i] <- quiet[i, days[i] + 1]
  given[i] <- ilogit(delta[1] + delta[2] * year[i])
  one[i] ~ dbern(ifelse(treated[i], quiet[i, days[i]] * signal[i, days[i]] * given[i],
                        never[i] + (1 - never[i]) * (1 - given[i])))
}
for (k in 1:3) { beta[k] ~ dnorm(0, 0.1) }
for (k in 1:2) { delta[k] ~ dnorm(0, 0.44) }
rho ~ dunif(0, 0.98)
}"""


def jags() -> None:
    """300 people over 30 days, with the outcome left out, as JAGS has it."""
    study = jc.datasets.indication_study(
        seed=0, people=300, window=20, horizon=10, fixed=1, varying=1, dying=0.03
    )
    paper = {"trend": False, "outcome": "separate"}
    model = jc.Indication(study.formula, assignment="calendar_year", window=20, horizon=10, **paper)
    fit = partial(model.fit, study.followup(), treated="on_drug", seed=0, progress=False)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit(draws=10, warmup=10, chains=1)
    result, seconds = timed(fit)
    timeline, first = result.posterior.design.timeline, study.table.groupby("id").first()
    z = (
        study.table.pivot(index="id", columns="start", values="z1")
        .reindex(columns=range(30))
        .ffill(axis=1)
    )
    data = {
        "days": timeline.periods(1),
        "treated": timeline.treated,
        "one": np.ones(300),
        "x": first["x1"],
        "z": z - 0.25,
        "year": (first["calendar_year"] - 2009) / 4,
    }
    start = {"beta": [-3, 0, 0], "delta": [0, 0], "rho": 0.3}
    peer, took = run_jags(_MODEL, data, start, ["beta", "delta", "rho"], warmup=300, draws=1500)
    ours, theirs = result.summary()["ess"] / seconds, peer["ess"] / took
    print(f"jaxcausal, {seconds:.1f} s\n{ours.round(1)}\nJAGS, {took:.0f} s\n{theirs.round(3)}")
    print(f"Worst coefficient: ratio {ours.drop('rho').min() / theirs.drop('rho').min():.0f}")
    print(f"rho: ratio {ours['rho'] / theirs['rho']:.0f}", flush=True)


SIZES = {
    "The paper's matched size": {"people": 1065, "window": 365, "horizon": 365},
    "4,000 people, 90 days": {
        "people": 4000,
        "window": 30,
        "horizon": 60,
        "fixed": 2,
        "varying": 2,
    },
}
_ONE_SIDE = """
import json, sys, time, warnings
import jaxcausal as jc
sizes, released = json.loads(sys.argv[1])
study = jc.datasets.indication_study(seed=0, **sizes)
times = {name: sizes[name] for name in ("window", "horizon")}
model = jc.Indication(study.formula, assignment="calendar_year", trend=True, **times)
followup, options = study.followup(), {"treated": "on_drug", "seed": 0, "progress": False}
warnings.simplefilter("ignore")
started = time.process_time()
model.fit(followup, chains=1, draws=1, warmup=0, **options)
first = time.process_time() - started
if released:
    options |= {"chains": 1, "warmup": 100, "draws": 250}
started = time.process_time()
summary = model.fit(followup, **options).summary()
seconds, ess = time.process_time() - started, summary["ess"]
print(json.dumps([first, seconds, ess.min(), ess.median(), ess["tau"], summary["r_hat"].max()]))
"""


def release() -> None:
    """Our default fit beside a half-length chain of that version's, each after a fit that compiles it."""
    here = Path(__file__).parents[1]
    other = Path(os.environ.get("JAXCAUSAL_RELEASE", here.parent / "released"))
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    for name, sizes in SIZES.items():
        rates = []
        for python, folder in (sys.executable, here), (other / ".venv/bin/python", other):
            command = [python, "-c", _ONE_SIDE, json.dumps([sizes, folder == other])]
            own = environment | {"PYTHONPATH": str(folder)}
            printed = subprocess.check_output(command, cwd=folder, env=own)
            first, seconds, *ess, r_hat = json.loads(printed)
            rates.append(np.array(ess) / seconds)
            print(
                f"{name}, {'0.1.0' if folder == other else 'today'}: {seconds:.0f} CPU s, after "
                f"{first:.0f} for a fit of one draw; effective draws {np.round(ess)} (least, median, "
                f"tau); worst R-hat {r_hat:.3f}",
                flush=True,
            )
        print(
            f"{name}: ratios of draws per CPU second {np.round(rates[0] / rates[1], 1)}", flush=True
        )


def nuts() -> None:
    """Both samplers' means and spreads, for every parameter and the effect."""
    for rho, indicated in (0.3, 0.4), (0.9, 0.6):
        settings = {"rho": rho, "indicated": indicated, "rate": "falling", "fixed": 1, "varying": 1}
        sizes = indication_coverage.SIZES
        study = jc.datasets.indication_study(seed=0, people=4000, **sizes, **settings)
        model = jc.Indication(study.formula, assignment="calendar_year", **sizes)
        followup, tables = indication_coverage.first_people(study), []
        for sampler, chains in ("surrogate", 2), ("nuts", 1):
            options = {"sampler": sampler, "chains": chains, "warmup": 100, "progress": False}
            fit = model.fit(followup, treated="on_drug", seed=0, **options)
            effect = fit.effects(seed=0).summary().set_index("estimand")[:1]
            tables.append(pd.concat([fit.summary(), effect]))
            accepted = np.mean(fit.posterior.stats.get("accepted", np.nan))
            print(f"rho = {rho}, {fit.sampler}: {accepted:.2f} accepted")
            print(tables[-1].loc[["rho", "kappa", "tau", "effect"], :"ess"].round(3))
        ours, exact = tables
        errors = np.abs(ours["mean"] - exact["mean"]) / np.hypot(ours["mcse"], exact["mcse"])
        ratios = (ours["sd"] / exact["sd"]).quantile([0, 0.5, 1]).round(2).tolist()
        print(
            f"The worst of {len(errors)} means is {errors.max():.1f} Monte Carlo errors off. The ratios "
            f"of standard deviations are {ratios} (least, median, greatest).",
            flush=True,
        )


COHORT = {"people": 8000, "window": 182, "horizon": 183, "indicated": 2.2e-4}


def cohort() -> None:
    """168,000 people over 365 days, with 24 covariates, from the table to the effects: two short chains."""
    # Simulating in parts keeps the simulator's own memory out of the peak.
    parts = [jc.datasets.indication_study(seed=k, **COHORT) for k in range(21)]
    formula, tau = parts[0].formula, parts[0].world.tau
    table = pd.concat(
        own.table.assign(id=own.table["id"] + 8000 * k) for k, own in enumerate(parts)
    )
    del parts
    model = jc.Indication(formula, assignment="calendar_year", window=182, horizon=183)
    roles = {"id": "id", "start": "start", "stop": "stop", "event": "died"}
    followup, reading = timed(partial(jc.FollowUp, table, **roles))
    options = {"chains": 2, "draws": 150}
    fit, fitting = timed(partial(model.fit, followup, treated="on_drug", seed=0, **options))
    summary, accepted = fit.summary(), np.mean(fit.posterior.stats.get("accepted", np.nan))
    print(f"{repr(fit).splitlines()[0]}\n{fit.sampler}, {accepted:.2f} accepted")
    print(f"{len(table):,} rows: {reading:.0f} CPU s to read, {fitting:.0f} to fit")
    print(
        f"Effective draws: least {summary['ess'].min():.0f}, median {summary['ess'].median():.0f}"
    )
    print(summary.loc[["rho", "kappa", "tau"]].round(3), flush=True)
    effects, seconds = timed(partial(fit.effects, seed=0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Effects: {seconds:.0f} CPU s; the true tau is {tau}\n{effects.summary().round(3)}")
    print(f"The process peaked at {peak:.2f} GiB.", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, {run.__name__: run for run in (jags, release, nuts, cohort)})
