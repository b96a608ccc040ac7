"""The audit trail page and its CSV export."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from starlette.responses import Response

from afterward.csv_io import escape_cell
from afterward.timestamps import get_day_end, get_day_start, to_iso
from afterward_worklist.http_error import HttpError
from afterward_worklist.pages.csv_export import build_csv_response
from afterward_worklist.pages.navigation import require_scope
from afterward_worklist.pages.rendering import render_template
from afterward_worklist.queries.audit import AuditEntry, AuditFilter, list_actions, read_audit_entries
from afterward_worklist.request_context import PageContext, RequestContext

router = APIRouter(include_in_schema=False)

_PAGE_SIZE = 100
_MAX_EXPORT_ENTRIES = 100_000
_COMMON_ACTIONS = ("changed", "exported", "opened a call sheet", "refused", "signed in", "viewed the patient")
_TEXT_COLUMNS = (
    "actor",
    "actor_name",
    "address",
    "action",
    "detail",
    "patient",
    "pathway",
    "facility",
    "record",
)


@dataclass(frozen=True)
class AuditQuery:
    """Query parameters of the audit routes. `first` and `last` are inclusive dates in the site's time
    zone.
    """

    patient: Annotated[str, Query(max_length=200)] = ""
    actor: str = ""
    action: str = ""
    first: date | Literal[""] = ""
    last: date | Literal[""] = ""


AuditQueryDependency = Annotated[AuditQuery, Depends()]


@router.get("/audit")
def show_audit_trail(
    request_context: PageContext,
    audit_query: AuditQueryDependency,
    before: Annotated[int | None, Query(ge=0, lt=2**62)] = None,
) -> Response:
    """Render one page of matching audit entries, newest first, with ids below `before`."""
    entries = _load_entries(request_context, audit_query, before, _PAGE_SIZE + 1)
    with request_context.database.read() as connection:
        recent_actions = list_actions(connection, request_context.principal.audit_scope)
    request_context.audit("read the audit trail")
    return render_template(
        request_context,
        "audit.html",
        entries=entries[:_PAGE_SIZE],
        has_more=len(entries) > _PAGE_SIZE,
        query=vars(audit_query),
        action_choices=sorted({*_COMMON_ACTIONS, *recent_actions, audit_query.action} - {""}),
    )


@router.get("/audit.csv")
def export_audit_trail(request_context: PageContext, audit_query: AuditQueryDependency) -> Response:
    """Return the matching audit entries as CSV, or status 422 if there are too many."""
    entries = _load_entries(request_context, audit_query, None, _MAX_EXPORT_ENTRIES + 1)
    if len(entries) > _MAX_EXPORT_ENTRIES:
        raise HttpError(422, f"That is more than {_MAX_EXPORT_ENTRIES:,} entries. Choose fewer days.")
    request_context.audit("exported the audit trail")
    rows = (
        [to_iso(entry.at), *(escape_cell(getattr(entry, name)) for name in _TEXT_COLUMNS)]
        for entry in entries
    )
    return build_csv_response("audit.csv", ("time", *_TEXT_COLUMNS), rows)


def _load_entries(
    request_context: RequestContext, audit_query: AuditQuery, before_id: int | None, limit: int
) -> list[AuditEntry]:
    """Return up to `limit` matching entries in the user's audit scope, with ids below `before_id`.

    Raises `HttpError` (403) if the user has no auditor role.
    """
    scope, zone = require_scope(request_context.principal.audit_scope), request_context.site.zone
    audit_filter = AuditFilter(
        patient=audit_query.patient.strip(),
        actor=audit_query.actor.strip(),
        action=audit_query.action.strip().lower(),
        start=get_day_start(audit_query.first, zone) if audit_query.first else None,
        end=get_day_end(audit_query.last, zone) + 1 if audit_query.last else None,
        before_id=before_id,
    )
    with request_context.database.read() as connection:
        return read_audit_entries(connection, scope, audit_filter, limit)
