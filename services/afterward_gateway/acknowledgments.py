"""HL7 v2 acknowledgments (ACKs).

They are built from the bytes of a message's MSH, so that a message that cannot be decoded gets one too, and
its fields are echoed in the sender's own delimiters and character set.
"""

import re
import secrets
import time
from dataclasses import dataclass
from typing import Self

_MAX_HEADER_BYTES = 8192
_MAX_REASON_CHARACTERS = 200
_DELIMITERS = b"|^~\\&"
_HEADER = re.compile(rb"MSH[!-/:-@\[-`{-~][^\r\n\x0b\x1c]*")
_ENCODING_CHARACTERS = re.compile(rb"[!-/:-@\[-`{-~]{4,5}")
_FIELD_NAME = re.compile(rb"\b([A-Z][A-Z0-9]{2})-([0-9]+)")
_VERSIONS_WITH_ONE_ERR_FIELD = (b"2.1", b"2.2", b"2.3", b"2.4")
_CONDITIONS = (b"AL", b"NE", b"ER", b"SU")
"""HL7 table 0155: always, never, on error, on success."""


@dataclass(frozen=True)
class MessageHeader:
    """The raw fields of an MSH segment. The index in `fields` is the field's number."""

    fields: list[bytes]

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Return the first MSH near the start of `data`, or a header with empty fields if there is none."""
        match = _HEADER.search(data, 0, _MAX_HEADER_BYTES)
        segment = match[0] if match else b"MSH" + _DELIMITERS
        separator = segment[3:4]
        fields = [b"MSH", separator, *segment[4:].split(separator)]
        if not _ENCODING_CHARACTERS.fullmatch(fields[2]) or len(set(fields[2])) < len(fields[2]):
            fields[2] = _DELIMITERS.replace(separator, b"")[-4:]
        return cls(fields)

    def get_field(self, number: int) -> bytes:
        return self.fields[number] if number < len(self.fields) else b""

    def get_component(self, number: int, component: int = 1) -> bytes:
        """Return the 1-based `component` of field `number`, trimmed and in upper case."""
        components = self.get_field(number).split(self.fields[2][:1])
        return components[component - 1].strip().upper() if component <= len(components) else b""

    @property
    def sender_key(self) -> bytes:
        """The message key on `fhir.events`. One key for each sender keeps its messages in order."""
        return (b"hl7v2/%b/%b" % (self.get_component(3), self.get_component(4)))[:256]


def select_ack_codes(header: MessageHeader, *, is_success: bool, force_original: bool = False) -> list[bytes]:
    """Return the MSA-1 code of each ACK that `header` requests, in sending order.

    With `force_original`, MSH-15 and MSH-16 are ignored. An ACK is never acknowledged.
    """
    if header.get_component(9) == b"ACK":
        return []
    accept, application = (
        value if value in _CONDITIONS else None for value in map(header.get_component, (15, 16))
    )
    if force_original or not (accept or application):
        return [b"AA" if is_success else b"AE"]
    if not accept and application == b"NE":
        accept = b"AL"  # The sender has declined only the application ACK, and may be waiting.
    met_conditions = (b"AL", b"SU" if is_success else b"ER")
    requested = ((accept, b"CA", b"CE"), (application, b"AA", b"AE"))
    codes = [
        success_code if is_success else error_code
        for condition, success_code, error_code in requested
        if condition in met_conditions
    ]
    return codes if is_success else codes[:1]  # No application ACK follows a negative accept ACK.


def build_ack(header: MessageHeader, code: bytes, reason: str = "") -> bytes:
    """Return the ACK with MSA-1 `code` for the message of `header`. A `reason` goes in MSA-3 and an ERR."""
    get_field, separator, join_components = header.get_field, header.fields[1], header.fields[2][:1].join
    version, event = get_field(12) or b"2.5.1", header.get_component(9, 2)
    msh = [b"MSH", get_field(2), *map(get_field, (5, 6, 3, 4))]
    msh += [time.strftime("%Y%m%d%H%M%S+0000", time.gmtime()).encode(), b""]
    msh += [join_components([b"ACK", event] if version == b"2.3" else [b"ACK", event, b"ACK"])]
    msh += [secrets.token_hex(10).encode(), get_field(11) or b"P", version]
    if get_field(18):
        msh += [b""] * 5 + [get_field(18)]
    segments = [msh, [b"MSA", code, get_field(10)]]
    if reason:
        text = _escape_reason(reason, header)
        segments[1].append(text)
        field_name = _FIELD_NAME.search(text)
        location = [field_name[1], b"", field_name[2]] if field_name else [b"", b"", b""]
        if version.startswith(_VERSIONS_WITH_ONE_ERR_FIELD):
            segments.append([b"ERR", join_components([*location, b"207"])])
        else:
            error_code = join_components([b"207", b"Application error", b"HL70357"])
            segments.append([b"ERR", b"", join_components(location), error_code, b"E", b"", b"", b"", text])
    return b"".join(separator.join(segment) + b"\r" for segment in segments)


def _escape_reason(reason: str, header: MessageHeader) -> bytes:
    """Return `reason` as printable ASCII, with the delimiters of `header` escaped."""
    delimiters = (header.fields[1] + header.fields[2]).decode()
    escape = delimiters[3]
    table = dict.fromkeys(range(32), " ") | {
        ord(delimiter): f"{escape}{letter}{escape}"
        for delimiter, letter in zip(delimiters, "FSRETP", strict=False)
    }
    return reason[:_MAX_REASON_CHARACTERS].translate(table).encode("ascii", "ignore")
