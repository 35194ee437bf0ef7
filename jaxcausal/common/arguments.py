"""Checks of numeric arguments."""

from numbers import Real

import jax
import numpy as np


def require_count(name: str, value: int, least: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_number(name: str, value: object) -> None:
    """Refuse anything but a finite number."""
    scalar = isinstance(value, jax.Array | np.ndarray) and value.ndim == 0
    if not (scalar or isinstance(value, Real)) or not np.isfinite(np.asarray(value, float)):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
