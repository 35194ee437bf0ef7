"""A file of every chain's state and draws so far, from which an interrupted fit goes on."""

import itertools
import threading
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxcausal.common.files import PathLike, replacing
from jaxcausal.common.notices import warn

SECONDS_BETWEEN = 2.0
_MOST_TIME = 0.05
_DAMAGE = ValueError, KeyError, EOFError, OSError, RuntimeError, zipfile.BadZipFile


class Reached(NamedTuple):
    """How far one chain has got: its sweeps, and the leaves of its state and of its draws."""

    sweeps: int
    state: Sequence[np.ndarray]
    draws: Sequence[np.ndarray]


class Checkpoint:
    """The chains of the request with this digest. Each process has a file of its own.

    Raises:
        ValueError: If the file is of another request, or no checkpoint. It is left as it is.
    """

    def __init__(self, path: PathLike, digest: str) -> None:
        self.path, self._digest = Path(path).expanduser(), digest
        if jax.process_index():
            self.path = self.path.with_name(f"{self.path.name}.{jax.process_index()}")
        self._lock, self._due = threading.Lock(), time.monotonic() + SECONDS_BETWEEN
        self._changed = False
        self.chains: dict[int, Reached] = self._read() if self.path.exists() else {}
        if not self.chains:
            # A path that cannot be written to is best found now.
            self._write({})

    def record(self, chains: Mapping[int, Reached]) -> None:
        """Note some chains' progress, and write the file if it is due."""
        with self._lock:
            self.chains |= chains
            self._changed = True
            if time.monotonic() >= self._due:
                self._flush()

    def flush(self) -> None:
        """Write what has been recorded."""
        with self._lock:
            if self._changed:
                self._flush()

    def _flush(self) -> None:
        started = time.monotonic()
        try:
            self._write(self.chains)
            self._changed = False
        except OSError as error:
            warn(f"The checkpoint {self.path} was not updated, and the fit goes on: {error}")
        spent = time.monotonic() - started
        self._due = time.monotonic() + max(SECONDS_BETWEEN, spent / _MOST_TIME)

    def _write(self, chains: Mapping[int, Reached]) -> None:
        index = [(k, own.sweeps, len(own.state), len(own.draws)) for k, own in chains.items()]
        arrays = [array for own in chains.values() for array in (*own.state, *own.draws)]
        with replacing(self.path) as file:
            np.savez(file, *arrays, index=index, jaxcausal=self._digest)

    def _read(self) -> dict[int, Reached]:
        with self.path.open("rb") as file:
            try:
                # NumPy stops where a header says to, which may be short of the checksum.
                if damaged := zipfile.ZipFile(file).testzip():
                    raise ValueError(f"the checksum of {damaged} does not match")
                with np.lib.npyio.NpzFile(file) as stored:
                    digest, index = str(stored["jaxcausal"]), stored["index"].tolist()
                    arrays = (stored[f"arr_{k}"] for k in itertools.count())
                    chains = {
                        chain: Reached(sweeps, *([next(arrays) for _ in range(n)] for n in sizes))
                        for chain, sweeps, *sizes in index
                    }
            except _DAMAGE as error:
                raise ValueError(
                    f"{self.path} is not a checkpoint, or is damaged ({error}). Give another path "
                    "as checkpoint=, or delete the file."
                ) from None
        if digest != self._digest:
            raise ValueError(
                f"The checkpoint {self.path} was made from other data, settings or seed, with a "
                "learner or prior that computed something else, by another version, or with another "
                "number of processes. Give another path as checkpoint=, or delete the file."
            )
        return chains
