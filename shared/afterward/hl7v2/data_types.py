"""Converting HL7 v2 times and coded values to their FHIR forms."""

import re
from datetime import datetime
from functools import lru_cache

from afterward.errors import InvalidRecordError
from afterward.fhir.resources import NO_CONCEPT, Coding, Concept
from afterward.hl7v2.message import NULL, get_component

_TIME = re.compile(r"(\d{4}(?:\d\d){0,5})(\.\d{1,9})?(Z|[-+]\d\d(?::?\d\d)?)?", re.ASCII)
_DATE_LENGTH = len("20240310")
_MAX_CACHED_FIELD_LENGTH = 1000


@lru_cache(maxsize=2000)
def _convert_time(field: str) -> tuple[str, str] | None:
    """Return the ISO 8601 form of the time `field` and its offset, or None. Raises `ValueError`."""
    if not (match := _TIME.fullmatch(field) or _TIME.fullmatch(field := get_component(field))):
        if field in ("", NULL):
            return None
        raise ValueError
    digits, fraction, offset = match.groups("")
    if digits < "1":  # Some senders write an unknown time as zeros.
        return None
    if len(digits) <= _DATE_LENGTH:
        datetime(int(digits[:4]), int(digits[4:6] or 1), int(digits[6:] or 1))  # noqa: DTZ001
        return "-".join(filter(None, (digits[:4], digits[4:6], digits[6:]))), ""
    digits = digits.ljust(14, "0")
    text = f"{digits[:4]}-{digits[4:6]}-{digits[6:8]}T{digits[8:10]}:{digits[10:12]}:{digits[12:]}"
    datetime.fromisoformat(text.replace(":60", ":59") + offset)
    return text + fraction, offset


def split_time(field: str, location: str) -> tuple[str, str] | None:
    """Return the time `field` in ISO 8601 form without its offset, and the offset, or None if it is empty.

    Raises `InvalidRecordError`, naming `location`, such as `PV1-44`, if it is malformed.
    """
    try:
        return _convert_time(field[:_MAX_CACHED_FIELD_LENGTH])
    except ValueError:
        raise InvalidRecordError(
            f"{location} is not an HL7 v2 date or time, such as 202403102100-0500"
        ) from None


def parse_concept(field: str, default_system: str | None = None) -> Concept:
    """Return the code and the alternate code of the coded `field`.

    `default_system` is the system of a first code that names none.
    """
    return _parse_concept(field[:_MAX_CACHED_FIELD_LENGTH], default_system) if field else NO_CONCEPT


@lru_cache(maxsize=20_000)
def _parse_concept(field: str, default_system: str | None) -> Concept:
    codings = (
        Coding(get_component(field, 3) or default_system, get_component(field, 1)),
        Coding(get_component(field, 6) or None, get_component(field, 4)),
    )
    return Concept(tuple(coding for coding in codings if coding.code not in ("", NULL)))


def get_text(field: str, component: int = 1, subcomponent: int = 1) -> str | None:
    """Return `get_component` of `field`, or None if it is empty or the null value."""
    value = get_component(field, component, subcomponent) if field else ""
    return None if value in ("", NULL) else value


def has_value(field: str) -> bool:
    """Return whether `field` has anything but delimiters and spaces, and so changes what is stored."""
    return bool(field.strip("^~& "))
