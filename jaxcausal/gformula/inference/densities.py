"""Numbers that a user's own learner must give again, when its fit is loaded or is asked a question.

Fitted means alone would miss a change in the spread or the tails. A fingerprint of the code would not
outlast a new version of JAX, nor see what compiled code reads as it runs.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxcausal.gformula.inference.pointwise import Evaluated, evaluate
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.learners.pinned import changed_error

_ROUNDING = 1e-5


def density_norms(evaluated: Evaluated) -> Float[np.ndarray, "2 chain draw"]:
    """The sum of the absolute log-densities of the responses, and the root of their sum of squares."""
    densities = np.asarray(evaluated.log_density, float)
    return np.stack([np.linalg.norm(densities, order, axis=-1) for order in (1, 2)])


def with_densities(posterior: CohortPosterior) -> CohortPosterior:
    """The posterior, with those norms under each chain's first draw for each of the user's models."""
    densities = {
        position: density_norms(evaluate(posterior, position, slice(1)))
        for position, model in enumerate(posterior.models)
        if model.runs_users_code
    }
    return replace(posterior, densities=densities)


def require_unchanged(posterior: CohortPosterior) -> None:
    """Refuse a posterior whose compiled code now gives other densities.

    That can happen if the user's code has a callback, or reads a NumPy array that was changed in place.
    """
    for position, before in (posterior.densities or {}).items():
        now = density_norms(evaluate(posterior, position, slice(1)))
        if not np.allclose(now, before, _ROUNDING, equal_nan=True):
            raise changed_error(posterior.labels[position])
