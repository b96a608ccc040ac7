"""Normalizing every form of FHIR reference to a key. No reference is ever fetched."""

import re
from collections.abc import Collection
from urllib.parse import unquote

from msgspec import json

from afterward.chart.storage_keys import make_identifier_key
from afterward.errors import InvalidRecordError
from afterward.fhir.decoding import decode_document
from afterward.fhir.limits import MAX_ID_LENGTH
from afterward.fhir.resources import Contained, Identifier, Reference

URN = "urn:uuid:"

_INSTANCE_URL = re.compile(r"(?:(https?://[^?#]*)/|/)?([A-Z][A-Za-z]+)/([^/?#]+)(?:/_history/[^/?#]+)?")
_SEARCH_URL = re.compile(r"(?:(https?://[^?#]*)/)?([A-Z][A-Za-z]+)\?identifier=([^&]+)")
_IDENTIFIERS_DECODER = json.Decoder(tuple[Identifier, ...])

is_plain_patient = re.compile(r"Patient/[A-Za-z0-9.-]{1,64}").fullmatch
"""Matches a patient reference that is already normalized, as most are."""


def split_url(url: str) -> tuple[str | None, str, str] | None:
    """Return the base, type and id of a resource's `url`, or None if it has another form."""
    match = _INSTANCE_URL.fullmatch(url)
    return (match[1], match[2], match[3]) if match else None


def is_storable(text: str) -> bool:
    """Return whether `text` is printable and has at most `MAX_ID_LENGTH` characters."""
    return len(text) <= MAX_ID_LENGTH and text.isprintable()


def format_reference(kind: str, id_: str) -> str:
    """Return `kind/id_`. Raises `InvalidRecordError` if `id_` is too long or not printable."""
    if not is_storable(id_):
        raise InvalidRecordError(
            f"an id of type {kind} has control characters, or is longer than {MAX_ID_LENGTH} characters"
        )
    return f"{kind}/{id_}"


def find_contained(reference: Reference, contained: tuple[Contained, ...]) -> Contained | None:
    """Return the resource in `contained` that `reference` points to with `#id`, or None."""
    return next((resource for resource in contained if f"#{resource.id}" == reference.reference), None)


def resolve_reference(
    reference: Reference | None, kind: str, base_urls: Collection[str], contained: tuple[Contained, ...] = ()
) -> str | None:
    """Return the key that `reference` points to: `kind/id`, or the key of an identifier.

    Returns None if it is empty or points to a resource type other than `kind`. Raises `InvalidRecordError` if
    its URL is malformed or has a base that is not in `base_urls`.
    """
    if reference is None or (reference.type and not reference.type.endswith(kind)):
        return None
    url, identifier = reference.reference, reference.identifier
    if url and url.startswith("#"):
        resource = find_contained(reference, contained)
        if resource and resource.resource_type == kind and resource.identifier:
            identifier = next(iter(decode_document(_IDENTIFIERS_DECODER, resource.identifier)), None)
    elif url and url.startswith(URN):
        # The resource was sent outside its Bundle. Such senders use the UUID as the id.
        return format_reference(kind, url.removeprefix(URN))
    elif url:
        match = _SEARCH_URL.fullmatch(url) or _INSTANCE_URL.fullmatch(url)
        if not match:
            raise InvalidRecordError(f"a reference to its {kind} is not of the form {kind}/id")
        if match[2] != kind:
            return None
        if match[1] and match[1] not in base_urls:
            raise InvalidRecordError(
                f"a reference names the base {match[1]}, which is not in the site's `base_urls`"
            )
        if match.re is _INSTANCE_URL:
            return format_reference(kind, match[3])
        system, _, value = unquote(match[3]).rpartition("|")
        return make_identifier_key(system, value)
    return (
        make_identifier_key(identifier.system, identifier.value) if identifier and identifier.value else None
    )


def get_reference_label(reference: Reference | None) -> str | None:
    """Return a label for a resource outside the chart, such as a facility: its id, else its display name."""
    if reference is None:
        return None
    url = reference.reference or ""
    if parts := split_url(url):
        return parts[2]
    if match := _SEARCH_URL.fullmatch(url):
        return unquote(match[3]).rpartition("|")[2]
    if url.startswith(URN):
        return url.removeprefix(URN)
    return (reference.identifier and reference.identifier.value) or reference.display
