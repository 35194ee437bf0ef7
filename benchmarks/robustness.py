"""Bias and coverage under targeted selection, beside stochtree's BCF and cross-fitted boosted AIPW.

    uv run --group benchmark python -m benchmarks.robustness [--kind hard] [--seeds 1000 1020] [--waves 1]

Defaults are developed on the seeds below 1,000, and reported on those from 1,000. The peers take one time
point. `--column` also fits with the propensity score as one more covariate.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import jaxcausal as jc
from benchmarks.targeted_worlds import COLUMNS, HARDNESS, TargetedWorld
from jaxcausal.gformula.inference.propensity import propensity_scores

REGIMES = {"never": jc.Set(0), "always": jc.Set(1)}
CHAINS = {"chains": 2, "warmup": 300, "draws": 250, "progress": False}


def ours(world: TargetedWorld, table: pd.DataFrame, column: bool) -> dict[str, tuple]:
    """The default and the plug-in: each one's mean, sd and interval."""
    fit, found = jc.GFormula().fit(world.cohort(table), seed=world.seed, **CHAINS), {}
    for name, estimator in ("default", "auto"), ("plug-in", "plug-in"):
        options = {"reference": "never", "estimator": estimator, "progress": False}
        summary = fit.compare(REGIMES, seed=world.seed, **options).summary()
        row = summary.query("estimand == @fit.cohort.effect and regime == 'always'").iloc[-1]
        found[name] = (*row[["mean", "sd", "lower", "upper"]], row["estimator"] == "corrected")
    if column:
        ((score,),) = propensity_scores(fit.posterior, "treated").values()
        more = ours(world, table.assign(propensity=score), column=False)
        found |= {f"{name}, with the column": own for name, own in more.items()}
    return found


def bcf(world: TargetedWorld, table: pd.DataFrame) -> tuple:
    """With its own model of the propensity score, and its default priors."""
    from stochtree import BCFModel

    model, arrays = (
        BCFModel(),
        (table[own].to_numpy(copy=True) for own in (COLUMNS, "treated", "score")),
    )
    settings = {"random_seed": world.seed, "num_threads": 1}
    model.sample(*arrays, num_gfr=10, num_burnin=200, num_mcmc=400, general_params=settings)
    draws = model.tau_hat_train.mean(axis=0)
    return draws.mean(), draws.std(), *np.quantile(draws, [0.025, 0.975]), False


def boosted_aipw(world: TargetedWorld, table: pd.DataFrame) -> tuple:
    """Five folds of scikit-learn's gradient boosting, stopped early, with propensities of 0.01 to 0.99."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.model_selection import KFold

    x, a, y = (table[own].to_numpy() for own in (COLUMNS, "treated", "score"))
    settings = {"learning_rate": 0.05, "max_iter": 500, "early_stopping": True, "random_state": 0}
    terms = np.zeros(len(y))
    for train, test in KFold(5, shuffle=True, random_state=world.seed).split(x):
        treatment = HistGradientBoostingClassifier(**settings).fit(x[train], a[train])
        outcome = HistGradientBoostingRegressor(**settings).fit(np.c_[x, a][train], y[train])
        chances = treatment.predict_proba(x[test]).clip(0.01, 0.99)
        for level, sign in (1, 1), (0, -1):
            mean = outcome.predict(np.c_[x[test], np.full(len(test), level)])
            terms[test] += sign * (mean + (a[test] == level) * (y[test] - mean) / chances[:, level])
    mean, sd = terms.mean(), terms.std() / np.sqrt(len(y))
    return mean, sd, mean - 1.96 * sd, mean + 1.96 * sd, False


def analyse(world: TargetedWorld, peers: bool, column: bool) -> pd.DataFrame:
    table = world.table()
    with warnings.catch_warnings(action="ignore"):
        found = ours(world, table, column)
        if peers:
            found |= {"BCF": bcf(world, table), "boosted AIPW": boosted_aipw(world, table)}
    columns = ["mean", "sd", "lower", "upper", "corrected"]
    rows = pd.DataFrame.from_dict(found, orient="index", columns=columns)
    crude = table.dropna().groupby("treated")["score"].mean().diff().iloc[-1]
    return rows.assign(truth=world.truth(), crude=crude, seed=world.seed)


def report(rows: pd.DataFrame) -> pd.DataFrame:
    error = rows["mean"] - rows["truth"]
    rows = rows.assign(
        bias=error,
        rmse=error**2,
        coverage=rows["truth"].between(rows["lower"], rows["upper"]),
        crude=rows["crude"] - rows["truth"],
    ).groupby(level=0, sort=False)
    table = rows[["bias", "rmse", "sd", "coverage", "corrected", "crude"]].mean()
    table.insert(1, "its error", rows["bias"].sem())
    return table.assign(rmse=table["rmse"] ** 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=HARDNESS, default="hard")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1020], help="as for range")
    parser.add_argument("--waves", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--column", action="store_true")
    arguments, rows = parser.parse_args(), []
    peers = arguments.waves == 1 and not arguments.no_peers
    for seed in range(*arguments.seeds):
        world = TargetedWorld.draw(seed, arguments.kind, arguments.waves)
        rows.append(analyse(world, peers, arguments.column))
        print(seed, (rows[-1]["mean"] - rows[-1]["truth"]).round(3).to_dict(), flush=True)
    print(report(pd.concat(rows)).round(3).to_string())


if __name__ == "__main__":
    main()
