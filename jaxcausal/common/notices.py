"""Warnings that point at the user's own line."""

import warnings
from pathlib import Path

_PACKAGE = f"{Path(__file__).parents[1]}{Path('/')}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first frame outside this package."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE,))
