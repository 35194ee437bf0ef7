"""A Gaussian regression that stands in for a probit on many fixed rows, and the step that corrects it.

Latent responses carry far more information than rare events do: 25 times as much at a rate of 0.5%. They
hold the trees where they are. So each row's log-likelihood is replaced by a parabola, with the slope and
the curvature that it has on average over warm-up. The trees move reversibly under that surrogate, and the
move is accepted with the ratio of likelihood / surrogate, which keeps the posterior exactly.

With few events the parabolas are poor, and moves must be shorter. For that each row also gets a normal
variate around its present score, as one more observation. Its precision is the *damping*.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.learners.binary import expand, likelihood_slope, log_likelihood
from jaxcausal.learners.protocol import AnyArray, Regression

_FLATTEST = 1e-10
_FIRST_DAMPING, _DAMPING_RANGE = 0.1, (0.01, 1000.0)
_ACCEPTANCE, _LEARNING_RATE, _FORGETTING = 0.6, 0.3, 3


class Working(NamedTuple):
    """Each row's precision in a Gaussian regression, and its residual times the root of that."""

    precision: Float[Array, " row"]
    residual: Float[Array, " row"]


class Parabolas(NamedTuple):
    """A score for each row, and the slope and the curvature of its parabola there, for a weight of 1."""

    score: Float[AnyArray, " row"]
    slope: Float[AnyArray, " row"]
    curvature: Float[AnyArray, " row"]

    @classmethod
    def at(cls, score: Float[Array, " row"], y: Float[Array, " row"]) -> Self:
        """Those that touch the log-likelihood at these scores."""
        slope = likelihood_slope("probit", score, y, jnp.ones_like(score))
        return cls(score, slope, jnp.clip(slope * (slope + score), _FLATTEST, 1))

    def slope_at(self, score: Float[Array, " row"]) -> Float[Array, " row"]:
        """Their slopes at other scores."""
        return self.slope - self.curvature * (score - self.score)


class Approximation(NamedTuple):
    """The surrogate, which warm-up tunes and then leaves as it is.

    Attributes:
        damping: The usual precision of the extra observations, relative to the mean curvature.
        tuned: For how many sweeps it has been tuned.
        sweeps_left: For how many more it will be, once the chain is settled.
    """

    parabolas: Parabolas
    damping: Float[AnyArray, ""]
    tuned: Int[AnyArray, ""]
    sweeps_left: Int[AnyArray, ""]

    @classmethod
    def around(cls, score: Float[np.ndarray, " row"], data: Regression) -> Self:
        """The first one, in NumPy. A row that does not count may hold anything."""
        score = np.where(np.asarray(data.weight) > 0, score, 0).astype(float)
        _, slope, curvature = expand("probit", score, np.asarray(data.y))
        parabolas = Parabolas(score, slope, np.clip(curvature, _FLATTEST, 1))
        return cls(parabolas, _FIRST_DAMPING, np.int32(0), np.int32(0))

    def working(
        self, score: Float[Array, " row"], weight: Array, uniform: Array, normal: Array
    ) -> Working:
        """The regression at the present `score`. Some are damped far more, so no chain sticks for long."""
        curvature = weight * self.parabolas.curvature
        damping = self.damping * jnp.clip(uniform / (1 - uniform), 0.01, 100)
        extra = weight * (damping * curvature.sum() / jnp.maximum(weight.sum(), 1))
        pull = weight * self.parabolas.slope_at(score) + jnp.sqrt(extra) * normal
        precision = curvature + extra
        return Working(precision, pull * jax.lax.rsqrt(jnp.where(precision > 0, precision, 1)))

    def acceptance(
        self, before: Array, after: Array, data: Regression, settled: Bool[Array, ""]
    ) -> Float[Array, ""]:
        """The probability of accepting a move between these scores."""
        old, new = (log_likelihood("probit", s, data.y, data.weight) for s in (before, after))
        promised = data.weight * (after - before) * self.parabolas.slope_at((before + after) / 2)
        gain, promised = jnp.sum(new - old), jnp.sum(promised)
        exact = jnp.nan_to_num(jnp.exp(jnp.minimum(gain - promised, 0)))
        # Early in warm-up, a long step that gains most of what it promised is worth taking.
        return jnp.where(~settled & (gain > jnp.abs(promised) / 2), 1, exact)

    def tune(
        self, score: Float[Array, " row"], y: Array, acceptance: Array, settled: Bool[Array, ""]
    ) -> "Approximation":
        """That for the next sweep, given this one's scores and its probability of acceptance.

        A chain is `settled` halfway through warm-up, so tuning goes on for as many sweeps again.
        """
        tuning = ~settled | (self.sweeps_left > 0)
        share = (_FORGETTING / (_FORGETTING + self.tuned)).astype(score.dtype)
        damping = self.damping * jnp.exp(_LEARNING_RATE * (_ACCEPTANCE - acceptance))
        after = Approximation(
            jax.tree.map(
                lambda old, new: old + share * (new - old), self.parabolas, Parabolas.at(score, y)
            ),
            jnp.clip(damping, *_DAMPING_RANGE),
            self.tuned + 1,
            jnp.where(settled, self.sweeps_left - 1, self.sweeps_left + 1),
        )
        return jax.tree.map(lambda new, old: jnp.where(tuning, new, old), after, self)
