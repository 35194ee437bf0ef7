"""Two causes that compete within an interval, when either is modelled by its own hazard or is removed.

A binary model of the competing cause gives 1 - F_c, the probability of not failing from it first, and
a binary model of the event gives 1 - F_e / (1 - F_c). A hazard model gives exp(-H) instead, where H is
the cause's cumulative hazard over the interval. If the two hazards keep their proportion within it,

    F_k = (1 - exp(-H_c - H_e)) H_k / (H_c + H_e).

With the competing cause removed, H_c is 0 and H_e is as it was, so F_e = 1 - exp(-H_e).
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

_ROUNDS = 12
_LEAST, _MOST = 1e-7, 1 - 1e-6


def _incidences(hazard: Float[Array, "2 person"]) -> Float[Array, "2 person"]:
    total = hazard.sum(axis=0)
    return -jnp.expm1(-total) * hazard / total


def compete(
    passing: Float[Array, "2 person"], hazards: tuple[bool, bool], *, direct: bool = False
) -> Float[Array, "2 person"]:
    """The incidences F_c and F_e.

    Args:
        passing: What the models of the competing cause and of the event give.
        hazards: Whether each is a hazard model. A binary model's hazard is solved for.
        direct: Whether the competing cause is removed.
    """
    given = -jnp.log(jnp.clip(passing, _LEAST, 1 - _LEAST))
    hazard = given
    for _ in range(0 if all(hazards) else _ROUNDS):
        competing, event = jnp.minimum(_incidences(hazard), _MOST)
        implied = -jnp.log1p(-jnp.stack([competing, jnp.minimum(event / (1 - competing), _MOST)]))
        hazard = jnp.where(jnp.array(hazards)[:, None], given, hazard * given / implied)
    return _incidences(hazard.at[0].set(0) if direct else hazard)
