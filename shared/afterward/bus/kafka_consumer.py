"""One member of a Kafka consumer group."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from afterward.bus.base import MAX_BATCH_MESSAGES, Batch, PartitionOffsets, Record
from afterward.errors import TransientError, UserError

_IGNORED_ERRORS = (KafkaError._PARTITION_EOF, KafkaError._MAX_POLL_EXCEEDED)
_CORRUPTION_ERRORS = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)
"""librdkafka skips such messages, which would look like a harmless gap in the offsets."""


@contextmanager
def translate_kafka_errors() -> Iterator[None]:
    """Re-raise a `KafkaException` from the block as `TransientError`."""
    try:
        yield
    except KafkaException as error:
        raise TransientError(f"Cannot use Kafka: {error.args[0].str()}") from None


def poll_batches(consumer: Any, topic: str, offsets: dict[int, int], timeout: float) -> list[Batch]:
    """Return one batch per partition as soon as any message arrives, waiting at most `timeout` seconds.

    `offsets` holds the next offset of each partition and is advanced in place. Raises `UserError` for a
    corrupt message, and `TransientError` if the poll yielded only an error.
    """
    with translate_kafka_errors():
        first = consumer.poll(timeout)
        messages = [] if first is None else [first, *consumer.consume(MAX_BATCH_MESSAGES[topic] - 1, 0)]
    batches: dict[int, Batch] = {}
    last_error = None
    for message in messages:
        partition, offset, error = message.partition(), message.offset(), message.error()
        if error and error.code() != KafkaError._PARTITION_EOF:
            if error.code() in _CORRUPTION_ERRORS:
                raise UserError(f"Kafka's copy of {topic}, partition {partition}, is corrupt: {error.str()}")
            last_error = None if error.code() in _IGNORED_ERRORS else error
            continue
        if (batch := batches.get(partition)) is None:
            batch = batches[partition] = Batch(topic, partition, offsets.get(partition, offset), offset, [])
        if error:
            batch.end = offset
        else:
            batch.end = offset + 1
            time = max(0, message.timestamp()[1])
            batch.records.append(Record(offset, time, message.key(), message.value(), message.headers()))
    if last_error and not batches:
        raise TransientError(f"Cannot read {topic}: {last_error.str()}")
    offsets.update((partition, batch.end) for partition, batch in batches.items())
    return [batch for batch in batches.values() if batch.records or batch.start != batch.end]


class KafkaConsumer:
    """A `Consumer` on librdkafka. `topic_name` is `topic` with the configured prefix."""

    def __init__(self, config: dict[str, Any], topic: str, topic_name: str) -> None:
        self._topic, self._topic_name = topic, topic_name
        self._offsets: dict[int, int] = {}
        self._resume_at: PartitionOffsets | None = None
        self._assigned_partitions: list[int] = []
        self._rebalanced = self._ignore_committed = False
        self._config = config
        self._consumer = self._join_group()

    def _join_group(self) -> Any:
        consumer = Consumer(self._config)
        consumer.subscribe(
            [self._topic_name], on_assign=self._handle_assignment, on_revoke=self._handle_revocation
        )
        return consumer

    def reset(self) -> None:
        """Rejoin the group, discarding prefetched records and ignoring the committed offsets."""
        self._consumer.close()
        self._handle_revocation()
        # A commit for the deleted topic may have reached the broker after the new one was created.
        self._ignore_committed = True
        self._consumer = self._join_group()

    def _handle_assignment(self, consumer: Any, topic_partitions: list[Any]) -> None:
        """Record a new assignment. Seek to the caller's offsets if it has any, or to 0 after `reset`."""
        self._assigned_partitions = [topic_partition.partition for topic_partition in topic_partitions]
        self._rebalanced = True
        if self._resume_at is not None or self._ignore_committed:
            self._ignore_committed = False
            for topic_partition in topic_partitions:
                topic_partition.offset = self._offsets[topic_partition.partition] = (
                    self._resume_at or {}
                ).get(topic_partition.partition, 0)
            consumer.assign(topic_partitions)

    def _handle_revocation(self, *_: object) -> None:
        self._assigned_partitions, self._rebalanced = [], True
        self._offsets.clear()

    def poll(self, timeout: float, resume_at: PartitionOffsets | None = None) -> list[Batch]:
        """Return the next batches, first seeking to `resume_at` if it is given. See `Consumer.poll`."""
        self._resume_at, self._rebalanced = resume_at, False
        if resume_at is None:
            return poll_batches(self._consumer, self._topic, self._offsets, timeout)
        for partition in self._assigned_partitions:
            if self._offsets.get(partition) != (target_offset := resume_at.get(partition, 0)):
                with translate_kafka_errors():
                    self._consumer.seek(TopicPartition(self._topic_name, partition, target_offset))
                self._offsets[partition] = target_offset
        batches = poll_batches(self._consumer, self._topic, self._offsets, timeout)
        if not self._rebalanced:
            return batches
        for batch in batches:  # they may mix two assignments, so force a seek and read them again
            del self._offsets[batch.partition]
        return []

    def commit(self, batches: Sequence[Batch]) -> None:
        """Asynchronously commit the end offsets of those `batches` whose partition is still assigned."""
        topic_partitions = [
            TopicPartition(self._topic_name, batch.partition, batch.end)
            for batch in batches
            if batch.partition in self._assigned_partitions
        ]
        if topic_partitions:
            with suppress(KafkaException):  # the batches may then be redelivered
                self._consumer.commit(offsets=topic_partitions, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()
