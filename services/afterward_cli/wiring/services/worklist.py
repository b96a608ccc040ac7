"""Declares the worklist, which serves the web pages, the FHIR API and CDS Hooks."""

from functools import partial
from typing import TYPE_CHECKING

from fastapi import FastAPI

from afterward.database.connection import Database
from afterward.explain.lookup import find_stored_charts
from afterward.monitoring.feed_stats import load_feed_stats
from afterward.monitoring.live_report import load_live_report
from afterward.runtime.clock_guard import StallMonitor
from afterward.runtime.supervisor import Supervisor
from afterward.state_store.chart_loader import load_chart
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.services.base import PROBE_INTERVAL_SECONDS, Service
from afterward_worklist.app import create_app

if TYPE_CHECKING:
    from afterward_cli.wiring.cluster import ClusterDeployment


def build_worklist_app(deployment: Deployment, token: str | None) -> FastAPI:
    """Return the worklist application for `deployment`. `token` is its shared access token, if any."""
    scorer, clock = deployment.scorer, deployment.settings.clock
    return create_app(
        deployment.database,
        deployment.site,
        clock=clock,
        token=token,
        load_chart=partial(load_chart, deployment.store, deployment.site, clock),
        find_charts=partial(find_stored_charts, deployment.store, deployment.site, clock),
        get_model_status=scorer.get_model_status,
        score=lambda snapshot: scorer.score([snapshot], explain_all=True)[0],
        load_feed_stats=partial(load_feed_stats, deployment.store),
        get_model_warnings=scorer.get_model_warnings,
        get_stall_time=StallMonitor(deployment.store).get_stall_time,
        load_live_report=lambda: load_live_report(
            deployment.store, deployment.database, deployment.reload_site()
        ),
    )


class _Worklist(Service):
    required_settings = ("redis_url", "database_url")

    def start_in_cluster(self, deployment: ClusterDeployment, supervisor: Supervisor) -> FastAPI:
        deployment.check_eviction_policy()
        token = deployment.settings.worklist_token
        app = build_worklist_app(deployment, token.get_secret_value() if token else None)
        supervisor.start_loop("ledger", lambda _: _ping_database(deployment.database), PROBE_INTERVAL_SECONDS)
        return app


def _ping_database(database: Database) -> None:
    with database.read() as connection:
        connection.exec_driver_sql("SELECT 1")


SERVICE = _Worklist()
