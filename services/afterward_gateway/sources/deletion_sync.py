"""Detecting deletions, which searches never show and notifications may lose."""

import time
from urllib.parse import quote, urlencode

from afterward.fhir.bundles import build_deletion_message
from afterward.fhir.client.pagination import BundlePage, LinkPager
from afterward.fhir.client.responses import get_server_time
from afterward.fhir.references import split_url
from afterward.timestamps import HOUR, to_iso
from afterward_gateway.sources.checkpoint_keys import build_deletion_checkpoint_id
from afterward_gateway.sources.context import (
    RequestRejectedError,
    SourceCheckpoint,
    SourceContext,
    format_whole_seconds,
)
from afterward_gateway.sources.pagination import PAGE_SIZE, read_pages

_END_OF_SECOND_OFFSET = 0.999
_CLOCK_SKEW_SECONDS = HOUR


def sync_deletions(context: SourceContext, resource_type: str) -> None:
    """Publish a deletion for each resource of `resource_type` that was deleted since the last call.

    Reads the type's `_history`, and confirms each deletion by reading the resource.
    """
    history_path = f"{resource_type}/_history"
    checkpoint_id = build_deletion_checkpoint_id(resource_type)
    checkpoint = context.load_checkpoint(checkpoint_id, SourceCheckpoint)
    if checkpoint.since is None:
        # This runs before the initial load, so no resource that was deleted earlier has been ingested.
        checkpoint.since = time.time() - _CLOCK_SKEW_SECONDS
        context.save_checkpoint(checkpoint_id, checkpoint)
    since = checkpoint.since - 60 * context.source.overlap_minutes
    first_url = f"{history_path}?{urlencode({'_since': format_whole_seconds(since), '_count': PAGE_SIZE})}"

    def publish_deletions(page: BundlePage, _: bytes) -> None:
        batch = context.create_batch(history_path, is_backfill=False)
        for resource_id in _find_deleted_ids(page):
            context.wait()
            # History need not date a deletion, and the resource may have been written again since.
            response = context.client.request("GET", f"{resource_type}/{quote(resource_id, safe='')}")
            if response.status_code in (404, 410):
                deleted_at = to_iso(get_server_time(response) + _END_OF_SECOND_OFFSET)
                batch.add_document(build_deletion_message(f"{resource_type}/{resource_id}", deleted_at))
            elif not response.is_success:
                raise RequestRejectedError(response.status_code, f"reading a deleted {resource_type}")
        context.publish(batch)

    # History is append-only, so a write can repeat an entry but not skip one.
    read_pages(
        context,
        checkpoint_id,
        checkpoint,
        first_url,
        publish_deletions,
        LinkPager(),
        description=history_path,
    )


def _find_deleted_ids(page: BundlePage) -> set[str]:
    """Return the ids of the resources that the history `page` reports as deleted."""
    urls = (
        split_url(entry.request.url) or split_url(entry.full_url)
        for entry in page.entry
        if entry.request and entry.request.method == "DELETE"
    )
    return {parts[2] for parts in urls if parts}
