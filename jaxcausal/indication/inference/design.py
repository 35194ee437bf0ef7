"""From a follow-up and three formulas to the model's data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from numpyro import distributions as dist
from scipy.special import ndtri

from jaxcausal.indication.inference.joint import (
    INTERCEPT,
    RATIO_WIDTH,
    TREND,
    IndicationData,
    LinearPrior,
    RhoPrior,
)
from jaxcausal.indication.model.filters import MAX_RHO
from jaxcausal.indication.model.lanes import Packing, pack
from jaxcausal.indication.model.likelihood import Block
from jaxcausal.indication.model.timeline import Timeline, periods_before
from jaxcausal.sampling.coefficients import read_priors
from jaxcausal.sampling.priors import Uncertain
from jaxcausal.survival import BASELINE, HazardPrior, Intervals
from jaxcausal.tables.errors import DataError, refuse
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.followup.rounds import cure_for_empty_rows
from jaxcausal.tables.followup.terms import Terms, read_covariates, require_identified
from jaxcausal.tables.formula import Formula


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
                lambda _: (
                    "the value is empty. Fill it in, say with the person's last known value. The "
                    "hazard's terms are needed after treatment too: hazard= can name others."
                    + cure_for_empty_rows(followup.rounds)
                ),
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


def arrange(
    timeline: Timeline,
    packing: Packing,
    terms: Sequence[Float[np.ndarray, "block term row"]],
    step: float,
    end: float,
    time: float,
) -> Block:
    """The blocks, from the centred terms of the indication, the assignment and the hazard.

    Times are in units of the hazard's typical `time`, and periods of length `step` run to `end`.
    """
    rows = Intervals.of(timeline.start / time, timeline.stop / time, timeline.event, np)
    alive = timeline.stop > timeline.start
    begins = np.maximum(np.arange(periods_before(end, step) + 1) * step / time, 1e-300)
    indication, assignment, hazard = terms
    return Block(
        packing.cells,
        indication,
        assignment,
        hazard,
        Intervals(*(packing.by_row(own * alive) for own in rows)),
        np.tile(np.log(begins), (len(packing.cells.row), 1)),
    )


@dataclass(frozen=True, eq=False)
class IndicationDesign:
    """A follow-up arranged for the model.

    Attributes:
        labels: The parameters' names, for the indication, the assignment and the hazard.
    """

    timeline: Timeline
    step: float
    packing: Packing
    assignment: TermColumns
    labels: tuple[list[str], list[str], list[str]]
    data: IndicationData

    @classmethod
    def of(
        cls,
        timeline: Timeline,
        treated: Hashable,
        formulas: tuple[str, str, str | None],
        step: float,
        end: float,
        priors: Mapping[str, Uncertain],
        trend: bool,
    ) -> Self:
        """The formulas are the indication's, the assignment's, and the hazard's if it is in the model."""
        followup, before, alive = (
            timeline.followup,
            timeline.spans(step) > 0,
            timeline.stop > timeline.start,
        )
        assignment = TermColumns.of(followup, formulas[1], treated, before)
        # Only the assignment's variables are needed again, and a long table's are large.
        indication, hazard = (
            TermColumns.of(followup, text, treated, used)._replace(values=np.zeros((0, 0)))
            for text, used in ((formulas[0], before), (formulas[2] or "1", alive))
        )
        labels = (
            [INTERCEPT, *indication.terms.labels, *TREND * trend],
            [f"assignment[{label}]" for label in (INTERCEPT, *assignment.terms.labels)],
            [f"hazard[{label}]" for label in hazard.terms.labels],
        )
        names = [
            *labels[0],
            "rho",
            *labels[1],
            *[*labels[2], *BASELINE, "kappa", "tau"] * bool(formulas[2]),
        ]
        for name in (name for name in names if names.count(name) > 1):
            raise DataError(
                f"Column {name!r} has the name of one of the model's parameters. Rename it."
            )
        priors = read_priors(priors, names)

        times = timeline.start[alive], timeline.stop[alive], timeline.event[alive]
        baseline = HazardPrior.of(hazard.matrix[:, alive], labels[2], *times, priors)
        # With half of the indicated treated, this is the crude rate of indication.
        rate = min(2 * timeline.treated.sum() / timeline.periods(step).sum(), 0.5)
        indication_prior = LinearPrior.of(
            indication.matrix[:, before],
            labels[0][: 1 + len(indication.matrix)],
            ndtri(rate),
            priors,
        )
        packing = pack(timeline, step)
        terms = [own.packed(packing) for own in (indication, assignment, hazard)]
        blocks = arrange(timeline, packing, terms, step, end, baseline.time)
        data = IndicationData(
            indication_prior,
            RhoPrior.of(priors.get("rho", dist.Uniform(0.0, MAX_RHO))),
            LinearPrior.of(assignment.matrix[:, before], labels[1], 0.0, priors),
            baseline if formulas[2] else None,
            {name: priors.get(name, dist.Normal(0.0, RATIO_WIDTH)) for name in ("kappa", "tau")},
            {name: priors.get(name, dist.Normal(0.0, 1.0)) for name in TREND * trend},
            blocks,
        )
        return cls(timeline, step, packing, assignment, labels, data)
