"""Topic names, message types and the protocols that every bus implements.

Any bus method may raise `TransientError`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from afterward.errors import TransientError

FHIR_EVENTS = "fhir.events"
"""Each message is one FHIR R4 resource or Bundle, as JSON. The key is optional."""
FHIR_REJECTED = "fhir.rejected"
FEATURE_ROWS = "feature.rows"
RISK_EVENTS = "risk.events"
ERASURES = "patient.erasures"
"""Tombstones, retained indefinitely: see `afterward.runtime.erasures`."""

SNAPSHOT_TOPICS = (FEATURE_ROWS, RISK_EVENTS)
"""Topics keyed by patient, so that one patient's messages stay in order."""
TOPICS = (FHIR_EVENTS, FHIR_REJECTED, *SNAPSHOT_TOPICS, ERASURES)

BACKFILL_HEADER = "afterward-history"
"""Its presence on `fhir.events` marks a message as backfill."""
CAUSE_HEADER = "afterward-caused-at"
"""On a snapshot or risk event: the record time of the FHIR event that caused it. Absent if a timer did."""

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_BATCH_MESSAGES = frozendict(
    {
        FHIR_EVENTS: 5000,
        FHIR_REJECTED: 500,
        FEATURE_ROWS: 200,
        RISK_EVENTS: 200,
        ERASURES: 500,
    }
)

type Headers = Sequence[tuple[str, bytes]]
type PartitionOffsets = Mapping[int, int]
"""The offset of the next message, by partition."""


class Message(Struct, gc=False):
    """A message to publish."""

    key: bytes | None
    value: bytes
    headers: Headers = ()
    time: int | None = None
    """The record time in Unix milliseconds. None means the time of publication."""


class Record(Struct, gc=False):
    """A consumed message, with its offset and its record time in Unix milliseconds."""

    offset: int
    time: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None

    def get_header(self, name: str) -> bytes | None:
        """Return the value of the first header called `name`, or None if there is none."""
        # Kafka allows a header without a value.
        return next((value or b"" for header_name, value in self.headers or () if header_name == name), None)


class Batch(Struct):
    """All records of one partition in the offset range [`start`, `end`).

    Offsets may have gaps, so `records` may be empty.
    """

    topic: str
    partition: int
    start: int
    end: int
    records: list[Record]


class MessagesRejectedError(TransientError):
    """The broker rejected some messages permanently; all the others are durable."""

    def __init__(self, topic: str, reasons: Mapping[int, str]) -> None:
        super().__init__(f"{topic} rejected {len(reasons):,} messages: {next(iter(reasons.values()))}")
        self.reasons = reasons
        """The broker's error text, by index in the published sequence."""


class Producer(Protocol):
    """Publishes messages. Thread-safe."""

    def publish(self, topic: str, messages: Sequence[Message]) -> None:
        """Append `messages` to `topic`, blocking until every one is durable.

        Messages with the same key stay in order. Raises `MessagesRejectedError` for a permanent error and
        `TransientError` for any other.
        """


class Consumer(Protocol):
    """One member of a consumer group. Not thread-safe."""

    def poll(self, timeout: float, resume_at: PartitionOffsets | None = None) -> list[Batch]:
        """Return the next batches, waiting at most `timeout` seconds for them.

        A caller that stores its own offsets passes them as `resume_at` on every call; a partition that they
        omit is read from its start. Otherwise reading resumes at the group's committed offsets.
        """

    def reset(self) -> None:
        """Discard prefetched records and the group's offsets, because the topic was recreated."""

    def close(self) -> None: ...

    def commit(self, batches: Sequence[Batch]) -> None:
        """Commit the end offsets of `batches`. If the commit fails, they may be redelivered."""


class Bus(Producer, Protocol):
    """A durable, partitioned message log with consumer groups."""

    def create_consumer(self, topic: str, group: str) -> Consumer: ...

    def get_topic_id(self, topic: str) -> str:
        """Return an id that changes when `topic` is deleted and recreated."""

    def get_start_offsets(self, topic: str) -> PartitionOffsets:
        """Return the oldest retained offset of each partition."""

    def get_end_offsets(self, topic: str) -> PartitionOffsets:
        """Return the high watermark of each partition.

        Messages in or after an open transaction are counted, although they are not yet readable.
        """

    def get_committed_offsets(self, topic: str, group: str) -> PartitionOffsets: ...

    def commit(self, topic: str, group: str, offsets: PartitionOffsets) -> None:
        """Set the committed offsets of `group`, which must have no active members."""

    def get_checkpoint(self) -> int:
        """Return the bus's copy of the database's checkpoint number, or 0 if it has none."""

    def set_checkpoint(self, checkpoint: int) -> None: ...

    def scan(self, topic: str, starts: PartitionOffsets, ends: PartitionOffsets) -> Iterator[Batch]:
        """Yield the batches from offsets `starts` up to `ends`, without joining a consumer group."""

    def close(self) -> None: ...


def require_keys(topic: str, messages: Sequence[Message]) -> None:
    """Raise `ValueError` if `topic` is keyed by patient and one of `messages` has no key."""
    if topic in SNAPSHOT_TOPICS and not all(message.key for message in messages):
        raise ValueError(f"every message on {topic} needs a patient as its key")


def compute_lag(offsets: PartitionOffsets, ends: PartitionOffsets) -> int:
    """Return the number of messages between `offsets` and `ends`, summed over partitions."""
    return sum(max(0, end - offsets.get(partition, 0)) for partition, end in ends.items())
