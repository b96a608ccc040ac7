"""Daily statistics of the feed, which identify no patient.

Each partition's counts are stored in their own checkpoint, so that no two consumers write the same one.
"""

from collections import Counter
from collections.abc import Iterable
from math import inf

from msgspec import Struct, field, json

from afterward.monitoring.parse_counts import ParseCounts
from afterward.state_store.base import CheckpointStore, StateStore
from afterward.timestamps import DAY, Timestamp

RETENTION_DAYS = 63
ENCOUNTERS = "encounters"
"""Counted like an analyte, since admissions and results come through different interfaces."""
EXPORT_PARTITION = -1
"""Holds the parse counts of the export that the last rebuild loaded."""


class DailyStats(Struct, array_like=True):
    """The statistics of one analyte on one day."""

    arrived: int = 0
    """The number of results, whether usable or not."""
    positive: int = 0
    log_sum: float = 0.0
    log_squares: float = 0.0
    """These three cover the values above zero. A change of unit shifts all their logarithms equally."""
    implausible: int = 0
    unknown_units: dict[str, int] = field(default_factory=dict)

    def add(self, other: DailyStats) -> None:
        self.arrived += other.arrived
        self.positive += other.positive
        self.log_sum += other.log_sum
        self.log_squares += other.log_squares
        self.implausible += other.implausible
        if other.unknown_units:
            self.unknown_units = dict(Counter(self.unknown_units) + Counter(other.unknown_units))


class FeedStats(Struct):
    """The daily statistics of one partition, or of the whole feed. The field names are stored as JSON
    keys.
    """

    position: int = 0
    """The offset up to which the partition has been counted."""
    heard: Timestamp | None = None
    """When the last event was sent."""
    days: dict[str, dict[int, DailyStats]] = field(default_factory=dict)
    """By analyte and day number (see `to_day_number`)."""
    parse_counts: ParseCounts = field(default_factory=ParseCounts)

    def get_daily_stats(self, analyte: str, day_number: int) -> DailyStats:
        """Return the mutable statistics of `analyte` on `day_number`, creating them if absent."""
        try:
            return self.days[analyte][day_number]
        except KeyError:
            return self.days.setdefault(analyte, {}).setdefault(day_number, DailyStats())

    def delete_before(self, first_day_number: int) -> None:
        """Delete the statistics of all days before the day number `first_day_number`."""
        for analyte, days in self.days.items():
            self.days[analyte] = {
                day_number: day for day_number, day in days.items() if day_number >= first_day_number
            }


def to_day_number(timestamp: Timestamp) -> int:
    """Return the number of whole UTC days from the epoch to `timestamp`."""
    return int(timestamp // DAY)


def load_partition_stats(checkpoints: CheckpointStore, partition: int) -> FeedStats:
    return json.decode(checkpoints.get_checkpoint(_get_checkpoint_key(partition)) or "{}", type=FeedStats)


def save_partition_stats(checkpoints: CheckpointStore, partition: int, feed: FeedStats) -> None:
    checkpoints.set_checkpoint(_get_checkpoint_key(partition), json.encode(feed).decode())


def load_feed_stats(store: StateStore) -> FeedStats:
    """Return the statistics of all partitions, summed."""
    total = FeedStats()
    for partition in (*store.get_offsets(), EXPORT_PARTITION):
        partition_stats = load_partition_stats(store, partition)
        total.parse_counts.add(partition_stats.parse_counts)
        if partition_stats.heard is not None:
            total.heard = max(partition_stats.heard, total.heard or -inf)
        for analyte, days in partition_stats.days.items():
            for day_number, day in days.items():
                total.get_daily_stats(analyte, day_number).add(day)
    return total


def reset_parse_counts(
    checkpoints: CheckpointStore, partitions: Iterable[int], export_counts: ParseCounts
) -> None:
    """Clear the parse counts of `partitions` for a rebuild, and store the counts of its export."""
    for partition in partitions:
        stats = load_partition_stats(checkpoints, partition)
        stats.parse_counts = ParseCounts()
        save_partition_stats(checkpoints, partition, stats)
    save_partition_stats(checkpoints, EXPORT_PARTITION, FeedStats(parse_counts=export_counts))


def _get_checkpoint_key(partition: int) -> str:
    return f"feed-counts-1/{partition}"
