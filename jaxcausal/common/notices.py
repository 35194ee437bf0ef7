"""Warnings that point at the user's own line."""

import warnings
from pathlib import Path

_PACKAGE = f"{Path(__file__).parents[1]}{Path('/')}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first frame outside this package."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE,))


class AssumptionWarning(UserWarning):
    """The data plainly reject something that a model assumes.

    Example:
        with warnings.catch_warnings(action="error", category=jc.AssumptionWarning):
            fit.compare(regimes, seed=1)  # stops if a model misses the treatment's distribution
    """
