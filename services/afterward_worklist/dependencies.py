"""The dependencies that are injected into the worklist application."""

from collections.abc import Callable
from dataclasses import dataclass

from afterward.chart.model import Chart
from afterward.database.connection import Database
from afterward.database.thresholds import load_thresholds
from afterward.events import Pathway, RiskEvent, Snapshot
from afterward.explain.lookup import ChartMatch
from afterward.explain.programs import ModelStatusGetter
from afterward.monitoring.feed_stats import FeedStats
from afterward.monitoring.live_report import LiveReport
from afterward.site_config.schema import Site
from afterward.timestamps import Clock, Timestamp


@dataclass(frozen=True)
class AppDependencies:
    """The database, site config and callbacks that request handlers use."""

    database: Database
    site: Site
    clock: Clock
    """The clinical time, which may be fixed. Sessions and the audit trail use wall-clock time instead."""
    load_chart: Callable[[str], Chart | None]
    find_charts: Callable[[str], list[ChartMatch]]
    """Takes a patient id or a record number."""
    score: Callable[[Snapshot], RiskEvent]
    get_model_status: ModelStatusGetter
    load_feed_stats: Callable[[], FeedStats]
    get_model_warnings: Callable[[], dict[str, str]]
    """Returns, by program, the reason why its serving model version is not validated."""
    get_stall_time: Callable[[Timestamp], Timestamp | None]
    """Takes the current time. Returns the time of the last chart evaluation if evaluation has stalled."""
    load_live_report: Callable[[], LiveReport | None]
    """Returns the report of the feed check page, or None if there is no state store."""

    def get_threshold(self, pathway: Pathway, team: str, as_of: Timestamp) -> float:
        """Return the alert threshold of `team` in `pathway` at time `as_of`."""
        with self.database.read() as connection:
            return load_thresholds(connection, self.site).get_threshold(pathway, team, as_of)
