"""The generator's long studies: simulated worlds of 10 to 60 waves, with true effects by brute force.

A world has a marker, a flare, a treatment that people tend to stay on, a score, and deaths. Its seed draws
how the treatment acts (at once, after a delay of 3 to 6 waves, by its total so far, or fading), whether
people differ in ways that no column records, the course of the hazard, curves, interactions and gaps.
What no column records never decides the treatment, so the effects are identified. So that little
compiles, every cohort has 12,000 people times waves, and three in ten die.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxcausal as jc
from benchmarks.generator import CURVES, Rule, Term

LENGTHS, CELLS, MORTALITY = (10, 30, 60), 12_000, 0.3
NAMES = "marker", "flare", "treated", "score"
_PILOT = 5000

type Exposure = Callable[[list[np.ndarray], int, int], np.ndarray]

EXPOSURES: dict[str, Exposure] = {
    "immediate effect": lambda past, delay, waves: past[-1],
    "delayed effect": lambda past, delay, waves: (
        past[-1 - delay] if len(past) > delay else 0 * past[0]
    ),
    "cumulative effect": lambda past, delay, waves: 2 * sum(past) / waves,
    "fading effect": lambda past, delay, waves: (
        sum(own * 0.85**k for k, own in enumerate(past[:-25:-1])) * 0.15
    ),
}
HAZARDS: dict[str, Callable[[float], float]] = {
    "steady hazard": lambda share: 0,
    "rising hazard": lambda share: 1.2 * share,
    "early hazard": lambda share: 1.2 * np.exp(-6 * share),
}


@dataclass(frozen=True)
class LongWorld:
    """One world. `features` says in words what its seed drew."""

    seed: int
    waves: int
    terms: dict[str, list[Term]]
    exposure: str
    delay: int
    unrecorded: float
    hazard: str
    gaps: bool
    features: tuple[str, ...]
    level: float = 0.0

    @classmethod
    def draw(cls, seed: int) -> Self:
        """The world of a seed."""
        rng = np.random.default_rng([seed, 10])
        curved, interacting, differing, gaps = rng.random(4) < [0.5, 0.4, 0.5, 0.25]
        confounding, effect = rng.uniform(0.2, 0.8), rng.choice([0, 0.15, 0.4], p=[0.15, 0.35, 0.5])

        def terms(**slopes: float) -> list[Term]:
            return [
                Term(
                    slope * rng.uniform(0.7, 1.2),
                    name,
                    CURVES[rng.integers(len(CURVES))]
                    if curved and name in ("marker", "score", "age") and rng.random() < 0.5
                    else np.positive,
                    "age" if interacting and abs(slope) < 0.5 and rng.random() < 0.3 else None,
                )
                for name, slope in slopes.items()
            ]

        parents = {
            "marker": terms(marker=0.55, exposure=-0.6 * effect, age=0.15, flare=0.15),
            "flare": terms(flare=1.8, marker=0.45, male=0.2),
            "treated": terms(marker=confounding, flare=confounding, score=-0.2, age=0.15),
            "score": terms(score=0.5, exposure=0.6 * effect, marker=-0.2, age=-0.1),
            "death": terms(age=0.4, marker=0.4, flare=0.3, score=-0.25, exposure=-effect),
        }
        waves = int(rng.choice(LENGTHS, p=[0.4, 0.35, 0.25]))
        exposure = str(rng.choice(list(EXPOSURES), p=[0.15, 0.35, 0.35, 0.15]))
        hazard = str(rng.choice(list(HAZARDS)))
        features = (
            f"{waves} waves",
            exposure if effect else "no effect",
            hazard,
            "curves" if curved else "straight",
            *["interactions"] * bool(interacting),
            *["unrecorded differences"] * bool(differing),
            *["gaps"] * bool(gaps),
        )
        delay, unrecorded = int(rng.integers(3, 7)), differing * rng.uniform(0.2, 0.4)
        world = cls(seed, waves, parents, exposure, delay, unrecorded, hazard, gaps, features)
        return world.with_mortality()

    def with_mortality(self) -> Self:
        """The world with the level of the hazard at which three in ten die."""
        scores = np.array([wave["hazard"] for wave in self.lives(1, _PILOT)][:-1])
        levels = np.linspace(-9, 0, 46)
        deaths = [1 - expit(-scores - level).prod(axis=0).mean() for level in levels]
        return replace(self, level=float(np.interp(MORTALITY, deaths, levels)))

    def lives(self, stream: int, people: int, rule: Rule = np.positive) -> Iterator[dict]:
        """Everyone's values at each wave, and the probability of being `alive` at it."""
        rng = np.random.default_rng([self.seed, 10, stream])
        now = {"age": rng.standard_normal(people), "male": 1.0 * (rng.random(people) < 0.5)}
        now |= dict.fromkeys([*NAMES, "exposure"], np.zeros(people))
        own_marker, own_score = self.unrecorded * rng.standard_normal((2, people))
        now["marker"], now["score"] = 0.8 * rng.standard_normal((2, people))
        past, alive = [], np.ones(people)

        def index(name: str) -> np.ndarray:
            return sum(term(now) for term in self.terms[name])

        for wave in range(self.waves):
            now["marker"] = index("marker") + own_marker + 0.6 * rng.standard_normal(people)
            now["flare"] = 1.0 * (rng.random(people) < expit(index("flare") - 1.8))
            habit = np.where(now["treated"] > 0, 2.6, -2.9) if wave else -0.7
            now["treated"] = rule(1.0 * (rng.random(people) < expit(habit + index("treated"))))
            past.append(now["treated"])
            now["exposure"] = EXPOSURES[self.exposure](past, self.delay, self.waves)
            now["score"] = index("score") + own_score + 0.6 * rng.standard_normal(people)
            hazard = index("death") + own_marker + HAZARDS[self.hazard](wave / self.waves)
            yield now | {"alive": alive, "hazard": hazard}
            alive = alive * expit(-hazard - self.level)

    @property
    def regimes(self) -> dict[str, tuple[jc.gformula.Regime, Rule]]:
        """Two regimes, each as the package takes it and as a function of the natural treatment."""
        return {"never": (jc.Set(0), np.zeros_like), "always": (jc.Set(1), np.ones_like)}

    def truth(self, people: int = 40_000) -> dict[tuple[str, str], float]:
        """By estimand and regime, at the last wave: the natural course, and each regime's effects."""

        def last(rule: Rule) -> np.ndarray:
            (wave,) = deque(self.lives(2, people, rule), maxlen=1)
            return np.array(
                [np.average(wave["score"], weights=wave["alive"]), wave["alive"].mean()]
            )

        natural = last(np.positive)
        truths = {("mean", "natural"): natural[0], ("survival", "natural"): natural[1]}
        for name, (_, rule) in self.regimes.items():
            truths["pcie", name], truths["survival_difference", name] = last(rule) - natural
        return truths

    def table(self, people: int | None = None) -> pd.DataFrame:
        """One cohort, with a row per person and wave attended. Gaps depend on what was observed."""
        people = people or CELLS // self.waves
        rng, frames = np.random.default_rng([self.seed, 10, 4]), []
        fate, attends, died_at = rng.random(people), np.ones(people, bool), np.full(people, np.nan)
        for wave, life in enumerate(self.lives(3, people)):
            dead = fate > life["alive"]
            died_at[dead & np.isnan(died_at)] = wave - 0.5
            frame = pd.DataFrame({name: life[name] for name in ("age", "male", *NAMES)})
            for name in ("marker", "flare", "score"):
                empty = self.gaps & (rng.random(people) < expit(0.5 * life["age"] - 2))
                frame[name] = frame[name].mask(empty)
            frames.append(frame.rename_axis("id").reset_index().assign(wave=wave)[attends & ~dead])
            leaves = 0.15 / self.waves * np.exp(0.5 * frame["marker"].fillna(0).to_numpy())
            attends &= ~(self.gaps & (rng.random(people) < leaves))
        table = pd.concat(frames, ignore_index=True)
        return table.assign(died_at=died_at[table["id"]])

    def cohort(self, people: int | None = None) -> jc.Cohort:
        """The table as a cohort, with every default."""
        return jc.Cohort(
            self.table(people),
            id="id",
            time="wave",
            baseline=["age", "male"],
            covariates=NAMES[:2],
            treatment="treated",
            outcome="score",
            death_time="died_at",
            accept=NAMES,
        )
