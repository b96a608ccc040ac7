"""The format of `fhir.rejected`: the original record, with headers for its location and the reason."""

import re
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from afterward.bus.base import BACKFILL_HEADER, FHIR_EVENTS, MAX_MESSAGE_BYTES, Message, Record

_LOCATION_HEADER = "afterward-place"
_REASON_HEADER = "afterward-reason"
_TOPIC_HEADER = "afterward-topic"
_MAX_HEADER_CHARACTERS = 2000
_HL7V2_HEADER = re.compile(rb"\W*+(?:MSH|FHS|BHS)[^\r\n]*")

RESENT_HEADER = "afterward-resent"
"""Marks a message that `afterward rejected resend` published."""


def truncate_record(record: bytes, max_bytes: int) -> bytes:
    """Return `record` cut to at most `max_bytes`.

    An HL7 v2 message is cut to its first segment, since a longer prefix would be valid when it is resent.
    """
    if len(record) <= max_bytes:
        return record
    header = _HL7V2_HEADER.match(record, 0, max_bytes)
    return header[0] if header else record[:max_bytes]


class DeadLetterMessage(Struct, frozen=True):
    """An unusable record, with what is needed to diagnose and resend it."""

    location: str
    """Such as `labs.ndjson, line 7, entry 2`."""
    reason: str
    record: bytes
    """On the topic it is truncated to `MAX_MESSAGE_BYTES`."""
    is_backfill: bool = False
    topic: str = FHIR_EVENTS
    """The topic to which it is resent."""
    key: bytes | None = None
    time: int | None = None
    """The original record time. A resent record keeps it, and so never supersedes a later version."""

    def to_original_message(self) -> Message:
        """Return the message without its dead-letter headers, for resending to `topic`."""
        headers = [(BACKFILL_HEADER, b"1")] if self.is_backfill else []
        return Message(self.key, truncate_record(self.record, MAX_MESSAGE_BYTES), headers, self.time)

    def to_message(self) -> Message:
        """Return the message to publish on `fhir.rejected`."""
        header_texts = {
            _LOCATION_HEADER: self.location,
            _REASON_HEADER: self.reason,
            _TOPIC_HEADER: self.topic,
        }
        headers = [
            (name, text[:_MAX_HEADER_CHARACTERS].encode(errors="replace"))
            for name, text in header_texts.items()
        ]
        original = self.to_original_message()
        return replace(original, headers=[*original.headers, *headers])

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Parse a record that was consumed from `fhir.rejected`."""
        location, reason, topic = (
            (record.get_header(name) or b"").decode(errors="replace")
            for name in (_LOCATION_HEADER, _REASON_HEADER, _TOPIC_HEADER)
        )
        is_backfill = record.get_header(BACKFILL_HEADER) is not None
        return cls(
            location, reason, record.value or b"", is_backfill, topic or FHIR_EVENTS, record.key, record.time
        )
