"""Limits on the number of values in a JSON document, whose memory use depends on that and not on its size."""

from contextlib import suppress

from msgspec import DecodeError, Struct, ValidationError, json

from afterward_gateway.ingest_batch import MAX_REQUEST_RECORDS, PayloadTooLargeError

MAX_DOCUMENT_VALUES = 8_000_000
"""Counted by commas. Minified FHIR has one in about 50 bytes, so 256 MiB of it holds about 5 million."""


class _Resource(Struct, gc=False):
    entry: tuple[_Entry | None, ...] = ()


class _Entry(Struct, gc=False):
    resource: _Resource | None = None


_ENTRY_TREE_DECODER = json.Decoder(_Resource)


def check_density(document: bytes) -> None:
    """Raise `PayloadTooLargeError` if `document` has too many JSON values or Bundle entries.

    Call it before the document is split into entries, which is what allocates the memory.
    """
    if len(document) < MAX_REQUEST_RECORDS or (value_count := document.count(b",")) < MAX_REQUEST_RECORDS:
        return
    if value_count > MAX_DOCUMENT_VALUES:
        raise PayloadTooLargeError(
            f"A document exceeds the limit of {MAX_DOCUMENT_VALUES:,} JSON values. Send it in parts."
        )
    # Malformed JSON is rejected by the parser, before any entry is built.
    with suppress(DecodeError, UnicodeDecodeError, RecursionError):
        try:
            entry_count = _count_entries(_ENTRY_TREE_DECODER.decode(document))
        except ValidationError:
            entry_count = value_count
        if entry_count > MAX_REQUEST_RECORDS:
            raise PayloadTooLargeError(
                f"A Bundle exceeds the limit of {MAX_REQUEST_RECORDS:,} entries, or is that large and has an "
                "entry that is not a JSON object. Send it in parts."
            )


def _count_entries(resource: _Resource) -> int:
    """Return the number of entries in `resource`, including those of nested Bundles."""
    nested = (entry.resource for entry in resource.entry if entry and entry.resource)
    return len(resource.entry) + sum(map(_count_entries, nested))
