from contextlib import closing

import pytest
from msgspec import json

from afterward.bus.base import FEATURE_ROWS, FHIR_REJECTED, RISK_EVENTS, Batch, Message, Record
from afterward.bus.sqlite import SqliteBus
from afterward.errors import TransientError, UserError
from afterward.events import RiskEvent, Snapshot
from afterward.runtime.batch_processor import BatchProcessor, ConsumerLoop
from afterward.runtime.dead_letters import DeadLetterProducer, iter_pending_dead_letters
from afterward.runtime.losses import GroupMonitor
from afterward.runtime.supervisor import Supervisor


@pytest.fixture
def sqlite_bus(tmp_path):
    with closing(SqliteBus(tmp_path / "bus.sqlite")) as bus:
        yield bus


class ProcessorHarness:
    """Twenty published snapshots, and a consumer loop whose handler raises `error` for `failing` patients."""

    def __init__(self, bus, error, failing):
        self.bus, self.error, self.failing = bus, error, set(map(str, failing))
        snapshots = [Snapshot(patient=str(number), now=0) for number in range(20)]
        self.bus.publish(
            FEATURE_ROWS,
            [Message(snapshot.patient.encode(), json.encode(snapshot)) for snapshot in snapshots],
        )
        processor = BatchProcessor(
            Snapshot, self.score, self.bus, RISK_EVENTS, DeadLetterProducer(self.bus, 100)
        )
        monitor = GroupMonitor(self.bus, FEATURE_ROWS, "scoring")
        self.step = ConsumerLoop(
            self.bus.create_consumer(FEATURE_ROWS, "scoring"), processor.handle, monitor
        ).step

    def score(self, snapshots):
        if self.failing & {snapshot.patient for snapshot in snapshots}:
            raise self.error
        return [RiskEvent(snapshot=snapshot) for snapshot in snapshots]

    def read_output_patients(self):
        batches = self.bus.scan(RISK_EVENTS, {}, self.bus.get_end_offsets(RISK_EVENTS))
        return [int(record.key) for batch in batches for record in batch.records]

    def read_dead_letters(self):
        return list(iter_pending_dead_letters(self.bus, self.bus.get_end_offsets(FHIR_REJECTED)))


def test_only_the_failing_snapshot_is_dead_lettered_without_the_exception_text(sqlite_bus):
    harness = ProcessorHarness(sqlite_bus, ValueError("Jane Doe"), [7])
    harness.step(0)
    (dead_letter,) = harness.read_dead_letters()
    assert harness.read_output_patients() == [number for number in range(20) if number != 7]
    assert (dead_letter.key, dead_letter.topic, "ValueError" in dead_letter.reason) == (
        b"7",
        FEATURE_ROWS,
        True,
    )
    assert "Jane" not in dead_letter.reason


def test_partitions_share_one_handler_call_and_a_dead_letter_keeps_its_location(sqlite_bus):
    bus, calls = sqlite_bus, []
    valid_record = Record(0, 1, b"p", json.encode(Snapshot(patient="p", now=0)), None)
    batches = [Batch(FEATURE_ROWS, partition, 0, 1, [valid_record]) for partition in range(3)]
    batches[1].records.append(Record(1, 1, b"p", b"poison", None))
    BatchProcessor(Snapshot, calls.append, bus, None, DeadLetterProducer(bus, 100)).handle(batches)
    assert list(map(len, calls)) == [3]
    (dead_letter,) = iter_pending_dead_letters(bus, bus.get_end_offsets(FHIR_REJECTED))
    assert dead_letter.location == "feature.rows, partition 1, offset 1"


@pytest.mark.parametrize(("error", "failing"), [(TransientError("down"), [7]), (ValueError(), range(20))])
def test_a_transient_error_or_a_failure_for_every_patient_is_retried_without_committing(
    sqlite_bus, error, failing
):
    harness = ProcessorHarness(sqlite_bus, error, failing)
    for _ in range(2):
        with pytest.raises(TransientError):
            harness.step(0)
    assert not harness.bus.get_committed_offsets(FEATURE_ROWS, "scoring")
    harness.failing.clear()
    harness.step(0)
    assert (harness.read_output_patients(), harness.read_dead_letters()) == (list(range(20)), [])


def test_an_exception_in_one_worker_stops_all_workers():
    supervisor = Supervisor()
    supervisor.start_loop("healthy", supervisor.stop.wait)
    supervisor.start_loop("faulty", lambda _: {}["Jane Doe"])
    assert supervisor.stop.wait(30)
    with pytest.raises(UserError, match=r"faulty worker stopped: KeyError at test_batch_processor\.py"):
        supervisor.join_workers()
