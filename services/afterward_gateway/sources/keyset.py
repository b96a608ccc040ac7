"""Keyset pagination by `_lastUpdated`, for servers whose `next` links hold an offset and no snapshot.

On such a server, a write to a resource that was already fetched shifts every later one to a lower offset.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from urllib.parse import parse_qs, urlsplit

from msgspec import Meta, Struct, json

from afterward.errors import InvalidRecordError
from afterward.fhir.client.pagination import BundlePage, LinkPager
from afterward.fhir.decoding import decode_document
from afterward.runtime.logs import log

SORT_KEY = "_lastUpdated"

_MAX_TRAVERSALS = 5
_CURSOR_PRECISION = timedelta(milliseconds=1)
_OFFSET_PARAMETER = re.compile(
    r"[?&][_-]?(offset|skip|start(_?index)?|page(_?number)?)=\d+(&|$)", re.IGNORECASE
)


class _Meta(Struct, rename="camel"):
    last_updated: Annotated[datetime, Meta(tz=True)] | None = None


class _Resource(Struct):
    id: Any = None
    meta: _Meta | None = None


_RESOURCE_DECODER = json.Decoder(_Resource)


class KeysetPager(LinkPager):
    """Starts a new search, or *segment*, at each page's last timestamp.

    Where it cannot (equal timestamps fill the page, or the server does not sort), it follows `next` links.
    If those hold an offset, it repeats the segment until every version of one traversal is still in the
    next, which proves that nothing shifted during the former.
    """

    def __init__(self, build_url: Callable[[str], str]) -> None:
        """`build_url` returns the search for resources updated at or after a FHIR instant."""
        self._build_url = build_url

    def start(self, url: str) -> None:
        """Begin a new segment at `url`."""
        self._previous_versions: set[int] | None = None
        self._traversal_count = 0
        self._start_traversal(url)

    def _start_traversal(self, url: str) -> None:
        """Begin one traversal of the segment at `url`, discarding the previous traversal's state."""
        super().start(url)
        self._segment_url = url
        self._versions: set[int] = set()
        self._first_timestamp: datetime | None = None
        self._uses_offset, self._is_sorted = False, True
        self._traversal_count += 1

    def advance(self, page: BundlePage) -> str:
        """Return the URL to fetch after `page`, or "" at the end.

        That is a new segment from the page's last timestamp, the `next` link, or the current segment again.
        """
        next_url, versions = page.get_link("next"), _read_versions(page)
        self._versions.update(map(hash, versions))
        cursor = self._find_cursor(page, [timestamp for _, timestamp in versions])
        cursor_url = self._build_url(_format_instant(cursor)) if next_url and cursor else ""
        if next_url and cursor_url in ("", self._segment_url):
            super().advance(page)
            self._uses_offset |= bool(_OFFSET_PARAMETER.search(next_url))
            if self._uses_offset:
                self.resume_url = self._segment_url
            return next_url
        if self._uses_offset and not (self._previous_versions and self._previous_versions <= self._versions):
            if self._traversal_count < _MAX_TRAVERSALS:
                self._previous_versions = self._versions
                self._start_traversal(self._segment_url)
                return self._segment_url
            log.warning("a search paged by offset changed in every traversal", traversals=_MAX_TRAVERSALS)
        self.start(cursor_url)
        return cursor_url

    def _find_cursor(self, page: BundlePage, timestamps: list[datetime | None]) -> datetime | None:
        """Return the page's last timestamp if a search from it makes progress and skips nothing, else
        None.
        """
        present_timestamps = [timestamp for timestamp in timestamps if timestamp]
        # A page can be in order by chance, so the server must also confirm `_sort` in a link.
        self._is_sorted &= timestamps == sorted(present_timestamps) and any(
            parse_qs(urlsplit(page.get_link(relation)).query).get("_sort") == [SORT_KEY]
            for relation in ("self", "next")
        )
        if not (present_timestamps and self._is_sorted):
            return None
        self._first_timestamp = self._first_timestamp or present_timestamps[0]
        return (
            present_timestamps[-1]
            if present_timestamps[-1] - self._first_timestamp >= _CURSOR_PRECISION
            else None
        )


def _format_instant(timestamp: datetime) -> str:
    """Return `timestamp` as a FHIR instant, truncated to milliseconds, which every server accepts."""
    precision = "milliseconds" if timestamp.microsecond else "seconds"
    return timestamp.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def _read_versions(page: BundlePage) -> list[tuple[str, datetime | None]]:
    """Return the (id, `lastUpdated`) of each match in `page`.

    Resources that cannot be decoded are skipped here; `IngestBatch` dead-letters them.
    """
    versions = []
    for entry in page.entry:
        if entry.search is None or entry.search.mode in ("", "match"):
            try:
                resource = decode_document(_RESOURCE_DECODER, entry.resource)
            except InvalidRecordError:
                continue
            versions.append((str(resource.id), resource.meta.last_updated if resource.meta else None))
    return versions
