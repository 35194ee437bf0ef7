"""From the keywords that every `fit` takes to the run of its chains."""

import dataclasses
import hashlib
import json
from types import MappingProxyType
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from jaxcausal.common.files import PathLike
from jaxcausal.common.version import VERSION
from jaxcausal.results.archive import compact
from jaxcausal.results.codec import (
    can_rebuild,
    write_column,
    write_index,
    write_key,
    write_table,
    write_value,
)
from jaxcausal.results.origin import describe
from jaxcausal.runtime.fingerprint import Fingerprint, prior_fingerprint
from jaxcausal.runtime.processes import require_agreement
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.checkpoint import Checkpoint
from jaxcausal.sampling.seeds import Seed, as_key

_LEAST_DRAW = 64
_NUMERIC = int, float, np.generic, np.ndarray, jax.Array


class _Identifier:
    """Turns a request into JSON, in which an array is its digest and the user's code its fingerprint.

    Attributes:
        opaque: Whether a change in some of that code could be missed.
    """

    opaque = False

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Fingerprint):
            self.opaque |= value.opaque
        if isinstance(value, np.ndarray | jax.Array):
            return self._array(value)
        if isinstance(value, pd.DataFrame):
            return {"table": self(write_table(value))}
        if isinstance(value, pd.Index):
            return {"index": self(write_index(value))}
        if type(value) in (list, tuple):
            return {type(value).__name__: [self(part) for part in value]}
        if type(value) in (dict, MappingProxyType):
            return {"mapping": [[self(name), self(own)] for name, own in value.items()]}
        if isinstance(value, Distribution):
            return self(write_value(value) if can_rebuild(value) else prior_fingerprint(value))
        if type(value).__module__.startswith("jaxcausal."):
            return {f"{type(value).__module__}.{type(value).__name__}": self(_fields(value))}
        leaves = jax.tree.leaves(value)
        if _is_code(value) or not (value is None or any(leaf is value for leaf in leaves)):
            # Code that came with no fingerprint is known only by its name.
            self.opaque |= _is_code(value)
            numbers = [np.asarray(leaf) for leaf in leaves if isinstance(leaf, _NUMERIC)]
            return {"own": [describe(value), self(numbers)]}
        return {"value": write_value(value)}

    def _array(self, value: Any) -> Any:
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return {"key": self(write_key(value))}
        value = np.asarray(value)
        if value.dtype.kind in "OU":
            column = write_column(pd.Series(value.ravel(), dtype=object))
            return {"objects": [self(column), value.shape]}
        once, order = compact(value)
        digest = hashlib.sha256(once.tobytes()).hexdigest()
        return {"array": [value.dtype.str, value.shape, once.shape, order, digest]}


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value._asdict() if hasattr(value, "_asdict") else vars(value)


def _is_code(value: Any) -> bool:
    """Whether it is a function, a learner or a kernel."""
    return callable(value) or hasattr(value, "model") or hasattr(value, "step")


def identify(request: Any) -> Fingerprint:
    """What tells one request from another. It is opaque if a change in its code could be missed."""
    encode = _Identifier()
    digest = hashlib.sha256(json.dumps(encode(request)).encode())
    return Fingerprint(digest.hexdigest(), encode.opaque)


def start_run(
    request: Any, seed: Seed, schedule: Schedule, progress: bool, checkpoint: PathLike | None
) -> Run:
    """The run for a `request`: the model, the data and any other settings that the draws depend on."""
    schedule.require_room(_LEAST_DRAW)
    key, processes = as_key(seed), jax.process_count()
    if checkpoint is None and processes == 1:
        return Run(key, schedule, progress)
    setting = VERSION, processes, jax.enable_x64.value
    digest, opaque = identify((request, key, schedule, setting))
    require_agreement(digest)
    if checkpoint is None:
        return Run(key, schedule, progress)
    if opaque:
        raise ValueError(
            "A checkpoint could not tell whether this model had changed, because your own code in it "
            "takes values from outside JAX, as jax.pure_callback does. Write that part in JAX, or "
            "fit without checkpoint=."
        )
    return Run(key, schedule, progress, Checkpoint(checkpoint, digest))
