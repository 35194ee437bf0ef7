"""Simulated worlds, each drawn from its seed, whose true effects are known by brute force.

A world has two covariates, a dose and a score over three waves. Its seed draws each one's shape, the
curves and interactions, the strength of confounding and of the effect, irrelevant columns, deaths and
gaps. So that little compiles, one variable is binary, at most one has a mass or stays unchanged, and the
irrelevant columns fill the history to one of two widths.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxcausal as jc
from benchmarks import shapes
from jaxcausal.gformula.model.layout import Layout

WAVES = 3
NAMES = "risk", "marker", "dose", "score"
WIDTHS = 24, 114
_PILOT = 20_000

type Rule = Callable[[np.ndarray], np.ndarray]
type Signals = dict[str, np.ndarray]

CURVES: list[Rule] = [
    lambda x: np.logaddexp(0, 3 * x) / 2 - 0.65,
    lambda x: 1.5 * np.tanh(x),
    lambda x: 1.3 * np.sin(1.2 * x),
    lambda x: 0.7 * x + 0.8 * (np.sqrt(1 + x**2) - 1.35),
]


class Term(NamedTuple):
    """A slope on a curve of one signal, which another signal may strengthen by up to 60%."""

    slope: float
    name: str
    curve: Rule
    modifier: str | None

    def __call__(self, signals: Signals) -> np.ndarray:
        factor = 1 + 0.6 * np.tanh(signals[self.modifier]) if self.modifier else 1
        return self.slope * self.curve(signals[self.name]) * factor


class Column(NamedTuple):
    """A variable. Others depend on its signal: its value, or the log of 1 more, standardised."""

    shape: shapes.Shape
    dial: float
    terms: list[Term]
    other: str
    logged: bool
    centre: float = 0.0
    scale: float = 1.0

    def working(self, values: np.ndarray) -> np.ndarray:
        return np.log1p(values) if self.logged else values

    def signal(self, values: np.ndarray) -> np.ndarray:
        """It levels off beyond about five standard deviations, so that no world explodes."""
        return 8 * np.tanh((self.working(values) - self.centre) / self.scale / 8)


@dataclass(frozen=True)
class World:
    """One world. `features` says in words what its seed drew."""

    seed: int
    columns: dict[str, Column]
    hazard: list[Term]
    gaps: bool
    width: int
    features: tuple[str, ...]

    @classmethod
    def draw(cls, seed: int) -> Self:
        """The world of a seed."""
        rng = np.random.default_rng([seed, 0])
        curved, interacting, wide = rng.random(3) < [0.5, 0.4, 0.15]
        confounding, effect = rng.uniform(0.1, 0.6), rng.choice([0, 0.1, 0.3], p=[0.2, 0.3, 0.5])
        follow_up = rng.choice(["no deaths", "deaths", "gaps"], p=[0.2, 0.5, 0.3])

        def terms(**slopes: float) -> list[Term]:
            return [
                Term(
                    slope * rng.uniform(0.6, 1.4),
                    name,
                    CURVES[rng.integers(len(CURVES))]
                    if curved and rng.random() < 0.5
                    else np.positive,
                    str(rng.choice(["age", "risk"]))
                    if interacting and rng.random() < 0.3
                    else None,
                )
                for name, slope in slopes.items()
            ]

        sign = rng.choice([-1, 1])
        parents = {
            "risk": terms(risk=0.45, dose=0.7 * effect, age=0.25),
            "marker": terms(marker=0.4, risk=0.25, male=0.2),
            "dose": terms(dose=0.3, risk=sign * confounding, marker=0.5 * confounding, age=0.15),
            "score": terms(score=0.35, dose=-effect, risk=-confounding, marker=0.2, age=-0.15),
        }
        hazard = terms(age=0.45, male=0.2, score=-0.3, dose=1.2 * effect, risk=confounding)
        chosen = dict(zip(NAMES, rng.choice(np.array(shapes.PLAIN), len(NAMES)), strict=True))
        binary = str(rng.choice(NAMES[1:], p=[0.5, 0.25, 0.25]))
        if rng.random() < 0.7:
            chosen[str(rng.choice([n for n in NAMES if n != binary]))] = rng.choice(
                np.array(shapes.WITH_ATOMS)
            )
        chosen[binary] = shapes.binary
        positive = shapes.counts, shapes.skewed, shapes.zeros, shapes.detection_limit
        columns = {
            name: Column(
                shape,
                rng.random(),
                parents[name],
                "age" if name == "risk" else "risk",
                shape in positive and rng.random() < 0.5,
            )
            for name, shape in chosen.items()
        }
        features = (
            *sorted({shape.__name__.replace("_", " ") for shape in chosen.values()} - {"binary"}),
            f"binary {binary}",
            "curves" if curved else "straight",
            *["interactions"] * bool(interacting),
            "strong confounding" if confounding > 0.35 else "mild confounding",
            {0: "no effect", 0.1: "weak effect", 0.3: "strong effect"}[effect],
            *["about 100 irrelevant columns"] * bool(wide),
            str(follow_up),
        )
        hazard = [] if follow_up == "no deaths" else hazard
        world = cls(seed, columns, hazard, follow_up == "gaps", WIDTHS[int(wide)], features)
        return world._standardised()._standardised()

    def _standardised(self) -> Self:
        """The world with each signal's centre and scale from a pilot, one variable after another."""
        world = self
        for name, column in self.columns.items():
            working = column.working(next(world.lives(1, _PILOT))[name])
            column = column._replace(centre=working.mean(), scale=working.std())
            world = replace(world, columns=world.columns | {name: column})
        return world

    def lives(self, stream: int, people: int, rule: Rule = np.positive) -> Iterator[dict]:
        """Everyone's values at each wave, and the probability of being `alive` at it."""
        rng = np.random.default_rng([self.seed, stream])
        now = {"age": rng.standard_normal(people), "male": 1.0 * (rng.random(people) < 0.5)}
        signals = {"age": now["age"], "male": 2 * now["male"] - 1} | dict.fromkeys(
            NAMES, np.zeros(people)
        )
        alive = np.ones(people)
        for wave in range(WAVES):
            if wave and self.hazard:
                alive = alive * expit(2.3 - sum(term(signals) for term in self.hazard))
            for place, (name, column) in enumerate(self.columns.items()):
                index = sum(term(signals) for term in column.terms)
                inputs = shapes.Inputs(index, signals[column.other], now.get(name), column.dial)
                value = column.shape(
                    np.random.default_rng([self.seed, stream, wave, 1 + place]), inputs
                )
                now[name] = rule(value) if name == "dose" else value
                signals[name] = column.signal(now[name])
            yield now | {"alive": alive}

    @cached_property
    def regimes(self) -> dict[str, tuple[jc.gformula.Regime, Rule]]:
        """Two regimes, each as the package takes it and as a function of the natural dose."""
        shape, dose = self.columns["dose"].shape, list(self.lives(1, _PILOT))[1]["dose"]
        if shape is shapes.binary:
            return {"never": (jc.Set(0), np.zeros_like), "always": (jc.Set(1), np.ones_like)}
        low, high = np.quantile(dose, [0.4, 0.65], method="lower").tolist()
        low = max(low, float(np.quantile(dose[dose > dose.min()], 0.2, method="lower")))
        high = min(high, float(dose[dose < dose.max()].max()))
        regimes = {"cap": (jc.Threshold(upper=high), lambda a: np.minimum(a, high))}
        if dose.min() < 0:
            return regimes | {"shift": (jc.Shift(-0.7, above=low), lambda a: a - 0.7 * (a > low))}
        return regimes | {"floor": (jc.Threshold(lower=low), lambda a: np.maximum(a, low))}

    def truth(self, people: int = 400_000) -> dict[tuple[str, str], float]:
        """By estimand and regime, at the last wave: the natural course, and each regime's effects."""

        def last(rule: Rule) -> np.ndarray:
            *_, wave = self.lives(2, people, rule)
            return np.array(
                [np.average(wave["score"], weights=wave["alive"]), wave["alive"].mean()]
            )

        natural, truths = last(np.positive), {}
        found = {"natural": natural} | {
            n: last(rule) - natural for n, (_, rule) in self.regimes.items()
        }
        for regime, values in found.items():
            names = ["mean", "survival"] if regime == "natural" else ["pcie", "survival_difference"]
            truths |= {
                (name, regime): v
                for name, v in zip(names[: 1 + bool(self.hazard)], values, strict=False)
            }
        return truths

    def table(self, people: int = 500) -> pd.DataFrame:
        """One cohort, with a row per person and wave attended. Gaps depend on what was observed."""
        rng, frames = np.random.default_rng([self.seed, 4]), []
        fate, attends, died_at = rng.random(people), np.ones(people, bool), np.full(people, np.nan)
        for wave, life in enumerate(self.lives(3, people)):
            frame = pd.DataFrame(life).rename_axis("id").reset_index().assign(wave=wave)
            dead = fate > frame.pop("alive").to_numpy()
            died_at[dead & np.isnan(died_at)] = wave - 0.5
            for name in NAMES:
                frame.loc[
                    self.gaps & (rng.random(people) < expit(0.5 * life["age"] - 2.7)), name
                ] = np.nan
            frames.append(frame[attends & ~dead])
            risk, score = (
                np.nan_to_num(self.columns[n].signal(frame[n].to_numpy()))
                for n in ("risk", "score")
            )
            attends &= ~(self.gaps & (rng.random(people) < expit(0.4 * risk - 0.4 * score - 2.2)))
        table = pd.concat(frames, ignore_index=True)
        return table.assign(died_at=died_at[table["id"]])

    def cohort(self, people: int = 500) -> jc.Cohort:
        """The table as a cohort, with its irrelevant columns and every default."""

        def read(table: pd.DataFrame) -> jc.Cohort:
            return jc.Cohort(
                table,
                id="id",
                time="wave",
                baseline=["age", "male", *table.filter(like="noise")],
                covariates=NAMES[:2],
                treatment="dose",
                outcome="score",
                death_time="died_at" if self.hazard else None,
                # Heavy tails and skew can look like typing errors, and here they are not.
                accept=NAMES,
            )

        table = self.table(people)
        count = self.width - Layout(read(table)).history.width
        noise = np.random.default_rng([self.seed, 5]).standard_normal((people, count))
        return read(table.join(pd.DataFrame(noise).add_prefix("noise"), on="id"))
