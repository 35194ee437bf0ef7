"""The linear terms beside the trees: an intercept, each column, and a bend in each treatment.

Columns are shrunk towards 0 wave by wave. Treatments are not, and each has a curved term too, since
a prior that favours no effect, or a straight one, would pull the estimate that way with confidence.
Nor are the columns that predict a treatment: shrinking a confounder hands its effect to the treatment.
Columns that are only details of others are always shrunk.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import ndtri

from jaxcausal.learners.protocol import AnyArray, Columns, Family, Regression
from jaxcausal.learners.screening import confounders, count_outcomes, probit_pull, rarer_rows
from jaxcausal.runtime.compilation import product

WIDEST = 250
"""The cap on every coefficient's prior standard deviation, in standard errors of a mean."""

INTERCEPT_SCALE = 1.0
WAVE_SCALE = 0.03
TREATMENT_SCALE = 0.5
CONFOUNDER_SCALE = 1.0
_FURTHEST_PULL, _BEND = 3, 1.35


def bend(values: Float[Array, "..."]) -> Float[Array, "..."]:
    """A smooth V, about 0 on average. With the column itself it makes a hinge or a plateau."""
    return jnp.sqrt(1 + values**2) - _BEND


def linear_value(
    coefficient: Float[Array, " term"],
    values: Float[Array, "column row"],
    bent: Int[Array, " treatment"],
) -> Float[Array, " row"]:
    """The sum of the terms, without building them."""
    straight, curved = jnp.split(coefficient[1:], [len(values)])
    total = coefficient[0] + product(straight, values)
    for weight, column in zip(curved, bent, strict=True):
        total += weight * bend(values[column])
    return total


class TermPrior(NamedTuple):
    """The prior of the linear terms, of which the first is the intercept.

    Attributes:
        used: Which terms are in the model.
        shrunk: Which of them are shrunk with each wave.
        bent: The columns that have a second, curved term.
        centre: The prior mean of each coefficient. The sampler holds the departure from it.
    """

    used: Bool[AnyArray, " term"]
    shrunk: Bool[AnyArray, "wave term"]
    bent: Int[AnyArray, " treatment"]
    centre: Float[AnyArray, " term"]

    def build(self, values: Float[Array, "column row"]) -> Float[Array, "term row"]:
        """The terms, in the order of their coefficients."""
        ones = jnp.ones((1, values.shape[1]), values.dtype)
        bends = (bend(values[column])[None] for column in self.bent)
        return jnp.concatenate([ones, values, *bends])


def _probit_of_rate(data: Regression) -> float:
    zeros, ones = count_outcomes(data)
    return ndtri((ones + 0.5) / (zeros + ones + 1))


def first_coefficients(
    terms: TermPrior, data: Regression, family: Family
) -> Float[np.ndarray, " term"]:
    """Where a chain's departures from the prior's centre start: at no slopes, and the response's mean."""
    start = -np.array(terms.centre)
    start[0] += _probit_of_rate(data) if family == "probit" else 0
    return start


def term_prior(
    data: Regression,
    columns: Columns,
    wave: Bool[np.ndarray, "wave column"],
    *,
    family: Family,
    linear: bool,
) -> tuple[TermPrior, Float[np.ndarray, " term"]]:
    """The prior, and each term's first scale, which stays as it is unless the term is shrunk."""
    first = columns.variable == np.arange(len(columns.variable))
    bent = np.flatnonzero(columns.treatment & columns.main & first & linear).astype(np.int32)
    column = np.append(np.arange(len(columns.present) * linear), bent)
    present, treatment = columns.present[column], columns.treatment[column]
    protected = ((columns.treatment & columns.main) | confounders(data, columns))[column]
    shrunk = wave[:, column] & ~protected & present
    fixed = np.where(treatment, TREATMENT_SCALE, CONFOUNDER_SCALE)
    scale = np.r_[INTERCEPT_SCALE, np.where(shrunk.any(axis=0), WAVE_SCALE, fixed)]
    centre = np.zeros(len(scale))
    if family == "probit":
        free = np.zeros(len(columns.present))
        free[column] = fixed * protected * present
        x, share = rarer_rows(data)
        at_events = np.r_[1, (x @ share)[: len(x) * linear], (np.hypot(1, x[bent]) - _BEND) @ share]
        widest = WIDEST / np.sqrt(max(sum(count_outcomes(data)), 1))
        sd = np.minimum(scale, widest) * np.r_[True, protected & present]
        # The pull is in prior standard deviations. Were it longer, the linear terms would follow it,
        # and the trees would grow large leaves to undo it.
        pull = probit_pull(data, free) * sd * at_events
        centre = sd * pull / max(np.linalg.norm(pull) / _FURTHEST_PULL, 1)
        centre[0] += _probit_of_rate(data)
    return TermPrior(np.r_[True, present], np.pad(shrunk, ((0, 0), (1, 0))), bent, centre), scale
