"""The Weibull hazard as a g-computation's model of death, fitted to the exact times."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcausal.learners.families import Bernoulli
from jaxcausal.learners.nuts_model import NUTSModel
from jaxcausal.learners.protocol import Columns, Predictors, Regression
from jaxcausal.sampling.coefficients import Start
from jaxcausal.survival.model.hazard import HazardPrior
from jaxcausal.survival.model.likelihood import Intervals


@dataclass(frozen=True)
class Surviving(Bernoulli):
    """Whether someone alive at `start` is alive at `end`, under the hazard a t^(a - 1) e^η."""

    shape: Float[Array, ""]
    eta: Float[Array, " row"]
    start: Float[Array, " row"]
    end: Float[Array, " row"]

    @property
    def mean(self) -> Float[Array, " row"]:
        """The probability of surviving."""
        rows = Intervals.of(self.start, self.end, 0)
        return jnp.exp(-rows.cumulative_hazard(self.shape, self.eta))

    def log_density(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """The log-probability of surviving, or of dying at any time."""
        return jnp.log(jnp.where(y > 0, self.mean, 1 - self.mean))

    def timed_log_density(self, y: Array, lived: Float[Array, " row"]) -> Float[Array, " row"]:
        """That of dying, or of being alive, once the share `lived` of the interval has passed.

        A survivor's is divided by that share, since their weight holds it already. Where the share
        is 0, the death was at an unknown time in the interval.
        """
        share = jnp.where(lived > 0, lived, 1)
        rows = Intervals.of(self.start, self.start + share * (self.end - self.start), 1 - y)
        timed = rows.log_likelihood(self.shape, self.eta) / jnp.where(y > 0, share, 1)
        hazard = jnp.where(lived > 0, 1, rows.cumulative_hazard(self.shape, self.eta))
        return jnp.where((y > 0) | (lived > 0), timed, jnp.log(-jnp.expm1(-hazard)))


@dataclass(frozen=True)
class WeibullKernel(NUTSModel):
    """NUTS on a hazard with its default priors."""

    def prepare(self, data: Regression, columns: Columns) -> tuple[HazardPrior, Start]:
        """The priors for the rows that count."""
        assert data.x.interval is not None
        used = data.weight > 0
        (start, end), terms = data.x.interval[:, used], data.x.values[:, used].astype(float)
        lived = np.asarray(data.lived)[used]
        stop = start + np.where(lived > 0, lived, 0.5) * (end - start)
        prior = HazardPrior.of(terms, (), start, stop, data.y[used] == 0, {})
        return prior, prior.start()

    def program(self, constants: HazardPrior, x: Predictors) -> Surviving:
        """The hazard's parameters, and the survival that they give."""
        hazard = constants.sample()
        eta = hazard.eta(constants.slopes.centred(x.values))
        return Surviving(hazard.shape, eta, *(x.interval / constants.time))
