"""The model monitoring page: alarms and per-program metrics. It shows only aggregates, never a patient."""

from fastapi import APIRouter
from starlette.responses import Response

from afterward.errors import TransientError
from afterward.features.registry import FEATURES
from afterward.monitoring import model_metrics
from afterward.monitoring.aggregate_store import (
    iter_month_cells,
    list_aggregated_programs,
    load_aggregation_states,
)
from afterward.monitoring.alert_rate import find_alert_rate_alarms
from afterward.monitoring.feed_alarms import find_feed_alarms
from afterward.monitoring.months import list_monitored_months
from afterward.monitoring.program_summary import ProgramSummary
from afterward.programs import PROGRAMS
from afterward.timestamps import to_local_date
from afterward_worklist.http_error import HttpError
from afterward_worklist.pages.navigation import require_scope
from afterward_worklist.pages.rendering import render_template
from afterward_worklist.queries.coding_lag import measure_coding_lag
from afterward_worklist.request_context import PageContext

router = APIRouter(include_in_schema=False)


@router.get("/monitoring")
def show_monitoring_page(
    request_context: PageContext, program: str | None = None, by: str = "", group: str = ""
) -> Response:
    """Render the alarms and the metrics of `program`, by default the first program that has aggregates.

    `by` and `group` select one subgroup, such as `by=Sex&group=Female`. The status is 404 for an unknown
    program or subgroup.
    """
    scope, zone = require_scope(request_context.principal.manager_scope), request_context.site.zone
    if program is not None:
        if program not in PROGRAMS:
            raise HttpError(404, "There is no such program.")
        require_scope(scope.limit_to_pathways([PROGRAMS[program].pathway]))
    try:
        feed_stats = request_context.dependencies.load_feed_stats()
    except TransientError:
        feed_stats = None
    months = list_monitored_months(request_context.now, zone)
    subgroup = (by, group) if by else None
    with request_context.database.read() as connection:
        programs = list_aggregated_programs(connection, scope)
        aggregation_states = load_aggregation_states(connection)
        program = program or next(iter(programs), None)
        summary = ProgramSummary(
            iter_month_cells(connection, scope, program, months[0]) if program else (), months, subgroup
        )
        coding_lag = measure_coding_lag(connection, scope, request_context.now)
        rate_alarms = find_alert_rate_alarms(connection, scope, to_local_date(request_context.now, zone))
    if subgroup and subgroup not in summary.groups:
        raise HttpError(404, "No assessment of this program is in that subgroup.")
    request_context.audit("viewed the models' page", detail=program and PROGRAMS[program].pathway)
    return render_template(
        request_context,
        "monitoring.html",
        feed_stats=feed_stats,
        coding_lag=coding_lag,
        configured_lag_hours=request_context.site.coding_lag_hours,
        alarms=[
            *(find_feed_alarms(feed_stats, request_context.site, request_context.now) if feed_stats else ()),
            *rate_alarms,
        ],
        paused_pathways=[
            pathway
            for pathway in scope.pathways
            if request_context.site.pathways.get_settings(pathway).paused
        ],
        model_warnings={
            name: warning
            for name, warning in request_context.dependencies.get_model_warnings().items()
            if PROGRAMS[name].pathway in scope.pathways
        },
        programs=programs,
        program=PROGRAMS[program] if program else None,
        aggregated_at=min((state.aggregated_at for state in aggregation_states.values()), default=None),
        subgroup=subgroup,
        summary=summary,
        model_metrics=model_metrics,
        FEATURES=FEATURES,
    )
