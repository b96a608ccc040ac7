"""The printable call sheet and the CSV export. Each contains all matching tasks, or fails with 422."""

from datetime import datetime

from fastapi import APIRouter
from starlette.responses import Response

from afterward.csv_io import escape_cell
from afterward.policy.formatting import format_next_step, format_reason
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp
from afterward_worklist.formatting import (
    STATUS_LABELS,
    STEP_NAMES,
    explain_open_task,
    format_short_outcome,
    format_step_title,
    get_facility_name,
    select_positive_reasons,
)
from afterward_worklist.http_error import HttpError
from afterward_worklist.pages.csv_export import build_csv_response
from afterward_worklist.pages.live import KeptTaskIds, audit_unseen_records, compute_etag, respond_if_changed
from afterward_worklist.pages.rendering import render_template
from afterward_worklist.pages.task_rows import (
    QUEUE_TITLES,
    ListFilters,
    ListFiltersDependency,
    TaskRow,
    load_user_rows,
    load_user_rows_by_id,
)
from afterward_worklist.request_context import PageContext, RefreshContext, RequestContext

router = APIRouter(include_in_schema=False)

MAX_CALL_SHEET_TASKS = 500
MAX_EXPORT_TASKS = 10_000

_COLUMNS = (
    "task", "patient", "name", "record_number", "phone", "pathway", "step", "team", "facility", "due",
    "risk_percent", "risk_of", "usual_percent", "validated_here", "reasons", "status", "owner", "attempts",
    "first_contact", "closed", "outcome", "reason", "destination", "next_step", "closed_by",
)  # fmt: skip


@router.get("/call-sheet")
def show_call_sheet(request_context: PageContext, filters: ListFiltersDependency) -> Response:
    """Render the printable call sheet of all tasks that match `filters`."""
    rows = _load_all_rows(request_context, filters, MAX_CALL_SHEET_TASKS)
    request_context.audit("opened a call sheet", (row.task for row in rows))
    return _render_call_sheet(request_context, filters, rows, [])


@router.get("/call-sheet/refresh")
def refresh_call_sheet(
    request_context: RefreshContext, filters: ListFiltersDependency, keep: KeptTaskIds
) -> Response:
    """Respond to a poll of the call sheet, with 304 if it is unchanged."""
    rows = _load_all_rows(request_context, filters, MAX_CALL_SHEET_TASKS)
    with request_context.database.read() as connection:
        kept_rows = load_user_rows_by_id(
            connection, set(keep) - {row.task.id for row in rows}, request_context.principal
        )

    def render_page() -> Response:
        audit_unseen_records(
            request_context, "opened a call sheet", (row.task for row in [*rows, *kept_rows])
        )
        return _render_call_sheet(request_context, filters, rows, kept_rows)

    etag = compute_etag(
        request_context.stall_time,
        [(row.task.id, row.compute_state_hash(request_context.now)) for row in [*rows, *kept_rows]],
    )
    return respond_if_changed(request_context, etag, render_page)


def _render_call_sheet(
    request_context: RequestContext, filters: ListFilters, rows: list[TaskRow], kept_rows: list[TaskRow]
) -> Response:
    return render_template(
        request_context,
        "call_sheet.html",
        rows=rows,
        kept_rows=kept_rows,
        filters=filters,
        queue_titles=QUEUE_TITLES,
        is_call_sheet=True,
    )


@router.get("/export.csv")
def export_tasks(request_context: PageContext, filters: ListFiltersDependency) -> Response:
    """Return all tasks that match `filters` as a CSV file."""
    rows = _load_all_rows(request_context, filters, MAX_EXPORT_TASKS)
    request_context.audit("exported", (row.task for row in rows))
    csv_rows = (_build_csv_row(row, request_context.site) for row in rows)
    return build_csv_response(f"worklist-{filters.queue}.csv", _COLUMNS, csv_rows)


def _load_all_rows(request_context: RequestContext, filters: ListFilters, limit: int) -> list[TaskRow]:
    """Return the rows of all tasks that match `filters`. Raises `HttpError` (422) if they exceed `limit`."""
    task_query = filters.build_query(request_context)
    with request_context.database.read() as connection:
        tasks = task_query.list_tasks(connection, filters.queue, limit=limit + 1)
        if len(tasks) > limit:
            raise HttpError(
                422, f"That is more than {limit:,} tasks. Choose a team, a facility or another queue."
            )
        return load_user_rows(connection, tasks, request_context.principal)


def _build_csv_row(row: TaskRow, site: Site) -> list[object]:
    """Return the cell values of `row`, in the order of `_COLUMNS`."""
    task, assessment, risk = row.task, row.assessment, row.risk
    zone = site.zone

    def format_time(timestamp: Timestamp | None) -> str:
        if timestamp is None:
            return ""
        return datetime.fromtimestamp(timestamp, zone).isoformat(timespec="minutes")

    risk_percent = round(100 * risk.probability, 1) if risk.enough_data else "too little data"
    base_rate = assessment.usual_rate if assessment else None
    reasons = select_positive_reasons(assessment.reasons) if assessment and risk.enough_data else []
    return [
        *map(escape_cell, (task.id, task.patient, task.name, task.record_number, task.phone, task.pathway)),
        escape_cell(STEP_NAMES[task.step] if row.is_dead else format_step_title(task)),
        escape_cell(task.team),
        escape_cell(get_facility_name(site, task.facility or "")),
        format_time(task.due),
        "withdrawn" if assessment and assessment.is_withdrawn else risk_percent,
        format_short_outcome(risk.program),
        round(100 * base_rate, 1) if base_rate else "",
        "yes" if assessment and assessment.validated_here else "no",
        escape_cell(" | ".join(map(format_reason, reasons))),
        STATUS_LABELS[task.status],
        escape_cell(task.owner_name),
        task.attempts,
        format_time(task.first_contact),
        format_time(task.closed),
        escape_cell(task.outcome),
        escape_cell(task.reason or explain_open_task(task, assessment, row.focus, zone)),
        escape_cell(task.destination),
        escape_cell(format_next_step(task) if row.is_actionable else ""),
        escape_cell(row.closer_name or ("" if task.is_open else "Afterward")),
    ]
