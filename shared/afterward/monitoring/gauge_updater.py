"""The periodic job that updates the monthly aggregates and sets the monitoring gauges."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from prometheus_client import Gauge

from afterward.database.access_scope import AccessScope
from afterward.database.connection import Database
from afterward.errors import TransientError
from afterward.monitoring.aggregate_store import iter_month_cells, list_aggregated_programs
from afterward.monitoring.alarm import Alarm
from afterward.monitoring.alert_rate import find_alert_rate_alarms
from afterward.monitoring.feed_alarms import find_feed_alarms
from afterward.monitoring.feed_stats import load_feed_stats
from afterward.monitoring.model_metrics import compute_accuracy_metrics, compute_scoring_metrics
from afterward.monitoring.monthly_aggregation import aggregate_due_months
from afterward.monitoring.months import list_monitored_months
from afterward.monitoring.program_summary import MonthlySeries, ProgramSummary
from afterward.policy.thresholds import PATHWAYS
from afterward.runtime import metrics
from afterward.runtime.logs import format_error, log
from afterward.site_config.schema import Site
from afterward.state_store.base import StateStore
from afterward.timestamps import Timestamp, to_local_date

GAUGE_UPDATE_INTERVAL_SECONDS = 30

_FULL_SCOPE = AccessScope(dict.fromkeys(PATHWAYS))


@contextmanager
def _suppress_errors() -> Iterator[None]:
    """Log and suppress any exception except `TransientError`.

    An exception in a worker stops its whole service, and tasks matter more than metrics.
    """
    try:
        yield
    except TransientError:
        raise
    except Exception as error:
        log.error("Monitoring failed, and will be retried", error=format_error(error))


class GaugeUpdater:
    """Sets the alarm and model gauges. A series that no longer has a value is removed, not left stale."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._published_labels: defaultdict[Gauge, set[tuple[str, str]]] = defaultdict(set)

    @_suppress_errors()
    def update_feed_gauges(self, store: StateStore, now: Timestamp) -> None:
        """Set the alarm gauge from the feed statistics in `store`."""
        self._publish_alarms(find_feed_alarms(load_feed_stats(store), self._site, now))

    @_suppress_errors()
    def update_model_gauges(self, database: Database, now: Timestamp) -> None:
        """Aggregate the months that are due, then set the alert rate alarms and each program's model
        gauges.
        """
        zone = self._site.zone
        aggregate_due_months(database, zone, now)
        months = list_monitored_months(now, zone)
        values: dict[Gauge, dict[tuple[str, str], float]] = {
            gauge: {} for gauge in _compute_gauge_values(MonthlySeries(months))
        }
        with database.read() as connection:
            self._publish_alarms(find_alert_rate_alarms(connection, _FULL_SCOPE, to_local_date(now, zone)))
            for program in list_aggregated_programs(connection, _FULL_SCOPE):
                summary = ProgramSummary(
                    iter_month_cells(connection, _FULL_SCOPE, program, months[0]), months
                )
                for role, series in (("serving", summary.serving), ("silent", summary.shadow)):
                    for gauge, value in _compute_gauge_values(series).items():
                        if series.months and value is not None:
                            values[gauge][program, role] = value
        for gauge, gauge_values in values.items():
            self._set_gauge(gauge, gauge_values)

    def _publish_alarms(self, alarms: Iterable[Alarm]) -> None:
        """Set the alarm gauge to `alarms`, and log those that are new."""
        active: dict[tuple[str, str], float] = {(alarm.kind, alarm.subject): 1 for alarm in alarms}
        for kind, subject in active.keys() - self._published_labels[metrics.ALARM]:
            log.warning("An alarm is raised", alarm=kind, subject=subject)
        self._set_gauge(metrics.ALARM, active)

    def _set_gauge(self, gauge: Gauge, values: dict[tuple[str, str], float]) -> None:
        """Set the series of `gauge` to `values`, which is keyed by label values, and remove its other
        series.
        """
        for labels in self._published_labels[gauge] - values.keys():
            gauge.remove(*labels)
        for labels, value in values.items():
            gauge.labels(*labels).set(value)
        self._published_labels[gauge] = set(values)


def _compute_gauge_values(series: MonthlySeries) -> dict[Gauge, float | None]:
    """Return the value of each model gauge for `series`, or None where there is too little data."""
    recent = compute_scoring_metrics(series.recent, series.reference)
    outcomes = compute_accuracy_metrics(series.recently_labeled)
    return {
        metrics.MODEL_ASSESSMENTS: recent.assessments,
        metrics.MODEL_ALERT_RATE: recent.alert_rate,
        metrics.MODEL_MISSING: recent.missing_rate,
        metrics.MODEL_DRIFT: recent.drift,
        metrics.MODEL_EVENTS: outcomes.events,
        metrics.MODEL_AUC: outcomes.auc.value if outcomes.auc else None,
        metrics.MODEL_CALIBRATION: outcomes.calibration.value if outcomes.calibration else None,
    }
