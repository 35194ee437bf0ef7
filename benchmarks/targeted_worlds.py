"""Simulated worlds of targeted selection, where one function of the covariates drives treatment and outcome.

The function is of six columns, among ten. A world's `hardness`, from 0 to 1, is how far it goes from
straight lines to curves with two- and three-way interactions, and how strongly it decides the treatment.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxcausal as jc
from benchmarks.generator import CURVES, Rule

COLUMNS = [f"x{k}" for k in range(1, 11)]
HARDNESS = {"mild": (0.0, 0.35), "middling": (0.35, 0.8), "hard": (0.8, 1.0)}
_RELEVANT = 6


@dataclass(frozen=True)
class TargetedWorld:
    """One world, of one time point or of several. The outcome is measured at the last."""

    seed: int
    hardness: float
    effect: float
    waves: int

    @classmethod
    def draw(cls, seed: int, kind: str = "hard", waves: int = 1) -> Self:
        """The world of a seed, of one of the kinds in `HARDNESS`."""
        rng = np.random.default_rng([seed, 0])
        return cls(seed, rng.uniform(*HARDNESS[kind]), rng.choice([0, 0.1, 0.3]), waves)

    def _parts(self, x: np.ndarray) -> np.ndarray:
        """The function's straight part, its curves, and its interactions of two columns and of three."""
        rng = np.random.default_rng([self.seed, 1])

        def term(columns: int) -> np.ndarray:
            chosen = rng.choice(_RELEVANT, columns, replace=False)
            factors = [CURVES[rng.integers(1, 3)](x[k] + rng.uniform(-0.5, 0.5)) for k in chosen]
            return rng.choice([-1, 1]) * np.prod(factors, axis=0)

        waves = sum(np.sin(rng.uniform(1, 2) * x[k] + rng.uniform(0, 6)) for k in range(_RELEVANT))
        straight = rng.normal(size=_RELEVANT) @ x[:_RELEVANT]
        return np.stack([straight, waves, *(sum(term(k) for _ in range(3)) for k in (2, 3))])

    @cached_property
    def _scales(self) -> tuple[np.ndarray, float]:
        """The parts' slopes and the intercept that standardise the function."""
        parts = self._parts(
            np.random.default_rng([self.seed, 2]).standard_normal((_RELEVANT, 50_000))
        )
        slopes = np.array([1 - self.hardness, *[self.hardness / np.sqrt(3)] * 3]) / parts.std(
            axis=1
        )
        slopes /= (slopes @ parts).std()
        return slopes, -(slopes @ parts).mean()

    def lives(self, stream: int, people: int, rule: Rule = np.positive) -> Iterator[dict]:
        """Everyone's values at each wave. Treatment moves the first covariate at the next."""
        rng, (slopes, intercept) = np.random.default_rng([self.seed, stream]), self._scales
        x, harm = rng.standard_normal((len(COLUMNS), people)), np.zeros(people)
        for wave in range(self.waves):
            severity = intercept + slopes @ self._parts(x)
            treated = rule(
                1.0 * (rng.random(people) < expit((0.7 + 0.8 * self.hardness) * severity))
            )
            harm = 0.5 * harm + 0.8 * severity - self.effect * treated
            score = 0.8 * rng.standard_normal(people) - harm
            last = wave == self.waves - 1
            yield dict(zip(COLUMNS, x, strict=True)) | {
                "treated": treated,
                "score": score if last else np.nan,
            }
            x = 0.6 * x + 0.8 * rng.standard_normal(x.shape)
            x[0] -= 0.3 * treated

    def truth(self, people: int = 400_000) -> float:
        """The mean outcome under always treating, less that under never treating."""
        always, never = (
            list(self.lives(3, people, rule))[-1] for rule in (np.ones_like, np.zeros_like)
        )
        return float(np.mean(always["score"] - never["score"]))

    def table(self, people: int = 2000) -> pd.DataFrame:
        """One cohort, with a row per person and wave."""
        frames = [pd.DataFrame(own).assign(wave=k) for k, own in enumerate(self.lives(4, people))]
        return pd.concat(frames).rename_axis("id").reset_index()

    def cohort(self, table: pd.DataFrame) -> jc.Cohort:
        """A table as a cohort, with every default. Its other columns are covariates."""
        covariates = table.columns.drop(["id", "wave", "treated", "score"])
        time = "wave" if self.waves > 1 else None
        roles = {"covariates": covariates, "treatment": "treated", "outcome": "score"}
        return jc.Cohort(table, id="id", time=time, **roles)
