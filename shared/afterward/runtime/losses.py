"""Detecting and reporting that a topic has lost messages."""

import time
from math import inf

from afterward.bus.base import Bus, PartitionOffsets
from afterward.bus.refresh import request_refresh
from afterward.runtime import metrics
from afterward.runtime.logs import log

_CHECK_INTERVAL_SECONDS = 2


def report_topic_loss(topic: str, cause: str) -> None:
    """Count and log that `topic` has lost messages."""
    metrics.TOPIC_LOSSES.inc()
    log.error("A topic has lost messages", topic=topic, cause=cause)


class GroupMonitor:
    """Detects message loss on the input topic of a service that resumes from its group's offsets."""

    def __init__(self, bus: Bus, topic: str, group: str) -> None:
        self._bus, self._topic, self._group = bus, topic, group
        self._topic_id = ""
        self._reported_offsets: PartitionOffsets = {}
        self._next_check = -inf

    def check_topic(self) -> bool:
        """Request a refresh if unconsumed messages were deleted; return whether the topic was recreated.

        Checks at most once per `_CHECK_INTERVAL_SECONDS`. After a recreation the feature service refreshes by
        itself, since it stores the topic's id.
        """
        if time.monotonic() < self._next_check:
            return False
        bus, topic = self._bus, self._topic
        topic_id, starts = bus.get_topic_id(topic), bus.get_start_offsets(topic)
        committed, ends = bus.get_committed_offsets(topic, self._group), bus.get_end_offsets(topic)
        offsets = {partition: committed.get(partition, 0) for partition in starts}
        out_of_range = {
            partition: offset
            for partition, offset in offsets.items()
            if not starts[partition] <= offset <= ends[partition]
        }
        if out_of_range.items() - self._reported_offsets.items():
            request_refresh(bus)
            report_topic_loss(topic, "the group's offsets are out of its range")
        previous_id, self._topic_id, self._reported_offsets = self._topic_id, topic_id, out_of_range
        self._next_check = time.monotonic() + _CHECK_INTERVAL_SECONDS
        return previous_id not in ("", topic_id)
