"""A few fixed worlds of normal variables, for timings and tests. Calibration uses the `generator`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtr

import jaxcausal as jc

WAVES = 3

type Response = Callable[[np.ndarray, np.ndarray], np.ndarray]
type Missing = Literal["impute", "truncate"]
type Rule = Callable[[np.ndarray], np.ndarray]

REGIMES = {"shift": jc.Shift(-1, above=0), "cap": jc.Threshold(upper=0.5)}
RULES: dict[str, Rule] = {
    "shift": lambda dose: dose - (dose > 0),
    "cap": lambda dose: np.minimum(dose, 0.5),
}


@dataclass(frozen=True)
class World:
    """A `risk` factor drives the `dose`, the `score` and death; the dose feeds back into it.

    Attributes:
        on_score, on_death: What the dose and the risk factor add to the score, and to death's probit.
        hidden: The chance that `risk` is empty at the last visit before death, and at any other.
        skipped: The chance of skipping a later wave that one dies soon after, and any other.
        blank: The chance that any value is empty.
    """

    on_score: Response
    on_death: Response
    hidden: tuple[float, float] = (0, 0)
    skipped: tuple[float, float] = (0, 0)
    blank: float = 0
    dropout: bool = True

    def lives(self, seed: int, people: int, rule: Rule = lambda dose: dose) -> Iterator[dict]:
        """Everyone's values at each wave, with the same noise under any rule."""
        rng = np.random.default_rng(seed)
        age, male = rng.standard_normal(people), rng.random(people) < 0.5
        risk = dose = score = np.zeros(people)
        alive = attends = np.ones(people, bool)
        for wave in range(WAVES):
            noise, (fate, whim) = rng.standard_normal((3, people)), rng.random((2, people))
            if wave:
                hazard = -1.45 + 0.3 * age + 0.2 * male - 0.2 * score + self.on_death(dose, risk)
                alive = alive & (fate > ndtr(hazard))
                attends = attends & (whim > ndtr(-1.4 + 0.2 * risk - 0.2 * score))
            risk = 0.5 * risk + 0.25 * dose + 0.3 * age + 0.75 * noise[0]
            dose = rule(0.3 * dose + 0.5 * risk + 0.2 * age + 0.7 * noise[1])
            score = 0.4 * score - 0.2 * age + self.on_score(dose, risk) + 0.7 * noise[2]
            yield {
                "id": np.arange(people),
                "wave": wave,
                "age": age,
                "male": male,
                "risk": risk,
                "dose": dose,
                "score": score,
                "alive": alive,
                "attends": attends,
            }

    def table(self, seed: int, people: int = 500) -> pd.DataFrame:
        """A row per person and wave attended."""
        table = pd.concat(map(pd.DataFrame, self.lives(seed, people)), ignore_index=True)
        lived = table.groupby("id")["alive"].transform("sum")
        table["died_at"] = (lived - 0.5).where(lived < WAVES)
        rng = np.random.default_rng([seed, 1])
        dying = table["died_at"] < table["wave"] + 1
        hides, skips, *blanks = rng.random((5, len(table)))
        table["risk"] = table["risk"].mask(hides < np.where(dying, *self.hidden))
        for name, noise in zip(["risk", "dose", "score"], blanks, strict=True):
            table[name] = table[name].mask(noise < self.blank)
        skips = (skips < np.where(dying, *self.skipped)) & (table["wave"] > 0)
        attends = (table["attends"] | (not self.dropout)) & ~skips
        return table[table["alive"] & attends].drop(columns=["alive", "attends"])

    def cohort(self, seed: int, people: int = 500, missing: Missing = "impute") -> jc.Cohort:
        """The table as a cohort."""
        table = self.table(seed, people)
        return jc.Cohort(
            table,
            id="id",
            time="wave",
            baseline=["age", "male"],
            covariates=["risk"],
            treatment="dose",
            outcome="score",
            death_time="died_at",
            missing=missing,
        )

    def truth(self, rule: Rule, people: int = 2_000_000) -> dict[str, float]:
        """The contrasts at the last wave, and the gap between the strata under the rule."""
        *_, natural = self.lives(0, people)
        *_, changed = self.lives(0, people, rule)
        both, saved = natural["alive"] & changed["alive"], ~natural["alive"] & changed["alive"]
        score = changed["score"]
        return {
            "pcie": score[changed["alive"]].mean() - natural["score"][natural["alive"]].mean(),
            "survival": changed["alive"].mean(),
            "survival_difference": changed["alive"].mean() - natural["alive"].mean(),
            "saie": (score - natural["score"])[both].mean(),
            "gap": score[both].mean() - score[saved].mean() if saved.any() else 0.0,
        }


def _hinge(dose: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, 3 * dose) / 3


WORLDS = {
    "linear": World(lambda a, r: -0.25 * a - 0.3 * r, lambda a, r: 0.2 * a + 0.2 * r),
    "curved": World(
        lambda a, r: 0.2 - 0.45 * _hinge(a) * (1 + 0.6 * np.tanh(r)) - 0.4 * np.sin(1.5 * r),
        lambda a, r: -0.2 + 0.4 * _hinge(a) + 0.2 * r + 0.1 * np.tanh(a * r),
    ),
}
WORLDS["hidden"] = replace(WORLDS["linear"], hidden=(0.6, 0.05))
