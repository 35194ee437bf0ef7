"""A simulated cohort with two exams, and then twelve more years of strokes and competing deaths."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcausal.common.arguments import require_count
from jaxcausal.sampling.seeds import Seed, as_generator
from jaxcausal.tables.cohort.cohort import Cohort

EXAMS, END = (0, 6), 18
SHAPES = {"stroke": 1.3, "death": 1.6}
"""Each cause's hazard is a Weibull's, on the time since the first exam."""

type Pressure = Callable[[Float[np.ndarray, " person"]], Float[np.ndarray, " person"]]
"""The blood pressure that a regime gives at each exam, from its natural value."""


def _lives(rng: np.random.Generator, people: int, regime: Pressure) -> tuple[list[dict], dict]:
    """Each exam's values, and the times of stroke and of death, with the same noise under any regime."""
    age, smoker = rng.uniform(45, 70, people), rng.random(people) < 0.35
    old, bmi, sbp = (age - 57.5) / 10, np.full(people, 26.0), np.full(people, 138.0)
    exams, times = [], {cause: np.full(people, np.inf) for cause in SHAPES}
    for start, stop in zip(EXAMS, (*EXAMS[1:], END), strict=True):
        noise = rng.standard_normal((2, people))
        bmi = 26 + 0.7 * (bmi - 26) + 0.02 * (sbp - 138) - 0.8 * smoker + 2.8 * noise[0]
        sbp = regime(138 + 0.5 * (sbp - 138) + 1.5 * (bmi - 26) + 6 * old + 14 * noise[1])
        exams.append({"year": start, "age": age, "smoker": smoker * 1, "bmi": bmi, "sbp": sbp})
        log_rates = {
            "stroke": -5.6 + 0.022 * (sbp - 138) + 0.05 * (bmi - 26) + 0.4 * old + 0.4 * smoker,
            "death": -6.3 + 0.008 * (sbp - 138) + 0.8 * old + 0.6 * smoker,
        }
        for cause, shape in SHAPES.items():
            waited = rng.exponential(size=people) / np.exp(log_rates[cause])
            time = (start**shape + waited) ** (1 / shape)
            times[cause] = np.minimum(times[cause], np.where(time <= stop, time, np.inf))
    return exams, times


@dataclass(frozen=True, eq=False, repr=False)
class StrokeCohort:
    """The simulated table that `stroke_cohort` returns, and the truth about the world that it came from.

    Attributes:
        table: A row per person and exam attended, after a stroke too: `id`, `year` (0 or 6), `age` at
            entry, `smoker`, `bmi`, `sbp`, and the years of a first stroke (`stroke_at`), of death
            (`died_at`) and of the end of follow-up (`followed_to`).

    Example:
        print(strokes.table.head())
    """

    table: pd.DataFrame

    def cohort(self, **options: Any) -> Cohort:
        """The table as a `Cohort` with `sbp` as the treatment, and risks of stroke at year 18.

        Args:
            **options: Arguments of `Cohort` to add or replace, such as `horizon=[12, 18]`.

        Returns:
            The cohort, in which death before a stroke competes with it.

        Example:
            print(strokes.cohort(horizon=[12, 18]))
        """
        roles: dict[str, Any] = {
            "id": "id",
            "time": "year",
            "baseline": ["age", "smoker"],
            "covariates": "bmi",
            "treatment": "sbp",
            "outcome": None,
            "event_time": "stroke_at",
            "death_time": "died_at",
            "censor_time": "followed_to",
            "horizon": END,
        }
        return Cohort(self.table, **roles | options)

    def truth(
        self,
        regimes: Mapping[str, Pressure],
        *,
        seed: Seed,
        times: Sequence[float] = (6, 12, 18),
        people: int = 1_000_000,
    ) -> pd.DataFrame:
        """The true values in the population, by living many lives under each regime.

        Args:
            regimes: Under each name, a NumPy function from the natural blood pressure to the one given.
            seed: An integer or a JAX key.
            times: The years at which to report, up to 18.
            people: The number of lives.

        Returns:
            The columns `estimand`, `regime`, `time` and `truth`, to merge with a summary of effects.

        Example:
            strokes.truth({"cap": lambda sbp: np.minimum(sbp, 130)}, seed=1, people=10_000)
        """
        require_count("people", people)
        values: dict[tuple[str, str, float], float] = {}
        for name, regime in {"natural": lambda sbp: sbp, **regimes}.items():
            _, ends = _lives(as_generator(seed), people, regime)
            stroke, death = ends["stroke"], ends["death"]
            for time in times:
                levels = {
                    "risk": np.mean((stroke <= time) & (stroke < death)),
                    "competing_risk": np.mean((death <= time) & (death < stroke)),
                    "survival": np.mean(np.minimum(stroke, death) > time),
                    "restricted_mean": np.minimum(np.minimum(stroke, death), time).mean(),
                }
                values |= {(estimand, name, time): value for estimand, value in levels.items()}
                for estimand in ("risk", "survival", "restricted_mean") * (name != "natural"):
                    difference = levels[estimand] - values[estimand, "natural", time]
                    values[f"{estimand}_difference", name, time] = difference
        rows = [(*key, value) for key, value in values.items()]
        return pd.DataFrame(rows, columns=["estimand", "regime", "time", "truth"])

    def __repr__(self) -> str:
        return (
            f"Simulated stroke cohort: {self.table['id'].nunique()} people, {len(self.table)} rows"
        )


def stroke_cohort(*, seed: Seed, people: int = 3000, absent: float = 0.1) -> StrokeCohort:
    """Simulate people aged 45 to 70, examined at years 0 and 6 and followed in registers to year 18.

    Blood pressure raises the risk of stroke, and less so of death. Follow-up ends early, between years
    6 and 18, for half of the smokers and a quarter of the others.

    Args:
        seed: An integer or a JAX key.
        people: The size of the cohort.
        absent: The share who miss the second exam, at random.

    Returns:
        The table, which can give its `cohort()` and its `truth()`.

    Example:
        strokes = jc.datasets.stroke_cohort(seed=0)
    """
    require_count("people", people)
    rng = as_generator(seed)
    exams, ends = _lives(rng, people, lambda sbp: sbp)
    leaves = rng.random(people) < 0.25 * (1 + exams[0]["smoker"])
    until = np.where(leaves, rng.uniform(EXAMS[-1], END, people), END)
    person = {
        "id": np.arange(1, people + 1),
        "stroke_at": np.where(
            ends["stroke"] <= np.minimum(ends["death"], until), ends["stroke"], np.nan
        ),
        "died_at": np.where(ends["death"] <= until, ends["death"], np.nan),
        "followed_to": np.minimum(until, ends["death"]),
    }
    comes = [np.ones(people, bool), (ends["death"] > EXAMS[1]) & (rng.random(people) >= absent)]
    frames = [pd.DataFrame(exam | person)[rows] for exam, rows in zip(exams, comes, strict=True)]
    table = pd.concat(frames).sort_values(["id", "year"], ignore_index=True)
    return StrokeCohort(
        table[["id", *table.columns.drop("id")]].round({"age": 1, "bmi": 1, "sbp": 1})
    )
