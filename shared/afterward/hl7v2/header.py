"""What all segments of one message share: its event, its time and the mode of processing."""

from hashlib import blake2b

from afterward.errors import InvalidRecordError
from afterward.fhir.context import ParseContext
from afterward.fhir.datetimes import TimeRange, is_imprecise
from afterward.hl7v2.data_types import split_time
from afterward.hl7v2.message import Hl7v2Message, get_field

TEST_PREFIX = "test-"
"""The start of the ids and numbers in test and debug messages, which keeps them apart from real ones."""

_DATE_LENGTH = len("2024-03-10")


class Header:
    """The MSH segment of `message`, whose MSH-9 gives `message_type` and `event`.

    Raises `InvalidRecordError` if the message has no valid time.
    """

    __slots__ = (
        "_offset",
        "context",
        "event",
        "is_simulated",
        "message",
        "message_type",
        "prefix",
        "sent",
        "sent_text",
    )

    def __init__(
        self, message: Hl7v2Message, message_type: str, event: str, is_test: bool, context: ParseContext
    ) -> None:
        self.message, self.message_type, self.event, self.context = message, message_type, event, context
        self.prefix = TEST_PREFIX if is_test else ""
        self.is_simulated = is_test or get_field(message.segments[0], 8) == "HTEST"
        field, location = get_field(message.segments[0], 7), "MSH-7"
        if not field and (field := message.get_field("EVN", 2)):  # MSH-7 is optional before version 2.4.
            location = "EVN-2"
        parts = split_time(field, location)
        self._offset = parts[1] if parts else ""
        self.sent_text = self.convert_time(field, location)
        sent = context.times.parse_range(self.sent_text, location)
        if sent is None or is_imprecise(sent):
            raise InvalidRecordError("MSH-7 does not give the day and time of the message")
        self.sent = sent[1]

    def compute_digest(self) -> bytes:
        """Return a hash of MSH-10, which distinguishes a resend from an equal message of the same time."""
        return blake2b(get_field(self.message.segments[0], 10).encode(), digest_size=6).digest()

    def convert_time(self, field: str, location: str) -> str | None:
        """Return the time `field` in FHIR's form, or None. Without an offset it has that of MSH-7.

        Raises `InvalidRecordError`, naming `location`, if it is malformed or its time zone is unknown.
        """
        if not (field and (parts := split_time(field, location))):
            return None
        text, offset = parts
        if len(text) <= _DATE_LENGTH:
            return text
        if not (offset or self._offset or self.context.site.timezone):
            raise InvalidRecordError(f"{location} has no offset, and the site file sets no `timezone`")
        return text + (offset or self._offset)

    def convert_optional_time(self, field: str, location: str) -> str | None:
        """Return `convert_time`, or count an invalid time and return None, so that the message is kept."""
        try:
            return self.convert_time(field, location)
        except InvalidRecordError:
            self.context.stats.dropped[f"unreadable times in {location}"] += 1
            return None

    def parse_day_or_time(self, field: str, location: str) -> TimeRange | None:
        """Return the range of `convert_time`. Raises `InvalidRecordError` for a month or a year too."""
        time_range = self.context.times.parse_range(self.convert_time(field, location), location)
        if time_range and is_imprecise(time_range):
            raise InvalidRecordError(f"{location} gives only a month or a year, where the day is needed")
        return time_range
