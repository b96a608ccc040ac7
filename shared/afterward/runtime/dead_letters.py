"""Publishing to the dead-letter topic `fhir.rejected`, and listing and resending its records."""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from afterward.bus.base import (
    BACKFILL_HEADER,
    FHIR_REJECTED,
    MAX_BATCH_MESSAGES,
    SNAPSHOT_TOPICS,
    Batch,
    Bus,
    Message,
    MessagesRejectedError,
    PartitionOffsets,
    Producer,
    Record,
)
from afterward.bus.dead_letter_message import RESENT_HEADER, DeadLetterMessage, truncate_record
from afterward.errors import TransientError
from afterward.runtime import metrics
from afterward.runtime.logs import log

GROUP = "rejected"
"""The consumer group whose committed offsets separate resent dead letters from pending ones."""

_TRUNCATED_BYTES = 8192


class DeadLetter(Struct):
    """A consumed record that is unusable. `entry` is the 1-based Bundle entry, if only that one is."""

    record: Record
    reason: str
    part: bytes | None = None
    """The unusable part, which may be less than the whole message."""
    entry: int | None = None

    def to_message(self, batch: Batch) -> DeadLetterMessage:
        """Return the dead-letter message, with the record's location in `batch`."""
        record = self.record
        location = f"{batch.topic}, partition {batch.partition}, offset {record.offset}"
        location += f", entry {self.entry}" if self.entry else ""
        is_backfill = record.get_header(BACKFILL_HEADER) is not None
        body = self.part or record.value or b""
        return DeadLetterMessage(
            location, self.reason, body, is_backfill, batch.topic, record.key, record.time
        )


class DeadLetterProducer:
    """Publishes dead letters, but halts after more than `limit` consecutive unusable messages.

    The limit keeps a bad deployment from draining a topic into `fhir.rejected`.
    """

    def __init__(self, publisher: Producer, limit: int) -> None:
        self._publisher, self._limit = publisher, limit
        self._consecutive_count = 0

    def publish(self, batch: Batch, dead_letters: Sequence[DeadLetter]) -> None:
        """Publish the `dead_letters` of `batch`, or raise `TransientError` if the limit is exceeded.

        Call it for every batch, even with no dead letters, because a usable message resets the count.
        """
        # Resent records were already rejected once, so a run of them is no sign of a bad deployment.
        unusable_offsets = {
            dead_letter.record.offset
            for dead_letter in dead_letters
            if not (dead_letter.entry or is_resent(dead_letter.record))
        }
        consecutive_count = self._consecutive_count
        for record in batch.records if unusable_offsets else batch.records[:1]:
            consecutive_count = consecutive_count + 1 if record.offset in unusable_offsets else 0
            if consecutive_count > self._limit:
                raise TransientError(
                    f"Halted: over {self._limit:,} messages in a row on {batch.topic} are unusable. "
                    "Fix the cause or raise AFTERWARD_DEAD_LETTER_LIMIT, and restart."
                )
        if dead_letters:
            publish_rejected(self._publisher, [dead_letter.to_message(batch) for dead_letter in dead_letters])
            metrics.REJECTED.labels(batch.topic).inc(len(dead_letters))
            log.warning(
                "Dead-lettered records", topic=batch.topic, partition=batch.partition, count=len(dead_letters)
            )
        self._consecutive_count = consecutive_count


def is_resent(record: Record) -> bool:
    """Return whether `record` was published by `afterward rejected resend`."""
    return record.get_header(RESENT_HEADER) is not None


def publish_rejected(publisher: Producer, records: Sequence[DeadLetterMessage]) -> None:
    """Publish `records` to `fhir.rejected`, truncating those that the broker rejects for size or time."""
    try:
        publisher.publish(FHIR_REJECTED, [record.to_message() for record in records])
    except MessagesRejectedError as rejection:
        publisher.publish(
            FHIR_REJECTED, [_truncate(records[index]).to_message() for index in rejection.reasons]
        )


def _truncate(dead_letter: DeadLetterMessage) -> DeadLetterMessage:
    """Return `dead_letter` with its record and key cut to `_TRUNCATED_BYTES`, and without its time."""
    suffix = (
        f" (truncated from {len(dead_letter.record):,} bytes)"
        if len(dead_letter.record) > _TRUNCATED_BYTES
        else ""
    )
    record, key = (
        truncate_record(dead_letter.record, _TRUNCATED_BYTES),
        dead_letter.key and dead_letter.key[:_TRUNCATED_BYTES],
    )
    return replace(dead_letter, reason=dead_letter.reason + suffix, record=record, key=key, time=None)


def publish_or_reject(publisher: Producer, topic: str, messages: Sequence[Message]) -> None:
    """Publish `messages` to `topic`, dead-lettering those that the broker rejects permanently."""
    try:
        publisher.publish(topic, messages)
    except MessagesRejectedError as rejection:
        rejected = []
        for index, error in rejection.reasons.items():
            message = messages[index]
            is_backfill = any(name == BACKFILL_HEADER for name, _ in message.headers)
            location = f"{topic}, a message of {len(message.value):,} bytes"
            reason = f"the broker rejected it: {error}"
            rejected.append(
                DeadLetterMessage(
                    location, reason, message.value, is_backfill, topic, message.key, message.time
                )
            )
        publish_rejected(publisher, rejected)
        metrics.REJECTED.labels(topic).inc(len(rejected))
        log.warning("Dead-lettered records", topic=topic, count=len(rejected))


def iter_pending_dead_letters(bus: Bus, ends: PartitionOffsets) -> Iterator[DeadLetterMessage]:
    """Yield the dead letters below offsets `ends` that have not been resent, without duplicates."""
    seen = set()
    for batch in bus.scan(FHIR_REJECTED, bus.get_committed_offsets(FHIR_REJECTED, GROUP), ends):
        for dead_letter in map(DeadLetterMessage.from_record, batch.records):
            if (identity := (dead_letter.location, hash(dead_letter.record))) not in seen:
                seen.add(identity)
                yield dead_letter


def _build_resent_message(dead_letter: DeadLetterMessage) -> Message:
    """Return the original message of `dead_letter`, marked as resent."""
    message = dead_letter.to_original_message()
    # Another producer may have put a message without a key on a snapshot topic, which requires one.
    key = message.key or (b"unknown" if dead_letter.topic in SNAPSHOT_TOPICS else message.key)
    return replace(message, key=key, headers=[*message.headers, (RESENT_HEADER, b"1")])


def resend_dead_letters(bus: Bus) -> int:
    """Republish every pending dead letter to its original topic, and return their number.

    A record that is still unusable is dead-lettered again by its service, so none is lost.
    """
    resent_count = 0
    ends = bus.get_end_offsets(FHIR_REJECTED)
    for topic, dead_letters in groupby(iter_pending_dead_letters(bus, ends), attrgetter("topic")):
        messages = map(_build_resent_message, dead_letters)
        for batch in batched(messages, MAX_BATCH_MESSAGES[FHIR_REJECTED], strict=False):
            publish_or_reject(bus, topic, batch)
            resent_count += len(batch)
    bus.commit(FHIR_REJECTED, GROUP, ends)
    return resent_count
