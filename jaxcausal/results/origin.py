"""The calls that made a result, in words."""

import dataclasses
import functools
import hashlib
import inspect
import platform
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.distributions import Distribution

from jaxcausal.common.notices import Notice, kept_warnings, listening
from jaxcausal.common.version import VERSION

_LONGEST = 12
_UNRECORDED = "self", "progress", "checkpoint"


class Step(NamedTuple):
    """One call: the function's name, the versions of the software that ran it, and its warnings."""

    name: str
    software: str
    warnings: tuple[Notice, ...]


class Origin(NamedTuple):
    """Where a result came from.

    Attributes:
        specification: The chain of calls with all their settings. Tables are only named.
        seed: The last seed.
        fit: A digest of the first fit's summary, which every result made from that fit shares.
        steps: The calls that led to it, the earliest first. Files of format 1 have none, and no digest.
    """

    specification: str = ""
    seed: str = ""
    fit: str = ""
    steps: tuple[Step, ...] = ()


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


@functools.cache
def _software() -> str:
    listed = [f"{title} {version(title.lower())}" for title in ("JAX", "NumPyro", "NumPy")]
    return ", ".join([f"jaxcausal {VERSION}", *listed, f"Python {platform.python_version()}"])


def _digest(fit: Any) -> str:
    return hashlib.sha256(fit.summary()["mean"].to_numpy(float).tobytes()).hexdigest()[:16]


def _earlier_steps(value: Any) -> Iterator[Step]:
    """The calls that made an argument: a result, a list or dict of them, or a table that warned."""
    if isinstance(origin := getattr(value, "origin", None), Origin):
        yield from origin.steps
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _earlier_steps(part)
    elif warnings := kept_warnings(value):
        yield Step(type(value).__name__, _software(), warnings)


def _lengths(fit: Any, extended: Any) -> dict[str, int]:
    """The arguments that gave a fit's chains their length, as they turned out."""
    schedule = fit.sampled.run.schedule
    if extended is None:
        return {"draws": schedule.draws, "thin": schedule.thin}
    return {"draws": schedule.draws - extended.sampled.run.schedule.draws}


def recorded[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Give the function's result the `origin` of this call."""
    signature, name = inspect.signature(function), function.__name__
    samples = name in ("fit", "extend")

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        with listening() as heard:
            result = function(*arguments, **keywords)
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        given, owner = bound.arguments, bound.arguments.get("self")
        if samples:
            given |= _lengths(result, owner if name == "extend" else None)
        text = _call(name, {k: v for k, v in given.items() if k not in _UNRECORDED})
        before = getattr(owner, "origin", Origin())
        origin = Origin(
            specification=text if owner is None else f"{describe(owner)}.{text}",
            seed=describe(given["seed"]) if "seed" in given else before.seed,
            fit=_digest(result) if samples else before.fit,
            steps=(*dict.fromkeys(_earlier_steps(given)), Step(name, _software(), tuple(heard))),
        )
        object.__setattr__(result, "origin", origin)
        return result

    return call
