"""A posterior draw with GLM beside a bootstrap replicate of pygformula, on the same table.

    uv run python -m benchmarks.pygformula_peer

pygformula needs an older pandas, so uv runs it in an environment of its own. Both fit 10,000 people
over three waves with the same pooled linear models, and simulate 10,000 under two regimes.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import jaxcausal as jc
from benchmarks.gformula_speed import timed
from benchmarks.worlds import WORLDS

DRAWS = 500
FORMULAS = {
    "risk": "age + lag(risk) + lag(dose)",
    "dose": "age + risk + lag(dose)",
    "score": "age + risk + dose + lag(risk) + lag(dose) + lag(risk, 2) + lag(dose, 2)",
}


def main() -> None:
    table = pd.concat(map(pd.DataFrame, WORLDS["linear"].lives(0, 10_000)))
    table = table.assign(score=table["score"].where(table["wave"] == 2)).sort_values(["id", "wave"])
    table = table[["id", "wave", "age", "risk", "dose", "score"]]
    learners = {name: jc.GLM(formula, pooled=True) for name, formula in FORMULAS.items()}

    def analyse() -> pd.DataFrame:
        cohort = jc.Cohort(
            table,
            id="id",
            time="wave",
            baseline="age",
            covariates="risk",
            treatment="dose",
            outcome="score",
        )
        model = jc.GFormula(learners, default=jc.GLM())
        fit = model.fit(cohort, seed=0, chains=2, draws=DRAWS // 2, progress=False)
        return fit.compare(
            {"cap": jc.Threshold(upper=0.5)}, seed=0, people=10_000, progress=False
        ).summary()

    analyse()
    summary, seconds = timed(analyse)
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "table.csv"), index=False)
        script = Path(__file__).with_name("pygformula_replicate.py").resolve()
        subprocess.run(
            ["uv", "run", "--quiet", "--python", sys.executable, "--script", script],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        peer, effect = map(float, Path(folder, "result.txt").read_text().split())
    ours = summary.query("estimand == 'pcie'").iloc[0]
    print(
        f"jaxcausal: {seconds / DRAWS * 1e3:.1f} ms per draw; effect {ours['mean']:.3f} (sd {ours['sd']:.3f})"
    )
    print(
        f"pygformula: {peer:.2f} s per replicate; effect {effect:.3f}; ratio {peer / seconds * DRAWS:.0f}"
    )


if __name__ == "__main__":
    main()
