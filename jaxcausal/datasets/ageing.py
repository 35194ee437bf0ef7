"""A simulated cohort of ageing people: blood pressure, memory, death and dropout.

Its first wave follows the published summaries of the Betula study (Josefsson, Karalija and Daniels,
Table A3). Everything else is invented.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula import Custom, CustomRule, Regime
from jaxcausal.sampling.seeds import Seed, as_generator, as_key
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.values.variables import Role, Variable

YEARS = pd.Index([0, 5, 10, 15], name="year")
BASELINE = ["age", "sex", "education"]
COVARIATES = ["bmi", "smoker", "diabetes", "cholesterol", "dbp"]
_TREATMENT = Variable("sbp", "treatment", "continuous", waves=(0, 1, 2, 3))

type Wave = dict[str, np.ndarray]
type Intervene = Callable[[list[Wave], np.ndarray], np.ndarray]
"""The treatment given, from the waves so far (the last with its natural value) and some noise."""


def _strain(sbp: np.ndarray) -> np.ndarray:
    """The harm of a blood pressure: none when low, then about 1 for every 20 mm Hg above 135."""
    return np.logaddexp(0, (sbp - 135) / 8) * 0.4


def _first_wave(rng: np.random.Generator, people: int) -> Wave:
    def normal(sd: float | np.ndarray) -> np.ndarray:
        return sd * rng.standard_normal(people)

    age = 35 + 5 * (np.arange(people) % 8)
    old = (age - 52.5) / 10
    male = rng.random(people) < 0.48
    education = np.maximum(np.round(10.5 - 1.9 * old + normal(3.3)), 2)
    bmi = 25 + 0.7 * old + normal(3.3)
    smoker = np.less(rng.random(people), 0.55 - 0.02 * old)
    diabetes = rng.random(people) < expit(-3.7 + 0.85 * old + 0.1 * (bmi - 25))
    cholesterol = np.maximum(56.4 + 4.4 * old + normal(19), 5)
    dbp = 82.6 + 2.5 * old + 0.7 * (bmi - 25) + normal(9.2)
    sbp = 136.2 + 8.3 * old + 1.0 * (dbp - 82.6) + 2 * smoker - 1 + normal(14.5 + 2.5 * old)
    memory = 0.49 - 0.035 * old + 0.008 * (education - 10.5) - 0.02 * male
    return {
        "age": age,
        "male": male,
        "education": education,
        "bmi": bmi,
        "smoker": smoker,
        "diabetes": diabetes,
        "cholesterol": cholesterol,
        "dbp": dbp,
        "sbp": sbp,
        "memory": memory + normal(0.105),
        "alive": np.ones(people, bool),
        "attends": np.ones(people, bool),
    }


def _next_wave(rng: np.random.Generator, last: Wave, wave: int) -> Wave:
    """The next wave, with the natural value of blood pressure and memory yet to feel its strain."""
    people = len(last["age"])

    def normal(sd: float) -> np.ndarray:
        return sd * rng.standard_normal(people)

    def happens(score: np.ndarray) -> np.ndarray:
        return rng.random(people) < ndtr(score)

    old, strain = (last["age"] + YEARS[wave] - 62.5) / 10, _strain(last["sbp"])
    recall, fat = last["memory"] - 0.47, last["bmi"] - 25
    risk = -2.3 + 0.33 * old + 0.28 * strain + 0.25 * last["smoker"] + 0.4 * last["diabetes"]
    dies = happens(risk + 0.15 * last["male"] - 1.6 * recall + 0.003 * (last["cholesterol"] - 56))
    leaves = happens(-1.45 + 0.08 * old - 1.5 * recall + 0.1 * strain)
    bmi = 25.4 + 0.9 * fat - 0.15 * old + normal(1.3)
    smoker = happens(-2.1 + 3.1 * last["smoker"] - 0.2 * strain)
    diabetes = last["diabetes"] | happens(-2.25 + 0.1 * old + 0.06 * fat + 0.22 * strain)
    cholesterol = 57 + 0.65 * (last["cholesterol"] - 56) + 0.4 * (bmi - 25) + normal(13)
    dbp = 83 + 0.45 * (last["dbp"] - 83) + 0.09 * (last["sbp"] - 137) + 0.4 * (bmi - 25) + normal(7)
    sbp = 139 + 0.5 * (last["sbp"] - 137) + 0.6 * (dbp - 83) + 2.8 * old + 4 * diabetes + 2 * smoker
    ageing = 0.022 * np.logaddexp(0, 1.5 * old) + 0.008 * strain + 0.025 * diabetes + 0.008 * smoker
    return last | {
        "bmi": bmi,
        "smoker": smoker,
        "diabetes": diabetes,
        # Only the measured values of cholesterol matter, so that nothing unmeasured confounds.
        "cholesterol": np.maximum(cholesterol, 5) if wave == 1 else last["cholesterol"],
        "dbp": dbp,
        "sbp": sbp + normal(12.5),
        "memory": 0.495
        + 0.8 * recall
        + 0.002 * (last["education"] - 10.5)
        - ageing
        + normal(0.055),
        "alive": last["alive"] & ~dies,
        "attends": last["attends"] & ~leaves,
    }


def _lives(rng: np.random.Generator, people: int, intervene: Intervene | None) -> Iterator[Wave]:
    """Everyone's values at each wave. The noise is the same whatever the intervention."""
    now, past = _first_wave(rng, people), []
    for wave in range(len(YEARS)):
        if wave:
            now = _next_wave(rng, now, wave)
        natural, uniform = now["sbp"].astype(np.float32), rng.random(people, np.float32)
        past.append(now)
        sbp = natural if intervene is None else intervene(past, uniform)
        now["sbp"], now["changed"] = sbp.astype(float), sbp != natural
        now["memory"] = now["memory"] - (0.018 if wave else 0.012) * _strain(now["sbp"])
        yield now


def _intervention(regime: Regime, seed: Seed) -> Intervene:
    rule = regime.rule(_TREATMENT, YEARS, as_key(seed))

    def intervene(past: list[Wave], uniform: np.ndarray) -> np.ndarray:
        wave, natural, noise = len(past) - 1, jnp.float32(past[-1]["sbp"]), jnp.asarray(uniform)
        if not (isinstance(regime, Custom) and rule.active[wave]):
            return np.asarray(rule(natural, wave, noise))
        names = [(0, name) for name in BASELINE]
        names += [(k, name) for k in range(len(YEARS)) for name in (*COVARIATES, "sbp", "memory")]
        listed = tuple((_variable(name), k) for k, name in names)
        names = names[: names.index((wave, "sbp"))]
        known, later = listed[: len(names)], listed[len(names) : -2]
        raw = jnp.float32(
            np.stack([past[k]["male" if name == "sex" else name] for k, name in names])
        )
        function = CustomRule(regime.function, _TREATMENT, int(YEARS[wave]), wave, known, later)
        return np.asarray(function(natural, raw, noise))

    return intervene


def _variable(name: str) -> Variable:
    levels = {"sex": ("female", "male"), "smoker": (0, 1), "diabetes": (0, 1)}.get(name, ())
    role: Role = "baseline" if name in BASELINE else "covariate"
    return Variable(name, role, "binary" if levels else "continuous", levels)


@dataclass(frozen=True, eq=False, repr=False)
class AgeingCohort:
    """The simulated table that `ageing_cohort` returns, and the truth about the world that it came from.

    Attributes:
        table: A row per person and wave attended: `id`, `year`, `age` at entry, `sex`, `education`,
            `bmi`, `smoker`, `diabetes`, `cholesterol` (years 0 and 5 only), `dbp`, `sbp`, `memory`
            (the share of answers correct) and `died_at` (in years; empty for survivors).

    Example:
        print(ageing.table.head())
    """

    table: pd.DataFrame

    def cohort(self, missing: Literal["impute", "truncate"] = "impute") -> Cohort:
        """The table as a `Cohort`, with `sbp` as the treatment and `memory` as the outcome.

        Args:
            missing: "impute" treats missing values as unknowns of the fit. "truncate" uses each
                history up to its first missing value.

        Returns:
            The cohort, with every covariate of the table.

        Example:
            print(ageing.cohort(missing="truncate"))
        """
        return Cohort(
            self.table,
            id="id",
            time="year",
            baseline=BASELINE,
            covariates=COVARIATES,
            treatment="sbp",
            outcome="memory",
            death_time="died_at",
            kinds={"diabetes": "absorbing"},
            missing=missing,
        )

    def truth(
        self, regimes: Mapping[str, Regime], *, seed: Seed, people: int = 1_000_000
    ) -> pd.DataFrame:
        """The true values in the population, by living many lives under each regime.

        Beside the estimands of `GFormulaFit.compare` there is `gap`, the true value of `Strata.gap`
        under the regime. The `saie` is the mean effect among those who in fact survive under both
        regimes.

        Args:
            regimes: A regime for `sbp` under each name.
            seed: An integer or a JAX key.
            people: The number of lives.

        Returns:
            The columns `estimand`, `regime`, `time` and `truth`, to merge with a summary of effects.

        Example:
            ageing.truth({"cap": jc.Threshold(upper=140)}, seed=1, people=10_000)
        """
        require_count("people", people)
        rows = []

        natural = list(_lives(as_generator(seed), people, None))
        for year, now in zip(YEARS, natural, strict=True):
            rows += [(name, "natural", year, value) for name, value in _levels(now).items()]
        for label, regime in regimes.items():
            lives = _lives(as_generator(seed), people, _intervention(regime, seed))
            for year, now, reference in zip(YEARS, lives, natural, strict=True):
                values = _levels(now) | _contrasts(now, reference)
                rows += [(name, label, year, value) for name, value in values.items()]
        return pd.DataFrame(rows, columns=["estimand", "regime", "time", "truth"])

    def __repr__(self) -> str:
        return (
            f"Simulated ageing cohort: {self.table['id'].nunique()} people, {len(self.table)} rows"
        )


def _levels(now: Wave) -> dict[str, float]:
    return {"mean": now["memory"][now["alive"]].mean(), "survival": now["alive"].mean()}


def _contrasts(now: Wave, reference: Wave) -> dict[str, float]:
    levels, natural = _levels(now), _levels(reference)
    both = now["alive"] & reference["alive"]
    # The regime with more survivors is the one whose gap the SAIE depends on.
    larger = now if levels["survival"] >= natural["survival"] else reference
    only = larger["alive"] & ~both
    return {
        "pcie": levels["mean"] - natural["mean"],
        "survival_difference": levels["survival"] - natural["survival"],
        "saie": (now["memory"] - reference["memory"])[both].mean(),
        "intervened": now["changed"][now["alive"]].mean(),
        "gap": larger["memory"][both].mean() - larger["memory"][only].mean()
        if only.any()
        else np.nan,
    }


def ageing_cohort(*, seed: Seed, people: int = 800) -> AgeingCohort:
    """Simulate people aged 35 to 70, measured every five years for fifteen.

    Systolic blood pressure (`sbp`) above about 135 harms memory and survival, and feeds back into
    smoking, diabetes and diastolic pressure. People drop out at random given their past, and their
    deaths are recorded all the same.

    Args:
        seed: An integer or a JAX key.
        people: The size of the cohort.

    Returns:
        The table, which can give its `cohort()` and its `truth()`.

    Example:
        ageing = jc.datasets.ageing_cohort(seed=0)
    """
    require_count("people", people)
    rng = as_generator(seed)
    waves = list(_lives(rng, people, None))
    lived = sum(wave["alive"] for wave in waves)
    died_at = np.where(
        lived < len(YEARS), np.round(5 * lived - rng.uniform(0.01, 4.99, people), 2), np.nan
    )
    frames = []
    for year, now in zip(YEARS, waves, strict=True):
        frame = pd.DataFrame(now).astype({"smoker": int, "diabetes": int})
        frame = frame.assign(
            id=np.arange(1, people + 1),
            year=year,
            sex=np.where(now["male"], "male", "female"),
            cholesterol=now["cholesterol"] if year <= 5 else np.nan,
            died_at=died_at,
        )
        frames.append(frame[now["alive"] & now["attends"]])
    table = pd.concat(frames).sort_values(["id", "year"], ignore_index=True)
    table = table[["id", "year", *BASELINE, *COVARIATES, "sbp", "memory", "died_at"]]
    return AgeingCohort(table.round({"bmi": 1, "cholesterol": 1, "dbp": 1, "sbp": 1, "memory": 3}))
