"""The NumPyro model of treatment by indication, and its priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float
from numpyro import distributions as dist

from jaxcausal.indication.model.filters import MAX_RHO, Method
from jaxcausal.indication.model.likelihood import Block, log_likelihood
from jaxcausal.indication.model.parameters import Clock, Courses, Linear, Outcome, Parameters, Spell
from jaxcausal.indication.model.sketch import Sketch, rough_log_likelihoods
from jaxcausal.sampling.coefficients import Coefficients, Start, sample_site, site_start
from jaxcausal.sampling.priors import Uncertain
from jaxcausal.sampling.surrogate import PEOPLE
from jaxcausal.survival import HazardPrior

INTERCEPT = "Intercept"
SLOPE_WIDTH, LEVEL_WIDTH = 1.0, 1.5
RATIOS, SPELL = ("kappa", "tau"), ("spell", "fading_time")
_FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


class LinearPrior(NamedTuple):
    """The priors of a linear predictor. By default its level is normal around `centre`."""

    slopes: Coefficients
    centre: Any
    intercept: Any

    @classmethod
    def of(
        cls,
        terms: Float[np.ndarray, "term row"],
        labels: Sequence[str],
        centre: float,
        priors: Mapping[str, Uncertain],
    ) -> Self:
        """The priors of a linear predictor with these terms. The first label is the intercept's."""
        return cls(
            Coefficients.of(terms, SLOPE_WIDTH, labels[1:], priors), centre, priors.get(labels[0])
        )

    def sample(self, name: str, unit: Any = 1.0, shift: Any = 0.0) -> Linear:
        """The predictor, in which default priors are in multiples of `unit`.

        The level's site is measured from `shift`, which straightens the posterior and changes no prior.
        """
        slopes = self.slopes._replace(matrix=unit * self.slopes.matrix).sample(name)
        at_means = slopes @ self.slopes.centre
        if self._bounded:
            return Linear(sample_site(f"{name}.level", self.intercept) + at_means, slopes)
        away = numpyro.sample(f"{name}.level", _FLAT) + shift
        level = unit * (self.centre + away)
        if self.intercept is None:
            numpyro.factor(f"{name}.prior", dist.Normal(0, LEVEL_WIDTH).log_prob(away))
        else:
            numpyro.factor(
                f"{name}.prior", self.intercept.log_prob(level - at_means) + jnp.log(unit)
            )
        return Linear(level, slopes)

    def start(self, name: str) -> Start:
        """The level at its centre, or as near as its prior allows."""
        if self._bounded:
            return self.slopes.start(name) | site_start(
                f"{name}.level", self.intercept, 1.5 * self.centre, 1
            )
        return self.slopes.start(name) | {f"{name}.level": (np.zeros(()), 0.5)}

    @property
    def _bounded(self) -> bool:
        """Whether the intercept is fixed or has limits, so that the level cannot be the site."""
        whole = type(getattr(self.intercept, "support", None)) is type(dist.constraints.real)
        return self.intercept is not None and not whole


class RhoPrior(NamedTuple):
    """A number, or a distribution cut to the range that the filter can follow."""

    prior: Any
    low: Any
    high: Any

    @classmethod
    def of(cls, prior: Uncertain) -> Self:
        """Refuse a prior that is all beyond ±0.98."""
        low = high = prior
        if isinstance(prior, dist.Distribution):
            low = max(float(getattr(prior.support, "lower_bound", -1)), -MAX_RHO)
            high = min(float(getattr(prior.support, "upper_bound", 1)), MAX_RHO)
        if not -MAX_RHO <= low <= high <= MAX_RHO or (low == high and low is not prior):
            raise ValueError(f"The prior of rho must lie between -{MAX_RHO} and {MAX_RHO}.")
        return cls(prior, 1.0 * low, 1.0 * high)

    def sample(self) -> Array:
        """The autocorrelation, inside a NumPyro model."""
        if not isinstance(self.prior, dist.Distribution):
            return jnp.asarray(self.low)
        rho = numpyro.sample("rho", dist.Uniform(self.low, self.high))
        numpyro.factor("rho.prior", self.prior.log_prob(rho))
        return rho

    def starts(self) -> list[Start]:
        """Where rho starts: at one value, or at one of each sign, since each sign may have a mode."""
        if not isinstance(self.prior, dist.Distribution):
            return [{}]
        both = self.low < 0 < self.high
        values = [self.high / 2, self.low / 2] if both else [(self.low + self.high) / 2]
        return [{"rho": (np.log((v - self.low) / (self.high - v)), 1.0)} for v in values]


class IndicationData(NamedTuple):
    """The priors, the clock and the people. Without a `hazard`, the outcome is left out.

    Attributes:
        ratios: The priors of `RATIOS`, and of `SPELL` if there is one.
        blocks: Everyone. A surrogate has a sketch in their place, and None here.
    """

    indication: LinearPrior
    trend: Coefficients
    rho: RhoPrior
    assignment: LinearPrior
    hazard: HazardPrior | None
    after: Coefficients
    ratios: dict[str, Any]
    clock: Clock
    blocks: Block | Any

    def starts(self) -> list[Start]:
        """Where the search for each mode begins."""
        start = self.indication.start("indication") | self.trend.start("trend")
        start |= self.assignment.start("assignment")
        if self.hazard is not None:
            start |= self.hazard.start() | self.after.start("after")
            for name, prior in self.ratios.items():
                near = self.clock.horizon / 4 if name == "fading_time" else 0.0
                start |= site_start(name, prior, near, near or 1.0)
            if self.clock.spline is not None:
                start |= self.clock.spline.start()
        return [start | own for own in self.rho.starts()]

    def sample(self) -> Parameters:
        """The parameters, inside a NumPyro model, which records them as the site "parameters"."""
        rho, assignment = self.rho.sample(), self.assignment.sample("assignment")
        shift = _level_shift(self.indication.centre, rho, assignment.level)
        unit = jnp.sqrt(1 + 1 / (1 - rho**2))
        indication = self.indication.sample("indication", unit, shift)
        trend = self.trend._replace(matrix=unit / 2**0.5 * self.trend.matrix).sample("trend")
        outcome = None
        if self.hazard is not None:
            spline, names = self.clock.spline, RATIOS + SPELL * (SPELL[0] in self.ratios)
            kappa, tau, *spell = (sample_site(name, self.ratios[name]) for name in names)
            outcome = Outcome(
                self.hazard.sample(),
                kappa,
                tau,
                self.after.sample("after"),
                None if spline is None else spline.sample(),
                Spell(*spell) if spell else None,
            )
        parameters = Parameters(indication, trend, rho, assignment, outcome)
        return numpyro.deterministic("parameters", parameters)


@dataclass(frozen=True)
class IndicationModel:
    """Calling it runs the NumPyro model, which records its `Parameters` as the site "parameters"."""

    method: Method

    def __call__(self, data: IndicationData) -> None:
        """The priors, and the likelihood with everything latent summed out."""
        courses = Courses.of(data.sample(), data.clock)
        numpyro.factor("people", log_likelihood(self.method, courses, data.blocks))


@dataclass(frozen=True)
class SketchModel:
    """The NumPyro model with the same priors, and the rough likelihood of a sketch's weighted people."""

    def __call__(self, weighted: tuple[tuple[IndicationData, Sketch], Array]) -> None:
        """The priors, and the weighted sum of the rough log-likelihoods."""
        (data, sketch), weights = weighted
        rough = rough_log_likelihoods(Courses.of(data.sample(), data.clock), sketch)
        numpyro.factor("people", weights @ numpyro.deterministic(PEOPLE, rough.astype(float)))


def _level_shift(centre: Array, rho: Array, log_odds: Array) -> Array:
    """About how far the scaled probit's level must rise to keep the rate of treatment, which the data fix.

    That rate is the chance of a signal, times the share of signals that are the first of their run,
    times the chance of then being treated.
    """
    size, correlation = jnp.hypot(centre, 1.3), rho / (2 - rho**2)
    first = jax.lax.erf(size * jnp.sqrt((1 - correlation) / (1 + correlation) / 2))
    return -jnp.log(2 * first * jax.nn.sigmoid(log_odds)) / size
