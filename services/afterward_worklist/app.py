"""The factory of the worklist's FastAPI application, which serves pages, the FHIR API and CDS Hooks."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from afterward.chart.model import Chart
from afterward.database.connection import Database
from afterward.events import RiskEvent, Snapshot
from afterward.explain.lookup import ChartMatch
from afterward.explain.programs import ModelStatusGetter
from afterward.monitoring.feed_stats import FeedStats
from afterward.monitoring.live_report import LiveReport
from afterward.site_config.schema import Site
from afterward.timestamps import Clock, Timestamp
from afterward_worklist.api import routes as api
from afterward_worklist.auth.authenticator import Authenticator
from afterward_worklist.cds import routes as cds
from afterward_worklist.dependencies import AppDependencies
from afterward_worklist.errors import install_error_handlers
from afterward_worklist.headers import SecurityHeaders
from afterward_worklist.pages import (
    audit_trail,
    drafts,
    explanation,
    exports,
    feed_check,
    login,
    manager,
    monitoring,
    patient,
    task_form,
    worklist,
)

ROUTERS = (
    worklist.router,
    task_form.router,
    drafts.router,
    patient.router,
    explanation.router,
    exports.router,
    manager.router,
    monitoring.router,
    feed_check.router,
    audit_trail.router,
    login.router,
    api.router,
    cds.router,
)


def create_app(
    database: Database,
    site: Site,
    *,
    clock: Clock,
    token: str | None,
    load_chart: Callable[[str], Chart | None],
    find_charts: Callable[[str], list[ChartMatch]] = lambda _: [],
    score: Callable[[Snapshot], RiskEvent],
    get_model_status: ModelStatusGetter = lambda *_: "missing",
    load_feed_stats: Callable[[], FeedStats] = FeedStats,
    get_model_warnings: Callable[[], dict[str, str]] = dict,
    get_stall_time: Callable[[Timestamp], Timestamp | None] = lambda _: None,
    load_live_report: Callable[[], LiveReport | None] = lambda: None,
) -> FastAPI:
    """Create the worklist application. `database` must already be migrated.

    `token` is the local token: `/?token=TOKEN` grants all permissions. With no `token` and no `site.access`
    settings, nobody can authenticate. `load_chart` and `score` must be thread-safe. `AppDependencies`
    describes the other callbacks.
    """
    # FastAPI's documentation pages are disabled because they load third-party scripts.
    app = FastAPI(title="Afterward", version=version("afterward"), docs_url=None, redoc_url=None)
    app.state.dependencies = AppDependencies(
        database,
        site,
        clock,
        load_chart,
        find_charts,
        score,
        get_model_status,
        load_feed_stats,
        get_model_warnings,
        get_stall_time,
        load_live_report,
    )
    app.state.authenticator = Authenticator(database, site.access, token)
    app.add_middleware(SecurityHeaders, https=site.access.uses_https)
    install_error_handlers(app)
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    return app
