"""Simulated monthly records of an HIV clinic, in which to emulate a trial of when to start therapy.

All its numbers are invented.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import ndtr

from jaxcausal.common.arguments import require_count
from jaxcausal.gformula import GracePeriod, Regime, Set, StayOn
from jaxcausal.sampling.seeds import Seed, as_generator, as_key
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.known import Unchanged
from jaxcausal.tables.conditions import Condition
from jaxcausal.tables.values.variables import Variable

LEAD_IN = 2
"""The months of history before time zero."""

ORDER = ["visit", "cd4", "therapy", "toxicity"]

type Month = dict[str, np.ndarray]
type Decide = Callable[[list[Month]], np.ndarray]
"""The therapy given, from the months so far. The last has its natural value, and no toxicity yet."""


def lives(
    rng: np.random.Generator, people: int, months: int, decide: Decide | None
) -> Iterator[Month]:
    """Everyone's values in each month, with the chances of what may follow. No regime changes the noise."""

    def happens(score: np.ndarray) -> np.ndarray:
        return 1 * (rng.random(people) < ndtr(score))

    nobody, age = np.zeros(people, int), np.round(np.clip(rng.normal(40, 10, people), 18, 75))
    now = {"age": age, "sex": 1 * (rng.random(people) < 0.7), "therapy": nobody, "toxicity": nobody}
    now |= {"visit": nobody + 1, "cd4": np.round(rng.normal(500, 90, people) - 2 * (age - 40))}
    past: list[Month] = []
    for month in range(-LEAD_IN, months):
        last, now = now, dict(now)
        if past:
            now["visit"] = happens(-0.2 + 0.3 * last["therapy"] - 0.001 * (last["cd4"] - 450))
            drift = 0.1 * (300 + 350 * last["therapy"] - last["cd4"])
            change = np.round(drift + rng.normal(0, 30, people))
            now["cd4"] = np.maximum(last["cd4"] + now["visit"] * change, 1)
        past = [*past, now]
        low, old = (450 - now["cd4"]) / 100, (age - 40) / 10
        if month >= 0:
            habit = 3.4 * last["therapy"] - 0.9 * last["toxicity"]
            now["therapy"] = happens(-1.9 + 0.3 * low + 0.4 * now["visit"] + habit)
            now["therapy"] = now["therapy"] if decide is None else decide(past)
            now["toxicity"] = last["toxicity"] | happens(-3.0 + 0.7 * now["therapy"] + 0.1 * old)
        yield now | {
            "aids": ndtr(-2.45 + 0.2 * low - 0.2 * now["therapy"] + 0.05 * old),
            "died": ndtr(-2.75 + 0.08 * low + 0.2 * old + 0.1 * now["sex"] + 0.2 * now["toxicity"]),
            "lost": ndtr(-2.5 - 0.1 * low - 0.2 * now["therapy"]),
        }


def _variables(months: int) -> list[Variable]:
    waves = tuple(range(LEAD_IN + months))
    return [
        Variable("age", "baseline", "continuous", waves=(0,)),
        Variable("sex", "baseline", "binary", ("female", "male"), (0,)),
        Variable("visit", "covariate", "binary", (0, 1), waves),
        Variable("cd4", "covariate", "continuous", waves=waves),
        Variable("therapy", "treatment", "binary", (0, 1), waves),
        Variable("toxicity", "covariate", "absorbing", (0, 1), waves),
    ]


class _Decisions:
    """A regime's decisions, month by month, in NumPy and apart from the package's own simulation."""

    def __init__(self, regime: Regime, months: int, people: int) -> None:
        if not isinstance(regime, Set | GracePeriod | StayOn):
            raise TypeError(f"The truth is known under Set, GracePeriod and StayOn, not {regime}.")
        self.regime, self.variables = regime, _variables(months)
        therapy = Variable("therapy", "treatment", "binary", (0, 1), tuple(range(months)))
        self.rule = regime.rule(therapy, pd.Index(range(months), name="month"), as_key(0))
        if not isinstance(regime, Set) and regime.off:
            raise ValueError("In these records, therapy is off when it is 0.")
        self.deadline = np.full(people, np.inf)
        self.started, self.excused = np.zeros((2, people), bool)

    def holds(self, text: str, past: list[Month]) -> np.ndarray:
        condition, wave = Condition.of(text, self.variables, "month", 4), len(past) - 1
        unknown = np.full(len(self.started), np.nan)
        inputs = [
            np.float32(unknown if own is None else past[own][str(self.variables[place].name)])
            for place, own in condition.sources(self.variables, wave)
        ]
        return condition(inputs, np.full(1, wave - LEAD_IN, np.float32)) == 1

    def __call__(self, past: list[Month]) -> np.ndarray:
        regime, month, natural = self.regime, len(past) - 1 - LEAD_IN, past[-1]["therapy"]
        if not self.rule.active[month]:
            return natural
        if isinstance(regime, Set):
            return np.asarray(self.rule(jnp.float32(natural), month, jnp.zeros(1)), int)
        stays = isinstance(regime, StayOn) or regime.stay
        given = natural | (past[-2]["therapy"] * stays)
        if isinstance(regime, GracePeriod):
            met = True if regime.when is None else self.holds(regime.when, past)
            self.deadline = np.minimum(self.deadline, np.where(met, month + regime.waves, np.inf))
            eligible = np.isfinite(self.deadline)
            given |= (month == self.deadline) & ~self.started
            given *= eligible | (regime.before == "natural")
            self.started |= eligible & (given == 1)
        if regime.unless is not None:
            self.excused |= self.holds(regime.unless, past)
        return np.where(self.excused, natural, given)


def true_risks(months: Iterator[Month], *, direct: bool) -> dict[str, np.ndarray]:
    """Each estimand at the end of each month of follow-up. Within a month, death comes before AIDS."""
    free: Any = 1.0
    rows = []
    for now in list(months)[LEAD_IN:]:
        dying = free * now["died"] * (not direct)
        failing = (free - dying) * now["aids"]
        free = free - dying - failing
        rows.append([failing.mean(), dying.mean()])
    risk, competing = np.cumsum(rows, axis=0).T
    levels = {"risk": risk, "survival": 1 - risk - competing}
    return levels if direct else levels | {"competing_risk": competing}


@dataclass(frozen=True, eq=False, repr=False)
class ClinicRecords:
    """The simulated table that `clinic_records` returns, and the truth about the world that it came from.

    Attributes:
        table: A row per patient and month, from two months before time zero: `id`, `month`, `age`,
            `sex`, `visit`, `cd4` (carried forward when there is no visit), `therapy`, `toxicity` (ever,
            and after that month's therapy), and whether `aids` or death (`died`) came before the next
            month. Both are empty on the last row of someone who is lost.
        months: The length of follow-up.

    Example:
        print(clinic.table.head())
    """

    table: pd.DataFrame
    months: int

    def cohort(self, **options: Any) -> Cohort:
        """The table as a `Cohort`, with `therapy` as the treatment and `aids` as the event.

        Args:
            **options: Arguments of `Cohort` to add or replace.

        Returns:
            The cohort, with its order, its known rule and its time zero.

        Example:
            print(clinic.cohort())
        """
        roles: dict[str, Any] = {
            "id": "id",
            "time": "month",
            "time_zero": 0,
            "baseline": ["age", "sex"],
            "covariates": ["visit", "cd4", "toxicity"],
            "treatment": "therapy",
            "order": ORDER,
            "rules": {"cd4": Unchanged(when="visit == 0")},
            "kinds": {"toxicity": "absorbing"},
            "outcome": None,
            "event": "aids",
            "died": "died",
        }
        return Cohort(self.table, **roles | options)

    def truth(
        self,
        regimes: Mapping[str, Regime],
        *,
        seed: Seed,
        reference: str = "natural",
        competing: Literal["kept", "removed"] = "kept",
        people: int = 100_000,
    ) -> pd.DataFrame:
        """The true risks in the population, by living many lives under each regime.

        Args:
            regimes: A `Set`, a `GracePeriod` or a `StayOn` under each name.
            seed: An integer or a JAX key.
            reference: The name of the regime that the others are contrasted with.
            competing: Whether death is "kept" as a competing event, or "removed".
            people: The number of lives.

        Returns:
            The columns `estimand`, `regime`, `time` and `truth`, to merge with a summary of effects.

        Example:
            clinic.truth({"at once": jc.GracePeriod(0, stay=True)}, seed=1, people=10_000)
        """
        require_count("people", people)
        if competing not in ("kept", "removed"):
            raise ValueError(f'competing must be "kept" or "removed", not {competing!r}.')
        decisions: dict[str, Decide | None] = {"natural": None}
        decisions |= {name: _Decisions(own, self.months, people) for name, own in regimes.items()}
        if reference not in decisions:
            raise ValueError(f"reference must be one of {list(decisions)}, not {reference!r}.")
        levels = {
            name: true_risks(
                lives(as_generator(seed), people, self.months, decide),
                direct=competing == "removed",
            )
            for name, decide in decisions.items()
        }
        rows, base = [], levels[reference]
        for name, own in levels.items():
            contrasts = {
                "risk_difference": own["risk"] - base["risk"],
                "risk_ratio": own["risk"] / base["risk"],
                "survival_difference": own["survival"] - base["survival"],
            }
            for estimand, values in (own if name == reference else own | contrasts).items():
                rows += [(estimand, name, 1 + k, value) for k, value in enumerate(values)]
        return pd.DataFrame(rows, columns=["estimand", "regime", "time", "truth"])

    def __repr__(self) -> str:
        patients = self.table["id"].nunique()
        return f"Simulated clinic records: {patients} patients, {len(self.table)} monthly rows"


def clinic_records(*, seed: Seed, people: int = 3000, months: int = 36) -> ClinicRecords:
    """Simulate untreated patients with HIV, month by month, until AIDS, death or loss to follow-up.

    The CD4 count falls without therapy and recovers on it. A low count brings both therapy and AIDS,
    so it confounds. Therapy may cause toxicity, after which many stop.

    Args:
        seed: An integer or a JAX key.
        people: The number of patients.
        months: The length of follow-up.

    Returns:
        The table, which can give its `cohort()` and its `truth()`.

    Example:
        clinic = jc.datasets.clinic_records(seed=0, people=1000, months=12)
    """
    require_count("people", people)
    require_count("months", months)
    rng, frames, followed = as_generator(seed), [], np.ones(people, bool)
    for month, now in enumerate(list(lives(rng, people, months, None)), -LEAD_IN):
        lost, died, aids = (
            (month >= 0) & (rng.random(people) < now[name]) for name in ("lost", "died", "aids")
        )
        frame = pd.DataFrame({"id": np.arange(1, people + 1), "month": month} | now).assign(
            sex=np.where(now["sex"], "male", "female"),
            aids=np.where(lost | died, np.nan, aids),
            died=np.where(lost, np.nan, died),
        )
        frames.append(frame[followed].drop(columns="lost"))
        followed &= ~(lost | died | aids)
    table = pd.concat(frames).sort_values(["id", "month"], ignore_index=True)
    return ClinicRecords(table[["id", "month", "age", "sex", *ORDER, "aids", "died"]], months)
