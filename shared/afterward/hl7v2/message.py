"""Decoding one HL7 v2 message into segments, and reading their fields.

A message with other delimiters is rewritten to the standard `|^~\\&` when it is decoded, so every field's
text has one syntax.
"""

import re
from contextlib import suppress

from afterward.errors import InvalidRecordError
from afterward.hl7v2.splitting import MAX_MESSAGE_BYTES
from afterward.site_config.hl7v2 import Hl7v2Settings

type Segment = list[str]
"""The segment's name, then its fields, still escaped. The index is the field's number, also in MSH."""

NULL = '""'
"""The value that clears a field."""

_DELIMITERS = "|^~\\&"
_ESCAPE_LETTERS = "FSRET"
_UNESCAPED = dict(zip(_ESCAPE_LETTERS, _DELIMITERS, strict=True)) | {"P": "#", ".br": "\n", "H": "", "N": ""}
_ESCAPES = str.maketrans(
    {delimiter: f"\\{letter}\\" for letter, delimiter in zip(_ESCAPE_LETTERS, _DELIMITERS, strict=True)}
    | {"\r": "\\X0D\\", "\n": "\\X0A\\", "\x0b": "\\X0B\\", "\x1c": "\\X1C\\"}
)
_ESCAPE_SEQUENCE = re.compile(r"\\([FSRETPHN]|\.br|X(?:[0-9A-Fa-f]{2})+)\\")
_HEADER = re.compile(r"MSH([!-/:-@\[-`{-~])((?:(?!\1)[!-/:-@\[-`{-~]){2,5})\1")
_HEADER_LINE = re.compile(rb"[^\r\n]*")
_SEGMENT_START = re.compile(r"[A-Z][A-Z0-9]{2}(?:\||\Z)")
_CODECS = {f"8859/{part}": f"iso8859-{part}" for part in (2, 3, 4, 5, 6, 7, 8, 9, 15)} | {
    "GB 18030-2000": "gb18030",
    "BIG-5": "big5",
    "KS X 1001": "euc-kr",
}
"""By MSH-18. The others are ASCII, Latin-1 or UTF-8, which the bytes distinguish more reliably."""


class Hl7v2Message:
    """A decoded message. `segments[0]` is its MSH."""

    __slots__ = ("segments",)

    def __init__(self, segments: list[Segment]) -> None:
        self.segments = segments

    def find_segment(self, name: str) -> Segment:
        """Return the first segment called `name`, or one without fields."""
        for segment in self.segments:
            if segment[0] == name:
                return segment
        return [name]

    def get_field(self, name: str, number: int) -> str:
        """Return the escaped text of field `number` of the first segment `name`, or ""."""
        return get_field(self.find_segment(name), number)

    def get_value(self, name: str, number: int, component: int = 1) -> str:
        """Return the unescaped `component` of the first repetition of `get_field(name, number)`."""
        return get_component(self.get_field(name, number), component)


def get_field(segment: Segment, number: int) -> str:
    """Return the escaped text of field `number` of `segment`, or "" if the segment ends before it."""
    return segment[number] if number < len(segment) else ""


def get_component(field: str, component: int = 1, subcomponent: int = 1) -> str:
    """Return one unescaped, trimmed value of the first repetition of `field`, or "" if it is absent."""
    components = (field.partition("~")[0] if "~" in field else field).split("^", component)
    if len(components) < component:
        return ""
    value = components[component - 1]
    if "&" in value or subcomponent > 1:
        value = get_field(value.split("&"), subcomponent - 1)
    return (unescape_text(value) if "\\" in value else value).strip()


def escape_text(text: str) -> str:
    """Return `text` with the standard delimiters, line ends and MLLP's frame bytes escaped."""
    return text.translate(_ESCAPES)


def unescape_text(text: str) -> str:
    """Return `text` with its escape sequences replaced. An unknown sequence is kept as it is."""
    return _ESCAPE_SEQUENCE.sub(_replace_escape_sequence, text)


def _replace_escape_sequence(match: re.Match[str]) -> str:
    sequence = match[1]
    return _decode_undeclared(bytes.fromhex(sequence[1:])) if sequence[0] == "X" else _UNESCAPED[sequence]


def decode_message(data: bytes, settings: Hl7v2Settings) -> Hl7v2Message:
    """Decode one message of `split_messages`. Segments may end with CR, LF or CRLF.

    Raises `InvalidRecordError` if `data` is over `MAX_MESSAGE_BYTES` or has no valid MSH-1 and MSH-2.
    """
    if len(data) > MAX_MESSAGE_BYTES:
        raise InvalidRecordError(f"the HL7 v2 message exceeds the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
    text = data.decode("ascii") if data.isascii() else _decode_text(data, settings)
    if not text.startswith("MSH|^~\\&|"):
        text = _standardize_delimiters(text)
    lines = _split_lines(text) if "\n" in text else text.split("\r")
    segments = [line.split("|") for line in lines if line]
    segments[0].insert(1, "|")
    return Hl7v2Message(segments)


def _split_lines(text: str) -> list[str]:
    """Split `text`, which has line feeds, into segments. A line that starts none continues the last one."""
    segments: list[list[str]] = []
    for line in text.replace("\r", "\n").split("\n"):
        if _SEGMENT_START.match(stripped := line.lstrip()):
            segments.append([stripped])
        elif stripped:
            segments[-1].append(line)
    return [" ".join(lines) for lines in segments]


def _decode_text(data: bytes, settings: Hl7v2Settings) -> str:
    """Decode `data` with the site's character set for its sender, else MSH-18's, else a detected one."""
    header_line = _HEADER_LINE.match(data)
    header = _standardize_delimiters(header_line[0].decode("latin-1") if header_line else "").split("|")
    header.insert(1, "|")
    application, facility, declared = (get_component(get_field(header, number)) for number in (3, 4, 18))
    configured = settings.sender_charsets.get(application) or settings.sender_charsets.get(facility)
    if codec := configured or settings.charset or _CODECS.get(declared.upper()):
        with suppress(UnicodeError):
            return data.decode(codec)
    return _decode_undeclared(data)


def _decode_undeclared(data: bytes) -> str:
    """Decode `data` as UTF-8 if it is valid, and otherwise as Windows-1252, which extends Latin-1."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _standardize_delimiters(text: str) -> str:
    """Return the message `text` with the standard delimiters. Raises `InvalidRecordError` without an MSH."""
    header = _HEADER.match(text)
    if not header:
        raise InvalidRecordError(
            "MSH-2 is not a list of delimiters, such as ^~\\&"
            if text.startswith("MSH")
            else "the text does not begin with an MSH segment, as an HL7 v2 message does"
        )
    # A message that was copied from source code has its backslash doubled.
    delimiters, body = (header[1] + header[2].replace("\\\\", "\\"))[:5], text[header.end() :]
    if len(set(delimiters)) < len(delimiters):
        raise InvalidRecordError("MSH-2 has the same delimiter twice")
    if delimiters != _DELIMITERS:
        table = _ESCAPES | str.maketrans("\r\n" + delimiters, "\r\n" + _DELIMITERS[: len(delimiters)])
        body = body.translate(table) if len(delimiters) < 4 else _translate_body(body, delimiters, table)
    return f"MSH{_DELIMITERS}|{body}"


def _translate_body(body: str, delimiters: str, table: dict[int, str | int]) -> str:
    """Translate `body` by `table`, replacing each escape sequence for one of `delimiters` with its text."""
    escape = re.escape(delimiters[3])
    parts = re.split(f"{escape}([{_ESCAPE_LETTERS[: len(delimiters)]}]){escape}", body)
    return "".join(
        escape_text(delimiters[_ESCAPE_LETTERS.index(part)]) if index % 2 else part.translate(table)
        for index, part in enumerate(parts)
    )
