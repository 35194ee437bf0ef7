"""Soft trees on a simulated longitudinal problem: their error beside hard trees', and a figure."""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxcausal as jc

LAGS = {f"{name}[{-lag}]": lag for lag in range(3) for name in "abcd"}


def simulate(rows: int, seed: int) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """Four measures at three waves, the true mean, and a response. The oldest wave has no effect."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.random((rows, len(LAGS))), columns=list(LAGS))
    mean = 3 * np.sin(6 * x["a[0]"]) + 6 * x["b[0]"] * x["c[0]"] + 8 * (x["a[-1]"] - 0.5) ** 2
    return x, mean, (mean + rng.normal(0, 2, rows)).rename("response")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--output", type=Path, default=Path("output"), help="the figures' folder")
    for name in ("draws", "warmup", "chains", "thin"):
        parser.add_argument(f"--{name}", type=int, help="as in SoftBART.fit")
    chains = {"thin": 10} | vars(parser.parse_args(arguments))
    rows, folder = chains.pop("rows"), chains.pop("output")
    folder.mkdir(parents=True, exist_ok=True)

    (x, _, y), (new, truth, _) = simulate(rows, seed=0), simulate(1000, seed=1)
    models = {"soft": jc.SoftBART(), "hard": jc.SoftBART(soft=False, split_prior="uniform")}
    fits = {name: model.fit(x, y, lags=LAGS, seed=0, **chains) for name, model in models.items()}
    print(f"Simulated data. {fits['soft']}\n\n{fits['soft'].importance('wave')}\n")
    for name, fit in fits.items():
        draws = fit.predict(new)
        error = np.sqrt(np.mean((draws.mean(axis=(0, 1)) - truth) ** 2))
        covered = truth.between(*np.quantile(draws, [0.025, 0.975], axis=(0, 1))).mean()
        print(f"{name} trees: RMSE {error:.2f} at new rows, and 95% intervals cover {covered:.0%}")
    figures = {
        "dependence": fits["soft"].partial_dependence("a[0]"),
        "importance": fits["soft"].importance(),
    }
    for name, result in figures.items():
        result.plot().savefig(folder / f"trees_{name}.png", dpi=150)
    print(f"\nWrote {len(figures)} figures to {folder}")


if __name__ == "__main__":
    jax.config.update("jax_compilation_cache_dir", str(Path.home() / ".cache" / "jaxcausal"))
    main()
