"""Markov models of covariates: each one's distribution on a row, given the row before."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float
from numpyro import distributions as dist
from scipy.special import expit

from jaxcausal.learners.families import Gaussian, Logit
from jaxcausal.sampling.coefficients import Coefficients, Start
from jaxcausal.tables.followup.terms import Terms

WIDTH = 2.5
LEAST_NOISE = 1e-3


class Transition(NamedTuple):
    """One Markov model's parameters, on the standardised response and the centred terms."""

    intercept: Any
    slopes: Any
    noise: Any


class Scaling(NamedTuple):
    """What standardises one Markov model: its slopes' prior, and its response's mean and spread."""

    slopes: Coefficients
    centre: Any
    scale: Any


@dataclass(frozen=True)
class Markov:
    """A normal or logistic model of the numbered variable. It is hashable.

    Attributes:
        floor: If there is one, the normal model is of the logarithm of the variable's excess over it.
    """

    index: int
    terms: Terms
    floor: float | None

    @property
    def name(self) -> str:
        """The variable's name."""
        return str(self.terms.variables[self.index].name)

    @property
    def binary(self) -> bool:
        """Whether the model is logistic."""
        return bool(self.terms.variables[self.index].levels)

    def scaling(self, terms: Float[np.ndarray, "term row"], values: np.ndarray) -> Scaling:
        """The scaling for these terms, and these observed values."""
        slopes = Coefficients.of(terms, WIDTH)
        if self.binary:
            return Scaling(slopes, 0.0, 1.0)
        working = values if self.floor is None else np.log(values - self.floor)
        return Scaling(slopes, working.mean(), working.std() or 1.0)

    def start(self, scaling: Scaling) -> Start:
        """Where the parameters start."""
        start = scaling.slopes.start(f"{self.index}.slopes")
        names = ["intercept"] if self.binary else ["intercept", "noise"]
        return start | {f"{self.index}.{name}": (np.zeros(()), 1.0) for name in names}

    def sample(self, scaling: Scaling) -> Transition:
        """The parameters, inside a NumPyro model."""
        intercept = numpyro.sample(f"{self.index}.intercept", dist.Normal(0, WIDTH))
        noise = (
            1.0 if self.binary else numpyro.sample(f"{self.index}.noise", dist.LogNormal(-1, 1.5))
        )
        slopes = scaling.slopes.sample(f"{self.index}.slopes")
        return Transition(intercept, slopes, jnp.sqrt(noise**2 + LEAST_NOISE**2))

    def design(self, scaling: Scaling, values: Any, previous: Any) -> tuple[Array, Array]:
        """The centred terms, and the standardised response."""
        own = values[self.index] if self.floor is None else jnp.log(values[self.index] - self.floor)
        centred = scaling.slopes.centred(self.terms(values, previous))
        return centred, (own - scaling.centre) / scaling.scale

    def conditional(self, draw: Transition, centred: Float[Array, "term row"]) -> Gaussian | Logit:
        """The standardised response's distribution."""
        score = draw.intercept + draw.slopes @ centred
        return Logit(score) if self.binary else Gaussian(score, draw.noise)

    def advance(
        self, draw: Transition, scaling: Scaling, values: Array, previous: Array, uniform: Array
    ) -> Float[Array, " row"]:
        """The variable's value at a quantile of its distribution."""
        conditional = self.conditional(draw, self.design(scaling, values, previous)[0])
        working = scaling.centre + scaling.scale * conditional.sample(uniform)
        return working if self.floor is None else self.floor + jnp.exp(working)

    def report(self, draws: Transition, scaling: Scaling) -> dict[str, np.ndarray]:
        """Draws of the parameters in the user's units, by name."""
        intercept = draws.intercept - draws.slopes @ scaling.slopes.centre
        slopes = np.moveaxis(scaling.scale * draws.slopes, -1, 0)
        named = {"Intercept": scaling.centre + scaling.scale * intercept}
        used = scaling.slopes.matrix.any(axis=1)
        named |= {
            label: own for label, own, ok in zip(self.terms.labels, slopes, used, strict=True) if ok
        }
        return named if self.binary else named | {"noise": scaling.scale * draws.noise}

    def estimate(self, scaling: Scaling, centred: np.ndarray, response: np.ndarray) -> Transition:
        """A point estimate from complete rows, under the same priors."""
        x = np.vstack([np.full(len(response), WIDTH), scaling.slopes.matrix.T @ centred])
        point, noise = np.zeros(len(x)), 1.0
        for _ in range(12):
            mean = np.asarray(point @ x)
            if self.binary:
                mean = expit(mean)
            weight = mean * (1 - mean) if self.binary else noise**-2
            slope = x @ (response - mean) / noise**2 - point
            point += np.linalg.solve((x * weight) @ x.T + np.eye(len(x)), slope)
            if not self.binary:
                noise = np.hypot(np.std(response - point @ x), LEAST_NOISE)
        return Transition(WIDTH * point[0], scaling.slopes.matrix @ point[1:], noise)
