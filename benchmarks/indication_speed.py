"""Treatment by indication: beside JAGS, at the paper's size, and as it grows.

uv run python -m benchmarks.indication_speed [--parts jags paper growth large]
"""

import resource
import time
import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd

import jaxcausal as jc
from benchmarks.jags import run_jags
from benchmarks.timing import best_seconds, run_parts, timed
from jaxcausal.indication.inference.joint import IndicationModel
from jaxcausal.sampling.target import Target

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
    model = jc.Indication(
        study.formula, assignment="calendar_year", window=20, horizon=10, outcome="separate"
    )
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


def paper() -> None:
    study, started = jc.datasets.indication_study(seed=0), time.perf_counter()
    model = jc.Indication(study.formula, assignment="calendar_year", window=365, horizon=365)
    fit, seconds = timed(partial(model.fit, study.followup(), treated="on_drug", seed=0))
    summary, stats = fit.summary(), fit.posterior.stats
    print(f"{study}: {seconds:.0f} CPU s, {time.perf_counter() - started:.0f} s in all")
    print(f"{stats['n_steps'].mean():.1f} gradients a draw, {stats['diverging'].sum()} divergences")
    print(
        f"Worst R-hat {summary['r_hat'].max():.3f}\n{summary.nsmallest(4, 'ess').round(3)}",
        flush=True,
    )
    effects, seconds = timed(partial(fit.effects, seed=0))
    print(f"Effects, {seconds:.0f} CPU s\n{effects.summary().merge(study.truth(seed=0)).round(3)}")


def gradient(people: int, days: int) -> None:
    sizes = {"window": days // 2, "horizon": days - days // 2}
    # Simulating in parts keeps the simulator's own memory out of the peak.
    parts = [
        jc.datasets.indication_study(seed=k, people=min(people, 10_000), **sizes, indicated=0.05)
        for k in range(-(-people // 10_000))
    ]
    table = pd.concat(
        part.table.assign(id=part.table["id"] + 10_000 * k) for k, part in enumerate(parts)
    )
    model = jc.Indication(parts.pop().formula, assignment="calendar_year", **sizes)
    del parts
    followup = jc.FollowUp(table, id="id", start="start", stop="stop", event="died")
    del table
    with jax.enable_x64(True):
        data = model._design(model._timeline(followup, "on_drug"), "on_drug").data
        target, guess = Target.of(IndicationModel("exact"), data.starts()[0])
        (seconds,) = best_seconds((target.energy(data), guess.origin), repeats=2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{people} people, {days} days: {seconds:.3f} s a gradient, "
        f"{seconds / people / days * 1e9:.0f} ns a person and day; peak {peak:.2f} GiB",
        flush=True,
    )


def growth() -> None:
    for people, days in ((2000, 120), (2000, 480), (8000, 120)):
        gradient(people, days)


def main() -> None:
    parts = {
        "jags": jags,
        "paper": paper,
        "growth": growth,
        "large": partial(gradient, 170_000, 365),
    }
    run_parts(__doc__, parts)


if __name__ == "__main__":
    main()
