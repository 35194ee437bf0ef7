"""The whole cycle on a simulated cohort: fit, choose whom to measure, measure, and fit again."""

import argparse
from pathlib import Path

import jax
import pandas as pd

import jaxcausal as jc


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--n", type=int, default=500, help="people to measure at each later round")
    parser.add_argument("--output", type=Path, default=Path("output"), help="the figures' folder")
    for name in ("draws", "warmup", "chains", "thin"):
        parser.add_argument(f"--{name}", type=int, help="as in WeibullPH.fit")
    chains = vars(parser.parse_args(arguments))
    n, folder = chains.pop("n"), chains.pop("output")
    folder.mkdir(parents=True, exist_ok=True)

    study = jc.datasets.subcohort_study(seed=0)
    model, measured, figures = jc.WeibullPH(study.formula), [], {}
    print(study)
    for number in (2, 3):
        fit = model.fit(study.followup(*measured), seed=number, **chains)
        selection = fit.select(n, horizon=10, seed=number)
        print(f"\nBefore round {number}: {fit}\n\n{selection}")
        measured.append(selection.table["id"])
        figures[f"round_{number}_order"] = selection.plot()
        figures[f"round_{number}_precision"] = selection.plot_precision()

    fits = {
        "selected": model.fit(study.followup(*measured), seed=0, **chains),
        "everyone": model.fit(study.followup(None, None), seed=0, **chains),
    }
    table = pd.concat({name: fit.summary()[["mean", "sd"]] for name, fit in fits.items()}, axis=1)
    table["truth", ""] = study.truth
    print(f"\nAt the end\n{table.round(4)}")
    for name, figure in (figures | {"survival": fits["selected"].plot()}).items():
        figure.savefig(folder / f"subcohort_{name}.png", dpi=150)
    print(f"\nWrote {len(figures) + 1} figures to {folder}")


if __name__ == "__main__":
    jax.config.update("jax_compilation_cache_dir", str(Path.home() / ".cache" / "jaxcausal"))
    main()
