"""The explanation of one patient, and the list of recent discharges with the outcome of each."""

from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query
from starlette.responses import Response

from afterward.chart.model import Chart
from afterward.chart.reported_discharges import find_last_reported_discharge
from afterward.database.access_scope import AccessScope
from afterward.events import Pathway
from afterward.explain.builder import build_explanation, list_pathways
from afterward.explain.lookup import ChartMatch, load_records, normalize_query
from afterward.explain.model import Episode, Explanation, Rule
from afterward.timestamps import DAY, Timestamp
from afterward_worklist.http_error import HttpError
from afterward_worklist.pages.navigation import require_scope
from afterward_worklist.pages.rendering import render_template
from afterward_worklist.queries.patients import list_recently_discharged
from afterward_worklist.request_context import PageContext, RequestContext

router = APIRouter(include_in_schema=False)

RECENT_DAYS = 30
PAGE_SIZE = 25

_TAG_CLASSES = frozendict(
    dict.fromkeys((Rule.TASK_OPEN, Rule.TASK_CLOSED, Rule.COVERED), "good")
    | dict.fromkeys(
        (
            Rule.NO_PATIENT, Rule.NO_BIRTH_DATE, Rule.NO_START, Rule.UNMAPPED_CLASS, Rule.UNMAPPED_CODE,
            Rule.END_WHILE_OPEN, Rule.FUTURE_END, Rule.NOT_STARTED, Rule.TOO_LITTLE_DATA,
        ),
        "caution",
    )
)  # fmt: skip
"""The CSS class of the rules that mean a Task, and of those that mean a problem in the feed."""


class _ViewedChart(NamedTuple):
    """The audited view of a chart, on one pathway at one facility."""

    id: str
    patient: str
    pathway: Pathway
    facility: str | None


class DischargeRow(NamedTuple):
    """A patient's last reported discharge, at `end`, and the episode that contains it."""

    chart: Chart
    end: Timestamp
    episode: Episode


@router.get("/explain")
def show_explanation(
    request_context: PageContext, patient: Annotated[str, Query(max_length=200)], all: bool = False
) -> Response:
    """Render the explanation of each patient in the user's read scope with the id or record number `patient`.

    `all` includes the older episodes. Raises `HttpError` (404) if there is no such patient.
    """
    scope = require_scope(request_context.principal.read_scope)
    explanations, views = [], []
    for match in request_context.dependencies.find_charts(normalize_query(patient)):
        explanation = _explain_match(request_context, match, scope, include_all=all)
        facilities = {episode.facility for episode in explanation.episodes} or {None}
        patient_id = match.chart.patient
        patient_views = [
            _ViewedChart(patient_id, patient_id, pathway, facility)
            for facility in facilities
            for pathway in list_pathways(scope, facility)
        ]
        if patient_views:
            explanations.append(explanation)
            views += patient_views
    if not explanations:
        raise HttpError(404, "No patient that your roles can see has this id or record number.")
    request_context.audit("viewed the explanation", views)
    return render_template(
        request_context, "explanation.html", explanations=explanations, tag_classes=_TAG_CLASSES
    )


@router.get("/discharges")
def show_discharges(
    request_context: PageContext, page: Annotated[int, Query(ge=1, le=10_000)] = 1
) -> Response:
    """Render one page of the patients who were discharged in the last `RECENT_DAYS`, newest first."""
    scope = require_scope(request_context.principal.read_scope).limit_to_pathways(["transition"])
    with request_context.database.read() as connection:
        patient_ids = list_recently_discharged(
            connection,
            scope,
            request_context.now - RECENT_DAYS * DAY,
            limit=PAGE_SIZE + 1,
            offset=(page - 1) * PAGE_SIZE,
        )
    rows = [
        row
        for patient_id in patient_ids[:PAGE_SIZE]
        for match in request_context.dependencies.find_charts(patient_id)
        if match.chart.patient == patient_id and (row := _build_discharge_row(request_context, match, scope))
    ]
    request_context.audit(
        "viewed the discharges",
        (
            _ViewedChart(row.chart.patient, row.chart.patient, "transition", row.episode.facility)
            for row in rows
        ),
    )
    return render_template(
        request_context,
        "discharges.html",
        rows=rows,
        has_list=bool(scope.pathways),
        page=page,
        has_more=len(patient_ids) > PAGE_SIZE,
        recent_days=RECENT_DAYS,
        tag_classes=_TAG_CLASSES,
    )


def _explain_match(
    request_context: RequestContext, match: ChartMatch, scope: AccessScope, *, include_all: bool
) -> Explanation:
    """Return the explanation of `match` within `scope`, from the stored assessments and Tasks."""
    with request_context.database.read() as connection:
        records = load_records(connection, match.chart)
    get_model_status = request_context.dependencies.get_model_status
    return build_explanation(
        match.chart, match.facts, records, get_model_status, scope, include_all=include_all
    )


def _build_discharge_row(
    request_context: RequestContext, match: ChartMatch, scope: AccessScope
) -> DischargeRow | None:
    """Return the row of the last reported discharge in `match`, or None if there is none in `scope`."""
    visit = find_last_reported_discharge(match.chart)
    if visit is None or visit.end is None:
        return None
    episodes = _explain_match(request_context, match, scope, include_all=True).episodes
    episode = next((episode for episode in episodes if visit.resource in episode.resources), None)
    return DischargeRow(match.chart, visit.end, episode) if episode else None
