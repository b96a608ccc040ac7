"""Afterward's topics, used together with other Kafka clients."""

from contextlib import closing

import pytest
from confluent_kafka import Producer
from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import ConfigResource

from afterward.bus.base import FEATURE_ROWS, FHIR_EVENTS, RISK_EVENTS, Message, compute_lag
from afterward.bus.kafka import KafkaBus
from afterward.bus.kafka_config import build_kafka_python_config, build_librdkafka_config
from afterward.bus.kafka_topics import create_topics
from afterward.errors import TransientError, UserError
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward_cli.wiring.cluster import ClusterDeployment
from tests.support.servers import Kafka, run_server, wait_until

pytestmark = pytest.mark.stack


@pytest.fixture(params=["native", "faust"])
def cluster(request, kafka_settings):
    with ClusterDeployment(load_settings(**kafka_settings, runtime=request.param), Site()) as deployment:
        assert not any(deployment.bus.get_end_offsets(FHIR_EVENTS).values())
        yield deployment


@pytest.mark.parametrize("topic", [FEATURE_ROWS, RISK_EVENTS])
def test_partitioning_matches_javas_murmur2(cluster, topic):
    """librdkafka's own default is CRC32 (confluentinc/confluent-kafka-python#1481)."""
    keys, settings = [f"patient-{number}".encode() for number in range(60)], cluster.settings
    cluster.bus.publish(topic, [Message(key, b"ours") for key in keys])
    with closing(KafkaProducer(**build_kafka_python_config(settings))) as producer:
        for key in keys:
            producer.send(settings.kafka_prefix + topic, b"theirs", key)
        producer.flush()
    partitions_by_producer = {b"ours": {}, b"theirs": {}}
    for batch in cluster.bus.scan(topic, {}, cluster.bus.get_end_offsets(topic)):
        for record in batch.records:
            partitions_by_producer[record.value][record.key] = batch.partition
    assert partitions_by_producer[b"ours"] == partitions_by_producer[b"theirs"]
    assert (len(partitions_by_producer[b"ours"]), len(set(partitions_by_producer[b"ours"].values()))) == (
        60,
        3,
    )


def test_a_transactional_producer_leaves_no_lag_and_no_aborted_message(cluster):
    producer = Producer(build_librdkafka_config(cluster.settings) | {"transactional.id": "engine"})
    producer.init_transactions()
    for value, finish in ((b"kept", producer.commit_transaction), (b"aborted", producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(cluster.settings.kafka_prefix + FHIR_EVENTS, value, partition=0)
        producer.flush()
        finish()
    offsets, values = {}, []
    with closing(cluster.bus.create_consumer(FHIR_EVENTS, "group")) as consumer:

        def has_caught_up():
            for batch in consumer.poll(0.2, offsets):
                offsets[batch.partition] = batch.end
                values.extend(record.value for record in batch.records)
            return offsets.get(0) == 4

        wait_until(has_caught_up, "the markers to be passed", 30)
    assert (values, compute_lag(offsets, cluster.bus.get_end_offsets(FHIR_EVENTS))) == ([b"kept"], 0)


def test_a_value_corrupted_on_the_brokers_disk_is_neither_read_nor_skipped(cluster, kafka_server):
    topic = cluster.settings.kafka_prefix + FHIR_EVENTS
    with closing(KafkaProducer(**build_kafka_python_config(cluster.settings))) as producer:
        for value in (b"sodium 140", b"sodium 141"):
            producer.send(topic, value, partition=0).get(30)
    (segment,) = (kafka_server.directory / "logs" / f"{topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(b"140"))
        file.write(b"110")
    with (
        closing(cluster.bus.create_consumer(FHIR_EVENTS, "group")) as consumer,
        pytest.raises((UserError, TransientError), match=r"is corrupt|CorruptRecord"),
    ):
        wait_until(lambda: consumer.poll(0.2, {}), "the corruption to be detected", 30)


class KafkaWithOtherDefaults(Kafka):
    def build_properties(self):
        return super().build_properties() | {
            "auto.create.topics.enable": "true",
            "log.cleanup.policy": "compact",
            "log.message.timestamp.type": "LogAppendTime",
        }


def test_broker_defaults_do_not_affect_our_topics():
    with run_server(KafkaWithOtherDefaults) as server:
        settings = load_settings(**server.settings)
        with closing(KafkaBus(settings)) as bus:
            with pytest.raises(TransientError):
                bus.get_end_offsets(FHIR_EVENTS)
            with pytest.raises(TransientError):
                bus.publish(RISK_EVENTS, [Message(b"p1", b"{}")])
        with closing(KafkaAdminClient(**build_kafka_python_config(settings))) as admin:
            assert admin.list_topics() == []
            create_topics(settings, Site().retention)
            config = admin.describe_configs([ConfigResource("topic", FHIR_EVENTS)], config_filter="all")
    values = {name: entry["value"] for name, entry in config["topic"][FHIR_EVENTS].items()}
    assert (values["cleanup.policy"], values["message.timestamp.type"]) == ("delete", "CreateTime")
