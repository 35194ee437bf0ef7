import jax
import matplotlib
import pytest

matplotlib.use("agg")

_COMPILATIONS = []


def _record(event, duration, **details):
    if event.endswith("backend_compile_duration"):
        _COMPILATIONS.append(details)


jax.monitoring.register_event_duration_secs_listener(_record)


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX compiles something."""
    _COMPILATIONS.clear()
    jax.jit(lambda x: x + 1)(0)
    assert _COMPILATIONS
    _COMPILATIONS.clear()
    return _COMPILATIONS
