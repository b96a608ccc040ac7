"""Pagination of search and history Bundles."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal

import httpx2
from msgspec import Raw, Struct

from afterward.errors import UserError
from afterward.fhir.client.client import FhirClient


class PageCycleError(UserError):
    """A `next` link points to a page that was already fetched."""


class _Link(Struct):
    relation: str = ""
    url: str = ""


class _Search(Struct):
    mode: str = ""


class _Request(Struct):
    method: str = ""
    url: str = ""


class PageEntry(Struct, rename="camel"):
    """A Bundle entry whose resource is left undecoded."""

    full_url: str = ""
    resource: Raw = Raw()
    search: _Search | None = None
    request: _Request | None = None


class BundlePage(Struct, rename="camel"):
    """One page of a search or history result."""

    resource_type: Literal["Bundle"]
    link: tuple[_Link, ...] = ()
    entry: tuple[PageEntry, ...] = ()

    def get_link(self, relation: str) -> str:
        """Return the URL of the first link with `relation`, or "" if there is none."""
        return next((link.url for link in self.link if link.relation == relation), "")


class LinkPager:
    """Chooses the URL of each next page by following `next` links."""

    def start(self, url: str) -> None:
        """Begin a new traversal at `url`."""
        self.resume_url = url
        self._visited_urls = {url}

    def advance(self, page: BundlePage) -> str:
        """Return the URL that follows `page`, or "" after the last page.

        Sets `resume_url`, where a restarted process continues. Raises `PageCycleError` on a repeated URL.
        """
        url = page.get_link("next")
        if url in self._visited_urls:
            raise PageCycleError("the server's `next` links form a cycle")
        self._visited_urls.add(url)
        self.resume_url = url
        return url


def fetch_pages(
    client: FhirClient,
    url: str,
    handle_response: Callable[[httpx2.Response], BundlePage],
    pager: LinkPager,
    headers: Mapping[str, str] = frozendict(),
) -> Iterator[tuple[httpx2.Response, bool]]:
    """Fetch the pages that start at `url`, yielding `(response, is_last_page)` once each has been handled.

    `handle_response` validates and consumes a response and returns its page, from which `pager` chooses the
    next URL. A page is requested only when the iterator is advanced.
    """
    # Without `no-cache`, HAPI repeats a search's results for a minute.
    headers = {"Cache-Control": "no-cache", **headers}
    pager.start(url)
    while url:
        response = client.request("GET", url, headers=headers)
        url = pager.advance(handle_response(response))
        yield response, not url
