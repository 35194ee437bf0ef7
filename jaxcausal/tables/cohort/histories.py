"""Each person's values wave by wave, and where the history ends."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcausal.tables.errors import DataError, refuse, show
from jaxcausal.tables.values.variables import Variable
from jaxcausal.tables.visits import UNASSIGNED, Visits

FEW_WAVES = 4
"""Up to so many, each wave has its own models by default. Beyond, they share them."""

MIN_PEOPLE = 10
MIN_VALUES = 5
MOST_SPREADS = 2**15
_CURE = (
    "Choose the waves with waves=[...], and tolerance= if visits are irregular, or leave out a "
    "column that is mostly empty. A later time with no visit, at which to report risks, is a horizon=."
)


def spread(
    variable: Variable,
    values: Float[np.ndarray, " row"],
    visits: Visits,
    wave: Int[np.ndarray, " row"],
    waves: int,
) -> tuple[Variable, Float[np.ndarray, "wave person"]]:
    """Arrange a column by wave and person, and find the waves at which it is measured."""
    grid = np.full((waves, len(visits.ids)), np.nan)
    if variable.role == "baseline":
        grid[0] = visits.per_person(variable.name, values)
        return replace(variable, waves=(0,)), grid
    assigned = wave != UNASSIGNED
    grid[wave[assigned], visits.person[assigned]] = values[assigned]
    highest = np.fmax.accumulate(grid)
    if variable.kind == "absorbing":
        refuse(
            assigned & (values < highest[wave, visits.person]),
            variable.name,
            visits.locate,
            lambda _: (
                f"the value is {show(variable.levels[0])} after {show(variable.levels[1])}, yet "
                "the column is declared absorbing. Correct it, recode the event as 1, or declare "
                "the column binary."
            ),
        )
    measured = np.flatnonzero(~np.isnan(grid).all(axis=1))
    if not len(measured):
        raise DataError(
            f"Column {variable.name!r} has no value on any visit that a wave takes. Check that "
            f"waves= and tolerance= are on the clock of {visits.time_name!r}, or leave it out."
        )
    repeated = (np.sum(~np.isnan(grid), axis=0) > 1).any()
    if variable.role != "outcome" and repeated and not (highest[-1] > np.fmin.reduce(grid)).any():
        measured = measured[:1]
        grid[measured[0]], grid[measured[0] + 1 :] = highest[-1], np.nan
    return replace(variable, waves=tuple(measured.tolist())), grid


def with_offset(variable: Variable, values: Float[np.ndarray, "wave person"]) -> Variable:
    """The variable with an `offset`, if its values differ only in digits that float32 would lose."""
    centre, spread = np.nanmean(values), np.nanstd(values)
    if (
        variable.levels
        or abs(centre) <= MOST_SPREADS * spread
        or np.nanmin(values) == np.nanmax(values)
    ):
        return variable
    if variable.kind == "positive":
        raise DataError(
            f"Column {variable.name!r} is declared positive, but varies by only {spread:.3g} around "
            f"{centre:.6g}, so its logarithm hardly varies at all. Declare it continuous."
        )
    return replace(variable, offset=float(centre))


def offset_error(variable: Variable, user: str) -> DataError:
    """The refusal for something that needs the values of a variable with an offset as they stand."""
    return DataError(
        f"{user} needs {variable.name!r} as it stands, in single precision, but its values differ "
        f"only in their last digits. Subtract about {variable.offset:.6g} from the column."
    )


def _too_few(count: int, least: int, others: float, waves: int) -> bool:
    """Whether a wave's count is too low to fit to, given the most that a comparable count is.

    The waves of a long study share their models, so there it may dwindle. A sudden drop is a mistake.
    """
    return count < least and (waves <= FEW_WAVES or not count or others > 5 * count + MIN_PEOPLE)


def truncate(
    variables: Sequence[Variable],
    values: Float[np.ndarray, "variable wave person"],
    attended: Bool[np.ndarray, "wave person"],
    labels: Sequence[str],
) -> tuple[Bool[np.ndarray, "wave person"], np.ndarray]:
    """Which waves of each person precede their first gap, and in words what that gap is."""
    measured = np.zeros_like(attended)
    gap = np.full(attended.shape[1], "", object)
    for wave, label in enumerate(labels):
        before = gap == ""
        gap[before & ~attended[wave]] = f"no visit at {label}"
        for variable, grid in zip(variables, values, strict=True):
            if wave in variable.waves:
                gap[(gap == "") & np.isnan(grid[wave])] = f"{variable.name!r} is empty at {label}"
        measured[wave] = gap == ""
        count, earlier = measured[wave].sum(), measured[wave - 1].sum() if wave else np.inf
        if _too_few(count, MIN_PEOPLE, earlier, len(labels)):
            causes, times = np.unique(gap[before & ~measured[wave]], return_counts=True)
            cause = f" For {times.max()} others, {causes[times.argmax()]}." if len(times) else ""
            raise DataError(
                f"Too few people to fit at {label}: {count} with a complete history, and a wave "
                f"needs {MIN_PEOPLE}.{cause} {_CURE}"
            )
    return measured, gap


def after_follow_up(
    attended: Bool[np.ndarray, "wave person"], observed: Float[np.ndarray, "wave person"]
) -> Bool[np.ndarray, "wave person"]:
    """The wave after each person's last visit, if nothing is known of them beyond it.

    Its values would tell the models nothing. Yet imputing them would tie all the models together, and in
    records nearly every cohort has some people whose rows just stop.
    """
    to_come = np.logical_or.accumulate(attended[::-1])[::-1]
    just_left = ~to_come & np.vstack([np.zeros_like(to_come[0]), to_come[:-1]])
    return just_left & np.vstack([observed[1:] == 0, np.ones_like(to_come[0])])


def require_enough_to_impute(
    variables: Sequence[Variable],
    values: Float[np.ndarray, "variable wave person"],
    attended: Bool[np.ndarray, "wave person"],
    labels: Sequence[str],
) -> None:
    """Refuse a wave, or a column at a wave, whose model would rest on next to nobody."""
    counts = attended.sum(axis=1)
    for wave, label in enumerate(labels):
        beside = counts[wave - 1 : wave + 2].max() if wave else np.inf
        if _too_few(count := counts[wave], MIN_PEOPLE, beside, len(labels)):
            raise DataError(
                f"Too few people to fit at {label}: {count} attended, and a wave needs "
                f"{MIN_PEOPLE}. {_CURE}"
            )
        for variable, grid in zip(variables, values, strict=True):
            count, due = np.sum(~np.isnan(grid[wave])), counts[wave] if wave else np.inf
            lapses = wave - 1 in variable.waves and len(variable.waves) > FEW_WAVES and not count
            if lapses and variable.role == "treatment" and due < MIN_PEOPLE:
                raise DataError(
                    f"Column {variable.name!r} is empty for all {due} people at {label}, so no regime "
                    "could act there. Fill it in, or end the study earlier with waves=[...]."
                )
            if wave in variable.waves and _too_few(count, MIN_VALUES, due, len(labels)):
                raise DataError(
                    f"Too few people to fit at {label}: {variable.name!r} has {count} values, and "
                    f"imputing the rest needs {MIN_VALUES}. If it was not measured then, leave it "
                    f"empty for everyone at that wave. {_CURE}"
                )
