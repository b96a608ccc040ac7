"""Splitting Bundles into standalone resources, with references between entries resolved."""

import re
from collections.abc import Collection, Iterator

from msgspec import Raw, Struct, json

from afterward.domain_types import READ_TYPES
from afterward.errors import InvalidRecordError
from afterward.fhir.decoding import RAW_FIELDS_DECODER, compute_digest, decode_document, make_r5_error
from afterward.fhir.limits import MAX_BUNDLE_DEPTH, MAX_TEXT_LENGTH
from afterward.fhir.references import URN, format_reference, split_url
from afterward.fhir.resources import Element


class Rejection(Struct):
    """A record that cannot be parsed, with the reason."""

    reason: str
    record: bytes
    entry: int | None = None
    """The 1-based index of its entry in the outermost Bundle."""

    def __post_init__(self) -> None:
        """Truncate `reason`, which may quote a base URL of any length."""
        self.reason = self.reason[:MAX_TEXT_LENGTH]


class ExtractedResource(Struct):
    """One resource or deletion of a document, with JSON that can be parsed on its own."""

    resource: str
    """`Type/id`."""
    body: bytes
    entry: int | None = None
    deleted: bool = False
    deleted_at: str | None = None


class _ResourceHeader(Element, frozen=True):
    resource_type: str
    id: str | None = None


class _Request(Element, frozen=True):
    method: str = ""
    url: str = ""


class _Response(Element, frozen=True):
    status: str = ""
    location: str = ""
    last_modified: str | None = None


class _Entry(Element, frozen=True):
    full_url: str = ""
    resource: Raw = Raw()
    request: _Request = _Request()
    response: _Response = _Response()


class _Bundle(Element, frozen=True):
    type: str = ""
    entry: tuple[Raw, ...] = ()


_MAX_DECODED_BYTES = 16 * 2**20
"""A larger resource gets its id appended, since millions of decoded fields would take gigabytes."""
_HEADER_DECODER = json.Decoder(_ResourceHeader)
_ENTRY_DECODER = json.Decoder(_Entry)
_BUNDLE_DECODER = json.Decoder(_Bundle)
_STRING_DECODER = json.Decoder(str)
_ABSOLUTE_REFERENCE = re.compile(rb'"reference"\s*:\s*("(?:urn:|http)(?:[^"\\]|\\.)*+")')
TYPE_NAME = re.compile(r"[A-Z][A-Za-z]+")
_TYPES_BY_LOWERCASE = {resource_type.lower(): resource_type for resource_type in (*READ_TYPES, "Bundle")}
_NOTIFICATION_STATUS_TYPES = ("Parameters", "SubscriptionStatus")


def build_deletion_message(resource: str, deleted_at: str | None) -> bytes:
    """Return a Bundle that deletes `resource` (`Type/id`) at the FHIR instant `deleted_at`.

    If `deleted_at` is None, the deletion supersedes every version.
    """
    response = {"status": "204"} | ({"lastModified": deleted_at} if deleted_at else {})
    entry = {"request": {"method": "DELETE", "url": resource}, "response": response}
    return json.encode({"resourceType": "Bundle", "type": "history", "entry": [entry]})


def extract_resources(document: bytes, base_urls: Collection[str]) -> Iterator[ExtractedResource | Rejection]:
    """Return the resources, deletions and rejected entries of `document`, oldest first.

    `base_urls` are the site's FHIR bases. Raises `InvalidRecordError` if the whole document is invalid.
    """
    header = _decode_header(document)
    if header.resource_type == "Bundle":
        return _iter_bundle_resources(document, frozenset(base_urls), {}, 1)
    resource_id = header.id or compute_digest(document).hex()
    return iter(
        [
            ExtractedResource(
                f"{header.resource_type}/{resource_id}", _ensure_id(document, header, resource_id)
            )
        ]
    )


def _decode_header(resource: bytes | Raw) -> _ResourceHeader:
    """Decode the type and id of `resource`.

    Raises `InvalidRecordError` for a misspelled type, which must not be skipped as unsupported.
    """
    header = decode_document(_HEADER_DECODER, resource)
    resource_type = header.resource_type
    if (
        not TYPE_NAME.fullmatch(resource_type)
        or _TYPES_BY_LOWERCASE.get(resource_type.lower(), resource_type) != resource_type
    ):
        raise InvalidRecordError("resourceType is not the exact name of a FHIR type, such as Observation")
    return header


def _ensure_id(body: bytes, header: _ResourceHeader, resource_id: str) -> bytes:
    """Return `body`, with `resource_id` added as its id if `header` has none."""
    if header.id:
        return body
    if len(body) > _MAX_DECODED_BYTES:
        return b'%s,"id":%s}' % (body.rstrip()[:-1], json.encode(resource_id))
    return json.encode({**decode_document(RAW_FIELDS_DECODER, body), "id": resource_id})


def _resolve_entry_id(entry: _Entry, header: _ResourceHeader) -> str:
    """Return the id of the entry's resource: its own, else one from the entry's URLs, else a content hash."""
    if header.id:
        return header.id
    for url in (entry.response.location, entry.request.url, entry.full_url):
        if (parts := split_url(url)) and parts[1] == header.resource_type:
            return parts[2]
    if entry.full_url.startswith(URN):
        return entry.full_url.removeprefix(URN)
    return compute_digest(entry.resource).hex()


def _iter_bundle_resources(
    document: bytes, base_urls: frozenset[str], outer_targets: dict[str, str], depth: int
) -> Iterator[ExtractedResource | Rejection]:
    """Yield the resources, deletions and rejected entries of a Bundle, including nested Bundles.

    `outer_targets` maps each `fullUrl` of the enclosing Bundles to `Type/id`. `depth` starts at 1.
    """
    if depth > MAX_BUNDLE_DEPTH:
        raise InvalidRecordError(f"Bundles are nested more than {MAX_BUNDLE_DEPTH} deep")
    bundle = decode_document(_BUNDLE_DECODER, document)
    if bundle.type == "subscription-notification":
        raise make_r5_error("Bundle.type subscription-notification")

    targets = dict(outer_targets)
    entries: list[tuple[int, _Entry, _ResourceHeader | None, str]] = []
    for entry_number, raw_entry in enumerate(bundle.entry, 1):
        try:
            entry = decode_document(_ENTRY_DECODER, raw_entry)
            header = (
                _decode_header(entry.resource)
                if entry.resource and bytes(entry.resource) != b"null"
                else None
            )
            resource_id = _resolve_entry_id(entry, header) if header else ""
        except InvalidRecordError as error:
            yield Rejection(str(error), _wrap_in_bundle(raw_entry), entry_number)
            continue
        entries.append((entry_number, entry, header, resource_id))
        if header:
            targets[entry.full_url] = f"{header.resource_type}/{resource_id}"
        if (parts := split_url(entry.full_url)) and parts[0] and parts[0] not in base_urls:
            base_urls |= {parts[0]}

    def rewrite_reference(match: re.Match[bytes]) -> bytes:
        """Return the matched reference as `Type/id` if it points into the Bundle or to a known base."""
        url = decode_document(_STRING_DECODER, match[1])
        target = targets.get(url)
        if not target and (parts := split_url(url)) and parts[0] in base_urls:
            target = f"{parts[1]}/{parts[2]}"
        return b'"reference":' + json.encode(target) if target else match[0]

    first_header = entries[0][2] if entries else None
    if bundle.type == "history" and not (
        first_header and first_header.resource_type in _NOTIFICATION_STATUS_TYPES
    ):
        entries.reverse()  # A server lists history newest first.

    for entry_number, entry, header, resource_id in entries:
        body = bytes(entry.resource)
        try:
            if entry.request.method == "DELETE":
                yield from _extract_deletion(entry, base_urls, entry_number)
            elif entry.request.method == "PATCH" and _is_unusable_patch(entry, header):
                raise InvalidRecordError("a PATCH cannot be applied: send the whole resource")
            elif header and header.resource_type == "Bundle":
                for nested in _iter_bundle_resources(body, base_urls, targets, depth + 1):
                    nested.entry = entry_number
                    yield nested
            elif header:
                if header.resource_type in READ_TYPES:
                    body = _ABSOLUTE_REFERENCE.sub(rewrite_reference, _ensure_id(body, header, resource_id))
                yield ExtractedResource(f"{header.resource_type}/{resource_id}", body, entry_number)
        except InvalidRecordError as error:
            yield Rejection(str(error), _wrap_in_bundle(bundle.entry[entry_number - 1]), entry_number)


def _wrap_in_bundle(entry: Raw) -> bytes:
    """Return a Bundle that contains only `entry`, so that a rejected entry can be resent."""
    return json.encode({"resourceType": "Bundle", "type": "batch", "entry": [entry]})


def _get_url_type(url: str) -> str:
    """Return the resource type in an instance URL or a search URL."""
    parts = split_url(url)
    return parts[1] if parts else url.partition("?")[0].rpartition("/")[2]


def _is_unusable_patch(entry: _Entry, header: _ResourceHeader | None) -> bool:
    """Return whether a PATCH `entry` targets a supported type but lacks the patched resource.

    A transaction holds only the patch, whereas a history Bundle holds the patched resource.
    """
    resource_type = _get_url_type(entry.request.url)
    return resource_type in READ_TYPES and not (header and header.resource_type == resource_type)


def _extract_deletion(
    entry: _Entry, base_urls: frozenset[str], entry_number: int
) -> Iterator[ExtractedResource]:
    """Yield the deletion in a DELETE `entry`, if it succeeded and its type is supported.

    Raises `InvalidRecordError` if it is conditional or its base is not in `base_urls`.
    """
    url = entry.request.url or entry.full_url
    resource_type, parts = _get_url_type(url), split_url(url)
    if resource_type not in READ_TYPES or entry.response.status.startswith(("4", "5")):
        return
    if not parts:
        raise InvalidRecordError("a conditional DELETE cannot be applied: delete by id")
    if parts[0] and parts[0] not in base_urls:
        raise InvalidRecordError(
            f"a DELETE names the base {parts[0]}, which is not in the site's `base_urls`"
        )
    resource = format_reference(resource_type, parts[2])
    deleted_at = entry.response.last_modified
    yield ExtractedResource(
        resource,
        build_deletion_message(resource, deleted_at),
        entry_number,
        deleted=True,
        deleted_at=deleted_at,
    )
