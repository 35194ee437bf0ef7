"""The values that a numeric node can take, as arrays: its atoms, its grid and its bounds.

An *atom* is a value with a binary model of its own: a mass, or the node's value at the wave before. The
models are asked in turn. If none says yes, a continuous value is drawn, and rounded to the nearest
possible value that is not an atom. So every value comes about in one way only.

`atoms` and `part` compute in NumPy or in JAX, as their arguments are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxcausal.learners.protocol import AnyArray, Predictors
from jaxcausal.runtime.arrays import at, single_precision
from jaxcausal.runtime.control import if_needed
from jaxcausal.tables.values.shape import MOST_MASSES, MOST_NUMBERS, Shape

if TYPE_CHECKING:
    from jaxcausal.gformula.model.nodes import Node

ATOMS = MOST_MASSES + 1
_TOLERANCE = 1e-3

type People = Float[AnyArray, "*point person"]
type Atoms = Float[AnyArray, "atom person"]
"""Each person's atoms, in the order of their models; NaN for one that they do not have."""


class PossibleValues(NamedTuple):
    """A node's possible values. In a cohort with no learned shape, the arrays have no length.

    Attributes:
        masses, copies: For each atom, its value or NaN; and whether it is the previous value instead.
        previous: The column of the history that holds the previous value.
        numbers: The only values, padded with infinity.
        origin, step: If the step is above 0, the values are the origin plus whole steps.
        per_unit: A power of ten that makes those whole, so that they are the user's to the last digit.
        first, last: The least and the greatest number of steps.
        low, high: The least and the greatest value.
    """

    masses: Float[AnyArray, " atom"]
    copies: Bool[AnyArray, " atom"]
    previous: Any
    numbers: Float[AnyArray, " number"]
    origin: Any
    step: Any
    per_unit: Any
    first: Any
    last: Any
    low: Any
    high: Any

    @classmethod
    def of(cls, pool: Sequence[Node], nodes: tuple[Node, ...], *, room: bool) -> Self:
        """Those of some nodes that share their equations. There is `room` if any node has a learned shape."""
        node, seen = pool[0], np.concatenate([own.values for own in pool])
        shape = node.shape or Shape()
        ends = (np.array([shape.low, shape.high]) - shape.origin) / (shape.step or 1)
        decimals = [np.multiply(10**k, [shape.origin, shape.step]) for k in range(7)]
        whole = [np.allclose(own, own.round(), 1e-6, 0) for own in decimals]
        values = cls(
            masses=np.append(shape.masses, np.full(ATOMS, np.nan))[: ATOMS * room],
            copies=(np.arange(ATOMS * room) == len(shape.masses)) & (node.follows is not None),
            previous=0 if node.follows is None else nodes[node.follows].columns.start,
            numbers=np.append(shape.numbers, np.full(MOST_NUMBERS, np.inf))[: MOST_NUMBERS * room],
            origin=shape.origin,
            step=shape.step,
            per_unit=10.0 ** whole.index(True) if any(whole) else 0.0,
            first=np.ceil(ends[0] - _TOLERANCE),
            last=np.floor(ends[1] + _TOLERANCE),
            low=_just_within(shape.low, seen, shape),
            high=_just_within(shape.high, seen, shape),
        )
        return single_precision(values)

    @property
    def listed(self) -> Any:
        """Whether it has a few `numbers`."""
        return self.numbers[0] < np.inf if len(self.numbers) else False

    @property
    def discrete(self) -> Any:
        """Whether its values are numbers or steps."""
        return self.listed | (self.step > 0)

    @property
    def has_atoms(self) -> Any:
        """Whether any value has a model of its own."""
        return ((self.masses < np.inf) | self.copies).any()

    def same(self, one: People, other: People) -> Any:
        """Whether two values are equal, but for the rounding of a step."""
        return abs(one - other) <= _TOLERANCE * self.step

    def atoms(self, x: Predictors) -> Atoms:
        """Each person's atoms. A previous value that is a mass is none."""
        assert x.raw is not None
        xp, previous, masses = (
            x.raw.__array_namespace__(),
            x.raw[self.previous],
            self.masses[:, None],
        )
        previous = xp.where(self.same(previous, masses).any(axis=0), np.nan, previous)
        return xp.where(self.copies[:, None], previous, masses)

    def part(self, level: Any, value: People, atoms: Atoms) -> tuple[Any, Any]:
        """Who has atom number `level`, counted from 1, and who counts in its model.

        The model of level 0 is of the other values, and those with no atom count in it.
        """
        hits, number = self.same(value, atoms), np.arange(1, len(atoms) + 1)[:, None]
        earlier = (hits & ((number < level) | (level == 0))).any(axis=0)
        has = (level == 0) | ((atoms < np.inf) & (number == level)).any(axis=0)
        return (hits & (number == level)).any(axis=0), has & ~earlier

    def cell(self, value: People, atoms: Atoms) -> Float[Array, "2 person"]:
        """How far below and above each value those reach that are rounded to it."""

        def halfway() -> Array:
            below, above = self._around(value, jnp.concatenate([atoms, value[None]]))
            return jnp.stack([value - below, above - value]) / 2

        return if_needed(self.discrete, halfway, lambda: jnp.zeros((2, len(value)), value.dtype))

    def nearest(self, value: People, atoms: Atoms | None = None) -> Array:
        """The possible value that is nearest, and is none of the atoms."""

        def rounded() -> Array:
            below, above = self._around(value, () if atoms is None else atoms)
            return jnp.where(value - below < above - value, below, above)

        return if_needed(self.discrete, rounded, lambda: jnp.clip(value, self.low, self.high))

    def thresholds(self, atoms: Atoms) -> Atoms:
        """The continuous value below which draws end up under each atom; or infinity, at a bound."""

        def between() -> Array:
            below, above = self._around(atoms, atoms)
            return (below + above) / 2

        def within() -> Array:
            return jnp.select([atoms <= self.low, atoms >= self.high], [-jnp.inf, jnp.inf], atoms)

        return jax.lax.cond(self.discrete, between, within)

    def _around(self, value: People, excluded: Any) -> tuple[Array, Array]:
        """The next possible value down and up that is not excluded; or infinity, if there is none."""
        if not len(self.numbers):
            return self._steps_around(value, excluded)
        return if_needed(self.listed, self._numbers_around, self._steps_around, value, excluded)

    def _numbers_around(self, value: People, excluded: Any) -> tuple[Array, Array]:
        def narrow(k: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            number = at(self.numbers, k)
            allowed = sum(number == own for own in excluded) == 0
            return (
                jnp.where(allowed & (number <= value), number, ends[0]),
                jnp.where(allowed & (number > value), jnp.minimum(number, ends[1]), ends[1]),
            )

        start = jnp.full_like(value, -jnp.inf), jnp.full_like(value, jnp.inf)
        return jax.lax.fori_loop(0, MOST_NUMBERS, narrow, start)

    def _steps_around(self, value: People, excluded: Any) -> tuple[Array, Array]:
        steps = jnp.clip(jnp.floor((value - self.origin) / self.step), self.first - 1, self.last)
        holes = [(own - self.origin) / self.step for own in excluded]

        def next_value(steps: Array, way: int) -> Array:
            for _ in holes:
                steps += way * (sum(jnp.abs(steps - hole) < _TOLERANCE for hole in holes) > 0)
            exact, per_unit = self.origin + steps * self.step, jnp.maximum(self.per_unit, 1)
            exact = jnp.where(self.per_unit > 0, jnp.round(exact * per_unit) / per_unit, exact)
            return jnp.where((steps < self.first) | (steps > self.last), way * jnp.inf, exact)

        return next_value(steps, -1), next_value(steps + 1, 1)


def _just_within(bound: float, values: np.ndarray, shape: Shape) -> float:
    """A bound, moved a thousandth of the way to the nearest value that was seen and is no mass."""
    seen = values[~np.isnan(values) & ~np.isin(values, shape.masses)]
    if np.isinf(bound) or not len(seen):
        return bound
    return bound + 1e-3 * (seen[np.abs(seen - bound).argmin()] - bound)
