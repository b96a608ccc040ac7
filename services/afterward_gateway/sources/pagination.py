"""Checkpointed pagination, so that an interrupted pass resumes where it stopped."""

from collections.abc import Callable

import httpx2
from msgspec import json

from afterward.errors import InvalidRecordError, UserError
from afterward.fhir.client.pagination import BundlePage, LinkPager, PageEntry, fetch_pages
from afterward.fhir.client.responses import get_server_time
from afterward.fhir.decoding import decode_document
from afterward_gateway.sources.context import (
    OperationOutcome,
    SourceCheckpoint,
    SourceContext,
    parse_response,
)

PAGE_SIZE = 500

# Without this, servers ignore the search parameters that they do not support.
STRICT_HANDLING_HEADERS = frozendict({"Prefer": "handling=strict"})
_OUTCOME_DECODER = json.Decoder(OperationOutcome)


def _is_failure_outcome(entry: PageEntry) -> bool:
    """Return whether `entry` is an outcome entry that reports an error or cannot be decoded."""
    if entry.search is None or entry.search.mode != "outcome":
        return False
    try:
        return decode_document(_OUTCOME_DECODER, entry.resource).is_failure
    except InvalidRecordError:
        return True


def parse_complete_page(response: httpx2.Response, description: str) -> BundlePage:
    """Return the Bundle in `response`. Raises `UserError` if it is rejected, invalid or incomplete."""
    page = parse_response(BundlePage, response, description)
    _require_complete(page, description)
    return page


def _require_complete(page: BundlePage, description: str) -> None:
    if any(map(_is_failure_outcome, page.entry)):
        raise UserError(f"the server reports that its response to {description} is incomplete")


def read_pages(
    context: SourceContext,
    checkpoint_id: str,
    checkpoint: SourceCheckpoint,
    first_url: str,
    handle_page: Callable[[BundlePage, bytes], None],
    pager: LinkPager,
    *,
    description: str,
) -> None:
    """Pass each page and its raw body to `handle_page`, saving a checkpoint after each.

    Starts at `checkpoint.url` if a pass was interrupted, otherwise at `first_url`. After the last page, the
    checkpoint's `since` becomes the server time at which the pass started. `description` names the request in
    error messages. Raises `UserError`, and discards the pass's progress, if a page is rejected or incomplete.
    """

    def handle_response(response: httpx2.Response) -> BundlePage:
        page = parse_response(BundlePage, response, description)
        handle_page(page, response.content)
        _require_complete(page, description)
        return page

    is_resuming = bool(checkpoint.url)
    while True:
        context.wait()
        url = checkpoint.url or first_url
        try:
            for response, is_last_page in fetch_pages(
                context.client, url, handle_response, pager, STRICT_HANDLING_HEADERS
            ):
                is_resuming = False
                started_at = checkpoint.began or get_server_time(response)
                if is_last_page:
                    context.save_checkpoint(checkpoint_id, SourceCheckpoint(started_at))
                    return
                checkpoint = SourceCheckpoint(checkpoint.since, started_at, pager.resume_url)
                context.save_checkpoint(checkpoint_id, checkpoint)
                context.wait()
        except UserError:
            checkpoint = SourceCheckpoint(checkpoint.since)
            context.save_checkpoint(checkpoint_id, checkpoint)
            if not is_resuming:
                raise
            is_resuming = False  # The saved link may have expired, so start again from `first_url`.
