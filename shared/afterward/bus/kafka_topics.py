"""Creation of missing Kafka topics."""

from contextlib import closing

from kafka import KafkaAdminClient
from kafka.errors import KafkaError, TopicAlreadyExistsError

from afterward.bus.base import ERASURES, SNAPSHOT_TOPICS, TOPICS
from afterward.bus.kafka_config import build_kafka_python_config
from afterward.errors import TransientError
from afterward.settings import Settings
from afterward.site_config.retention import RetentionSettings
from afterward.timestamps import DAY


def create_topics(settings: Settings, retention: RetentionSettings) -> None:
    """Create each of Afterward's topics that does not exist, with the configured `retention`.

    Existing topics are not modified, and concurrent calls are safe. Raises `TransientError` on a Kafka error.
    """
    try:
        with closing(
            KafkaAdminClient(**build_kafka_python_config(settings), bootstrap_timeout_ms=5000)
        ) as admin:
            existing_topics = set(admin.list_topics())
            replica_count = settings.kafka_replicas or min(3, len(admin.describe_cluster()["brokers"]))
            for topic in TOPICS:
                if (name := settings.kafka_prefix + topic) in existing_topics:
                    continue
                retention_days = retention.states_days if topic in SNAPSHOT_TOPICS else retention.events_days
                configs = {
                    "cleanup.policy": "delete",
                    "message.timestamp.type": "CreateTime",  # a resent record keeps its time
                    "retention.ms": "-1" if topic == ERASURES else str(int(retention_days * DAY * 1000)),
                    "max.message.bytes": str(settings.kafka_max_message_bytes),
                    "min.insync.replicas": str(min(2, replica_count)),
                }
                partition_count = 1 if topic == ERASURES else settings.kafka_partitions
                layout = {"num_partitions": partition_count, "replication_factor": replica_count}
                try:
                    admin.create_topics({name: layout | {"configs": configs}}, wait_for_metadata=True)
                except TopicAlreadyExistsError:
                    continue
    except (KafkaError, OSError) as error:
        raise TransientError(f"Cannot list or create topics at {settings.kafka_servers}: {error}") from None
