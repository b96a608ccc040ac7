"""The searches that fetch one patient's resources. Each names the patient, and none uses `_lastUpdated`."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode

import httpx2
from msgspec import json

from afterward.errors import InvalidRecordError, UserError
from afterward.fhir.client.client import FhirClient
from afterward.fhir.client.pagination import BundlePage, LinkPager, fetch_pages
from afterward.fhir.decoding import decode_document
from afterward.site_config.sources import SourceSettings
from afterward.timestamps import DAY, Timestamp
from afterward_gateway.sources.context import format_whole_seconds
from afterward_gateway.sources.pagination import STRICT_HANDLING_HEADERS, parse_complete_page

type Resource = dict[str, Any]

_MAX_PAGES = 2000
_RESOURCE_DECODER = json.Decoder(dict[str, Any])
_SEARCH_DELIMITER = re.compile(r"[\\,$|]")


def build_identifier_url(system: str, value: str) -> str:
    """Return the search for Patients with the identifier `value` in `system`."""
    token = "|".join(_SEARCH_DELIMITER.sub(r"\\\g<0>", part) for part in (system, value))
    return f"Patient?{urlencode({'identifier': token})}"


def build_patient_urls(source: SourceSettings, patient_id: str, now: Timestamp) -> dict[str, str]:
    """Return the URL of each search of `source` for the server's `patient_id`, by search, Encounters first.

    Patient and Medication have none: they are found by identifier and by reference.
    """
    urls = {}
    for search in sorted(source.searches, key=lambda search: not search.startswith("Encounter")):
        resource_type, _, query = search.partition("?")
        parameters = [("patient", patient_id), *parse_qsl(query)]
        if resource_type == "Observation" and "date" not in dict(parameters):
            parameters.append(("date", f"ge{format_whole_seconds(now - source.observation_days * DAY)}"))
        if resource_type not in ("Patient", "Medication"):
            urls[search] = f"{resource_type}?{urlencode(parameters)}"
    return urls


def iter_result_pages(client: FhirClient, url: str, search: str) -> Iterator[list[Resource]]:
    """Yield the resources on each page of the search at `url`. `search` names it in errors.

    Raises `UserError` if a page is rejected, invalid or incomplete, or after `_MAX_PAGES` pages.
    """
    description = f"the search {search}"
    resources: list[Resource] = []

    def handle_response(response: httpx2.Response) -> BundlePage:
        page = parse_complete_page(response, description)
        try:
            resources[:] = [
                decode_document(_RESOURCE_DECODER, entry.resource) for entry in page.entry if entry.resource
            ]
        except InvalidRecordError as error:
            raise UserError(f"the server's response to {description} cannot be read: {error}") from None
        return page

    pages = fetch_pages(client, url, handle_response, LinkPager(), STRICT_HANDLING_HEADERS)
    for page_count, (_, is_last_page) in enumerate(pages, 1):
        yield [resource for resource in resources if resource.get("resourceType") != "OperationOutcome"]
        if page_count == _MAX_PAGES and not is_last_page:
            raise UserError(f"{description} exceeds the limit of {_MAX_PAGES:,} pages for one patient")
