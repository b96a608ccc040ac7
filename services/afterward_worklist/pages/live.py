"""Conditional responses and auditing for the polls that open pages send."""

import time
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import Annotated

from fastapi import Query
from starlette.responses import Response

from afterward.timestamps import HOUR
from afterward_worklist.queries.audit import find_recently_viewed
from afterward_worklist.request_context import AuditedRecord, RequestContext

MAX_KEPT_TASKS = 100

KeptTaskIds = Annotated[list[str], Query(max_length=MAX_KEPT_TASKS, default_factory=list)]
"""Ids of tasks that the page still displays, to include in the response even if they have left the queue."""


def compute_etag(*state: object) -> str:
    """Return a quoted ETag that is a hash of the `repr` of `state`."""
    return f'"{blake2b(repr(state).encode(), digest_size=12).hexdigest()}"'


def respond_if_changed(
    request_context: RequestContext, etag: str, render_page: Callable[[], Response]
) -> Response:
    """Return 304 if the request's `If-None-Match` equals `etag`, otherwise `render_page()` with that ETag."""
    if request_context.request.headers.get("If-None-Match") == etag:
        return Response(status_code=304)
    response = render_page()
    response.headers["ETag"] = etag
    return response


def audit_unseen_records(
    request_context: RequestContext, action: str, records: Iterable[AuditedRecord]
) -> None:
    """Audit `action` for those of `records` that have no audit entry by this user in the last hour."""
    displayed_records: Sequence[AuditedRecord] = list(records)
    with request_context.database.read() as connection:
        viewed_ids = find_recently_viewed(
            connection,
            request_context.principal.id,
            time.time() - HOUR,
            [record.id for record in displayed_records],
        )
    if unseen_records := [record for record in displayed_records if record.id not in viewed_ids]:
        request_context.audit(action, unseen_records)
