"""The watermark: the latest time up to which all of `fhir.events` is known to be stored.

The tracker reads the clock, then the topic's end offsets. Time advances to that reading once the stored
offsets reach those end offsets. So a timer fires on an idle feed, but never ahead of a discharge that is
still in the topic, and a store that is catching up publishes nothing until it has.
"""

import time

from msgspec import Struct

from afterward.bus.base import FHIR_EVENTS, Bus, PartitionOffsets, compute_lag
from afterward.timestamps import Clock, Timestamp


class Watermark(Struct):
    """A clock reading, with the end offsets of `fhir.events` at that time."""

    now: Timestamp
    end_offsets: PartitionOffsets
    out_of_range_offsets: PartitionOffsets
    """Stored offsets beyond `end_offsets`, although they were read first: the topic has lost events."""


class WatermarkTracker:
    """Caches one pending watermark until the store reaches it or it becomes invalid."""

    def __init__(self, bus: Bus, clock: Clock, timeout_seconds: float) -> None:
        self._bus, self._clock, self._timeout_seconds = bus, clock, timeout_seconds
        self._watermark: Watermark | None = None
        self._previous_offsets: PartitionOffsets = {}
        self._last_call_time = 0.0

    def get_watermark(self, stored_offsets: PartitionOffsets) -> Watermark:
        """Return the pending watermark: a timestamp and the end offsets of `fhir.events` at that time.

        The cached watermark is replaced if `stored_offsets` decreased since the previous call, which means
        that the state store lost data, or if that call was more than `timeout_seconds` ago.
        """
        offsets_decreased = compute_lag(stored_offsets, self._previous_offsets) > 0
        timed_out = time.monotonic() - self._last_call_time > self._timeout_seconds
        if self._watermark is None or offsets_decreased or timed_out:
            timestamp = self._clock()  # Read the clock before the offsets.
            end_offsets = self._bus.get_end_offsets(FHIR_EVENTS)
            out_of_range_offsets = {
                partition: offset
                for partition, offset in stored_offsets.items()
                if offset > end_offsets.get(partition, offset)
            }
            self._watermark = Watermark(timestamp, end_offsets, out_of_range_offsets)
        self._previous_offsets = stored_offsets
        self._last_call_time = time.monotonic()
        return self._watermark

    def reset(self) -> None:
        """Discard the cached watermark, so that the next call reads the clock again."""
        self._watermark = None
