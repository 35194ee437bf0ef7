"""How a hazard's checks, flexible baseline and imputation do in simulated studies.

    uv run python -m benchmarks.survival_studies [--parts r checks bathtub weibull entry uneven]
        [--first-seed 0]

The first part compares real data's answers with those of R's survival package. Each of the others is of
100 studies, each fitted with two chains of 500 draws.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxcausal as jc
from benchmarks.survival_data import ANALYSES, SEXES, since_entry

STUDIES = 100
SLOPES = {"x": 0.5, "treated": -0.7}
TIMES = np.array([0.1, 0.5, 1, 2, 4, 6, 8, 9.5])
BASE = {"x": 0, "treated": 0}

type Cumulative = Callable[[np.ndarray], np.ndarray]


def weibull(times: np.ndarray) -> np.ndarray:
    """A Weibull cumulative hazard."""
    return (times / 9) ** 1.4


def bathtub(times: np.ndarray) -> np.ndarray:
    """A cumulative hazard whose slope falls steeply, is least at about three years, and rises steeply."""
    return 0.15 * times**0.5 + (times / 9) ** 5


def ending(rng: np.random.Generator, eta: np.ndarray, cumulative: Cumulative) -> dict:
    """The columns `id`, `stop` and `event`, with censoring between 5 and 15 and at 10."""
    grid = np.geomspace(1e-14, 20, 20_000)
    death = np.interp(rng.exponential(np.exp(-eta)), cumulative(grid), grid)
    end = np.minimum(rng.uniform(5, 15, len(eta)), 10)
    return {"id": np.arange(len(eta)), "stop": np.minimum(death, end), "event": death <= end}


def trial(seed: int, cumulative: Cumulative, people: int = 1000) -> pd.DataFrame:
    """A row per person, with a normal `x` and a binary `treated` that depends on it."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(people)
    treated = 1 * (rng.random(people) < expit(x))
    eta = SLOPES["x"] * x + SLOPES["treated"] * treated
    return pd.DataFrame({"x": x, "treated": treated, **ending(rng, eta, cumulative)})


ENTRY_SLOPES = {"age": 0.4, "x": 0.5, "stage[T.II]": 0.4, "stage[T.III]": 0.9}


def missing_at_entry(seed: int, people: int = 600) -> pd.DataFrame:
    """`x` and `stage` each lack 20% of their values, most often in the old and in those who die early."""
    rng = np.random.default_rng(seed)
    age = rng.standard_normal(people)
    x = 0.6 * age + 0.8 * rng.standard_normal(people)
    stage = np.argmax(np.outer([0, 0.4, 0.8], x) + rng.gumbel(size=(3, people)), axis=0)
    eta = np.array(list(ENTRY_SLOPES.values())) @ [age, x, stage == 1, stage == 2] - 0.4
    table = pd.DataFrame({"age": age, "x": x, **ending(rng, eta, weibull)})
    table["stage"] = np.array(["I", "II", "III"])[stage]
    liability = 0.7 * age + 1.5 * (table["event"] & (table["stop"] < 4))
    for name in "x", "stage":
        table.loc[(liability + rng.logistic(size=people)).nlargest(people // 5).index, name] = None
    return table


def uneven_visits(seed: int, people: int = 400) -> tuple[pd.DataFrame, pd.Series]:
    """Visits 0.2 to 5 years apart, with `x` missing at 40% of the later ones; and every true `x`.

    `x` is an Ornstein-Uhlenbeck process, which the Markov model only approximates. The hazard depends
    on its value at the last visit. It is missing more often after a high value.
    """
    rng, frames = np.random.default_rng(seed), []
    start, x, treated = np.zeros(people), rng.standard_normal(people), rng.integers(0, 2, people)
    followed, seen, last_seen = np.ones(people, bool), np.ones(people, bool), x
    while followed.any():
        gap = np.exp(rng.uniform(np.log(0.2), np.log(5), people))
        eta = SLOPES["x"] * x + SLOPES["treated"] * treated
        death = 9 * (weibull(start) + rng.exponential(np.exp(-eta))) ** (1 / 1.4)
        end = np.minimum(start + gap, 10)
        rows = {"id": np.arange(people), "start": start, "stop": np.minimum(death, end)}
        rows |= {
            "event": death <= end,
            "x": np.where(seen, x, np.nan),
            "true": x,
            "treated": treated,
        }
        frames.append(pd.DataFrame(rows)[followed])
        followed, start, kept = followed & (death > end) & (end < 10), end, np.exp(-0.25 * gap)
        x = kept * x + np.sqrt(1 - kept**2) * rng.standard_normal(people)
        seen = rng.random(people) > expit(0.5 * last_seen - 0.4)
        last_seen = np.where(seen, x, last_seen)
    table = pd.concat(frames).sort_values(["id", "start"], ignore_index=True)
    return table.drop(columns="true"), table["true"]


def fit(table: pd.DataFrame, formula: str, seed: int, **options: str) -> jc.survival.WeibullFit:
    """A short fit of such a table."""
    start = "start" if "start" in table else None
    followup = jc.FollowUp(table, id="id", start=start, stop="stop", event="event")
    model = jc.WeibullPH(formula, **options)
    return model.fit(followup, seed=seed, chains=2, draws=500, progress=False)


def judged(summary: pd.DataFrame, truth: object) -> pd.DataFrame:
    """Each quantity's error, and its interval's width and whether it covers the truth."""
    covered = (summary["lower"] <= truth) & (truth <= summary["upper"])
    width = summary["upper"] - summary["lower"]
    return pd.DataFrame(
        {"bias": summary["mean"] - truth, "width": width, "coverage": 1.0 * covered}
    )


def over_studies(title: str, study: Callable[[int], pd.DataFrame], seeds: range) -> None:
    """Print the mean of each study's table, and how many studies gave each kind of warning."""
    tables, warned = [], []
    for seed in seeds:
        with warnings.catch_warnings(record=True, action="always") as caught:
            tables.append(study(seed))
        warned += {own.category.__name__ for own in caught if issubclass(own.category, UserWarning)}
    means = pd.concat(tables).groupby(level=0, sort=False).mean()
    counts = pd.Series(warned).value_counts().to_dict()
    print(f"{title}. Warnings: {counts}\n{means.round(3).to_string()}\n", flush=True)


def _curve_and_slopes(
    table: pd.DataFrame, seed: int, baseline: str, cumulative: Cumulative
) -> pd.DataFrame:
    result = fit(table, "x + treated", seed, baseline=baseline)
    curve = (
        result.survival(BASE, times=TIMES).summary().rename(lambda time: f"survival at {time:g}")
    )
    truth = np.r_[list(SLOPES.values()), np.exp(-cumulative(TIMES))]
    return judged(pd.concat([result.summary()[:2], curve]), truth)


def beside_r() -> None:
    for name, own in ANALYSES.items():
        with warnings.catch_warnings(action="ignore", category=jc.AssumptionWarning):
            result = own.model.fit(since_entry(own.data), seed=0, chains=2, progress=False)
        slopes = result.summary()[: len(own.estimates)]
        curves = (
            result.standardise(SEXES, times=[5, 10], seed=1, progress=False)
            .summary()["mean"]
            .to_numpy()
        )
        apart = np.abs(slopes["mean"].to_numpy() - own.estimates) / own.errors
        ratios = slopes["sd"].to_numpy() / own.errors
        print(
            f"{name}: slopes within {apart.max():.2f} "
            f"standard errors, sds {ratios.min():.2f} to {ratios.max():.2f} of them; survival within "
            f"{np.abs(curves[:4] - own.survival).max():.4f}, restricted means within "
            f"{np.abs(curves[4:8] - own.restricted_mean).max():.3f} years\n{result.check()}\n",
            flush=True,
        )


def checks(seeds: range) -> None:
    def study(seed: int) -> pd.DataFrame:
        table = trial(seed, weibull).assign(centre=lambda rows: rows["id"] % 3)
        tests = fit(table, "ns(x, 3) + treated + strata(centre)", seed).check().summary()
        return (
            tests.set_index("term")
            .assign(below_5_percent=lambda t: t["p_value"] < 0.05)
            .iloc[:, 1:]
        )

    over_studies("The checks, where the model is right", study, seeds)


def flexible(title: str, cumulative: Cumulative, seeds: range) -> None:
    def study(seed: int) -> pd.DataFrame:
        table = trial(seed, cumulative)
        spline = _curve_and_slopes(table, seed, "spline", cumulative)
        with warnings.catch_warnings(action="ignore"):
            plain = _curve_and_slopes(table, seed, "weibull", cumulative)
        return spline.join(plain, rsuffix=" (Weibull)").assign(
            ratio=spline["width"] / plain["width"]
        )

    over_studies(title, study, seeds)


def entry(seeds: range) -> None:
    def study(seed: int) -> pd.DataFrame:
        table, truth = missing_at_entry(seed), [*ENTRY_SLOPES.values(), 1.4]
        imputed = judged(fit(table, "age + x + stage", seed).summary()[:5], truth)
        with warnings.catch_warnings(action="ignore"):
            complete = judged(fit(table.dropna(), "age + x + stage", seed).summary()[:5], truth)
        return imputed.join(complete, rsuffix=" (complete cases)")

    over_studies("20% of two covariates missing at entry", study, seeds)


def uneven(seeds: range) -> None:
    def study(seed: int) -> pd.DataFrame:
        table, true = uneven_visits(seed)
        result, missing = fit(table, "x + treated", seed), table["x"].isna()
        values = judged(result.imputed().summary(), true[missing].to_numpy())
        soon = (table["start"].diff() < 1)[missing].to_numpy()
        values.index = np.where(soon, "x, within a year of the last visit", "x, later")
        slopes = judged(result.summary()[:3], [*SLOPES.values(), 1.4])
        return pd.concat([slopes, values.groupby(level=0).mean()])

    over_studies("Uneven visits", study, seeds)


PARTS: dict[str, Callable[[range], None]] = {
    "r": lambda _: beside_r(),
    "checks": checks,
    "bathtub": partial(flexible, "A spline baseline, for a bathtub-shaped hazard", bathtub),
    "weibull": partial(flexible, "A spline baseline, for a Weibull hazard", weibull),
    "entry": entry,
    "uneven": uneven,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.parts:
        PARTS[name](range(options.first_seed, options.first_seed + STUDIES))
