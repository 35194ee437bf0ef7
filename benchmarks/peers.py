"""Effective draws of predictions per CPU second, beside stochtree and bartz.

    taskset -c 0 uv run --group benchmark python -m benchmarks.peers

Each sampler, with its default model, runs four chains of 1,000 + 1,000 sweeps on scenario A and
predicts 1,000 new rows. Compilation is the first call's time less that of the same call repeated.
"""

import argparse
import warnings

import bartz
import jax
import numpy as np
import pandas as pd
import stochtree

import jaxcausal as jc
from benchmarks.friedman import Problem, simulate
from benchmarks.timing import timed
from jaxcausal.results.summary import summarise

SWEEPS, CHAINS = 1000, 4


def run_jaxcausal(problem: Problem, seed: int) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        fit = jc.SoftBART().fit(
            problem.x,
            problem.y,
            lags=problem.lags,
            seed=seed,
            chains=1,
            warmup=SWEEPS,
            draws=SWEEPS,
            progress=False,
        )
    return fit.predict(problem.new)[0]


def run_bartz(problem: Problem, seed: int) -> np.ndarray:
    x, y, new = (np.asarray(a.T, np.float32) for a in (problem.x, problem.y, problem.new))
    model = bartz.Bart(
        x, y, n_save=SWEEPS, n_burn=SWEEPS, num_chains=None, seed=seed, printevery=None
    )
    return np.asarray(model.predict(new, kind="mean_samples"))


def run_stochtree(problem: Problem, seed: int) -> np.ndarray:
    model = stochtree.BARTModel()
    model.sample(
        X_train=problem.x,
        y_train=problem.y,
        num_gfr=0,
        num_burnin=SWEEPS,
        num_mcmc=SWEEPS,
        general_params={"random_seed": seed, "num_threads": 1},
    )
    return model.predict(problem.new, terms="y_hat").T


SAMPLERS = {"jaxcausal": run_jaxcausal, "bartz": run_bartz, "stochtree": run_stochtree}


def measure(name: str, problem: Problem, *, first: bool) -> dict[str, float]:
    """One sampler's figures on one data set."""
    cold = np.nan
    if first and name != "stochtree":
        jax.clear_caches()
        cold = timed(SAMPLERS[name], problem, 0)[1]
    chains, seconds = zip(
        *(timed(SAMPLERS[name], problem, seed) for seed in range(CHAINS)), strict=True
    )
    draws = np.stack(chains)
    alone = [summarise(chain[None])["ess"].median() for chain in draws]
    together, (rmse, coverage) = summarise(draws), problem.score(draws)
    return {
        "seconds": np.mean(seconds),
        "compile": cold - seconds[0],
        "speed": np.sum(alone) / np.sum(seconds),
        "pooled_speed": together["ess"].median() / np.sum(seconds),
        "worst_speed": together["ess"].min() / np.sum(seconds),
        "worst_r_hat": together["r_hat"].max(),
        "rmse": rmse,
        "coverage": coverage,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 1500, 15000])
    parser.add_argument("--sets", type=int, nargs="+", default=[3, 2, 1], help="for each size")
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    arguments = parser.parse_args()
    for rows, sets in zip(arguments.rows, arguments.sets, strict=True):
        problems = [simulate("A", rows, number) for number in range(sets)]
        table = {
            name: pd.DataFrame(measure(name, p, first=p is problems[0]) for p in problems).mean()
            for name in arguments.samplers
        }
        print(
            f"\nn = {rows}, {sets} data sets\n{pd.DataFrame(table).T.round(3).to_string()}",
            flush=True,
        )


if __name__ == "__main__":
    main()
