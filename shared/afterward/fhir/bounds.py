"""Truncating the text and lists of a fact, so that no single record can make an event too large."""

import re
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import astuple

from afterward.chart.facts import Fact
from afterward.fhir.limits import MAX_LIST_LENGTH, MAX_TEXT_LENGTH
from afterward.fhir.parse_stats import ParseStats

TRUNCATED = (
    f"fields cut to {MAX_TEXT_LENGTH} characters or {MAX_LIST_LENGTH} items, or cleared of control codes"
)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_SMALL_FACT_BYTES = min(MAX_TEXT_LENGTH, MAX_LIST_LENGTH)
_encode = msgpack.Encoder().encode


def truncate_fact(fact: Fact, body: bytes, stats: ParseStats) -> None:
    """Truncate the oversized fields of `fact` in place, and replace control characters with spaces.

    `body` is its JSON, in which a control character needs a backslash. Changed fields are counted in `stats`.
    """
    if len(_encode(fact)) <= _SMALL_FACT_BYTES and b"\\" not in body:
        return
    for name in fact.__struct_fields__[2:]:  # `resource` and `key` are rejected if they are too long
        value = getattr(fact, name)
        if (truncated := _truncate_value(value)) != value:
            setattr(fact, name, truncated)
            stats.repaired[TRUNCATED] += 1


def _truncate_value(value: Any) -> Any:
    """Return `value` with all nested strings and tuples truncated, and control characters replaced."""
    if isinstance(value, str):
        return _CONTROL_CHARACTERS.sub(" ", value[:MAX_TEXT_LENGTH])
    if isinstance(value, tuple):
        return tuple(map(_truncate_value, value[:MAX_LIST_LENGTH]))
    if isinstance(value, Struct):
        return type(value)(*map(_truncate_value, astuple(value)))
    return value
