"""A simulated cohort of men measured every ten years: body mass index, smoking and death.

Its size and its effects of BMI are near those that Reinikainen and Karvanen report. The rest is invented.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from jaxcausal.common.arguments import require_count
from jaxcausal.sampling.seeds import Seed, as_generator
from jaxcausal.tables.followup.followup import FollowUp

ROUNDS, YEARS = 3, 10.0
FORMULA = "I(bmi - 25) + I((bmi - 25)**2) + smoker"
TRUTH = {
    "I(bmi - 25)": -0.059,
    "I((bmi - 25)**2)": 0.0073,
    "smoker": 0.5,
    "shape": 6.5,
    "scale": 80.0,
}


@dataclass(frozen=True, eq=False, repr=False)
class SubcohortStudy:
    """What `subcohort_study` returns: all that could be measured in a simulated cohort, and the truth.

    Attributes:
        table: A row per man and round alive: `id`, `round`, `entry_age`, `exit_age`, `died`, `bmi` and
            `smoker`, with nothing missing.
        formula: The true model's terms.

    Example:
        print(study.table.head(), study.truth)
    """

    table: pd.DataFrame
    formula: str = FORMULA

    @property
    def truth(self) -> pd.Series:
        """The true parameters, named as in the summary of `WeibullPH(formula)`."""
        return pd.Series(TRUTH, name="truth").rename_axis("parameter")

    def followup(self, *measured: Iterable[Hashable] | None) -> FollowUp:
        """The data at the end of a round. With no argument it is the first round.

        Args:
            *measured: For each round after the first, the ids of those measured, or None for
                everyone.

        Returns:
            The follow-up on the scale of age, in which the covariates of those not measured are
            missing.

        Example:
            two_rounds = study.followup(study.table["id"].unique()[:800])
        """
        if len(measured) >= ROUNDS:
            raise ValueError(f"There are {ROUNDS - 1} rounds after the first, not {len(measured)}.")
        table = self.table[self.table["round"] <= len(measured)].astype({"smoker": float})
        for number, ids in enumerate(measured, start=1):
            if ids is not None:
                missed = (table["round"] == number) & ~table["id"].isin(list(ids))
                table.loc[missed, ["bmi", "smoker"]] = np.nan
        return FollowUp(table, id="id", start="entry_age", stop="exit_age", event="died")

    def __repr__(self) -> str:
        return f"Simulated study of {self.table['id'].nunique()} men over {ROUNDS} rounds"


def subcohort_study(*, seed: Seed, people: int = 1600) -> SubcohortStudy:
    """Simulate men aged 45 to 65, of whom about four in five reach the second round.

    Args:
        seed: An integer or a JAX key.
        people: The number of men at the first round.

    Returns:
        The table, which can give its `followup()` and its `truth`.

    Example:
        study = jc.datasets.subcohort_study(seed=0)
    """
    require_count("people", people)
    rng, (linear, square, smoking, shape, scale) = as_generator(seed), TRUTH.values()
    age, bmi = rng.uniform(45, 65, people), rng.normal(24.5, 3.4, people)
    smoker, alive, frames = rng.random(people) < 0.6, np.ones(people, bool), []
    for number in range(ROUNDS):
        if number:
            smoker = rng.random(people) < expit(-3 + 3.6 * smoker - 0.02 * (age - 65))
            bmi = 25.3 + 0.85 * (bmi - 25) - 0.03 * (age - 65) + rng.normal(0, 2, people)
        eta = linear * (bmi - 25) + square * (bmi - 25) ** 2 + smoking * smoker
        death = scale * ((age / scale) ** shape + rng.exponential(np.exp(-eta))) ** (1 / shape)
        columns = {
            "id": np.arange(1, people + 1),
            "round": number,
            "entry_age": age,
            "exit_age": np.minimum(death, age + YEARS),
            "died": 1 * (death <= age + YEARS),
            "bmi": bmi,
            "smoker": 1 * smoker,
        }
        frames.append(pd.DataFrame(columns)[alive])
        alive, age = alive & (death > age + YEARS), age + YEARS
    return SubcohortStudy(pd.concat(frames).sort_values(["id", "round"], ignore_index=True))
