"""The task list page and its polling endpoint."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from fastapi import APIRouter
from sqlalchemy import Connection
from starlette.responses import Response

from afterward_worklist.pages.live import KeptTaskIds, audit_unseen_records, compute_etag, respond_if_changed
from afterward_worklist.pages.navigation import require_scope
from afterward_worklist.pages.rendering import render_template
from afterward_worklist.pages.task_rows import (
    QUEUE_TITLES,
    ListFilters,
    ListFiltersDependency,
    load_user_rows,
    load_user_rows_by_id,
)
from afterward_worklist.pages.token_login import TokenLinkContext
from afterward_worklist.queries.drafts import read_drafts
from afterward_worklist.queries.patients import search_scored_without_task
from afterward_worklist.queries.queues import list_teams_and_facilities
from afterward_worklist.request_context import RefreshContext, RequestContext, get_authenticator

router = APIRouter(include_in_schema=False)

PAGE_SIZE = 50
_MAX_DRAFTS = 10
_MAX_SCORED_MATCHES = 20


@router.get("/")
def show_worklist(
    request_context: TokenLinkContext, filters: ListFiltersDependency, done: str = ""
) -> Response:
    """Render one page of the task list. `done` is the id of a task whose latest action is to be confirmed."""
    principal = request_context.principal
    scope = require_scope(principal.read_scope)
    with request_context.database.read() as connection:
        list_context = _load_list_context(request_context, connection, filters)
        teams, facilities = list_teams_and_facilities(connection, scope)
        done_rows = load_user_rows_by_id(connection, [done] if done else [], principal)
        draft_task_ids = list(read_drafts(connection, principal.id))[:_MAX_DRAFTS]
        draft_rows = load_user_rows_by_id(connection, draft_task_ids, principal)
        scored_matches = (
            search_scored_without_task(connection, scope, filters.q, _MAX_SCORED_MATCHES + 1)
            if filters.q.strip(" ,")
            else []
        )
    has_more_matches = len(scored_matches) > _MAX_SCORED_MATCHES
    del scored_matches[_MAX_SCORED_MATCHES:]
    displayed_tasks = {row.task.id: row.task for row in [*list_context["rows"], *done_rows, *draft_rows]}
    request_context.audit(
        "viewed the list", [*displayed_tasks.values(), *(assessment for _, assessment in scored_matches)]
    )
    response = render_template(
        request_context,
        "worklist.html",
        teams=teams,
        facilities=facilities,
        done_rows=done_rows,
        draft_rows=draft_rows,
        scored_matches=scored_matches,
        has_more_matches=has_more_matches,
        **list_context,
    )
    if cookie := getattr(request_context.request.state, "new_session", None):
        get_authenticator(request_context.request).sessions.cookie.set(response, cookie)
    return response


@router.get("/refresh")
def refresh_worklist(
    request_context: RefreshContext, filters: ListFiltersDependency, keep: KeptTaskIds
) -> Response:
    """Respond to a poll of the task list, with 304 if it is unchanged."""
    with request_context.database.read() as connection:
        list_context = _load_list_context(request_context, connection, filters, keep)

    def render_page() -> Response:
        rows = [*list_context["rows"], *list_context["kept_rows"]]
        audit_unseen_records(request_context, "viewed the list", (row.task for row in rows))
        return render_template(request_context, "refresh.html", **list_context)

    return respond_if_changed(request_context, list_context["etag"], render_page)


def _load_list_context(
    request_context: RequestContext,
    connection: Connection,
    filters: ListFilters,
    kept_ids: Collection[str] = (),
) -> dict[str, Any]:
    """Return the template variables of `listing.html` for the page that `filters` selects.

    `kept_rows` holds the tasks of `kept_ids` that are not on that page.
    """
    task_query = filters.build_query(request_context)
    queue_counts = task_query.count_by_queue(connection)
    page_count = max(1, math.ceil(queue_counts[filters.queue] / PAGE_SIZE))
    # Clamp the page number, so that closing the only task of the last page shows the previous page.
    filters = replace(filters, page=min(filters.page, page_count))
    tasks = task_query.list_tasks(
        connection, filters.queue, limit=PAGE_SIZE, offset=(filters.page - 1) * PAGE_SIZE
    )
    rows = load_user_rows(connection, tasks, request_context.principal)
    kept_rows = load_user_rows_by_id(
        connection, set(kept_ids) - {task.id for task in tasks}, request_context.principal
    )
    return {
        "filters": filters,
        "queue_titles": QUEUE_TITLES,
        "queue_counts": queue_counts,
        "page_count": page_count,
        "rows": rows,
        "kept_rows": kept_rows,
        "etag": compute_etag(
            request_context.stall_time,
            queue_counts,
            [(row.task.id, row.compute_state_hash(request_context.now)) for row in [*rows, *kept_rows]],
        ),
    }
