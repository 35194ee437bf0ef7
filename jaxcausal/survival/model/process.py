"""Models of covariates: each one's distribution on a row given the row before, or on a first row.

A Markov model's regression m describes rows that are the typical time apart. For a row that is r times
as far from the one before, a continuous covariate is

    Normal(last + r^d (m - last), (r^g noise)²),

which is a random walk with drift if d = 1 and g = 1/2, and takes no notice of time if both are 0. For a
covariate with levels, the odds of leaving the last level are multiplied by r^b. The powers are estimated.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float
from numpyro import distributions as dist
from scipy.optimize import minimize
from scipy.special import expit

from jaxcausal.learners.families import Gaussian, Logit
from jaxcausal.sampling.coefficients import Coefficients, Start
from jaxcausal.tables.followup.terms import Terms
from jaxcausal.tables.formula import level_name
from jaxcausal.tables.splines import Basis

WIDTH = 2.5
LEAST_NOISE = 1e-3
POWER_MEAN, POWER_WIDTH = 0.5, 0.5


class Transition(NamedTuple):
    """One model's parameters, on the standardised response and the centred terms.

    With three or more levels, the intercept and the slopes have an axis for all levels but the first.

    Attributes:
        powers: Those of the time between rows, if it is uneven: (d, g), or (b,).
    """

    intercept: Any
    slopes: Any
    noise: Any
    powers: Any = None


class Scaling(NamedTuple):
    """What a model takes from the data: its slopes' prior, its response's mean and spread, its knots."""

    slopes: Coefficients
    centre: Any
    scale: Any
    bases: tuple[Basis, ...] = ()


class CovariateDesign(NamedTuple):
    """Some rows of a covariate's model.

    Attributes:
        response: The standardised covariate.
        last, log_gap: If the model is timed, the response on the row before, and log r.
    """

    centred: Float[Any, "term row"]
    response: Float[Any, " row"]
    last: Any = None
    log_gap: Any = None


class Softmax(NamedTuple):
    """The position of a level, whose probability is proportional to the exponential of its score."""

    scores: Float[Array, "level row"]

    def log_density(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """The log-probability of each row's level."""
        chosen = y == jnp.arange(len(self.scores))[:, None]
        return jnp.sum(jnp.where(chosen, jax.nn.log_softmax(self.scores, axis=0), 0), axis=0)

    def sample(self, uniform: Float[Array, " row"]) -> Float[Array, " row"]:
        """Each row's level at a quantile."""
        below = jnp.cumsum(jax.nn.softmax(self.scores, axis=0)[:-1], axis=0)
        return jnp.sum(below < uniform, axis=0).astype(self.scores.dtype)


@dataclass(frozen=True)
class CovariateModel:
    """A normal, logistic or multinomial logistic model of the numbered variable. It is hashable.

    Attributes:
        floor: If there is one, the normal model is of the logarithm of the variable's excess over it.
        entry: Whether it is the model of people's first rows, and not the Markov model of later ones.
        timed: Whether it depends on the time since the row before.
    """

    index: int
    terms: Terms
    floor: float | None
    entry: bool = False
    timed: bool = False

    @property
    def name(self) -> str:
        """The variable's name."""
        return str(self.terms.variables[self.index].name)

    @property
    def title(self) -> str:
        """The model's name."""
        return self.name + " at entry" * self.entry

    @property
    def levels(self) -> tuple[Any, ...]:
        """The variable's levels; none if it is continuous."""
        return self.terms.variables[self.index].levels

    @property
    def power_names(self) -> tuple[str, ...]:
        """What the powers of the time between rows are called."""
        names = ("power of time in the change", "power of time in the noise")
        return names[: 1 if self.levels else 2] * self.timed

    def scaling(
        self, terms: Float[np.ndarray, "term row"], values: np.ndarray, bases: tuple[Basis, ...]
    ) -> Scaling:
        """The scaling for these terms, and these observed values."""
        slopes = Coefficients.of(terms, WIDTH)
        if self.levels:
            return Scaling(slopes, 0.0, 1.0, bases)
        working = values if self.floor is None else np.log(values - self.floor)
        return Scaling(slopes, working.mean(), working.std() or 1.0, bases)

    def start(self, scaling: Scaling) -> Start:
        """Where the parameters start."""
        start: Start = {}
        for site in self._regressions:
            start |= scaling.slopes.start(f"{site}.slopes")
            start[f"{site}.intercept"] = np.zeros(()), 1.0
        if not self.levels:
            start[f"{self._site}.noise"] = np.zeros(()), 1.0
        if self.timed:
            start[f"{self._site}.powers"] = np.zeros(len(self.power_names)), POWER_WIDTH
        return start

    def sample(self, scaling: Scaling) -> Transition:
        """The parameters, inside a NumPyro model."""
        each = [
            (
                numpyro.sample(f"{site}.intercept", dist.Normal(0, WIDTH)),
                scaling.slopes.sample(f"{site}.slopes"),
            )
            for site in self._regressions
        ]
        intercept, slopes = each[0] if len(each) == 1 else map(jnp.stack, zip(*each, strict=True))
        noise, powers = 1.0, None
        if not self.levels:
            noise = numpyro.sample(f"{self._site}.noise", dist.LogNormal(-1, 1.5))
        if self.timed:
            prior = dist.Normal(POWER_MEAN, POWER_WIDTH).expand([len(self.power_names)])
            powers = numpyro.sample(f"{self._site}.powers", prior.to_event())
        return Transition(intercept, slopes, jnp.sqrt(noise**2 + LEAST_NOISE**2), powers)

    def design(self, scaling: Scaling, values: Any, previous: Any, log_gap: Any) -> CovariateDesign:
        """The design of rows with these values, which follow rows with the `previous` ones."""

        def standardised(own: Array) -> Array:
            working = own if self.floor is None else jnp.log(own - self.floor)
            return (working - scaling.centre) / scaling.scale

        terms = replace(self.terms, bases=scaling.bases)(values, previous)
        timing = (standardised(previous[self.index]), log_gap) if self.timed else ()
        response = standardised(values[self.index])
        return CovariateDesign(scaling.slopes.centred(terms), response, *timing)

    def conditional(self, draw: Transition, design: CovariateDesign) -> Gaussian | Logit | Softmax:
        """The standardised response's distribution."""
        score = jnp.expand_dims(draw.intercept, -1) + draw.slopes @ design.centred
        if not self.levels:
            if not self.timed:
                return Gaussian(score, draw.noise)
            change, spread = jnp.exp(draw.powers[:, None] * design.log_gap)
            return Gaussian(design.last + change * (score - design.last), spread * draw.noise)
        leaving, last = (draw.powers[0] * design.log_gap, design.last) if self.timed else (0, 0)
        if len(self.levels) <= 2:
            return Logit(score + leaving * (1 - 2 * last))
        staying = last == jnp.arange(len(self.levels))[:, None]
        return Softmax(jnp.pad(score, ((1, 0), (0, 0))) - leaving * staying)

    def advance(
        self, draw: Transition, scaling: Scaling, design: CovariateDesign, uniform: Array
    ) -> Float[Array, " row"]:
        """The variable's value at a quantile of its distribution."""
        working = scaling.centre + scaling.scale * self.conditional(draw, design).sample(uniform)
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
        if len(self.levels) > 2:
            named = {
                f"{label}, for {level_name(level)}": own[..., k]
                for k, level in enumerate(self.levels[1:])
                for label, own in named.items()
            }
        if not self.levels:
            named["noise"] = scaling.scale * draws.noise
        return named | {name: draws.powers[..., k] for k, name in enumerate(self.power_names)}

    def estimate(self, scaling: Scaling, design: CovariateDesign) -> Transition:
        """A normal or logistic model's posterior mode, from complete rows."""
        rows = len(design.response)
        x = np.vstack([np.full(rows, WIDTH), scaling.slopes.matrix.T @ design.centred])
        last, log_gap = (design.last, design.log_gap) if self.timed else (0, np.zeros(rows))

        def regress(powers: np.ndarray) -> tuple[np.ndarray, float, float]:
            if self.levels:
                return _logistic_mode(x, design.response, powers[0] * log_gap * (1 - 2 * last))
            change, spread = np.exp(np.outer(powers, log_gap))
            y = design.response - (1 - change) * last
            point, noise, cost = _normal_mode(x * change / spread, y / spread)
            return point, noise, cost + powers[1] * log_gap.sum()

        def cost(powers: np.ndarray) -> float:
            return regress(powers)[2] + np.sum((powers - POWER_MEAN) ** 2) / POWER_WIDTH**2 / 2

        powers = np.zeros(len(self.power_names) or 2)
        if self.timed:
            powers = minimize(cost, powers, method="Powell", options={"xtol": 1e-2}).x
        point, noise, _ = regress(powers)
        slopes = scaling.slopes.matrix @ point[1:]
        return Transition(WIDTH * point[0], slopes, noise, powers if self.timed else None)

    @property
    def _site(self) -> str:
        return f"{self.index}{'.entry' * self.entry}"

    @property
    def _regressions(self) -> list[str]:
        """What begins the names of each linear predictor's sites."""
        return [f"{self._site}.{k}" for k in range(max(len(self.levels) - 1, 1))]


def _normal_mode(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Slopes with standard normal priors, the noise, and minus the log posterior density there."""
    noise, squares, products = 1.0, x @ x.T, x @ y
    for _ in range(12):
        point = np.linalg.solve(squares + noise**2 * np.eye(len(x)), products)
        noise = np.hypot(np.std(y - point @ x), LEAST_NOISE)
    misfit = np.sum((y - point @ x) ** 2) / noise**2 + point @ point
    return point, noise, misfit / 2 + len(y) * np.log(noise)


def _logistic_mode(x: np.ndarray, y: np.ndarray, offset: Any) -> tuple[np.ndarray, float, float]:
    """The same for a logistic regression, whose noise is 1."""
    point = np.zeros(len(x))
    for _ in range(12):
        mean = expit(offset + point @ x)
        information = (x * mean * (1 - mean)) @ x.T + np.eye(len(x))
        point += np.linalg.solve(information, x @ (y - mean) - point)
    score = offset + point @ x
    return point, 1.0, np.sum(np.logaddexp(0, score) - y * score) + point @ point / 2
