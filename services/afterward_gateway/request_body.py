"""Receiving, decompressing and splitting a request body, within the size limits."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from io import BytesIO

from fastapi import Request

from afterward.fhir.decoding import FHIR_JSON, remove_bom
from afterward.fhir.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from afterward_gateway.capacity import SMALL_REQUEST_BYTES, Reservation
from afterward_gateway.ingest_batch import MAX_REQUEST_RECORDS, PayloadTooLargeError
from afterward_gateway.responses import FHIR_NDJSON, HL7V2_MEDIA_TYPE, IngestHttpError

_BYTES_PER_VALUE = 128
"""Reserved per JSON value, since a document of empty objects takes far more memory than its size."""
_CHUNK_BYTES = 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_TOO_LARGE = f"exceeds the limit of {MAX_DOCUMENT_BYTES >> 20} MiB. Send it in parts."


async def receive_body(request: Request, reservation: Reservation) -> bytes:
    """Return the body of `request` as sent, growing `reservation` as it arrives.

    An unsupported encoding or media type, or a declared size over the limit, is rejected before any is read.
    """
    if request.headers.get("content-encoding", "identity").lower() not in ("identity", "gzip", "x-gzip"):
        raise IngestHttpError(415, "not-supported", "The only Content-Encoding that is read is gzip.")
    if any(fragment in _get_media_type(request) for fragment in ("xml", "multipart")):
        raise IngestHttpError(415, "not-supported", f"Send {FHIR_JSON}, {FHIR_NDJSON} or {HL7V2_MEDIA_TYPE}.")
    declared_size = int(request.headers.get("content-length", 0))
    if declared_size > MAX_DOCUMENT_BYTES:
        raise PayloadTooLargeError(f"The request {_TOO_LARGE}")
    reservation.check_size(declared_size)
    body = BytesIO()
    async for chunk in request.stream():
        if body.tell() + len(chunk) > MAX_DOCUMENT_BYTES:
            raise PayloadTooLargeError(f"The request {_TOO_LARGE}")
        reservation.reserve_bytes(body.tell() + len(chunk))
        body.write(chunk)
    # The minimum bounds the number of requests that wait for a thread.
    reservation.reserve_bytes(SMALL_REQUEST_BYTES)
    return body.getvalue()


def _get_media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].lower()


def is_ndjson(request: Request) -> bool:
    """Return whether the Content-Type of `request` is a newline-delimited JSON type."""
    return _get_media_type(request).strip().endswith(("ndjson", "jsonl", "jsonlines"))


def has_hl7v2_media_type(request: Request) -> bool:
    """Return whether the Content-Type of `request` is one of HL7 v2's, such as `application/hl7-v2+er7`."""
    return "hl7" in _get_media_type(request)


def decompress_body(body: bytes, reservation: Reservation) -> bytes:
    """Return `body` gunzipped if necessary and trimmed, reserving memory for its JSON values.

    Gzip is detected by its magic bytes, so a `.gz` file needs no header. Raises `IngestHttpError` for UTF-16
    or UTF-32.
    """
    if body.startswith(_GZIP_MAGIC):
        body = _decompress_gzip(body, reservation)
    if b"\0" in body[:4]:
        raise IngestHttpError(415, "not-supported", "The body is not UTF-8 text. Send it as UTF-8.")
    reservation.reserve_bytes(min(body.count(b",") * _BYTES_PER_VALUE, MAX_DOCUMENT_BYTES))
    return _trim_document(body)


def _decompress_gzip(body: bytes, reservation: Reservation) -> bytes:
    """Decompress the gzip stream `body` in chunks, up to `MAX_DOCUMENT_BYTES`, growing `reservation`."""
    output = BytesIO()
    try:
        with gzip.GzipFile(fileobj=BytesIO(body)) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                if output.tell() + len(chunk) > MAX_DOCUMENT_BYTES:
                    raise PayloadTooLargeError(f"Decompressed, the request {_TOO_LARGE}")
                reservation.reserve_bytes(output.tell() + len(chunk))
                output.write(chunk)
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise IngestHttpError(400, "structure", "The body is not a complete gzip stream.") from None
    return output.getvalue()


def _trim_document(document: bytes) -> bytes:
    """Return `document` without a byte-order mark or trailing whitespace."""
    # Leading blank lines stay, since they count toward a record's line number.
    return remove_bom(document).rstrip()


def split_lines(body: bytes) -> list[bytes]:
    """Split `body` into lines. Raises `PayloadTooLargeError` above `MAX_REQUEST_RECORDS`."""
    if body.count(b"\n") >= MAX_REQUEST_RECORDS:
        raise PayloadTooLargeError(
            f"The request exceeds the limit of {MAX_REQUEST_RECORDS:,} lines. Send it in parts."
        )
    return body.split(b"\n")


def enumerate_nonblank_lines(lines: Iterable[bytes], first_line: int = 1) -> Iterator[tuple[int, bytes]]:
    """Yield (line number, trimmed line) for each non-blank line, numbering from `first_line`.

    Raises `PayloadTooLargeError` for a line over `MAX_LINE_BYTES`.
    """
    for line_number, line in enumerate(lines, first_line):
        if len(line) > MAX_LINE_BYTES:
            raise PayloadTooLargeError(f"Line {line_number} exceeds the limit of {MAX_LINE_BYTES >> 20} MiB.")
        if document := _trim_document(line):
            yield line_number, document
