"""Simulated health records in which some patients become indicated for a drug, and some of those get it.

At its default size it is shaped like the study of Mozer and Glickman. All its numbers are invented.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from jaxcausal.common.arguments import require_count
from jaxcausal.sampling.seeds import Seed, as_generator
from jaxcausal.tables.followup.followup import FollowUp

_VISITS, _SHAPE = 12, 0.9
_ON_INDICATION, _ON_DEATH = [0.35, -0.2, 0.15, 0.1], [0.3, 0.15, -0.1, 0.1]
_RATES = {
    "steady": lambda windows: 0 * windows,
    "falling": lambda windows: 0.9 * np.exp(-2.5 * windows) - 0.35,
    "rising": lambda windows: 0.3 - 0.8 * np.exp(-2.5 * windows),
    "humped": lambda windows: 0.6 * np.exp(-8 * (windows - 0.5) ** 2) - 0.35,
}
"""What each course adds to the probit of a signal, so many windows after diagnosis."""


class _Lives(NamedTuple):
    columns: dict[str, np.ndarray]
    indicated: np.ndarray
    hazard: np.ndarray


@dataclass(frozen=True)
class World:
    """The settings of `indication_study`."""

    window: int
    horizon: int
    fixed: int
    varying: int
    rho: float
    kappa: float
    tau: float
    indicated: float
    dying: float
    rate: str = "steady"
    early_deaths: float = 0.0
    fading: float = np.inf

    @property
    def visit(self) -> np.ndarray:
        """The last visit by the beginning of each day."""
        days = self.window + self.horizon
        return np.arange(days) // -(-days // _VISITS)

    def lives(self, rng: np.random.Generator, people: int) -> _Lives:
        """The covariates at each visit, the day of indication, and each day's hazard without it."""
        days, visits = len(self.visit), self.visit[-1] + 1
        columns = {
            f"x{k + 1}": np.repeat(rng.standard_normal((people, 1)), visits, 1)
            for k in range(self.fixed)
        }
        columns |= {
            f"z{k + 1}": 1.0 * (rng.random((people, visits)) < 0.25) for k in range(self.varying)
        }

        def score(effects: list[float]) -> np.ndarray:
            total = np.zeros((people, visits))
            for k, effect in enumerate(effects):
                total += effect * (
                    columns.get(f"x{k + 1}", 0) + 1.5 * (columns.get(f"z{k + 1}", 0.25) - 0.25)
                )
            return total[:, self.visit]

        spread = np.sqrt(1 + 1 / (1 - self.rho**2))
        level = ndtri(1 - (1 - self.indicated) ** (1 / self.window))
        course = _RATES[self.rate](np.arange(days) / self.window)
        eta = spread * (level + course + score(_ON_INDICATION))
        state, indicated = np.zeros(people), np.full(people, days)
        for day in range(days):
            state = self.rho * state + rng.standard_normal(people)
            indicated[(indicated == days) & (state + eta[:, day] > rng.standard_normal(people))] = (
                day
            )
        daily = -np.log(1 - self.dying) * np.diff((np.arange(days + 1) / self.horizon) ** _SHAPE)
        daily *= 1 + self.early_deaths * np.exp(-((5 * np.arange(days) / self.horizon) ** 2))
        return _Lives(columns, indicated, daily * np.exp(score(_ON_DEATH)))

    def cumulative_hazard(self, lives: _Lives, treated: np.ndarray | bool) -> np.ndarray:
        """Each life's by the beginning of each day, if those who are `treated` get the drug."""
        since = np.arange(len(self.visit)) - lives.indicated[:, None]
        sickness = self.kappa * np.exp(-np.maximum(since, 0) / self.fading)
        log_ratio = (since >= 0) * (sickness + self.tau * np.reshape(treated, (-1, 1)))
        return np.cumsum(np.pad(lives.hazard * np.exp(log_ratio), ((0, 0), (1, 0))), axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class IndicationStudy:
    """The simulated records that `indication_study` returns, and the truth about their world.

    Attributes:
        table: A row per patient and stretch of days: `id`, `start`, `stop`, `died`, `on_drug`,
            `calendar_year`, fixed covariates `x1`, `x2`, ..., and changing ones `z1`, `z2`, ....
        indicated: Each patient's day of indication, which no analyst sees; NaN if there was none.
        world: The settings that they were simulated with.

    Example:
        print(records.table.head())
    """

    table: pd.DataFrame
    indicated: pd.Series
    world: World

    @property
    def formula(self) -> str:
        """All the covariates, of which the first four of each kind matter."""
        return " + ".join(self.table.filter(regex=r"^[xz]\d"))

    def followup(self) -> FollowUp:
        """The table as a `FollowUp`.

        Returns:
            The follow-up, whose event is death. Its column `on_drug` marks treatment.

        Example:
            patients = records.followup()
        """
        return FollowUp(self.table, id="id", start="start", stop="stop", event="died")

    def truth(
        self, windows: Iterable[float] | None = None, *, seed: Seed, people: int = 40_000
    ) -> pd.DataFrame:
        """The true `effect`, `survival_treated` and `survival_control`, from many more lives.

        Args:
            windows: Days within which an indication counts; by default, the study's own window.
            seed: An integer or a JAX key.
            people: The number of lives.

        Returns:
            The columns `estimand`, `window` and `truth`, to merge with a summary of effects.

        Example:
            records.truth([3, 6], seed=1)
        """
        world, rows = self.world, []
        lives = world.lives(as_generator(seed), people)
        day, arms = lives.indicated, [world.cumulative_hazard(lives, on) for on in (True, False)]
        for window in [world.window] if windows is None else windows:
            if window > world.window:
                raise ValueError(f"windows must be at most {world.window}, not {window}.")
            own = np.flatnonzero(day < window)
            alive = np.exp(-arms[0][own, day[own]]).sum()
            treated, control = (
                np.exp(-hazard[own, day[own] + world.horizon]).sum() / alive for hazard in arms
            )
            values = {
                "effect": treated - control,
                "survival_treated": treated,
                "survival_control": control,
            }
            rows += [(name, window, value) for name, value in values.items()]
        return pd.DataFrame(rows, columns=["estimand", "window", "truth"])

    def __repr__(self) -> str:
        treated = self.table.groupby("id")["on_drug"].max()
        return f"Simulated records of {len(treated)} patients, {treated.sum()} treated"


def indication_study(
    *,
    seed: Seed,
    people: int = 1065,
    window: int = 365,
    horizon: int = 365,
    fixed: int = 17,
    varying: int = 7,
    rho: float = 0.3,
    kappa: float = 1.1,
    tau: float = -0.5,
    indicated: float = 0.4,
    dying: float = 0.12,
    censored: float = 0.1,
    rate: Literal["steady", "falling", "rising", "humped"] = "steady",
    early_deaths: float = 0.0,
    fading: float = np.inf,
) -> IndicationStudy:
    """Simulate patients, day by day from diagnosis. The drug's use falls over the calendar years.

    Args:
        seed: An integer or a JAX key.
        people: The number of patients.
        window, horizon: In days. Follow-up ends after both.
        fixed, varying: The numbers of baseline covariates, and of 0/1 ones that change at visits.
        rho: The latent state's autocorrelation.
        kappa, tau: The log hazard ratios of indication, and of the drug.
        indicated: About the share of typical patients indicated within the window, if `rho` is 0.
        dying: The share of typical patients, never indicated, who die within the horizon.
        censored: The share whose follow-up would end early, at a uniform time.
        rate: The course of the rate of indication. It is "steady", "falling", "rising", or "humped"
            in the middle of the window.
        early_deaths: The hazard of death starts at 1 + this times its usual value, and is back at
            that after about a third of the horizon. These deaths come on top of `dying`.
        fading: The days in which indication's log hazard ratio falls from `kappa` to 1/e of it.

    Returns:
        The table, which can give its `followup()` and its `truth()`.

    Example:
        records = jc.datasets.indication_study(
            seed=0, people=1000, window=6, horizon=6, fixed=1, varying=1
        )
    """
    for name, value in (("people", people), ("window", window), ("horizon", horizon)):
        require_count(name, value)
    if rate not in _RATES:
        raise ValueError(f"rate must be one of {list(_RATES)}, not {rate!r}.")
    if not (fading > 0 and early_deaths >= 0):
        raise ValueError("fading must be above 0, and early_deaths at least 0.")
    sizes, courses = (window, horizon, fixed, varying), (rate, early_deaths, fading)
    world, rng = World(*sizes, rho, kappa, tau, indicated, dying, *courses), as_generator(seed)
    lives, days, everyone = world.lives(rng, people), window + horizon, np.arange(people)
    columns, day = lives.columns, lives.indicated
    year = rng.uniform(2002, 2016, people)
    treated = rng.random(people) < expit(0.8 - 0.15 * (year - 2009))

    # Death comes when the cumulative hazard reaches an exponential draw.
    needed, hazard = rng.exponential(size=people), world.cumulative_hazard(lives, treated)
    last = np.minimum(np.sum(hazard < needed[:, None], axis=1) - 1, days - 1)
    share = (needed - hazard[everyone, last]) / (
        hazard[everyone, last + 1] - hazard[everyone, last]
    )
    death = (last**_SHAPE + share * ((last + 1) ** _SHAPE - last**_SHAPE)) ** (1 / _SHAPE)
    leaves = np.minimum(
        death, np.where(rng.random(people) < censored, rng.uniform(0, days, people), days)
    )

    begins = np.where(treated, day, days)[:, None]
    new = (np.diff(world.visit, prepend=-1) > 0) | (np.arange(days) == begins)
    person, start = np.nonzero(new & (np.arange(days) < leaves[:, None]))
    ends = np.diff(person, append=people) > 0
    table = {
        "id": person + 1,
        "start": start,
        "stop": np.where(ends, leaves[person], np.roll(start, -1)),
        "died": 1 * (ends & (death == leaves)[person]),
        "on_drug": 1 * (start >= begins[person, 0]),
        "calendar_year": year[person],
    }
    table |= {name: values[person, world.visit[start]] for name, values in columns.items()}
    when = pd.Series(np.where(day < leaves, day, np.nan), pd.Index(everyone + 1, name="id"))
    return IndicationStudy(pd.DataFrame(table), when, world)
