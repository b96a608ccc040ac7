"""What a service declares: its required settings, its topic and handler, and its background workers."""

from abc import ABC, abstractmethod
from contextlib import closing
from typing import TYPE_CHECKING

from afterward.bus.base import Consumer, PartitionOffsets, compute_lag
from afterward.runtime import metrics
from afterward.runtime.supervisor import Supervisor, WorkerStep
from afterward_cli.wiring.deployment import Deployment

if TYPE_CHECKING:
    from fastapi import FastAPI

    from afterward_cli.wiring.cluster import ClusterDeployment

PROBE_INTERVAL_SECONDS = 5
GAUGE_INTERVAL_SECONDS = 2


class Service(ABC):
    """A service that `afterward serve NAME` can run as its own process."""

    required_settings: tuple[str, ...]
    """The fields of `Settings` that must be set to run it in a cluster."""

    @abstractmethod
    def start_in_cluster(self, deployment: ClusterDeployment, supervisor: Supervisor) -> FastAPI | None:
        """Start the service's workers, and return its HTTP application, or None if it has no routes.

        Raises `TransientError` if a server is unreachable, in which case the caller retries.
        """


class ConsumerService(Service):
    """A service that consumes one topic."""

    group: str
    """The consumer group, which is also the service's name and the name of its consumer's worker."""
    topic: str

    @abstractmethod
    def build_step(self, deployment: Deployment) -> WorkerStep:
        """Return a function that polls and handles one batch of `topic`, and is truthy if it did work."""

    @abstractmethod
    def update_gauges(self, deployment: Deployment) -> None:
        """Update the service's Prometheus gauges, including its consumer lag."""

    @abstractmethod
    def start_background_workers(self, deployment: Deployment, supervisor: Supervisor) -> None:
        """Start the workers that run in addition to the consumer and the gauge updates."""

    def start_in_cluster(self, deployment: ClusterDeployment, supervisor: Supervisor) -> None:
        self.start_workers(deployment, supervisor, self.build_step(deployment))

    def start_workers(self, deployment: Deployment, supervisor: Supervisor, step: WorkerStep) -> None:
        """Start a consumer loop that calls `step`, the gauge updates and the background workers."""
        supervisor.start_loop(self.group, step)
        supervisor.start_loop(
            f"{self.group}-gauges", lambda _: self.update_gauges(deployment), GAUGE_INTERVAL_SECONDS
        )
        self.start_background_workers(deployment, supervisor)

    def open_consumer(self, deployment: Deployment) -> Consumer:
        """Return a consumer of `topic` in `group`, which is closed with `deployment`."""
        consumer = deployment.bus.create_consumer(self.topic, self.group)
        return deployment.resources.enter_context(closing(consumer))

    def update_lag_gauge(self, deployment: Deployment, processed_offsets: PartitionOffsets) -> None:
        """Set the lag gauge to the number of messages in `topic` after `processed_offsets`."""
        end_offsets = deployment.bus.get_end_offsets(self.topic)
        metrics.LAG.labels(self.topic).set(compute_lag(processed_offsets, end_offsets))
