"""Work shared among the processes of `jax.distributed`, each of which runs the same program."""

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jaxtyping import Int, PyTree

_MESSAGE = 2**26


def _shares(count: int) -> list[np.ndarray]:
    return [np.arange(k, count, jax.process_count()) for k in range(jax.process_count())]


def own_share(count: int) -> Int[np.ndarray, " item"]:
    """This process's items, of `count` that are dealt out in turn."""
    return _shares(count)[jax.process_index()]


def exchange(arrays: PyTree) -> None:
    """Fill in the rows of the other processes' shares. Each must have filled in its own."""
    if jax.process_count() == 1:
        return
    for array in jax.tree.leaves(arrays):
        if not array.size:
            continue
        # As bytes, nothing is rounded to JAX's default precision on the way.
        rows, shares = array.reshape(len(array), -1).view(np.uint8), _shares(len(array))
        own = np.resize(shares[jax.process_index()], len(shares[0]))
        step = max(_MESSAGE // len(array), 1)
        for start in range(0, rows.shape[1], step):
            part = rows[:, start : start + step]
            for share, received in zip(shares, process_allgather(part[own]), strict=True):
                part[share] = received[: len(share)]


def require_agreement(digest: str) -> None:
    """Refuse to pool work unless every process has the same hexadecimal digest of its request."""
    digests = process_allgather(np.frombuffer(bytes.fromhex(digest), np.uint8))
    if (digests != digests[0]).any():
        raise ValueError(
            "The processes differ in their data, model, settings or seed. They share the work of "
            "one analysis, so each must run the same program on the whole table."
        )
