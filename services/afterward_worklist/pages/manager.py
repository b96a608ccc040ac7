"""The manager page: team workload, timeliness, outcomes and threshold simulation."""

from functools import cache, partial
from typing import Any

from fastapi import APIRouter
from sqlalchemy import Connection
from starlette.responses import Response

from afterward.database.access_scope import AccessScope
from afterward.database.repository import load_past_risks
from afterward.events import Pathway
from afterward.site_config.pathways import PathwaySettings
from afterward_worklist.pages import team_metrics, threshold_simulation
from afterward_worklist.pages.navigation import require_scope
from afterward_worklist.pages.rendering import render_template
from afterward_worklist.queries.workload import (
    TeamBacklog,
    count_card_feedback,
    count_team_backlogs,
    list_task_summaries,
)
from afterward_worklist.request_context import PageContext, RequestContext

router = APIRouter(include_in_schema=False)


@router.get("/manager")
def show_manager_page(request_context: PageContext, pathway: Pathway | None = None) -> Response:
    """Render the team metrics of `pathway`, by default the first pathway that the user manages.

    The status is 422 if the query string contains an invalid simulation setting.
    """
    now = request_context.now
    manager_scope = require_scope(request_context.principal.manager_scope)
    pathway = pathway or manager_scope.pathways[0]
    scope = require_scope(manager_scope.limit_to_pathways([pathway]))
    settings = request_context.site.pathways.get_settings(pathway)
    teams = _list_teams_in_scope(scope, settings)
    week_starts = team_metrics.list_week_starts(now, request_context.site.zone)
    is_facility_limited = scope.facilities[pathway] is not None
    with request_context.database.read() as connection:
        tasks = list_task_summaries(connection, scope, week_starts[0])
        # Capacity belongs to the whole team, so its volume is counted over every facility.
        all_facility_tasks = tasks
        if is_facility_limited:
            all_facility_tasks = list_task_summaries(connection, AccessScope({pathway: None}), week_starts[0])
        backlogs = count_team_backlogs(connection, scope, now)
        card_counts = count_card_feedback(connection, scope, week_starts[0])
        simulation_context = _build_simulation_context(request_context, connection, settings, teams)
    request_context.audit("viewed the manager's page", detail=pathway)

    # A team that was removed from the site file may still have tasks.
    all_teams = dict.fromkeys([*teams, *backlogs, *(task.team for task in tasks)])
    weekly_counts, scoped_weekly_counts, team_timeliness = {}, {}, {}
    for team in all_teams:
        scoped_tasks = [task for task in tasks if task.team == team]
        team_tasks = [task for task in all_facility_tasks if task.team == team]
        weekly_counts[team] = team_metrics.count_tasks_by_week(team_tasks, week_starts)
        scoped_weekly_counts[team] = team_metrics.count_tasks_by_week(scoped_tasks, week_starts)
        team_timeliness[team] = team_metrics.compute_timeliness(scoped_tasks, now)
    return render_template(
        request_context,
        "manager.html",
        422 if simulation_context["error_message"] else 200,
        pathways=manager_scope.pathways,
        settings=settings,
        week_starts=week_starts,
        task_count=len(tasks),
        timeliness=team_metrics.compute_timeliness(tasks, now),
        backlogs={team: backlogs.get(team, TeamBacklog()) for team in all_teams},
        is_facility_limited=is_facility_limited,
        weekly_counts=weekly_counts,
        scoped_weekly_counts=scoped_weekly_counts,
        team_timeliness=team_timeliness,
        closure_counts=team_metrics.count_closures(tasks),
        card_counts=card_counts.most_common(),
        **simulation_context,
    )


def _list_teams_in_scope(scope: AccessScope, settings: PathwaySettings) -> list[str]:
    """Return the names of the teams that serve a facility in `scope`, followed by the default team."""
    team_names = (
        team.name
        for team in settings.teams
        if not team.facilities
        or any(scope.allow_facility(settings.pathway, facility) for facility in team.facilities)
    )
    return [*team_names, settings.default_team]


def _build_simulation_context(
    request_context: RequestContext, connection: Connection, settings: PathwaySettings, teams: list[str]
) -> dict[str, Any]:
    """Return the template variables that compare `settings` with the settings in the query string."""
    query = request_context.request.query_params
    simulated_settings, error_message = settings, None
    try:
        simulated_settings = threshold_simulation.parse_simulated_settings(settings, query)
    except ValueError as error:
        error_message = str(error)
    site_file_changes = threshold_simulation.format_site_file_changes(settings, simulated_settings)
    simulate = partial(
        threshold_simulation.simulate_thresholds,
        connection,
        request_context.site,
        teams=teams,
        load_risks=cache(partial(load_past_risks, connection)),
        now=request_context.now,
    )
    return {
        "editable_settings": threshold_simulation.EDITABLE_SETTINGS[settings.pathway],
        "query": query,
        "error_message": error_message,
        "site_file_changes": site_file_changes,
        "current_results": simulate(settings),
        "simulated_results": simulate(simulated_settings) if site_file_changes else None,
    }
