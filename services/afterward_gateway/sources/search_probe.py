"""Trying a source's searches for `doctor`, without publishing their results."""

import time
from collections.abc import Iterator

from afterward.errors import UserError
from afterward.fhir.client.client import FhirClient
from afterward.site_config.sources import SourceSettings
from afterward_gateway.sources.context import format_whole_seconds
from afterward_gateway.sources.pagination import STRICT_HANDLING_HEADERS, parse_complete_page
from afterward_gateway.sources.patient_searches import build_identifier_url, build_patient_urls
from afterward_gateway.sources.polling import build_polling_url


def iter_search_errors(
    client: FhirClient, source: SourceSettings, record_system: str | None
) -> Iterator[str]:
    """Request the first page of each search as `source` sends it, and yield the error of each that fails.

    `record_system` is one of the site's systems of record numbers. A server may reject an unknown one.
    """
    now = time.time()
    if source.mode == "poll":
        since = format_whole_seconds(now)
        urls = {search: build_polling_url(search, since, sort=False) for search in source.searches}
    else:
        urls = {"Patient?identifier": build_identifier_url(record_system or "urn:afterward:doctor", "0")}
        if source.test_patient:
            urls |= build_patient_urls(source, source.test_patient, now)
    for search, url in urls.items():
        response = client.request("GET", url, headers=STRICT_HANDLING_HEADERS)
        try:
            parse_complete_page(response, f"the search {search}")
        except UserError as error:
            yield str(error)
