"""The patient page: tasks, assessments and a chart summary."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fastapi import APIRouter
from starlette.responses import Response

from afterward.database.repository import find_patient
from afterward.errors import TransientError
from afterward.policy.entities import Assessment, Task
from afterward.policy.precedence import drop_superseded
from afterward_worklist.http_error import make_not_found_error
from afterward_worklist.pages.chart_summary import summarize_chart
from afterward_worklist.pages.live import KeptTaskIds, audit_unseen_records, compute_etag, respond_if_changed
from afterward_worklist.pages.plots import PlotFrame, fit_plot_frame
from afterward_worklist.pages.reassignment import list_assignees
from afterward_worklist.pages.rendering import render_template
from afterward_worklist.pages.task_rows import load_user_rows
from afterward_worklist.queries.patients import list_patient_assessments, list_patient_tasks, resolve_survivor
from afterward_worklist.request_context import PageContext, RefreshContext, RequestContext

router = APIRouter(include_in_schema=False)


class RejectedForm(NamedTuple):
    """A task form that was not applied, with the error message and the note to redisplay."""

    task_id: str
    message: str
    note: str
    return_path: str
    """The page from which the form was submitted, such as a filtered queue."""


class RiskTrend(NamedTuple):
    """One program's assessments of a patient, oldest first, with the frame of their plot."""

    frame: PlotFrame
    assessments: list[Assessment]


@router.get("/patient")
def show_patient_page(request_context: PageContext, id: str, done: str = "") -> Response:
    """Render the page of patient `id`. `done` is the id of a task whose latest action is to be confirmed."""
    return render_patient_page(request_context, id, done_task_id=done)


@router.get("/patient/refresh")
def refresh_patient_page(request_context: RefreshContext, id: str, keep: KeptTaskIds) -> Response:
    """Respond to a poll of the patient page, with 304 if it is unchanged.

    The ETag is computed from the database alone, so an unchanged page does not load the chart.
    """
    with request_context.database.read() as connection:
        survivor = resolve_survivor(connection, id)
        patient_record = find_patient(connection, survivor)
        tasks = list_patient_tasks(connection, request_context.principal.read_scope, survivor)
        row_hashes = [
            row.compute_state_hash(request_context.now)
            for row in load_user_rows(connection, tasks, request_context.principal)
        ]
        is_visible = bool(
            tasks or list_patient_assessments(connection, request_context.principal.read_scope, survivor)
        )
    if not is_visible:
        raise make_not_found_error()
    etag = compute_etag(
        patient_record, row_hashes, keep, request_context.now // 60, request_context.stall_time
    )
    return respond_if_changed(
        request_context, etag, lambda: render_patient_page(request_context, id, kept_ids=keep)
    )


def render_patient_page(
    request_context: RequestContext,
    patient_id: str,
    rejected_form: RejectedForm | None = None,
    status: int = 200,
    *,
    done_task_id: str = "",
    kept_ids: Sequence[str] | None = None,
) -> Response:
    """Audit the view and render the page of `patient_id`, or of its survivor after a merge.

    `done_task_id` is the task whose latest action is confirmed in a toast. `kept_ids` is None except in
    a poll, where it lists the tasks whose forms are in use. Raises `HttpError` (404) if the patient has
    no task or assessment in the user's read scope.
    """
    scope = request_context.principal.read_scope
    with request_context.database.read() as connection:
        patient_id = resolve_survivor(connection, patient_id)
        tasks = list_patient_tasks(connection, scope, patient_id)
        assessments = list_patient_assessments(connection, scope, patient_id)
        open_tasks_first = sorted(tasks, key=lambda task: not task.is_open)
        rows = load_user_rows(connection, open_tasks_first, request_context.principal)
        patient_record = find_patient(connection, patient_id)
    if not (tasks or assessments):
        raise make_not_found_error()
    # Write one audit entry per pathway and facility, so that the auditors of each can find the view.
    records: list[Assessment | Task] = [*assessments, *tasks]
    audited_records = {(record.pathway, record.facility): record for record in records}.values()
    if kept_ids is None:
        request_context.audit("viewed the patient", audited_records)
    else:
        audit_unseen_records(request_context, "viewed the patient", audited_records)

    latest_by_program = {assessment.program: assessment for assessment in reversed(assessments)}
    latest_assessments = sorted(
        latest_by_program.values(),
        key=lambda assessment: (assessment.as_of, assessment.probability),
        reverse=True,
    )
    try:
        chart = request_context.dependencies.load_chart(patient_id)
    except TransientError:
        chart = None  # Tasks remain usable without the chart, and the page reports it as unavailable.
    chart_summary = summarize_chart(chart, latest_assessments, request_context.now)
    is_dead = bool((patient_record and patient_record.dead) or (chart_summary and chart_summary.is_dead))
    return render_template(
        request_context,
        "patient.html",
        status,
        patient_id=patient_id,
        newest_task=tasks[0] if tasks else None,
        is_simulated=any(record.simulated for record in audited_records),
        is_dead=is_dead,
        rows=[row._replace(is_dead=is_dead) for row in rows],
        kept_ids=kept_ids or (),
        is_live_update=kept_ids is not None,
        assignees={task.id: list_assignees(request_context, task) for task in tasks if task.is_open},
        latest_assessments=latest_assessments,
        superseded_ids=_find_superseded_ids(latest_assessments),
        risk_trends=_build_risk_trends(assessments),
        chart=chart_summary,
        rejected_form=rejected_form,
        done_task_id=done_task_id,
    )


def _find_superseded_ids(assessments: Sequence[Assessment]) -> set[str]:
    """Return the ids of the `assessments` that another assessment of the same encounter supersedes.

    Two risks for one stay can differ widely, so the page marks those that cannot raise a task.
    """
    superseded_ids = set()
    for assessment in assessments:
        same_encounter = [peer for peer in assessments if peer.encounter == assessment.encounter]
        if assessment not in drop_superseded(same_encounter):
            superseded_ids.add(assessment.id)
    return superseded_ids


def _build_risk_trends(assessments: Sequence[Assessment]) -> dict[str, RiskTrend]:
    """Return a trend for each program that has at least two assessments with enough data.

    `assessments` must be ordered newest first.
    """
    by_program = defaultdict(list)
    for assessment in reversed(assessments):
        if assessment.enough_data:
            by_program[assessment.program].append(assessment)
    trends = {}
    for program, series in by_program.items():
        if len(series) > 1:
            max_value = max(max(assessment.probability, assessment.threshold) for assessment in series)
            axis_max = math.ceil(10 * max_value) / 10
            times = [assessment.as_of for assessment in series]
            trends[program] = RiskTrend(fit_plot_frame(420, 120, times, [0, axis_max]), series)
    return trends
