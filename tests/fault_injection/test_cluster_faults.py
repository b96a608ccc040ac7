"""Each fault is injected during a new batch of patients, and the final state must equal that of `replay`."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest
from kafka import KafkaAdminClient, TopicPartition

from afterward.bus.base import FEATURE_ROWS, FHIR_EVENTS, RISK_EVENTS, Message
from afterward.bus.kafka_config import build_kafka_python_config
from afterward.bus.kafka_topics import create_topics
from afterward.errors import UserError
from afterward_features.rebuild import rebuild_state_store
from tests.support.fault_harness import POISON, build_fault_command, long_form
from tests.support.fault_injector import CRASH_POINTS
from tests.support.servers import wait_until
from tests.support.simulated_feed import NOW, run_cli

pytestmark = pytest.mark.faults

SHORT_FORM = {"features-stored", "features-claimed", "scoring-scored", "alerting-uncommitted"}
LONG_FREEZES = ("features-read", "features-published", "scoring-scored", "alerting-read")


def list_crash_points(*services):
    """Return the crash points of `services` as test parameters, marking those outside the short form."""
    selected_points = [point for point in CRASH_POINTS if point.startswith(services)]
    return [pytest.param(point, marks=() if point in SHORT_FORM else long_form) for point in selected_points]


def split_in_half(documents):
    return documents[: len(documents) // 2], documents[len(documents) // 2 :]


def wait_for_readiness(process, status):
    wait_until(lambda: process.request("GET", "/readyz").status_code == status, process.log.read_text)


def list_dead_letters(cluster):
    return [json.loads(line) for line in run_cli("rejected", "list", env=cluster.environment).splitlines()]


@pytest.mark.parametrize("point", list_crash_points("features", "scoring", "alerting"))
def test_a_service_is_killed_at_a_step_of_its_commit_order(cluster, point):
    service, before = point.partition("-")[0], len(list_dead_letters(cluster))
    cluster.stop(service)
    cluster.produce([POISON, *cluster.generate_batch()])
    cluster.start(service, build_fault_command(f"kill:{point}")).wait_for_crash()
    cluster.start(service)
    cluster.assert_consistent()
    assert len(list_dead_letters(cluster)) == before + 1


@pytest.mark.parametrize("point", list_crash_points("gateway"))
def test_the_gateway_is_killed_before_it_responds(cluster, point):
    body = {
        "content": b"\n".join(cluster.generate_batch()),
        "headers": {"Content-Type": "application/fhir+ndjson"},
    }
    crashing_gateway = cluster.start("gateway", build_fault_command(f"kill:{point}"))
    with pytest.raises(httpx2.TransportError):
        crashing_gateway.request("POST", "/ingest", authenticated=True, **body)
    crashing_gateway.wait_for_crash()
    assert cluster.start("gateway").request("POST", "/ingest", authenticated=True, **body).is_success
    cluster.assert_consistent()
    cluster.stop("gateway")


@long_form
def test_services_join_and_leave_while_the_feed_runs(cluster):
    documents = cluster.generate_batch()
    leaving = [cluster.list_running(service)[0] for service in ("features", "scoring", "alerting")]
    joining = [cluster.start(process.service) for process in leaving]
    for start in range(10):
        cluster.produce(documents[len(documents) * start // 10 : len(documents) * (start + 1) // 10])
        if start in (2, 4, 6):
            assert joining[start // 2 - 1].url
        if start in (3, 5, 7):
            leaving[start // 2 - 1].popen.terminate()
    assert [process.popen.wait(60) for process in leaving] == [0, 0, 0]
    cluster.assert_consistent()


@pytest.mark.parametrize(
    "point", ["features-claimed", *(pytest.param(point, marks=long_form) for point in LONG_FREEZES)]
)
def test_a_consumer_is_suspended_past_its_session_timeout_and_then_resumed(cluster, point):
    service = point.partition("-")[0]
    early, late = split_in_half(cluster.generate_batch())
    cluster.stop(service)
    cluster.produce(early)
    frozen = cluster.start(service, build_fault_command(f"freeze:{point}"))
    assert os.WIFSTOPPED(os.waitpid(frozen.popen.pid, os.WUNTRACED)[1])
    cluster.start(service)
    cluster.produce(late)
    cluster.assert_consistent()

    frozen.popen.send_signal(signal.SIGCONT)  # it continues with what it had read, which is now stale
    cluster.produce(cluster.generate_batch())
    frozen.popen.terminate()
    assert frozen.popen.wait(60) == 0
    cluster.assert_consistent()


def test_kafka_is_restarted(cluster, kafka_server):
    early, late = split_in_half(cluster.generate_batch())
    cluster.produce(early)
    kafka_server.stop()
    wait_for_readiness(cluster.list_running("features")[0], 503)
    kafka_server.start()
    wait_until(lambda: len(cluster.get_backlog()) > 1, "Kafka to respond")
    cluster.produce(late)
    cluster.assert_consistent()
    for service in ("features", "scoring", "alerting"):
        wait_for_readiness(cluster.list_running(service)[0], 200)


@pytest.mark.parametrize(("server", "service"), [("redis", "features"), ("postgres", "alerting")])
def test_a_server_is_down_while_the_feed_runs(cluster, request, server, service):
    server, (process,), before = (
        request.getfixturevalue(f"{server}_server"),
        cluster.list_running(service),
        list_dead_letters(cluster),
    )
    if service == "features":
        server.client.save()
    server.stop()
    cluster.produce(cluster.generate_batch())
    wait_for_readiness(process, 503)
    assert process.request("GET", "/healthz").status_code == 200
    server.start()
    cluster.assert_consistent()
    wait_for_readiness(process, 200)
    assert list_dead_letters(cluster) == before


def test_redis_is_rolled_back_to_an_older_snapshot(cluster, redis_server):
    early, late = split_in_half(cluster.generate_batch())
    cluster.produce(early)
    cluster.wait_until_idle()
    redis_server.client.save()
    cluster.produce(late)
    cluster.assert_consistent()
    redis_server.stop()
    redis_server.start()
    cluster.produce(cluster.generate_batch())
    cluster.assert_consistent()


def test_redis_is_emptied_under_running_services(cluster, redis_server):
    with ThreadPoolExecutor(1) as executor:
        streaming = executor.submit(cluster.produce, cluster.generate_batch())
        redis_server.client.flushall()
        streaming.result()
    cluster.assert_consistent()


@pytest.mark.parametrize(
    ("topic", "service"), [pytest.param(FEATURE_ROWS, "scoring", marks=long_form), (RISK_EVENTS, "alerting")]
)
def test_a_snapshot_topic_is_redelivered_from_its_start(cluster, topic, service):
    cluster.stop(service)
    cluster.deployment.bus.commit(topic, service, cluster.deployment.bus.get_start_offsets(topic))
    if service == "alerting":  # it resumes from the database's offsets, not the group's
        bus = cluster.deployment.bus
        for batch in bus.scan(topic, bus.get_start_offsets(topic), bus.get_end_offsets(topic)):
            bus.publish(topic, [Message(record.key, record.value) for record in batch.records])
    cluster.start(service)
    cluster.produce(cluster.generate_batch())
    cluster.assert_consistent()


@long_form
def test_the_whole_feed_is_sent_again(cluster):
    cluster.produce([*cluster.feed, *cluster.generate_batch()])
    cluster.assert_consistent()


def test_poison_messages_on_every_topic_are_dead_lettered(cluster):
    before, poisons = (
        len(list_dead_letters(cluster)),
        [POISON, b"\xff\x00", b"", b"[" * 100_000, b'{"format":1}'],
    )
    early, late = split_in_half(cluster.generate_batch())
    cluster.produce(early)
    for topic in (FHIR_EVENTS, FEATURE_ROWS, RISK_EVENTS):
        cluster.deployment.bus.publish(topic, [Message(b"key", poison) for poison in poisons])
    cluster.produce(late)
    cluster.assert_consistent()
    assert len(list_dead_letters(cluster)) == before + 3 * len(poisons)


def test_a_model_file_is_corrupted(cluster):
    (scoring,) = cluster.list_running("scoring")
    files = [path for path in (cluster.directory / "models/heart-failure/v1").rglob("*") if path.is_file()]
    original_contents = {path: path.read_bytes() for path in files}
    for path, content in original_contents.items():
        path.write_bytes(content[: len(content) // 2])
    wait_until(lambda: scoring.get_metric("afterward_model_faults"), "the corruption to be detected")
    cluster.produce(cluster.generate_batch())
    cluster.assert_consistent()  # a running scorer keeps its loaded version

    cluster.stop("scoring")
    new_scorer = cluster.start("scoring")  # a new one does not score without it
    assert new_scorer.popen.wait(120) == 1
    assert "heart-failure" in new_scorer.read_log_events()[-1]["error"]
    cluster.produce(cluster.generate_batch())
    for path, content in original_contents.items():
        path.write_bytes(content)
    cluster.start("scoring")
    cluster.assert_consistent()


@long_form
def test_the_event_topic_is_deleted_and_recreated(new_cluster):
    cluster, settings = new_cluster, new_cluster.deployment.settings
    cluster.produce([*cluster.generate_batch(), *cluster.generate_batch(), *cluster.generate_batch()])
    for service in ("features", "scoring", "alerting"):
        cluster.start(service)
    cluster.assert_consistent()
    cluster.stop("features")
    with closing(KafkaAdminClient(**build_kafka_python_config(settings))) as admin:
        admin.delete_topics([settings.kafka_prefix + FHIR_EVENTS])
        wait_until(lambda: settings.kafka_prefix + FHIR_EVENTS not in admin.list_topics(), "its deletion")
    create_topics(settings, cluster.deployment.site.retention)
    cluster.produce(cluster.generate_batch())

    features = cluster.start("features")
    wait_until(lambda: features.get_metric("afterward_topic_losses_total") == 1, features.log.read_text)
    cluster.assert_consistent()
    with pytest.raises(UserError, match="would lose it"):
        rebuild_state_store(
            cluster.deployment.bus,
            cluster.deployment.store,
            cluster.deployment.site,
            NOW,
            [],
            accept_loss=False,
        )


def test_charts_that_kafka_can_no_longer_refill_are_rebuilt_from_an_export(cluster, redis_server, tmp_path):
    (features,), settings = cluster.list_running("features"), cluster.deployment.settings
    (tmp_path / "export.ndjson").write_bytes(b"\n".join(cluster.feed))
    admin = KafkaAdminClient(**build_kafka_python_config(settings))
    ends = cluster.deployment.bus.get_end_offsets(FHIR_EVENTS).items()
    admin.delete_records(
        {TopicPartition(settings.kafka_prefix + FHIR_EVENTS, partition): end for partition, end in ends}
    )
    admin.close()
    redis_server.client.flushall()
    cluster.produce(cluster.generate_batch())

    wait_until(lambda: "afterward rebuild" in features.log.read_text(), "the service to halt")
    wait_for_readiness(features, 503)
    assert {task.id: task for task in cluster.list_tasks()} == cluster.verified_tasks
    run_cli("rebuild", tmp_path / "export.ndjson", env=cluster.environment)
    cluster.assert_consistent()
