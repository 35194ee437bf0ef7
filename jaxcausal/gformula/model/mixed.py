"""A numeric node's whole distribution: its atoms, and the rest of its values."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxcausal.gformula.model.values import Atoms, PossibleValues
from jaxcausal.learners.conditional import Rows
from jaxcausal.learners.protocol import Predictors
from jaxcausal.learners.shapes.distribution import Points, Warped
from jaxcausal.runtime.arrays import at, put
from jaxcausal.runtime.control import repeat_up_to

_RAREST = 2.0**-24


def binary_chances(
    models: Sequence[tuple[Any, str]],
    draws: Sequence[PyTree],
    source: Int[Array, ""],
    equations: Int[Array, " slot"],
    count: Int[Array, ""],
    x: Predictors,
) -> Float[Array, "slot person"]:
    """The probability of a 1 under each of the first `count` equations of one model; then 0."""

    def chance(model: Any, stack: PyTree, equation: Array) -> Array:
        return model.conditional(at(stack, equation), x).mean

    binary = [k for k, (_, form) in enumerate(models) if form == "probit"]
    branches = [partial(chance, models[k][0], draws[k]) for k in binary]
    chances = jnp.zeros((len(equations), x.values.shape[1]), x.values.dtype)

    def add(slot: Array, chances: Array) -> Array:
        branch = sum(jnp.int32(source > k) for k in binary)
        return put(chances, jax.lax.switch(branch, branches, at(equations, slot)), slot)

    return repeat_up_to(len(equations), count, add, chances) if binary else chances


class Mixed(NamedTuple):
    """P(atom j) = `shares`[j], and otherwise a draw of `rest` is rounded. All is in the user's units."""

    values: PossibleValues
    atoms: Atoms
    shares: Atoms
    remainder: Rows
    rest: Warped

    @classmethod
    def of(
        cls,
        values: PossibleValues,
        x: Predictors,
        chances: Float[Array, "slot person"],
        rest: Warped,
    ) -> Self:
        """Given the chance of each atom, if no earlier one is taken."""
        atoms, remainder, shares = values.atoms(x), jnp.ones_like(chances[0]), []
        for atom, chance in zip(atoms, chances, strict=False):
            chance = jnp.where(jnp.isnan(atom), 0, jnp.clip(chance, _RAREST, 1 - _RAREST))
            shares.append(remainder * chance)
            remainder *= 1 - chance
        return cls(values, atoms, jnp.stack(shares), remainder, rest)

    def quantile(self, probability: Rows) -> Rows:
        """The quantile function. Each atom takes its place among the other values."""
        atoms = jnp.nan_to_num(self.atoms)
        lower = jnp.sum(self.shares * (atoms < atoms[:, None]), axis=1)
        thresholds = self.values.thresholds(self.atoms)
        finite = jnp.isfinite(thresholds)
        below = jnp.where(finite, self.rest.cdf(jnp.where(finite, thresholds, 0)), thresholds > 0)
        starts = lower + self.remainder * below
        passed = probability > starts + self.shares
        own = (probability - jnp.sum(self.shares * passed, axis=0)) / self.remainder
        drawn = self.rest.quantile(jnp.clip(own, _RAREST, 1 - _RAREST))
        value = self.values.nearest(drawn, self.atoms)
        for atom, within in zip(atoms, (probability > starts) & ~passed, strict=True):
            value = jnp.where(within, atom, value)
        return value

    def log_probability(self, value: Rows, log_resolution: Array | float) -> Rows:
        """The log-probability of a value, where a continuous one stands for an interval of this width."""
        values, hits = self.values, self.values.same(value, self.atoms)
        rest = self.rest.log_likelihood(value, values.cell(value, self.atoms))
        rest += jnp.log(self.remainder) + jnp.where(values.discrete, 0, log_resolution)
        rest = jnp.where(values.same(values.nearest(value), value), rest, -jnp.inf)
        return jnp.where(hits.any(axis=0), jnp.log(jnp.sum(self.shares * hits, axis=0)), rest)

    def points(self, uniform: Rows) -> Points:
        """The atoms and a stratified sample of the rest, whose weighted means are unbiased."""
        weight, value = self.rest.points(uniform)
        return (
            jnp.concatenate([self.shares, self.remainder * weight]),
            jnp.concatenate([jnp.nan_to_num(self.atoms), self.values.nearest(value, self.atoms)]),
        )
