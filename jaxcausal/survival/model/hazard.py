"""A Weibull hazard's parameters and their priors, as part of a NumPyro model.

The hazard is equation (1) of Reinikainen and Karvanen (2022). With τ a typical time and x̄ the terms'
means, it is held as

    log h(t) = level - log τ + (shape - 1) log(t/τ) + slopes · (x - x̄),

in which the three parts are nearly independent whatever the user's units.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float
from numpyro import distributions as dist

from jaxcausal.sampling.coefficients import Coefficients, Start, sample_site, site_start
from jaxcausal.sampling.priors import Uncertain

SLOPE_WIDTH, SHAPE_WIDTH, LEVEL_WIDTH = 2.5, 1.5, 3.0
BASELINE = "shape", "scale", "intercept"
"""The names under which the baseline takes priors. The intercept is -shape · log(scale)."""


class Hazard(NamedTuple):
    """One draw of a Weibull hazard's parameters, or several.

    With τ a typical time and x̄ the terms' means,

        log h(t) = level - log τ + (shape - 1) log(t/τ) + slopes · (x - x̄).

    Attributes:
        slopes: The log hazard ratio of each term.
        shape: The Weibull shape.
        level: The log hazard per τ, at the time τ and the terms' means.

    Example:
        hazard = jc.survival.Hazard(slopes=np.array([0.05]), shape=1.5, level=-1.0)
    """

    slopes: Float[Any, "*draw term"]
    shape: Float[Any, "*draw"]
    level: Float[Any, "*draw"]

    def eta(self, centred: Float[Any, "term row"]) -> Float[Array, " row"]:
        """One draw's linear predictor, for a scale of 1 on times divided by τ.

        Args:
            centred: The terms less their means, of the shape (term, row).

        Returns:
            Each row's linear predictor, as `Intervals` takes it.

        Example:
            hazard.eta(np.array([[-2.0, 2.0]]))
        """
        return self.level - jnp.log(self.shape) + self.slopes @ centred


class HazardPrior(NamedTuple):
    """The priors of a Weibull hazard, for use in a NumPyro model. `of` makes them from data.

    Attributes:
        slopes: The prior of the log hazard ratios, with the terms' means.
        time: The typical time τ.
        rate: The log of the crude event rate per τ, which the level's prior is centred on.
            If it is an array, each of that many strata has a shape and a level.
        baseline: The user's priors among `BASELINE`.
        apart: With strata, the terms' means in each less those in all, as (term, stratum). The prior
            of a stratum's level is that at its own means.

    Example:
        bmi = followup.table[["bmi"]].to_numpy().T
        observed = followup.start, followup.stop, followup.event
        prior = jc.survival.HazardPrior.of(bmi, ["bmi"], *observed, priors={})
        print(prior.time, prior.rate)
    """

    slopes: Coefficients
    time: Any
    rate: Any
    baseline: dict[str, Any]
    apart: Any = None

    @classmethod
    def of(
        cls,
        terms: Float[np.ndarray, "term row"],
        labels: Sequence[str],
        start: Float[np.ndarray, " row"],
        stop: Float[np.ndarray, " row"],
        event: np.ndarray,
        priors: Mapping[str, Uncertain],
    ) -> Self:
        """Make priors that are weak for these rows, except where the user gives one.

        Args:
            terms: The terms' values, of the shape (term, row).
            labels: The terms' names.
            start, stop: The ends of each row.
            event: Whether each row ends with the event, as booleans.
            priors: A distribution or a number, by term or by a name in `BASELINE`.

        Returns:
            The priors.

        Example:
            jc.survival.HazardPrior.of(bmi, ["bmi"], *observed, priors={"shape": dist.Gamma(7.0, 1.0)})
        """
        baseline = {name: priors[name] for name in BASELINE if name in priors}
        if {"scale", "intercept"} <= set(baseline):
            raise ValueError(
                "The scale and the intercept are one parameter: give one a prior, not both."
            )
        for name in {"shape", "scale"} & set(baseline):
            prior = baseline[name]
            if prior.support(-1e-9) if isinstance(prior, dist.Distribution) else prior <= 0:
                raise ValueError(f"The {name} is positive, so its prior must be too.")
        time = np.exp(np.log(stop[event]).mean()) if event.any() else stop.max()
        rate = np.log((event.sum() + 0.5) * time / np.sum(stop - start))
        return cls(Coefficients.of(terms, SLOPE_WIDTH, labels, priors), time, rate, baseline)

    def sample(self) -> Hazard:
        """Sample the parameters, inside a NumPyro model.

        Returns:
            One draw of them, which is also recorded as the site "hazard".

        Example:
            hazard = numpyro.handlers.seed(prior.sample, 0)()
        """
        slopes = self.slopes.sample("slopes")
        shape = self._site("shape", self.baseline.get("shape", dist.LogNormal(0, SHAPE_WIDTH)))
        shift = jnp.log(shape) + shape * jnp.log(self.time) + slopes @ self.slopes.centre
        name, prior = self._chosen_level
        expected = self.rate if self.apart is None else self.rate - slopes @ self.apart
        if prior is None:
            level = expected + LEVEL_WIDTH * self._site("level", dist.Normal())
        elif _unbounded(name, prior):
            flat = dist.ImproperUniform(dist.constraints.real, (), jnp.shape(self.rate))
            level = expected + LEVEL_WIDTH * numpyro.sample("level", flat)
            log_scale = (shift - level) / shape
            if name == "scale":
                numpyro.factor(
                    name, prior.log_prob(jnp.exp(log_scale)) + log_scale - jnp.log(shape)
                )
            else:
                numpyro.factor(name, prior.log_prob(level - shift))
        else:
            value = self._site(name, prior)
            level = shift + (-shape * jnp.log(value) if name == "scale" else value)
        return numpyro.deterministic("hazard", Hazard(slopes, shape, level))

    def start(self) -> Start:
        """Where a sampler starts: an exponential hazard at the crude rate, as far as the priors allow.

        Returns:
            For each site, its unconstrained value and a guess of its spread.

        Example:
            print(prior.start())
        """
        start: Start = {"shape": (np.zeros(()), 1.0)}
        name, prior = self._chosen_level
        if "shape" in self.baseline:
            start = site_start("shape", self.baseline["shape"], 1.0, 1.0)
        if prior is None or _unbounded(name, prior):
            start["level"] = np.zeros(()), 1 / LEVEL_WIDTH
        else:
            crude = np.mean(self.rate) - np.log(self.time)
            start |= site_start(name, prior, np.exp(-crude) if name == "scale" else crude, 1.0)
        each = {k: (np.full(np.shape(self.rate), own), unit) for k, (own, unit) in start.items()}
        return self.slopes.start("slopes") | each

    def log_scale(self, hazard: Hazard) -> Float[np.ndarray, "*draw"]:
        """The log of the Weibull scale where every term is 0, in the user's units of time.

        Args:
            hazard: One draw of the parameters, or several.

        Returns:
            One value for each draw.

        Example:
            prior.log_scale(hazard)
        """
        at_means = np.asarray(hazard.slopes @ self.slopes.centre)
        at_means = at_means.reshape(at_means.shape + (1,) * np.ndim(self.rate))
        return np.log(self.time) + (np.log(hazard.shape) + at_means - hazard.level) / hazard.shape

    def _site(self, name: str, prior: Any) -> Array:
        """A parameter of the baseline, with a value for each stratum if there are any."""
        if not (strata := jnp.shape(self.rate)):
            return sample_site(name, prior)
        if isinstance(prior, dist.Distribution):
            return numpyro.sample(name, prior.expand(strata).to_event())
        return jnp.full(strata, 1.0 * prior)

    @property
    def _chosen_level(self) -> tuple[str, Any]:
        name = "scale" if "scale" in self.baseline else "intercept"
        return name, self.baseline.get(name)


def _unbounded(name: str, prior: Any) -> bool:
    """Whether a prior allows any level, which can then be the site. It mixes better than the scale."""
    whole = dist.constraints.positive if name == "scale" else dist.constraints.real
    return isinstance(prior, dist.Distribution) and type(prior.support) is type(whole)
