"""The batch processor and consumer loop that run scoring and alerting."""

import time
from collections.abc import Callable, Iterator, Sequence

from msgspec import MsgspecError, Struct, json

from afterward.bus.base import CAUSE_HEADER, Batch, Consumer, Message, Producer, Record
from afterward.errors import TransientError, UserError
from afterward.events import EVENT_FORMAT, RiskEvent, Snapshot
from afterward.runtime import metrics
from afterward.runtime.dead_letters import DeadLetter, DeadLetterProducer, is_resent, publish_or_reject
from afterward.runtime.logs import format_error
from afterward.runtime.losses import GroupMonitor

_MAX_CONSECUTIVE_FAILURES = 10


class _FormatHeader(Struct):
    format: int = 0


class _DecodedRecord[Event: (Snapshot, RiskEvent)](Struct):
    record: Record
    event: Event
    dead_letters: list[DeadLetter]
    """The dead letters of the record's batch, shared by that batch's items."""


class BatchProcessor[Event: (Snapshot, RiskEvent)]:
    """Decodes batches as `event_type`, passes them to a handler and makes the result durable.

    The handler returns one event per input, which is published to `output_topic`, or None if it is the last
    stage. The caller commits the offsets.
    """

    def __init__(
        self,
        event_type: type[Event],
        handler: Callable[[Sequence[Event]], Sequence[RiskEvent] | None],
        publisher: Producer,
        output_topic: str | None,
        dead_letters: DeadLetterProducer,
    ) -> None:
        self._decoder: json.Decoder[Event] = json.Decoder(event_type)
        self._handler: Callable[[Sequence[Event]], Sequence[RiskEvent] | None] = handler
        self._failed_keys: set[bytes | None] = set()
        self._publisher, self._output_topic, self._dead_letters = publisher, output_topic, dead_letters

    def handle(self, batches: Sequence[Batch]) -> None:
        """Process `batches`, dead-lettering unusable records. Idempotent, so retry it on `TransientError`.

        All partitions share one handler call, because the cost of a model or a transaction is mostly per
        call.
        """
        dead_letters: list[list[DeadLetter]] = [[] for _ in batches]
        items = [
            item
            for batch, batch_dead_letters in zip(batches, dead_letters, strict=True)
            for item in self._decode_batch(batch, batch_dead_letters)
        ]
        messages = self._run_handler(items) if items else []
        for batch, batch_dead_letters in zip(batches, dead_letters, strict=True):
            self._dead_letters.publish(batch, batch_dead_letters)
        if self._output_topic:
            publish_or_reject(self._publisher, self._output_topic, messages)
        else:
            for item in items:
                if (cause := item.record.get_header(CAUSE_HEADER)) and cause.isdigit():
                    metrics.EVENT_TO_TASK.observe(max(0, time.time() - float(cause) / 1000))
        for batch in batches:
            metrics.MESSAGES.labels(batch.topic).inc(len(batch.records))

    def _decode_batch(self, batch: Batch, dead_letters: list[DeadLetter]) -> Iterator[_DecodedRecord[Event]]:
        """Yield the decoded records of `batch`, appending those that cannot be decoded to `dead_letters`."""
        for record in batch.records:
            try:
                _require_known_format(record, batch.topic)
                yield _DecodedRecord(record, self._decoder.decode(record.value or b""), dead_letters)
            except (MsgspecError, UnicodeDecodeError, RecursionError) as error:
                reason = f"not a message of {batch.topic} ({type(error).__name__})"
                dead_letters.append(DeadLetter(record, reason))

    def _run_handler(self, items: list[_DecodedRecord[Event]]) -> list[Message]:
        """Run the handler on `items`, and return its events as messages.

        On an unexpected exception, bisect `items` and dead-letter the one that fails alone. Raises
        `TransientError` once more than `_MAX_CONSECUTIVE_FAILURES` patients have failed with no success
        between them.
        """
        try:
            events = self._handler([item.event for item in items])
        except TransientError, UserError:
            raise
        except Exception as error:
            if len(items) == 1:
                if not is_resent(items[0].record):
                    self._failed_keys.add(items[0].record.key)
                if len(self._failed_keys) > _MAX_CONSECUTIVE_FAILURES:  # a bug, not bad input
                    raise TransientError(
                        f"Halted: the handler failed for consecutive patients: {format_error(error)}"
                    ) from None
                items[0].dead_letters.append(DeadLetter(items[0].record, format_error(error)))
                return []
            halves = items[: len(items) // 2], items[len(items) // 2 :]
            return [message for half in halves for message in self._run_handler(half)]
        self._failed_keys.clear()
        if events is None:
            return []
        return [
            Message(event.snapshot.patient.encode(), json.encode(event), _copy_cause_header(item.record))
            for item, event in zip(items, events, strict=True)
        ]


def _copy_cause_header(record: Record) -> list[tuple[str, bytes]]:
    """Return the cause header of `record` as a header list, which is empty if it has none."""
    cause = record.get_header(CAUSE_HEADER)
    return [(CAUSE_HEADER, cause)] if cause else []


def _require_known_format(record: Record, topic: str) -> None:
    """Raise `UserError` if `record` has an event format newer than `EVENT_FORMAT`."""
    event_format = json.decode(record.value or b"", type=_FormatHeader).format
    if event_format > EVENT_FORMAT:
        raise UserError(
            f"Offset {record.offset} of {topic} has event format {event_format}, "
            f"which a newer Afterward wrote. This one reads format {EVENT_FORMAT}: upgrade it."
        )


class ConsumerLoop:
    """Passes a topic's batches to a handler. Batches whose handling raised are retried first."""

    def __init__(
        self, consumer: Consumer, handle: Callable[[Sequence[Batch]], None], monitor: GroupMonitor
    ) -> None:
        self._consumer, self._handle, self._monitor = consumer, handle, monitor
        self._batches: list[Batch] = []

    def step(self, timeout: float) -> bool:
        """Poll for at most `timeout` seconds, then handle and commit. Return whether there were batches."""
        if self._monitor.check_topic():
            self._consumer.reset()
            self._batches = []
        self._batches = self._batches or self._consumer.poll(timeout)
        if not self._batches:
            return False
        # 1. Make the effect durable. A crash after this repeats it, which changes nothing.
        self._handle(self._batches)
        # 2. Only then commit the offsets.
        self._consumer.commit(self._batches)
        self._batches = []
        return True
