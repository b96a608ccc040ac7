"""Declares the scoring service, which turns snapshots into risk events."""

from afterward.bus.base import FEATURE_ROWS, RISK_EVENTS
from afterward.events import Snapshot
from afterward.programs import PROGRAMS
from afterward.runtime import metrics
from afterward.runtime.batch_processor import BatchProcessor, ConsumerLoop
from afterward.runtime.dead_letters import DeadLetterProducer
from afterward.runtime.logs import log
from afterward.runtime.losses import GroupMonitor
from afterward.runtime.supervisor import Supervisor, WorkerStep
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.services.base import ConsumerService


class _Scoring(ConsumerService):
    group = "scoring"
    topic = FEATURE_ROWS
    required_settings = ("kafka_servers",)

    def build_step(self, deployment: Deployment) -> WorkerStep:
        bus = deployment.bus
        dead_letters = DeadLetterProducer(bus, deployment.settings.dead_letter_limit)
        processor = BatchProcessor(Snapshot, deployment.scorer.score, bus, RISK_EVENTS, dead_letters)
        consumer = self.open_consumer(deployment)
        return ConsumerLoop(consumer, processor.handle, GroupMonitor(bus, self.topic, self.group)).step

    def update_gauges(self, deployment: Deployment) -> None:
        self.update_lag_gauge(deployment, deployment.bus.get_committed_offsets(self.topic, self.group))
        metrics.MODEL_ERRORS.set(len(deployment.scorer.list_model_errors()))
        disabled_programs = deployment.scorer.list_disabled_programs()
        for program in PROGRAMS:
            metrics.PROGRAM_DISABLED.labels(program).set(program in disabled_programs)

    def start_background_workers(self, deployment: Deployment, supervisor: Supervisor) -> None:
        """Log the programs that have no model. Scoring needs no further worker."""
        if disabled_programs := deployment.scorer.list_disabled_programs():
            log.info("Programs are disabled because they have no model", programs=disabled_programs)


SERVICE = _Scoring()
