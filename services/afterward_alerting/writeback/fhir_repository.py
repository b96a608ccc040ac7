"""Reads and idempotent writes of resources on the hospital's FHIR server."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote, urlencode

import httpx2
from msgspec import DecodeError, json

from afterward.fhir.client.client import FhirClient
from afterward.fhir.client.pagination import BundlePage, LinkPager, PageCycleError, fetch_pages
from afterward.fhir.client.responses import HttpTransientError
from afterward.fhir.decoding import compute_digest, decode_document
from afterward.fhir.output.elements import Json

_PAGE_DECODER = json.Decoder(BundlePage)
_OWNED_OPTIONAL_ELEMENTS = (
    "statusReason",
    "businessStatus",
    "owner",
    "executionPeriod",
    "output",
    "encounter",
)
"""Optional elements that Afterward owns. Any other element that it does not send is kept as it is."""
_ACKNOWLEDGED_STATUSES = ("received", "ready")
"""Task statuses after `requested` in which nobody has accepted the Task yet."""


class WriteRejectedError(Exception):
    """A write failed permanently, so a retry would not help. The message contains no patient data."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RecordNotReadyError(Exception):
    """One record cannot be written yet. It is retried later, and does not block other records."""


class VersionConflictError(RecordNotReadyError):
    """The resource changed on the server between the read and the write."""


class RemoteResource(NamedTuple):
    """The result of reading a resource by id. `resource` is None if it is absent or deleted."""

    resource: Json | None = None
    etag: str | None = None
    deleted: bool = False

    @classmethod
    def from_resource(cls, resource: Json) -> RemoteResource:
        version = resource.get("meta", {}).get("versionId")
        return cls(resource, version and f'W/"{version}"')

    @property
    def version_token(self) -> str | None:
        """The ETag, or a digest of the resource if the server has no versions. None if there is no
        resource.
        """
        return self.etag or (compute_digest(json.encode(self.resource)).hex() if self.resource else None)


class FhirRepository:
    def __init__(self, client: FhirClient) -> None:
        self._client = client

    def read(self, resource_type: str, resource_id: str) -> RemoteResource:
        """Read a resource by type and id. A 404 or 410 response gives a result with no resource."""
        response = self._client.request("GET", f"{resource_type}/{quote(resource_id, safe='')}")
        if response.status_code in (404, 410):
            return RemoteResource(deleted=response.status_code == 410)
        result = RemoteResource.from_resource(
            _decode_resource(response, resource_type, f"read a {resource_type}")
        )
        return result._replace(etag=result.etag or response.headers.get("etag"))

    def fetch_capabilities(self) -> Json:
        return _decode_resource(
            self._client.request("GET", "metadata"), "CapabilityStatement", "describe itself"
        )

    def search(self, resource_type: str, max_pages: int, **parameters: str) -> list[Json]:
        """Return the resources of `resource_type` on the first `max_pages` pages of a search by `parameters`.

        A server may ignore a parameter, so the caller must check the results.
        """
        entries: list[Json] = []

        def collect_entries(response: httpx2.Response) -> BundlePage:
            entries.extend(
                _decode_resource(response, "Bundle", f"search for a {resource_type}").get("entry", [])
            )
            return decode_document(_PAGE_DECODER, response.content)

        url = f"{resource_type}?{urlencode(parameters)}"
        with suppress(PageCycleError):  # Every page has been read by then.
            list(islice(fetch_pages(self._client, url, collect_entries, LinkPager()), max_pages))
        return [
            entry["resource"]
            for entry in entries
            if entry.get("resource", {}).get("resourceType") == resource_type
        ]

    def create_if_absent(self, resource: Json) -> None:
        """Create the immutable `resource` under its id, unless it exists or was deleted on the server."""
        if self.read(resource["resourceType"], resource["id"]) == RemoteResource():
            self.update(resource, RemoteResource())

    def update(self, resource: Json, existing: RemoteResource) -> str | None:
        """Write `resource` over `existing`, the version that was read, and return the resulting version
        token.

        Nothing is written if the content is unchanged or the resource was deleted. Raises
        `VersionConflictError` if the server's version is no longer `existing`.
        """
        merged = _merge_resources(resource, existing.resource or {})
        if existing.deleted or (existing.resource and merged == _merge_resources({}, existing.resource)):
            return existing.version_token
        resource_type = resource["resourceType"]
        headers = {"If-Match": existing.etag} if existing.etag else {}
        response = self._send_resource("PUT", f"{resource_type}/{resource['id']}", merged, headers)
        if response.status_code in (409, 412):
            raise VersionConflictError(
                f"the {resource_type} kept changing on the server ({response.status_code})"
            )
        _require_success(response, f"take a {resource_type}")
        etag: str | None = response.headers.get("etag")
        return etag

    def create_conditionally(self, resource: Json) -> None:
        """POST `resource` unless one with its first identifier exists, for a server that assigns ids.

        Concurrent conditional creates can race, so only one replica writes at a time.
        """
        resource_type, identifier = resource["resourceType"], resource["identifier"][0]
        condition = urlencode({"identifier": format_search_token(identifier["system"], identifier["value"])})
        response = self._send_resource("POST", resource_type, resource, {"If-None-Exist": condition})
        if response.status_code == 412:
            raise WriteRejectedError(
                f"several {resource_type}s on the server have its identifier (412): remove all but one"
            )
        _require_success(response, f"take an {resource_type}")

    def _send_resource(
        self, method: str, path: str, resource: Json, headers: Mapping[str, str]
    ) -> httpx2.Response:
        return self._client.request(method, path, content=json.encode(resource), headers=headers)


def format_search_token(system: str, value: str) -> str:
    """Return the FHIR search token `system|value`, with special characters escaped."""
    return "|".join(re.sub(r"([\\|,$])", r"\\\1", part) for part in (system, value))


def _merge_resources(local: Json, remote: Json) -> Json:
    """Return `remote` overlaid with `local`, keeping the elements, tags and security labels that staff added.

    If `local` is empty, the result is `remote` normalized for comparison.
    """
    dropped = ("meta", "text", *(_OWNED_OPTIONAL_ELEMENTS if local else ()))
    merged = {name: value for name, value in remote.items() if name not in dropped} | local
    if local.get("resourceType") == "RiskAssessment" and "note" not in local:
        merged.pop("note", None)
    if local.get("status") == "requested" and remote.get("status") in _ACKNOWLEDGED_STATUSES:
        merged["status"] = remote["status"]
    meta = {name: value for name, value in remote.get("meta", {}).items() if name in ("tag", "profile")}
    labels = [*local.get("meta", {}).get("security", []), *remote.get("meta", {}).get("security", [])]
    if labels:
        by_code = {(label.get("system", ""), label.get("code", "")): label for label in labels}
        meta["security"] = [by_code[key] for key in sorted(by_code)]
    merged.pop("meta", None)
    return merged | ({"meta": meta} if meta else {})


def _decode_resource(response: httpx2.Response, resource_type: str, action: str) -> Json:
    """Return the resource in `response`. `action` describes the request in error messages.

    Raises `WriteRejectedError` for an error status, and `HttpTransientError` if the body is not a
    `resource_type`.
    """
    _require_success(response, action)
    try:
        body = json.decode(response.content, type=Json)
    except DecodeError, UnicodeDecodeError, RecursionError:
        body = {}
    if body.get("resourceType") != resource_type:
        raise HttpTransientError(f"Asked to {action}, the server answered with no {resource_type}")
    return body


def _require_success(response: httpx2.Response, action: str) -> None:
    """Raise `WriteRejectedError`, with `action` in its message, unless `response` has a 2xx status."""
    if not response.is_success:
        # The response body may identify the patient, so only its HAPI error code is kept.
        codes = [str(response.status_code), *re.findall(r"HAPI-\d{4}", response.text)[:1]]
        raise WriteRejectedError(f"the server would not {action} ({', '.join(codes)})", response.status_code)
