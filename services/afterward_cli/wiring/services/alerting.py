"""Declares the alerting service, which turns risk events into Flags and Tasks and writes them back."""

from contextlib import suppress

from afterward.bus.base import RISK_EVENTS
from afterward.database.deletion import erase_restored_patients, purge_expired
from afterward.database.offsets import read_input_state
from afterward.errors import TransientError
from afterward.monitoring.gauge_updater import GAUGE_UPDATE_INTERVAL_SECONDS, GaugeUpdater
from afterward.runtime.erasures import Tombstones
from afterward.runtime.supervisor import Supervisor, WorkerStep
from afterward.timestamps import HOUR
from afterward_alerting.consumer import RiskEventConsumer
from afterward_alerting.writeback.service import WritebackService
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.services.base import GAUGE_INTERVAL_SECONDS, ConsumerService


class _Alerting(ConsumerService):
    group = "alerting"
    topic = RISK_EVENTS
    required_settings = ("kafka_servers", "database_url")

    def build_step(self, deployment: Deployment) -> WorkerStep:
        bus, database, clock = deployment.bus, deployment.database, deployment.alerting_clock
        consumer = RiskEventConsumer(
            bus, database, self.open_consumer(deployment), deployment.site, deployment.settings, clock
        )
        deployment.resources.callback(consumer.close)
        # In embedded mode this runs before scoring starts, whose output could hide that a restored topic
        # ends before the stored offsets.
        with suppress(TransientError):  # The first step retries.
            consumer.synchronize()
        return consumer.step

    def update_gauges(self, deployment: Deployment) -> None:
        with deployment.database.read() as connection:
            offsets = read_input_state(connection).offsets
        self.update_lag_gauge(deployment, offsets)

    def start_background_workers(self, deployment: Deployment, supervisor: Supervisor) -> None:
        database, site, clock = deployment.database, deployment.site, deployment.alerting_clock
        updater = GaugeUpdater(site)
        supervisor.start_loop(
            "model-watch",
            lambda _: updater.update_model_gauges(database, deployment.settings.clock()),
            GAUGE_UPDATE_INTERVAL_SECONDS,
        )
        supervisor.start_loop("clock", lambda _: clock(), GAUGE_INTERVAL_SECONDS)
        supervisor.start_thread("write-back", WritebackService(database, site, clock).run)
        supervisor.start_loop("erasures", lambda _: _reapply_erasures(deployment), HOUR)
        if days := site.retention.ledger_days:
            supervisor.start_loop("ledger-retention", lambda _: purge_expired(database, clock(), days), HOUR)


def _reapply_erasures(deployment: Deployment) -> None:
    """Delete the records of erased patients that a restored backup has put back in the database."""
    tombstones = Tombstones(deployment.bus)
    tombstones.load()
    if tombstones.ids:
        erase_restored_patients(deployment.database, tombstones.is_revision_erased)


SERVICE = _Alerting()
