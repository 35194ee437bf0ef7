"""The values that a numeric node can take, as arrays: its atoms, its grid and its bounds.

An *atom* is a value with a binary model of its own: a mass, or the node's value at the wave before. The
models are asked in turn. If none says yes, a continuous value is drawn, and rounded to the nearest
possible value that is not an atom. So every value comes about in one way only.

`atoms`, `part` and `cell` compute in NumPy or in JAX, as their arguments are.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxcausal.learners.protocol import AnyArray, Predictors
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.tables.values.shape import MOST_MASSES, MOST_NUMBERS, Shape

if TYPE_CHECKING:
    from jaxcausal.gformula.model.nodes import Node

ATOMS = MOST_MASSES + 1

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
        first, last: The least and the greatest place among the numbers or the steps.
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
    def of(cls, node: Node, nodes: tuple[Node, ...]) -> Self:
        """Those of one of the nodes."""
        shape, room = node.shape or Shape(), any(other.form == "shaped" for other in nodes)
        first, last = np.ceil((shape.low - shape.origin) / (shape.step or 1) - 1e-3), np.inf
        if shape.numbers:
            first, last = 0, len(shape.numbers) - 1
        elif shape.step:
            last = np.floor((shape.high - shape.origin) / shape.step + 1e-3)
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
            first=float(first),
            last=float(last),
            low=_just_within(shape.low, node, shape),
            high=_just_within(shape.high, node, shape),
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
        return abs(one - other) <= 1e-3 * self.step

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

    def cell(self, value: People, atoms: Atoms) -> Float[AnyArray, "2 person"]:
        """How far below and above each value those reach that are rounded to it."""
        xp, holes = value.__array_namespace__(), self._holes(atoms)
        below, above = (self._beside(self._place(value), way, holes) for way in (-1, 1))
        return xp.where(self.discrete, xp.stack([value - below, above - value]) / 2, 0)

    def nearest(self, value: People, atoms: Atoms | None = None) -> Array:
        """The possible value that is nearest, and is none of the atoms."""
        place = self._place(value)
        rounded = self._value(place)
        if atoms is not None:
            holes = self._holes(atoms)
            below, above = (self._beside(place, way, holes) for way in (-1, 1))
            other = jnp.where(value - below < above - value, below, above)
            rounded = jnp.where(sum(place == hole for hole in holes), other, rounded)
        return jnp.where(self.discrete, rounded, jnp.clip(value, self.low, self.high))

    def _place(self, value: People) -> People:
        """The position of the nearest number or step."""
        xp = value.__array_namespace__()
        steps = xp.round((value - self.origin) / xp.where(self.step > 0, self.step, 1))
        passed = sum(value > middle for middle in (self.numbers[1:] + self.numbers[:-1]) / 2)
        return xp.clip(xp.where(self.listed, passed, steps), self.first, self.last).astype(
            value.dtype
        )

    def _value(self, place: People) -> People:
        xp = place.__array_namespace__()
        value, per_unit = self.origin + place * self.step, xp.maximum(self.per_unit, 1)
        value = xp.where(self.per_unit > 0, xp.round(value * per_unit) / per_unit, value)
        if not len(self.numbers):
            return value
        index = xp.clip(xp.nan_to_num(place), 0, MOST_NUMBERS - 1).astype(np.int32)
        return xp.where(self.listed, xp.asarray(self.numbers)[index], value)

    def _holes(self, atoms: Atoms) -> Atoms:
        """The positions of the atoms that are among the numbers or steps."""
        places = self._place(atoms)
        return atoms.__array_namespace__().where(
            self.same(self._value(places), atoms), places, np.nan
        )

    def _beside(self, place: People, way: int, holes: Atoms) -> People:
        """The next possible value down or up that is no atom, or infinity if there is none."""
        xp, place = place.__array_namespace__(), place + way
        for _ in holes:
            place = xp.where(sum(place == hole for hole in holes), place + way, place)
        return xp.where(
            (place < self.first) | (place > self.last), way * np.inf, self._value(place)
        )


def _just_within(bound: float, node: Node, shape: Shape) -> float:
    """A bound, moved a thousandth of the way to the nearest value that was seen and is no mass."""
    seen = node.values[~np.isnan(node.values) & ~np.isin(node.values, shape.masses)]
    if np.isinf(bound) or not len(seen):
        return bound
    return bound + 1e-3 * (seen[np.abs(seen - bound).argmin()] - bound)
