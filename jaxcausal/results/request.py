"""From the keywords that every `fit` takes to the run of its chains."""

import hashlib
import inspect
import json
from importlib.metadata import version
from types import CodeType
from typing import Any

import jax
import numpy as np

from jaxcausal.results.codec import Encoder
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.checkpoint import Checkpoint
from jaxcausal.sampling.files import PathLike
from jaxcausal.sampling.processes import require_agreement
from jaxcausal.sampling.runtime import Seed, as_key

_LEAST_DRAW = 64


class _Identifier(Encoder):
    """Also tells the user's own objects apart, by their attributes and their functions' code."""

    def foreign(self, value: Any) -> Any:
        return [type(value).__qualname__, _contents(value, depth=4), super().foreign(value)]


def _contents(value: Any, depth: int) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    if isinstance(value, int | float | str | bytes) or not depth:
        return repr(value) if isinstance(value, int | float | str | bytes) else None
    if isinstance(value, CodeType):
        value = value.co_code, value.co_names, value.co_consts
    elif inspect.isfunction(value):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        numbers = [own for own in named if isinstance(own, int | float | np.ndarray)]
        return _contents(value.__code__, 4), _contents((value.__defaults__, cells, numbers), 3)
    elif not isinstance(value, list | tuple | type) and not inspect.ismodule(value):
        value = list(getattr(value, "__dict__", {}).values())
    return [_contents(part, depth - 1) for part in value] if isinstance(value, list | tuple) else 0


def digest_of(request: Any) -> str:
    """What tells one request from another."""
    encode = _Identifier()
    digest = hashlib.sha256(json.dumps(encode(request)).encode())
    for array in encode.arrays:
        digest.update(array.dtype.str.encode() + array.tobytes())
    return digest.hexdigest()


def start_run(
    request: Any, seed: Seed, schedule: Schedule, progress: bool, checkpoint: PathLike | None
) -> Run:
    """The run for a `request`: the model, the data and any other settings that the draws depend on."""
    schedule.require_room(_LEAST_DRAW)
    key, processes = as_key(seed), jax.process_count()
    if checkpoint is None and processes == 1:
        return Run(key, schedule, progress)
    setting = version("jaxcausal"), processes, jax.enable_x64.value
    digest = digest_of((request, key, schedule, setting))
    require_agreement(digest)
    return Run(
        key, schedule, progress, None if checkpoint is None else Checkpoint(checkpoint, digest)
    )
