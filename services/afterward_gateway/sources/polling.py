"""Polling a FHIR search by `_lastUpdated`."""

from functools import partial
from urllib.parse import parse_qsl, urlencode

from afterward.fhir.client.pagination import BundlePage
from afterward.site_config.sources import get_resource_type
from afterward_gateway.sources.checkpoint_keys import build_search_checkpoint_id
from afterward_gateway.sources.context import (
    RequestRejectedError,
    SourceCheckpoint,
    SourceContext,
    format_whole_seconds,
)
from afterward_gateway.sources.keyset import SORT_KEY, KeysetPager
from afterward_gateway.sources.pagination import PAGE_SIZE, read_pages

_MAX_FINGERPRINTS = 500_000


class SearchPoller:
    """A callable that fetches and publishes one search's new results on each call."""

    def __init__(self, context: SourceContext, search: str) -> None:
        self._context, self._search = context, search
        self._checkpoint_id = build_search_checkpoint_id(search)
        self._previous_fingerprints: set[int] = set()
        self._supports_sort = True

    def __call__(self) -> None:
        """Run one pass. If the server rejects `_sort` with 400 or 422, run this and later passes without
        it.
        """
        self._context.client.require_granted_scopes(get_resource_type(self._search))
        try:
            self._run_pass(sort=self._supports_sort)
        except RequestRejectedError as error:
            if not self._supports_sort or error.status not in (400, 422):
                raise
            self._run_pass(sort=False)
            self._supports_sort = False

    def _run_pass(self, *, sort: bool) -> None:
        """Publish every resource updated since the checkpoint, except those seen in the previous pass."""
        context = self._context
        pass_fingerprints: set[int] = set()
        checkpoint = context.load_checkpoint(self._checkpoint_id, SourceCheckpoint)

        def publish_page(_: BundlePage, body: bytes) -> None:
            batch = context.create_batch(self._search, is_backfill=checkpoint.since is None)
            batch.add_document(body)
            fingerprints = batch.compute_fingerprints()
            # The overlap returns most resources several times, which is safe but would inflate the topics.
            batch.drop_duplicates(self._previous_fingerprints)
            batch.drop_duplicates(pass_fingerprints)
            context.publish(batch)
            if len(pass_fingerprints) < _MAX_FINGERPRINTS:
                pass_fingerprints.update(fingerprints)

        since = (
            context.history_from
            if checkpoint.since is None
            else checkpoint.since - 60 * context.source.overlap_minutes
        )
        build_url = partial(build_polling_url, self._search, sort=sort)
        first_url = build_url(None if since is None else format_whole_seconds(since))
        read_pages(
            context,
            self._checkpoint_id,
            checkpoint,
            first_url,
            publish_page,
            KeysetPager(build_url),
            description=f"the search {self._search}",
        )
        self._previous_fingerprints = pass_fingerprints


def build_polling_url(search: str, updated_from: str | None, *, sort: bool) -> str:
    """Return the URL of `search` for resources updated at or after the instant `updated_from`, if given."""
    resource_type, _, query = search.partition("?")
    parameters = parse_qsl(query)
    if "_count" not in dict(parameters):
        parameters.append(("_count", str(PAGE_SIZE)))
    if sort and "_sort" not in dict(parameters):
        parameters.append(("_sort", SORT_KEY))
    if updated_from is not None:
        parameters.append(("_lastUpdated", f"ge{updated_from}"))
    return f"{resource_type}?{urlencode(parameters)}"
