"""The Faust runtime: a Faust agent consumes the topic, and the services keep their own commit order.

Faust drops records in a rebalance, does not report transaction markers, and knows only the group's offsets,
not the state store's. So each batch must start where the previous one ended, and offsets that Faust skipped
without delivering are read with `Bus.scan`.
"""

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty

from afterward.bus.base import MAX_BATCH_MESSAGES, Batch, Bus, PartitionOffsets, Record
from afterward.bus.faust_app import FaustApp, FetchProgress
from afterward.bus.kafka import KafkaBus
from afterward.errors import TransientError
from afterward.settings import Settings


class FaustBus(KafkaBus):
    """A Kafka bus whose consumers read through Faust."""

    def create_consumer(self, topic: str, group: str) -> FaustConsumer:
        return FaustConsumer(self, self._settings, topic, group)


class FaustConsumer:
    """A `Consumer` that builds contiguous batches from the records of a `FaustApp`."""

    def __init__(self, bus: Bus, settings: Settings, topic: str, group: str) -> None:
        self._bus, self._settings, self._topic, self._group = bus, settings, topic, group
        self._app = FaustApp(settings, topic, group)
        self._assigned_partitions: frozenset[int] = frozenset()
        self._offsets: dict[int, int] = {}
        self._fetched_offsets: dict[int, int] = {}
        self._ignore_committed = False
        self._buffers: defaultdict[int, deque[Record]] = defaultdict(deque)

    def poll(self, timeout: float, resume_at: PartitionOffsets | None = None) -> list[Batch]:
        """Return the next batch of each assigned partition, waiting at most `timeout` seconds for one."""
        deadline = time.monotonic() + timeout
        self._restart_app_if_crashed()
        self._receive_events(0)
        while True:
            self._apply_assignment()
            offsets = self._offsets if resume_at is None else resume_at
            candidates = (
                self._take_batch(partition, offsets.get(partition, 0))
                for partition in self._assigned_partitions
            )
            batches = [batch for batch in candidates if batch]
            if batches or time.monotonic() >= deadline:
                self._offsets.update((batch.partition, batch.end) for batch in batches)
                return batches
            self._receive_events(deadline - time.monotonic())

    def reset(self) -> None:
        """Restart the app, and discard buffered records and the group's offsets."""
        self._restart_app()
        self._buffers.clear()
        self._fetched_offsets.clear()
        self._ignore_committed = True

    def _restart_app(self) -> None:
        self._app.stop()
        self._app = FaustApp(self._settings, self._topic, self._group)

    def _restart_app_if_crashed(self) -> None:
        """If the Faust app has crashed, restart it and raise `TransientError`."""
        if error := self._app.error:
            self._restart_app()
            raise TransientError(
                f"Faust stopped reading {self._topic} ({type(error).__name__}), and was restarted."
            )

    def _receive_events(self, timeout: float) -> None:
        """Buffer up to one batch of queued events, waiting at most `timeout` seconds for the first."""
        buffered_count = sum(map(len, self._buffers.values()))
        with suppress(Empty):
            for _ in range(MAX_BATCH_MESSAGES[self._topic] - buffered_count):
                event = self._app.events.get(timeout=max(0, timeout))
                timeout = 0
                if isinstance(event, FetchProgress):
                    self._fetched_offsets.update(event.offsets)
                else:
                    partition, record = event
                    self._buffers[partition].append(record)

    def _apply_assignment(self) -> None:
        """After a rebalance, reload the committed offsets and drop the buffers of revoked partitions."""
        if (partitions := self._app.partitions) is not self._assigned_partitions:
            self._offsets = self._load_committed_offsets() if partitions else {}
            self._assigned_partitions = partitions
            self._fetched_offsets.clear()
        for partition in self._buffers.keys() - partitions:
            del self._buffers[partition]

    def _load_committed_offsets(self) -> dict[int, int]:
        """Return the group's committed offsets, or none on the first call after `reset`.

        An offset beyond its partition's end is omitted: the topic has lost messages since that commit.
        """
        if self._ignore_committed:
            self._ignore_committed = False
            return {}
        committed = self._bus.get_committed_offsets(self._topic, self._group)
        ends = self._bus.get_end_offsets(self._topic)
        return {partition: offset for partition, offset in committed.items() if offset <= ends[partition]}

    def _take_batch(self, partition: int, start: int) -> Batch | None:
        """Return the contiguous batch of `partition` from offset `start`, or None if nothing has arrived.

        Buffered records below `start` are discarded. Offsets that Faust skipped are read with `Bus.scan`.
        """
        buffer = self._buffers[partition]
        records: list[Record] = []
        while buffer and buffer[0].offset <= start + len(records):
            if (record := buffer.popleft()).offset == start + len(records):
                records.append(record)
        if records:
            return Batch(self._topic, partition, start, start + len(records), records)
        gap_end = buffer[0].offset if buffer else self._fetched_offsets.get(partition, 0)
        if gap_end <= start:
            return None
        return next(self._bus.scan(self._topic, {partition: start}, {partition: gap_end}), None)

    def commit(self, batches: Sequence[Batch]) -> None:
        self._app.commit(
            {batch.partition: batch.end for batch in batches if batch.partition in self._app.partitions}
        )

    def close(self) -> None:
        self._app.stop()
