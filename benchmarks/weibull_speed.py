"""The Weibull model beside JAGS, and the time of a selection beside that of its fit.

    taskset -c 0 uv run python -m benchmarks.weibull_speed [--parts pbcseq gaps selection large]

Speed is the least effective size among the slopes and the shape, per CPU second, warm-up included.
JAGS gets centred and scaled terms and times, and the paper's priors on those.
"""

import resource
from functools import partial

import jax
import numpy as np
import pandas as pd

import jaxcausal as jc
from benchmarks.jags import run_jags
from benchmarks.survival_data import REFERENCES, followup, table
from benchmarks.timing import run_parts, timed

# A row is a Poisson count of mean ΔH, times a factor that the zeros trick supplies for each event.
_HAZARD = """
for (i in 1:length(stop)) {
  eta[i] <- level + inprod(beta, x[i, ])
  zero[i] ~ dpois(50 + exp(eta[i]) * (pow(stop[i], a) - pow(start[i], a))
                  - event[i] * (log(a) + (a - 1) * log(stop[i]) + eta[i]))
}
for (k in 1:3) { beta[k] ~ dnorm(0, 1.0E-4) }
level ~ dnorm(0, 1.0E-4)
a ~ dgamma(1, 1.0E-4)
"""
_PROCESS = """
for (i in 1:length(stop)) {
  x[i, 1] <- bmi[i]
  x[i, 2] <- bmi[i]^2 - 1
  x[i, 3] <- smoker[i] - 0.5
}
for (j in later) {
  bmi[j] ~ dnorm(g[1] + g[2] * bmi[j - 1] + g[3] * (smoker[j - 1] - 0.5) + g[4] * age[j], precision)
  smoker[j] ~ dbern(ilogit(h[1] + h[2] * bmi[j - 1] + h[3] * (smoker[j - 1] - 0.5)
                          + h[4] * age[j] + h[5] * bmi[j]))
}
for (k in 1:4) { g[k] ~ dnorm(0, 0.01) }
for (k in 1:5) { h[k] ~ dnorm(0, 0.01) }
precision ~ dgamma(0.01, 0.01)
"""


def beside_jags(
    name: str, formula: str, data: jc.FollowUp, model: str, extra: dict, draws: int
) -> None:
    fit = partial(jc.WeibullPH(formula).fit, data, seed=0, progress=False)
    jax.clear_caches()
    cold, (result, warm) = timed(fit)[1], timed(fit)
    unit = np.exp(np.log(data.stop[data.event]).mean())
    rows = {
        "start": data.start / unit,
        "stop": data.stop / unit,
        "event": data.event,
        "zero": 0 * data.stop,
    }
    start = {"beta": np.zeros(3), "level": -1, "a": 1}
    peer, seconds = run_jags(
        f"model {{ {model} }}", rows | extra, start, ["beta", "a"], warmup=300, draws=draws
    )
    ours, theirs = result.summary()["ess"].iloc[:4].min(), peer["ess"].min() / seconds
    print(
        f"{name}: {ours / warm:.0f} a second ({warm:.2f} s), or {ours / cold:.0f} with compilation "
        f"({cold:.1f} s); JAGS {theirs:.2f} ({seconds:.0f} s). Ratios {ours / warm / theirs:.0f} and "
        f"{ours / cold / theirs:.0f}. Shape {result.summary().loc['shape', 'mean']:.3f} against "
        f"{peer.loc['a', 'mean']:.3f}",
        flush=True,
    )


def _standard(values: pd.Series | pd.DataFrame) -> np.ndarray:
    return ((values - values.mean()) / values.std()).to_numpy()


def pbcseq() -> None:
    data = followup(table("pbcseq"))
    x = _standard(data.table[["age", "bili", "albumin"]].assign(bili=np.log(data.table["bili"])))
    beside_jags("pbcseq", REFERENCES["pbcseq"].formula, data, _HAZARD, {"x": x}, 1000)


def gaps() -> None:
    study, rng = jc.datasets.subcohort_study(seed=0), np.random.default_rng(0)
    data = study.followup(*(rng.choice(1600, 640, replace=False) + 1 for _ in range(2)))
    rows = data.table
    extra = {
        "bmi": _standard(rows["bmi"]),
        "smoker": rows["smoker"],
        "age": _standard(rows["entry_age"]),
        "later": np.flatnonzero(~data.first) + 1,
    }
    beside_jags("60% missing", study.formula, data, _HAZARD + _PROCESS, extra, 500)


def selection(people: int, n: int, **chains: int) -> None:
    study = jc.datasets.subcohort_study(seed=0, people=people)
    data, model = study.followup(), jc.WeibullPH(study.formula)
    jax.clear_caches()
    for run in ("first", "again")[: 1 if chains else 2]:
        fit, fitting = timed(partial(model.fit, data, seed=0, progress=False, **chains))
        chosen, choosing = timed(partial(fit.select, n, horizon=10, seed=0, progress=False))
        print(
            f"{n} of {len(chosen.candidates)}, {run}: fit {fitting:.2f} s, selection {choosing:.2f} s"
        )
    print(
        f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB",
        flush=True,
    )


def main() -> None:
    parts = {
        "pbcseq": pbcseq,
        "gaps": gaps,
        "selection": partial(selection, 1670, 500),
        "large": partial(selection, 134_000, 5000, chains=4),
    }
    run_parts(__doc__, parts)


if __name__ == "__main__":
    main()
