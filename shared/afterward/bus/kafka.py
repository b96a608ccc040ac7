"""The cluster's bus: Apache Kafka, through librdkafka."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from afterward.bus import base
from afterward.bus.base import (
    FHIR_REJECTED,
    Batch,
    Message,
    MessagesRejectedError,
    PartitionOffsets,
    require_keys,
)
from afterward.bus.kafka_config import build_librdkafka_config
from afterward.bus.kafka_consumer import KafkaConsumer, poll_batches, translate_kafka_errors
from afterward.errors import TransientError
from afterward.settings import Settings

_TIMEOUT_SECONDS = 10
_SIZE_ERRORS = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_SCAN_GROUP = "scan"
"""This group has no members and never resumes, so its committed offset can store the database checkpoint."""


class KafkaBus:
    """A `Bus` on Kafka. Topic and group names get the prefix `settings.kafka_prefix`."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._prefix = settings, settings.kafka_prefix
        self._config: dict[str, Any] = build_librdkafka_config(settings) | {
            "logger": logging.getLogger("librdkafka")
        }
        self._producer = self._create_producer()
        self._admin: Any = AdminClient(self._config)
        self._offset_clients: dict[str, Any] = {}
        self._offset_client_lock = threading.Lock()

    def _create_producer(self) -> Any:
        return Producer(
            self._config
            | {
                "enable.idempotence": True,
                "partitioner": "murmur2_random",  # as Java's producers do; the default is CRC32
                "compression.type": self._settings.kafka_compression or "lz4",
                "message.max.bytes": self._settings.kafka_max_message_bytes,
                "message.timeout.ms": _TIMEOUT_SECONDS * 1000,
            }
        )

    def publish(self, topic: str, messages: Sequence[Message]) -> None:
        """Append `messages` to `topic`, blocking until every one is durable.

        Raises `MessagesRejectedError` for permanent errors and `TransientError` for any other.
        """
        require_keys(topic, messages)
        reasons = {}
        for index in self._produce_messages(topic, messages):
            # A broker rejects a whole record batch, so each message is retried alone to find the bad ones.
            if errors := self._produce_messages(topic, [messages[index]]):
                reasons[index] = errors[0]
        if reasons:
            raise MessagesRejectedError(topic, reasons)

    def _produce_messages(self, topic: str, messages: Sequence[Message]) -> dict[int, str]:
        """Send `messages`, wait for delivery, and return the permanent errors by index, in ascending order.

        Any other error raises `TransientError`.
        """
        producer, name = self._producer, self._prefix + topic
        outcomes: dict[int, Any] = {}

        def record_outcome(index: int, error: Any, _: object = None) -> None:
            outcomes[index] = error

        try:
            with translate_kafka_errors():
                for index, message in enumerate(messages):
                    while True:
                        try:
                            producer.produce(
                                name, message.value, message.key, on_delivery=partial(record_outcome, index),
                                timestamp=message.time or 0, headers=list(message.headers),
                            )  # fmt: skip
                        except BufferError:
                            producer.poll(0.05)
                            continue
                        except KafkaException as exception:
                            if not _is_permanent(exception.args[0], message):
                                raise
                            record_outcome(index, exception.args[0])
                        break
                while len(outcomes) < len(messages):
                    producer.flush(0.02)
            errors = {index: error for index, error in outcomes.items() if error}
            for index, error in errors.items():
                if not _is_permanent(error, messages[index]):
                    raise TransientError(f"Cannot publish to the Kafka topic {name}: {error.str()}")
        except TransientError:
            self._producer = self._create_producer()  # an idempotent producer can fail permanently
            raise
        return {index: errors[index].str() for index in sorted(errors)}

    def _build_consumer_config(self, group: str) -> dict[str, Any]:
        session_timeout_ms = int(self._settings.takeover_seconds * 1000)
        tunable_defaults = {
            "fetch.wait.max.ms": 200,
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": 32 * 1024,
        }
        required = {
            "group.id": self._prefix + group,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "check.crcs": True,
            "enable.partition.eof": True,  # the only sign of a transaction marker's offset
            "session.timeout.ms": session_timeout_ms,
            "heartbeat.interval.ms": min(1000, session_timeout_ms // 4),
        }
        return tunable_defaults | self._config | required

    def create_consumer(self, topic: str, group: str) -> base.Consumer:
        return KafkaConsumer(self._build_consumer_config(group), topic, self._prefix + topic)

    @contextmanager
    def _use_admin(self) -> Iterator[Any]:
        """Yield the admin client, and replace it if the block fails with a Kafka or transient error."""
        admin = self._admin
        try:
            with translate_kafka_errors():
                admin.poll(0)  # serves its log queue
                yield admin
        except TransientError:
            self._admin = AdminClient(self._config)  # it may not recover once all brokers have been down
            raise

    @contextmanager
    def _describe_topic(self, topic: str) -> Iterator[tuple[Any, list[Any]]]:
        """Yield the admin client and the partitions of `topic`. Raises `TransientError` if it has none."""
        name = self._prefix + topic
        with self._use_admin() as admin:
            metadata = admin.list_topics(name, timeout=_TIMEOUT_SECONDS).topics[name]
            if metadata.error or not metadata.partitions:
                raise TransientError(f"The Kafka topic {name} is missing or unavailable.")
            yield admin, [TopicPartition(name, number) for number in metadata.partitions]

    def get_topic_id(self, topic: str) -> str:
        name = self._prefix + topic
        with self._use_admin() as admin:
            metadata = admin.describe_topics(TopicCollection([name]), request_timeout=_TIMEOUT_SECONDS)
            return str(metadata[name].result().topic_id)

    def _list_offsets(self, topic: str, offset_spec: Any) -> PartitionOffsets:
        """Return the offset of each partition of `topic` at `offset_spec` (earliest or latest)."""
        with self._describe_topic(topic) as (admin, partitions):
            futures = admin.list_offsets(
                dict.fromkeys(partitions, offset_spec),
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=_TIMEOUT_SECONDS,
            )
            return {
                topic_partition.partition: future.result().offset
                for topic_partition, future in futures.items()
            }

    def get_start_offsets(self, topic: str) -> PartitionOffsets:
        return self._list_offsets(topic, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def get_end_offsets(self, topic: str) -> PartitionOffsets:
        return self._list_offsets(topic, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def _get_offset_client(self, group: str) -> Any:
        """Return a cached consumer that reads and commits the offsets of `group` without joining it.

        The admin client's calls for a group's offsets crash the process when the group's coordinator moves
        (confluentinc/librdkafka#5040).
        """
        if group not in self._offset_clients:
            self._offset_clients[group] = Consumer(self._build_consumer_config(group))
        self._offset_clients[group].poll(0)  # serves its log queue
        return self._offset_clients[group]

    def get_committed_offsets(self, topic: str, group: str) -> PartitionOffsets:
        """Return the offsets that `group` has committed, omitting partitions without one."""
        with self._describe_topic(topic) as (_, partitions), self._offset_client_lock:
            topic_partitions = self._get_offset_client(group).committed(partitions, timeout=_TIMEOUT_SECONDS)
        if any(topic_partition.error for topic_partition in topic_partitions):
            raise TransientError(f"Cannot read the committed offsets of the consumer group {group}.")
        return {
            topic_partition.partition: topic_partition.offset
            for topic_partition in topic_partitions
            if topic_partition.offset >= 0
        }

    def commit(self, topic: str, group: str, offsets: PartitionOffsets) -> None:
        """Set the committed offsets of `group`, which must have no active members."""
        self.get_committed_offsets(topic, group)  # waits for the coordinator, with a timeout
        topic_partitions = [
            TopicPartition(self._prefix + topic, *topic_partition) for topic_partition in offsets.items()
        ]
        with translate_kafka_errors(), self._offset_client_lock:
            results = self._get_offset_client(group).commit(offsets=topic_partitions, asynchronous=False)
        if any(topic_partition.error for topic_partition in results):
            raise TransientError(
                f"Cannot commit offsets for the consumer group {group}. Does it have active members?"
            )

    def get_checkpoint(self) -> int:
        return self.get_committed_offsets(FHIR_REJECTED, _SCAN_GROUP).get(0, 0)

    def set_checkpoint(self, checkpoint: int) -> None:
        self.commit(FHIR_REJECTED, _SCAN_GROUP, {0: checkpoint})

    def scan(self, topic: str, starts: PartitionOffsets, ends: PartitionOffsets) -> Iterator[Batch]:
        """Yield the batches from offsets `starts` up to `ends`, without joining a consumer group."""
        offsets = {
            partition: starts.get(partition, 0)
            for partition, end in ends.items()
            if starts.get(partition, 0) < end
        }
        consumer = Consumer(self._build_consumer_config(_SCAN_GROUP))
        try:
            with translate_kafka_errors():
                consumer.assign(
                    [
                        TopicPartition(self._prefix + topic, *topic_partition)
                        for topic_partition in offsets.items()
                    ]
                )
            while any(offsets[partition] < ends[partition] for partition in offsets):
                batches = poll_batches(consumer, topic, offsets, _TIMEOUT_SECONDS)
                if not batches:
                    self.get_end_offsets(topic)  # raises if Kafka is unreachable
                for batch in batches:
                    end = ends[batch.partition]
                    batch.records = [record for record in batch.records if record.offset < end]
                    batch.end = min(batch.end, end)
                    if batch.start < end:
                        yield batch
        finally:
            consumer.close()

    def close(self) -> None:
        """Close the offset clients. The producer needs no flush, because `publish` blocks."""
        while self._offset_clients:
            self._offset_clients.popitem()[1].close()


def _is_permanent(error: Any, message: Message) -> bool:
    """Return whether `message` itself caused the Kafka `error`, so that a retry cannot succeed.

    An invalid default timestamp is caused by this host's clock, and so is transient.
    """
    code = error.code()
    return code in _SIZE_ERRORS or (code == KafkaError.INVALID_TIMESTAMP and bool(message.time))
