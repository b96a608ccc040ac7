"""Collect daily feed statistics while the feature service consumes events."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf, log

from afterward.bus.base import Batch
from afterward.chart.facts import EncounterFact, Fact, ObservationFact
from afterward.fhir.bundles import Rejection
from afterward.fhir.parse_stats import DroppedValue, ParseStats
from afterward.monitoring.feed_stats import (
    ENCOUNTERS,
    RETENTION_DAYS,
    FeedStats,
    load_partition_stats,
    save_partition_stats,
    to_day_number,
)
from afterward.state_store.base import CheckpointStore
from afterward.timestamps import DAY, Clock, Timestamp

_SAVE_INTERVAL_SECONDS = 2
_MAX_UNIT_COUNT, _MAX_UNIT_LENGTH = 4, 24
_OTHER_UNITS = "(others)"


class BatchFeedStats:
    """One batch's statistics. Results count on their effective day, so that a backfill builds a baseline."""

    def __init__(self, now: Timestamp) -> None:
        self.feed_stats = FeedStats()
        self._earliest, self._latest = now - RETENTION_DAYS * DAY, now + DAY

    def add_facts(self, facts: Sequence[Fact | Rejection], dropped_values: Sequence[DroppedValue]) -> None:
        """Count the facts and the dropped values that the parser returned for one message."""
        for fact in facts:
            if type(fact) is ObservationFact:
                if self._earliest <= fact.effective < self._latest:
                    self._count_values(fact)
            elif type(fact) is EncounterFact:
                event_time = fact.available_at if fact.end is None else fact.end
                if self._earliest <= event_time < self._latest:
                    self.feed_stats.get_daily_stats(ENCOUNTERS, to_day_number(event_time)).arrived += 1
        for dropped_value in dropped_values:
            if self._earliest <= dropped_value.effective < self._latest:
                self._count_dropped_value(dropped_value)

    def _count_values(self, result: ObservationFact) -> None:
        """Count each value of `result`, and add positive ones to the day's log-scale sums."""
        day_number = to_day_number(result.effective)
        for analyte, value in result.values:
            day = self.feed_stats.get_daily_stats(analyte, day_number)
            day.arrived += 1
            if value > 0:
                log_value = log(value)
                day.positive += 1
                day.log_sum += log_value
                day.log_squares += log_value * log_value

    def _count_dropped_value(self, dropped_value: DroppedValue) -> None:
        """Count `dropped_value` as implausible, or under its unknown unit."""
        day = self.feed_stats.get_daily_stats(dropped_value.analyte, to_day_number(dropped_value.effective))
        day.arrived += 1
        if dropped_value.reason == "implausible":
            day.implausible += 1
        else:
            unit = (dropped_value.unit or "")[:_MAX_UNIT_LENGTH]
            day.unknown_units[unit] = day.unknown_units.get(unit, 0) + 1


class FeedStatsCollector:
    """Accumulates statistics by partition and saves them as checkpoints.

    A crash or a rebalance loses the last few seconds' counts, which no alarm depends on.
    """

    def __init__(self, checkpoints: CheckpointStore, clock: Clock) -> None:
        self._checkpoints, self._clock = checkpoints, clock
        self._stats_by_partition: dict[int, FeedStats] = {}
        self._unsaved_partitions: set[int] = set()
        self._last_save_time = -inf

    def add(
        self,
        batch: Batch,
        batch_stats: BatchFeedStats,
        parse_stats: ParseStats,
        rejection_reasons: Iterable[str],
    ) -> None:
        """Add the counts of `batch` to the totals of its partition. Call it after the batch is stored."""
        stats = self._stats_by_partition.get(batch.partition)
        if stats is None or stats.position != batch.start:
            stats = load_partition_stats(self._checkpoints, batch.partition)
        if stats.position > batch.start:  # A rebuild rereads the topic, perhaps with corrected units.
            stats = FeedStats()
        stats.position = batch.end
        stats.parse_counts.add_batch(parse_stats, rejection_reasons)
        if batch.records:
            stats.heard = min(self._clock(), batch.records[-1].time / 1000)
        for analyte, days in batch_stats.feed_stats.days.items():
            for day_number, day in days.items():
                total = stats.get_daily_stats(analyte, day_number)
                total.add(day)
                total.unknown_units = _limit_unit_counts(total.unknown_units)
        self._stats_by_partition[batch.partition] = stats
        self._unsaved_partitions.add(batch.partition)

    def discard(self) -> None:
        """Discard the cached and unsaved statistics, which a rebuild has made obsolete."""
        self._stats_by_partition.clear()
        self._unsaved_partitions.clear()

    def save(self, *, idle: bool) -> None:
        """Save the modified partitions' statistics, if `idle` or if the save interval has elapsed."""
        if not self._unsaved_partitions or not (
            idle or time.monotonic() > self._last_save_time + _SAVE_INTERVAL_SECONDS
        ):
            return
        for partition in self._unsaved_partitions:
            stats = self._stats_by_partition[partition]
            stats.delete_before(to_day_number(self._clock()) - RETENTION_DAYS)
            save_partition_stats(self._checkpoints, partition, stats)
        self._unsaved_partitions.clear()
        self._last_save_time = time.monotonic()


def _limit_unit_counts(units: dict[str, int]) -> dict[str, int]:
    """Return the most common `units`, with the rest summed, so that free-text units cannot fill the store."""
    if len(units) <= _MAX_UNIT_COUNT + 1:
        return units
    top_counts = dict(Counter({**units, _OTHER_UNITS: 0}).most_common(_MAX_UNIT_COUNT))
    return {**top_counts, _OTHER_UNITS: sum(units.values()) - sum(top_counts.values())}
