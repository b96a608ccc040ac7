"""The feature service: consumes FHIR events into the state store, and publishes due snapshots."""

import time
from collections.abc import Callable, Sequence

from msgspec import json

from afterward.bus.base import (
    CAUSE_HEADER,
    FEATURE_ROWS,
    FHIR_EVENTS,
    Batch,
    Bus,
    Consumer,
    Message,
    PartitionOffsets,
    compute_lag,
)
from afterward.bus.refresh import has_refresh_request
from afterward.chart.facts import FACT_FORMAT
from afterward.errors import TransientError
from afterward.hl7v2.document_parser import DocumentParser
from afterward.runtime import metrics
from afterward.runtime.dead_letters import DeadLetterProducer, publish_or_reject
from afterward.runtime.erasures import Tombstones
from afterward.runtime.logs import format_error, log
from afterward.runtime.losses import report_topic_loss
from afterward.settings import Settings
from afterward.site_config.fingerprint import compute_fingerprint
from afterward.site_config.schema import Site
from afterward.state_store.base import Claim, KeyUpdate, OffsetRange, StateStore, get_timer_cause
from afterward.state_store.linked_facts import LinkedFacts, load_linked_facts
from afterward.state_store.parser_settings import record_fingerprint
from afterward.state_store.rebuild_progress import COMPLETED_REBUILD_ID, REBUILD_ID
from afterward.timestamps import HOUR, Clock
from afterward_features.erasure import apply_tombstones, build_erasure_filter
from afterward_features.feed_stats_collector import BatchFeedStats, FeedStatsCollector
from afterward_features.ingest_metrics import IngestMetrics
from afterward_features.key_processor import ProcessingResult, process_linked_facts
from afterward_features.message_parser import parse_records
from afterward_features.rebuild import BEYOND_TOPIC
from afterward_features.retention import RETENTION_INTERVAL_SECONDS
from afterward_features.topics import TopicMonitor, refresh_charts
from afterward_features.watermark import WatermarkTracker

CONSUMER_GROUP = "features"

_EVALUATED_FORMAT_CHECKPOINT = "evaluated-fact-format"
_CLAIM_BATCH_SIZE = 100
_MAX_EVALUATION_SECONDS = 2
"""After this long, evaluation pauses so that the service polls for events again."""
_WATERMARK_POLL_SECONDS = 0.05


class FeatureService:
    """Consumes `fhir.events` into `store`, and publishes the snapshots of due keys to `feature.rows`.

    After a rebuild it parses with the site that `reload_mappings` returns, if that is given.
    """

    def __init__(
        self,
        bus: Bus,
        store: StateStore,
        consumer: Consumer,
        site: Site,
        settings: Settings,
        clock: Clock,
        reload_mappings: Callable[[], Site] | None = None,
    ) -> None:
        self._bus, self._store, self._consumer, self._site = bus, store, consumer, site
        self._clock = clock
        self._parser = DocumentParser(site)
        self._fingerprint = compute_fingerprint(site)
        self._reload_mappings = reload_mappings
        self._rebuild_id: str | None = None
        self._completed_rebuild_id: str | None = None
        self._ingest_metrics = IngestMetrics()
        self._feed_stats = FeedStatsCollector(store, clock)
        self._dead_letters = DeadLetterProducer(bus, settings.dead_letter_limit)
        self._watermarks = WatermarkTracker(bus, clock, settings.takeover_seconds)
        self._topics = TopicMonitor(bus, store, consumer)
        self._tombstones = Tombstones(bus)
        self._max_poll_seconds = 0.0
        self._is_format_checked = False

    def step(self, timeout: float) -> bool:
        """Poll for up to `timeout` seconds, store the events and evaluate due keys.

        Returns whether work may remain. A crash or a `TransientError` at any point loses no data.
        """
        try:
            return self._commit_in_order(min(timeout, self._max_poll_seconds))
        except TransientError:
            self._watermarks.reset()
            raise

    def _commit_in_order(self, timeout: float) -> bool:
        """Run one iteration of `step`. The order of its numbered stages is what makes a crash safe."""
        now = self._clock()  # halts on a wrong clock before any write, since revisions follow it
        self._detect_rebuild()
        if self._topics.check_input():
            self._watermarks.reset()
        self._topics.check_outputs()
        self._refresh_after_upgrade()
        # 1. Poll from the store's offsets, which may be behind the consumer's.
        batches = self._consumer.poll(timeout, self._store.get_offsets())
        self._tombstones.load()
        apply_tombstones(self._store, self._site, now, self._tombstones)
        stored_batches = []
        for batch in batches:
            first_offset = batch.records[0].offset if batch.records else batch.end
            if first_offset > batch.start:
                self._require_no_gap(batch, first_offset)
            elif first_offset < batch.start:
                self._report_lost_events(batch.partition)
            self._parser.stats.clear()
            batch_stats = BatchFeedStats(self._clock())
            is_erased = build_erasure_filter(self._tombstones, self._topics.input_id, batch.partition)
            key_writes, dead_letters = parse_records(
                self._parser, batch.records, batch_stats.add_facts, is_erased
            )
            # 2. Publish dead letters. Duplicates are listed only once.
            self._dead_letters.publish(batch, dead_letters)
            if has_refresh_request(batch.records):
                refresh_charts(self._store)
            if self._detect_rebuild():
                return True  # The batch may have been parsed with the old mappings.
            record_fingerprint(self._store, self._fingerprint)
            # 3. Store facts, timers and offset atomically. This is rejected if the offset has changed.
            offset_range = OffsetRange(batch.partition, batch.start, batch.end, self._topics.input_id)
            if self._store.append(key_writes, offset_range, self._clock() + RETENTION_INTERVAL_SECONDS):
                stored_batches.append(batch)
                self._ingest_metrics.record_batch(batch, self._parser.stats)
                reasons = (dead_letter.reason for dead_letter in dead_letters)
                self._feed_stats.add(batch, batch_stats, self._parser.stats, reasons)
        # 4. Commit the group's offsets. They only show lag and what was read; nothing resumes from them.
        if stored_batches:
            self._consumer.commit(stored_batches)
        self._feed_stats.save(idle=not batches)

        # 5. Claim the due keys, once every partition is stored up to the watermark.
        watermark = self._watermarks.get_watermark(self._store.get_offsets())
        if watermark.out_of_range_offsets:
            self._rewind_partitions(watermark.out_of_range_offsets)
            return True
        self._max_poll_seconds = _WATERMARK_POLL_SECONDS
        deadline, has_batches = time.monotonic() + _MAX_EVALUATION_SECONDS, bool(batches)
        while claim := self._store.claim(watermark.now, watermark.end_offsets, _CLAIM_BATCH_SIZE):
            self._watermarks.reset()
            self._mark_rebuild_completed()
            self._max_poll_seconds = 0 if claim.timers else HOUR
            if not claim.timers:
                return has_batches
            results = [
                self._process_with_retry(linked_facts, claim)
                for linked_facts in load_linked_facts(self._store, claim.timers)
            ]
            if compute_lag(self._store.get_offsets(), watermark.end_offsets) or self._detect_rebuild():
                break  # The store lost data or was rebuilt while it was being read.
            # 6. Publish the snapshots, and wait until they are acknowledged.
            self._publish(results, claim)
            # 7. Only then commit the claim and set the next timers, unless a key has changed meanwhile.
            self._store.commit_claim(claim, [result.key_update for result in results])
            if len(claim.timers) < _CLAIM_BATCH_SIZE or time.monotonic() > deadline:
                break
        return True

    def _detect_rebuild(self) -> bool:
        """Return whether a rebuild began since the last call, and if so reset the state that predates it."""
        rebuild_id = self._store.get_checkpoint(REBUILD_ID)
        if rebuild_id == self._rebuild_id:
            return False
        self._rebuild_id = rebuild_id
        self._watermarks.reset()
        self._feed_stats.discard()
        if self._reload_mappings:
            self._site = self._reload_mappings()
            self._parser, self._fingerprint = DocumentParser(self._site), compute_fingerprint(self._site)
        return True

    def _mark_rebuild_completed(self) -> None:
        """Record, once for each rebuild, that the store has reached the watermark."""
        if self._rebuild_id and self._rebuild_id != self._completed_rebuild_id:
            self._store.set_checkpoint(COMPLETED_REBUILD_ID, self._rebuild_id)
            self._completed_rebuild_id = self._rebuild_id

    def _refresh_after_upgrade(self) -> None:
        """Schedule every chart once if the last evaluation used an older `FACT_FORMAT`.

        The older rules may have joined patients that the current rules keep apart.
        """
        if not self._is_format_checked and self._store.get_checkpoint(_EVALUATED_FORMAT_CHECKPOINT) != str(
            FACT_FORMAT
        ):
            refresh_charts(self._store)
            self._store.set_checkpoint(_EVALUATED_FORMAT_CHECKPOINT, str(FACT_FORMAT))
        self._is_format_checked = True

    def _require_no_gap(self, batch: Batch, first_offset: int) -> None:
        """Raise `TransientError` if the topic deleted unstored events from `batch.start` to `first_offset`.

        Charts with missing events would give plausible but wrong risks.
        """
        if self._bus.get_start_offsets(FHIR_EVENTS)[batch.partition] <= batch.start:
            return
        if self._store.get_offsets().get(batch.partition, 0) != batch.start:
            return  # The batch is stale, and `append` will reject it.
        if batch.start or self._bus.get_committed_offsets(FHIR_EVENTS, CONSUMER_GROUP).get(batch.partition):
            raise TransientError(
                f"Halted: charts lack offsets {batch.start} to {first_offset - 1} "
                f"of partition {batch.partition}, which {FHIR_EVENTS} no longer holds. "
                "Run `afterward rebuild` with an export."
            )

    def _rewind_partitions(self, out_of_range_offsets: PartitionOffsets) -> None:
        """Rewind the stored offset of each partition in `out_of_range_offsets` to the partition's start.

        Otherwise its new events would be skipped, up to the offset at which the lost ones ended.
        """
        self._watermarks.reset()
        for partition, start in self._bus.get_start_offsets(FHIR_EVENTS).items():
            if partition in out_of_range_offsets:
                self._report_lost_events(partition)
                offset_range = OffsetRange(
                    partition, out_of_range_offsets[partition], start, self._topics.input_id
                )
                self._store.append([], offset_range, self._clock())

    def _report_lost_events(self, partition: int) -> None:
        """Record that the store holds events that `partition` has lost, and report the loss."""
        self._store.set_checkpoint(BEYOND_TOPIC, "1")
        report_topic_loss(FHIR_EVENTS, f"partition {partition} ends before the stored offset")

    def _process_with_retry(self, linked_facts: LinkedFacts, claim: Claim) -> ProcessingResult:
        """Process `linked_facts`. On any error, log it and schedule a retry in an hour."""
        try:
            return process_linked_facts(linked_facts, self._site, claim)
        except Exception as error:  # one chart must never stop the others
            metrics.EVALUATION_ERRORS.inc()
            log.error("A chart could not be evaluated, and will be tried again", error=format_error(error))
            return ProcessingResult([], KeyUpdate(linked_facts.keys, claim.now + HOUR))

    def _publish(self, results: Sequence[ProcessingResult], claim: Claim) -> None:
        """Publish the snapshots in `results`, each with the time of its triggering event as a header."""
        messages: list[Message] = []
        for result in results:
            caused_at = get_timer_cause(
                min(claim.timers.get(key, claim.now) for key in result.key_update.keys)
            )
            headers = [(CAUSE_HEADER, b"%d" % (caused_at * 1000))] if caused_at else []
            messages += (
                Message(snapshot.patient.encode(), json.encode(snapshot), headers)
                for snapshot in result.snapshots
            )
        publish_or_reject(self._bus, FEATURE_ROWS, messages)
        metrics.EVALUATIONS.inc(len(messages))
        self._ingest_metrics.count_record_matches(results)
