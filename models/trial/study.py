"""A trial emulated in simulated records: print the risks beside the truth, and write figures."""

import argparse
from pathlib import Path

import jax

import jaxcausal as jc

THRESHOLDS = [350, 425, 500]


def start_below(count: float) -> jc.GracePeriod:
    """Start within three months of a CD4 count below this, and stay on until there is toxicity."""
    return jc.GracePeriod(3, when=f"cd4 < {count}", stay=True, unless="lag(toxicity) == 1")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=2000)
    parser.add_argument("--months", type=int, default=24)
    parser.add_argument("--trees", action="store_true", help="soft trees, in place of GLM")
    parser.add_argument("--output", type=Path, default=Path("output"), help="the figures' folder")
    chains = {"draws": 150, "warmup": 300, "chains": 2, "thin": 4}
    for name, default in chains.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="as in GFormula.fit")
    options = parser.parse_args(arguments)
    options.output.mkdir(parents=True, exist_ok=True)

    clinic = jc.datasets.clinic_records(seed=0, people=options.people, months=options.months)
    model = jc.GFormula(jc.SoftBART() if options.trees else jc.GLM())
    fit = model.fit(clinic.cohort(), seed=0, **{name: getattr(options, name) for name in chains})
    curve = fit.dose_response(start_below, THRESHOLDS, reference=THRESHOLDS[0], seed=1)
    effects = curve.effects

    regimes = dict(zip(effects.regimes[1:], map(start_below, THRESHOLDS), strict=True))
    table = effects.summary().merge(clinic.truth(regimes, reference=effects.reference, seed=2))
    table = table.query(f"time == {options.months} and estimand in ['risk', 'risk_difference']")
    table = table[["estimand", "regime", "mean", "lower", "upper", "truth"]].round(3)
    print(
        f"{fit.cohort}\n\n{fit}\n\nAIDS by month {options.months}\n{table.to_string(index=False)}"
    )
    figures = {"effects": effects, "thresholds": curve, "check": fit.check(seed=3, people=1024)}
    for name, result in figures.items():
        result.plot().savefig(options.output / f"trial_{name}.png", dpi=100)
    print(f"\nWrote {len(figures)} figures to {options.output}")


if __name__ == "__main__":
    jax.config.update("jax_compilation_cache_dir", str(Path.home() / ".cache" / "jaxcausal"))
    main()
