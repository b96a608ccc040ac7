"""Recognizing HL7 v2 bytes, and splitting a file or request body into messages."""

import re
from collections.abc import Iterator

MAX_MESSAGE_BYTES = 16 * 2**20
"""One message, which may embed a document."""

# Whitespace, MLLP's frame bytes, a DOS end-of-file mark, and UTF-8 byte-order marks.
_PADDING = rb"(?:[\s\x0b\x1c\x1a]|\xef\xbb\xbf)*+"
_DELIMITER = rb"[!-/:-@\[-`{-~]"
_START = re.compile(_PADDING + rb"(?:MSH|FHS|BHS)" + _DELIMITER)
_LEADING_PADDING = re.compile(_PADDING)
_TRAILING_PADDING = b" \t\r\n\x0b\x1c\x1a"
# Each begins with a literal, which is several times faster to search for than a line end.
_BOUNDARY_SEGMENTS = (
    *((name, re.compile(name + _DELIMITER)) for name in (b"MSH", b"FHS", b"BHS")),
    *((name, re.compile(name + rb"(?:%b|[\r\n]|\Z)" % _DELIMITER)) for name in (b"BTS", b"FTS")),
)
_LINE_START = re.compile(rb"[\r\n\x0b\x1c][ \t]*+(?:\xef\xbb\xbf)?+\Z")
_MAX_INDENT_BYTES = 64
_STANDARD_HEADER = b"MSH|^~\\&"
_BATCH_SEGMENT = re.compile(rb"[FB](?:HS|TS)[^\r\n]*+")


def is_hl7v2(data: bytes) -> bool:
    """Return whether `data` begins with an MSH, FHS or BHS segment, after any padding."""
    return _START.match(data) is not None


def iter_messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield `(byte offset, message)` for each message in `data`, without frame bytes and batch segments.

    Text that is in no message is yielded like a message, so that `decode_message` rejects it and nothing is
    silently lost.
    """
    start = 0
    for end in (*_find_boundaries(data), len(data)):
        if not data.startswith(b"MSH", start):
            start = _skip_wrapper(data, start, end)
        if message := data[start:end].removesuffix(b"\xef\xbb\xbf").rstrip(_TRAILING_PADDING):
            yield start, message
        start = end


def iter_numbered_messages(data: bytes, first_line: int = 1) -> Iterator[tuple[int, bytes]]:
    """Yield `(line number, message)` for each message in `data`, which begins at line `first_line`."""
    line_number, counted_offset = first_line, 0
    for offset, message in iter_messages(data):
        line_number += count_lines(data[counted_offset:offset])
        counted_offset = offset
        yield line_number, message


def count_lines(data: bytes) -> int:
    """Return the number of line ends in `data`: CR, LF or CRLF."""
    line_feed_count = data.count(b"\n")
    return data.count(b"\r") + (line_feed_count and line_feed_count - data.count(b"\r\n"))


def split_messages(data: bytes) -> list[bytes]:
    """Return the messages of `iter_messages(data)`."""
    if data.startswith(b"MSH") and not _find_boundaries(data):
        return [data.rstrip(_TRAILING_PADDING)]
    return [message for _, message in iter_messages(data)]


def find_last_boundary(data: bytes) -> int:
    """Return the offset of the last message or batch segment in `data` after its first, or 0."""
    return max(_find_boundaries(data), default=0)


def _find_boundaries(data: bytes) -> list[int]:
    """Return the sorted offsets of the MSH and batch segments in `data`, apart from one at offset 0.

    A standard MSH counts even inside a line, as after concatenating files that lack a final line end.
    """
    offsets = []
    for name, pattern in _BOUNDARY_SEGMENTS:
        if data.find(name, 1) > 0:
            offsets += [
                offset
                for match in pattern.finditer(data, 1)
                if data.startswith(_STANDARD_HEADER, offset := match.start())
                or _LINE_START.search(data, max(offset - _MAX_INDENT_BYTES, 0), offset)
            ]
    return sorted(offsets)


def _skip_wrapper(data: bytes, start: int, end: int) -> int:
    """Return the offset in `data[start:end]` that follows any padding and one batch segment."""
    for pattern in (_LEADING_PADDING, _BATCH_SEGMENT, _LEADING_PADDING):
        if match := pattern.match(data, start, end):
            start = match.end()
    return start
