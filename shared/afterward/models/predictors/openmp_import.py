"""Import of libraries whose wheels depend on the system's OpenMP runtime."""

from importlib import import_module
from typing import Any

from afterward.errors import UserError


def import_openmp_library(name: str) -> Any:
    """Import the module `name`. Raises `UserError` with installation advice if it fails to load."""
    try:
        return import_module(name)
    except (OSError, ValueError) as error:  # XGBoost wraps the loader's error in a ValueError
        raise UserError(
            f"Cannot load {name}: {error}\n"
            "It needs the system's OpenMP library. If that is missing, install it with "
            "'apt-get install libgomp1' (Debian, Ubuntu), 'dnf install libgomp' (Fedora, RHEL) "
            "or 'brew install libomp' (macOS)."
        ) from None
