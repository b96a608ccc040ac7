"""Faults that separate a store from its input topic: restores, recreated topics and changed partitions."""

import itertools
import json
import random
import shutil
import subprocess
from contextlib import closing, suppress

import msgspec
import psycopg
import pytest
from confluent_kafka import Producer
from kafka import KafkaAdminClient, TopicPartition
from sqlalchemy import make_url

from afterward.bus.base import (
    FEATURE_ROWS,
    FHIR_EVENTS,
    FHIR_REJECTED,
    RISK_EVENTS,
    Batch,
    Message,
    Record,
    compute_lag,
)
from afterward.bus.dead_letter_message import DeadLetterMessage
from afterward.bus.kafka_config import build_kafka_python_config, build_librdkafka_config
from afterward.bus.kafka_topics import create_topics
from afterward.database.activity import Activity, add_activity
from afterward.database.task_updates import apply_task_update
from afterward.errors import TransientError
from afterward.events import Snapshot
from afterward.runtime.batch_processor import BatchProcessor
from afterward.runtime.dead_letters import DeadLetterProducer, iter_pending_dead_letters, resend_dead_letters
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso
from afterward_cli.wiring.cluster import ClusterDeployment
from afterward_gateway.ingest_batch import IngestBatch
from tests.support import fhir_builders
from tests.support.embedded_harness import NOW, build_high_risk_discharge, read_tasks
from tests.support.processes import SERVICES, Installation, build_cluster_settings
from tests.support.servers import wait_until

pytestmark = pytest.mark.faults

TIMEOUT_SECONDS = 90
"""Far below the 300 s after which Kafka's clients refresh their metadata by default."""

_patient_numbers = itertools.count()


@pytest.fixture(scope="module")
def shared_installation(tmp_path_factory, kafka_server, redis_server, postgres_server, runtime):
    settings = build_cluster_settings(kafka_server, redis_server, postgres_server, "offsets", runtime)
    with Installation(tmp_path_factory.mktemp("offsets"), **settings, now=to_iso(NOW)) as installation:
        yield installation


@pytest.fixture
def installation(shared_installation):
    start_services(shared_installation)
    discharge_patients(shared_installation, 3)
    return shared_installation


@pytest.fixture
def admin(installation):
    with closing(KafkaAdminClient(**build_kafka_python_config(installation.deployment.settings))) as client:
        yield client


@pytest.fixture
def embedded(tmp_path):
    (tmp_path / "data").mkdir()
    with Installation(tmp_path, data=tmp_path / "data", now=to_iso(NOW)) as installation:
        yield installation


def start_services(installation):
    for service in SERVICES:
        if not installation.list_running(service):
            installation.start(service)


def get_topic_name(installation, topic):
    return installation.deployment.settings.kafka_prefix + topic


def build_discharges(count):
    patients = [f"patient-{next(_patient_numbers)}" for _ in range(count)]
    return patients, [
        json.dumps(resource).encode()
        for patient in patients
        for resource in build_high_risk_discharge(patient)
    ]


def publish_discharges(installation, count):
    patients, documents = build_discharges(count)
    installation.deployment.bus.publish(FHIR_EVENTS, [Message(document, document) for document in documents])
    return patients


def discharge_patients(installation, count):
    """Discharge `count` new high-risk patients, wait for their Tasks, and return their ids."""
    patients = publish_discharges(installation, count)
    wait_for_tasks(installation, patients)
    installation.wait_until_idle()
    return patients


def get_tasks(installation):
    tasks = read_tasks(installation.deployment)
    assert len({task.patient for task in tasks}) == len(tasks), "a patient has two Tasks"
    return {task.patient: task for task in tasks}


def wait_for_tasks(installation, patients):
    wait_until(
        lambda: get_tasks(installation).keys() >= set(patients), installation.read_logs, TIMEOUT_SECONDS
    )


def complete_task(installation, patient):
    task, deployment = get_tasks(installation)[patient], installation.deployment
    with deployment.database.write() as connection:
        apply_task_update(
            connection, deployment.site, task.id, version=task.version, by="n", now=NOW, status="completed"
        )
        add_activity(connection, Activity(task=task.id, at=NOW, actor_name="Nurse", summary="Completed"))


def has_notice(task):
    """Return whether `task` is open and warns that work on it may have been lost."""
    return task.is_open and "may have been lost" in (task.business_status or "")


def list_dead_letters(installation):
    bus = installation.deployment.bus
    return list(iter_pending_dead_letters(bus, bus.get_end_offsets(FHIR_REJECTED)))


def dump_database(installation, postgres):
    command = [postgres.bin / "pg_dump", installation.settings["database_url"]]
    return subprocess.run(command, check=True, capture_output=True).stdout


def restore_database(installation, postgres, dump):
    """Replace the database by `dump`, breaking the services' connections as a failover does."""
    url = postgres.create_database()
    subprocess.run([postgres.bin / "psql", "-q", url], input=dump, check=True, capture_output=True)
    name = make_url(installation.settings["database_url"]).database
    with psycopg.connect(postgres.get_url("postgres"), autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
        connection.execute(f"ALTER DATABASE {make_url(url).database} RENAME TO {name}")


def delete_records(installation, admin, topic):
    name, ends = get_topic_name(installation, topic), installation.deployment.bus.get_end_offsets(topic)
    admin.delete_records({TopicPartition(name, partition): end for partition, end in ends.items()})


def recreate_topic(installation, admin, topic):
    name = get_topic_name(installation, topic)
    admin.delete_topics([name])
    wait_until(lambda: name not in admin.list_topics(), f"the deletion of {name}")
    create_topics(installation.deployment.settings, installation.deployment.site.retention)
    wait_for_partitions(installation, topic, installation.settings["kafka_partitions"])


def create_small_message_topics(settings, *topics, max_bytes):
    config = {"num_partitions": 1, "replication_factor": 1, "configs": {"max.message.bytes": str(max_bytes)}}
    with closing(KafkaAdminClient(**build_kafka_python_config(settings))) as admin:
        admin.create_topics(
            {settings.kafka_prefix + topic: config for topic in topics}, wait_for_metadata=True
        )


def wait_for_partitions(installation, topic, partition_count):
    def has_leaders():
        with suppress(TransientError):
            return len(installation.deployment.bus.get_end_offsets(topic)) == partition_count

    wait_until(has_leaders, f"{partition_count} partitions of {topic}")


def wait_for_unconsumed(installation, topic):
    """Wait until every stage upstream of `topic` is idle and `topic` has unconsumed messages."""
    index = 2 if topic == FEATURE_ROWS else 3

    def is_pending():
        backlog = installation.get_backlog()
        return not any(backlog[:index]) and len(backlog) > index and backlog[index]

    wait_until(is_pending, installation.read_logs)


def test_a_database_failover_under_running_services_replays_missing_tasks(installation, postgres_server):
    (reopened,) = discharge_patients(installation, 1)
    assert not has_notice(get_tasks(installation)[reopened])
    dump = dump_database(installation, postgres_server)
    missing = discharge_patients(installation, 6)
    for patient in (reopened, missing[0]):
        complete_task(installation, patient)
    expected_ids = {task.id for task in get_tasks(installation).values()}

    restore_database(installation, postgres_server, dump)
    wait_for_tasks(installation, missing)
    (later,) = discharge_patients(installation, 1)
    tasks = get_tasks(installation)
    assert not has_notice(tasks.pop(later))
    assert {task.id for task in tasks.values()} == expected_ids
    assert all(has_notice(tasks[patient]) for patient in (reopened, *missing))
    assert installation.list_running("alerting")[0].get_metric("afterward_ledger_rewinds_total") >= 1


def test_a_restore_that_loses_only_a_completion_is_detected(installation, postgres_server):
    (patient,) = discharge_patients(installation, 1)
    dump = dump_database(installation, postgres_server)
    complete_task(installation, patient)
    installation.stop("alerting")
    restore_database(installation, postgres_server, dump)
    start_services(installation)
    wait_until(lambda: has_notice(get_tasks(installation)[patient]), installation.read_logs, TIMEOUT_SECONDS)


def test_a_restored_embedded_database_regains_its_tasks(embedded):
    database_file, backup_file = (
        embedded.directory / "data/ledger.sqlite",
        embedded.directory / "backup.sqlite",
    )
    assert embedded.start().url
    (reopened,) = discharge_patients(embedded, 1)
    with embedded.deployment.database.read() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(backup_file),))
    missing = discharge_patients(embedded, 3)
    complete_task(embedded, reopened)
    embedded.stop(None)
    embedded.deployment.database.close()
    shutil.copy(backup_file, database_file)

    server = embedded.start()
    assert server.url
    wait_for_tasks(embedded, missing)
    assert all(map(has_notice, get_tasks(embedded).values()))
    page = server.request("GET", "/fhir/Task", authenticated=True).json()
    assert [
        "may have been lost" in entry["resource"]["businessStatus"]["text"] for entry in page["entry"]
    ] == [True] * 4


def test_evaluation_waits_for_an_open_transaction_and_lag_shows_it(installation):
    (patient,), (person, diagnosis, encounter) = build_discharges(1)
    deployment, name = installation.deployment, get_topic_name(installation, FHIR_EVENTS)
    config, (features,) = build_librdkafka_config(deployment.settings), installation.list_running("features")
    snapshot_ends = deployment.bus.get_end_offsets(FEATURE_ROWS)
    with (
        Producer(config | {"transactional.id": name}) as transactional_producer,
        Producer(config) as producer,
    ):
        transactional_producer.init_transactions()
        transactional_producer.begin_transaction()
        transactional_producer.produce(name, b'{"resourceType":"Bundle","type":"collection"}', partition=0)
        transactional_producer.flush()
        try:
            # The diagnosis is acknowledged, but unreadable behind the transaction. The rest is readable.
            for partition, document in ((0, diagnosis), (1, person), (1, encounter)):
                producer.produce(name, document, partition=partition)
                producer.flush()
            wait_until(
                lambda: (
                    deployment.store.get_offsets().get(1) == deployment.bus.get_end_offsets(FHIR_EVENTS)[1]
                ),
                "partition 1",
            )
            wait_until(
                lambda: (
                    features.get_metric("afterward_lag_messages") == 2
                    and features.get_metric("afterward_charts_waiting")
                ),
                "the lag to show the transaction",
                30,
            )
            assert deployment.bus.get_end_offsets(FEATURE_ROWS) == snapshot_ends
        finally:
            transactional_producer.abort_transaction()
    wait_for_tasks(installation, [patient])
    installation.wait_until_idle()
    assert compute_lag(snapshot_ends, deployment.bus.get_end_offsets(FEATURE_ROWS)) == 1


def test_a_recreated_event_topic_that_regained_its_length_is_read_from_its_start(installation, admin):
    installation.stop("features")
    stored = installation.deployment.store.get_offsets()
    recreate_topic(installation, admin, FHIR_EVENTS)
    patients = []
    while compute_lag(installation.deployment.bus.get_end_offsets(FHIR_EVENTS), stored):
        patients += publish_discharges(installation, 10)
    features = installation.start("features")
    wait_for_tasks(installation, patients)
    assert features.get_metric("afterward_topic_losses_total") == 1


@pytest.mark.parametrize("topic", [FHIR_EVENTS, FEATURE_ROWS, RISK_EVENTS])
def test_a_topic_is_recreated_under_running_services(installation, admin, topic):
    before = get_tasks(installation)
    recreate_topic(installation, admin, topic)
    patients, documents = build_discharges(10)
    installation.produce(documents)
    wait_for_tasks(installation, patients)
    installation.wait_until_idle()
    tasks = get_tasks(installation)
    assert {patient: tasks[patient] for patient in before} == before
    assert not any(has_notice(tasks[patient]) for patient in patients)


@pytest.mark.parametrize("lose_messages", [recreate_topic, delete_records])
@pytest.mark.parametrize(("topic", "service"), [(FEATURE_ROWS, "scoring"), (RISK_EVENTS, "alerting")])
def test_messages_lost_before_consumption_are_published_again(
    installation, admin, topic, service, lose_messages
):
    installation.stop(service)
    patients = publish_discharges(installation, 6)
    wait_for_unconsumed(installation, topic)
    lose_messages(installation, admin, topic)
    start_services(installation)
    wait_for_tasks(installation, patients)
    assert not any(has_notice(get_tasks(installation)[patient]) for patient in patients)


def test_added_partitions_are_consumed_without_a_restart(installation, admin):
    topics = (FHIR_EVENTS, FEATURE_ROWS, RISK_EVENTS)
    admin.create_partitions({get_topic_name(installation, topic): 5 for topic in topics})
    for topic in topics:
        wait_for_partitions(installation, topic, 5)
    patients, documents = build_discharges(20)
    installation.produce(documents)
    wait_for_tasks(installation, patients)
    assert installation.deployment.bus.get_end_offsets(FHIR_EVENTS)[4] > 0


def test_only_a_snapshot_too_large_for_the_next_topic_is_dead_lettered(installation):
    # Scoring wraps the snapshot, and its dead letter gains headers, so both exceed the limit.
    def encode_snapshot(size):
        return msgspec.json.encode(Snapshot(patient="large", now=NOW, merged=("x" * size,)))

    size = installation.deployment.settings.kafka_max_message_bytes - len(encode_snapshot(0)) - 60
    rejected_count = len(list_dead_letters(installation))
    installation.deployment.bus.publish(FEATURE_ROWS, [Message(b"large", encode_snapshot(size))])
    discharge_patients(installation, 10)
    (dead_letter,) = list_dead_letters(installation)[rejected_count:]
    assert (dead_letter.topic, dead_letter.key, "too large" in dead_letter.reason) == (
        RISK_EVENTS,
        b"large",
        True,
    )


def test_a_restored_database_regains_tasks_that_the_topic_no_longer_holds(
    installation, postgres_server, admin
):
    dump = dump_database(installation, postgres_server)
    missing = discharge_patients(installation, 6)
    installation.stop("alerting")
    delete_records(installation, admin, RISK_EVENTS)
    restore_database(installation, postgres_server, dump)
    start_services(installation)
    wait_for_tasks(installation, missing)
    assert all(has_notice(get_tasks(installation)[patient]) for patient in missing)


def test_a_message_that_the_broker_rejects_is_dead_lettered_without_its_batch(kafka_settings):
    settings = load_settings(**kafka_settings)
    create_small_message_topics(settings, RISK_EVENTS, max_bytes=2000)
    names = ["first", random.Random(1).randbytes(5000).hex(), "last"]
    snapshots = [Snapshot(patient=name[:5], now=NOW, merged=(name,)) for name in names]
    records = [
        Record(offset, 1, b"key", msgspec.json.encode(snapshot), None)
        for offset, snapshot in enumerate(snapshots)
    ]
    with ClusterDeployment(settings, Site()) as deployment:
        bus = deployment.bus
        processor = BatchProcessor(
            Snapshot, deployment.scorer.score, bus, RISK_EVENTS, DeadLetterProducer(bus, 100)
        )
        processor.handle([Batch(FEATURE_ROWS, 0, 0, 3, records)])
        batches = bus.scan(RISK_EVENTS, {}, bus.get_end_offsets(RISK_EVENTS))
        assert [record.key for batch in batches for record in batch.records] == [b"first", b"last"]
        (dead_letter,) = iter_pending_dead_letters(bus, bus.get_end_offsets(FHIR_REJECTED))
        assert json.loads(dead_letter.record)["snapshot"]["merged"] == [names[1]]


def test_the_gateway_dead_letters_only_the_resource_that_the_broker_rejects(kafka_settings):
    settings = load_settings(**kafka_settings)
    create_small_message_topics(settings, FHIR_EVENTS, FHIR_REJECTED, max_bytes=20_000)
    large_patient = fhir_builders.build_patient(
        "large", text={"div": random.Random(2).randbytes(50_000).hex()}
    )
    resources = [fhir_builders.build_patient("first"), large_patient, fhir_builders.build_patient("last")]
    batch = IngestBatch("a request", (), None, is_backfill=False)
    batch.add_document(
        json.dumps(
            fhir_builders.build_bundle("batch", *({"resource": resource} for resource in resources))
        ).encode()
    )
    with ClusterDeployment(settings, Site()) as deployment:
        result = batch.publish(deployment.bus)
        assert (result.accepted, result.rejected, result.invalid_entries) == (2, 1, {2})
        assert deployment.bus.get_end_offsets(FHIR_EVENTS) == {0: 2}
        (dead_letter,) = iter_pending_dead_letters(
            deployment.bus, deployment.bus.get_end_offsets(FHIR_REJECTED)
        )
        assert (dead_letter.location, "truncated" in dead_letter.reason) == ("a request, entry 2", True)


def test_resending_12000_unusable_records_lists_them_again(embedded):
    bus, record_count = embedded.deployment.bus, 12_000
    bus.publish(
        FHIR_REJECTED,
        [
            DeadLetterMessage(f"line {index}", "not JSON", b"{%d" % index).to_message()
            for index in range(record_count)
        ],
    )
    server = embedded.start()
    assert server.url
    assert resend_dead_letters(bus) == record_count
    discharge_patients(embedded, 1)
    assert len(list_dead_letters(embedded)) == record_count
    assert server.request("GET", "/readyz").status_code == 200


def test_a_part_of_chain_and_a_shared_identifier_cost_bounded_evaluations(installation):
    identifier = {"system": "urn:test:insurer", "value": "77"}
    chain = [
        fhir_builders.build_encounter(
            f"chain-{index}",
            "03-10 12:00",
            "03-15 12:00",
            subject={"reference": "Patient/chained"},
            partOf={"reference": f"Encounter/chain-{index + 1}"},
        )
        for index in range(1200)
    ]
    patients = [
        fhir_builders.build_patient(f"insured-{index}", identifier=[identifier]) for index in range(3000)
    ]
    result = fhir_builders.build_observation(
        "ambiguous", 125, "03-14 08:00", subject={"identifier": identifier}
    )
    resources = [fhir_builders.build_patient("chained"), *chain, *patients, result]
    installation.produce([json.dumps(resource).encode() for resource in resources])
    discharge_patients(installation, 1)

    def count_evaluations():
        return sum(
            process.get_metric("afterward_evaluations_total")
            for process in installation.list_running("features")
        )

    count_before = count_evaluations()
    update = build_high_risk_discharge("insured-7", identifier=[identifier], gender="male")
    installation.produce([json.dumps(resource).encode() for resource in update])
    wait_for_tasks(installation, ["insured-7"])
    installation.wait_until_idle()
    wait_until(lambda: count_evaluations() > count_before, "the evaluation to be counted")
    assert count_evaluations() - count_before <= len(update)
