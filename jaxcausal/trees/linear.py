"""The linear terms beside the trees: an intercept, each column, and a bend in each treatment.

Columns are shrunk towards 0 wave by wave. Treatments are not, and each has a curved term too, since
a prior that favours no effect, or a straight one, would pull the estimate that way with confidence.
Nor are the columns that predict a treatment: shrinking a confounder hands its effect to the treatment.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.learners.protocol import Columns, Regression
from jaxcausal.learners.screening import confounders
from jaxcausal.sampling.runtime import product

INTERCEPT_SCALE = 1.0
WAVE_SCALE = 0.03
TREATMENT_SCALE = 0.5
CONFOUNDER_SCALE = 1.0


def bend(values: Float[Array, "..."]) -> Float[Array, "..."]:
    """A smooth V, about 0 on average. With the column itself it makes a hinge or a plateau."""
    return jnp.sqrt(1 + values**2) - 1.35


def linear_terms(
    values: Float[Array, "column row"], bent: Int[Array, " treatment"]
) -> Float[Array, "term row"]:
    """The terms, in the order of their coefficients."""
    ones = jnp.ones((1, values.shape[1]), values.dtype)
    return jnp.concatenate([ones, values, *(bend(values[column])[None] for column in bent)])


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


def term_prior(
    data: Regression,
    columns: Columns,
    wave: Bool[np.ndarray, "wave column"],
    *,
    linear: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each term, whether it is in the model, its wave and its scale; and the bent columns."""
    used = slice(None if linear else 0)
    present, treatment = columns.present[used], columns.treatment[used]
    unshrunk = treatment | confounders(data, columns)[used]
    bent = np.flatnonzero(treatment).astype(np.int32)
    scale = np.select([treatment, unshrunk], [TREATMENT_SCALE, CONFOUNDER_SCALE], WAVE_SCALE)
    return (
        np.concatenate([[True], present, present[bent]]),
        np.pad(wave[:, used] & present & ~unshrunk, ((0, 0), (1, len(bent)))),
        np.concatenate([[INTERCEPT_SCALE], scale, np.full(len(bent), TREATMENT_SCALE)]),
        bent,
    )
