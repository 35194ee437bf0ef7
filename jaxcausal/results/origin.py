"""The calls that made a result, in words."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.distributions import Distribution

_LONGEST = 12
_UNRECORDED = "self", "progress", "checkpoint"


class Origin(NamedTuple):
    """The chain of calls with all their settings, and the last seed. Tables are only named."""

    specification: str = ""
    seed: str = ""


def argument_names(prior: Distribution) -> list[str]:
    """The names of the parameters that make a distribution."""
    names = inspect.signature(type(prior).__init__).parameters
    return [name for name in names if name not in ("self", "validate_args")]


def arguments_of(prior: Distribution) -> dict[str, Any]:
    """Those of a distribution's arguments that it keeps under their own names."""
    # `Triangular` keeps its mode as it was given under another name.
    kept = {name: "peak" if name == "mode" else name for name in argument_names(prior)}
    return {name: getattr(prior, own) for name, own in kept.items() if hasattr(prior, own)}


def describe(value: Any) -> str:
    """A setting as it would be typed. Of data, and of objects with no fields, only the type is given."""
    if isinstance(origin := getattr(value, "origin", None), Origin):
        return origin.specification
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return f"key({jax.random.key_data(value).tolist()})"
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.size <= _LONGEST:
        return describe(value.tolist())
    if value is None or isinstance(value, int | float | str | range):
        return repr(value)
    if isinstance(value, Distribution):
        return _call(type(value).__name__, arguments_of(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _call(type(value).__name__, fields)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{describe(k)}: {describe(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple) and len(value) <= _LONGEST:
        return "[" + ", ".join(map(describe, value)) + "]"
    return f"<{value.__name__ if inspect.isroutine(value) else type(value).__name__}>"


def _call(name: str, arguments: Mapping[str, Any]) -> str:
    given = (f"{key}={describe(value)}" for key, value in arguments.items() if value is not None)
    return f"{name}({', '.join(given)})"


def recorded[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Give the function's result the `origin` of this call."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        result, bound = function(*arguments, **keywords), signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        given, owner = bound.arguments, bound.arguments.get("self")
        text = _call(function.__name__, {k: v for k, v in given.items() if k not in _UNRECORDED})
        before = getattr(owner, "origin", Origin())
        seed = describe(given["seed"]) if "seed" in given else before.seed
        origin = Origin(text if owner is None else f"{describe(owner)}.{text}", seed)
        object.__setattr__(result, "origin", origin)
        return result

    return call
