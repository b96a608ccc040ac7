"""Declares the feature service, which stores FHIR events as facts and publishes snapshots."""

from afterward.bus.base import FHIR_EVENTS
from afterward.monitoring.gauge_updater import GAUGE_UPDATE_INTERVAL_SECONDS, GaugeUpdater
from afterward.runtime import metrics
from afterward.runtime.supervisor import Supervisor, WorkerStep
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.services.base import ConsumerService
from afterward_features.service import FeatureService


class _Features(ConsumerService):
    group = "features"
    topic = FHIR_EVENTS
    required_settings = ("kafka_servers", "redis_url")

    def build_step(self, deployment: Deployment) -> WorkerStep:
        store, bus = deployment.store, deployment.bus
        consumer = self.open_consumer(deployment)
        clock = deployment.features_clock
        return FeatureService(
            bus, store, consumer, deployment.site, deployment.settings, clock, deployment.reload_mappings
        ).step

    def update_gauges(self, deployment: Deployment) -> None:
        self.update_lag_gauge(deployment, deployment.store.get_offsets())
        metrics.CHARTS_PENDING.set(deployment.store.count_pending_keys(deployment.settings.clock()))

    def start_background_workers(self, deployment: Deployment, supervisor: Supervisor) -> None:
        updater = GaugeUpdater(deployment.site)
        supervisor.start_loop(
            "feed-watch",
            lambda _: updater.update_feed_gauges(deployment.store, deployment.settings.clock()),
            GAUGE_UPDATE_INTERVAL_SECONDS,
        )


SERVICE = _Features()
