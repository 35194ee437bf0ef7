"""From the keywords that every `fit` takes to the run of its chains."""

import hashlib
import json
from importlib.metadata import version
from typing import Any

import jax
from numpyro.distributions import Distribution

from jaxcausal.common.files import PathLike
from jaxcausal.results.codec import Encoder, is_code
from jaxcausal.runtime.fingerprint import Fingerprint, prior_fingerprint
from jaxcausal.runtime.processes import require_agreement
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.checkpoint import Checkpoint
from jaxcausal.sampling.seeds import Seed, as_key

_LEAST_DRAW = 64


class _Identifier(Encoder):
    """Encodes the user's code as its fingerprint, and notes whether any of it is `opaque`."""

    opaque = False

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Fingerprint):
            self.opaque |= value.opaque
        return super().__call__(value)

    def foreign(self, value: Any) -> Any:
        if isinstance(value, Distribution):
            return self(prior_fingerprint(value))
        # Code that came with no fingerprint is known only by its name.
        self.opaque |= is_code(value)
        return super().foreign(value)


def identify(request: Any) -> Fingerprint:
    """What tells one request from another. It is opaque if a change in its code could be missed."""
    encode = _Identifier()
    digest = hashlib.sha256(json.dumps(encode(request)).encode())
    for array in encode.arrays:
        digest.update(array.dtype.str.encode() + array.tobytes())
    return Fingerprint(digest.hexdigest(), encode.opaque)


def start_run(
    request: Any, seed: Seed, schedule: Schedule, progress: bool, checkpoint: PathLike | None
) -> Run:
    """The run for a `request`: the model, the data and any other settings that the draws depend on."""
    schedule.require_room(_LEAST_DRAW)
    key, processes = as_key(seed), jax.process_count()
    if checkpoint is None and processes == 1:
        return Run(key, schedule, progress)
    setting = version("jaxcausal"), processes, jax.enable_x64.value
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
