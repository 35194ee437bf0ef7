"""Priors of a linear predictor's slopes: weak in any units, unless the user replaces one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, Normal, biject_to, constraints

from jaxcausal.sampling.priors import Uncertain, require_uncertain, sample_uncertain
from jaxcausal.sampling.seeds import as_key

type Start = dict[str, tuple[np.ndarray, float]]
"""For each site of a NumPyro model: an unconstrained value to start from, and a typical step."""


def read_priors(priors: Mapping[str, Uncertain], names: Sequence[str]) -> dict[str, Uncertain]:
    """The user's priors under the parameters' own names, whatever their spacing."""
    known = {"".join(name.split()): name for name in names}
    for name, prior in priors.items():
        require_uncertain(f"The prior of {name!r}", prior)
        if "".join(str(name).split()) not in known:
            raise ValueError(
                f"There is a prior for {name!r}, but the parameters are {list(names)}."
            )
        if isinstance(prior, Distribution) and prior.is_discrete:
            raise ValueError(f"The prior of {name!r} must be continuous, or a number.")
    return {known["".join(name.split())]: prior for name, prior in priors.items()}


def sample_site(name: str, prior: Any) -> Array:
    """A NumPyro site with this prior, or the number that stands in its place."""
    return (
        numpyro.sample(name, prior) if isinstance(prior, Distribution) else jnp.asarray(1.0 * prior)
    )


def site_start(name: str, prior: Uncertain, near: float, unit: float) -> Start:
    """A start for such a site, as `near` to a value as its prior allows."""
    if not isinstance(prior, Distribution):
        return {}
    if prior.support is constraints.real:
        return {name: (np.array(near), unit)}
    options = np.append(near + np.array([0.1, -0.1]) * unit, sample_uncertain(prior, as_key(0), 20))
    free = np.asarray(biject_to(prior.support).inv(options))
    allowed = np.asarray(prior.support(options)) & np.isfinite(free)
    return {name: (free[np.argmin(np.where(allowed, np.abs(options - near), np.inf))], 1.0)}


def orthogonalise(
    terms: Float[np.ndarray, "term row"], rounding: float = 1e-11
) -> Float[np.ndarray, "term term"]:
    """The matrix that leaves each centred term with unit variance, and free of the earlier ones.

    A term that the earlier ones explain, to within the `rounding` of its values, gets a row of zeros.
    """
    rows = max(terms.shape[1], 1)
    left, mix = terms - terms.sum(axis=1, keepdims=True) / rows, np.eye(len(terms))
    for k, term in enumerate(terms):
        spread = np.sqrt(left[k] @ left[k] / rows)
        if spread <= rounding * np.abs(term).max(initial=0) or spread <= 1e-6 * term.std():
            mix[k] = 0
            continue
        slopes = left[k + 1 :] @ left[k] / (left[k] @ left[k])
        for later, slope in zip(left[k + 1 :], slopes, strict=True):
            later -= slope * left[k]
        mix[k + 1 :] -= np.outer(slopes, mix[k])
        mix[k] /= spread
    return mix


class Coefficients(NamedTuple):
    """The prior of some terms' slopes, which are in the user's units.

    By default they are `matrix` times independent standard normals: each term, once free of those
    before it, moves the predictor by a normal amount per standard deviation.

    Attributes:
        centre, spread: Each term's mean and standard deviation.
        chosen: The user's priors, by position. Their rows of `matrix` are 0.
    """

    centre: Float[Any, " term"]
    spread: Float[Any, " term"]
    matrix: Float[Any, "term free"]
    chosen: dict[int, Uncertain]

    @classmethod
    def of(
        cls,
        terms: Float[np.ndarray, "term row"],
        width: float,
        labels: Sequence[str] = (),
        priors: Mapping[str, Uncertain] = {},
    ) -> Self:
        """Slopes of standard deviation `width`, except where `priors` has one for the label."""
        chosen = {k: priors[label] for k, label in enumerate(labels) if label in priors}
        free = [k for k in range(len(terms)) if k not in chosen]
        matrix = np.zeros((len(terms), len(free)))
        matrix[free] = width * orthogonalise(terms[free] if chosen else terms).T
        return cls(terms.mean(axis=1), terms.std(axis=1), matrix, chosen)

    def sample(self, name: str) -> Float[Array, " term"]:
        """The slopes, inside a NumPyro model."""
        slopes = jnp.zeros_like(self.centre)
        if free := self.matrix.shape[1]:
            slopes = self.matrix @ numpyro.sample(name, Normal().expand([free]).to_event())
        for k, prior in self.chosen.items():
            slopes = slopes.at[k].set(sample_site(f"{name}[{k}]", prior))
        return slopes

    def start(self, name: str) -> Start:
        """Slopes as near to 0 as their priors allow."""
        free = self.matrix.shape[1]
        start: Start = {name: (np.zeros(free), 0.4)} if free else {}
        for k, prior in self.chosen.items():
            start |= site_start(f"{name}[{k}]", prior, 0.0, 1 / self.spread[k])
        return start

    def centred(self, terms: Float[Any, "term ..."]) -> Float[Any, "term ..."]:
        """The terms less their means."""
        return terms - self.centre.reshape(-1, *[1] * (terms.ndim - 1))
