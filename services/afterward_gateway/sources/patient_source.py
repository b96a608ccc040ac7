"""A source in patient mode: it reads triggers from `fhir.events`, and runs the fetches that are due."""

import time
from array import array
from dataclasses import dataclass

from afterward.bus.base import BACKFILL_HEADER, FHIR_EVENTS, Bus
from afterward.errors import TransientError, UserError
from afterward.fhir.client.responses import HttpTransientError
from afterward.fhir.parser import FhirParser
from afterward.retry import Backoff
from afterward.runtime import metrics
from afterward.runtime.erasures import Tombstones
from afterward.runtime.logs import format_error, log
from afterward.snapshots.prediction_points import CODING_WINDOW
from afterward.state_store.base import StateStore
from afterward.timestamps import HOUR, Clock
from afterward_gateway.sources.checkpoint_keys import PATIENT_SCHEDULE_CHECKPOINT_ID
from afterward_gateway.sources.context import ShutdownRequestedError, SourceContext
from afterward_gateway.sources.patient_fetch import PatientErasedError, PatientFetch, PatientNotMatchedError
from afterward_gateway.sources.patient_schedule import (
    PatientSchedule,
    ScheduledFetch,
    compute_next_fetch_time,
)
from afterward_gateway.sources.patient_triggers import TriggerParser

PASS_INTERVAL_SECONDS = 2

_MAX_PASS_SECONDS = 20
_SAVE_INTERVAL_SECONDS = 60
"""The schedule can be large. A restart from an older one only rereads events and repeats fetches."""
_MAX_FINGERPRINTS = 5_000_000
_BACKOFF = Backoff(initial_seconds=30, max_seconds=HOUR)


@dataclass(frozen=True)
class FeedAccess:
    """What a patient-mode source reads: the feed's events and charts, and the time."""

    bus: Bus
    store: StateStore
    clock: Clock


class PatientSource:
    """A callable that runs one pass per call. Each replica keeps a complete schedule, and stores it whole."""

    def __init__(self, context: SourceContext, feed: FeedAccess) -> None:
        self._context, self._feed = context, feed
        site = context.site
        self._parser = FhirParser(
            site.model_copy(update={"base_urls": [*site.base_urls, context.source.url]})
        )
        self._trigger_parser, self._tombstones = TriggerParser(site), Tombstones(feed.bus)
        self._schedule: PatientSchedule | None = None
        self._has_unsaved_changes = False
        self._next_save_at = 0.0
        self._applied_tombstone_ids: frozenset[str] = frozenset()
        self._fingerprints: dict[str, array[int]] = {}

    def __call__(self) -> None:
        """Read new triggers, and run due fetches, oldest first, for up to `_MAX_PASS_SECONDS`.

        A fetch leaves the stored schedule only after its resources are durable, so a crash repeats it.
        """
        context = self._context
        if self._schedule is None:
            self._schedule = context.load_checkpoint(PATIENT_SCHEDULE_CHECKPOINT_ID, PatientSchedule)
        schedule = self._schedule
        try:
            self._read_triggers(schedule)
            self._remove_erased_patients(schedule)
            now, deadline = self._feed.clock(), time.monotonic() + _MAX_PASS_SECONDS
            for due_at, key in sorted((fetch.due_at, key) for key, fetch in schedule.fetches.items()):
                if due_at > now or time.monotonic() > deadline:
                    break
                context.wait()
                context.client.require_granted_scopes(*context.source.types)
                self._run_fetch(schedule, key)
        finally:
            if self._has_unsaved_changes and (
                time.monotonic() >= self._next_save_at or context.stop.is_set()
            ):
                context.save_checkpoint(PATIENT_SCHEDULE_CHECKPOINT_ID, schedule)
                self._has_unsaved_changes = False
                self._next_save_at = time.monotonic() + _SAVE_INTERVAL_SECONDS

    def count_failing_fetches(self) -> int:
        """Return the number of patients whose last fetch failed, other than for lack of a match."""
        fetches = self._schedule.fetches.values() if self._schedule else ()
        return sum(fetch.failure_count > 0 and not fetch.is_unmatched for fetch in fetches)

    def _read_triggers(self, schedule: PatientSchedule) -> None:
        """Add the triggers of the live events that the feature service has stored since the last call."""
        bus, now = self._feed.bus, self._feed.clock()
        if (topic_id := bus.get_topic_id(FHIR_EVENTS)) != schedule.topic_id:
            schedule.topic_id, schedule.offsets, schedule.since = topic_id, {}, time.time() - CODING_WINDOW
        stored_offsets, topic_ends = self._feed.store.get_offsets(), bus.get_end_offsets(FHIR_EVENTS)
        starts, ends = {}, {}
        for partition, first_offset in bus.get_start_offsets(FHIR_EVENTS).items():
            offset = schedule.offsets.get(partition, 0)
            start = first_offset if offset > topic_ends[partition] else max(offset, first_offset)
            end = min(stored_offsets.get(partition, 0), topic_ends[partition])
            if start < end:
                starts[partition], ends[partition] = start, end
        for batch in bus.scan(FHIR_EVENTS, starts, ends) if ends else ():
            for record in batch.records:
                record_time = record.time / 1000
                if record.get_header(BACKFILL_HEADER) is None and record_time >= (schedule.since or 0):
                    self._add_triggers(schedule, record.value or b"", record_time, now)
            schedule.offsets[batch.partition] = batch.end
            self._has_unsaved_changes = True
            self._context.wait()

    def _add_triggers(
        self, schedule: PatientSchedule, document: bytes, record_time: float, now: float
    ) -> None:
        try:
            for trigger in self._trigger_parser.parse(document):
                schedule.add_trigger(trigger, record_time, now)
        except Exception as error:  # One message must never stop its partition.
            self._count_outcome("failed")
            log.error("an event could not be read for patient fetches", error=format_error(error))

    def _remove_erased_patients(self, schedule: PatientSchedule) -> None:
        """Remove the fetches that were triggered before their patient's erasure, if there is a new one."""
        self._tombstones.load()
        if self._applied_tombstone_ids != self._tombstones.ids:
            self._applied_tombstone_ids = self._tombstones.ids
            self._next_save_at = 0.0
            self._fingerprints.clear()
            for key, fetch in list(schedule.fetches.items()):
                if any(tombstone.time >= fetch.triggered_at for tombstone in self._tombstones.find(key)):
                    self._remove_fetch(schedule, key)

    def _remove_fetch(self, schedule: PatientSchedule, key: str) -> None:
        del schedule.fetches[key]
        self._fingerprints.pop(key, None)
        self._has_unsaved_changes = True

    def _run_fetch(self, schedule: PatientSchedule, key: str) -> None:
        """Fetch the patient `key`, and schedule their next fetch or a retry. Re-raises `TransientError`."""
        context, scheduled, now = self._context, schedule.fetches[key], self._feed.clock()
        fingerprints = set(self._fingerprints.pop(key, ()))
        fetch = PatientFetch(
            context, self._feed.store, self._tombstones, self._parser, key, scheduled, now, fingerprints
        )
        self._has_unsaved_changes = True
        failure: Exception | None = None
        try:
            fetch.run()
        except PatientErasedError:
            self._remove_fetch(schedule, key)
            return
        except ShutdownRequestedError:
            raise
        except TransientError as error:
            if isinstance(
                error, HttpTransientError
            ):  # A patient who always gets a 500 must not block others.
                self._schedule_retry(scheduled, error, now)
            raise
        except Exception as error:  # One patient must never stop the others.
            failure = error
        if sum(map(len, self._fingerprints.values())) > _MAX_FINGERPRINTS:
            self._fingerprints.clear()
        self._fingerprints[key] = array("q", fetch.fingerprints)
        next_time = compute_next_fetch_time(
            fetch.chart, scheduled.appointment_times, context.source.interval_seconds, now
        )
        if failure is None:
            self._count_outcome("fetched")
            scheduled.failure_count, scheduled.is_unmatched = 0, False
            if next_time is None:
                self._remove_fetch(schedule, key)
            else:
                scheduled.due_at = next_time
            return
        cause = str(failure) if isinstance(failure, UserError) else format_error(failure)
        log.error("a patient could not be fetched", source=context.source.url, cause=cause)
        self._schedule_retry(scheduled, failure, now)
        if (
            next_time is None
            and now > max([scheduled.triggered_at, *scheduled.appointment_times]) + CODING_WINDOW
        ):
            self._count_outcome("abandoned")
            self._remove_fetch(schedule, key)

    def _schedule_retry(self, scheduled: ScheduledFetch, error: Exception, now: float) -> None:
        scheduled.failure_count += 1
        scheduled.is_unmatched = isinstance(error, PatientNotMatchedError)
        scheduled.due_at = now + _BACKOFF.compute_delay(error, scheduled.failure_count)
        self._count_outcome("unmatched" if scheduled.is_unmatched else "failed")

    def _count_outcome(self, outcome: str) -> None:
        metrics.PATIENT_FETCHES.labels(self._context.source.url, outcome).inc()
