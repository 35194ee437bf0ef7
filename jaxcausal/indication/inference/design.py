"""From a follow-up and three formulas to the model's data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Bool, Float
from numpyro import distributions as dist
from scipy.special import ndtri

from jaxcausal.indication.inference.joint import (
    INTERCEPT,
    RATIOS,
    SPELL,
    IndicationData,
    LinearPrior,
    RhoPrior,
)
from jaxcausal.indication.inference.trend import flexible_trend
from jaxcausal.indication.model.filters import MAX_RHO
from jaxcausal.indication.model.lanes import Packing, pack
from jaxcausal.indication.model.likelihood import Block, Stops
from jaxcausal.indication.model.parameters import Clock
from jaxcausal.indication.model.timeline import Timeline, periods_before
from jaxcausal.sampling.coefficients import Coefficients, read_priors
from jaxcausal.sampling.priors import Uncertain
from jaxcausal.survival import BASELINE, HazardPrior, SplinePrior, grid_cells
from jaxcausal.tables.errors import DataError, refuse
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.followup.rounds import cure_for_empty_rows
from jaxcausal.tables.followup.terms import Terms, read_covariates, require_identified
from jaxcausal.tables.formula import Formula

RATIO_WIDTH, SPELL_WIDTH, FADING_WIDTH, AFTER_WIDTH = 1.5, 1.0, 0.5, 0.5
FEWEST_DEATH_TIMES = 5


class Settings(Protocol):
    """What a design and a fit read from an `Indication`."""

    @property
    def formulas(self) -> tuple[str, str, str, str]: ...
    @property
    def window(self) -> float: ...
    @property
    def horizon(self) -> float: ...
    @property
    def step(self) -> float: ...
    @property
    def trend(self) -> bool: ...
    @property
    def baseline(self) -> str | None: ...
    @property
    def spell(self) -> bool: ...
    @property
    def outcome(self) -> str: ...
    @property
    def method(self) -> str: ...
    @property
    def priors(self) -> Mapping[str, Uncertain]: ...


class TermColumns(NamedTuple):
    """A formula's terms, its variables' values, and its own values, which are 0 where not `used`."""

    terms: Terms
    values: Float[np.ndarray, "variable row"]
    matrix: Float[np.ndarray, "term row"]
    used: Bool[np.ndarray, " row"]

    @classmethod
    def of(
        cls, followup: FollowUp, text: str, treated: Hashable, used: Bool[np.ndarray, " row"]
    ) -> Self:
        """Read a formula, whose columns must be filled in on the rows that are used."""
        formula = Formula.parse(text, past="")
        variables, values = read_covariates(followup, [formula])
        for variable, own in zip(variables, values, strict=True):
            if variable.name == treated:
                raise DataError(
                    f"Column {treated!r} is the treatment, so it cannot be in a formula."
                )
            refuse(
                used & np.isnan(own),
                variable.name,
                followup.locate,
                partial(_cure_for_empty, followup, variable.name, np.isnan(own)),
            )
        terms = Terms.of(formula, variables).placed(values, used)
        matrix = terms.checked(values, followup.locate, used)
        require_identified(matrix[:, used], terms.labels)
        return cls(terms, values, matrix, used)

    def packed(self, packing: Packing) -> Float[np.ndarray, "block term row"]:
        """The terms in blocks, less their means over the rows that are used."""
        blocks, centre = packing.by_row(self.matrix), self.matrix.sum(axis=1) / self.used.sum()
        used = packing.by_row(self.used)[:, None] > 0
        return np.subtract(blocks, centre[:, None], out=blocks, where=used)


def _cure_for_empty(
    followup: FollowUp, name: Hashable, empty: Bool[np.ndarray, " row"], row: int
) -> str:
    """Never a later value: that would let the future, and the treatment, into the past."""
    if np.any(~empty[:row] & (followup.person[:row] == followup.person[row])):
        cure = (
            "Carry each person's last known value forward, which is what their doctor saw: with the rows "
            f"in order of time, table[{name!r}] = table.groupby({followup.ids.name!r})[{name!r}].ffill(). "
            "The hazard's terms are needed after treatment too: hazard= can name others."
        )
    else:
        cure = (
            "The person has no earlier value. Write a typical one, and add to the formula a 0/1 column "
            'for "not yet measured". Do not copy a later value back, since treatment may have changed it.'
        )
    return f"the value is empty. {cure}{cure_for_empty_rows(followup.rounds)}"


def make_clock(
    model: Settings,
    time: float,
    trend: Float[np.ndarray, "column period"],
    spline: SplinePrior | None,
) -> Clock:
    """The model's periods, in units of the hazard's typical `time`."""
    log_times = np.log(np.maximum(np.arange(trend.shape[1]) * model.step / time, 1e-300))
    step, horizon = np.float64(model.step), np.float64(model.horizon)
    return Clock(log_times, _cells(spline, log_times), trend, step, horizon, spline)


def _cells(spline: SplinePrior | None, log_times: np.ndarray) -> np.ndarray:
    if spline is None:
        return np.zeros(len(log_times), np.int32)
    return grid_cells(spline.log_times, log_times, np)


def arrange(
    timeline: Timeline,
    packing: Packing,
    terms: Sequence[Float[np.ndarray, "block term row"]],
    clock: Clock,
    time: float,
) -> Block:
    """The blocks, from the centred terms of the four formulas, with times in units of `time`."""
    log_time = np.log(timeline.stop / time)
    period = np.maximum(periods_before(timeline.stop, clock.step) - 1, 0).astype(np.int32)
    cell = _cells(clock.spline, log_time)
    stops = Stops(*map(packing.by_row, (log_time, cell, period, timeline.followup.first)))
    indication, assignment, hazard, after = terms
    return Block(packing.cells, indication, assignment, hazard, after, stops)


class Labels(NamedTuple):
    """The names of the coefficients. The indication's end with its trend's."""

    indication: list[str]
    assignment: list[str]
    hazard: list[str]
    after: list[str]


def _checked_priors(model: Settings, labels: Labels) -> dict[str, Uncertain]:
    """The user's priors, which must be of parameters that the model has."""
    names = [*labels.indication, "rho", *labels.assignment]
    if model.outcome == "joint":
        names += [*labels.hazard, *labels.after, *BASELINE, *RATIOS, *SPELL * model.spell]
    for name in (name for name in names if names.count(name) > 1):
        raise DataError(
            f"Column {name!r} has the name of one of the model's parameters. Rename it."
        )
    priors = read_priors(model.priors, names)
    time = priors.get("fading_time", 1.0)
    if time.support(-1e-9) if isinstance(time, dist.Distribution) else time <= 0:
        raise ValueError("The fading_time is positive, so its prior must be too.")
    return priors


def _ratio_priors(model: Settings, priors: Mapping[str, Uncertain]) -> dict[str, Uncertain]:
    defaults = dict.fromkeys(RATIOS, dist.Normal(0.0, RATIO_WIDTH))
    if model.spell:
        defaults["spell"] = dist.Normal(0.0, SPELL_WIDTH)
        defaults["fading_time"] = dist.LogNormal(float(np.log(model.horizon / 4)), FADING_WIDTH)
    return {name: priors.get(name, default) for name, default in defaults.items()}


def _trend_prior(widths: Mapping[str, float], priors: Mapping[str, Uncertain]) -> Coefficients:
    chosen = {k: priors[name] for k, name in enumerate(widths) if name in priors}
    matrix = np.delete(np.diag(list(widths.values())), list(chosen), axis=1)
    return Coefficients(np.zeros(len(widths)), np.ones(len(widths)), matrix, chosen)


def _spline_prior(model: Settings, deaths: Float[np.ndarray, " death"]) -> SplinePrior | None:
    """By default there is a spline, if the deaths are at enough different times to place one."""
    enough = len(np.unique(deaths)) >= FEWEST_DEATH_TIMES
    if model.baseline == "spline" and not enough:
        raise DataError(
            f"A spline baseline needs deaths at {FEWEST_DEATH_TIMES} different times, and there are "
            f"{len(np.unique(deaths))}. Leave baseline= out."
        )
    flexible = model.outcome == "joint" and model.baseline != "weibull" and enough
    return SplinePrior.of(deaths) if flexible else None


@dataclass(frozen=True, eq=False)
class IndicationDesign:
    """A follow-up arranged for the model."""

    timeline: Timeline
    step: float
    packing: Packing
    assignment: TermColumns
    labels: Labels
    data: IndicationData

    @classmethod
    def of(cls, model: Settings, timeline: Timeline, treated: Hashable) -> Self:
        """Read the formulas, and make the priors."""
        followup, step, formulas = timeline.followup, model.step, model.formulas
        before, alive = timeline.spans(step) > 0, timeline.stop > timeline.start
        assignment = TermColumns.of(followup, formulas[1], treated, before)
        # Only the assignment's variables are needed again, and a long table's are large.
        indication, hazard, after = (
            TermColumns.of(followup, text, treated, used)._replace(values=np.zeros((0, 0)))
            for text, used in ((formulas[0], before), (formulas[2], alive), (formulas[3], alive))
        )
        count, periods = periods_before(model.window + model.horizon, step), timeline.periods(step)
        widths, trend = dict[str, float](), np.zeros((0, count + 1))
        if model.trend:
            widths, trend = flexible_trend(int(count), periods[timeline.treated] - 1)
        labels = Labels(
            [INTERCEPT, *indication.terms.labels, *widths],
            [f"assignment[{label}]" for label in (INTERCEPT, *assignment.terms.labels)],
            [f"hazard[{label}]" for label in hazard.terms.labels],
            [f"after[{label}]" for label in after.terms.labels],
        )
        priors = _checked_priors(model, labels)

        times = timeline.start[alive], timeline.stop[alive], timeline.event[alive]
        baseline = HazardPrior.of(hazard.matrix[:, alive], labels.hazard, *times, priors)
        spline = _spline_prior(model, timeline.stop[timeline.event] / baseline.time)
        clock, packing = make_clock(model, baseline.time, trend, spline), pack(timeline, step)
        # With half of the indicated treated, this is the crude rate of indication.
        level = ndtri(min(2 * timeline.treated.sum() / periods.sum(), 0.5))
        own_labels = labels.indication[: 1 + len(indication.matrix)]
        data = IndicationData(
            indication=LinearPrior.of(indication.matrix[:, before], own_labels, level, priors),
            trend=_trend_prior(widths, priors),
            rho=RhoPrior.of(priors.get("rho", dist.Uniform(0.0, MAX_RHO))),
            assignment=LinearPrior.of(assignment.matrix[:, before], labels.assignment, 0.0, priors),
            hazard=baseline if model.outcome == "joint" else None,
            after=Coefficients.of(after.matrix[:, alive], AFTER_WIDTH, labels.after, priors),
            ratios=_ratio_priors(model, priors),
            clock=clock,
            blocks=None,
        )
        terms = [own.packed(packing) for own in (indication, assignment, hazard, after)]
        data = data._replace(blocks=arrange(timeline, packing, terms, clock, baseline.time))
        return cls(timeline, step, packing, assignment, labels, data)
