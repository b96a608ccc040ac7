"""Decoding FHIR JSON into structs. Error messages never contain a record's values."""

import re
from codecs import BOM_UTF8
from hashlib import blake2b
from typing import Any

from msgspec import DecodeError, Raw, ValidationError, json

from afterward.errors import InvalidRecordError

FHIR_JSON = "application/fhir+json"
RAW_FIELDS_DECODER = json.Decoder(dict[str, Raw])
"""Decodes a resource's top-level elements and leaves their values as raw JSON."""
DECODING_ERRORS = (DecodeError, UnicodeDecodeError, RecursionError)

_UNTYPED_DECODER = json.Decoder()
_NULL = re.compile(rb"null")
_DOCUMENT_BOUNDARY = re.compile(rb"\}\s*+(?:%s)?\{" % BOM_UTF8)


class MultipleDocumentsError(InvalidRecordError):
    """The input holds several JSON objects where one was expected."""


def remove_bom(data: bytes) -> bytes:
    """Return `data` without its leading UTF-8 byte-order mark, if it has one."""
    return data.removeprefix(BOM_UTF8)


def decode_document[T](decoder: json.Decoder[T], document: bytes | Raw) -> T:
    """Decode `document` with `decoder`, treating a null element as absent.

    Raises `InvalidRecordError` if it is not valid JSON or does not match the decoder's type.
    """
    try:
        try:
            return decoder.decode(document)
        except ValidationError:
            if not _NULL.search(document):
                raise
            # Some serializers write null for absent elements.
            return decoder.decode(json.encode(_remove_nulls(json.decode(document))))
    except ValidationError as error:
        raise InvalidRecordError(f"not a FHIR R4 resource: {error}") from None
    except DecodeError as error:
        if _has_multiple_documents(document):
            raise MultipleDocumentsError(
                f"not valid JSON: {error}. "
                "Several resources need a Bundle, or an .ndjson file whose lines end in LF or CRLF"
            ) from None
        raise InvalidRecordError(f"not valid JSON: {error}") from None
    except UnicodeDecodeError:
        raise InvalidRecordError("not UTF-8 text") from None
    except RecursionError:
        raise InvalidRecordError("nested too deeply") from None


def _has_multiple_documents(document: bytes | Raw) -> bool:
    """Return whether `document` begins with a complete JSON object that another object follows."""
    boundary = _DOCUMENT_BOUNDARY.search(document)
    if boundary is None:
        return False
    try:
        json.decode(memoryview(document)[: boundary.start() + 1], type=Raw)
    except DECODING_ERRORS:
        return False
    return True


def _remove_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _remove_nulls(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_remove_nulls(item) for item in value if item is not None]
    return value


def compute_digest(document: bytes | Raw) -> bytes:
    """Return a 10-byte hash of `document` that does not depend on whitespace or key order."""
    canonical_json = json.encode(decode_document(_UNTYPED_DECODER, document), order="sorted")
    return blake2b(canonical_json, digest_size=10).digest()


def make_r5_error(element: str) -> InvalidRecordError:
    """Return the error for a resource in which `element` exists only in FHIR R5."""
    return InvalidRecordError(f"this is FHIR R5 ({element}), and only R4 is read")
