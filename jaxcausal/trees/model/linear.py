"""The linear terms beside the trees: an intercept, each column, and a bend in each treatment.

Columns are shrunk towards 0 wave by wave. Treatments are not, and each has a curved term too, since
a prior that favours no effect, or a straight one, would pull the estimate that way with confidence.
Nor are the columns that predict a treatment: shrinking a confounder hands its effect to the treatment.
Two or more waves back, each of these variables has one free slope, on its mean there, and its columns are
shrunk as a group: otherwise a long study's late waves overfit, and simulated deaths are too many.
A binary model in a long study is shrunk towards the other waves' slopes instead, and its intercept is
all but free: with few deaths, slopes shrunk to 0 keep the sick alive and inflate later deaths.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from jaxcausal.learners.long_study import Shrinkage
from jaxcausal.learners.protocol import AnyArray, Columns, Family, Regression
from jaxcausal.learners.screening import confounders
from jaxcausal.runtime.compilation import product

INTERCEPT_SCALE = 1.0
BORROWING_INTERCEPT_SCALE = 5.0
WAVE_SCALE = 0.03
TREATMENT_SCALE = 0.5
CONFOUNDER_SCALE = 1.0
OLD_SCALE = 0.2


def bend(values: Float[Array, "..."]) -> Float[Array, "..."]:
    """A smooth V, about 0 on average. With the column itself it makes a hinge or a plateau."""
    return jnp.sqrt(1 + values**2) - 1.35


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
        shrunk: Which of them are shrunk with each wave, and last with the old treatments.
        group_scale: The scale of each such group's half-Cauchy prior.
        bent: The columns that have a second, curved term.
        means: The weights of the last terms, which are means of old columns.
        centre: The prior mean of each coefficient. The sampler holds the departure from it.
    """

    used: Bool[AnyArray, " term"]
    shrunk: Bool[AnyArray, "group term"]
    group_scale: Float[AnyArray, " group"]
    bent: Int[AnyArray, " treatment"]
    means: Float[AnyArray, "series column"]
    centre: Float[AnyArray, " term"]

    def build(self, values: Float[Array, "column row"]) -> Float[Array, "term row"]:
        """The terms, in the order of their coefficients."""
        ones = jnp.ones((1, values.shape[1]), values.dtype)
        bends = (bend(values[column])[None] for column in self.bent)
        return jnp.concatenate([ones, values, *bends, product(self.means, values)])

    def fold(self, coefficient: Float[Array, " term"]) -> Float[Array, " fewer"]:
        """The coefficients for `linear_value`: those of the means go to their columns."""
        rest, shared = jnp.split(self.centre + coefficient, [len(coefficient) - len(self.means)])
        return rest.at[1 : 1 + self.means.shape[1]].add(product(shared, self.means))


def _probit_intercept(data: Regression, slopes: Float[np.ndarray, " column"]) -> float:
    """The intercept that, with these slopes, gives the rate of events."""
    rate = (np.dot(data.weight, data.y) + 0.5) / (np.sum(data.weight) + 1)
    if not slopes.any():
        return ndtri(rate)
    score = slopes @ data.x.values
    reach = np.abs(score).max() + 10
    return brentq(lambda a: np.dot(data.weight, ndtr(a + score) - rate), -reach, reach)


def term_prior(
    data: Regression,
    columns: Columns,
    wave: Bool[np.ndarray, "wave column"],
    shrinkage: Shrinkage,
    *,
    family: Family,
    linear: bool,
) -> tuple[TermPrior, Float[np.ndarray, " term"]]:
    """The prior, and each term's first scale, which stays as it is unless the term is shrunk."""
    first = columns.variable == np.arange(len(columns.variable))
    bent = np.flatnonzero(columns.treatment & first & linear).astype(np.int32)
    column = np.append(np.arange(len(columns.present) * linear), bent)
    present, treatment = columns.present[column], columns.treatment[column]
    protected = columns.treatment | confounders(data, columns)
    means = shrinkage.old_means[:, : len(protected) * linear][: None if linear else 0]
    members = means > 0
    pooled = (members & protected[: means.shape[1]]).any(axis=1) & (members.sum(axis=1) > 1)
    old, protected = members[pooled].any(axis=0)[column], protected[column]
    shrunk = np.vstack([wave[:, column] & ~protected, protected & old]) & present
    group_scale = np.append(
        np.full(len(wave), WAVE_SCALE), OLD_SCALE / np.sqrt(max(shrunk[-1].sum(), 1))
    )
    fixed = np.where(treatment, TREATMENT_SCALE, CONFOUNDER_SCALE)
    scale = np.where(shrunk.any(axis=0), group_scale @ shrunk, fixed)
    used, shrunk = np.r_[True, present, pooled], np.pad(shrunk, ((0, 0), (1, len(means))))
    slopes, intercept_scale = np.zeros(len(columns.present)), INTERCEPT_SCALE
    if linear and shrinkage.borrowed is not None:
        slopes, intercept_scale = shrinkage.borrowed, BORROWING_INTERCEPT_SCALE
    scale = np.r_[intercept_scale, scale, np.full(len(means), TREATMENT_SCALE)]
    intercept = _probit_intercept(data, slopes) if family == "probit" else 0.0
    centre = np.r_[intercept, slopes[: len(slopes) * linear]]
    centre = np.pad(centre, (0, len(used) - len(centre)))
    return TermPrior(used, shrunk, group_scale, bent, means, centre), scale
