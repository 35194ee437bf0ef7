import os
import tempfile

import jax
import matplotlib
import pytest

matplotlib.use("agg")

_COMPILATIONS = []


def pytest_configure(config):
    """Give the run one cache of compiled code, which its workers and their subprocesses inherit."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="jaxcausal-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    # JAX read the environment when it was imported.
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _record(event, duration, **details):
    if event.endswith("backend_compile_duration"):
        _COMPILATIONS.append(details)


jax.monitoring.register_event_duration_secs_listener(_record)


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX compiles something, or reads it from the cache."""
    for _ in ("compiled", "read from the cache"):
        _COMPILATIONS.clear()
        jax.jit(lambda x: x + 1)(0)
        assert _COMPILATIONS
    _COMPILATIONS.clear()
    return _COMPILATIONS
