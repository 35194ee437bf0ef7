"""Whether a traced function depends on the order of some values, or only on which are equal."""

from collections.abc import Hashable, Sequence

from jax.extend.core import Jaxpr, Literal

_COMPARES = {"eq", "ne"}
_CARRIES = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "select_n", "squeeze"}


class OrderUsedError(Exception):
    """The function does arithmetic on the values of `column`, or compares their sizes."""

    def __init__(self, column: Hashable) -> None:
        self.column = column


def follow_unordered(program: Jaxpr, inputs: Sequence[Hashable | None]) -> list[Hashable | None]:
    """Which unordered column's values each output may hold, or None, given the same of the inputs.

    Raises:
        OrderUsedError: If such values are used for anything but tests of equality and choices.
    """
    holds = dict(zip(program.invars, inputs, strict=True))

    def read(atoms: Sequence) -> list[Hashable | None]:
        return [None if isinstance(atom, Literal) else holds.get(atom) for atom in atoms]

    for step in program.eqns:
        given, name = read(step.invars), step.primitive.name
        column = next((own for own in given if own is not None), None)
        if column is None or name in _COMPARES:
            continue
        if name == "jit":
            inner = follow_unordered(step.params["jaxpr"].jaxpr, given)
            holds.update(zip(step.outvars, inner, strict=True))
        elif name in _CARRIES:
            holds.update(dict.fromkeys(step.outvars, column))
        else:
            raise OrderUsedError(column)
    return read(program.outvars)
