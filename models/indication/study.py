"""Treatment by indication in simulated records: print the effects beside the truth, and write figures."""

import argparse
from dataclasses import replace
from pathlib import Path

import jax

import jaxcausal as jc

WINDOWS, HORIZON = [7, 14, 30], 30


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--people", type=int, default=1500)
    parser.add_argument("--output", type=Path, default=Path("output"), help="the figures' folder")
    for name in ("draws", "warmup", "chains", "thin"):
        parser.add_argument(f"--{name}", type=int, help="as in Indication.fit")
    chains = vars(parser.parse_args(arguments))
    people, folder = chains.pop("people"), chains.pop("output")
    folder.mkdir(parents=True, exist_ok=True)

    sizes = {"window": WINDOWS[-1], "horizon": HORIZON}
    world = {"people": people, "fixed": 2, "varying": 2, "rate": "falling"}
    study = jc.datasets.indication_study(seed=0, **world, **sizes)
    followup, truth = study.followup(), study.truth(WINDOWS, seed=1)
    joint = jc.Indication(study.formula, assignment="calendar_year", **sizes)
    fit = joint.fit(followup, treated="on_drug", seed=0, **chains)
    paper = replace(joint, trend=False, outcome="separate")
    separate = paper.fit(followup, treated="on_drug", seed=0, **chains)
    analyses = {
        "The joint model": fit.effects(WINDOWS, seed=1),
        "The paper's model: a steady rate, and no outcome": separate.effects(WINDOWS, seed=1),
        "Risk-set matching, which asks another question": jc.indication.risk_set_match(
            followup, treated="on_drug", on=study.formula, windows=WINDOWS, horizon=HORIZON, seed=1
        ),
    }
    print(f"{study}\n\n{fit}")
    for name, effects in analyses.items():
        table = effects.summary().merge(truth).query("estimand == 'effect'")
        table = table[["window", "mean", "lower", "upper", "truth"]].round(3)
        print(f"\n{name}\n{table.to_string(index=False)}")
    figures = {
        "effects": analyses["The joint model"],
        "assignment": fit.treatment_probability(),
        "times": fit,
        "prior": fit.prior_sensitivity(seed=1),
    }
    for name, result in figures.items():
        result.plot().savefig(folder / f"indication_{name}.png", dpi=150)
    print(f"\nWrote {len(figures)} figures to {folder}")


if __name__ == "__main__":
    jax.config.update("jax_compilation_cache_dir", str(Path.home() / ".cache" / "jaxcausal"))
    main()
