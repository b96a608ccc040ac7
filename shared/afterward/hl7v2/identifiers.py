"""Record and visit numbers, and the ids that are derived from them."""

import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from afterward.chart.record_numbers import is_placeholder
from afterward.errors import InvalidRecordError
from afterward.fhir.limits import MAX_ID_LENGTH, MAX_LIST_LENGTH
from afterward.hl7v2.data_types import get_text
from afterward.hl7v2.message import decode_message
from afterward.hl7v2.splitting import split_messages
from afterward.site_config.schema import Site

_UNSAFE_ID_CHARACTER = re.compile(r"[^A-Za-z0-9._-]")
_RECORD_NUMBER_RANKS = {"MR": 0, "MRN": 0, "PI": 1, "PT": 1, "": 2}
_OTHER_TYPE_RANK = 3
_NUMBER_FIELDS = {"PID": slice(2, 4), "MRG": slice(1, 2)}
_NON_RECORD_TYPES = frozenset(("SS", "SSN", "DL", "PPN", "NI", "TAX", "MA", "MC", "AN", "VN"))
"""Numbers that must not be displayed as an id, or that do not identify one record."""


class Number(NamedTuple):
    """One repetition of an identifier field (CX)."""

    value: str
    authority: str
    type: str
    system: str | None
    """The FHIR identifier system."""
    id: str
    """`AUTHORITY-NUMBER`. A character that FHIR does not allow in an id is a period and its hex code."""


def parse_numbers(field: str, location: str, default_type: str, prefix: str, site: Site) -> list[Number]:
    """Return the numbers in the identifier `field`. `prefix` is added to each value and id.

    `default_type` selects the site's system for a number without a type. Raises `InvalidRecordError`, naming
    `location`, for a number that is too long.
    """
    numbers = []
    systems = site.hl7v2.identifier_systems
    for repetition in field.split("~")[:MAX_LIST_LENGTH]:
        if not (value := get_text(repetition)) or is_placeholder(value, site.placeholder_record_numbers):
            continue
        universal_id = get_text(repetition, 4, 2)
        authority = get_text(repetition, 4) or universal_id or ""
        number_type = (get_text(repetition, 5) or "").upper()
        id_ = _UNSAFE_ID_CHARACTER.sub(_escape_character, f"{authority}-{value}" if authority else value)
        if len(id_) > MAX_ID_LENGTH // 2:
            raise InvalidRecordError(f"{location} gives an id of more than {MAX_ID_LENGTH // 2} characters")
        system = systems.get(f"{authority}^{number_type or default_type}") or systems.get(authority)
        if not system and universal_id and get_text(repetition, 4, 3) == "ISO":
            system = f"urn:oid:{quote(universal_id)}"
        elif not system and authority:
            system = f"urn:hl7v2:{quote(authority)}"
        numbers.append(Number(prefix + value, authority, number_type, system, prefix + id_))
    return numbers


def _escape_character(match: re.Match[str]) -> str:
    return f".{ord(match[0]):02X}"


def list_patient_ids(document: bytes, site: Site) -> set[str]:
    """Return every id that a PID or MRG segment in `document` could give, even in an invalid message."""
    ids: set[str] = set()
    for data in split_messages(document):
        try:
            segments = decode_message(data, site.hl7v2).segments
        except InvalidRecordError:
            segments = [line.decode(errors="replace").split("|") for line in data.splitlines()]
        for segment in segments:
            for field in segment[_NUMBER_FIELDS.get(segment[0], slice(0))]:
                with suppress(InvalidRecordError):
                    ids.update(number.id for number in parse_numbers(field, "", "MR", "", site))
    return ids


def select_record_number(numbers: list[Number], location: str, site: Site) -> Number:
    """Return the one of `numbers` that gives the patient's id.

    Raises `InvalidRecordError`, naming `location`, if none does.
    """
    authorities = site.hl7v2.record_number_authorities
    candidates = [
        number
        for number in numbers
        if number.type not in _NON_RECORD_TYPES and (not authorities or number.authority in authorities)
    ]
    if not candidates:
        raise InvalidRecordError(
            f"{location} has no record number of an authority in `hl7v2.record_number_authorities`"
            if authorities
            else f"{location} has no record number, or only a placeholder such as UNKNOWN"
        )
    return min(
        candidates,
        key=lambda number: (
            authorities.index(number.authority) if authorities else 0,
            _RECORD_NUMBER_RANKS.get(number.type, _OTHER_TYPE_RANK),
        ),
    )
