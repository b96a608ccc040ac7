"""The three base error types. Messages are logged, so they must never contain patient data."""

from collections.abc import Mapping
from typing import Any


class UserError(Exception):
    """Invalid input or options. The CLI prints the message without a traceback."""


class InvalidRecordError(Exception):
    """One record cannot be parsed. It is dead-lettered with this message, and processing continues."""


class TransientError(Exception):
    """A server or the disk is unavailable. The same work is retried, and nothing is dropped."""


def get_validation_message(details: Mapping[str, Any]) -> str:
    """Return the message of `details`, an item of Pydantic's `ValidationError.errors()`.

    For a `ValueError` from a validator, this is the exception's own message, without Pydantic's prefix.
    """
    return str(details["ctx"]["error"] if details["type"] == "value_error" else details["msg"])
